"""The sampling of a grouped batch, divided into chains and partitions of whole groups. It mirrors `EditRun`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from editrules.array_types import IntArray
from editrules.errors import InputError
from editrules.groups.estimates import GroupSummarizer, restore_batch_order
from editrules.groups.fit import build_search_context, run_chain, select_training_groups
from editrules.groups.initialization import find_completable_groups
from editrules.groups.parameters import GroupChain
from editrules.groups.settings import GroupSettings
from editrules.groups.specification import GroupSpecification
from editrules.groups.stored_model import (
    GroupPosterior,
    build_fit_specification,
    build_posterior,
    build_stored_specification,
    load_posterior,
)
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.model.specification import ModelData
from editrules.parallel import ProgressCallback, TaskExecutor
from editrules.persistence.artifact import ModelArtifact
from editrules.pipeline.checkpoints import CheckpointStore
from editrules.pipeline.edit_run import compute_change_weights, compute_fingerprint
from editrules.pipeline.group_model_export import export_model, select_categories
from editrules.pipeline.group_totals import calibrate_edited_groups
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping
from editrules.rules.groups.minimum_change import locate_in_groups
from editrules.sampler.posterior_summary import RecordEstimates, concatenate_estimates

_CHUNK_CELLS, _MAX_PARTITION_COUNT, _MIN_PARTITION_RECORDS, _MIN_PARTITION_COUNT = 12_000, 128, 400, 8
_RELATIVE_FIT_COST = 0.7  # the time to fit on a record, relative to editing it


def _partition_groups(grouping: Grouping, field_count: int) -> list[list[IntArray]]:
    """Return each partition's chunks of group indices. They depend only on the group sizes and `field_count`."""
    record_count = len(grouping.rows)
    chunk_count = max(
        record_count * field_count // _CHUNK_CELLS, min(record_count // _MIN_PARTITION_RECORDS, _MIN_PARTITION_COUNT), 1
    )
    boundaries = np.searchsorted(grouping.offsets, np.arange(1, chunk_count) * record_count // chunk_count)
    chunks = [chunk for chunk in np.split(np.arange(len(grouping)), boundaries) if len(chunk)]
    partitions = np.array_split(np.arange(len(chunks)), min(len(chunks), _MAX_PARTITION_COUNT))
    return [[chunks[index] for index in indices] for indices in partitions]


class GroupRun:
    """One run over a prepared batch that has groups. The parameters and methods are those of `EditRun`."""

    def __init__(
        self,
        prepared: PreparedBatch,
        executor: TaskExecutor,
        checkpoint_directory: Path | None = None,
        save_all: bool = False,
    ) -> None:
        options, (record_count, field_count) = prepared.options, prepared.model_data.grid_values.shape
        assert prepared.batch.groups is not None
        self.prepared, self._checker = prepared, prepared.batch.groups
        grouping = self._checker.grouping
        failing_count = int(grouping.find_groups_with(prepared.model_data.failing).sum())
        self.settings = GroupSettings(
            options.seed, options.chains, options.imputations, options.effort, record_count, failing_count
        )
        is_eligible = (grouping.sizes <= MAX_GROUP_SIZE) & ~grouping.find_groups_with(
            ~prepared.model_data.training_mask
        )
        self._training_groups = select_training_groups(is_eligible, grouping.sizes, self.settings)
        if not prepared.model and not len(self._training_groups):
            raise InputError("Every group has an excluded record, so there is none to learn from.")
        self._training_rows = grouping.select_groups(self._training_groups)[0]
        self._categories = (
            {}
            if prepared.model
            else select_categories(prepared, self._training_rows, grouping.labels[self._training_rows])
        )
        self.specification = executor.run(
            lambda report_progress: self._build_specification(prepared.model_data),
            "editing" if prepared.model else "fitting",
            (0, 0),
        )
        if options.method == "minimum-change":
            self.specification = executor.run(self._apply_minimum_change, "locating", (0, 0))
        self.partitions = _partition_groups(grouping, field_count)
        fit_cost = 0 if prepared.model else _RELATIVE_FIT_COST * len(self._training_rows)
        self.fit_progress_fraction = fit_cost / (fit_cost + record_count)
        self.checkpoints = CheckpointStore(
            checkpoint_directory, compute_fingerprint(prepared) if checkpoint_directory else "", save_all
        )
        self._posterior: GroupPosterior | None = None

    def _build_specification(self, data: ModelData) -> GroupSpecification:
        if model := self.prepared.model:
            return build_stored_specification(data, self._checker, model)
        return build_fit_specification(data, self._checker, self._training_groups, self._categories)

    def _apply_minimum_change(self, report_progress: ProgressCallback) -> GroupSpecification:
        """Return the specification with the cells that Fellegi-Holt flags set to missing, and all others locked."""
        specification, data = self.specification, self.specification.data
        if model := self.prepared.model:
            context = specification.create_context(
                load_posterior(specification, model.header, model.arrays).draws[0][0]
            )
        else:
            context = build_search_context(specification, self._training_groups, self.settings.seed)
        pending = specification.is_editable & ~find_completable_groups(specification, context, self.settings.seed)
        flagged, is_solved = locate_in_groups(
            self._checker.system,
            np.flatnonzero(specification.structure.is_group_level).tolist(),
            specification.grouping,
            np.flatnonzero(pending),
            data.grid_values,
            compute_change_weights(self.prepared),
            report_progress,
        )
        is_failing = np.where(specification.is_editable[specification.grouping.labels], ~is_solved, data.failing)
        grid_values, locked = np.where(flagged, np.nan, data.grid_values), np.ones_like(data.locked)
        return replace(specification, data=replace(data, grid_values=grid_values, failing=is_failing, locked=locked))

    def run_chains(
        self, indices: Sequence[int], executor: TaskExecutor, progress_range: tuple[float, float]
    ) -> list[GroupChain]:
        def load_or_run_chain(index: int, report_progress: ProgressCallback) -> GroupChain:
            chain = self.checkpoints.load_checkpoint(f"chain-{index}", lambda arrays: GroupChain(**arrays))
            if chain is None:
                chain = run_chain(self.specification, self._training_groups, self.settings, index, report_progress)
                self.checkpoints.save_checkpoint(f"chain-{index}", GroupChain._asdict, chain)
            return chain

        return executor.map(load_or_run_chain, indices, "fitting", progress_range)

    def fit_model(self, executor: TaskExecutor, progress_range: tuple[float, float]) -> GroupPosterior:
        if self._posterior is None and (model := self.prepared.model):
            self._posterior = load_posterior(self.specification, model.header, model.arrays)
        elif self._posterior is None:
            chains = self.run_chains(range(self.settings.chain_count), executor, progress_range)
            self._posterior = build_posterior(self.specification, chains, len(self._training_rows))
        return self._posterior

    @cached_property
    def model(self) -> ModelArtifact:
        assert self._posterior is not None
        return self.prepared.model or export_model(self.prepared, self.specification, self._posterior, self._categories)

    def edit_partitions(
        self, indices: Sequence[int], executor: TaskExecutor, progress_range: tuple[float, float]
    ) -> list[RecordEstimates]:
        """Return the estimates of the partitions with these `indices`, with the records ordered by group."""
        models, edit_passing = (
            self.fit_model(executor, (0, progress_range[0])).draws,
            self.prepared.options.passing == "edit",
        )
        summarizer = GroupSummarizer(
            self.specification, models, self.settings, edit_passing, self.prepared.verify_records, self.prepared.weights
        )

        def edit_partition(index: int, report_progress: ProgressCallback) -> RecordEstimates:
            name = f"stretch-{index}"  # as in `EditRun`
            if saved := self.checkpoints.load_checkpoint(name, lambda arrays: RecordEstimates(**arrays)):
                return saved
            chunks, parts = self.partitions[index], list[RecordEstimates]()
            for groups in chunks:
                estimates, _ = summarizer.summarize_groups(
                    groups, lambda fraction: report_progress((len(parts) + fraction) / len(chunks))
                )
                parts.append(estimates)
            estimates = concatenate_estimates(parts, np.zeros_like(self.prepared.offsets))
            self.checkpoints.save_checkpoint(name, RecordEstimates._asdict, estimates)
            return estimates

        return executor.map(edit_partition, indices, "editing", progress_range)

    def estimate_records(self, executor: TaskExecutor) -> RecordEstimates:
        parts = self.edit_partitions(range(len(self.partitions)), executor, (self.fit_progress_fraction, 1))
        grouping = self.specification.grouping
        estimates = restore_batch_order(concatenate_estimates(parts, self.prepared.offsets), grouping)
        calibrate_edited_groups(self.prepared, grouping.labels, estimates)
        return estimates
