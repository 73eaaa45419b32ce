"""The section move, which changes a filter together with every cell that starts or ceases to apply."""

import math

import numpy as np

from editrules.kernels.moves.answer_proposal import (
    NumberProposal,
    build_conditional_proposal,
    compute_number_log_density,
    draw_number,
    fill_category_weights,
)
from editrules.kernels.moves.component import draw_proposed_component
from editrules.kernels.moves.record_state import recompute_caches
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_uniform
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations
from editrules.kernels.target.error_likelihood import compute_log_target
from editrules.kernels.target.mixture_density import set_cell
from editrules.kernels.target.routing import contradicts_reported_zero, section_applies

_TRUSTED_FILTER_MULTIPLIER = 0.25  # of the probability of selecting a line, for a filter that is not suspect
_SAME_COMPONENT_PROBABILITY = 0.5
_FILTER_VARIANCE_FACTOR, _ADDED_FILTER_VARIANCE = 2.0, 0.01  # a numeric filter's proposal ignores the category effects
_NO_CATEGORY = INT_ZERO + NONE


@jit_internal
def _compute_selection_probability(context: KernelContext, filter_field: int) -> float:
    """Return a(x): 1 if the filter is missing, changed or suspect, or a cell of its sections is changed."""
    layout, workspace = context.layout, context.workspace
    field_info, cell, links = layout.fields[filter_field], workspace.cells[filter_field], layout.routing.links
    if cell.value != cell.reported or cell.is_suspect:
        return 1.0
    for section_index in links[field_info.routed_start : field_info.routed_stop]:
        section = layout.routing.sections[section_index]
        for field in links[section.field_start : section.field_stop]:
            if abs(workspace.cells[field].value - workspace.cells[field].reported) > 0.0 or contradicts_reported_zero(
                context, field
            ):
                return 1.0
    record_state = workspace.record_state[0]
    return float(_TRUSTED_FILTER_MULTIPLIER * record_state.line_selection_probability * record_state.dimension_scale)


@jit_internal
def _is_drawn_last(context: KernelContext, field: int) -> bool:
    """Return True for a free numeric field that is no filter. Its proposal conditions on all the other cells."""
    field_info = context.layout.fields[field]
    return bool(field_info.dimension != NONE and field_info.routed_start == field_info.routed_stop)


@jit_internal
def _build_marginal_proposal(context: KernelContext, field: int, component: int) -> NumberProposal:
    dimension, variance = context.layout.fields[field].dimension, 0.0
    for loading in context.mixture.cholesky_factor[component, :, dimension]:
        variance += loading * loading
    return NumberProposal(
        component,
        context.mixture.mean[component, dimension],
        _FILTER_VARIANCE_FACTOR * variance + _ADDED_FILTER_VARIANCE,
    )


@jit_internal
def _propose_first(context: KernelContext, field: int, component: int, excluded_category: int) -> float:
    """Draw the proposed value of a categorical field or a numeric filter. Return its log g, or inf if none exists."""
    workspace = context.workspace
    cell, category_count = workspace.cells[field], context.layout.fields[field].category_count
    if category_count:
        total = fill_category_weights(context, field, component, excluded_category)
        if not total > 0.0:
            return np.inf
        category = draw_categorical(workspace.rng_state, workspace.category_weights[:category_count])
        cell.proposed = category
        return math.log(workspace.category_weights[category] / total)
    proposal = _build_marginal_proposal(context, field, component)
    value, cell.next_dither, cell.next_noise_class = draw_number(context, field, proposal)
    if math.isnan(value):
        return np.inf
    cell.proposed = value
    return compute_number_log_density(context, field, proposal, value, cell.next_dither, cell.next_noise_class)


