"""Sandbox tasks for edit and fit jobs, run whole or as subtasks."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import editrules
from editrules.api.editing import finish_run, require_fittable
from editrules.api.model import Model
from editrules.api.result import Result
from editrules.inputs.prepare import prepare_batch
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.options import MODEL_FILE
from editrules.parallel import create_executor
from editrules.pipeline.runs import Run, create_run
from workers.task_names import LABELS_FILE, TaskName
from workers.tasks.task_context import CHECKPOINT, DATA, RESULTS, TaskContext


@dataclass(frozen=True)
class _CachedRun:
    run: Run
    read_seconds: float
    start_time: float  # time.perf_counter() when the batch had been read


_cached_runs: dict[Path, _CachedRun] = {}  # at most one split job, keyed by its working directory


def _write_output(output: Result | Model) -> dict[str, Any]:
    """Write `output` to RESULTS, and return the job's outcome."""
    if isinstance(output, Result):
        output.labels = json.loads(Path(LABELS_FILE).read_bytes()) if Path(LABELS_FILE).exists() else {}
        output.write(RESULTS)
        return {"unresolved": output.unresolved}
    RESULTS.mkdir()
    output.save(RESULTS / MODEL_FILE)
    return {"summary": output.summary}


def read_batch(task: TaskContext, kind: str) -> PreparedBatch:
    """Read and validate the inputs of a job of the given `kind`."""
    options = task.resolve_options()
    batch = prepare_batch(
        task.get_data_source(options),
        task.read_rules(),
        options=options,
        model=task.model,
        **task.get_side_tables(),
    )
    if kind == TaskName.FIT:
        require_fittable(batch)
    return batch


def run_edit(task: TaskContext) -> dict[str, Any]:
    arguments: dict[str, Any] = (
        task.get_side_tables() | task.options | {"progress": task.report_progress, "model": task.model}
    )
    source = task.get_data_source(task.resolve_options())
    return _write_output(editrules.edit(source, task.read_rules(), checkpoint=CHECKPOINT, **arguments))


def run_fit(task: TaskContext) -> dict[str, Any]:
    arguments = task.get_side_tables() | task.options | {"progress": task.report_progress}
    return _write_output(editrules.fit(DATA, task.read_rules(), checkpoint=CHECKPOINT, **arguments))


def _get_cached_run(task: TaskContext) -> _CachedRun:
    if Path.cwd() not in _cached_runs:
        _cached_runs.clear()
        read_start, job_task = time.perf_counter(), TaskContext(task.options["options"], task.report_progress)
        with create_executor(1, task.report_progress) as executor:
            batch = executor.run(lambda report_progress: read_batch(job_task, task.options["kind"]), "reading", (0, 0))
            read_end = time.perf_counter()
            _cached_runs[Path.cwd()] = _CachedRun(
                create_run(batch, executor, CHECKPOINT, save_all=True), read_end - read_start, read_end
            )
    return _cached_runs[Path.cwd()]


def plan_subtasks(task: TaskContext) -> tuple[int, float]:
    """Return the number of partitions, and the fraction of the job's progress that the chains account for."""
    run = _get_cached_run(task).run
    return (0, 1) if task.options["kind"] == TaskName.FIT else (len(run.partitions), run.fit_progress_fraction)


def run_subtasks(task: TaskContext) -> list[str]:
    """Run the requested chains or partitions, and return the names of their files in CHECKPOINT."""
    run, subtask_kind, numbers = _get_cached_run(task).run, task.options["subtask_kind"], task.options["numbers"]
    with create_executor(run.prepared.options.threads, task.report_progress) as executor:
        (run.run_chains if subtask_kind == "chain" else run.edit_partitions)(numbers, executor, (0, 1))
    return [run.checkpoints.get_file_name(f"{subtask_kind}-{number}") for number in numbers]


def merge_subtasks(task: TaskContext) -> dict[str, Any]:
    """Finish the job from the files in CHECKPOINT, recomputing any that are missing."""
    cached = _get_cached_run(task)
    _cached_runs.clear()
    with create_executor(cached.run.prepared.options.threads, task.report_progress) as executor:
        if task.options["kind"] == TaskName.FIT:
            cached.run.fit_model(executor, (0, 1))
            return _write_output(Model.from_artifact(cached.run.model))
        result = finish_run(
            cached.run, executor, DATA, {"reading": cached.read_seconds, "compiling": 0}, cached.start_time
        )
    return _write_output(result)


def clear_cached_run(task: TaskContext) -> None:
    _cached_runs.clear()
