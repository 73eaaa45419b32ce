"""Assemble the FastAPI application from its routers and middleware."""

from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector
from pydantic.json_schema import models_json_schema
from starlette.exceptions import HTTPException

from app.api import problems
from app.api.dependencies import Service
from app.api.metrics import JobMetrics
from app.api.middleware.access_control import AccessControlMiddleware
from app.api.middleware.request_logging import RequestLoggingMiddleware
from app.api.routes import inference, jobs, models, monitoring, review, rules, sessions, uploads
from app.schemas import ProblemDetails
from app.web import routes
from editrules import __version__
from editrules.inference.options import PoolOptions, RegressOptions
from editrules.options import Options

ROUTERS = (
    jobs.router,
    models.router,
    rules.router,
    inference.router,
    review.router,
    monitoring.router,
    sessions.router,
    uploads.router,
)


def create_app(service: Service) -> FastAPI:
    """Return the ASGI application that serves `service`."""
    app = FastAPIOffline(
        title="editrules",
        version=__version__,
        summary="Bayesian editing and imputation of survey data.",
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"validatorUrl": None},  # The page would send the schema to a public validator.
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    registry = CollectorRegistry()
    registry.register(JobMetrics(service.database))
    ProcessCollector(registry=registry)
    app.state.service, app.state.registry = service, registry

    for router in ROUTERS:
        app.include_router(router, responses=problems.build_error_responses(401, 403, 422, 429, 503))
    app.include_router(monitoring.public_router)
    app.include_router(routes.router)
    # RequestLoggingMiddleware handles all other exceptions.
    app.add_exception_handler(HTTPException, problems.handle_exception)
    app.add_exception_handler(RequestValidationError, problems.handle_exception)
    app.add_middleware(AccessControlMiddleware, service=service)
    app.add_middleware(RequestLoggingMiddleware, registry=registry)
    _extend_openapi_document(app.openapi())
    return app


def _extend_openapi_document(document: dict[str, Any]) -> None:
    """Add what FastAPI cannot infer: the bearer security scheme, and models that appear in no route signature."""
    _, extra_schemas = models_json_schema(
        [
            *((model, "validation") for model in (Options, PoolOptions, RegressOptions)),
            (ProblemDetails, "serialization"),
        ],
        ref_template="#/components/schemas/{model}",
    )
    components = document["components"]
    components["schemas"] |= extra_schemas["$defs"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path.startswith("/v1"):
                operation["security"] = [{"key": []}]
