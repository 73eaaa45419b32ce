"""The error mechanisms whose reported value is independent of the true magnitude.

LOG_UNIFORM is log-uniform over the field's observed range. EMPIRICAL_MARGINAL is the smoothed histogram of the field's
reported values. FALSE_NONZERO is that histogram without zero, and applies only to a true zero. Each is a table over
signed bins of equal width in log magnitude, and is uniform within a bin.
"""

import numpy as np
from numpy.typing import NDArray

from editrules.error_mechanisms import EMPIRICAL_MARGINAL, FALSE_NONZERO, LOG_UNIFORM
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import RngState, draw_categorical, draw_uniform

_POSITIVE_BIN_STARTS = np.unique(np.ceil(np.exp(np.arange(0, 44, 0.25))))
# Bin b holds BIN_EDGES[b] <= value < BIN_EDGES[b + 1].
BIN_EDGES = np.concatenate([1 - _POSITIVE_BIN_STARTS[:0:-1], [0.0], _POSITIVE_BIN_STARTS])
BIN_COUNT = len(BIN_EDGES) - 1
_ZERO_BIN = len(_POSITIVE_BIN_STARTS) - 1
_BIN_MAGNITUDES = np.stack(
    [np.minimum(abs(BIN_EDGES[:-1]), abs(BIN_EDGES[1:] - 1)), np.maximum(abs(BIN_EDGES[:-1]), abs(BIN_EDGES[1:] - 1))]
)
_LOG_WIDTHS = np.log1p(np.diff(BIN_EDGES) / np.maximum(_BIN_MAGNITUDES[0] - 0.5, 0.5))


def build_independent_tables(reported: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return bin probabilities of shape (field_count, 3, BIN_COUNT) from `reported`, (record_count, field_count)."""
    tables = np.zeros((reported.shape[1], 3, BIN_COUNT))
    for table, column in zip(tables, reported.T, strict=True):
        bin_indices = np.clip(np.searchsorted(BIN_EDGES, column[~np.isnan(column)], side="right") - 1, 0, BIN_COUNT - 1)
        counts = np.bincount(bin_indices, minlength=BIN_COUNT).astype(float)
        zero_count, counts[_ZERO_BIN] = counts[_ZERO_BIN], 0
        observed_magnitudes = _BIN_MAGNITUDES[:, counts > 0] if counts.any() else np.ones((2, 1))
        is_in_range = (_BIN_MAGNITUDES[0] >= observed_magnitudes.min()) & (
            _BIN_MAGNITUDES[1] <= observed_magnitudes.max()
        )
        negative_fraction = (counts[:_ZERO_BIN].sum() + 0.01) / (counts.sum() + 1)
        log_uniform = (
            _LOG_WIDTHS
            * np.where(is_in_range, 1, 1e-3)
            * np.where(BIN_EDGES[:-1] < 0, negative_fraction, 1 - negative_fraction)
        )
        log_uniform[_ZERO_BIN] = log_uniform.max()
        table[LOG_UNIFORM] = log_uniform / log_uniform.sum()
        table[FALSE_NONZERO] = np.convolve(counts, [0.25, 0.5, 0.25], "same") + table[LOG_UNIFORM]
        table[FALSE_NONZERO, _ZERO_BIN] = 0
        table[EMPIRICAL_MARGINAL] = table[FALSE_NONZERO]
        table[EMPIRICAL_MARGINAL, _ZERO_BIN] = zero_count
    return tables / tables.sum(2, keepdims=True)


@jit_internal
def find_bin(value: float) -> int:
    """Return the index of the bin that contains `value`."""
    low, high = 0, BIN_COUNT
    while high - low > 1:
        middle = (low + high) // 2
        if BIN_EDGES[middle] <= value:
            low = middle
        else:
            high = middle
    return low


@jit_internal
def compute_independent_pmf(
    weights: NDArray[np.float64], table: NDArray[np.float64], bin_index: int, true_value: float
) -> float:
    """Return sum_m weights[m] table[m, bin_index] / bin width, over the mechanisms that apply to `true_value`."""
    mass: float = (
        weights[LOG_UNIFORM] * table[LOG_UNIFORM, bin_index]
        + weights[EMPIRICAL_MARGINAL] * table[EMPIRICAL_MARGINAL, bin_index]
    )
    if true_value == 0.0:
        mass += weights[FALSE_NONZERO] * table[FALSE_NONZERO, bin_index]
    return mass / float(BIN_EDGES[bin_index + 1] - BIN_EDGES[bin_index])


@jit_internal
def draw_independent_value(rng_state: RngState, table: NDArray[np.float64], mechanism: int, true_value: float) -> float:
    """Draw a reported value under `mechanism`. FALSE_NONZERO returns a non-zero `true_value` unchanged."""
    if mechanism == FALSE_NONZERO and true_value != 0.0:
        return true_value
    bin_index = draw_categorical(rng_state, table[mechanism])
    return float(
        BIN_EDGES[bin_index] + np.floor(draw_uniform(rng_state) * (BIN_EDGES[bin_index + 1] - BIN_EDGES[bin_index]))
    )
