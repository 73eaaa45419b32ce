"""Health, readiness and metrics, which are unauthenticated and name no organisation, and the audit log."""

from collections.abc import Callable

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from app.api.dependencies import PaginationDep, ReviewerDep, ServiceDep
from app.api.problems import build_error_responses
from app.schemas import AuditEntry, Health, Page, Readiness
from editrules import __version__
from workers.store import audit
from workers.store.database import OUTAGE_ERRORS

public_router = APIRouter(tags=["operating"])
router = APIRouter(tags=["operating"])


@public_router.get("/healthz", name="health")
async def get_health() -> Health:
    """The process is alive."""
    return Health(version=__version__)


@public_router.get("/readyz", name="readiness", responses=build_error_responses(503))
def get_readiness(service: ServiceDep) -> Readiness:
    """A job sent now would be accepted."""
    state = Readiness(
        database=_is_available(service.database.check_access),
        storage=_is_available(service.context.storage.check_access),
        queue=service.runner.is_available(),
    )
    if failing := [name for name in ("database", "storage") if not getattr(state, name)]:
        raise HTTPException(503, f"Unavailable: {', '.join(failing)}.")
    return state


@public_router.get(
    "/metrics", name="metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
def get_metrics(request: Request) -> Response:
    """Metrics for Prometheus."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/audit")
def read_audit_log(service: ServiceDep, actor: ReviewerDep, pagination: PaginationDep) -> Page[AuditEntry]:
    """Who did what in the organisation, newest first."""
    rows = audit.list_entries(service.database, actor.organisation, pagination.before, pagination.rows_to_fetch)
    return pagination.build_page(rows, AuditEntry.model_validate)


def _is_available(probe: Callable[[], object]) -> bool:
    try:
        probe()
    except OUTAGE_ERRORS:
        return False
    return True
