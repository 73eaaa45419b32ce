"""The edited file's totals and category counts agree with the imputations' means."""

import numpy as np
import pandas as pd
import pytest

import editrules
from editrules.pipeline import edit_run, edited_totals

RULES = """total == a + b
a >= 0
b >= 0
grant >= 0
a <= 20 * b
form in ["sole", "firm", "trust"]
if (form == "sole") grant == 0
"""
AMOUNTS = ["a", "b", "total", "grant"]


def simulate_tables(record_count=600):
    rng = np.random.default_rng(0)
    size = rng.normal(6, 1, record_count)
    b = np.exp(size + rng.normal(0, 0.6, record_count)).round() + 1
    a = np.minimum(np.exp(size + rng.normal(0, 0.6, record_count)).round(), 20 * b)
    form = rng.choice(["sole", "firm", "trust"], record_count, p=[0.6, 0.3, 0.1])
    grant = np.exp(size - 2).round() * (rng.random(record_count) < 0.5) * (form != "sole")
    truth = pd.DataFrame({"a": a, "b": b, "total": a + b, "grant": grant, "form": form})
    truth = truth.assign(region=rng.choice(list("nse"), record_count), weight=rng.choice([1, 2.5, 6], record_count))
    table = truth.copy()
    for columns in ["a", "total"], ["b"], ["grant"], ["form"], ["form", *AMOUNTS]:
        table.loc[rng.random(record_count) < 0.12, columns] = None
    table.loc[::40, "total"] *= 10
    return truth, table


def run_edit(**options):
    return editrules.edit(simulate_tables()[1], RULES, weight="weight", by="region", effort=0.2, **options)


@pytest.fixture(scope="module")
def result():
    return run_edit()


def compute_group_totals(data, table):
    values = data[AMOUNTS].astype(float).join(pd.get_dummies(data["form"], dtype=float)).reset_index(drop=True)
    totals = values.mul(table["weight"], axis=0).groupby(table["region"]).sum()
    return pd.concat([totals, totals.sum().to_frame("all").T])


def assert_totals_agree(result):
    table = simulate_tables()[1]
    imputations = [compute_group_totals(data, table) for _, data in result.imputations.groupby("imputation")]
    expected, totals = sum(imputations) / len(imputations), compute_group_totals(result.edited, table)
    assert (totals / expected - 1)[AMOUNTS].abs().max(axis=None) < 0.01
    assert (totals - expected).drop(columns=AMOUNTS).abs().max(axis=None) <= table["weight"].max()


def test_totals_agree_overall_and_by_group(result):
    assert_totals_agree(result)
    edited = result.edited.astype(dict.fromkeys(AMOUNTS, float))
    assert edited.eval("total == a + b and 0 <= a <= 20 * b and grant >= 0 and (form != 'sole' or grant == 0)").all()
    assert (
        result.changes.query("field != 'form'")
        .astype(dict.fromkeys(["lower", "edited", "upper"], float))
        .eval("lower <= edited <= upper")
        .all()
    )


def test_same_cells_change_and_accuracy_holds(result, monkeypatch):
    monkeypatch.setattr(edit_run, "calibrate_edited_file", lambda *arguments: None)
    uncalibrated, truth = run_edit(), simulate_tables()[0]

    def compute_error(result):
        return (np.arcsinh(result.edited[AMOUNTS].astype(float)) - np.arcsinh(truth[AMOUNTS])).abs().sum(axis=None)

    pd.testing.assert_frame_equal(result.changes[["id", "field"]], uncalibrated.changes[["id", "field"]])
    pd.testing.assert_frame_equal(result.imputations, uncalibrated.imputations)
    assert compute_error(result) < 1.25 * compute_error(uncalibrated)


def test_blocks_are_independent_of_threads(monkeypatch):
    monkeypatch.setattr(edited_totals, "_BLOCK_RECORDS", 150)
    first, second = run_edit(threads=1), run_edit(threads=3)

    pd.testing.assert_frame_equal(first.edited, second.edited)
    assert first.edited["total"].sum() == pytest.approx(first.imputations["total"].sum() / 5, rel=0.02)


def test_shares_of_ordinal_levels_agree():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rating": rng.choice([1.0, 2, 3, 4, 5], 400), "size": rng.integers(10, 999, 400)})
    table.loc[::3, "rating"] = np.nan

    result = editrules.edit(table, "is_ordinal(rating, [1, 2, 3, 4, 5])\nsize > 0", effort=0.1)

    expected = result.imputations["rating"].value_counts() / 5
    assert (result.edited["rating"].value_counts() - expected).abs().max() <= 1


def test_category_counts_agree_when_records_are_edited_in_groups():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"household": np.arange(400) // 2, "role": ["head", "other"] * 200})
    table["work"] = np.where(rng.random(400) < 0.4, None, rng.choice(["job", "study", "none"], 400, p=[0.7, 0.2, 0.1]))
    rules = 'count(role == "head") == 1\nwork in ["job", "study", "none"]'

    result = editrules.edit(table, rules, household="household", effort=0.2)

    expected = result.imputations["work"].value_counts() / 5
    assert (result.edited["work"].value_counts() - expected).abs().max() <= 1.5


def test_filter_shares_agree_and_routes_hold():
    rng = np.random.default_rng(0)
    employed = (rng.random(400) < 0.7).astype(float)
    table = pd.DataFrame({"employed": employed, "hours": np.where(employed, rng.integers(10, 60, 400), np.nan)})
    table["age"] = rng.integers(18, 80, 400)
    table.loc[::3, ["employed", "hours"]] = np.nan
    rules = "employed in [0, 1]\napplies hours if employed == 1\nhours >= 0\nage > 0"

    result = editrules.edit(table, rules, effort=0.2)

    edited, imputations = result.edited, result.imputations
    assert edited["employed"].sum() == pytest.approx(imputations["employed"].sum() / 5, abs=1.5)
    assert edited["hours"].sum() == pytest.approx(imputations["hours"].sum() / 5, rel=0.01)
    assert (edited["hours"].fillna(0) > 0).tolist() == (edited["employed"] == 1).tolist()
