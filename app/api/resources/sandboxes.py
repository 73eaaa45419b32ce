"""A pool of sandbox processes that requests share."""

import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import HTTPException

from workers.sandbox.parent import Sandbox
from workers.task_names import TaskName


class SandboxPool:
    """Sandboxes start on first use, so an unused pool costs no memory."""

    def __init__(self, create_sandbox: Callable[[], Sandbox], max_size: int, shutdown_event: threading.Event) -> None:
        self._create_sandbox = create_sandbox
        self._shutdown_event = shutdown_event
        self._start_lock, self._sandbox_count = threading.Lock(), 0
        self._limiter = CapacityLimiter(max_size)
        self._idle: queue.LifoQueue[Sandbox] = queue.LifoQueue()

    def start_sandboxes(self, count: int = 1) -> None:
        """Ensure that `count` sandboxes have started, ahead of their first tasks."""
        with self._start_lock:
            while self._sandbox_count < count:
                self._idle.put(self._create_sandbox())
                self._sandbox_count += 1

    async def __call__(self, task: TaskName, directory: Path, options: dict[str, Any]) -> Any:
        return await to_thread.run_sync(self.run_task_sync, task, directory, options, limiter=self._limiter)

    def run_task_sync(
        self, task: TaskName, directory: Path, options: dict[str, Any], cancel_event: threading.Event | None = None
    ) -> Any:
        """Run `task` on the calling thread. The caller is responsible for limiting concurrency."""

        def raise_if_cancelled() -> None:
            if self._shutdown_event.is_set():
                raise HTTPException(503, "The service is shutting down. Try again.", {"Retry-After": "2"})
            if cancel_event and cancel_event.is_set():
                raise HTTPException(404, "The job or upload has been deleted.")

        try:
            sandbox = self._idle.get_nowait()
        except queue.Empty:
            with self._start_lock:
                sandbox = self._create_sandbox()
                self._sandbox_count += 1
        try:
            return sandbox.run_task(task, directory, options, poll=raise_if_cancelled)
        finally:
            self._idle.put(sandbox)

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
