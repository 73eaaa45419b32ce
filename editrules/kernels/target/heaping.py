"""Heaping: true values are often round numbers, so a round value is weak evidence of a unit error.

In each dimension, digit i from the right is 0 with probability p_i, given that the digits to its right are 0.
Relative to uniform digits, a value with m trailing zeros has the factor

    h = prod_{i < m} (p_i / 0.1) * (1 - p_m) / 0.9

The two leading digits and those beyond HEAPING_DIGIT_COUNT contribute no term. So h averages 1 over any range in
which the mixture density is nearly constant.
"""

import numpy as np
from numpy.typing import NDArray

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.workspace import KernelContext

HEAPING_DIGIT_COUNT = 4
_PRIOR_SAMPLE_SIZE = 30
_MAX_ZERO_DIGIT_PROBABILITY = 0.5  # proposals rarely hit round numbers, so a larger value would trap chains there


def estimate_zero_digit_probabilities(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return p_i for each column of `values`, shrunk towards 0.1, with shape (column_count, HEAPING_DIGIT_COUNT)."""
    probabilities = np.zeros((values.shape[1], HEAPING_DIGIT_COUNT))
    is_eligible, magnitude = np.ones(values.shape, bool), np.abs(np.nan_to_num(values))
    for position in range(HEAPING_DIGIT_COUNT):
        is_eligible &= magnitude >= 100
        trial_count = is_eligible.sum(0)
        is_eligible &= magnitude % 10 == 0
        # Subtract two standard errors under uniform digits, because the factors of many fields multiply.
        probabilities[:, position] = (is_eligible.sum(0) - 0.6 * np.sqrt(trial_count) + 0.1 * _PRIOR_SAMPLE_SIZE) / (
            trial_count + _PRIOR_SAMPLE_SIZE
        )
        magnitude = magnitude // 10
    return np.clip(probabilities, 0.1, _MAX_ZERO_DIGIT_PROBABILITY)


def build_heaping_table(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the factor h for each row of `probabilities` and each class of `get_heaping_class`."""
    table = np.ones((len(probabilities), 2 * HEAPING_DIGIT_COUNT + 1))
    table[:, 2::2] = np.cumprod(10 * probabilities, axis=1)
    table[:, 1::2] = table[:, :-1:2] * (1 - probabilities) / 0.9
    return table


@jit_internal
def get_heaping_class(context: KernelContext, value: float) -> int:
    """Return twice the number of modelled trailing zeros, plus 1 if a modelled non-zero digit precedes them."""
    if context.workspace.record_state[0].is_coarse:
        return 0
    magnitude, ten = np.uint64(np.int64(min(abs(value), 1e18))), np.uint64(10)
    for position in range(HEAPING_DIGIT_COUNT):
        is_modelled = magnitude >= ten * ten
        if (magnitude % ten != 0) | (not is_modelled):
            return 2 * position + int(is_modelled)
        magnitude //= ten
    return 2 * HEAPING_DIGIT_COUNT
