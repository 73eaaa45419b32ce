"""The names under which a job's earlier periods are stored among its inputs."""

from itertools import count, takewhile
from pathlib import Path

from editrules.tables.period_sources import ResultTables


def get_period_paths(inputs_directory: Path, lag: int) -> tuple[Path, Path]:
    """Return the path of the period `lag` before the batch, and of its error probabilities if it is a result."""
    name = "previous" if lag == 1 else f"previous_{lag}"
    return inputs_directory / name, inputs_directory / f"{name}_probabilities"


def list_stored_periods(inputs_directory: Path) -> list[ResultTables] | None:
    """Return the argument `previous` of a job with these inputs."""
    paths = takewhile(lambda pair: pair[0].exists(), (get_period_paths(inputs_directory, lag) for lag in count(1)))
    periods = [ResultTables(table, probabilities if probabilities.exists() else None) for table, probabilities in paths]
    return periods[::-1] or None
