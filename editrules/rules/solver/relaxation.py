"""The LP relaxation: the minimum-cost move from a record into a region, with integrality relaxed.

    minimize c'(u + v)  subject to  lower <= A (x0 + u - v) <= upper,  u, v >= 0

cvxpy compiles the programme once, and HiGHS solves it with each region's bounds. Floats cannot resolve cents at 1e12,
so x0 is an exact integer record and the LP is solved again from its own solution until the move is small (iterative
refinement).
"""

from collections.abc import Iterator
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from highspy import HighsLp, HighsModelStatus, HighsStatus, MatrixFormat
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array, diags_array

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.rules.solver.highs import create_highs, run_highs
from editrules.rules.solver.propagation import propagate_bounds
from editrules.rules.solver.region import ConflictSet, ExactArray, LinearForms, Region

_SETTINGS: dict[str, Any] = {
    "presolve": "off",
    "solver": "simplex",
    "small_matrix_value": 1e-12,
    "dual_simplex_pivot_growth_tolerance": 1e-12,  # a chain of ratios needs very small pivots
}
_MAX_SCALED_GAP = 1e3  # after scaling, so that the HiGHS tolerance of 1e-7 stays far above rounding error
_MIN_SCALED_GAP = 1e-3
_PRECISE_MOVE = 1e6  # units; the fractions of a longer move are not trusted
_UNMOVED_COST = 1e3  # relative cost of moving a cell that earlier rounds did not move
_MAX_ROUNDS = 40
_MARGIN = 1e-4
_DUAL, _PRIMAL = 1, 4  # HiGHS's names for the simplex methods
_NOISE = 1e-11  # of a sum, relative to its terms
_RAY_NOISE = 1e-14
_MAX_FINITE_BOUND = 1e13  # more distant bounds harm conditioning; the next round detects a violation


class SearchLimitError(InputError):
    """The solver reached a limit before it could decide."""

    def __init__(self) -> None:
        super().__init__(
            "The solver could not decide the rules within the limit on search steps. "
            "Simplify if-rules, and equalities with long or very unequal coefficients."
        )


class Point(NamedTuple):
    """A solution is `nearest + fraction`."""

    nearest: ExactArray
    fraction: FloatArray


