"""Estimation of the error odds, mechanisms and confusions from the failing groups.

Only errors that a rule detects are seen. So each update simulates detected errors of the same true values, and scales
the parameters until the simulated counts match the actual ones, under gamma priors.
"""

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import (
    EMPIRICAL_MARGINAL,
    LOG_T,
    LOG_UNIFORM,
    LOG_UNIFORM_ONLY_WEIGHTS,
    MECHANISM_COUNT,
    PRIOR_MECHANISM_WEIGHTS,
    ROUNDING,
)
from editrules.groups.kernels.likelihood import NEAR_MISS_FACTOR
from editrules.groups.kernels.statistics import ACTUAL, SIMULATED, SIMULATIONS_PER_GROUP, ErrorCounts, count_errors
from editrules.groups.kernels.structures import NONE, REPORT_BINS, SHARED_ERROR, Context, Groups
from editrules.groups.parameters import count_confusion_entries, list_confusion_tables
from editrules.groups.specification import GroupSpecification

TYPICAL_SIZE = 3.0
# Normal priors of the log of a typical group's summed odds, and of the exponent of its size.
_PRIOR_MEAN, _PRIOR_PRECISION = np.array([np.log(0.6), -0.5]), np.diag([1.0, 4.0])
_MAX_LOG_STEP, _MAX_LOG_ODDS = 1.2, 3.0
_FIELD_SHAPE, _MECHANISM_WEIGHT, _MARGIN_SHAPE, _PAIR_SHAPE = 0.7, 20.0, 2.0, 1.5
# If no rule compares a field with another, its errors can hardly be told from rare true values. Its odds then have a
# firm prior, with a mean of this fraction of the other fields' odds, up to a limit.
_UNCHECKED_FACTOR, _UNCHECKED_SHAPE, _MAX_UNCHECKED_ODDS = 0.05, 15.0, 0.001
_BIN_SHAPE, _BIN_TOLERANCE = 6.0, 1.25  # a bin with over 1 / tolerance of its expected count keeps the factor 1
_INITIAL_GAIN, _GAIN_GROWTH, _GAIN_DECAY, _GAIN_RANGE = 1.1, 1.25, 0.55, (0.6, 2.5)
_MAX_RELAXATION = 5.0
_COMPUTED_TOTAL_PRIOR = np.array([1.0, 4.0])


def create_counts(specification: GroupSpecification, groups: Groups, simulation_count: int) -> ErrorCounts:
    field_count = specification.structure.field_count
    return ErrorCounts(
        cells=np.zeros((2, field_count, 2)),
        mechanisms=np.zeros((2, field_count, MECHANISM_COUNT)),
        confusion=np.zeros((2, count_confusion_entries(specification))),
        by_group=np.zeros((len(groups.streams), 1 + simulation_count)),
        computed_totals=np.zeros(2),
        labels=np.full(groups.values.shape, NONE, np.int64),
    )


def _match_total(simulated: FloatArray, actual: FloatArray) -> FloatArray:
    """Return `simulated`, scaled to the total of `actual`."""
    return np.asarray(simulated * actual.sum() / max(simulated.sum(), 1e-9))


def _normalize_rows(weights: FloatArray) -> FloatArray:
    return np.asarray(weights / weights.sum(1, keepdims=True))


class _Gains:
    """Factors on the steps of parameters, which grow while a step keeps its sign and shrink when it changes.

    The actual counts follow the parameters, so plain steps approach a distant root slowly. Near it they are noise.
    """

    def __init__(self) -> None:
        self._gains, self._previous_steps = np.array(_INITIAL_GAIN), np.array(0.0)

    def adapt_gains(self, steps: FloatArray) -> FloatArray:
        factors = np.where(steps * self._previous_steps < 0, _GAIN_DECAY, _GAIN_GROWTH)
        self._gains, self._previous_steps = np.clip(self._gains * factors, *_GAIN_RANGE), steps.copy()
        return np.asarray(self._gains)


