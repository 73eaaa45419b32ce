"""Find a value that many records' intervals share, and its simplest form."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray

_CHANCE_LOG_PRECISION = 1.5  # an interval of a lower log(value / width) covers any point too easily to count
_MAX_LOG_PRECISION = 8.0
_MIN_WEIGHT = 8.0
_MAX_DIGITS = 12


class Spike(NamedTuple):
    column: int
    lower: float  # the intersection of the intervals that cover it
    upper: float
    is_covering: BoolArray

    def simplify_value(self) -> tuple[float, float]:
        """Return the value, or reciprocal, with the fewest digits in the interval; and its relative uncertainty.

        That is 0 if the value has so few digits that it is not in the interval by chance.
        """
        middle = (self.lower + self.upper) / 2
        relative_width = (self.upper - self.lower) / abs(middle)
        for digit_count in range(1, _MAX_DIGITS):
            for value in float(f"{middle:.{digit_count}g}"), 1 / float(f"{1 / middle:.{min(digit_count, 3)}g}"):
                if self.lower - 1e-12 <= value <= self.upper + 1e-12:
                    return value, 0.0 if relative_width * 10**digit_count < 0.1 else relative_width
        return middle, relative_width


def divide_intervals(
    numerator: FloatArray, numerator_radius: FloatArray | float, denominator: FloatArray, radius: FloatArray | float
) -> tuple[FloatArray, FloatArray]:
    """Return the bounds of the quotient of two intervals, given by center and radius. NaN if either contains 0."""
    is_signed = (np.abs(numerator) > numerator_radius) & (np.abs(denominator) > radius)
    sign = np.where(is_signed, np.sign(numerator * denominator), np.nan)
    magnitude = np.where(is_signed, np.abs(denominator), np.nan)
    near = sign * (np.abs(numerator) - numerator_radius) / (magnitude + radius)
    far = sign * (np.abs(numerator) + numerator_radius) / (magnitude - radius)
    return np.minimum(near, far), np.maximum(near, far)


def find_spikes(lower: FloatArray, upper: FloatArray, min_count: int) -> list[Spike]:
    """Return, for each column that has one, the point that the most precise intervals cover.

    Parameters
    ----------
    lower, upper : ndarray of shape (record_count, column_count)
        Intervals that do not contain 0, or NaN.
    min_count : int
        Of the covering intervals.
    """
    if len(lower) < min_count or not lower.size:
        return []
    precision = np.log(np.abs(lower + upper) / (2 * (upper - lower) + 1e-300))
    weights = np.nan_to_num(np.clip(precision, _CHANCE_LOG_PRECISION, _MAX_LOG_PRECISION) - _CHANCE_LOG_PRECISION)
    ends = np.nan_to_num(np.concatenate([lower, np.nextafter(upper, np.inf)]).T)
    order = np.argsort(ends, axis=1)
    coverage = np.take_along_axis(np.concatenate([weights, -weights]).T, order, 1).cumsum(1)
    spikes = []
    for column in np.flatnonzero(coverage.max(1) >= _MIN_WEIGHT).tolist():
        point = ends[column, order[column, coverage[column].argmax()]]
        is_covering = (lower[:, column] <= point) & (point <= upper[:, column])
        if (is_covering & (weights[:, column] > 0)).sum() >= min_count:
            bounds = float(lower[is_covering, column].max()), float(upper[is_covering, column].min())
            spikes.append(Spike(column, *bounds, is_covering))
    return spikes
