"""The sampler's changes, adjusted for cells that are not applicable or stay blank.

The sampler's value for a skipped numeric cell is 0, so it does not list a change between an answer of 0 and not
applicable. And it imputes the blanks that must stay blank.
"""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.kernels.structures.layout import NONE
from editrules.rules.applicability import find_differences, find_skipped_cells, restore_skipped_values
from editrules.rules.check import FAIL
from editrules.tables.write import split_into_chunks


def _adjust_records(
    prepared: PreparedBatch, rows: IntArray, cells: StructuredArray, imputed: FloatArray
) -> tuple[StructuredArray, FloatArray]:
    batch, offsets = prepared.batch, prepared.offsets
    reported, listed = batch.units[rows], (rows.searchsorted(cells["record"]), cells["field"])
    completions = np.repeat(reported[None], 1 + imputed.shape[1], 0)
    completions[:, *listed] = np.column_stack([cells["edited"], imputed]).T
    is_changed, is_ever_skipped = np.zeros((2, *reported.shape), bool)
    for values in completions:
        restore_skipped_values(batch.system, values, offsets)
        values[prepared.kept_blanks.find_cells(batch, values, rows)] = np.nan
        is_changed |= find_differences(values, reported)
        is_ever_skipped |= find_skipped_cells(batch.system, values)
    table = np.zeros(reported.shape, cells.dtype)
    table["record"], table["field"], table["kind"] = rows[:, None], np.arange(reported.shape[1]), NONE
    table[listed] = cells
    table["edited"] = completions[0]
    has_no_value = np.isnan(completions[0]) | find_skipped_cells(batch.system, completions[0])
    is_routed = np.isin(np.arange(len(offsets)), batch.system.routed_fields)
    for bound in table["lower"], table["upper"]:
        bound[has_no_value | (is_routed & (bound == -offsets) & (is_ever_skipped | (offsets != 0)))] = np.nan
    return table[is_changed], completions[1:, is_changed].T


def adjust_skipped_cells(
    prepared: PreparedBatch, is_solved: BoolArray, cells: StructuredArray, imputed: FloatArray
) -> tuple[StructuredArray, FloatArray]:
    """Return `cells` and `imputed`, as in `RecordEstimates`, with skipped values marked and kept blanks as NaN."""
    kept_blanks = prepared.kept_blanks
    if not (prepared.batch.system.sections or kept_blanks.subgroups or kept_blanks.cells.any()):
        return cells, imputed
    rows = np.union1d(cells["record"], np.flatnonzero(is_solved & (prepared.check_results == FAIL).any(1)))
    parts = [(cells[:0], imputed[:0])]
    for chunk in split_into_chunks(len(rows), len(prepared.offsets) * (imputed.shape[1] + 6)) if len(rows) else ():
        indices = slice(*cells["record"].searchsorted([rows[chunk][0], rows[chunk][-1] + 1]))
        parts.append(_adjust_records(prepared, rows[chunk], cells[indices], imputed[indices]))
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
