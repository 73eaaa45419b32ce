"""Evaluation on the user's data: inject known errors into passing records, edit them, and score the result."""

from typing import Any

import numpy as np
import polars as pl

from editrules.api.editing import edit
from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.inputs.history import list_context_fields
from editrules.inputs.prepared_batch import get_field_indices
from editrules.options import Options, validate_options
from editrules.parallel import StageProgressCallback
from editrules.rules.applicability import mark_skipped_blanks
from editrules.rules.batch import Batch, bind_rules
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.completion import find_incompletable_rows
from editrules.rules.field_text import read_units
from editrules.rules.history_columns import attach_history_columns
from editrules.rules.load import load_rules
from editrules.rules.system import ConstraintSystem
from editrules.rules.table_alignment import align_table
from editrules.simulation.error_injection import format_records, inject_errors
from editrules.simulation.evaluation_result import Evaluation
from editrules.simulation.metrics import EvaluationData, compute_score, score_totals
from editrules.simulation.options import ErrorInjectionOptions
from editrules.tables.options import TableOptions
from editrules.tables.periods import read_periods
from editrules.tables.read import read_table
from editrules.tables.table import Table

_MIN_RECORD_COUNT = 10


def evaluate(
    table: object,
    rules: object,
    *,
    previous: object = None,
    progress: StageProgressCallback | None = None,
    **options: Any,
) -> Evaluation:
    """Measure how well editing finds and corrects errors that are injected into the passing records of `table`.

    Parameters
    ----------
    table, rules, previous, progress
        As for `editrules.edit`.
    **options
        The options of `editrules.edit`, and those of `ErrorInjectionOptions`.

    Returns
    -------
    Evaluation
        The metrics, which `describe` formats as text.

    Raises
    ------
    InputError
        If an input or option is invalid, or fewer than 10 records pass the rules.
    """
    injection_options = validate_options(
        ErrorInjectionOptions,
        {name: options.pop(name) for name in ErrorInjectionOptions.model_fields if name in options},
    )
    edit_options = validate_options(Options, options)
    ruleset, periods = load_rules(rules, edit_options), read_periods(previous, edit_options)
    data_table = attach_history_columns(align_table(read_table(table, edit_options), ruleset), ruleset.fields, periods)
    batch = bind_rules(data_table, ruleset, edit_options, edit_options.impute)
    fields = batch.system.fields
    passing_rows = np.flatnonzero(~_find_failing_records(batch))
    if len(passing_rows) < _MIN_RECORD_COUNT:
        raise InputError(
            f"An evaluation needs {_MIN_RECORD_COUNT} records that break no rule; there are {len(passing_rows)}."
        )
    truth = batch.units[passing_rows]

    imputed_only_fields = [name for name in edit_options.impute if name not in batch.ruleset.fields]
    excluded_fields = get_field_indices(batch, edit_options.trusted, "trusted") + get_field_indices(
        batch, imputed_only_fields, "impute"
    )
    excluded_fields += list_context_fields(batch)

    def find_failing_members(units: FloatArray) -> BoolArray:
        return np.asarray((batch.check_hard_rules(units, passing_rows) == FAIL).any(1))

    rng = np.random.default_rng(edit_options.seed).spawn(1)[0]
    injected = inject_errors(
        truth, batch.system, injection_options, rng, excluded_fields, find_failing_members if batch.groups else None
    )
    numeric_names = [field.name for index, field in enumerate(fields) if batch.system.is_written_as_number(index)]
    perturbed_table = batch.table.select_and_replace(
        pl.Series(passing_rows), format_records(injected.reported, fields, batch.system.types), numeric_names
    )
    result = edit(perturbed_table, batch.ruleset, previous=previous, progress=progress, **options)

    names = [field.name for field in fields]
    skip_codes = {name: batch.system.get_type(index).skip_code for index, name in enumerate(names)}
    skip_options = TableOptions(not_applicable=[f"{name}={code}" for name, code in skip_codes.items() if code])
    data = EvaluationData(
        truth=truth,
        reported=_read_units(
            perturbed_table, batch.system
        ),  # read back, since a placeholder may be one of the user's missing codes
        edited=_read_units(read_table(result.edited.select(names), skip_options), batch.system),
        probabilities=result.error_probabilities.select(names).to_numpy(),
        kinds=injected.kinds,
        failing=_find_failing_records(bind_rules(perturbed_table, batch.ruleset, edit_options)),
        weights=perturbed_table.get_numbers(edit_options.weight).to_floats()
        if edit_options.weight
        else np.ones(len(passing_rows)),
    )
    imputations = (
        _read_units(read_table(frame.select(names), skip_options), batch.system)
        for frame in result.imputations.iter_slices(len(truth))
    )
    totals = score_totals(data, imputations, fields)
    return Evaluation(
        records=len(batch.table),
        sound_records=len(passing_rows),
        failing_records=int(data.failing.sum()),
        unresolved_records=result.unresolved,
        seed=edit_options.seed,
        damage=injection_options,
        score=compute_score(data, fields).model_copy(update={"totals": totals}),
        warnings=result.summary["warnings"],
    )


def _find_failing_records(batch: Batch) -> BoolArray:
    """Return a mask of the records that fail a rule, or that no imputation of their missing values can make pass."""
    worst_results = batch.check_hard_rules().min(axis=1, initial=PASS)
    is_failing = np.asarray(worst_results == FAIL)
    is_failing[find_incompletable_rows(batch.system, batch.units, np.flatnonzero(worst_results == UNDECIDED))] = True
    return batch.extend_to_groups(is_failing)


def _read_units(table: Table, system: ConstraintSystem) -> FloatArray:
    units = np.column_stack(
        [read_units(table, field, system.get_type(index)) for index, field in enumerate(system.fields)]
    )
    mark_skipped_blanks(system.sections, system.fields, system.types, units)
    return units
