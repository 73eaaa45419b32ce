"""Batched database reads for the busiest routes, where a thread switch for each would cost more than the read."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Any

from workers.store.database import OUTAGE_ERRORS, Database

Call = tuple[Callable[..., Any], tuple[Hashable, ...]]


class BatchedReader:
    """Identical calls in a batch share one result, which is never stale: a batch starts after its last call arrived."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._pending: dict[Call, asyncio.Future[Any]] = {}
        self._task: asyncio.Task[None] | None = None

    async def __call__[Value](self, query: Callable[..., Value], *arguments: Hashable) -> Value:
        """Return `query(database, *arguments)`."""
        future = self._pending.setdefault((query, arguments), asyncio.Future())
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_pending())
        result: Value | Exception = await asyncio.shield(future)
        if isinstance(result, Exception):
            raise result
        return result

    async def _drain_pending(self) -> None:
        while self._pending:
            batch, self._pending = self._pending, {}
            for future, result in zip(
                batch.values(), await asyncio.to_thread(self._execute_batch, list(batch)), strict=True
            ):
                future.set_result(result)

    def _execute_batch(self, calls: list[Call]) -> list[object]:
        results: list[object] = []
        for query, arguments in calls:
            try:
                results.append(query(self._database, *arguments))
            except OUTAGE_ERRORS as error:  # Each remaining call would hit the same timeout.
                return results + [error] * (len(calls) - len(results))
            except Exception as error:
                results.append(error)
        return results
