"""FastAPI dependencies: the running service, role checks and pagination."""

import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request
from sqlalchemy import RowMapping

from app import keys, sessions
from app.api import session_cookie
from app.api.resources.batched_reader import BatchedReader
from app.api.resources.directory_cache import DirectoryCache
from app.api.resources.sandboxes import SandboxPool
from app.keys import Caller, Role
from app.schemas import Page
from workers.periodic import run_periodically
from workers.running.runners import Runner
from workers.sandbox.parent import Sandbox
from workers.schemas import Actor
from workers.service_context import ServiceContext
from workers.task_names import SandboxProfile

SANDBOX_POOL_SIZE = 2
CACHE_EVICTION_INTERVAL_SECONDS = 1
_MAX_ROW_NUMBER = 2**31 - 1


class Service:
    """The resources that all requests of one API process share."""

    def __init__(self, context: ServiceContext, runner: Runner) -> None:
        self.context = context
        self.settings = context.settings
        self.database = context.database
        self.runner = runner
        self.shutdown_event = threading.Event()
        self.batched_reader = BatchedReader(context.database)
        self.environment_key = self.settings.api_key.get_secret_value() if self.settings.api_key else None
        self._exit_stack = ExitStack()
        # Rules and tables are parsed only in sandboxes. Separate pools keep validation from delaying review.
        self.validation_pool = self._create_sandbox_pool(SandboxProfile.CHECKS, self.settings.check_seconds)
        self.validation_pool.start_sandboxes()
        self.review_pool = self._create_sandbox_pool(SandboxProfile.CHECKS, self.settings.job_seconds)
        self.scoring_pool = self._create_sandbox_pool(SandboxProfile.SCORES, self.settings.check_seconds)
        self.directory_cache = self._exit_stack.enter_context(closing(DirectoryCache(context.scratch.path)))
        self._exit_stack.enter_context(
            run_periodically(CACHE_EVICTION_INTERVAL_SECONDS, self.directory_cache.evict_stale_entries)
        )

    async def authenticate_request(self, request: Request) -> Caller | None:
        """Return the caller identified by the bearer key or the session cookie, or None if neither is valid."""
        if "authorization" not in request.headers and (session := session_cookie.read_secret(request)):
            caller = await self.batched_reader(sessions.authenticate_session, session, self.environment_key)
            return caller if caller and session_cookie.is_intended_caller(request, caller) else None
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        return await self.batched_reader(keys.authenticate_key, secret.strip(), self.environment_key)

    def close(self) -> None:
        self._exit_stack.close()

    def _create_sandbox_pool(self, profile: SandboxProfile, timeout_seconds: float) -> SandboxPool:
        pool = SandboxPool(
            lambda: Sandbox(self.context, profile, timeout_seconds), SANDBOX_POOL_SIZE, self.shutdown_event
        )
        return self._exit_stack.enter_context(closing(pool))


async def _get_service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def _require_role(role: Role) -> Callable[[Request], Awaitable[Actor]]:
    async def get_actor(request: Request) -> Actor:
        caller: Caller = request.state.caller
        if not caller.role.includes_role(role):
            raise HTTPException(
                403, f"This route requires the role '{role}', but the key has the role '{caller.role}'."
            )
        return caller.actor

    return get_actor


ServiceDep = Annotated[Service, Depends(_get_service)]
ReaderDep = Annotated[Actor, Depends(_require_role(Role.READ))]
ReviewerDep = Annotated[Actor, Depends(_require_role(Role.REVIEW))]
SubmitterDep = Annotated[Actor, Depends(_require_role(Role.SUBMIT))]


class Pagination:
    """Keyset pagination by descending row number, so that inserted rows do not shift the pages."""

    def __init__(
        self,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
        before: Annotated[
            int, Query(ge=1, le=_MAX_ROW_NUMBER, description="The last page's `next`.")
        ] = _MAX_ROW_NUMBER,
    ) -> None:
        self.before = before
        self.limit = limit
        self.rows_to_fetch = limit + 1

    def build_page[Value](self, rows: Sequence[RowMapping], convert: Callable[[RowMapping], Value]) -> Page[Value]:
        page_rows = rows[: self.limit]
        return Page(
            items=list(map(convert, page_rows)), next=page_rows[-1]["number"] if len(rows) > self.limit else None
        )


PaginationDep = Annotated[Pagination, Depends()]
