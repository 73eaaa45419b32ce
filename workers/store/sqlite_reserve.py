"""Disk space reserved inside SQLite's own files, so that transactions still commit on a full disk.

Deleting a job and downloading a file both write to the database, and they are how users free space. SQLite reuses the
free pages of its database file, and overwrites its write-ahead log after each checkpoint. Once both files have been
grown, small transactions therefore need no new disk blocks, and no other writer can take the reserved ones.
"""

import shutil
from pathlib import Path

from workers.store.database import Database

RESERVE_BYTES = 4 * 2**20  # in each of the two files
# A top-up that ran out of space halfway would leave a log that cannot be checkpointed.
_MIN_FREE_BYTES = 4 * RESERVE_BYTES


def replenish_reserve(database: Database) -> None:
    """Grow the free list and the log to `RESERVE_BYTES` if either is under half of that. Does nothing on PostgreSQL."""
    if database.engine.dialect.name != "sqlite":
        return
    with database.begin_transaction() as connection:
        path, free_bytes = connection.exec_driver_sql(
            "SELECT file, freelist_count * page_size"
            " FROM pragma_database_list, pragma_freelist_count, pragma_page_size WHERE name = 'main'"
        ).one()
        log_bytes = Path(f"{path}-wal").stat().st_size
        if min(free_bytes, log_bytes) >= RESERVE_BYTES / 2 or shutil.disk_usage(path).free < _MIN_FREE_BYTES:
            return
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        connection.exec_driver_sql(f"CREATE TABLE disk_reserve AS SELECT zeroblob({RESERVE_BYTES}) AS padding")
        connection.exec_driver_sql("DROP TABLE disk_reserve")
