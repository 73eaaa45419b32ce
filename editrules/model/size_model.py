"""A robust one-factor model of record size, which bounds imputed values and screens for gross errors.

    log |x_ij| = center_j + loading_j s_i + residual_ij

over non-zero values, where the size s_i has mean 0 and variance 1. It is fitted once, before the mixture, and is not
sampled. Where the columns share no factor, all loadings are 0 and only each column's largest magnitude remains.
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, StructuredArray
from editrules.kernels.structures.state import CELL_PRIOR
from editrules.model.basis import Basis, impute_deductively

_MAX_FIT_RECORDS = 10_000
_MIN_FIT_VALUES = 15  # a column with fewer non-zero values has no loading
_MAX_SCORE = 3.0  # standardized log magnitudes are clipped to this in the correlations
_FACTOR_ITERATIONS = 15
_MIN_CORRELATION = 0.3  # of a column with the size; below it, or below 3 standard errors, the loading is 0
_PROPORTIONAL_RANGE = 0.05  # loadings shrink to their median by this fraction of it, plus a standard error
_MIN_RESIDUAL_FRACTION = 0.1  # of a column's variance, so that near-copies of one column do not decide the size
_NORMAL_INTERDECILE_RANGE = 2.56
_RESIDUAL_TAIL = 0.005  # the bounds lie beyond this fraction of the residuals on each side,
_RESIDUAL_MARGIN = 0.5  # plus this many residual standard deviations,
_SIZE_STANDARD_ERRORS = 2.5  # plus this many standard errors of the record's size,
_LOADING_ERROR = 0.1  # plus this relative error of a loading
_MAX_MAGNITUDE_MARGIN = 1.15, 20.0  # (a, b): with n values, the largest is multiplied by a + b / n
_EXPECTED_MARGIN = 2.0  # a record may exceed a column's largest magnitude, up to its expected one times this
_BALANCE_MARGIN = 1.5  # on the magnitude that a balance's other terms could force
_MIN_SIZE_PRECISION = 0.5  # a record whose size is less certain has no bounds of its own
_MIN_ROBUST_CELLS = 3  # nor has a failing record with fewer informative cells, since one of them may be wrong


class SizeEstimates(NamedTuple):
    """The weighted quartiles of the sizes that a record's cells imply, and their summed precision."""

    lower: FloatArray
    median: FloatArray
    upper: FloatArray
    precision: FloatArray


class SizeModel(NamedTuple):
    """Each member has an entry for each column. All are on the log scale."""

    center: FloatArray
    loading: FloatArray
    residual_scale: FloatArray
    min_residual: FloatArray
    max_residual: FloatArray
    max_log_magnitude: FloatArray

    @property
    def precision(self) -> FloatArray:
        """How much each column tells of the size."""
        return (self.loading / self.residual_scale) ** 2

    def insert_neutral_columns(self, indices: list[int]) -> SizeModel:
        """Return the model with an uninformative, unbounded column before each of `indices`."""
        return SizeModel._make(
            np.insert(member, indices, value) for member, value in zip(self, NEUTRAL_COLUMN, strict=True)
        )

    def estimate_sizes(self, values: FloatArray) -> SizeEstimates:
        """Return the size of each row of `values`, which is 0 with precision 0 if no cell is informative."""
        columns = np.flatnonzero(self.loading)
        if not len(columns):
            return SizeEstimates._make(np.zeros((4, len(values))))
        implied = (compute_log_magnitudes(values[:, columns]) - self.center[columns]) / self.loading[columns]
        order = np.argsort(implied, axis=1)  # NaN sorts last
        implied = np.take_along_axis(implied, order, 1)
        cumulative = np.cumsum(self.precision[columns][order] * ~np.isnan(implied), 1)
        ranks = (cumulative[:, None] < np.array([[0.25], [0.5], [0.75]]) * cumulative[:, None, -1:]).sum(2)
        lower, median, upper = np.nan_to_num(np.take_along_axis(implied, ranks, 1)).T
        return SizeEstimates(lower, median, upper, cumulative[:, -1])

    def compute_residuals(self, values: FloatArray, sizes: FloatArray) -> FloatArray:
        """Return the residual of each non-zero cell of `values` at the records' `sizes`, and NaN elsewhere."""
        return compute_log_magnitudes(values) - self.center - sizes[:, None] * self.loading

    def score_records(self, values: FloatArray) -> FloatArray:
        """Return each row's log density up to a constant, with Student's t(4) for the size and the residuals."""
        sizes = self.estimate_sizes(values).median
        scores = np.column_stack([sizes, self.compute_residuals(values, sizes) / self.residual_scale])
        return np.asarray(-2.5 * np.nansum(np.log1p(scores**2 / 4), 1))

    def compute_log_bounds(self, sizes: SizeEstimates) -> tuple[FloatArray, FloatArray]:
        """Return the plausible log magnitudes of every cell given its record's size; infinite if that is unknown."""
        is_known = sizes.precision >= _MIN_SIZE_PRECISION
        margin = _SIZE_STANDARD_ERRORS / np.sqrt(np.maximum(sizes.precision, 1e-9))
        margin = margin + _LOADING_ERROR * np.abs(sizes.median)
        lower = self.center + (sizes.lower - margin)[:, None] * self.loading + self.min_residual
        upper = self.center + (sizes.upper + margin)[:, None] * self.loading + self.max_residual
        is_bounded = is_known[:, None] & (self.loading > 0)
        return np.where(is_bounded, lower, -np.inf), np.where(is_bounded, upper, np.inf)


