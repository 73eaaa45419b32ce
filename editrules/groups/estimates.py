"""Summaries of the groups' samples: error probabilities, one edited draw for each group, and the imputations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.diagnostics import compute_chain_variances
from editrules.groups.error_model import create_counts
from editrules.groups.initialization import find_errors, find_groups_with, list_row_groups
from editrules.groups.kernels.statistics import count_errors
from editrules.groups.kernels.structures import NONE, Groups, Model
from editrules.groups.sampling import GroupSamples, sample_groups
from editrules.groups.settings import GroupSettings
from editrules.groups.specification import GroupSpecification
from editrules.parallel import ProgressCallback
from editrules.rules.check import EXACT_FLOAT_LIMIT
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping
from editrules.sampler.posterior_summary import CHANGE, CREDIBLE_LEVEL, RECORD, RecordEstimates, compute_total_traces

# The loss that selects a group's edited draw. A misclassified cell costs 1.
_DISTANCE_COST, _CATEGORY_DISTANCE = 0.3, 0.5
_LINEAR_UNITS_IN_RANGE = 8  # on a linear scale, this many distances of 1 span a field's range
_LINEAR_FRACTION = 0.001  # on a log scale, distances are linear below this fraction of the range


@dataclass(frozen=True)
class GroupSummarizer:
    """Samples and summarizes groups under a fitted model."""

    specification: GroupSpecification
    models: Sequence[Sequence[Model]]  # the draws of each chain
    settings: GroupSettings
    edit_passing: bool
    verify_records: Callable[[FloatArray, IntArray, Grouping], BoolArray]  # checks (values, batch rows) exactly
    weights: FloatArray  # of the batch's records

    def _scale_values(self, values: FloatArray, fields: IntArray) -> FloatArray:
        columns = self.specification.encoding.columns[fields]
        extent = columns["upper"] - columns["lower"] + 1
        logarithms = np.arcsinh(values / np.maximum(_LINEAR_FRACTION * extent, 1))
        return np.asarray(np.where(columns["is_log"], logarithms, _LINEAR_UNITS_IN_RANGE * values / extent))

    def _select_best_draws(self, groups: Groups, draws: FloatArray, probability: FloatArray) -> IntArray:
        """Return the index of each group's draw with the least loss, which is that of a record summed over members."""
        rows, fields = np.nonzero((draws != draws[0]).any(0))
        cell_draws, is_categorical = draws[:, rows, fields], self.specification.is_categorical[fields]
        scaled = self._scale_values(cell_draws, fields)
        distance = np.abs(scaled - np.median(scaled, 0))
        categories = cell_draws[:, is_categorical].astype(np.int64)
        keys = categories + np.arange(categories.shape[1]) * (categories.max(initial=0) + 1)
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        distance[:, is_categorical] = _CATEGORY_DISTANCE * (1 - counts[inverse].reshape(keys.shape) / len(draws))
        reported = groups.reported[rows, fields]
        cell_loss = _DISTANCE_COST * distance + (cell_draws != reported) * (1 - 2 * probability[rows, fields])
        loss = np.zeros((len(groups.streams), len(draws)))
        varying_groups, starts = np.unique(list_row_groups(groups)[rows], return_index=True)
        loss[varying_groups] = np.add.reduceat(cell_loss.T, starts)
        return np.asarray(loss.argmin(1))

    def _select_imputations(self, draws: FloatArray) -> FloatArray:
        """Take the chains in turn, and the draws of one chain as far apart as possible."""
        cycle, chain = np.divmod(np.arange(self.settings.imputation_count), len(draws))
        return np.asarray(draws[chain, draws.shape[1] - 1 - cycle * (draws.shape[1] // (cycle[-1] + 1))])

    def _verify_completions(self, groups: Groups, batch_rows: IntArray, completions: FloatArray) -> BoolArray:
        """Return True for each group whose `completions` (data set, row, field) all pass in exact arithmetic."""
        labels = list_row_groups(groups)
        needs_check = find_groups_with(groups, completions != completions[0])
        needs_check[0] = True
        data_sets, rows = np.nonzero(needs_check[:, labels])
        grouping = Grouping.from_labels(data_sets * len(groups.streams) + labels[rows])
        is_valid = np.ones(len(groups.streams), bool)
        is_valid[labels[rows[~self.verify_records(completions[data_sets, rows], batch_rows[rows], grouping)]]] = False
        # A total of larger values is not exact.
        is_inexact = find_groups_with(groups, (np.abs(completions) > EXACT_FLOAT_LIMIT / MAX_GROUP_SIZE).any(0))
        return is_valid & ~(is_inexact & find_groups_with(groups, (completions != groups.reported).any(0)))

    def _label_errors(self, groups: Groups, values: FloatArray, is_solved: BoolArray) -> IntArray:
        """Return the most probable mechanism of each cell in which `values` differs from the reported value."""
        labelled = groups._replace(values=np.ascontiguousarray(values), odds_scale=np.ones(len(is_solved)))
        counts = create_counts(self.specification, groups, 0)
        indices = np.flatnonzero(is_solved & find_groups_with(groups, find_errors(groups, values)))
        count_errors(self.specification.create_context(self.models[0][-1]), labelled, indices, 0, counts)
        return counts.labels

    def _compute_traces(
        self, draws: FloatArray, reported: FloatArray, cells: tuple[IntArray, IntArray]
    ) -> tuple[FloatArray, FloatArray]:
        """Return `RecordEstimates.traces` and `variances`, from the draws of `cells`."""
        rows, fields = cells
        cell_draws, cell_reported = draws[:, :, rows, fields], reported[rows, fields]
        scaled = self._scale_values(cell_draws, fields) - np.nan_to_num(self._scale_values(cell_reported, fields))
        quantities = np.stack([np.abs(cell_draws - cell_reported) > 0, scaled], -1).transpose(2, 0, 1, 3)
        indicator, stride = (
            (fields == np.arange(reported.shape[1])[:, None]).astype(float),
            self.settings.states_per_draw,
        )
        variances = compute_chain_variances(quantities[:, :, stride - 1 :: stride])
        return np.tensordot(quantities, indicator, (0, 1)), np.tensordot(variances, indicator, (1, 1))

    def _describe_records(
        self, groups: Groups, samples: GroupSamples, expected_error: FloatArray, is_solved: BoolArray
    ) -> StructuredArray:
        labels, draws = list_row_groups(groups), samples.pooled_draws
        rows, probability = np.arange(len(labels)), samples.error_probability.mean(0)
        is_error, records = find_errors(groups, draws), np.zeros(len(labels), RECORD)
        records["passes"], records["solved"] = samples.is_passing[labels], is_solved[labels]
        records["unit"] = records["suspect_unit"] = 1
        records["error"] = np.clip(is_error.any(2).mean(0), probability.max(1), np.minimum(probability.sum(1), 1))
        records["disagreement"] = np.ptp(samples.error_probability, axis=0).max(1)
        columns = self.specification.encoding.columns[: expected_error.shape[1]]
        scales = np.where(
            self.specification.is_categorical, 1, (columns["upper"] - columns["lower"] + 1) / _LINEAR_UNITS_IN_RANGE
        )
        records["suspect"] = suspect = np.argmax(expected_error / scales, 1)
        is_suspect_error = is_error[:, rows, suspect]
        order = np.argsort(np.where(is_suspect_error, draws[:, rows, suspect], np.inf), axis=0, kind="stable")
        records["suspect_value"] = draws[order[is_suspect_error.sum(0) // 2, rows], rows, suspect]
        values = np.where(np.isnan(groups.reported), draws[0], groups.reported)
        values[rows, suspect] = records["suspect_value"]
        records["suspect_kind"] = self._label_errors(groups, values, is_solved)[rows, suspect]
        records["suspect"][~records["solved"]] = NONE
        return records

    def _summarize_editable(
        self, indices: IntArray, report_progress: ProgressCallback
    ) -> tuple[RecordEstimates, FloatArray]:
        groups, batch_rows = self.specification.create_groups(indices)
        samples = sample_groups(
            self.specification, self.models, groups, self.settings, self.edit_passing, report_progress
        )
        labels, reported = list_row_groups(groups), groups.reported
        is_sampled = samples.is_solved[labels]
        samples.draws[:, :, ~is_sampled] = np.nan_to_num(reported[~is_sampled])
        draws, probability = samples.pooled_draws, samples.error_probability.mean(0)
        edited = draws[self._select_best_draws(groups, draws, probability)[labels], np.arange(len(labels))]
        completions = np.concatenate([edited[None], self._select_imputations(samples.draws)])
        is_solved = samples.is_solved & self._verify_completions(groups, batch_rows, completions)

        rows, fields = np.nonzero((completions != reported).any(0) & is_solved[labels, None])
        cells, cell_draws = np.zeros(len(rows), CHANGE), draws[:, rows, fields]
        cells["record"], cells["field"], cells["edited"] = batch_rows[rows], fields, edited[rows, fields]
        tail_count = round((1 - CREDIBLE_LEVEL) / 2 * (len(draws) - 1))
        lower, upper = np.sort(cell_draws, 0)[[tail_count, -1 - tail_count]]
        cells["lower"], cells["upper"] = np.minimum(lower, cells["edited"]), np.maximum(upper, cells["edited"])
        cells["kind"] = self._label_errors(groups, edited, is_solved)[rows, fields]

        is_categorical = self.specification.is_categorical
        expected_error = np.where(is_categorical, probability, samples.absolute_error.mean(0))
        is_changed, distances = cells["edited"] != reported[rows, fields], np.abs(cell_draws - cells["edited"])
        distances = np.where(is_categorical[fields], distances > 0, distances).mean(0)
        expected_error[rows[is_changed], fields[is_changed]] = distances[is_changed]
        varying_cells = np.nonzero((draws != reported).any(0) & is_sampled[:, None])
        traces, variances = self._compute_traces(samples.draws, reported, (varying_cells[0], varying_cells[1]))
        estimates = RecordEstimates(
            records=self._describe_records(groups, samples, expected_error, is_solved),
            probability=np.where(is_solved[labels, None], probability, np.nan).astype(np.float32),
            expected_error=expected_error.astype(np.float32),
            cells=cells,
            imputed=completions[1:, rows, fields].T,
            traces=traces,
            variances=variances,
            total_traces=compute_total_traces(
                np.moveaxis(samples.draws - edited, 2, 0), self.weights[batch_rows], self.settings.states_per_draw
            ),
        )
        return estimates, draws

    def summarize_groups(
        self, indices: IntArray, report_progress: ProgressCallback
    ) -> tuple[RecordEstimates, FloatArray]:
        """Return the estimates of the records of the groups `indices`, in the groups' order, and their draws.

        The draws have shape (draw, record, field), and omit the groups that are not editable. Such a group is solved
        only if it passes as reported.
        """
        specification = self.specification
        is_editable = specification.is_editable[indices]
        estimates, draws = self._summarize_editable(indices[is_editable], report_progress)
        if is_editable.all():
            return estimates, draws
        groups, batch_rows = specification.create_groups(indices)
        labels, is_valid = list_row_groups(groups), ~specification.is_failing[indices]
        is_valid[labels[~self.verify_records(groups.reported, batch_rows, Grouping.from_labels(labels))]] = False
        records = np.zeros(len(labels), RECORD)
        records["passes"] = records["solved"] = is_valid[labels]
        records["suspect"], records["unit"], records["suspect_unit"] = NONE, 1, 1
        probability, expected_error = (
            np.full(groups.values.shape, np.nan, np.float32),
            np.zeros(groups.values.shape, np.float32),
        )
        for target, source in zip((records, probability, expected_error), estimates, strict=False):
            target[is_editable[labels]] = source
        return estimates._replace(records=records, probability=probability, expected_error=expected_error), draws


def restore_batch_order(estimates: RecordEstimates, grouping: Grouping) -> RecordEstimates:
    """Return `estimates`, whose records are in the order of `grouping.rows`, in the order of the batch."""
    positions = np.argsort(grouping.rows)
    order = np.lexsort((estimates.cells["field"], estimates.cells["record"]))
    return estimates._replace(
        records=estimates.records[positions],
        probability=estimates.probability[positions],
        expected_error=estimates.expected_error[positions],
        cells=estimates.cells[order],
        imputed=estimates.imputed[order],
    )
