"""The table of known totals, which the edited file and each imputation must meet."""

from typing import NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import FloatArray, IntArray
from editrules.errors import InputError
from editrules.rules.batch import Batch
from editrules.rules.check import EXACT_FLOAT_LIMIT
from editrules.rules.codes import find_category_indices
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table
from editrules.tables.table import Table

_MAX_MARGINS = 8  # different sets of grouping columns
_MAX_TOTALS = 100_000


class KnownTotals(NamedTuple):
    """The first members have an entry for each total, in the order of the table."""

    fields: IntArray
    groups: IntArray
    values: FloatArray  # weighted, in grid units
    labels: list[dict[str, str]]  # the group's value in each grouping column
    locations: list[str]
    record_groups: IntArray  # (record, margin); group 0 holds the records that no total of the margin covers
    digest: str


def _read_fields(table: Table, batch: Batch, column: str) -> IntArray:
    names = table.get_categories(column).fill_null("").to_list()
    numeric_fields = {
        field.name: index
        for index, field in enumerate(batch.system.fields)
        if field.codes is None and batch.system.get_type(index).kind == "amount"
    }
    indices = {name: numeric_fields.get(batch.table.find_column(name) or "") for name in set(names)}
    for row, name in enumerate(names):
        if indices[name] is None:
            raise InputError(
                f"The field at {table.format_location(row, column)} must be a numeric column that a hard rule or the "
                "option 'impute' names."
            )
    return np.array([indices[name] for name in names], np.int64)


def _read_values(table: Table, batch: Batch, column: str, fields: IntArray, is_weighted: bool) -> FloatArray:
    numbers, values = table.get_numbers(column), np.empty(len(fields))
    for row, is_missing in enumerate(np.isnan(numbers.to_floats())):
        if is_missing:
            raise InputError(f"The total at {table.format_location(row, column)} is missing.")
        decimals = batch.system.fields[fields[row]].decimals
        units = numbers.get_exact_value(row) * 10**decimals
        if abs(units) >= EXACT_FLOAT_LIMIT:
            raise InputError(
                f"The total at {table.format_location(row, column)} has too many digits to be met exactly."
            )
        if units.denominator > 1 and not is_weighted:
            raise InputError(
                f"The total at {table.format_location(row, column)} has more decimals than its field, which has "
                f"{decimals}. Round it, or set the option 'decimals'."
            )
        values[row] = units
    return values


def _match_labels(batch: Batch, name: str, labels: pl.Series) -> tuple[IntArray, IntArray]:
    """Return an index into the distinct `labels` for each total (-1 if blank) and for each record."""
    column = batch.table.require_column(name)
    if any(field.name == column for field in batch.system.fields):
        raise InputError(f"Column '{column}' is edited, so it cannot define the groups.")
    known = labels.drop_nulls().unique(maintain_order=True).to_list()
    cells = batch.table.get_categories(column, known_categories=known).fill_null("")
    distinct = cells.unique()
    record_indices = cells.replace_strict(distinct, find_category_indices(distinct.to_list(), known))
    return labels.replace_strict(known, range(len(known)), default=-1).to_numpy(), record_indices.to_numpy()


def _read_table(source: object, batch: Batch, is_weighted: bool) -> KnownTotals:
    if batch.groups is not None:
        raise InputError("Known totals cannot be met in a batch whose records are edited in groups.")
    options = batch.table.options
    table = read_table(source, TableOptions(encoding=options.encoding, decimal=options.decimal))
    field_column, total_column = table.find_column("field"), table.find_column("total")
    if field_column is None or total_column is None:
        raise InputError("It needs the columns 'field' and 'total'.")
    if len(table) > _MAX_TOTALS:
        raise InputError(f"It has {len(table):,} rows, and the limit is {_MAX_TOTALS:,}.")
    fields = _read_fields(table, batch, field_column)
    labels = {
        name: table.get_categories(name, known_categories=["NA"])  # NA may be a region code
        for name in table.frame.columns
        if name not in (field_column, total_column)
    }
    matches = [_match_labels(batch, name, column) for name, column in labels.items()]
    # A constant first column gives the overall totals a key too.
    total_keys = np.column_stack([np.zeros(len(table), np.int64), *(match[0] for match in matches)])
    record_keys = np.column_stack([np.zeros(len(batch.units), np.int64), *(match[1] for match in matches)])
    margins = np.unique(total_keys >= 0, axis=0)
    if len(margins) > _MAX_MARGINS:
        raise InputError(f"It groups by {len(margins)} different sets of columns, and the limit is {_MAX_MARGINS}.")
    keys, groups = np.unique(total_keys, axis=0, return_inverse=True)
    key_frame = pl.DataFrame(keys, orient="row").with_row_index("group", 1)
    record_groups = np.column_stack(
        [
            pl.DataFrame(np.where(margin, record_keys, -1), orient="row")
            .join(key_frame, key_frame.columns[1:], "left", maintain_order="left")["group"]
            .fill_null(0)
            .cast(pl.Int64)
            for margin in margins
        ]
    )
    groups, locations = groups + 1, [table.format_location(row, total_column) for row in range(len(table))]
    if len(empty := np.flatnonzero(~np.isin(groups, record_groups))):
        raise InputError(f"No record is in the group of the total at {locations[empty[0]]}.")
    if len(repeated := pl.Series(groups * len(batch.system.fields) + fields).is_first_distinct().not_().arg_true()):
        raise InputError(f"The total at {locations[repeated[0]]} repeats the field and group of an earlier one.")
    return KnownTotals(
        fields=fields,
        groups=groups,
        values=_read_values(table, batch, total_column, fields, is_weighted),
        labels=[{name: column[row] for name, column in labels.items() if column[row]} for row in range(len(table))],
        locations=locations,
        record_groups=record_groups,
        digest=table.digest,
    )


def read_known_totals(source: object, batch: Batch, is_weighted: bool) -> KnownTotals | None:
    """Read `source`, with the columns `field` and `total`. Any other column is a grouping column of `batch`."""
    try:
        return None if source is None else _read_table(source, batch, is_weighted)
    except InputError as error:
        raise InputError(f"In the table of totals: {error}") from None
