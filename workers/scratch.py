"""A private temporary directory for each process. Other processes remove it if its owner dies."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


class ScratchSpace:
    """A subdirectory of `root`, guarded by a file lock that the operating system releases when the owner exits.

    `name` also identifies the process, in the `worker` column of the rows that it leases.
    """

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self.name = secrets.token_hex(8)
        self.path = root / self.name
        self._lock = _create_lock(self.path)
        self._lock.acquire()
        self.path.mkdir(mode=0o700)

    @contextmanager
    def create_directory(self) -> Iterator[Path]:
        """Yield an empty subdirectory, and remove it when the block exits."""
        with tempfile.TemporaryDirectory(dir=self.path, ignore_cleanup_errors=True) as name:
            yield Path(name)

    def remove_abandoned(self) -> list[str]:
        """Remove the scratch spaces of dead processes, and return their names."""
        removed_names = []
        for path in filter(Path.is_dir, self.path.parent.iterdir()):
            if path == self.path:
                continue
            try:
                with _create_lock(path).acquire(blocking=False):
                    _remove_directory(path)
            except Timeout:
                continue
            removed_names.append(path.name)
        return removed_names

    def close(self) -> None:
        _remove_directory(self.path)
        self._lock.release()


def _create_lock(directory: Path) -> BaseFileLock:
    return FileLock(directory.with_suffix(".lock"), thread_local=False, mode=0o600)


def _remove_directory(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    directory.with_suffix(".lock").unlink(missing_ok=True)
