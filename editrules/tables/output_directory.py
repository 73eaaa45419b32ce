"""Replacement of the result in an output directory, which may also hold the user's own files."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from editrules.errors import InputError

_TABLE_NAMES = ("edited", "error_probabilities", "imputations", "changes", "review")
_FORMATS = ("csv", "parquet", "xlsx")
_SUMMARY_NAME = "summary.json"


def write_summary(summary: Mapping[str, object], directory: Path) -> None:
    (directory / _SUMMARY_NAME).write_text(json.dumps(summary, indent=1, ensure_ascii=False) + "\n", "utf-8")


def list_result_files(directory: Path) -> list[str]:
    """Return the names of the tables that, according to its summary, an editing run wrote to `directory`."""
    try:
        summary = json.loads((directory / _SUMMARY_NAME).read_bytes())
        options = summary["options"]
        suffix, has_status = options["format"], options["banff_status"]
    except OSError, ValueError, KeyError, TypeError:
        return []
    names = (*_TABLE_NAMES, "status") if has_status else _TABLE_NAMES  # otherwise status.csv is the user's
    newer_names = ["patterns"] * ("patterns" in summary)
    return [f"{name}.{suffix}" for name in (*names, *newer_names)] if suffix in _FORMATS else []


@contextmanager
def replace_result_directory(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files replace the result in `directory` only if the block succeeds."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as name:
        staging_directory = Path(name)
        yield staging_directory
        if list_result_files(directory) and not list_result_files(staging_directory):
            raise InputError(
                "The output directory holds the result of an edit, which only another edit replaces. Name another."
            )
        # The summary is deleted first and moved last, so a directory with a summary never mixes two results.
        for old_name in (_SUMMARY_NAME, *list_result_files(directory)):
            (directory / old_name).unlink(missing_ok=True)
        for path in sorted(staging_directory.iterdir(), key=lambda path: path.name == _SUMMARY_NAME):
            path.replace(directory / path.name)
