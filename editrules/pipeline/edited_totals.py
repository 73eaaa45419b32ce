"""Calibration of the edited file, so that its totals and category counts agree with the imputations' means."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.error_mechanisms import FALSE_ZERO, MECHANISM_COUNT, MULTIPLIED, ErrorPattern
from editrules.inputs.history import PredictorSource
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.kernels.structures.layout import NONE
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.parallel import ProgressCallback, TaskExecutor
from editrules.sampler.posterior_summary import RecordEstimates
from editrules.sampler.total_calibration import MovableCells, TotalCalibrator, compute_column_offsets, sum_by_group

_BLOCK_RECORDS = 4_000  # blocks are calibrated independently, so their size must not depend on the thread count
_MAX_TOTAL_COUNT = 4_000_000  # in a block; beyond it, the smallest groups are pooled
_MAX_CANDIDATES = 20  # imputations from which a category may be taken
_MAX_ORDINAL_VALUE = 300  # an ordinal field with larger values in the model is summed, not counted
_EDITED_CATEGORY_WEIGHT = 1.5  # imputations that the edited category counts as, since many more draws selected it


def find_by_groups(prepared: PreparedBatch) -> IntArray:
    """Return each record's index among the combinations of the `by` columns that the batch has."""
    table = prepared.batch.table
    if not (columns := [column for name in prepared.options.by if (column := table.find_column(name))]):
        return np.zeros(len(table), np.int64)
    return PredictorSource(table).read_categories(columns).rank("dense").to_numpy().astype(np.int64)


def find_uncertain_cells(
    specification: ModelSpecification, estimates: RecordEstimates, offsets: FloatArray
) -> BoolArray:
    """Return a mask over `estimates.cells`: the imputed and corrected cells whose value no mechanism determines."""
    cells = estimates.cells
    reported = specification.data.grid_values[cells["record"], cells["field"]] - offsets[cells["field"]]
    kind, patterns = cells["kind"], specification.profile.all_patterns
    vague_kinds = [*range(MULTIPLIED), FALSE_ZERO]
    vague_kinds += [
        MECHANISM_COUNT + index
        for index, pattern in enumerate(patterns)
        if (pattern.scale == 0 if isinstance(pattern, ErrorPattern) else pattern.kind == "zeroed")
    ]
    is_vague = np.isin(kind, vague_kinds) | specification.is_categorical[cells["field"]] | np.isnan(reported)
    is_vague |= (kind == NONE) & (estimates.records["unit"][cells["record"]] == 1)
    return np.asarray(is_vague & (cells["edited"] != reported) & (cells["spread"] > 0))


