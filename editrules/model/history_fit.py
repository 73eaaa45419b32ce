"""Robust estimation of the history model from the records that are known in this period and an earlier one."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.model import history_regression as regression
from editrules.model.batch_profile import MIN_GROUP_SIZE, round_median_log_magnitudes
from editrules.model.history_model import (
    LAGS,
    RECORD_FEATURE_COUNT,
    SCALE_FEATURE_COUNT,
    Forecast,
    History,
    HistoryModel,
    compute_forecast,
    condition_forecast,
    estimate_record_effects,
)
from editrules.model.history_regression import compute_medians
from editrules.model.size_model import compute_log_magnitudes

_MAX_FIT_CELLS, _MIN_FIT_RECORDS = 150_000, 1_000
_MIN_PASSING_RECORDS = 30  # with fewer, the failing records are used too
_LOG_SOFTENINGS = np.log([1e-4, 0.1, 0.4, 1.5, 5.0])
_SOFTENING_LOG_PENALTY = 3.0  # on every candidate but the first, which is the logarithm
_DEFAULT_SCALE, _T_MEDIAN_DEVIATION = 0.3, 0.765
# The prior means and precisions of the log scale's coefficients, in the order of `compute_forecast`.
_SCALE_PRIOR = np.array([0.0, 0.0, np.log(2.5), np.log(1.4), 0.0])
_SCALE_PRECISION = np.array([2.0, 100.0, 10.0, 10.0, 4.0])
_RECORD_PRECISION = np.array([10.0, 10.0, 30.0])
_UNCHANGED_PRECISION = np.array([0.3, 4.0])
_LAG_WEIGHT_SCALE, _LOADING_SCALE, _MAX_LOADING = 0.3, 0.5, 2.0
_ZERO_PSEUDOCOUNTS = np.array([[0.3, 1.7], [1.6, 0.4]])  # (present non-zero or zero, earlier zero or non-zero)
_MIN_COPIED_CELLS, _MIN_COPIED_FRACTION, _MAX_RARE_UNCHANGED_FRACTION = 3, 0.9, 0.2
_MIN_FORECAST_PAIRS = 100
_MIN_DRIFT_PAIRS = 30  # with fewer, a field's drift is shrunk to that of all fields
_MIN_DRIFT_STANDARD_ERRORS = 3.5


def _select_rows(values: FloatArray, history: History, is_training: BoolArray, passes: BoolArray) -> IntArray:
    is_matched = is_training & (~np.isnan(values) & ~np.isnan(history.values).all(0)).any(1)
    rows = np.flatnonzero(is_matched & passes if (is_matched & passes).sum() >= _MIN_PASSING_RECORDS else is_matched)
    max_count = max(_MAX_FIT_CELLS // values.shape[1], _MIN_FIT_RECORDS)
    return np.sort(np.random.default_rng(0).permutation(rows)[:max_count])


def _mask_copied_records(values: FloatArray, previous: FloatArray, is_numeric: BoolArray) -> FloatArray:
    """Return `values` without the records that repeat nearly all their values in fields that usually change."""
    is_compared = (np.abs(values * previous) > 0) & is_numeric
    is_unchanged = is_compared & (values == previous)
    is_volatile = is_unchanged.sum(0) < _MAX_RARE_UNCHANGED_FRACTION * is_compared.sum(0)
    unchanged_counts, counts = is_unchanged[:, is_volatile].sum(1), is_compared[:, is_volatile].sum(1)
    is_copied = unchanged_counts >= np.maximum(_MIN_COPIED_FRACTION * counts, _MIN_COPIED_CELLS)
    return np.where(is_copied[:, None], np.nan, values)


def _compute_log_growth(values: FloatArray, history: History, is_numeric: BoolArray) -> FloatArray:
    """Return the log ratios of values with the same sign, with shape (lag, record, field)."""
    is_comparable = (values * history.values > 0) & is_numeric
    return compute_log_magnitudes(values / np.where(is_comparable, history.values, np.nan))


def _estimate_drift(log_growth: FloatArray) -> FloatArray:
    """Return each field's median log growth. No median of fewer than MIN_GROUP_SIZE records is used, or stored."""
    is_known = ~np.isnan(log_growth)
    counts, medians = is_known.sum(1), compute_medians(log_growth, 1)
    pooled = (compute_medians(log_growth.reshape(len(log_growth), -1), 1) * (is_known.any(2).sum(1) >= MIN_GROUP_SIZE))[
        :, None
    ]
    weights = np.minimum(counts / _MIN_DRIFT_PAIRS, 1) * (counts >= MIN_GROUP_SIZE)
    return np.pad((weights * medians + (1 - weights) * pooled).T, [(0, 0), (0, len(LAGS) - len(log_growth))])


