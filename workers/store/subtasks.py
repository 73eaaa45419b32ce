"""The subtasks of a split job: its chains, then its partitions of records. Each is leased and retried separately.

A worker claims several subtasks under a random claim id, which is the lease's fencing token and names the directory of
their output. A job's subtasks are deleted when it ends, and their workers lose their leases at the next heartbeat.
"""

import uuid
from collections.abc import Sequence

from sqlalchemy import RowMapping, func, insert, select, update

from workers.schemas import Status
from workers.service_context import ServiceContext
from workers.store import pending_deletions
from workers.store.database import Database
from workers.store.job_queue import register_checkpoint
from workers.store.jobs import get_checkpoint_prefix
from workers.store.leases import Lease, build_claim_values
from workers.store.schema import jobs, parts

CHAIN, PARTITION = "chain", "stretch"  # stored in `parts.kind`, and in the names of checkpoint files
_MAX_SUBTASKS_PER_THREAD = 4  # in one claim

_IS_WAITING = parts.c.status == Status.ACCEPTED


def publish_subtasks(job_lease: Lease, kind: str, count: int) -> None:
    """Create subtasks 0 to `count` - 1 of the given `kind`. Those that an earlier attempt created are unchanged."""
    job_id = job_lease.job_id
    with job_lease.context.database.begin_transaction() as connection:
        register_checkpoint(connection, job_lease)
        existing = set(connection.scalars(select(parts.c.number).where(parts.c.job_id == job_id, parts.c.kind == kind)))
        values = {"job_id": job_id, "kind": kind, "status": Status.ACCEPTED, "progress": 0, "crashes": 0, "due": 0}
        if rows := [values | {"number": number} for number in range(count) if number not in existing]:
            connection.execute(insert(parts), rows)


def list_subtasks(database: Database, job_id: str, kind: str) -> Sequence[RowMapping]:
    query = select(parts).where(parts.c.job_id == job_id, parts.c.kind == kind)
    return database.read_rows(query.order_by(parts.c.number))


def find_job_with_waiting_subtasks(database: Database) -> RowMapping | None:
    """Return the running job that has a waiting subtask and the fewest running subtasks, if there is one."""
    belongs_to_job = parts.c.job_id == jobs.c.id
    running_count = select(func.count()).where(belongs_to_job, parts.c.status == Status.RUNNING).scalar_subquery()
    has_waiting_subtask = select(parts).where(belongs_to_job, _IS_WAITING).exists()
    query = select(jobs).where(jobs.c.status == Status.RUNNING, has_waiting_subtask)
    return next(iter(database.read_rows(query.order_by(running_count, jobs.c.number).limit(1))), None)


def claim_subtasks(context: ServiceContext, job_id: str, thread_count: int) -> Lease | None:
    """Lease waiting subtasks of one kind, or return None if there are none.

    A claim has one subtask for each thread, and more while many remain, because threads idle at the end of a claim.
    """
    waiting = select(parts.c.kind, parts.c.number).where(parts.c.job_id == job_id, _IS_WAITING)
    while candidates := context.database.read_rows(waiting.order_by(parts.c.kind, parts.c.number)):
        kind = candidates[0]["kind"]
        max_per_thread = _MAX_SUBTASKS_PER_THREAD if thread_count > 1 else 1
        per_thread = min(max(len(candidates) // (8 * thread_count), 1), max_per_thread)
        numbers = [row["number"] for row in candidates[: thread_count * per_thread] if row["kind"] == kind]
        statement = (
            update(parts)
            .where(parts.c.job_id == job_id, parts.c.kind == kind, parts.c.number.in_(numbers), _IS_WAITING)
            .values(**build_claim_values(context), claim=uuid.uuid4().hex)
            .returning(parts)
        )
        with context.database.begin_transaction() as connection:  # Another worker may claim them first.
            if rows := connection.execute(statement).mappings().all():
                return Lease(context, parts, sorted(rows, key=lambda row: row["number"]))
    return None


def get_claim_prefix(job_id: str, claim_id: str) -> str:
    return f"{get_checkpoint_prefix(job_id)}/{claim_id}"


def commit_subtasks(lease: Lease) -> None:
    """Mark the leased subtasks successful, and commit their staged output."""
    with lease.context.database.begin_transaction() as connection:
        lease.set_final_status(connection, Status.SUCCESSFUL, progress=1)
        pending_deletions.commit_directory(connection, get_claim_prefix(lease.job_id, lease.row["claim"]))
