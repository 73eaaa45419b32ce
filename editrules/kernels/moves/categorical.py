"""Moves on categorical fields: one at a time, and in blocks that structural zeros connect."""

import math

import numpy as np

from editrules.kernels.moves.component import draw_slot
from editrules.kernels.runtime.jit import FALSE, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_uniform
from editrules.kernels.runtime.simd import dot, fill_zeros
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import SLOT_COUNT, KernelContext
from editrules.kernels.target.cell_weights import compute_cell_log_weight
from editrules.kernels.target.constraints import count_field_violations
from editrules.kernels.target.error_likelihood import compute_cell_likelihood, compute_log_likelihood
from editrules.kernels.target.mixture_density import initialize_slot, multiply_by_precision


@jit_internal
def _compute_log_density_change(context: KernelContext, slot: int, field: int, category: int) -> float:
    """Return the change in the slot's log f if `field` took `category`.

    With d the change in the category effect on the non-zero dimensions, and P their precision matrix, it is

        log(new category probability / old category probability) + d' P (z - mean) - d' P d / 2
    """
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    offset = layout.fields[field].offset
    log_probability = mixture.log_category_probability[workspace.slots[slot].component]
    old_category, new_category = offset + int(workspace.cells[field].value), offset + category
    change: float = log_probability[new_category] - log_probability[old_category]
    if len(layout.dimension_fields) and new_category != old_category:
        shift, weighted_shift = workspace.vectors[0], workspace.vectors[1]
        fill_zeros(shift)
        for dimension, numeric_field in enumerate(layout.dimension_fields):
            shift[dimension] = (
                mixture.category_effect[new_category, dimension] - mixture.category_effect[old_category, dimension]
                if workspace.cells[numeric_field].value
                else 0.0
            )
        multiply_by_precision(context, slot, shift, weighted_shift)
        change += dot(shift, workspace.gradient[slot]) - 0.5 * dot(shift, weighted_shift)
    return change


@jit_internal
def generate_category_candidates(context: KernelContext, line_index: int) -> None:
    """Append a candidate for each feasible category and active slot, with log weight log L + log f - log q(k).

    This enumerates the full conditional of the field and the slot, so a weighted draw is a Gibbs step. Rules are
    evaluated once per equivalence class of categories.
    """
    layout, workspace = context.layout, context.workspace
    record_state = workspace.record_state[0]
    field = layout.terms[layout.lines[line_index].start].field
    cell = workspace.cells[field]
    had_error = abs(cell.value - cell.reported) > 0.0
    field_info, class_violations = layout.fields[field], workspace.class_violations
    for category in range(field_info.category_count):
        class_violations[category] = NONE
    for category in range(field_info.category_count):
        cell.proposed, category_class = category, layout.category_classes[field_info.offset + category]
        if class_violations[category_class] == NONE:
            class_violations[category_class] = count_field_violations(
                context, field
            )  # a locked field's line is never selected
        violation_count = class_violations[category_class]
        if violation_count and not record_state.penalty:
            continue
        change = (
            0.0
            if math.isnan(cell.reported)
            else math.log(compute_cell_likelihood(context, field, cell.proposed) / cell.likelihood)
        )
        error_count = record_state.error_count - had_error + (abs(category - cell.reported) > 0.0)
        log_weight = (
            compute_log_likelihood(
                context, record_state.log_independent + change, record_state.log_computed + change, error_count
            )
            + compute_cell_log_weight(context, field, cell.proposed)
            - cell.log_weight
            - violation_count * record_state.penalty
        )
        for slot in range(SLOT_COUNT):
            if workspace.slots[slot].is_active:
                candidate_index = record_state.candidate_count
                workspace.weights[candidate_index] = (
                    log_weight + workspace.slots[slot].log_density - workspace.slots[slot].log_proposal
                )
                workspace.weights[candidate_index] += _compute_log_density_change(context, slot, field, category)
                candidate = workspace.candidates[candidate_index]
                candidate.line, candidate.slot, candidate.position = line_index, slot, category
                workspace.candidate_values[candidate_index, 0], workspace.masses[candidate_index] = category, 1.0
                record_state.candidate_count += 1
    cell.proposed = cell.value