def _compute_changes(forecast: Forecast, values: FloatArray) -> FloatArray:
    """Return the residuals of the values that changed. The others belong to the atom at the earlier value."""
    return np.where(values != forecast.previous, forecast.compute_residuals(values), np.nan)


def _estimate_scales(residuals: FloatArray) -> FloatArray:
    """Return each field's t(3) scale, shrunk on the log scale to that of all fields, and that to a default."""
    counts, magnitudes = (~np.isnan(residuals)).sum(0), np.log(np.maximum(np.abs(residuals), 1e-3))
    pooled = compute_medians(magnitudes.ravel()) * counts.sum() + 5 * np.log(_DEFAULT_SCALE)
    log_medians = (counts * compute_medians(magnitudes) + 3 * pooled / (counts.sum() + 5)) / (counts + 3)
    return np.asarray(np.exp(log_medians) / _T_MEDIAN_DEVIATION)


def _choose_softening(model: HistoryModel, history: History, values: FloatArray, is_numeric: BoolArray) -> FloatArray:
    """Return the candidate that gives each field's values the largest likelihood."""
    log_likelihoods = []
    for index, candidate in enumerate(_LOG_SOFTENINGS):
        forecast = compute_forecast(model._replace(log_softening=candidate), history, is_numeric)
        scales = _estimate_scales(residuals := _compute_changes(forecast, values))
        log_jacobian = np.nansum(np.log(np.hypot(values, forecast.softening) * scales) + 0 * residuals, 0)
        log_likelihood = regression.compute_t_log_likelihood(residuals / scales) - log_jacobian
        log_likelihoods.append(log_likelihood - _SOFTENING_LOG_PENALTY * (index > 0))
    return np.asarray(_LOG_SOFTENINGS[np.argmax(log_likelihoods, 0)])


def _fit_forecast(model: HistoryModel, history: History, values: FloatArray, is_numeric: BoolArray) -> HistoryModel:
    model = model._replace(log_softening=_choose_softening(model, history, values, is_numeric))
    forecast = compute_forecast(model, history, is_numeric)
    residuals, lag_count = _compute_changes(forecast, values), len(history.values)
    if lag_count > 1:
        differences, scales = forecast.lag_differences, _estimate_scales(residuals)
        model.lag_weights[:, :lag_count] = regression.fit_location(differences, residuals, scales, _LAG_WEIGHT_SCALE)
        residuals = residuals - regression.apply_coefficients(differences, model.lag_weights[:, :lag_count])
    prior = np.tile(_SCALE_PRIOR, (values.shape[1], 1))
    prior[:, 0] = np.log(_estimate_scales(residuals))
    coefficients = regression.fit_log_scale(forecast.scale_features, residuals, prior, _SCALE_PRECISION)
    return model._replace(scale_coefficients=coefficients)


def _fit_record_effects(model: HistoryModel, forecast: Forecast, values: FloatArray) -> HistoryModel:
    residuals = _compute_changes(forecast, values)
    model.redundancy[:, 0] = regression.compute_redundancy(residuals / forecast.scale)
    for _ in range(2):
        growth = estimate_record_effects(model, forecast, values).growth
        loading = regression.fit_location(growth[..., None], residuals, forecast.scale, _LOADING_SCALE)[:, 0]
        model = model._replace(growth_loading=np.clip(loading, 0, _MAX_LOADING))
        model.redundancy[:, 1] = regression.compute_redundancy((residuals - loading * growth) / forecast.scale)
    effects = estimate_record_effects(model, forecast, values)
    standardized = (residuals - model.growth_loading * effects.growth) / forecast.scale
    prior = np.zeros(RECORD_FEATURE_COUNT)
    model = model._replace(
        record_coefficients=regression.fit_log_scale(effects.features, standardized, prior, _RECORD_PRECISION)
    )
    conditional = condition_forecast(model, forecast, effects)
    tails = regression.fit_tails(_compute_changes(conditional, values) / conditional.scale)
    return model._replace(tails=np.column_stack(tails))


