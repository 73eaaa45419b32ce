import numpy as np
import pytest

from editrules.kernels.structures.move_counts import ACCEPTANCES, ATTEMPTS, Move
from editrules.kernels.structures.state import MAX_REFERENCE_COUNT
from editrules.kernels.structures.workspace import create_workspace
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from tests.kernels.cases import get_exact_posterior
from tests.kernels.survey_cases import SURVEY_CASES, get_survey_posterior

COPY_COUNT = 2000
CASE_BY_MOVE = {
    Move.DITHER: "sum",
    Move.NOISE_CLASS: "sum",
    Move.COMPONENT: "sum",
    Move.CATEGORICAL_FIELD: "codes",
    Move.COORDINATE_LINE: "sum",
    Move.SWAP_LINE: "swap",
    Move.TOTAL_PRESERVING_LINE: "sum",
    Move.EQUALITY_PRESERVING_LINE: "equality in an if-rule",
    Move.CATEGORICAL_BLOCK: "codes",
    Move.ERROR_EXCHANGE: "ratio",
    Move.FILTER_FIELD: "zero together",
    Move.FILTER_BLOCK: "mixed",
    Move.MISSING_VALUES: "unconstrained missing",
    Move.MODE_JUMP: "sum",
    Move.SECTION: "wrong filter",
    Move.PRODUCT: "product",
}


def run_one_sweep(case_name):
    """Return the states before and after one sweep of each copy, and the move counts."""
    get_posterior = get_survey_posterior if case_name in SURVEY_CASES else get_exact_posterior
    case, rng = get_posterior(case_name), np.random.default_rng(0)
    layout, before = case.specification.layout, case.draw_states(rng, COPY_COUNT)
    before.status["sweep_count"], before.status["line_selection_probability"] = 1, 0.3
    after = before.copy().with_references(*(case.draw_states(rng, COPY_COUNT) for _ in range(3)))
    workspace = create_workspace(layout)
    sweep_records(layout, case.draw, workspace, after, np.arange(COPY_COUNT), 1, create_empty_outputs(layout))
    return before, after, workspace.move_counts


@pytest.mark.parametrize("move", Move, ids=lambda move: move.name)
def test_move_counts_acceptances_and_rejections(move):
    _, _, move_counts = run_one_sweep(CASE_BY_MOVE[move])

    assert 0 < move_counts[move, ACCEPTANCES] < move_counts[move, ATTEMPTS]


def test_counts_equal_state_changes_in_single_field_record():
    before, after, move_counts = run_one_sweep("digits")

    assert move_counts[Move.COORDINATE_LINE].tolist() == [COPY_COUNT, (after.value != before.value).sum()]
    assert move_counts[Move.NOISE_CLASS, ATTEMPTS] == COPY_COUNT
    assert move_counts[Move.COMPONENT, ATTEMPTS] == COPY_COUNT
    assert not move_counts[Move.SWAP_LINE :].any()


def test_too_many_reference_states_raise_value_error():
    states = get_exact_posterior("sum").states

    with pytest.raises(ValueError, match="reference states"):
        states.with_references(*[states] * (MAX_REFERENCE_COUNT + 1))
