import secrets

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import make_url, select, text

from editrules import InputError
from tests.batches import create_job
from tests.servers import wait_until
from workers.service_context import open_database, open_service_context
from workers.settings import Settings, read_settings
from workers.store import jobs, schema
from workers.store.database import OUTAGE_ERRORS


def test_migrations_match_schema(service_context):
    with service_context.database.begin_transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_database_from_later_version_is_rejected(service_context):
    with service_context.database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(InputError, match="later version"):
        service_context.database.migrate_schema()


def test_no_request_fails_after_postgresql_restart(postgres, tmp_path):
    with open_service_context(Settings(data_dir=tmp_path, database_url=postgres.create_database())) as service_context:
        job = create_job(service_context)
        assert jobs.find_job(service_context.database, "census", job.id) == job
        postgres.crash()
        postgres.start()
        assert jobs.find_job(service_context.database, "census", job.id) == job
        assert create_job(service_context).status == "accepted"


def test_invalid_setting_is_named_in_error(monkeypatch):
    monkeypatch.setenv("EDITRULES_JOB_MEMORY", "plenty")
    with pytest.raises(InputError, match="EDITRULES_JOB_MEMORY"):
        read_settings()


def test_idle_transaction_timeout_is_outage(postgres):
    with open_database(Settings(database_url=postgres.create_database())) as database:
        with pytest.raises(OUTAGE_ERRORS), database.begin_transaction() as connection:
            process_id = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            connection.exec_driver_sql("SET idle_in_transaction_session_timeout = 1")
            is_connected = text(f"SELECT 1 FROM pg_stat_activity WHERE pid = {process_id}")
            wait_until(lambda: not database.read_rows(is_connected))
            connection.execute(select(1))
        database.check_access()


def test_sql_ascii_database_stores_any_text(postgres, tmp_path):
    url = postgres.create_database("TEMPLATE template0 ENCODING 'SQL_ASCII'")
    with open_service_context(Settings(data_dir=tmp_path, database_url=url)) as context:
        job = create_job(context, "Росстат", title="Økonomi 統計")
        assert jobs.find_job(context.database, "Росстат", job.id).title == "Økonomi 統計"


def test_text_outside_database_encoding_is_input_error(postgres, tmp_path):
    url = postgres.create_database("TEMPLATE template0 ENCODING 'LATIN1'")
    with open_service_context(Settings(data_dir=tmp_path, database_url=url)) as context:
        assert create_job(context, "Økonomi").status == "accepted"
        with pytest.raises(InputError, match="encoding"):
            create_job(context, "統計")


@pytest.mark.parametrize("privilege", ["CREATE", "ALL"])
def test_role_without_privilege_is_reported(postgres, privilege):
    url, role = postgres.create_database(), f"role_{secrets.token_hex(4)}"
    with psycopg.connect(url) as connection:
        connection.execute(f"CREATE ROLE {role} LOGIN; REVOKE {privilege} ON SCHEMA public FROM PUBLIC")
    settings = Settings(database_url=make_url(url).set(username=role).render_as_string())
    with pytest.raises(InputError, match="CREATE privileges"), open_database(settings):
        pass


def test_corrupt_sqlite_file_is_reported(tmp_path):
    (tmp_path / "editrules.db").write_text("not a database " * 100)
    with pytest.raises(OSError, match="cannot be opened"), open_database(Settings(data_dir=tmp_path)):
        pass


def test_pghostaddr_does_not_override_url(postgres, monkeypatch):
    url = postgres.create_database()
    monkeypatch.setenv("PGHOSTADDR", "not an address")
    with open_database(Settings(database_url=url)) as database:
        database.check_access()
