import polars as pl
import pytest

import editrules
from editrules.simulation.survey import example_survey

SURVEY = example_survey(400)


@pytest.fixture(scope="module")
def evaluation():
    return editrules.evaluate(SURVEY.truth, SURVEY.rules, weight="weight", error_rate=0.4, trusted=["staff"])


def test_localisation_is_accurate_and_calibrated(evaluation):
    failing = evaluation.score.failing_records
    assert (evaluation.sound_records, evaluation.unresolved_records) == (400, 0)
    assert failing.errors > 100
    assert failing.misjudged_per_error < 0.5
    assert failing.calibration_error < 0.04
    assert evaluation.score.wrong_values.median_after < evaluation.score.wrong_values.median_before


def test_trusted_fields_get_no_errors(evaluation):
    assert evaluation.score.fields["staff"].total_error_before == 0


def test_description_contains_metrics(evaluation):
    text = " ".join(evaluation.describe().split())
    assert f"{evaluation.score.failing_records.misjudged_per_error:.2f} misjudged cells per error" in text
    assert "a typing slip" in text


def test_failing_records_are_excluded_from_truth():
    """Of the last two records, one fails a rule and one cannot be completed. There is no id column."""
    records = [{"a": number, "b": 2 * number, "t": 3 * number, "form": "xy"[number % 2]} for number in range(1, 41)]
    records += [{"a": 1, "b": 1, "t": 5, "form": "x"}, {"a": 9, "t": 5, "form": "x"}]
    rules = 'a + b == t\na >= 0\nb >= 0\nform in ["x", "y"]'
    first, second = (editrules.evaluate(records, rules, kinds=["sign", "code"], effort=0.1) for _ in range(2))
    assert (first.records, first.sound_records) == (42, 40)
    assert set(first.score.kinds) == {"sign", "code"}
    assert first == second
    assert "vary much" in " ".join(first.describe().split())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (SURVEY.truth.with_columns(staff=pl.lit(0)), {}, "there are 0"),
        (SURVEY.truth, {"error_rate": 2}, "error_rate"),
        (SURVEY.truth, {"kinds": ["typos"]}, "kinds"),
        (SURVEY.truth, {"kinds": ["code"]}, "cannot occur"),
        (SURVEY.truth, {"sede": 1}, "sede"),
    ],
)
def test_invalid_input_is_rejected(table, options, message):
    with pytest.raises(editrules.InputError, match=message):
        editrules.evaluate(table, SURVEY.rules, **options)


def test_totals_scored_under_nonresponse():
    truth, _, rules = editrules.example_survey(200, 3)

    evaluation = editrules.evaluate(truth, rules, record_blank_rate=0.1, giants=2, effort=0.2, kinds=["rounding"])

    totals = evaluation.score.totals
    assert len(totals) == 14 and sum(total.covered for total in totals.values()) >= 10
    assert totals["turnover"].std_error > 0 and abs(totals["turnover"].error) < 0.05
    assert evaluation.score.largest_records.records == 2
    assert "true totals" in evaluation.describe()
