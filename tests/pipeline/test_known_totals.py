"""Known totals are met by the edited file and by each imputation, or refused with their range."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import editrules
from editrules.pipeline.known_totals import KnownTotalAdjuster
from tests.api.balance_batch import RULES, simulate_batch
from tests.api.short_edit import run_short_edit


def simulate_table():
    table = simulate_batch(90)
    table.loc[:14, ["a", "t"]] = np.nan
    table.loc[15:24, ["a", "b", "t"]] = np.nan
    table.loc[25:29, ["a", "b"]] = np.nan
    table.loc[30, "b"] *= 1000
    return table.assign(weight=np.resize([1, 2.5, 7.25], 90))


def list_data_sets(result):
    imputations = (data.reset_index(drop=True) for _, data in result.imputations.groupby("imputation"))
    return [data[["a", "b", "t"]].astype(float) for data in (result.edited, *imputations)]


@pytest.mark.parametrize("uses_descent", [True, False])
def test_overall_and_group_totals_met_exactly(monkeypatch, uses_descent):
    if not uses_descent:
        monkeypatch.setattr(KnownTotalAdjuster, "_run_descent", lambda *arguments: None)
    truth, table = simulate_batch(90), simulate_table()
    by_group = truth.groupby("group")["t"].sum() + 501
    totals = [{"field": "t", "group": group, "total": total} for group, total in by_group.items()]
    totals += [{"field": "T", "total": by_group.sum()}, {"field": "a", "total": truth["a"].sum() - 77}]

    result = run_short_edit(table, RULES, totals=totals, effort=0.1, passing="keep")

    for data in list_data_sets(result):
        assert data.groupby(table["group"])["t"].sum().tolist() == by_group.tolist()
        assert data["a"].sum() == truth["a"].sum() - 77
        assert data.eval("t == a + b and a >= 0 and b >= 0").all()
        assert data.drop(30).where(table.notna()).equals(table[["a", "b", "t"]].drop(30))
    assert result.changes["reason"].str.endswith("adjusted to a known total").any()
    assert result.summary["known_totals"][0] == {"field": "t", "group": {"group": "x"}, "total": by_group["x"]}
    estimates = editrules.estimate(result, total=["a"], census=True)
    assert estimates.table[["estimate", "std_error"]].to_numpy().tolist() == [[truth["a"].sum() - 77, 0]]
    assert any("known totals" in warning for warning in estimates.warnings)


def test_weighted_total_is_spread_over_records():
    table = simulate_table()
    free = run_short_edit(table, RULES, weight="weight", effort=0.1)
    total = round(1.02 * (free.edited["t"] * table["weight"]).sum(), 1)

    result = run_short_edit(table, RULES, weight="weight", effort=0.1, totals=[{"field": "t", "total": total}])

    for data in list_data_sets(result):
        assert (data["t"] * table["weight"]).sum() == pytest.approx(total, abs=0.5)
    assert (result.edited["t"] / free.edited["t"]).between(0.6, 1.6).all()


def test_unreachable_total_refused_with_range():
    table = simulate_batch(40)
    table.loc[:2, ["a", "b"]] = np.nan
    lower, upper = table["a"].sum(), table["a"].sum() + table["t"][:3].sum()

    def run_edit(total):
        return run_short_edit(table, RULES, effort=0.1, passing="keep", totals=[{"field": "a", "total": total}])

    assert run_edit(upper).edited["b"][:3].tolist() == [0, 0, 0]
    with pytest.raises(editrules.InputError, match=f"'a'.*at least {lower:,.0f} and at most {upper:,.0f}"):
        run_edit(upper + 1)


def test_refusal_discloses_no_value_of_a_small_group():
    table = simulate_batch(40).assign(site=["lone"] + ["other"] * 39)
    totals = [{"field": "a", "site": "lone", "total": table["a"][0] + 1}]

    with pytest.raises(editrules.InputError, match="fewer than 5 records") as error:
        run_short_edit(table, RULES, effort=0.1, passing="keep", totals=totals)

    assert f"{table['a'][0]:,.0f}" not in str(error.value)


def test_contradictory_totals_refused():
    truth = simulate_batch(90)
    totals = [{"field": name, "total": truth[name].sum() + (name == "t")} for name in "abt"]

    with pytest.raises(editrules.InputError, match="together with the other totals"):
        run_short_edit(simulate_table(), RULES, effort=0.1, totals=totals)


@pytest.mark.parametrize(
    ("totals", "expected_message"),
    [
        ([{"field": "a"}], "needs the columns"),
        ([{"field": "group", "total": 1}], "must be a numeric column"),
        ([{"field": "a", "total": None}], "is missing"),
        ([{"field": "a", "total": 1.5}], "more decimals"),
        ([{"field": "a", "total": 1}] * 2, "repeats"),
        ([{"field": "a", "total": 1, "group": "w"}], "No record is in the group"),
        ([{"field": "a", "total": 1, "b": 5}], "is edited"),
        ([{"field": "a", "total": 1, "region": "w"}], "region"),
    ],
)
def test_invalid_table_refused(totals, expected_message):
    with pytest.raises(editrules.InputError, match=f"In the table of totals: .*{expected_message}"):
        editrules.edit(simulate_table(), RULES, totals=pd.DataFrame(totals))


@pytest.mark.parametrize("excess", [None, 100])
def test_calibration_keeps_spikes_and_top_code(excess):
    rng = np.random.default_rng(5)
    hours = np.where(rng.random(600) < 0.6, 40, np.minimum(rng.lognormal(3.5, 0.4, 600).round(), 60))
    is_blank = np.arange(600) < 120
    table = pl.DataFrame({"hours": np.where(is_blank, np.nan, hours)}).fill_nan(None)
    totals = excess and pl.DataFrame({"field": ["hours"], "total": [hours.sum() + excess]})

    result = editrules.edit(table, "hours >= 1", totals=totals, effort=0.3)

    edited, imputed = result.edited["hours"].to_numpy(), result.imputations["hours"].to_numpy().reshape(-1, 600)
    assert (edited[is_blank] == 40).mean() >= 0.5
    assert (imputed[:, is_blank] == 40).mean() == pytest.approx((hours[~is_blank] == 40).mean(), abs=0.1)
    assert (imputed > 60).mean() < 0.005
