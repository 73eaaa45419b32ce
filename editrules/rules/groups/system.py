"""The hard rules of a group as integer constraints on one member's fields and on the group's aggregates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from editrules.rules.codes import is_field_equality
from editrules.rules.grid import Grid, PredicateClauses
from editrules.rules.ruleset import Aggregate, Clauses, Equals, Rule, get_condition_fields
from editrules.rules.system import Constraint, ConstraintSystem, Field, FieldType

COUNT_KINDS = ("count", "differing")
Disjunctions = tuple[tuple[Constraint, ...], ...]


class GridAggregate(NamedTuple):
    """An `Aggregate` on the grid."""

    kind: str
    field: int | None
    selected: Disjunctions
    excluded: Disjunctions


@dataclass(frozen=True)
class GroupSystem:
    """A group passes if each member satisfies `members`.

    The first `field_count` fields of `members` are the edited ones, and the last are the values of `aggregates`.
    """

    members: ConstraintSystem
    field_count: int
    aggregates: tuple[GridAggregate, ...]
    copied_aggregates: frozenset[int]  # each is a member's field that all others must equal, as in `x == head$x`

    @property
    def aggregate_offset(self) -> int:
        return len(self.members.fields) - len(self.aggregates)


def list_aggregates(rules: Iterable[Rule]) -> list[Aggregate]:
    """Return the distinct aggregates of `rules`. Each follows those that it reads."""
    by_name = {aggregate.name: aggregate for rule in rules if rule.group for aggregate in rule.group.aggregates}
    return list(by_name.values())


class ExtendedGrid(Grid):
    """`grid` with a further field for each of `aggregates`."""

    def __init__(self, grid: Grid, aggregates: Sequence[Aggregate]) -> None:
        fields, types, index, rounded = list(grid.fields), list(grid.types), dict(grid.index), set(grid.rounded)
        for aggregate in aggregates:
            index[aggregate.name] = len(fields)
            if aggregate.field is None or aggregate.kind in COUNT_KINDS:
                fields.append(Field(aggregate.name))
                types.append(FieldType())
                continue
            source = grid.index[aggregate.field]
            rounded |= {len(fields)} if source in rounded else set()
            fields.append(grid.fields[source]._replace(name=aggregate.name))
            types.append(grid.types[source]._replace(is_routed=False))
        super().__init__(fields, index, grid.tolerance, rounded, types=types, routes=grid._routes)


class SelectionGrid(ExtendedGrid):
    """The grid for the conditions that select members. A comparison with a skipped field is false, as in a filter."""

    def build_predicates(self, clauses: Clauses) -> PredicateClauses:
        return [predicates for clause in clauses for predicates in self._convert_filter(clause)]


def _is_copied(aggregate: Aggregate, rules: Sequence[Rule]) -> bool:
    clauses = (clause for rule in rules if rule.group and aggregate.kind == "member" for clause in rule.group.clauses)
    return any(
        len(clause) == 2  # the first condition exempts a group that has no such member
        and isinstance(equality := clause[1], Equals)
        and is_field_equality(equality)
        and not (equality.negated or equality.tolerance)
        and {*get_condition_fields(equality)} == {aggregate.name, aggregate.field}
        for clause in clauses
    )


def build_group_system(grid: Grid, rules: Sequence[Rule], field_count: int) -> GroupSystem:
    """Return the constraints of `rules`, with and without aggregates, on the first `field_count` fields of `grid`."""
    aggregates = list_aggregates(rules)
    extended, selection = ExtendedGrid(grid, aggregates), SelectionGrid(grid, aggregates)
    clauses = list(extended.build_system(rules).clauses)
    for index, rule in enumerate(rules):
        clauses += extended.build_clauses(index, rule.group.clauses if rule.group else ())
    return GroupSystem(
        ConstraintSystem(extended.fields, tuple(rule.name for rule in rules), tuple(clauses)),
        field_count,
        tuple(
            GridAggregate(
                aggregate.kind,
                None if aggregate.field is None else grid.index[aggregate.field],
                tuple(clause.any_of for clause in selection.build_clauses(0, aggregate.selected)),
                tuple(clause.any_of for clause in extended.build_clauses(0, aggregate.excluded)),
            )
            for aggregate in aggregates
        ),
        frozenset(index for index, aggregate in enumerate(aggregates) if _is_copied(aggregate, rules)),
    )
