"""Delimited text: CSV, TSV and similar formats."""

import csv
import io
import re
from collections.abc import Iterator
from typing import cast

import polars as pl

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.header_detection import extract_table
from editrules.tables.options import TableOptions
from editrules.tables.table import Cells

_SEPARATORS = ",;\t|: "
_SAMPLE_LENGTH = 2**17
_SAMPLE_LINE_COUNT = 60
_CHUNK_ROWS = 50_000
_CELL_BOUNDARY = "\0"  # separates cells after quotes are resolved; decoded text never contains it


def read_delimited(text: str, options: TableOptions) -> Cells:
    text = text.removesuffix("\x1a")  # the end-of-file mark of old Windows programs
    limits.check_shape(max(text.count("\n"), text.count("\r")), 1)
    separator = "\t" if options.separator == "tab" else options.separator
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):  # Excel's own first line
        text, separator = text[hint.end() :], separator or hint[1]
    separator = separator or _detect_separator(text)
    if '"' in text or separator == " ":
        lines, boundary = _resolve_quotes(text, separator), _CELL_BOUNDARY
    else:
        normalized = text.replace("\r\n", "\n").replace("\r", "\n")
        lines, boundary = pl.Series([normalized]).str.split("\n")[0], separator
    widths = lines.str.count_matches(boundary, literal=True) + 1
    if _has_row_names(text, separator, widths):
        lines, widths = lines.scatter(0, boundary + lines[0]), widths.scatter(0, widths[1])
    width = cast(int | None, widths.max()) or 1
    limits.check_shape(len(lines), width)
    limits.check_density(widths, width)
    grid = lines.str.split_exact(boundary, width - 1).struct.unnest().select(pl.when(pl.all() != "").then(pl.all()))
    cells = Cells(grid, default_decimal_mark="." if separator == "," else None, is_text_file=True)
    return extract_table(cells, options, widths)


def _parse_rows(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        text = re.sub(r"(?m)(?<! ) +(?=\r?$)", "", text)
    is_padded = separator == " " or f'{separator} "' in text[:_SAMPLE_LENGTH]
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=is_padded, strict=strict)


def _detect_separator(text: str) -> str:
    sample = "\n".join(text[:_SAMPLE_LENGTH].splitlines()[:_SAMPLE_LINE_COUNT])
    candidates = [separator for separator in _SEPARATORS if sample.count(separator) > 1]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    from clevercsv import Detector  # slow to import

    dialect = Detector().detect(sample, delimiters=candidates)
    if dialect is None:
        raise InputError("The file's separator is ambiguous. Set the option 'separator'.")
    return dialect.delimiter or ","


def _has_row_names(text: str, separator: str, widths: pl.Series) -> bool:
    """Return True for the output of R's write.table, whose header has no cell for the quoted row numbers."""
    starts_with_row_one = re.match(rf'"[^\r\n]*\r?\n"1"{re.escape(separator)}', text)
    return bool(starts_with_row_one) and bool((widths.slice(1) == widths[0] + 1).all())


def _resolve_quotes(text: str, separator: str) -> pl.Series:
    """Return one string for each row. Parsing is strict, because an unclosed quote would absorb later records."""
    chunks = [pl.Series(dtype=pl.String)]
    lines: list[str] = []
    try:
        for row in _parse_rows(text, separator, strict=True):
            lines.append(_CELL_BOUNDARY.join(row))
            if len(lines) == _CHUNK_ROWS:
                chunks.append(pl.Series(lines, dtype=pl.String))
                lines = []
    except csv.Error:
        raise InputError(
            f"Row {sum(map(len, chunks)) + len(lines) + 1} has a quote that is not closed at the end of its cell, "
            f"or a cell of more than {csv.field_size_limit():,} characters."
        ) from None
    return pl.concat([*chunks, pl.Series(lines, dtype=pl.String)])