class _BlockCalibration:
    """The records `rows` of a batch, and their entries `indices` of `estimates.cells`."""

    def __init__(
        self,
        prepared: PreparedBatch,
        specification: ModelSpecification,
        estimates: RecordEstimates,
        indices: IntArray,
        batch_groups: IntArray,
    ) -> None:
        self._specification, self.cells = specification, estimates.cells[indices]
        self.rows, self.records = np.unique(self.cells["record"], return_inverse=True)
        self.weights, self._offsets = prepared.weights[self.rows], prepared.offsets[self.cells["field"]]
        self._imputed = estimates.imputed[indices]
        self.category_counts = self._count_categories(prepared)
        self._is_categorical = self.category_counts[self.cells["field"]] > 0
        column_offsets = compute_column_offsets(self.category_counts)
        self._columns = column_offsets[self.cells["field"]]
        _, groups, counts = np.unique(batch_groups[self.rows], return_inverse=True, return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))[groups].clip(max=_MAX_TOTAL_COUNT // column_offsets[-1])
        self.groups = np.column_stack([0 * ranks, 1 + ranks][: 1 + (len(counts) > 1)])
        self._shape = int(self.groups.max()) + 1, int(column_offsets[-1])
        self.values = specification.data.grid_values[self.rows]
        self.values[self.records, self.cells["field"]] = self.cells["edited"] + self._offsets
        stays_blank = prepared.kept_blanks.find_cells(prepared.batch, prepared.decode_values(self.values), self.rows)
        self.is_published = ~stays_blank[self.records, self.cells["field"]]

    def _count_categories(self, prepared: PreparedBatch) -> IntArray:
        """Return each field's number of categories, or 0. The model's values of an ordinal field are categories too."""
        counts = self._specification.layout.fields["category_count"][: self._specification.field_count].copy()
        for field, field_type in enumerate(prepared.batch.system.types):
            if field_type.kind == "ordinal" and (is_field := self.cells["field"] == field).any():
                values = np.append(self._imputed[is_field], self.cells["edited"][is_field]) + prepared.offsets[field]
                counts[field] = values.max() + 1 if 0 <= values.min() <= values.max() <= _MAX_ORDINAL_VALUE else 0
        return counts

    def _sum_cells(self, values: FloatArray, factors: FloatArray | BoolArray | float) -> FloatArray:
        """Return the weighted totals of one value for each cell, each multiplied by its entry of `factors`."""
        columns = self._columns + np.where(self._is_categorical, values + self._offsets, 0).astype(np.int64)
        terms = np.where(self._is_categorical, 1, values) * self.weights[self.records] * self.is_published * factors
        return sum_by_group(self.groups[self.records], columns, terms, self._shape)

    def compute_residual(self, is_movable: BoolArray) -> FloatArray:
        """Return the edited totals minus their targets.

        The imputations also differ from the edited file through cells that it keeps or that cannot move. That part of
        the difference counts only up to the standard deviation of the movable cells' own total.
        """
        cells, is_categorical, count = self.cells, self._is_categorical, self._imputed.shape[1]
        edited, reported = cells["edited"], self._get_reported()
        difference, own_difference, variance = np.zeros((3, *self._shape))
        scales = np.minimum(cells["spread"], np.where(is_categorical, 1, np.inf))
        for values in self._imputed.T:
            own_values = np.where(values == reported, edited, values)
            own_values = np.where(is_categorical, own_values, own_values.clip(cells["minimum"], cells["maximum"]))
            own_values = np.where(is_movable, own_values, edited)
            # Numeric differences are summed, since a large kept value would swamp a sum of values.
            base = np.where(is_categorical, 0, edited)
            difference += self._sum_cells(values - base, 1 / count)
            own_difference += self._sum_cells(own_values - base, 1 / count)
            spreads = np.where(is_categorical, own_values, cells["spread"])
            variance += self._sum_cells(spreads, is_movable * self.weights[self.records] * scales / count)
        bound = np.sqrt(variance)
        foreign_difference = np.clip(difference - own_difference, -bound, bound)
        return np.asarray(self._sum_cells(edited, is_categorical) - own_difference - foreign_difference)

    def _get_reported(self) -> FloatArray:
        return np.asarray(
            self._specification.data.grid_values[self.cells["record"], self.cells["field"]] - self._offsets
        )

    def describe_cells(self, is_movable: BoolArray) -> MovableCells:
        cells, imputed, offsets = self.cells[is_movable], self._imputed[is_movable], self._offsets[is_movable]
        is_categorical = self._is_categorical[is_movable]
        candidates = np.column_stack([cells["edited"], imputed[:, : _MAX_CANDIDATES * bool(is_categorical.any())]])
        frequencies = np.column_stack([(imputed == values[:, None]).sum(1) for values in candidates.T]).astype(float)
        frequencies += _EDITED_CATEGORY_WEIGHT * (candidates == candidates[:, :1])
        return MovableCells(
            record=self.records[is_movable],
            field=cells["field"],
            center=cells["median"] + offsets,
            spread=cells["spread"],
            atom=cells["atom"],
            lower=np.where(is_categorical, 0, cells["minimum"] + offsets),
            upper=np.where(is_categorical, np.inf, cells["maximum"] + offsets),
            forbidden=self._get_reported()[is_movable] + offsets,
            candidates=candidates + offsets[:, None],
            frequencies=frequencies / (imputed.shape[1] + _EDITED_CATEGORY_WEIGHT),
        )


def set_edited_values(cells: StructuredArray, indices: IntArray, values: FloatArray) -> None:
    """Give `cells[indices]` the edited `values`, and widen their intervals to hold them."""
    cells["edited"][indices] = values
    cells["lower"][indices] = np.minimum(cells["lower"][indices], values)
    cells["upper"][indices] = np.maximum(cells["upper"][indices], values)


def calibrate_edited_file(
    prepared: PreparedBatch,
    specification: ModelSpecification,
    draw: ParameterDraw,
    estimates: RecordEstimates,
    executor: TaskExecutor,
) -> None:
    """Update the edited values of `estimates.cells` in place. Which cells differ from the reported ones stays fixed."""
    cells, groups = estimates.cells, find_by_groups(prepared)
    is_uncertain = find_uncertain_cells(specification, estimates, prepared.offsets)
    indices = np.flatnonzero(estimates.records["solved"][cells["record"]])
    # Sorting by group keeps most groups within one block.
    indices = indices[np.argsort(groups[cells["record"][indices]], kind="stable")]
    record_starts = np.flatnonzero(np.diff(cells["record"][indices], prepend=-1))
    block_count = -(-len(record_starts) // _BLOCK_RECORDS)
    blocks = np.split(indices, record_starts[np.arange(1, block_count) * len(record_starts) // max(block_count, 1)])

    def calibrate_block(block_indices: IntArray, report_progress: ProgressCallback) -> None:
        block_indices = np.sort(block_indices)
        if not (is_movable := is_uncertain[block_indices]).any():
            return
        block = _BlockCalibration(prepared, specification, estimates, block_indices, groups)
        if not (is_movable := is_movable & block.is_published).any():
            return
        movable, residual = block.describe_cells(is_movable), block.compute_residual(is_movable)
        calibrator = TotalCalibrator(
            specification, draw, block.values, block.weights, block.groups, movable, residual, block.category_counts
        )
        values = calibrator.approach_targets(report_progress)
        moved = np.flatnonzero((values != block.values).any(1))
        invalid = moved[~prepared.verify_records(values[moved], block.rows[moved])]
        values[invalid] = block.values[invalid]
        edited = values[movable.record, movable.field] - prepared.offsets[movable.field]
        set_edited_values(cells, block_indices[is_movable], edited)

    executor.map(calibrate_block, blocks, "summarising", (1, 1))
