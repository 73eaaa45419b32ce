"""The model of change between periods: where each record's earlier values put its present ones, and how closely.

A non-zero value x is compared with its history on the scale z = asinh(x / softening), which is logarithmic for large
values and linear across zero. The parameters are estimated once, in `history_fit`, and are not sampled.
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, Float32Array, FloatArray, IntArray
from editrules.model.history_regression import apply_coefficients, compute_medians, compute_weighted_medians
from editrules.model.size_model import compute_log_magnitudes

LAGS = (1, 2, 3, 4, 12, 13)  # the periods that the model reads: 4 and 12 are a year ago, and 13 its predecessor
SCALE_FEATURE_COUNT, RECORD_FEATURE_COUNT = 5, 3
MAX_GROWTH = np.log(20.0)  # a larger change is an error in one of the periods, not growth
_MAX_SIZE = 4.0  # the log size of a record is clipped to this as a feature
_LOG_SCALE_RANGE = np.log(1e-3), np.log(3.0)
_VOLATILITY_PSEUDOCOUNT = 3.0


class History(NamedTuple):
    """The earlier values of a batch's records, with shape (lag, record, field). Lag i is `LAGS[i]` periods ago."""

    values: FloatArray  # on the batch's grid; NaN if unknown
    unreliability: Float32Array  # the probability that the value was wrong, or 1 if it was imputed

    def take_rows(self, rows: IntArray) -> History:
        return History(self.values[:, rows], self.unreliability[:, rows])


class HistoryModel(NamedTuple):
    """The first axis of each member is the field. Magnitudes are in grid steps."""

    is_modelled: FloatArray  # 1 or 0
    log_median: FloatArray  # of the non-zero magnitudes
    log_softening: FloatArray  # relative to the field's median magnitude times the record's size
    drift: FloatArray  # (field, lag): the median log growth since that period
    lag_weights: FloatArray  # (field, lag)
    scale_coefficients: FloatArray  # (field, SCALE_FEATURE_COUNT)
    growth_loading: FloatArray  # on the growth of the record's other fields
    record_coefficients: FloatArray  # (field, RECORD_FEATURE_COUNT): how those fields change the log scale
    tails: FloatArray  # (field, 2): the degrees of freedom and a factor on the scale
    redundancy: FloatArray  # (field, 2): of the changes, and of their residuals after the record's growth
    unchanged_coefficients: FloatArray  # (field, 2): log odds of a repeated value, and its slope in log magnitude
    zero_probability: FloatArray  # (field, 2): of an earlier zero, given a present non-zero and a present zero
    log_spread: FloatArray  # of z over the records; its inverse is the density of an unrelated value
    forecast_ratio: FloatArray  # the ratio of value to centre that minimizes the absolute error


_MEMBER_WIDTHS = 1, 1, 1, len(LAGS), len(LAGS), SCALE_FEATURE_COUNT, 1, RECORD_FEATURE_COUNT, 2, 2, 2, 2, 1, 1
PARAMETER_COUNT = sum(_MEMBER_WIDTHS)  # of each field


def split_parameters(parameters: FloatArray) -> HistoryModel:
    """Return the model whose members are the consecutive columns of `parameters`, as `np.column_stack` joins them."""
    members = np.split(parameters, np.cumsum(_MEMBER_WIDTHS)[:-1], 1)
    return HistoryModel._make(member[:, 0] if member.shape[1] == 1 else member for member in members)


class Forecast(NamedTuple):
    """What history alone tells of each cell, with shape (record, field)."""

    previous: FloatArray  # the latest known value
    unreliability: FloatArray  # of that value
    softening: FloatArray
    center: FloatArray  # of z; NaN unless `previous` is a non-zero number
    scale: FloatArray
    lag_differences: FloatArray  # (record, field, lag)
    scale_features: FloatArray  # (record, field, SCALE_FEATURE_COUNT)

    def compute_residuals(self, values: FloatArray) -> FloatArray:
        """Return z minus the centre for each non-zero value, and NaN elsewhere."""
        return np.asarray(np.arcsinh(np.where(values != 0, values, np.nan) / self.softening) - self.center)


class RecordEffects(NamedTuple):
    """What a record's other reported cells add to the forecast of each cell."""

    growth: FloatArray  # the shift of z for a loading of 1
    features: FloatArray  # (record, field, RECORD_FEATURE_COUNT)


def select_latest(history: History, array: FloatArray) -> FloatArray:
    """Return the entry of `array` (lag, record, field) for the latest period in which each cell is known."""
    return np.asarray(np.take_along_axis(array, np.isnan(history.values).argmin(0)[None], 0)[0])


