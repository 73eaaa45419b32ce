"""Resuming a run from its checkpoints."""

import pytest

import editrules
from editrules.pipeline import checkpoints
from tests.api.balance_batch import RULES, simulate_small_total_errors


class StoppedError(Exception):
    pass


def test_cancelled_run_resumes_with_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "SAVE_DELAY_SECONDS", 0)
    table, stages = simulate_small_total_errors(), []

    def stop_at_editing(stage, fraction):
        if stage == "editing":
            raise StoppedError

    with pytest.raises(StoppedError):
        editrules.edit(table, RULES, checkpoint=tmp_path, progress=stop_at_editing)
    monkeypatch.setattr("editrules.pipeline.edit_run.run_chain", None)
    resumed = editrules.edit(table, RULES, checkpoint=tmp_path, progress=lambda *step: stages.append(step))
    repeated = editrules.edit(table, RULES, checkpoint=tmp_path)
    monkeypatch.undo()

    expected = editrules.edit(table, RULES)
    for result in resumed, repeated:
        assert result.imputations.equals(expected.imputations)
        assert result.review.equals(expected.review)
    assert [fraction for _, fraction in stages] == sorted(fraction for _, fraction in stages)
