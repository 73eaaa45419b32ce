"""Metropolis-Hastings moves of several cells: redrawing members, swapping values, and changing the reference member."""

import math

from editrules.groups.kernels.candidates import PROPOSAL_SLOT
from editrules.groups.kernels.constraints import is_group_feasible, set_value, solve_derived_fields
from editrules.groups.kernels.density import (
    compute_conditional_pmf,
    draw_conditional,
    find_reference,
    get_member_at,
    has_density,
    prepare_conditional,
    refresh_feature,
    refresh_order,
)
from editrules.groups.kernels.structures import NONE, ROW_ERROR, Context
from editrules.groups.kernels.target import compute_log_joint, refresh_group
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_integer, draw_uniform

_MIN_KEEP_PROBABILITY, _MAX_KEEP_PROBABILITY = 0.05, 0.995


@jit_internal
def _save_values(context: Context) -> None:
    workspace = context.workspace
    for member in range(workspace.state[0]["size"]):
        for field in range(len(context.layout.fields)):
            workspace.cells[member, field]["saved"] = workspace.values[member, field]


@jit_internal
def _accept_or_restore(context: Context, log_threshold: float) -> float:
    """Keep the proposed state with probability p / exp(`log_threshold`), or else restore the saved one.

    Return the new log posterior, or NaN if the proposal is rejected.
    """
    workspace = context.workspace
    if log_threshold < math.inf:
        solve_derived_fields(context)
        if is_group_feasible(context):
            refresh_order(context, find_reference(context))
            log_joint = compute_log_joint(context)
            if math.log(draw_uniform(workspace.rng)) < log_joint - log_threshold:
                return log_joint
    for member in range(workspace.state[0]["size"]):
        for field in range(len(context.layout.fields)):
            workspace.values[member, field] = workspace.cells[member, field]["saved"]
    refresh_group(context)
    return math.nan


@jit_internal
def _propose_cell(context: Context, member: int, field: int, is_drawn: bool) -> float:
    """Return the proposal probability of a cell's value given its parents, after drawing it if `is_drawn`.

    The proposal keeps a reported value with roughly its posterior probability given the parents alone.
    """
    workspace, column = context.workspace, context.encoding.columns[field]
    anchor, keep_probability = workspace.cells[member, field]["anchor"], 0.0
    prepare_conditional(context, PROPOSAL_SLOT, member, field)
    if not math.isnan(anchor):
        density = compute_conditional_pmf(context, PROPOSAL_SLOT, field, anchor)
        odds = context.model.error_odds[field, ROW_ERROR] * workspace.state[0]["odds_scale"]
        error_mass = odds / (column["upper"] - column["lower"] + 1.0)
        keep_probability = min(max(density / (density + error_mass), _MIN_KEEP_PROBABILITY), _MAX_KEEP_PROBABILITY)
    value = workspace.values[member, field]
    if is_drawn:
        is_kept = draw_uniform(workspace.rng) < keep_probability
        value = anchor if is_kept else draw_conditional(context, PROPOSAL_SLOT, field)
        if math.isnan(value):
            return 0.0
        if value != workspace.values[member, field]:
            set_value(context, member, field, value)
            refresh_feature(context, member, field)
            if context.layout.fields[field]["affects_order"]:
                refresh_order(context, workspace.state[0]["reference"])
    density = compute_conditional_pmf(context, PROPOSAL_SLOT, field, value)
    return float(keep_probability * (value == anchor) + (1.0 - keep_probability) * density)


@jit_internal
def redraw_members(context: Context, start: int, stop: int, log_joint: float) -> float:
    """Propose new values for the members at the positions from `start` to `stop`, in the model's order.

    This changes a filter together with the fields that depend on it. Half of the moves leave out the fields of
    equalities. `log_joint` is the current log posterior, and the new one is returned.
    """
    layout, workspace = context.layout, context.workspace
    reference, log_ratio = workspace.state[0]["reference"], 0.0
    includes_equalities, has_changed = draw_uniform(workspace.rng) < 0.5, False
    _save_values(context)
    for stage in range(2):  # the probability of the reverse proposal, then the proposal
        for position in range(start, stop):
            member = get_member_at(reference, position)
            for field in layout.order:
                entry = layout.fields[field]
                if (
                    workspace.cells[member, field]["is_fixed"]
                    or not has_density(context, member, field)
                    or (entry["selects_reference"] and position == 0)
                    or (entry["equality_stop"] > entry["equality_start"] and not includes_equalities)
                ):
                    continue
                log_probability = math.log(_propose_cell(context, member, field, stage == 1))
                log_ratio += log_probability if stage else -log_probability
                has_changed |= workspace.values[member, field] != workspace.cells[member, field]["saved"]
    if not has_changed:
        return log_joint
    is_valid = math.isfinite(log_ratio) and find_reference(context) == reference
    result = _accept_or_restore(context, log_joint + log_ratio if is_valid else math.inf)
    return log_joint if math.isnan(result) else result


@jit_internal
def _swap_cells(context: Context, first: int, second: int, field: int) -> None:
    first_value, second_value = context.workspace.values[first, field], context.workspace.values[second, field]
    for member, value in (first, second_value), (second, first_value):
        set_value(context, member, field, value)
        refresh_feature(context, member, field)


@jit_internal
def swap_values(context: Context, log_joint: float) -> float:
    """Propose to swap the values of two random members in a random field. The proposal is symmetric."""
    workspace = context.workspace
    size, field = workspace.state[0]["size"], draw_integer(workspace.rng, len(context.layout.fields))
    first = draw_integer(workspace.rng, size)
    second = (first + 1 + draw_integer(workspace.rng, size - 1)) % size
    if (
        workspace.values[first, field] == workspace.values[second, field]
        or workspace.cells[first, field]["is_fixed"]
        or workspace.cells[second, field]["is_fixed"]
        or context.layout.fields[field]["definition"] != NONE
    ):
        return log_joint
    _save_values(context)
    _swap_cells(context, first, second, field)
    result = _accept_or_restore(context, log_joint)
    return log_joint if math.isnan(result) else result


@jit_internal
def change_reference(context: Context, log_joint: float) -> float:
    """Propose a random other member as the reference member.

    The two swap the fields that select the reference. In half of the moves, the former reference member then gets
    uniformly drawn categories in them. The proposal is symmetric if the other member does become the reference.
    """
    layout, workspace = context.layout, context.workspace
    state = workspace.state[0]
    reference = state["reference"]
    other = get_member_at(reference, 1 + draw_integer(workspace.rng, state["size"] - 1))
    is_redrawn = draw_uniform(workspace.rng) < 0.5
    _save_values(context)
    for field in range(len(layout.fields)):
        entry = layout.fields[field]
        if entry["selects_reference"] and not entry["is_group_level"]:
            _swap_cells(context, reference, other, field)
            if is_redrawn and entry["category_count"]:
                set_value(context, reference, field, float(draw_integer(workspace.rng, entry["category_count"])))
                refresh_feature(context, reference, field)
    result = _accept_or_restore(context, log_joint if find_reference(context) == other else math.inf)
    return log_joint if math.isnan(result) else result