@jit_internal
def _score_first(context: KernelContext, field: int, component: int, excluded_category: int) -> float:
    """Return the log g with which `_propose_first` gives the current value."""
    cell = context.workspace.cells[field]
    if context.layout.fields[field].category_count:
        total = fill_category_weights(context, field, component, excluded_category)
        return math.log(context.workspace.category_weights[int(cell.value)] / (total + 1e-300) + 1e-300)
    proposal = _build_marginal_proposal(context, field, component)
    return compute_number_log_density(context, field, proposal, cell.value, cell.dither, cell.noise_class)


@jit_internal
def _propose_route(context: KernelContext, filter_field: int, component: int, new_component: int) -> float:
    """Propose the filter, and follow the sections in order. Only `proposed`, `next_*` and `is_rerouted` are written.

    Returns the log of the reverse over the forward proposal density of the cells that are not drawn last, or -inf if
    the route is unchanged or the proposal is impossible.
    """
    layout, workspace = context.layout, context.workspace
    cell = workspace.cells[filter_field]
    log_ratio = -_propose_first(context, filter_field, new_component, int(cell.value))
    log_ratio += _score_first(context, filter_field, component, int(cell.proposed))
    is_rerouted = False
    for section_index, section in enumerate(layout.routing.sections):
        was_skipped = workspace.skipped_sections[section_index]
        if section_applies(context, section_index) != was_skipped:
            continue
        is_rerouted = True
        for field in layout.routing.links[section.field_start : section.field_stop]:
            field_info, cell = layout.fields[field], workspace.cells[field]
            cell.is_rerouted = True
            if not was_skipped:
                cell.proposed = field_info.skip_value
                if cell.locked and cell.value == cell.reported != field_info.skip_value:
                    return -np.inf
            if (field_info.dimension == NONE and not field_info.category_count) or _is_drawn_last(context, field):
                continue
            if was_skipped:
                log_ratio -= _propose_first(context, field, new_component, _NO_CATEGORY)
            else:
                log_ratio += _score_first(context, field, component, _NO_CATEGORY)
    return log_ratio if is_rerouted else -np.inf


@jit_internal
def _clear_last_cells(context: KernelContext) -> float:
    """Set to 0 the cells that cease to apply and are drawn last, in reverse order. Return log g of their values."""
    layout, workspace = context.layout, context.workspace
    log_density = 0.0
    for field in layout.dimension_fields[::-1]:
        cell = workspace.cells[field]
        if cell.is_rerouted and not cell.is_skipped and _is_drawn_last(context, field):
            set_cell(context, field, 0.0, cell.dither, INT_ZERO)
            proposal = build_conditional_proposal(context, field)
            log_density += compute_number_log_density(
                context, field, proposal, cell.saved_value, cell.saved_dither, cell.saved_noise_class
            )
    return log_density


@jit_internal
def _draw_last_cells(context: KernelContext) -> float:
    """Draw the cells that start to apply and are drawn last. Return their log g, or inf if one is off the grid."""
    log_density = 0.0
    for field in context.layout.dimension_fields:
        cell = context.workspace.cells[field]
        if cell.is_rerouted and not cell.is_skipped and _is_drawn_last(context, field):
            proposal = build_conditional_proposal(context, field)
            value, dither, noise_class = draw_number(context, field, proposal)
            if math.isnan(value):
                return np.inf
            log_density += compute_number_log_density(context, field, proposal, value, dither, noise_class)
            set_cell(context, field, value, dither, noise_class)
    return log_density


@jit_internal
def _compute_log_section_target(context: KernelContext, filter_field: int) -> float:
    """Return log(f L a) at the current state."""
    return compute_log_target(context) + math.log(_compute_selection_probability(context, filter_field) + 1e-300)


