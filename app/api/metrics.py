"""Prometheus metrics of jobs."""

from collections.abc import Iterator
from typing import override

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from workers.schemas import Status
from workers.store.database import OUTAGE_ERRORS, Database, Now
from workers.store.schema import jobs


class JobMetrics(Collector):
    """A collector that queries the job table, and so covers every worker on every host."""

    def __init__(self, database: Database) -> None:
        self._database = database

    @override
    def collect(self) -> Iterator[Metric]:
        query = select(
            jobs.c.status,
            func.count().label("jobs"),
            func.sum(jobs.c.crashes).label("crashes"),
            func.sum(jobs.c.outages).label("outages"),
            (Now() - func.min(jobs.c.created)).label("age"),
        ).group_by(jobs.c.status)
        try:
            by_status = {row["status"]: row for row in self._database.read_rows(query)}
        except OUTAGE_ERRORS:
            yield GaugeMetricFamily("editrules_database_up", "Whether the database is reachable.", 0)
            return
        yield GaugeMetricFamily("editrules_database_up", "Whether the database is reachable.", 1)
        counts = GaugeMetricFamily("editrules_jobs", "Stored jobs.", labels=["status"])
        for status in Status:
            counts.add_metric([status], by_status[status]["jobs"] if status in by_status else 0)
        yield counts
        oldest = by_status[Status.ACCEPTED]["age"] if Status.ACCEPTED in by_status else 0
        yield GaugeMetricFamily("editrules_oldest_waiting_seconds", "The age of the oldest waiting job.", oldest)
        retries = GaugeMetricFamily("editrules_retries", "Attempts that stored jobs had to repeat.", labels=["cause"])
        for cause in ("crashes", "outages"):
            retries.add_metric([cause], sum(row[cause] for row in by_status.values()))
        yield retries
