"""The entry point that samples groups under one draw of the parameters."""

import math
from typing import NamedTuple

from editrules.array_types import FloatArray, IntArray
from editrules.groups.kernels.joint_moves import change_reference, redraw_members, swap_values
from editrules.groups.kernels.lines import update_cell
from editrules.groups.kernels.repairs import exchange_error, search_feasible_state
from editrules.groups.kernels.structures import NONE, ROW_ERROR, Context, Groups
from editrules.groups.kernels.target import compute_log_joint, count_cells, load_group
from editrules.kernels.runtime.jit import INT_ZERO, jit_entry_point, jit_internal
from editrules.kernels.runtime.rng import seed_rng
from editrules.kernels.runtime.struct_reference import get_reference

# The bits of `Schedule.moves`.
CELL_MOVE, EXCHANGE_MOVE, REDRAW_MOVE, SWAP_MOVE, REFERENCE_MOVE = 1, 2, 4, 8, 16
ALL_MOVES = 31
# In a failing group, a cell at its reported value is updated at this multiple of its odds of error, within limits.
_RATE_FACTOR, _MIN_RATE, _MAX_RATE = 2.5, 0.06, 0.5


class Schedule(NamedTuple):
    seed: int
    restart_count: int  # of the search, for a group that is not yet feasible
    draw_count: int
    sweeps_per_draw: int
    moves: int = ALL_MOVES


class Outputs(NamedTuple):
    """Arrays with a row for each row of the groups. An empty one is not written."""

    draws: FloatArray  # (draw, row, field)
    error_probability: FloatArray  # (row, field): its mean over the sweeps is added
    absolute_error: FloatArray  # the same for |true - reported|


@jit_internal
def _accumulate_errors(context: Context, member: int, field: int, has_weights: bool) -> None:
    """Add a cell's error probability: the Rao-Blackwellised one if `has_weights`, and otherwise the indicator."""
    workspace = context.workspace
    state = workspace.state[0]
    for row in range(member, state["size"] if context.layout.fields[field]["is_group_level"] else member + 1):
        cell = workspace.cells[row, field]
        if has_weights and cell["reported"] == cell["anchor"]:
            cell["error_sum"] += state["error_weight"] / state["total_weight"]
            cell["distance_sum"] += state["distance_weight"] / state["total_weight"]
        elif not math.isnan(cell["reported"]):
            cell["error_sum"] += workspace.values[row, field] != cell["reported"]
            cell["distance_sum"] += abs(workspace.values[row, field] - cell["reported"])


@jit_internal
def _run_sweep(context: Context, moves: int, is_failing: bool) -> None:
    layout, workspace = context.layout, context.workspace
    state, free_count = workspace.state[0], 0
    if moves & EXCHANGE_MOVE:
        exchange_error(context)
    for field in layout.order:
        odds = context.model.error_odds[field, ROW_ERROR] * state["odds_scale"]
        rate = min(max(_RATE_FACTOR * odds, _MIN_RATE), _MAX_RATE) if is_failing else 1.0
        for member in range(count_cells(context, field)):
            is_free = not workspace.cells[member, field]["is_fixed"]
            free_count += is_free
            has_weights = is_free and moves & CELL_MOVE > 0 and update_cell(context, member, field, rate)
            _accumulate_errors(context, member, field, has_weights)
    if free_count < 2:
        return
    log_joint, size = compute_log_joint(context), state["size"]
    for position in range(size + (size > 1) if moves & REDRAW_MOVE else 0):
        start, stop = (position, position + 1) if position < size else (INT_ZERO, size)
        log_joint = redraw_members(context, start, stop, log_joint)
    for _ in range((size + 2) // 4 if moves & SWAP_MOVE else 0):
        log_joint = swap_values(context, log_joint)
    for _ in range((size + 2) // 4 if moves & REFERENCE_MOVE and layout.reference != NONE else 0):
        log_joint = change_reference(context, log_joint)


@jit_entry_point
def sweep_groups(arguments: Context, groups: Groups, indices: IntArray, schedule: Schedule, outputs: Outputs) -> None:
    """Advance the chains of the groups with these `indices`. One that is not yet feasible is first initialized."""
    context = get_reference(arguments)
    workspace, field_count = context.workspace, len(context.layout.fields)
    for group in indices:
        start, size = groups.offsets[group], groups.offsets[group + 1] - groups.offsets[group]
        seed_rng(workspace.rng, schedule.seed, groups.streams[group])
        load_group(context, groups, group)
        if not groups.is_feasible[group] and not search_feasible_state(context, schedule.restart_count):
            continue
        groups.is_feasible[group] = True
        for draw in range(schedule.draw_count):
            for _ in range(schedule.sweeps_per_draw):
                _run_sweep(context, schedule.moves, groups.odds_scale[group] == 1.0)
            for member in range(size if len(outputs.draws) else 0):
                for field in range(field_count):
                    outputs.draws[draw, start + member, field] = workspace.values[member, field]
        sweep_count = schedule.draw_count * schedule.sweeps_per_draw
        for member in range(size):
            for field in range(field_count):
                groups.values[start + member, field] = workspace.values[member, field]
                if len(outputs.error_probability):
                    cell = workspace.cells[member, field]
                    outputs.error_probability[start + member, field] += cell["error_sum"] / sweep_count
                    outputs.absolute_error[start + member, field] += cell["distance_sum"] / sweep_count
