"""Detection of codes that determine others, and their conversion between texts and category indices."""

from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.inputs.predictor_selection import PredictorSelection
from editrules.kernels.structures.layout import NONE
from editrules.model.categorical_blocks import find_valid_categories
from editrules.model.code_dependencies import CodeDependency
from editrules.model.specification import ModelData
from editrules.persistence.schema import StoredDependency
from editrules.rules.codes import find_category_indices
from editrules.rules.system import list_constraint_fields
from editrules.tables.missing import NOT_APPLICABLE

_MAX_PARENT_LEVELS = 100  # the structural zeros grow with the square of this
_PROBE_RECORDS = 400  # most pairs are ruled out on this many records
_MAX_PROBE_CONFLICT_RATIO = 0.3
_MAX_CONFLICT_RATIO = 0.05  # of the pairs that break the dependency, to the number expected without one
_MIN_EXPECTED_CONFLICTS = 20


class _Column(NamedTuple):
    name: str
    codes: Sequence[str]
    values: FloatArray  # NaN unless the cell has a valid code
    level_count: int
    valid_levels: set[int]
    is_linked: bool  # a rule relates it to another field


def _list_columns(data: ModelData, predictors: PredictorSelection) -> dict[int, _Column]:
    """Return the categorical fields and predictors. A missing or pooled level of a predictor is not valid."""
    scopes = (list_constraint_fields(clause.any_of) for clause in data.system.clauses)
    linked = {field for scope in scopes if len(scope) > 1 for field in scope}
    columns = {}
    for index, valid in find_valid_categories(data.system).items():
        name, _, codes = data.system.fields[index]
        levels = {level for level in valid if codes and codes[level] != NOT_APPLICABLE}
        columns[index] = _Column(
            name, codes or (), data.grid_values[:, index], len(codes or ()), levels, index in linked
        )
    for index, (spec, predictor) in enumerate(
        zip(predictors.specs, predictors.used, strict=True), len(data.system.fields)
    ):
        if spec.categories is not None and not spec.is_previous_period:
            levels = {level for level, code in enumerate(spec.categories) if code}
            columns[index] = _Column(
                spec.name, spec.categories, predictor.values, predictor.category_count, levels, False
            )
    return {
        index: column._replace(
            values=np.where(np.isin(column.values, list(column.valid_levels)), column.values, np.nan)
        )
        for index, column in columns.items()
    }


def _tabulate_pairs(child: _Column, parent: _Column, rows: slice) -> tuple[FloatArray, float, float]:
    """Return the table of pairs, the count that differs from their child's mode, and that count under independence."""
    pairs = child.values[rows] * parent.level_count + parent.values[rows]
    counts = np.bincount(pairs[~np.isnan(pairs)].astype(np.int64), minlength=child.level_count * parent.level_count)
    table = counts.reshape(child.level_count, parent.level_count).astype(float)
    total = max(table.sum(), 1)
    repeat_count = total - table.any(1).sum()
    return table, table.sum() - table.max(1).sum(), repeat_count * (1 - table.sum(0).max() / total) / 2


def detect_dependencies(data: ModelData, predictors: PredictorSelection) -> tuple[StoredDependency, ...]:
    """Return, for each column that others determine, the map from the coarsest of those. Finer children come first."""
    columns, field_count = _list_columns(data, predictors), len(data.system.fields)
    sizes = {
        index: (len(np.unique(column.values[~np.isnan(column.values)])), -index) for index, column in columns.items()
    }
    probe = slice(None, None, max(len(data.grid_values) // _PROBE_RECORDS, 1))
    found: dict[int, tuple[int, StoredDependency]] = {}
    for child_index, parent_index in permutations(sorted(columns, key=sizes.__getitem__), 2):
        child, parent = columns[child_index], columns[parent_index]
        if (
            parent_index in found
            or sizes[child_index] < sizes[parent_index]
            or min(child_index, parent_index) >= field_count
            or parent.level_count > _MAX_PARENT_LEVELS
            or (child.is_linked and parent.is_linked)
        ):
            continue
        _, conflict_count, expected_count = _tabulate_pairs(child, parent, probe)
        if conflict_count > _MAX_PROBE_CONFLICT_RATIO * expected_count + 2:
            continue
        table, conflict_count, expected_count = _tabulate_pairs(child, parent, slice(None))
        if expected_count >= _MIN_EXPECTED_CONFLICTS and conflict_count <= _MAX_CONFLICT_RATIO * expected_count:
            levels = np.flatnonzero(2 * table.max(1) > table.sum(1)).tolist()
            pairs = {child.codes[level]: parent.codes[int(table[level].argmax())] for level in levels}
            found[parent_index] = child_index, StoredDependency(child=child.name, parent=parent.name, pairs=pairs)
    return tuple(
        dependency for _, dependency in sorted(found.values(), key=lambda entry: sizes[entry[0]], reverse=True)
    )


def index_dependencies(
    stored: Sequence[StoredDependency], data: ModelData, predictors: PredictorSelection
) -> tuple[CodeDependency, ...]:
    """Return `stored` in the column and category indices of `data`, without those whose column is absent."""
    columns = _list_columns(data, predictors) if stored else {}
    index_of = {column.name: index for index, column in columns.items()}
    dependencies = []
    for entry in (entry for entry in stored if {entry.child, entry.parent} <= index_of.keys() and entry.pairs):
        child, parent = columns[index_of[entry.child]], columns[index_of[entry.parent]]
        child_levels = np.array(find_category_indices(entry.pairs, child.codes))
        levels = np.array(find_category_indices(entry.pairs.values(), parent.codes))
        is_known = (child_levels < len(child.codes)) & (levels < len(parent.codes))
        parent_levels = np.full(child.level_count, NONE)
        parent_levels[child_levels[is_known]] = levels[is_known]
        free_levels = np.setdiff1d(np.arange(parent.level_count), parent_levels)
        dependencies.append(
            CodeDependency(
                index_of[entry.child], index_of[entry.parent], parent_levels, free_levels, not parent.is_linked
            )
        )
    return tuple(dependencies)
