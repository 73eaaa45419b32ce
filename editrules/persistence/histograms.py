"""Coarse histograms of each column, from which the distributions of independent errors are rebuilt."""

import numpy as np

from editrules.array_types import FloatArray
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.persistence.schema import MAGNITUDE_BIN_COUNT

_MAX_PSEUDO_OBSERVATIONS = 50_000
_BIN_LOWER_EDGES = np.ceil(np.exp(np.arange(MAGNITUDE_BIN_COUNT) / 4))
_BIN_VALUES = np.concatenate([-_BIN_LOWER_EDGES[::-1], [0], _BIN_LOWER_EDGES])


def _mask_extremes(magnitudes: FloatArray) -> FloatArray:
    """Spread the `MIN_GROUP_SIZE` largest and smallest magnitudes evenly, on a log scale, to the next power of ten."""
    exponents = np.sort(np.log10(magnitudes))
    if len(exponents) < 2 * MIN_GROUP_SIZE:
        return np.asarray(10 ** np.round(exponents))
    exponents[:MIN_GROUP_SIZE] = np.linspace(np.floor(exponents[0]), exponents[MIN_GROUP_SIZE - 1], MIN_GROUP_SIZE)
    exponents[-MIN_GROUP_SIZE:] = np.linspace(exponents[-MIN_GROUP_SIZE], np.ceil(exponents[-1]), MIN_GROUP_SIZE)
    return np.asarray(np.rint(10**exponents))


def _count_magnitudes(magnitudes: FloatArray) -> FloatArray:
    bins = (
        np.searchsorted(_BIN_LOWER_EDGES, _mask_extremes(np.clip(magnitudes, 1, _BIN_LOWER_EDGES[-1])), side="right")
        - 1
    )
    return np.bincount(bins, minlength=MAGNITUDE_BIN_COUNT).astype(float)


def build_histogram(values: FloatArray) -> FloatArray:
    """Return the counts of `values` in the negative bins, at zero, and in the positive bins."""
    return np.concatenate(
        [_count_magnitudes(-values[values < 0])[::-1], [(values == 0).sum()], _count_magnitudes(values[values > 0])]
    )


def build_pseudo_observations(counts: FloatArray) -> FloatArray:
    """Return values with the histogram `counts`, scaled down to about `_MAX_PSEUDO_OBSERVATIONS` at most."""
    return np.repeat(
        _BIN_VALUES, np.ceil(counts * min(1, _MAX_PSEUDO_OBSERVATIONS / (counts.sum() + 1))).astype(np.int64)
    )
