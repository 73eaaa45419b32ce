"""Exact minimum-change error localisation in groups, each treated as one long record."""

from collections.abc import Callable, Sequence

import numpy as np

from editrules.array_types import BoolArray, IntArray
from editrules.rules.check import Values
from editrules.rules.groups.expansion import expand_system, flatten_groups
from editrules.rules.groups.grouping import Grouping
from editrules.rules.groups.system import GroupSystem
from editrules.rules.minimum_change import locate


def locate_in_groups(
    system: GroupSystem,
    shared_fields: Sequence[int],
    grouping: Grouping,
    groups: IntArray,
    units: Values,
    weights: Values,
    report_progress: Callable[[float], None],
) -> tuple[BoolArray, BoolArray]:
    """Return the flagged cells of the batch, and for each record whether its group has a solution.

    Parameters
    ----------
    system, shared_fields
        The rules, and the group-level fields. Changing such a field in all members costs its weight once.
    grouping, groups
        The batch's groups, and the indices of those to solve.
    units, weights : ndarray of shape (record_count, field_count)
        As for `locate`.
    report_progress
        Takes the completed fraction.
    """
    flagged, solved, done_count = np.zeros(units.shape, bool), np.ones(len(units), bool), 0
    for size in np.unique(grouping.sizes[groups]).tolist():
        rows = grouping.select_groups(groups[grouping.sizes[groups] == size])[0].reshape(-1, size)
        expanded, cell_weights = expand_system(system, size, None, shared_fields), weights[rows]
        reported_counts = (~np.isnan(units[rows][..., shared_fields])).sum(1, keepdims=True)
        cell_weights[..., shared_fields] /= np.maximum(reported_counts, 1)
        localisation = locate(
            expanded,
            flatten_groups(units[rows], expanded),
            flatten_groups(cell_weights, expanded, 1),
            progress=lambda done, total, start=done_count: report_progress((start + done) / len(groups)),  # type: ignore[misc]
        )
        flagged[rows] = localisation.flagged[:, : size * units.shape[1]].reshape(*rows.shape, -1)
        solved[rows], done_count = localisation.solved[:, None], done_count + len(rows)
    return flagged, solved