class Relaxation:
    def __init__(self, forms: LinearForms) -> None:
        self._forms = forms
        self._field_count = forms.field_count
        sizes = [[abs(float(weight)) for _, weight in terms] for terms in forms.terms]
        self._norms = np.array([max(row) ** 0.5 * min(row) ** 0.5 for row in sizes])
        rows = csr_array(diags_array(1 / self._norms) @ forms.matrix)[self._field_count :]
        self._transposed = csr_array(rows.T)
        self._transposed_sizes = abs(self._transposed)
        self._columns = np.arange(2 * self._field_count, dtype=np.int32)
        self._rows = np.arange(rows.shape[0], dtype=np.int32)
        self._scaled_rows = rows
        self._highs = create_highs(**_SETTINGS)
        self._loaded = False
        self._retry_count = 0

    @cached_property
    def _programme(self) -> HighsLp:
        """The LP, compiled on first use: a record that is already within the bounds needs none."""
        return _compile_programme(self._scaled_rows)

    def reset_basis(self) -> None:
        """Discard the simplex basis, so that the next solution does not depend on earlier calls."""
        self._loaded = False

    def find_nearest_point(self, region: Region, origin: ExactArray, cost: FloatArray) -> Point | ConflictSet:
        """Return the point of `region` with minimum `cost`-weighted distance from `origin`, or a conflict set."""
        record, self._retry_count, is_unresolved = origin, 0, False
        for _ in range(_MAX_ROUNDS):
            low, high = self._compute_gaps(region, record)
            gap = max(low.max(initial=0), -high.min(initial=0))
            if not gap:
                return Point(record, np.zeros(self._field_count))
            scale, is_widened = _compute_scale(gap), is_unresolved
            status = self._run_simplex(low / scale, high / scale, np.concatenate([cost, cost]), is_widened)
            is_unresolved = status != HighsModelStatus.kOptimal
            for ray in self._iterate_dual_rays(status, low / scale, high / scale) if is_unresolved else ():
                if (reasons := self._extract_conflict(region, ray, low, high)) is not None:
                    return reasons
            point, max_move = self._apply_solution(record, scale)
            if is_unresolved and (region := propagate_bounds(region, self._forms)).conflict is not None:
                return region.conflict
            if not (is_unresolved or is_widened) and max(max_move, gap) < _PRECISE_MOVE:
                return point
            record, cost = point.nearest, compute_correction_costs(cost, point.nearest == origin)
        raise SearchLimitError

    def maximize_field(self, region: Region, start: ExactArray, field: int, sign: int) -> Point | None:
        """Return the point of a non-empty `region` that maximizes sign * field, or None if that is unbounded."""
        cost = np.zeros(2 * self._field_count)
        cost[field], cost[self._field_count + field] = (
            -sign * _UNMOVED_COST,
            sign * _UNMOVED_COST,
        )  # large, for a finer tolerance
        record, self._retry_count, is_unresolved = start, 0, False
        for attempt in range(_MAX_ROUNDS):
            low, high = self._compute_gaps(region, record)
            gap = max(low.max(initial=0), -high.min(initial=0))
            if not attempt:
                limits = np.abs(np.concatenate([low, high]))
                gap = max(gap, limits[np.isfinite(limits)].max(initial=0) / _PRECISE_MOVE)
            scale, is_widened = max(1.0, _compute_scale(gap)), is_unresolved
            status = self._run_simplex(low / scale, high / scale, cost, is_widened)
            if status == HighsModelStatus.kUnbounded:
                return None
            is_unresolved = status != HighsModelStatus.kOptimal
            point, max_move = self._apply_solution(record, scale)
            if not (is_unresolved or is_widened) and scale == 1 and max_move < _PRECISE_MOVE * _MAX_SCALED_GAP:
                return point
            record = point.nearest
        raise SearchLimitError

    def _compute_gaps(self, region: Region, record: ExactArray) -> tuple[FloatArray, FloatArray]:
        values = self._forms.evaluate_forms(record)
        return (region.lower - values).astype(float) / self._norms, (region.upper - values).astype(float) / self._norms

    def _run_simplex(self, low: FloatArray, high: FloatArray, cost: FloatArray, is_widened: bool) -> HighsModelStatus:
        """Solve the LP. HiGHS may fail on a nearly degenerate region, so a retry widens the bounds."""
        highs, field_count = self._highs, self._field_count
        if is_widened:
            self._retry_count, self._loaded = self._retry_count + 1, False
            margin = min(_MARGIN * 10**self._retry_count, 1)
            low, high = low - margin, high + margin
        highs.setOptionValue("simplex_strategy", _PRIMAL if self._retry_count % 3 == 2 else _DUAL)
        low, high = np.where(low < -_MAX_FINITE_BOUND, -np.inf, low), np.where(high > _MAX_FINITE_BOUND, np.inf, high)
        if not self._loaded:
            _require_accepted(highs.passModel(self._programme))
            self._loaded = True
        column_bounds = _compute_column_bounds(low[:field_count], high[:field_count])
        _require_accepted(highs.changeColsCost(len(cost), self._columns, cost))
        _require_accepted(highs.changeColsBounds(len(cost), self._columns, *column_bounds))
        _require_accepted(highs.changeRowsBounds(len(self._rows), self._rows, low[field_count:], high[field_count:]))
        return run_highs(highs)

    def _apply_solution(self, record: ExactArray, scale: float) -> tuple[Point, float]:
        """Return `record` plus the LP's move, and the largest move. A non-optimal solution still serves as a start."""
        solution = np.array(self._highs.getSolution().col_value)
        if len(solution) != 2 * self._field_count or not np.isfinite(solution).all():
            raise SearchLimitError
        move = (solution[: self._field_count] - solution[self._field_count :]) * scale
        steps = np.rint(move)
        nearest = record.copy()
        for field in np.flatnonzero(steps).tolist():
            nearest[field] += int(steps[field])
        return Point(nearest, move - steps), float(np.abs(move).max())

    def _iterate_dual_rays(self, status: HighsModelStatus, low: FloatArray, high: FloatArray) -> Iterator[FloatArray]:
        """Yield row multipliers that may prove infeasibility.

        HiGHS returns no dual ray when its entries differ greatly in scale, as along a chain of ratios. The ray is then
        the row of the basis inverse for some basic variable that violates its bounds.
        """
        highs, field_count = self._highs, self._field_count
        if status == HighsModelStatus.kInfeasible and highs.getDualRayExist()[1]:
            yield highs.getDualRay()[2]
        solution = highs.getSolution()
        if not (solution.value_valid and highs.getBasis().valid and len(self._rows)):
            return
        column_lower, column_upper = _compute_column_bounds(low[:field_count], high[:field_count])
        values = np.concatenate([solution.col_value, solution.row_value])
        excess = np.maximum(
            np.concatenate([column_lower, low[field_count:]]) - values,
            values - np.concatenate([column_upper, high[field_count:]]),
        )
        basic = highs.getBasicVariables()[1]
        excess = excess[np.where(basic < 0, 2 * field_count - basic - 1, basic)]
        for row in np.argsort(-excess)[: np.count_nonzero(excess > 0)].tolist():
            ray = highs.getBasisInverseRow(row)[1]
            yield from (ray, -ray)

    def _extract_conflict(
        self, region: Region, ray: FloatArray, low: FloatArray, high: FloatArray
    ) -> ConflictSet | None:
        """Return the assumptions of the bounds in the Farkas certificate `ray`, or None if it may be rounding error."""
        weights = np.concatenate([-(self._transposed @ ray), ray])
        noise = np.concatenate([_NOISE * (self._transposed_sizes @ np.abs(ray)), np.zeros(len(ray))])
        weights[np.abs(weights) <= np.maximum(noise, _RAY_NOISE * np.abs(ray).max())] = 0
        lower_indices, upper_indices = np.flatnonzero(weights > 0), np.flatnonzero(weights < 0)
        parts = np.concatenate(
            [weights[lower_indices] * low[lower_indices], weights[upper_indices] * high[upper_indices]]
        )
        if parts.sum() <= _NOISE * np.abs(parts).sum():
            return None
        reasons = [region.lower_reasons[index] for index in lower_indices.tolist()]
        return reduce(or_, reasons + [region.upper_reasons[index] for index in upper_indices.tolist()])


