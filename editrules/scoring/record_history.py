"""The earlier periods of the few records that are scored: an entry for each record, or tables to join by id."""

from collections.abc import Mapping, Sequence
from decimal import Decimal

import numpy as np
import polars as pl

from editrules.errors import InputError
from editrules.inputs.history import JoinedPeriod
from editrules.options import Options
from editrules.persistence.artifact import ModelArtifact
from editrules.rules.history_columns import list_history_columns, read_history_column
from editrules.scoring.small_table import Columns, SmallTable, convert_records_to_columns
from editrules.tables.frames import convert_to_text
from editrules.tables.period_sources import MAX_PERIODS
from editrules.tables.periods import Period, describe_lag, read_periods, select_shared_options


def _is_entry(entry: object) -> bool:
    periods = entry if isinstance(entry, list | tuple) else [entry]
    return all(period is None or isinstance(period, Mapping) for period in periods)


def _convert_entries(entries: Sequence[object], model: ModelArtifact, options: Options) -> tuple[JoinedPeriod, ...]:
    histories = [list(entry)[::-1] if isinstance(entry, list | tuple) else [entry] for entry in entries]
    if (period_count := max(map(len, histories))) > MAX_PERIODS:
        raise InputError(f"An entry of 'previous' has {period_count} periods, and the limit is {MAX_PERIODS}.")
    names = [field.name for field in model.header.fields]
    names += [column.field for column in list_history_columns(model.rules.fields) if column.field not in names]
    table_options = select_shared_options(options).model_copy(update={"id": None})
    periods = []
    for index in range(period_count):
        records = [(history[index] if index < len(history) else None) or {} for history in histories]
        columns: Columns = {name: [None] * len(records) for name in names}
        table = SmallTable(columns | convert_records_to_columns(records, names)[0], table_options)
        periods.append(JoinedPeriod(Period(table, None, describe_lag(index + 1)), np.arange(len(records))))
    return tuple(periods) if any(period for history in histories for period in history) else ()


def read_record_history(
    previous: object, model: ModelArtifact, record_count: int, ids: list[object] | None, options: Options
) -> tuple[JoinedPeriod, ...]:
    """Return the periods in the argument `previous` of `Model.score`, latest first. `ids` are the records' own."""
    if previous is None:
        return ()
    if isinstance(previous, list | tuple) and all(map(_is_entry, previous)):
        if len(previous) != record_count:
            raise InputError("'previous' needs one entry for each record, which may be null.")
        return _convert_entries(previous, model, options)
    if ids is None:
        raise InputError("To join the previous period, the records need their ids.")
    texts = pl.Series([None if value is None else convert_to_text(value) for value in ids], dtype=pl.String)
    periods = read_periods(previous, options)
    return tuple(JoinedPeriod(period, period.find_id_rows(texts).fill_null(-1).to_numpy()) for period in periods)


def read_history_columns(model: ModelArtifact, periods: Sequence[JoinedPeriod]) -> Columns:
    """Return the columns that the model's rules on history read. One that `periods` lack is left undecided."""
    columns: Columns = {}
    for name, field, lag in list_history_columns(model.header.columns):
        if lag <= len(periods) and periods[lag - 1].period.table.find_column(field):
            period, rows = periods[lag - 1]
            values, is_numeric = read_history_column(period, field)
            cells = values.extend_constant(None, 1).gather(rows).to_list()
            columns[name] = [Decimal(cell) if is_numeric and cell else cell for cell in cells]
    return columns
