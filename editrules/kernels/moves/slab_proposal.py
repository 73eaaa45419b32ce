"""The proposal distribution for the slab of a line: all positions that are not atoms."""

import math

import numpy as np

from editrules.error_mechanisms import INVERSE_ERROR_PROPOSAL_WEIGHTS
from editrules.kernels.moves.history_proposal import choose_history_field, compute_history_pmf, draw_history_position
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import (
    compute_student_t_pdf,
    draw_categorical_with_total,
    draw_integer,
    draw_student_t,
    draw_uniform,
)
from editrules.kernels.runtime.simd import make_vector, reduce_sum
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER, NONE
from editrules.kernels.structures.parameters import NEGATIVE, POSITIVE
from editrules.kernels.structures.workspace import SLOT_COUNT, KernelContext
from editrules.kernels.target.cell_errors import compute_error_pmf, draw_reported_value
from editrules.kernels.target.line_conditional import MEAN_COLUMN

# Weights in the slab proposal: of inverse errors, which find typing errors, and of the uniform, which bounds the
# importance weights on a finite interval.
_INVERSE_ERROR_WEIGHT, _UNIFORM_WEIGHT = 0.4, 0.1
_HISTORY_WEIGHT = 0.5  # of a draw near the history, if the line has any; the others share the rest
_WIDE_PROBABILITY, _WIDE_VARIANCE = 0.15, 0.5  # a wider part of the log-t proposal, which reaches outliers


@jit_internal
def choose_proposal_fields(context: KernelContext, line_index: int) -> tuple[int, int]:
    """Draw the offset of the lead field, for the log-t proposal, and the field for inverse errors or NONE."""
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    workspace.record_state[0].history_field = choose_history_field(context, line_index)
    lead_term = line.start + draw_integer(workspace.rng_state, line.derived_start - line.start)
    if abs(layout.terms[lead_term].coefficient) != 1.0:
        lead_term = line.start
    field = layout.terms[lead_term].field
    if math.isnan(workspace.cells[field].reported) and line.is_exact:
        field = layout.terms[line.start + draw_integer(workspace.rng_state, line.stop - line.start)].field
    cell = workspace.cells[field]
    return lead_term - line.start, field if abs(cell.reported) > 0.0 and abs(cell.slope) == 1.0 else NONE


@jit_internal
def _get_proposal_weights(reported_field: int, lower: float, upper: float) -> tuple[float, float]:
    """Return the weights of the inverse-error and uniform proposals. The log-t proposal has the remainder."""
    return (
        0.0 if reported_field == NONE else _INVERSE_ERROR_WEIGHT,
        _UNIFORM_WEIGHT if upper - lower < MAX_EXACT_INTEGER / 2 else 0.0,
    )


@jit_internal
def _get_positive_probability(context: KernelContext, slot: int, dimension: int) -> float:
    sign = context.mixture.sign_probability[context.workspace.slots[slot].component, dimension]
    return float(sign[POSITIVE] / (sign[POSITIVE] + sign[NEGATIVE]))


