"""Adjustment of a completed data set to known totals, through its imputed and corrected cells."""

from contextlib import suppress

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.inputs.known_totals import KnownTotals
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.parallel import ProgressCallback
from editrules.pipeline.edited_totals import find_uncertain_cells
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.sampler.posterior_summary import RecordEstimates
from editrules.sampler.total_calibration import MovableCells, TotalCalibrator, get_spikes, sum_by_group

_PROBE_FACTORS = 4, 1e3, 1e6  # of a record's largest magnitude; a cell that can move by the last has no limit
_OTHER_FIELD_COST = 1e-4  # of a grid step, against one of the field whose total is being met


class KnownTotalAdjuster:
    """Adjusts any data set of `estimates` to `totals`. Thread-safe.

    Coordinate descent spreads each difference over the uncertain cells. Whatever it leaves is assigned record by record
    with the exact solver, which also finds the range of a total that cannot be met.
    """

    def __init__(
        self,
        prepared: PreparedBatch,
        specification: ModelSpecification,
        draw: ParameterDraw,
        estimates: RecordEstimates,
        totals: KnownTotals,
    ) -> None:
        for field, location in zip(totals.fields, totals.locations, strict=True):
            if field in specification.unobserved_fields:
                raise InputError(f"The known total at {location} is for a field in which no record has a value.")
        self._prepared, self._specification, self._draw, self._totals = prepared, specification, draw, totals
        cells = estimates.cells
        self._indices = np.flatnonzero(estimates.records["solved"][cells["record"]])
        self._cells = cells[self._indices]
        self._is_uncertain = find_uncertain_cells(specification, estimates, prepared.offsets)[self._indices]
        self._rows, self._records = np.unique(self._cells["record"], return_inverse=True)
        self._weights, self._groups = prepared.weights[self._rows], totals.record_groups[self._rows]
        self._reported = prepared.batch.units[self._cells["record"], self._cells["field"]]
        system = prepared.batch.system
        self._is_amount = np.array([system.get_type(field).kind == "amount" for field in range(len(system.fields))])
        self._shape = int(totals.groups.max()) + 1, specification.field_count
        largest_spikes, data = get_spikes(specification, draw).max(1), specification.data
        is_top_code = (largest_spikes > 0) & ~(data.grid_values[~data.failing] > largest_spikes).any(0)
        self._top_codes = np.where(is_top_code, largest_spikes, np.inf)

        fixed = np.nan_to_num(prepared.batch.units[:, (fields := np.unique(totals.fields))])
        is_listed = np.isin(self._cells["field"], fields)
        fixed[self._cells["record"][is_listed], fields.searchsorted(self._cells["field"][is_listed])] = 0
        self._fixed_totals, max_weights = np.zeros(self._shape), np.zeros(self._shape[0])
        for margin_groups in totals.record_groups.T:
            np.maximum.at(max_weights, margin_groups, prepared.weights)
            for field, values in zip(fields, fixed.T, strict=True):
                self._fixed_totals[:, field] += np.bincount(margin_groups, prepared.weights * values, self._shape[0])
        # Half a grid step of one record, which without weights means equality; plus the rounding of a weighted sum.
        self._tolerances = 0.5 * max_weights[totals.groups] + 1e-13 * np.abs(totals.values) * bool(
            prepared.options.weight
        )

    def _find_kept_blanks(self, values: FloatArray) -> BoolArray:
        prepared = self._prepared
        return prepared.kept_blanks.find_cells(prepared.batch, prepared.decode_values(values), self._rows)

    def _compute_residuals(self, values: FloatArray) -> FloatArray:
        """Return each known total of the records `values`, minus its known value."""
        fields, records, totals = self._cells["field"], self._records, self._totals
        terms = self._weights[records] * (values[records, fields] - self._prepared.offsets[fields])
        terms[self._find_kept_blanks(values)[records, fields]] = 0
        sums = self._fixed_totals + sum_by_group(self._groups[records], fields, terms, self._shape)
        return np.asarray(sums[totals.groups, totals.fields] - totals.values)

    def _run_descent(self, values: FloatArray, is_free: BoolArray, report_progress: ProgressCallback) -> None:
        specification, totals, offsets = self._specification, self._totals, self._prepared.offsets
        is_movable = self._is_uncertain & is_free[self._records, self._cells["field"]]
        is_movable &= np.isin(self._records, self._records[is_movable & np.isin(self._cells["field"], totals.fields)])
        if not is_movable.any():
            return
        cells, (rows, records) = self._cells[is_movable], np.unique(self._records[is_movable], return_inverse=True)
        current, cell_offsets = values[rows[records], cells["field"]], offsets[cells["field"]]
        # A value far from the edited one is itself evidence of uncertainty. Where no rule objects, signs are kept.
        spread = np.maximum(cells["spread"], np.abs(current - cell_offsets - cells["edited"]) / 2)
        movable = MovableCells(
            record=records,
            field=cells["field"],
            center=current,
            spread=spread,
            atom=np.zeros(len(cells)),
            lower=np.where((cells["minimum"] + cell_offsets >= 0) & (current >= 0), 0, -np.inf),
            upper=np.maximum(self._top_codes[cells["field"]], current),
            forbidden=self._reported[is_movable] + cell_offsets,
            candidates=current[:, None],
            frequencies=np.ones((len(cells), 1)),
        )
        residual = np.full(self._shape, np.nan)
        residual[totals.groups, totals.fields] = self._compute_residuals(values)
        moved = TotalCalibrator(
            specification,
            self._draw,
            values[rows],
            self._weights[rows],
            self._groups[rows],
            movable,
            residual,
            np.zeros(specification.field_count, np.int64),
        ).meet_targets(report_progress)
        is_valid = self._prepared.verify_records(moved, self._rows[rows])
        values[rows[is_valid]] = moved[is_valid]

    def _move_cell(
        self, repairer: Repairer, values: FloatArray, is_free: BoolArray, record: int, field: int, step: float
    ) -> FloatArray:
        """Return the record with `field` as near to its value plus `step` as changes to its `is_free` cells allow."""
        target, costs = values[record].copy(), np.where(is_free, _OTHER_FIELD_COST, np.inf)
        target[field], costs[field] = target[field] + step, 1
        with suppress(SearchLimitError):
            repaired = repairer.repair_record(target, costs)
            if repaired is not None and self._prepared.verify_records(repaired[None], self._rows[[record]])[0]:
                return repaired
        return np.asarray(values[record])

    def _list_records(self, index: int, is_free: BoolArray) -> IntArray:
        """Return the records through which the total with this `index` can change."""
        is_member = (self._groups == self._totals.groups[index]).any(1) & (self._weights > 0)
        return np.flatnonzero(is_member & is_free[:, self._totals.fields[index]])

    def _build_range_error(
        self,
        repairer: Repairer,
        values: FloatArray,
        is_free: BoolArray,
        index: int,
        name: str,
        report_progress: ProgressCallback,
    ) -> InputError:
        totals, field = self._totals, int(self._totals.fields[index])
        field_name, decimals, _ = self._prepared.batch.system.fields[field]
        is_member = (totals.record_groups == totals.groups[index]).any(1) & (self._prepared.weights > 0)
        if is_member.sum() < MIN_GROUP_SIZE:  # the service stores the message unencrypted
            return InputError(
                f"The known total of '{field_name}' at {totals.locations[index]} cannot be met in {name}. Its group "
                f"has fewer than {MIN_GROUP_SIZE} records, so the possible range would disclose their values."
            )
        limits = np.full(2, self._compute_residuals(values)[index] + totals.values[index])
        for record in self._list_records(index, is_free).tolist():
            report_progress(0)
            for side in np.flatnonzero(np.isfinite(limits)).tolist():
                for factor in _PROBE_FACTORS:
                    step = (2 * side - 1) * factor * (np.abs(values[record]).max() + 1)
                    moved = self._move_cell(repairer, values, is_free[record], record, field, step)
                    if abs(change := moved[field] - values[record, field]) < abs(step) / 2:
                        limits[side] += self._weights[record] * change
                        break
                else:
                    limits[side] = step * np.inf
        lower, upper = (f"{limit / 10**decimals:,.{decimals}f}" for limit in limits)
        bounds = [f"at least {lower}"] * bool(np.isfinite(limits[0])) + [f"at most {upper}"] * bool(
            np.isfinite(limits[1])
        )
        is_in_range = limits[0] <= totals.values[index] <= limits[1]
        return InputError(
            f"The known total of '{field_name}' at {totals.locations[index]} cannot be met"
            f"{' together with the other totals and the rules' * bool(is_in_range)}. "
            f"By changing only imputed and corrected cells, "
            f"it can be {' and '.join(bounds) or 'any value'} in {name}."
        )

    def adjust_data_set(self, cell_values: FloatArray, name: str, report_progress: ProgressCallback) -> FloatArray:
        """Return `cell_values`, one for each of `estimates.cells`, adjusted. `name` is the data set's, for an error."""
        fields, current = self._cells["field"], cell_values[self._indices]
        values = self._specification.data.grid_values[self._rows]
        values[self._records, fields] = current + self._prepared.offsets[fields]
        is_free = np.zeros(values.shape, bool)
        is_changed = (current != self._reported) | (self._cells["edited"] != self._reported)
        is_free[self._records, fields] = is_changed & self._is_amount[fields]
        is_free &= ~self._find_kept_blanks(values)
        self._run_descent(values, is_free, report_progress)
        residuals = self._compute_residuals(values)
        if (np.abs(residuals) > self._tolerances).any():
            self._meet_remaining_totals(values, is_free, name, report_progress)
        adjusted = cell_values.copy()
        adjusted[self._indices] = values[self._records, fields] - self._prepared.offsets[fields]
        return adjusted

    def _meet_remaining_totals(
        self, values: FloatArray, is_free: BoolArray, name: str, report_progress: ProgressCallback
    ) -> None:
        """Meet the totals in place, from the smallest group up. A total that has been met then fixes its cells."""
        totals, repairer, is_open = self._totals, Repairer(self._specification.data.system), is_free.copy()
        group_sizes, residuals = np.bincount(totals.record_groups.ravel()), self._compute_residuals(values)
        for index in np.argsort(group_sizes[totals.groups], kind="stable").tolist():
            field, residual, records = int(totals.fields[index]), residuals[index], self._list_records(index, is_open)
            if abs(residual) > self._tolerances[index]:
                for record in records[np.argsort(-np.abs(values[records, field]), kind="stable")].tolist():
                    report_progress(0)
                    step, previous = np.rint(-residual / self._weights[record]), values[record, field]
                    values[record] = self._move_cell(repairer, values, is_open[record], record, field, step)
                    residual += self._weights[record] * (values[record, field] - previous)
                    if abs(residual) <= self._tolerances[index]:
                        break
                else:
                    raise self._build_range_error(repairer, values, is_free, index, name, report_progress)
                residuals = self._compute_residuals(values)
            is_open[records, field] = False
