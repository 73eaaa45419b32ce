"""The commands of docker-compose.yml as plain processes on loopback. No container is built or run."""

import re
import secrets
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import redis
import yaml

from app.client import Client
from editrules import Options
from tests.batches import RULES, build_batch, compute_expected_result
from tests.servers import COMMAND, Process, build_clean_environment, find_free_port, read_result_files, wait_until
from workers.settings import Settings

COMPOSE_FILE = Path(__file__).parents[1] / "docker-compose.yml"
SENTINEL = "MARKED7351"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres, require_program):
    require_program("redis-server")
    directory, secret = tmp_path_factory.mktemp("compose"), secrets.token_hex()
    ports = {"8000": find_free_port(), "6379": find_free_port(), "5432": postgres.port}
    text = re.sub(r"\b(8000|6379|5432)\b", lambda match: str(ports[match[0]]), COMPOSE_FILE.read_text())
    text = re.sub(r"\$\{\w+:\?[^}]*\}", secret, text).replace("0.0.0.0", "127.0.0.1")
    text = re.sub(r"\$\{\w+:-\}", '""', text)
    text = re.sub(r"@(redis|postgres):", "@127.0.0.1:", text)
    text = text.replace(
        f"{postgres.port}/editrules", f"{postgres.port}/{postgres.create_database().rpartition('/')[2]}"
    )
    services = yaml.safe_load(text)["services"]
    services["redis"]["command"] += ["--bind", "127.0.0.1"]
    base_environment = build_clean_environment() | {
        "EDITRULES_DATA_DIR": str(directory / "data"),
        "EDITRULES_LOG_LEVEL": "debug",
    }
    base_environment["PATH"] = (
        f"{Path(COMMAND).parent}:{base_environment['PATH']}:{Path(require_program('pg_isready')).parent}"
    )
    environments = {name: service["environment"] | base_environment for name, service in services.items()}
    with ExitStack() as exit_stack:
        processes = {}
        for name, port in (("redis", ports["6379"]), ("worker", None), ("api", ports["8000"])):
            processes[name] = Process(
                services[name]["command"], directory / name, port, env=environments[name], cwd=directory
            )
            exit_stack.callback(processes[name].kill)
        url = f"http://127.0.0.1:{ports['8000']}"
        client = exit_stack.enter_context(Client(url, secret))
        yield SimpleNamespace(
            url=url, secret=secret, client=client, services=services, environments=environments, processes=processes
        )


def test_compose_file_is_valid_without_default_secrets():
    checker = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", COMPOSE_FILE]
    subprocess.run(checker, check=True)
    substitutions = re.findall(r"\$\{(\w+)([^}]*)\}", COMPOSE_FILE.read_text())
    required = {name for name, modifier in substitutions if modifier.startswith(":?")}
    assert required == {"POSTGRES_PASSWORD", "REDIS_PASSWORD", "EDITRULES_API_KEY"}
    assert {modifier for _, modifier in substitutions if not modifier.startswith(":?")} == {":-", ":+-external"}


@pytest.mark.parametrize("service_name", ["api", "worker"])
def test_every_optional_setting_is_passed_through(service_name):
    environment = yaml.safe_load(COMPOSE_FILE.read_text())["services"][service_name]["environment"]
    for name in Settings.model_fields.keys() - {"data_dir", "database_url", "broker_url", "api_key"}:
        variable = f"EDITRULES_{name.upper()}"
        assert environment[variable] == f"${{{variable}:-}}"


def test_workers_have_external_network_only_with_s3_endpoint():
    compose = yaml.safe_load(COMPOSE_FILE.read_text())
    assert compose["services"]["worker"]["networks"] == ["inside", "storage${EDITRULES_S3_ENDPOINT:+-external}"]
    internal_networks = {name for name, network in compose["networks"].items() if network.get("internal")}
    assert internal_networks == {"inside", "storage"}
    assert "storage-external" in compose["networks"]


