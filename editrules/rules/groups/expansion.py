"""A group of a given size as one long record, so that the solver for single records applies to it.

The long record has the fields of each member in turn, then the aggregates, then auxiliary variables: for a count, an
indicator of each member, and for a conditional total, each member's contribution.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import product

import numpy as np

from editrules.rules.check import Values
from editrules.rules.groups.system import Disjunctions, GridAggregate, GroupSystem
from editrules.rules.lp import Repairer, find_conflict
from editrules.rules.system import (
    Clause,
    Constraint,
    ConstraintSystem,
    Field,
    LinearConstraint,
    MembershipConstraint,
    list_constraint_fields,
)


def _fix_value(field: int, value: int) -> LinearConstraint:
    return LinearConstraint((field,), (1,), value, value)


class _Expander:
    def __init__(self, system: GroupSystem, size: int) -> None:
        self.system, self.size = system, size
        member_fields = system.members.fields[: system.field_count]
        self.fields = [*member_fields * size, *system.members.fields[system.aggregate_offset :]]

    def map_field(self, field: int, member: int) -> int:
        if field < self.system.field_count:
            return member * self.system.field_count + field
        return self.size * self.system.field_count + field - self.system.aggregate_offset

    def map_constraints(self, constraints: Iterable[Constraint], member: int) -> tuple[Constraint, ...]:
        return tuple(
            constraint._replace(field=self.map_field(constraint.field, member))
            if isinstance(constraint, MembershipConstraint)
            else constraint._replace(
                fields=tuple(self.map_field(field, member) for field in constraint.fields),
                total=None if constraint.total is None else self.map_field(constraint.total, member),
            )
            for constraint in constraints
        )

    def add_variable(self, decimals: int = 0) -> int:
        self.fields.append(Field(f"auxiliary {len(self.fields)}", decimals))
        return len(self.fields) - 1

    def compare_fields(self, first: int, second: int, is_equal: bool) -> Disjunctions:
        if (codes := self.fields[first].codes) is None:
            bounds = [(0, 0)] if is_equal else [(None, -1), (1, None)]
            return (tuple(LinearConstraint((first, second), (1, -1), lower, upper) for lower, upper in bounds),)
        categories = frozenset(range(len(codes)))
        return tuple(
            (
                MembershipConstraint(first, categories - {category}),
                MembershipConstraint(second, frozenset({category}) if is_equal else categories - {category}),
            )
            for category in sorted(categories)
        )

    def define_aggregate(self, aggregate: GridAggregate, target: int) -> Iterator[tuple[Constraint, ...]]:
        """Yield the disjunctions that make the field `target` the value of `aggregate`."""
        sources = [self.map_field(aggregate.field or 0, member) for member in range(self.size)]
        if aggregate.kind in ("max", "min"):
            bounds = (0, None) if aggregate.kind == "max" else (None, 0)
            yield from ((LinearConstraint((target, source), (1, -1), *bounds),) for source in sources)
            yield tuple(LinearConstraint((target, source), (1, -1), 0, 0) for source in sources)
            return
        terms = []
        for member, source in enumerate(sources):
            if aggregate.kind == "total" and not aggregate.selected:
                terms.append(source)
                continue
            selected: Disjunctions = tuple(self.map_constraints(clause, member) for clause in aggregate.selected)
            excluded: Disjunctions = tuple(self.map_constraints(clause, member) for clause in aggregate.excluded)
            if aggregate.kind == "differing":
                if not member:
                    continue
                selected, excluded = (self.compare_fields(source, sources[0], is_equal) for is_equal in (False, True))
            indicator = self.add_variable()
            yield (LinearConstraint((indicator,), (1,), 0, 1),)
            yield from ((_fix_value(indicator, 0), *clause) for clause in selected)
            yield from ((_fix_value(indicator, 1), *clause) for clause in excluded)
            terms.append(self.add_variable(self.fields[source].decimals) if aggregate.kind == "total" else indicator)
            if aggregate.kind == "total":
                yield _fix_value(indicator, 1), _fix_value(terms[-1], 0)
                yield _fix_value(indicator, 0), *self.compare_fields(terms[-1], source, True)[0]
        if aggregate.kind != "member":
            yield (LinearConstraint((target, *terms), (1, *[-1] * len(terms)), 0, 0, target),)
            return
        is_ambiguous = LinearConstraint(tuple(terms), (1,) * len(terms), 2, None)
        for indicator, source in zip(terms, sources, strict=True):
            for clause in self.compare_fields(source, target, True):
                yield _fix_value(indicator, 0), *clause, is_ambiguous


def expand_system(
    system: GroupSystem, size: int, rules: Sequence[int] | None = None, shared_fields: Sequence[int] = ()
) -> ConstraintSystem:
    """Return the constraints on a group of `size` members as a long record.

    Its last rule has an empty name, and defines the aggregates. If `rules` is given, other rules are omitted. The
    last rule also makes each of `shared_fields` equal for all members.
    """
    expander, rule_names = _Expander(system, size), system.members.rule_names
    clauses = dict.fromkeys(
        Clause(clause.rule, expander.map_constraints(clause.any_of, member))
        for clause in system.members.clauses
        if rules is None or clause.rule in rules
        for member in range(size)
    )
    used_fields = set(list_constraint_fields(constraint for clause in clauses for constraint in clause.any_of))
    for index, aggregate in reversed(list(enumerate(system.aggregates))):
        if (target := size * system.field_count + index) in used_fields:
            for any_of in expander.define_aggregate(aggregate, target):
                clauses[Clause(len(rule_names), any_of)] = None
                used_fields.update(list_constraint_fields(any_of))
    for field, member in product(shared_fields, range(1, size)):
        for any_of in expander.compare_fields(expander.map_field(field, member), field, True):
            clauses[Clause(len(rule_names), any_of)] = None
    return ConstraintSystem(tuple(expander.fields), (*rule_names, ""), tuple(clauses))


def flatten_groups(values: Values, system: ConstraintSystem, fill_value: float = np.nan) -> Values:
    """Return `values` (..., member, field) as long records of `system`, with `fill_value` in its other fields."""
    cells = values.reshape(*values.shape[:-2], -1)
    return np.concatenate([cells, np.full((*cells.shape[:-1], len(system.fields) - cells.shape[-1]), fill_value)], -1)


def find_group_conflict(system: GroupSystem, sizes: Sequence[int]) -> list[int]:
    """Return a minimal set of rules that no group of any of `sizes` satisfies, or an empty list."""
    conflict: set[int] = set()
    for size in sizes:
        if not (size_conflict := find_conflict(expand_system(system, size))):
            return []
        conflict.update(size_conflict)
    conflict.discard(len(system.members.rule_names))
    for rule in sorted(conflict) if len(sizes) > 1 else ():
        others = sorted(conflict - {rule})
        if all(find_conflict(expand_system(system, size, others)) for size in sizes):
            conflict.remove(rule)
    return sorted(conflict)


class GroupRepairer:
    """`Repairer` for groups of any size. Arrays have shape (member, field)."""

    def __init__(self, system: GroupSystem, shared_fields: Sequence[int] = ()) -> None:
        self._system, self._shared_fields = system, shared_fields
        self._get_expansion = cache(self._build_expansion)

    def _build_expansion(self, size: int) -> tuple[ConstraintSystem, Repairer]:
        expanded = expand_system(self._system, size, None, self._shared_fields)
        return expanded, Repairer(expanded)

    def repair_group(self, reported: Values, cost: Values) -> Values | None:
        """As `Repairer.repair_record`."""
        expanded, repairer = self._get_expansion(len(reported))
        repaired = repairer.repair_record(flatten_groups(reported, expanded), flatten_groups(cost, expanded, 1))
        return None if repaired is None else repaired[: reported.size].reshape(reported.shape)

    def find_conflicting_rules(self, reported: Values) -> list[int]:
        """As `Repairer.find_conflicting_rules`."""
        expanded, repairer = self._get_expansion(len(reported))
        rules = repairer.find_conflicting_rules(flatten_groups(reported, expanded))
        return [rule for rule in rules if expanded.rule_names[rule]]
