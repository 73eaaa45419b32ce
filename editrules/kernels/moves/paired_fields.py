"""Moves that change two fields at once, between states that no single line connects within the feasible region."""

import math

import numpy as np

from editrules.kernels.moves.candidate_selection import (
    move_to_candidate,
    move_to_position,
    move_to_random_candidate,
    normalize_weights,
)
from editrules.kernels.moves.categorical import count_block_violations, needs_block_update, propose_block, undo_block
from editrules.kernels.moves.line_candidates import count_line_cells, generate_candidates
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, TRUE, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_normal, draw_uniform
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER, NONE
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations, parameterize_line, reset_line, set_line_position
from editrules.kernels.target.mixture_density import LOG_SQRT_TWO_PI, set_cell

# The sign proposed for a numeric filter field. Most filter rules distinguish zero from positive values.
_ZERO_PROBABILITY, _POSITIVE_PROBABILITY, _NEGATIVE_PROBABILITY = 0.4, 0.55, 0.05
_ADDED_VARIANCE = 0.01  # keeps the proposal of a nearly constant field from degenerating


@jit_internal
def _draw_line(context: KernelContext, field: int) -> int:
    """Draw a line through `field`, or return NONE. Short lines are favoured, independently of the state."""
    layout = context.layout
    field_info = layout.fields[field]
    if field_info.line_start == field_info.line_stop:
        return NONE
    return int(
        layout.adjacency[
            field_info.line_start
            + int(draw_uniform(context.workspace.rng_state) ** 3 * (field_info.line_stop - field_info.line_start))
        ]
    )


@jit_internal
def _find_term(context: KernelContext, line_index: int, field: int) -> int:
    """Return the offset of `field` among the line's terms, or NONE."""
    layout = context.layout
    line = layout.lines[line_index]
    for term_index in range(line.start, line.stop):
        if layout.terms[term_index].field == field:
            return int(term_index - line.start)
    return NONE


@jit_internal
def _can_pair(context: KernelContext, first_line: int, second_line: int, restored_field: int, freed_field: int) -> bool:
    """Return True if the exchange along these lines is reversible.

    Each line must move only its own field of the pair and no locked cell. The free fields that only the second line
    moves must have noise class 0, which the reverse move gives them at the intermediate state.
    """
    layout = context.layout
    if (
        NONE in (first_line, second_line)
        or _find_term(context, first_line, freed_field) != NONE
        or _find_term(context, second_line, restored_field) != NONE
    ):
        return False
    line = layout.lines[second_line]
    for term_index in range(line.start, line.derived_start):
        field = layout.terms[term_index].field
        if context.workspace.cells[field].noise_class and _find_term(context, first_line, field) == NONE:
            return False
    return count_line_cells(context, first_line) != (0, 0) and count_line_cells(context, second_line) != (0, 0)


@jit_internal
def _find_intermediate_state(context: KernelContext, line_index: int, field: int) -> tuple[bool, float]:
    """Return whether restoring the reported value of `field` along the line violates a rule, and that position."""
    parameterize_line(context, line_index)
    cell = context.workspace.cells[field]
    position = np.rint((cell.reported - cell.intercept) / cell.slope)
    set_line_position(context, line_index, position)
    is_infeasible = (
        cell.proposed == cell.reported
        and abs(position) < MAX_EXACT_INTEGER
        and count_line_violations(context, line_index) > 0
    )
    reset_line(context, line_index)
    return is_infeasible, position


@jit_internal
def _exclude_infeasible(context: KernelContext, start: int, line_index: int, other_line: int) -> None:
    """Give zero weight to the line's candidates from `start` onwards that violate a rule of `other_line`."""
    workspace = context.workspace
    parameterize_line(context, line_index)
    for candidate_index in range(start, workspace.record_state[0].candidate_count):
        set_line_position(context, line_index, workspace.candidates[candidate_index].position)
        if count_line_violations(context, other_line):
            workspace.weights[candidate_index] = -np.inf
    reset_line(context, line_index)


