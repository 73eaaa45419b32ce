"""Stored models of groups: later batches, scoring, and files that are not valid."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import editrules
from editrules.errors import InputError
from editrules.persistence.archive import write_archive

PARENT = {"relation": "head", "sex": "female", "age": 41, "language": "welsh", "income": 30000}
PARENT |= {"tenure": "owned", "household_income": 30000}
CHILD = PARENT | {"relation": "child", "age": 12, "income": 0}


def test_loaded_model_repeats_the_edit(census, result, tmp_path):
    result.model.save(tmp_path / "model.editrules")
    again = editrules.edit(census.data, census.rules, model=tmp_path / "model.editrules", effort=0.4)
    assert_frame_equal(again.edited, result.edited)


def test_later_batch_may_have_decimals_and_new_categories(result):
    head = PARENT | {"household": 1, "income": 30000.25, "household_income": None, "language": "welch"}
    edited = editrules.edit([head, CHILD | {"household": 1, "household_income": None}], model=result.model).edited
    assert edited["household_income"].to_list() == [30000.25] * 2
    assert edited["language"].to_list() == ["welsh"] * 2


def test_records_without_a_group_id_are_scored_as_one_group(result):
    scores = result.model.score([PARENT, CHILD | {"age": 72}], locked=["relation"])
    (group,) = scores.groups
    assert (group.records, group.probability) == (["1", "2"], 1)
    assert [(cell.id, cell.field) for cell in group.explanations[0].cells] == [("2", "age")]
    assert [rule.name for rule in scores.records[1].failed_rules] == ["child_age"]
    assert scores.records[1].fields["age"].probability > 0.9


def test_several_groups_are_scored_apart(result):
    records = [PARENT | {"household": "b"}, PARENT | {"household": "a"}, CHILD | {"household": "b"}]
    scores = result.model.score(records)
    assert [(group.id, group.records) for group in scores.groups] == [("b", ["1", "3"]), ("a", ["2"])]
    assert {record.status for record in scores.records} == {"unchanged"}


def test_model_requires_its_grouping_and_rules(census, result):
    with pytest.raises(InputError, match="fitted on groups"):
        editrules.edit(census.data, model=result.model, household=None)
    with pytest.raises(InputError, match="not fitted under rule 'one_partner'"):
        editrules.edit(census.data, census.rules.replace('"partner") <= 1', '"partner") <= 2'), model=result.model)


def test_category_of_one_group_is_not_stored(census):
    data = census.truth.with_columns(street=pl.when(household=1).then(pl.lit("rare lane")).otherwise(pl.lit("high")))
    model = editrules.fit(data, census.rules, household="household", impute=["street"], effort=0.1)
    assert b"rare lane" not in model.to_bytes()


@pytest.mark.parametrize(("column", "value"), [(0, 9), (1, 1e6), (4, 0), (4, 1e6)])
def test_tree_with_an_index_out_of_range_is_rejected(result, tmp_path, column, value):
    nodes = np.array(result.model.arrays["0/nodes"])
    nodes[np.argmax(nodes[:, 4] > 0), column] = value
    (path := tmp_path / "model.editrules").write_bytes(
        write_archive(result.model.header, result.model.arrays | {"0/nodes": nodes})
    )
    with pytest.raises(InputError, match="damaged"):
        editrules.load_model(path)


def test_previous_period_predicts_in_the_fit_and_with_its_model(census):
    previous = census.truth.with_columns(pl.col("age") - 1)
    data = census.truth.with_columns(age=pl.when(pl.col("id") % 5 > 0).then("age"))
    fitted = editrules.edit(data, census.rules, household="household", previous=previous, effort=0.2)
    for run in fitted, editrules.edit(data, model=fitted.model, previous=previous, effort=0.2):
        assert (run.edited["age"] - census.truth["age"]).gather_every(5, 4).abs().median() <= 1
