"""The move that redraws both factors of a product. No line changes a product's fields."""

import math

import numpy as np

from editrules.kernels.moves.answer_proposal import (
    NumberProposal,
    build_conditional_proposal,
    compute_number_log_density,
    draw_number,
)
from editrules.kernels.moves.record_state import recompute_caches
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_uniform
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations
from editrules.kernels.target.error_likelihood import compute_log_target
from editrules.kernels.target.mixture_density import set_cell

_PROPOSAL_COUNT, _PROPOSAL_COUNT_FOR_TWO_MISSING = 6, 40  # few pairs of factors give exactly the reported value
_SOLVED_REPORTED_PROBABILITY = 0.8  # of the reported value of a factor, if it solves the product
_MODE_COUNT = 3  # both factors are drawn; or the first is solved for; or the second


@jit_internal
def _find_target(context: KernelContext, product_index: int) -> float:
    """Return the reported value of the product, or else the one that restores a reported total, or NaN."""
    layout, cells = context.layout, context.workspace.cells
    field = layout.products[product_index].field
    if not math.isnan(cells[field].reported) or not layout.products[product_index].is_isolated:
        return float(cells[field].reported)
    line = layout.lines[layout.adjacency[layout.fields[field].line_start]]
    for term in layout.terms[line.derived_start : line.stop]:
        if line.is_exact and abs(term.coefficient) == 1.0 and not math.isnan(cells[term.field].reported):
            return float(cells[field].value + (cells[term.field].reported - cells[term.field].value) * term.coefficient)
    return np.nan


@jit_internal
def _solve_for_factor(context: KernelContext, product_index: int, target: float, other: float) -> tuple[float, float]:
    """Return the lowest factor that gives `target` with `other`, and the number of such factors, which may be 0."""
    product = context.layout.products[product_index]
    if other == 0.0 or math.isnan(target):
        return 0.0, 0.0
    first = (product.denominator * target - product.tolerance) / (product.numerator * other)
    second = (product.denominator * target + product.tolerance) / (product.numerator * other)
    lowest = np.ceil(min(first, second))
    return lowest, np.floor(max(first, second)) - lowest + 1.0 if abs(lowest) < MAX_EXACT_INTEGER else 0.0


@jit_internal
def _compute_solution_density(context: KernelContext, field: int, lowest: float, count: float) -> float:
    """Return the density with which `_draw_solution` gives the proposed value, dither and noise class of `field`."""
    cell = context.workspace.cells[field]
    if not lowest <= cell.proposed < lowest + count:
        return 0.0
    reported_probability = _SOLVED_REPORTED_PROBABILITY * (lowest <= cell.reported < lowest + count)
    density = (1.0 - reported_probability) / count + reported_probability * (cell.proposed == cell.reported)
    noise_probability = context.mixture.noise_probability[context.layout.fields[field].dimension, cell.next_noise_class]
    return float(density * noise_probability if cell.proposed else density)


@jit_internal
def _draw_solution(context: KernelContext, field: int, lowest: float, count: float) -> None:
    cell, rng_state = context.workspace.cells[field], context.workspace.rng_state
    if lowest <= cell.reported < lowest + count and draw_uniform(rng_state) < _SOLVED_REPORTED_PROBABILITY:
        cell.proposed = cell.reported
    else:
        cell.proposed = lowest + np.floor(count * draw_uniform(rng_state)) if count else np.nan
    noise_class = draw_categorical(rng_state, context.mixture.noise_probability[context.layout.fields[field].dimension])
    cell.next_dither, cell.next_noise_class = draw_uniform(rng_state) - 0.5, noise_class * (cell.proposed != 0.0)


@jit_internal
def _draw_factor(context: KernelContext, field: int, proposal: NumberProposal) -> None:
    cell = context.workspace.cells[field]
    cell.proposed, cell.next_dither, cell.next_noise_class = draw_number(context, field, proposal)
    if cell.is_skipped:
        cell.proposed, cell.next_noise_class = 0.0, 0


@jit_internal
def _compute_factor_density(context: KernelContext, field: int, proposal: NumberProposal) -> float:
    cell = context.workspace.cells[field]
    if cell.is_skipped:
        return 1.0 if cell.proposed == 0.0 else 0.0
    return math.exp(
        compute_number_log_density(context, field, proposal, cell.proposed, cell.next_dither, cell.next_noise_class)
    )


@jit_internal
def _compute_log_proposal(
    context: KernelContext, product_index: int, target: float, first: NumberProposal, second: NumberProposal
) -> float:
    """Return log g of the proposed factors, up to a constant."""
    product, cells = context.layout.products[product_index], context.workspace.cells
    first_density = _compute_factor_density(context, product.first, first)
    second_density = _compute_factor_density(context, product.second, second)
    lowest, count = _solve_for_factor(context, product_index, target, cells[product.second].proposed)
    density = second_density * (first_density + _compute_solution_density(context, product.first, lowest, count))
    lowest, count = _solve_for_factor(context, product_index, target, cells[product.first].proposed)
    return math.log(
        density + first_density * _compute_solution_density(context, product.second, lowest, count) + 1e-300
    )


