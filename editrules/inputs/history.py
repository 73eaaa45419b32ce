"""The earlier periods of a batch: their join to it by id, and their values on its grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.inputs.model_encoding import encode_values
from editrules.model.history_cells import BatchHistory
from editrules.model.history_fit import fit_history_model, update_drift
from editrules.model.history_model import LAGS, History, HistoryModel, select_latest
from editrules.model.specification import ModelData
from editrules.persistence.alignment import ModelAlignment
from editrules.rules.applicability import mark_skipped_blanks
from editrules.rules.batch import Batch
from editrules.rules.codes import find_category_indices
from editrules.rules.field_text import read_units
from editrules.rules.history_columns import list_history_columns
from editrules.rules.magnitudes import mask_absurd_values
from editrules.rules.ruleset import RuleSet
from editrules.rules.sections import get_skip_value
from editrules.rules.system import Field, FieldType
from editrules.rules.table_alignment import align_table
from editrules.tables.dates import ISO_FORMAT, has_format, parse_dates
from editrules.tables.options import TableOptions
from editrules.tables.periods import Period, read_periods, require_matching_ids
from editrules.tables.table import Table

# The unreliability of a record's cells, in a file that has `edit_status` but comes without error probabilities.
_UNRELIABILITY_BY_STATUS = {"edited": 0.2, "unresolved": 0.5}
NONRESPONSE_COLUMN = "unit_nonresponse"
_MAX_LISTED_NAMES = 5


class PredictorSource(NamedTuple):
    """A table to read predictors from. For the previous period, `rows` has each record's row in it, or -1."""

    table: Table
    rows: IntArray | None = None

    def read_numbers(self, column: str) -> FloatArray:
        """Return the numbers of `column`. ISO dates count as days."""
        if not self.table.is_numeric(column) and has_format(cells := self.table.get_categories(column), ISO_FORMAT):
            days = parse_dates(cells, ISO_FORMAT)
            return days if self.rows is None else np.append(days, np.nan)[self.rows]
        if self.rows is None:
            return mask_absurd_values(self.table.get_numbers(column).to_floats())
        try:
            return np.append(mask_absurd_values(self.table.get_numbers(column).to_floats()), np.nan)[self.rows]
        except InputError as error:
            raise InputError(f"In the previous period: {error}") from None

    def read_categories(self, columns: Sequence[str]) -> pl.Series:
        cells = (self.table.get_categories(name).alias("code") for name in columns)
        first, *others = (column.fill_null("") if column.has_nulls() else column for column in cells)
        categories = pl.select(pl.concat_str([first, *others], separator="\0")).to_series() if others else first
        return categories if self.rows is None else categories.extend_constant("", 1).gather(self.rows)


class JoinedPeriod(NamedTuple):
    period: Period
    rows: IntArray  # of each of the batch's records in the period, or -1

    @property
    def predictor_source(self) -> PredictorSource:
        return PredictorSource(self.period.table, self.rows)


def join_periods(
    source: object, table: Table, ruleset: RuleSet, options: TableOptions, may_be_all_births: bool
) -> tuple[JoinedPeriod, ...]:
    """Read the argument `previous`, and return its periods joined to `table`, latest first."""
    periods = tuple(
        period._replace(table=align_table(period.table, ruleset)) for period in read_periods(source, options)
    )
    require_matching_ids(table, periods, may_be_all_births)
    joined = tuple(JoinedPeriod(period, period.find_rows(table).fill_null(-1).to_numpy()) for period in periods)
    for period, rows in joined:
        for warning in period.table.warnings:
            table.add_warning(f"In {period.label}'s file: {warning}")
        if len(periods) > 1 and not may_be_all_births and (rows < 0).all():
            table.add_warning(f"{period.label.capitalize()} shares no id with the data.")
    return joined


def list_history_fields(batch: Batch) -> list[int]:
    """Return the indices of the fields that stand for an earlier value in a hard rule."""
    names = [field.name for field in batch.system.fields]
    return [names.index(column.name) for column in list_history_columns(names)]


def list_context_fields(batch: Batch) -> list[int]:
    """Return the indices of the fields that hard rules read and that are never changed: history, and strata."""
    strata = set(map(batch.table.find_column, batch.ruleset.strata))
    return [
        *list_history_fields(batch),
        *(index for index, field in enumerate(batch.system.fields) if field.name in strata),
    ]


def find_nonrespondents(is_missing: BoolArray, is_trusted: BoolArray) -> BoolArray:
    """Return True for each record with no value in any field but the trusted ones. If all are trusted, none counts."""
    return np.asarray((is_missing | (is_trusted & ~is_trusted.all())).all(1))


def _read_units(period: Period, field: Field, field_type: FieldType) -> FloatArray:
    """Return the period's grid values of `field`. A code that the batch lacks, or that is no level, is missing."""
    if field.codes is None:
        try:
            return mask_absurd_values(read_units(period.table, field, field_type))
        except InputError as error:
            raise InputError(f"In {period.label}: {error}") from None
    cells = period.table.get_categories(field.name, field.codes)
    distinct = cells.drop_nulls().unique()
    indices = find_category_indices(distinct.to_list(), field.codes)
    units = cells.replace_strict(distinct, indices, default=None, return_dtype=pl.Float64).to_numpy()
    units = np.where(units < (field_type.level_count or len(field.codes)), units, np.nan)
    return (
        np.where(period.table.find_not_applicable(field.name), get_skip_value(field), units)
        if field_type.is_routed
        else units
    )


