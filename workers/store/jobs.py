"""The operations of a job's owner. Every query is restricted to the owner's organisation."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, RowMapping, bindparam, insert, select, update
from sqlalchemy.exc import IntegrityError, OperationalError

from editrules.errors import InputError
from workers.schemas import UNFINISHED_STATUSES, Actor, Job, Status, list_files
from workers.service_context import ServiceContext
from workers.store import audit, pending_deletions
from workers.store.database import Database, Now, is_disk_full
from workers.store.schema import jobs, parts

_SELECT_BY_ORGANISATION = select(jobs).where(jobs.c.organisation == bindparam("owner"))
_SELECT_BY_ID = _SELECT_BY_ORGANISATION.where(jobs.c.id == bindparam("job_id"))


@dataclass(frozen=True)
class Submission:
    """A validated request for a job. `inputs` is a local directory, which `submit_job` may move."""

    kind: str
    inputs: Path
    options: dict[str, Any]
    rule_set: str | None = None
    idempotency_key: str | None = None
    # A repeated request must match this, not the rules: the newest version of a named set may have changed since.
    requested_rule_set: str | None = None
    model: str | None = None  # the id of a stored model, whose file is among the inputs
    title: str | None = None
    file_name: str | None = None  # of the data


def parse_job_row(row: RowMapping) -> Job:
    return Job.model_validate({**row, **row["outcome"]})


def get_inputs_prefix(job_id: str) -> str:
    return f"{job_id}/inputs"


def get_checkpoint_prefix(job_id: str) -> str:
    return f"{job_id}/checkpoint"


def get_results_prefix(job_id: str, attempt: int) -> str:
    return f"{job_id}/results-{attempt}"


def submit_job(context: ServiceContext, actor: Actor, submission: Submission) -> Job:
    """Upload the inputs, then commit the job's row. A repeated idempotency key returns the existing job."""
    job_id = uuid.uuid4().hex
    files = list_files(submission.inputs)
    uploaded_files = [file for file in files if not (submission.rule_set and file["name"].startswith("rules."))]
    request = [submission.kind, uploaded_files, submission.options, submission.requested_rule_set]
    fingerprint = _compute_digest([*request, submission.title] if submission.title else request)
    key = submission.idempotency_key and _compute_digest(submission.idempotency_key)
    if key and (existing_job := _find_by_idempotency_key(context.database, actor, key, fingerprint)):
        return existing_job
    statement = insert(jobs).values(
        id=job_id,
        **actor._asdict(),
        idempotency_key=key,
        fingerprint=fingerprint,
        kind=submission.kind,
        options=submission.options,
        rule_set=submission.rule_set,
        inputs=files,
        status=Status.ACCEPTED,
        progress=0,
        attempt=0,
        crashes=0,
        outages=0,
        due=0,
        results=[],
        outcome={name: value for name in ("model", "title", "file_name") if (value := getattr(submission, name))},
        created=Now(),
    )
    prefix = get_inputs_prefix(job_id)
    try:
        with (
            pending_deletions.stage_directory(context, submission.inputs, prefix),
            context.database.begin_transaction() as connection,
        ):
            pending_deletions.commit_directory(connection, prefix)
            audit.write_entry(connection, actor, "submit", f"jobs/{job_id}")
            return parse_job_row(connection.execute(statement.returning(jobs)).mappings().one())
    except IntegrityError:
        if key and (existing_job := _find_by_idempotency_key(context.database, actor, key, fingerprint)):
            return existing_job
        raise


def find_job(database: Database, organisation: str, job_id: str) -> Job | None:
    rows = database.read_rows(_SELECT_BY_ID, owner=organisation, job_id=job_id)
    return parse_job_row(rows[0]) if rows else None


def list_jobs(
    database: Database, organisation: str, status: Status | None, before: int, limit: int
) -> Sequence[RowMapping]:
    """Return the newest `limit` jobs whose number is less than `before`, optionally only those with `status`."""
    query = _SELECT_BY_ORGANISATION.where(jobs.c.number < before).order_by(jobs.c.number.desc()).limit(limit)
    return database.read_rows(query.where(jobs.c.status == status) if status else query, owner=organisation)


def cancel_job(database: Database, actor: Actor, job_id: str) -> None:
    """Dismiss an unfinished job. Its worker loses the lease at the next heartbeat."""
    statement = update(jobs).where(jobs.c.id == job_id, jobs.c.organisation == actor.organisation)
    dismissal = statement.where(jobs.c.status.in_(UNFINISHED_STATUSES)).values(
        status=Status.DISMISSED, stage=None, finished=Now()
    )
    with database.begin_transaction() as connection:
        if connection.execute(dismissal).rowcount:
            drop_checkpoint(connection, job_id)
            audit.write_entry(connection, actor, "cancel", f"jobs/{job_id}")


def retry_job(database: Database, actor: Actor, job_id: str) -> None:
    """Queue a failed job again, with its retry counts reset. Does nothing to a job with any other status."""
    statement = (
        update(jobs)
        .where(jobs.c.id == job_id, jobs.c.organisation == actor.organisation, jobs.c.status == Status.FAILED)
        .values(status=Status.ACCEPTED, error=None, finished=None, worker=None, progress=0, due=0)
        .values(crashes=0, outages=0, interruptions=0)
    )
    with database.begin_transaction() as connection:
        if connection.execute(statement).rowcount:
            audit.write_entry(connection, actor, "retry", f"jobs/{job_id}")


def delete_job(context: ServiceContext, actor: Actor, job_id: str) -> None:
    """Delete a job and its files, whatever its status."""
    try:
        is_deleted = _delete_job_row(context, actor, job_id)
    except OperationalError as error:
        if not (is_disk_full(error) and find_job(context.database, actor.organisation, job_id)):
            raise
        context.storage.delete_directory(job_id)  # The transaction may need the space that the files occupy.
        is_deleted = _delete_job_row(context, actor, job_id)
    if is_deleted:
        context.storage.delete_directory(job_id)


def _delete_job_row(context: ServiceContext, actor: Actor, job_id: str) -> bool:
    with context.database.begin_transaction() as connection:
        statement = jobs.delete().where(jobs.c.id == job_id, jobs.c.organisation == actor.organisation)
        if not connection.execute(statement).rowcount:
            return False
        # A second deletion removes what a worker was uploading concurrently, or everything if the first one fails.
        pending_deletions.schedule_deletion(connection, job_id, context.settings.lease_seconds)
        audit.write_entry(connection, actor, "delete", f"jobs/{job_id}")
    return True


def drop_checkpoint(connection: Connection, job_id: str) -> None:
    """Delete a job's subtasks, and schedule its checkpoint's deletion. The caller must hold the job's row lock."""
    if prefix := connection.scalar(select(jobs.c.checkpoint).where(jobs.c.id == job_id)):
        connection.execute(update(jobs).where(jobs.c.id == job_id).values(checkpoint=None))
        connection.execute(parts.delete().where(parts.c.job_id == job_id))
        pending_deletions.schedule_deletion(connection, prefix)


def _find_by_idempotency_key(database: Database, actor: Actor, key: str, fingerprint: str) -> Job | None:
    rows = database.read_rows(_SELECT_BY_ORGANISATION.where(jobs.c.idempotency_key == key), owner=actor.organisation)
    if rows and rows[0]["fingerprint"] != fingerprint:
        raise InputError("This Idempotency-Key was used before, for another request.")
    return parse_job_row(rows[0]) if rows else None


def _compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
