"""Changes that move a total, in the review list, the summary, the report and estimates."""

import pytest

import editrules
from editrules.pipeline.edit_run import EditRun
from tests.api.balance_batch import RULES, simulate_batch
from tests.api.short_edit import run_short_edit


@pytest.fixture(scope="module")
def table():
    table = simulate_batch()
    table.loc[4, "a"] *= 1000
    table.loc[5:9, "t"] += 1
    return table


@pytest.fixture(scope="module")
def result(table):
    return run_short_edit(table, RULES)


def test_certain_change_that_moves_total_needs_attention(table, result):
    expected = result.edited["a"].sum() / table["a"].sum() - 1
    (change,) = result.summary["largest_changes"]

    assert change == {"id": "r4", "field": "a", "change_of_total": pytest.approx(expected, abs=1e-3), "probability": 1}
    assert result.review.loc[0, "id"] == "r4"
    assert result.review.loc[0, "largest_change"] == pytest.approx(-expected, abs=1e-3)
    assert f"A change to record r4 moved the total of a by {expected:.0%}." in result.describe()
    assert "Changes that moved a total" in result.report


def test_estimate_names_record_whose_change_drives_it(result):
    def list_warnings(**options):
        return [text for text in editrules.estimate(result, **options).warnings if text.startswith("One record")]

    assert list_warnings(total=["b"]) == []
    (warning,) = list_warnings(total=["a"], mean=["a"], by=["group"])
    assert f"'a', group = {result.edited['group'][4]}: record r4 was changed by" in warning


def test_estimate_names_doubtful_record_that_is_kept():
    table = simulate_batch()
    table.loc[9, "a"] *= 1000
    result = run_short_edit(table.eval("t = a + b"), RULES, passing="keep")

    assert "record r9 has an expected error" in editrules.estimate(result, total=["a"]).warnings[0]


def test_minimum_change_states_no_remaining_error(table):
    result = run_short_edit(table, RULES, method="minimum-change")

    assert result.review["remaining"].isna().all()
    assert result.review.loc[0, "id"] == "r4"
    assert result.summary["largest_changes"][0]["probability"] is None
    assert "Error left" not in result.report and "Of the error left" not in result.report


def test_chains_that_differ_on_a_total_have_not_converged(table, result, monkeypatch):
    estimate_records = EditRun.estimate_records

    def shift_first_chain(run, executor):
        estimates = estimate_records(run, executor)
        estimates.total_traces[0] += result.edited[["a", "b", "t"]].sum().to_numpy(float) * [0.3, 0.001, 0]
        return estimates

    monkeypatch.setattr(EditRun, "estimate_records", shift_first_chain)
    summary = run_short_edit(table, RULES).summary

    assert [total["converged"] for total in summary["diagnostics"]["totals"]] == [False, True, True]
    assert not summary["diagnostics"]["converged"] and "the total of 'a' by 30%" in summary["warnings"][0]
