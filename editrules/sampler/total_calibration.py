"""Calibration of completed records to target totals, by the method of multipliers. See docs/method.md."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext, create_workspace
from editrules.kernels.total_calibration import MOVABLE_CELL, CalibrationProblem, descend_records
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.parallel import ProgressCallback

_UNPENALIZED_SWEEPS = 4  # towards the centres, before the totals count
_PENALIZED_SWEEPS = 20
_ROUNDING_SWEEPS = 3  # the last ones, in which counts of categories are rounded to their targets
_MAX_EXACT_SWEEPS = 50
_MAX_POLISHING_SWEEPS = 8
_STIFFNESS_GROWTH = 1.3  # for each sweep
_MAX_SHIFT = 2.0  # in spreads; it bounds the multipliers of a target that is out of reach
_TOLERANCE = 0.002  # of a total's summed spreads
_ROUNDING_STIFFNESS = 4.0  # over the mean weight: a miscount of one record then outweighs any cell's loss
_SPIKE_CURVATURE_FACTOR = 0.05  # a zero or spike that has to move goes far, so that most of them can stay
_SPIKE_KINK_OFFSET = 0.5  # added to the probability of that value; the sum must stay below _MAX_SHIFT
_MIN_WEIGHT_FRACTION = 1e-6  # of the largest weight, so that a record of weight 0 still has a loss


class MovableCells(NamedTuple):
    """The cells that calibration may change, in record order. Each member has one entry for each."""

    record: IntArray
    field: IntArray
    center: FloatArray
    spread: FloatArray  # positive: the mean distance from the centre
    atom: FloatArray  # the probability of exactly the centre
    lower: FloatArray
    upper: FloatArray
    forbidden: FloatArray
    candidates: FloatArray  # (cell, candidate), with the current value first
    frequencies: FloatArray  # (cell, candidate): the probability of each candidate's category


def compute_column_offsets(category_counts: IntArray) -> IntArray:
    """Return each field's first column of the totals, and then the column count. A category has its own column."""
    return np.append(0, np.maximum(category_counts, 1).cumsum())


def get_spikes(specification: ModelSpecification, draw: ParameterDraw) -> FloatArray:
    """Return each field's spike values, padded with zeros."""
    spike_values, fields = draw.mixture.spike_values, specification.layout.fields[: specification.field_count]
    spikes = np.zeros((len(fields), spike_values.shape[1]))
    has_dimension = (fields["category_count"] == 0) & (fields["dimension"] != NONE)
    spikes[has_dimension] = spike_values[fields["dimension"][has_dimension]]
    return spikes