@jit_internal
def _draw_factors(
    context: KernelContext, product_index: int, target: float, first: NumberProposal, second: NumberProposal
) -> None:
    product, cells = context.layout.products[product_index], context.workspace.cells
    _draw_factor(context, product.first, first)
    _draw_factor(context, product.second, second)
    mode = 0 if math.isnan(target) else draw_integer(context.workspace.rng_state, _MODE_COUNT)
    if mode:
        solved, other = (product.first, product.second) if mode == 1 else (product.second, product.first)
        lowest, count = _solve_for_factor(context, product_index, target, cells[other].proposed)
        _draw_solution(context, solved, lowest, count)


@jit_internal
def _save_factor(context: KernelContext, field: int) -> None:
    cell = context.workspace.cells[field]
    cell.saved_value, cell.saved_dither, cell.saved_noise_class = cell.value, cell.dither, cell.noise_class


@jit_internal
def _propose_saved_factor(context: KernelContext, field: int) -> None:
    cell = context.workspace.cells[field]
    cell.proposed, cell.next_dither, cell.next_noise_class = cell.saved_value, cell.saved_dither, cell.saved_noise_class


@jit_internal
def _apply_factors(context: KernelContext, product_index: int, component: int) -> None:
    product = context.layout.products[product_index]
    for field in (product.first, product.second):
        cell = context.workspace.cells[field]
        cell.dither, cell.noise_class = cell.next_dither, cell.next_noise_class
    recompute_caches(context, component)


@jit_internal
def _update_product(context: KernelContext, product_index: int, violation_count: int) -> int:
    workspace, product = context.workspace, context.layout.products[product_index]
    cells, component = workspace.cells, workspace.slots[workspace.record_state[0].slot].component
    workspace.slots[1 - workspace.record_state[0].slot].is_active = False
    target, log_weight = _find_target(context, product_index), compute_log_target(context)
    for field in (product.first, product.second):
        _save_factor(context, field)
        set_cell(context, field, 0.0, 0.0, INT_ZERO)
    first, second = (
        build_conditional_proposal(context, product.first),
        build_conditional_proposal(context, product.second),
    )
    for field in (product.first, product.second):
        _propose_saved_factor(context, field)
    log_weight -= _compute_log_proposal(context, product_index, target, first, second)
    are_both_missing = math.isnan(cells[product.first].reported) and math.isnan(cells[product.second].reported)
    for _ in range(_PROPOSAL_COUNT_FOR_TWO_MISSING if are_both_missing and not math.isnan(target) else _PROPOSAL_COUNT):
        _draw_factors(context, product_index, target, first, second)
        if math.isnan(cells[product.first].proposed + cells[product.second].proposed):
            count_move(workspace.move_counts, Move.PRODUCT, FALSE)
            continue
        new_log_weight = -_compute_log_proposal(context, product_index, target, first, second)
        _apply_factors(context, product_index, component)
        new_log_weight += compute_log_target(context)
        new_violation_count = count_line_violations(context, len(context.layout.lines) - 1)
        is_accepted = abs(cells[product.field].value) < MAX_EXACT_INTEGER and (
            new_violation_count < violation_count
            or (
                new_violation_count == violation_count
                and math.log(draw_uniform(workspace.rng_state)) < new_log_weight - log_weight
            )
        )
        count_move(workspace.move_counts, Move.PRODUCT, is_accepted)
        if is_accepted:
            log_weight, violation_count = new_log_weight, new_violation_count
            for field in (product.first, product.second):
                _save_factor(context, field)
    for field in (product.first, product.second):
        _propose_saved_factor(context, field)
    _apply_factors(context, product_index, component)
    return violation_count


@jit_internal
def update_products(context: KernelContext, violation_count: int) -> None:
    """Redraw the factors of each product by several independence Metropolis-Hastings steps, given the component.

    The proposal is an equal mixture of three: both factors from g (`kernels.moves.answer_proposal`), conditionally on
    the other cells; or one factor from g, and the other uniform among those that give the target value. So a step can
    keep the product's value, move an error between its three fields, or fill two missing factors. With q the density
    of the whole mixture, a feasible proposal is accepted with probability

        min(1, f L(x') q(x) / (f L(x) q(x'))).

    Whether a product is selected depends only on the reported values. `violation_count` is as for `update_sections`.
    """
    workspace = context.workspace
    record_state = workspace.record_state[0]
    for product_index, product in enumerate(context.layout.products):
        is_open = not record_state.passes or violation_count > 0
        for field in (product.field, product.first, product.second):
            is_open |= math.isnan(workspace.cells[field].reported) or workspace.cells[field].is_suspect
        if workspace.cells[product.first].is_skipped and workspace.cells[product.second].is_skipped:
            continue
        if is_open or draw_uniform(workspace.rng_state) < record_state.line_selection_probability:
            violation_count = _update_product(context, product_index, violation_count)
