"""The posterior estimates joined to the batch: the edited values, and which records are resolved."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.inputs.history import list_history_fields
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.inputs.review_decisions import REASON, select_changed_decisions
from editrules.kernels.structures.layout import NONE
from editrules.model.specification import ModelSpecification
from editrules.results.skipped_cells import adjust_skipped_cells
from editrules.rules.applicability import find_differences, find_skipped_cells
from editrules.rules.check import EXACT_FLOAT_LIMIT, FAIL, CheckResults
from editrules.rules.field_text import format_values, read_text
from editrules.rules.groups.grouping import MAX_GROUP_SIZE
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.sampler.posterior_summary import RecordEstimates
from editrules.tables.dates import parse_dates

if TYPE_CHECKING:
    from editrules.groups.specification import GroupSpecification

ALL_ROWS = slice(0, None)


class EditedBatch:
    """A batch after editing and imputation. Values are in grid units, with NaN for a missing value.

    Parameters
    ----------
    prepared : PreparedBatch
        The batch as reported.
    specification : ModelSpecification
        The model that was sampled.
    estimates : RecordEstimates
        The posterior summaries. Its `records` array is updated in place.

    Attributes
    ----------
    records, cells : structured ndarray
        Those of `estimates`, in record order. `cells` omits unsolved records and cells that are not estimable.
    imputed : ndarray of shape (len(cells), imputation_count)
        The imputations of `cells`.
    edited, probability : ndarray of shape (record_count, field_count)
        The edited values, and the posterior probability that each reported value is wrong.
    is_skipped : boolean ndarray of shape (record_count, field_count)
        The cells that the routing makes not applicable in the edited records.
    changed, left_missing : boolean ndarray of shape (record_count, field_count)
        The cells that were changed or imputed, and those that stay missing because they are not estimable.
    unresolved : boolean ndarray of shape (record_count,)
        The records that are unsolved or have a cell in `left_missing`.
    not_estimable : list of int
        The fields that have a cell in `left_missing`.
    """

    def __init__(
        self,
        prepared: PreparedBatch,
        specification: ModelSpecification | GroupSpecification,
        estimates: RecordEstimates,
    ) -> None:
        self.prepared = prepared
        self.specification = specification
        self.estimates = estimates
        self.records = estimates.records
        self.cells = estimates.cells
        self.imputed = estimates.imputed
        # The sampler treats a non-integer value in an integer field as missing, but a locked one cannot be replaced.
        self.records["solved"] &= ~(prepared.model_data.locked & prepared.batch.is_non_integer).any(1)
        self.records["solved"] = ~prepared.batch.extend_to_groups(~self.records["solved"])
        is_solved = self.records["solved"][self.cells["record"]]
        if not is_solved.all():
            self.cells = self.cells[is_solved]
            self.imputed = self.imputed[is_solved]
        # A birth's previous value is integrated out of a rule on history, and is not imputed.
        if history_fields := list_history_fields(prepared.batch):
            is_kept = ~np.isin(self.cells["field"], history_fields)
            self.cells, self.imputed = self.cells[is_kept], self.imputed[is_kept]
            estimates.expected_error[:, history_fields] = 0
            self.records["suspect"][np.isin(self.records["suspect"], history_fields)] = NONE
        self.not_estimable = specification.unobserved_fields
        self.left_missing = np.zeros(prepared.model_data.grid_values.shape, bool)
        if self.not_estimable:
            is_not_estimable = self._find_not_estimable_cells()
            self.left_missing[self.cells["record"][is_not_estimable], self.cells["field"][is_not_estimable]] = True
            self.cells = self.cells[~is_not_estimable]
            self.imputed = self.imputed[~is_not_estimable]
            self.not_estimable = [field for field in self.not_estimable if self.left_missing[:, field].any()]
        self.cells, self.imputed = adjust_skipped_cells(prepared, self.records["solved"], self.cells, self.imputed)
        self.unresolved: BoolArray = prepared.batch.extend_to_groups(~self.records["solved"] | self.left_missing.any(1))
        self.edited = self.build_values(self.cells["edited"])
        self.changed: BoolArray = np.zeros(self.edited.shape, bool)
        cell_index = self.cells["record"], self.cells["field"]
        self.changed[cell_index] = find_differences(self.edited[cell_index], prepared.batch.units[cell_index])
        self.is_skipped = find_skipped_cells(prepared.batch.system, self.edited)
        has_no_skip_code = [field_type.skip_code is None for field_type in prepared.batch.system.types]
        self.changed &= ~(self.is_skipped & prepared.is_missing & has_no_skip_code)  # a blank stays a blank
        self.probability = np.where(prepared.is_missing, np.nan, estimates.probability).astype(np.float32, copy=False)
        # Cells flagged as wrong were sampled as missing. Their error probability is 1, unless their value is restored.
        record, field = np.nonzero(
            np.isnan(specification.data.grid_values)
            & ~prepared.is_missing
            & (self.changed | prepared.batch.is_non_integer)
        )
        self.probability[record, field] = self.records["error"][record] = 1
        self.records["suspect"][record] = field
        # The sampler counts no error for a change between 0 and not applicable. The imputations estimate it.
        is_relabelled = (prepared.batch.units[cell_index] == 0) & (self.cells["edited"] == 0) & self.changed[cell_index]
        record, field = self.cells["record"][is_relabelled], self.cells["field"][is_relabelled]
        differs = find_differences(self.imputed[is_relabelled], prepared.batch.units[record, field, None])
        self.probability[record, field] = (differs.sum(1) + 1) / (differs.shape[1] + 1)
        np.maximum.at(self.records["error"], record, self.probability[record, field])

    def _find_not_estimable_cells(self) -> BoolArray:
        """Return a mask over `cells`: those of unobserved fields, unless the rules determine their value."""
        cells, units = self.cells, self.specification.data.grid_values
        is_not_estimable = (
            np.isin(cells["field"], self.not_estimable)
            & ~self.prepared.kept_blanks.cells[cells["record"], cells["field"]]
        )
        edited = self.build_values(cells["edited"])
        repairer = Repairer(self.prepared.batch.system)
        for index in np.flatnonzero(is_not_estimable & (cells["lower"] == cells["upper"])):
            record, field, value = cells[["record", "field", "edited"]][index].item()
            category_count = len(self.prepared.batch.system.fields[field].codes or ())
            target = np.where(np.isnan(units[record]), np.nan, edited[record])
            costs = np.where(np.arange(len(target)) == field, 1, np.inf)
            with suppress(SearchLimitError):
                for probe_value in (
                    range(category_count) if category_count else (value - 1e6 - abs(value), value + 1e6 + abs(value))
                ):
                    target[field] = probe_value
                    repaired = repairer.repair_record(target, costs)
                    if repaired is None or repaired[field] != value:
                        break
                else:
                    is_not_estimable[index] = False
        return np.asarray(is_not_estimable)

    def build_values(self, cell_values: FloatArray) -> FloatArray:
        """Return the reported grid values, with `cell_values` (one for each entry of `cells`) substituted."""
        values = self.prepared.batch.units.copy()
        values[self.cells["record"], self.cells["field"]] = cell_values
        return values

    @cached_property
    def has_codes(self) -> BoolArray:
        """For each field, whether its values are codes. The model treats those of an ordinal field as numbers."""
        return np.array([field.codes is not None for field in self.prepared.batch.system.fields])

    @cached_property
    def is_summable(self) -> BoolArray:
        """For each field, whether a total of its values has a meaning: it has neither codes nor dates."""
        return ~self.has_codes & [not field_type.date_format for field_type in self.prepared.batch.system.types]

    @cached_property
    def manual_corrections(self) -> pl.DataFrame:
        """The cells whose final value is a clerk's or a correction rule's. The batch has it as if it was reported."""
        if self.prepared.decisions.is_empty():
            return self.prepared.decisions
        return self.prior_changes.filter(~self.prior_changes["is_superseded"]).drop("is_superseded")

    @cached_property
    def prior_changes(self) -> pl.DataFrame:
        """The changes before the model. `is_superseded` marks a correction that the model changed again."""
        changes, indices = select_changed_decisions(self.prepared.decisions), self.prepared.field_names
        fields = (
            changes["field"].replace_strict(indices, range(len(indices)), default=-1, return_dtype=pl.Int64).to_numpy()
        )
        is_superseded = self.changed[changes["record"].to_numpy(), fields] & (fields >= 0)
        return changes.with_columns(is_superseded=is_superseded & (changes["reason"] != REASON).to_numpy())

    @cached_property
    def is_edited(self) -> BoolArray:
        """For each record, whether a cell was changed, imputed or manually corrected."""
        is_edited = np.asarray(self.changed.any(1))
        if not self.prepared.decisions.is_empty():
            is_edited[self.manual_corrections["record"].to_numpy()] = True
        return is_edited

    @cached_property
    def manual_cells(self) -> tuple[IntArray, IntArray, BoolArray]:
        """The record index and field index of each manual correction of a field, and whether it filled a blank."""
        names = self.prepared.field_names
        corrections = self.manual_corrections.filter(self.manual_corrections["field"].is_in(names))
        fields = np.array([names.index(name) for name in corrections["field"]], np.int64)
        return corrections["record"].to_numpy(), fields, corrections["reported"].is_null().to_numpy()

    def get_cell_status(self, record: int, field: int) -> str:
        """Return "kept", "filled" or "changed"."""
        if not self.changed[record, field]:
            return "kept"
        return "filled" if self.prepared.is_missing[record, field] else "changed"

    def get_total_weights(self, field: int) -> FloatArray:
        """Return each record's weight in a total of `field`. A group-level field counts once, in its first member."""
        specification, weights = self.specification, self.prepared.weights
        if isinstance(specification, ModelSpecification) or not specification.structure.is_group_level[field]:
            return weights
        grouping = specification.grouping
        return np.where(np.isin(np.arange(len(weights)), grouping.rows[grouping.offsets[:-1]]), weights, 0)

    def get_reported_units(self, field: int) -> FloatArray:
        """Return the grid values of the field with index `field`, as reported before any manual correction."""
        (name, decimals, categories) = self.prepared.batch.system.fields[field]
        units = self.prepared.batch.units[:, field].copy()
        if len(self.prepared.decisions) and len(corrections := self.prior_changes.filter(field=name)):
            if date_format := self.prepared.batch.system.get_type(field).date_format:
                original = pl.Series(parse_dates(corrections["reported"], date_format))
            elif categories is None:
                original = corrections["reported"].cast(pl.Float64, strict=False) * 10.0**decimals
            else:
                original = (
                    corrections["reported"].cast(pl.Enum(categories), strict=False).to_physical().cast(pl.Float64)
                )
            units[corrections["record"].to_numpy()] = original.to_numpy()
        return units

    @cached_property
    def soft_rule_results(self) -> CheckResults:
        """The check results of the edited records, of shape (record_count, soft_rule_count)."""
        return self.prepared.batch.check_soft_rules(self.edited)

    @cached_property
    def failed_rules(self) -> pl.Series:
        """For each record, the hard rules that it failed as reported."""
        return join_flagged_names(self.prepared.check_results == FAIL, self.prepared.batch.system.rule_names).alias(
            "failed_rules"
        )

    @cached_property
    def cell_indices_by_field(self) -> list[IntArray]:
        """For each field, the indices of its entries in `cells`."""
        return group_indices_by_field(self.cells["field"], len(self.prepared.field_names))

    def format_field(self, field: int, units: FloatArray) -> pl.Series:
        """Return the grid values `units` of the field with index `field` as text."""
        system = self.prepared.batch.system
        return format_values(system.fields[field], system.get_type(field), units)

    def format_cells(self, fields: IntArray, units: FloatArray) -> pl.Series:
        """Return the grid values `units` as text, where `fields` has the field index of each value.

        Fields with the same decimals, categories and type share one call, since each polars call has a fixed cost.
        """
        first_by_format: dict[object, int] = {}
        representatives = np.array(
            [
                first_by_format.setdefault((field[1:], self.prepared.batch.system.get_type(index)), index)
                for index, field in enumerate(self.prepared.batch.system.fields)
            ]
        )
        return format_by_field(
            representatives[fields], len(representatives), lambda field, index: self.format_field(field, units[index])
        )

    @cached_property
    def reported_text(self) -> list[pl.Series]:
        """Each field's cells as text, with every digit."""
        table, system = self.prepared.batch.table, self.prepared.batch.system
        return [read_text(table, field, system.get_type(index)) for index, field in enumerate(system.fields)]

    def build_text_columns(self, cell_values: FloatArray, rows: slice = ALL_ROWS) -> list[pl.Series]:
        """Return a text column for each field. A cell whose value is unchanged keeps its reported digits.

        Parameters
        ----------
        cell_values : ndarray of shape (len(cells),)
            The grid values to substitute: the edited values, or one imputation.
        rows : slice
            The contiguous range of records to return.
        """
        start, stop, _ = rows.indices(len(self.records))
        first, last = (bisect_left(self.cells["record"], row) for row in (start, stop))
        cells, values = self.cells[first:last], cell_values[first:last]
        changed_indices = np.flatnonzero(
            find_differences(values, self.prepared.batch.units[cells["record"], cells["field"]])
        )
        groups = group_indices_by_field(cells["field"][changed_indices], len(self.reported_text))
        order = changed_indices[np.concatenate(groups)]
        texts = self.format_cells(cells["field"][order], values[order])
        row_indices = cells["record"][order] - start
        columns, offset = [], 0
        for name, reported, cell_count in zip(
            self.prepared.field_names, self.reported_text, map(len, groups), strict=True
        ):
            column = reported.slice(start, stop - start).alias(name)
            columns.append(
                column.scatter(row_indices[offset : offset + cell_count], texts.slice(offset, cell_count))
                if cell_count
                else column
            )
            offset += cell_count
        return columns

    def get_unresolved_reasons(self, records: IntArray) -> NDArray[np.object_]:
        """Return the reason for each unresolved record whose index is in `records`."""
        model_data = self.prepared.model_data
        is_solved = self.records["solved"][records]
        reasons = np.full(len(records), "no values that pass the rules were found", object)
        has_locked_cell = (model_data.locked[records] & ~self.prepared.is_missing[records]).any(1)
        reasons[self.prepared.batch.extend_to_groups(has_locked_cell, records)] = (
            "no values pass the rules while its locked and trusted cells stay as they are"
        )
        exceeds_precision = (np.abs(model_data.grid_values[records]) >= EXACT_FLOAT_LIMIT / 4).any(1)
        reasons[exceeds_precision] = "a value has too many digits to be edited exactly"
        if is_solved.any():
            names = join_flagged_names(
                self.left_missing[records[is_solved]], [f"'{name}'" for name in self.prepared.field_names], ", "
            )
            reasons[is_solved] = (
                "not estimable: no record has a value for " + names + ", and the rules do not determine it"
            )
        if groups := self.prepared.batch.groups:
            reasons[is_solved & ~self.left_missing[records].any(1)] = "another record of its group is unresolved"
            is_too_large = groups.grouping.sizes[groups.grouping.labels[records]] > MAX_GROUP_SIZE
            reasons[is_too_large] = f"its group has more than {MAX_GROUP_SIZE} records, so it is checked but not edited"
        return reasons


