"""The disk cache of compiled kernels.

The cache key depends on the content of the kernel sources, and on neither their paths nor their modification times.
So an installed copy or a pulled image finds the kernels that were compiled elsewhere.
"""

# mypy: disable-error-code="misc"

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numba
import platformdirs
from numba.core.caching import CompileResultCacheImpl, FunctionCache, _CacheLocator

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_MAX_UNUSED_SECONDS = 30 * 86_400
USES_CUSTOM_PIPELINE = os.environ.get("EDITRULES_CUSTOM_PIPELINE") != "0"  # see `compiler`


def list_kernel_sources() -> list[Path]:
    """Return every file whose content can end up in compiled code."""
    imported = (_PACKAGE_DIRECTORY / name for name in ("array_types.py", "error_mechanisms.py"))
    return sorted([*(_PACKAGE_DIRECTORY / "kernels").rglob("*.py"), *imported])


def _compute_cache_key() -> str:
    """Hash all kernel sources, because numba does not detect a change in the file of a callee."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {USES_CUSTOM_PIPELINE}".encode())
    for path in list_kernel_sources():
        digest.update(path.relative_to(_PACKAGE_DIRECTORY).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _open_cache_directory() -> Path:
    root = Path(os.environ.get("EDITRULES_CACHE_DIR") or platformdirs.user_cache_path("editrules"))
    directory = root / f"kernels-{_compute_cache_key()}"
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        os.utime(directory)  # marks it as in use for `prune_cache`
    if os.access(directory, os.W_OK):
        return directory
    # A read-only cache is copied, so that kernels for another processor can be saved beside its entries.
    writable_root = tempfile.mkdtemp(prefix="editrules-")
    atexit.register(shutil.rmtree, writable_root, ignore_errors=True)
    with suppress(OSError):
        shutil.copytree(directory, Path(writable_root, directory.name))
    return Path(writable_root, directory.name)


CACHE_DIRECTORY = _open_cache_directory()


def is_compiled() -> bool:
    return (CACHE_DIRECTORY / "complete").exists()


def mark_compiled() -> None:
    with suppress(OSError):
        (CACHE_DIRECTORY / "complete").touch()
        prune_cache(CACHE_DIRECTORY.parent)


def prune_cache(root: Path) -> None:
    """Delete the kernels of other versions that no process has loaded for 30 days."""
    for directory in root.glob("kernels-" + "[0-9a-f]" * 16):
        if time.time() - directory.stat().st_mtime > _MAX_UNUSED_SECONDS:
            shutil.rmtree(directory, ignore_errors=True)


class _ContentLocator(_CacheLocator):
    def __init__(self, source_path: str) -> None:
        self._py_file = source_path

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> Self:
        return cls(source_path)

    def get_cache_path(self) -> str:
        return str(CACHE_DIRECTORY)

    def get_source_stamp(self) -> bytes:
        """Hash the entry point's directory, which covers kernels outside this package, such as those for groups."""
        return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(self._py_file).parent.glob("*.py"))))).digest()

    def get_disambiguator(self) -> str:
        return "kernel"


class _KernelCacheImpl(CompileResultCacheImpl):
    _locator_classes = (_ContentLocator,)


class KernelCache(FunctionCache):
    _impl_class = _KernelCacheImpl

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Skip numba's import of all its compilation targets, which takes longer than a small job."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