MAX_LOG_MAGNITUDE = 99.0
NEUTRAL_COLUMN = 0.0, 0.0, 1e3, 0.0, 0.0, MAX_LOG_MAGNITUDE


def compute_log_magnitudes(values: FloatArray) -> FloatArray:
    """Return log |x|, or NaN where x is zero or missing."""
    return np.log(np.abs(values), out=np.full(values.shape, np.nan), where=np.abs(values) > 0)


def create_neutral_size_model(column_count: int) -> SizeModel:
    """Return a model in which no column is informative or bounded."""
    return SizeModel._make(np.full(column_count, value) for value in NEUTRAL_COLUMN)


def _compute_column_quantiles(values: FloatArray, probabilities: list[float]) -> FloatArray:
    """Return an order statistic for each probability and column, ignoring NaN; 0 for a column with no values."""
    counts = (~np.isnan(values)).sum(0)
    ranks = np.rint(np.multiply.outer(probabilities, np.maximum(counts - 1, 0))).astype(np.int64)
    return np.nan_to_num(np.take_along_axis(np.sort(values, 0), ranks, 0))


def _fit_factor_correlations(scores: FloatArray) -> FloatArray:
    """Return each column's correlation with the factor, by least squares on the off-diagonal correlations."""
    is_observed, scores = (~np.isnan(scores)).astype(float), np.nan_to_num(scores)
    pair_counts, squares = is_observed.T @ is_observed, (scores**2).T @ is_observed
    correlation = scores.T @ scores / np.sqrt(np.maximum(squares * squares.T, 1e-12))
    weights = np.where(pair_counts >= _MIN_FIT_VALUES, pair_counts, 0) * (1 - np.eye(len(correlation)))
    factor_correlations = np.full(len(correlation), 0.7)
    for _ in range(_FACTOR_ITERATIONS):
        fitted = (weights * correlation) @ factor_correlations / np.maximum(weights @ factor_correlations**2, 1e-9)
        factor_correlations = (factor_correlations + np.clip(fitted, 0, 1)) / 2
    # The strongest correlation that the factor implies must be significant.
    is_significant = (np.sqrt(weights) * np.outer(factor_correlations, factor_correlations)).max(1) > 3
    return np.where(is_significant & (factor_correlations >= _MIN_CORRELATION), factor_correlations, 0)


def _shrink_loadings(loading: FloatArray, record_count: int) -> FloatArray:
    """Most amounts are proportional to each other. A small error in a loading would be large for a very large unit."""
    if not loading.any():
        return loading
    median = np.median(loading[loading > 0])
    threshold = median * (_PROPORTIONAL_RANGE + record_count**-0.5)
    return np.where(loading > 0, loading - np.clip(loading - median, -threshold, threshold), 0)


