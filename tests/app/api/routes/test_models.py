import pytest

import editrules
from app.client import Client, ServiceError
from editrules import Options
from tests.batches import RULES, build_batch
from tests.servers import read_result_files

ERRONEOUS_RECORD = {"a": 1200, "b": 60, "total": 180}


@pytest.fixture(scope="module")
def fit_job(service):
    return service.client.wait(service.client.fit(build_batch(), RULES, options=Options(effort=0.2)).id)


@pytest.fixture(scope="module")
def local_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "data.csv"
    path.write_text(build_batch())
    return editrules.fit(path, RULES, effort=0.2)


def capture_error(call, *arguments, **keywords):
    with pytest.raises(ServiceError) as caught:
        call(*arguments, **keywords)
    return caught.value.problem.status, caught.value.problem.detail


def test_fit_job_matches_library(service, fit_job, local_model, tmp_path):
    model = service.client.model(fit_job.model)
    assert (fit_job.kind, model.id, model.job, model.records, model.fields) == (
        "fit",
        fit_job.id,
        fit_job.id,
        30,
        ["a", "b", "total"],
    )
    service.client.download_model(model.id, tmp_path / "model")
    assert (tmp_path / "model").read_bytes() == local_model.to_bytes()
    assert model in service.client.models()


def test_scores_match_library_at_full_precision(service, fit_job, local_model):
    assert service.client.score(fit_job.model, [ERRONEOUS_RECORD], ["b"]) == local_model.score(
        [ERRONEOUS_RECORD], ["b"]
    )
    body = '{"records": [{"a": 123456789012345678901, "b": 1, "total": 123456789012345678902}]}'
    response = service.http.post(
        f"/v1/models/{fit_job.model}/score", content=body, headers={"Content-Type": "application/json"}
    )
    (record,) = response.json()["records"]
    assert (record["failed_rules"], record["fields"]["a"]["reported"]) == ([], "123456789012345678901")
    status, detail = capture_error(service.client.score, fit_job.model, [ERRONEOUS_RECORD | {"a": "secret"}])
    assert status == 422 and "column 'a'" in detail and "secret" not in detail + service.read_logs()
    assert capture_error(service.client.score, fit_job.model, [ERRONEOUS_RECORD] * 101)[0] == 422


def test_job_with_stored_model_needs_no_rules(service, fit_job, local_model, tmp_path):
    (tmp_path / "late.csv").write_text(build_batch(3))
    job = service.run_job(build_batch(3), model=fit_job.model)
    editrules.edit(tmp_path / "late.csv", model=local_model).write(tmp_path / "library")
    assert job.model == fit_job.model and service.download_result(job) == read_result_files(tmp_path / "library")
    status, detail = capture_error(service.client.submit, build_batch(3), RULES + "a <= 5", model=fit_job.model)
    assert status == 422 and "not fitted under" in detail
    assert capture_error(service.client.submit, build_batch(3), model="absent")[0] == 422


def test_stored_model_outlives_its_job(service, tmp_path):
    job = service.run_job(build_batch(), RULES, options=Options(effort=0.1))
    model = service.client.keep_model(job.id)
    service.client.delete(job.id)
    service.client.download_model(model.id, tmp_path / "model")
    assert service.client.score(model.id, [ERRONEOUS_RECORD]).records[0].status == "edited"
    service.client.delete_model(model.id)
    assert (
        capture_error(service.client.score, model.id, [ERRONEOUS_RECORD])[0]
        == capture_error(service.client.model, model.id)[0]
        == 404
    )
    entries = service.http.get("/v1/audit").json()["items"]
    assert [entry["action"] for entry in entries if entry["subject"] == f"models/{model.id}"] == [
        "delete",
        "download",
        "save",
    ]
    stored = (service.data_dir / "jobs").glob("model-*/*")
    assert (tmp_path / "model").read_bytes() not in [path.read_bytes() for path in stored]


def test_model_upload_is_idempotent(service, local_model):
    def upload_model(content):
        return service.http.post("/v1/models", files={"file": content}, headers={"Idempotency-Key": "upload"})

    first, again = upload_model(local_model.to_bytes()), upload_model(local_model.to_bytes())
    assert first.status_code == 201 and first.json() == again.json() and first.json()["job"] is None
    assert first.headers["Location"] == f"/v1/models/{first.json()['id']}"
    status, detail = capture_error(service.client.upload_model, local_model.to_bytes()[:-300])
    assert status == 422 and "damaged" in detail


def test_invalid_model_source_is_rejected(service, fit_job):
    assert "at least 10 records" in capture_error(service.client.fit, build_batch(5), RULES)[1]
    tiny = service.run_job(build_batch(2), RULES, options=Options(effort=0.1))
    assert "at least 10 records" in capture_error(service.client.keep_model, tiny.id)[1]
    for body in {}, {"job": fit_job.id, "rules": RULES}, {"file": "text"}, {"job": "../x"}:
        assert service.http.post("/v1/models", json=body).status_code == 422


def test_model_is_isolated_by_organisation(service, fit_job):
    with Client(service.url, service.create_key("others")) as other:
        assert list(other.models()) == []
        assert (
            capture_error(other.submit, build_batch(), model=fit_job.model)[0]
            == capture_error(other.keep_model, fit_job.id)[0]
            == 422
        )


@pytest.mark.parametrize(
    ("body", "status", "expected_message"),
    [
        (r'{"records": [{"a": 1, "\ud800": 2}]}', 200, "which is ignored"),
        (r'{"records": [{"a": 1}], "locked": ["\ud800"]}', 422, "no column"),
        ('{"records": [{"a": 1e99999999999999999999}]}', 422, "column 'a' is not a finite number"),
        ('{"records": [{"a": secret}]}', 400, "not a JSON object (character 19)"),
    ],
)
def test_malformed_score_request_is_not_internal_error(service, fit_job, body, status, expected_message):
    response = service.http.post(
        f"/v1/models/{fit_job.model}/score", content=body, headers={"Content-Type": "application/json"}
    )
    assert response.status_code == status and expected_message in response.text and "secret" not in response.text


def test_form_encoded_score_request_returns_415(service, fit_job):
    response = service.http.post(f"/v1/models/{fit_job.model}/score", data={"records": "[]"})
    assert response.status_code == 415 and "application/json" in response.text


def test_fit_job_accepts_title(service):
    body = {"data": build_batch(), "rules": RULES, "options": {"effort": 0.1}, "title": "Spring"}
    assert service.client.wait(service.http.post("/v1/models", json=body).json()["id"]).title == "Spring"
