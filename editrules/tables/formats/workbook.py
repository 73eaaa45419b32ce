"""Excel workbooks."""

import math
import re
import warnings
import zipfile
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from datetime import time
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import openpyxl
import polars as pl
from openpyxl.worksheet.cell_range import CellRange

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.frames import infer_typed_column, read_columns
from editrules.tables.header_detection import HEADER_SEARCH_ROWS, extract_table
from editrules.tables.options import TableOptions
from editrules.tables.table import Cells, normalize_name

_RATIO_EXEMPT_BYTES = 2**23
_FORMULA = object()
_WORKBOOK_PART = r"xl/workbook.*\.xml"
_MERGED_RANGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)["']\s*/?>""")
_MAX_SHEET_CELLS = 50_000_000  # including empty cells, which also take time to parse


type _Rows = list[list[object]]


def read_workbook(path: Path, options: TableOptions) -> Cells:
    """Read the sheet `options.sheet`, or else the only visible one that holds a table."""
    try:
        _check_archive(path)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # they are about styles, and may quote cells
            rows, merged_ranges = _read_rows(path, options.sheet)
    except InputError:
        raise
    except Exception:  # a damaged file fails in any of the library's layers, each with its own errors
        raise InputError("The workbook is damaged or truncated.") from None
    merged_ranges = _fill_merged_cells(rows, merged_ranges)
    width = max(map(len, rows), default=0)
    limits.check_shape(len(rows), width)
    limits.check_density([len(row) for row in rows], width)
    columns = list(zip_longest(*rows))
    cells = extract_table(replace(read_columns(range(width), columns), default_decimal_mark=None), options)
    row_numbers = [] if cells.row_numbers is None else cells.row_numbers.to_list()
    typed_columns = {}
    for name, index in cells.column_indices.items():
        if (column := infer_typed_column([columns[index][number - 1] for number in row_numbers])) is not None:
            typed_columns[name] = _convert_midnights_to_dates(column).alias(name)
    merge_warnings = _check_merged_records(merged_ranges, row_numbers)
    return replace(cells, typed_columns=typed_columns, warnings=(*cells.warnings, *merge_warnings))


def _convert_midnights_to_dates(column: pl.Series) -> pl.Series:
    """A sheet has one type for dates and times."""
    is_date = column.dtype == pl.Datetime and (column.dt.time() == time()).all()
    return column.cast(pl.Date) if is_date else column


def _fill_merged_cells(rows: _Rows, ranges: list[CellRange]) -> list[CellRange]:
    """Copy each merged value to all the rows that it spans, in its first column. Return the ranges with a value."""
    ranges = [
        merged
        for merged in ranges
        if merged.min_row <= len(rows)
        and merged.min_col <= len(rows[merged.min_row - 1])
        and rows[merged.min_row - 1][merged.min_col - 1] is not None
    ]
    spans = [(min(merged.max_row, len(rows)) - merged.min_row, merged.min_col) for merged in ranges]
    if sum(height for height, _ in spans) > _MAX_SHEET_CELLS or any(
        math.prod(span) > _MAX_SHEET_CELLS for span in spans
    ):
        raise InputError(f"The sheet's merged cells are over the limit of {_MAX_SHEET_CELLS:,} cells.")
    for merged in ranges:
        value = rows[merged.min_row - 1][merged.min_col - 1]
        for row in rows[merged.min_row : merged.max_row]:
            row += [None] * (merged.min_col - len(row))
            row[merged.min_col - 1] = value
    return ranges


def _check_merged_records(ranges: list[CellRange], row_numbers: list[int]) -> list[str]:
    """Reject a record's value that spans columns, and return a warning if any spans records."""
    record_rows = set(row_numbers)
    in_records = [merged for merged in ranges if merged.min_row in record_rows]
    for merged in in_records:
        if merged.max_col > merged.min_col:
            raise InputError(
                f"The merged cells {merged.coord} give one value for several columns. "
                "Unmerge them, and put the value in its column."
            )
    if not in_records:
        return []
    return [f"Merged cells, such as {in_records[0].coord}, gave their value to each record that they span."]


def _check_archive(path: Path) -> None:
    """The stated sizes can be trusted, since zipfile never unpacks more than they say."""
    with zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(member.file_size for member in archive.infolist())
        is_workbook = any(re.fullmatch(_WORKBOOK_PART, name) for name in archive.namelist())
    limits.check_byte_count(unpacked_bytes, "The unpacked workbook", limits.MAX_MARKUP_BYTES)
    if unpacked_bytes > max(_RATIO_EXEMPT_BYTES, limits.MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise InputError(
            f"The workbook unpacks to more than the limit of {limits.MAX_COMPRESSION_RATIO} times its size."
        )
    if not is_workbook:
        raise InputError("The file is a zip archive, but not an xlsx workbook. Unpack it, or save it as xlsx or CSV.")


def _open_workbook(stream: Any, *, data_only: bool) -> Any:
    return closing(openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False))


