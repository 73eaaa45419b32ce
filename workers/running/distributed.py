"""Runs a large job on several workers. The worker that leases the job coordinates, and idle workers run subtasks.

Each worker reads the batch once and caches it in its sandbox. The output of a subtask is a file of the library's
checkpoint, so the coordinator finishes by resuming from those files, and the result is byte-identical to that of a
single process.
"""

import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import RowMapping

from editrules.options import MODEL_INPUT, Options
from workers.periodic import run_periodically
from workers.running.attempt import HEARTBEAT_SECONDS, Attempt
from workers.running.checkpoints import download_checkpoint_files
from workers.sandbox.parent import CrashError, LimitError, Sandbox
from workers.schemas import Failure, Status
from workers.service_context import ServiceContext
from workers.store import job_queue, jobs, pending_deletions, subtasks
from workers.store.database import OUTAGE_ERRORS
from workers.store.subtasks import CHAIN, PARTITION
from workers.task_names import TaskName

_POLL_SECONDS = 0.05
_STAGES = {CHAIN: "fitting", PARTITION: "editing"}
_MERGE_STAGE = "summarising"


def is_splittable(context: ServiceContext, job: RowMapping) -> bool:
    """Return True for a large Bayesian edit or fit. Minimum change localises errors before any subtask could start."""
    data_size = sum(file["size"] for file in job["inputs"] if file["name"] == "data")
    is_bayesian = job["kind"] in (TaskName.EDIT, TaskName.FIT) and job["options"].get("method", "bayes") == "bayes"
    return is_bayesian and data_size >= context.settings.split_from


class SubtaskExecutor:
    """Runs subtasks of `job` in one worker's `sandbox`, with `directory` as their working directory."""

    def __init__(
        self, context: ServiceContext, job: RowMapping, sandbox: Sandbox, directory: Path, stop_event: threading.Event
    ) -> None:
        self._context = context
        self._job = job
        self._sandbox = sandbox
        self._directory = directory
        self._stop_event = stop_event
        self._checkpoint_directory = directory / "checkpoint"
        self._checkpoint_directory.mkdir()
        self._local_claims: set[str] = set()  # the claims whose output is in the checkpoint directory
        self._has_cached_run = False

    def run_task(
        self,
        task: TaskName,
        attempt: Attempt,
        report_progress: Callable[[str, float], None] | None = None,
        **arguments: object,
    ) -> Any:
        """Run a task on the job's batch. Its progress goes to `report_progress`, or else to `attempt`."""
        if not (inputs_directory := self._directory / "inputs").exists():
            self._context.storage.download_directory(jobs.get_inputs_prefix(self._job["id"]), inputs_directory)
        options = {"kind": self._job["kind"], "options": self._job["options"], **arguments}
        self._has_cached_run = False  # Cancelling a task restarts the sandbox.
        result = self._sandbox.run_task(
            task, self._directory, options, report_progress or attempt.report_progress, attempt.check_cancelled
        )
        self._has_cached_run = task != TaskName.MERGE_SUBTASKS
        return result

    def run_next_claim(self, job_attempt: Attempt | None = None) -> bool:
        """Claim some subtasks and run them. Return False if none was waiting. The coordinator passes its attempt."""
        cpu_count = os.process_cpu_count() or 1
        thread_count = min(self._job["options"].get("threads") or cpu_count, cpu_count)
        if not (lease := subtasks.claim_subtasks(self._context, self._job["id"], thread_count)):
            return False
        attempt = Attempt(lease, self._stop_event, job_attempt)
        attempt.run_task(self._run_claim)
        if isinstance(attempt.error, OUTAGE_ERRORS):
            raise attempt.error  # The next claim would fail too.
        return True

    def download_outputs(self, kind: str) -> None:
        """Add the output of each successful subtask of the given `kind` to the local checkpoint."""
        rows = subtasks.list_subtasks(self._context.database, self._job["id"], kind)
        for claim_id in {row["claim"] for row in rows if row["status"] == Status.SUCCESSFUL} - self._local_claims:
            prefix = subtasks.get_claim_prefix(self._job["id"], claim_id)
            download_checkpoint_files(self._context, prefix, self._checkpoint_directory)
            self._local_claims.add(claim_id)

    def close(self) -> None:
        """Free the batch that the sandbox has cached."""
        if self._has_cached_run:
            with suppress(CrashError, LimitError):
                self._sandbox.run_task(TaskName.CLEAR_CACHED_RUN, self._directory, {})

    def _run_claim(self, attempt: Attempt) -> None:
        lease = attempt.lease
        self.download_outputs(CHAIN)
        numbers = [row["number"] for row in lease.rows]
        file_names = self.run_task(TaskName.RUN_SUBTASKS, attempt, subtask_kind=lease.row["kind"], numbers=numbers)
        with self._context.scratch.create_directory() as staging_directory:
            for file_name in file_names:
                shutil.copy(self._checkpoint_directory / file_name, staging_directory)
            prefix = subtasks.get_claim_prefix(lease.job_id, lease.row["claim"])
            with pending_deletions.stage_directory(self._context, staging_directory, prefix, attempt.call_with_retry):
                attempt.call_with_retry(partial(subtasks.commit_subtasks, lease))
        self._local_claims.add(lease.row["claim"])


