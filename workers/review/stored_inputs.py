"""The inputs of a stored job, as its run read them.

Versions before 0.3.0 kept rows of totals as records, read all text that is not Unicode as cp1252, and did not respell
categories. Decisions are stored by record number, so such a job must keep the records that its result has.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from editrules.errors import InputError
from editrules.inference.completed_datasets import read_result_table
from editrules.inputs.review_decisions import apply_decisions, read_decisions
from editrules.options import Options
from editrules.rules.table_alignment import align_table
from editrules.tables.periods import Period, read_periods, select_shared_options
from editrules.tables.read import read_cells, read_table
from editrules.tables.table import Cells, Table
from workers.review.result_index import MIGRATED_INPUTS_DIRECTORY, needs_input_migration
from workers.tasks.records_file import write_records
from workers.tasks.task_context import DATA, INPUTS, RESULTS, TaskContext

_MIGRATED_INPUTS = Path(MIGRATED_INPUTS_DIRECTORY)
_PREVIOUS = INPUTS / "previous"


def read_run_tables(task: TaskContext, options: Options, summary: dict[str, Any]) -> tuple[Table, tuple[Period, ...]]:
    """Return the batch, before any decision, and its earlier periods. Inputs that a rerun must replace are saved."""
    if not needs_input_migration(summary["version"]):
        return _read_batch(task, options), _read_periods(task, options)
    _MIGRATED_INPUTS.mkdir()
    side_tables = [] if options.encoding else [_PREVIOUS, INPUTS / "cells"]
    for path in filter(Path.exists, [*INPUTS.glob("rules*"), *side_tables]):
        _convert_to_utf8(path)
    return _read_or_restore_batch(task, options, summary), _read_or_restore_periods(task, options)


def _read_batch(task: TaskContext, options: Options) -> Table:
    return align_table(read_table(task.get_data_source(options), options), task.read_rules())


def _read_periods(task: TaskContext, options: Options) -> tuple[Period, ...]:
    return read_periods(task.get_side_tables()["previous"], options)


def _convert_to_utf8(path: Path) -> None:
    """Rewrite `path` if it is cp1252 text. UTF-16 and the binary formats contain NUL bytes."""
    content = path.read_bytes()
    if b"\0" not in content and content.decode(errors="ignore").encode() != content:
        path.write_bytes(content.decode("cp1252", "replace").encode())
        shutil.copy(path, _MIGRATED_INPUTS)


def _read_or_restore_batch(task: TaskContext, options: Options, summary: dict[str, Any]) -> Table:
    with suppress(InputError):
        table = _read_batch(task, options)
        decisions = read_decisions(task.get_side_tables()["cells"], table)
        if apply_decisions(table, decisions).digest == summary["input_hashes"]["data"]:
            return table
    shutil.copy(write_records(DATA, _restore_reported_cells(options, summary)), _MIGRATED_INPUTS)
    return read_table(task.get_data_source(options), options)


def _restore_reported_cells(options: Options, summary: dict[str, Any]) -> Cells:
    """Return the result's edited file with every change undone."""
    edited, changes, probabilities = (
        read_result_table(RESULTS / f"{name}.{options.format}").frame
        for name in ("edited", "changes", "error_probabilities")
    )
    rows = changes.to_series().replace_strict(probabilities.to_series(), range(len(edited)), return_dtype=pl.Int64)
    frame = edited.drop("edit_status").with_columns(
        edited[field].clone().scatter(part["row"], part["reported"])
        for (field,), part in changes.select("field", "reported", row=rows).group_by("field")
    )
    field_marks = {field["name"]: "point" for field in summary["fields"] if field["type"] == "numeric"}
    return Cells(frame, decimal_marks=summary.get("decimal_marks", {}) | field_marks)


def _read_or_restore_periods(task: TaskContext, options: Options) -> tuple[Period, ...]:
    """Such a job has at most one period. It is joined by id, so it may keep rows of totals that are now refused."""
    with suppress(InputError):
        return _read_periods(task, options)
    shared_options = select_shared_options(options)
    table = Table(read_cells(_PREVIOUS, shared_options), shared_options)
    marks = {name: "point" for name in table.frame.columns if name != table.id_name and table.get_decimal_mark(name)}
    frame = table.frame.with_columns(table.get_canonical_text(name).alias(name) for name in marks)
    shutil.copy(write_records(_PREVIOUS, Cells(frame, decimal_marks=marks)), _MIGRATED_INPUTS)
    return _read_periods(task, options)
