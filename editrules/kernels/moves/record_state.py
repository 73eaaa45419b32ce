"""Load a record's state into the workspace, and store it back."""

import math

import numpy as np

from editrules.error_mechanisms import RECORD_ERROR_COUNT
from editrules.kernels.moves.component import compute_component_proposal, draw_proposed_component
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_uniform
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import NOISE_CLASS_COUNT, ZERO
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import compute_derived_fields
from editrules.kernels.target.error_likelihood import recompute_likelihood
from editrules.kernels.target.mixture_density import compute_log_magnitudes, initialize_slot
from editrules.kernels.target.products import compute_product_log_weight, compute_products
from editrules.kernels.target.routing import compute_blank_log_weight, update_skip_flags

# How often the component proposal ignores the reference state's imputations, to reach components that impute otherwise.
# It never does in a record with history, which holds the imputations near those of the reference.
_OBSERVED_ONLY_PROBABILITY = 0.7
# The prior's weight in the component proposal. It is larger if the record fails, since its reference may have errors.
_PASSING_DEFENSIVE_WEIGHT, _FAILING_DEFENSIVE_WEIGHT = 0.1, 0.3
_MAX_INITIAL_MAGNITUDE = 1e13  # of a missing value; sums of such values are still exact


@jit_internal
def load_reported_values(context: KernelContext, states: RecordStates, row: int, alternative: int) -> None:
    """Load the reported values, locks and selection probabilities of `row`, or those of an `alternative` report."""
    layout, workspace = context.layout, context.workspace
    status, record_state = states.status[row], workspace.record_state[0]
    record_state.line_selection_probability = status.line_selection_probability
    record_state.pair_selection_probability = 0.0
    record_state.penalty = 0.0
    record_state.has_record_pattern = (
        alternative != NONE and states.alternatives.info[alternative].record_error >= RECORD_ERROR_COUNT
    )
    record_state.error_group = status.error_group
    record_state.passes, record_state.has_alternative = status.passes, alternative != NONE
    record_state.is_coarse = alternative != NONE and states.alternatives.info[alternative].factor > 1.0
    reported = states.reported[row] if alternative == NONE else states.alternatives.reported[alternative]
    cell_priors = states.cell_priors[row] if alternative == NONE else states.alternatives.cell_priors[alternative]
    record_state.has_history = status.has_history
    if status.has_history:
        history = states.history[row] if alternative == NONE else states.alternatives.history[alternative]
        for field in range(len(history)):
            workspace.history[field] = history[field]
    has_editable_cell = False
    for field, cell in enumerate(workspace.cells):
        cell_prior = cell_priors[field]
        cell.reported = reported[field]
        cell.min_magnitude, cell.max_magnitude = cell_prior.min_magnitude, cell_prior.max_magnitude
        cell.expected_magnitude = cell_prior.expected_magnitude
        cell.reported_bin = NONE
        cell.is_suspect = states.is_suspect[row, field]
        cell.locked = states.locked[row, field] and not math.isnan(cell.reported)
        has_editable_cell |= not (cell.locked or math.isnan(cell.reported))
    for definition in layout.definitions:
        if has_editable_cell and workspace.cells[definition.field].locked:
            # Only a total-preserving line can add an error under a locked total. Select about one per field.
            record_state.pair_selection_probability = status.line_selection_probability * min(
                len(workspace.cells) / len(layout.lines), 1.0
            )


@jit_internal
def _assign_component(context: KernelContext, component: int) -> None:
    workspace = context.workspace
    for cell in workspace.cells:
        cell.value, cell.noise_class = cell.proposed, cell.noise_class if cell.proposed else 0
    update_skip_flags(context)
    compute_log_magnitudes(context)
    workspace.record_state[0].slot, workspace.slots[1].is_active, workspace.slots[0].log_proposal = 0, False, 0.0
    initialize_slot(context, workspace.record_state[0].slot, component)


