"""The group model for one batch: its data, its rules in the kernels' layout, and its encoding."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import MECHANISM_COUNT, ErrorPattern
from editrules.groups.kernels.structures import NONE, Context, Encoding, Groups, Layout, Model, create_workspace
from editrules.groups.structure import GroupStructure
from editrules.model.specification import ModelData
from editrules.persistence.group_schema import GroupColumn
from editrules.rules.groups.expansion import GroupRepairer
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping


@dataclass(frozen=True)
class GroupSpecification:
    data: ModelData
    grouping: Grouping
    structure: GroupStructure
    design: list[GroupColumn]
    layout: Layout
    encoding: Encoding
    patterns: tuple[ErrorPattern, ...] = ()  # the group model learns none

    @property
    def field_count(self) -> int:
        return self.structure.field_count

    @cached_property
    def is_categorical(self) -> BoolArray:
        return np.asarray(self.layout.fields["category_count"] > 0)

    @property
    def derived_fields(self) -> list[int]:
        return list(self.structure.definitions)

    @property
    def unobserved_fields(self) -> list[int]:
        return [field for field, column in enumerate(self.design) if column.is_unobserved]

    @cached_property
    def has_tree(self) -> BoolArray:
        """For each field, whether it has a class tree, and whether it has a value tree."""
        has_classes = ~self.is_categorical | self.encoding.columns["has_copies"][: len(self.is_categorical)]
        is_modelled = self.layout.fields["definition"] == NONE
        return np.column_stack([has_classes & is_modelled, is_modelled])

    @cached_property
    def repairer(self) -> GroupRepairer:
        return GroupRepairer(self.structure.system, np.flatnonzero(self.structure.is_group_level).tolist())

    @cached_property
    def is_failing(self) -> BoolArray:
        """For each group, whether a member fails a rule, or two members differ in a group-level field."""
        shared = self.data.grid_values[:, self.structure.is_group_level]
        return self.grouping.find_groups_with(self.data.failing) | self._find_differing_groups(shared)

    @cached_property
    def is_editable(self) -> BoolArray:
        """For each group, whether it is small enough, and has no two locked values of a group-level field."""
        is_shared = self.structure.is_group_level
        locked = np.where(self.data.locked[:, is_shared], self.data.grid_values[:, is_shared], np.nan)
        return (self.grouping.sizes <= MAX_GROUP_SIZE) & ~self._find_differing_groups(locked)

    def _find_differing_groups(self, values: FloatArray) -> BoolArray:
        largest, smallest = (self.grouping.reduce_records(operation, values) for operation in (np.fmax, np.fmin))
        return np.asarray((largest > smallest).any(1))

    def create_groups(self, indices: IntArray) -> tuple[Groups, IntArray]:
        """Return the groups with these `indices` at their reported values, which are fixed, and their records."""
        rows, offsets = self.grouping.select_groups(indices)
        reported = np.ascontiguousarray(self.data.grid_values[rows])
        predictors = np.empty((len(rows), len(self.data.predictors)))
        for column, predictor in zip(predictors.T, self.data.predictors, strict=True):
            column[:] = np.nan_to_num(predictor.values[rows])
        locked = np.ascontiguousarray(self.data.locked[rows])
        odds_scale, is_feasible = np.zeros(len(indices)), np.zeros(len(indices), bool)
        return Groups(
            offsets, indices.copy(), reported, locked, predictors, reported.copy(), odds_scale, is_feasible
        ), rows

    def create_context(self, model: Model) -> Context:
        """Return the kernels' arguments for `model`, with a new workspace."""
        max_size = min(int(self.grouping.sizes.max()), MAX_GROUP_SIZE)
        return Context(self.layout, self.encoding, model, create_workspace(self.layout, max_size, MECHANISM_COUNT))
