"""The changes of the responding records, which a nonrespondent with similar history borrows.

The history weights treat each cell alone. Real changes are skewed, and a part jumps together with its totals, which
matters when nothing is reported and the imputations of many large units are added up. A donor's changes keep both.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, Float32Array, FloatArray, IntArray
from editrules.model.history_cells import BatchHistory
from editrules.model.history_model import Forecast
from editrules.model.history_regression import compute_medians
from editrules.model.predictors import Predictor

MIN_DONOR_COUNT, _MAX_DONOR_COUNT = 30, 8_000
_NEIGHBOUR_COUNT_RANGE = 20, 60  # the square root of the donor count is clipped to this
_MIN_COMPARED_FRACTION = 0.7  # of the numeric fields with history, which a donor must have in both periods
_MAX_UNRELIABILITY = 0.5
_MIN_JUMP_RATIO = 1.5  # a magnitude that grows by more, or changes its sign, has jumped
_LINEAR_RANGE_FRACTION = 0.1  # distances are linear below this fraction of a field's median magnitude
_ZERO_DISTANCE = 1.0  # added between a zero and another value
_SCALE_RATIO_RANGE = 0.5, 2.0  # of a recipient's scale to its donor's
_VALIDATION_DRAWS, _VALIDATION_CHUNK_SIZE = 8, 500
_MAX_ERROR, _MAX_BIAS = 2.0, 0.5  # of one donor, relative to its linked fields; and of a field
_MIN_GROUP_SIZE, _MIN_GROUP_Z_SCORE = 5, 3.0
_MEDIAN_ERROR_FACTOR = 1.8  # a median's standard error, in median absolute deviations over the root of the count


class GroupEffect(NamedTuple):
    """How far each group's growth differs from the batch's."""

    levels: FloatArray  # the group of each of the batch's records
    shifts: FloatArray  # (level, field), of z


def _estimate_group_shifts(levels: IntArray, level_count: int, residuals: FloatArray) -> FloatArray:
    """Return each group's median residual, shrunk by empirical Bayes; zeros for a field whose groups do not differ."""
    medians, counts = np.zeros((2, level_count, residuals.shape[1]))
    for level in np.flatnonzero(np.bincount(levels) >= _MIN_GROUP_SIZE):
        members = residuals[levels == level]
        medians[level], counts[level] = compute_medians(members), (~np.isnan(members)).sum(0)
    deviations = compute_medians(np.abs(residuals - medians[levels]))
    precision = counts * (counts >= _MIN_GROUP_SIZE) / (_MEDIAN_ERROR_FACTOR * deviations + 1e-3) ** 2
    group_counts = (precision > 0).sum(0)
    excess = (precision * medians**2).sum(0) - group_counts
    variance = excess * (excess > _MIN_GROUP_Z_SCORE * np.sqrt(2 * group_counts)) / (precision.sum(0) + 1e-9)
    return np.asarray(medians * variance * precision / (1 + variance * precision))


def _compute_centers(forecast: Forecast) -> FloatArray:
    return np.asarray(forecast.softening * np.sinh(np.nan_to_num(forecast.center)))


