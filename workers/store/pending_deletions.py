"""Stored directories that are scheduled for deletion, in the table `removals`.

A directory is scheduled before it is uploaded, and unscheduled by the transaction that refers to it. A crash at any
point therefore leaves no orphaned data. Only scheduled directories are ever deleted, so an empty or restored database
cannot cause the loss of files.
"""

import logging
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sqlalchemy import Connection, delete, func, insert, select, update

from workers.service_context import ServiceContext
from workers.store.database import OUTAGE_ERRORS, Now
from workers.store.schema import removals

MAX_WRITE_SECONDS = 6 * 3600

logger = logging.getLogger(__name__)


def schedule_deletion(connection: Connection, prefix: str, delay_seconds: float = 0) -> None:
    """Schedule the deletion of `prefix` after `delay_seconds`, in the caller's transaction."""
    connection.execute(delete(removals).where(removals.c.folder == prefix))  # A retry may schedule it twice.
    connection.execute(insert(removals).values({removals.c.folder: prefix, removals.c.due: Now() + delay_seconds}))


@contextmanager
def stage_directory(
    context: ServiceContext, source: Path, prefix: str, call: Callable[[Callable[[], None]], None] = operator.call
) -> Iterator[None]:
    """Upload `source` to `prefix`, and delete it again unless the block commits a call of `commit_directory`.

    The database write and the upload are each made through `call`, which may retry them.
    """

    def schedule_cleanup() -> None:
        with context.database.begin_transaction() as connection:
            schedule_deletion(connection, prefix, MAX_WRITE_SECONDS)

    call(schedule_cleanup)
    try:
        call(lambda: context.storage.upload_directory(source, prefix))
        yield
    finally:
        # Query the database, because a commit whose acknowledgement was lost may have succeeded.
        with suppress(*OUTAGE_ERRORS):
            with context.database.begin_transaction() as connection:
                is_uncommitted = connection.execute(
                    update(removals).where(removals.c.folder == prefix).values(due=0)
                ).rowcount
            if is_uncommitted:
                _delete_directory(context, prefix)


def commit_directory(connection: Connection, prefix: str) -> None:
    """Unschedule the deletion of the staged directory `prefix`, in the caller's transaction."""
    deletion = connection.execute(delete(removals).where(removals.c.folder == prefix, removals.c.due > Now()))
    if not deletion.rowcount:
        raise TimeoutError(
            "The staged directory was not committed within MAX_WRITE_SECONDS, and may have been deleted."
        )


def run_due_deletions(context: ServiceContext) -> None:
    """Delete up to 100 directories whose scheduled time has passed.

    One that cannot be deleted stays scheduled. The selection is random, so any number of those cannot block the rest.
    """
    query = select(removals.c.folder).where(removals.c.due <= Now()).order_by(func.random()).limit(100)
    errors = []
    for row in context.database.read_rows(query):
        try:
            _delete_directory(context, row["folder"])
        except ConnectionError:  # The store is unreachable, so each of the others would time out too.
            raise
        except OSError as error:
            errors.append(error)
    if errors:
        logger.error("deletions failed", exc_info=errors[0], extra={"count": len(errors)})


def _delete_directory(context: ServiceContext, prefix: str) -> None:
    context.storage.delete_directory(prefix)
    with context.database.begin_transaction() as connection:
        connection.execute(delete(removals).where(removals.c.folder == prefix))
