"""An LRU cache of local directories derived from stored files. An entry is evicted when its source is deleted."""

import asyncio
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fastapi import HTTPException

MAX_ENTRY_COUNT = 16
MAX_IDLE_SECONDS = 24 * 3600
_IN_USE_SECONDS = 600
_BUILD_WAIT_SECONDS = 20  # Below the request timeout of common proxies.
_BUILDER_THREAD_COUNT = 2

DirectoryBuilder = Callable[[Path, threading.Event], None]


@dataclass
class _CacheEntry:
    directory: Path
    build_future: Future[None]
    cancel_event: threading.Event
    source_exists: Callable[[], bool]
    last_access_time: float


class DirectoryCache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._entries: dict[Hashable, _CacheEntry] = {}
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(_BUILDER_THREAD_COUNT)

    async def get_directory(self, key: Hashable, build: DirectoryBuilder, source_exists: Callable[[], bool]) -> Path:
        """Return the directory cached under `key`, or raise 503 if it is still being built.

        `build(directory, cancel_event)` runs once, on a thread, and continues after the request times out.
        `source_exists()` is polled, and the entry is evicted once it returns False.
        """
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                directory, cancel_event = Path(tempfile.mkdtemp(dir=self._root)), threading.Event()
                entry = _CacheEntry(
                    directory, self._executor.submit(build, directory, cancel_event), cancel_event, source_exists, 0
                )
                self._entries[key] = entry
            entry.last_access_time = time.monotonic()
        if not entry.build_future.done():
            future = asyncio.wrap_future(entry.build_future)
            future.add_done_callback(asyncio.Future.exception)  # Marks the exception as retrieved.
            await asyncio.wait([future], timeout=_BUILD_WAIT_SECONDS)
        if not entry.build_future.done():
            raise HTTPException(503, "The records are still being prepared. Try again.", {"Retry-After": "1"})
        if entry.build_future.exception():
            self._evict_entry(key, entry)
        entry.build_future.result()
        return entry.directory

    def evict_stale_entries(self) -> None:
        with self._lock:
            newest_first = sorted(self._entries.items(), key=lambda item: -item[1].last_access_time)
        for index, (key, entry) in enumerate(newest_first):
            idle_seconds = time.monotonic() - entry.last_access_time
            if (
                idle_seconds > (MAX_IDLE_SECONDS if index < MAX_ENTRY_COUNT else _IN_USE_SECONDS)
                or not entry.source_exists()
            ):
                self._evict_entry(key, entry)

    def close(self) -> None:
        for key, entry in list(self._entries.items()):
            self._evict_entry(key, entry)
        self._executor.shutdown()

    def _evict_entry(self, key: Hashable, entry: _CacheEntry) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                del self._entries[key]
        entry.cancel_event.set()
        entry.build_future.add_done_callback(lambda _: shutil.rmtree(entry.directory, ignore_errors=True))
