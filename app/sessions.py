"""Sessions of the web page. A session represents a key, and ends when it is revoked. Only its SHA-256 is stored."""

import hashlib
import secrets

from sqlalchemy import bindparam, delete, insert, select

from app.keys import DEFAULT_ORGANISATION, Caller, Role
from workers.schemas import Actor
from workers.store import audit
from workers.store.database import Database, Now
from workers.store.schema import keys, sessions

LIFETIME_SECONDS = 12 * 3600
_ENVIRONMENT_CALLER = Caller(Actor(DEFAULT_ORGANISATION, "environment"), Role.SUBMIT)
_ACTIVE_SESSION_QUERY = (
    select(sessions.c.digest, keys.c.id, keys.c.organisation, keys.c.role)
    .outerjoin(keys, (keys.c.id == sessions.c.key_id) & keys.c.revoked.is_(None))
    .where(sessions.c.digest.in_(bindparam("secret_digest", expanding=True)), sessions.c.expires > Now())
)


def create_session(database: Database, actor: Actor, environment_key: str | None) -> str:
    """Store a session for `actor`, and return the secret for its cookie."""
    secret, is_stored_key = secrets.token_urlsafe(32), actor != _ENVIRONMENT_CALLER.actor
    digest = _hash_secret(secret, None if is_stored_key else environment_key)
    with database.begin_transaction() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires < Now()))
        row = {"digest": digest, "key_id": actor.key_id if is_stored_key else None, "expires": Now() + LIFETIME_SECONDS}
        connection.execute(insert(sessions).values(row))
        audit.write_entry(connection, actor, "sign-in", f"keys/{actor.key_id}")
    return secret


def delete_session(database: Database, secret: str, environment_key: str | None) -> None:
    with database.begin_transaction() as connection:
        digests = _hash_secret(secret), _hash_secret(secret, environment_key)
        connection.execute(delete(sessions).where(sessions.c.digest.in_(digests)))


def authenticate_session(database: Database, secret: str, environment_key: str | None) -> Caller | None:
    environment_digest = _hash_secret(secret, environment_key)
    for row in database.read_rows(_ACTIVE_SESSION_QUERY, secret_digest=[_hash_secret(secret), environment_digest]):
        if row["id"]:
            return Caller(Actor(row["organisation"], row["id"]), Role(row["role"]))
        if environment_key and row["digest"] == environment_digest:
            return _ENVIRONMENT_CALLER
    return None


def get_display_name(database: Database, actor: Actor) -> str:
    """Return the name of the actor's key, or its id if it has no name."""
    if actor == _ENVIRONMENT_CALLER.actor:
        return "Service key"
    rows = database.read_rows(select(keys.c.name).where(keys.c.id == actor.key_id))
    return str(rows[0]["name"]) if rows and rows[0]["name"] else f"Key {actor.key_id}"


def _hash_secret(secret: str, environment_key: str | None = None) -> str:
    """Hash `secret` together with `environment_key`, so that changing that key invalidates its sessions."""
    parts = (hashlib.sha256(part.encode(errors="replace")).digest() for part in (secret, environment_key or ""))
    return hashlib.sha256(b"".join(parts)).hexdigest()
