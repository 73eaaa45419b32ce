from pathlib import Path

import editrules
from editrules.inference.options import EstimateOptions, PoolOptions, RegressOptions
from tests.batches import RULES, build_batch
from tests.servers import read_result_files

READING = Path(__file__).parents[4] / "examples" / "reading.csv"


def test_estimates_match_library(service, tmp_path):
    job, options = service.run_job(build_batch(), RULES), {"total": ["total"], "linear": ["a ~ b"], "population": 90}
    service.client.download(job, tmp_path)
    response = service.client.estimate(job.id, EstimateOptions(**options))
    assert response.model_dump() == editrules.estimate(tmp_path, **options).as_json()
    path = f"/v1/jobs/{job.id}/estimates"
    assert "no column 'c'" in service.http.post(path, json={"total": ["c"]}).json()["detail"]
    other = {"Authorization": f"Bearer {service.create_key('another')}"}
    assert service.http.post(path, json={}, headers=other).status_code == 404


def test_pool_applies_rubin_rules(service):
    [row] = service.client.pool("estimate,variance\n1,2\n3,2\n", PoolOptions(df=10)).estimates
    assert (row["estimate"], row["between"]) == (2, 2)


def test_regression_job_matches_library(service, tmp_path):
    options = {"formula": "read ~ iq + treat", "auxiliary": ["absent"], "draws": 100}
    job = service.client.wait(service.client.regress(READING, RegressOptions(**options)).id)
    editrules.regress(READING, **options).write(tmp_path)
    assert service.download_result(job) == read_result_files(tmp_path)
    assert service.http.post(f"/v1/jobs/{job.id}/estimates", json={}).status_code == 409


def test_invalid_formula_is_rejected_at_submission(service):
    response = service.http.post("/v1/regressions", json={"data": build_batch(), "options": {"formula": "a ~ b +"}})
    assert response.status_code == 422
    assert "character 8" in response.json()["detail"]
