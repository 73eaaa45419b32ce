"""Design-based estimators for one completed data set, evaluated in all domains at once.

Each takes a `DomainPartition`, and arrays with one element for each of its `rows`.
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.inference.design import DomainPartition
from editrules.inference.rubin_rules import compute_t_critical_value

_WOODRUFF_LEVEL = 0.95
_TIE_TOLERANCE = 1e-12  # keeps rounding in the cumulative weights from stepping past an exact tie


class DomainEstimates(NamedTuple):
    """Arrays of shape (domain_count,), with NaN where a domain has no estimate."""

    estimate: FloatArray
    variance: FloatArray
    df: FloatArray


def divide_or_nan(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return np.asarray(numerator / np.where(denominator == 0, np.nan, denominator))


def estimate_total(partition: DomainPartition, values: FloatArray) -> DomainEstimates:
    """Estimate Y = sum(w_i y_i)."""
    return DomainEstimates(partition.compute_total(values), partition.compute_variance(values), partition.df)


def estimate_ratio(partition: DomainPartition, numerator: FloatArray, denominator: FloatArray) -> DomainEstimates:
    """Estimate R = Y / X. By Taylor linearisation, its variance is V(sum(w_i (y_i - R x_i))) / X**2."""
    denominator_total = partition.compute_total(denominator)
    ratio = divide_or_nan(partition.compute_total(numerator), denominator_total)
    residual_variance = partition.compute_variance(numerator - ratio[partition.domains] * denominator)
    return DomainEstimates(ratio, divide_or_nan(residual_variance, denominator_total**2), partition.df)


def estimate_mean(partition: DomainPartition, values: FloatArray) -> DomainEstimates:
    """Estimate the Hájek mean, sum(w_i y_i) / sum(w_i), as a ratio."""
    return estimate_ratio(partition, values, np.ones(len(values)))


def estimate_quantiles(
    partition: DomainPartition, values: FloatArray, probabilities: list[float]
) -> list[DomainEstimates]:
    """Estimate q = Q(p) = min{y : F(y) >= p} for each p in `probabilities`, with F the weighted distribution function.

    The variance maps a 95% interval for F(q) back through Q [1]_. With s the standard error of F(q) and t the critical
    value::

        V = ((Q(F(q) + t s) - Q(F(q) - t s)) / (2 t))**2

    It is NaN if that interval extends beyond [0, 1].

    References
    ----------
    .. [1] Woodruff, R. S. (1952). Confidence intervals for medians and other position measures. Journal of the
       American Statistical Association 47, 635-646.
    """
    sorted_members = [members[np.argsort(values[members])] for members in partition.members]
    cdfs = [partition.weights[members].cumsum() / partition.weights[members].sum() for members in sorted_members]

    def invert_cdf(targets: FloatArray) -> FloatArray:
        quantiles = np.full(partition.domain_count, np.nan)
        for domain in np.flatnonzero((partition.record_counts > 0) & (targets >= 0) & (targets <= 1)):
            index = np.searchsorted(cdfs[domain][:-1], targets[domain] - _TIE_TOLERANCE)
            quantiles[domain] = values[sorted_members[domain][index]]
        return quantiles

    critical_value = compute_t_critical_value(partition.df, _WOODRUFF_LEVEL)
    results = []
    for probability in probabilities:
        quantile = invert_cdf(np.full(partition.domain_count, probability))
        cdf = estimate_mean(partition, (values <= quantile[partition.domains]).astype(float))
        half_width = critical_value * np.sqrt(cdf.variance)
        width = invert_cdf(cdf.estimate + half_width) - invert_cdf(cdf.estimate - half_width)
        results.append(DomainEstimates(quantile, (width / (2 * critical_value)) ** 2, partition.df))
    return results
