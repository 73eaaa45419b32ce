"""Jobs that version 0.2.0 stored, with decisions, from files that this version reads differently.

The archive has that version's data directory and, as TITLE.json, its response to a search for each job's records.
"""

import json
import shutil

import pytest

from tests.make_fixture import FIXTURES
from tests.review_client import ReviewClient
from tests.servers import ServiceUnderTest


@pytest.fixture(scope="module")
def upgraded_service(tmp_path_factory):
    directory = tmp_path_factory.mktemp("upgraded")
    shutil.unpack_archive(FIXTURES / "reviewed-jobs-0.2.0.tar.xz", directory)
    with ServiceUnderTest(directory) as service:
        yield service


def list_rows(clerk):
    return clerk.post("search", sort="record").raise_for_status().json()["items"]


def select_members(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


@pytest.mark.parametrize(
    "title",
    [
        "totals",  # A row of totals among the records, which is now left out.
        "subtotal",  # A subtotal in the batch and in the previous period, which is now refused. The result is xlsx.
        "cp1252",  # Text that is now detected as cp1250, decimal commas, and a rule that nearly every record fails.
    ],
)
def test_records_and_decisions_survive_the_upgrade_and_a_rerun(upgraded_service, title):
    service = upgraded_service
    job = next(job for job in service.client.jobs() if job.title == title)
    expected_rows = json.loads((service.directory / f"{title}.json").read_bytes())["items"]
    clerk = ReviewClient(service, job.id)
    members = "record", "id", "reported", "decided", "reviewed"
    assert select_members(list_rows(clerk), *members, "values") == select_members(expected_rows, *members, "values")
    assert clerk.decide_record(23, b="accept")["history"][0]["comment"] == "By telephone"
    decided_rows = list_rows(clerk)

    rerun = service.client.wait(clerk.post("reruns").raise_for_status().json()["id"])
    assert rerun.status == "successful", rerun.error
    rerun_rows = list_rows(ReviewClient(service, rerun.id))
    assert select_members(rerun_rows, *members) == select_members(decided_rows, *members)
    assert rerun_rows[15]["values"] == decided_rows[15]["values"]
    assert "4321" in rerun_rows[22]["values"]