def _read_rows(path: Path, sheet_name: str | None) -> tuple[_Rows, list[CellRange]]:
    """Read formulas and cached results in separate passes: with results alone, an uncalculated formula is empty."""
    with path.open("rb") as stream, _open_workbook(stream, data_only=False) as workbook:
        sheet = _choose_sheet(workbook, sheet_name)
        rows, has_formulas = _read_values(sheet)
        with sheet._get_source() as source:  # openpyxl's read-only mode does not expose merged cells
            merged_ranges = [CellRange(reference.decode()) for reference in _MERGED_RANGE.findall(source.read())]
    if has_formulas:
        results: defaultdict[int, list[Any]] = defaultdict(list)
        with path.open("rb") as stream, _open_workbook(stream, data_only=True) as workbook:
            for cells, values in zip(_iterate_rows(workbook[sheet.title]), rows, strict=True):
                for index, cell in enumerate(cells[: len(values)]):
                    if values[index] is _FORMULA:
                        if cell.value is None and cell.data_type == "n":
                            raise _build_uncalculated_error(cell)
                        values[index] = _get_displayed_value(cell)
                        results[index].append(cell)
        # A program that does not calculate formulas saves 0 for each, and requests a calculation on opening.
        for cells in results.values() if _requests_calculation(path) else ():
            if all(cell.value == 0 for cell in cells):
                raise _build_uncalculated_error(cells[0])
    return rows, merged_ranges


def _requests_calculation(path: Path) -> bool:
    """openpyxl reports this flag as set when it is absent, so read it from the XML."""
    with zipfile.ZipFile(path) as archive:
        parts = (archive.read(name) for name in archive.namelist() if re.fullmatch(_WORKBOOK_PART, name))
        return any(re.search(rb"""fullCalcOnLoad=["'](?:1|true)""", part) for part in parts)


def _build_uncalculated_error(cell: Any) -> InputError:
    return InputError(
        f"The formula in cell {cell.coordinate} has no saved result. "
        "Open the workbook in a spreadsheet program, recalculate it, and save it."
    )


def _iterate_rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs state too small an extent, and rows would be lost
    return sheet.iter_rows()


def _choose_sheet(workbook: Any, name: str | None) -> Any:
    titles = ", ".join(f"'{sheet.title}'" for sheet in workbook.worksheets)
    if name is not None:
        for sheet in workbook.worksheets:
            if normalize_name(sheet.title) == normalize_name(name):
                return sheet
        raise InputError(f"The workbook has no sheet '{name}'. It has {titles}.")
    visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"] or workbook.worksheets
    ranks = [_rank_sheet(sheet) for sheet in visible]
    if max(ranks) and ranks.count(max(ranks)) > 1:
        raise InputError(f"Several sheets hold a table. Name one of {titles} in the option 'sheet'.")
    return visible[ranks.index(max(ranks))]


def _rank_sheet(sheet: Any) -> int:
    """Return 2 for a sheet with a table, 1 for one with only a column or notes, 0 for an empty one."""
    counts = [sum(cell.value is not None for cell in row) for row in islice(_iterate_rows(sheet), HEADER_SEARCH_ROWS)]
    return 2 if sum(count > 1 for count in counts) > 1 else int(any(counts))


def _read_values(sheet: Any) -> tuple[list[list[object]], bool]:
    """Return the rows, and whether any cell is a formula."""
    rows: list[list[object]] = []
    cell_count, has_formulas = 0, False
    for cells in _iterate_rows(sheet):
        cell_count += len(cells)
        if cell_count > _MAX_SHEET_CELLS or len(rows) == limits.MAX_SHEET_ROWS:
            raise InputError(
                f"The sheet is over the limit of {limits.MAX_SHEET_ROWS:,} rows or {_MAX_SHEET_CELLS:,} cells."
            )
        values = [_FORMULA if cell.data_type == "f" else _get_displayed_value(cell) for cell in cells]
        while values and values[-1] is None:
            values.pop()
        limits.check_shape(len(rows), len(values))
        has_formulas = has_formulas or _FORMULA in values
        rows.append(values)
    return rows, has_formulas


def _get_displayed_value(cell: Any) -> object:
    """Return the stored value, except that 7 with the number format 000 is the id 007."""
    value = cell.value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return value