def coordinate_job(attempt: Attempt, executor: SubtaskExecutor, notify_workers: Callable[[int], None]) -> Any:
    """Publish a job's subtasks, run them with any other workers, merge their output, and return the job's outcome."""
    job = attempt.lease.row
    attempt.start_time_limit()

    def publish_subtasks(kind: str, count: int) -> None:
        attempt.call_with_retry(partial(subtasks.publish_subtasks, attempt.lease, kind, count))
        notify_workers(count)

    if not any(file["name"] == MODEL_INPUT for file in job["inputs"]):
        # The chain count does not depend on the batch, so other workers can read it while the coordinator does.
        publish_subtasks(CHAIN, job["options"].get("chains", Options.model_fields["chains"].default))
    partition_count, fit_fraction = executor.run_task(TaskName.PLAN_SUBTASKS, attempt)
    _wait_for_subtasks(attempt, executor, CHAIN, 0, fit_fraction)
    if partition_count:
        publish_subtasks(PARTITION, partition_count)
        _wait_for_subtasks(attempt, executor, PARTITION, fit_fraction, 1)
    return executor.run_task(
        TaskName.MERGE_SUBTASKS, attempt, lambda _stage, _fraction: attempt.report_progress(_MERGE_STAGE, 1)
    )


def _wait_for_subtasks(
    attempt: Attempt, executor: SubtaskExecutor, kind: str, start_fraction: float, end_fraction: float
) -> None:
    """Run or wait for all subtasks of `kind`, while the job's progress goes from `start_fraction` to `end_fraction`."""
    list_subtasks = partial(subtasks.list_subtasks, attempt.lease.context.database, attempt.lease.job_id, kind)
    successful_count: int | None = None

    def report_progress() -> None:
        fractions = [row["progress"] for row in list_subtasks()]
        mean_fraction = sum(fractions) / max(len(fractions), 1)
        attempt.report_progress(_STAGES[kind], start_fraction + (end_fraction - start_fraction) * mean_fraction)

    def advance_subtasks() -> bool:
        """Run one claim, or wait briefly if none is available. Return True once every subtask is successful."""
        nonlocal successful_count
        attempt.check_cancelled()
        rows = list_subtasks()
        if failure := next((row["error"] for row in rows if row["error"]), None):
            raise LimitError(Failure.model_validate(failure))
        previous_count, successful_count = successful_count, sum(row["status"] == Status.SUCCESSFUL for row in rows)
        if previous_count is not None and successful_count > previous_count:
            job_queue.reset_interruptions(attempt.lease)
        if successful_count == len(rows):
            executor.download_outputs(kind)
            return True
        if not executor.run_next_claim(attempt):
            executor.download_outputs(kind)
            time.sleep(_POLL_SECONDS)
        return False

    attempt.call_with_retry(report_progress)
    with run_periodically(HEARTBEAT_SECONDS, report_progress):
        while not attempt.call_with_retry(advance_subtasks):
            pass


def run_subtasks(
    context: ServiceContext, job: RowMapping, executor: SubtaskExecutor, stop_event: threading.Event
) -> None:
    """Run subtasks of another worker's job until it will have no more, or until other work is waiting."""
    while not stop_event.is_set() and not job_queue.has_waiting_job(context.database):
        if executor.run_next_claim():
            continue
        # Stay while more subtasks may be published, since returning would mean reading the batch again.
        current_job = jobs.find_job(context.database, job["organisation"], job["id"])
        if not current_job or current_job.status != Status.RUNNING or current_job.stage == _MERGE_STAGE:
            return
        if (next_job := subtasks.find_job_with_waiting_subtasks(context.database)) and next_job["id"] != job["id"]:
            return
        time.sleep(_POLL_SECONDS)