def _require_accepted(status: HighsStatus) -> None:
    """HiGHS rejects coefficients and bounds outside its numeric range, and would then solve the previous LP again."""
    if status == HighsStatus.kError:
        raise SearchLimitError


def _compute_column_bounds(low: FloatArray, high: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the bounds on each field's increase and decrease, from the bounds on its move."""
    return np.maximum(np.concatenate([low, -high]), 0), np.maximum(np.concatenate([high, -low]), 0)


def compute_correction_costs(cost: FloatArray, unmoved: NDArray[np.bool_]) -> FloatArray:
    """Return costs that direct a small correction to the cells that have already moved."""
    return np.where(unmoved & (cost > 0), _UNMOVED_COST, 1.0)


def _compute_scale(gap: float) -> float:
    return float(2.0 ** np.round(np.log2(gap / np.clip(gap, _MIN_SCALED_GAP, _MAX_SCALED_GAP)))) if gap else 1.0


def _compile_programme(rows: csr_array) -> HighsLp:
    row_count, field_count = rows.shape
    matrix = csc_array((0, 2 * field_count))
    if row_count:
        import cvxpy as cp  # slow to import, and many jobs never need it

        move = cp.Variable(2 * field_count)  # each field's increase, then each field's decrease
        forms = rows @ (move[:field_count] - move[field_count:])
        problem = cp.Problem(cp.Minimize(np.ones(2 * field_count) @ move), [forms <= 0])
        matrix = csc_array(problem.get_problem_data(cp.HIGHS)[0]["A"])
    programme = HighsLp()
    programme.num_row_, programme.num_col_ = matrix.shape
    programme.col_cost_ = programme.col_lower_ = programme.col_upper_ = np.zeros(2 * field_count)
    programme.row_lower_ = programme.row_upper_ = np.zeros(row_count)
    programme.a_matrix_.format_ = MatrixFormat.kColwise
    programme.a_matrix_.start_ = matrix.indptr
    programme.a_matrix_.index_ = matrix.indices
    programme.a_matrix_.value_ = matrix.data
    return programme
