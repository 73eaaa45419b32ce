"""Writers for CSV, Parquet and xlsx."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from polars.io.plugins import register_io_source

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.formula_escape import INNER_ESCAPE, escape_formulas
from editrules.tables.frames import FLOAT_DIGITS, read_polars_frame

_MAX_SHEET_CELL_LENGTH = 32_767
_MAX_DECIMAL_PRECISION = 38
_WORKBOOK_CREATION_DATE = datetime(2000, 1, 1)  # fixed, so that results are reproducible byte for byte
_CHUNK_CELL_COUNT = 2_000_000
_SHEET_TIME_FORMATS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[hh]:mm:ss"}

# Maps each column of canonical number text to a function that infers its dtype. Only the Parquet writer calls it.
type NumericTypes = Mapping[str, Callable[[], pl.DataType]]


def split_into_chunks(row_count: int, column_count: int) -> list[slice]:
    """Return at least one slice of rows, each small enough to hold in memory as text."""
    step = max(_CHUNK_CELL_COUNT // column_count, 1)
    return [slice(start, min(start + step, row_count)) for start in range(0, max(row_count, 1), step)]


def format_units(units: ArrayLike, decimals: int) -> pl.Series:
    """Format `units`, integer multiples of 10**-decimals, as canonical text without trailing zeros. NaN is null."""
    integers = pl.Series(np.asarray(units), nan_to_null=True).cast(pl.Int128)
    if decimals == 0:
        return integers.cast(pl.String)
    digits = pl.first().abs().cast(pl.String).str.zfill(decimals + 1)
    sign = pl.when(pl.first() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = sign + digits.str.head(-decimals) + "." + digits.str.tail(decimals)
    return integers.to_frame().select(text.str.strip_chars_end("0").str.strip_suffix(".").alias("")).to_series()


def write_table(frame: pl.DataFrame, path: str | PathLike[str], numeric_columns: Collection[str] = ()) -> None:
    """Write a table.

    Parameters
    ----------
    frame : DataFrame
    path : path
        Its suffix, .csv, .parquet or .xlsx, selects the format.
    numeric_columns : collection of str
        String columns that hold numbers in canonical notation.
    """
    path = Path(path)
    check_sheet_row_limit(path.name, frame.height)
    columns = (column for column in frame if column.name in numeric_columns and column.dtype == pl.String)
    write_chunks([frame], path, {column.name: partial(infer_numeric_type, column) for column in columns})


def write_chunks(chunks: Iterable[pl.DataFrame], path: Path, numeric_types: NumericTypes) -> None:
    """Stream `chunks`, one or more frames with the same schema, to one file at `path`."""
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_xlsx}
    if path.suffix.lower() not in writers:
        raise InputError(f"Cannot write '{path.name}': the name must end in .csv, .parquet or .xlsx.")
    writers[path.suffix.lower()](iter(chunks), path, numeric_types)


def check_sheet_row_limit(file_name: str, row_count: int) -> None:
    """Raise InputError if `file_name` is a workbook, and `row_count` records and a header do not fit in a sheet."""
    if file_name.lower().endswith(".xlsx") and row_count >= limits.MAX_SHEET_ROWS:
        raise InputError(f"'{file_name}' would have more rows than a sheet holds. Write CSV or Parquet.")


def infer_numeric_type(canonical: pl.Series) -> pl.DataType:
    """Return the first of Int64, Float64, Decimal and String that holds every digit of `canonical`."""
    if canonical.cast(pl.Int64, strict=False).null_count() == canonical.null_count():
        return pl.Int64()
    long_cells = canonical.filter(canonical.str.len_bytes() > FLOAT_DIGITS)
    if not (_count_significant_digits(long_cells) > FLOAT_DIGITS).any():
        return pl.Float64()
    scale = max(canonical.str.extract(r"\.([0-9]+)").str.len_bytes().fill_null(0))
    if scale + max(canonical.str.extract("([0-9]+)").str.len_bytes().fill_null(0)) > _MAX_DECIMAL_PRECISION:
        return pl.String()
    return pl.Decimal(_MAX_DECIMAL_PRECISION, scale)


def _count_significant_digits(canonical: pl.Series) -> pl.Series:
    return canonical.str.replace_all("[-.]", "").str.strip_chars("0").str.len_bytes()


def _write_csv(chunks: Iterator[pl.DataFrame], path: Path, numeric_types: NumericTypes) -> None:
    with path.open("wb") as file:
        for index, chunk in enumerate(chunks):
            names = escape_formulas(pl.Series(chunk.columns))
            columns = (
                escape_formulas(column) if column.dtype == pl.String and column.name not in numeric_types else column
                for column in chunk
            )
            frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
            texts = [names, *(column for column in frame.select(pl.col(pl.String)) if column.name not in numeric_types)]
            # polars has no setting to quote a cell for a semicolon or tab, other than to quote all text.
            needs_quotes = any(column.str.contains(INNER_ESCAPE).any() for column in texts)
            quote_style: Literal["non_numeric", "necessary"] = "non_numeric" if needs_quotes else "necessary"
            frame.write_csv(file, include_header=index == 0, float_scientific=False, quote_style=quote_style)


def _write_parquet(chunks: Iterator[pl.DataFrame], path: Path, numeric_types: NumericTypes) -> None:
    dtypes = {name: infer_type() for name, infer_type in numeric_types.items()}
    typed_chunks = (
        pl.DataFrame([column.cast(dtypes.get(column.name, column.dtype)) for column in chunk]) for chunk in chunks
    )
    first_chunk = next(typed_chunks)
    source = register_io_source(lambda *_: chain([first_chunk], typed_chunks), schema=first_chunk.schema)
    with path.open("wb") as file:
        source.sink_parquet(file, row_group_size=max(_CHUNK_CELL_COUNT // first_chunk.width, 1))


def _write_xlsx(chunks: Iterator[pl.DataFrame], path: Path, numeric_types: NumericTypes) -> None:
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    first_chunk = next(chunks)
    settings = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False, "tmpdir": path.parent}
    with Workbook(path, settings | {"nan_inf_to_errors": True}) as workbook:
        workbook.set_properties({"created": _WORKBOOK_CREATION_DATE})
        sheet = workbook.add_worksheet()
        sheet.add_write_handler(str, type(sheet).write_string)  # otherwise "{=...}" becomes an array formula
        sheet.freeze_panes(1, 0)
        for value_type, number_format in _SHEET_TIME_FORMATS.items():
            cell_format = workbook.add_format({"num_format": number_format})
            sheet.add_write_handler(value_type, partial(_write_sheet_time, cell_format))
        sheet.write_row(0, 0, first_chunk.columns)
        row_index = 0
        for chunk in chain([first_chunk], chunks):
            columns = [_convert_to_sheet_values(column, column.name in numeric_types) for column in chunk]
            for row in zip(*columns, strict=True):
                row_index += 1
                check_sheet_row_limit(path.name, row_index)
                sheet.write_row(row_index, 0, row)


def _write_sheet_time(cell_format: object, sheet: Any, row: int, column: int, value: object, *_: object) -> object:
    return sheet.write_datetime(row, column, value, cell_format)


def _convert_to_sheet_values(column: pl.Series, is_numeric: bool) -> list[object]:
    if column.dtype.is_numeric():
        text = read_polars_frame(column.to_frame("value")).frame.to_series()
        if column.dtype.is_float():  # through text, so that a float32 gains no digits
            return text.cast(pl.Float64).to_list()
        column, is_numeric = text, True
    elif column.dtype in (pl.Boolean, pl.Time, pl.Duration) or _has_sheet_dates(column):
        return column.to_list()
    elif column.dtype != pl.String:
        column = read_polars_frame(column.to_frame("value")).frame.to_series().alias(column.name)
    if (column.str.len_chars() > _MAX_SHEET_CELL_LENGTH).any():
        raise InputError(f"Column '{column.name}' has more text in a cell than a sheet holds. Write CSV or Parquet.")
    if not is_numeric:
        return column.to_list()
    fits_float = _count_significant_digits(column) <= FLOAT_DIGITS
    return [float(cell) if fits else cell for cell, fits in zip(column, fits_float, strict=True)]


def _has_sheet_dates(column: pl.Series) -> bool:
    """Return True for dates that a sheet can hold: without a time zone, and from 1900 to 9999."""
    is_naive = column.dtype in (pl.Date, pl.Datetime) and not getattr(column.dtype, "time_zone", None)
    return is_naive and column.dt.year().is_between(1900, 9999).all()
