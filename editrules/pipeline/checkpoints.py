"""Checkpoints of a long run, from which it resumes with an identical result. Files hold arrays, never pickles."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

Arrays = Mapping[str, Any]

SAVE_DELAY_SECONDS = 3.0  # a shorter run saves nothing, unless `save_all` is set


class CheckpointStore:
    """Checkpoint files in `directory`, or none if it is None.

    `key` is a hash of every input that affects the result, so another run's files are never loaded.
    """

    def __init__(self, directory: Path | None, key: str, save_all: bool = False) -> None:
        self._directory, self._key = directory, key
        self._save_start_time = time.monotonic() + (0 if save_all else SAVE_DELAY_SECONDS)

    def get_file_name(self, name: str) -> str:
        return f"{self._key[:16]}-{name}.npz"

    def load_checkpoint[T](self, name: str, deserialize: Callable[[Arrays], T]) -> T | None:
        """Return the checkpoint `name`, or None if its file is absent or unreadable."""
        if self._directory is not None:
            with suppress(OSError, BadZipFile, EOFError), np.load(self._directory / self.get_file_name(name)) as arrays:
                return deserialize(dict(arrays))
        return None

    def save_checkpoint[T](self, name: str, serialize: Callable[[T], Arrays], value: T) -> None:
        """Save `value` atomically. A write error is ignored, because the result does not depend on checkpoints."""
        if self._directory is not None and time.monotonic() >= self._save_start_time:
            path = self._directory / self.get_file_name(name)
            with suppress(OSError):
                self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                np.savez(path.with_suffix(".part.npz"), **serialize(value))
                path.with_suffix(".part.npz").replace(path)
