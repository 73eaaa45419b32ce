"""Rules on history. `previous(x)` names a further column of the batch, which holds each record's earlier x."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import polars as pl

from editrules.errors import InputError
from editrules.rules.language.tree import Node
from editrules.tables.period_sources import MAX_PERIODS
from editrules.tables.periods import Period, describe_lag
from editrules.tables.table import Table

_HISTORY_NAME = re.compile(r"previous\((.+?)(?:, ([1-9][0-9]?))?\)")


class HistoryColumn(NamedTuple):
    name: str
    field: str
    lag: int


def list_history_columns(names: Iterable[str]) -> list[HistoryColumn]:
    """Return those of the field `names` that stand for an earlier period's value."""
    matches = (match for name in names if (match := _HISTORY_NAME.fullmatch(name)))
    return [HistoryColumn(match[0], match[1], int(match[2] or 1)) for match in matches]


def resolve_previous_calls(node: Node, lag: int = 0) -> Node:
    """Return `node` with each field inside `previous(...)` replaced by the name of its history column."""
    if node.is_call_to("previous"):
        periods = node.parts[1].number if len(node.parts) > 1 else 1
        if periods is None or periods != int(periods) or not 1 <= periods <= MAX_PERIODS - lag:
            raise node.build_error(f"In previous(x, periods), 'periods' must be an integer from 1 to {MAX_PERIODS}.")
        return resolve_previous_calls(node.parts[0], lag + int(periods))
    if node.kind == "name" and lag:
        return replace(node, word=f"previous({node.word})" if lag == 1 else f"previous({node.word}, {lag})")
    if not node.parts:
        return node
    return replace(node, parts=tuple(resolve_previous_calls(part, lag) for part in node.parts))


def read_history_column(period: Period, field: str) -> tuple[pl.Series, bool]:
    """Return the cells of `field`, and True if they were converted to canonical numbers.

    Only a column with a decimal mark is converted, so that codes such as 01 keep their spelling.
    """
    is_numeric = period.table.get_decimal_mark(period.table.require_column(field)) is not None
    return period.read_text(field, is_numeric), is_numeric


def attach_missing_history(table: Table, names: Iterable[str]) -> Table:
    """Return `table` with an empty column for each history column among the field `names` that it lacks."""
    absent = [column.name for column in list_history_columns(names) if not table.find_column(column.name)]
    empty_columns = (pl.Series(name, dtype=pl.String).extend_constant(None, len(table)) for name in absent)
    return (
        Table(replace(table.cells, frame=table.frame.with_columns(empty_columns)), table.options) if absent else table
    )


def attach_history_columns(table: Table, names: Iterable[str], periods: Sequence[Period]) -> Table:
    """Return `table` with the history columns among the field `names`. A birth's cells are missing.

    `periods` has the latest first. If it is empty, the table's own columns of those names are used.
    """
    if not (columns := list_history_columns(names)) or not periods:
        return table
    frame, stored_numbers = table.frame, dict(table.cells.stored_numbers)
    for name, field, lag in columns:
        if lag > len(periods):
            raise InputError(f"The rules use {name}, but 'previous' has only {len(periods)} of the {lag} periods.")
        period = periods[lag - 1]
        if period.table.find_column(field) is None:
            raise InputError(f"The rules use {name}, but {describe_lag(lag)} has no column '{field}'.")
        if table.find_column(field) and table.is_numeric(field) and table.get_categories(field).count():
            period.read_text(field, is_numeric=True)  # names the period and the row of a cell that is no number
        values, is_numeric = read_history_column(period, field)
        values = values.gather(period.find_rows(table))
        name = table.find_column(name) or name
        frame = frame.with_columns(values.cast(pl.String).alias(name))
        stored_numbers[name] = values.is_not_null() & is_numeric
    cells = replace(table.cells, frame=frame, stored_numbers=stored_numbers, warnings=table.warnings)
    return Table(cells, table.options)
