"""Errors as RFC 9457 problem documents. None echoes the request, which may be confidential."""

import logging
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.routing import compile_path

from app.schemas import ProblemDetails
from editrules.errors import InputError
from workers.sandbox.parent import InterruptionError, LimitError
from workers.store.database import OUTAGE_ERRORS, is_disk_full

MEDIA_TYPE = "application/problem+json"

log = logging.getLogger(__name__)


def build_error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI `responses` entries for the given error statuses."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def build_problem_response(error: Exception, request_id: str | None = None) -> Response:
    """Return the problem response for `error`. An unexpected error is logged with `request_id`."""
    match error:
        case HTTPException():
            return _create_response(error.status_code, error.detail, error.headers)
        case InputError():
            return _create_response(422, str(error), problems=getattr(error, "problems", []))
        case LimitError():
            return _create_response(422, str(error))
        case RequestValidationError() if isinstance(error.body, bytes):
            return _create_response(415, "The Content-Type must be application/json.")
        case RequestValidationError() if (first_error := error.errors()[0])["type"] == "json_invalid":
            return _create_response(400, f"The body is not a JSON object (character {first_error['loc'][-1]}).")
        case RequestValidationError():
            return _create_response(422, _format_validation_errors(error.errors()))
        case ClientDisconnect():
            return _create_response(400, "The client disconnected before the body was complete.")
    log.error("request failed", exc_info=error, extra={"request": request_id, "trace": getattr(error, "trace", None)})
    if is_disk_full(error):
        return _create_response(507, "The service's disk is full. Try again later.", {"Retry-After": "5"})
    if isinstance(error, OUTAGE_ERRORS):
        return _create_response(503, "The database or storage is unavailable. Try again later.", {"Retry-After": "2"})
    if isinstance(error, InterruptionError):
        return _create_response(503, "The request's process was killed. Try again.", {"Retry-After": "1"})
    return _create_response(
        500, "An internal error. The service's log has the traceback under this response's X-Request-Id."
    )


async def handle_exception(request: Request, error: Exception) -> Response:
    response = build_problem_response(error)
    if response.status_code == 405:  # Starlette lists only the methods of the first route with this path.
        for path, operations in request.app.openapi()["paths"].items():
            if compile_path(path)[0].match(request.scope["path"]):
                response.headers["Allow"] = ", ".join(operations).upper()
    return response


def convert_validation_error(part: str, error: ValidationError) -> InputError:
    return InputError(_format_validation_errors({**detail, "loc": (part, *detail["loc"])} for detail in error.errors()))


def _format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    return "; ".join(f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in errors)


def _create_response(status: int, detail: str, headers: Mapping[str, str] | None = None, **extensions: Any) -> Response:
    detail = detail.encode(errors="replace").decode()  # A quoted name may contain a lone surrogate.
    problem = ProblemDetails(title=HTTPStatus(status).phrase, status=status, detail=detail, **extensions)
    content = problem.model_dump(exclude=None if problem.problems else {"problems"})
    return JSONResponse(content, status, headers, MEDIA_TYPE)
