"""Named rule sets. Versions are immutable, so a job's NAME@VERSION always identifies the same rules."""

import hashlib
from collections.abc import Sequence

from sqlalchemy import RowMapping, bindparam, func, insert, select
from sqlalchemy.exc import IntegrityError

from workers.schemas import Actor
from workers.store import audit
from workers.store.database import Database, Now
from workers.store.schema import rule_sets

_OWNER_CONDITION = rule_sets.c.organisation == bindparam("owner")
_METADATA_QUERY = select(*(column for column in rule_sets.c if column.name != "content")).where(_OWNER_CONDITION)


def save_version(
    database: Database, actor: Actor, name: str, file_name: str, content: bytes
) -> tuple[RowMapping, bool]:
    """Return the latest version, and True if this call created it. Unchanged rules create no version."""
    digest = hashlib.sha256(content).hexdigest()
    while True:
        newest = find_version(database, actor.organisation, name)
        if newest and (newest["sha256"], newest["file_name"]) == (digest, file_name):
            return newest, False
        version = newest["version"] + 1 if newest else 1
        row = {"name": name, "version": version, "file_name": file_name, "content": content, "sha256": digest}
        try:
            with database.begin_transaction() as connection:
                audit.write_entry(connection, actor, "save", f"rule-sets/{name}@{version}")
                statement = insert(rule_sets).values(created=Now(), **actor._asdict(), **row)
                return connection.execute(statement.returning(rule_sets)).mappings().one(), True
        except IntegrityError:
            continue  # A concurrent request created this version.


def find_version(database: Database, organisation: str, name: str, version: int | None = None) -> RowMapping | None:
    """Return the given version of the rule set (default: the latest), or None."""
    query = (
        select(rule_sets)
        .where(_OWNER_CONDITION, rule_sets.c.name == name)
        .order_by(rule_sets.c.version.desc())
        .limit(1)
    )
    rows = database.read_rows(query.where(rule_sets.c.version == version) if version else query, owner=organisation)
    return rows[0] if rows else None


def list_versions(database: Database, organisation: str, name: str) -> Sequence[RowMapping]:
    return database.read_rows(
        _METADATA_QUERY.where(rule_sets.c.name == name).order_by(rule_sets.c.version), owner=organisation
    )


def list_latest_versions(database: Database, organisation: str) -> Sequence[RowMapping]:
    other = rule_sets.alias()
    same_set = other.c.organisation == rule_sets.c.organisation, other.c.name == rule_sets.c.name
    newest = select(func.max(other.c.version)).where(*same_set).scalar_subquery()
    return database.read_rows(
        _METADATA_QUERY.where(rule_sets.c.version == newest).order_by(rule_sets.c.name), owner=organisation
    )