def compute_forecast(model: HistoryModel, history: History, is_numeric: BoolArray) -> Forecast:
    """Return the forecast of each cell of `history`.

    The centre is the latest value times the drift, plus `lag_weights` times the other periods' differences from that.
    The log scale is linear in the record's size, the unreliability, a gap, and those differences' mean size.
    """
    history = history._replace(values=np.where(model.is_modelled > 0, history.values, np.nan))
    lag_count, previous = len(history.values), select_latest(history, history.values)
    trends = np.where(is_numeric & (history.values != 0), history.values, np.nan)
    trends *= np.exp(model.drift.T[:lag_count, None])
    latest, unreliability = select_latest(history, trends), select_latest(history, history.unreliability.astype(float))
    size = compute_medians(compute_log_magnitudes(latest) - model.log_median, 1)[:, None]
    softening = np.maximum(np.exp(model.log_median + model.log_softening + size), 0.5)
    center = np.arcsinh(latest / softening)
    differences = (np.arcsinh(trends / softening) - center).transpose(1, 2, 0)
    disagreement = np.nansum(np.minimum(np.abs(differences), 1), 2) / np.maximum(np.isfinite(differences).sum(2) - 1, 1)
    differences = np.where(np.abs(differences) < MAX_GROWTH, differences, 0)
    columns = (
        1.0,
        np.clip(size, -_MAX_SIZE, _MAX_SIZE),
        unreliability,
        np.isnan(history.values[0]),
        np.sqrt(disagreement),
    )
    features = np.stack(np.broadcast_arrays(*columns), 2)
    return Forecast(
        previous=previous,
        unreliability=unreliability,
        softening=softening,
        center=center + apply_coefficients(differences, model.lag_weights[:, :lag_count]),
        scale=np.exp(np.clip(apply_coefficients(features, model.scale_coefficients), *_LOG_SCALE_RANGE)),
        lag_differences=differences,
        scale_features=features,
    )


def estimate_record_effects(model: HistoryModel, forecast: Forecast, reported: FloatArray) -> RecordEffects:
    """Return each cell's growth and volatility, from the other cells of its record that have changed.

    The growth is one step of a t(3) location estimate from the weighted median. A pseudo-observation of no growth, as
    heavy as an average cell, joins both, so one wrong cell of two does not decide it.
    """
    residuals, slope = forecast.compute_residuals(reported), np.nan_to_num(np.tanh(forecast.center))
    is_compared = (np.abs(residuals) < MAX_GROWTH) & (reported != forecast.previous)
    residuals, loading = np.where(is_compared, residuals, 0), slope * model.growth_loading * is_compared
    precision = (loading / forecast.scale) ** 2 / model.redundancy[:, 1]
    prior_precision = precision.sum(1, keepdims=True) / np.maximum(is_compared.sum(1, keepdims=True), 1) + 1e-9
    implied = np.divide(residuals, loading, out=np.zeros(loading.shape), where=loading != 0)
    start = compute_weighted_medians(np.pad(implied, [(0, 0), (0, 1)]), np.hstack([precision, prior_precision]), 1)
    deviations = (residuals - loading * start[:, None]) / forecast.scale
    weights = precision / (1 + deviations**2 / 3)
    prior_weight = prior_precision / (1 + prior_precision * start[:, None] ** 2 / 3)

    def sum_other_cells(terms: FloatArray) -> FloatArray:
        return np.asarray(terms.sum(1, keepdims=True) - terms)

    growth = sum_other_cells(weights * implied) / (np.maximum(sum_other_cells(weights), 0) + prior_weight)
    growth, counts = np.clip(growth, -MAX_GROWTH, MAX_GROWTH), sum_other_cells(is_compared.astype(float))
    volatility = sum_other_cells(np.log(np.clip(np.abs(deviations), 0.25, 4) / 0.7) * is_compared)
    columns = (
        np.sqrt(counts / max(model.is_modelled.sum() - 1, 1)),
        volatility / (counts + _VOLATILITY_PSEUDOCOUNT),
        np.log1p(np.abs(growth) / forecast.scale),
    )
    return RecordEffects(slope * growth, np.stack(columns, 2))


def condition_forecast(model: HistoryModel, forecast: Forecast, effects: RecordEffects) -> Forecast:
    """Return `forecast` given the other reported cells of each record."""
    log_scale = np.log(forecast.scale) + apply_coefficients(effects.features, model.record_coefficients)
    return forecast._replace(
        center=forecast.center + model.growth_loading * effects.growth,
        scale=np.exp(np.clip(log_scale, *_LOG_SCALE_RANGE)),
    )
