"""The detection of spikes, and the update of their weights. See `editrules.kernels.target.spikes`."""

import numpy as np
from scipy.special import ndtr

from editrules.array_types import FloatArray
from editrules.kernels.structures.parameters import MAX_SPIKE_COUNT, POSITIVE, Mixture
from editrules.kernels.target.heaping import HEAPING_DIGIT_COUNT, build_heaping_table, estimate_zero_digit_probabilities
from editrules.kernels.truncation import AugmentedData

_MIN_COUNT = 10  # of a spike; a stored model lists the spikes, so this is at least the smallest group that it describes
_MIN_FRACTION = 0.005  # of a field's positive values
_MIN_EXCESS = 2.5  # a spike is this many times as frequent as its neighbourhood,
_MIN_Z_SCORE = 5.0  # and significantly so
_WINDOW_FACTOR, _MIN_WINDOW_STEPS = 1.15, 2  # the neighbourhood of a value
_PSEUDOCOUNT = 0.5  # added to the observed and to the expected count
MAX_LOG_WEIGHT = 30.0


def _compute_heaping_factors(values: FloatArray, heaping_factor: FloatArray) -> FloatArray:
    """Return the factor of `kernels.target.heaping` for each of the positive `values` of one dimension."""
    powers = 10.0 ** np.arange(HEAPING_DIGIT_COUNT)
    is_modelled = values[:, None] >= 100 * powers
    zero_counts = (is_modelled & (values[:, None] % (10 * powers) == 0)).sum(1)
    return np.asarray(heaping_factor[2 * zero_counts + (is_modelled.sum(1) > zero_counts)])


def find_spikes(values: FloatArray) -> FloatArray:
    """Return the positive `values` that are far more frequent than their neighbours, most frequent first.

    The expected count of a value is the mean count over the denser side of its neighbourhood, times its heaping factor.
    So a steep or truncated distribution has no spikes, but a top code is one.
    """
    values = np.sort(values[values > 0])
    distinct, counts = np.unique(values, return_counts=True)
    is_frequent = counts >= max(_MIN_COUNT, _MIN_FRACTION * len(values))
    distinct, counts = distinct[is_frequent], counts[is_frequent]
    steps = np.maximum(np.floor(distinct * (_WINDOW_FACTOR - 1)), _MIN_WINDOW_STEPS)
    below = values.searchsorted(distinct) - values.searchsorted(distinct - steps)
    above = values.searchsorted(distinct + steps, "right") - values.searchsorted(distinct, "right")
    heaping_factor = build_heaping_table(estimate_zero_digit_probabilities(values[:, None]))[0]
    expected = (
        (np.maximum(below, above) + _PSEUDOCOUNT)
        / steps
        * np.maximum(_compute_heaping_factors(distinct, heaping_factor), 1)
    )
    is_spike = (counts >= _MIN_EXCESS * expected) & (counts >= expected + _MIN_Z_SCORE * np.sqrt(expected))
    is_spike &= distinct > _MIN_WINDOW_STEPS  # the log-normal itself can put most of its mass on the smallest counts
    if counts[is_spike].sum() >= len(values) / 4:  # spikes this large hide the others in their neighbourhoods
        is_spike |= counts >= max(2 * _MIN_FRACTION * len(values), _MIN_COUNT)
    return np.asarray(distinct[is_spike][np.argsort(-counts[is_spike], kind="stable")][:MAX_SPIKE_COUNT])


def build_spike_values(values: FloatArray, level_bounds: FloatArray) -> FloatArray:
    """Return `Mixture.spike_values`.

    Parameters
    ----------
    values : ndarray of shape (record_count, dimension_count)
        Values that are believed to be correct, with NaN in the dimensions that have no spikes.
    level_bounds : ndarray of shape (dimension_count, 2)
        Finite for an ordinal dimension, whose every level is a spike.
    """
    spike_values = np.zeros((values.shape[1], MAX_SPIKE_COUNT))
    for row, column, (lowest, highest) in zip(spike_values, values.T, level_bounds, strict=True):
        spikes = np.arange(lowest, highest + 1) if highest - lowest < MAX_SPIKE_COUNT else find_spikes(column)
        row[: len(spikes)] = spikes
    return spike_values


def draw_spike_weights(
    rng: np.random.Generator, mixture: Mixture, data: AugmentedData, values: FloatArray, bounds: FloatArray
) -> FloatArray:
    """Draw `Mixture.spike_log_weight`: each weight is Gamma(1/2 + observed count, 1/2 + expected count).

    The expected count is that under the records' components, each truncated to the field's bounds. A component's
    category effects are approximated by a normal distribution. The other parameters are fitted without the weights.

    Parameters
    ----------
    rng : Generator
    mixture : Mixture
        The one that the components of `data` refer to.
    data : AugmentedData
        The complete records.
    values : ndarray of shape (record_count, dimension_count)
        Their true values.
    bounds : ndarray of shape (dimension_count, 2)
    """
    log_weight, component_count = np.zeros_like(mixture.spike_log_weight), len(mixture.weight)
    for dimension in np.flatnonzero(mixture.spike_values[:, 0]).tolist():
        spikes = mixture.spike_values[dimension, mixture.spike_values[dimension] > 0]
        rows = np.flatnonzero(data.signs[:, dimension] == POSITIVE)
        effects = mixture.category_effect[:, dimension][data.categories[rows]].sum(1)
        counts, sums, squares = (
            np.bincount(data.component[rows], effects**power, component_count) for power in range(3)
        )
        used = np.flatnonzero(counts)
        shift = sums[used] / counts[used]
        variance = (mixture.cholesky_factor[used, :, dimension] ** 2).sum(1) + squares[used] / counts[used] - shift**2
        edges = np.log(
            np.clip(
                [[*(spikes - 0.5), bounds[dimension, 0] - 0.5], [*(spikes + 0.5), bounds[dimension, 1] + 0.5]],
                0.5,
                1e300,
            )
        )
        deviations = np.sqrt(variance[:, None] + mixture.noise_variance[dimension])
        scores = (edges[..., None, None] - (mixture.mean[used, dimension] + shift)[:, None]) / deviations
        masses = np.diff(ndtr(scores) @ mixture.noise_probability[dimension], axis=0)[
            0
        ]  # (spikes and range, component)
        expected = masses[:-1] @ (counts[used] / (masses[-1] + 1e-12))
        expected *= _compute_heaping_factors(spikes, mixture.heaping_factor[dimension])
        observed = (values[rows, dimension] == spikes[:, None]).sum(1)
        observed, expected = (np.append(part, max(len(rows) - part.sum(), 0)) for part in (observed, expected))
        weights = rng.standard_gamma(observed + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)
        log_weight[dimension, [*range(len(spikes)), -1]] = np.log(weights + 1e-300).clip(
            -MAX_LOG_WEIGHT, MAX_LOG_WEIGHT
        )
    return log_weight
