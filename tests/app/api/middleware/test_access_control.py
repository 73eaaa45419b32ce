import socket

import pytest

from tests.batches import RULES, build_batch
from tests.review_client import ReviewClient

# Posts that store nothing.
READ_ONLY_POSTS = {"/v1/rules/validate", "/v1/pool", "/v1/jobs/{id}/estimates", "/v1/jobs/{id}/search"}
READ_ONLY_POSTS |= {"/v1/models/{id}/score"}
REVIEWER_PATHS = {"/v1/audit", "/v1/jobs/{id}/records/{record}/decisions", "/v1/jobs/{id}/records/{record}/undo"}


@pytest.fixture(scope="module")
def routes(service):
    """Every operation under /v1 in the OpenAPI document, with path parameters of existing resources."""
    job = service.run_job(build_batch(), RULES)
    ReviewClient(service, job.id).get("review")  # Waits for the result index.
    service.client.save_rule_set("guarded", RULES)
    model = service.client.keep_model(job.id)
    return [
        (
            method,
            path,
            path.format(
                id=model.id if "models" in path else job.id,
                name="guarded",
                version=1,
                record=1,
                file="data" if "inputs" in path else "edited.csv",
            ),
        )
        for path, operations in service.http.get("/openapi.json").json()["paths"].items()
        for method in operations
        if path.startswith("/v1")
    ]


def send_request(service, key, method, url):
    body = {"total": ["total"]} if url.endswith("/estimates") else None
    body = {"records": [{"a": 1}]} if url.endswith("/score") else body
    return service.http.request(method, url, json=body, headers={"Authorization": f"Bearer {key}"})


def test_every_route_rejects_missing_wrong_or_revoked_key(service, routes):
    revoked = service.create_key("default")
    assert send_request(service, revoked, "get", "/v1/jobs").status_code == 200
    assert service.run_command("keys", "revoke", revoked.split("_")[1]).returncode == 0
    for method, _, url in routes:
        unauthenticated = service.http.build_request(method, url)
        del unauthenticated.headers["Authorization"]
        responses = (
            service.http.send(unauthenticated),
            send_request(service, "wrong", method, url),
            send_request(service, revoked, method, url),
        )
        assert [response.status_code for response in responses] == [401] * 3, url
    assert not [path for path in service.data_dir.glob("editrules.db*") if revoked.encode() in path.read_bytes()]


def test_every_route_isolates_organisations(service, routes):
    other_key = service.create_key("other-organisation")
    for method, path, url in routes:
        response = send_request(service, other_key, method, url)
        if "{" in path and method != "put":
            assert response.status_code == 404, url
        elif method == "get":
            assert [item for item in response.json()["items"] if item.get("key_id") != "operator"] == []
    headers = {"Authorization": f"Bearer {other_key}"}
    assert (
        service.http.post("/v1/jobs", json={"data": build_batch(), "rule_set": "guarded"}, headers=headers).status_code
        == 422
    )
    assert service.http.put("/v1/rule-sets/guarded", json={"rules": "x > 0"}, headers=headers).json()["version"] == 1
    assert {
        send_request(service, service.key, method, url).status_code for method, _, url in routes if method == "get"
    } == {200}


@pytest.mark.parametrize("role", ["read", "review"])
def test_every_route_enforces_its_role(service, routes, role):
    key = service.create_key("default", role)
    for method, path, url in routes:
        allowed = role == "review" if path in REVIEWER_PATHS else path in READ_ONLY_POSTS or method == "get"
        assert (send_request(service, key, method, url).status_code == 403) is not allowed, url


@pytest.mark.parametrize(
    ("path", "media_type", "size"),
    [
        ("jobs", "multipart/form-data; boundary=x", 21 * 2**20),
        ("jobs", "application/json", 2 * 2**20),
        ("rules/validate", "application/json", 2 * 2**20),
    ],
)
def test_oversized_body_is_rejected_by_content_length(service, path, media_type, size):
    head = (
        f"POST /v1/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.key}\r\nContent-Type: {media_type}\r\n"
    )
    with socket.create_connection(("127.0.0.1", service.http.base_url.port), timeout=60) as connection:
        connection.sendall(f"{head}Content-Length: {size}\r\n\r\n".encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


def test_oversized_chunked_body_is_rejected(service):
    chunks = (b" " * 2**16 for _ in range(20))
    response = service.http.post("/v1/jobs", content=chunks, headers={"content-type": "application/json"})
    assert (response.status_code, response.json()["status"]) == (413, 413)
