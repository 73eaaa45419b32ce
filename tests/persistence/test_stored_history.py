"""Stored models and scoring with earlier periods."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import editrules
from tests.panel import RULES, blank_records, compute_log_error, simulate_panel

FIRST, PREVIOUS, TRUTH = simulate_panel(3)
FORMAT_1_MODEL = Path(__file__).parents[1] / "fixtures" / "model-format-1-previous.editrules"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("history") / "model.editrules"
    editrules.fit(TRUTH[20:], RULES, previous=[FIRST, PREVIOUS], effort=0.2).save(path)
    return editrules.load_model(path)


def test_late_returns_use_stored_growth(model):
    result = editrules.edit(blank_records(TRUTH[:20], range(20)), model=model, previous=[FIRST, PREVIOUS], effort=0.3)
    assert compute_log_error(result.edited["a"], TRUTH["a"][:20]) < 0.07
    assert (result.edited["form"] == TRUTH["form"][:20]).all()


def test_later_period_has_its_own_growth(model):
    doubled = TRUTH.with_columns(pl.col("a", "b", "total") * 2)
    result = editrules.edit(blank_records(doubled[:100], range(20)), model=model, previous=PREVIOUS, effort=0.2)
    assert compute_log_error(result.edited["a"][:20], doubled["a"][:20]) < 0.07
    assert any("the batch's own was used" in warning for warning in result.summary["warnings"])


def test_score_takes_entries_or_tables(model):
    truth = TRUTH.filter(pl.col("b") > 0).row(0, named=True)
    earlier = [period.row(truth["id"], named=True) for period in (FIRST, PREVIOUS)]
    record = truth | {"b": 3 * truth["b"] + 11}
    by_entry, by_id = (model.score([record], previous=previous) for previous in ([earlier], [FIRST, PREVIOUS]))
    assert by_entry == by_id and not by_id.warnings
    for scores in by_id, model.score(record, previous=earlier[1]):
        assert scores.records[0].fields["b"].probability > 0.95
    assert "none was given" in model.score(record).warnings[0]


def test_format_1_model_keeps_its_previous_period_predictor():
    model, previous = editrules.load_model(FORMAT_1_MODEL), pl.DataFrame({"id": [1], "x": [4000]})
    assert model.summary["predictors"] == ["previous x"]
    result = editrules.edit([{"id": 1, "x": None}, {"id": 2, "x": None}], model=model, previous=previous)
    assert result.edited["x"][0] == pytest.approx(4000, rel=0.2) and not result.summary["history"]["change"]
    score = model.score({"id": 1, "x": None}, previous={"x": 4000}).records[0]
    assert np.isclose(float(score.fields["x"].edited), 4000, rtol=0.2)
