"""The audit log. Entries outlive the jobs that they refer to."""

from collections.abc import Sequence

from sqlalchemy import Connection, RowMapping, insert, select

from workers.schemas import Actor
from workers.store.database import Database, Now
from workers.store.schema import audit_log


def write_entry(connection: Connection, actor: Actor, action: str, subject: str) -> None:
    """Insert an entry in the caller's transaction, so that it commits or rolls back with the audited operation."""
    connection.execute(insert(audit_log).values(time=Now(), action=action, subject=subject, **actor._asdict()))


def list_entries(database: Database, organisation: str, before: int, limit: int) -> Sequence[RowMapping]:
    """Return the organisation's newest `limit` entries whose number is less than `before`."""
    query = select(audit_log).where(audit_log.c.organisation == organisation, audit_log.c.number < before)
    return database.read_rows(query.order_by(audit_log.c.number.desc()).limit(limit))
