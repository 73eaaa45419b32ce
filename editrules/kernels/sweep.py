"""The record step of the Gibbs sampler: sweeps over each record's state, given one draw of the parameters."""

from typing import NamedTuple

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.error_statistics import ErrorCounts, assign_mechanisms, count_errors
from editrules.kernels.moves.categorical import update_blocks
from editrules.kernels.moves.component import update_component
from editrules.kernels.moves.latent_variables import draw_latent_log_magnitudes, update_noise_and_dither
from editrules.kernels.moves.line_scan import RaoBlackwellSums, scan_from_random_line, scan_lines
from editrules.kernels.moves.missing_values import update_missing_values
from editrules.kernels.moves.mode_jump import estimate_log_mode_mass, jump_between_modes
from editrules.kernels.moves.paired_fields import exchange_error_indicators, update_filters
from editrules.kernels.moves.products import update_products
from editrules.kernels.moves.record_state import load_record, load_true_values, recompute_caches, store_record
from editrules.kernels.moves.sections import search_for_route, update_sections
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, jit_entry_point, jit_internal
from editrules.kernels.runtime.rng import draw_uniform, seed_rng
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations

DRAWS_PER_CALL = 4  # stored for each record under each draw of the parameters
_MODE_JUMP_MULTIPLIER = 3.5  # times `dimension_scale`: P(jump) per sweep. Wide records accept fewer jumps
_MODE_MASS_BURN_IN = 3  # component updates before a mode's mass is estimated
# The log cost of a violation in each sweep of the search for a feasible state. It rises, so likely repairs come first.
_PENALTIES = (6.0, 12.0, 20.0, 35.0, 60.0, 150.0, 1e3, 1e3, 1e3, 1e3)


class SweepOutputs(NamedTuple):
    """The outputs of `sample_records`, with one row per record. An array with no rows is not computed."""

    error_counts: ErrorCounts
    log_magnitudes: FloatArray
    visit_count: FloatArray
    error_probability_sum: FloatArray
    absolute_error_sum: FloatArray
    draws: FloatArray  # DRAWS_PER_CALL are written from `first_draw` onwards, at evenly spaced sweeps
    first_draw: int
    alternatives: IntArray  # the alternative report of each draw, or NONE
    mechanisms: IntArray  # the most probable error mechanism of each cell in the final state
    log_mode_mass: FloatArray  # see `estimate_log_mode_mass`


@jit_internal
def _update_latent_variables(context: KernelContext) -> None:
    """Update the dithers, noise classes and component, and leave a new pair of components in the slots."""
    workspace = context.workspace
    workspace.slots[1 - workspace.record_state[0].slot].is_active = False
    update_noise_and_dither(context)
    update_component(context)


@jit_internal
def run_sweep(context: KernelContext, sums: RaoBlackwellSums) -> None:
    """Apply once each move that needs no stored state."""
    workspace = context.workspace
    _update_latent_variables(context)
    update_blocks(context)
    scan_lines(context, sums)
    if not workspace.record_state[0].penalty:
        update_filters(context)
        if workspace.record_state[0].error_count:
            exchange_error_indicators(context)


@jit_internal
def _find_feasible_state(context: KernelContext, sums: RaoBlackwellSums) -> bool:
    """Sweep with violations penalized instead of forbidden, and return True once the state is feasible."""
    layout, workspace = context.layout, context.workspace
    record_state = workspace.record_state[0]
    for penalty in _PENALTIES:
        if len(layout.routing.sections):
            search_for_route(context)
        if len(layout.products):
            update_products(context, count_line_violations(context, len(layout.lines) - 1))
        if not count_line_violations(context, len(layout.lines) - 1):
            return True
        selection_probability = record_state.line_selection_probability
        record_state.line_selection_probability = 1.0
        record_state.penalty = penalty
        if penalty == _PENALTIES[0]:
            _update_latent_variables(context)
            scan_from_random_line(context, sums)
        else:
            run_sweep(context, sums)
        record_state.line_selection_probability, record_state.penalty = selection_probability, 0.0
        recompute_caches(context, workspace.slots[record_state.slot].component)
    return not count_line_violations(context, len(layout.lines) - 1)


