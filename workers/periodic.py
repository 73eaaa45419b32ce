"""Periodic background calls for the duration of a `with` block."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def run_periodically(interval_seconds: float, callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` on a thread after every `interval_seconds`. An exception is logged, and the calls continue."""
    stop_event = threading.Event()

    def run_loop() -> None:
        while not stop_event.wait(interval_seconds):
            try:
                callback()
            except Exception:
                logger.exception("periodic task failed")

    thread = threading.Thread(target=run_loop, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
