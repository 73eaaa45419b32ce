"""Candidates for the cells of a move, and the selection of one in proportion to its weight.

The values of a pivot cell are split into atoms, which are enumerated, and a slab. K slab values are drawn from a
proposal q, and have weight p / (K q). If the current value is in the slab, it is one of the K. This is conditional
importance sampling (Andrieu, Doucet and Holenstein, 2010), which leaves p invariant provided that neither the atoms
nor q depend on the current position. Both are therefore computed at a canonical position of the line.
"""

import math

from editrules.error_mechanisms import INVERSE_ERROR_PROPOSAL_WEIGHTS
from editrules.groups.kernels.constraints import solve_equality
from editrules.groups.kernels.density import compute_conditional_pmf, draw_conditional, prepare_conditional
from editrules.groups.kernels.likelihood import compute_uniform_pmf, draw_uniform_value
from editrules.groups.kernels.structures import MAX_ATOMS, NONE, Context
from editrules.groups.kernels.target import evaluate_position, refresh_line_features, set_position
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_uniform
from editrules.kernels.target.cell_errors import compute_error_pmf, draw_reported_value

PROPOSAL_SLOT = INT_ZERO + 1
_MAX_ENUMERATED_VALUES = 24  # of a missing cell
_UNIFORM_PROPOSAL_WEIGHT, _INVERSE_PROPOSAL_WEIGHT = 0.1, 0.4  # the rest is the cell's conditional distribution


@jit_internal
def begin_selection(context: Context) -> None:
    state = context.workspace.state[0]
    state["log_anchor_factor"] = 0.0
    state["log_scale"], state["chosen_field"] = -math.inf, NONE
    state["total_weight"] = state["error_weight"] = state["distance_weight"] = 0.0


@jit_internal
def _evaluate_candidate(context: Context, position: float) -> float:
    is_excluded = context.workspace.state[0]["is_searching"] and position == 0.0
    return -math.inf if is_excluded else evaluate_position(context, position)


@jit_internal
def _offer_candidate(context: Context, position: float, log_weight: float) -> None:
    """Make `position` the chosen one with probability weight / total weight so far."""
    workspace = context.workspace
    state, pivot = workspace.state[0], workspace.line[0]
    value, anchor = (
        pivot["start"] + position * pivot["step"],
        workspace.cells[pivot["member"], pivot["field"]]["anchor"],
    )
    if not log_weight > -math.inf:
        return
    log_weight += state["log_anchor_factor"] if value == anchor else 0.0
    if log_weight > state["log_scale"]:
        factor, state["log_scale"] = math.exp(state["log_scale"] - log_weight), log_weight
        state["total_weight"] *= factor
        state["error_weight"] *= factor
        state["distance_weight"] *= factor
    weight = math.exp(log_weight - state["log_scale"])
    state["total_weight"] += weight
    if value != anchor:
        state["error_weight"] += weight
        state["distance_weight"] += weight * abs(value - anchor)
    if draw_uniform(workspace.rng) * state["total_weight"] <= weight:
        state["chosen_member"], state["chosen_field"], state["chosen_value"] = pivot["member"], pivot["field"], value


@jit_internal
def _is_atom(context: Context, atom_count: int, position: float) -> bool:
    for index in range(atom_count):  # noqa: SIM110, as numba has no generator expressions
        if context.workspace.atoms[index] == position:
            return True
    return False


@jit_internal
def _add_atom(context: Context, atom_count: int, cell_index: int, value: float) -> int:
    """Add the position at which cell `cell_index` of the line has `value`, if there is one. Return the new count."""
    cell = context.workspace.line[cell_index]
    position = (value - cell["start"]) / cell["step"]
    if not abs(position) < 2.0**53 or position != math.floor(position) or _is_atom(context, atom_count, position):
        return atom_count
    context.workspace.atoms[atom_count] = position
    return atom_count + 1


@jit_internal
def _list_atoms(context: Context) -> int:
    """Write to `atoms` the positions of reported values, zeros, frequent values and the solutions of equalities."""
    layout, workspace, count = context.layout, context.workspace, INT_ZERO
    member, field = workspace.line[0]["member"], workspace.line[0]["field"]
    entry, cell_count = layout.fields[field], workspace.state[0]["cell_count"]
    for index in range(cell_count):
        cell = workspace.line[index]
        count = _add_atom(context, count, index, workspace.cells[cell["member"], cell["field"]]["anchor"])
        if entry["category_count"] == 0:
            count = _add_atom(context, count, index, 0.0)
    for index in range(MAX_ATOMS):
        count = _add_atom(context, count, INT_ZERO, context.encoding.atoms[field, index])
    for index in range(entry["equality_start"], entry["equality_stop"] if cell_count == 1 else 0):
        literal = layout.equalities[layout.adjacency[index]]["literal"]
        count = _add_atom(context, count, INT_ZERO, solve_equality(context, literal, member, field))
    return count


