"""Sandbox tasks that reject, at submission, inputs that would make the job fail."""

from contextlib import suppress
from pathlib import Path

import polars as pl

import editrules
from editrules.errors import InputError
from editrules.inference.options import RegressOptions
from editrules.inference.regression_data import RegressionData
from editrules.options import Options
from editrules.rules.errors import RuleError
from editrules.rules.field_resolution import find_columns
from editrules.rules.history_columns import attach_missing_history
from editrules.tables.read import read_cells, read_table
from editrules.tables.table import Cells, Table
from workers.task_names import TaskName
from workers.tasks.editing import read_batch
from workers.tasks.task_context import DATA, INPUTS, TaskContext

# A larger batch is fully validated only by its job, to bound the response time of a submission.
MAX_VALIDATED_BYTES = 8 * 2**20
_HEAD_BYTES = 2**20


def _read_column_names(options: Options) -> list[str] | None:
    """Return the column names of a Parquet or delimited file without reading all of it, or None if that fails."""
    with DATA.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    with suppress(InputError, pl.exceptions.PolarsError):
        if head.startswith(b"PAR1"):
            return list(pl.read_parquet_schema(DATA))
        # Only a delimited file has all its column names at the start.
        if b"\0" not in head and not head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith((b"[", b"{")):
            Path("head").write_bytes(head[: head.rfind(b"\n") + 1])
            return read_cells(Path("head"), options).frame.columns
    return None


def _require_columns(task: TaskContext) -> None:
    options, rules = task.resolve_options(), task.read_rules()
    if DATA.exists() and (names := _read_column_names(options)):
        table = Table(Cells(pl.DataFrame(schema=dict.fromkeys(names, pl.String))), options)
        has_history = task.get_side_tables()["previous"] is not None
        find_columns(attach_missing_history(table, rules.fields) if has_history else table, rules)
        required_columns = [*options.trusted, *options.impute, *options.amounts, *options.priors, *options.change_costs]
        if task.model:
            task.model.resolve_rules(rules, options)
        else:
            required_columns += [*options.by, *(options.predictors or []), *options.categorical, *options.decimals]
        for name in filter(None, [options.weight, *required_columns]):
            table.require_column(name)


def _validate_batch(task: TaskContext, kind: TaskName) -> None:
    if DATA.exists() and sum(path.stat().st_size for path in INPUTS.iterdir()) <= MAX_VALIDATED_BYTES:
        read_batch(task, kind)
        return
    _require_columns(task)
    if task.model or not (rules := task.read_rules()).rules:
        return
    if (report := editrules.check(rules, **task.options)).errors:
        raise RuleError(report.errors)
    if report.feasible is False:
        raise InputError(f"The rules are infeasible: no record can pass all of {', '.join(report.conflict)}.")


def validate_edit(task: TaskContext) -> None:
    _validate_batch(task, TaskName.EDIT)


def validate_fit(task: TaskContext) -> None:
    _validate_batch(task, TaskName.FIT)


def validate_regression(task: TaskContext) -> None:
    if DATA.stat().st_size <= MAX_VALIDATED_BYTES:
        options = RegressOptions(**task.options)
        RegressionData(read_table(DATA, options), options)