@jit_internal
def _update_record_component(context: KernelContext, states: RecordStates, row: int, outputs: SweepOutputs) -> None:
    load_true_values(context, states, row)
    _update_latent_variables(context)
    draw_latent_log_magnitudes(context, outputs.log_magnitudes[row])
    store_record(context, states, row)


@jit_internal
def _sample_record(context: KernelContext, states: RecordStates, row: int, outputs: SweepOutputs) -> None:
    workspace = context.workspace
    status, reported = states.status[row], states.reported[row]
    sums = RaoBlackwellSums(reported, reported[:0], reported[:0], reported[:0])
    load_record(context, states, row)
    if status.is_infeasible:
        status.is_infeasible = not _find_feasible_state(context, sums)
    if not status.is_infeasible:
        if len(outputs.visit_count):
            sums = RaoBlackwellSums(
                reported, outputs.visit_count[row], outputs.error_probability_sum[row], outputs.absolute_error_sum[row]
            )
        draw_count = DRAWS_PER_CALL if len(outputs.draws) else 0
        for sweep_index in range(status.sweep_count):
            if draw_uniform(workspace.rng_state) < _MODE_JUMP_MULTIPLIER * workspace.record_state[0].dimension_scale:
                jump_between_modes(context, states, row)
            update_sections(context, INT_ZERO)
            update_products(context, INT_ZERO)
            update_missing_values(context, states, row)
            run_sweep(context, sums)
            for draw_index in range(
                sweep_index * draw_count // status.sweep_count, (sweep_index + 1) * draw_count // status.sweep_count
            ):
                outputs.alternatives[row, outputs.first_draw + draw_index] = status.alternative
                for field in range(outputs.draws.shape[2]):
                    outputs.draws[row, outputs.first_draw + draw_index, field] = workspace.cells[field].value
        if len(outputs.log_magnitudes):
            if status.alternative != NONE:
                outputs.error_counts.record_errors[states.alternatives.info[status.alternative].record_error] += 1
            count_errors(context, outputs.error_counts)
            draw_latent_log_magnitudes(context, outputs.log_magnitudes[row])
        if len(outputs.mechanisms):
            assign_mechanisms(context, FALSE)
            for field in range(outputs.mechanisms.shape[1]):
                outputs.mechanisms[row, field] = workspace.cells[field].mechanism
        if len(outputs.log_mode_mass):
            for _ in range(_MODE_MASS_BURN_IN):
                _update_latent_variables(context)
            outputs.log_mode_mass[row] = estimate_log_mode_mass(context, states, row)
    store_record(context, states, row)


@jit_entry_point
def sample_records(
    kernel_context: KernelContext, states: RecordStates, rows: IntArray, seed: int, outputs: SweepOutputs
) -> None:
    """Run `sweep_count` sweeps on each of `rows`, updating `states` in place.

    A record marked `is_infeasible` first searches for a feasible state, and stays marked if it finds none. If
    `outputs.log_magnitudes` is requested, a record with `sweep_count` 0 updates only its latent variables.

    Parameters
    ----------
    kernel_context : KernelContext
        The layout, the parameters and this thread's workspace.
    states : RecordStates
        The chain states.
    rows : ndarray of int
        Indices into `states`. Their order does not affect any record's state.
    seed : int
        With the record's `stream`, determines its random numbers.
    outputs : SweepOutputs
        Counts and sums are added to; the other arrays are overwritten.
    """
    context = get_reference(kernel_context)
    states_reference = get_reference(states)
    outputs_reference = get_reference(outputs)
    for row in rows:
        seed_rng(context.workspace.rng_state, seed, states.status[row].stream)
        if len(outputs.log_magnitudes) and not states.status[row].sweep_count:
            _update_record_component(context, states_reference, row, outputs_reference)
        else:
            _sample_record(context, states_reference, row, outputs_reference)
