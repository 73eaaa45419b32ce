"""Each move alone must leave the exact posterior invariant, and the whole sampler must converge to it."""

import numpy as np
import pytest
from scipy import stats

from editrules.kernels.moves.categorical import update_blocks
from editrules.kernels.moves.component import update_component
from editrules.kernels.moves.latent_variables import update_noise_and_dither
from editrules.kernels.moves.line_scan import RaoBlackwellSums, scan_lines
from editrules.kernels.moves.missing_values import update_missing_values
from editrules.kernels.moves.mode_jump import jump_between_modes
from editrules.kernels.moves.paired_fields import exchange_error_indicators, update_filters
from editrules.kernels.moves.products import update_products
from editrules.kernels.moves.record_state import load_record, store_record
from editrules.kernels.moves.sections import update_sections
from editrules.kernels.runtime.jit import INT_ZERO, jit_entry_point
from editrules.kernels.runtime.rng import seed_rng
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.structures.workspace import KernelContext, create_workspace
from editrules.sampler.record_initialization import RecordInitializer
from editrules.sampler.record_sampling import sample_records
from editrules.sampler.settings import SamplerSettings
from tests.kernels.cases import CASES, ExactPosterior, get_exact_posterior

NOISE_AND_DITHER, COMPONENT, LINES, EXCHANGE, FILTERS, BLOCKS, MODE_JUMP, MISSING_VALUES = range(8)
SECTIONS, PRODUCTS = 20, 21
COPY_COUNT = 20_000
REPEAT_COUNT = 6
SIGNIFICANCE_LEVEL = 1e-4

SINGLE_PATTERN_CASES = {
    "digits",
    "factors",
    "too small",
    "sign",
    "missing",
    "zero together",
    "missing categories",
    "mixed blanks",
    "unconstrained missing",
    "oversized",
    "history of large value",
    "nonrespondent",
}
MOVES = {
    "noise and dither": (NOISE_AND_DITHER, ["sum", "small counts", "negatives"]),
    "component": (COMPONENT, ["zeros", "mixed"]),
    "lines": (LINES, list(CASES)),
    "exchange": (EXCHANGE, ["ratio", "small counts", "if-rule", "unit", "mixed", "history in an if-rule"]),
    "filters": (
        FILTERS,
        ["zero together", "if-rule", "if-rule on missing", "mixed", "mixed blanks", "mixed with history"],
    ),
    "blocks": (BLOCKS, ["codes", "missing categories", "mixed", "codes with history"]),
    "missing values": (MISSING_VALUES, ["zero together", "unconstrained missing", "bounded missing", "nonrespondent"]),
    "mode jump": (MODE_JUMP, [name for name in CASES if name not in SINGLE_PATTERN_CASES]),
}


@jit_entry_point
def apply_move(kernel_context, all_states, move, empty):
    context, states = get_reference(kernel_context), get_reference(all_states)
    for row in range(len(states.status)):
        seed_rng(context.workspace.rng_state, move, row)
        load_record(context, states, row)
        for _ in range(REPEAT_COUNT):
            context.workspace.slots[1 - context.workspace.record_state[0].slot].is_active = False
            if move == NOISE_AND_DITHER:
                update_noise_and_dither(context)
            elif move == MODE_JUMP:
                jump_between_modes(context, states, row)
            elif move == SECTIONS:
                update_sections(context, INT_ZERO)
            elif move == PRODUCTS:
                update_products(context, INT_ZERO)
            elif move == MISSING_VALUES:
                update_missing_values(context, states, row)
            else:
                update_component(context)
            if move == LINES:
                scan_lines(context, RaoBlackwellSums(empty, empty, empty, empty))
            elif move == EXCHANGE:
                exchange_error_indicators(context)
            elif move == FILTERS:
                update_filters(context)
            elif move == BLOCKS:
                update_blocks(context)
        store_record(context, states, row)


