"""A quick approximation to the distribution of one field given the rest of its record, fitted to correct records.

Discovery runs before the mixture is fitted, and needs only to tell which of several repairs is plausible. A numeric
field is zero by a linear probability model, and otherwise has a log magnitude with a linear mean and t(4) residuals.
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.model.basis import Basis
from editrules.model.size_model import SizeModel, compute_log_magnitudes

_MAX_FEATURES, _RECORDS_PER_FEATURE = 32, 15
_MAX_LEVELS = 24  # of a categorical column, which become features
_MAX_SCORE = 4.0  # standardized features are clipped to this
_RIDGE = 2.0
_T_SCALE_PER_MEDIAN = 1.35  # the scale of t(4) over its median magnitude
_TRIMMING_MEDIANS = 3.5
_MIN_SCALE, _DEFAULT_SCALE = 0.04, 2.0
_MIN_PROBABILITY_FRACTION = 0.1  # of a class's frequency, which bounds its conditional probability
_MIN_ATOM_MAGNITUDE, _MIN_ATOM_COUNT = 40.0, 4  # smaller values repeat without being atoms
_MAX_MIDPOINT_WIDTH = 0.02  # relative; the density at the midpoint gives the mass of a narrower interval


def compute_t_density(log_ratio: FloatArray, scale: FloatArray | float) -> FloatArray:
    """Return the density of `scale` times Student's t with 4 degrees of freedom."""
    base = 1 + (log_ratio / scale) ** 2 / 4
    return np.asarray(0.375 / (scale * base * base * np.sqrt(base)))


def _compute_t_distribution(score: FloatArray) -> FloatArray:
    sine = score / np.sqrt(4 + score**2)
    return np.asarray(0.5 + 0.75 * sine * (1 - sine**2 / 3))


