"""Labels for error mechanisms, and the reason that is given for each changed cell."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import MECHANISMS, OUTLIER_LABEL, PREVIOUS_PERIOD, ErrorPattern, find_builtin_mechanism
from editrules.kernels.error_statistics import SWAP_MECHANISM
from editrules.kernels.structures.layout import NONE
from editrules.model.patterns.notation import describe_pattern
from editrules.model.specification import ModelSpecification
from editrules.results.edited_batch import ALL_ROWS, EditedBatch
from editrules.rules.applicability import find_skipped_cells
from editrules.rules.system import ConstraintSystem, LinearConstraint
from editrules.tables.write import split_into_chunks

NOT_APPLICABLE_LABEL = "not applicable"
PATTERN_PREFIX = "pattern: "
UNIT_ERROR_LABEL = "whole record 1000 times too large"
NONRESPONSE_LABEL = "imputed: unit nonresponse"
SWAP_LABEL = "swapped with a neighbouring field"
_KINDS_BY_PREFIX = {"deduced from rule ": "deduced from a rule", "swapped with ": "swapped with another field"}


def _label_patterns(edited_batch: EditedBatch) -> Iterator[str]:
    specification = edited_batch.specification
    if isinstance(specification, ModelSpecification):
        for pattern in specification.profile.all_patterns:
            description = describe_pattern(pattern, specification.data.system.fields, specification.basis)
            label = PATTERN_PREFIX + description
            if isinstance(pattern, ErrorPattern) and pattern.source_field == PREVIOUS_PERIOD:
                label = "copied from the previous period"
            elif (mechanism := find_builtin_mechanism(pattern)) is not None:
                label = f"{MECHANISMS[mechanism].label}; {label}"
            yield label


def label_errors(
    edited_batch: EditedBatch, record: IntArray, field: IntArray, mechanism: IntArray, unit_factor: FloatArray
) -> NDArray[np.object_]:
    """Return the label of the error mechanism of each wrong cell.

    Parameters
    ----------
    edited_batch : EditedBatch
        The batch that holds the cells.
    record, field : ndarray of shape (cell_count,)
        The row and column index of each cell.
    mechanism : ndarray of shape (cell_count,)
        A row of the table of mechanisms, `SWAP_MECHANISM`, or `NONE` for a record-level mechanism.
    unit_factor : ndarray of shape (cell_count,)
        The factor that corrects the unit of measure of the cell's record; 1 if the unit is right.
    """
    table = [*(row.label for row in MECHANISMS), *_label_patterns(edited_batch)]
    labels = np.array(table, object)[np.clip(mechanism, 0, len(table) - 1)]
    labels[mechanism == NONE] = "a total added up from wrong parts"
    labels[(mechanism == NONE) & (unit_factor < 1)] = UNIT_ERROR_LABEL
    labels[(mechanism == NONE) & (unit_factor > 1)] = "whole record 1000 times too small"
    labels[mechanism == SWAP_MECHANISM] = SWAP_LABEL
    kinds = np.array([field_type.kind for field_type in edited_batch.prepared.batch.system.types])[field]
    for kind, label in {"classification": "wrong code", "ordinal": "wrong level", "date": "wrong date"}.items():
        labels[(kinds == kind) & (mechanism != NONE) & (mechanism < len(MECHANISMS))] = label
    was_skipped = find_skipped_cells(edited_batch.prepared.batch.system, edited_batch.prepared.batch.units)
    labels[was_skipped[record, field]] = "skipped although it applies"
    labels[edited_batch.is_skipped[record, field]] = NOT_APPLICABLE_LABEL
    labels[np.isnan(edited_batch.specification.data.grid_values[record, field])] = "flagged by minimum change"
    labels[np.isnan(edited_batch.prepared.model_data.grid_values[record, field])] = "impossibly large"
    labels[edited_batch.prepared.cell_flags.wrong[record, field]] = "marked as wrong"
    labels[edited_batch.prepared.batch.is_non_integer[record, field]] = "not a whole number"
    labels[edited_batch.prepared.batch.is_non_integer[record, field] & (kinds == "date")] = "not a valid date"
    return labels


def _find_determining_rules(
    system: ConstraintSystem, values: FloatArray, is_unknown: BoolArray, is_solvable: BoolArray
) -> NDArray[np.int32]:
    """Return, for each `is_solvable` cell, the equality that leaves it one value given the known cells, or `NONE`.

    A cell is known if it is not `is_unknown`, or if it has been solved for. `values` are the edited records.
    """
    equalities = [
        (clause.rule, list(row.fields), np.array(row.coefficients, float), row.lower, row.upper)
        for clause in system.clauses
        if len(clause.any_of) == 1 and isinstance(row := clause.any_of[0], LinearConstraint) and row.fields
        if row.lower is not None and row.upper is not None
    ]
    rules = np.full(is_unknown.shape, NONE, np.int32)
    is_unknown = is_unknown.copy()
    for _ in equalities:
        unknown_count = is_unknown.sum()
        for rule, fields, coefficients, lower, upper in equalities:
            terms = is_unknown[:, fields]
            rows, term_indices = np.nonzero(terms & is_solvable[:, fields] & (terms.sum(1) == 1)[:, None])
            if lower < upper:
                sums, steps = values[rows[:, None], fields] @ coefficients, np.abs(coefficients[term_indices])
                is_unique = (sums - steps < lower) & (sums + steps > upper)
                rows, term_indices = rows[is_unique], term_indices[is_unique]
            rules[rows, np.take(fields, term_indices)] = rule
            is_unknown[rows, np.take(fields, term_indices)] = False
        if is_unknown.sum() == unknown_count:
            break
    return rules


def _find_forcing_rules(edited_batch: EditedBatch, rows: IntArray, is_unknown: BoolArray) -> NDArray[np.int32]:
    """Return the rule that forces each cell of `rows` with no choice by the model, or `NONE`.

    A missing or known wrong cell is forced by the values that stay as reported. Any other reported cell is forced only
    by locked ones, since otherwise the model chose it among the cells that could have changed.
    """
    model_data, values = edited_batch.prepared.model_data, edited_batch.edited[rows]
    is_missing = np.isnan(model_data.grid_values[rows])
    is_free = is_unknown | ~model_data.locked[rows]
    from_locked = _find_determining_rules(model_data.system, values, is_free, is_free)
    from_reported = _find_determining_rules(model_data.system, values, is_unknown & (from_locked == NONE), is_missing)
    return np.where(from_locked == NONE, from_reported, from_locked)


def _label_swaps(edited_batch: EditedBatch, record: IntArray, field: IntArray, labels: NDArray[np.object_]) -> IntArray:
    """Relabel pairs of cells that exchanged values, in place, and return each cell's partner field or `NONE`."""
    partners = np.full(len(record), NONE)
    reported = edited_batch.prepared.batch.units[record, field]
    edited = edited_batch.edited[record, field]
    for distance in range(1, min(len(edited_batch.prepared.field_names), 8)):
        is_candidate = (record[distance:] == record[:-distance]) & (reported[distance:] == edited[:-distance])
        for first in np.flatnonzero(is_candidate & (edited[distance:] == reported[:-distance])):
            for index, partner_index in (first, first + distance), (first + distance, first):
                labels[index] = SWAP_LABEL
                partners[index] = field[partner_index]
    return partners


