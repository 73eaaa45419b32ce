"""A table bound to its rules: the fields, their grid, and the check of records."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from editrules.rules.check import PASS, CheckResults, Values
from editrules.rules.dense_check import DenseChecker
from editrules.rules.field_resolution import FieldResolution
from editrules.rules.grid_records import GridRecords
from editrules.rules.groups.check import GroupChecker
from editrules.rules.groups.grouping import Grouping, read_grouping
from editrules.rules.lp import find_conflict
from editrules.rules.options import RuleOptions
from editrules.rules.ruleset import Rule, RuleSet
from editrules.rules.solver.search import SearchLimitError
from editrules.rules.system import ConstraintSystem
from editrules.tables.table import Table

_MAX_REFINEMENTS = 9  # decimals added for one conflict before it is reported as infeasible


class Batch:
    """A table in grid units, with the constraint system of its hard rules.

    `units` has shape (record_count, len(system.fields)). It holds integer multiples of each numeric field's last
    decimal, category indices, and NaN for missing values. A non-integer value in an integer field has no grid point: it
    is NaN in `units` and True in `is_non_integer`, so it is imputed although it was reported. The same holds for
    an invalid date. `editrules.rules.sections` describes the value "not applicable".

    Parameters
    ----------
    table, ruleset
        The records and their rules.
    resolution
        The type and decimals of each field.
    template
        A batch with the same `ruleset` and `resolution`, whose compiled constraints are reused.
    """

    def __init__(
        self, table: Table, ruleset: RuleSet, resolution: FieldResolution, template: Batch | None = None
    ) -> None:
        """`like` is a batch with the same rules and layout, whose work on them is shared."""
        self.table = table
        self.ruleset = ruleset
        self.grid, field_count = resolution.build_grid(), len(resolution.edited)
        self._records = self._reported_records = GridRecords(table, self.grid, field_count)
        self.system: ConstraintSystem = (
            template.system if template else self.grid.build_system(ruleset.hard, field_count)
        )
        self._dense_checker: DenseChecker = (
            template._dense_checker if template else DenseChecker(self.grid, ruleset.hard, field_count)
        )
        self.group_column = resolution.group_column
        self.groups: GroupChecker | None = None  # `system` omits the clauses that compare a group's records
        if resolution.group_column is not None:
            self.groups = GroupChecker(read_grouping(table, resolution.group_column), ruleset, self.grid, field_count)
        self.units = self._records.units
        self.is_non_integer = np.zeros(self.units.shape, bool)
        self.has_fractions = any(table.get_numbers(column).decimals for column in resolution.integer_columns)
        if self.has_fractions:
            self._reported_records = GridRecords(table, resolution.build_grid(as_reported=True), field_count)
            for field in (resolution.edited.index(column) for column in resolution.integer_columns):
                step = 10.0 ** self._reported_records.grid.fields[field].decimals
                self.is_non_integer[:, field] = self._reported_records.units[:, field] % step > 0
            self.units[self.is_non_integer] = np.nan
        for field, is_invalid in self._records.invalid_dates.items():
            if field < field_count:
                self.is_non_integer[:, field] = is_invalid

    @property
    def soft_names(self) -> tuple[str, ...]:
        return tuple(rule.name for rule in self.ruleset.soft)

    @cached_property
    def check_results(self) -> CheckResults:
        """The results of the hard rules for the reported values."""
        return self.check_hard_rules()

    @cached_property
    def grid_check_results(self) -> CheckResults:
        """The results of the hard rules, with non-integer values of integer fields treated as missing."""
        return self.check_hard_rules(self.units) if self.has_fractions else self.check_results

    @cached_property
    def has_passing_record(self) -> bool:
        """True if some record passes all hard rules, which proves feasibility without an LP."""
        return bool((self.grid_check_results == PASS).all(axis=1).any())

    def check_hard_rules(
        self, units: Values | None = None, rows: NDArray[np.intp] | None = None, grouping: Grouping | None = None
    ) -> CheckResults:
        """Return PASS, FAIL or UNDECIDED, with shape (record_count, hard_rule_count).

        Parameters
        ----------
        units
            Values to check. The default is the reported values.
        rows
            The input record that each row of `units` belongs to. The default is all records, in order.
        grouping
            In a grouped batch, the groups of `rows`. The default is the batch's, and `rows` must hold whole groups.
        """
        results = self._check_record_clauses(units, rows)
        return self._restrict_to_groups(results, self.ruleset.hard, units, rows, grouping)

    def extend_to_groups(
        self, is_flagged: NDArray[np.bool_], rows: NDArray[np.intp] | None = None
    ) -> NDArray[np.bool_]:
        """Return, for each record or each of `rows`, whether it or one of them in the same group `is_flagged`."""
        if self.groups is None:
            return is_flagged
        labels = self.groups.grouping.labels if rows is None else self.groups.grouping.labels[rows]
        return np.isin(labels, labels[is_flagged])

    def _restrict_to_groups(
        self,
        results: CheckResults,
        rules: Sequence[Rule],
        units: Values | None = None,
        rows: NDArray[np.intp] | None = None,
        grouping: Grouping | None = None,
    ) -> CheckResults:
        if self.groups is None:
            return results
        records = self._reported_records if units is None else self._records
        return self.groups.restrict_results(results, records, rules, units, rows, grouping)

    def _check_record_clauses(self, units: Values | None, rows: NDArray[np.intp] | None) -> CheckResults:
        records, checked_units = (self._reported_records, self.units) if units is None else (self._records, units)
        if (
            records is not self._records
            or (units is None and rows is not None)
            or not self._dense_checker.is_applicable(checked_units)
        ):
            return records.check_rules(self.ruleset.hard, units, rows)
        results, unsupported = self._dense_checker.check_records(checked_units), self._dense_checker.unsupported_rules
        if unsupported:
            hard = self.ruleset.hard
            results[:, unsupported] = records.check_rules([hard[index] for index in unsupported], units, rows)
        return results

    def check_rules(self, rules: Sequence[Rule]) -> CheckResults:
        """Return the results of `rules`, which must use the batch's fields, for the reported values."""
        return self._restrict_to_groups(self._reported_records.check_rules(rules, None, None), rules)

    def check_soft_rules(self, units: Values | None = None, rows: NDArray[np.intp] | None = None) -> CheckResults:
        """Return the results of the rules in `soft_names`. The parameters are those of `check_hard_rules`."""
        records, rules = self._reported_records if units is None else self._records, self.ruleset.soft
        return self._restrict_to_groups(records.check_rules(rules, units, rows), rules, units, rows)


