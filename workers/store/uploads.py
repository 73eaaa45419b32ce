"""Temporary uploads, against which the web page checks rules while they are being typed.

An upload's only database row is its scheduled deletion. Its prefix is a hash that includes the API key's id, so no
other key can access it.
"""

import hashlib
import json
import secrets
from pathlib import Path

from sqlalchemy import select, update

from workers.schemas import Actor
from workers.service_context import ServiceContext
from workers.store import audit, pending_deletions, schema
from workers.store.database import Database, Now

LIFETIME_SECONDS = 3600


def get_upload_prefix(actor: Actor, upload_id: str) -> str:
    return f"upload-{hashlib.sha256(json.dumps([*actor, upload_id]).encode()).hexdigest()}"


def store_upload(context: ServiceContext, actor: Actor, inputs: Path) -> str:
    """Store the directory `inputs` for `LIFETIME_SECONDS`, and return the upload's id."""
    upload_id = secrets.token_hex(16)
    with context.database.begin_transaction() as connection:
        pending_deletions.schedule_deletion(connection, get_upload_prefix(actor, upload_id), LIFETIME_SECONDS)
        audit.write_entry(connection, actor, "upload", f"uploads/{upload_id}")
    context.storage.upload_directory(inputs, get_upload_prefix(actor, upload_id))
    return upload_id


def upload_exists(database: Database, prefix: str) -> bool:
    columns = schema.removals.c
    return bool(database.read_rows(select(columns.folder).where(columns.folder == prefix, columns.due > Now())))


def delete_upload(context: ServiceContext, prefix: str) -> None:
    with context.database.begin_transaction() as connection:
        connection.execute(update(schema.removals).where(schema.removals.c.folder == prefix).values(due=0))
    context.storage.delete_directory(prefix)
