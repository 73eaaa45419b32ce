"""Feasible starting states, and the decision which groups can be completed as reported."""

from contextlib import suppress

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.groups.kernels.structures import Context, Groups
from editrules.groups.kernels.sweep import ALL_MOVES, Outputs, Schedule, sweep_groups
from editrules.groups.specification import GroupSpecification
from editrules.rules.lp import SearchLimitError
from editrules.seeds import derive_seed

_RESTARTS, _PILOT_SWEEPS = 6, 12
NO_OUTPUTS = Outputs(np.zeros((0, 0, 0)), np.zeros((0, 0)), np.zeros((0, 0)))


def run_sweeps(
    context: Context,
    groups: Groups,
    is_selected: BoolArray,
    seed: int,
    sweep_count: int,
    outputs: Outputs = NO_OUTPUTS,
    moves: int = ALL_MOVES,
) -> None:
    """Advance the selected groups by `sweep_count` sweeps for each draw in `outputs`, or in all if it has none."""
    if len(indices := np.flatnonzero(is_selected)):
        schedule = Schedule(seed, _RESTARTS, max(len(outputs.draws), 1), sweep_count, moves)
        sweep_groups(context, groups, indices, schedule, outputs)


def list_row_groups(groups: Groups) -> IntArray:
    return np.repeat(np.arange(len(groups.streams)), np.diff(groups.offsets))


def find_groups_with(groups: Groups, is_flagged: BoolArray) -> BoolArray:
    """Return, for each group, whether `is_flagged` (..., row, field) is true for any of its cells."""
    if not len(groups.streams):
        return np.zeros((*is_flagged.shape[:-2], 0), bool)
    return np.logical_or.reduceat(is_flagged.any(-1), groups.offsets[:-1], -1)


def find_errors(groups: Groups, values: FloatArray) -> BoolArray:
    return np.asarray((values != groups.reported) & ~np.isnan(groups.reported))


def copy_groups(groups: Groups) -> Groups:
    return groups._replace(
        values=groups.values.copy(), odds_scale=groups.odds_scale.copy(), is_feasible=groups.is_feasible.copy()
    )


def find_completable_groups(specification: GroupSpecification, context: Context, seed: int) -> BoolArray:
    """Return, for each group of the batch, whether the search finds that it can pass as reported."""
    indices = np.flatnonzero(specification.is_editable & ~specification.is_failing)
    groups, is_completable = specification.create_groups(indices)[0], np.zeros(len(specification.grouping), bool)
    groups.is_feasible[:] = ~find_groups_with(groups, np.isnan(groups.reported))
    run_sweeps(context, groups, ~groups.is_feasible, seed, 0)
    is_completable[indices] = groups.is_feasible
    return is_completable


def classify_groups(specification: GroupSpecification, context: Context, groups: Groups, seed: int) -> None:
    """Complete the groups that can pass as reported, and set the `odds_scale` of the others to 1.

    If the search finds no completion, a pilot run in which reported values may change gets a second chance to.
    """
    is_undecided = ~specification.is_failing[groups.streams]
    groups.is_feasible[:] = is_undecided & ~find_groups_with(groups, np.isnan(groups.reported))
    run_sweeps(context, groups, is_undecided & ~groups.is_feasible, derive_seed(seed, 0), 0)
    groups.odds_scale[:] = ~groups.is_feasible
    if (is_uncertain := is_undecided & ~groups.is_feasible).any():
        draws = np.full((_PILOT_SWEEPS, *groups.values.shape), np.nan)
        run_sweeps(context, groups, is_uncertain, derive_seed(seed, 1), 1, NO_OUTPUTS._replace(draws=draws))
        is_clean = ~find_groups_with(groups, find_errors(groups, draws)) & is_uncertain & groups.is_feasible
        for group in np.flatnonzero(is_clean.any(0)):
            rows = slice(*groups.offsets[group : group + 2])
            groups.values[rows], groups.odds_scale[group] = draws[is_clean[:, group].argmax(), rows], 0


def repair_by_solver(specification: GroupSpecification, groups: Groups) -> None:
    """Give each infeasible group a feasible state by linear programming, if it has one."""
    for group in np.flatnonzero(~groups.is_feasible):
        rows = slice(*groups.offsets[group : group + 2])
        reported = groups.reported[rows]
        costs = np.where(groups.locked[rows], np.inf, 1 / (1 + np.abs(np.nan_to_num(reported))))
        is_passing = not specification.is_failing[groups.streams[group]]
        with suppress(SearchLimitError):
            for cell_costs in [np.full(costs.shape, np.inf)] * is_passing + [costs]:
                repaired = specification.repairer.repair_group(reported, cell_costs)
                if repaired is not None:
                    groups.values[rows], groups.is_feasible[group] = repaired, True
                    groups.odds_scale[group] = cell_costs is costs
                    break