@jit_internal
def set_category(context: KernelContext, field: int, category: float) -> None:
    """Set a categorical field and update the likelihood terms. The slots are stale until `reinitialize_slots`."""
    workspace = context.workspace
    cell, record_state = workspace.cells[field], workspace.record_state[0]
    likelihood = compute_cell_likelihood(context, field, category)
    change = 0.0 if likelihood == cell.likelihood else math.log(likelihood / cell.likelihood)
    record_state.log_independent = record_state.log_independent + change
    record_state.log_computed = record_state.log_computed + change
    record_state.error_count += int(abs(category - cell.reported) > 0.0) - int(abs(cell.value - cell.reported) > 0.0)
    log_weight = compute_cell_log_weight(context, field, category)
    record_state.log_weight += log_weight - cell.log_weight
    cell.value, cell.proposed, cell.likelihood, cell.log_weight = category, category, likelihood, log_weight


@jit_internal
def reinitialize_slots(context: KernelContext) -> None:
    """Recompute the density of every active slot."""
    workspace = context.workspace
    for slot in range(SLOT_COUNT):
        if workspace.slots[slot].is_active:
            initialize_slot(context, slot, workspace.slots[slot].component)


@jit_internal
def _compute_proposal_likelihood(context: KernelContext, field: int, category: float) -> float:
    """Return the block proposal's cell likelihood: 0 if a lock is violated, and discounted in a passing record."""
    workspace = context.workspace
    cell, record_state = workspace.cells[field], workspace.record_state[0]
    if cell.is_skipped:  # cancels the mixture's negligible probability of not applicable
        return 1e30 if category == cell.value else 0.0
    likelihood = compute_cell_likelihood(context, field, category)
    if record_state.has_history:
        likelihood *= math.exp(compute_cell_log_weight(context, field, category))
    if not abs(category - cell.reported) > 0.0:
        return likelihood
    return (
        0.0
        if cell.locked
        else likelihood * (min(context.errors.undetected_odds_factor, 1.0) if record_state.passes else 1.0)
    )


@jit_internal
def _compute_combination_weights(context: KernelContext, block_index: int, slot: int) -> float:
    """Compute the proposal weight of each allowed combination of classes under `slot`; return their sum."""
    layout, workspace = context.layout, context.workspace
    block = layout.blocks[block_index]
    category_probability = context.mixture.category_probability[workspace.slots[slot].component]
    masses = workspace.class_masses
    for position, field in enumerate(layout.adjacency[block.start : block.stop]):
        field_info = layout.fields[field]
        for category in range(field_info.category_count):
            masses[position, category] = 0.0
        for category in range(field_info.category_count):
            category_index = field_info.offset + category
            workspace.category_masses[slot, category_index] = category_probability[
                category_index
            ] * _compute_proposal_likelihood(context, field, float(category))
            masses[position, layout.category_classes[category_index]] += workspace.category_masses[slot, category_index]
    total, category_index = 0.0, block.stop
    for combination in range(block.combination_count):
        weight = 1.0
        for position in range(block.field_count):
            weight *= masses[position, layout.adjacency[category_index + position]]
        workspace.combination_weights[slot, combination] = weight
        total, category_index = total + weight, category_index + block.field_count
    return total


@jit_internal
def _compute_block_log_proposal(context: KernelContext, block_index: int) -> float:
    """Return log g of the block's current categories, up to a constant."""
    layout, workspace = context.layout, context.workspace
    block, total = layout.blocks[block_index], 1e-300
    for slot, slot_state in enumerate(workspace.slots):
        if slot_state.is_active:
            mass = 1.0 / slot_state.proposal_weight
            for field in layout.adjacency[block.start : block.stop]:
                mass *= workspace.category_masses[slot, layout.fields[field].offset + int(workspace.cells[field].value)]
            total += mass
    return math.log(total)


