"""Calibration of a grouped batch's edited file. Rules span records, so a group takes one of its imputations whole."""

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.pipeline.edited_totals import find_by_groups, set_edited_values
from editrules.sampler.posterior_summary import RecordEstimates

_MAX_CANDIDATES = 20  # imputations that a group may take
_MAX_ROUNDS = 60
_TOLERANCE = 1e-3  # of the mean squared residual, in variances of a total between imputations


def _index_totals(keys: IntArray, by_groups: IntArray) -> IntArray:
    """Return, on a new first axis, the index of the overall total and of the `by` group's total for each of `keys`."""
    margins = [keys, keys + (keys.max() + 1) * (1 + by_groups[:, None])][: 1 + bool(np.ptp(by_groups))]
    return np.unique(margins, return_inverse=True)[1]


def calibrate_edited_groups(prepared: PreparedBatch, labels: IntArray, estimates: RecordEstimates) -> None:
    """Give some groups an imputation with their edited error pattern, in place, so that totals approach the means.

    Each round ranks the groups by the fall in the squared residuals for each cell that leaves its edited value, and
    switches as many of the first as lowers those residuals most. `labels` has each record's group.
    """
    if not len(cells := estimates.cells):
        return
    records, fields, system = cells["record"], cells["field"], prepared.batch.system
    is_counted = np.array(
        [system.get_type(index).kind not in ("amount", "date") for index in range(len(system.fields))]
    )
    is_counted, groups = is_counted[fields, None], np.unique(labels[records], return_inverse=True)[1]
    reported = (prepared.model_data.grid_values[records, fields] - prepared.offsets[fields])[:, None]
    edited = cells["edited"][:, None]
    completions = np.column_stack([edited, estimates.imputed])

    def sum_by_group(terms: FloatArray) -> FloatArray:
        return np.column_stack([np.bincount(groups, column) for column in terms.T])

    # A corrected number keeps the value that its stated mechanism gives.
    is_fixed = (edited == reported) | (~is_counted & ~np.isnan(reported))
    is_excluded = np.where(is_fixed, completions != edited, completions == reported)
    completions = np.where(sum_by_group(is_excluded.astype(float))[groups] > 0, edited, completions)
    categories = np.where(is_counted, completions - completions[is_counted[:, 0]].min(initial=0), 0).astype(np.int64)
    indices = _index_totals(categories * len(system.fields) + fields[:, None], find_by_groups(prepared)[records])
    terms = prepared.weights[records, None] * np.where(is_counted, 1, completions - edited)

    def compute_totals(choices: IntArray | int, power: int = 1) -> FloatArray:
        selection = np.arange(len(cells)), np.broadcast_to(choices, int(groups.max()) + 1)[groups]
        return np.asarray(
            sum(np.bincount(margin[selection], terms[selection] ** power, indices.max() + 1) for margin in indices)
        )

    imputations = range(1, completions.shape[1])
    targets = np.mean([compute_totals(index) for index in imputations], 0)
    variances = np.mean([compute_totals(index, 2) for index in imputations], 0) + compute_totals(0, 2)
    precisions = np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)
    kept = slice(_MAX_CANDIDATES + 1)
    costs = 1 + sum_by_group((completions != edited)[:, kept].astype(float))
    choices, all_groups = np.zeros(len(costs), np.int64), np.arange(len(costs))
    residuals = compute_totals(choices) - targets
    for _ in range(_MAX_ROUNDS):
        if (objective := precisions @ residuals**2) <= _TOLERANCE * len(residuals):
            break
        # The change in the objective if one cell alone switched: it leaves one total and enters another, or the same.
        current = np.arange(len(cells)), choices[groups]
        changes = np.zeros(terms[:, kept].shape)
        for margin in indices:
            new, old, removed = margin[:, kept], margin[current][:, None], terms[current][:, None]
            added = terms[:, kept] - removed * (new == old)
            changes += precisions[new] * added * (2 * residuals[new] + added)
            changes += precisions[old] * removed * (removed - 2 * residuals[old]) * (new != old)
        gains = -sum_by_group(changes) / costs
        best = gains.argmax(1)
        order = np.argsort(-gains[all_groups, best], kind="stable")[: np.count_nonzero(gains[all_groups, best] > 0)]
        previous, count = choices, 1
        while count <= len(order):
            trial = previous.copy()
            trial[order[:count]] = best[order[:count]]
            trial_residuals = compute_totals(trial) - targets
            if (trial_objective := precisions @ trial_residuals**2) >= objective:
                break
            choices, residuals, objective, count = trial, trial_residuals, trial_objective, 2 * count
        if choices is previous:
            break
    set_edited_values(cells, np.arange(len(cells)), completions[np.arange(len(cells)), choices[groups]])
