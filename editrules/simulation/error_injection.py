"""Injection of known errors and missing values into correct records."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.rules.applicability import find_skipped_cells
from editrules.rules.check import FAIL, check_clauses
from editrules.rules.field_text import format_values
from editrules.rules.system import ConstraintSystem, Field, FieldType
from editrules.simulation.error_generators import ERROR_KINDS, FieldStructure
from editrules.simulation.options import ErrorInjectionOptions, Kind
from editrules.tables.dates import MAX_DAY, MIN_DAY

NO_ERROR = -1
_ADDITIONAL_ERROR_PROBABILITY = 0.25  # after each error in a record
_MAX_SILENT_ATTEMPTS = 50  # errors are drawn for a record until one breaks no rule
_MAX_UNITS = 1e15  # an injected value must be an integer that float64 represents exactly


class InjectedErrors(NamedTuple):
    reported: FloatArray  # grid units, NaN where missing
    kinds: NDArray[np.int8]  # for each wrong cell, the ERROR_KINDS index of its last error; else NO_ERROR


def inject_errors(
    truth: FloatArray,
    system: ConstraintSystem,
    options: ErrorInjectionOptions,
    rng: Generator,
    excluded_fields: Sequence[int] = (),
    find_failing_members: Callable[[FloatArray], BoolArray] | None = None,
) -> InjectedErrors:
    """Return a copy of `truth` with errors and missing values, and the kind of each error. Some errors fail no rule.

    Parameters
    ----------
    truth : ndarray of shape (record_count, field_count)
        The true values in grid units.
    system : ConstraintSystem
        The fields and their rules.
    options : ErrorInjectionOptions
        The rates and kinds of error.
    rng : Generator
        The source of all randomness.
    excluded_fields : sequence of int
        The indices of fields that keep their true values.
    find_failing_members : callable, optional
        In a grouped batch: takes all records in grid units, and returns those that fail a rule of their group.
    """
    steps = np.array([_infer_reporting_step(truth[:, index], field) for index, field in enumerate(system.fields)])
    truth = truth / steps
    structure = FieldStructure(system, steps, rng)
    kind_probabilities = _compute_kind_probabilities(structure, options.kinds)
    reported = truth.copy()
    kinds = np.full(truth.shape, NO_ERROR, dtype=np.int8)

    is_skipped = find_skipped_cells(system, truth)
    date_fields = [index for index, field_type in enumerate(system.types) if field_type.date_format]

    def inject_into_rows(rows: IntArray, kind_indices: IntArray) -> None:
        for kind_index, kind in enumerate(ERROR_KINDS.values()):
            selected_rows = rows[kind_indices == kind_index]
            records = reported[selected_rows]
            kind.inject(records, structure, rng)
            records = np.where(np.abs(records) * steps < _MAX_UNITS, np.rint(records) + 0.0, reported[selected_rows])
            kinds[selected_rows] = np.where(
                np.abs(records - reported[selected_rows]) > 0, kind_index, kinds[selected_rows]
            )
            reported[selected_rows] = records

    def restore_excluded_fields() -> None:
        reported[:, list(excluded_fields)] = truth[:, list(excluded_fields)]
        reported[is_skipped] = truth[is_skipped]
        reported[:, date_fields] = reported[:, date_fields].clip(MIN_DAY, MAX_DAY)

    rows, clean_rows = np.split(rng.permutation(len(truth)), [max(1, round(options.error_rate * len(truth)))])
    while len(rows):
        inject_into_rows(rows, rng.choice(len(ERROR_KINDS), len(rows), p=kind_probabilities))
        rows = rows[rng.random(len(rows)) < _ADDITIONAL_ERROR_PROBABILITY]

    rows = clean_rows[: round(options.silent_rate * len(truth))]
    for _ in range(_MAX_SILENT_ATTEMPTS if len(rows) else 0):
        inject_into_rows(rows, rng.choice(len(ERROR_KINDS), len(rows), p=kind_probabilities))
        restore_excluded_fields()
        is_detected = (check_clauses(system, reported[rows] * steps) == FAIL).any(1)
        if find_failing_members:
            is_detected |= find_failing_members(reported * steps)[rows]
        rows = rows[is_detected | ~(np.abs(reported[rows] - truth[rows]) > 0).any(1)]
        reported[rows] = truth[rows]

    is_missing = rng.random(truth.shape) < options.blank_rate
    if options.section_blank_rate:
        rows = np.flatnonzero(rng.random(len(truth)) < options.section_blank_rate)
        is_missing[rows] |= _draw_sections(structure, len(rows), rng)
    if options.record_blank_rate:
        is_missing[rng.random(len(truth)) < options.record_blank_rate] = True
    if options.giants:
        rows = find_largest_records(truth, structure.is_numeric, options.giants)
        reported[rows], is_missing[rows] = truth[rows], False
        has_error = (rng.random(len(rows)) < 0.5) & bool(structure.balances)
        inject_into_rows(rows[has_error], np.full(has_error.sum(), list(ERROR_KINDS).index("rounding")))
        is_missing[rows[~has_error]] = _draw_sections(structure, int((~has_error).sum()), rng)
    reported[is_missing] = np.nan
    restore_excluded_fields()
    kinds[np.isnan(reported) | (reported == truth)] = NO_ERROR
    return InjectedErrors(reported * steps, kinds)


def find_largest_records(values: FloatArray, is_numeric: BoolArray, count: int) -> IntArray:
    """Return the `count` rows of `values` with the largest summed fractions of the numeric fields' totals."""
    magnitudes = np.nan_to_num(np.abs(values[:, is_numeric]))
    return np.argsort(-(magnitudes / np.maximum(magnitudes.sum(0), 1)).sum(1), kind="stable")[:count]


def _draw_sections(structure: FieldStructure, record_count: int, rng: Generator) -> BoolArray:
    """Return a mask of one section in each record: the terms of a balance, or else a third of the adjacent fields."""
    fields = np.arange(len(structure.is_numeric))
    sections = [balance.fields for balance in structure.balances] or np.array_split(fields, min(3, len(fields)))
    return np.array([np.isin(fields, section) for section in sections])[rng.integers(len(sections), size=record_count)]


def _infer_reporting_step(units: FloatArray, field: Field) -> float:
    """Return the precision of the reported values in grid units. The rules may have made the grid finer."""
    steps = (10.0**decimals for decimals in range(field.decimals, -1, -1))
    return next((step for step in steps if not (units % step > 0).any()), 1.0)


def _compute_kind_probabilities(structure: FieldStructure, requested_kinds: list[Kind]) -> FloatArray:
    for name in requested_kinds:
        if not ERROR_KINDS[name].is_applicable(structure):
            raise InputError(f"Errors of the kind '{name}' ({ERROR_KINDS[name].label}) cannot occur under these rules.")
    weights = [
        requested_kinds.count(name) if requested_kinds else kind.weight * kind.is_applicable(structure)
        for name, kind in ERROR_KINDS.items()
    ]
    if not any(weights):
        raise InputError("The rules name no field that could hold an error.")
    return np.asarray(np.divide(weights, sum(weights)))


def format_records(units: FloatArray, fields: tuple[Field, ...], types: Sequence[FieldType] = ()) -> pl.DataFrame:
    """Return the grid values `units`, of shape (record_count, len(fields)), as a table of text."""
    columns = zip(fields, types or [FieldType()] * len(fields), units.T, strict=True)
    return pl.DataFrame({field.name: format_values(field, field_type, column) for field, field_type, column in columns})