def fit_size_model(cells: FloatArray, is_numeric: BoolArray) -> SizeModel:
    """Return the size model of records that are believed to be correct.

    Parameters
    ----------
    cells : ndarray of shape (record_count, column_count)
    is_numeric : ndarray of shape (column_count,)
        The other columns are neutral.
    """
    neutral = create_neutral_size_model(len(is_numeric))
    if not len(cells):
        return neutral
    cells = np.where(is_numeric, cells, np.nan)
    sample = cells[:: -(-len(cells) // _MAX_FIT_RECORDS)]
    logs = compute_log_magnitudes(sample)
    lower, center, upper = _compute_column_quantiles(logs, [0.1, 0.5, 0.9])
    deviation = np.maximum((upper - lower) / _NORMAL_INTERDECILE_RANGE, 0.05)
    correlation = _fit_factor_correlations(np.clip((logs - center) / deviation, -_MAX_SCORE, _MAX_SCORE))
    residual_scale = deviation * np.sqrt(np.maximum(1 - correlation**2, _MIN_RESIDUAL_FRACTION))
    loading = _shrink_loadings(correlation * deviation, len(sample))
    model = neutral._replace(center=center, loading=loading, residual_scale=residual_scale)

    residuals = model.compute_residuals(sample, model.estimate_sizes(sample).median)
    lower, median, upper = _compute_column_quantiles(residuals, [_RESIDUAL_TAIL, 0.5, 1 - _RESIDUAL_TAIL])
    margin = _RESIDUAL_MARGIN * residual_scale
    model = model._replace(
        center=center + median, min_residual=lower - median - margin, max_residual=upper - median + margin
    )

    # An undetected error must not set the largest magnitude. Only each column's few largest values can.
    logs = compute_log_magnitudes(cells)
    top_rows = np.unique(np.argsort(np.nan_to_num(-logs, nan=np.inf), 0)[: 10 + len(cells) // 100])
    top_logs, counts = logs[top_rows], (~np.isnan(logs)).sum(0)
    is_plausible = top_logs <= model.compute_log_bounds(model.estimate_sizes(cells[top_rows]))[1]
    largest = np.where(is_plausible, top_logs, -np.inf).max(0)
    largest += np.log(_MAX_MAGNITUDE_MARGIN[0] + _MAX_MAGNITUDE_MARGIN[1] / np.maximum(counts, 1))
    model = model._replace(max_log_magnitude=np.where(np.isfinite(largest), largest, MAX_LOG_MAGNITUDE))
    return SizeModel._make(np.where(counts > 0, *members) for members in zip(model, neutral, strict=True))


def bound_durations(model: SizeModel, cells: FloatArray, columns: list[int]) -> SizeModel:
    """Return `model` with a largest magnitude for the date `columns` of `cells`, which are neutral otherwise."""
    max_residual, max_log_magnitude = model.max_residual.copy(), model.max_log_magnitude.copy()
    for column in columns:
        if len(logs := np.log(-cells[cells[:, column] < 0, column])) >= _MIN_FIT_VALUES:
            median, max_log_magnitude[column] = np.quantile(logs, [0.5, 1 - _RESIDUAL_TAIL])
            max_residual[column] = max_log_magnitude[column] - median - 1  # a stored model adds 1 and rounds up
    return model._replace(max_residual=max_residual, max_log_magnitude=max_log_magnitude)


def _compute_forced_magnitudes(reported: FloatArray, basis: Basis) -> FloatArray:
    """Return the largest magnitude that a balance could give each cell, if its other terms were right."""
    filled, forced = np.abs(impute_deductively(reported, basis)), np.zeros(reported.shape)
    for _ in range(2):  # a missing subtotal passes its bound on to its parts
        magnitudes = np.where(np.isnan(filled), forced, filled)
        for balance in basis.balances:
            fields, coefficients = list(balance.fields), np.abs(np.array(balance.coefficients, float))
            terms = magnitudes[:, fields] * coefficients
            constant = max(abs(balance.lower or 0), abs(balance.upper or 0))
            others = (terms.sum(1, keepdims=True) - terms + constant) / coefficients
            forced[:, fields] = np.maximum(forced[:, fields], others)
    return forced


def build_cell_priors(model: SizeModel, reported: FloatArray, passes: BoolArray, basis: Basis) -> StructuredArray:
    """Return the CELL_PRIOR of each cell: the magnitudes that a value which replaces or fills it may have.

    The upper bound follows the record's size, up to the column's largest magnitude or, in a record that is larger than
    all others, to twice the expected one. A missing value that no balance constrains also has a lower bound, so that a
    large record's few reported values are not all explained as outliers.

    Parameters
    ----------
    model : SizeModel
    reported : ndarray of shape (record_count, column_count)
    passes : ndarray of shape (record_count,)
    basis : Basis
    """
    sizes = model.estimate_sizes(reported)
    is_robust = passes | ((np.abs(reported) > 0) @ (model.loading > 0).astype(float) >= _MIN_ROBUST_CELLS)
    lower, upper = model.compute_log_bounds(sizes._replace(precision=sizes.precision * is_robust))
    expected = model.center + sizes.upper[:, None] * model.loading
    upper = np.minimum(upper, np.maximum(model.max_log_magnitude, expected + np.log(_EXPECTED_MARGIN)))
    forced = _compute_forced_magnitudes(reported, basis)
    cell_priors = np.empty(reported.shape, CELL_PRIOR)
    cell_priors["max_magnitude"] = np.maximum(np.exp(upper) + 1, _BALANCE_MARGIN * forced)
    cell_priors["min_magnitude"] = np.exp(lower) * (np.isnan(reported) & passes[:, None] & (forced == 0))
    expected = np.exp(model.center + sizes.median[:, None] * model.loading)
    cell_priors["expected_magnitude"] = np.where((sizes.precision[:, None] > 0) & (model.loading > 0), expected, np.inf)
    return cell_priors
