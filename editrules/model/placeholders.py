"""Find placeholders: undeclared codes for a missing value, such as 999999 or -9, in numeric fields.

A frequent value is not enough, since true values are heaped and top-coded too. A placeholder must also be unrelated to
the rest of its records, or lie far from every other value.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from editrules.array_types import FloatArray
from editrules.error_mechanisms import ErrorPattern
from editrules.model.size_model import SizeModel

_CODE_DIGITS = re.compile(r"(\d)\1{2,}|9{3,}[6-8]")  # 555, 999999, 99998
_NEGATIVE_CODE_DIGITS = re.compile(r"(\d)\1*|9+[6-8]")  # -1, -8, -99, -997
_MIN_LONE_NINES = 5  # so many nines are a code even in a single record
_MIN_COUNT, _MIN_OTHER_COUNT = 2, 5  # of a value that looks like a code, and of any other
_MIN_SHARED_COUNT = 3  # of records that have one code in several fields
_MAX_NEARBY_FRACTION = 0.02  # of the values that may be as small as a one-digit negative code
_MIN_DISTINCT_VALUES = 15  # a field with fewer is a scale or a count, whose values all repeat
_MIN_CODE_GAP, _MIN_OTHER_GAP = 3.0, 20.0  # ratio to the field's other large values
_LARGE_QUANTILE = 0.995
_MAX_EQUAL_FRACTION = 0.2  # of the records in which two fields are equal, for a code in both to be evidence
_MIN_IMPLAUSIBLE_COUNT = 2  # one record may have a random error
_MIN_IMPLAUSIBLE_FRACTION = 0.3  # of the records with a code that lies among other values
_IMPLAUSIBLE_SCORE = 3.0  # residual standard deviations


def _remove_decimals(value: float, decimals: int) -> str:
    """Return the digits of `value`, without decimals that are all zero."""
    whole, remainder = divmod(int(abs(value)), 10**decimals)
    return str(int(abs(value)) if remainder else whole)


def _list_repeated_values(column: FloatArray, decimals: int) -> tuple[dict[float, int], set[float]]:
    """Return the count of each value that may be a placeholder, and those of them that look like a code."""
    values, counts = np.unique(column[np.abs(column) > 0], return_counts=True)
    if len(values) < _MIN_DISTINCT_VALUES:
        return {}, set()
    has_nines = (values / 10**decimals + 1) % 10**_MIN_LONE_NINES == 0
    is_listed = (counts >= _MIN_COUNT) | (has_nines & (values > 0))
    repeated = dict(zip(values[is_listed].tolist(), counts[is_listed].tolist(), strict=True))
    codes = {
        value
        for value in repeated
        if (_NEGATIVE_CODE_DIGITS if value < 0 else _CODE_DIGITS).fullmatch(_remove_decimals(value, decimals))
    }
    return repeated, codes


def _estimate_implausible_fraction(records: FloatArray, field: int, value: float, model: SizeModel) -> float:
    """Return the fraction of `records` for whose size `value` is implausible, or NaN if no size is known without it."""
    others = records.copy()
    others[:, field] = np.nan
    sizes = model.estimate_sizes(others)
    residuals = np.log(value) - model.center[field] - sizes.median[sizes.precision > 1] * model.loading[field]
    if not len(residuals) or not model.loading[field]:
        return np.nan
    return float(np.mean(np.abs(residuals) > _IMPLAUSIBLE_SCORE * model.residual_scale[field]))


def _is_isolated_negative(value: float, count: int, ordinary: FloatArray, decimals: int) -> bool:
    """Return True unless `value` continues the other values, as -2 does in a count that runs through zero."""
    is_nearby = (ordinary > 0) & (ordinary <= 10 ** (decimals + 1)) & (value > -(10 ** (decimals + 1)))
    return bool((ordinary < 0).sum() <= count / 10 and is_nearby.mean() <= _MAX_NEARBY_FRACTION)


def _find_field_placeholders(
    cells: FloatArray, uncoded: FloatArray, field: int, decimals: int, model: SizeModel
) -> Iterator[float]:
    """Yield the placeholders of `field`. `uncoded` is `cells` without the values that look like codes."""
    repeated, codes = _list_repeated_values(cells[:, field], decimals)
    ordinary = uncoded[:, field][np.abs(uncoded[:, field]) > 0]
    if not len(ordinary):
        return
    # Quantiles of the distinct values are not moved by a spike.
    large_value = np.quantile(np.unique(np.abs(ordinary)), _LARGE_QUANTILE, method="lower")
    for value, count in repeated.items():
        if value < 0:
            if value in codes and _is_isolated_negative(value, count, ordinary, decimals):
                yield value
        elif value in codes or (count >= _MIN_OTHER_COUNT and value > _MIN_OTHER_GAP * large_value):
            has_value = cells[:, field] == value
            implausible_fraction = _estimate_implausible_fraction(uncoded[has_value], field, value, model)
            # A part often equals its total, whatever the value is.
            is_unrelated = (uncoded == uncoded[:, [field]])[np.abs(uncoded[:, field]) > 0].mean(0) < _MAX_EQUAL_FRACTION
            is_shared = (cells[has_value][:, is_unrelated] == value).any(1).sum() >= max(_MIN_SHARED_COUNT, count / 2)
            is_implausible = implausible_fraction >= max(_MIN_IMPLAUSIBLE_FRACTION, _MIN_IMPLAUSIBLE_COUNT / count)
            is_long = len(_remove_decimals(value, decimals)) > 3
            is_top_code = value >= ordinary.max() and (ordinary > value / 2).sum() > count / 10
            if value > _MIN_CODE_GAP * large_value:
                if not implausible_fraction < _MIN_IMPLAUSIBLE_FRACTION:
                    yield value
            elif is_long and not is_top_code and (is_implausible or is_shared):
                yield value


def mask_placeholders(cells: FloatArray, patterns: Iterable[ErrorPattern]) -> FloatArray:
    """Return a copy of `cells` in which the placeholders among `patterns` are missing."""
    masked = cells.copy()
    for pattern in patterns:
        if pattern.is_placeholder:
            masked[cells[:, pattern.field] == pattern.constant, pattern.field] = np.nan
    return masked


def find_placeholders(cells: FloatArray, decimals: dict[int, int], model: SizeModel) -> list[ErrorPattern]:
    """Return a pattern for each placeholder.

    Parameters
    ----------
    cells : ndarray of shape (record_count, column_count)
        Reported values, in grid steps.
    decimals : dict
        The decimals of each editable numeric field, by its column.
    model : SizeModel
    """
    uncoded = cells.copy()
    for field, field_decimals in decimals.items():
        codes = _list_repeated_values(cells[:, field], field_decimals)[1]
        uncoded[np.isin(cells[:, field], list(codes)), field] = np.nan
    return [
        ErrorPattern(field, scale=0.0, constant=value)
        for field, field_decimals in decimals.items()
        for value in _find_field_placeholders(cells, uncoded, field, field_decimals, model)
    ]
