import re
import subprocess
import sys
from pathlib import Path

from tests.batches import RULES, build_batch


def test_api_conforms_to_openapi_document(service, tmp_path):
    job = service.run_job(build_batch(), RULES)
    # Most generated ids do not exist, so GET routes receive the id of a real job.
    (tmp_path / "schemathesis.toml").write_text(
        f'[[operations]]\ninclude-method = "GET"\nparameters = {{id = "{job.id}", file = "edited.csv"}}'
    )
    # A schema cannot express the rule grammar, so a conforming request may still be rejected.
    checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *checks]
    command += ["-H", f"Authorization: Bearer {service.key}", "--max-examples", "8", "--seed", "1"]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "120"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]


def test_docs_page_uses_only_local_assets(service):
    page = service.http.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert links
    assert all(link.startswith("/") and service.http.get(link).status_code == 200 for link in links)
    assert '"validatorUrl": null' in page


def test_health_readiness_and_metrics(service):
    assert service.client.health().status == "ok"
    assert service.http.get("/readyz").json() == {"database": True, "storage": True, "queue": True}
    service.http.get("/v1/jobs/someone")
    metrics = service.http.get("/metrics").text
    assert 'editrules_jobs{status="accepted"}' in metrics
    assert 'route="/v1/jobs/{id}",status="404"' in metrics


def test_api_imports_no_numerical_library():
    program = "import sys, app.api.server; assert not {'cvxpy', 'numba', 'scipy', 'polars'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
