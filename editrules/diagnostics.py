"""Convergence diagnostics: the potential scale reduction R-hat, and the effective sample size (ESS)."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np
from scipy.special import fdtri

from editrules.array_types import FloatArray

_MAX_RHAT = 99.0  # stands for infinity, which JSON cannot hold
_MIN_VARIANCE = 1e-12
_MIN_POOLED_VARIANCE = 1e-9
_FAMILYWISE_ERROR_RATE = 0.01
_ALLOWED_AUTOCORRELATION = 0.3  # between consecutive draws of a converged chain


@lru_cache(8)
def _compute_normal_scores(count: int) -> FloatArray:
    """Return the normal quantile of (rank - 3/8) / (count + 1/4), for the ranks 1, 1.5, 2, ..., count."""
    return np.array([NormalDist().inv_cdf((rank - 0.375) / (count + 0.25)) for rank in np.arange(2, 2 * count + 1) / 2])


def _split_chains(draws: FloatArray) -> FloatArray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normalize_ranks(draws: FloatArray) -> FloatArray:
    """Replace each draw by the normal score of its rank, averaged over ties."""
    _, value_index, counts = np.unique(draws, return_inverse=True, return_counts=True)
    scores = _compute_normal_scores(draws.size)[2 * counts.cumsum() - counts - 1]
    return np.asarray(scores[value_index.reshape(draws.shape)])


def _estimate_variances(draws: FloatArray) -> tuple[float, float]:
    """Return the within-chain variance W and the marginal variance V = W (n - 1) / n + var(chain means)."""
    length, within = draws.shape[1], draws.var(1, ddof=1).mean()
    return within, within * (length - 1) / length + draws.mean(1).var(ddof=1)


def _compute_rhat(within: float, marginal: float) -> float:
    if marginal < _MIN_VARIANCE:
        return 1.0
    return min(float(np.sqrt(marginal / max(within, _MIN_VARIANCE))), _MAX_RHAT)


def compute_rhat_and_ess(draws: FloatArray) -> tuple[float, float]:
    """Return the rank-normalized split R-hat and the bulk ESS [1]_. A constant has R-hat 1.

    Parameters
    ----------
    draws : ndarray of shape (chain_count, draw_count)

    Notes
    -----
    Each chain is split in two, and the S draws are replaced by the normal scores of their ranks. With within-chain
    variance W, marginal variance V and mean autocovariance c_t::

        bulk R-hat = sqrt(V / W)
        ESS        = S / (2 sum_t rho_t - 1),  rho_t = 1 - (W - c_t) / V

    The folded R-hat is the same statistic of |x - median(x)|, and detects chains that differ in scale. The larger of
    the two is returned.

    The sum is truncated by Geyer's initial monotone sequence. Departure from [1]_: the ESS is at most S.

    References
    ----------
    .. [1] Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Buerkner, P.-C. (2021). Rank-normalization, folding,
       and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718.
    """
    split = _split_chains(draws)
    scores, length = _normalize_ranks(split), split.shape[1]
    within, marginal = _estimate_variances(scores)
    if marginal < _MIN_VARIANCE:
        return 1.0, float(draws.size)
    spectrum = np.abs(np.fft.rfft(scores - scores.mean(1, keepdims=True), 2 * length)) ** 2
    autocovariance = np.fft.irfft(spectrum)[:, :length].mean(0) / length
    autocorrelation = 1 - (within - autocovariance) / marginal
    autocorrelation[0] = 1
    pair_sums = np.minimum.accumulate(autocorrelation[: length // 2 * 2].reshape(-1, 2).sum(1))
    autocorrelation_time = max(2 * pair_sums[pair_sums > 0].sum() - 1, 1.0)
    folded_scores = _normalize_ranks(np.abs(split - np.median(split)))
    rhat = max(_compute_rhat(within, marginal), _compute_rhat(*_estimate_variances(folded_scores)))
    return rhat, float(scores.size / autocorrelation_time)


def compute_unsplit_rhat(draws: FloatArray) -> float:
    """Return the largest of the plain, the rank-normalized and the folded R-hat of (chain_count, draw_count) `draws`.

    Chains of a few draws are too short to split. Ranks bound the statistic, so with so few draws only the plain one
    can show that a chain is far from the others.
    """
    if draws.shape[1] < 2:
        return 1.0
    series = draws, _normalize_ranks(draws), _normalize_ranks(np.abs(draws - np.median(draws)))
    return max(_compute_rhat(*_estimate_variances(values)) for values in series)


def compute_rhat_limit(chain_count: int, draw_count: int, quantity_count: int) -> float:
    """Return the limit on `compute_unsplit_rhat` that converged chains seldom exceed in any of `quantity_count`.

    For n independent normal draws, R-hat**2 = (n - 1 + F) / n, where F has the F distribution of the one-way analysis
    of variance. F is taken at the Bonferroni level, and multiplied by (1 + r) / (1 - r) for an autocorrelation r.
    """
    level = 1 - _FAMILYWISE_ERROR_RATE / (2 * quantity_count)  # location and scale
    ratio = fdtri(chain_count - 1, chain_count * max(draw_count - 1, 1), level)
    ratio *= (1 + _ALLOWED_AUTOCORRELATION) / (1 - _ALLOWED_AUTOCORRELATION)
    return float(np.sqrt((draw_count - 1 + ratio) / draw_count))


def compute_chain_variances(draws: FloatArray) -> FloatArray:
    """Return each cell's within-chain variance and the variance of its chain means, stacked on a new first axis.

    Both are scaled down where the cell's total variance exceeds 1/4, the maximum for an indicator. Otherwise one very
    uncertain value would dominate their sums over a batch.

    Parameters
    ----------
    draws : ndarray of shape (cell_count, chain_count, draw_count, ...)
    """
    variances = np.stack([draws.var(2, ddof=1).mean(1), draws.mean(2).var(1, ddof=1)])
    return np.asarray(variances / np.maximum(4 * draws.var((1, 2)), 1))


def compute_pooled_rhat_and_ess(
    within: float, between: float, chain_count: int, draw_count: int
) -> tuple[float, float]:
    """Return the R-hat and ESS of a typical cell. Pooling over cells makes both stable for short chains.

    With V = within (n - 1) / n + between, R-hat = sqrt(max(V / within, 1)) and ESS = chain_count min(V / between, n).

    Parameters
    ----------
    within, between : float
        The results of `compute_chain_variances`, summed over cells.
    chain_count : int
    draw_count : int
        The number of draws n in each chain.
    """
    if between < _MIN_POOLED_VARIANCE:
        return 1.0, float(chain_count * draw_count)
    marginal = within * (draw_count - 1) / draw_count + between
    return max(_compute_rhat(within, marginal), 1.0), chain_count * min(marginal / between, draw_count)
