"""Conversion of a group's rules to the arrays that the kernels read."""

from collections.abc import Iterable
from math import inf
from typing import Any

import numpy as np

from editrules.groups.kernels import structures
from editrules.groups.kernels.structures import IN_ANY, IN_MEMBER, IN_REFERENCE, NONE, Layout
from editrules.groups.structure import GroupStructure
from editrules.rules.system import Constraint, MembershipConstraint, list_constraint_fields

_KINDS = {"count": structures.COUNT, "differing": structures.DIFFERING, "total": structures.TOTAL}
_KINDS |= {"member": structures.MEMBER, "max": structures.MAXIMUM, "min": structures.MINIMUM}


class _LayoutBuilder:
    def __init__(self, structure: GroupStructure) -> None:
        self.structure, self.system = structure, structure.system
        self.clauses: list[tuple[Any, ...]] = []
        self.literals: list[tuple[Any, ...]] = []
        self.terms: list[tuple[Any, ...]] = []
        self.memberships: list[bool] = []
        self.adjacency: list[int] = []

    def add_literal(self, constraint: Constraint) -> int:
        structure, start, table = self.structure, len(self.terms), NONE
        terms: Iterable[tuple[int, int]]
        if isinstance(constraint, MembershipConstraint):
            terms, lower, upper, table = [(constraint.field, 1)], -inf, inf, len(self.memberships)
            category_count = len(self.system.members.fields[constraint.field].codes or ())
            self.memberships += [category in constraint.categories for category in range(category_count)]
        else:
            terms = zip(constraint.fields, constraint.coefficients, strict=True)
            lower = -inf if constraint.lower is None else constraint.lower
            upper = inf if constraint.upper is None else constraint.upper
        for column, coefficient in terms:
            aggregate = structure.get_aggregate_index(column)
            value_column = column if aggregate == NONE else structure.field_count + aggregate
            self.terms.append((value_column, coefficient, structure.get_source(column)))
        has_count = any(source == NONE for *_, source in self.terms[start:])
        self.literals.append((start, len(self.terms), table, lower, upper, has_count))
        return len(self.literals) - 1

    def add_clause(self, constraints: tuple[Constraint, ...]) -> None:
        start = len(self.literals)
        for constraint in sorted(constraints, key=lambda constraint: not isinstance(constraint, MembershipConstraint)):
            self.add_literal(constraint)
        self.clauses.append((start, len(self.literals), self.structure.is_shared(*constraints)))

    def add_range(self, indices: Iterable[int]) -> tuple[int, int]:
        start = len(self.adjacency)
        self.adjacency += indices
        return start, len(self.adjacency)


def _compute_relevance(structure: GroupStructure, clause_columns: list[list[int]]) -> np.ndarray[Any, Any]:
    relevance = np.zeros((len(clause_columns), structure.field_count), np.uint8)
    for flags, columns in zip(relevance, clause_columns, strict=True):
        for column in columns:
            if (index := structure.get_aggregate_index(column)) == NONE:
                flags[column] |= IN_MEMBER
                continue
            flags[list(structure.condition_inputs[index])] |= IN_ANY
            if (field := structure.system.aggregates[index].field) is not None:
                flags[field] |= IN_REFERENCE if structure.is_reference_value(index) else IN_ANY
    return relevance


def _find_nonlinear_inputs(structure: GroupStructure) -> set[int]:
    """Return the modelled fields that change a derived field other than as a term of its equality."""
    fields: set[int] = set()
    for constraint in structure.definitions.values():
        for column in constraint.fields:
            if not structure.is_linear(column):
                fields |= structure.inputs[structure.get_aggregate_index(column)]
    return fields - structure.definitions.keys()


def build_layout(structure: GroupStructure, predictor_count: int) -> Layout:
    """Return the kernels' form of the rules, for a model with `predictor_count` predictors."""
    builder, system = _LayoutBuilder(structure), structure.system
    clause_columns = [list_constraint_fields(clause.any_of) for clause in system.members.clauses]
    readers: dict[int, list[int]] = {column: [] for column in range(len(system.members.fields))}
    for index, clause in enumerate(system.members.clauses):
        builder.add_clause(clause.any_of)
        for column in clause_columns[index]:
            readers[column].append(index)

    aggregates = []
    for index, aggregate in enumerate(system.aggregates):
        start = len(builder.clauses)
        for constraints in aggregate.selected:
            builder.add_clause(constraints)
        clause_range = builder.add_range(readers[system.aggregate_offset + index])
        aggregates.append((_KINDS[aggregate.kind], aggregate.field or 0, start, len(builder.clauses), *clause_range))

    literals = {equality.constraint: builder.add_literal(equality.constraint) for equality in structure.equalities}
    sources = [set(map(structure.get_source, equality.constraint.fields)) for equality in structure.equalities]
    ordering_fields = structure.selector_fields.union(*(structure.inputs[index] for index in structure.tracked_counts))
    nonlinear_inputs = _find_nonlinear_inputs(structure)
    fields = np.zeros(structure.field_count, structures.FIELD)
    for field, entry in enumerate(fields):
        equalities = [index for index, terms in enumerate(sources) if field in terms]
        category_count = entry["category_count"] = len(system.members.fields[field].codes or ())
        entry["definition"] = literals[structure.definitions[field]] if field in structure.definitions else NONE
        entry["clause_start"], entry["clause_stop"] = builder.add_range(readers[field])
        entry["aggregate_start"], entry["aggregate_stop"] = builder.add_range(
            index for index, inputs in enumerate(structure.inputs) if field in inputs
        )
        entry["equality_start"], entry["equality_stop"] = builder.add_range(equalities)
        entry["lower"], entry["upper"] = (0, category_count - 1) if category_count else structure.compute_bounds(field)
        entry["is_group_level"] = structure.is_group_level[field]
        entry["is_pinned"] = any(structure.equalities[index].is_required for index in equalities)
        entry["feeds_derived"] = field in nonlinear_inputs
        entry["affects_order"] = field in ordering_fields
        entry["selects_reference"] = field in structure.selector_fields
    return Layout(
        fields=fields,
        order=np.array(structure.order, np.int64),
        clauses=np.array(builder.clauses, structures.CLAUSE),
        rule_clause_count=len(clause_columns),
        literals=np.array(builder.literals, structures.LITERAL),
        terms=np.array(builder.terms, structures.TERM),
        memberships=np.array(builder.memberships, bool),
        aggregates=np.array(aggregates, structures.AGGREGATE),
        equalities=np.array(
            [
                (literals[limit], is_required, structure.is_shared(limit))
                for limit, _, is_required in structure.equalities
            ],
            structures.EQUALITY,
        ),
        adjacency=np.array(builder.adjacency, np.int64),
        relevance=_compute_relevance(structure, clause_columns),
        reference=structure.reference,
        is_reference_local=structure.reference == NONE or structure.is_local(structure.reference),
        tracked_counts=np.array(structure.tracked_counts, np.int64),
        structure_offset=structure.field_count + predictor_count,
    )
