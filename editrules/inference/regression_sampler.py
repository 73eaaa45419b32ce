"""A Gibbs sampler for multivariate normal data with missing values.

The joint normal of a record z = (1, z_1, ..., z_p) is factorised into sequential regressions. For e = 0, ..., p - 1::

    z_{e+1} | z_0, ..., z_e  ~  N(b_e' z, s_e**2),    with b_ej = 0 for j > e

The columns are ordered predictors, outcome, auxiliaries. The outcome's equation is then the regression of interest, and
an auxiliary covaries freely with the predictors and the residual without entering that equation.

Every step draws from its exact full conditional. The first axis of each array is the chain.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from editrules.array_types import FloatArray, IntArray

HALF_T_DF = 3
_MIN_VARIANCE = 1e-12  # of a standardised column; below it, rounding makes the Cholesky factorisations fail


class Prior(NamedTuple):
    """For each equation, a normal prior on b_e and a half-t prior on s_e.

    The first `joint_count` columns instead share the covariance prior of Huang and Wand [1]_. With nu = `HALF_T_DF`,
    k = `joint_count` and A = `scale`::

        Sigma | r ~ InverseWishart(nu + k - 1, 2 nu diag(r)),    r_j ~ Gamma(1/2, rate=1 / A_j**2)

    Each of their standard deviations is then half-t whatever the order of the columns, and their slopes need no
    `precision`. With k = 1 this is the half-t prior of every other equation.

    References
    ----------
    .. [1] Huang, A. and Wand, M. P. (2013). Simple marginally noninformative prior distributions for covariance
       matrices. Bayesian Analysis 8, 439-452.
    """

    precision: FloatArray  # (equation_count, column_count, column_count)
    precision_mean: FloatArray  # (equation_count, column_count): precision @ mean
    scale: FloatArray  # (equation_count,)
    joint_count: int = 1

    @property
    def rate_mask(self) -> FloatArray:
        """M, of shape (equation_count, equation_count): M_ej is 1 if the prior of equation e depends on r_j."""
        mask = np.eye(len(self.scale))
        mask[: self.joint_count, : self.joint_count] = np.tri(self.joint_count)
        return mask


class SequentialRegressions(NamedTuple):
    coefficients: FloatArray  # b: (chain_count, equation_count, column_count)
    variances: FloatArray  # s**2: (chain_count, equation_count)

    @property
    def contrasts(self) -> FloatArray:
        """C, such that (C z)_e is the residual of equation e."""
        equation_count, column_count = self.coefficients.shape[-2:]
        return np.eye(equation_count, column_count, 1) - self.coefficients


class MissingPatternGroup(NamedTuple):
    """The records with the same number of missing cells, whose linear systems are solved in one batch."""

    rows: IntArray  # indices into the incomplete records
    columns: IntArray  # (row_count, missing_count): each row's missing columns
    patterns: IntArray  # the distinct rows of `columns`
    pattern_indices: IntArray  # each row's index into `patterns`


def group_missing_patterns(incomplete_records: FloatArray) -> list[MissingPatternGroup]:
    """Group the rows of `incomplete_records` by their number of NaN."""
    is_missing = np.isnan(incomplete_records)
    missing_counts = is_missing.sum(1)
    groups = []
    for missing_count in np.unique(missing_counts):
        rows = np.flatnonzero(missing_counts == missing_count)
        columns = np.nonzero(is_missing[rows])[1].reshape(-1, missing_count)
        patterns, pattern_indices = np.unique(columns, axis=0, return_inverse=True)
        groups.append(MissingPatternGroup(rows, columns, patterns, pattern_indices.ravel()))
    return groups


def draw_missing_values(
    observed: FloatArray, groups: list[MissingPatternGroup], state: SequentialRegressions, rng: Generator
) -> FloatArray:
    """Draw the missing cells, and return the completed records of each chain.

    `observed` has shape (record_count, column_count), with zeros in the missing cells. With Q = C' diag(1 / s**2) C, a
    record's density is proportional to exp(-z'Qz / 2). For missing cells m and observed cells o, therefore::

        z_m | z_o ~ N(-inv(Q_mm) Q_mo z_o, inv(Q_mm))
    """
    contrasts = state.contrasts
    precision = contrasts.mT @ (contrasts / state.variances[..., None])
    linear_terms = observed @ precision
    completed = np.repeat(observed[None], len(precision), axis=0)
    for rows, columns, patterns, pattern_indices in groups:
        block = precision[:, patterns[:, :, None], patterns[:, None, :]]
        inverse_factor = np.linalg.inv(np.linalg.cholesky(block))[:, pattern_indices]  # R, with inv(Q_mm) = R'R
        whitened = np.einsum("crij,crj->cri", inverse_factor, linear_terms[:, rows[:, None], columns])
        noise = rng.standard_normal(whitened.shape)
        completed[:, rows[:, None], columns] = np.einsum("crij,cri->crj", inverse_factor, noise - whitened)
    return completed


def draw_ridge_penalties(state: SequentialRegressions, prior: Prior, rng: Generator) -> FloatArray:
    """Draw the auxiliary rates r of `Prior`, and return the diagonal D_e that they add to each equation's Z'Z.

    With k_j the size of the block that holds column j, and P_j = sum_e M_ej C_ej**2 / s_e**2 the diagonal element of
    that block's inverse covariance, gamma conjugacy gives::

        r_j ~ Gamma((nu + k_j) / 2, rate=nu P_j + 1 / A_j**2),    D_ej = 2 nu r_j M_ej

    The result has the shape of `state.coefficients`, with zero for the constant.
    """
    mask = prior.rate_mask
    precision_diagonal = (state.contrasts[..., 1:] ** 2 * mask / state.variances[..., None]).sum(-2)
    shape = (HALF_T_DF + mask.sum(0) + mask.sum(1) - 1) / 2
    rates = rng.standard_gamma(shape, precision_diagonal.shape) / (HALF_T_DF * precision_diagonal + prior.scale**-2)
    penalties = np.zeros(state.coefficients.shape)
    penalties[..., 1:] = 2 * HALF_T_DF * rates[:, None] * mask
    return penalties


def draw_coefficients(
    cross_products: FloatArray, penalties: FloatArray, variances: FloatArray, prior: Prior, rng: Generator
) -> FloatArray:
    """Draw each b_e from its conjugate normal, given the completed data's `cross_products` Z'Z.

    With X the columns 0 to e, y column e + 1, D_e from `penalties`, and prior precision P and mean m::

        L = (X'X + D_e) / s_e**2 + P,    b_e ~ N(inv(L) (X'y / s_e**2 + P m), inv(L))

    All equations are solved at full width. Later columns are masked out of X, which makes their coefficients
    independent of the others, so setting them to zero afterwards leaves the draw exact.
    """
    is_regressor = np.tri(*prior.precision_mean.shape)
    weights = is_regressor / variances[..., None]
    diagonal = np.arange(is_regressor.shape[1])
    precision = cross_products[:, None] * weights[..., None] * is_regressor[:, None, :] + prior.precision
    precision[..., diagonal, diagonal] += penalties * weights
    precision_mean = (cross_products[:, 1:] * weights + prior.precision_mean)[..., None]
    noise = np.linalg.cholesky(precision) @ rng.standard_normal(precision_mean.shape)
    return np.asarray(np.linalg.solve(precision, precision_mean + noise)[..., 0] * is_regressor)


def draw_variances(
    cross_products: FloatArray, penalties: FloatArray, state: SequentialRegressions, prior: Prior, rng: Generator
) -> FloatArray:
    """Draw each s_e**2 from its conjugate scaled inverse chi-square.

    With n records, and q_e earlier columns in the same covariance block::

        s_e**2 = C_e (Z'Z + D_e) C_e' / chi2(nu + n + 2 q_e)

    Each earlier column adds one degree of freedom through the inverse Wishart, and one through its slope's prior.
    """
    contrasts = state.contrasts
    record_count = cross_products[0, 0, 0]
    square_sums = ((contrasts @ cross_products + contrasts * penalties) * contrasts).sum(-1)
    df = HALF_T_DF + record_count + 2 * (prior.rate_mask.sum(1) - 1)
    return np.asarray(np.maximum(square_sums / rng.chisquare(df, square_sums.shape), _MIN_VARIANCE))


class GibbsSampler:
    """Several chains, started from overdispersed values.

    Parameters
    ----------
    data : ndarray of shape (record_count, column_count)
        Standardised, with the constant in column 0 and NaN for missing values.
    prior : Prior
    chain_count : int
    rng : Generator
    """

    def __init__(self, data: FloatArray, prior: Prior, chain_count: int, rng: Generator) -> None:
        self.is_incomplete = np.isnan(data).any(1)
        self._prior = prior
        self._rng = rng
        self._observed = np.nan_to_num(data[self.is_incomplete])
        self._groups = group_missing_patterns(data[self.is_incomplete])
        self._complete_cross_products = data[~self.is_incomplete].T @ data[~self.is_incomplete]
        shape = prior.precision_mean.shape
        coefficients = rng.normal(0, data.shape[1] ** -0.5, (chain_count, *shape)) * np.tri(*shape)
        self.state = SequentialRegressions(coefficients, rng.lognormal(0, 0.5, coefficients.shape[:2]))

    def run_iteration(self) -> FloatArray:
        """Update every chain once, and return the incomplete records as each chain completed them."""
        prior, rng = self._prior, self._rng
        completed = draw_missing_values(self._observed, self._groups, self.state, rng)
        cross_products = self._complete_cross_products + completed.mT @ completed
        penalties = draw_ridge_penalties(self.state, prior, rng)
        coefficients = draw_coefficients(cross_products, penalties, self.state.variances, prior, rng)
        self.state = self.state._replace(coefficients=coefficients)
        self.state = self.state._replace(variances=draw_variances(cross_products, penalties, self.state, prior, rng))
        return completed


def compute_moments(state: SequentialRegressions) -> tuple[FloatArray, FloatArray]:
    """Return the mean and covariance of (z_1, ..., z_p).

    With B the contrasts without the constant's column, and a the intercepts, they are inv(B) a and
    inv(B) diag(s**2) inv(B)'.
    """
    inverse = np.linalg.inv(state.contrasts[..., 1:])
    return (inverse @ state.coefficients[..., :1])[..., 0], inverse * state.variances[..., None, :] @ inverse.mT
