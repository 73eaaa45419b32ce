"""Claims jobs and runs them. The embedded runner and Celery both call `Worker.drain_queue`."""

import json
import logging
import shutil
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import RowMapping

from editrules import __version__
from workers.periodic import run_periodically
from workers.running import distributed
from workers.running.attempt import Attempt, ShutdownError
from workers.running.checkpoints import CheckpointMirror
from workers.sandbox.parent import Sandbox
from workers.schemas import list_files
from workers.service_context import ServiceContext
from workers.store import job_queue, jobs, models, pending_deletions, subtasks
from workers.store.database import OUTAGE_ERRORS
from workers.store.leases import LeaseLostError
from workers.task_names import LABELS_FILE, SandboxProfile, TaskName

CHECKPOINT_SECONDS = 1

logger = logging.getLogger(__name__)


class Worker:
    """Runs one job at a time, in a sandbox that stays warm between jobs.

    `notify_workers(count)` wakes up to `count` other workers, to run the subtasks of a split job.
    """

    def __init__(self, context: ServiceContext, notify_workers: Callable[[int], None] = lambda count: None) -> None:
        self._context = context
        self._notify_workers = notify_workers
        self._sandbox = Sandbox(context, SandboxProfile.JOBS, context.settings.job_seconds)
        self.stop_event = threading.Event()
        self.is_busy = False

    def drain_queue(self) -> None:
        """Run jobs, or else subtasks, until none is waiting. Never raises: the reaper frees any lease that is left."""
        self.is_busy = True
        try:
            while not self.stop_event.is_set():
                if lease := job_queue.claim_next_job(self._context):
                    Attempt(lease, self.stop_event).run_task(self._run_job)
                elif job := subtasks.find_job_with_waiting_subtasks(self._context.database):
                    self._assist_job(job)
                else:
                    break
        except Exception:
            logger.exception("the job store failed")
        finally:
            self.is_busy = False

    def close(self) -> None:
        self._sandbox.close()

    def _create_executor(self, job: RowMapping, directory: Path) -> distributed.SubtaskExecutor:
        return distributed.SubtaskExecutor(self._context, job, self._sandbox, directory, self.stop_event)

    def _assist_job(self, job: RowMapping) -> None:
        with (
            self._context.scratch.create_directory() as directory,
            closing(self._create_executor(job, directory)) as executor,
        ):
            distributed.run_subtasks(self._context, job, executor, self.stop_event)

    def _run_job(self, attempt: Attempt) -> None:
        job = attempt.lease.row
        with self._context.scratch.create_directory() as directory:
            (directory / LABELS_FILE).write_text(json.dumps(_build_report_labels(job)))
            if distributed.is_splittable(self._context, job):
                with closing(self._create_executor(job, directory)) as executor:
                    outcome = distributed.coordinate_job(attempt, executor, self._notify_workers)
            else:
                outcome = self._run_unsplit_job(attempt, directory)
            self._store_results(attempt, directory / "results", outcome)

    def _run_unsplit_job(self, attempt: Attempt, directory: Path) -> Any:
        job = attempt.lease.row
        self._context.storage.download_directory(jobs.get_inputs_prefix(job["id"]), directory / "inputs")
        mirror = CheckpointMirror(attempt.lease, directory / "checkpoint")

        def upload_checkpoint() -> None:
            with suppress(LeaseLostError):  # The heartbeat handles a lost lease.
                mirror.upload_new_files()

        try:
            with run_periodically(CHECKPOINT_SECONDS, upload_checkpoint):
                return self._sandbox.run_task(
                    TaskName(job["kind"]), directory, job["options"], attempt.report_progress, attempt.check_cancelled
                )
        except ShutdownError:
            with suppress(*OUTAGE_ERRORS):
                mirror.upload_new_files()
            raise

    def _store_results(self, attempt: Attempt, results_directory: Path, outcome: dict[str, Any]) -> None:
        job, files = attempt.lease.row, list_files(results_directory)
        model_prefix = models.create_model_prefix() if job["kind"] == TaskName.FIT else None
        stage_directory = partial(pending_deletions.stage_directory, self._context, call=attempt.call_with_retry)
        with ExitStack() as staged:
            if model_prefix:
                model_directory = shutil.copytree(results_directory, results_directory.with_name("model"))
                staged.enter_context(stage_directory(model_directory, model_prefix))
            staged.enter_context(stage_directory(results_directory, jobs.get_results_prefix(job["id"], job["attempt"])))
            outcome = outcome | {"version": __version__}
            attempt.call_with_retry(partial(job_queue.commit_results, attempt.lease, files, outcome, model_prefix))


def _build_report_labels(job: RowMapping) -> dict[str, str]:
    labels = {"Title": job["outcome"].get("title"), "File": job["outcome"].get("file_name"), "Job": job["id"]}
    return {name: text for name, text in labels.items() if text}