@jit_internal
def recompute_caches(context: KernelContext, component: int) -> None:
    """Make the proposed values of the free fields current, and recompute the derived fields, density and likelihood."""
    compute_products(context)
    compute_derived_fields(context, len(context.layout.lines) - 1)
    _assign_component(context, component)
    recompute_likelihood(context)
    context.workspace.record_state[0].log_weight += compute_blank_log_weight(context) + compute_product_log_weight(
        context
    )


@jit_internal
def _initialize_missing_values(context: KernelContext, component: int) -> None:
    mixture, workspace = context.mixture, context.workspace
    for field, cell in enumerate(workspace.cells):
        field_info = context.layout.fields[field]
        if math.isnan(cell.proposed) and field_info.category_count:
            cell.proposed = draw_categorical(
                workspace.rng_state,
                mixture.category_probability[
                    component, field_info.offset : field_info.offset + field_info.category_count
                ],
            )
        elif math.isnan(cell.proposed) and field_info.dimension != NONE:
            magnitude = cell.expected_magnitude
            if magnitude == np.inf:
                magnitude = math.exp(mixture.mean[component, field_info.dimension])
            magnitude = np.ceil(min(magnitude, _MAX_INITIAL_MAGNITUDE))
            cell.proposed = (
                draw_categorical(workspace.rng_state, mixture.sign_probability[component, field_info.dimension]) - ZERO
            ) * magnitude
            cell.noise_class = NOISE_CLASS_COUNT - 1  # so that no reported cell becomes the outlier


@jit_internal
def _read_state(context: KernelContext, states: RecordStates, row: int) -> None:
    for field, cell in enumerate(context.workspace.cells):
        cell.proposed = states.value[row, field]
        cell.dither, cell.noise_class = states.dither[row, field], states.noise[row, field]


@jit_internal
def _prepare_record(context: KernelContext, states: RecordStates, row: int) -> int:
    """Read the stored state as proposed values, compute the component proposal, and return the component."""
    workspace = context.workspace
    status = states.status[row]
    _read_state(context, states, row)
    reference_count = states.reference_value.shape[1]
    reference = draw_integer(workspace.rng_state, reference_count)
    for _ in range(reference_count):
        if states.reference_alternative[row, reference] != status.alternative:
            reference = (reference + 1) % reference_count
    observed = (
        states.reported[row]
        if draw_uniform(workspace.rng_state) < _OBSERVED_ONLY_PROBABILITY and not status.has_history
        else states.reference_value[row, reference]
    )
    compute_component_proposal(
        context,
        states.reference_value[row, reference],
        observed,
        _PASSING_DEFENSIVE_WEIGHT if status.passes else _FAILING_DEFENSIVE_WEIGHT,
    )
    component = status.component
    if not 0 <= component < len(context.mixture.weight):
        component = draw_proposed_component(context)
        _initialize_missing_values(context, component)
    return int(component)


@jit_internal
def load_record(context: KernelContext, states: RecordStates, row: int) -> None:
    """Load `row` for any move."""
    load_reported_values(context, states, row, states.status[row].alternative)
    recompute_caches(context, _prepare_record(context, states, row))


@jit_internal
def restore_record(context: KernelContext, states: RecordStates, row: int) -> None:
    """Return to the stored state. The component proposal is kept, because it must not depend on a rejection."""
    _read_state(context, states, row)
    recompute_caches(context, states.status[row].component)


@jit_internal
def load_true_values(context: KernelContext, states: RecordStates, row: int) -> None:
    """Load `row` without its likelihood, for moves that do not change the true values."""
    _assign_component(context, _prepare_record(context, states, row))


@jit_internal
def store_record(context: KernelContext, states: RecordStates, row: int) -> None:
    """Write the current values, dithers, noise classes and component to `row`."""
    workspace = context.workspace
    states.status[row].component = workspace.slots[workspace.record_state[0].slot].component
    for field, cell in enumerate(workspace.cells):
        states.value[row, field] = cell.value
        states.dither[row, field], states.noise[row, field] = cell.dither, cell.noise_class
