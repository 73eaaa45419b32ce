import pytest

from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL, PASS
from editrules.rules.load import load_rules
from editrules.simulation.survey import example_survey
from editrules.tables.read import read_table


@pytest.mark.parametrize("record_count", [1, 3, 20_000])
def test_truth_passes_all_rules(record_count):
    survey = example_survey(record_count, seed=record_count)
    assert survey.truth.height == survey.reported.height == record_count
    assert (bind_rules(read_table(survey.truth), load_rules(survey.rules)).check_hard_rules() == PASS).all()


def test_errors_affect_only_edited_fields():
    truth, reported, rules = example_survey(1000)
    is_failing = (bind_rules(read_table(reported), load_rules(rules)).check_hard_rules() == FAIL).any(axis=1)
    assert 0.1 < is_failing.mean() <= 0.2
    assert reported["wages"].null_count() > 0
    assert reported[:, :5].equals(truth[:, :5])


def test_survey_is_determined_by_seed():
    assert example_survey(50, 3).reported.equals(example_survey(50, 3).reported)
    assert not example_survey(50, 3).truth.equals(example_survey(50, 4).truth)
