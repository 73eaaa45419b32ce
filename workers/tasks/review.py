"""Sandbox tasks for review. All but `write_decisions` run in the directory of a result index."""

import shutil
from pathlib import Path

import polars as pl

from editrules.tables.write import write_table
from workers.review import cell_flags, index_search, nearest_feasible
from workers.review.decisions import RevisionHistory
from workers.review.queries import Query
from workers.review.result_index import MIGRATED_INPUTS_DIRECTORY
from workers.review.revision_store import HISTORY_FILE
from workers.tasks.task_context import TaskContext


def search_result_index(task: TaskContext) -> object:
    options = task.options
    return index_search.search_records(Query(**options["query"]), options["reviewed"], options["positions"])


def compute_review_progress(task: TaskContext) -> object:
    return index_search.compute_progress(**task.options).model_dump()


def repair_record(task: TaskContext) -> object:
    return nearest_feasible.find_nearest_feasible_record(**task.options)


def find_group_conflict(task: TaskContext) -> object:
    return nearest_feasible.find_group_conflict(**task.options)


def write_rerun_cells(task: TaskContext) -> None:
    """Write the `cells` input of a rerun from the revision history among its inputs, and add any migrated inputs."""
    inputs = Path(task.options["inputs"])
    for path in Path(MIGRATED_INPUTS_DIRECTORY).glob("*"):
        shutil.copyfile(path, inputs / path.name)
    history = RevisionHistory.model_validate_json((inputs / HISTORY_FILE).read_bytes())
    cell_flags.write_rerun_cell_flags(history, task.options["id"], inputs / "cells")


def write_decisions(task: TaskContext) -> None:
    schema = dict.fromkeys(task.options["columns"], pl.String)
    write_table(pl.DataFrame(task.options["rows"], schema, orient="row"), "decisions.csv")