def _label_unit_errors(
    edited_batch: EditedBatch, record: IntArray, field: IntArray, labels: NDArray[np.object_]
) -> None:
    """Relabel cells in place where at least 3, and most, of a record's non-zero values were 1000 times too large."""
    edited = edited_batch.edited[record, field]
    is_thousandfold = (edited_batch.prepared.batch.units[record, field] == 1000 * edited) & (edited != 0)
    rows, row_indices, counts = np.unique(record[is_thousandfold], return_inverse=True, return_counts=True)
    nonzero_counts = (np.abs(edited_batch.edited[rows]) > 0).sum(1)[row_indices]
    thousandfold_counts = counts[row_indices]
    labels[np.flatnonzero(is_thousandfold)[(thousandfold_counts > 2) & (2 * thousandfold_counts > nonzero_counts)]] = (
        UNIT_ERROR_LABEL
    )


class ChangedCells:
    """The cells of `edited_batch` that were changed or imputed, with the most probable error mechanism of each."""

    def __init__(self, edited_batch: EditedBatch) -> None:
        self._edited_batch = edited_batch
        self.cells = edited_batch.cells[edited_batch.changed[edited_batch.cells["record"], edited_batch.cells["field"]]]
        record, field = self.cells["record"], self.cells["field"]
        self.is_missing: BoolArray = edited_batch.prepared.is_missing[record, field]
        self.error_labels = label_errors(
            edited_batch, record, field, self.cells["kind"], edited_batch.records["unit"][record]
        )
        is_pattern = self.cells["kind"] >= len(MECHANISMS)
        pattern_labels = self.error_labels[is_pattern]
        self._swap_partners = _label_swaps(edited_batch, record, field, self.error_labels)
        _label_unit_errors(edited_batch, record, field, self.error_labels)
        self.error_labels[is_pattern] = pattern_labels
        self.error_labels[self.is_missing] = "imputed"
        if edited_batch.prepared.periods:
            self.error_labels[edited_batch.prepared.is_nonrespondent[record] & self.is_missing] = NONRESPONSE_LABEL
        self.error_labels[self.is_missing & edited_batch.is_skipped[record, field]] = NOT_APPLICABLE_LABEL

    def count_kinds(self) -> Counter[str]:
        """Count the changes of reported values by their reason in changes.csv, without field and rule names."""
        reasons: Counter[str] = Counter()
        for chunk in split_into_chunks(len(self.cells), len(self._edited_batch.prepared.field_names)):
            reasons.update(self.build_reasons(chunk)[~self.is_missing[chunk]].tolist())
        kinds = Counter(self._edited_batch.manual_corrections.drop_nulls("reported")["reason"])
        for reason, count in reasons.items():
            generic = (kind for prefix, kind in _KINDS_BY_PREFIX.items() if reason.startswith(prefix))
            kinds[next(generic, reason.partition("; ")[0])] += count
        return +kinds

    def build_reasons(self, chunk: slice = ALL_ROWS) -> NDArray[np.object_]:
        """Return the reasons of `cells[chunk]`: the error label, with any swap partner or determining rule."""
        edited_batch = self._edited_batch
        system = self._edited_batch.prepared.batch.system
        labels = self.error_labels[chunk].copy()
        is_missing = self.is_missing[chunk]
        partners = self._swap_partners[chunk]
        is_swapped = (partners != NONE) & (labels == SWAP_LABEL)
        labels[is_swapped] = np.array([f"swapped with {name}" for name in edited_batch.prepared.field_names], object)[
            partners[is_swapped]
        ]
        rows, row_indices = np.unique(self.cells["record"][chunk], return_inverse=True)
        is_unknown = edited_batch.changed[rows] | edited_batch.left_missing[rows]
        cell_index = row_indices, self.cells["field"][chunk]
        forcing_rule = _find_forcing_rules(edited_batch, rows, is_unknown)[cell_index]
        rule = _find_determining_rules(system, edited_batch.edited[rows], is_unknown, is_unknown)[cell_index]
        is_forced, rule_names = forcing_rule != NONE, np.array([*system.rule_names, ""], object)
        is_chosen = (rule != NONE) & ~is_forced & ~is_missing
        choice = "chosen by the model" if edited_batch.prepared.options.method == "bayes" else "set"
        labels[is_chosen] += f"; {choice} to satisfy rule " + rule_names[rule[is_chosen]]
        labels[is_forced] = np.where(is_missing | (labels == OUTLIER_LABEL), "", labels + "; ")[is_forced]
        labels[is_forced] += "deduced from rule " + rule_names[forcing_rule[is_forced]]
        labels[self.cells["is_adjusted"][chunk]] += "; adjusted to a known total"
        return labels
