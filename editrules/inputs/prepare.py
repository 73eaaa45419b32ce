"""Reading and validation of all of a run's inputs, before sampling starts."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.inputs.absurd_cells import screen_absurd_cells
from editrules.inputs.cell_flags import CellFlags, read_cell_flags
from editrules.inputs.column_types import compute_offset
from editrules.inputs.correction_rules import apply_prior_changes
from editrules.inputs.dependency_detection import detect_dependencies, index_dependencies
from editrules.inputs.history import (
    NONRESPONSE_COLUMN,
    JoinedPeriod,
    build_batch_history,
    describe_absent_fields,
    join_periods,
    list_context_fields,
    read_history,
)
from editrules.inputs.kept_cells import find_cells_unlinked_to_failures, find_confirmed_cells
from editrules.inputs.known_totals import read_known_totals
from editrules.inputs.model_encoding import clamp_unknown_levels, compute_type_offsets, encode_system, encode_values
from editrules.inputs.pattern_options import read_pattern_settings
from editrules.inputs.predictor_selection import PredictorSelection, build_predictors, select_predictors
from editrules.inputs.prepared_batch import PreparedBatch, get_field_indices
from editrules.inputs.review_decisions import REASON as REVIEW_REASON
from editrules.inputs.review_decisions import read_decisions
from editrules.inputs.systematic_failures import reject_systematic_failures
from editrules.inputs.undeclared_routing import Subgroup, find_kept_blanks
from editrules.model.patterns.discovery import PatternSettings
from editrules.model.specification import ModelData
from editrules.options import Options
from editrules.persistence.artifact import ModelArtifact
from editrules.persistence.field_layout import StoredLayout
from editrules.rules.applicability import find_split_sections
from editrules.rules.batch import Batch, bind_rules
from editrules.rules.check import FAIL
from editrules.rules.codes import MAX_CATEGORY_COUNT
from editrules.rules.groups.feasibility import require_feasible_groups
from editrules.rules.history_columns import attach_history_columns
from editrules.rules.load import load_rules
from editrules.rules.lp import require_feasible
from editrules.rules.routing_conflicts import require_consistent_routing
from editrules.rules.ruleset import RuleSet
from editrules.rules.sections import find_skipped
from editrules.rules.system import Field
from editrules.rules.table_alignment import align_table
from editrules.rules.type_inference import infer_column_type
from editrules.tables.read import read_table
from editrules.tables.table import Table
from editrules.tables.write import check_sheet_row_limit

MAX_EDITED_FIELDS = 500
_MIN_DATES_FOR_PERIOD_CHECK = 5  # fewer late dates may all be errors
_MIN_RECORDS_FOR_OUTLIER_EDITS = 30  # with fewer, being an outlier is no reason to change a value
# Names of the result's own columns.
_RESERVED_ID_NAMES = {
    "edited",
    "field",
    "imputation",
    "change_effect",
    "largest_change",
    "lower",
    "probability",
    "reason",
    "remaining",
    "reported",
    "score",
    "upper",
}


def _read_weights(table: Table, column: str | None) -> FloatArray:
    if column is None:
        return np.ones(len(table))
    weights = table.get_numbers(column).to_floats()
    if len(invalid_rows := np.flatnonzero(~(weights >= 0))):
        location = table.format_location(invalid_rows[0], table.require_column(column))
        raise InputError(f"The weight at {location} is missing or negative.")
    return weights


def _bind_batch(data: Table, ruleset: RuleSet, options: Options) -> tuple[Batch, list[str], tuple[str, ...]]:
    """Return the batch, its impute-only fields, and warnings. Without rules, every column is a field."""
    constrained_columns = {data.find_column(name) for name in ruleset.fields}
    auxiliary_columns = {
        data.id_name,
        *(data.require_column(name) for name in [*options.by, *(options.predictors or [])]),
        options.household and data.require_column(options.household),
    }
    requested_columns = [data.require_column(name) for name in options.impute]
    if not ruleset.rules and not requested_columns:
        requested_columns = [
            name for name in data.frame.columns if name not in auxiliary_columns and data.get_categories(name).count()
        ]
    declared_columns = set(map(data.require_column, [*options.categorical, *options.decimals, *options.whole]))
    column_types = {
        name: infer_column_type(data, name) for name in requested_columns if name not in constrained_columns
    }
    text_columns = [
        name for name, column_type in column_types.items() if column_type == "text" and name not in declared_columns
    ]
    if options.impute and text_columns:
        raise InputError(
            f"Column '{text_columns[0]}' looks like an identifier or free text. To impute it, list it in 'categorical'."
        )
    batch = bind_rules(data, ruleset, options, set(requested_columns).difference(text_columns))
    notes = (
        f"Column '{name}' looks like free text, so its blanks stay."
        for name in text_columns
        if data.get_categories(name).has_nulls()
    )
    no_rules_notes = [] if ruleset.rules else ["No rules were given, so blanks were filled and nothing was checked."]
    return batch, [name for name in column_types if name not in text_columns], (*no_rules_notes, *notes)


def _reject_reserved_names(batch: Batch) -> None:
    table, fields = batch.table, batch.system.fields
    conflicts = {"edit_status"} & {*table.frame.columns} | {"imputation"} & {field.name for field in fields}
    if conflicts := conflicts | {table.id_name} & _RESERVED_ID_NAMES:
        raise InputError(f"The data have a column '{min(conflicts)}', a name that the result needs. Rename it.")


def _validate_fields(fields: Sequence[Field]) -> None:
    if not fields:
        raise InputError("There is nothing to edit: no hard rule limits a column. To check records only, use 'check'.")
    if len(fields) > MAX_EDITED_FIELDS:
        raise InputError(
            f"There are {len(fields)} fields to edit, and the limit is {MAX_EDITED_FIELDS}. Edit them in parts."
        )
    for name, _, categories in fields:
        if categories is not None and not 0 < len(categories) <= MAX_CATEGORY_COUNT:
            raise InputError(
                f"Column '{name}' has {len(categories)} different codes. It needs from 1 to {MAX_CATEGORY_COUNT}."
            )


def _assemble_batch(
    batch: Batch,
    options: Options,
    cell_flags: CellFlags,
    impute_only_fields: list[str],
    offsets: FloatArray,
    model: ModelArtifact | None,
) -> PreparedBatch:
    """Return a prepared batch without predictors, warnings or side tables."""
    is_trusted = np.zeros(len(batch.system.fields), bool)
    is_trusted[get_field_indices(batch, [*options.trusted, *impute_only_fields], "trusted")] = True
    impute_only_indices = get_field_indices(batch, impute_only_fields, "impute")
    is_trusted[list_context_fields(batch)] = True
    locked = cell_flags.locked | is_trusted
    grid_values = np.where(cell_flags.wrong, np.nan, batch.units) if cell_flags.wrong.any() else batch.units
    training_mask = ~cell_flags.excluded
    if not model:
        grid_values, keeps_absurd = screen_absurd_cells(batch, grid_values, locked, options.passing)
        training_mask = training_mask & ~keeps_absurd if (training_mask & ~keeps_absurd).any() else training_mask
    if len(grid_values) < _MIN_RECORDS_FOR_OUTLIER_EDITS and options.passing != "edit" and not (model or batch.groups):
        locked |= find_cells_unlinked_to_failures(batch.system, grid_values)
    system, model_values = batch.system, grid_values
    if batch.groups:  # the group model works on the batch's own grid
        offsets = np.zeros_like(offsets)
    else:
        system = encode_system(batch.system, offsets)
        model_values = encode_values(
            batch.system, clamp_unknown_levels(batch.system, grid_values, impute_only_indices), offsets
        )
    model_data = ModelData(
        system=system,
        grid_values=model_values,
        failing=(
            (batch.grid_check_results if grid_values is batch.units else batch.check_hard_rules(grid_values)) == FAIL
        ).any(1)
        | find_split_sections(batch.system, grid_values),
        locked=locked,
        training_mask=training_mask,
        rate_priors=dict(zip(get_field_indices(batch, options.priors, "priors"), options.priors.values(), strict=True)),
        amount_fields=get_field_indices(batch, options.amounts, "amounts"),
        uniform_errors=options.error_model == "uniform",
        pattern_settings=PatternSettings() if model else read_pattern_settings(options, batch.system),
    )
    decisions = read_decisions(None, batch.table)
    weights, no_predictors = _read_weights(batch.table, options.weight), PredictorSelection((), (), {})
    return PreparedBatch(
        batch,
        options,
        batch.check_results,
        weights,
        cell_flags,
        (),
        no_predictors,
        model_data,
        offsets,
        (),
        is_trusted,
        decisions,
        find_kept_blanks(
            batch, cell_flags.locked, [Subgroup(**dict(entry)) for entry in model.header.subgroups] if model else None
        ),
        model,
    )


def _attach_predictors(prepared: PreparedBatch, predictors: PredictorSelection, notes: Iterable[str]) -> PreparedBatch:
    model, model_data = prepared.model, replace(prepared.model_data, predictors=predictors.used)
    dependencies = model.header.dependencies if model else ()
    if not model and not prepared.batch.groups:  # the group model has no dependent codes
        dependencies = detect_dependencies(model_data, predictors)
    model_data = replace(model_data, dependencies=index_dependencies(dependencies, model_data, predictors))
    prepared = replace(prepared, dependencies=dependencies)
    return replace(
        prepared, predictors=predictors, model_data=model_data, notes=(*notes, *prepared.kept_blanks.list_warnings())
    )


def attach_history(prepared: PreparedBatch, periods: tuple[JoinedPeriod, ...]) -> PreparedBatch:
    """Return `prepared` with its earlier `periods` in the model. Nonrespondents are left out of the fit."""
    batch, data, model = prepared.batch, prepared.model_data, prepared.model
    if not periods:
        has_history = model and not batch.groups and model.arrays["history"].any()
        notes = ["The model was fitted with earlier periods, and none was given. It does without, and is less sure."]
        return replace(prepared, notes=(*prepared.notes, *notes)) if has_history else prepared
    if NONRESPONSE_COLUMN in batch.table.frame:
        raise InputError(f"The data have a column '{NONRESPONSE_COLUMN}', a name that the result needs. Rename it.")
    if (training_mask := data.training_mask & ~prepared.is_nonrespondent).any():
        data = replace(data, training_mask=training_mask)
    if batch.groups and model:  # a group model reads the previous period as predictors
        return replace(prepared, periods=periods, model_data=data)
    earlier = read_history(batch, periods, prepared.offsets)
    history, notes = build_batch_history(batch, earlier, data, prepared.alignment if model else None)
    if history:
        notes += describe_absent_fields(batch, periods)
        if not batch.groups and prepared.options.passing != "edit":
            data = replace(data, locked=data.locked | find_confirmed_cells(data, history))
    elif model and not any(spec.is_previous_period for spec in model.predictor_specs):
        notes.append("The model has no use for the previous period's values.")
    return replace(
        prepared, periods=periods, model_data=replace(data, history=history), notes=(*prepared.notes, *notes)
    )


def _prepare_for_fit(
    data: Table, ruleset: RuleSet, periods: tuple[JoinedPeriod, ...], cells: object, options: Options
) -> PreparedBatch:
    batch, impute_only_fields, notes = _bind_batch(data, ruleset, options)
    _reject_reserved_names(batch)
    _validate_fields(batch.system.fields)
    if not batch.has_passing_record:
        require_feasible(batch.system)
    require_consistent_routing(batch)
    if batch.groups:
        require_feasible_groups(batch.groups, batch.grid_check_results)
    cell_flags = read_cell_flags(cells, batch)
    if cell_flags.excluded.all():
        raise InputError("Every record is excluded, so there is none to learn from.")
    offsets = np.zeros(len(batch.system.fields))
    for field in get_field_indices(batch, impute_only_fields, "impute"):
        offsets[field] = np.ceil(compute_offset(batch.units[~cell_flags.wrong[:, field], field]))
    for field, offset in compute_type_offsets(batch.system, batch.units, ~cell_flags.wrong).items():
        offsets[field] = offset
    prepared = _assemble_batch(batch, options, cell_flags, impute_only_fields, offsets, None)
    model_data = prepared.model_data
    # A record with a known error would show the screening its reported value.
    has_known_error = (np.isnan(model_data.grid_values) & ~np.isnan(batch.units)).any(1)
    is_passing = ~model_data.failing & model_data.training_mask & ~has_known_error
    previous = periods[0].predictor_source if periods else None
    return _attach_predictors(
        prepared, select_predictors(batch, is_passing, options.by, options.predictors, previous), notes
    )


def _require_dates_in_fitted_period(batch: Batch, offsets: FloatArray) -> None:
    """Refuse dates that mostly lie after a stored model's reference day, since it would impute earlier ones."""
    for index, field in enumerate(batch.system.fields):
        if batch.system.get_type(index).kind == "date" and not batch.groups:
            days = batch.units[:, index]
            days = days[~np.isnan(days) & ~find_skipped(field, days)]
            if len(days) >= _MIN_DATES_FOR_PERIOD_CHECK and np.median(days) + offsets[index] >= 0:
                raise InputError(
                    f"Most dates in '{field.name}' are later than all that the model was fitted on, so it would "
                    "impute dates of the earlier period. Fit a model on this period."
                )


