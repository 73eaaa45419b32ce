import httpx
import pytest

from app.client import Client, ServiceError

HEALTHY = httpx.Response(200, json={"version": "1"})


@pytest.fixture
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr("time.sleep", recorded.append)
    return recorded


def create_client(monkeypatch, responses, **keywords):
    def handle_request(_transport, _request):
        if isinstance(response := responses.pop(0), Exception):
            raise response
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle_request)
    return Client("http://service.test", "key", **keywords)


def test_retry_delay_is_backoff_or_retry_after(monkeypatch, delays):
    rate_limited = httpx.Response(429, headers={"Retry-After": "7"})
    responses = [httpx.ConnectError("refused"), httpx.Response(503), rate_limited, HEALTHY]
    assert create_client(monkeypatch, responses).health().version == "1"
    assert delays == [0.1, 0.2, 7]


@pytest.mark.parametrize("response", [httpx.Response(422), httpx.Response(429, headers={"Retry-After": "60"})])
def test_permanent_error_or_delay_past_timeout_is_not_retried(monkeypatch, delays, response):
    with pytest.raises(ServiceError):
        create_client(monkeypatch, [response, HEALTHY], retry_timeout=30).health()
    assert delays == []
