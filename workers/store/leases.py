"""Fenced leases on jobs and on subtasks.

A claim marks rows as running, and gives them an expiry time and a new fencing token: the attempt number of a job, or a
random claim id for subtasks. Every later write is an UPDATE conditional on that token. A worker whose lease was reaped,
or whose job was cancelled, therefore cannot change anything.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, RowMapping, Table, or_, select, update

from workers.schemas import Actor, Failure, Status
from workers.service_context import ServiceContext
from workers.store import audit
from workers.store.database import Now
from workers.store.jobs import drop_checkpoint
from workers.store.schema import jobs, parts

# With exponential backoff, storage may be unavailable for about two hours before a job fails.
MAX_OUTAGES = 20
MAX_DELAY_SECONDS = 600
# A job can kill its worker indirectly, by exhausting a container's memory, so even interruptions need a limit. Only
# those since the job's last checkpoint count, and the backoff after the first few lets other jobs run in between.
MAX_INTERRUPTIONS = 25
_IMMEDIATE_RETRIES = 5

# For each leased table: the column of the job's id, and the column of the fencing token.
_FENCE_COLUMNS = {jobs: ("id", "attempt"), parts: ("job_id", "claim")}

logger = logging.getLogger(__name__)


class LeaseLostError(Exception):
    """The lease was reaped, or its job has finished or was cancelled or deleted."""


@dataclass(frozen=True)
class Lease:
    """The exclusive right to update claimed rows. Every method raises LeaseLostError once that right is lost.

    Attributes
    ----------
    table : Table
        `jobs` or `parts`.
    rows : sequence of RowMapping
        The rows as they were claimed: one job, or subtasks of one job that are run together.
    condition : ColumnElement, optional
        An additional condition on every write.
    """

    context: ServiceContext
    table: Table
    rows: Sequence[RowMapping]
    condition: ColumnElement[bool] | None = None

    @property
    def is_job(self) -> bool:
        return self.table is jobs

    @property
    def row(self) -> RowMapping:
        return self.rows[0]

    @property
    def job_id(self) -> str:
        return str(self.row[_FENCE_COLUMNS[self.table][0]])

    def update_rows(self, connection: Connection, **values: object) -> None:
        """Set `values` on the leased rows, in the caller's transaction."""
        fence = [self.table.c[name] == self.row[name] for name in _FENCE_COLUMNS[self.table]]
        fence.append(self.table.c.status == Status.RUNNING)
        if self.condition is not None:
            fence.append(self.condition)
        if not connection.execute(update(self.table).where(*fence).values(values)).rowcount:
            raise LeaseLostError

    def set_final_status(self, connection: Connection, status: Status, **values: object) -> None:
        """End the lease with `status`, in the caller's transaction."""
        if not self.is_job:
            self.update_rows(connection, status=status, **values)
            return
        self.update_rows(connection, status=status, stage=None, finished=Now(), **values)
        drop_checkpoint(connection, self.job_id)
        audit.write_entry(connection, Actor(self.row["organisation"], "service"), status, f"jobs/{self.job_id}")

    def renew_expiry(self, stage: str, progress: float) -> None:
        """Extend the lease by `lease_seconds`, and store the progress. Only a job has a `stage`."""
        expiry_time = Now() + self.context.settings.lease_seconds
        self._commit_values(progress=progress, due=expiry_time, **({"stage": stage} if self.is_job else {}))

    def release_rows(self, delay_seconds: float = 0, **counters: object) -> None:
        """Return the rows to the queue. A job cannot be claimed again until `delay_seconds` have passed."""
        reset_values = {"stage": None} if self.is_job else {"progress": 0}
        self._commit_values(status=Status.ACCEPTED, worker=None, due=Now() + delay_seconds, **reset_values, **counters)

    def record_failure(self, failure: Failure) -> None:
        """Fail the rows. The coordinator of a split job fails the job when it finds a failed subtask."""
        with self.context.database.begin_transaction() as connection:
            self.set_final_status(connection, Status.FAILED, error=failure.model_dump())

    def record_crash(self) -> None:
        """Retry after a crash that the job caused, or fail once there have been `max_attempts` of them."""
        crash_count = max(row["crashes"] for row in self.rows) + 1
        if crash_count < self.context.settings.max_attempts:
            self.release_rows(crashes=self.table.c.crashes + 1)
        else:
            detail = f"{crash_count} attempts ended in a crash or an internal error. The service's log has the stack."
            self.record_failure(Failure(cause="crashes", detail=detail))

    def record_outage(self) -> None:
        """Retry after a failure of storage or the database. Only a job counts outages and backs off."""
        if not self.is_job:
            self.release_rows()
        elif (outage_count := self.row["outages"] + 1) < MAX_OUTAGES:
            self.release_rows(_compute_backoff(outage_count), outages=outage_count)
        else:
            detail = f"Storage was full or unreachable in {outage_count} attempts."
            self.record_failure(Failure(cause="outages", detail=detail))

    def record_interruption(self) -> None:
        """Retry after the worker or its sandbox was killed or frozen from outside. This is not a crash of the job."""
        if not self.is_job:
            self.release_rows()
            return
        # A checkpoint may have reset the count since the claim.
        rows = self.context.database.read_rows(select(jobs.c.interruptions).where(jobs.c.id == self.job_id))
        if not rows:
            raise LeaseLostError
        if (interruption_count := rows[0]["interruptions"] + 1) < MAX_INTERRUPTIONS:
            delay_seconds = _compute_backoff(interruption_count - _IMMEDIATE_RETRIES)
            self.release_rows(delay_seconds, interruptions=interruption_count)
        else:
            detail = f"The job's process was killed in {interruption_count} consecutive attempts without progress."
            self.record_failure(Failure(cause="crashes", detail=detail))

    def _commit_values(self, **values: object) -> None:
        with self.context.database.begin_transaction() as connection:
            self.update_rows(connection, **values)


def _compute_backoff(retry_count: int) -> float:
    return min(2.0 ** (retry_count - 1), MAX_DELAY_SECONDS) if retry_count > 0 else 0


def build_claim_values(context: ServiceContext) -> dict[str, object]:
    """Return the column values that start a lease, apart from the fencing token."""
    return {"status": Status.RUNNING, "worker": context.scratch.name, "due": Now() + context.settings.lease_seconds}


def reap_expired_leases(
    context: ServiceContext, dead_workers: Sequence[str] = (), *, only_dead_workers: bool = False
) -> None:
    """End each lease, on a job or on subtasks, that has expired or belongs to one of `dead_workers`.

    A job runs in a sandbox, so the loss of its worker counts as an interruption and not as a crash.
    """
    for table, (job_column, token_column) in _FENCE_COLUMNS.items():
        is_dead = table.c.worker.in_(dead_workers)
        is_abandoned = is_dead if only_dead_workers else or_(is_dead, table.c.due < Now())
        rows_by_lease = defaultdict(list)
        for row in context.database.read_rows(select(table).where(table.c.status == Status.RUNNING, is_abandoned)):
            rows_by_lease[row[job_column], row[token_column]].append(row)
        for (job_id, token), rows in rows_by_lease.items():
            try:
                Lease(context, table, rows, condition=is_abandoned).record_interruption()
            except LeaseLostError:  # It was renewed, or another process reaped it.
                continue
            logger.warning("lease reaped", extra={"job": job_id, token_column: token})