def sum_by_group(groups: IntArray, columns: IntArray, terms: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return the totals of `shape` (group, column), to which each term adds once for each margin of `groups`."""
    indices = groups * shape[1] + columns[:, None]
    return (
        np.bincount(indices.ravel(), np.repeat(terms, groups.shape[1]), shape[0] * shape[1])
        .reshape(shape)
        .astype(float)
    )


class TotalCalibrator:
    """Moves `cells` of the feasible records `values` so that the `residual` of their totals tends to zero.

    Parameters
    ----------
    specification : ModelSpecification
    draw : ParameterDraw
        Any draw. Only its spike values are read, which all draws share.
    values : ndarray of shape (record_count, field_count)
        In the model's grid units.
    weights : ndarray of shape (record_count,)
    groups : ndarray of shape (record_count, margin_count)
        Rows of `residual`.
    cells : MovableCells
    residual : ndarray of shape (group_count, column_count)
        Each total minus its target; NaN if it has none.
    category_counts : ndarray of shape (field_count,)
        Of each field whose categories are counted, and 0 for one whose values are summed.
    """

    def __init__(
        self,
        specification: ModelSpecification,
        draw: ParameterDraw,
        values: FloatArray,
        weights: FloatArray,
        groups: IntArray,
        cells: MovableCells,
        residual: FloatArray,
        category_counts: IntArray,
    ) -> None:
        self._context = KernelContext(specification.layout, *draw, create_workspace(specification.layout))
        self._field_count, offsets = specification.field_count, compute_column_offsets(category_counts)
        self._is_count: BoolArray = np.repeat(category_counts > 0, np.diff(offsets))
        is_categorical, columns = category_counts[cells.field] > 0, offsets[cells.field]
        cell_weights = np.maximum(weights, _MIN_WEIGHT_FRACTION * weights.max(initial=1e-99))[cells.record]
        self._mean_weight = float(cell_weights.mean()) if len(cell_weights) else 1.0

        # A loss is in units between the cell's own spread and its field's, so the most uncertain cells move most.
        field_spreads = np.bincount(cells.field, cells.spread) / np.maximum(np.bincount(cells.field), 1)
        loss_scales = cell_weights / np.sqrt(cells.spread * field_spreads[cells.field])
        table: StructuredArray = np.zeros(len(columns), MOVABLE_CELL)
        table["column"], table["kink"] = columns, loss_scales * cells.atom
        # However large its record, a zero or spike stays until its field's other cells have shifted by a spread.
        mean_scales = np.bincount(cells.field, cell_weights * cells.spread) / np.maximum(
            np.bincount(cells.field, cell_weights**2 * cells.spread / loss_scales), 1e-300
        )
        is_spike = (cells.center == 0) | (get_spikes(specification, draw)[cells.field] == cells.center[:, None]).any(1)
        spike_scales = np.maximum(loss_scales, cell_weights * mean_scales[cells.field])
        table["kink"] = np.where(is_spike, spike_scales * (_SPIKE_KINK_OFFSET + cells.atom), table["kink"])
        table["is_categorical"] = is_categorical
        table["curvature"] = loss_scales / cells.spread * np.where(is_spike, _SPIKE_CURVATURE_FACTOR, 1)
        for name in "field", "center", "lower", "upper", "forbidden":
            table[name] = getattr(cells, name)

        def sum_numeric_cells(terms: FloatArray) -> FloatArray:
            return sum_by_group(groups[cells.record], columns, terms * ~is_categorical, residual.shape)

        # The change in a total for a unit of its multiplier.
        compliance = sum_numeric_cells(cell_weights**2 * cells.spread / loss_scales)
        for categories in cells.candidates[is_categorical].T.astype(np.int64):
            compliance += sum_by_group(
                groups[cells.record[is_categorical]],
                columns[is_categorical] + categories,
                cell_weights[is_categorical] / cells.candidates.shape[1],
                residual.shape,
            )
        is_active = (compliance > 0) & ~np.isnan(residual)
        self._base_stiffness = np.divide(1, compliance, out=np.zeros(residual.shape), where=is_active)
        spreads = sum_numeric_cells(cell_weights * cells.spread)
        self._max_gradient = _MAX_SHIFT * np.where(self._is_count, 1, spreads * self._base_stiffness)
        self._tolerance = np.maximum(_TOLERANCE * spreads, 0.75 * self._mean_weight)

        columns_with_slack = np.zeros((len(values), self._field_count + specification.basis.slack_count))
        columns_with_slack[:, : self._field_count] = values
        specification.fill_slack_variables(columns_with_slack, columns_with_slack)
        self._problem = CalibrationProblem(
            values=columns_with_slack,
            weights=np.array(weights, float),
            groups=np.array(groups, np.int64, order="C"),
            cell_starts=np.searchsorted(cells.record, np.arange(len(values) + 1)),
            cells=table,
            candidates=np.array(cells.candidates, float, order="C"),
            candidate_losses=np.ascontiguousarray(-cell_weights[:, None] * cells.frequencies),
            gradient=np.zeros(residual.shape),
            stiffness=np.zeros(residual.shape),
            residual=np.nan_to_num(residual),
            cell_indices=np.full(len(specification.layout.fields), NONE, np.int64),
            was_skipped=np.zeros(len(specification.layout.fields), bool),
        )

    def _run_sweep(self, stiffness: FloatArray, gradient: FloatArray, report_progress: ProgressCallback) -> None:
        report_progress(0)  # checks for cancellation
        self._problem.stiffness[:], self._problem.gradient[:] = stiffness, gradient
        descend_records(self._context, self._problem)

    def _is_within(self, tolerance: FloatArray | float) -> bool:
        return bool(((np.abs(self._problem.residual) <= tolerance) | (self._base_stiffness == 0)).all())

    def approach_targets(self, report_progress: ProgressCallback) -> FloatArray:
        """Return the records moved to their cells' centres, and then towards the targets by a bounded shift."""
        problem = self._problem
        for _ in range(_UNPENALIZED_SWEEPS):
            self._run_sweep(problem.stiffness, problem.gradient, report_progress)
        for sweep in range(_PENALIZED_SWEEPS + _ROUNDING_SWEEPS):
            stiffness = self._base_stiffness * _STIFFNESS_GROWTH ** min(sweep, _PENALIZED_SWEEPS)
            stiffness = np.minimum(stiffness, np.where(self._is_count, 1 / self._mean_weight, np.inf))
            gradient = np.clip(problem.gradient + stiffness * problem.residual, -self._max_gradient, self._max_gradient)
            if sweep >= _PENALIZED_SWEEPS:
                is_rounded = self._is_count & (stiffness > 0)
                stiffness[is_rounded] = _ROUNDING_STIFFNESS / self._mean_weight
                gradient[is_rounded] = (stiffness * problem.residual)[is_rounded]
            self._run_sweep(stiffness, gradient, report_progress)
            if self._is_within(self._tolerance):
                break
        return problem.values[:, : self._field_count]

    def meet_targets(self, report_progress: ProgressCallback) -> FloatArray:
        """Return the records moved to the targets, or as near as the lines and the grid allow."""
        problem = self._problem
        for sweep in range(_MAX_EXACT_SWEEPS):
            if self._is_within(self._tolerance):
                break
            stiffness = self._base_stiffness * _STIFFNESS_GROWTH**sweep
            self._run_sweep(stiffness, problem.gradient + stiffness * problem.residual, report_progress)
        # Without the losses, each move lowers the sum of squared residuals.
        problem.cells["kink"] = problem.cells["curvature"] = 0
        stiffness = (self._base_stiffness > 0).astype(float)
        for _ in range(_MAX_POLISHING_SWEEPS):
            previous = problem.residual.copy()
            self._run_sweep(stiffness, stiffness * previous, report_progress)
            if np.array_equal(previous, problem.residual):
                break
        return problem.values[:, : self._field_count]
