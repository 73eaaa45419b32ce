"""Batched Dirichlet and inverse-Wishart draws, and the linear algebra that they need."""

import math
from functools import cache

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.moments import invert_lower_triangular
from editrules.kernels.runtime.simd import round_up_to_lanes

MIN_WEIGHT = 1e-30  # added to unnormalized probabilities, so that their logs are finite


def draw_dirichlet(rng: np.random.Generator, concentrations: FloatArray) -> FloatArray:
    """Draw from the Dirichlet distribution along the last axis of `concentrations`, which may hold zeros."""
    gammas = rng.standard_gamma(concentrations) + MIN_WEIGHT
    return np.asarray(gammas / gammas.sum(-1, keepdims=True))


def draw_dirichlet_by_field(
    rng: np.random.Generator, concentrations: FloatArray, category_counts: IntArray
) -> FloatArray:
    """Draw a Dirichlet vector for each segment of the last axis of `concentrations`, of lengths `category_counts`."""
    gammas = rng.standard_gamma(concentrations) + MIN_WEIGHT
    if not len(category_counts):
        return gammas
    sums = np.add.reduceat(gammas, category_counts.cumsum() - category_counts, -1)
    return np.asarray(gammas / np.repeat(sums, category_counts, -1))


@cache
def _get_subdiagonal_indices(dimension_count: int) -> tuple[IntArray, IntArray]:
    return np.tril_indices(dimension_count, -1)


def _invert_lower(lower: FloatArray) -> FloatArray:
    """Invert lower triangular matrices, which NumPy would treat as general ones."""
    dimension_count, matrix_count = lower.shape[-1], math.prod(lower.shape[:-2])
    inverse = np.zeros((matrix_count, dimension_count, round_up_to_lanes(dimension_count)))
    matrices = np.ascontiguousarray(lower).reshape(matrix_count, dimension_count, dimension_count)
    invert_lower_triangular(matrices, inverse)
    return inverse[..., :dimension_count].reshape(lower.shape)


def draw_inverse_wishart_cholesky(rng: np.random.Generator, df: FloatArray, scale: FloatArray) -> FloatArray:
    """Draw the lower Cholesky factor of an inverse-Wishart matrix, by Bartlett's decomposition.

    Let A be lower triangular, with N(0, 1) entries below the diagonal and A[i, i]**2 ~ chi2(df - p + i) for i = 1 to p.
    Then A'A ~ Wishart(df, I), so L = cholesky(scale) inverse(A) has L L' ~ inverse-Wishart(df, scale).

    Parameters
    ----------
    rng : Generator
    df : ndarray of shape (...)
    scale : ndarray of shape (..., p, p)
    """
    dimension_count = scale.shape[-1]
    bartlett = np.zeros(scale.shape)
    rows, columns = _get_subdiagonal_indices(dimension_count)
    bartlett[..., rows, columns] = rng.standard_normal((*scale.shape[:-2], len(rows)))
    diagonal = np.arange(dimension_count)
    bartlett[..., diagonal, diagonal] = np.sqrt(rng.chisquare(df[..., None] - diagonal[::-1]))
    return np.linalg.cholesky(scale) @ _invert_lower(bartlett)


def compute_precision(cholesky_factor: FloatArray) -> FloatArray:
    """Return inverse(L L') for each lower triangular matrix L in `cholesky_factor`."""
    inverse = _invert_lower(cholesky_factor)
    return inverse.mT @ inverse


def compute_log_determinant(matrices: FloatArray) -> FloatArray:
    """Return the log determinant of each of the positive definite `matrices`."""
    return np.asarray(2 * np.log(np.diagonal(np.linalg.cholesky(matrices), axis1=-2, axis2=-1)).sum(-1))


def sum_log_multigamma(df: float, counts: FloatArray, dimension_count: int) -> float:
    """Return the sum over n in `counts` of log Gamma_p((df + n) / 2), without its constant, for p = dimension_count."""
    arguments = (df + counts[:, None] - np.arange(dimension_count)) / 2
    return math.fsum(map(math.lgamma, arguments.ravel().tolist()))
