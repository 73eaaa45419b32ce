"""Summarize a chunk's posterior samples: error probabilities, an edited record, imputations and error mechanisms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, Float32Array, FloatArray, IntArray, StructuredArray
from editrules.diagnostics import compute_chain_variances
from editrules.kernels.structures.layout import NONE, make_struct_dtype
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import Workspace, create_workspace
from editrules.kernels.sweep import DRAWS_PER_CALL
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelSpecification
from editrules.options import PassingPolicy
from editrules.parallel import ProgressCallback
from editrules.sampler.cell_distributions import describe_conditional_draws
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.nonrespondents import NonrespondentImputer
from editrules.sampler.passing_records import MIN_CORRECTION_PROBABILITY, Proposals, accept_corrections
from editrules.sampler.pattern_mechanisms import index_pattern_mechanisms
from editrules.sampler.record_initialization import RecordInitializer
from editrules.sampler.record_sampling import RecordSamples, sample_records
from editrules.sampler.settings import SamplerSettings
from editrules.seeds import SeedStream, derive_seed

CREDIBLE_LEVEL = 0.95
# The loss that selects the edited record. A misclassified cell costs 1.
_DISTANCE_COST = 0.3  # of a value that is off by a factor of e
_CATEGORY_DISTANCE = 0.5  # between two different categories
_LINEAR_RANGE_FRACTION = 0.1  # distances are linear below this fraction of a field's median magnitude

RECORD = make_struct_dtype(
    passes=bool,  # the record can be completed as reported
    solved=bool,  # the output satisfies every rule
    unit=float,  # the factor that corrects a unit error of the whole record, or 1
    error=float,  # the probability of at least one error
    disagreement=float,  # the largest difference between two chains' error probabilities for a cell
    suspect=int,  # the field with the largest expected error, relative to its median magnitude
    suspect_kind=int,  # its error mechanism,
    suspect_value=float,  # its true value
    suspect_unit=float,  # and the record's unit factor, in the median draw in which it is in error
)
CHANGE = make_struct_dtype(
    record=int,
    field=int,
    edited=float,
    lower=float,
    upper=float,
    kind=int,
    median=float,  # among the draws that have the edited record's error pattern, as are the next four
    minimum=float,
    maximum=float,
    spread=np.float32,  # the mean distance from the median, of the draws that differ from it
    atom=np.float32,  # the fraction that equal it, if that is large
    is_adjusted=bool,  # the edited value was moved to meet a known total
)


class RecordEstimates(NamedTuple):
    """The posterior summaries of a set of records, in grid units."""

    records: StructuredArray  # of RECORD
    probability: Float32Array  # (record, field): P(true != reported)
    expected_error: Float32Array  # (record, field): E|true - edited|
    cells: StructuredArray  # of CHANGE: the cells whose edited or imputed value differs from the reported one
    imputed: FloatArray  # (cell, imputation)
    traces: FloatArray  # (chain, draw, quantity, field): sums over records of error indicators and of scaled values
    variances: FloatArray  # (within or between chains, quantity, field)
    total_traces: FloatArray  # (chain, parameter draw, field): mean weighted totals, less a constant


class _OutputDraws(NamedTuple):
    """The records that may change, and the draws that their output is selected from."""

    rows: IntArray
    draws: FloatArray  # (record, chain, draw, field), for the imputations
    edit_draws: FloatArray  # (record, draw, field), for the edited record
    alternatives: IntArray  # (record, draw), of `edit_draws`


def _select_output_draws(
    reported: FloatArray, samples: RecordSamples, keep_reported: BoolArray, is_edited: BoolArray, is_imputed: BoolArray
) -> _OutputDraws:
    """Outside `is_edited` and `is_imputed`, that output keeps the reported values and draws only the missing ones."""
    is_incomplete = np.isnan(reported).any(1)
    rows = np.flatnonzero(is_imputed | is_incomplete)
    draws = samples.draws[rows]
    edit_draws = np.where(is_edited[rows, None, None, None], draws, reported[rows, None, None])
    has_own_draws = keep_reported & is_incomplete
    edit_draws[(has_own_draws & ~is_edited)[rows]] = samples.missing_value_draws[~is_edited[has_own_draws]]
    draws[~is_imputed[rows]] = edit_draws[~is_imputed[rows]]
    shape = len(rows), draws.shape[1] * draws.shape[2]
    alternatives = np.where(is_edited[rows, None], samples.alternatives[rows].reshape(shape), NONE)
    return _OutputDraws(rows, draws, edit_draws.reshape(*shape, draws.shape[3]), alternatives)


def compute_total_traces(draws: FloatArray, weights: FloatArray, states_per_draw: int) -> FloatArray:
    """Return the weighted totals of `draws` (record, chain, draw, field), averaged under each parameter draw."""
    totals = np.einsum("r,rcdf->cdf", weights, draws)
    return np.asarray(totals.reshape(len(totals), -1, states_per_draw, totals.shape[2]).mean(2))


def _get_unit_factors(states: RecordStates, alternatives: IntArray) -> FloatArray:
    return np.append(states.alternatives.info["factor"], 1.0)[alternatives]


@dataclass(frozen=True)
class PosteriorSummarizer:
    """Samples and summarizes records under a fitted model."""

    specification: ModelSpecification
    initializer: RecordInitializer
    posterior: PosteriorDraws
    settings: SamplerSettings
    passing: PassingPolicy
    verify_records: Callable[[FloatArray, IntArray], BoolArray]  # checks (values, batch rows) in exact arithmetic
    weights: FloatArray  # of the batch's records

    def _scale_values(self, values: FloatArray, fields: IntArray) -> FloatArray:
        """Transform by arcsinh, which is logarithmic at typical magnitudes and linear near zero."""
        median_magnitudes = np.exp(self.specification.unit_groups.median_log_magnitude[fields])
        return np.arcsinh(values / (_LINEAR_RANGE_FRACTION * median_magnitudes))

    def _select_best_draw(self, draws: FloatArray, reported: FloatArray, probability: FloatArray) -> IntArray:
        """Return the index of each record's draw x with the smallest loss, given reports y and error probabilities P.

        ::

            sum_j (1 - 2 P_j) [x_j != y_j] + _DISTANCE_COST D_j(x_j)

        Up to a constant, the first term is the expected number of misclassified cells. D_j is the scaled distance from
        the posterior median, or for a categorical field _CATEGORY_DISTANCE times the probability of another category.
        """
        misclassification = np.einsum("rdf,rf->rd", draws != reported[:, None], 1 - 2 * probability)
        rows, fields = np.nonzero((draws != draws[:, :1]).any(1))
        cell_draws, is_categorical = draws[rows, :, fields], self.specification.is_categorical[fields]
        scaled = self._scale_values(cell_draws.T, fields).T
        cell_distance = np.abs(scaled - np.sort(scaled)[:, scaled.shape[1] // 2, None])
        categories = cell_draws[is_categorical]
        cell_distance[is_categorical] = _CATEGORY_DISTANCE * (categories[:, :, None] != categories[:, None, :]).mean(2)
        distance = np.zeros(misclassification.shape)
        varying_rows, starts = np.unique(rows, return_index=True)
        distance[varying_rows] = np.add.reduceat(cell_distance, starts)
        return np.asarray(np.argmin(misclassification + _DISTANCE_COST * distance, axis=1))

    def _select_imputations(self, draws: FloatArray) -> FloatArray:
        """Take the chains in turn, as far apart as possible. An imputation has one parameter draw in all chunks."""
        draw_count = self.settings.draws_per_chain
        cycle, chain = np.divmod(np.arange(self.settings.imputation_count), draws.shape[1])
        stride = (draw_count - 1) // max(cycle[-1], 1)
        return np.asarray(draws[:, chain, DRAWS_PER_CALL * (draw_count - stride * cycle) - 1])

    def _find_mechanisms(
        self, initial_states: RecordStates, values: FloatArray, alternatives: IntArray, workspace: Workspace
    ) -> IntArray:
        layout, field_count, states = self.specification.layout, values.shape[1], initial_states.copy()
        states.value[:, :field_count] = values
        self.specification.fill_slack_variables(states.value, states.value)
        states.status["alternative"], states.status["sweep_count"] = alternatives, 0
        mechanisms = np.full(values.shape, NONE, np.int64)
        rows = np.flatnonzero((np.abs(values - states.reported[:, :field_count]) > 0).any(1))
        outputs = create_empty_outputs(layout)._replace(mechanisms=mechanisms)
        sweep_records(layout, self.posterior.draws[0][-1], workspace, states, rows, self.settings.seed, outputs)
        return index_pattern_mechanisms(self.specification, states, mechanisms)

    def _find_corrected_records(
        self, states: RecordStates, samples: RecordSamples, is_eligible: BoolArray, workspace: Workspace
    ) -> BoolArray:
        """Return True for each of the `is_eligible` passing records that the policy "auto" corrects."""
        probability, is_corrected = samples.error_probability.mean(1), np.zeros(len(is_eligible), bool)
        if not len(rows := np.flatnonzero(is_eligible & (probability.max(1) >= MIN_CORRECTION_PROBABILITY))):
            return is_corrected
        states, probability, indices = states.take_rows(rows), probability[rows], np.arange(len(rows))
        draws = samples.draws[rows].reshape(len(rows), -1, probability.shape[1])
        alternatives = samples.alternatives[rows].reshape(len(rows), -1)
        best = self._select_best_draw(draws, states.reported[:, : probability.shape[1]], probability)
        values, alternative = draws[indices, best], alternatives[indices, best]
        proposals = Proposals(values, alternative, self._find_mechanisms(states, values, alternative, workspace))
        is_corrected[rows] = accept_corrections(self.specification, states, proposals, draws, alternatives, probability)
        return is_corrected

    def _describe_records(
        self, states: RecordStates, samples: RecordSamples, expected_error: FloatArray, workspace: Workspace
    ) -> StructuredArray:
        """Return the RECORD rows, except for `solved` and `unit`."""
        record_count, field_count = expected_error.shape
        rows, reported = np.arange(record_count), states.reported[:, :field_count]
        draws = samples.draws.reshape(record_count, -1, field_count)
        is_error = (draws != reported[:, None]) & ~np.isnan(reported)[:, None]
        records = np.zeros(record_count, RECORD)
        records["passes"] = states.status["passes"]
        # The cells' probabilities have less variance than the draws, and bound the probability of their union.
        probability = samples.error_probability.mean(1)
        records["error"] = np.clip(is_error.any(2).mean(1), probability.max(1), probability.sum(1))
        records["disagreement"] = np.ptp(samples.error_probability, axis=1).max(1)
        median_magnitudes = np.exp(self.specification.unit_groups.median_log_magnitude[:field_count])
        relative_error = expected_error / np.where(self.specification.is_categorical, 1, median_magnitudes)
        records["suspect"] = suspect = np.argmax(relative_error, axis=1)

        is_suspect_error = is_error[rows, :, suspect]
        order = np.argsort(np.where(is_suspect_error, draws[rows, :, suspect], np.inf), axis=1, kind="stable")
        median_draw = order[rows, is_suspect_error.sum(1) // 2]
        values, alternatives = (
            draws[rows, median_draw],
            samples.alternatives.reshape(record_count, -1)[rows, median_draw],
        )
        records["suspect_kind"] = self._find_mechanisms(states, values, alternatives, workspace)[rows, suspect]
        records["suspect_value"] = values[rows, suspect]
        records["suspect_unit"] = _get_unit_factors(states, alternatives)
        return records

    def _verify_completions(self, completions: FloatArray, fallback: FloatArray, batch_rows: IntArray) -> BoolArray:
        """Return True for each record whose `completions` (record, data set, field) all pass in exact arithmetic.

        Floating point can misjudge a value at the bound of a rule. Such a completion is replaced by `fallback`.
        """
        needs_check = (completions != completions[:, :1]).any(2)
        needs_check[:, 0] = True
        is_valid = np.zeros(needs_check.shape, bool)
        is_valid[needs_check] = self.verify_records(completions[needs_check], batch_rows[np.nonzero(needs_check)[0]])
        is_valid = np.where(needs_check, is_valid, is_valid[:, :1])
        if not is_valid.all():
            rows, data_sets = np.nonzero(~is_valid)
            completions[rows, data_sets] = fallback[rows]
            is_valid[rows, data_sets] = self.verify_records(fallback[rows], batch_rows[rows])
        return np.asarray(is_valid.all(1))

    def _compute_traces(self, draws: FloatArray, reported: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return `RecordEstimates.traces` and `variances`, from the cells that differ from `reported` in some draw."""
        rows, fields = np.nonzero((draws != reported[:, None, None]).any((1, 2)))
        cell_draws, cell_reported = draws[rows, :, :, fields], reported[rows, fields]
        is_error = np.abs(cell_draws - cell_reported[:, None, None]) > 0
        quantities = np.stack([is_error, self._scale_values(cell_draws.T, fields).T], -1)
        quantities[..., 1] -= np.nan_to_num(self._scale_values(cell_reported, fields))[:, None, None]
        field_indicator = (fields == np.arange(reported.shape[1])[:, None]).astype(float)
        variances = compute_chain_variances(quantities[:, :, DRAWS_PER_CALL - 1 :: DRAWS_PER_CALL])
        return np.tensordot(quantities, field_indicator, (0, 1)), np.tensordot(variances, field_indicator, (1, 1))

    def _summarize_feasible(
        self, states: RecordStates, is_valid: BoolArray, workspace: Workspace, report_progress: ProgressCallback
    ) -> tuple[RecordEstimates, FloatArray]:
        """Return the estimates and draws of feasible `states`. `is_valid` marks those that pass exactly as reported."""
        specification, status = self.specification, states.status
        is_fixed = (states.locked | np.isnan(states.reported)).all(1)
        keep_reported = status["passes"] & ~is_fixed & (self.passing != "edit")
        samples = sample_records(
            specification,
            self.initializer,
            self.posterior.draws,
            states,
            workspace,
            self.settings,
            report_progress,
            keep_reported,
        )
        record_count, chain_count, chain_length, field_count = samples.draws.shape
        reported, probability = states.reported[:, :field_count], samples.error_probability.mean(1)

        is_uncertain = keep_reported & ~samples.is_brief & (self.passing == "auto")
        is_edited = ~keep_reported | self._find_corrected_records(states, samples, is_uncertain, workspace)
        output = _select_output_draws(reported, samples, keep_reported, is_edited, is_edited | is_uncertain)
        imputer = None
        if status["has_history"][output.rows].any():
            imputer = NonrespondentImputer(specification, states.take_rows(output.rows), self.verify_records)
            imputer.replace_draws(output.draws, output.edit_draws, self.settings.seed)
        draws = output.draws.reshape(len(output.rows), chain_count * chain_length, field_count)
        best = (
            np.arange(len(output.rows)),
            self._select_best_draw(output.edit_draws, reported[output.rows], probability[output.rows]),
        )
        completions = np.concatenate([output.edit_draws[best][:, None], self._select_imputations(output.draws)], 1)
        best_draws = completions[:, 0].copy()
        if imputer:
            imputer.replace_edited(completions[:, 0], output.edit_draws)
        is_forecast = (completions[:, 0] != best_draws).any(1)
        edited, is_solved, alternatives = reported.copy(), is_valid.copy(), np.full(record_count, NONE)
        fallback = states.value[output.rows, :field_count]
        is_solved[output.rows] = self._verify_completions(completions, fallback, status["stream"][output.rows])
        edited[output.rows] = completions[:, 0]
        alternatives[output.rows] = output.alternatives[best]

        indices, fields = np.nonzero((completions != reported[output.rows, None]).any(1))
        rows, cell_draws = output.rows[indices], draws[indices, :, fields]
        cells = np.zeros(len(rows), CHANGE)
        cells["record"], cells["field"], cells["edited"] = rows, fields, edited[rows, fields]
        tail_count = round((1 - CREDIBLE_LEVEL) / 2 * (draws.shape[1] - 1))
        lower, upper = np.sort(cell_draws).T[[tail_count, -1 - tail_count]]
        cells["lower"], cells["upper"] = np.minimum(lower, cells["edited"]), np.maximum(upper, cells["edited"])
        describe_conditional_draws(
            cells,
            output.edit_draws,
            reported[output.rows],
            completions[:, 0],
            indices,
            specification.is_categorical,
            specification.data.system.routed_fields,
        )
        cells["median"] = np.where(is_forecast[indices], cells["edited"], cells["median"])  # it has less noise
        cells["kind"] = self._find_mechanisms(states, edited, alternatives, workspace)[rows, fields]

        expected_error = samples.absolute_error.mean(1)
        is_changed = cells["edited"] != reported[rows, fields]
        distances = np.abs(cell_draws[is_changed] - cells["edited"][is_changed, None])
        distances = np.where(specification.is_categorical[fields[is_changed], None], distances > 0, distances)
        expected_error[rows[is_changed], fields[is_changed]] = distances.mean(1)

        records = self._describe_records(states, samples, expected_error, workspace)
        records["solved"], records["unit"] = is_solved, _get_unit_factors(states, alternatives)
        traces, variances = self._compute_traces(output.draws, reported[output.rows])
        estimates = RecordEstimates(
            records=records,
            probability=probability.astype(np.float32),
            expected_error=expected_error.astype(np.float32),
            cells=cells,
            imputed=completions[indices, 1:, fields],
            traces=traces,
            variances=variances,
            total_traces=compute_total_traces(
                output.draws - completions[:, :1, None], self.weights[status["stream"][output.rows]], DRAWS_PER_CALL
            ),
        )
        return estimates, samples.draws.reshape(record_count, -1, field_count)

    def _summarize_rows(
        self, rows: IntArray, report_progress: ProgressCallback
    ) -> tuple[RecordEstimates, IntArray, FloatArray]:
        """Return the estimates, the indices into `rows` of the records that were sampled, and their draws."""
        data, settings = self.specification.data, self.settings
        workspace = create_workspace(self.specification.layout)
        seed = derive_seed(settings.seed, SeedStream.RECORD_INITIALIZATION)
        states = self.initializer.initialize_states(rows, self.posterior.draws[0][0], workspace, seed)
        reported = data.grid_values[rows]
        records = np.zeros(len(rows), RECORD)
        records["unit"] = records["suspect_unit"] = 1
        records["suspect"] = records["suspect_kind"] = NONE
        records["passes"] = states.status["passes"]
        complete = np.flatnonzero(~data.failing[rows] & ~np.isnan(reported).any(1))
        if len(complete):
            records["solved"][complete] = self.verify_records(reported[complete], rows[complete])
        records["error"] = ~records["solved"]
        probability, expected_error = np.zeros((2, *reported.shape), np.float32)
        probability[~records["solved"]] = np.nan
        # A record that passes exactly is not sampled if it is locked, or too large for the kernels to check.
        may_have_errors = states.status["passes"] & ~data.locked[rows].all(1)
        sampled = np.flatnonzero(~states.status["is_infeasible"] & (may_have_errors | ~records["solved"]))
        if not len(sampled):
            traces = np.zeros((settings.chain_count, settings.draws_per_chain * DRAWS_PER_CALL, 2, reported.shape[1]))
            cells, imputed = np.zeros(0, CHANGE), np.zeros((0, settings.imputation_count))
            estimates = RecordEstimates(
                records,
                probability,
                expected_error,
                cells,
                imputed,
                traces,
                traces[:2, 0],
                traces[:, ::DRAWS_PER_CALL, 0],
            )
            return estimates, sampled, reported[:0, None]
        estimates, draws = self._summarize_feasible(
            states.take_rows(sampled), records["solved"][sampled], workspace, report_progress
        )
        records[sampled], probability[sampled] = estimates.records, estimates.probability
        expected_error[sampled] = estimates.expected_error
        estimates.cells["record"] = rows[sampled[estimates.cells["record"]]]
        estimates = estimates._replace(records=records, probability=probability, expected_error=expected_error)
        return estimates, sampled, draws

    def summarize_records(self, rows: IntArray, report_progress: ProgressCallback) -> RecordEstimates:
        """Return the estimates for `rows` of the batch. A record's estimates do not depend on the other `rows`."""
        return self._summarize_rows(rows, report_progress)[0]

    def summarize_with_draws(
        self, rows: IntArray, report_progress: ProgressCallback
    ) -> tuple[RecordEstimates, FloatArray]:
        """Return the estimates for `rows` of the batch, and the posterior draws (record, draw, field) behind them."""
        estimates, sampled, sampled_draws = self._summarize_rows(rows, report_progress)
        draw_count = self.settings.chain_count * self.settings.draws_per_chain * DRAWS_PER_CALL
        draws = np.repeat(self.specification.data.grid_values[rows, None], draw_count, 1)
        draws[sampled] = sampled_draws
        return estimates, draws


def concatenate_estimates(chunks: list[RecordEstimates], offsets: FloatArray) -> RecordEstimates:
    """Return the estimates of all `chunks`, minus the `offsets` that were added to each field for the model."""
    *by_row, traces, variances, total_traces = zip(*chunks, strict=True)
    estimates = RecordEstimates._make([*map(np.concatenate, by_row), sum(traces), sum(variances), sum(total_traces)])
    cells = estimates.cells
    for values in (
        *(cells[name] for name in ("edited", "lower", "upper", "median", "minimum", "maximum")),
        estimates.imputed.T,
    ):
        values -= offsets[cells["field"]]
    estimates.records["suspect_value"] -= offsets[estimates.records["suspect"]]
    return estimates
