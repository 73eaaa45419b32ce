"""Each move of the group sampler against posteriors that are found by enumeration."""

import numpy as np
import pytest
from scipy.stats import chi2

from editrules.groups.initialization import NO_OUTPUTS, run_sweeps
from editrules.groups.kernels import sweep
from tests.groups.cases import CASES, build_case, enumerate_posterior, evaluate_states, replicate_group

SIGNIFICANCE_LEVEL = 1e-4
MOVES = {
    "cell": sweep.CELL_MOVE,
    "exchange": sweep.EXCHANGE_MOVE,
    "redraw": sweep.REDRAW_MOVE,
    "swap": sweep.SWAP_MOVE,
    "reference": sweep.REFERENCE_MOVE,
}


def find_state_indices(states, values):
    index_by_state = {state.tobytes(): index for index, state in enumerate(states)}
    return np.array([index_by_state[state.tobytes()] for state in (values + 0.0).reshape(-1, *states.shape[1:])])


def compute_p_value(indices, probabilities):
    """Pearson's test, with the states pooled in order of probability into bins that expect about 40 draws or more."""
    order = np.argsort(probabilities, kind="stable")
    bins = np.empty(len(order), int)
    bins[order] = np.unique(np.maximum((probabilities[order].cumsum() * len(indices)) // 40, 1), return_inverse=True)[1]
    expected = np.bincount(bins, probabilities) * len(indices)
    statistic = ((np.bincount(bins[indices], minlength=len(expected)) - expected) ** 2 / expected).sum()
    return chi2.sf(statistic, len(expected) - 1)


def apply_move(name, move, count):
    """Return the state indices of `count` exact posterior draws, before and after two sweeps of `move`."""
    states, probabilities = enumerate_posterior(name)
    before = np.random.default_rng(2).choice(len(states), count, p=probabilities)
    groups = replicate_group(CASES[name], states[before])
    run_sweeps(build_case(name)[0], groups, groups.is_feasible, 3, 2, moves=MOVES[move])
    return before, find_state_indices(states, groups.values)


@pytest.mark.parametrize("name", CASES)
def test_kernels_and_checker_agree_on_every_state(name):
    context, states, is_passing = build_case(name)
    assert (evaluate_states(context, replicate_group(CASES[name], states))[1] == is_passing).all()


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("name", CASES)
def test_move_leaves_the_posterior_invariant(name, move):
    assert compute_p_value(apply_move(name, move, 8000)[1], enumerate_posterior(name)[1]) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    ("move", "name"),
    [
        ("cell", "missing parts of a total"),
        ("exchange", "age or role is wrong"),
        ("exchange", "nested totals disagree"),
        ("redraw", "a count and a conditional total"),
        ("swap", "missing roles and a locked cell"),
        ("reference", "two heads and a missing age"),
    ],
)
def test_move_changes_the_state(move, name):
    before, after = apply_move(name, move, 1000)
    assert (before != after).mean() > 0.01


@pytest.mark.parametrize("name", CASES)
def test_chain_converges_from_the_search_and_estimates_error_probabilities(name):
    (states, probabilities), count = enumerate_posterior(name), 1000
    reported, context = np.array(CASES[name].reported, float), build_case(name)[0]
    groups = replicate_group(CASES[name], np.tile(reported, (count, 1, 1)))
    groups.is_feasible[:] = False
    run_sweeps(context, groups, ~groups.is_feasible, 4, 30)
    assert groups.is_feasible.all()
    estimate, distance = np.zeros((2, *groups.values.shape))
    outputs = NO_OUTPUTS._replace(error_probability=estimate, absolute_error=distance)
    run_sweeps(context, groups, groups.is_feasible, 5, 10, outputs)
    assert compute_p_value(find_state_indices(states, groups.values), probabilities) > SIGNIFICANCE_LEVEL
    expected = np.tensordot(probabilities, np.abs(states - reported) > 0, 1)
    np.testing.assert_allclose(estimate.reshape(count, *reported.shape).mean(0), expected, atol=0.04)


@pytest.mark.parametrize("name", ["a category that members share", "no head, and a group-level field differs"])
def test_density_is_a_probability_distribution_that_favours_the_rules(name):
    context, states, is_passing = build_case(name)
    groups = replicate_group(CASES[name], states, np.full(states.shape[1:], np.nan))
    density = np.exp(evaluate_states(context, groups)[0])
    assert 0.8 < density[is_passing].sum() <= 1
