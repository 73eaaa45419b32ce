"""Rubin's rules, with the small-sample degrees of freedom of Barnard and Rubin (1999)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from editrules.array_types import FloatArray


class PooledEstimates(NamedTuple):
    """The field names are columns of the output table."""

    estimate: FloatArray
    std_error: FloatArray
    lower: FloatArray
    upper: FloatArray
    df: FloatArray
    within: FloatArray
    between: FloatArray
    variance_from_imputation: FloatArray
    missing_information: FloatArray


def compute_t_critical_value(df: ArrayLike, confidence_level: float) -> FloatArray:
    """Return the two-sided critical value of Student's t, or NaN where `df` is zero."""
    return np.asarray(stdtrit(np.asarray(df, float), (1 + confidence_level) / 2))


def pool_estimates(
    estimates: FloatArray,
    variances: FloatArray,
    complete_data_df: ArrayLike,
    confidence_level: float,
    finite_population: bool = False,
) -> PooledEstimates:
    """Combine the estimates from m imputations.

    Parameters
    ----------
    estimates, variances : ndarray of shape (imputation_count, ...)
        Each completed data set's estimate and sampling variance.
    complete_data_df : array_like
        The degrees of freedom with no missing value. May be infinite.
    confidence_level : float
    finite_population : bool
        Whether `variances` include a finite population correction.

    Notes
    -----
    With U the mean of `variances`, B the sample variance of `estimates`, and v = `complete_data_df` [1]_::

        T      = U + (1 + 1/m) B
        lambda = (1 + 1/m) B / T
        v_obs  = (1 - lambda) v (v + 1) / (v + 3)
        df     = 1 / (lambda**2 / (m - 1) + 1 / v_obs)
        gamma  = lambda + (1 - lambda) 2 / (df + 3)      (the fraction of missing information)

    That df tends to 0 with U, although B still has m - 1 degrees of freedom. Unlike in [1]_, df is therefore at least
    min(m - 1, v) if U is 0 or `finite_population` is true.

    References
    ----------
    .. [1] Barnard, J. and Rubin, D. B. (1999). Small-sample degrees of freedom with multiple imputation.
       Biometrika 86, 948-955.
    """
    imputation_count = len(estimates)
    complete_df = np.asarray(complete_data_df, float)
    deviations = estimates - estimates[0]  # so that equal estimates give B = 0 exactly
    estimate = estimates[0] + deviations.mean(0)
    within_variance = variances.mean(0)
    between_variance = deviations.var(0, ddof=1)
    imputation_variance = (1 + 1 / imputation_count) * between_variance
    total_variance = within_variance + imputation_variance
    with np.errstate(divide="ignore", invalid="ignore"):
        imputation_fraction = np.where(total_variance == 0, 0, imputation_variance / total_variance)
        observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - imputation_fraction)
        observed_df = np.where(np.isinf(complete_df), np.inf, observed_df)
        df = 1 / (imputation_fraction**2 / (imputation_count - 1) + 1 / observed_df)
        min_df = np.minimum(imputation_count - 1, complete_df)
        df = np.where(finite_population | (within_variance == 0), np.maximum(df, min_df), df)
    std_error = np.sqrt(total_variance)
    half_width = compute_t_critical_value(df, confidence_level) * std_error
    return PooledEstimates(
        estimate=estimate,
        std_error=std_error,
        lower=estimate - half_width,
        upper=estimate + half_width,
        df=df,
        within=within_variance,
        between=between_variance,
        variance_from_imputation=imputation_fraction,
        missing_information=imputation_fraction + (1 - imputation_fraction) * 2 / (df + 3),
    )


def compute_wilson_interval(
    pooled: PooledEstimates, inverse_effective_sizes: FloatArray, confidence_level: float
) -> tuple[FloatArray, FloatArray]:
    """Return the score interval [1]_ of each pooled proportion p, at the effective sample size n = p (1 - p) / T.

    With t the critical value at the pooled degrees of freedom, the limits are the roots in q of::

        (p - q)**2 = t**2 q (1 - q) / n

    They lie in [0, 1], and approach p -+ t sqrt(T) as n grows. If p is 0 or 1, T is 0 and does not determine n, so
    1 / n is taken from `inverse_effective_sizes`.

    References
    ----------
    .. [1] Wilson, E. B. (1927). Probable inference, the law of succession, and statistical inference. Journal of the
       American Statistical Association 22, 209-212.
    """
    proportion = pooled.estimate.clip(0, 1)
    binomial_variance = proportion * (1 - proportion)
    with np.errstate(divide="ignore", invalid="ignore"):
        inverse_size = np.where(binomial_variance > 0, pooled.std_error**2 / binomial_variance, inverse_effective_sizes)
    ratio = compute_t_critical_value(pooled.df, confidence_level) ** 2 * inverse_size
    half_width = np.sqrt(ratio * binomial_variance + ratio**2 / 4)
    lower, upper = ((proportion + ratio / 2 + sign * half_width) / (1 + ratio) for sign in (-1, 1))
    return lower.clip(0, proportion), upper.clip(proportion, 1)
