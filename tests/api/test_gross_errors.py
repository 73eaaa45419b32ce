"""Large units, and gross errors that break no rule, under default options."""

import numpy as np
import pandas as pd
import pytest

import editrules
from tests.api.skewed_batch import AMOUNTS, RULES, simulate_firms


def edit(table, rules=RULES, **options):
    result = editrules.edit(table, rules, effort=0.5, **options)
    return result, result.edited[table.columns].astype(float)


@pytest.mark.parametrize("employees", [3_000, 15_000])
def test_large_firm_with_rounding_error_keeps_its_values(employees):
    table = simulate_firms(300, 1, [employees])
    table.loc[0, "result"] += 1

    _, edited = edit(table)

    assert (edited - table).abs().to_numpy().max() == 1


def test_large_firm_without_head_count_is_not_rescaled():
    table = simulate_firms(300, 2, [12_000])[AMOUNTS]
    table.loc[0, "result"] += 1

    _, edited = edit(table, RULES.replace("; employees >= 1", ""))

    assert (edited - table).abs().to_numpy().max() == 1


@pytest.mark.parametrize("error_count", [1, 15, 100])
def test_unit_errors_that_break_no_rule_are_corrected(error_count):
    truth = simulate_firms(300, 3, [*[9] * error_count, 8_000])
    truth[:error_count] = simulate_firms(error_count, 4).to_numpy()
    table, digits = truth.copy(), np.random.default_rng(0).integers(-150, 150, (error_count, 3))
    table.loc[: error_count - 1, AMOUNTS] *= 1000
    for part, total, part_digits in zip(
        ["sales", "pay", "supplies"], ["income", *["spending"] * 2], digits.T, strict=True
    ):
        table.loc[: error_count - 1, [part, total]] += part_digits[:, None]
    table["result"] = table["income"] - table["spending"]

    result, edited = edit(table)

    assert edited.equals(truth.astype(float))
    assert set(result.changes["reason"].str[:33]) == {"whole record 1000 times too large"}


def test_keep_leaves_unit_errors_that_break_no_rule():
    table = simulate_firms(300, 3)
    table.loc[:9, AMOUNTS] *= 1000

    result, edited = edit(table, passing="keep")

    assert edited.equals(table.astype(float))
    assert (result.error_probabilities["sales"][:10] > 0.9).all()


def test_part_1000_times_too_large_with_computed_totals_is_corrected():
    truth = simulate_firms(400, 5)
    table = truth.copy()
    table.loc[7, "supplies"] *= 1000
    table["spending"] = table["pay"] + table["supplies"]
    table["result"] = table["income"] - table["spending"]

    assert edit(table)[1].equals(truth.astype(float))


@pytest.mark.parametrize(("placeholder", "count"), [(999_999, 25), (9_999_999, 1), (-9, 12), (88_888, 20)])
def test_placeholder_is_replaced_and_not_imputed_from(placeholder, count):
    rng = np.random.default_rng(6)
    hours = rng.integers(10, 60, 400)
    truth = pd.DataFrame({"hours": hours, "wage": np.rint(hours * rng.lognormal(4, 0.3, 400))})
    table = truth.copy()
    table.loc[: count - 1, "wage"], table.loc[380:, "wage"] = placeholder, np.nan

    result, edited = edit(table, "hours >= 0\nwage >= -1000")

    assert (edited["wage"] != table["wage"])[:380].tolist() == [True] * count + [False] * (380 - count)
    assert result.imputations["wage"].astype(float).mean() == pytest.approx(truth["wage"].mean(), rel=0.03)
    assert f"placeholder {placeholder}" in result.changes["reason"][0]


@pytest.mark.parametrize("placeholder", [-9, 99_999_999])
def test_section_of_placeholders_is_imputed_from_the_head_count(placeholder):
    truth = simulate_firms(400, 11)
    table, rows = truth.copy(), truth["employees"].nlargest(60).index[10::3]
    table.loc[rows, AMOUNTS] = placeholder

    _, edited = edit(table)

    assert 0.7 < edited["spending"][rows].sum() / truth["spending"][rows].sum() < 1.4
    assert edited["employees"].equals(truth["employees"].astype(float))


def test_small_negative_counts_are_not_placeholders():
    rng = np.random.default_rng(12)
    table = simulate_firms(400, 12).assign(hires=np.rint(rng.normal(2, 2, 400) + rng.exponential(3, 400)))

    assert edit(table, RULES + "hires >= -50")[0].changes.empty


