"""Detection of the header and the records in a sheet or text file, among titles, empty rows and notes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import cast

import polars as pl

from editrules.errors import InputError
from editrules.tables import notation, notes
from editrules.tables.frames import validate_column_names
from editrules.tables.options import TableOptions
from editrules.tables.table import Cells, describe_rows, normalize_name

HEADER_SEARCH_ROWS = 200  # non-empty rows
_MIN_NUMBERED_COLUMNS = 4

type _Header = Sequence[str | None]


def extract_table(grid: Cells, options: TableOptions, widths: pl.Series | None = None) -> Cells:
    """Return the records of a file, under the column names of its header.

    Parameters
    ----------
    grid : Cells
        Every row of the file.
    options : TableOptions
        `header_row`, `id` and `missing` are used.
    widths : Series, optional
        For a text file, the number of cells in each row.
    """
    if grid.frame.is_empty():
        raise InputError("The data hold no records.")
    is_filled = grid.frame.select((pl.all().str.strip_chars_start() != "").fill_null(False))
    filled_counts = is_filled.sum_horizontal()
    nonempty_rows = (filled_counts > 0).arg_true()
    if nonempty_rows.is_empty():
        raise InputError("The data hold no records.")
    if options.header_row is None:
        header_index = _find_header(grid.frame, filled_counts, nonempty_rows)
    else:
        header_index = _validate_header_row(nonempty_rows, options.header_row)
    rows = nonempty_rows.filter(nonempty_rows > header_index)
    columns = [column.name for column in is_filled if column[header_index] or column.gather(rows).any()]
    frame = grid.frame.select(columns)
    rows = _drop_repeats(frame, rows, header_index)
    header, warnings = _get_labels(frame, header_index), []

    if options.header_row is None and _has_second_header_row(frame, header_index, rows, options):
        lower = _get_labels(frame, rows[0])
        if _is_complete(header) and (_find_id(header, options) is not None or _find_id(lower, options) is None):
            warnings.append(f"Row {rows[0] + 1} was taken for units or descriptions of the columns, and left out.")
        else:
            header = _combine_headers(header, lower)
        rows = _drop_repeats(frame, rows.slice(1), rows[0])
    elif not _is_complete(header) and header_index and filled_counts[header_index - 1] > 1:
        header = _combine_headers(_get_labels(frame, header_index - 1), header)
        rows = _drop_repeats(frame, rows, header_index - 1)

    if len(rows) > 1 and _is_column_numbering(frame, rows):
        warnings.append(f"Row {rows[0] + 1} only numbers or underlines the columns, and was left out.")
        rows = rows.slice(1)
    id_index = _find_id(header, options)
    id_column = None if id_index is None else columns[id_index]
    note_rows = notes.find_note_rows(frame, rows, filled_counts, id_column, options.missing)
    if len(note_rows):
        rows = rows.filter(~rows.is_in(note_rows.implode()))
        warnings.append(f"{describe_rows((note_rows + 1).to_list())} taken for a note, not a record, and left out.")
    if widths is not None:
        _check_widths(widths, is_filled, header_index, rows)
    labels = {
        column: label
        for column, label in zip(columns, header, strict=True)
        if label or is_filled[column].gather(rows).any()
    }
    names = dict(zip(labels, validate_column_names(labels.values()), strict=True))
    all_rows = replace(
        grid,
        frame=frame.select(list(names)).rename(names),
        stored_numbers={names[column]: mask for column, mask in grid.stored_numbers.items() if column in names},
        column_indices={name: grid.frame.get_column_index(column) for column, name in names.items()},
        warnings=tuple(warnings),
    )
    return all_rows.select_rows(rows)


def _validate_header_row(nonempty_rows: pl.Series, header_row: int) -> int:
    if header_row > nonempty_rows[-1] + 1 or header_row - 1 not in nonempty_rows:
        raise InputError(f"The option 'header_row' names row {header_row}, which is empty.")
    return header_row - 1


def _find_header(grid: pl.DataFrame, filled_counts: pl.Series, nonempty_rows: pl.Series) -> int:
    """Return the first row that is over half full, unless a fuller row of text follows it."""
    rows: list[int] = nonempty_rows.head(HEADER_SEARCH_ROWS).to_list()
    max_count = max(filled_counts[row] for row in rows)
    candidates = (
        row
        for row, next_row in pairwise(rows)
        if 2 * filled_counts[row] > max_count
        and (filled_counts[next_row] <= filled_counts[row] or _find_numbers(grid, next_row).any())
    )
    header_index = next(candidates, rows[-1])
    is_lower_header = grid.item(header_index, 0) is None and header_index and filled_counts[header_index - 1] > 1
    if _find_numbers(grid, header_index).all() and not is_lower_header:
        raise InputError(
            f"Row {header_index + 1} should name the columns, but holds only numbers. "
            "Add a header, or set the option 'header_row' or 'separator'."
        )
    return header_index


def _find_numbers(grid: pl.DataFrame, row: int) -> pl.Series:
    """Return, for each filled cell of `row`, whether it is a number."""
    cells = pl.Series(grid.row(row), dtype=pl.String).str.strip_chars()
    return notation.is_number(cells.filter(cells != ""))


def _get_labels(grid: pl.DataFrame, row: int) -> _Header:
    return [cell if cell and cell.strip() else None for cell in grid.row(row)]


def _is_complete(header: _Header) -> bool:
    return None not in header and len(set(header)) == len(header)


def _find_id(header: _Header, options: TableOptions) -> int | None:
    id_name = normalize_name(options.id or "id")
    return next((index for index, label in enumerate(header) if label and normalize_name(label) == id_name), None)


def _drop_repeats(grid: pl.DataFrame, rows: pl.Series, header_index: int) -> pl.Series:
    """Return the `rows` that differ from the row `header_index`."""
    is_equal = pl.all_horizontal(pl.nth(index).eq_missing(cell) for index, cell in enumerate(grid.row(header_index)))
    return rows.filter(~grid.select(is_equal).to_series().gather(rows))


def _has_second_header_row(grid: pl.DataFrame, header_index: int, rows: pl.Series, options: TableOptions) -> bool:
    """Return True if the first of `rows` has no id, and has text in numeric columns or years under merged cells."""
    if len(rows) < 2 or rows[0] != header_index + 1:
        return False
    upper, lower = _get_labels(grid, header_index), _get_labels(grid, rows[0])
    records = grid[rows.slice(1, HEADER_SEARCH_ROWS)]
    id_index = _find_id(upper, options) or 0
    has_no_id = lower[id_index] in (None, upper[id_index])
    if has_no_id and upper[id_index] and any(below and not above for above, below in zip(upper, lower, strict=True)):
        return True
    if not has_no_id and not notes.find_foreign_labels(pl.Series([lower[id_index]]), records.to_series(id_index))[0]:
        return False
    is_text = notes.find_text_cells(pl.Series(lower, dtype=pl.String), options.missing)
    if _find_numbers(grid, rows[0]).any():
        return False
    text_indices = (index for index in is_text.arg_true() if index != id_index)
    return any(notes.is_mostly_numeric(records.to_series(index)) for index in text_indices)


def _is_column_numbering(grid: pl.DataFrame, rows: pl.Series) -> bool:
    """Return True if the first of `rows` is a rule of dashes, or reads 1, 2, 3, ... and cannot be a record."""
    cells = [(cell or "").strip() for cell in grid.row(rows[0])]
    numbers = [str(number) for number in range(1, grid.width + 1)]
    if all(re.fullmatch("[-=_]{2,}", cell) for cell in cells):
        return True
    if grid.width < _MIN_NUMBERED_COLUMNS or [cell.strip("()[]") for cell in cells] != numbers:
        return False
    records = grid[rows.slice(1, HEADER_SEARCH_ROWS)]
    has_text = any(column.count() and not notes.is_mostly_numeric(column) for column in records)
    return cells != numbers or has_text


def _combine_headers(upper: _Header, lower: _Header) -> _Header:
    """Use the lower label. If it is a number or is repeated, prefix the upper label that spans its column."""
    groups = pl.Series(upper, dtype=pl.String).fill_null(strategy="forward")
    counts = Counter(lower)
    return [
        f"{group} {below}" if below and group and (counts[below] > 1 or below.isdecimal()) else below or above
        for above, below, group in zip(upper, lower, groups, strict=True)
    ]


def _check_widths(widths: pl.Series, is_filled: pl.DataFrame, header_index: int, rows: pl.Series) -> None:
    """Reject a row with too many or too few separators, whose values would be in the wrong columns."""
    if rows.is_empty():
        return
    record_widths = widths.gather(rows)
    expected_width = widths[header_index]
    if expected_width not in record_widths:  # the header or the records may have a trailing separator
        modal_width = cast(int, record_widths.mode().min())
        surplus = is_filled.columns[min(modal_width, expected_width) : max(modal_width, expected_width)]
        if not any(is_filled[name][header_index] or is_filled[name].gather(rows).any() for name in surplus):
            expected_width = modal_width
    ragged_rows = rows.filter(record_widths != expected_width)
    if len(ragged_rows):
        raise InputError(
            f"The header in row {header_index + 1} calls for {expected_width} cells, but row {ragged_rows[0] + 1} has "
            f"{widths[ragged_rows[0]]}. Look for a missing separator, or for one inside an unquoted value."
        )
