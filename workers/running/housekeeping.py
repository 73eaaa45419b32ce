"""Periodic maintenance: reaping, retention and pending deletions. Any number of processes may run it concurrently."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from sqlalchemy import select

from workers.periodic import run_periodically
from workers.schemas import Actor
from workers.service_context import ServiceContext
from workers.store import jobs, leases, pending_deletions, schema
from workers.store.database import OUTAGE_ERRORS, Now
from workers.store.sqlite_reserve import replenish_reserve

PERIOD_SECONDS = 1


class Housekeeper:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._dead_workers: list[str] = []
        self._start_grace_period()  # This process may have started just after an outage.

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run each maintenance task on its own thread, so that one that fails or blocks does not delay the others."""
        reserve_space = partial(replenish_reserve, self._context.database)
        run_deletions = partial(pending_deletions.run_due_deletions, self._context)
        with suppress(*OUTAGE_ERRORS):
            reserve_space()  # Before the first request.
        with ExitStack() as stack:
            for task in (self.reap_leases, self.delete_expired_jobs, run_deletions, reserve_space):
                stack.enter_context(run_periodically(PERIOD_SECONDS, task))
            yield

    def reap_leases(self) -> None:
        """End the leases of dead workers, and expired leases unless the database has just recovered."""
        self._dead_workers += self._context.scratch.remove_abandoned()
        is_grace_period = time.monotonic() < self._grace_deadline
        try:
            if is_grace_period:
                self._context.database.check_access()
            leases.reap_expired_leases(self._context, self._dead_workers, only_dead_workers=is_grace_period)
        except Exception:
            self._start_grace_period()
            raise
        self._dead_workers = []

    def delete_expired_jobs(self) -> None:
        if retention_days := self._context.settings.retention_days:
            columns = schema.jobs.c
            expired = select(columns.id, columns.organisation).where(columns.finished < Now() - retention_days * 86400)
            for row in self._context.database.read_rows(expired.limit(100)):
                jobs.delete_job(self._context, Actor(row["organisation"], "retention"), row["id"])

    def _start_grace_period(self) -> None:
        """No lease can be renewed during a database outage, so live workers get time to renew afterwards."""
        self._grace_deadline = time.monotonic() + self._context.settings.lease_seconds / 2
