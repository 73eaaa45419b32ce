"""Grouped batches through `editrules.edit`."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import editrules
from editrules.errors import InputError
from editrules.inputs.prepare import prepare_batch
from editrules.options import Options
from editrules.parallel import create_executor
from editrules.pipeline.runs import create_run
from editrules.simulation.census import example_census

FIELDS = ["relation", "sex", "age", "language", "income", "tenure", "household_income"]
FAST = {"household": "household", "effort": 0.1}


def find_invalid_households(persons):
    """The census rules, written independently of the rule language."""
    relation, age, is_head = pl.col("relation"), pl.col("age"), pl.col("relation") == "head"
    gap = age.filter(is_head).first() - age
    is_valid = pl.all_horizontal(
        is_head.sum() == 1,
        (relation == "partner").sum() <= 1,
        pl.col("tenure").n_unique() == 1,
        (pl.col("household_income") == pl.col("income").sum()).all(),
        (age.is_between(0, 105) & (pl.col("income") >= 0) & ((age >= 15) | (pl.col("income") == 0))).all(),
        (~relation.is_in(["head", "partner"]) | (age >= 16)).all(),
        ((relation != "child") | gap.is_between(14, 60)).all(),
        ((relation != "parent") | (gap <= -14)).all(),
        pl.all_horizontal(pl.col(FIELDS).is_not_null()).all(),
    )
    keys = [name for name in ("imputation", "household") if name in persons]
    return persons.group_by(keys).agg(is_valid=is_valid).filter(~pl.col("is_valid").fill_null(False))


def join_households(result, census):
    return result.imputations.join(census.data.select(pl.col("id").cast(pl.Int64), "household"), "id")


def test_every_group_passes_in_the_edited_file_and_each_imputation(census, result):
    assert result.unresolved == 0
    assert result.summary["groups"]["failing"] > 40
    assert find_invalid_households(result.edited).is_empty()
    assert find_invalid_households(join_households(result, census)).is_empty()


def test_passing_groups_are_unchanged(census, result):
    invalid = find_invalid_households(census.data)["household"].implode()
    assert (result.edited.filter(~pl.col("household").is_in(invalid))["edit_status"] == "unchanged").all()


def test_changed_cells_are_mostly_the_wrong_ones(census, result):
    is_changed, is_wrong = (
        (census.data[FIELDS] != table[FIELDS]).fill_null(False).to_numpy() for table in (result.edited, census.truth)
    )
    assert is_changed.sum() > 50
    assert is_wrong[is_changed].mean() > 0.8


def test_imputations_keep_the_relations_between_members(census, result):
    persons = join_households(result, census)
    heads = persons.filter(relation="head").select("imputation", "household", head_age="age", head_language="language")
    persons = persons.join(heads, ["imputation", "household"])

    def select_imputed(field):
        return persons.filter(pl.col("id").is_in(census.data.filter(pl.col(field).is_null())["id"].to_list()))

    partners = select_imputed("age").filter(relation="partner")
    assert (partners["age"] - partners["head_age"]).abs().median() <= 5
    others = select_imputed("language").filter(pl.col("relation") != "head")
    assert (others["language"] == others["head_language"]).mean() > 0.8


def test_result_does_not_depend_on_row_order_or_threads(census, result):
    shuffled = census.data.sample(fraction=1, shuffle=True, seed=1)
    other = editrules.edit(shuffled, census.rules, household="household", effort=0.4, threads=1)
    assert_frame_equal(other.edited.sort("id"), result.edited)
    assert_frame_equal(other.error_probabilities.sort("id"), result.error_probabilities)


def test_subtasks_in_separate_runs_give_the_same_estimates(census, tmp_path):
    prepared = prepare_batch(census.data, census.rules, None, None, Options(**FAST, chains=2))
    with create_executor(1, None) as executor:
        expected = create_run(prepared, executor).estimate_records(executor)
        for chain in range(2):
            create_run(prepared, executor, tmp_path, save_all=True).run_chains([chain], executor, (0, 1))
        run = create_run(prepared, executor, tmp_path, save_all=True)
        assert len(run.partitions) > 1
        run.edit_partitions(range(1, len(run.partitions)), executor, (0, 1))
        merged = create_run(prepared, executor, tmp_path).estimate_records(executor)
    for actual, array in zip(merged, expected, strict=True):
        np.testing.assert_array_equal(actual, array)


def append_household(census, *members):
    defaults = {"household": 9999, "sex": "male", "language": "welsh", "income": 0, "tenure": "owned"}
    rows = [defaults | {"id": 9000 + index, "household_income": 0} | member for index, member in enumerate(members)]
    return pl.concat([census.data, pl.DataFrame(rows)], how="diagonal_relaxed")


def test_wrong_head_is_replaced(census, result):
    members = [{"relation": "child", "age": 36}, {"relation": "partner", "age": 35}, {"relation": "head", "age": 6}]
    members[1]["sex"] = "female"
    data = append_household(census, *members).tail(3)
    cells = pl.DataFrame({"id": [9000, 9002], "field": "age", "mark": "locked"})
    edited = editrules.edit(data, model=result.model, cells=cells).edited
    assert edited["relation"].to_list() == ["head", "partner", "child"]


def test_group_with_no_solution_is_unresolved_as_a_whole(census, result):
    members = [{"relation": "head", "age": 30}, {"relation": "child", "age": 29}, {"relation": "lodger", "age": None}]
    data = append_household(census, *members).tail(3)
    unresolved = editrules.edit(data, model=result.model, trusted=["age", "relation"])
    assert unresolved.edited["edit_status"].to_list() == ["unresolved"] * 3
    assert unresolved.edited["age"].to_list() == [30, 29, None]
    assert all("locked" in entry["reason"] for entry in unresolved.summary["unresolved"])


@pytest.mark.parametrize(
    ("size", "head_count", "expected"),
    [(50, 2, {"edited", "unchanged"}), (51, 2, {"unresolved"}), (51, 1, {"unchanged"})],
)
def test_groups_of_up_to_50_records_are_edited(census, result, size, head_count, expected):
    members = [{"relation": "head" if index < head_count else "lodger", "age": 30} for index in range(size)]
    other = editrules.edit(append_household(census, *members).tail(size), model=result.model, effort=0.1)
    assert set(other.edited["edit_status"]) == expected
    assert any("more than 50 records" in warning for warning in other.summary["warnings"]) == (size > 50)
    assert "Groups by size" in other.report


def test_minimum_change_alters_one_cell_for_one_error():
    census = example_census(60, seed=5, error_rate=0.3)
    result = editrules.edit(census.data, census.rules, method="minimum-change", **FAST)
    assert find_invalid_households(result.edited).is_empty()
    changes = result.changes.filter(pl.col("reported").is_not_null())
    changes = changes.join(census.data.select(pl.col("id").cast(pl.Int64), "household"), "id")
    cells = changes.with_columns(id=pl.when(pl.col("field") != "household_income").then("id")).unique(
        ["household", "id", "field"]
    )
    assert cells.height > 5
    assert cells["household"].is_unique().all()


def test_establishments_add_up_to_their_enterprise():
    rng = np.random.default_rng(1)
    firms = np.repeat(np.arange(250), rng.integers(1, 6, 250))
    staff = np.ceil(np.exp(rng.normal(3, 1, 250)[firms] + rng.normal(0, 0.5, len(firms))))
    wages, other = (np.rint(staff * np.exp(rng.normal(mean, 0.15, len(firms)))) for mean in (3.5, 3))
    truth = pl.DataFrame({"firm": firms, "staff": staff, "wages": wages, "other": other, "costs": wages + other})
    truth = truth.with_columns(firm_staff=pl.sum("staff").over("firm"), firm_costs=pl.sum("costs").over("firm"))
    is_wrong = rng.random(len(firms)) < 0.06
    data = truth.with_columns(
        staff=np.where(is_wrong, staff * 10, staff),
        **{name: pl.when(pl.Series(rng.random(len(firms)) > 0.1)).then(name) for name in ("wages", "other", "costs")},
    )
    rules = """staff >= 1; wages >= 0; other >= 0; costs == wages + other
    firm_staff == sum_by(staff, by = firm); firm_costs == total(costs)"""
    result = editrules.edit(data, rules, household="firm", effort=0.4)
    assert result.unresolved == 0
    assert result.summary["groups"]["group_level_fields"] == ["firm_staff", "firm_costs"]
    assert (result.edited["staff"].to_numpy() == staff)[is_wrong].mean() > 0.85
    assert np.abs(np.log(result.edited["wages"].to_numpy() / wages)).max() < 0.7
    totals = {field["name"]: field["edited_total"] for field in result.summary["fields"]}
    assert totals["firm_costs"] == totals["costs"]


def test_groups_help_imputation_without_rules(census):
    data = census.truth.select("household", "relation", language=pl.when(pl.col("id") % 7 > 0).then("language"))
    edited = editrules.edit(data, **FAST).edited
    assert (edited["language"] == census.truth["language"]).gather_every(7, 6).mean() > 0.8


def test_blank_group_id_is_located(census):
    data = census.data.with_columns(household=pl.when(pl.col("id") != 3).then("household"))
    with pytest.raises(InputError, match="group id at row 3, column 'household' is blank"):
        editrules.edit(data, census.rules, **FAST)


def test_group_rule_needs_the_option(census):
    with pytest.raises(InputError, match="--household"):
        editrules.edit(census.data, census.rules)


def test_conflicting_group_rules_are_named(census):
    rules = 'one: count(relation == "head") == 1; range: age >= 0; none: all(relation != "head") or count() > 40'
    with pytest.raises(InputError, match="no group can pass 'one', 'none' together"):
        editrules.edit(census.data, rules, **FAST)


def test_routing_and_dates_apply_within_groups(census):
    birth = pl.date(2020, 6, 1) - pl.duration(days=pl.col("age") * 365 + pl.col("id") % 300)
    truth = census.truth.select("id", "household", "relation", "age", birth=birth.cast(pl.String)).with_columns(
        hours=pl.when(pl.col("age") >= 16).then(10 + pl.col("id") % 30),
        sector=pl.when(pl.col("age") >= 16).then(pl.col("household") % 3),
    )
    truth = truth.with_columns(all_hours=pl.sum("hours").over("household"))
    data = truth.with_columns(
        pl.when(pl.col("id") % step > 0).then(name).alias(name)
        for name, step in [("age", 11), ("hours", 13), ("birth", 7)]
    )
    rules = """head := member(relation == "head"); count(relation == "head") == 1; age >= 0; is_date(birth)
    applies hours, sector if age >= 16; 1 <= hours <= 60; sector in 0:2; all_hours == total(hours)
    if (relation == "child") birth - head$birth > 4000; sector == head$sector; not any(hours < 10)"""
    result = editrules.edit(data, rules, household="household", effort=0.3)
    assert (result.unresolved, result.summary["cells"]["changed"]) == (0, 0)
    for table in result.edited, result.imputations:
        assert (table["hours"].is_null() == (table["age"] < 16)).all()
    years = (result.edited["birth"].str.to_date() - truth["birth"].str.to_date()).dt.total_days().abs() / 365
    assert years.gather_every(7, 6).median() < 2
