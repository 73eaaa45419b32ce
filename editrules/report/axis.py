"""Axis scales and ticks."""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.report.formatting import format_compact

_MAX_LINEAR_RATIO = 50  # an axis is logarithmic if the largest magnitude exceeds the 2nd percentile by more
_PADDING = 0.04
_MIN_LOG_SPAN = 4.7  # two powers of ten, so that there are two ticks


class Axis(NamedTuple):
    """A linear scale or, if `linear_width` is set, asinh(value / linear_width). `low` and `high` are on it."""

    low: float
    high: float
    linear_width: float | None = None

    def normalize_values(self, values: FloatArray) -> FloatArray:
        """Return the position of each of `values`, from 0 at `low` to 1 at `high`."""
        return ((np.arcsinh(values / self.linear_width) if self.linear_width else values) - self.low) / (
            self.high - self.low
        )

    def build_grid(self, count: int) -> FloatArray:
        """Return `count` values whose positions are evenly spaced from `low` to `high`."""
        scaled = np.linspace(self.low, self.high, count)
        return np.sinh(scaled) * self.linear_width if self.linear_width else scaled

    def compute_ticks(self, max_count: int) -> list[tuple[float, str]]:
        """Return the normalized position and the label of about `max_count` ticks at most."""
        span = self.high - self.low
        if self.linear_width is None:
            power = 10.0 ** math.floor(math.log10(span / max_count))
            step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / max_count)
            values = [
                step * multiple for multiple in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
            ]
            return [((value - self.low) / span, format_compact(value, 9)) for value in values]
        power_step = math.ceil(span / math.log(10) / max_count)
        first_power = round(math.log10(self.linear_width))
        powers = range(first_power, first_power + math.ceil(max(-self.low, self.high) / math.log(10)) + 1)
        magnitudes = [10.0**power for power in powers if power % power_step == 0]
        if self.low <= 0 <= self.high:
            magnitudes = [
                magnitude
                for magnitude in magnitudes
                if math.asinh(magnitude / self.linear_width) >= 0.8 * span / max_count
            ]
        candidates = (
            (math.asinh(tick_value / self.linear_width), tick_value)
            for tick_value in (0.0, *magnitudes, *(-magnitude for magnitude in magnitudes))
        )
        return [
            ((position - self.low) / span, format_compact(tick_value))
            for position, tick_value in candidates
            if self.low <= position <= self.high
        ]


def _choose_linear_width(values: FloatArray) -> float | None:
    magnitudes = np.abs(values[values != 0])
    if not len(magnitudes):
        return None
    second_percentile = float(np.partition(magnitudes, len(magnitudes) // 50)[len(magnitudes) // 50])
    return (
        10.0 ** math.floor(math.log10(second_percentile))
        if magnitudes.max() > _MAX_LINEAR_RATIO * second_percentile
        else None
    )


def _build_padded_axis(values: FloatArray, linear_width: float | None) -> Axis:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if linear_width:
        low = math.asinh(low / linear_width)
        high = math.asinh(high / linear_width)
        padding = max(_PADDING * (high - low), (_MIN_LOG_SPAN - (high - low)) / 2)
    else:
        padding = max(_PADDING * (high - low), 1e-6 * abs(high)) if high > low else abs(high) / 10 or 1
    return Axis(low - padding, high + padding, linear_width)


def fit_axis(*series: FloatArray, linear: bool = False) -> Axis:
    """Return an axis that contains all the finite values in `series`. `linear` forbids a logarithmic scale."""
    values = np.concatenate(series)
    return _build_padded_axis(values, None if linear else _choose_linear_width(values))


def fit_axes(x: list[FloatArray], y: list[FloatArray], shared_scale: bool) -> tuple[Axis, Axis]:
    """Return axes for the series in `x` and in `y`. With `shared_scale`, the line y = x is straight."""
    if not shared_scale:
        return fit_axis(*x), fit_axis(*y)
    linear_width = _choose_linear_width(np.concatenate(x + y))
    return _build_padded_axis(np.concatenate(x), linear_width), _build_padded_axis(np.concatenate(y), linear_width)
