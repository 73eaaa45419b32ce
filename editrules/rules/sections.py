"""Routing on the grid: the value "not applicable", and its translation to linear and membership constraints.

In a categorical field, not applicable is one more category. In a numeric field it is negative zero: it counts as 0 in
every sum, and only its sign bit distinguishes it from an answer of 0. A solver sees no sign bit, so there a numeric
field is 0 wherever its section's condition is false, and its other rules are waived by that condition.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import prod

import numpy as np
from numpy.typing import NDArray

from editrules.errors import InputError
from editrules.rules.limits import MAX_CONDITIONS
from editrules.rules.system import (
    Clause,
    Constraint,
    Field,
    LinearConstraint,
    MembershipConstraint,
    Section,
    list_constraint_fields,
    negate_constraint,
)
from editrules.tables.missing import NOT_APPLICABLE


@dataclass(frozen=True)
class IsSkipped:
    """Holds if `field` is not applicable. A missing value is not skipped."""

    field: int
    negated: bool = False


type Literal = Constraint | IsSkipped
type Disjunction = tuple[Constraint, ...]


def get_skip_value(field: Field) -> float:
    """Return the grid value that means not applicable in the routed `field`."""
    return -0.0 if field.codes is None else float(field.codes.index(NOT_APPLICABLE))


def is_negative_zero(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((values == 0) & np.signbit(values))


def find_skipped(field: Field, values: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return a mask of the `values` of the routed `field` that are not applicable."""
    return is_negative_zero(values) if field.codes is None else np.asarray(values == get_skip_value(field))


def distribute_clauses[Item](alternatives: Sequence[Sequence[tuple[Item, ...]]]) -> list[tuple[Item, ...]]:
    """Return the disjunction of `alternatives`. Each of them, and the result, is in conjunctive normal form."""
    if prod(map(len, alternatives)) > MAX_CONDITIONS:
        raise InputError(f"With its routing, a rule exceeds the limit of {MAX_CONDITIONS:,} conditions.")
    return [tuple(dict.fromkeys(chain(*choice))) for choice in product(*alternatives)]


def negate_condition(condition: Iterable[Disjunction], fields: Sequence[Field]) -> list[Disjunction]:
    """Return the negation of `condition`. Both are in conjunctive normal form."""

    def negate_to_disjunction(constraint: Constraint) -> Disjunction:
        if isinstance(constraint, LinearConstraint):
            return negate_constraint(constraint)
        return (_complement_categories(constraint, fields),)

    return _simplify_clauses(distribute_clauses([list(map(negate_to_disjunction, clause)) for clause in condition]))


def _complement_categories(constraint: MembershipConstraint, fields: Sequence[Field]) -> MembershipConstraint:
    categories = frozenset(range(len(fields[constraint.field].codes or ())))
    return MembershipConstraint(constraint.field, categories - constraint.categories)


def _simplify_clauses(clauses: Iterable[Disjunction]) -> list[Disjunction]:
    """Merge each clause's membership constraints by field, and drop repeated clauses."""
    simplified: list[Disjunction] = []
    for clause in clauses:
        categories: dict[int, frozenset[int]] = {}
        for member in (constraint for constraint in clause if isinstance(constraint, MembershipConstraint)):
            categories[member.field] = categories.get(member.field, frozenset()) | member.categories
        linear = (constraint for constraint in clause if isinstance(constraint, LinearConstraint))
        simplified.append((*linear, *(MembershipConstraint(*item) for item in categories.items() if item[1])))
    return list(dict.fromkeys(simplified))


def _build_skip_constraint(index: int, field: Field) -> Constraint:
    if field.codes is None:
        return LinearConstraint((index,), (1,), 0, 0)
    return MembershipConstraint(index, frozenset([int(get_skip_value(field))]))


def eliminate_skip_tests(
    clause: Sequence[Literal], conditions: Mapping[int, Sequence[Disjunction]], fields: Sequence[Field]
) -> list[Disjunction]:
    """Return `clause` as clauses of constraints alone. `conditions` says when each routed field applies."""

    def convert_literal(literal: Literal) -> Sequence[Disjunction]:
        if not isinstance(literal, IsSkipped):
            return [(literal,)]
        if isinstance(skip := _build_skip_constraint(literal.field, fields[literal.field]), MembershipConstraint):
            return [(_complement_categories(skip, fields) if literal.negated else skip,)]
        return conditions[literal.field] if literal.negated else negate_condition(conditions[literal.field], fields)

    if not any(isinstance(literal, IsSkipped) for literal in clause):
        return [tuple(literal for literal in clause if not isinstance(literal, IsSkipped))]
    return _simplify_clauses(distribute_clauses(list(map(convert_literal, clause))))


def find_sole_field(constraints: Iterable[Constraint]) -> int | None:
    """Return the only field of `constraints`, or None if they have none or several."""
    fields = list_constraint_fields(constraints)
    return fields[0] if len(fields) == 1 else None


def iterate_routed_clauses(
    answer_clauses: Iterable[Clause], sections: Sequence[Section], fields: Sequence[Field]
) -> Iterator[Clause]:
    """Yield the clauses that hold if and only if a record follows the routing and satisfies `answer_clauses`.

    Of `answer_clauses`, those on one routed numeric field are waived where that field does not apply.
    """
    negations = [negate_condition(section.condition, fields) for section in sections]
    negation_of = {
        field: negation for section, negation in zip(sections, negations, strict=True) for field in section.fields
    }
    for rule, any_of in answer_clauses:
        field = find_sole_field(any_of) if sections else None
        waivers = negation_of.get(field, [()]) if field is not None and fields[field].codes is None else [()]
        yield from (Clause(rule, any_of + waiver) for waiver in waivers)
    for section, negation in zip(sections, negations, strict=True):
        for field, rule in zip(section.fields, section.rules, strict=True):
            skip = _build_skip_constraint(field, fields[field])
            yield from (Clause(rule, (*clause, skip)) for clause in section.condition)
            if isinstance(skip, MembershipConstraint):
                yield from (Clause(rule, (*clause, _complement_categories(skip, fields))) for clause in negation)
