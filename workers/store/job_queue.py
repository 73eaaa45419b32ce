"""A worker's operations on whole jobs: claiming the next one, and committing its checkpoints and results."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select, update

from workers.schemas import Actor, Status
from workers.service_context import ServiceContext
from workers.store import models, pending_deletions
from workers.store.database import Database, Now
from workers.store.jobs import get_checkpoint_prefix, get_results_prefix
from workers.store.leases import Lease, build_claim_values
from workers.store.schema import jobs

_IS_WAITING = and_(jobs.c.status == Status.ACCEPTED, jobs.c.due <= Now())


def _select_next_job() -> ColumnElement[int]:
    """Fair share: prefer the organisation with the fewest running jobs, then the least recently served one and key."""
    oldest_number = func.min(jobs.c.number).label("number")
    waiting = select(jobs.c.organisation, jobs.c.key_id, oldest_number).where(_IS_WAITING)
    head, other = waiting.group_by("organisation", "key_id").subquery(), jobs.alias()
    same_organisation = other.c.organisation == head.c.organisation
    running_count = select(func.count()).where(same_organisation, other.c.status == Status.RUNNING)
    last_start = select(func.coalesce(func.max(other.c.started), 0))
    sort_keys = running_count, last_start.where(same_organisation), last_start.where(other.c.key_id == head.c.key_id)
    ranked = select(head.c.number).order_by(*(query.scalar_subquery() for query in sort_keys), head.c.number)
    return ranked.limit(1).scalar_subquery()


_NEXT_JOB_NUMBER = _select_next_job()


def has_waiting_job(database: Database) -> bool:
    return bool(database.read_rows(select(jobs.c.number).where(_IS_WAITING).limit(1)))


def claim_next_job(context: ServiceContext) -> Lease | None:
    """Lease the next job in fair-share order, or return None if no job is waiting."""
    statement = (
        update(jobs)
        .where(jobs.c.number == _NEXT_JOB_NUMBER, _IS_WAITING)
        .values(**build_claim_values(context), stage="starting", attempt=jobs.c.attempt + 1, started=Now())
        .returning(jobs)
    )
    while has_waiting_job(context.database):  # Another worker may claim the selected job first.
        with context.database.begin_transaction() as connection:
            if rows := connection.execute(statement).mappings().all():
                return Lease(context, jobs, rows)
    return None


def register_checkpoint(connection: Connection, lease: Lease) -> None:
    """Record that the job has a checkpoint directory, so that it is resumed from and finally deleted."""
    lease.update_rows(connection, checkpoint=get_checkpoint_prefix(lease.job_id))


def commit_checkpoint(lease: Lease, prefix: str) -> None:
    """Add the staged directory `prefix` to the job's checkpoint."""
    with lease.context.database.begin_transaction() as connection:
        register_checkpoint(connection, lease)
        lease.update_rows(connection, interruptions=0)
        pending_deletions.commit_directory(connection, prefix)


def reset_interruptions(lease: Lease) -> None:
    """Record that a split job has made progress that later attempts will keep."""
    with lease.context.database.begin_transaction() as connection:
        lease.update_rows(connection, interruptions=0)


def commit_results(
    lease: Lease, files: list[dict[str, Any]], outcome: dict[str, Any], model_prefix: str | None = None
) -> None:
    """Mark the job successful, and commit its staged results.

    For a fit, `model_prefix` is the staged copy of the model, and `outcome` has its `summary`. The model is
    registered under the job's id.
    """
    job, job_id = lease.row, lease.job_id
    outcome = job["outcome"] | outcome | ({"model": job_id} if model_prefix else {})
    summary = outcome.pop("summary", None)
    with lease.context.database.begin_transaction() as connection:
        lease.set_final_status(connection, Status.SUCCESSFUL, progress=1, results=files, outcome=outcome)
        pending_deletions.commit_directory(connection, get_results_prefix(job_id, job["attempt"]))
        if model_prefix:
            owner = Actor(job["organisation"], job["key_id"])
            models.register_model(
                connection, owner, model_prefix, id=job_id, job=job_id, file=files[0], summary=summary
            )
