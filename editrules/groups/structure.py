"""What the rules of a group imply for the model: group-level and derived fields, the reference member, and an order."""

from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray
from editrules.groups.kernels.structures import NONE
from editrules.rules.groups.system import COUNT_KINDS, GroupSystem
from editrules.rules.system import Constraint, LinearConstraint, list_constraint_fields


class Equality(NamedTuple):
    """A two-sided constraint on several cells."""

    constraint: LinearConstraint
    is_balance: bool  # it is unconditional, and narrow enough to determine a total
    is_required: bool  # also exact, and linear in the cells, so every move must preserve it


class GroupStructure:
    """The roles of the fields. They depend on the rules alone, so a stored model applies to a later batch.

    Attributes
    ----------
    inputs : list of set of int
        For each aggregate, the fields that it depends on, directly or through other aggregates.
    reference : int
        The count that a rule fixes at 1 and that selects the reference member, or NONE.
    is_group_level : ndarray of shape (field_count,)
        The fields that the rules make equal for all members.
    definitions : dict
        For each derived field, the equality that determines it. Such a field has no distribution of its own.
    """

    def __init__(self, system: GroupSystem) -> None:
        self.system, self.field_count = system, system.field_count
        self.inputs: list[set[int]] = []
        self.condition_inputs: list[set[int]] = []
        for aggregate in system.aggregates:
            self.condition_inputs.append(self.list_inputs([test for clause in aggregate.selected for test in clause]))
            self.inputs.append(
                self.condition_inputs[-1] | ({aggregate.field} if aggregate.field is not None else set())
            )
        self.reference = self._find_reference()
        self.equalities = self._list_equalities()
        self.is_group_level = self._find_group_level_fields()
        self.definitions: dict[int, LinearConstraint] = {}
        for equality in sorted(self.equalities, key=lambda equality: self.is_shared(equality.constraint)):
            if equality.is_balance:
                self._choose_derived_field(equality.constraint)

    def get_aggregate_index(self, column: int) -> int:
        """Return the index of the aggregate that is field `column` of the members' system, or NONE."""
        return column - self.system.aggregate_offset if column >= self.field_count else NONE

    def list_inputs(self, constraints: list[Constraint] | tuple[Constraint, ...]) -> set[int]:
        """Return the fields that `constraints` depend on, directly or through aggregates."""
        inputs: set[int] = set()
        for column in list_constraint_fields(constraints):
            inputs |= {column} if column < self.field_count else self.inputs[self.get_aggregate_index(column)]
        return inputs

    def get_source(self, column: int) -> int:
        """Return the field whose values `column` holds or adds up, or NONE for a count."""
        if column < self.field_count:
            return column
        aggregate = self.system.aggregates[self.get_aggregate_index(column)]
        return NONE if aggregate.field is None or aggregate.kind in COUNT_KINDS else aggregate.field

    def is_linear(self, column: int) -> bool:
        """Return True if `column` is a field, or the total of a field over all members."""
        if column < self.field_count:
            return True
        aggregate = self.system.aggregates[self.get_aggregate_index(column)]
        return aggregate.kind == "total" and not aggregate.selected

    def is_shared(self, *constraints: Constraint) -> bool:
        """Return True if `constraints` have the same truth value for all members."""
        columns = list_constraint_fields(constraints)
        return all(column >= self.field_count or self.is_group_level[column] for column in columns)

    def compute_bounds(self, column: int) -> tuple[float, float]:
        """Return the bounds that unconditional constraints on `column` alone give it."""
        return self._bounds.get(column, (-inf, inf))

    @cached_property
    def _bounds(self) -> dict[int, tuple[float, float]]:
        bounds: dict[int, tuple[float, float]] = {}
        for clause in self.system.members.clauses:
            if len(clause.any_of) == 1 and isinstance(limit := clause.any_of[0], LinearConstraint):
                if len(limit.fields) != 1:
                    continue
                ends = (-inf if limit.lower is None else limit.lower, inf if limit.upper is None else limit.upper)
                lower, upper = sorted(end / limit.coefficients[0] for end in ends)
                known = bounds.get(limit.fields[0], (-inf, inf))
                bounds[limit.fields[0]] = max(known[0], float(np.ceil(lower))), min(known[1], float(np.floor(upper)))
        return bounds

    @cached_property
    def selector_fields(self) -> set[int]:
        return set() if self.reference == NONE else self.inputs[self.reference]

    @cached_property
    def is_cross_checked(self) -> BoolArray:
        """For each field, whether a rule compares it with another cell, other than by same()."""
        is_checked, aggregates = np.zeros(self.field_count, bool), self.system.aggregates
        for clause in self.system.members.clauses:
            first, *others = list_constraint_fields(clause.any_of) or [0]
            if others or (
                first >= self.field_count and aggregates[self.get_aggregate_index(first)].kind != "differing"
            ):
                is_checked[list(self.list_inputs(clause.any_of))] = True
        return is_checked

    @cached_property
    def order(self) -> list[int]:
        """The group-level fields, then those that select the reference member, then the others as in the table."""
        fields = range(self.field_count)
        return sorted(fields, key=lambda field: (not self.is_group_level[field], field not in self.selector_fields))

    @cached_property
    def tracked_counts(self) -> list[int]:
        """The counts whose value over the earlier members is a feature. Their conditions read only modelled fields."""
        return [
            index
            for index, aggregate in enumerate(self.system.aggregates)
            if aggregate.kind == "count" and aggregate.selected and index != self.reference and self.is_local(index)
            if self.inputs[index].isdisjoint(self.definitions)
        ]

    def is_local(self, index: int) -> bool:
        """Return True if the condition of aggregate `index` reads no other aggregate."""
        constraints = (test for clause in self.system.aggregates[index].selected for test in clause)
        return all(column < self.field_count for column in list_constraint_fields(constraints))

    def is_reference_value(self, index: int) -> bool:
        """Return True if aggregate `index` is a field of the reference member."""
        aggregates = self.system.aggregates
        is_member = self.reference != NONE and aggregates[index].kind == "member"
        return is_member and aggregates[index].selected == aggregates[self.reference].selected

    def _find_reference(self) -> int:
        aggregates = self.system.aggregates
        selections = {aggregate.selected for aggregate in aggregates if aggregate.kind == "member"}
        candidates = [
            index
            for index, aggregate in enumerate(aggregates)
            if aggregate.kind == "count" and aggregate.selected
            if self.compute_bounds(self.system.aggregate_offset + index) == (1, 1)
        ]
        return min(candidates, key=lambda index: aggregates[index].selected not in selections, default=NONE)

    def _list_equalities(self) -> list[Equality]:
        equalities: dict[LinearConstraint, Equality] = {}
        for clause in sorted(self.system.members.clauses, key=lambda clause: len(clause.any_of)):
            for limit in clause.any_of:
                if not isinstance(limit, LinearConstraint) or limit.lower is None or limit.upper is None:
                    continue
                columns = limit.fields
                has_total = any(column >= self.field_count and self.is_linear(column) for column in columns)
                is_exact = limit.lower == limit.upper
                is_narrow = (
                    limit.upper - limit.lower <= max(map(abs, limit.coefficients)) or has_total or len(columns) > 2
                )
                if (len(columns) > 1 or has_total) and is_narrow:
                    is_balance = len(clause.any_of) == 1 and (is_exact or limit.total is not None)
                    is_linear = all(self.is_linear(column) or self.get_source(column) == NONE for column in columns)
                    equalities.setdefault(limit, Equality(limit, is_balance, is_balance and is_exact and is_linear))
        return list(equalities.values())

    def _find_group_level_fields(self) -> BoolArray:
        is_group_level = np.zeros(self.field_count, bool)
        for index, aggregate in enumerate(self.system.aggregates):
            is_same = aggregate.kind == "differing" and self.compute_bounds(self.system.aggregate_offset + index)[1] < 1
            if is_same or (index in self.system.copied_aggregates and self.is_reference_value(index)):
                is_group_level[aggregate.field] = True
        for _ in self.equalities:
            for equality in self.equalities:
                columns = equality.constraint.fields
                free = [column for column in columns if column < self.field_count and not is_group_level[column]]
                if equality.is_balance and len(free) == 1:
                    is_group_level[free] = True
        return is_group_level

    def _choose_derived_field(self, constraint: LinearConstraint) -> None:
        """Derive one field from `constraint`, its total if possible, unless that would make the definitions cyclic."""
        coefficients = dict(zip(constraint.fields, constraint.coefficients, strict=True))
        for field in sorted(
            coefficients, key=lambda field: (field != constraint.total, abs(coefficients[field]), -field)
        ):
            if field >= self.field_count or field in self.definitions or field in self.selector_fields:
                continue
            others = constraint._replace(fields=tuple(column for column in constraint.fields if column != field))
            pending, inputs = self.list_inputs([others]), set[int]()
            while pending:
                inputs.add(other := pending.pop())
                pending |= self.list_inputs([self.definitions[other]] if other in self.definitions else []) - inputs
            if field not in inputs and self.is_group_level[field] == self.is_shared(constraint):
                self.definitions[field] = constraint
                return