@jit_internal
def draw_slab_position(
    context: KernelContext, line_index: int, lead_offset: int, reported_field: int, lower: float, upper: float
) -> float:
    """Draw a position from the density of `compute_slab_density`. The log-t proposal also sets the lead's dither."""
    layout, workspace = context.layout, context.workspace
    inverse_error_weight, uniform_weight = _get_proposal_weights(reported_field, lower, upper)
    history_field = workspace.record_state[0].history_field
    if history_field != NONE and draw_uniform(workspace.rng_state) < _HISTORY_WEIGHT:
        return draw_history_position(context, history_field)
    u = draw_uniform(workspace.rng_state)
    if u < inverse_error_weight:
        cell = workspace.cells[reported_field]
        return float(
            (
                draw_reported_value(
                    workspace.rng_state,
                    draw_categorical_with_total(workspace.rng_state, INVERSE_ERROR_PROPOSAL_WEIGHTS, 1.0),
                    cell.reported,
                )
                - cell.intercept
            )
            * cell.slope
        )
    if u < inverse_error_weight + uniform_weight:
        return lower + float(np.floor(draw_uniform(workspace.rng_state) * (upper - lower + 1.0)))
    field = layout.terms[layout.lines[line_index].start + lead_offset].field
    slot = int(draw_uniform(workspace.rng_state) >= workspace.slots[0].proposal_weight)
    variance = workspace.conditional[slot, lead_offset, lead_offset] + (
        _WIDE_VARIANCE if draw_uniform(workspace.rng_state) < _WIDE_PROBABILITY else 0.0
    )
    magnitude = math.exp(
        workspace.conditional[slot, lead_offset, MEAN_COLUMN]
        + math.sqrt(variance) * draw_student_t(workspace.rng_state)
    )
    value = np.floor(magnitude + 0.5)
    workspace.proposed_dithers[lead_offset] = magnitude - value
    if draw_uniform(workspace.rng_state) >= _get_positive_probability(context, slot, layout.fields[field].dimension):
        value = -value
    return float((value - workspace.cells[field].intercept) * workspace.cells[field].slope)


@jit_internal
def compute_slab_density(
    context: KernelContext, line_index: int, lead_offset: int, reported_field: int, lower: float, upper: float
) -> float:
    """Return the slab proposal's density g at the proposed values and dithers.

        g = a P(inverse error of the reported value gives the proposed value) + b / (upper - lower + 1)
            + (1 - a - b) sum_slots proposal_weight P(sign) t(z) / (abs(x) + u)

    Here (a, b) is `_get_proposal_weights`; x, u and z belong to the lead field; and t is a mixture of two Student's t
    densities at the slot's conditional mean, with its conditional variance and that plus _WIDE_VARIANCE as squared
    scales. If the line has a `history_field`, g is mixed with `compute_history_pmf`.
    """
    layout, workspace = context.layout, context.workspace
    inverse_error_weight, uniform_weight = _get_proposal_weights(reported_field, lower, upper)
    field = layout.terms[layout.lines[line_index].start + lead_offset].field
    cell, dimension = workspace.cells[field], layout.fields[field].dimension
    density = 0.0
    for slot in range(SLOT_COUNT):
        if workspace.slots[slot].proposal_weight > 0.0:
            deviation = cell.proposed_log_magnitude - workspace.conditional[slot, lead_offset, MEAN_COLUMN]
            variance = workspace.conditional[slot, lead_offset, lead_offset]
            t_densities = compute_student_t_pdf(
                make_vector(deviation, deviation, 0.0, 0.0), variance + make_vector(0.0, _WIDE_VARIANCE, 1.0, 1.0)
            )
            positive_probability = _get_positive_probability(context, slot, dimension)
            weight = workspace.slots[slot].proposal_weight * (
                positive_probability if cell.proposed > 0.0 else 1.0 - positive_probability
            )
            density += weight * reduce_sum(
                t_densities * make_vector(1.0 - _WIDE_PROBABILITY, _WIDE_PROBABILITY, 0.0, 0.0)
            )
    mass = (
        (1.0 - inverse_error_weight - uniform_weight)
        * density
        / (abs(cell.proposed) + workspace.proposed_dithers[lead_offset])
    )
    mass += uniform_weight / (upper - lower + 1.0)
    if reported_field != NONE:
        mass += inverse_error_weight * compute_error_pmf(
            INVERSE_ERROR_PROPOSAL_WEIGHTS,
            workspace.cells[reported_field].proposed,
            workspace.cells[reported_field].reported,
        )
    if workspace.record_state[0].history_field != NONE:
        history_mass = compute_history_pmf(context, workspace.record_state[0].history_field)
        mass = (1.0 - _HISTORY_WEIGHT) * mass + _HISTORY_WEIGHT * history_mass
    return float(mass)