class ErrorModel:
    """The error parameters of one chain, which start at their prior means."""

    def __init__(self, specification: GroupSpecification) -> None:
        self._specification, data, structure = specification, specification.data, specification.structure
        self._level_and_exponent = _PRIOR_MEAN.copy()
        self._is_possible = np.column_stack([np.ones(structure.field_count, bool), structure.is_group_level])
        self._cell_count = TYPICAL_SIZE * max(int((~data.locked.all(0) & structure.is_cross_checked).sum()), 2)
        self._field_factors = np.ones(self._is_possible.shape)
        self._field_factors[:, SHARED_ERROR] = TYPICAL_SIZE
        self._field_factors[~structure.is_cross_checked] *= _UNCHECKED_FACTOR
        self._level_gains, self._field_gains, self._mechanism_gains = _Gains(), _Gains(), _Gains()
        self._prior_factors = self._field_factors.copy()
        weights = PRIOR_MECHANISM_WEIGHTS
        if data.uniform_errors:
            weights = LOG_UNIFORM_ONLY_WEIGHTS.copy()
            weights[[LOG_UNIFORM, EMPIRICAL_MARGINAL]] = 0.5
        self._mechanism_factors = np.ones((structure.field_count, MECHANISM_COUNT))
        is_unbalanced = specification.layout.fields["equality_start"] == specification.layout.fields["equality_stop"]
        self._mechanism_factors[np.ix_(is_unbalanced, [ROUNDING, LOG_T, LOG_T + 1, LOG_T + 2])] = NEAR_MISS_FACTOR
        self.mechanism_weights = _normalize_rows(weights * self._mechanism_factors)
        self.computed_total_odds = float(np.divide(*_COMPUTED_TOTAL_PRIOR))
        self._base_confusion = np.ones(count_confusion_entries(specification))
        for table in list_confusion_tables(specification, self._base_confusion).values():
            table /= max(table.shape[1] - 2, 1)
            if len(table) > 1:
                np.fill_diagonal(table[:-1], 0)
        self._confusion_factors = np.ones(len(self._base_confusion))

    @property
    def size_exponent(self) -> float:
        return float(self._level_and_exponent[1])

    @property
    def _level(self) -> float:
        """The odds of an average cell of a typical group."""
        return float(np.exp(self._level_and_exponent[0]) / self._cell_count)

    @property
    def error_odds(self) -> FloatArray:
        odds = np.minimum(self._level * self._field_factors, np.exp(_MAX_LOG_ODDS))
        return np.asarray(odds * self._is_possible / TYPICAL_SIZE**self.size_exponent)

    @property
    def confusion(self) -> FloatArray:
        return self._base_confusion * self._confusion_factors

    def update(self, context: Context, groups: Groups, indices: IntArray, rng: np.random.Generator) -> None:
        """Update the parameters from the states of the failing groups `indices`. `context` has the current ones."""
        counts = create_counts(self._specification, groups, SIMULATIONS_PER_GROUP)
        count_errors(context, groups, indices, int(rng.integers(2**63)), counts)
        self._update_level(counts.by_group, np.diff(groups.offsets))
        self._update_fields(counts.cells, rng)
        self.computed_total_odds = float(np.divide(*(counts.computed_totals + _COMPUTED_TOTAL_PRIOR)))
        if not self._specification.data.uniform_errors:
            self._update_mechanisms(counts.mechanisms)
            self._update_confusion(counts.confusion)
            self._update_report_bins(counts.confusion)

    def _update_level(self, by_group: FloatArray, sizes: IntArray) -> None:
        """Take a Newton step. The variance of the simulated counts is the information of the log odds."""
        is_used = (by_group > 0).all(1)
        actual, simulated = by_group[is_used, 0], by_group[is_used, 1:]
        design = np.column_stack([np.ones(len(actual)), np.log(sizes[is_used] / TYPICAL_SIZE)])
        excess = actual - simulated.mean(1)
        variances = simulated.var(1, ddof=1)
        gradient = design.T @ excess - _PRIOR_PRECISION @ (self._level_and_exponent - _PRIOR_MEAN)
        step = np.linalg.solve((design.T * variances) @ design + _PRIOR_PRECISION, gradient)
        step *= self._level_gains.adapt_gains(step)
        self._level_and_exponent += step / max(np.abs(step).max() / _MAX_LOG_STEP, 1)
        self._level_and_exponent[1] = np.clip(self._level_and_exponent[1], -1.0, 0.0)

    def _update_fields(self, cells: FloatArray, rng: np.random.Generator) -> None:
        shapes, means = np.full(self._field_factors.shape, _FIELD_SHAPE), self._prior_factors.copy()
        is_unchecked = ~self._specification.structure.is_cross_checked
        shapes[is_unchecked] = _UNCHECKED_SHAPE
        means[is_unchecked] = np.minimum(means[is_unchecked], _MAX_UNCHECKED_ODDS / self._level)
        for field, (successes, failures) in self._specification.data.rate_priors.items():
            shapes[field], means[field] = successes, successes / failures / self._level
        exposure = _match_total(cells[SIMULATED], cells[ACTUAL]) / self._field_factors
        counts = cells[ACTUAL] + shapes
        steps = np.log(counts / (exposure + shapes / means) / self._field_factors)
        # A count grows with the log odds only in proportion to 1 / (1 + odds).
        relaxation = np.minimum(
            self._field_gains.adapt_gains(steps) * (1 + self._level * self._field_factors), _MAX_RELAXATION
        )
        steps = steps * (1 + (relaxation - 1) * cells[ACTUAL] / (counts + 5)) + rng.normal(0, 1 / np.sqrt(counts + 1))
        self._field_factors = np.maximum(self._field_factors * np.exp(np.clip(steps, -2, 2)), 1e-4)

    def _update_mechanisms(self, counts: FloatArray) -> None:
        """Shrink each field's weights towards shared ones, and those towards the prior."""
        weights, totals = self.mechanism_weights, counts[ACTUAL].sum(1, keepdims=True)
        simulated_totals = counts[SIMULATED].sum(1, keepdims=True)
        exposure = totals * (counts[SIMULATED] + 2) / (weights * simulated_totals + 2)
        shared = counts[ACTUAL].sum(0) + _MECHANISM_WEIGHT * PRIOR_MECHANISM_WEIGHTS
        shared /= (exposure * self._mechanism_factors).sum(0) + _MECHANISM_WEIGHT
        prior_counts = _MECHANISM_WEIGHT * _normalize_rows(shared * self._mechanism_factors)
        steps = np.log(_normalize_rows((counts[ACTUAL] + prior_counts) / (exposure + _MECHANISM_WEIGHT)) / weights)
        gains = 1 + (self._mechanism_gains.adapt_gains(steps) - 1) * counts[ACTUAL] / (counts[ACTUAL] + 5)
        self.mechanism_weights = _normalize_rows(weights * np.exp(gains * steps))

    def _update_confusion(self, counts: FloatArray) -> None:
        """Fit a factor for each reported level, each true level and each pair, and move halfway towards them."""
        actual_tables, simulated_tables = (list_confusion_tables(self._specification, part) for part in counts)
        for field, factors in list_confusion_tables(self._specification, self._confusion_factors).items():
            actual = actual_tables[field]
            exposure = _match_total(simulated_tables[field] / factors, actual)
            estimate = np.ones(factors.shape)
            for axis in 0, 1:
                expected = (exposure * estimate).sum(axis, keepdims=True)
                estimate = estimate * (actual.sum(axis, keepdims=True) + _MARGIN_SHAPE) / (expected + _MARGIN_SHAPE)
            estimate *= (actual + _PAIR_SHAPE) / (exposure * estimate + _PAIR_SHAPE)
            factors[:] = np.sqrt(factors * estimate)

    def _update_report_bins(self, counts: FloatArray) -> None:
        """Lower the odds of wrong numbers in a range that has too few of them, as when the form refuses such values."""
        specification = self._specification
        for field in np.flatnonzero(~specification.is_categorical):
            start = specification.encoding.columns[field]["confusion_offset"]
            bins = slice(start, start + 2 * REPORT_BINS)
            factors, actual = self._confusion_factors[bins], counts[ACTUAL, bins]
            exposure = _match_total(counts[SIMULATED, bins], actual) / factors
            estimate = np.minimum(_BIN_TOLERANCE * (actual + _BIN_SHAPE) / (exposure + _BIN_SHAPE), 1)
            factors[:] = factors**0.25 * estimate**0.75
