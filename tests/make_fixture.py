"""Store this version's database and results in tests/fixtures, for every later version to open.

uv run python -m tests.make_fixture
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from editrules import __version__
from tests.batches import RULES, build_batch, create_job
from tests.servers import ServiceUnderTest
from workers.service_context import open_service_context
from workers.settings import Settings

FIXTURES = Path(__file__).parent / "fixtures"


def create_backup(data_dir, target):
    """Copy the database before the files: every file that it refers to was stored before the commit."""
    target.mkdir(parents=True)
    with closing(sqlite3.connect(data_dir / "editrules.db")) as database:
        database.execute("VACUUM INTO ?", [str(target / "editrules.db")])
    shutil.copytree(data_dir / "jobs", target / "jobs")


def create_fixture(target):
    with tempfile.TemporaryDirectory() as name, ServiceUnderTest(Path(name)) as service:
        key = service.create_key("default", "read")
        service.client.save_rule_set("annual", RULES)
        assert service.run_job(build_batch(), rule_set="annual").status == "successful"
        service.api.stop()
        with open_service_context(
            Settings(data_dir=service.data_dir, database_url=None, s3_bucket=None, s3_endpoint=None)
        ) as context:
            create_job(context, "default")
        shutil.rmtree(target, ignore_errors=True)
        create_backup(service.data_dir, target)
        (target / "test-key.txt").write_text(key)


if __name__ == "__main__":
    create_fixture(FIXTURES / __version__)
