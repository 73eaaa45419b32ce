"""Weighted candidate points on a line, among which a move chooses. `generate_candidates` gives the construction.

Along a line the target has a few *atoms* (`line_atoms`) and a diffuse *slab* (`slab_proposal`).
"""

import math

import numpy as np

from editrules.kernels.moves.categorical import generate_category_candidates
from editrules.kernels.moves.line_atoms import find_atoms, is_atom
from editrules.kernels.moves.slab_proposal import choose_proposal_fields, compute_slab_density, draw_slab_position
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_uniform
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER
from editrules.kernels.structures.workspace import SLAB_CANDIDATE_COUNT, SLOT_COUNT, KernelContext
from editrules.kernels.target.constraints import (
    compute_feasible_interval,
    count_line_violations,
    parameterize_line,
    reset_line,
    set_line_position,
)
from editrules.kernels.target.error_likelihood import (
    compute_line_log_terms,
    compute_line_terms,
    compute_scaled_likelihood,
    factor_out_maximum,
)
from editrules.kernels.target.heaping import get_heaping_class
from editrules.kernels.target.line_conditional import compute_proposed_density, condition_on_rest

_MAX_SLOT_LOG_RATIO = 25.0  # a slot whose `log_rest` is this far below the other's gets no candidates


@jit_internal
def _condition_slots(context: KernelContext, line_index: int) -> None:
    """Set each slot's conditional distribution on the line, `log_rest` and `proposal_weight`."""
    slots = context.workspace.slots
    for slot in range(SLOT_COUNT):
        slot_state = slots[slot]
        slot_state.log_rest = (
            condition_on_rest(context, slot, line_index) - slot_state.log_proposal if slot_state.is_active else -np.inf
        )
    log_ratio = slots[0].log_rest - slots[1].log_rest
    # These weights affect only the proposal. They lie in (0.1, 0.9), so both slots get proposals.
    slots[0].proposal_weight = (
        1.0
        if log_ratio > _MAX_SLOT_LOG_RATIO
        else 0.0
        if log_ratio < -_MAX_SLOT_LOG_RATIO
        else 0.5 + 0.4 * log_ratio / (2.0 + abs(log_ratio))
    )
    slots[1].proposal_weight = 1.0 - slots[0].proposal_weight


@jit_internal
def count_line_cells(context: KernelContext, line_index: int) -> tuple[int, int]:
    """Return how many cells that the line moves are as reported, and how many are not; (0, 0) if one is fixed."""
    layout = context.layout
    line = layout.lines[line_index]
    unchanged_count, changed_count = 0, 0
    for term_index in range(line.start, line.stop):
        term = layout.terms[term_index]
        cell = context.workspace.cells[term.field]
        if term.coefficient == 0.0:
            continue
        if cell.is_skipped or layout.fields[term.field].in_product:
            return 0, 0
        if cell.proposed != cell.reported:
            changed_count += 1
        elif cell.locked:
            return 0, 0
        else:
            unchanged_count += 1
    return unchanged_count, changed_count


@jit_internal
def _compute_heaping_jacobian(context: KernelContext, line_index: int, is_current: bool) -> float:
    """Set the proposed log magnitudes, and return prod h(x) / (abs(x) + u) over the line's non-zero free fields."""
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    heaping_product, magnitude_product = 1.0, 1.0
    for offset in range(line.derived_start - line.start):
        field = layout.terms[line.start + offset].field
        cell = workspace.cells[field]
        if cell.proposed:
            magnitude = abs(cell.proposed) + workspace.proposed_dithers[offset]
            cell.proposed_log_magnitude = cell.log_magnitude if is_current else math.log(magnitude)
            heaping_product *= context.mixture.heaping_factor[
                layout.fields[field].dimension, get_heaping_class(context, cell.proposed)
            ]
            magnitude_product *= magnitude
    return heaping_product / magnitude_product


@jit_internal
def _append_candidates(
    context: KernelContext, line_index: int, position: float, log_scale: float, mass: float, is_current: bool
) -> None:
    """Append one candidate per slot in use, at the proposed values."""
    layout, workspace = context.layout, context.workspace
    record_state, line = workspace.record_state[0], layout.lines[line_index]
    for slot in range(SLOT_COUNT):
        if workspace.slots[slot].proposal_weight == 0.0:
            continue
        candidate_index = record_state.candidate_count
        workspace.masses[candidate_index] = mass * compute_proposed_density(
            context, slot, line_index, candidate_index, is_current and slot == record_state.slot
        )
        if workspace.masses[candidate_index] > 0.0:
            workspace.weights[candidate_index] = log_scale + workspace.slots[slot].log_rest
            candidate = workspace.candidates[candidate_index]
            candidate.line, candidate.slot, candidate.position = line_index, slot, position
            for offset in range(line.derived_start - line.start):
                workspace.candidate_dithers[candidate_index, offset] = workspace.proposed_dithers[offset]
            for term_index in range(line.start, line.stop):
                workspace.candidate_values[candidate_index, term_index - line.start] = workspace.cells[
                    layout.terms[term_index].field
                ].proposed
            record_state.candidate_count += 1


