"""The repairs of failing records that change one field, and the likelihood of each under an error mechanism.

A *violation* is a set of a record's violated clauses that shares no field with its other violated clauses. A repair
removes one violation. Its *evidence* for a mechanism h is

    sum over the feasible true values x of  p(x | rest) / p(y | rest)  h(y | x),

which is comparable between the repairs of one violation. A mechanism's *exposure* is the fraction of correct records
that it would make fail.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import ErrorPattern
from editrules.model.patterns.conditionals import Prediction
from editrules.model.patterns.sample import DiscoverySample
from editrules.rules.check import FAIL, Checker
from editrules.rules.system import Constraint, LinearConstraint

UNBOUNDED = 1e17
_PINNED_WIDTH, _PINNED_RELATIVE_WIDTH = 4.0, 0.02  # a narrower interval determines the true value


def apply_pattern(pattern: ErrorPattern, cells: FloatArray) -> FloatArray:
    """Return the central value that `pattern` would report in each record of `cells`, if those were true."""
    source = cells[:, pattern.source_field] * pattern.source_coefficient if pattern.source_field >= 0 else 0
    unrounded = pattern.scale * cells[:, pattern.field] + source + pattern.constant
    return np.asarray(np.rint(unrounded / pattern.step) * pattern.step)


@dataclass(frozen=True)
class Intervals:
    """The feasible values of a numeric field in some records. Arrays have the shape (record_count, 1)."""

    field: int
    rows: IntArray  # of the sample
    cells: FloatArray  # the whole records
    lower: FloatArray
    upper: FloatArray
    prediction: Prediction
    is_derived: bool

    @cached_property
    def reported(self) -> FloatArray:
        return self.cells[:, [self.field]]

    @cached_property
    def is_pinned(self) -> BoolArray:
        width = _PINNED_WIDTH + _PINNED_RELATIVE_WIDTH * np.minimum(np.abs(self.lower), np.abs(self.upper))
        return np.asarray(self.upper - self.lower <= width)

    @cached_property
    def _reported_pmf(self) -> FloatArray:
        return self.prediction.compute_pmf(self.reported)

    def take_rows(self, indices: IntArray) -> Intervals:
        lower, upper, prediction = self.lower[indices], self.upper[indices], self.prediction.take_rows(indices)
        return Intervals(self.field, self.rows[indices], self.cells[indices], lower, upper, prediction, self.is_derived)

    def compute_ratio(self, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Return P(`lower` <= x <= `upper`, x is feasible | rest) / p(y | rest)."""
        lower, upper = np.maximum(np.ceil(lower), self.lower), np.minimum(np.floor(upper), self.upper)
        ratio = np.zeros(lower.shape)
        rows = np.flatnonzero((lower <= upper).any(1))
        ratio[rows] = self.prediction.take_rows(rows).compute_mass(lower[rows], upper[rows]) / self._reported_pmf[rows]
        if self.is_derived:  # the density is that of the free variables, which this repair does not change
            return np.where(self.is_pinned, np.maximum(upper - lower + 1, 0) / (self.upper - self.lower + 1), ratio)
        return ratio

    def compute_scaled_evidence(
        self, scaled_part: FloatArray, scale: FloatArray | float, half_width: FloatArray
    ) -> FloatArray:
        """Return the evidence that `scaled_part` is uniform within `half_width` of `scale` times the true value."""
        center, radius = scaled_part / scale, half_width / np.abs(scale) + 1e-9
        return np.asarray(self.compute_ratio(center - radius, center + radius) / (2 * half_width))

    def compute_evidence(self, pattern: ErrorPattern) -> FloatArray:
        """Return each record's evidence for `pattern`, as a vector."""
        source = self.cells[:, [pattern.source_field]] * pattern.source_coefficient if pattern.source_field >= 0 else 0
        part = self.reported - source - pattern.constant
        applies = ~np.isnan(part) & (self.reported % pattern.step == 0)
        part = np.nan_to_num(part)
        if pattern.scale == 0:
            evidence = self.feasible_ratio * (np.abs(part) <= 0.5)
        else:
            half_width = pattern.step / 2 + pattern.margin + pattern.tolerance * np.abs(part)
            evidence = pattern.step * self.compute_scaled_evidence(part, pattern.scale, half_width)
        return np.asarray((evidence * applies)[:, 0])

    @cached_property
    def feasible_ratio(self) -> FloatArray:
        return self.compute_ratio(self.lower, self.upper)

    def find_detected(self, reported: FloatArray) -> BoolArray:
        """Return True for each of the `reported` values that would make its record fail."""
        return np.asarray((reported < self.lower) | (reported > self.upper))


