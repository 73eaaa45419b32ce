"""The outermost middleware: logs and times each request, and converts any exception to a problem response."""

import logging
import secrets
import time
from http import HTTPMethod

from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api import problems

_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

log = logging.getLogger(__name__)


class RequestLoggingMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        labels = ("method", "route", "status")
        self._duration_histogram = Histogram(
            "editrules_request_seconds", "Request duration.", labels, registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start_time, request_id, status = time.perf_counter(), secrets.token_hex(8), 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS, (b"x-request-id", request_id.encode())]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            response = problems.build_problem_response(error, request_id)
            if not status:
                await response(scope, receive, send_with_headers)
        finally:
            self._record_request(scope, request_id, status, time.perf_counter() - start_time)

    def _record_request(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        # Log the route pattern, because the path is untrusted input.
        route = getattr(scope.get("route"), "path", "none")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._duration_histogram.labels(method, route, status).observe(seconds)
        # Polling would flood the log, and downloads are already audited.
        level = logging.DEBUG if method == "GET" and status < 400 else logging.INFO
        if log.isEnabledFor(level):
            caller = scope.get("state", {}).get("caller")
            fields = {"request": request_id, "method": method, "route": route, "status": status}
            log.log(
                level, "request", extra=fields | {"key": caller and caller.actor.key_id, "seconds": round(seconds, 4)}
            )
