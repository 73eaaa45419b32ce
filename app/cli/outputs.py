"""Validation of `--out`, before the computation starts."""

import os
from collections.abc import Iterable
from pathlib import Path

from editrules.errors import InputError


def require_writable(directory: Path) -> None:
    nearest = next(path for path in (directory.absolute(), *directory.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out: {nearest} is not a writable directory")


def require_distinct_output(output_path: Path, inputs: Iterable[Path | None]) -> None:
    require_writable(output_path.absolute().parent)
    if output_path.is_dir() or (
        output_path.exists() and any(path and path.exists() and output_path.samefile(path) for path in inputs)
    ):
        raise InputError(f"--out: {output_path} is a directory or an input file. Specify a different file")