class GrowthDonors:
    """The changes of the records `rows` of a batch, which has these `values`, `history` and `predictors`.

    `is_linked` has shape (field_count, field_count), and is True for two fields that balances connect.
    """

    def __init__(
        self,
        rows: IntArray,
        values: FloatArray,
        history: BatchHistory,
        predictors: Sequence[Predictor],
        is_linked: BoolArray,
    ) -> None:
        self._history, forecast, values = history, history.compute_forecast(rows), values[rows]
        self.count = len(rows)
        self._previous = np.where(
            history.is_numeric & (forecast.unreliability < _MAX_UNRELIABILITY), forecast.previous, np.nan
        )
        self._is_unchanged, self._is_zero, self._scale = values == self._previous, values == 0, forecast.scale
        changes = np.arcsinh(values / forecast.softening) - np.nan_to_num(forecast.center)
        self._changes, self._is_linked = np.where(np.isnan(self._previous), np.nan, changes), is_linked
        centers = _compute_centers(forecast)
        has_jumped = (np.abs(values) > _MIN_JUMP_RATIO * np.abs(centers)) | (values * centers < 0)
        jumps = (values - centers) / self._compute_section_sizes(forecast)
        self._jumps = np.where(has_jumped & ~np.isnan(self._previous), jumps, np.nan)
        self._group_effects: list[GroupEffect] = []
        for predictor in (predictor for predictor in predictors if predictor.category_count):
            levels, is_growth = predictor.values[rows].astype(np.int64), values * self._previous != 0
            residuals = np.where(is_growth, self._changes, np.nan)
            shifts = _estimate_group_shifts(levels, predictor.category_count, residuals)
            self._changes -= shifts[levels] * is_growth
            self._group_effects.append(GroupEffect(predictor.values, shifts))
        self._features = self._build_features(forecast)
        self._errors, self._magnitudes = self._validate_transfer(forecast, rows, values)

    def _validate_transfer(self, forecast: Forecast, rows: IntArray, values: FloatArray) -> tuple[FloatArray, ...]:
        """Impute each donor from its neighbours. Return its mean error, and the mean magnitude of what changed."""
        forecast = forecast._replace(center=forecast.center + self.compute_group_shifts(rows))
        errors, magnitudes = np.zeros((2, *values.shape))
        for chunk in np.array_split(np.arange(self.count), self.count // _VALIDATION_CHUNK_SIZE + 1):
            part = Forecast._make(member[chunk] for member in forecast)
            neighbours, limit = self.find_neighbours(part), _MAX_ERROR * self._compute_section_sizes(part)
            offsets = np.random.default_rng(0).integers(neighbours.shape[1], size=(_VALIDATION_DRAWS, len(chunk)))
            for donors in neighbours[np.arange(len(chunk)), offsets]:
                imputed = self._transfer_raw_changes(part, donors)
                is_known = ~np.isnan(imputed + values[chunk] + self._previous[chunk])
                errors[chunk] += np.where(is_known, np.clip(values[chunk] - imputed, -limit, limit), 0)
                magnitudes[chunk] += np.where(is_known & (imputed != part.previous), np.abs(imputed), 0)
        return errors, magnitudes

    def estimate_biases(self, weights: FloatArray) -> FloatArray:
        """Return the fraction by which imputed values fall short in each field, for each row of donor `weights`.

        Records near the centre of the batch are everyone's neighbours, and grow otherwise than the odd ones.
        """
        return np.asarray(np.clip(weights @ self._errors / (weights @ self._magnitudes + 1), -_MAX_BIAS, _MAX_BIAS))

    def _compute_typical_magnitudes(self, forecast: Forecast) -> FloatArray:
        return np.asarray(forecast.softening * np.exp(-self._history.model.log_softening))

    def _compute_section_sizes(self, forecast: Forecast) -> FloatArray:
        """Return, for each cell, the summed forecast magnitudes of the fields that balances link it to."""
        floors = _LINEAR_RANGE_FRACTION * self._compute_typical_magnitudes(forecast)
        return np.asarray(np.hypot(_compute_centers(forecast), floors) @ self._is_linked.astype(float))

    def _build_features(self, forecast: Forecast) -> Float32Array:
        model = self._history.model
        previous = forecast.previous[:, self._history.is_numeric]
        units = (_LINEAR_RANGE_FRACTION * np.exp(model.log_median))[self._history.is_numeric]
        typical = self._compute_typical_magnitudes(forecast)[:, self._history.is_numeric]
        positions = np.arcsinh(np.where(np.isnan(previous), typical, previous) / units)
        return np.hstack([positions, _ZERO_DISTANCE * (previous == 0)]).astype(np.float32)

    def compute_group_shifts(self, rows: IntArray) -> FloatArray:
        """Return what the groups of the batch's `rows` add to the centre of each cell."""
        shifts = (effect.shifts[effect.levels[rows].astype(np.int64)] for effect in self._group_effects)
        return sum(shifts, np.zeros((len(rows), len(self._history.is_numeric))))

    def find_neighbours(self, forecast: Forecast) -> IntArray:
        """Return the indices of the donors whose previous values are nearest to each record's, in ascending order."""
        distances = (self._features**2).sum(1) - 2 * self._build_features(forecast) @ self._features.T
        count = int(np.clip(np.sqrt(self.count), *_NEIGHBOUR_COUNT_RANGE))
        return np.sort(np.argpartition(distances, count - 1, 1)[:, :count], 1)

    def transfer_changes(self, forecast: Forecast, donors: IntArray, biases: FloatArray) -> FloatArray:
        """Return `_transfer_raw_changes`, with each changed value corrected by its entry of `biases`."""
        values = self._transfer_raw_changes(forecast, donors)
        return np.asarray(values + biases * np.abs(values) * (values != forecast.previous))

    def _transfer_raw_changes(self, forecast: Forecast, donors: IntArray) -> FloatArray:
        """Return the values of the records of `forecast`, each changed as its donor did; NaN where that says nothing.

        An ordinary change is transferred on the scale z. A jump is an amount that moves within the balances, however
        small the cell was, so it is transferred in proportion to the linked fields. A donor says nothing about a cell
        that it lacks in either period, or about the ordinary change of one that was zero in it.
        """
        previous, was_zero = forecast.previous, forecast.previous == 0
        ratio = np.clip(forecast.scale / self._scale[donors], *_SCALE_RATIO_RANGE)
        values = forecast.softening * np.sinh(forecast.center + ratio * self._changes[donors])
        values = np.where(self._is_zero[donors], 0, np.where(self._is_unchanged[donors], previous, values))
        values = np.where(was_zero, 0, np.where(self._previous[donors] == 0, np.nan, values))
        jumps = self._jumps[donors] * self._compute_section_sizes(forecast)
        values = np.where(np.isnan(jumps), values, _compute_centers(forecast) + jumps)
        return np.where(np.isnan(previous + self._changes[donors]), np.nan, values)


def select_growth_donors(
    values: FloatArray,
    is_eligible: BoolArray,
    history: BatchHistory,
    predictors: Sequence[Predictor],
    sections: BoolArray,
) -> GrowthDonors | None:
    """Return donors among the `is_eligible` records that have most fields in both periods, or None if too few do.

    `sections` has a row for each group of fields that balances connect, as `UnitGroups.membership` does.
    """
    is_used = history.is_numeric & (history.model.is_modelled > 0)
    is_known = (~np.isnan(history.earlier.values) & (history.earlier.unreliability < _MAX_UNRELIABILITY)).any(0)
    counts = (~np.isnan(values) & is_known & is_used).sum(1) * is_eligible
    rows = np.flatnonzero(counts >= max(_MIN_COMPARED_FRACTION * counts.max(), 1))
    if len(rows) < MIN_DONOR_COUNT:
        return None
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:_MAX_DONOR_COUNT])
    sections = sections[:, : values.shape[1]]
    return GrowthDonors(
        rows, values, history, predictors, (sections.T @ sections) | np.eye(values.shape[1], dtype=bool)
    )