@jit_internal
def propose_block(context: KernelContext, block_index: int) -> float:
    """Set the block to categories c' drawn from g, and return log(g(c) / g(c')), or -inf if c' equals the current c.

        g(c) = mean over active slots of  I(c allowed) prod_j category_probability_kj(c_j) l_j(c_j) / Z_k

    where l is `_compute_proposal_likelihood` and Z_k normalizes. g ignores the numeric fields and does not depend on c.
    It is sampled by drawing a slot, a combination of equivalence classes, and a category within each class.
    """
    layout, workspace = context.layout, context.workspace
    block = layout.blocks[block_index]
    for slot, slot_state in enumerate(workspace.slots):
        slot_state.proposal_weight = (
            _compute_combination_weights(context, block_index, slot) + 1e-300 if slot_state.is_active else 0.0
        )
    slot = (
        draw_integer(workspace.rng_state, SLOT_COUNT)
        if workspace.slots[0].is_active and workspace.slots[1].is_active
        else workspace.record_state[0].slot
    )
    combination = draw_categorical(workspace.rng_state, workspace.combination_weights[slot, : block.combination_count])
    log_odds, has_changed = _compute_block_log_proposal(context, block_index), False
    for position, field in enumerate(layout.adjacency[block.start : block.stop]):
        field_info = layout.fields[field]
        drawn_class = layout.adjacency[block.start + (combination + 1) * block.field_count + position]
        for category in range(field_info.category_count):
            category_index = field_info.offset + category
            workspace.category_weights[category] = workspace.category_masses[slot, category_index] * (
                layout.category_classes[category_index] == drawn_class
            )
        workspace.previous_categories[position] = workspace.cells[field].value
        category = draw_categorical(workspace.rng_state, workspace.category_weights[: field_info.category_count])
        if category != workspace.cells[field].value and workspace.combination_weights[slot, combination] > 0.0:
            set_category(context, field, float(category))
            has_changed = True
    if not has_changed:
        return -np.inf
    reinitialize_slots(context)
    return log_odds - _compute_block_log_proposal(context, block_index)


@jit_internal
def undo_block(context: KernelContext, block_index: int) -> None:
    """Restore the categories from before `propose_block`."""
    layout = context.layout
    block = layout.blocks[block_index]
    for position, field in enumerate(layout.adjacency[block.start : block.stop]):
        set_category(context, field, context.workspace.previous_categories[position])
    reinitialize_slots(context)


@jit_internal
def count_block_violations(context: KernelContext, block_index: int) -> int:
    """Return the sum of `count_field_violations` over the block's fields."""
    layout = context.layout
    block, count = layout.blocks[block_index], 0
    for field in layout.adjacency[block.start : block.stop]:
        count += count_field_violations(context, field)
    return count


@jit_internal
def needs_block_update(context: KernelContext, block_index: int, min_missing_count: int) -> bool:
    """Return True if the reported record fails, or the block has at least `min_missing_count` missing values."""
    layout, workspace = context.layout, context.workspace
    block, missing_count = layout.blocks[block_index], 0
    for field in layout.adjacency[block.start : block.stop]:
        missing_count += math.isnan(workspace.cells[field].reported)
    return missing_count >= min_missing_count or not workspace.record_state[0].passes


@jit_internal
def _compute_log_slot_sum(context: KernelContext) -> float:
    """Return log T, where T = L * sum over active slots of f / q(k)."""
    workspace = context.workspace
    record_state = workspace.record_state[0]
    current = workspace.slots[workspace.record_state[0].slot]
    proposed = workspace.slots[1 - workspace.record_state[0].slot]
    total = np.logaddexp(
        current.log_density - current.log_proposal,
        proposed.log_density - proposed.log_proposal if proposed.is_active else -np.inf,
    )
    return float(
        total
        + compute_log_likelihood(
            context, record_state.log_independent, record_state.log_computed, record_state.error_count
        )
    )


@jit_internal
def update_blocks(context: KernelContext) -> None:
    """Update each block by an independence Metropolis-Hastings step, with the slot summed out.

    With g from `propose_block` and T(c) = L sum_k f(c, k) / q(k) over the active slots, a feasible c' is accepted with
    probability

        min(1, T(c') g(c) / (T(c) g(c'))).

    The slot is then drawn from its full conditional, which restores the joint target. Which blocks are updated depends
    only on the reported values. While `penalty` is positive, every feasible proposal is accepted.
    """
    workspace = context.workspace
    for block_index in range(len(context.layout.blocks)):
        if not needs_block_update(context, block_index, 2):
            continue
        log_ratio = -_compute_log_slot_sum(context)
        log_ratio += propose_block(context, block_index)
        if log_ratio == -np.inf:
            count_move(workspace.move_counts, Move.CATEGORICAL_BLOCK, FALSE)
            continue
        log_ratio += _compute_log_slot_sum(context)
        is_accepted = count_block_violations(context, block_index) == 0 and (
            workspace.record_state[0].penalty != 0.0 or math.log(draw_uniform(workspace.rng_state)) < log_ratio
        )
        count_move(workspace.move_counts, Move.CATEGORICAL_BLOCK, is_accepted)
        if not is_accepted:
            undo_block(context, block_index)
        draw_slot(context)
