"""Estimates, evaluation and the report of a grouped batch."""

import polars as pl
import pytest

import editrules
from editrules.errors import InputError


def test_group_level_field_counts_once_and_equals_the_sum_over_members(result):
    table = editrules.estimate(result, total=["income", "household_income"]).table
    assert table["per"].to_list() == ["record", "group"]
    assert table["estimate"][0] == pytest.approx(table["estimate"][1])
    assert table["upper"][0] == pytest.approx(table["upper"][1])  # the groups are the clusters


def test_estimates_per_group_use_sums_sizes_and_defined_columns(census, result):
    define = {"couple": 'any(relation == "partner")'}
    table = editrules.estimate(result, per="group", mean=["income", "group_size"], share="couple", define=define).table
    households = result.imputations.with_columns(household=pl.concat([census.data["household"]] * 5)).group_by(
        "imputation", "household"
    )
    expected = households.agg(pl.sum("income"), pl.len(), (pl.col("relation") == "partner").any()).mean()
    assert table.filter(pl.col("term").ne_missing("FALSE"))["estimate"].to_list() == pytest.approx(expected.row(0)[2:])


def test_defined_column_may_read_a_member(result):
    define = {"older": 'head := member(relation == "head"); age > head$age'}
    table = editrules.estimate(result, share="older", define=define, by="relation").table.filter(term="TRUE")
    shares = dict(table["relation", "estimate"].rows())
    assert (shares["parent"], shares["child"]) == (1, 0)


def test_member_level_category_is_refused_per_group(result):
    subjects = set(editrules.estimate(result, per="group").table["of"])
    assert subjects == {"age", "income", "household_income", "group_size", "tenure"}
    with pytest.raises(InputError, match="'sex' differs within a group"):
        editrules.estimate(result, per="group", share="sex")


def test_evaluation_injects_errors_into_whole_passing_groups(census):
    data = census.truth.head(450).with_columns(age=pl.when(id=1).then(-1).otherwise("age"))
    data = data.filter(pl.col("household") < data["household"].max())
    evaluation = editrules.evaluate(data, census.rules, household="household", effort=0.1, silent_rate=0.02)
    assert evaluation.sound_records == data.filter(pl.col("household") > 1).height
    assert evaluation.failing_records > 50
    assert evaluation.unresolved_records == 0


def test_report_and_summary_describe_the_groups(result, tmp_path):
    result.write(tmp_path)
    assert "500 groups by household" in result.describe()
    assert "Groups by size" in result.report
    assert "Dirichlet-process" not in result.report