class Prediction(NamedTuple):
    """The distribution of a numeric field in some records. Arrays have the shape (record_count, 1)."""

    location: FloatArray  # of the log magnitude
    scale: FloatArray
    zero_probability: FloatArray
    negative_probability: FloatArray  # given that the value is not zero
    atom_values: FloatArray  # (record_count, atom_count): repeated values, and the fields that it often equals
    atom_masses: FloatArray  # (record_count, atom_count)

    def take_rows(self, rows: IntArray | BoolArray) -> Prediction:
        return Prediction._make(array[rows] for array in self)

    def compute_pmf(self, values: FloatArray, with_atoms: bool = True) -> FloatArray:
        """Return the probability of `values`, which have a row for each record."""
        magnitudes = np.maximum(np.abs(values), 1)
        density = compute_t_density(np.log(magnitudes) - self.location, np.hypot(self.scale, 0.3 / magnitudes))
        sign_probability = np.where(values < 0, self.negative_probability, 1 - self.negative_probability)
        pmf = np.minimum(density / magnitudes, 1) * sign_probability * (1 - self.zero_probability)
        for atom_values, atom_masses in zip(self.atom_values.T, self.atom_masses.T, strict=True) if with_atoms else ():
            pmf += (values == atom_values[:, None]) * atom_masses[:, None]
        return np.where(values == 0, self.zero_probability, pmf)

    def _compute_distribution(self, values: FloatArray) -> FloatArray:
        below = _compute_t_distribution((np.log(np.clip(np.abs(values), 0.5, 1e30)) - self.location) / self.scale)
        negative = self.negative_probability * (1 - self.zero_probability)
        positive = 1 - self.zero_probability - negative
        return np.where(values < 0, negative * (1 - below), 1 - positive * (1 - below))

    def compute_mass(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return the probability of the integers from `lower` to `upper`, which are finite."""
        midpoint = np.rint((lower + upper) / 2)
        is_narrow = upper - lower <= _MAX_MIDPOINT_WIDTH * np.abs(midpoint)
        mass = self.compute_pmf(midpoint) * np.maximum(upper - lower + 1, 0)
        if is_narrow.all():
            return np.asarray(mass)
        difference = self._compute_distribution(upper + 0.5) - self._compute_distribution(lower - 0.5)
        for values, masses in zip(self.atom_values.T, self.atom_masses.T, strict=True):
            difference += ((lower <= values[:, None]) & (values[:, None] <= upper)) * masses[:, None]
        return np.where(is_narrow, mass, np.maximum(difference, 0))


class ConditionalModel:
    """Regressions of each field on the columns that its true value does not determine.

    Parameters
    ----------
    cells : ndarray of shape (record_count, column_count)
        The records to predict.
    reference_rows : ndarray of int
        Those that are taken to be correct.
    category_counts : ndarray of shape (column_count,)
    basis : Basis
    size_model : SizeModel
        Fills the features of zero and missing cells.
    """

    def __init__(
        self,
        cells: FloatArray,
        reference_rows: IntArray,
        category_counts: IntArray,
        basis: Basis,
        size_model: SizeModel,
    ) -> None:
        self._cells, self._reference, self._basis = cells, reference_rows, basis
        numeric = np.flatnonzero((category_counts == 0) & ~np.isnan(cells[reference_rows]).all(0))
        expected = size_model.center + size_model.estimate_sizes(cells).median[:, None] * size_model.loading
        logs = compute_log_magnitudes(cells)
        blocks, columns = [np.where(np.isnan(logs), expected, logs)[:, numeric], cells[:, numeric] == 0], [numeric] * 2
        for column in np.flatnonzero(category_counts):
            levels, counts = np.unique(cells[reference_rows, column], return_counts=True)
            blocks.append(cells[:, [column]] == levels[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
            columns.append(np.full(blocks[-1].shape[1], column))
        features = np.hstack(blocks, dtype=np.float32)
        features -= features[reference_rows].mean(0)
        features /= np.maximum(features[reference_rows].std(0), 0.25)
        self._features = np.clip(features, -_MAX_SCORE, _MAX_SCORE, out=features)
        self._feature_columns, self._numeric = np.concatenate(columns), numeric
        self._predictions: dict[int, Prediction] = {}

    def _fit_regression(self, excluded: list[int], rows: IntArray, targets: FloatArray) -> FloatArray:
        """Return every record's ridge prediction of `targets` (row, target), from the most correlated features."""
        if not len(rows):
            return np.zeros((len(self._cells), targets.shape[1]))
        features, mean = self._features[rows], targets.mean(0)
        center = features.mean(0)
        features -= center
        covariances = features.T @ (targets - mean).astype(np.float32)
        strength = (covariances**2).sum(1) / (np.einsum("ij,ij->j", features, features) + _RIDGE)
        strength[np.isin(self._feature_columns, excluded)] = 0
        chosen = np.argsort(-strength, kind="stable")[: min(_MAX_FEATURES, len(rows) // _RECORDS_PER_FEATURE)]
        chosen = chosen[strength[chosen] > 0]
        design = features[:, chosen].astype(float)
        slopes = np.linalg.solve(design.T @ design + _RIDGE * np.eye(len(chosen)), design.T @ (targets - mean))
        return np.asarray(mean + (self._features[:, chosen] - center[chosen]) @ slopes)

    def _predict_classes(self, excluded: list[int], rows: IntArray, indicators: BoolArray) -> FloatArray:
        frequency = (indicators.sum(0) + 0.5) / (len(rows) + 1)
        probability = self._fit_regression(excluded, rows, indicators.astype(float))
        probability = np.maximum(probability, _MIN_PROBABILITY_FRACTION * frequency)
        return np.asarray(probability / probability.sum(1, keepdims=True))

    def predict_categories(self, field: int, category_count: int, excluded: list[int]) -> FloatArray:
        """Return the probability of each category of `field` in each record, given the columns not `excluded`."""
        rows = self._reference[~np.isnan(self._cells[self._reference, field])]
        return self._predict_classes(excluded, rows, self._cells[rows, field, None] == np.arange(category_count))

    def _find_atoms(self, field: int, rows: IntArray) -> tuple[FloatArray, FloatArray]:
        cells = self._cells
        large = rows[np.abs(cells[rows, field]) >= _MIN_ATOM_MAGNITUDE]
        values, counts = np.unique(cells[large, field], return_counts=True)
        # Values that repeat by chance have neighbours that repeat too.
        neighbours = np.maximum(np.append(counts[1:], 0), np.append(0, counts[:-1]))
        top = np.flatnonzero(counts >= _MIN_ATOM_COUNT + 3 * neighbours)
        top = top[np.argsort(-counts[top], kind="stable")[:8]]
        sources = np.setdiff1d(self._numeric, [*self._basis.derived, field])
        match_counts = (cells[large][:, sources] == cells[large, field, None]).sum(0)
        is_atom = match_counts >= _MIN_ATOM_COUNT + len(large) / 200
        atoms = np.hstack([np.tile(values[top], (len(cells), 1)), cells[:, sources[is_atom]]])
        return atoms, np.broadcast_to(np.append(counts[top], match_counts[is_atom]) / max(len(rows), 1), atoms.shape)

    def predict_values(self, field: int) -> Prediction:
        """Return the distribution of the numeric `field` in every record."""
        if field not in self._predictions:
            column = self._cells[:, field]
            excluded = [field, *(total for total, slopes in self._basis.slopes.items() if field in slopes)]
            observed = self._reference[~np.isnan(column[self._reference])]
            is_zero = column[observed] == 0
            rows = observed[~is_zero]
            logs = np.log(np.abs(column[rows, None]))
            location, scale = self._fit_regression(excluded, rows, logs), _DEFAULT_SCALE
            if len(rows) >= _RECORDS_PER_FEATURE:
                # Trimming removes the errors that break no rule.
                residuals = (logs - location[rows])[:, 0]
                distances = np.abs(residuals - np.median(residuals))
                is_inner = distances <= _TRIMMING_MEDIANS * np.median(distances)
                location = self._fit_regression(excluded, rows[is_inner], logs[is_inner])
                scale = max(_T_SCALE_PER_MEDIAN * float(np.median(np.abs(logs - location[rows]))), _MIN_SCALE)
            ones = np.ones(location.shape)
            zero_probability = ones * 0.5 / (len(observed) + 1)
            if is_zero.any():
                zero_probability = self._predict_classes(excluded, observed, np.column_stack([is_zero, ~is_zero]))[
                    :, :1
                ]
            negative_probability = ((column[rows] < 0).sum() + 0.2) / (len(rows) + 1)
            self._predictions[field] = Prediction(
                location,
                scale * ones,
                zero_probability,
                negative_probability * ones,
                *self._find_atoms(field, observed),
            )
        return self._predictions[field]