def _fit_transitions(
    model: HistoryModel, forecast: Forecast, values: FloatArray, is_numeric: BoolArray
) -> HistoryModel:
    """Return `model` with the probabilities of repeated values and of lasting zeros, and the forecast ratio."""
    previous = np.where(forecast.unreliability < 0.5, forecast.previous, np.nan)
    is_pair = ~np.isnan(values + previous)
    log_magnitudes = np.nan_to_num(compute_log_magnitudes(previous) - model.log_median) * is_numeric
    features = np.stack([np.ones(values.shape), log_magnitudes], 2)
    is_unchanged = np.where(is_pair & ((values * previous != 0) | ~is_numeric), values == previous, np.nan)
    unchanged_coefficients = regression.fit_logistic(features, is_unchanged, _UNCHANGED_PRECISION)
    present, earlier = np.stack([values != 0, values == 0]) & is_pair, np.stack([previous == 0, previous != 0])
    counts = (present[:, None] & earlier).sum(2) + _ZERO_PSEUDOCOUNTS[..., None]

    centers = forecast.softening * np.sinh(forecast.center)
    ratios = values / np.where(centers != 0, centers, np.nan)
    ratio = regression.compute_weighted_medians(ratios, np.sqrt(np.abs(np.nan_to_num(centers))))
    positions = np.arcsinh(np.where(values != 0, values, np.nan) / forecast.softening)
    return model._replace(
        unchanged_coefficients=unchanged_coefficients,
        zero_probability=(counts[:, 0] / counts.sum(1)).T,
        log_spread=np.log(np.maximum(5 * compute_medians(np.abs(positions - compute_medians(positions))), 2)),
        forecast_ratio=np.where((~np.isnan(ratios)).sum(0) >= _MIN_FORECAST_PAIRS, np.clip(ratio, 0, 2), 1),
    )


def fit_history_model(
    values: FloatArray, history: History, is_numeric: BoolArray, is_training: BoolArray, passes: BoolArray
) -> HistoryModel:
    """Estimate the history model. A field with few pairs of values borrows from the others and from the priors.

    Parameters
    ----------
    values : ndarray of shape (record_count, field_count)
        The reported grid values.
    history : History
    is_numeric : ndarray of shape (field_count,)
    is_training, passes : ndarray of shape (record_count,)
        The records that may be used, and those that fail no rule.
    """
    field_count, rows = values.shape[1], _select_rows(values, history, is_training, passes)
    is_modelled = ~np.isnan(history.values).all((0, 1))
    if len(rows):
        values, history = values[rows], history.take_rows(rows)
    else:
        history = history.take_rows(np.arange(min(len(values), _MIN_FIT_RECORDS)))
        values = np.full(history.values.shape[1:], np.nan)
    values = _mask_copied_records(values, history.values[0], is_numeric)
    model = HistoryModel(
        is_modelled=is_modelled.astype(float),
        log_median=round_median_log_magnitudes(values if len(rows) else history.values[0]),
        log_softening=np.zeros(field_count),
        drift=_estimate_drift(_compute_log_growth(values, history, is_numeric)),
        lag_weights=np.zeros((field_count, len(LAGS))),
        scale_coefficients=np.zeros((field_count, SCALE_FEATURE_COUNT)),
        growth_loading=np.ones(field_count),
        record_coefficients=np.zeros((field_count, RECORD_FEATURE_COUNT)),
        tails=np.ones((field_count, 2)),
        redundancy=np.ones((field_count, 2)),
        unchanged_coefficients=np.zeros((field_count, 2)),
        zero_probability=np.zeros((field_count, 2)),
        log_spread=np.zeros(field_count),
        forecast_ratio=np.ones(field_count),
    )
    model = _fit_forecast(model, history, values, is_numeric)
    forecast = compute_forecast(model, history, is_numeric)
    return _fit_transitions(_fit_record_effects(model, forecast, values), forecast, values, is_numeric)


def update_drift(
    model: HistoryModel, values: FloatArray, history: History, is_numeric: BoolArray, passes: BoolArray
) -> HistoryModel | None:
    """Return a stored `model` with this batch's drift where that differs significantly, or None if it does nowhere.

    A later period has its own growth and season. The parameters are those of `fit_history_model`.
    """
    if len(rows := _select_rows(values, history, np.ones(len(values), bool), passes)) < _MIN_DRIFT_PAIRS:
        return None
    log_growth = _compute_log_growth(values[rows], history.take_rows(rows), is_numeric)
    counts, medians = (~np.isnan(log_growth)).sum(1), compute_medians(log_growth, 1)
    standard_errors = 2 * compute_medians(np.abs(log_growth - medians[:, None]), 1) / np.sqrt(np.maximum(counts, 1))
    differences = np.abs(medians - model.drift.T[: len(medians)])
    if not ((counts >= _MIN_DRIFT_PAIRS) & (differences > _MIN_DRIFT_STANDARD_ERRORS * standard_errors + 1e-3)).any():
        return None
    return model._replace(drift=_estimate_drift(log_growth))
