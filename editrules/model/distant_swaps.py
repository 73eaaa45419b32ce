"""Find failing records in which any two fields may have been swapped.

The likelihood itself covers swaps of adjacent free fields. Any other pair becomes an alternative report, if exchanging
it repairs a balance or makes two implausible values plausible.
"""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import DISTANT_SWAP
from editrules.model.alternative_reports import RecordErrorCandidates, create_candidates
from editrules.model.basis import Basis, evaluate_balances
from editrules.model.size_model import SizeModel

_MIN_SCORE = 3.0  # both values must be this many residual standard deviations out, in opposite directions
_MIN_LOG_GAIN = 6.0  # of the size model's density


def list_repairing_swaps(values: FloatArray, basis: Basis, is_swappable: BoolArray) -> IntArray:
    """Return (row, field, other field) for each swap that makes a violated balance hold."""
    sums, is_violated = evaluate_balances(values, basis)
    swaps = [np.zeros((0, 3), np.int64)]
    for index, balance in enumerate(basis.balances):
        rows, coefficients = np.flatnonzero(is_violated[:, index]), np.zeros(values.shape[1])
        coefficients[list(balance.fields)] = balance.coefficients
        records = values[rows]
        for field in balance.fields:
            swapped = sums[rows, index, None] + (coefficients[field] - coefficients) * (records - records[:, [field]])
            holds = (swapped >= balance.lower) & (swapped <= balance.upper)
            hits, others = np.nonzero(holds & is_swappable[rows] & is_swappable[rows, field, None])
            swaps.append(np.column_stack([rows[hits], np.full(len(hits), field), others]))
    return np.concatenate(swaps)


def list_outlier_swaps(values: FloatArray, model: SizeModel, is_swappable: BoolArray) -> IntArray:
    """Return (row, field, other field) for each record's largest and smallest residual, if both are extreme."""
    scores = model.compute_residuals(values, model.estimate_sizes(values).median) / model.residual_scale
    scores = np.nan_to_num(scores) * is_swappable
    rows = np.flatnonzero((scores.max(1) > _MIN_SCORE) & (scores.min(1) < -_MIN_SCORE))
    return np.column_stack([rows, scores[rows].argmax(1), scores[rows].argmin(1)])


def find_distant_swaps(
    reported: FloatArray, passes: BoolArray, is_swappable: BoolArray, decimals: IntArray, basis: Basis, model: SizeModel
) -> RecordErrorCandidates:
    """Return the best swap of each failing record that has one.

    Parameters
    ----------
    reported, is_swappable : ndarray of shape (record_count, column_count)
        The values, and the numeric cells that may change.
    passes : ndarray of shape (record_count,)
    decimals : ndarray of shape (field_count,)
        Only fields on the same grid are swapped.
    basis : Basis
    model : SizeModel
    """
    failing = np.flatnonzero(~passes)
    values, is_swappable = reported[failing], is_swappable[failing]
    swaps = np.concatenate(
        [list_repairing_swaps(values, basis, is_swappable), list_outlier_swaps(values, model, is_swappable)]
    )
    swaps = swaps[decimals[swaps[:, 1]] == decimals[swaps[:, 2]]]
    is_derived = np.isin(swaps[:, 1:], list(basis.derived)).any(1)
    rows, fields, others = swaps[(np.abs(swaps[:, 1] - swaps[:, 2]) > 1) | is_derived].T
    original, swapped, indices = values[rows], values[rows], np.arange(len(rows))
    swapped[indices, fields], swapped[indices, others] = original[indices, others], original[indices, fields]
    repaired = evaluate_balances(original, basis)[1].sum(1) - evaluate_balances(swapped, basis)[1].sum(1)
    gain = model.score_records(swapped) - model.score_records(original)
    # An excess part could be swapped with any zero, so such a swap must repair two balances.
    has_zero = (original[indices, fields] == 0) | (original[indices, others] == 0)
    order = np.lexsort((-gain, -repaired, rows))
    order = order[((repaired > has_zero) | ((repaired == 0) & (gain > _MIN_LOG_GAIN)))[order]]
    best = order[np.unique(rows[order], return_index=True)[1]]
    field_counts = is_swappable[rows[best]].sum(1)
    return create_candidates(
        failing[rows[best]],
        swapped[best],
        is_evident=False,
        record_error=DISTANT_SWAP,
        log_probability=-np.log(field_counts * (field_counts - 1) / 2),
    )
