"""The validated inputs of a run, in the form that the model and the result use."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.inputs.cell_flags import CellFlags
from editrules.inputs.history import JoinedPeriod, find_nonrespondents
from editrules.inputs.known_totals import KnownTotals
from editrules.inputs.predictor_selection import PredictorSelection
from editrules.inputs.undeclared_routing import KeptBlanks
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelData, ModelSpecification, build_specification
from editrules.options import Options
from editrules.persistence.alignment import ModelAlignment, align_draws
from editrules.persistence.artifact import ModelArtifact
from editrules.persistence.schema import StoredDependency
from editrules.rules.applicability import find_skipped_cells, restore_skipped_values
from editrules.rules.batch import Batch
from editrules.rules.check import PASS, CheckResults
from editrules.rules.groups.grouping import Grouping
from editrules.tables.output_columns import UneditedColumns, prepare_unedited_columns
from editrules.tables.table import Table


@dataclass(frozen=True)
class PreparedBatch:
    batch: Batch
    options: Options
    check_results: CheckResults  # of the reported values
    weights: FloatArray
    cell_flags: CellFlags
    periods: tuple[JoinedPeriod, ...]  # latest first
    predictors: PredictorSelection
    model_data: ModelData
    offsets: FloatArray  # added to each field for the model
    notes: tuple[str, ...]
    is_trusted: BoolArray  # fields whose reported values are never changed
    decisions: pl.DataFrame  # see `read_decisions`; the batch already has these values
    kept_blanks: KeptBlanks
    model: ModelArtifact | None  # a stored model, used instead of a fit
    dependencies: tuple[StoredDependency, ...] = ()  # codes that determine others
    known_totals: KnownTotals | None = None

    @property
    def field_names(self) -> list[str]:
        return [field.name for field in self.batch.system.fields]

    @cached_property
    def is_missing(self) -> BoolArray:
        """The cells with no reported value."""
        return np.isnan(self.batch.units) & ~self.batch.is_non_integer

    @cached_property
    def unedited_columns(self) -> UneditedColumns:
        return prepare_unedited_columns(self.batch.table, self.field_names, self.options.weight)

    def decode_values(self, values: FloatArray) -> FloatArray:
        """Return complete records of the model, on the last axis of `values`, as the batch's grid values."""
        units = np.ascontiguousarray(values - self.offsets)
        restore_skipped_values(self.batch.system, units.reshape(-1, len(self.offsets)), self.offsets)
        return units

    @cached_property
    def is_nonrespondent(self) -> BoolArray:
        """The records with no answer in any field that may be edited. A trusted filter may skip some of those."""
        is_unanswered = self.is_missing | find_skipped_cells(self.batch.system, self.batch.units)
        return np.asarray(find_nonrespondents(is_unanswered, self.is_trusted) & self.is_missing.any(1))

    @cached_property
    def history_digest(self) -> str | None:
        """The SHA-256 of the earlier periods. For one plain table, it is that table's digest."""
        tables = [table for period, _ in self.periods for table in period[:2] if isinstance(table, Table)]
        if len(tables) < 2:
            return tables[0].digest if tables else None
        return hashlib.sha256(" ".join(table.digest for table in tables).encode()).hexdigest()

    def verify_records(self, values: FloatArray, rows: IntArray, grouping: Grouping | None = None) -> BoolArray:
        """Return whether each record of `values`, which include `offsets`, is complete and exactly passes the rules."""
        check_results = self.batch.check_hard_rules(self.decode_values(values), rows, grouping)
        return np.asarray((check_results == PASS).all(1) & ~np.isnan(values).any(1))

    @cached_property
    def alignment(self) -> ModelAlignment:
        assert self.model is not None
        return ModelAlignment(self.model.header, self.model.arrays, self.model_data)

    def build_specification(self, model_data: ModelData) -> ModelSpecification:
        """Return the specification for `model_data`, which is this batch's before or after minimum change."""
        return build_specification(model_data, self.alignment.build_profile() if self.model else None)

    def align_stored_draws(self, specification: ModelSpecification, draw_count: int) -> PosteriorDraws:
        """Return `draw_count` draws for each chain of the stored model, in the layout of `specification`."""
        return align_draws(self.alignment, specification, draw_count)


def get_field_indices(batch: Batch, names: Iterable[str], option: str) -> list[int]:
    """Return the field index of each of `names`. `option` is the option that an error message names."""
    index_by_name = {field.name: index for index, field in enumerate(batch.system.fields)}
    columns = [batch.table.require_column(name) for name in names]
    for column in columns:
        if column not in index_by_name:
            raise InputError(f"Option '{option}': column '{column}' is never changed, as no hard rule names it.")
    return [index_by_name[column] for column in columns]
