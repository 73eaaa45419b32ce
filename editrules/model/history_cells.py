"""The history weights of a set of records, in the form that `kernels.target.history_weights` reads."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.state import HISTORY_CELL
from editrules.model.history_model import (
    Forecast,
    History,
    HistoryModel,
    compute_forecast,
    condition_forecast,
    estimate_record_effects,
)
from editrules.model.history_regression import integrate_kernel
from editrules.model.size_model import compute_log_magnitudes

_WRONG_CELL_PROBABILITY = 0.01  # that an earlier value is unrelated to the present one,
_WRONG_CELL_PROBABILITY_PER_UNRELIABILITY = 0.1  # plus this times its unreliability
_WRONG_RECORD_LOG_ODDS = -7.0  # that a record's whole history is, as in another unit or under a reused id
_MISSING_WIDENING_EXPONENT = 0.25  # a missing cell's width is multiplied by its field's redundancy to this power
_BOUND_MARGIN = 3.0  # the size bounds of a cell allow this multiple, and this fraction, of its forecast


class BatchHistory(NamedTuple):
    """The earlier values of a batch, and the model that links them to the present ones."""

    earlier: History
    model: HistoryModel
    is_numeric: BoolArray  # of each field
    category_frequency: FloatArray  # (record, categorical field): how common the previous category is
    is_predictor: BoolArray  # of each field: its previous value is also a variable of the mixture, as a rule names it

    def compute_forecast(self, rows: IntArray) -> Forecast:
        return compute_forecast(self.model, self.earlier.take_rows(rows), self.is_numeric)


class HistoryWeights(NamedTuple):
    cells: StructuredArray  # (record, column) of HISTORY_CELL
    log_evidence: FloatArray  # (record,): log P(history | reported values) - log P(history)


def compute_log_weights(cells: StructuredArray, values: FloatArray) -> FloatArray:
    """Return log w(values), as `kernels.target.history_weights` defines it, or 0 for a missing value."""
    has_width = cells["width"] > 0
    positions = np.arcsinh(values / np.where(has_width, cells["softening"], 1))
    deviations = (positions - cells["center"]) / np.where(has_width, cells["width"], 1)
    continuous = np.maximum(-cells["tail_exponent"] * np.log1p(deviations**2), cells["log_floor"])
    log_weights = np.where(values == 0, cells["log_zero"], continuous) * has_width
    return np.nan_to_num(
        np.where(cells["has_atom"] & (values == cells["previous"]), cells["log_unchanged"], log_weights)
    )


def _compute_unchanged_odds(history: BatchHistory, forecast: Forecast) -> FloatArray:
    intercept, slope = history.model.unchanged_coefficients.T
    log_magnitudes = np.nan_to_num(compute_log_magnitudes(forecast.previous) - history.model.log_median)
    log_odds = np.clip(intercept + slope * log_magnitudes * history.is_numeric, -20, 7)
    # An imputed value is no number that a respondent would repeat, but it is often the right category.
    return np.asarray(np.exp(log_odds) * np.where(history.is_numeric, 1 - forecast.unreliability, 1))


def _set_discrete_weights(
    cells: StructuredArray, history: BatchHistory, rows: IntArray, forecast: Forecast, exponent: FloatArray
) -> None:
    """Set the atoms of the previous zeros and categories: the likelihood ratio of an unchanged value."""
    exponent, is_zero = exponent * (1 - forecast.unreliability / 2), (forecast.previous == 0) & history.is_numeric
    given_nonzero, given_zero = history.model.zero_probability.T
    cells["log_unchanged"][is_zero] = (exponent * np.log(np.maximum(given_zero / given_nonzero, 1)))[is_zero]
    cells["has_atom"] |= is_zero
    is_categorical, frequency = ~history.is_numeric, history.category_frequency[rows]
    odds = _compute_unchanged_odds(history, forecast)[:, is_categorical] * (1 - frequency) / frequency
    cells["log_unchanged"][:, is_categorical] = exponent[:, is_categorical] * np.log(np.maximum(odds, 1))
    cells["has_atom"] |= is_categorical & ~np.isnan(forecast.previous)


def build_history_weights(
    history: BatchHistory, rows: IntArray, reported: FloatArray, derived_fields: list[int]
) -> HistoryWeights:
    """Return the weights of the batch's `rows`, whose model columns have the values `reported`.

    Each cell's history is weighed alone, although parts, totals and near-copies change together. So a reported cell's
    likelihood is raised to the power 1 / redundancy. A missing cell's is widened instead: tempered tails would let its
    imputations stray from the history. A derived field has no atom, since it is unchanged when its parts are.
    """
    model, field_count = history.model, len(history.is_numeric)
    values, forecast = reported[:, :field_count], history.compute_forecast(rows)
    effects = estimate_record_effects(model, forecast, values)
    forecast, (freedom, scale_factor) = condition_forecast(model, forecast, effects), model.tails.T
    is_missing, has_width = np.isnan(values), ~np.isnan(forecast.center)
    response = np.minimum(effects.features[..., 0], 1)
    redundancy = response * model.redundancy[:, 1] + (1 - response) * model.redundancy[:, 0]
    exponent = np.where(is_missing | ~history.is_numeric, 1, 1 / redundancy) / (1 + history.is_predictor * ~is_missing)
    widening = np.where(is_missing, redundancy**_MISSING_WIDENING_EXPONENT * np.sqrt(1 + history.is_predictor), 1)
    width = forecast.scale * scale_factor * np.sqrt(freedom) * widening
    log_unrelated = exponent * (np.log(width * integrate_kernel((freedom + 1) / 2)) - model.log_spread)
    wrong_probability = _WRONG_CELL_PROBABILITY + _WRONG_CELL_PROBABILITY_PER_UNRELIABILITY * forecast.unreliability
    given_nonzero, given_zero = model.zero_probability.T

    all_cells = np.zeros(reported.shape, HISTORY_CELL)
    all_cells["previous"] = all_cells["forecast"] = np.nan
    cells, centers = all_cells[:, :field_count], forecast.softening * np.sinh(forecast.center)
    cells["previous"] = forecast.previous
    cells["forecast"] = np.where(
        has_width, np.rint(centers * model.forecast_ratio ** (1 - response)), forecast.previous
    )
    cells["center"], cells["softening"] = np.nan_to_num(forecast.center), forecast.softening
    cells["width"], cells["tail_exponent"] = width * has_width, exponent * (freedom + 1) / 2
    cells["log_floor"] = np.minimum(log_unrelated + exponent * np.log(wrong_probability), 0)
    zero_odds = np.maximum((1 - given_zero) / (1 - given_nonzero), wrong_probability)
    cells["log_zero"] = np.minimum(log_unrelated + exponent * np.log(zero_odds), 0)
    slab_mass = width * np.hypot(np.nan_to_num(centers), forecast.softening) * integrate_kernel(cells["tail_exponent"])
    atom = _compute_unchanged_odds(history, forecast) * slab_mass
    cells["log_unchanged"] = np.log(np.exp(compute_log_weights(cells, forecast.previous)) + atom)
    log_evidence = ((compute_log_weights(cells, values) - log_unrelated) * (has_width & ~is_missing)).sum(1)
    cells["has_atom"] = has_width & ~np.isin(np.arange(field_count), derived_fields)
    _set_discrete_weights(cells, history, rows, forecast, exponent)

    is_unrelated = log_evidence < _WRONG_RECORD_LOG_ODDS
    cells["width"][is_unrelated], cells["has_atom"][is_unrelated], cells["forecast"][is_unrelated] = 0, False, np.nan
    cells["log_reported"] = compute_log_weights(cells, values)
    return HistoryWeights(all_cells, np.maximum(log_evidence, _WRONG_RECORD_LOG_ODDS))


def widen_cell_priors(cell_priors: StructuredArray, cells: StructuredArray) -> None:
    """Make the size bounds in `cell_priors` allow the forecast of each cell, and expect it."""
    magnitudes = np.where(cells["width"] > 0, np.abs(cells["forecast"]), np.nan)
    cell_priors["max_magnitude"] = np.fmax(cell_priors["max_magnitude"], _BOUND_MARGIN * magnitudes)
    cell_priors["min_magnitude"] = np.fmin(cell_priors["min_magnitude"], magnitudes / _BOUND_MARGIN)
    cell_priors["expected_magnitude"] = np.fmin(cell_priors["expected_magnitude"], magnitudes)