def assemble_with_model(
    batch: Batch, model: ModelArtifact, options: Options, cell_flags: CellFlags, predictors: PredictorSelection
) -> PreparedBatch:
    """Return the prepared batch for a `batch` that is already on the grid of `model`."""
    _validate_fields(batch.system.fields)
    pairs = list(zip(batch.system.fields, model.header.fields, strict=True))
    offsets = np.array([stored.offset * 10.0 ** (field.decimals - stored.decimals) for field, stored in pairs])
    _require_dates_in_fitted_period(batch, offsets)
    prepared = _assemble_batch(
        batch, options, cell_flags, [field.name for field, stored in pairs if stored.is_impute_only], offsets, model
    )
    notes = []
    if absent_names := ", ".join(f"'{name}'" for name in predictors.ignored):
        notes.append(
            f"The model was fitted with {absent_names}, which the data lack. It does without, and is less sure."
        )
    if options.method == "bayes" and not model.header.has_fitted_error_model:
        notes.append("The model comes from minimum change, so its rates and kinds of error are the usual ones.")
    return _attach_predictors(prepared, predictors, notes)


def _prepare_for_stored_model(
    data: Table,
    ruleset: RuleSet,
    periods: tuple[JoinedPeriod, ...],
    cells: object,
    options: Options,
    model: ModelArtifact,
) -> PreparedBatch:
    batch = Batch(data, ruleset, StoredLayout(data, ruleset, options, model.header.fields))
    _reject_reserved_names(batch)
    predictors = build_predictors(model.predictor_specs, data, periods[0].predictor_source if periods else None)
    prepared = assemble_with_model(batch, model, options, read_cell_flags(cells, batch), predictors)
    notes = not batch.groups and prepared.alignment.get_drift_warning(), *prepared.notes
    return replace(prepared, notes=tuple(note for note in notes if isinstance(note, str)))


