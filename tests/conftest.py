"""Servers and services that tests share. Each starts on first use."""

import os
from contextlib import closing

import pytest

from tests.servers import Postgres, ServiceUnderTest, find_program
from workers.service_context import open_service_context
from workers.settings import Settings


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def require_program():
    def get_program_path(name):
        return find_program(name) or pytest.skip(f"{name} is not installed")

    return get_program_path


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment():
    """No test may touch a deployment that the developer's environment specifies."""
    with pytest.MonkeyPatch.context() as patch:
        for name in Settings.model_fields:
            patch.delenv(f"EDITRULES_{name.upper()}", raising=False)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(scope="session")
def postgres(require_program):
    require_program("initdb")
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """The embedded service."""
    with ServiceUnderTest(
        tmp_path_factory.mktemp("service"), max_json="1MiB", max_upload="20MiB", writes_per_minute=10**5
    ) as embedded_service:
        yield embedded_service


@pytest.fixture(params=["sqlite", "postgresql"])
def service_context(request, tmp_path):
    """A job store on each database, with no worker."""
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    with open_service_context(Settings(data_dir=tmp_path / "data", database_url=url)) as context:
        yield context
