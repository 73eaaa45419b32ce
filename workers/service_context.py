"""The resources shared by the API and the workers: settings, database, storage and scratch space."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from sqlalchemy import URL
from sqlalchemy.exc import DBAPIError

from editrules.errors import InputError
from workers.logs import configure_logging
from workers.scratch import ScratchSpace
from workers.settings import Settings, read_settings
from workers.store.database import INSUFFICIENT_PRIVILEGE, Database, get_error_code
from workers.store.storage import FileSystemStorage, Storage

_NO_USABLE_SCHEMA = "3F000"  # SQLSTATE


@dataclass(frozen=True)
class ServiceContext:
    settings: Settings
    database: Database
    storage: Storage
    scratch: ScratchSpace


@contextmanager
def open_database(settings: Settings) -> Iterator[Database]:
    """Connect to `settings.database_url`, or to SQLite in `settings.data_dir`, and migrate the schema."""
    url: str | URL
    if settings.database_url:
        url = settings.database_url.get_secret_value()
    else:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = settings.data_dir.absolute() / "editrules.db"
        if not path.exists():
            path.touch(mode=0o600)
        url = URL.create("sqlite", database=str(path))
    with closing(Database(url)) as database:
        try:
            database.migrate_schema()
        except DBAPIError as error:
            reason = str(error.orig).partition("\nLINE ")[0]
            if get_error_code(error) in (INSUFFICIENT_PRIVILEGE, _NO_USABLE_SCHEMA):
                raise InputError(
                    f"The role in EDITRULES_DATABASE_URL cannot create or alter the tables: {reason}. It needs the"
                    " USAGE and CREATE privileges on a schema, and must own the tables."
                ) from None
            raise OSError(f"The database cannot be opened: {reason}") from None
        yield database


@contextmanager
def open_service_context(settings: Settings) -> Iterator[ServiceContext]:
    """Open the database, storage and scratch space that `settings` specifies."""
    root = settings.data_dir.absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    storage: Storage
    if settings.s3_bucket or settings.s3_endpoint:
        from workers.store.s3 import S3Storage

        storage = S3Storage(settings)
    else:
        storage = FileSystemStorage(root / "jobs")
    with ExitStack() as stack:
        database = stack.enter_context(open_database(settings))
        yield ServiceContext(settings, database, storage, stack.enter_context(closing(ScratchSpace(root / "scratch"))))


@contextmanager
def initialize_service_process() -> Iterator[ServiceContext]:
    """Open the context that the environment specifies, and keep this process's logs and files confidential."""
    settings = read_settings()
    configure_logging(settings.log_level)
    os.umask(0o077)
    if os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core dump would contain cell values.
    with open_service_context(settings) as context:
        tempfile.tempdir = str(context.scratch.path)  # Uploads are spooled there.
        yield context