def prepare_batch(
    table: object,
    rules: object,
    previous: object,
    cells: object,
    options: Options,
    model: ModelArtifact | None = None,
    totals: object = None,
) -> PreparedBatch:
    """Read and validate the arguments of `editrules.edit`. Raise `InputError` if any is invalid."""
    ruleset = model.resolve_rules(rules, options) if model else load_rules(rules, options)
    data = align_table(read_table(table, options), ruleset)
    check_sheet_row_limit(f"imputations.{options.format}", len(data) * options.imputations)
    data, decisions = apply_prior_changes(data, cells, options.corrections)
    periods = join_periods(previous, data, ruleset, options, may_be_all_births=model is not None)
    data = attach_history_columns(data, ruleset.fields, [period for period, _ in periods])
    if model:
        prepared = _prepare_for_stored_model(data, ruleset, periods, cells, options, model)
    else:
        prepared = _prepare_for_fit(data, ruleset, periods, cells, options)
    if REVIEW_REASON not in decisions["reason"]:  # A reviewed batch was accepted before, perhaps by an earlier version.
        reject_systematic_failures(prepared)
    prepared = attach_history(prepared, periods)
    if options.review_order == "change" and not prepared.model_data.history:
        raise InputError(
            "Option 'review_order': to rank by change, give the previous period as 'previous'. "
            "A stored model must have been fitted with history, on records without groups."
        )
    known_totals = read_known_totals(totals, prepared.batch, bool(options.weight))
    return replace(prepared, known_totals=known_totals, decisions=decisions)
