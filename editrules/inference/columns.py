"""The interface through which estimators read a data set: columns of numbers or of category labels."""

from typing import Protocol

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError

MAX_CATEGORY_COUNT = 500
MAX_MAGNITUDE = 1e100  # keeps sums of squares finite


class Columns(Protocol):
    def require_column(self, name: str) -> str:
        """Return the column's name as the header spells it. Raise InputError if there is no such column."""

    def is_numeric(self, column: str) -> bool: ...

    def is_ordinal(self, column: str) -> bool:
        """Return True if the column has ordered codes, which `get_numbers` can score."""

    def get_numbers(self, column: str) -> FloatArray:
        """Return the column as floats, with NaN for missing values."""

    def get_labels(self, column: str) -> pl.Series:
        """Return the column as category labels, with null for missing values."""

    def format_location(self, record_index: int, column: str) -> str: ...


def reject_invalid_cells(is_invalid: BoolArray, data: Columns, column: str, reason: str) -> None:
    """Raise InputError for the first cell of `column` where `is_invalid` is true. `reason` completes the sentence."""
    if is_invalid.any():
        raise InputError(f"The cell at {data.format_location(int(is_invalid.argmax()), column)} {reason}")


def check_magnitude(values: FloatArray, data: Columns, column: str) -> FloatArray:
    """Return `values`, or raise InputError if one exceeds `MAX_MAGNITUDE` in absolute value."""
    reason = f"is over the limit of {MAX_MAGNITUDE:g} in absolute value."
    reject_invalid_cells(np.abs(values) > MAX_MAGNITUDE, data, column, reason)
    return values


def format_number_labels(values: FloatArray) -> pl.Series:
    """Return one label for each distinct number, so that 1 and 1.0 are the same category."""
    return pl.Series(values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")


def sort_unique_labels(labels: pl.DataFrame) -> pl.DataFrame:
    """Return the distinct rows, sorted numerically where labels are numbers and as text otherwise."""
    keys = [key for name in labels.columns for key in (pl.col(name).cast(pl.Float64, strict=False), pl.col(name))]
    return labels.unique().sort(keys, nulls_last=True)


def list_categories(labels: pl.Series, column: str) -> list[str]:
    """Return the sorted distinct `labels`. `column` names them in the error for too many categories."""
    distinct = labels.drop_nulls().unique()
    if len(distinct) > MAX_CATEGORY_COUNT:
        raise InputError(f"Column '{column}' has more than the limit of {MAX_CATEGORY_COUNT} categories.")
    return sort_unique_labels(distinct.to_frame("label")).to_series().to_list()


def build_indicators(labels: pl.Series, categories: list[str]) -> FloatArray:
    """Return a 0/1 matrix of shape (record_count, category_count), with NaN rows for missing or unlisted labels."""
    indices = labels.cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Float64).to_numpy()[:, None]
    return np.where(np.isnan(indices), np.nan, indices == np.arange(len(categories)))
