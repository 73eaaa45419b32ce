"""Detection of absurd magnitudes, such as a fill value of 1e36, which must not enter any statistic of a batch."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray

_MIN_GAP = 1e6  # the ratio of an absurd magnitude to the largest ordinary one
_MIN_SPARSE_GAP = 1e12  # in a column with too few ordinary values to show its range
_MIN_ORDINARY_COUNT = 10
_MAX_ABSURD_FRACTION = 0.25  # of a column's non-zero values


def find_absurd_values(values: FloatArray) -> BoolArray:
    """Return True for each of the 1-D `values` that a gap of `_MIN_GAP` separates from most of the non-zero ones."""
    magnitudes = np.abs(values)
    nonzero = magnitudes[magnitudes > 0]
    max_count = max(int(_MAX_ABSURD_FRACTION * len(nonzero)), 1)
    if len(nonzero) < 2 or np.count_nonzero(nonzero > nonzero.max() / _MIN_GAP) > max_count:
        return np.zeros(len(values), bool)
    largest = np.sort(nonzero)[-max_count - 1 :]
    ordinary_counts = np.arange(len(nonzero) - max_count, len(nonzero))
    gaps = np.where(ordinary_counts >= _MIN_ORDINARY_COUNT, _MIN_GAP, _MIN_SPARSE_GAP)
    return np.asarray(magnitudes > largest[:-1][largest[1:] / gaps >= largest[:-1]].min(initial=np.inf))


def mask_absurd_values(values: FloatArray) -> FloatArray:
    """Return the 1-D `values` with NaN for the absurd ones."""
    is_absurd = find_absurd_values(values)
    return np.where(is_absurd, np.nan, values) if is_absurd.any() else values
