"""Sandbox tasks that analyse rules, alone or against an upload."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import editrules
from editrules.errors import InputError
from editrules.rules.analysis.report import Report
from editrules.rules.errors import RuleError
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells, read_table
from workers.tasks.task_context import DATA, TaskContext

SAMPLE_CELLS = 250_000  # Checking rules on this many cells takes about a second.


def _build_report(task: TaskContext, data: object) -> dict[str, Any]:
    try:
        report = editrules.check(task.read_rules(), data, previous=task.get_side_tables()["previous"], **task.options)
    except RuleError as error:
        report = Report(errors=error.problems)
    return report.model_dump(mode="json")


def check_rules(task: TaskContext) -> dict[str, Any]:
    return _build_report(task, DATA if DATA.exists() else None)


def sample_upload(task: TaskContext) -> dict[str, Any]:
    """Read an upload once, and save a random sample small enough for interactive rule checks.

    The column names are returned even if the ids are invalid, so that the user can choose another id column.
    """
    path, options = Path(task.options.pop("data")), TableOptions(**task.options)
    cells = read_cells(path, options)
    shape = {"records": cells.frame.height, "columns": cells.frame.columns, "notes": cells.warnings}
    try:
        table = read_table(cells, options)
    except InputError as error:
        return shape | {"data_error": str(error)}
    sample, sample_size = table, max(SAMPLE_CELLS // table.frame.width, 100)
    if len(table) > sample_size:
        rows = np.sort(np.random.default_rng(1).choice(len(table), sample_size, replace=False))
        sample = table.select_and_replace(pl.Series(rows), pl.DataFrame(), ())
    Path("sample").write_bytes(pickle.dumps(sample))
    return shape | {"records": len(table), "notes": table.warnings}


def check_upload(task: TaskContext) -> dict[str, Any]:
    data = task.options.pop("data", None) or pickle.loads(Path(task.options.pop("sample"), "sample").read_bytes())
    return _build_report(task, data)
