"""A records file: the cells of an input as an earlier run read them. It takes precedence over that input.

A rerun has one if the readers have changed since its first run. See `workers.review.stored_inputs`.
"""

import json
from pathlib import Path

import polars as pl

from editrules.tables.options import TableOptions
from editrules.tables.table import Cells, Table

_DECIMAL_MARKS_KEY = "decimal_marks"


def _get_records_path(input_path: Path) -> Path:
    return input_path.with_name(f"{input_path.name}_records.parquet")


def write_records(input_path: Path, cells: Cells) -> Path:
    """Write the records file of `input_path`, and return its path."""
    path = _get_records_path(input_path)
    cells.frame.write_parquet(path, metadata={_DECIMAL_MARKS_KEY: json.dumps(cells.decimal_marks)})
    return path


def read_records(input_path: Path, options: TableOptions) -> Table | None:
    """Return every row of the records file of `input_path`, or None if it has none."""
    if not (path := _get_records_path(input_path)).exists():
        return None
    decimal_marks = json.loads(pl.read_parquet_metadata(path)[_DECIMAL_MARKS_KEY])
    return Table(Cells(pl.read_parquet(path), decimal_marks=decimal_marks), options)