@jit_internal
def generate_candidates(context: KernelContext, line_index: int, with_slab: bool, includes_current: bool) -> bool:
    """Append the line's candidates to the workspace, with weights such that a weighted draw leaves pi invariant.

    The points are every atom, and M = SLAB_CANDIDATE_COUNT independent draws from the slab proposal g. If the current
    point is not an atom, it replaces one of the draws. Each other point gets uniform dithers, except where g draws one.
    Each point gives one candidate per slot, with noise classes drawn from a distribution s, and has the weight

        w = pi / (q(k) s(n))        at an atom,
        w = pi / (q(k) s(n) M g)    in the slab.

    A draw from g that is infeasible or an atom has weight 0. `compute_proposed_density` gives s. A slot whose
    `log_rest` is more than _MAX_SLOT_LOG_RATIO below the other's gets no candidates. If it is the current slot, and
    `includes_current` is True, the move does not apply.

    This is conditional importance sampling [1]_. The atoms, g and s depend on the line and the cells off it, but not on
    the current position. So the joint density of the current state and all the draws is w(current) times a function
    that is symmetric in the candidates, and a draw in proportion to w is a Gibbs step on which candidate is current.

    On a categorical field's line, every category is an atom. While `penalty` is positive, the factor
    exp(-penalty * violations) replaces the indicator of feasibility.

    Parameters
    ----------
    with_slab : bool
        If False, only atoms are candidates, and the move applies only when the current point is one of several atoms.
    includes_current : bool
        False if the current point is only an intermediate state of a compound move; all M points are then drawn.

    Returns
    -------
    bool
        False if the move does not apply, in which case nothing is appended.

    References
    ----------
    .. [1] Andrieu, C., Doucet, A. and Holenstein, R. (2010). Particle Markov chain Monte Carlo methods. Journal of the
       Royal Statistical Society B 72, 269-342.
    """
    layout, workspace = context.layout, context.workspace
    record_state, line = workspace.record_state[0], layout.lines[line_index]
    if layout.fields[layout.terms[line.start].field].category_count:
        generate_category_candidates(context, line_index)
        return True
    current_position = parameterize_line(context, line_index)
    lower, upper = (
        (-MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
        if record_state.penalty
        else compute_feasible_interval(context, line_index)
    )
    atom_count = find_atoms(context, line_index, lower, upper)
    on_atom = is_atom(context, atom_count, current_position)
    usable = lower <= (current_position if includes_current else upper) <= upper and (
        with_slab or (on_atom and atom_count > 1)
    )
    if usable:
        _condition_slots(context, line_index)
        usable = not includes_current or workspace.slots[record_state.slot].proposal_weight > 0.0
    if not usable:
        reset_line(context, line_index)
        return False
    set_line_position(context, line_index, current_position)
    independent, computed, error_count, log_weight = compute_line_log_terms(context, line_index)
    rest_independent = record_state.log_independent - independent
    rest_computed = record_state.log_computed - computed
    rest_error_count = record_state.error_count - error_count
    rest_log_weight = record_state.log_weight - log_weight
    rest_terms = factor_out_maximum(rest_independent, rest_computed)
    lead_offset, reported_field = choose_proposal_fields(context, line_index)
    for point in range(atom_count + SLAB_CANDIDATE_COUNT * with_slab):
        is_current = includes_current and (
            workspace.atoms[point] == current_position if point < atom_count else point == atom_count and not on_atom
        )
        for offset in range(line.derived_start - line.start):
            cell = workspace.cells[layout.terms[line.start + offset].field]
            workspace.proposed_dithers[offset] = cell.dither if is_current else draw_uniform(workspace.rng_state) - 0.5
        if is_current:
            position = current_position
        elif point < atom_count:
            position = workspace.atoms[point]
        else:
            position = draw_slab_position(context, line_index, lead_offset, reported_field, lower, upper)
            if not lower <= position <= upper or is_atom(context, atom_count, position):
                continue
        set_line_position(context, line_index, position)
        violation_count = (
            count_line_violations(context, line_index) if line.needs_recheck or record_state.penalty else 0
        )
        if violation_count and not record_state.penalty:
            continue
        terms = compute_line_terms(context, line_index)
        log_scale, independent, computed = rest_terms
        if terms.log_independent or terms.log_computed:
            log_scale, independent, computed = factor_out_maximum(
                rest_independent + terms.log_independent, rest_computed + terms.log_computed
            )
        term_sum = independent * terms.independent + computed * terms.computed
        log_scale, mass = compute_scaled_likelihood(context, log_scale, term_sum, rest_error_count + terms.error_count)
        log_scale += rest_log_weight + terms.log_weight
        mass *= _compute_heaping_jacobian(context, line_index, is_current)
        if point >= atom_count:
            mass /= SLAB_CANDIDATE_COUNT * compute_slab_density(
                context, line_index, lead_offset, reported_field, lower, upper
            )
        _append_candidates(
            context, line_index, position, log_scale - violation_count * record_state.penalty, mass, is_current
        )
    reset_line(context, line_index)
    return True
