"""A Metropolis-Hastings jump between error patterns, guided by fixed reference states.

An error pattern is the alternative report r in use, if any, and the set of cells that differ from that report.
"""

import math

import numpy as np

from editrules.kernels.moves.candidate_selection import move_to_position, move_to_random_candidate, normalize_weights
from editrules.kernels.moves.component import compute_component_proposal, draw_proposed_component
from editrules.kernels.moves.line_candidates import count_line_cells, generate_candidates
from editrules.kernels.moves.record_state import load_record, load_reported_values, recompute_caches, store_record
from editrules.kernels.runtime.jit import FALSE, TRUE, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_uniform
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations, parameterize_line, reset_line
from editrules.kernels.target.error_likelihood import compute_log_target
from editrules.kernels.target.routing import update_skip_flags

_DEFENSIVE_WEIGHT = 0.1  # of the prior in the component proposal; bounds q(k) / q(k')
_PRIOR_NOISE_PROBABILITY = 0.25  # of drawing a noise class from the prior, so that every class can be proposed


@jit_internal
def _compute_log_alternative_prior(context: KernelContext, states: RecordStates, alternative: int) -> float:
    """Return log p(r): 0 for the report itself; otherwise the record error's log prior odds plus `log_probability`."""
    if alternative == NONE:
        return 0.0
    info = states.alternatives.info[alternative]
    return float(math.log(context.errors.record_error_odds[info.record_error]) + info.log_probability)


@jit_internal
def _mark_matching_references(context: KernelContext, states: RecordStates, row: int, alternative: int) -> float:
    """Flag the reference states that have the current error pattern, and return their count."""
    workspace = context.workspace
    count = 0.0
    for reference in range(states.reference_value.shape[1]):
        matches = states.reference_alternative[row, reference] == alternative
        for field, cell in enumerate(workspace.cells):
            if not matches:
                break
            matches = (cell.value == cell.reported) == (states.reference_value[row, reference, field] == cell.reported)
        workspace.reference_flags[reference] = matches
        count += matches
    return count


@jit_internal
def _build_path(context: KernelContext) -> int:
    """List lines on which no cell is as reported, each with a free field that no earlier line moves; return the count.

    The path depends only on the error pattern.
    """
    layout, workspace = context.layout, context.workspace
    count = 0
    for cell in workspace.cells:
        cell.on_path = False
    for field, cell in enumerate(workspace.cells):
        field_info = layout.fields[field]
        if cell.on_path or cell.value == cell.reported or field_info.definition != NONE:
            continue
        for line_index in layout.adjacency[field_info.line_start : field_info.line_stop]:
            unchanged_count, changed_count = count_line_cells(context, line_index)
            line = layout.lines[line_index]
            # On an inexact line, only the pivot's value determines the position.
            if changed_count and not unchanged_count and (line.is_exact or layout.terms[line.start].field == field):
                workspace.path[count, 0], workspace.path[count, 1] = line_index, field
                count += 1
                for step in range(line.start, line.derived_start):
                    workspace.cells[layout.terms[step].field].on_path = True
                break
    return count


@jit_internal
def _compute_log_line_mass(context: KernelContext, line_index: int, includes_current: bool) -> float:
    """Return log S, the total weight of the line's candidates that keep the error pattern. They are retained."""
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    workspace.record_state[0].candidate_count = 0
    generate_candidates(context, line_index, TRUE, includes_current)
    for candidate_index in range(workspace.record_state[0].candidate_count):
        for offset, term in enumerate(layout.terms[line.start : line.stop]):
            if (
                term.coefficient != 0.0
                and workspace.candidate_values[candidate_index, offset] == workspace.cells[term.field].reported
            ):
                workspace.weights[candidate_index] = -np.inf
    return normalize_weights(context)


@jit_internal
def _deactivate_proposed_slot(context: KernelContext) -> None:
    workspace = context.workspace
    workspace.slots[1 - workspace.record_state[0].slot].is_active = False
    workspace.slots[workspace.record_state[0].slot].log_proposal = 0.0


