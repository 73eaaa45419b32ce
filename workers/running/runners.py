"""Runners, through which the API notifies workers of new jobs."""

import threading
from typing import Protocol

from workers.running.worker import Worker
from workers.service_context import ServiceContext

# No notification is sent for a job that was reaped or postponed, so idle workers also poll.
POLL_SECONDS = 0.5


class Runner(Protocol):
    def notify_job(self, job_id: str) -> None:
        """Notify the workers that a job is waiting, without blocking. A lost notification only delays the job."""

    def is_available(self) -> bool:
        """Return True if notifications can be delivered."""

    def close(self) -> None: ...


class EmbeddedRunner:
    """`count` worker threads in the API's process. Each only supervises its sandbox, which does the computation."""

    def __init__(self, context: ServiceContext, count: int) -> None:
        self._wake_event = threading.Event()
        self._workers = [Worker(context, lambda count: self._wake_event.set()) for _ in range(count)]
        self._threads = [
            threading.Thread(target=self._run_worker, args=(worker,), daemon=True) for worker in self._workers
        ]
        for thread in self._threads:
            thread.start()

    def notify_job(self, job_id: str) -> None:
        self._wake_event.set()

    def is_available(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def close(self) -> None:
        for worker in self._workers:
            worker.stop_event.set()
        self._wake_event.set()
        for thread in self._threads:
            thread.join()

    def _run_worker(self, worker: Worker) -> None:
        while not worker.stop_event.is_set():
            self._wake_event.clear()
            worker.drain_queue()
            self._wake_event.wait(POLL_SECONDS)
        worker.close()


def open_runner(context: ServiceContext, embedded_workers: int) -> Runner:
    """Return a Celery runner if a broker is configured, and otherwise start `embedded_workers` worker threads."""
    if context.settings.broker_url is None:
        return EmbeddedRunner(context, embedded_workers)
    from workers.running.celery_runner import CeleryRunner

    return CeleryRunner(context.settings)
