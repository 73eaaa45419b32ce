"""Dates as numbers of days since 1970-01-01."""

from datetime import date

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

ISO_FORMAT = "%Y-%m-%d"
COMPACT_FORMAT = "%Y%m%d"
_PROBE_SIZE = 100  # cells, of which one must be a date
_EPOCH = date(1970, 1, 1)


def convert_to_days(value: date) -> int:
    return (value - _EPOCH).days


MIN_DAY, MAX_DAY = convert_to_days(date(1000, 1, 1)), convert_to_days(date.max)  # the years that have four digits


def parse_dates(cells: pl.Series, date_format: str) -> NDArray[np.float64]:
    """Return the day of each of `cells`, or NaN if it is null or not a valid date in `date_format`."""
    if is_numeric_format(date_format):  # a numeric source type drops a leading zero
        cells = cells.str.zfill(len(_EPOCH.strftime(date_format)))
    days = cells.str.to_date(date_format, strict=False).to_physical().cast(pl.Float64).to_numpy()
    return np.where((days >= MIN_DAY) & (days <= MAX_DAY), days, np.nan)


def format_dates(days: ArrayLike, date_format: str) -> pl.Series:
    """Return `days` as text in `date_format`. NaN is null."""
    return pl.Series(np.asarray(days, float), nan_to_null=True).cast(pl.Int32).cast(pl.Date).dt.to_string(date_format)


def is_numeric_format(date_format: str) -> bool:
    return _EPOCH.strftime(date_format).isdigit()


def is_complete_format(date_format: str) -> bool:
    """Return True if `date_format` is valid, and preserves the day, the month and the century."""
    days = np.array([-20_000.0, 19_000.0])
    try:
        return bool((parse_dates(format_dates(days, date_format), date_format) == days).all())
    except pl.exceptions.PolarsError, ValueError:
        return False


def has_format(cells: pl.Series, date_format: str, min_fraction: float = 0.5) -> bool:
    """Return True if at least `min_fraction` of the non-null `cells` are dates in `date_format`."""
    cells = cells.drop_nulls()
    if not np.isfinite(parse_dates(cells.head(_PROBE_SIZE), date_format)).any():
        return False
    return bool(np.isfinite(parse_dates(cells, date_format)).mean() >= min_fraction)
