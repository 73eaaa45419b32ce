"""Storage for inputs, checkpoints and results. A stored directory is written once and is then immutable."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Protocol

CHUNK_BYTES = 2**20


class Storage(Protocol):
    """A store of directories, each identified by a `prefix`: a relative path that starts with a job id or a type.

    Every method raises OSError if the store fails: ConnectionError if it is unreachable and the call can be repeated.
    """

    def upload_directory(self, source: Path, prefix: str) -> None:
        """Store the local directory `source` durably under `prefix`. `source` may be moved."""

    def download_directory(self, prefix: str, target: Path) -> None:
        """Copy the directory `prefix` to the local path `target`."""

    def read_file(self, prefix: str, name: str) -> Iterator[bytes]:
        """Open the file `name` immediately, and return an iterator over its chunks."""

    def delete_directory(self, prefix: str) -> None:
        """Delete the directory `prefix` recursively, if it exists."""

    def check_access(self) -> None:
        """Raise OSError if the store is unusable."""


class FileSystemStorage:
    """A `Storage` in the local or shared directory `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        root.mkdir(mode=0o700, exist_ok=True)

    def upload_directory(self, source: Path, prefix: str) -> None:
        target = self.root / prefix
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.rmtree(target, ignore_errors=True)  # A backup's files may be newer than its database.
        shutil.move(source, target)
        for path in (*target.rglob("*"), target, *self._list_parents(prefix), self.root):
            _sync_path(path)

    def download_directory(self, prefix: str, target: Path) -> None:
        shutil.copytree(self.root / prefix, target)

    def read_file(self, prefix: str, name: str) -> Iterator[bytes]:
        return _iterate_chunks((self.root / prefix / name).open("rb"))

    def delete_directory(self, prefix: str) -> None:
        target = self.root / prefix
        while target.exists():
            with suppress(FileNotFoundError):  # Another process may be deleting it concurrently.
                shutil.rmtree(target)
        for parent in self._list_parents(prefix):
            with suppress(OSError):  # rmdir removes only an empty directory.
                parent.rmdir()

    def check_access(self) -> None:
        with tempfile.TemporaryFile(dir=self.root, buffering=0) as file:
            file.write(b"probe")

    def _list_parents(self, prefix: str) -> list[Path]:
        return [self.root / parent for parent in Path(prefix).parents[:-1]]


def copy_file(storage: Storage, prefix: str, name: str, target: Path) -> None:
    """Copy the file `name` of the stored directory `prefix` to the local path `target`."""
    with target.open("wb") as file:
        file.writelines(storage.read_file(prefix, name))


def _iterate_chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _sync_path(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
