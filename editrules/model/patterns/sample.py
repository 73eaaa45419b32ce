"""The records from which patterns are learnt."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.model.basis import Basis
from editrules.model.patterns.conditionals import ConditionalModel
from editrules.model.size_model import SizeModel
from editrules.rules.check import FAIL, Checker, build_clause_checker
from editrules.rules.system import ConstraintSystem, list_constraint_fields

_MAX_FAILING_RECORDS, _MAX_PASSING_RECORDS = 4000, 3000


@dataclass(frozen=True)
class DiscoverySample:
    """Failing records, followed by passing ones. Columns are the fields, slack variables and predictors."""

    system: ConstraintSystem
    basis: Basis
    size_model: SizeModel
    cells: FloatArray
    is_editable: BoolArray  # of each field's cells: reported and not locked
    category_counts: IntArray  # of each column
    failing_count: int
    record_count: float  # in a batch that has `failing_count` failing records

    @property
    def field_count(self) -> int:
        return len(self.system.fields)

    def list_balanced_fields(self, field: int) -> list[int]:
        """Return the fields that share a balance with `field`."""
        return [term for balance in self.basis.balances if field in balance.fields for term in balance.fields]

    @cached_property
    def passing_rows(self) -> IntArray:
        return np.arange(self.failing_count, len(self.cells))

    @cached_property
    def numeric_fields(self) -> IntArray:
        return np.flatnonzero(self.category_counts[: self.field_count] == 0)

    @cached_property
    def conditionals(self) -> ConditionalModel:
        rows = (
            self.passing_rows if len(self.passing_rows) >= min(50, self.failing_count) else np.arange(len(self.cells))
        )
        return ConditionalModel(self.cells, rows, self.category_counts, self.basis, self.size_model)

    @cached_property
    def checker(self) -> Checker:
        return build_clause_checker(self.system)

    @cached_property
    def is_violated(self) -> BoolArray:
        """Of shape (failing record, clause)."""
        return np.asarray(self.checker.check_records(self.cells[: self.failing_count, : self.field_count]) == FAIL)

    @cached_property
    def incidence(self) -> BoolArray:
        """Of shape (clause, field)."""
        incidence = np.zeros((len(self.system.clauses), self.field_count), bool)
        for row, clause in zip(incidence, self.system.clauses, strict=True):
            row[list_constraint_fields(clause.any_of)] = True
        return incidence


def draw_discovery_rows(passes: BoolArray) -> tuple[IntArray, int, float]:
    """Return evenly spaced failing and then passing rows, the number of failing ones, and `record_count`."""
    failing, passing = np.flatnonzero(~passes), np.flatnonzero(passes)
    failing_stride, passing_stride = len(failing) // _MAX_FAILING_RECORDS + 1, len(passing) // _MAX_PASSING_RECORDS + 1
    rows = np.append(failing[::failing_stride], passing[::passing_stride])
    return rows, len(failing[::failing_stride]), max(len(passes) / failing_stride, 1.0)
