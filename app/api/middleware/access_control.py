"""Authentication, rate limits and body size limits, enforced before the request body is read."""

import math
import re
import time

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from pydantic import ByteSize
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.dependencies import Service

_READ_ONLY_POST_PATTERN = re.compile(r"/v1/(models/[^/]+/score|jobs/[^/]+/search)$")


class AccessControlMiddleware:
    """Implemented as middleware because FastAPI reads the body before it runs dependencies, and to cover all routes."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app = app
        self._service = service
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._rates = {
            "reads": RateLimitItemPerMinute(service.settings.reads_per_minute),
            "writes": RateLimitItemPerMinute(service.settings.writes_per_minute),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        if scope["path"].removeprefix(scope.get("root_path", "")).startswith("/v1"):
            caller = await self._service.authenticate_request(request)
            if caller is None:
                detail = "Send an active API key as 'Authorization: Bearer KEY'."
                raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
            request.state.caller = caller
            is_read = request.method in ("GET", "HEAD") or _READ_ONLY_POST_PATTERN.search(scope["path"])
            self._enforce_rate_limit(caller.actor.key_id, "reads" if is_read else "writes")
        request.state.body_limit = self._service.settings.max_json  # Routes that stream to disk increase the limit.
        await self._app(scope, _limit_body_size(request, receive), send)

    def _enforce_rate_limit(self, key_id: str, kind: str) -> None:
        rate = self._rates[kind]
        if not self._limiter.hit(rate, key_id, kind):
            retry_after_seconds = math.ceil(self._limiter.get_window_stats(rate, key_id, kind).reset_time - time.time())
            detail = f"The key exceeded the rate limit of {rate.amount} {kind} per minute."
            raise HTTPException(429, detail, {"Retry-After": str(max(retry_after_seconds, 1))})


def _limit_body_size(request: Request, receive: Receive) -> Receive:
    received_bytes = 0

    def require_within_limit(size: int) -> None:
        limit: ByteSize = request.state.body_limit
        if size > limit:
            raise HTTPException(413, f"The body is over the limit of {limit.human_readable(separator=' ')}.")

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        require_within_limit(int(request.headers.get("content-length", 0)))
        message = await receive()
        received_bytes += len(message.get("body", b""))
        require_within_limit(received_bytes)
        return message

    return receive_within_limit