@jit_internal
def estimate_log_mode_mass(context: KernelContext, states: RecordStates, row: int) -> float:
    """Return an approximate log posterior mass of the current error pattern, for comparing chains.

        log(f L p(r)) + sum over the path's lines of max(0, log S - log(f L))

    S is an importance-sampling estimate of the mass along one line. Dependence between the lines is ignored.
    """
    _deactivate_proposed_slot(context)
    log_target, log_volume = compute_log_target(context), 0.0
    for step in range(_build_path(context)):
        log_volume += max(_compute_log_line_mass(context, context.workspace.path[step, 0], TRUE) - log_target, 0.0)
    return log_target + log_volume + _compute_log_alternative_prior(context, states, states.status[row].alternative)


@jit_internal
def _is_shared(states: RecordStates, row: int, source: int, target: int, field: int) -> bool:
    """Return True if both references keep the reported value. The jump then keeps the cell's noise class and dither."""
    return bool(
        states.reference_value[row, source, field]
        == states.reference_value[row, target, field]
        == states.reported[row, field]
    )


@jit_internal
def _compute_log_noise_proposal(context: KernelContext, field: int, reference_noise: int) -> float:
    """Return log s(n) for a cell off the path: the reference's noise class, or with some probability a prior draw."""
    cell, dimension = context.workspace.cells[field], context.layout.fields[field].dimension
    if dimension == NONE or cell.value == 0.0:
        return 0.0
    return math.log(
        (1.0 - _PRIOR_NOISE_PROBABILITY) * (cell.noise_class == reference_noise)
        + _PRIOR_NOISE_PROBABILITY * context.mixture.noise_probability[dimension, cell.noise_class]
    )


@jit_internal
def _compute_reverse_log_weight(
    context: KernelContext, states: RecordStates, row: int, source: int, target: int
) -> float:
    """Return log W of the path from reference `source` to the current state, or inf if no such path exists.

    It retraces the path backwards, and so overwrites the workspace's state.
    """
    workspace = context.workspace
    reference = states.reference_value[row, source]
    log_weight = compute_log_target(context)
    for step in range(_build_path(context) - 1, -1, -1):
        line_index, path_field = workspace.path[step, 0], workspace.path[step, 1]
        log_weight += _compute_log_line_mass(context, line_index, TRUE) - compute_log_target(context)
        parameterize_line(context, line_index)
        position = np.rint(
            (reference[path_field] - workspace.cells[path_field].intercept) / workspace.cells[path_field].slope
        )
        reset_line(context, line_index)
        move_to_position(context, line_index, position)
        if (
            count_line_violations(context, line_index)
            or count_line_cells(context, line_index)[0]
            or not log_weight > -np.inf
        ):
            return np.inf
    for field, cell in enumerate(workspace.cells):
        if cell.value != reference[field]:
            return np.inf
        if not (cell.on_path or _is_shared(states, row, source, target, field)):
            log_weight -= _compute_log_noise_proposal(context, field, states.reference_noise[row, source, field])
    return log_weight


@jit_internal
def _sample_forward_path(
    context: KernelContext, states: RecordStates, row: int, source: int, target: int, component: int
) -> float:
    """Sample a path from reference `target` under `component`, and return its log W, or -inf if it fails."""
    layout, workspace = context.layout, context.workspace
    load_reported_values(context, states, row, states.reference_alternative[row, target])
    for field, cell in enumerate(workspace.cells):
        cell.value = cell.proposed = states.reference_value[row, target, field]
    update_skip_flags(context)
    path_length = _build_path(context)
    log_weight = 0.0
    for field, cell in enumerate(workspace.cells):
        if not _is_shared(states, row, source, target, field):
            cell.dither, cell.noise_class = draw_uniform(workspace.rng_state) - 0.5, 0
            dimension, reference_noise = (layout.fields[field].dimension, states.reference_noise[row, target, field])
            if dimension != NONE and not cell.on_path:
                cell.noise_class = (
                    draw_categorical(workspace.rng_state, context.mixture.noise_probability[dimension])
                    if draw_uniform(workspace.rng_state) < _PRIOR_NOISE_PROBABILITY
                    else reference_noise
                )
                log_weight -= _compute_log_noise_proposal(context, field, reference_noise)
    recompute_caches(context, component)
    for line_index in workspace.path[:path_length, 0]:
        for term_index in range(layout.lines[line_index].start, layout.lines[line_index].derived_start):
            if workspace.cells[layout.terms[term_index].field].noise_class:
                return -np.inf  # the reverse path has noise class 0 here
        log_line_mass = _compute_log_line_mass(context, line_index, FALSE)
        if not log_line_mass > -np.inf:
            return -np.inf
        move_to_random_candidate(context)
        log_weight += log_line_mass - compute_log_target(context)
    return log_weight + compute_log_target(context)


