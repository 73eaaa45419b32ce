"""The sampling of a batch, divided into chains and record partitions that any thread or process can compute."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from editrules import __version__
from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import ErrorPattern, Pattern
from editrules.inputs.prepared_batch import PreparedBatch, get_field_indices
from editrules.kernels.runtime.cache import is_compiled
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelData
from editrules.parallel import ProgressCallback, TaskExecutor
from editrules.persistence.artifact import ModelArtifact
from editrules.pipeline.checkpoints import CheckpointStore
from editrules.pipeline.disclosure_control import apply_disclosure_control
from editrules.pipeline.draw_serialization import deserialize_draws, serialize_draws
from editrules.pipeline.edited_totals import calibrate_edited_file, set_edited_values
from editrules.pipeline.known_totals import KnownTotalAdjuster
from editrules.rules.applicability import find_differences, restore_skipped_values
from editrules.rules.minimum_change import locate
from editrules.sampler.chains import InitialState, combine_chains, initialize_fit, run_chain
from editrules.sampler.posterior_summary import PosteriorSummarizer, RecordEstimates, concatenate_estimates
from editrules.sampler.record_initialization import RecordInitializer
from editrules.sampler.settings import SamplerSettings, compute_large_batch_multiplier, compute_small_batch_multiplier
from editrules.sampler.warm_up import warm_up

_CHUNK_CELLS = 8_000  # a chunk's draws are all in memory at once
_PARTITION_CELLS, _PARTITION_COUNT_RANGE = 64_000, (24, 128)  # consecutive chunks, saved as one checkpoint
_IMPUTATION_EFFORT_FACTOR = 0.6  # after minimum change, the chains have no errors to localise
_RELATIVE_FIT_COST = 1.5  # the time to fit on a record, relative to editing it
_INITIALIZATION_PROGRESS_FRACTION = 0.05  # of the fit


def compile_kernels(executor: TaskExecutor) -> None:
    """Compile the kernels unless they are cached."""
    if not is_compiled():
        executor.run(lambda report_progress: warm_up(), "compiling", (0, 0))


def compute_change_weights(prepared: PreparedBatch) -> FloatArray:
    """Return the minimum-change weight of each cell, which is infinite if the cell is locked."""
    costs = np.ones(len(prepared.field_names))
    costs[get_field_indices(prepared.batch, prepared.options.change_costs, "change_costs")] = list(
        prepared.options.change_costs.values()
    )
    return np.where(prepared.model_data.locked, np.inf, costs)


def _apply_minimum_change(prepared: PreparedBatch, executor: TaskExecutor) -> ModelData:
    """Return the model data with the cells that Fellegi-Holt flags set to missing, and all others locked."""
    model_data, weights = prepared.model_data, compute_change_weights(prepared)
    localization = executor.run(
        lambda report_progress: locate(
            model_data.system,
            model_data.grid_values,
            weights,
            progress=lambda done, total: report_progress(done / total),
        ),
        "locating",
        (0, 0),
    )
    # To the solver, a skipped numeric cell is 0. So it flags no cell that only changes between the two.
    restore_skipped_values(model_data.system, localization.completed, np.zeros(len(model_data.system.fields)))
    is_relabelled = (
        find_differences(localization.completed, model_data.grid_values)
        & localization.solved[:, None]
        & ~model_data.locked
    )
    is_routed = np.isin(np.arange(len(model_data.system.fields)), model_data.system.routed_fields)
    grid_values = np.where(localization.flagged | (is_relabelled & is_routed), np.nan, model_data.grid_values)
    return replace(
        model_data, grid_values=grid_values, failing=~localization.solved, locked=np.ones_like(model_data.locked)
    )


def compute_fingerprint(prepared: PreparedBatch, patterns: Sequence[Pattern] = ()) -> str:
    """Return a hash of every input that affects the result, and of the fields of the learnt `patterns`.

    Another kind of machine could learn other patterns, and its draws would not fit this table of mechanisms.
    """
    digest = hashlib.sha256(f"{__version__}{prepared.batch.table.digest}{prepared.batch.system}".encode())
    digest.update(prepared.options.model_dump_json(exclude={"threads"}).encode())
    digest.update(prepared.model.digest.encode() if prepared.model else b"")
    digest.update((prepared.history_digest or "").encode())
    digest.update(str(prepared.batch.groups.system).encode() if prepared.batch.groups else b"")
    data = prepared.model_data  # its masks also depend on rules that the system lacks, such as !is.na(x)
    masks = data.failing, data.locked, data.training_mask
    for array in (*prepared.cell_flags, *masks, *(predictor.values for predictor in data.predictors)):
        digest.update(array.tobytes())
    digest.update(repr([row.field if isinstance(row, ErrorPattern) else row.fields for row in patterns]).encode())
    return digest.hexdigest()


def _partition_records(record_count: int, field_count: int) -> list[list[IntArray]]:
    """Return each partition's chunks of rows. They depend only on the shape, which fixes the order of summation."""
    chunk_count = min(max(record_count * field_count // _CHUNK_CELLS, 8), record_count // 100 + 1)
    partition_count = min(
        chunk_count, int(np.clip(record_count * field_count // _PARTITION_CELLS, *_PARTITION_COUNT_RANGE))
    )
    return [
        np.array_split(rows, round(chunk_count / partition_count))
        for rows in np.array_split(np.arange(record_count), partition_count)
    ]


class EditRun:
    """One run over a prepared batch. Finished chains and partitions are saved to, and reused from, checkpoints.

    Each `progress_range` is the interval of the overall progress fraction that a call covers.
    """

    def __init__(
        self,
        prepared: PreparedBatch,
        executor: TaskExecutor,
        checkpoint_directory: Path | None = None,
        save_all: bool = False,
    ) -> None:
        options, (record_count, field_count) = prepared.options, prepared.model_data.grid_values.shape
        model_data = (
            _apply_minimum_change(prepared, executor) if options.method == "minimum-change" else prepared.model_data
        )
        self.prepared = prepared
        self.specification = executor.run(
            lambda report_progress: prepared.build_specification(model_data),
            "editing" if prepared.model else "fitting",
            (0, 0),
        )
        effort = options.effort * (1 if options.method == "bayes" else _IMPUTATION_EFFORT_FACTOR)
        self.settings = SamplerSettings(
            options.seed,
            options.chains,
            options.imputations,
            effort,
            compute_small_batch_multiplier(record_count, field_count),
            compute_large_batch_multiplier(record_count),
        )
        self.partitions = _partition_records(record_count, field_count)
        fit_cost = (
            0
            if prepared.model
            else _RELATIVE_FIT_COST
            * self.settings.large_batch_multiplier
            * min(record_count, self.settings.max_fit_records)
        )
        self.fit_progress_fraction = fit_cost / (fit_cost + record_count)
        self.checkpoints = CheckpointStore(
            checkpoint_directory,
            compute_fingerprint(prepared, self.specification.profile.all_patterns) if checkpoint_directory else "",
            save_all,
        )
        self._initializer = RecordInitializer(self.specification)
        self._initial_state: InitialState | None = None
        self._posterior: PosteriorDraws | None = None

    def run_chains(
        self, indices: Sequence[int], executor: TaskExecutor, progress_range: tuple[float, float]
    ) -> list[PosteriorDraws]:
        """Return the draws of the chains with these `indices`."""
        deserialize = partial(deserialize_draws, structural_zeros=self.specification.prior.structural_zeros)
        saved_chains = {index: self.checkpoints.load_checkpoint(f"chain-{index}", deserialize) for index in indices}
        initialization_end = progress_range[0] + _INITIALIZATION_PROGRESS_FRACTION * (
            progress_range[1] - progress_range[0]
        )
        arguments = (self.specification, self._initializer, self.settings)
        if not all(saved_chains.values()) and self._initial_state is None:
            self._initial_state = executor.run(
                lambda report_progress: initialize_fit(*arguments, report_progress),
                "fitting",
                (progress_range[0], initialization_end),
            )

        def load_or_run_chain(index: int, report_progress: ProgressCallback) -> PosteriorDraws:
            if not (posterior := saved_chains[index]):
                assert self._initial_state is not None
                posterior = run_chain(*arguments, self._initial_state, index, report_progress)
                self.checkpoints.save_checkpoint(f"chain-{index}", serialize_draws, posterior)
            return posterior

        return executor.map(load_or_run_chain, indices, "fitting", (initialization_end, progress_range[1]))

    def fit_model(self, executor: TaskExecutor, progress_range: tuple[float, float]) -> PosteriorDraws:
        """Return the draws of all chains or of the stored model. They are computed once."""
        if self._posterior is None and self.prepared.model:
            self._posterior = executor.run(
                lambda report_progress: self.prepared.align_stored_draws(
                    self.specification, self.settings.draws_per_chain
                ),
                "editing",
                progress_range,
            )
        elif self._posterior is None:
            self._posterior = combine_chains(
                self.run_chains(range(self.settings.chain_count), executor, progress_range)
            )
            self._initial_state = None
        return self._posterior

    @cached_property
    def model(self) -> ModelArtifact:
        """The given model, or the fitted one after disclosure control. `fit_model` must have been called."""
        assert self._posterior is not None
        return self.prepared.model or ModelArtifact(
            *apply_disclosure_control(self.prepared, self.specification, self._posterior)
        )

    def edit_partitions(
        self, indices: Sequence[int], executor: TaskExecutor, progress_range: tuple[float, float]
    ) -> list[RecordEstimates]:
        """Return the record estimates of the partitions with these `indices`."""
        posterior = self.fit_model(executor, (0, progress_range[0]))
        summarizer = PosteriorSummarizer(
            self.specification,
            self._initializer,
            posterior,
            self.settings,
            self.prepared.options.passing,
            self.prepared.verify_records,
            self.prepared.weights,
        )

        def edit_partition(index: int, report_progress: ProgressCallback) -> RecordEstimates:
            name = f"stretch-{index}"  # the prefix is also the stored kind of the service's partition subtasks
            if saved := self.checkpoints.load_checkpoint(name, lambda arrays: RecordEstimates(**arrays)):
                return saved
            chunks, parts = self.partitions[index], list[RecordEstimates]()

            def report_chunk_progress(chunk_index: int, fraction: float) -> None:
                report_progress((chunk_index + fraction) / len(chunks))

            for chunk_index, rows in enumerate(chunks):
                parts.append(summarizer.summarize_records(rows, partial(report_chunk_progress, chunk_index)))
                # Merging after each chunk bounds the memory that the per-chunk sums take.
                parts = [concatenate_estimates(parts, np.zeros_like(self.prepared.offsets))]
            self.checkpoints.save_checkpoint(name, RecordEstimates._asdict, parts[0])
            return parts[0]

        return executor.map(edit_partition, indices, "editing", progress_range)

    def estimate_records(self, executor: TaskExecutor) -> RecordEstimates:
        """Return the estimates of all records, in the batch's order, with their totals calibrated."""
        estimates = concatenate_estimates(
            self.edit_partitions(range(len(self.partitions)), executor, (self.fit_progress_fraction, 1)),
            self.prepared.offsets,
        )
        arguments = self.prepared, self.specification, self.fit_model(executor, (1, 1)).draws[0][0], estimates
        if not (totals := self.prepared.known_totals):
            calibrate_edited_file(*arguments, executor)
            return estimates
        adjuster = KnownTotalAdjuster(*arguments, totals)

        def adjust_imputation(index: int, report_progress: ProgressCallback) -> None:
            values = estimates.imputed[:, index]
            values[:] = adjuster.adjust_data_set(values, f"imputation {index + 1}", report_progress)

        def adjust_edited_file(report_progress: ProgressCallback) -> FloatArray:
            return adjuster.adjust_data_set(estimates.cells["edited"], "the edited file", report_progress)

        # The edited file goes first only to refuse an unreachable total, with the range that the user can check.
        executor.run(adjust_edited_file, "summarising", (1, 1))
        executor.map(adjust_imputation, range(self.settings.imputation_count), "summarising", (1, 1))
        calibrate_edited_file(*arguments, executor)
        edited = executor.run(adjust_edited_file, "summarising", (1, 1))
        indices = np.flatnonzero(edited != estimates.cells["edited"])
        set_edited_values(estimates.cells, indices, edited[indices])
        estimates.cells["is_adjusted"][indices] = True
        return estimates
