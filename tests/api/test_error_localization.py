"""Which cells `edit` finds to be in error, and the reasons that it gives."""

import numpy as np
import pandas as pd

import editrules
from tests.api.balance_batch import RULES, simulate_batch


def test_errors_localized_with_reasons():
    table = simulate_batch()
    table.loc[:7, ["group", "a", "b", "t"]] = "y", 1472, 1983, 3455
    table.loc[0, "a"] = 1472000
    table.loc[1, "b"] = 9183
    table.loc[2, "a"] = -1472
    table.loc[3, "t"] = 0
    table.loc[4, ["b", "t"]] = 3455, 1983
    table.loc[5, "b"] = 183
    table.loc[6, "b"] = np.nan
    table.loc[7, "t"] = 3456

    changes = editrules.edit(table, RULES).changes

    chosen = "; chosen by the model to satisfy rule total"
    assert list(changes[["id", "field", "edited", "reason"]].itertuples(index=False, name=None))[:-1] == [
        ("r0", "a", 1472, "1000 times too large" + chosen),
        ("r1", "b", 1983, "two digits transposed" + chosen),
        ("r2", "a", 1472, "wrong sign" + chosen),
        ("r3", "t", 3455, "zero where a value belongs" + chosen),
        ("r4", "b", 1983, "swapped with t"),
        ("r4", "t", 3455, "swapped with b"),
        ("r5", "b", 1983, "a digit left out" + chosen),
        ("r6", "b", 1983, "deduced from rule total"),
    ]
    assert changes["reason"].iloc[-1] == "rounding" + chosen
    assert (changes["probability"][:7] > 0.9).all()
    assert changes.eval("lower <= edited <= upper").all()
    assert changes["failed_rules"][0] == "total"


def simulate_batch_with_staff():
    table = simulate_batch()
    return table.assign(staff=(table["b"] / 40).round() + 1), RULES + "\nstaff >= 1\nb <= 200 * staff"


def test_unit_error_corrected_except_counts():
    truth, rules = simulate_batch_with_staff()
    table = truth.copy()
    table.loc[:3, ["a", "b", "t"]] *= 1000

    result = editrules.edit(table, rules)

    pd.testing.assert_frame_equal(result.edited.drop(columns="edit_status"), truth, check_dtype=False)
    assert result.changes["reason"].str.startswith("whole record 1000 times too large").all()


def test_total_of_erroneous_parts_is_one_error():
    truth, rules = simulate_batch_with_staff()
    table = truth.copy()
    table.loc[:5, "b"] *= 1000
    table["t"] = table["a"] + table["b"]

    changes = editrules.edit(table, rules).changes

    assert set(zip(changes["field"], changes["reason"], strict=True)) == {
        ("b", "1000 times too large"),
        ("t", "a total added up from wrong parts"),
    }


def test_undetected_error_corrected_unless_passing_is_keep():
    truth = simulate_batch()
    table = truth.assign(weight=2.0)
    table.loc[9, "a"] *= 1000
    table["t"] = table["a"] + table["b"]

    kept_result = editrules.edit(table, RULES, weight="weight", passing="keep")
    corrected = editrules.edit(table, RULES, passing="edit")
    default_result = editrules.edit(table, RULES)

    assert kept_result.changes.empty
    assert kept_result.error_probabilities.loc[9, "a"] > 0.9
    assert kept_result.review.loc[0, ["id", "field", "reason"]].tolist() == ["r9", "a", "1000 times too large"]
    assert kept_result.review["remaining"][0] < kept_result.review["score"][0] / 20
    assert kept_result.describe().startswith("Record r9 could move the total of")
    assert (corrected.edited["a"] == truth["a"]).all()
    assert (default_result.edited["a"] == truth["a"]).all()


def test_undetected_gross_error_flagged_in_wide_record():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(6, 0.3, (500, 100)) + rng.normal(0, 1, (500, 1))).round()
    values[range(30), range(0, 90, 3)] *= 1000
    table = pd.DataFrame(values).add_prefix("x")

    result = editrules.edit(table, "\n".join(f"{name} >= 0" for name in table), chains=2)

    assert np.diagonal(result.error_probabilities[table.columns[:90:3]]).min() > 0.5


def test_errors_do_not_inflate_outlier_probability():
    rng = np.random.default_rng(0)
    values = np.exp(rng.normal(8, 0.5, (3000, 1)) + rng.normal(0, 0.3, (3000, 4))).round()
    values[:1500, :2] = np.exp(rng.uniform(5, 11, (1500, 2))).round()
    table = pd.DataFrame(values, columns=list("abcd")).assign(flag=np.where(np.arange(3000) < 1500, 9, 1))

    model = editrules.fit(table, "a > 0\nb > 0\nc > 0\nd > 0\nflag <= 1", chains=2)

    assert model.arrays["0/noise"][:, :4, -1].mean() < 0.005
