"""One pass over the lines of a record.

On most lines every cell is as reported and an update changes nothing. So each line is selected with a probability that
depends on the state, and `update_line` corrects for that.
"""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.kernels.moves.candidate_selection import draw_metropolized_gibbs, move_to_candidate, normalize_weights
from editrules.kernels.moves.line_candidates import generate_candidates
from editrules.kernels.runtime.jit import INT_ZERO, TRUE, count_trailing_zeros, jit_internal
from editrules.kernels.runtime.rng import draw_integer, draw_uniform
from editrules.kernels.structures.layout import COORDINATE, SWAP_PAIR, TOTAL_PRESERVING
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext

# Multiples of `line_selection_probability`, for a line with 1, 2, ... trusted cells (as reported and not suspect).
# A change along it adds an error to each trusted cell, so it is less often accepted the more there are.
_COORDINATE_MULTIPLIERS = (6.0, 1.5)
_PAIR_MULTIPLIERS = (4.0, 0.8, 0.12)
_MISSING_PAIR_MULTIPLIER = 0.5  # for pairs with no erroneous free field, which have no error to exchange
CURRENT_POINT = INT_ZERO - 1
_PAIR_SLAB_PROBABILITY = 0.25  # most pair moves only exchange an error between cells, which atoms do


class RaoBlackwellSums(NamedTuple):
    """For each field, sums of the conditional expectations that coordinate updates compute as a by-product."""

    reported: FloatArray
    visit_count: FloatArray
    error_probability_sum: FloatArray
    absolute_error_sum: FloatArray  # of abs(true - reported); a categorical error counts 1


@jit_internal
def _compute_selection_probability(context: KernelContext, line_index: int, candidate: int) -> float:
    """Return a(x), the probability of selecting the line in the state of `candidate`, which may be CURRENT_POINT."""
    layout, workspace = context.layout, context.workspace
    record_state, line = workspace.record_state[0], layout.lines[line_index]
    trusted_count, changed_count = 0, 0
    changed_free_count, has_error = 0, False  # among the free fields
    for term_index in range(line.start, line.stop):
        term = layout.terms[term_index]
        cell = workspace.cells[term.field]
        if term.coefficient == 0.0:
            continue
        if layout.fields[term.field].in_product or (
            cell.is_skipped and (term_index < line.derived_start or not record_state.penalty)
        ):
            return 0.0
        if (
            cell.value if candidate == CURRENT_POINT else workspace.candidate_values[candidate, term_index - line.start]
        ) != cell.reported:
            changed_count += 1
            changed_free_count += term_index < line.derived_start
            has_error |= (term_index < line.derived_start) & (not math.isnan(cell.reported))
        elif cell.locked:
            return 0.0
        else:
            trusted_count += not cell.is_suspect
    if line.crosses_subtotals and not record_state.scans_across_subtotals and changed_free_count < 2:
        return 0.0
    if line.direction_type == TOTAL_PRESERVING and not changed_free_count:
        return float(record_state.pair_selection_probability)
    if not trusted_count or (
        line.direction_type == COORDINATE and workspace.cells[layout.terms[line.start].field].is_suspect
    ):
        return 1.0
    base_probability = record_state.line_selection_probability * (
        1.0 if record_state.penalty else record_state.dimension_scale
    )
    if line.direction_type == TOTAL_PRESERVING:
        probability = _PAIR_MULTIPLIERS[min(trusted_count, 3) - 1] * (
            record_state.line_selection_probability
            if line.crosses_subtotals or (trusted_count == 1 and has_error)
            else base_probability
        )
        return float(
            min(probability if has_error or record_state.penalty else _MISSING_PAIR_MULTIPLIER * probability, 1.0)
        )
    if changed_count and line.direction_type != SWAP_PAIR and trusted_count < 3:
        return float(
            min(
                _COORDINATE_MULTIPLIERS[trusted_count - 1]
                * (record_state.line_selection_probability if trusted_count == 1 else base_probability),
                1.0,
            )
        )
    return float(base_probability)


@jit_internal
def _mark_field_lines(context: KernelContext, field: int) -> None:
    """Add the lines of `field` to `marked_lines`, once per scan."""
    workspace = context.workspace
    marked, cell = workspace.marked_lines, workspace.cells[field]
    if not cell.is_marked:
        cell.is_marked = True
        for word, lines in enumerate(context.layout.line_bitsets[field]):
            marked[1, word] |= marked[0, word] & lines
            marked[0, word] |= lines


@jit_internal
def _get_selectable_lines(context: KernelContext, word: int) -> np.uint64:
    """Return word `word` of the bitset of lines whose selection probability may be positive."""
    layout, workspace = context.layout, context.workspace
    marked, field_count = workspace.marked_lines, len(workspace.cells)
    marked_once = (
        marked[0, word]
        if workspace.record_state[0].scans_across_subtotals
        else marked[0, word] & ~layout.line_bitsets[field_count + 1, word]
    )
    return np.uint64(marked_once | marked[1, word] | layout.line_bitsets[field_count, word])


@jit_internal
def _accumulate_expectations(
    context: KernelContext, line_index: int, total_weight: float, sums: RaoBlackwellSums
) -> None:
    """Add each cell's error indicator and absolute error, averaged over the candidates by weight.

    If `total_weight` is 0, the line was not updated and the current state counts instead. Both cases are conditional
    expectations given the outcome of the selection, so the sums are unbiased under pi.
    """
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    for term_index in range(line.start, line.stop):
        field = layout.terms[term_index].field
        sums.visit_count[field] += 1.0
        for candidate_index in range(workspace.record_state[0].candidate_count if total_weight else 1):
            absolute_error = abs(
                (
                    workspace.candidate_values[candidate_index, term_index - line.start]
                    if total_weight
                    else workspace.cells[field].value
                )
                - sums.reported[field]
            )
            if absolute_error > 0.0:
                probability = workspace.weights[candidate_index] / total_weight if total_weight else 1.0
                sums.error_probability_sum[field] += probability
                sums.absolute_error_sum[field] += probability * (
                    1.0 if layout.fields[field].category_count else absolute_error
                )


