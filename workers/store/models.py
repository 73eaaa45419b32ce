"""An organisation's stored models. Each has its own copy of the file, so it outlives the job that fitted it."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, RowMapping, bindparam, insert, select
from sqlalchemy.exc import IntegrityError

from editrules.errors import InputError
from workers.schemas import Actor, StoredFile, StoredModel
from workers.service_context import ServiceContext
from workers.store import audit, pending_deletions
from workers.store.database import Database, Now
from workers.store.schema import models

_MATCHES_ORGANISATION = models.c.organisation == bindparam("owner")
_MATCHES_ID = _MATCHES_ORGANISATION, models.c.id == bindparam("model_id")
_SELECT_BY_ID = select(models).where(*_MATCHES_ID)
_SELECT_FILE_BY_ID = select(models.c.folder, models.c.file).where(*_MATCHES_ID)


class NewModel(NamedTuple):
    source: Path  # a directory that contains only the model file
    file: dict[str, Any]
    summary: dict[str, Any]
    job: str | None
    idempotency_key: str | None


def parse_model_row(row: RowMapping) -> StoredModel:
    return StoredModel.model_validate({**row["summary"], **row})


def create_model_prefix() -> str:
    return f"model-{uuid.uuid4().hex}"


def register_model(connection: Connection, actor: Actor, prefix: str, **row: object) -> RowMapping:
    """Insert the model's row and commit the staged directory `prefix`, in the caller's transaction."""
    pending_deletions.commit_directory(connection, prefix)
    audit.write_entry(connection, actor, "save", f"models/{row['id']}")
    statement = insert(models).values({models.c.folder: prefix}).values(created=Now(), **actor._asdict(), **row)
    return connection.execute(statement.returning(models)).mappings().one()


def save_model(context: ServiceContext, actor: Actor, new_model: NewModel) -> StoredModel:
    """Upload and register `new_model`. A repeated idempotency key returns the existing model."""
    scoped_key = json.dumps([actor.organisation, new_model.idempotency_key]).encode()
    model_id = hashlib.sha256(scoped_key).hexdigest()[:32] if new_model.idempotency_key else uuid.uuid4().hex
    prefix, row = (
        create_model_prefix(),
        {"id": model_id, "file": new_model.file, "summary": new_model.summary, "job": new_model.job},
    )
    try:
        with (
            pending_deletions.stage_directory(context, new_model.source, prefix),
            context.database.begin_transaction() as connection,
        ):
            return parse_model_row(register_model(connection, actor, prefix, **row))
    except IntegrityError:
        if (existing_model := find_model(context.database, actor.organisation, model_id)) and dict(
            existing_model.file
        ) == new_model.file:
            return existing_model
        raise InputError("This Idempotency-Key was used before, for another request.") from None


def find_model(database: Database, organisation: str, model_id: str) -> StoredModel | None:
    rows = database.read_rows(_SELECT_BY_ID, owner=organisation, model_id=model_id)
    return parse_model_row(rows[0]) if rows else None


def find_model_file(database: Database, organisation: str, model_id: str) -> tuple[str, StoredFile] | None:
    """Return the storage prefix and the file of a model, or None if the organisation has no such model."""
    rows = database.read_rows(_SELECT_FILE_BY_ID, owner=organisation, model_id=model_id)
    return (rows[0]["folder"], StoredFile.model_validate(rows[0]["file"])) if rows else None


def list_models(database: Database, organisation: str, before: int, limit: int) -> Sequence[RowMapping]:
    """Return the newest `limit` models whose number is less than `before`."""
    query = (
        select(models)
        .where(_MATCHES_ORGANISATION, models.c.number < before)
        .order_by(models.c.number.desc())
        .limit(limit)
    )
    return database.read_rows(query, owner=organisation)


def delete_model(context: ServiceContext, actor: Actor, model_id: str) -> None:
    """Delete a model and its file. Jobs that used it keep their own copies."""
    statement = models.delete().where(models.c.id == model_id, models.c.organisation == actor.organisation)
    with context.database.begin_transaction() as connection:
        if not (prefix := connection.scalar(statement.returning(models.c.folder))):
            return
        pending_deletions.schedule_deletion(connection, prefix)
        audit.write_entry(connection, actor, "delete", f"models/{model_id}")
    context.storage.delete_directory(prefix)