@jit_internal
def _exchange_pair(context: KernelContext, restored_field: int, freed_field: int) -> None:
    """Exchange the error indicators of `restored_field`, which is in error, and `freed_field`, which is as reported.

    The move draws a line A through the first field and a line B through the second. Restoring the first field along A
    gives an intermediate state h; the move applies only if h is infeasible. The candidates are those of A, including
    the current point, and the feasible ones of B through h at which `freed_field` is in error. One is drawn with
    probability

        w / (sum of w over A + sum of w over B),  with w from `generate_candidates`.

    From any candidate on B, the same move with the roles exchanged draws the same two lines with the same probability,
    and finds the same h. The candidate set thus has the same distribution from either side, and the draw is a Gibbs
    step.
    """
    workspace = context.workspace
    record_state = workspace.record_state[0]
    first_line, second_line = _draw_line(context, restored_field), _draw_line(context, freed_field)
    if not _can_pair(context, first_line, second_line, restored_field, freed_field):
        return
    has_intermediate, position = _find_intermediate_state(context, first_line, restored_field)
    record_state.candidate_count = 0
    if not (has_intermediate and generate_candidates(context, first_line, TRUE, TRUE) and record_state.candidate_count):
        return
    first_count = record_state.candidate_count
    move_to_position(context, first_line, position)
    generate_candidates(context, second_line, TRUE, FALSE)
    _exclude_infeasible(context, first_count, second_line, first_line)
    for candidate_index in range(first_count, record_state.candidate_count):
        if (
            workspace.candidate_values[candidate_index, _find_term(context, second_line, freed_field)]
            == workspace.cells[freed_field].reported
        ):
            workspace.weights[candidate_index] = -np.inf
    normalize_weights(context)
    move_to_random_candidate(context)
    count_move(
        workspace.move_counts,
        Move.ERROR_EXCHANGE,
        workspace.cells[freed_field].value != workspace.cells[freed_field].reported,
    )


@jit_internal
def exchange_error_indicators(context: KernelContext) -> None:
    """Apply `_exchange_pair` to each pair of fields in one clause of which exactly one is in error.

    The move preserves that condition, so selecting pairs by it leaves the target invariant.
    """
    cells = context.workspace.cells
    for pair in context.layout.exchange_pairs:
        left, right = cells[pair[0]], cells[pair[1]]
        if abs(left.value - left.reported) > 0.0 and right.value == right.reported:
            _exchange_pair(context, pair[0], pair[1])
        elif abs(right.value - right.reported) > 0.0 and left.value == left.reported:
            _exchange_pair(context, pair[1], pair[0])


@jit_internal
def _compute_marginal_moments(context: KernelContext, field: int) -> tuple[float, float]:
    """Return the mean and standard deviation of the log magnitude of `field`, averaging the active slots."""
    workspace = context.workspace
    dimension, mean, variance, active_count = context.layout.fields[field].dimension, 0.0, 0.0, 0
    for slot, slot_state in enumerate(workspace.slots):
        if slot_state.is_active:
            mean, active_count = mean + workspace.mean[slot, dimension], active_count + 1
            for loading in context.mixture.cholesky_factor[slot_state.component, :, dimension]:
                variance += loading * loading
    return mean / active_count, math.sqrt(variance / active_count + _ADDED_VARIANCE)


@jit_internal
def _compute_filter_log_proposal(context: KernelContext, field: int) -> float:
    """Return log g of the field's current value and dither, up to a constant.

    g is uniform over categories. For a numeric field it is a sign probability times, if non-zero, the log-normal
    density with `_compute_marginal_moments`.
    """
    cell = context.workspace.cells[field]
    if context.layout.fields[field].category_count:
        return 0.0
    if cell.value == 0.0:
        return math.log(_ZERO_PROBABILITY)
    mean, standard_deviation = _compute_marginal_moments(context, field)
    log_density = -0.5 * ((cell.log_magnitude - mean) / standard_deviation) ** 2 - LOG_SQRT_TWO_PI - cell.log_magnitude
    return float(
        log_density
        + math.log((_POSITIVE_PROBABILITY if cell.value > 0.0 else _NEGATIVE_PROBABILITY) / standard_deviation)
    )


@jit_internal
def _propose_filter_value(context: KernelContext, field: int) -> tuple[float, float]:
    """Draw a value and its dither from g. The value is NaN if a non-zero magnitude rounds to 0 or is too large."""
    workspace = context.workspace
    rng_state = workspace.rng_state
    category_count = context.layout.fields[field].category_count
    u = draw_uniform(workspace.rng_state)
    if category_count or u < _ZERO_PROBABILITY:
        return float(draw_integer(rng_state, category_count)), 0.0
    mean, standard_deviation = _compute_marginal_moments(context, field)
    magnitude = math.exp(mean + standard_deviation * draw_normal(rng_state))
    value = np.floor(magnitude + 0.5)
    if not 0.0 < value < MAX_EXACT_INTEGER:
        return np.nan, 0.0
    return value if u < 1.0 - _NEGATIVE_PROBABILITY else -value, magnitude - value


@jit_internal
def _set_filter_value(context: KernelContext, line_index: int, value: float, dither: float) -> None:
    layout = context.layout
    field = layout.terms[layout.lines[line_index].start].field
    move_to_position(context, line_index, value)
    if not layout.fields[field].category_count:
        set_cell(context, field, value, dither, INT_ZERO)


