"""Flags on single cells and records, from a table of marks or a Banff status file."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from editrules.errors import InputError
from editrules.rules.batch import Batch
from editrules.tables.banff_status import read_status_flags
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells
from editrules.tables.table import Cells, Table

_VALID_MARKS = ("locked", "wrong", "excluded", "decided")


class CellFlags(NamedTuple):
    locked: NDArray[np.bool_]  # shape (record_count, field_count)
    wrong: NDArray[np.bool_]
    excluded: NDArray[np.bool_]  # records that are edited, but not used to fit the model


def _get_field_index(batch: Batch, name: str) -> int:
    column, names = batch.table.require_column(name), [field.name for field in batch.system.fields]
    if column not in names:
        raise InputError(f"A cell of '{column}' is marked, but no rule names that column. List it in 'impute'.")
    return names.index(column)


def _read_mark_table(cells: Cells, batch: Batch, cell_flags: CellFlags) -> None:
    table = batch.table
    ids, fields, marks = (cells.get_column(name) for name in (table.id_name, "field", "mark"))
    if ids is None or fields is None or marks is None:
        raise InputError(f"The table of cells needs the columns '{table.id_name}', 'field' and 'mark'.")
    records = table.find_rows(ids)
    is_decided = np.zeros_like(cell_flags.locked)
    for row, (record, name, mark) in enumerate(zip(records, fields, marks.str.to_lowercase(), strict=True)):
        if record is None:
            raise InputError(
                f"The table of cells has an id that is not in the data, at {cells.format_location(row, ids.name)}."
            )
        if mark not in _VALID_MARKS:
            raise InputError(
                f"The mark at {cells.format_location(row, marks.name)} must be one of {', '.join(_VALID_MARKS)}."
            )
        if mark == "excluded":
            cell_flags.excluded[record] = True
            continue
        if mark == "decided":
            is_decided[record, _get_field_index(batch, name)] = True
            continue
        if mark == "wrong" and not name:
            raise InputError(
                f"The table of cells needs the wrong field's name at {cells.format_location(row, fields.name)}."
            )
        (cell_flags.locked if mark == "locked" else cell_flags.wrong)[
            record, _get_field_index(batch, name) if name else slice(None)
        ] = True
        if (cell_flags.locked[record] & cell_flags.wrong[record]).any():
            raise InputError(
                f"A cell is marked both locked and wrong, the second time at {cells.format_location(row, marks.name)}."
            )
    cell_flags.locked[is_decided], cell_flags.wrong[is_decided] = True, False  # A decision overrides the other marks.


def _read_status_file(source: object, batch: Batch, cell_flags: CellFlags) -> None:
    """FTE excludes the whole record from the fit, because the balances would reveal the cell from the others."""
    status = read_status_flags(source, batch.table)
    indices = {field.name: index for index, field in enumerate(batch.system.fields)}
    for name in indices.keys() & status.to_impute:
        cell_flags.wrong[status.to_impute[name], indices[name]] = True
    for name in indices.keys() & status.to_exclude:
        cell_flags.excluded[status.to_exclude[name]] = True
    if ignored := sorted({*status.to_impute, *status.to_exclude} - indices.keys()):
        batch.table.add_warning(
            f"The status file flags fields that are not edited, and those rows were ignored: {', '.join(ignored)}. "
            "To impute such a column, list it in the option 'impute'."
        )


def read_cell_flags(source: object, batch: Batch) -> CellFlags:
    """Return the flags that the table `source` sets on `batch`. If `source` is None, no flag is set."""
    locked, wrong = np.zeros((2, *batch.units.shape), bool)
    cell_flags = CellFlags(locked, wrong, np.zeros(len(batch.units), bool))
    if source is None:
        return cell_flags
    cells = read_cells(source, TableOptions(encoding=batch.table.options.encoding))
    if cells.get_column("FIELDID") is not None:
        _read_status_file(source, batch, cell_flags)
    elif cells.frame.height:
        _read_mark_table(cells, batch, cell_flags)
    return cell_flags


def list_protected_cells(source: object, table: Table) -> pl.DataFrame:
    """Return the `record` index and the `field` of each cell that `source` locks or decides; "" is every field.

    Correction rules need these before there is a batch. `read_cell_flags` reports what is invalid.
    """
    cells = None if source is None else read_cells(source, TableOptions(encoding=table.options.encoding))
    ids, fields, marks = (
        None if cells is None else cells.get_column(name) for name in (table.id_name, "field", "mark")
    )
    if ids is None or fields is None or marks is None:
        return pl.DataFrame(schema={"record": pl.Int64, "field": pl.String})
    columns = fields.replace({name: table.find_column(name) or name for name in fields.unique()})
    protected = pl.DataFrame({"record": table.find_rows(ids), "field": columns})
    return protected.filter(marks.str.to_lowercase().is_in(["locked", "decided"])).drop_nulls()
