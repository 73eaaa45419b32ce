"""Choosing among the weighted candidates of `line_candidates`, and moving to one."""

import math

from editrules.kernels.moves.categorical import reinitialize_slots, set_category
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_categorical_with_total, draw_uniform
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.cell_weights import compute_cell_log_weight
from editrules.kernels.target.constraints import parameterize_line, set_line_position
from editrules.kernels.target.error_likelihood import compute_cell_likelihood, compute_line_log_terms
from editrules.kernels.target.mixture_density import set_cell


@jit_internal
def normalize_weights(context: KernelContext) -> float:
    """Replace `weights` by masses * exp(weights - max(weights)), and return the log of the unscaled total weight."""
    workspace = context.workspace
    count = workspace.record_state[0].candidate_count
    max_log_scale = -1e300
    for candidate_index in range(count):
        max_log_scale = max(max_log_scale, workspace.weights[candidate_index])
    scale, last_log_scale, total = 1.0, max_log_scale, 0.0
    for candidate_index in range(count):
        if (
            workspace.weights[candidate_index] != last_log_scale and workspace.weights[candidate_index] != max_log_scale
        ):  # reuses exp(): most candidates share a log scale
            scale = math.exp(workspace.weights[candidate_index] - max_log_scale)
            last_log_scale = workspace.weights[candidate_index]
        workspace.weights[candidate_index] = workspace.masses[candidate_index] * (
            1.0 if workspace.weights[candidate_index] == max_log_scale else scale
        )
        total += workspace.weights[candidate_index]
    return max_log_scale + math.log(total)


@jit_internal
def move_to_candidate(context: KernelContext, candidate_index: int) -> None:
    """Make a candidate the current state, and update the cached density and likelihood."""
    layout, workspace = context.layout, context.workspace
    record_state, candidate = workspace.record_state[0], workspace.candidates[candidate_index]
    line = layout.lines[candidate.line]
    record_state.slot = candidate.slot
    pivot_field = layout.terms[line.start].field
    current_position = workspace.cells[pivot_field].value
    if layout.fields[pivot_field].category_count:
        if candidate.position != current_position:
            set_category(context, pivot_field, candidate.position)
            reinitialize_slots(context)
        return
    if candidate.position != current_position:
        parameterize_line(context, candidate.line)
        set_line_position(context, candidate.line, current_position)
        old_independent, old_computed, old_error_count, old_log_weight = compute_line_log_terms(context, candidate.line)
        set_line_position(context, candidate.line, candidate.position)
        independent, computed, error_count, log_weight = compute_line_log_terms(context, candidate.line)
        record_state.log_independent += independent - old_independent
        record_state.log_computed += computed - old_computed
        record_state.error_count += error_count - old_error_count
        record_state.log_weight += log_weight - old_log_weight
    for term_index in range(line.start, line.stop):
        field = layout.terms[term_index].field
        cell, offset = workspace.cells[field], term_index - line.start
        has_changed = cell.proposed != cell.value
        if has_changed:
            cell.likelihood = compute_cell_likelihood(context, field, cell.proposed)
            cell.log_weight = compute_cell_log_weight(context, field, cell.proposed)
        if term_index >= line.derived_start:
            cell.value = cell.proposed
        elif has_changed or (
            cell.value != 0.0
            and (
                cell.dither != workspace.candidate_dithers[candidate_index, offset]
                or cell.noise_class != workspace.candidate_noise[candidate_index, offset]
            )
        ):
            set_cell(
                context,
                field,
                cell.proposed,
                workspace.candidate_dithers[candidate_index, offset],
                workspace.candidate_noise[candidate_index, offset],
            )
        cell.slope = 0.0


@jit_internal
def move_to_position(context: KernelContext, line_index: int, position: float) -> None:
    """Move to `position`, giving the line's free fields noise class 0 and uniform dithers. Candidates are kept."""
    workspace = context.workspace
    line = context.layout.lines[line_index]
    spare_index = len(workspace.candidates) - 1
    workspace.candidates[spare_index].line = line_index
    workspace.candidates[spare_index].slot = workspace.record_state[0].slot
    workspace.candidates[spare_index].position = position
    for offset in range(line.derived_start - line.start):
        workspace.candidate_dithers[spare_index, offset] = draw_uniform(workspace.rng_state) - 0.5
        workspace.candidate_noise[spare_index, offset] = 0
    move_to_candidate(context, spare_index)


@jit_internal
def draw_metropolized_gibbs(context: KernelContext, current_position: float, total_weight: float) -> int:
    """Draw a candidate index with a Metropolized Gibbs step over positions. Overwrites `masses`.

    Let w(x) be the summed weight of the candidates at position x, and W = `total_weight`. From x, the step proposes a
    candidate at y != x with probability its weight / (W - w(x)), and accepts with probability

        min(1, (W - w(x)) / (W - w(y))).

    This is Metropolis-Hastings for the target w / W, and stays at x less often than a Gibbs draw [1]_. After a
    rejection it draws by weight among the candidates at x, which is a Gibbs step given the position.

    References
    ----------
    .. [1] Liu, J. S. (1996). Peskun's theorem and a modified discrete-state Gibbs sampler. Biometrika 83, 681-682.
    """
    workspace = context.workspace
    count = workspace.record_state[0].candidate_count
    other_weight = 0.0
    for candidate_index in range(count):
        workspace.masses[candidate_index] = workspace.weights[candidate_index] * (
            workspace.candidates[candidate_index].position != current_position
        )
        other_weight += workspace.masses[candidate_index]
    if other_weight > 0.0:
        proposed_index = draw_categorical_with_total(workspace.rng_state, workspace.masses[:count], other_weight)
        proposed_weight = 0.0
        for candidate_index in range(count):
            proposed_weight += workspace.weights[candidate_index] * (
                workspace.candidates[candidate_index].position == workspace.candidates[proposed_index].position
            )
        if draw_uniform(workspace.rng_state) * (total_weight - proposed_weight) < other_weight:
            return proposed_index
    for candidate_index in range(count):
        workspace.masses[candidate_index] = workspace.weights[candidate_index] - workspace.masses[candidate_index]
    return draw_categorical(workspace.rng_state, workspace.masses[:count])


@jit_internal
def move_to_random_candidate(context: KernelContext) -> None:
    """Move to a candidate drawn in proportion to its weight. Requires `normalize_weights`."""
    workspace = context.workspace
    move_to_candidate(
        context, draw_categorical(workspace.rng_state, workspace.weights[: workspace.record_state[0].candidate_count])
    )
