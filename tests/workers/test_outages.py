"""The API's responses on a full disk, with a read-only database, and after a job has failed."""

import shutil

import pytest

from tests.batches import RULES, build_batch, compute_expected_result, create_job
from tests.review_client import create_key
from tests.servers import ServiceUnderTest, fill_disk, mount_small_disk
from workers.schemas import Failure
from workers.service_context import open_service_context
from workers.settings import Settings
from workers.store import job_queue


def test_download_and_delete_work_on_full_sqlite_disk(tmp_path, require_program):
    require_program("mount")
    with mount_small_disk(tmp_path / "data", 32 * 2**20) as is_mounted:
        if not is_mounted:
            pytest.skip("this user may not mount a file system")
        with ServiceUnderTest(tmp_path) as service:
            job = service.run_job(build_batch(), RULES)
            for _ in range(400):  # Their audit entries add up to more than the reserved log, so it must be reused.
                fill_disk(service.data_dir)
                assert service.http.get(f"/v1/jobs/{job.id}/results/edited.csv").status_code == 200
            assert service.http.post("/v1/jobs", json={"data": build_batch(), "rules": RULES}).status_code == 507
            fill_disk(service.data_dir)
            assert service.http.delete(f"/v1/jobs/{job.id}").status_code == 204
            assert shutil.disk_usage(service.data_dir).free > 0
            assert service.http.get("/v1/audit").json()["items"][0]["action"] == "delete"


def test_read_only_postgresql_is_outage_until_writable(postgres, tmp_path):
    url, body = postgres.create_database(), {"data": build_batch(), "rules": RULES}
    with ServiceUnderTest(tmp_path, database_url=url) as service:
        assert service.http.get("/readyz").status_code == 200
        postgres.set_read_only(url, True)
        assert service.http.get("/readyz").status_code == 503
        assert service.http.post("/v1/jobs", json=body).status_code == 503
        assert service.http.get("/v1/jobs").status_code == 200
        postgres.set_read_only(url, False)
        assert service.client.submit(build_batch(), RULES).id
        assert service.http.get("/readyz").status_code == 200


def test_failed_job_can_be_retried(tmp_path):
    with open_service_context(Settings(data_dir=tmp_path / "data")) as context:
        job = create_job(context, "default")
        job_queue.claim_next_job(context).record_failure(Failure(cause="outages", detail=""))
    with ServiceUnderTest(tmp_path) as service:
        path = f"/v1/jobs/{job.id}/retry"
        for organisation, role, expected_status in (("default", "read", 403), ("prices", "submit", 404)):
            headers = {"Authorization": f"Bearer {create_key(service, role, organisation=organisation)}"}
            assert service.http.post(path, headers=headers).status_code == expected_status

        assert service.client.retry(job.id).error is None
        assert service.download_result(service.client.wait(job.id)) == compute_expected_result(build_batch())
        assert service.http.post(path).status_code == 409
        actions = [entry["action"] for entry in service.http.get("/v1/audit").json()["items"]]
        assert actions.count("retry") == 1
