"""The earlier periods of a repeated survey, as plain tables or as results of editing."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import polars as pl

from editrules.errors import InputError
from editrules.tables.options import TableOptions
from editrules.tables.output_directory import list_result_files
from editrules.tables.period_sources import MAX_PERIODS, ResultTables
from editrules.tables.read import read_table
from editrules.tables.table import Table

_MIN_MATCHED_FRACTION = 0.05  # of the smaller of the two files
_MIN_RECORDS_FOR_MATCH_CHECK = 10  # a smaller batch that a stored model edits may hold only births


class Period(NamedTuple):
    table: Table
    error_probabilities: Table | None  # if the period is a result; an imputed cell is missing
    label: str  # names the period in messages

    def find_rows(self, batch: Table) -> pl.Series:
        """Return the period's row of each record of `batch`, or null for a birth."""
        return self.find_id_rows(batch.ids if batch.find_column(batch.id_name) else None)

    def find_id_rows(self, ids: pl.Series | None) -> pl.Series:
        """Return the period's row of each of `ids`, or null. `ids` is None if the batch has no id column."""
        if ids is None or self.table.find_column(self.table.id_name) is None:
            raise InputError(f"To join {self.label}, both files need an id column. Name it with the option 'id'.")
        return self.table.find_rows(ids)

    def read_text(self, column: str, is_numeric: bool) -> pl.Series:
        """Return `column` as canonical numbers or as categories."""
        try:
            return self.table.get_numbers(column).to_text() if is_numeric else self.table.get_categories(column)
        except InputError as error:
            raise InputError(f"In {self.label}: {error}") from None


def describe_lag(lag: int) -> str:
    return "the previous period" if lag == 1 else f"the period {lag} before this one"


def list_period_sources(source: object) -> list[object]:
    """Return the periods in the argument `previous`, oldest first. A list of records is one table."""
    if source is None:
        return []
    is_sequence = isinstance(source, list | tuple) and not isinstance(source, ResultTables)
    if not is_sequence or all(isinstance(entry, Mapping) for entry in source):  # type: ignore[attr-defined]
        return [source]
    return list(source)  # type: ignore[call-overload,no-any-return]


def find_result_tables(source: object) -> ResultTables:
    """Return the tables of a Result or its directory. Any other `source` is a table with no probabilities."""
    if isinstance(source, ResultTables):
        return source
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        if not (names := list_result_files(Path(source))):
            raise InputError("The directory holds no result of an edit.")
        return ResultTables(*(Path(source, name) for name in names[:2]))
    if hasattr(type(source), "error_probabilities"):
        return ResultTables(*(getattr(source, name) for name in ResultTables._fields))
    return ResultTables(source)


def select_shared_options(options: TableOptions) -> TableOptions:
    """Return the batch's options that hold for an earlier period too: not its layout, nor a single column's codes."""
    codes = {
        name: [code for code in getattr(options, name) if "=" not in code] for name in ("missing", "not_applicable")
    }
    return TableOptions(**options.model_dump(include={"id", "decimal", "encoding"}) | codes)


def read_period(source: object, options: TableOptions, lag: int = 1) -> Period:
    """Read the period `lag` before a batch that has these `options`."""
    options = select_shared_options(options)
    try:
        edited, probabilities = find_result_tables(source)
        if probabilities is None:
            return Period(read_table(edited, options), None, describe_lag(lag))
        table = read_table(edited, TableOptions(id=options.id, not_applicable=options.not_applicable))
        return Period(table, read_table(probabilities, TableOptions(id=options.id)), describe_lag(lag))
    except InputError as error:
        raise InputError(f"In {describe_lag(lag)}'s file: {error}") from None


def read_periods(source: object, options: TableOptions) -> tuple[Period, ...]:
    """Return the periods in the argument `previous`, latest first."""
    if len(sources := list_period_sources(source)) > MAX_PERIODS:
        raise InputError(f"'previous' has {len(sources)} periods, and the limit is {MAX_PERIODS}.")
    return tuple(read_period(entry, options, lag) for lag, entry in enumerate(reversed(sources), 1))


def require_matching_ids(batch: Table, periods: tuple[Period, ...], may_be_all_births: bool = False) -> None:
    """Raise `InputError` if a period has almost none of the batch's ids, which points to another file or notation.

    A rotating sample may share no id with one period, or with its oldest ones. So a period is rejected only if no
    period matches, or if ignoring leading zeros, a final '.0' and letter case would make it match.
    """
    if may_be_all_births and len(batch) < _MIN_RECORDS_FOR_MATCH_CHECK:
        return
    errors = []
    for period in periods:
        match_count = period.find_rows(batch).count()
        min_count = _MIN_MATCHED_FRACTION * min(len(batch), len(period.table))
        if match_count >= min_count:
            continue
        message = f"{period.label.capitalize()} shares {f'only {match_count} ids' if match_count else 'no id'}"
        message += f" with the data's {len(batch):,} records."
        batch_ids, period_ids = (
            table.ids.str.strip_chars().str.to_lowercase().str.replace(r"\.0+$", "").str.strip_chars_start("0")
            for table in (batch, period.table)
        )
        if batch_ids.is_in(period_ids.implode()).sum() >= min_count:
            raise InputError(f"{message} The ids differ in leading zeros, decimals or letter case. Write them alike.")
        errors.append(f"{message} Check the file and the option 'id'.")
    if periods and len(errors) == len(periods):
        raise InputError(errors[0])
