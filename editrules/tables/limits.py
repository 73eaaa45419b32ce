"""Size limits on tables. Readers check them before the work that would exhaust memory."""

from collections.abc import Sequence

import polars as pl

from editrules.errors import InputError

MAX_BYTES = 2 * 2**30
MAX_MARKUP_BYTES = 512 * 2**20  # parsing JSON or unpacked xlsx takes many times its size in memory
MAX_ROWS = 20_000_000
MAX_COLUMNS = 5_000
MAX_CELLS = 300_000_000
MAX_COMPRESSION_RATIO = 100  # real workbooks unpack to 5 to 30 times their size
MAX_SHEET_ROWS = 1_048_576
MAX_PADDING_RATIO = 50
_PADDING_EXEMPT_CELLS = 5_000_000


def check_byte_count(byte_count: int, subject: str, limit: int) -> None:
    """Raise InputError, with a sentence about `subject`, if `byte_count` exceeds `limit`."""
    if byte_count > limit:
        raise InputError(f"{subject} is over the limit of {limit // 2**20:,} MiB.")


def check_shape(row_count: int, column_count: int) -> None:
    """Raise InputError if a table of this shape has too many rows, columns or cells."""
    for unit, count, limit in (
        ("rows", row_count, MAX_ROWS),
        ("columns", column_count, MAX_COLUMNS),
        ("cells", row_count * column_count, MAX_CELLS),
    ):
        if count > limit:
            raise InputError(f"The data have more than the limit of {limit:,} {unit}.")


def check_density(widths: Sequence[int] | pl.Series, column_count: int) -> None:
    """Raise InputError if padding rows of these `widths` to `column_count` would multiply the memory that they need."""
    if len(widths) * column_count > _PADDING_EXEMPT_CELLS:
        counts = pl.Series(widths, dtype=pl.Int64)
        if len(counts) * column_count > MAX_PADDING_RATIO * counts.sum():
            raise InputError(
                f"The data have {column_count:,} columns, over {MAX_PADDING_RATIO} times as many as the average row "
                f"has cells. Look for stray cells or separators, first in row {(counts.arg_max() or 0) + 1}."
            )
