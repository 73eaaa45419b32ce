import json

import numpy as np
import polars as pl
import pytest

from app.client import Client, ServiceError
from editrules import Options
from tests.batches import INFEASIBLE_RULES, RULES, build_batch, compute_expected_result
from tests.servers import wait_until


def test_multipart_job_matches_library(service):
    fields = {"rules": RULES, "options": '{"seed": 5}'}
    response = service.http.post("/v1/jobs", files={"data": ("../../b.csv", build_batch())}, data=fields)
    assert response.status_code == 202
    stream = service.http.get(f"{response.headers['location']}/events")
    last = json.loads(stream.text.split("data: ")[-1])
    assert stream.headers["content-type"].startswith("text/event-stream")
    assert last == service.http.get(response.headers["location"]).json()
    assert (last["status"], last["progress"], last["unresolved"]) == ("successful", 1, 0)
    assert service.download_result(service.client.job(last["id"])) == compute_expected_result(build_batch(), seed=5)


def test_json_body_preserves_precision(service):
    records = '[{"id": "007", "a": 1, "other": 0.12345678901234567890123}, {"id": "008", "a": 2, "other": 1}]'
    body = f'{{"data": {records}, "rules": ["a >= 0"], "options": null}}'
    response = service.http.post("/v1/jobs", content=body, headers={"content-type": "application/json"})
    assert (
        b"007,1,0.12345678901234567890123"
        in service.download_result(service.client.wait(response.json()["id"]))["edited.csv"]
    )


def test_job_is_reproducible_from_stored_inputs(service):
    job = service.run_job(
        build_batch(), RULES, side_tables={"previous": build_batch(20)}, options=Options(imputations=2)
    )
    inputs = {file.name: service.http.get(f"/v1/jobs/{job.id}/inputs/{file.name}").content for file in job.inputs}
    side_tables = {"previous": inputs["previous"]}
    again = service.run_job(
        inputs["data"], inputs["rules.txt"], side_tables=side_tables, options=Options(**job.options)
    )
    assert service.download_result(again) == service.download_result(job)
    assert json.loads(service.download_result(job)["summary.json"])["input_hashes"]["previous"]


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        ({"rules": INFEASIBLE_RULES}, "infeasible"),
        ({"rules": "totl >= 0"}, "total"),
        ({"rules": "a >= 0\nb >="}, "line 2"),
        ({"rule_set": "annual"}, "but not both"),
        ({"rules": None, "rule_set": "absent"}, "no rule set"),
        ({"data": None}, "lacks the part 'data'"),
        ({"data": []}, "no records"),
        ({"options": {"imputations": 0}}, "options.imputations"),
        ({"options": {"weight": "absent"}}, "absent"),
        ({"rule": "a >= 0"}, "unknown part"),
    ],
)
def test_invalid_input_creates_no_job(service, change, expected_message):
    newest = service.http.get("/v1/jobs").json()["items"][:1]
    response = service.http.post("/v1/jobs", json={"data": build_batch(), "rules": RULES} | change)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert expected_message in response.json()["detail"]
    assert [job["id"] for job in service.http.get("/v1/jobs").json()["items"][:1]] == [job["id"] for job in newest]


def test_large_batch_cells_are_validated_by_job(service):
    large = "id,a,b,note\n" + "".join(f"{number},1,2,{'x' * 1000}\n" for number in range(9000))
    with pytest.raises(ServiceError, match="infeasible"):
        service.client.submit(large, INFEASIBLE_RULES)
    with pytest.raises(ServiceError, match="no column 'total'"):
        service.client.submit(large, RULES)
    job = service.run_job(large.replace("note", "total"), RULES)
    assert (job.status, job.error.cause, job.attempt) == ("failed", "input", 1)
    assert "total" in job.error.detail


def test_idempotency_key_returns_first_job(service):
    first = service.client.submit(build_batch(), RULES, idempotency_key="march")
    assert service.client.submit(build_batch(), RULES, idempotency_key="march").id == first.id
    with pytest.raises(ServiceError, match="another request"):
        service.client.submit(build_batch(31), RULES, idempotency_key="march")


def test_pagination_lists_each_job_once(service):
    key = service.create_key("paging")
    with Client(service.url, key) as client:
        ids = [client.submit(build_batch(3), RULES).id for _ in range(3)][::-1]
        assert [job.id for job in client.jobs()] == ids
    headers = {"Authorization": f"Bearer {key}"}
    first = service.http.get("/v1/jobs", params={"limit": 2}, headers=headers).json()
    second = service.http.get("/v1/jobs", params={"limit": 2, "before": first["next"]}, headers=headers).json()
    assert ([job["id"] for job in first["items"] + second["items"]], second["next"]) == (ids, None)


def test_cancellation_frees_worker(service):
    job = service.client.submit(build_batch(5000), RULES, options=Options(effort=100))
    wait_until(lambda: service.client.job(job.id).stage == "fitting")
    assert service.client.cancel(job.id).status == "dismissed"
    assert service.http.get(f"/v1/jobs/{job.id}/results/edited.csv").status_code == 409
    following = service.run_job(build_batch(), RULES)
    assert following.status == "successful"
    assert [
        entry["ending"] for entry in service.api.read_log_events() if entry.get("job") == job.id and "ending" in entry
    ] == ["lease lost"]
    assert service.http.post(f"/v1/jobs/{following.id}/cancel").status_code == 409


def test_job_deletion_removes_private_files(service):
    cached_files = set(service.data_dir.glob("scratch/*/*/*"))  # The result indexes of other tests.
    job = service.run_job(build_batch().replace("r1,", "to-be-deleted,"), RULES)
    service.http.get(f"/v1/jobs/{job.id}/results/edited.csv")
    assert not [
        path for path in (service.data_dir, *service.data_dir.glob("[je]*/**/*")) if path.stat().st_mode & 0o077
    ]
    assert not (service.data_dir / "editrules.db").stat().st_mode & 0o077
    service.client.delete(job.id)
    assert service.http.get(f"/v1/jobs/{job.id}").status_code == 404
    assert not (service.data_dir / "jobs" / job.id).exists()
    wait_until(lambda: set(service.data_dir.glob("scratch/*/*/*")) <= cached_files, 30)
    assert not [
        path for path in service.data_dir.rglob("*") if path.is_file() and b"to-be-deleted" in path.read_bytes()
    ]
    entries = [entry for entry in service.http.get("/v1/audit").json()["items"] if job.id in entry["subject"]]
    assert [(entry["action"], entry["key_id"]) for entry in reversed(entries)] == [
        ("submit", "environment"),
        ("successful", "service"),
        ("download", "environment"),
        ("delete", "environment"),
    ]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_missing_column_in_large_batch_is_rejected_at_submission(service, tmp_path, suffix):
    frame = pl.DataFrame(np.random.default_rng(0).random((400_000, 3)), ["a", "b", "totl"])
    path = tmp_path / f"large.{suffix}"
    if suffix == "parquet":
        frame.write_parquet(path, compression="uncompressed")
    else:
        frame.write_csv(path, float_precision=6)
    assert path.stat().st_size > 8 * 2**20
    for rules, options, name in (RULES, Options(), "total"), ("a >= 0", Options(weight="w"), "w"):
        with pytest.raises(ServiceError, match=f"no column '{name}'"):
            service.client.submit(path, rules, options=options)
