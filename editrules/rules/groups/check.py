"""Three-valued evaluation of the clauses that read aggregates."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import IntArray
from editrules.rules.check import FAIL, MAX_MAGNITUDE, PASS, UNDECIDED, CheckResults, Values
from editrules.rules.grid import Grid
from editrules.rules.grid_records import GridRecords
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping
from editrules.rules.groups.system import (
    COUNT_KINDS,
    ExtendedGrid,
    GroupSystem,
    SelectionGrid,
    build_group_system,
    list_aggregates,
)
from editrules.rules.ruleset import Aggregate, Rule, RuleSet


class _ExtendedRecords(GridRecords):
    """Records whose `units` hold every field of `grid`, aggregates included."""

    def __init__(self, grid: Grid, units: Values) -> None:
        self.grid, self.units = grid, units
        self._read_only_units = np.empty((len(units), 0))

    def check_all(self, rules: Sequence[Rule]) -> CheckResults:
        return self.check_rules(rules, None, np.arange(len(self.units)))

    def _read_exact_units(self, cells: Values, rows: NDArray[np.intp], field: int, record: int) -> int:
        return int(np.clip(cells[field, record], -MAX_MAGNITUDE, MAX_MAGNITUDE))


def _compute_bounds(kind: str, selection: CheckResults, values: Values, grouping: Grouping) -> tuple[Values, Values]:
    """Return each group's lower and upper bound of an aggregate. Only a count has bounds that differ or are not NaN."""
    is_selected, is_undecided = selection == PASS, selection == UNDECIDED
    if kind == "differing":
        # Relative to the first reported value. The count is 0 only if all values are equal, whichever is first.
        positions = np.where(np.isnan(values), len(values), np.arange(len(values)))
        first_values = np.append(values, np.nan)[grouping.reduce_records(np.minimum, positions)]
        is_undecided = np.isnan(values) & (grouping.sizes > 1)[grouping.labels]
        is_selected = (values != first_values[grouping.labels]) & ~np.isnan(values)
    count = grouping.reduce_records(np.add, is_selected.astype(float))
    undecided_count = grouping.reduce_records(np.add, is_undecided.astype(float))
    if kind in COUNT_KINDS:
        return count, count + undecided_count
    if kind in ("max", "min"):
        value = grouping.reduce_records(np.maximum if kind == "max" else np.minimum, values)
    else:
        value = grouping.reduce_records(np.add, np.where(is_selected, values, 0))
    # If another member turns out to be selected too, the clauses that read a member do not apply.
    value[(count != 1) if kind == "member" else (undecided_count > 0)] = np.nan
    return value, value


class GroupChecker:
    """Checks the group clauses of `ruleset`.

    Parameters
    ----------
    grouping
        The groups of the batch.
    ruleset
        The rules.
    grid, field_count
        The batch's grid, and its number of edited fields.
    """

    def __init__(self, grouping: Grouping, ruleset: RuleSet, grid: Grid, field_count: int) -> None:
        self.grouping = grouping
        self._ruleset, self._grid, self._field_count = ruleset, grid, field_count
        self._aggregates = list_aggregates(ruleset.rules)
        self._selections = [Rule("", "", aggregate.selected, ()) for aggregate in self._aggregates]
        self._group_rules = {
            rule.name: Rule("", "", rule.group.clauses, ()) for rule in ruleset.rules if rule.group is not None
        }
        self._extended_grids: dict[Grid, tuple[Grid, Grid]] = {}

    @cached_property
    def system(self) -> GroupSystem:
        return build_group_system(self._grid, self._ruleset.hard, self._field_count)

    def restrict_results(
        self,
        results: CheckResults,
        records: GridRecords,
        rules: Sequence[Rule],
        units: Values | None,
        rows: IntArray | None,
        grouping: Grouping | None = None,
    ) -> CheckResults:
        """Return `results`, those of the record-level clauses of `rules`, joined with those of the group clauses.

        `units` and `rows` are as for `Batch.check_hard_rules`, and `rows` must hold whole groups. By default the rows
        are grouped as in the batch; pass `grouping` to check several copies of a group.
        """
        indices = [index for index, rule in enumerate(rules) if rule.group is not None]
        if not indices or not len(results):
            return results
        if grouping is None:
            grouping = self.grouping if rows is None else Grouping.from_labels(self.grouping.labels[rows])
        if records.grid not in self._extended_grids:
            arguments = records.grid, self._aggregates
            self._extended_grids[records.grid] = ExtendedGrid(*arguments), SelectionGrid(*arguments)
        (grid, selection_grid), cells = self._extended_grids[records.grid], records.get_all_units(units, rows)
        extended = _ExtendedRecords(grid, np.hstack([cells, np.full((len(cells), len(self._aggregates)), np.nan)]))
        used_names = {aggregate.name for aggregate in list_aggregates(rules)}
        count_bounds = {}
        for aggregate, selection in zip(self._aggregates, self._selections, strict=True):
            if aggregate.name in used_names:
                lower, upper = self._evaluate_aggregate(
                    aggregate, selection, _ExtendedRecords(selection_grid, extended.units), grouping
                )
                extended.units[:, grid.index[aggregate.name]] = np.where(lower == upper, lower, np.nan)
                if (lower < upper).any():
                    count_bounds[grid.index[aggregate.name]] = lower, upper
        group_rules = [self._group_rules[rules[index].name] for index in indices]
        group_results = extended.check_all(group_rules)
        for column, bounds in count_bounds.items():
            _decide_by_bounds(group_results, group_rules, extended, column, *bounds)
        results = results.copy()
        results[:, indices] = np.minimum(results[:, indices], group_results)
        return results

    def _evaluate_aggregate(
        self, aggregate: Aggregate, selection: Rule, records: _ExtendedRecords, grouping: Grouping
    ) -> tuple[Values, Values]:
        values = records.units[:, records.grid.index[aggregate.field] if aggregate.field else 0]
        lower, upper = _compute_bounds(aggregate.kind, records.check_all([selection])[:, 0], values, grouping)
        return lower[grouping.labels], upper[grouping.labels]


def _decide_by_bounds(
    results: CheckResults, rules: Sequence[Rule], records: _ExtendedRecords, column: int, lower: Values, upper: Values
) -> None:
    """Decide, in place, the `results` that are the same for every value of the count in `column`.

    Two heads fail `count(relation == "head") == 1` although a third member's relation is missing.
    """
    width = upper - lower
    rows = np.flatnonzero((width > 0) & (width <= MAX_GROUP_SIZE) & (results == UNDECIDED).any(1))
    worst, best = (np.full((len(rows), len(rules)), result, np.int8) for result in (PASS, FAIL))
    for increment in range(int(width[rows].max(initial=-1)) + 1):
        is_open = width[rows] >= increment
        units = records.units[rows[is_open]]
        units[:, column] = lower[rows[is_open]] + increment
        outcome = _ExtendedRecords(records.grid, units).check_all(rules)
        worst[is_open], best[is_open] = np.minimum(worst[is_open], outcome), np.maximum(best[is_open], outcome)
    results[rows] = np.where((worst == best) & (results[rows] == UNDECIDED), worst, results[rows])
