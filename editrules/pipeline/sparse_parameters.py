"""Disclosure control of the parameters that a large component or category has for a field that it seldom reports."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.kernels.structures.parameters import Mixture
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.model.size_model import MAX_LOG_MAGNITUDE, SizeModel

_STORED_MAX_SIZE = 3.0  # standard deviations: the size that stands in for the largest record
_MIN_COUNT_FOR_TAILS = 1_000  # values, so that MIN_GROUP_SIZE of them lie beyond each bound of the residuals
_STORED_RESIDUAL_BOUND = 4.0  # standard deviations, which stand in for those bounds with fewer


def coarsen_size_model(model: SizeModel, median_log_magnitude: FloatArray, value_counts: IntArray) -> SizeModel:
    """Return `model` rounded, with nothing that follows a column's extremes or fewer than 2 `MIN_GROUP_SIZE` values."""
    center = np.where(model.loading > 0, np.round(model.center * 8) / 8, median_log_magnitude)
    loading, residual_scale = np.round(model.loading * 16) / 16, 2 ** (np.round(4 * np.log2(model.residual_scale)) / 4)
    residual_scale[(value_counts < 2 * MIN_GROUP_SIZE) & (model.max_log_magnitude < MAX_LOG_MAGNITUDE)] = np.log(10)
    bound = _STORED_RESIDUAL_BOUND * np.minimum(residual_scale, np.log(10))
    has_tails = value_counts >= _MIN_COUNT_FOR_TAILS
    min_residual = np.floor(np.where(has_tails, model.min_residual, -bound))
    max_residual = np.ceil(np.where(has_tails, model.max_residual, bound))
    largest = center + _STORED_MAX_SIZE * loading + max_residual + 1
    largest = np.where(model.max_log_magnitude < MAX_LOG_MAGNITUDE, largest, MAX_LOG_MAGNITUDE)
    return SizeModel(center, loading, residual_scale, min_residual, max_residual, largest)


def replace_sparse_effects(effect: FloatArray, value_counts: IntArray) -> FloatArray:
    """Return one column's (category, dimension) `effect`, with the others' mean where it rests on too few values."""
    weights = np.where(value_counts >= MIN_GROUP_SIZE, value_counts, 0)
    return np.where(weights > 0, effect, (weights * effect).sum(0) / np.maximum(weights.sum(0), 1))


def replace_sparse_moments(
    mixture: Mixture, value_counts: IntArray, is_large: BoolArray, size_model: SizeModel, mean_effect: FloatArray
) -> Mixture:
    """Return `mixture` with new `mean` and `cholesky_factor` wherever a large component has too few values.

    Such dimensions J then depend on the component's well-observed dimensions R only through the record's size:

        u_J = center_J + loading_J s + residual_J,    s | u_R ~ N(a' (u_R - center_R), 1 / q),

    with q = 1 + sum_R (loading / residual_scale)**2 and a = loading / (q residual_scale**2).

    Parameters
    ----------
    mixture : Mixture
    value_counts : ndarray of shape (component_count, dimension_count)
        The non-zero reported values of each component's records.
    is_large : ndarray of shape (component_count,)
    size_model : SizeModel
        Coarsened, with an entry for each dimension.
    mean_effect : ndarray of shape (dimension_count,)
        What the category effects add to a component's mean, on average.
    """
    mean, cholesky_factor = mixture.mean.copy(), mixture.cholesky_factor.copy()
    center, loading = size_model.center - mean_effect, size_model.loading
    is_sparse = (value_counts > 0) & (value_counts < MIN_GROUP_SIZE)
    for component in np.flatnonzero(is_large & is_sparse.any(1)):
        sparse, is_dense = is_sparse[component], value_counts[component] >= MIN_GROUP_SIZE
        precision = 1 + size_model.precision[is_dense].sum()
        transform = np.eye(len(center))
        transform[sparse] = np.outer(loading[sparse], is_dense * loading / size_model.residual_scale**2 / precision)
        mean[component] = center + transform @ (mean[component] - center)
        root = cholesky_factor[component] @ transform.T
        covariance = root.T @ root + np.outer(loading * sparse, loading * sparse) / precision
        covariance += np.diag(np.where(sparse, size_model.residual_scale**2, 0))
        cholesky_factor[component] = np.linalg.cholesky(covariance).T
    return mixture._replace(mean=mean, cholesky_factor=cholesky_factor)
