import ast
import importlib.util
import os
import shutil
import time
from pathlib import Path

import pytest

from editrules.kernels.runtime import cache

SECONDS_PER_DAY = 86_400


@pytest.fixture
def original_key():
    return cache._compute_cache_key()


@pytest.fixture
def package_copy(original_key, tmp_path, monkeypatch):
    """Make the cache read the kernel sources from a copy in another directory."""
    shutil.copytree(cache._PACKAGE_DIRECTORY, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path / "copy")
    return tmp_path / "copy"


def list_imported_modules(path):
    """Yield the name of each module that `path` imports, including submodules in `from package import name`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            is_package = importlib.util.find_spec(node.module).submodule_search_locations is not None
            yield from (f"{node.module}.{alias.name}" if is_package else node.module for alias in node.names)


def test_key_ignores_paths_and_modification_times(original_key, package_copy):
    for path in cache.list_kernel_sources():
        assert path.is_relative_to(package_copy)
        os.utime(path, (0, 0))

    assert cache._compute_cache_key() == original_key


def test_key_changes_with_each_kernel_source(original_key, package_copy):
    paths = [*(package_copy / "kernels").rglob("*.py"), package_copy / "error_mechanisms.py"]
    keys = {original_key}

    for path in paths:
        path.write_text(path.read_text() + "\n")
        keys.add(cache._compute_cache_key())

    assert len(keys) == len(paths) + 1


def test_key_changes_with_pipeline_setting(original_key, monkeypatch):
    monkeypatch.setattr(cache, "USES_CUSTOM_PIPELINE", not cache.USES_CUSTOM_PIPELINE)

    assert cache._compute_cache_key() != original_key


def test_kernel_sources_include_every_imported_project_module():
    sources = cache.list_kernel_sources()
    modules = {name for path in sources for name in list_imported_modules(path) if name.startswith("editrules")}

    assert "editrules.error_mechanisms" in modules
    assert {Path(importlib.util.find_spec(name).origin) for name in modules} <= set(sources)


@pytest.mark.parametrize(
    ("name", "unused_days", "is_deleted"),
    [("kernels-0123456789abcdef", 31, True), ("kernels-0123456789abcdef", 29, False), ("kernels-other", 31, False)],
)
def test_prune_deletes_only_unused_kernel_directories(tmp_path, name, unused_days, is_deleted):
    directory = tmp_path / name
    directory.mkdir()
    (directory / "complete").touch()
    os.utime(directory, (0, time.time() - unused_days * SECONDS_PER_DAY))

    cache.prune_cache(tmp_path)

    assert directory.exists() != is_deleted


def test_opened_directory_is_not_pruned(tmp_path, monkeypatch):
    monkeypatch.setenv("EDITRULES_CACHE_DIR", str(tmp_path))
    directory = cache._open_cache_directory()
    os.utime(directory, (0, 0))

    cache._open_cache_directory()
    cache.prune_cache(tmp_path)

    assert directory.exists()