def test_padded_unit_errors_without_a_witness_are_corrected():
    truth = simulate_firms(400, 13)[AMOUNTS]
    table = truth.copy()
    table.loc[:19] *= 1000

    assert edit(table, RULES.replace("; employees >= 1", ""))[1].equals(truth.astype(float))


def test_category_of_very_large_units_is_not_rescaled():
    table = simulate_firms(400, 14).assign(sector=["holding"] * 10 + ["retail", "industry"] * 195)
    table.loc[:9, AMOUNTS] *= np.random.default_rng(0).integers(400, 2000, (10, 1))

    assert editrules.edit(table, RULES, predictors=["sector"], effort=0.5).changes.empty


def test_top_code_and_heaped_value_are_kept():
    rng = np.random.default_rng(7)
    hours = rng.integers(10, 60, 400)
    wage = np.minimum(np.rint(hours * rng.lognormal(5, 0.4, 400)), 9999)
    table = pd.DataFrame({"hours": hours, "wage": np.where(abs(wage - 5000) < 600, 5000, wage)})

    assert edit(table, "hours >= 0\nwage >= 0")[1].equals(table.astype(float))


@pytest.mark.parametrize("seed", range(3))
def test_swap_of_distant_fields_is_found(seed):
    truth = simulate_firms(80, 8)
    table = truth.copy()
    table.loc[3, ["sales", "supplies"]] = truth.loc[3, ["supplies", "sales"]].to_numpy()
    table.loc[5, ["income", "result"]] = truth.loc[5, ["result", "income"]].to_numpy()

    result, edited = edit(table, seed=seed)

    assert edited.equals(truth.astype(float))
    assert result.changes["reason"].str.startswith("swapped with").all()


@pytest.mark.parametrize("seed", range(2))
def test_largest_unit_is_imputed_from_its_size(seed):
    truth = simulate_firms(500, 9 + seed, [9_000])[["employees", "spending"]]
    table = truth.assign(spending=truth["spending"].mask(truth.index == 0))
    ratio_imputation = 9_000 * truth["spending"][1:].sum() / truth["employees"][1:].sum()

    result, edited = edit(table, "spending >= 0\nemployees >= 1", trusted=["employees"], imputations=20)

    assert 0.6 < edited["spending"][0] / ratio_imputation < 1.6
    assert 0.6 < result.imputations["spending"].astype(float)[::500].mean() / ratio_imputation < 1.6


@pytest.mark.parametrize("seed", range(6))
def test_imputed_values_are_plausible_for_their_record(seed):
    rng = np.random.default_rng(seed)
    truth = simulate_firms(int(rng.integers(60, 400)), 20 + seed, rng.integers(500, 20_000, seed % 3))
    table, style = truth.astype(float), rng.random(len(truth))
    table.loc[style < 0.15, AMOUNTS] = np.nan
    table.loc[style > 0.85, ["pay", "supplies", "spending", "result"]] = np.nan

    imputations = edit(table, imputations=20)[0].imputations[truth.columns].astype(float)

    ratios, true_ratios = (frame[AMOUNTS].abs().div(frame["employees"], axis=0) for frame in (imputations, truth))
    assert (ratios.max() < 10 * true_ratios.max()).all()
    assert (imputations[["sales", "pay"]].sum() / 20 / truth[["sales", "pay"]].sum()).between(0.6, 1.6).all()


def test_clean_heavy_tailed_records_are_unchanged():
    table = simulate_firms(3_000, 30, [2_000, 9_000, 40_000])

    assert editrules.edit(table, RULES).changes.empty


def test_stored_model_corrects_unit_error_and_placeholder(tmp_path):
    table = simulate_firms(400, 31)
    table.loc[:9, AMOUNTS] *= 1000
    table.loc[10:29, "employees"] = 99_999
    editrules.fit(table, RULES, effort=0.5).save(tmp_path / "model")
    truth = simulate_firms(5, 32)
    late = truth.copy()
    late.loc[0, AMOUNTS] *= 1000
    late.loc[1, "employees"] = 99_999

    edited = editrules.edit(late, model=tmp_path / "model").edited[truth.columns].astype(float)

    assert edited[AMOUNTS].equals(truth[AMOUNTS].astype(float))
    assert edited["employees"][1] < 5 * truth["employees"][1]