def compute_chi_square_p_value(counts, probabilities):
    """Return the p-value of Pearson's test, with adjacent states merged to an expected count of 200."""
    expected = probabilities.ravel() * counts.sum()
    group = np.unique((expected.cumsum() - expected / 2) // 200, return_inverse=True)[1]
    group[group == group.max()] = max(group.max() - 1, 0) if expected[group == group.max()].sum() < 20 else group.max()
    return stats.chisquare(np.bincount(group, counts), np.bincount(group, expected)).pvalue


def run_move(case, move):
    rng = np.random.default_rng(move)
    before = case.draw_states(rng, COPY_COUNT)
    before.status["line_selection_probability"] = 0.3
    states = before.copy().with_references(*(case.draw_states(rng, COPY_COUNT) for _ in range(4)))
    workspace = create_workspace(case.specification.layout)
    workspace.record_state["dimension_scale"] = 0.6  # as in a wide record
    apply_move(KernelContext(case.specification.layout, *case.draw, workspace), states, move, np.zeros(0))
    return before, states


@pytest.mark.parametrize(("move", "name"), [(move, name) for move, (_, names) in MOVES.items() for name in names])
def test_move_leaves_posterior_invariant(move, name):
    case, move_index = get_exact_posterior(name), MOVES[move][0]
    before, after = run_move(case, move_index)

    changed = {NOISE_AND_DITHER: after.noise != before.noise, COMPONENT: (after.status != before.status)[:, None]}
    assert changed.get(move_index, after.value != before.value).any(1).mean() > 0.01
    assert compute_chi_square_p_value(case.count_states(after), case.by_component) > SIGNIFICANCE_LEVEL
    dimension_fields = case.specification.layout.dimension_fields
    for latent in "noise", "dither":
        shift = ((getattr(after, latent) * (after.value != 0)) - getattr(before, latent) * (before.value != 0))[
            :, dimension_fields
        ]
        assert (np.abs(shift.mean(0)) <= 4.2 * shift.std(0) / np.sqrt(COPY_COUNT)).all()


def run_sampler(case, copy_count, keep_reported=False):
    specification = case.specification
    initializer, workspace = RecordInitializer(specification), create_workspace(specification.layout)
    initial_states = initializer.initialize_states(np.zeros(1, int), case.draw, workspace, 1)._replace(
        cell_priors=case.states.cell_priors, history=case.states.history, alternatives=case.states.alternatives
    )
    members = ["first_alternative", "alternative_count", "has_history"]
    initial_states.status[members] = case.states.status[members]
    initial_states = initial_states.take_rows(np.zeros(copy_count, int))
    initial_states.status["stream"] = np.arange(copy_count)
    draws, settings = [[case.draw] * 5] * 4, SamplerSettings(seed=2, effort=5)
    return sample_records(
        specification, initializer, draws, initial_states, workspace, settings, lambda fraction: None, keep_reported
    )


@pytest.mark.parametrize("name", CASES)
def test_sampler_converges_to_posterior(name):
    case, field_count = get_exact_posterior(name), len(CASES[name].record)
    specification = case.specification

    samples = run_sampler(case, 300)

    true_values, probability = case.records[:, :field_count], case.by_component.sum(1)
    absolute_errors = np.nan_to_num(np.abs(true_values - case.states.reported[0, :field_count]))
    assert samples.error_probability.mean((0, 1)) == pytest.approx(probability @ (absolute_errors > 0), abs=0.012)
    absolute_errors = np.where(specification.is_categorical, absolute_errors > 0, absolute_errors)
    assert samples.absolute_error.mean((0, 1)) == pytest.approx(probability @ absolute_errors, rel=0.03, abs=0.02)
    last_draws = samples.draws[:, :, -1].reshape(-1, 1, field_count)
    distinct, distinct_index = np.unique(true_values, axis=0, return_inverse=True)
    assert (
        compute_chi_square_p_value((last_draws == distinct).all(2).sum(0), np.bincount(distinct_index, probability))
        > SIGNIFICANCE_LEVEL
    )


@pytest.mark.parametrize("name", ["passing", "passing with missing"])
def test_keep_reported_imputes_conditionally_on_no_error(name):
    case, field_count = get_exact_posterior(name), len(CASES[name].record)
    assert case.states.status["passes"][0]

    samples = run_sampler(case, 1000, keep_reported=True)

    true_values, probability = case.records[:, :field_count], case.by_component.sum(1)
    is_error = np.abs(true_values - case.states.reported[0, :field_count]) > 0
    assert samples.error_probability.mean((0, 1)) == pytest.approx(probability @ is_error, abs=0.012)
    if np.isnan(case.states.reported[0, :field_count]).any():
        true_values, probability = true_values[~is_error.any(1)], probability[~is_error.any(1)]
        counts = (samples.missing_value_draws[:, :, -1].reshape(-1, 1, field_count) == true_values).all(2).sum(0)
        assert (
            counts.sum() == 4000
            and compute_chi_square_p_value(counts, probability / probability.sum()) > SIGNIFICANCE_LEVEL
        )


def test_restart_replaces_only_low_mass_chain():
    case = get_exact_posterior("sum")
    workspace = create_workspace(case.specification.layout)
    rare_errors = case.draw.errors._replace(rate=np.full(3, 1e-7), computed_total_probability=1e-12)
    chains = [case.draw_states(np.random.default_rng(0), 1) for _ in range(3)]
    for states, values in zip(chains, ([2, 3, 5], [4, 3, 7], [1, 1, 2]), strict=True):
        states.value[0] = values

    RecordInitializer(case.specification).restart_stuck_chains(
        chains, [case.draw._replace(errors=rare_errors)] * 3, workspace, 1
    )

    first, second, third = (states.value[0].tolist() for states in chains)
    assert (first, second) == ([2, 3, 5], [4, 3, 7]) and third in (first, second)


@pytest.mark.parametrize("name", ["sum", "digits"])
def test_invariance_test_detects_missing_jacobian(name):
    incorrect_posterior = ExactPosterior(CASES[name], jacobian=False)
    _, after = run_move(incorrect_posterior, LINES)
    assert compute_chi_square_p_value(incorrect_posterior.count_states(after), incorrect_posterior.by_component) < 1e-12
