"""Scoring of records by the batch algorithm, with a cache of all that depends only on the model and the grid."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import TypeGuard

import numpy as np
from cachetools import LRUCache

from editrules.errors import InputError
from editrules.inputs.cell_flags import read_cell_flags
from editrules.inputs.correction_rules import compute_corrections
from editrules.inputs.history import JoinedPeriod
from editrules.inputs.predictor_selection import PredictorSelection, build_predictors
from editrules.inputs.prepare import assemble_with_model, attach_history
from editrules.inputs.prepared_batch import PreparedBatch, get_field_indices
from editrules.model.directions import is_tree
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelSpecification
from editrules.options import Options
from editrules.persistence.artifact import ModelArtifact
from editrules.persistence.field_layout import StoredLayout
from editrules.results.edited_batch import EditedBatch
from editrules.rules.batch import Batch
from editrules.rules.table_alignment import align_table
from editrules.sampler.posterior_summary import PosteriorSummarizer, concatenate_estimates
from editrules.sampler.record_initialization import RecordInitializer
from editrules.sampler.settings import SamplerSettings
from editrules.scoring.corrections import apply_to_columns, list_locked_cells
from editrules.scoring.explain import explain_records
from editrules.scoring.record_history import read_history_columns, read_record_history
from editrules.scoring.schemas import MAX_SCORED_RECORDS, ScoreOptions, Scores
from editrules.scoring.small_table import Columns, SmallTable, convert_cells_to_records, convert_records_to_columns
from editrules.tables.frames import convert_to_text
from editrules.tables.read import read_cells
from editrules.tables.table import Table, normalize_name

_SPECIFICATION_CACHE_SIZE = 4

LockedFields = Sequence[str] | Sequence[Sequence[str]]


@dataclass(frozen=True)
class _CachedSpecification:
    """The model, aligned to one grid and one set of predictors."""

    specification: ModelSpecification
    posterior: PosteriorDraws
    initializer: RecordInitializer
    depends_on_missing_pattern: bool  # the update directions must be rebuilt if a value is missing


def _is_name_collection(value: object) -> TypeGuard[Collection[str]]:
    return isinstance(value, Collection) and not isinstance(value, str) and all(isinstance(name, str) for name in value)


def _broadcast_locked_fields(locked: object, record_count: int) -> Sequence[Collection[str]]:
    locked = [locked] if isinstance(locked, str) else [] if locked is None else locked
    if _is_name_collection(locked):
        return [locked] * record_count
    if isinstance(locked, Sequence) and len(locked) == record_count and all(map(_is_name_collection, locked)):
        return locked
    raise InputError("'locked' must be a list of fields, or one such list for each record.")


class Scorer:
    """Scores records with one model. Thread-safe."""

    def __init__(self, model: ModelArtifact) -> None:
        self._model, self._options = model, model.resolve_options({})
        self._specifications: LRUCache[object, _CachedSpecification] = LRUCache(_SPECIFICATION_CACHE_SIZE)
        self._lock = Lock()
        self._id_column = next(
            (name for name in model.header.columns if normalize_name(name) == normalize_name(self._options.id or "id")),
            None,
        )

    @cached_property
    def _default_binding(self) -> tuple[StoredLayout, Batch]:
        model, table = self._model, self._model.build_placeholder_table(self._options)
        layout = StoredLayout(table, model.rules, self._options, model.header.fields)
        return layout, Batch(table, model.rules, layout)

    def _build_table(self, given_columns: Columns, record_count: int, options: Options) -> tuple[SmallTable, list[str]]:
        """Return a table with all of the model's columns, and the records' ids, which may be absent or repeated."""
        columns: Columns = {
            name: given_columns.get(name) or [None] * record_count for name in self._model.header.columns
        }
        given_ids = given_columns.get(self._id_column or "", [None] * record_count)
        ids = [
            convert_to_text(position if record_id is None else record_id)
            for position, record_id in enumerate(given_ids, 1)
        ]
        if self._id_column:
            are_ids_unique = len({record_id.strip() for record_id in ids} - {""}) == record_count
            columns[self._id_column] = list(ids if are_ids_unique else range(1, record_count + 1))
        for name in columns if options.household else ():
            if normalize_name(name) == normalize_name(str(options.household)) and name not in given_columns:
                columns[name] = [1] * record_count  # without a group id, the records are one group
        return SmallTable(columns, options), ids

    def _bind_batch(self, table: SmallTable, options: Options) -> Batch:
        model, (layout, default_batch) = self._model, self._default_binding
        for (name, decimals, categories), field_type in zip(
            default_batch.grid.fields, default_batch.grid.types, strict=True
        ):
            if field_type.date_format:
                continue
            if categories is None and table.is_numeric(name) and table.get_numbers(name).decimals <= decimals:
                continue
            if categories is None or not table.has_only_categories(name, categories):
                return Batch(table, model.rules, StoredLayout(table, model.rules, options, model.header.fields))
        return Batch(table, model.rules, layout, default_batch)

    def _build_predictors(
        self, table: SmallTable, given_columns: Columns, periods: tuple[JoinedPeriod, ...]
    ) -> PredictorSelection:
        specs, source = self._model.predictor_specs, periods[0].predictor_source if periods else None
        absent_names = [
            entry.name
            for entry in specs
            if not entry.is_previous_period and not given_columns.keys() >= {*entry.columns}
        ]
        return build_predictors(specs, table, source, absent_names)

    def _get_specification(self, prepared: PreparedBatch, draw_count: int) -> _CachedSpecification:
        """Return the cached specification. It is built from no data, so no score depends on earlier ones."""
        model_data = prepared.model_data
        key = (
            model_data.system.fields,
            frozenset(prepared.batch.grid.rounded),
            tuple(predictor.name for predictor in model_data.predictors),
        )
        with self._lock:
            if not (cached := self._specifications.get(key)):
                predictors = tuple(
                    predictor._replace(values=np.zeros(len(predictor.values))) for predictor in model_data.predictors
                )
                specification = prepared.build_specification(
                    replace(
                        model_data,
                        grid_values=np.full(model_data.grid_values.shape, np.nan),
                        predictors=predictors,
                        history=None,
                    )
                )
                cached = _CachedSpecification(
                    specification,
                    prepared.align_stored_draws(specification, draw_count),
                    RecordInitializer(specification),
                    not is_tree(specification.basis),
                )
                self._specifications[key] = cached
        return cached

    def _align_codes(self, table: SmallTable, value_labels: Mapping[str, Mapping[str, str]]) -> Table | None:
        """Return `table` with its codes spelled as in the rules, or None if the model knows all of them already."""
        fields = self._default_binding[1].grid.fields
        if all(codes is None or table.has_only_categories(name, codes) for name, _, codes in fields):
            return None
        labels = {table.find_column(name) or name: labels for name, labels in value_labels.items()}
        return align_table(Table(replace(table.cells, value_labels=labels), table.options), self._model.rules)

    def _prepare_records(
        self, records: object, locked: LockedFields, previous: object, options: Options, match_codes: bool
    ) -> tuple[PreparedBatch, list[str]]:
        if isinstance(records, Mapping):
            records, previous = [records], [previous] if isinstance(previous, Mapping) else previous
        value_labels: Mapping[str, Mapping[str, str]] = {}
        if not isinstance(records, list | tuple):
            cells = read_cells(records, options)
            records, value_labels = convert_cells_to_records(cells, options), cells.value_labels
        if not 0 < len(records) <= MAX_SCORED_RECORDS:
            raise InputError(f"Scoring takes 1 to {MAX_SCORED_RECORDS} records. Edit more as a batch, with the model.")
        given_columns, unknown_names = convert_records_to_columns(records, self._model.header.columns)
        record_ids = given_columns.get(self._id_column or "")
        periods = read_record_history(previous, self._model, len(records), record_ids, options)
        given_columns |= read_history_columns(self._model, periods)
        table, ids = self._build_table(given_columns, len(records), options)
        aligned = self._align_codes(table, value_labels) if match_codes else None
        if aligned and aligned.warnings:
            respelled_names = [name for name in given_columns if not aligned.frame[name].equals(table.frame[name])]
            given_columns |= {name: aligned.frame[name].to_list() for name in respelled_names}
            table = self._build_table(given_columns, len(records), options)[0]
        locked_names, corrections = _broadcast_locked_fields(locked, len(records)), None
        if options.corrections:
            corrections = compute_corrections(options.corrections, table, list_locked_cells(locked_names, table))
            table = self._build_table(apply_to_columns(given_columns, corrections, table), len(records), options)[0]
        batch = self._bind_batch(table, options)
        cell_flags = read_cell_flags(None, batch)
        for row, names in zip(cell_flags.locked, locked_names, strict=True):
            row[get_field_indices(batch, names, "locked")] = True
        prepared = assemble_with_model(
            batch, self._model, options, cell_flags, self._build_predictors(table, given_columns, periods)
        )
        if not (present_fields := given_columns.keys() & prepared.field_names):
            raise InputError(f"The records have none of the model's fields, such as '{prepared.field_names[0]}'.")
        if unknown_names and len(present_fields) < len(prepared.field_names):
            absent_field = next(name for name in prepared.field_names if name not in present_fields)
            note = (
                f"The records lack '{absent_field}', which counts as blank, "
                f"and have '{unknown_names[0][:80]}', which is ignored."
            )
            prepared = replace(prepared, notes=(*prepared.notes, note))
        if aligned:
            prepared = replace(prepared, notes=(*prepared.notes, *aligned.warnings))
        prepared = attach_history(prepared, periods)
        return prepared if corrections is None else replace(prepared, decisions=corrections), ids

    def score_records(
        self, records: object, locked: LockedFields, previous: object, score_options: ScoreOptions
    ) -> Scores:
        """Implement `Model.score`."""
        options = self._options.model_copy(update=score_options.model_dump(exclude_unset=True, exclude={"match_codes"}))
        prepared, ids = self._prepare_records(records, locked, previous, options, score_options.match_codes)
        if prepared.batch.groups is not None:
            from editrules.scoring.group_scores import score_groups  # imported lazily, as few models have groups

            return score_groups(prepared, ids)
        settings = SamplerSettings(options.seed, options.chains, 1, options.effort)
        cached = self._get_specification(prepared, settings.draws_per_chain)
        needs_rebuild = cached.depends_on_missing_pattern and np.isnan(prepared.model_data.grid_values).any()
        specification = (
            prepared.build_specification(prepared.model_data)
            if needs_rebuild
            else replace(cached.specification, data=prepared.model_data)
        )
        summarizer = PosteriorSummarizer(
            specification,
            RecordInitializer(specification, cached.initializer),
            cached.posterior,
            settings,
            options.passing,
            prepared.verify_records,
            prepared.weights,
        )
        estimates, draws = summarizer.summarize_with_draws(np.arange(len(ids)), lambda fraction: None)
        edited_batch = EditedBatch(prepared, specification, concatenate_estimates([estimates], prepared.offsets))
        return Scores(
            records=explain_records(edited_batch, prepared.decode_values(draws), ids), warnings=list(prepared.notes)
        )