def group_indices_by_field(fields: IntArray, field_count: int) -> list[IntArray]:
    """Return, for each of `field_count` fields, the ascending indices at which it occurs in `fields`."""
    return np.split(
        np.argsort(fields.astype(np.int16), kind="stable"), np.bincount(fields, minlength=field_count).cumsum()[:-1]
    )


def format_by_field(
    fields: IntArray, field_count: int, format_group: Callable[[int, IntArray], pl.Series]
) -> pl.Series:
    """Return a text for each entry of `fields`, from one call of `format_group(field, indices)` for each field."""
    groups = group_indices_by_field(fields, field_count)
    texts = (format_group(field, indices) for field, indices in enumerate(groups) if len(indices))
    return pl.concat([pl.Series(dtype=pl.String), *texts]).gather(np.argsort(np.concatenate(groups)))


def join_flagged_names(flags: BoolArray, names: Sequence[str], separator: str = "; ") -> pl.Series:
    """Return, for each row of `flags`, the `names` of its true columns joined by `separator`."""
    rows = np.flatnonzero(flags.any(1))
    text_indices = np.zeros(len(flags), np.intp)
    if not len(rows):
        return pl.Series([""]).gather(text_indices)
    packed = np.ascontiguousarray(np.packbits(flags[rows], axis=1))
    _, first_rows, pattern_indices = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    text_indices[rows] = pattern_indices + 1
    return pl.Series(["", *(separator.join(compress(names, flags[row].tolist())) for row in rows[first_rows])]).gather(
        text_indices
    )
