"""API keys. Only a key's SHA-256 is stored: keys are random and long, so a slow hash would add nothing."""

import hashlib
import secrets
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from sqlalchemy import RowMapping, bindparam, insert, select, update

from workers.schemas import Actor
from workers.store import audit
from workers.store.database import Database, Now
from workers.store.schema import keys

DEFAULT_ORGANISATION = "default"
_ACTIVE_KEY_QUERY = select(keys.c.id, keys.c.organisation, keys.c.role).where(
    keys.c.digest == bindparam("secret_digest"), keys.c.revoked.is_(None)
)


class Role(StrEnum):
    """A key's role. Each role includes the permissions of the preceding ones."""

    READ = "read"
    REVIEW = "review"
    SUBMIT = "submit"

    def includes_role(self, other: Role) -> bool:
        roles = list(Role)
        return roles.index(self) >= roles.index(other)


class Caller(NamedTuple):
    actor: Actor
    role: Role


class NewKey(NamedTuple):
    id: str
    secret: str


def create_key(database: Database, organisation: str, role: Role, name: str = "") -> NewKey:
    """Store a new key, and return its id and secret. The secret cannot be retrieved later."""
    key_id = secrets.token_hex(4)
    secret = f"er_{key_id}_{secrets.token_urlsafe(32)}"
    row = {"id": key_id, "digest": _hash_secret(secret), "organisation": organisation, "role": role, "name": name}
    with database.begin_transaction() as connection:
        connection.execute(insert(keys).values(created=Now(), **row))
        audit.write_entry(connection, Actor(organisation, "operator"), "create", f"keys/{key_id}")
    return NewKey(key_id, secret)


def revoke_key(database: Database, key_id: str) -> bool:
    """Revoke the key, and return True if it was active."""
    revocation = update(keys).where(keys.c.id == key_id, keys.c.revoked.is_(None)).values(revoked=Now())
    with database.begin_transaction() as connection:
        organisation = connection.scalar(revocation.returning(keys.c.organisation))
        if organisation is not None:
            audit.write_entry(connection, Actor(organisation, "operator"), "revoke", f"keys/{key_id}")
    return organisation is not None


def list_keys(database: Database) -> Sequence[RowMapping]:
    return database.read_rows(select(keys).order_by(keys.c.created))


def authenticate_key(database: Database, secret: str, environment_key: str | None) -> Caller | None:
    """Return the caller that `secret` identifies. `environment_key` is never stored, so changing it revokes it."""
    digest = _hash_secret(secret)
    if environment_key and secrets.compare_digest(digest, _hash_secret(environment_key)):
        return Caller(Actor(DEFAULT_ORGANISATION, "environment"), Role.SUBMIT)
    rows = database.read_rows(_ACTIVE_KEY_QUERY, secret_digest=digest)
    return Caller(Actor(rows[0]["organisation"], rows[0]["id"]), Role(rows[0]["role"])) if rows else None


def _hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
