"""Whether the chains agree on each numeric field's weighted total, on its natural scale."""

from typing import Any

import numpy as np

from editrules.diagnostics import compute_rhat_limit, compute_unsplit_rhat
from editrules.results.edited_batch import EditedBatch
from editrules.results.totals import sum_columns

MAX_CHAIN_DIFFERENCE = 0.02  # of a total: chains whose means and standard deviations differ by less agree


def diagnose_totals(edited_batch: EditedBatch) -> list[dict[str, Any]]:
    """Return the R-hat, its limit and the relative difference between chains, for each total that is estimated."""
    prepared, means = edited_batch.prepared, edited_batch.estimates.total_traces
    absolute_totals = sum_columns(edited_batch.edited, prepared.weights, absolute=True)
    is_estimated = edited_batch.is_summable & (absolute_totals > 0)
    is_estimated[edited_batch.not_estimable] = False
    differences = np.maximum(np.ptp(means.mean(1), axis=0), np.ptp(means.std(1), axis=0))
    differences /= np.maximum(absolute_totals, 1e-300)
    fields = np.flatnonzero(is_estimated).tolist()
    limit = round(compute_rhat_limit(len(means), means.shape[1], max(len(fields), 1)), 3)
    return [
        {
            "field": prepared.field_names[field],
            "rhat": (rhat := round(compute_unsplit_rhat(means[..., field] / absolute_totals[field]), 3)),
            "limit": limit,
            "chain_difference": round(float(differences[field]), 4),
            "converged": bool(rhat <= limit or differences[field] <= MAX_CHAIN_DIFFERENCE),
        }
        for field in fields
    ]