def bind_rules(
    table: Table, ruleset: RuleSet, options: RuleOptions | None = None, extra_columns: Collection[str] = ()
) -> Batch:
    """Return `table` on a grid that is fine enough for its values and for `ruleset`.

    Parameters
    ----------
    table, ruleset
        The records and their rules.
    options
        Tolerance, declared decimals and declared field types.
    extra_columns
        Columns that become edited fields although no hard rule names them.
    """
    resolution = FieldResolution(table, ruleset, options or RuleOptions(), extra_columns)
    batch = Batch(table, ruleset, resolution)
    if not batch.has_passing_record:
        with suppress(SearchLimitError):
            if _refine_until_feasible(ruleset, resolution):
                return Batch(table, ruleset, resolution)
    return batch


def _refine_until_feasible(ruleset: RuleSet, resolution: FieldResolution) -> bool:
    """Add decimals to the fields in each conflict. Return True if that made the rules feasible."""
    attempt_counts: dict[tuple[int, ...], int] = {}
    while conflict := tuple(find_conflict(resolution.build_grid().build_system(ruleset.hard))):
        attempt_counts[conflict] = attempt_counts.get(conflict, 0) + 1
        names = {name for rule in conflict for name in ruleset.hard[rule].fields}
        if attempt_counts[conflict] > _MAX_REFINEMENTS or not resolution.add_decimal(names):
            return False
    return bool(attempt_counts)
