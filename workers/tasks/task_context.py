"""The argument of every sandbox task."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from editrules.api.editing import resolve_options
from editrules.api.model import Model, load_model
from editrules.options import MODEL_INPUT, SIDE_TABLES, Options
from editrules.rules.load import load_rules, load_upload
from editrules.rules.ruleset import RuleSet
from editrules.tables.periods import select_shared_options
from editrules.tables.table import Table
from workers.history_inputs import list_stored_periods
from workers.tasks.records_file import read_records

INPUTS, CHECKPOINT, RESULTS = Path("inputs"), Path("checkpoint"), Path("results")
DATA = INPUTS / "data"


@dataclass(frozen=True)
class TaskContext:
    """A task runs in a directory that contains INPUTS. A job may use CHECKPOINT, and writes its files to RESULTS."""

    options: dict[str, Any]
    report_progress: Callable[[str, float], None]

    @cached_property
    def model(self) -> Model | None:
        return load_model(INPUTS / MODEL_INPUT) if (INPUTS / MODEL_INPUT).exists() else None

    def resolve_options(self) -> Options:
        return resolve_options(self.model, self.options)

    def read_rules(self) -> RuleSet:
        """Return the submitted rules, or else the model's."""
        if path := next(INPUTS.glob("rules*"), None):
            return load_upload(path.read_bytes(), path.name, self.resolve_options())
        return self.model.rules if self.model else load_rules(None, self.resolve_options())

    def get_data_source(self, options: Options) -> Path | Table:
        """Return the path of the batch, or its table if it has a records file."""
        return read_records(DATA, options) or DATA

    def get_side_tables(self) -> dict[str, Any]:
        paths = {name: INPUTS / name if (INPUTS / name).exists() else None for name in SIDE_TABLES}
        previous = paths["previous"] and read_records(paths["previous"], select_shared_options(self.resolve_options()))
        return paths | {"previous": previous or list_stored_periods(INPUTS)}