def _read_record_unreliability(period: Period) -> FloatArray:
    table, unreliability = period.table, np.zeros(len(period.table))
    if table.find_column("edit_status"):
        unreliability = (
            table.get_categories("edit_status").replace_strict(_UNRELIABILITY_BY_STATUS, default=0.0).to_numpy()
        )
    if table.find_column(NONRESPONSE_COLUMN):
        unreliability = np.where(
            table.get_categories(NONRESPONSE_COLUMN).str.to_lowercase().eq_missing("true"), 1, unreliability
        )
    return unreliability


def read_history(batch: Batch, periods: Sequence[JoinedPeriod], offsets: FloatArray) -> History:
    """Return the values of the batch's fields in those of `periods` that the model reads, encoded for it."""
    system = batch.system
    used_periods = [periods[lag - 1] for lag in LAGS if lag <= len(periods)]
    shape, skipped = (len(used_periods), *batch.units.shape), list_history_fields(batch)
    history = History(np.full(shape, np.nan), np.zeros(shape, np.float32))
    for (period, rows), values, unreliability in zip(used_periods, *history, strict=True):
        matched, probabilities = np.flatnonzero(rows >= 0), period.error_probabilities
        if probabilities is not None and not probabilities.ids.equals(period.table.ids):
            raise InputError(f"In {period.label}, the edited table and the error probabilities have different ids.")
        record_unreliability = _read_record_unreliability(period)
        for index, field in enumerate(system.fields):
            if index in skipped or not period.table.find_column(field.name):
                continue
            values[matched, index] = _read_units(period, field, system.get_type(index))[rows[matched]]
            cell_unreliability = record_unreliability
            if probabilities is not None and probabilities.find_column(field.name):
                cell_unreliability = np.clip(
                    np.nan_to_num(probabilities.get_numbers(field.name).to_floats(), nan=1), 0, 1
                )
            unreliability[matched, index] = cell_unreliability[rows[matched]]
        is_known = ~np.isnan(values)
        mark_skipped_blanks(system.sections, system.fields, system.types, values)
        values[:], unreliability[:] = encode_values(system, values, offsets), unreliability * is_known
    return history


def describe_absent_fields(batch: Batch, periods: Sequence[JoinedPeriod]) -> list[str]:
    """Return a warning about the fields that no period has. Raise `InputError` if that is all of them."""
    skipped = list_context_fields(batch)
    names = [field.name for index, field in enumerate(batch.system.fields) if index not in skipped]
    absent = [name for name in names if not any(period.table.find_column(name) for period, _ in periods)]
    if absent == names and not list_history_columns(batch.ruleset.fields):
        raise InputError("The previous period shares no edited field with the data.")
    listed = ", ".join(f"'{name}'" for name in absent[:_MAX_LISTED_NAMES]) + ", ..." * (len(absent) > _MAX_LISTED_NAMES)
    return [f"The earlier periods lack these fields, which are edited without history: {listed}."] * bool(absent)


def _count_categories(values: FloatArray, category_count: int) -> FloatArray:
    counts = np.bincount(values[~np.isnan(values)].astype(np.int64), minlength=category_count) + 0.5
    return np.asarray(counts / counts.sum())


def build_batch_history(
    batch: Batch, earlier: History, data: ModelData, alignment: ModelAlignment | None
) -> tuple[BatchHistory | None, list[str]]:
    """Return the history of `data` under a fitted model, or under the stored one of `alignment`, and any warnings."""
    fields, notes = data.system.fields, []
    is_numeric = np.array([field.codes is None for field in fields])
    model: HistoryModel | None
    if alignment is None:
        model = fit_history_model(data.grid_values, earlier, is_numeric, data.training_mask, ~data.failing)
    elif (model := alignment.build_history_model()) is None:
        return None, []
    elif updated := update_drift(model, data.grid_values, earlier, is_numeric, ~data.failing):
        model = updated
        notes.append("Growth since the earlier periods differs from that in the model, so the batch's own was used.")
    previous = select_latest(earlier, earlier.values)[:, ~is_numeric]
    frequency = np.empty(previous.shape)
    for column, index in enumerate(np.flatnonzero(~is_numeric).tolist()):
        probabilities = (
            alignment.compute_category_probabilities(index)
            if alignment
            else _count_categories(data.grid_values[:, index], len(fields[index].codes or ()))
        )
        frequency[:, column] = probabilities[np.nan_to_num(previous[:, column]).astype(np.int64)]
    named = {batch.table.find_column(column.field) for column in list_history_columns(field.name for field in fields)}
    is_predictor = np.array([field.name in named for field in fields])
    return BatchHistory(earlier, model, is_numeric, np.clip(frequency, 1e-6, 1 - 1e-6), is_predictor), notes
