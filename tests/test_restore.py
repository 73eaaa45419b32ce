"""Backups of this version, and the stored state of every version, open and work."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest
from sqlalchemy import MetaData

from app.client import Client
from editrules.results.text_summary import format_summary
from tests.batches import RULES, build_batch, compute_expected_result
from tests.make_fixture import FIXTURES, create_backup
from tests.servers import ServiceUnderTest
from workers.store.database import Database


def copy_to_postgresql(sqlite_path, url):
    """Build the schema of an SQLite database's revision in PostgreSQL, and copy its rows."""
    with closing(Database(f"sqlite:///{sqlite_path}")) as source, closing(Database(url)) as target:
        metadata = MetaData()
        metadata.reflect(source.engine)
        version_table = metadata.tables["alembic_version"]
        target.migrate_schema(source.read_rows(version_table.select())[0]["version_num"])
        with target.begin_transaction() as connection:
            for table in metadata.sorted_tables:
                is_serial = list(table.primary_key.columns.keys()) == ["number"]
                for row in source.read_rows(table.select()) if table is not version_table else ():
                    omitted = {name for name, value in row.items() if value is None or (is_serial and name == "number")}
                    connection.execute(table.insert(), {name: row[name] for name in row.keys() - omitted})


@pytest.mark.parametrize("database_type", ["sqlite", "postgresql"])
@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*/")), ids=lambda path: path.name)
def test_stored_state_of_each_version_migrates(fixture, database_type, tmp_path, request):
    sqlite_path, settings = shutil.copytree(fixture, tmp_path / "data") / "editrules.db", {}
    if database_type == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgres").create_database()
        copy_to_postgresql(sqlite_path, settings["database_url"])
        sqlite_path.unlink()
    key = (fixture / "test-key.txt").read_text()
    with ServiceUnderTest(tmp_path, **settings) as service, Client(service.url, key) as client:
        waiting, finished = client.jobs()
        assert finished.rule_set == "annual@1"
        assert "30 records" in format_summary(json.loads(service.download_result(finished)["summary.json"]))
        assert service.download_result(client.wait(waiting.id)) == compute_expected_result(build_batch())
        assert service.run_job(build_batch(), rule_set="annual@1").status == "successful"


def test_live_sqlite_backup_restores(service, tmp_path):
    job = service.run_job(build_batch(), RULES)
    create_backup(service.data_dir, tmp_path / "data")
    with ServiceUnderTest(tmp_path) as restored:
        assert restored.download_result(restored.client.job(job.id)) == compute_expected_result(build_batch())


def test_live_postgresql_backup_restores_unfinished_jobs(postgres, require_program, tmp_path):
    source_directory, restored_directory, dump = tmp_path / "before", tmp_path / "after", tmp_path / "editrules.dump"
    source_directory.mkdir()
    source_url, restored_url = postgres.create_database(), postgres.create_database()
    with ServiceUnderTest(source_directory, database_url=source_url, lease_seconds=5) as service:
        jobs = [service.run_job(build_batch(), RULES), service.client.submit(build_batch(), RULES)]
        subprocess.run([require_program("pg_dump"), "--format=custom", f"--file={dump}", source_url], check=True)
        service.client.wait(jobs[1].id)  # So the files are newer than the dump.
        shutil.copytree(service.data_dir / "jobs", restored_directory / "data" / "jobs")
    subprocess.run([require_program("pg_restore"), "--no-owner", f"--dbname={restored_url}", dump], check=True)
    with ServiceUnderTest(restored_directory, database_url=restored_url) as restored:
        assert [restored.download_result(restored.client.wait(job.id)) for job in jobs] == [
            compute_expected_result(build_batch())
        ] * 2