@jit_internal
def _get_move_type(context: KernelContext, line_index: int) -> Move:
    line = context.layout.lines[line_index]
    if line.direction_type == COORDINATE:
        is_categorical = context.layout.fields[context.layout.terms[line.start].field].category_count > 0
        return Move.CATEGORICAL_FIELD if is_categorical else Move.COORDINATE_LINE
    if line.direction_type == SWAP_PAIR:
        return Move.SWAP_LINE
    return Move.TOTAL_PRESERVING_LINE if line.direction_type == TOTAL_PRESERVING else Move.EQUALITY_PRESERVING_LINE


@jit_internal
def update_line(context: KernelContext, line_index: int, sums: RaoBlackwellSums) -> None:
    """With probability a(x), move along one line; otherwise stay.

    The move generates candidates (`generate_candidates`), multiplies each weight by a(candidate), and chooses with
    `draw_metropolized_gibbs`. That kernel K is reversible with respect to pi a, so for y != x

        pi(x) a(x) K(x, y) = pi(y) a(y) K(y, x)

    which is detailed balance with respect to pi for the whole step, for any function a with values in [0, 1]. Whether
    the slab is included is decided independently of the true values.

    A coordinate update also adds to `sums`, unless its arrays are empty.
    """
    layout, workspace = context.layout, context.workspace
    record_state, line = workspace.record_state[0], layout.lines[line_index]
    total_weight = 0.0
    if draw_uniform(workspace.rng_state) < _compute_selection_probability(context, line_index, CURRENT_POINT):
        with_slab = line.direction_type == COORDINATE
        if not with_slab and line.direction_type != SWAP_PAIR:
            with_slab = draw_uniform(workspace.rng_state) < _PAIR_SLAB_PROBABILITY or _is_line_missing(
                context, line_index
            )
        record_state.candidate_count = 0
        if generate_candidates(context, line_index, with_slab, TRUE):
            normalize_weights(context)
            for candidate_index in range(record_state.candidate_count):
                # The search for a feasible state may restore a locked total, where the probability is 0.
                if not record_state.penalty:
                    workspace.weights[candidate_index] *= _compute_selection_probability(
                        context, line_index, candidate_index
                    )
                total_weight += workspace.weights[candidate_index]
    if line.direction_type == COORDINATE and len(sums.visit_count):
        _accumulate_expectations(context, line_index, total_weight, sums)
    if total_weight > 0.0:
        pivot = workspace.cells[layout.terms[line.start].field]
        old_position = pivot.value
        move_to_candidate(context, draw_metropolized_gibbs(context, old_position, total_weight))
        count_move(workspace.move_counts, _get_move_type(context, line_index), pivot.value != old_position)
        for term_index in range(line.start, line.derived_start):
            field = layout.terms[term_index].field
            if abs(workspace.cells[field].value - workspace.cells[field].reported) > 0.0:
                _mark_field_lines(context, field)


@jit_internal
def _is_line_missing(context: KernelContext, line_index: int) -> bool:
    layout = context.layout
    line = layout.lines[line_index]
    for term_index in range(line.start, line.derived_start):
        if not np.isnan(context.workspace.cells[layout.terms[term_index].field].reported):
            return False
    return True


@jit_internal
def scan_from_random_line(context: KernelContext, sums: RaoBlackwellSums) -> None:
    """Update the lines before the first total-preserving one, cyclically from a random line.

    The first line that repairs a rule determines the initial state, so a random order disperses the chains.
    """
    line_count = 0
    while context.layout.lines[line_count].direction_type != TOTAL_PRESERVING:
        line_count += 1
    first_line = draw_integer(context.workspace.rng_state, line_count)
    for offset in range(line_count):
        update_line(context, (first_line + offset) % line_count, sums)


@jit_internal
def scan_lines(context: KernelContext, sums: RaoBlackwellSums) -> None:
    """Apply `update_line` to every line in index order.

    A composition of invariant kernels is invariant. The bitsets skip only lines whose selection probability is 0 in the
    current state, so they do not change the kernel. `scans_across_subtotals` is drawn independently of the state.
    """
    workspace = context.workspace
    record_state = workspace.record_state[0]
    record_state.scans_across_subtotals = (
        record_state.penalty > 0.0 or draw_uniform(workspace.rng_state) < record_state.dimension_scale
    )
    for word in range(workspace.marked_lines.shape[1]):
        workspace.marked_lines[0, word] = workspace.marked_lines[1, word] = 0
    for field in context.layout.dimension_fields:
        cell = workspace.cells[field]
        cell.is_marked = False
        if cell.value != cell.reported or record_state.pair_selection_probability > 0.0:
            _mark_field_lines(context, field)
    for word in range(workspace.marked_lines.shape[1]):
        visited_mask = np.uint64(0)
        while _get_selectable_lines(context, word) & ~visited_mask:
            bit = np.uint64(count_trailing_zeros(_get_selectable_lines(context, word) & ~visited_mask))
            visited_mask = (np.uint64(2) << bit) - np.uint64(1)
            update_line(context, 64 * word + int(np.int64(bit)), sums)