def test_job_runs_on_celery_worker(stack, tmp_path):
    stack.client.download(stack.client.wait(stack.client.submit(build_batch(), RULES).id), tmp_path)
    assert read_result_files(tmp_path) == compute_expected_result(build_batch())
    wait_until(
        lambda: any(entry.get("ending") == "successful" for entry in stack.processes["worker"].read_log_events())
    )


def test_health_checks_pass(stack):
    for name, service in stack.services.items():
        kind, *arguments = service["healthcheck"]["test"]
        subprocess.run(arguments, shell=kind == "CMD-SHELL", env=stack.environments[name], check=True)


def test_cell_value_reaches_no_log_metric_error_or_broker(stack):
    broker, traffic = redis.Redis.from_url(stack.environments["api"]["EDITRULES_BROKER_URL"]), []
    sentinel_batch = build_batch().replace("r1,137,", f"r1,{SENTINEL},")
    padding = "".join(
        f"p{number},1,2,3{' ' * 1000}\n" for number in range(9000)
    )  # Too large to validate on submission.
    with broker.monitor() as monitor, httpx.Client(base_url=stack.url, trust_env=False, timeout=600) as http:

        def record_traffic():
            with suppress(redis.RedisError):
                while "the-end" not in (command := monitor.next_command()["command"]):
                    traffic.append(command)

        listener = threading.Thread(target=record_traffic, daemon=True)
        listener.start()
        http.headers["Authorization"] = f"Bearer {stack.secret}"
        rejections = [
            http.post("/v1/jobs", json={"data": sentinel_batch, "rules": RULES}),
            http.post("/v1/jobs", json={"data": [{"a": {"nested": SENTINEL}}, SENTINEL], "rules": RULES}),
            http.post("/v1/jobs", json={"data": f'a,b,total\n1,2,"{SENTINEL}\n1,2,3,4,{SENTINEL}', "rules": RULES}),
            http.post("/v1/jobs", json={"data": build_batch(), "rules": RULES, "options": {"seed": SENTINEL}}),
            http.post("/v1/jobs", files={"data": (SENTINEL, f"PAR1\x15{SENTINEL}")}, data={"rules": RULES}),
            http.post("/v1/jobs", content=f'{{"data": {SENTINEL}', headers={"content-type": "application/json"}),
            http.post("/v1/jobs", content=SENTINEL, headers={"content-type": "multipart/form-data; boundary=x"}),
            http.post("/v1/rules/validate", json={"data": sentinel_batch, "rules": RULES}),
            http.get(f"/v1/jobs/{SENTINEL}"),
            http.get(f"/{SENTINEL}?limit={SENTINEL}"),
            http.get(f"/v1/jobs?limit={SENTINEL}"),
        ]
        failed_job = stack.client.wait(stack.client.submit(sentinel_batch + padding, RULES).id)
        valid_job = stack.client.wait(stack.client.submit(build_batch().replace("r1,", f"{SENTINEL},"), RULES).id)
        outputs = [http.get("/metrics").text, http.get("/v1/audit").text, failed_job.model_dump_json()]
        broker.echo("the-end")
        listener.join()
    assert (failed_job.error.cause, valid_job.status) == ("input", "successful")
    assert all(response.is_client_error for response in rejections)
    assert any("editrules.wake" in command for command in traffic)
    outputs += (
        [response.text for response in rejections]
        + traffic
        + [process.log_path.read_text() for process in stack.processes.values()]
    )
    assert not [text for text in outputs if SENTINEL in text or stack.secret in text]


def test_stopped_worker_releases_its_job(stack):
    job = stack.client.submit(build_batch(5000), RULES, options=Options(effort=100))
    wait_until(lambda: stack.client.job(job.id).stage == "fitting")
    assert stack.processes["worker"].stop() == 0
    assert stack.client.job(job.id).status == "accepted"
    stack.client.delete(job.id)
    stack.processes["worker"].start()
