"""The records of a table in grid units, and the evaluation of rules on them."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, cached_property, partial
from itertools import chain
from typing import assert_never
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray
from editrules.rules.applicability import mark_skipped_blanks
from editrules.rules.check import EXACT_FLOAT_LIMIT, Checker, CheckResults, RecordChunk, Values, encode_results
from editrules.rules.field_text import find_invalid_dates, read_units
from editrules.rules.grid import Grid, IsValidDate, RecordPredicate, ZeroFilled
from editrules.rules.language.nonlinear import evaluate_comparison
from editrules.rules.products import check_product
from editrules.rules.ruleset import Formula, IsInteger, IsPresent, Rule
from editrules.rules.sections import IsSkipped, find_skipped
from editrules.rules.system import Product
from editrules.tables.table import Table

_checkers: WeakKeyDictionary[Grid, dict[tuple[int, ...], tuple[Checker, Sequence[Rule]]]] = WeakKeyDictionary()


def _get_checker(grid: Grid, rules: Sequence[Rule]) -> Checker:
    """Return a cached checker. Rules are slow to hash, so the key is their identity and the cache keeps them alive."""
    cache_by_rules, key = _checkers.setdefault(grid, {}), tuple(map(id, rules))
    if key not in cache_by_rules:
        cache_by_rules[key] = Checker([grid.build_predicates(rule.clauses) for rule in rules]), tuple(rules)
    return cache_by_rules[key][0]


class GridRecords:
    """`units` holds the first `field_count` fields of `grid`, which are edited. The others are read-only."""

    def __init__(self, table: Table, grid: Grid, field_count: int) -> None:
        self.table = table
        self.grid = grid
        self.units = self._read_units(range(field_count))
        self._read_only_units = self._read_units(range(field_count, len(grid.fields)))
        mark_skipped_blanks(grid.sections, grid.fields, grid.types, self.units)

    def check_rules(self, rules: Sequence[Rule], units: Values | None, rows: NDArray[np.intp] | None) -> CheckResults:
        """Return results of shape (record, rule). See `Batch.check_hard_rules` for `units` and `rows`."""
        rows = np.arange(len(self.table)) if rows is None else np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp)
        if units is not None and units.shape != (len(rows), self.units.shape[1]):
            raise ValueError("`units` needs one row for each of `rows`, and one column for each field")

        def get_columns(row_slice: slice) -> Values:
            edited = self.units[rows[row_slice]] if units is None else units[row_slice]
            return np.ascontiguousarray(np.concatenate([edited.T, self._read_only_units[rows[row_slice]].T]))

        def get_values(name: str) -> Values:
            field, field_count = self.grid.index[name], self.units.shape[1]
            if field >= field_count:
                column = self._read_only_units[rows, field - field_count]
            else:
                column = self.units[rows, field] if units is None else units[:, field]
            if self.grid.types[field].is_routed:
                column = np.where(find_skipped(self.grid.fields[field], column), np.nan, column)
            return np.asarray(column / 10.0 ** self.grid.fields[field].decimals)

        @cache
        def check_formula(predicate: Formula) -> CheckResults:
            """Evaluate on all records at once, as aggregates and uniqueness require."""
            is_true, is_false = evaluate_comparison(predicate.comparison, get_values)
            result = encode_results(is_false, is_true) if predicate.negated else encode_results(is_true, is_false)
            return np.broadcast_to(result, len(rows))

        def check_predicate(chunk: RecordChunk, row_slice: slice, predicate: RecordPredicate) -> CheckResults:
            match predicate:
                case Formula():
                    return check_formula(predicate)[row_slice]
                case IsInteger():
                    return self._check_integrality(chunk, predicate)
                case IsPresent():
                    return self._check_presence(chunk, predicate)
                case IsSkipped(field, negated):
                    is_true = find_skipped(self.grid.fields[field], chunk.columns[field]) != negated
                    return encode_results(is_true, ~is_true)
                case Product(fields):
                    return encode_results(*check_product(predicate, *chunk.columns[list(fields)]))
                case IsValidDate(field):
                    is_blank = np.isnan(chunk.columns[field])
                    return encode_results(~is_blank, is_blank & self.invalid_dates[field][rows[row_slice]])
                case ZeroFilled():
                    return _check_zero_filled(chunk, predicate)
                case _:
                    assert_never(predicate)

        checker, result = _get_checker(self.grid, rules), np.empty((len(rules), len(rows)), np.int8)
        for row_slice in checker.list_chunks(len(rows)) if rules else ():
            cells = get_columns(row_slice)
            chunk = RecordChunk(cells, partial(self._read_exact_units, cells, rows[row_slice]))
            result[:, row_slice] = checker.check_chunk(chunk, partial(check_predicate, chunk, row_slice))
        return result.T

    def get_all_units(self, units: Values | None, rows: NDArray[np.intp] | None) -> Values:
        """Return the edited and the read-only fields. The parameters are those of `check_rules`."""
        selection = slice(None) if rows is None else rows
        return np.hstack([self.units[selection] if units is None else units, self._read_only_units[selection]])

    def _read_units(self, indices: range) -> Values:
        units = np.empty((len(self.table), len(indices)))
        for column, index in enumerate(indices):
            units[:, column] = read_units(self.table, self.grid.fields[index], self.grid.types[index])
        return units

    @cached_property
    def invalid_dates(self) -> dict[int, BoolArray]:
        """For each date field, a mask of the cells that were reported but are no valid date."""
        columns = chain(self.units.T, self._read_only_units.T)
        return {
            index: find_invalid_dates(self.table, field, column)
            for index, (field, field_type, column) in enumerate(
                zip(self.grid.fields, self.grid.types, columns, strict=True)
            )
            if field_type.date_format
        }

    def _read_exact_units(self, cells: Values, rows: NDArray[np.intp], field: int, record: int) -> int:
        """Return a cell as an integer, with all its reported digits if it is unchanged."""
        value, row = cells[field, record], rows[record]
        if field < self.units.shape[1] and value != self.units[row, field]:
            return int(value)
        name, decimals, _ = self.grid.fields[field]
        return round(self.table.get_numbers(name).get_exact_value(row) * Fraction(10) ** decimals)

    def _check_presence(self, chunk: RecordChunk, predicate: IsPresent) -> CheckResults:
        field = self.grid.index[predicate.field]
        is_blank = np.isnan(chunk.columns[field])
        if self.grid.types[field].is_routed:
            is_blank |= find_skipped(self.grid.fields[field], chunk.columns[field])
        is_true = is_blank == predicate.negated
        return encode_results(is_true, ~is_true)

    def _check_integrality(self, chunk: RecordChunk, predicate: IsInteger) -> CheckResults:
        field = self.grid.index[predicate.field]
        column, step = chunk.columns[field], 10 ** self.grid.fields[field].decimals
        remainder = column % float(step)
        for record in np.flatnonzero(np.abs(column) >= EXACT_FLOAT_LIMIT).tolist():
            remainder[record] = chunk.get_exact_units(field, record) % step
        return encode_results(remainder == 0, remainder > 0)


def _check_zero_filled(chunk: RecordChunk, predicate: ZeroFilled) -> CheckResults:
    fields = predicate.constraint.fields
    columns = chunk.columns[list(fields)]
    columns[np.isnan(columns) & np.isin(fields, predicate.fields)[:, None]] = 0
    filled_chunk = RecordChunk(columns, lambda index, record: chunk.get_exact_units(fields[index], record))
    constraint = predicate.constraint._replace(fields=tuple(range(len(fields))))
    return np.asarray(Checker([[(constraint,)]]).check_chunk(filled_chunk)[0])