@dataclass(frozen=True)
class Repairs:
    """The repairs that change one field. If `is_carried`, its totals change too, as if they had been computed."""

    is_carried: bool
    violations: IntArray  # the identifier of the violation that each repair removes
    failing: Intervals
    passing: Intervals  # the same for correct records


def _list_directions(sample: DiscoverySample, field: int) -> Iterator[dict[int, float]]:
    slopes = {field: 1.0}
    yield dict(slopes)
    for total, (definition, *_) in sample.basis.total_definitions.items():
        slope = sum(slopes.get(part, 0) * weight for part, weight in definition.parts.items()) / definition.denominator
        if slope and total != field:
            slopes[total] = slope
    if len(slopes) > 1:
        yield slopes


def _compute_slope(constraint: Constraint, direction: dict[int, float]) -> float:
    if not isinstance(constraint, LinearConstraint):
        return 0.0
    terms = zip(constraint.fields, constraint.coefficients, strict=True)
    return sum(direction.get(field, 0) * coefficient for field, coefficient in terms)


def _compute_shift_bounds(
    sample: DiscoverySample, direction: dict[int, float]
) -> tuple[FloatArray, FloatArray, list[int]]:
    """Return how far each record may move along `direction`, and the clauses that decide it.

    A disjunction bounds the move where its other conditions are false, if the move affects only one condition.
    """
    cells, clauses = sample.cells, []
    lower, upper = np.full(len(cells), -UNBOUNDED), np.full(len(cells), UNBOUNDED)
    for index in np.flatnonzero(sample.incidence[:, list(direction)].any(1)).tolist():
        conditions = sample.system.clauses[index].any_of
        moving = [condition for condition in conditions if abs(_compute_slope(condition, direction)) > 1e-9]
        if len(moving) != 1 or not isinstance(linear := moving[0], LinearConstraint):
            continue
        sums = cells[:, linear.fields] @ np.array(linear.coefficients, float)
        if others := tuple(condition for condition in conditions if condition is not linear):
            sums[Checker([[others]]).check_records(cells[:, : sample.field_count])[:, 0] != FAIL] = np.nan
        bounds = -np.inf if linear.lower is None else linear.lower, np.inf if linear.upper is None else linear.upper
        slope = _compute_slope(linear, direction)
        low, high = ((float(bound) - sums) / slope for bound in (bounds if slope > 0 else bounds[::-1]))
        lower, upper = np.fmax(lower, low), np.fmin(upper, high)
        clauses.append(index)
    return np.ceil(lower - 1e-9), np.floor(upper + 1e-9), clauses


def find_violations(sample: DiscoverySample, clauses: list[int]) -> tuple[IntArray, IntArray]:
    """Return the failing records that have a violation which consists of some of `clauses`, and its identifier."""
    rows = np.flatnonzero(sample.is_violated[:, clauses].any(1))
    is_violated, incidence = sample.is_violated[rows], sample.incidence.astype(np.float32)
    own = is_violated[:, clauses]
    is_linked = (own.astype(np.float32) @ (incidence[clauses] @ incidence.T) > 0) & is_violated
    is_whole = is_linked.sum(1) == own.sum(1)
    first_clause = np.array(clauses, np.int64)[own[is_whole].argmax(1)] if is_whole.any() else 0
    return rows[is_whole], rows[is_whole] * len(incidence) + first_clause


def list_repairs(sample: DiscoverySample, field: int, min_count: int) -> Iterator[Repairs]:
    """Yield the repairs of the numeric `field` in each direction that has at least `min_count`."""
    column, plain_rows = sample.cells[:, field], np.zeros(0, np.int64)
    for direction in _list_directions(sample, field):
        lower, upper, clauses = _compute_shift_bounds(sample, direction)
        rows, violations = find_violations(sample, clauses)
        is_usable = sample.is_editable[:, field] & (lower <= upper) & (np.abs(column) < UNBOUNDED / 100)
        kept = is_usable[rows] & ((lower > 0) | (upper < 0))[rows] & ~np.isin(rows, plain_rows)
        plain_rows = rows[kept]
        if kept.sum() >= min_count:
            everything = Intervals(
                field,
                np.arange(len(column)),
                sample.cells,
                (column + lower)[:, None],
                (column + upper)[:, None],
                sample.conditionals.predict_values(field),
                field in sample.basis.derived,
            )
            passing = everything.take_rows(sample.passing_rows[is_usable[sample.passing_rows]])
            yield Repairs(len(direction) > 1, violations[kept], everything.take_rows(plain_rows), passing)