@jit_internal
def _get_proposal_weights(context: Context, field: int, anchor: float) -> tuple[float, float]:
    """Return the weights of the uniform proposal, and of the one that applies an error to the reported value."""
    entry = context.layout.fields[field]
    inverse = 0.0 if math.isnan(anchor) or entry["category_count"] else _INVERSE_PROPOSAL_WEIGHT
    return (_UNIFORM_PROPOSAL_WEIGHT if entry["definition"] == NONE else 1.0 - inverse), inverse


@jit_internal
def _draw_proposal(context: Context, field: int, anchor: float) -> float:
    rng, category_count = context.workspace.rng, context.layout.fields[field]["category_count"]
    uniform, inverse = _get_proposal_weights(context, field, anchor)
    level = draw_uniform(rng)
    if level < inverse:
        value = draw_reported_value(rng, draw_categorical(rng, INVERSE_ERROR_PROPOSAL_WEIGHTS), anchor)
        return math.nan if value == anchor else value
    if level >= inverse + uniform:
        return draw_conditional(context, PROPOSAL_SLOT, field)
    return float(draw_integer(rng, category_count)) if category_count else draw_uniform_value(context, field, FALSE)


@jit_internal
def _compute_proposal_pmf(context: Context, field: int, anchor: float, value: float) -> float:
    entry = context.layout.fields[field]
    uniform, inverse = _get_proposal_weights(context, field, anchor)
    mass = uniform * (
        1.0 / entry["category_count"] if entry["category_count"] else compute_uniform_pmf(context, field, value, FALSE)
    )
    if inverse > 0.0 and value != anchor:
        mass += inverse * compute_error_pmf(INVERSE_ERROR_PROPOSAL_WEIGHTS, value, anchor)
    if entry["definition"] == NONE:
        mass += (1.0 - uniform - inverse) * compute_conditional_pmf(context, PROPOSAL_SLOT, field, value)
    return float(max(mass, 1e-200))


@jit_internal
def offer_line(context: Context, current: float, draw_count: int, log_offset: float) -> None:
    """Offer the candidates of the move that `begin_move` started, and return to its start.

    Parameters
    ----------
    current
        The position of the chain's state, or NaN if it is not on this line.
    draw_count
        K, the number of slab values.
    log_offset
        Is added to each log weight.
    """
    workspace = context.workspace
    state, pivot = workspace.state[0], workspace.line[0]
    member, field, step = pivot["member"], pivot["field"], pivot["step"]
    entry, anchor = context.layout.fields[field], workspace.cells[member, field]["anchor"]
    max_value_count = _MAX_ENUMERATED_VALUES if math.isnan(anchor) else 2 * draw_count
    if state["cell_count"] == 1 and entry["upper"] - entry["lower"] < max_value_count:
        for index in range(int(entry["upper"] - entry["lower"]) + 1):
            position = entry["lower"] + index - pivot["start"]
            _offer_candidate(context, position, _evaluate_candidate(context, position) + log_offset)
    else:
        set_position(context, math.floor(((0.0 if math.isnan(anchor) else anchor) - pivot["start"]) / step))
        refresh_line_features(context)
        atom_count = _list_atoms(context)
        if entry["definition"] == NONE:
            prepare_conditional(
                context, PROPOSAL_SLOT, state["reference"] if entry["is_group_level"] else member, field
            )
        for index in range(atom_count):
            _offer_candidate(
                context, workspace.atoms[index], _evaluate_candidate(context, workspace.atoms[index]) + log_offset
            )
        has_slab = state["cell_count"] > 1 or not entry["is_pinned"] or state["is_searching"]
        is_current_in_slab = not math.isnan(current) and not _is_atom(context, atom_count, current)
        for index in range(draw_count if has_slab else int(is_current_in_slab)):
            # A position stands for `step` consecutive values of the pivot. Which of them is an auxiliary variable.
            if index == 0 and is_current_in_slab:
                value = pivot["start"] + current * step + draw_integer(workspace.rng, int(step))
            else:
                value = _draw_proposal(context, field, anchor)
            if abs(value) < 2.0**53:
                position = float(math.floor((value - pivot["start"]) / step))
                log_weight = (
                    -math.inf if _is_atom(context, atom_count, position) else _evaluate_candidate(context, position)
                )
                if has_slab and log_weight > -math.inf:
                    log_weight -= math.log(draw_count * step * _compute_proposal_pmf(context, field, anchor, value))
                _offer_candidate(context, position, log_weight + log_offset)
    set_position(context, 0.0)
    refresh_line_features(context)
