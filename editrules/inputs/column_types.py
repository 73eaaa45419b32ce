"""The offset that the model adds to a numeric column whose logarithm would describe it badly."""

import numpy as np

from editrules.array_types import FloatArray
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.rules.magnitudes import mask_absurd_values

_NARROW_RATIO = 1.25  # of the largest to the smallest value; the mixture cannot resolve a narrower range of logarithms
_MIN_LOG_SKEWNESS = -0.6


def compute_offset(values: FloatArray) -> float:
    """Return the offset that makes the log magnitude of a column with both signs nearly linear in its value, else 0.

    It is max - 2 min, rounded up to a power of 2. A stored model keeps it, so the extremes are those of rank
    `MIN_GROUP_SIZE`, on which no single record has an effect that can be inverted.
    """
    values = mask_absurd_values(values)
    values = values[~np.isnan(values)]
    if len(values) < 2 * MIN_GROUP_SIZE:
        return 0.0
    ranks = [MIN_GROUP_SIZE - 1, len(values) - MIN_GROUP_SIZE]
    minimum, maximum = np.partition(values, ranks)[ranks]
    return float(2 ** np.ceil(np.log2(maximum - 2 * minimum))) if minimum < 0 < maximum else 0.0


def compute_predictor_offset(values: FloatArray) -> float:
    """Return `compute_offset`, or an offset for a column that is no size. Either is a multiple of a power of 2.

    A narrow column, such as a calendar year, is moved towards 0. One whose logarithms have a long lower tail, such as
    an index from 1, is moved away from it.
    """
    positive = values[np.isfinite(values) & (values > 0)]
    if (offset := compute_offset(values)) or len(positive) < 4 * MIN_GROUP_SIZE:
        return offset
    lowest, highest = np.quantile(positive, [0.05, 0.95])
    if lowest == highest:
        return 0.0
    step = 2 ** np.ceil(np.log2(highest - lowest))
    if highest < _NARROW_RATIO * lowest and not (values <= 0).any():
        return -float(step * (np.floor(lowest / step) - 1))
    deviations = (logs := np.log(positive)) - logs.mean()
    lower, median, upper = np.quantile(positive, [0.1, 0.5, 0.9])
    is_size = upper - median > 2 * (median - lower) or (values == 0).mean() > 0.1
    return (
        float(step / 2) if not is_size and (deviations**3).mean() < _MIN_LOG_SKEWNESS * deviations.std() ** 3 else 0.0
    )
