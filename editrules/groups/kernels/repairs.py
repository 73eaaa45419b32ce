"""Moves that choose among the single-cell repairs of an infeasible state: the exchange of errors, and the search."""

import math

from editrules.groups.kernels.candidates import PROPOSAL_SLOT, begin_selection, offer_line
from editrules.groups.kernels.constraints import list_violations, set_value, solve_derived_fields
from editrules.groups.kernels.density import (
    draw_conditional,
    find_reference,
    get_member_at,
    has_density,
    prepare_conditional,
    refresh_feature,
    refresh_order,
)
from editrules.groups.kernels.lines import start_line
from editrules.groups.kernels.structures import IN_ANY, IN_MEMBER, IN_REFERENCE, NONE, Context
from editrules.groups.kernels.target import begin_move, compute_move_log_joint, count_cells
from editrules.kernels.runtime.jit import FALSE, INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_integer, draw_uniform

_EXCHANGE_DRAWS, _SEARCH_DRAWS = INT_ZERO + 14, INT_ZERO + 6
_RANDOM_REPAIR_PROBABILITY = 0.2  # the search considers one random cell, which leads it out of a cycle


@jit_internal
def assign_cell(context: Context, member: int, field: int, value: float) -> None:
    """Set a cell, with all that depends on it."""
    set_value(context, member, field, value)
    refresh_feature(context, member, field)
    if context.layout.fields[field]["affects_order"]:
        refresh_order(context, find_reference(context))


@jit_internal
def is_in_error(context: Context, member: int, field: int) -> bool:
    anchor = context.workspace.cells[member, field]["anchor"]
    return bool(context.workspace.values[member, field] != anchor and not math.isnan(anchor))


@jit_internal
def _can_repair(context: Context, member: int, field: int, start: int, stop: int) -> bool:
    """Return True if each of `violations[start:stop]` depends on the cell."""
    workspace = context.workspace
    if workspace.cells[member, field]["is_fixed"]:
        return False
    is_group_level = context.layout.fields[field]["is_group_level"]
    for index in range(start, stop):
        flags = context.layout.relevance[workspace.violations[index, 1], field]
        mask = IN_ANY
        mask |= IN_MEMBER if is_group_level or member == workspace.violations[index, 0] else 0
        mask |= IN_REFERENCE if is_group_level or member == workspace.state[0]["reference"] else 0
        if not flags & mask:
            return False
    return True


@jit_internal
def _offer_cell(context: Context, member: int, field: int, current_value: float, draw_count: int) -> None:
    """Offer the values of a cell, with weights relative to the present state."""
    start_line(context, member, field)
    begin_move(context, FALSE)
    current = current_value - context.workspace.values[member, field]
    offer_line(context, current, draw_count, -compute_move_log_joint(context))


@jit_internal
def exchange_error(context: Context) -> None:
    """Restore a random erroneous cell, and draw among all changes of one reported cell that repair the result.

    Each candidate has the same number of errors and leads to the same restored state, so this is a Gibbs step.
    """
    workspace, error_count, wrong_member, wrong_field = context.workspace, 0, INT_ZERO, INT_ZERO
    state = workspace.state[0]
    for field in range(len(context.layout.fields)):
        for member in range(count_cells(context, field)):
            if is_in_error(context, member, field):
                error_count += 1
                if draw_integer(workspace.rng, error_count) == 0:
                    wrong_member, wrong_field = member, field
    if error_count == 0:
        return
    wrong_value = workspace.values[wrong_member, wrong_field]
    assign_cell(context, wrong_member, wrong_field, workspace.cells[wrong_member, wrong_field]["anchor"])
    violation_count = list_violations(context)
    begin_selection(context)
    for field in range(len(context.layout.fields) if violation_count else 0):
        for member in range(count_cells(context, field)):
            is_reported = workspace.values[member, field] == workspace.cells[member, field]["anchor"]
            if is_reported and _can_repair(context, member, field, INT_ZERO, violation_count):
                is_current = member == wrong_member and field == wrong_field
                _offer_cell(context, member, field, wrong_value if is_current else math.nan, _EXCHANGE_DRAWS)
    state["violation_count"] = 0
    if state["chosen_field"] == NONE:
        assign_cell(context, wrong_member, wrong_field, wrong_value)
    else:
        assign_cell(context, state["chosen_member"], state["chosen_field"], state["chosen_value"])


@jit_internal
def _restart_search(context: Context) -> None:
    """Set the reported cells to their values, and draw the missing ones in the model's order."""
    layout, workspace = context.layout, context.workspace
    state = workspace.state[0]
    for field in range(len(layout.fields)):
        for member in range(count_cells(context, field)):
            if not math.isnan(workspace.cells[member, field]["anchor"]):
                assign_cell(context, member, field, workspace.cells[member, field]["anchor"])
    reference = state["reference"]
    for position in range(state["size"]):
        member = get_member_at(reference, position)
        for field in layout.order:
            if math.isnan(workspace.cells[member, field]["anchor"]) and has_density(context, member, field):
                prepare_conditional(context, PROPOSAL_SLOT, member, field)
                value = draw_conditional(context, PROPOSAL_SLOT, field)
                if not math.isnan(value):
                    assign_cell(context, member, field, value)
    solve_derived_fields(context)
    for field in range(len(layout.fields)):
        for member in range(0 if layout.fields[field]["definition"] == NONE else count_cells(context, field)):
            anchor = workspace.cells[member, field]["anchor"]
            assign_cell(context, member, field, workspace.values[member, field] if math.isnan(anchor) else anchor)


@jit_internal
def search_feasible_state(context: Context, restart_count: int) -> bool:
    """Look for a state that satisfies the rules, and return True if the workspace holds one.

    As in WalkSAT, each step picks a violated clause and changes one of its cells. The change is drawn in proportion to
    the posterior, with a penalty on each violation.
    """
    workspace = context.workspace
    state, violation_count = workspace.state[0], 1
    for _ in range(restart_count):
        _restart_search(context)
        state["is_searching"] = True
        violation_count = list_violations(context)
        for _ in range(10 + 4 * violation_count if violation_count else 0):
            violation = draw_integer(workspace.rng, violation_count)
            is_random, cell_count = draw_uniform(workspace.rng) < _RANDOM_REPAIR_PROBABILITY, 0
            begin_selection(context)
            for field in range(len(context.layout.fields)):
                for member in range(count_cells(context, field)):
                    if _can_repair(context, member, field, violation, violation + 1):
                        cell_count += 1
                        if is_random and draw_integer(workspace.rng, cell_count):
                            continue
                        if is_random:
                            begin_selection(context)
                        _offer_cell(context, member, field, math.nan, _SEARCH_DRAWS)
            if cell_count == 0:
                break
            if state["chosen_field"] != NONE:
                assign_cell(context, state["chosen_member"], state["chosen_field"], state["chosen_value"])
            violation_count = list_violations(context)
            if violation_count == 0:
                break
        state["is_searching"], state["violation_count"] = False, 0
        if violation_count == 0:
            break
    return violation_count == 0
