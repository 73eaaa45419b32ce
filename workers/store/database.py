"""Connections to SQLite or PostgreSQL, the database clock, and migrations."""

import errno
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Double, Engine, Executable, RowMapping, create_engine, event, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError, DBAPIError, InterfaceError, OperationalError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from editrules.errors import InputError

# Raised if the database is unreachable, read-only or full. A later retry may succeed.
DATABASE_OUTAGE_ERRORS = (OperationalError, InterfaceError, PoolTimeoutError)
OUTAGE_ERRORS = (*DATABASE_OUTAGE_ERRORS, OSError)  # of the database or of storage

INSUFFICIENT_PRIVILEGE = "42501"
# Outages that psycopg does not classify as OperationalError: a read-only server, and the idle-in-transaction and
# transaction timeouts. The connection is discarded, since a new one may reach a writable server after a failover.
_DISCONNECT_SQLSTATES = ("25006", "25P03", "25P04")
_UNTRANSLATABLE_CHARACTER = "22P05"
_MIGRATION_LOCK = 0x65646974


class Now(FunctionElement[float]):
    """The database's Unix time, so that hosts whose clocks differ agree about lease expiry."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _compile_sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _compile_postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"


def get_error_code(error: BaseException) -> str | None:
    """Return the SQLSTATE or the SQLite error name of a database error."""
    driver_error = getattr(error, "orig", error)
    return getattr(driver_error, "sqlstate", None) or getattr(driver_error, "sqlite_errorname", None)


def is_disk_full(error: BaseException) -> bool:
    """Return True if `error` reports a full disk or quota, in storage or in either database."""
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    return get_error_code(error) in ("SQLITE_FULL", "53100")


class Database:
    def __init__(self, url: str | URL) -> None:
        self.engine = _create_engine(url)
        self._reader = _create_engine(
            url, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True, pool_pre_ping=False
        )

    def begin_transaction(self) -> AbstractContextManager[Connection]:
        """Return a context manager that commits on success and rolls back on an exception."""
        return self.engine.begin()

    def read_rows(self, query: Executable, **parameters: object) -> Sequence[RowMapping]:
        """Run `query` in one round trip, with no transaction or ping. Retry once if the pooled connection is dead."""
        try:
            return self._execute_query(query, parameters)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
            return self._execute_query(query, parameters)

    def _execute_query(self, query: Executable, parameters: dict[str, object]) -> Sequence[RowMapping]:
        with self._reader.connect() as connection:
            return connection.execute(query, parameters).mappings().all()

    def check_access(self) -> None:
        """Raise one of `DATABASE_OUTAGE_ERRORS` unless the database accepts writes. No row is changed."""
        with self.begin_transaction() as connection:
            connection.execute(text("UPDATE jobs SET due = due WHERE 1 = 0"))

    def migrate_schema(self, revision: str = "head") -> None:
        """Upgrade the schema to `revision`. A lock serializes processes that start concurrently."""
        from alembic import command, config, util

        with self.begin_transaction() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            alembic_config = config.Config(attributes={"connection": connection})
            alembic_config.set_main_option(
                "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
            )
            try:
                command.upgrade(alembic_config, revision)
            except util.CommandError:
                raise InputError("The database was written by a later version of editrules.") from None

    def close(self) -> None:
        self.engine.dispose()
        self._reader.dispose()


def _create_engine(address: str | URL, **overrides: Any) -> Engine:
    try:
        url = make_url(address)
    except ArgumentError, ValueError:
        raise InputError("EDITRULES_DATABASE_URL is not a URL.") from None
    connect_arguments: dict[str, int | str]
    if url.get_backend_name() == "sqlite":
        connect_arguments = {"timeout": 10}
        setup_statements = ["PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL", "PRAGMA secure_delete = ON"]
        setup_statements.append("PRAGMA foreign_keys = ON")
        setup_statements.append("PRAGMA wal_autocheckpoint = 256")  # Pages. The log must stay within its reserve.
    elif url.get_backend_name() in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
        connect_arguments = {"connect_timeout": 5, "tcp_user_timeout": 15_000, "keepalives_idle": 10}
        connect_arguments["client_encoding"] = "utf8"  # With SQL_ASCII, psycopg would return bytes for text.
        if url.host and "hostaddr" not in url.query:
            connect_arguments["hostaddr"] = ""  # PGHOSTADDR would override the URL's host.
        # Without this, a worker frozen in a transaction would lock its job's row against the reaper.
        setup_statements = ["SET idle_in_transaction_session_timeout = '10s'"]
    else:
        raise InputError("EDITRULES_DATABASE_URL must start with postgresql:// or sqlite://.")
    pool_options = {"pool_size": 8, "max_overflow": 0, "pool_timeout": 10, "pool_pre_ping": True} | overrides
    engine = create_engine(url, connect_args=connect_arguments, hide_parameters=True, **pool_options)

    @event.listens_for(engine, "connect")
    def _configure_connection(connection: Any, _record: object) -> None:
        for statement in setup_statements:
            connection.execute(statement)
        connection.commit()

    event.listen(engine, "handle_error", _translate_error, retval=True)
    return engine


def _translate_error(context: ExceptionContext) -> Exception | None:
    """Return the exception to raise for a PostgreSQL error that would otherwise count as an internal error."""
    error = context.original_exception
    code = get_error_code(error)
    if code == _UNTRANSLATABLE_CHARACTER:
        return InputError("The request has a character that the database's encoding cannot store. It should be UTF8.")
    if code in _DISCONNECT_SQLSTATES:
        context.is_disconnect = True
    elif code != INSUFFICIENT_PRIVILEGE:
        return None
    return OperationalError(context.statement, None, error, connection_invalidated=context.is_disconnect)
