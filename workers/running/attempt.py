"""Work under a lease, on a job or on subtasks: its heartbeat, and the mapping from exceptions to outcomes."""

import logging
import math
import threading
import time
from collections.abc import Callable
from enum import StrEnum
from functools import partial

import tenacity

from editrules.errors import InputError
from workers.periodic import run_periodically
from workers.sandbox.parent import InterruptionError, LimitError, build_time_limit_error
from workers.schemas import Failure
from workers.store.database import DATABASE_OUTAGE_ERRORS, OUTAGE_ERRORS
from workers.store.leases import Lease, LeaseLostError

HEARTBEAT_SECONDS = 0.4
MAX_RETRY_SECONDS = 3600  # for which finished work is kept while the database or the object store is unavailable

logger = logging.getLogger("workers.running.worker")  # Operators filter on this name.


class ShutdownError(Exception):
    """The worker was asked to stop."""


class Outcome(StrEnum):
    """How an attempt ended. It is logged as `ending`, except that a failure is logged by its cause."""

    SUCCESSFUL = "successful"
    LEASE_LOST = "lease lost"
    RELEASED = "handed back"
    INVALID_INPUT = "bad input"
    POSTPONED = "postponed"
    INTERRUPTED = "interrupted"
    CRASHED = "crashed"


class Attempt:
    """One attempt at the rows of `lease`.

    Parameters
    ----------
    stop_event : threading.Event
        Set when the worker must shut down.
    parent : Attempt, optional
        For subtasks that a job's coordinator runs, the attempt at the job. Its cancellation also cancels this one.
    """

    def __init__(self, lease: Lease, stop_event: threading.Event, parent: Attempt | None = None) -> None:
        self.lease = lease
        self.error: Exception | None = None  # what ended the attempt, unless it was successful
        self._stop_event = stop_event
        self._parent = parent
        self._is_lease_lost = False
        self._deadline = math.inf
        self._progress: tuple[str, float] = ("starting", lease.row["progress"])
        self._log_fields: dict[str, object] = {"job": lease.job_id}
        if lease.is_job:
            self._log_fields["attempt"] = lease.row["attempt"]
        else:
            self._log_fields[lease.row["kind"]] = [row["number"] for row in lease.rows]

    def run_task(self, task: Callable[[Attempt], None]) -> str:
        """Call `task`, which commits its own success, while renewing the lease. Record and return the outcome."""
        start_time = time.monotonic()
        if self.lease.is_job:
            logger.info("attempt began", extra=self._log_fields | {"resumed": bool(self.lease.row["checkpoint"])})
        else:
            logger.info("parts began", extra=self._log_fields)
        outcome: str = Outcome.SUCCESSFUL
        with run_periodically(HEARTBEAT_SECONDS, self._send_heartbeat):
            try:
                task(self)
            except Exception as error:
                self.error = error
                outcome, record_outcome = self._classify_error(error)
                try:
                    self.call_with_retry(record_outcome)
                except LeaseLostError:
                    outcome = Outcome.LEASE_LOST
        fields = self._log_fields | {"ending": outcome, "seconds": round(time.monotonic() - start_time, 3)}
        logger.info("attempt ended" if self.lease.is_job else "parts ended", extra=fields)
        return outcome

    def report_progress(self, stage: str, fraction: float) -> None:
        """Set the progress that the next heartbeat stores."""
        self._progress = stage, fraction

    def start_time_limit(self) -> None:
        """Limit the rest of the attempt to `job_seconds`. A sandbox limits only a single task."""
        self._deadline = time.monotonic() + self.lease.context.settings.job_seconds

    def check_cancelled(self) -> None:
        """Raise if the lease is lost, the worker is shutting down or the time limit has passed."""
        if self._is_lease_lost:
            raise LeaseLostError
        if self._stop_event.is_set():
            raise ShutdownError
        if time.monotonic() > self._deadline:
            raise build_time_limit_error(self.lease.context.settings.job_seconds)
        if self._parent:
            self._parent.check_cancelled()

    def call_with_retry[Value](self, operation: Callable[[], Value]) -> Value:
        """Retry `operation` while the database or the object store is unavailable, so that finished work is kept.

        A full disk is not waited for, because ending the attempt frees its scratch space.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((*DATABASE_OUTAGE_ERRORS, ConnectionError)),
            stop=lambda state: (
                self._stop_event.is_set() or self._is_lease_lost or (state.seconds_since_start or 0) > MAX_RETRY_SECONDS
            ),
            wait=tenacity.wait_fixed(HEARTBEAT_SECONDS),
            reraise=True,
        )
        return retrying(operation)

    def _classify_error(self, error: Exception) -> tuple[str, Callable[[], None]]:
        """Return the outcome that `error` implies, and the operation that records it."""
        lease = self.lease
        match error:
            case LeaseLostError():  # If the lost lease is the parent's, this one must still be released.
                return Outcome.LEASE_LOST, lease.release_rows
            case ShutdownError():
                return Outcome.RELEASED, lease.release_rows
            case InputError():
                return Outcome.INVALID_INPUT, partial(lease.record_failure, Failure(cause="input", detail=str(error)))
            case LimitError():
                return error.failure.cause, partial(lease.record_failure, error.failure)
            case InterruptionError():
                logger.warning("the sandbox was killed", extra=self._log_fields | {"trace": error.trace})
                return Outcome.INTERRUPTED, lease.record_interruption
            case _ if isinstance(error, OUTAGE_ERRORS):
                logger.error("storage or the database failed", exc_info=error, extra=self._log_fields)
                return Outcome.POSTPONED, lease.record_outage
            case _:
                fields = self._log_fields | {"trace": getattr(error, "trace", None)}
                logger.error("the job crashed", exc_info=error, extra=fields)
                return Outcome.CRASHED, lease.record_crash

    def _send_heartbeat(self) -> None:
        try:
            self.lease.renew_expiry(*self._progress)
        except LeaseLostError:
            self._is_lease_lost = True
