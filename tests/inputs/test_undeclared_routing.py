"""Blanks that stay blank without an `applies` rule."""

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.inputs.prepare import prepare_batch


def simulate_batch(is_asked, response_rate=0.85):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"id": range(600), "age": rng.integers(10, 80, 600), "job": rng.choice(["yes", "no", "retired"], 600)}
    )
    is_answered = is_asked & pl.Series(rng.random(600) < response_rate)
    return table.with_columns(wage=pl.when(is_answered).then(pl.Series(rng.integers(100, 900, 600))))


def list_suggested_rules(table, rules="wage >= 0"):
    return prepare_batch(table, rules, None, None, editrules.Options()).kept_blanks.list_rules()


@pytest.mark.parametrize(
    ("is_asked", "condition"),
    [
        (pl.col("job") != "no", 'job != "no"'),
        (pl.col("job") == "yes", 'job not in ["no", "retired"]'),
        (pl.col("age") >= 18, "age >= 18"),
        ((pl.col("age") <= 64) & (pl.col("job") != "no"), 'age <= 64 and job != "no"'),
    ],
)
def test_suggested_rule_declares_the_subgroup(is_asked, condition):
    table = simulate_batch(is_asked)

    (rule,) = list_suggested_rules(table)

    assert rule == f"applies wage if {condition}"
    assert editrules.check(rule, table).data.failed == 0


def test_nonresponse_is_no_subgroup():
    gradual = pl.Series(np.random.default_rng(1).random(600)) < (pl.col("age") - 10) / 70
    assert list_suggested_rules(simulate_batch(pl.lit(True), 0.4)) == []
    assert list_suggested_rules(simulate_batch(gradual, 1)) == []
    assert list_suggested_rules(simulate_batch(pl.col("job") != "no"), "wage >= 0\n!is.na(wage)") == []


def test_subgroup_stays_blank_in_results_estimates_and_scores():
    table = simulate_batch(pl.col("job") != "no").with_columns(job=pl.when(pl.col("id") >= 30).then("job"))

    result = editrules.edit(table, 'wage >= 0\njob in ["yes", "no", "retired"]', effort=0.3)

    assert result.summary["suggested_rules"] == ['applies wage if job != "no"']
    assert any(result.summary["suggested_rules"][0] in warning for warning in result.summary["warnings"])
    imputations = result.imputations.filter(pl.col("id").is_in(table.filter(pl.col("wage").is_null())["id"].to_list()))
    assert (imputations["wage"].is_null() == (imputations["job"] == "no")).all()
    assert result.unresolved == 0
    assert editrules.estimate(result, mean=["wage"]).table["estimate"][0] == pytest.approx(500, rel=0.05)
    skipped, asked = result.model.score([{"job": "no", "age": 30}, {"job": "yes", "age": 30}]).records
    assert skipped.fields["wage"].edited is None and asked.fields["wage"].edited is not None


def test_locked_blank_and_skip_code_are_kept():
    table = pl.DataFrame({"id": range(40), "wage": [None, None, "-8", *map(str, range(100, 137))]})
    cells = pl.DataFrame({"id": [0], "field": "wage", "mark": "locked"})

    result = editrules.edit(table, "wage >= 0", cells=cells, not_applicable=["-8"], effort=0.3)

    locked, filled, skipped = result.edited["wage"][:3]
    assert (locked, skipped) == (None, -8) and filled > 0
    assert result.edited["edit_status"][:3].to_list() == ["unchanged", "edited", "unchanged"]


@pytest.mark.parametrize(("comparison", "sign"), [(">=", 1), ("<=", -1)])
def test_threshold_is_no_value_of_a_record(comparison, sign):
    turnover = 234 + 977 * np.arange(600)
    table = simulate_batch(pl.Series(sign * turnover >= sign * 200_000), 1).with_columns(turnover=turnover)

    assert list_suggested_rules(table) == [f"applies wage if turnover {comparison} 200000"]