@jit_internal
def jump_between_modes(context: KernelContext, states: RecordStates, row: int) -> None:
    """Propose a state with the error pattern of another reference state, and accept it by Metropolis-Hastings.

    Of the R references, m have the current pattern. The move is skipped if m is 0 or R. Otherwise it:

    1. Draws a source uniformly from those m, and a target from the other R - m.
    2. Draws a component k' from the component proposal q_target of the target reference.
    3. Starts at the target's values. Cells that are not shared (`_is_shared`) get uniform dithers, and those off the
       path get noise classes from s (`_compute_log_noise_proposal`); those on it get class 0.
    4. Resamples each line i of the path in turn, drawing x_i from those of its candidates that keep the error pattern,
       whose total weight is S_i.

    The path ends at x' and has the Rosenbluth weight

        W' = f L(x') * prod_i (S_i / f L(x_i)) / prod s(n)

    which is the target density over the proposal density, on the space extended by the unused candidates. W is the same
    weight for the unique path from the source to the current state, with that path's points among the candidates. If m'
    references have the pattern of x', the move is accepted with probability

        min(1, W' p(r') q_source(k) m (R - m) / (W p(r) q_target(k') m' (R - m'))).

    This is the acceptance rule of configurational-bias Monte Carlo [1]_. The move is rejected if x' does not have the
    target's pattern or the reverse path does not exist. The references are fixed, so they affect only mixing.

    References
    ----------
    .. [1] Siepmann, J. I. and Frenkel, D. (1992). Configurational bias Monte Carlo: a new sampling scheme for flexible
       chains. Molecular Physics 75, 59-70.
    """
    workspace = context.workspace
    status, reference_count = states.status[row], states.reference_value.shape[1]
    match_count = _mark_matching_references(context, states, row, status.alternative)
    if match_count == 0 or match_count == reference_count:
        return
    source = draw_categorical(workspace.rng_state, workspace.reference_flags[:reference_count])
    for reference in range(reference_count):
        workspace.reference_flags[reference] = 1.0 - workspace.reference_flags[reference]
    target = draw_categorical(workspace.rng_state, workspace.reference_flags[:reference_count])
    store_record(context, states, row)
    _deactivate_proposed_slot(context)
    log_ratio = math.log(match_count * (reference_count - match_count)) - _compute_reverse_log_weight(
        context, states, row, source, target
    )
    is_accepted = False
    if log_ratio > -np.inf:
        compute_component_proposal(
            context, states.reference_value[row, source], states.reference_value[row, source], _DEFENSIVE_WEIGHT
        )
        log_ratio += math.log(workspace.component_proposal[status.component]) - _compute_log_alternative_prior(
            context, states, states.reference_alternative[row, source]
        )
        compute_component_proposal(
            context, states.reference_value[row, target], states.reference_value[row, target], _DEFENSIVE_WEIGHT
        )
        component = draw_proposed_component(context)
        log_ratio += _compute_log_alternative_prior(
            context, states, states.reference_alternative[row, target]
        ) - math.log(workspace.component_proposal[component])
        log_ratio += _sample_forward_path(context, states, row, source, target, component)
        match_count = _mark_matching_references(context, states, row, states.reference_alternative[row, target])
        if workspace.reference_flags[target]:
            threshold = draw_uniform(workspace.rng_state) * match_count * (reference_count - match_count)
            is_accepted = threshold < math.exp(min(log_ratio, 99.0))
    count_move(workspace.move_counts, Move.MODE_JUMP, is_accepted)
    if is_accepted:
        status.alternative = states.reference_alternative[row, target]
        store_record(context, states, row)
    load_record(context, states, row)
