"""Sandbox tasks for estimation, pooling and regression."""

from typing import Any

import editrules
from workers.tasks.task_context import DATA, INPUTS, RESULTS, TaskContext


def run_estimate(task: TaskContext) -> dict[str, Any]:
    previous = INPUTS.with_name("previous")
    return editrules.estimate(INPUTS, previous=previous if previous.exists() else None, **task.options).as_json()


def run_pool(task: TaskContext) -> dict[str, Any]:
    return editrules.pool(DATA, **task.options).as_json()


def run_regression(task: TaskContext) -> dict[str, Any]:
    editrules.regress(DATA, progress=task.report_progress, **task.options).write(RESULTS)
    return {}