@jit_internal
def _update_filter(context: KernelContext, filter_field: int, violation_count: int) -> int:
    """Apply the section move to one filter, and return the new number of violations."""
    workspace = context.workspace
    slot = workspace.record_state[0].slot
    component = new_component = workspace.slots[slot].component
    if draw_uniform(workspace.rng_state) >= _SAME_COMPONENT_PROBABILITY:
        new_component = draw_proposed_component(context)
    for cell in workspace.cells:
        cell.saved_value, cell.saved_dither, cell.saved_noise_class = cell.value, cell.dither, cell.noise_class
        cell.next_dither, cell.next_noise_class, cell.is_rerouted = cell.dither, cell.noise_class, False
    log_ratio = _propose_route(context, filter_field, component, new_component)
    if not log_ratio > -np.inf:
        for cell in workspace.cells:
            cell.proposed = cell.value
        count_move(workspace.move_counts, Move.SECTION, FALSE)
        return violation_count

    workspace.slots[1 - slot].is_active = False
    log_ratio += math.log(workspace.component_proposal[component] / workspace.component_proposal[new_component])
    log_ratio -= _compute_log_section_target(context, filter_field)
    log_ratio += _clear_last_cells(context)
    for cell in workspace.cells:
        cell.dither, cell.noise_class = cell.next_dither, cell.next_noise_class
    recompute_caches(context, new_component)
    log_ratio -= _draw_last_cells(context)
    recompute_caches(context, new_component)
    log_ratio += _compute_log_section_target(context, filter_field)
    new_violation_count = count_line_violations(context, len(context.layout.lines) - 1)
    is_accepted = log_ratio > -np.inf and (
        new_violation_count < violation_count
        or (new_violation_count == violation_count and math.log(draw_uniform(workspace.rng_state)) < log_ratio)
    )
    count_move(workspace.move_counts, Move.SECTION, is_accepted)
    if is_accepted:
        return new_violation_count
    for cell in workspace.cells:
        cell.proposed, cell.dither, cell.noise_class = cell.saved_value, cell.saved_dither, cell.saved_noise_class
    recompute_caches(context, component)
    return violation_count


@jit_internal
def update_sections(context: KernelContext, violation_count: int) -> None:
    """Propose, for each filter in turn, another route, and accept it by Metropolis-Hastings.

    A filter is selected with the probability a(x) of `_compute_selection_probability`. The move then:

    1. Keeps the component k, or draws k' from the component proposal q.
    2. Draws the filter's value from g (`kernels.moves.answer_proposal`), and stops if the route is unchanged.
    3. Visits the sections in order. One that ceases to apply is skipped. In one that starts to apply, the categories
       and the nested filters are drawn from g, and these decide the later sections.
    4. Draws the other numeric cells that start to apply, each conditionally on all cells before it.

    The reverse move retraces these steps, so a feasible proposal is accepted with probability

        min(1, f L a(x', k') q(k) g(x | x', k) / (f L a(x, k) q(k') g(x' | x, k'))).

    `violation_count` is 0, except in the search for a feasible state. A proposal with fewer is then always accepted.
    """
    workspace = context.workspace
    for field in context.layout.routing.filters:
        cell = workspace.cells[field]
        if cell.is_skipped or cell.locked:
            continue
        if draw_uniform(workspace.rng_state) < _compute_selection_probability(context, field):
            violation_count = _update_filter(context, field, violation_count)


@jit_internal
def search_for_route(context: KernelContext) -> None:
    """Make the cells agree with the current filters, and then look for a route with fewer violations."""
    layout, workspace = context.layout, context.workspace
    component = workspace.slots[workspace.record_state[0].slot].component
    for section_index, section in enumerate(layout.routing.sections):
        applies = section_applies(context, section_index)
        for field in layout.routing.links[section.field_start : section.field_stop]:
            field_info, cell = layout.fields[field], workspace.cells[field]
            if not applies:
                cell.proposed = field_info.skip_value
            elif field_info.category_count and cell.proposed == field_info.skip_value:
                _propose_first(context, field, component, _NO_CATEGORY)
    recompute_caches(context, component)
    update_sections(context, count_line_violations(context, len(layout.lines) - 1))
