import httpx
import pytest

from tests.review_client import create_key

PAGE = {"X-Editrules-Page": "1"}
RULES = {"rules": "a > 0"}


@pytest.fixture
def browser(service):
    with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as client:
        yield client


def sign_in(browser, key, **headers):
    return browser.post("/v1/session", headers={"Authorization": f"Bearer {key}", **headers})


def test_session_is_bound_to_its_key(service, browser):
    key = create_key(service, "read", "Desk 1")
    response = sign_in(browser, key)
    assert response.json() == {"key_id": key.split("_")[1], "name": "Desk 1", "organisation": "default", "role": "read"}
    assert {"HttpOnly", "SameSite=strict"} <= set(response.headers["set-cookie"].split("; "))
    assert browser.get("/v1/jobs").status_code == 200
    assert browser.post("/v1/jobs", headers=PAGE).status_code == 403
    assert browser.post("/v1/session", headers=PAGE).status_code == 403
    (secret,) = browser.cookies.values()
    assert not [path for path in service.data_dir.glob("editrules.db*") if secret.encode() in path.read_bytes()]
    service.run_command("keys", "revoke", key.split("_")[1])
    assert browser.get("/v1/jobs").status_code == 401


def test_sign_out_deletes_session(service, browser):
    sign_in(browser, service.key)
    copy = {"Cookie": "=".join(*browser.cookies.items())}
    assert browser.delete("/v1/session", headers=PAGE).status_code == 204
    assert browser.get("/v1/jobs", headers=copy).status_code == 401


def test_cross_site_request_cannot_use_cookie(service, browser):
    sign_in(browser, service.key)
    assert browser.post("/v1/rules/validate", json=RULES, headers=PAGE).status_code == 200
    assert browser.post("/v1/rules/validate", json=RULES).status_code == 401
    for source in ("cross-site", "same-site"):
        assert browser.get("/v1/jobs", headers={"Sec-Fetch-Site": source}).status_code == 401
    preflight_headers = {"Origin": "http://elsewhere.test", "Access-Control-Request-Method": "POST"}
    assert "access-control-allow-origin" not in browser.options("/v1/jobs", headers=preflight_headers).headers


def test_cookie_is_secure_behind_tls_proxy(service, browser):
    assert "Secure" in sign_in(browser, service.key, Origin="https://editrules.test").headers["set-cookie"]
