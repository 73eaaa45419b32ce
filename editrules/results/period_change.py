"""The change of each numeric field since the previous period, and the records that drive it."""

from typing import Any

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.results import tables
from editrules.results.edited_batch import EditedBatch
from editrules.results.totals import make_summable
from editrules.tables.write import split_into_chunks

_DRIVER_COUNT = 3  # of each field
_GROSS_ERROR_RATIO = 50.0


class PeriodChange:
    """The matched-sample change of `edited_batch`, whose history must not be None.

    With this period's weights w, edited values y and previous values p, over the cells that have both::

        growth_j = sum_i w_i (y_ij - p_ij) / B_j,    B_j = sum_i w_i |p_ij|
        contribution_ij = w_i (y_ij - p_ij) / B_j
        effect_i = mean_j |contribution_ij - growth_j w_i |p_ij| / B_j|

    So the contributions add up to the growth, and an effect is about how far the growth would move without the record.
    """

    def __init__(self, edited_batch: EditedBatch) -> None:
        history = edited_batch.prepared.model_data.history
        assert history is not None
        self._edited_batch, self._previous = edited_batch, history.earlier.values[0]
        system = edited_batch.prepared.batch.system
        self._is_amount = np.array([system.get_type(index).kind == "amount" for index in range(len(system.fields))])
        self._is_amount &= history.is_numeric
        record_count, field_count = edited_batch.edited.shape
        chunks = split_into_chunks(record_count, 4 * field_count)
        differences, self._bases = np.sum([np.sum(self._compute_terms(rows), 1) for rows in chunks], 0)
        self.fields: list[int] = np.flatnonzero(self._bases > 0).tolist()
        self._bases[self._bases == 0] = np.inf
        self.growth: FloatArray = differences / self._bases
        self.effects = np.zeros(record_count)
        for rows in chunks:
            differences, magnitudes = self._compute_terms(rows)
            self.effects[rows] = np.abs((differences - self.growth * magnitudes) / self._bases).sum(1)
        self.effects /= max(len(self.fields), 1)

    def _compute_terms(self, rows: slice, fields: slice = slice(None)) -> tuple[FloatArray, FloatArray]:
        """Return w (y - p) and w |p|, which are 0 unless an amount has both values."""
        prepared = self._edited_batch.prepared
        edited, previous = (
            self._edited_batch.edited[rows, fields],
            self._previous[rows, fields] - prepared.offsets[fields],
        )
        weights = prepared.weights[rows, None] * (self._is_amount[fields] & ~np.isnan(edited + previous))
        return weights * make_summable(edited - previous), weights * np.abs(make_summable(previous))

    def compute_distances(self, rows: slice) -> FloatArray:
        """Return w |y - p| for the cells of `rows`, or 0 where there is no such pair."""
        return np.abs(self._compute_terms(rows)[0])

    def find_confirmed_changes(self, rows: slice) -> BoolArray:
        """Return True for each cell of `rows` that was reported far above its previous value, and edited to near it."""
        prepared, (differences, magnitudes) = self._edited_batch.prepared, self._compute_terms(rows)
        reported = prepared.weights[rows, None] * np.abs(make_summable(prepared.batch.units[rows]))
        return np.asarray((reported > _GROSS_ERROR_RATIO * magnitudes) & (np.abs(differences) < magnitudes))

    def _list_drivers(self, field: int) -> list[dict[str, Any]]:
        edited_batch = self._edited_batch
        contributions = self._compute_terms(slice(None), slice(field, field + 1))[0][:, 0] / self._bases[field]
        rows = np.argpartition(-np.abs(contributions), min(_DRIVER_COUNT, len(contributions)) - 1)[:_DRIVER_COUNT]
        return [
            {
                "id": tables.get_ids(edited_batch)[row],
                "contribution": round(float(contributions[row]), 5),
                "value": edited_batch.get_cell_status(row, field),
            }
            for row in sorted(rows.tolist(), key=lambda row: (-abs(contributions[row]), row))
            if contributions[row]
        ]

    def summarize_fields(self) -> list[dict[str, Any]]:
        """Return each field's growth, and the records that contribute most to it."""
        names = self._edited_batch.prepared.field_names
        return [
            {"field": names[field], "growth": round(float(self.growth[field]), 5), "drivers": self._list_drivers(field)}
            for field in self.fields
        ]


def summarize_history(edited_batch: EditedBatch, change: PeriodChange | None) -> dict[str, Any] | None:
    """Return the summary's key `history`, or None if the run had no earlier period."""
    if not (periods := edited_batch.prepared.periods):
        return None
    matched_count = int((periods[0].rows >= 0).sum())
    return {
        "periods": len(periods),
        "matched": matched_count,
        "births": int(np.all([rows < 0 for _, rows in periods], 0).sum()),
        "deaths": len(periods[0].period.table) - matched_count,
        "change": change.summarize_fields() if change else [],
    }
