"""Selective-editing scores, which rank records by the effect of their remaining error on the weighted totals."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import OUTLIER_LABEL
from editrules.kernels.structures.layout import NONE
from editrules.results import tables
from editrules.results.edited_batch import EditedBatch, join_flagged_names
from editrules.results.period_change import PeriodChange
from editrules.results.reasons import NONRESPONSE_LABEL, label_errors
from editrules.results.totals import make_summable
from editrules.rules.check import FAIL
from editrules.tables.write import split_into_chunks

_INFLUENTIAL_FRACTION = 0.25  # of a total, in one record
_INFLUENTIAL_RELATIVE_ERROR = 0.02  # expected error of one record, as a fraction of a total
_MAX_INFLUENTIAL_COUNT = 10
_LARGE_CHANGE_FRACTION = 0.02  # of a total, in one change
_MIN_WRONG_CHANGE_PROBABILITY = 0.003  # however sure the model is
_MIN_WRONG_GROWTH_PROBABILITY = 0.002  # of a cell's difference from the previous period, likewise
_WRONG_MINIMUM_CHANGE_PROBABILITY = 0.5  # minimum change does not estimate it


class ReviewScores:
    """The selective-editing score of each record of `edited_batch`.

    With weight w_i, edited value y_ij, true value x_ij and p fields, the score of record i is::

        T_j = sum_i w_i |y_ij|
        s_i = (1 / p) sum_j max(w_i E[|x_ij - y_ij|] / T_j,  f w_i |y_ij - r_ij| / U_j)

    where the expectation is over the posterior. The second term counts a change from the reported value r_ij as wrong
    with at least probability f. U_j = sum_i w_i max(|y_ij|, |r_ij|), so many gross errors that were plainly corrected
    share one allowance. In a categorical field, |y_ij| is 1 and the error is 0 or 1. The error
    of an unresolved record is |y_ij|. Errors are absolute, so the sum of the scores of the unreviewed records bounds
    the expected absolute error of the totals, relative to T_j and averaged over the fields.

    With history, a gross correction that the previous value confirms has no second term. A third term counts every
    difference from the previous value as wrong with a small probability, in case the chains missed an error.

    Attributes
    ----------
    scores : ndarray of shape (record_count,)
        s_i, in record order.
    order : ndarray of shape (record_count,)
        Record indices by descending score, and then by descending error probability. With the option
        `review_order` at "change", by the descending effects of `period_change` first.
    remaining : ndarray of shape (record_count,)
        For each rank in `order`, the sum of the scores after it. NaN after minimum change, which has no error model.
    field_errors : ndarray of shape (field_count,)
        The terms of the scores, summed over the records.
    largest_change : ndarray of shape (record_count,)
        The largest fraction of a total by which one of the record's changes moved it.
    """

    def __init__(self, edited_batch: EditedBatch) -> None:
        self.edited_batch = edited_batch
        record_count, field_count = edited_batch.edited.shape
        chunks = split_into_chunks(record_count, 8 * field_count)
        self._totals, self._change_totals, self.field_errors, nonzero_counts = np.zeros((4, field_count))
        for rows in chunks:
            magnitudes = self._compute_weighted_magnitudes(rows)
            self._change_totals += (magnitudes + self._compute_changes(rows)[1]).sum(0)
            self._totals += magnitudes.sum(0)
            nonzero_counts += (magnitudes > 0).sum(0)
        # In a field with few non-zero values, every value is a large fraction of the total.
        self._fraction_thresholds = np.where(
            nonzero_counts >= 20, max(_INFLUENTIAL_FRACTION, 10 / record_count), np.inf
        )
        self.period_change = PeriodChange(edited_batch) if edited_batch.prepared.model_data.history else None
        self.scores, self.largest_change = np.zeros((2, record_count))
        self._is_influential = np.zeros(record_count, bool)
        self.estimates_error = edited_batch.prepared.options.method == "bayes"
        min_probability = _MIN_WRONG_CHANGE_PROBABILITY if self.estimates_error else _WRONG_MINIMUM_CHANGE_PROBABILITY
        for rows in chunks:
            _, relative_errors, influence = self._compute_influence(rows)
            min_errors = min_probability * np.abs(self._compute_changes(rows)[0])
            if self.period_change:
                min_errors[self.period_change.find_confirmed_changes(rows)] = 0
                growth_errors = _MIN_WRONG_GROWTH_PROBABILITY * self.period_change.compute_distances(rows)
                is_open = ~edited_batch.prepared.model_data.locked[rows]
                relative_errors = np.maximum(
                    relative_errors, is_open * growth_errors / np.maximum(self._totals, 1e-300)
                )
            relative_errors = np.maximum(relative_errors, min_errors / np.maximum(self._change_totals, 1e-300))
            self.scores[rows] = relative_errors.mean(1)
            self.field_errors += relative_errors.sum(0)
            self.largest_change[rows] = np.abs(self._compute_change_fractions(rows)).max(1)
            self._is_influential[rows] = (influence > 1).any(1)
        self.order = np.lexsort((-edited_batch.records["error"], -self.scores))
        if self.period_change and edited_batch.prepared.options.review_order == "change":
            self.order = self.order[np.argsort(-self.period_change.effects[self.order], kind="stable")]
        self.remaining = np.append(self.scores[self.order][::-1].cumsum()[-2::-1], 0)
        if not self.estimates_error:
            self.remaining[:] = np.nan

    def _compute_weighted_magnitudes(self, rows: slice | IntArray) -> FloatArray:
        edited_batch = self.edited_batch
        magnitudes = np.where(~edited_batch.is_summable, 1, np.abs(make_summable(edited_batch.edited[rows])))
        return magnitudes * edited_batch.prepared.weights[rows, None]

    def _compute_changes(self, rows: slice | IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the weighted change of each reported cell, and the weighted magnitude that the change removed."""
        edited_batch, prepared = self.edited_batch, self.edited_batch.prepared
        changes, removed = np.zeros((2, *edited_batch.changed[rows].shape))
        cell_index = np.nonzero(edited_batch.changed[rows] & ~np.isnan(prepared.batch.units[rows]))
        reported, edited = (make_summable(x[rows][cell_index]) for x in (prepared.batch.units, edited_batch.edited))
        weights = prepared.weights[rows][cell_index[0]]
        is_categorical = ~edited_batch.is_summable[cell_index[1]]
        changes[cell_index] = weights * np.where(is_categorical, 1, edited - reported)
        removed[cell_index] = weights * np.maximum(np.abs(reported) - np.abs(edited), 0) * ~is_categorical
        return changes, removed

    def _compute_change_fractions(self, rows: slice | IntArray) -> FloatArray:
        """Return each change as a signed fraction of the total with or without it, whichever is larger."""
        changes, removed = self._compute_changes(rows)
        return changes / np.maximum(self._totals + removed, 1e-300)

    def _compute_influence(self, rows: slice | IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each cell's fraction of the total, its relative error, and their larger ratio to its threshold."""
        edited_batch = self.edited_batch
        totals = np.where(self._totals > 0, self._totals, np.inf)
        fractions = self._compute_weighted_magnitudes(rows) / totals
        relative_errors = (
            np.minimum(edited_batch.estimates.expected_error[rows], np.where(edited_batch.is_summable, np.inf, 1))
            * edited_batch.prepared.weights[rows, None]
            / totals
        )
        relative_errors[np.isnan(edited_batch.edited[rows])] = 0  # The sampler also imputes blanks that stay blank.
        # The whole value of each cell of an unresolved record counts as error.
        relative_errors = np.where(edited_batch.unresolved[rows, None], fractions, relative_errors)
        return (
            fractions,
            relative_errors,
            np.maximum(relative_errors / _INFLUENTIAL_RELATIVE_ERROR, fractions / self._fraction_thresholds),
        )

    def build_reasons(self, rows: IntArray) -> NDArray[np.object_]:
        """Return the error label of the most suspect cell of each record in `rows`, or why it is unresolved."""
        edited_batch = self.edited_batch
        records = self.edited_batch.records[rows]
        suspect_indices = np.flatnonzero(records["suspect"] != NONE)
        reasons = np.full(len(rows), "", object)
        cell_index = (rows[suspect_indices], records["suspect"][suspect_indices])
        reasons[suspect_indices] = label_errors(
            edited_batch,
            *cell_index,
            records["suspect_kind"][suspect_indices],
            records["suspect_unit"][suspect_indices],
        )
        equals_reported = records["suspect_value"][suspect_indices] == edited_batch.prepared.batch.units[cell_index]
        reasons[suspect_indices[equals_reported & ~edited_batch.changed[cell_index]]] = OUTLIER_LABEL
        reasons[suspect_indices[edited_batch.prepared.is_missing[cell_index]]] = "imputed"
        reasons[edited_batch.prepared.is_nonrespondent[rows] & bool(edited_batch.prepared.periods)] = NONRESPONSE_LABEL
        unresolved = edited_batch.unresolved[rows]
        reasons[unresolved] = edited_batch.get_unresolved_reasons(rows[unresolved])
        return reasons

    def iter_table(self) -> tables.TableChunks:
        """Yield the review list in chunks."""
        edited_batch = self.edited_batch
        for chunk in split_into_chunks(len(self.order), 10):
            rows = self.order[chunk]
            records = edited_batch.records[rows]
            yield pl.DataFrame(
                [
                    tables.get_ids(edited_batch).gather(rows),
                    pl.Series("score", self.scores[rows]).round_sig_figs(4),
                    tables.build_probability_column("probability", records["error"]),
                    pl.Series("field", [*edited_batch.prepared.field_names, None], pl.String).gather(
                        records["suspect"]
                    ),
                    pl.Series("reason", self.build_reasons(rows).tolist(), pl.String),
                    pl.Series("remaining", self.remaining[chunk], nan_to_null=True).round_sig_figs(4),
                    tables.build_status_column(edited_batch, rows),
                    pl.Series("chains_disagree", records["disagreement"] > tables.DISAGREEMENT_THRESHOLD),
                    edited_batch.failed_rules.gather(rows),
                    join_flagged_names(
                        edited_batch.soft_rule_results[rows] == FAIL, edited_batch.prepared.batch.soft_names
                    ).alias("failed_soft_rules"),
                    pl.Series("largest_change", self.largest_change[rows]).round_sig_figs(4),
                    *(
                        [pl.Series("change_effect", self.period_change.effects[rows]).round_sig_figs(4)]
                        if self.period_change
                        else []
                    ),
                    *tables.build_nonresponse_columns(edited_batch, rows),
                ]
            )

    def list_influential_records(self) -> list[dict[str, Any]]:
        """Return the top-ranked resolved records whose magnitude or expected error is a large fraction of a total."""
        edited_batch = self.edited_batch
        rows = self.order[(self._is_influential & ~edited_batch.unresolved)[self.order]][:_MAX_INFLUENTIAL_COUNT]
        return [
            {
                "id": tables.get_ids(edited_batch)[record],
                "field": edited_batch.prepared.field_names[field := int(influence.argmax())],
                "share_of_total": round(float(fractions[field]), 4),
                "expected_error": round(float(relative_errors[field]), 4),
                "probability": round(float(edited_batch.records["error"][record]), 4),
                "edited": bool(edited_batch.changed[record].any()),
                "value": edited_batch.get_cell_status(record, field),
            }
            for record, fractions, relative_errors, influence in zip(
                rows.tolist(), *self._compute_influence(rows), strict=True
            )
        ]

    def list_largest_changes(self) -> list[dict[str, Any]]:
        """Return the records whose change moved a total most, each with that field."""
        edited_batch = self.edited_batch
        rows = np.flatnonzero(self.largest_change >= _LARGE_CHANGE_FRACTION)
        rows = rows[np.argsort(-self.largest_change[rows], kind="stable")[:_MAX_INFLUENTIAL_COUNT]]
        return [
            {
                "id": tables.get_ids(edited_batch)[record],
                "field": edited_batch.prepared.field_names[field := int(np.abs(fractions).argmax())],
                "change_of_total": round(float(fractions[field]), 4),
                "probability": round(float(edited_batch.probability[record, field]), 4)
                if self.estimates_error
                else None,
            }
            for record, fractions in zip(rows.tolist(), self._compute_change_fractions(rows), strict=True)
        ]