@jit_internal
def _update_filter_field(context: KernelContext, filter_field: int, dependent_field: int) -> None:
    """Update a filter field that is missing or in error, jointly with a field whose range it restricts.

    The move draws a value v' from g (`_compute_filter_log_proposal`) and a line through `dependent_field`. It generates
    that line's candidates under the current value v, including the current point, and under v'. One is drawn with
    probability proportional to

        w / g(the candidate's filter value),  with w from `generate_candidates`.

    As in `update_component`, the draw extends the target by g(v'), and given the pair {v, v'} this is a Gibbs step. For
    the reverse move to apply, v' has no candidates if it restores a reported value, and both values have noise class 0.

    A category can thus change with the numeric field that it governs, and two fields can leave zero together.
    """
    layout, workspace = context.layout, context.workspace
    record_state, cell = workspace.record_state[0], workspace.cells[filter_field]
    first_line = layout.adjacency[layout.fields[filter_field].line_start]
    second_line = _draw_line(context, dependent_field)
    if (
        second_line == NONE
        or _find_term(context, second_line, filter_field) != NONE
        or count_line_cells(context, second_line) == (0, 0)
    ):
        return
    if count_line_cells(context, first_line) != (0, layout.lines[first_line].stop - layout.lines[first_line].start):
        return
    for term in layout.terms[layout.lines[first_line].start : layout.lines[first_line].stop]:
        # If the second line could restore a total of the filter field, the reverse move would not apply there.
        if _find_term(context, second_line, term.field) != NONE and not math.isnan(
            workspace.cells[term.field].reported
        ):
            return
    value, dither = _propose_filter_value(context, filter_field)
    record_state.candidate_count = 0
    if (
        math.isnan(value)
        or value == cell.value
        or not (generate_candidates(context, second_line, TRUE, TRUE) and record_state.candidate_count)
    ):
        count_move(workspace.move_counts, Move.FILTER_FIELD, FALSE)
        return
    first_count, old_value, old_dither = record_state.candidate_count, cell.value, cell.dither
    log_odds = _compute_filter_log_proposal(context, filter_field)
    _set_filter_value(context, first_line, value, dither)
    log_odds -= _compute_filter_log_proposal(context, filter_field)
    if not count_line_cells(context, first_line)[0]:
        generate_candidates(context, second_line, TRUE, FALSE)
        _exclude_infeasible(context, first_count, second_line, first_line)
    for candidate_index in range(first_count, record_state.candidate_count):
        workspace.weights[candidate_index] += log_odds
    normalize_weights(context)
    chosen_index = draw_categorical(workspace.rng_state, workspace.weights[: record_state.candidate_count])
    count_move(workspace.move_counts, Move.FILTER_FIELD, chosen_index >= first_count)
    if chosen_index < first_count:
        _set_filter_value(context, first_line, old_value, old_dither)
    move_to_candidate(context, chosen_index)


@jit_internal
def _update_filter_block(context: KernelContext, block_index: int, dependent_field: int) -> None:
    """Apply the move of `_update_filter_field` to a whole block of categorical fields, with g from `propose_block`."""
    workspace = context.workspace
    record_state = workspace.record_state[0]
    second_line = _draw_line(context, dependent_field)
    record_state.candidate_count = 0
    if (
        second_line == NONE
        or count_line_cells(context, second_line) == (0, 0)
        or not (generate_candidates(context, second_line, TRUE, TRUE) and record_state.candidate_count)
    ):
        return
    first_count, log_odds = record_state.candidate_count, propose_block(context, block_index)
    if log_odds == -np.inf:
        count_move(workspace.move_counts, Move.FILTER_BLOCK, FALSE)
        return
    generate_candidates(context, second_line, TRUE, FALSE)
    parameterize_line(context, second_line)
    for candidate_index in range(first_count, record_state.candidate_count):
        set_line_position(context, second_line, workspace.candidates[candidate_index].position)
        workspace.weights[candidate_index] += -np.inf if count_block_violations(context, block_index) else log_odds
    reset_line(context, second_line)
    normalize_weights(context)
    chosen_index = draw_categorical(workspace.rng_state, workspace.weights[: record_state.candidate_count])
    count_move(workspace.move_counts, Move.FILTER_BLOCK, chosen_index >= first_count)
    if chosen_index < first_count:
        undo_block(context, block_index)
    move_to_candidate(context, chosen_index)


@jit_internal
def update_filters(context: KernelContext) -> None:
    """Apply the filter move to each pair of a filter and its dependent field.

    Each move preserves the condition under which it is selected, so the selection leaves the target invariant.
    """
    for filter_info in context.layout.filters:
        cell = context.workspace.cells[filter_info.field]
        if filter_info.block != NONE:
            if needs_block_update(context, filter_info.block, 1):
                _update_filter_block(context, filter_info.block, filter_info.dependent_field)
        elif cell.value != cell.reported and not cell.noise_class:
            _update_filter_field(context, filter_info.field, filter_info.dependent_field)
