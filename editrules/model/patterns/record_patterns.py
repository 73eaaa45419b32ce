"""Recurring errors in several cells, and the alternative reports that undo them.

| Kind    | Report                                                             | Alternative report                |
|---------|--------------------------------------------------------------------|-----------------------------------|
| zeroed  | All the fields are 0, as for a total with no breakdown             | The fields are missing            |
| scaled  | All the fields are `factor` times their true values                | They are divided by it            |
| swapped | Two fields are exchanged                                           | They are exchanged again          |
| moved   | The first field is 0, and its value is included in the second one  | A balance gives the value back    |
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import RECORD_ERROR_COUNT, RecordPattern
from editrules.model.alternative_reports import RecordErrorCandidates, create_candidates
from editrules.model.basis import Basis, impute_deductively
from editrules.model.size_model import SizeModel
from editrules.rules.check import FAIL, Checker

_MIN_LOG_GAIN = 1.5  # under the size model, of an alternative that repairs no rule
_EXACT_PRODUCT_PROBABILITY = 0.5  # that the rounded true values were scaled, and not the unrounded ones


class Reversal(NamedTuple):
    """The records that a pattern could have produced."""

    rows: IntArray
    reported: FloatArray  # their alternative reports
    log_probability: FloatArray  # log P(report | alternative report, pattern)
    exactness: FloatArray  # the log Bayes factor of the reported digits for the pattern


def _absorb_rounding(values: FloatArray, is_scaled: BoolArray, radius: float, basis: Basis) -> None:
    """Add each residual that rounding within `radius` explains to the balance's largest scaled part, top down."""
    depth = {total: index for index, total in enumerate(basis.total_definitions)}
    for balance in sorted(basis.balances, key=lambda balance: -depth.get(balance.total, -1)):  # type: ignore[arg-type]
        fields, coefficients = np.array(balance.fields), np.array(balance.coefficients, float)
        is_adjustable = is_scaled[fields] & (fields != balance.total)
        is_adjustable = is_adjustable if is_adjustable.any() else is_scaled[fields]
        if is_adjustable.any():
            sums = values[:, fields] @ coefficients
            excess = sums - np.clip(sums, balance.lower, balance.upper)
            rows = np.flatnonzero(np.abs(excess) <= radius * np.abs(coefficients[is_scaled[fields]]).sum())
            terms = np.where(is_adjustable, np.abs(values[rows][:, fields]), -1).argmax(1)
            values[rows, fields[terms]] -= np.rint(excess[rows] / coefficients[terms])


def _reverse_scaling(pattern: RecordPattern, reported: FloatArray, basis: Basis) -> Reversal:
    fields, factor = list(pattern.fields), abs(pattern.factor)
    rows = np.flatnonzero((np.abs(reported[:, fields]) > 0).any(1))
    values, is_scaled = reported[rows], np.isin(np.arange(reported.shape[1]), fields)
    values[:, fields] = np.rint(values[:, fields] / pattern.factor) + 0.0
    is_product = ~(np.abs(np.rint(values[:, fields] * pattern.factor) - reported[rows][:, fields]) > 0).any(1)
    _absorb_rounding(values, is_scaled, 0.5 + 0.5 / factor, basis)
    is_free = [not set(basis.slopes.get(field, [-1])) <= set(fields) for field in fields]
    log_count = ((np.abs(reported[rows][:, fields]) > 0) & is_free).sum(1) * np.log(factor)
    exactness = np.logaddexp(
        np.log(1 - _EXACT_PRODUCT_PROBABILITY),
        np.where(is_product, np.log(_EXACT_PRODUCT_PROBABILITY) + np.maximum(log_count, 0), -np.inf),
    )
    return Reversal(rows, values, exactness - log_count, exactness)


def reverse_pattern(pattern: RecordPattern, reported: FloatArray, basis: Basis) -> Reversal:
    """Return the rows of `reported` that `pattern` could have changed, with their alternative reports."""
    if pattern.kind == "scaled":
        return _reverse_scaling(pattern, reported, basis)
    fields = list(pattern.fields)
    cells = reported[:, fields]
    if pattern.kind == "zeroed":
        applies = (cells == 0).any(1) & ~(np.abs(cells) > 0).any(1)
        for total, definitions in basis.total_definitions.items():
            if any(set(definition.parts) == set(fields) for definition in definitions):
                applies &= reported[:, total] != 0
    else:
        applies = (np.abs(cells[:, 0] - cells[:, 1]) > 0) & ((cells[:, 0] == 0) | (pattern.kind == "swapped"))
    rows = np.flatnonzero(applies)
    values = reported[rows]
    if pattern.kind == "zeroed":
        values[:, fields] = np.nan
    elif pattern.kind == "swapped":
        values[:, fields] = values[:, fields[::-1]]
    else:
        unknown = values.copy()
        unknown[:, fields] = np.nan
        amount = impute_deductively(unknown, basis)[:, fields[0]]
        values[:, fields] += np.outer(amount, [1, -1])
        rows, values = rows[np.abs(amount) > 0], values[np.abs(amount) > 0]
    return Reversal(rows, values, np.zeros(len(rows)), np.zeros(len(rows)))


def compute_log_gain(reversal: Reversal, reported: FloatArray, size_model: SizeModel) -> FloatArray:
    """Return the log Bayes factor of each alternative against its row of `reported`, under `size_model`."""
    gain = size_model.score_records(reversal.reported) - size_model.score_records(reported[reversal.rows])
    return np.asarray(gain + reversal.exactness)


def count_violations(checker: Checker, records: FloatArray, field_count: int) -> IntArray:
    """Return the number of clauses that each of `records` violates."""
    return np.asarray((checker.check_records(records[:, :field_count]) == FAIL).sum(1))


def find_record_pattern_errors(
    patterns: Sequence[RecordPattern],
    reported: FloatArray,
    passes: BoolArray,
    checker: Checker,
    field_count: int,
    basis: Basis,
    size_model: SizeModel,
) -> Iterator[RecordErrorCandidates]:
    """Yield, for each of `patterns`, the records that undoing it would repair or make more plausible.

    Parameters
    ----------
    patterns : sequence of RecordPattern
    reported : ndarray of shape (record_count, column_count)
    passes : ndarray of shape (record_count,)
    checker : Checker
        Of the clauses, over the first `field_count` columns.
    field_count : int
    basis : Basis
    size_model : SizeModel
    """
    violation_counts = count_violations(checker, reported, field_count)
    for index, pattern in enumerate(patterns):
        eligible = np.flatnonzero(~passes | (pattern.passing_rate > 0))
        reversal = reverse_pattern(pattern, reported[eligible], basis)
        rows = eligible[reversal.rows]
        repaired = violation_counts[rows] - count_violations(checker, reversal.reported, field_count)
        gain = compute_log_gain(reversal, reported[eligible], size_model)
        is_kept = (repaired > 0) | ((repaired == 0) & (gain > _MIN_LOG_GAIN) & (pattern.kind != "zeroed"))
        is_evident = (repaired > 0) | (gain + np.log(pattern.passing_rate + 1e-4) > -1)
        yield create_candidates(
            rows[is_kept],
            reversal.reported[is_kept],
            is_evident[is_kept],
            record_error=RECORD_ERROR_COUNT + index,
            log_probability=reversal.log_probability[is_kept],
            has_evidence=True,
        )
