"""The table of pooled estimates, and its text and JSON forms."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any

import polars as pl

from editrules.inference.rubin_rules import PooledEstimates
from editrules.tables.frames import convert_to_input_type
from editrules.tables.write import write_table

_NUMERIC_COLUMNS = (*PooledEstimates._fields, "total_from_imputation", "raw", "edited", "records")
_PRINTED_COLUMNS = ("raw", "edited", "estimate", "std_error", "lower", "upper", "df")
_PERCENTAGE_HEADINGS = {"variance_from_imputation": "of variance", "total_from_imputation": "of total"}
_MAX_PRINTED_ROWS = 200


def get_key_column_name(column: str, reserved_names: Sequence[str] = ("statistic", "of", "term", "per")) -> str:
    """Return the output name of a user's column: prefixed with ``by_`` if it collides with one of the table's."""
    return f"by_{column}" if column.removeprefix("by_") in (*reserved_names, *_NUMERIC_COLUMNS) else column


def format_number(value: object) -> str:
    """Format a float to at least four significant digits, None as empty, and anything else with `str`."""
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if not 1e-4 <= abs(value) < 1e15:
        return f"{value:.4g}"
    return f"{value:,.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def format_table(frame: pl.DataFrame) -> str:
    """Format `frame` without its empty columns, right-aligned from the first numeric column on."""
    columns, is_right_aligned = [], False
    for column in frame.head(_MAX_PRINTED_ROWS):
        is_right_aligned |= column.dtype.is_numeric()
        if column.null_count() < len(column):
            cells = [column.name, *map(format_number, column)]
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if is_right_aligned else cell.ljust(width) for cell in cells])
    lines = ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]
    if len(frame) > _MAX_PRINTED_ROWS:
        lines.append(f"... and {len(frame) - _MAX_PRINTED_ROWS:,} more rows")
    return "\n".join(lines)


def convert_to_records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the rows as dicts for JSON, which has no infinity: non-finite floats become None."""
    floats = pl.col(pl.Float64)
    return frame.with_columns(pl.when(floats.is_finite()).then(floats)).to_dicts()


class Estimates:
    """The result of `estimate` or `pool`.

    Attributes
    ----------
    table : DataFrame
        A pandas frame if the input was one, and a polars frame otherwise.
    warnings : list of str
    imputations : int
        The number of imputations that were pooled.
    level : float
        The confidence level of the intervals.
    """

    def __init__(
        self, frame: pl.DataFrame, warnings: list[str], imputations: int, level: float, source: object
    ) -> None:
        self._frame = frame
        self.table = convert_to_input_type(source, frame)
        self.warnings = warnings
        self.imputations = imputations
        self.level = level

    def as_json(self) -> dict[str, Any]:
        """Return the fields of `EstimatesReport`."""
        rows = convert_to_records(self._frame)
        return {"estimates": rows, "imputations": self.imputations, "level": self.level, "warnings": self.warnings}

    def describe(self) -> str:
        """Return the main columns and the warnings as text."""
        frame = self._frame
        printed = frame.select(
            *(name for name in frame.columns if name not in _NUMERIC_COLUMNS),
            *(name for name in _PRINTED_COLUMNS if name in frame),
            *(
                (100 * pl.col(name)).round(1).cast(pl.String).add("%").alias(heading)
                for name, heading in _PERCENTAGE_HEADINGS.items()
                if name in frame
            ),
        )
        legend = (
            f"{100 * self.level:g}% intervals from {self.imputations} imputations. "
            "Percentages are the parts due to imputation."
        )
        return "\n".join([format_table(printed), "", legend, *(f"Warning: {warning}" for warning in self.warnings)])

    __repr__ = describe

    def write(self, path: str | PathLike[str]) -> None:
        """Write the table to `path`, as CSV, Parquet or xlsx according to its suffix."""
        write_table(self._frame, path)
