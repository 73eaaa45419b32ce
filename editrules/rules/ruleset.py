"""Rules as data, with the user's field names and rational numbers. `grid` converts them to grid units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, assert_never

from editrules.rules.language.tree import Node

Code = str | Fraction | bool
Terms = tuple[tuple[str, Fraction], ...]


class Bound(NamedTuple):
    value: Fraction
    strict: bool = False


@dataclass(frozen=True)
class Between:
    """lower <= sum(coefficient * field) <= upper, where None is unbounded."""

    terms: Terms
    lower: Bound | None
    upper: Bound | None
    total: str | None = None
    zero_if_missing: tuple[str, ...] = ()  # fields whose missing values count as 0 when a record is checked


@dataclass(frozen=True)
class Equals:
    """sum(coefficient * field) == value, or its negation."""

    terms: Terms
    value: Fraction
    total: str | None = None
    tolerance: Fraction | None = None  # None uses the option `tolerance`
    negated: bool = False
    zero_if_missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class OneOf:
    field: str
    codes: tuple[Code, ...]
    negated: bool = False


@dataclass(frozen=True)
class IsInteger:
    field: str


@dataclass(frozen=True)
class HasType:
    """Declares a field numeric or categorical and, if `kind` is set, a date, an ordinal scale or a classification."""

    field: str
    numeric: bool
    kind: str = ""
    date_format: str = ""  # empty if it is to be detected
    levels: tuple[Code, ...] = ()  # of an ordinal field, lowest first; empty if they are to be detected


@dataclass(frozen=True)
class IsPresent:
    field: str
    negated: bool = False


@dataclass(frozen=True)
class Formula:
    """A nonlinear comparison. Apart from a product, it is allowed only in soft rules."""

    comparison: Node
    negated: bool = False


Condition = Between | Equals | OneOf | IsInteger | HasType | IsPresent | Formula
Clauses = tuple[tuple[Condition, ...], ...]  # conjunctive normal form


def get_condition_fields(condition: Condition) -> tuple[str, ...]:
    """Return the names of the fields that `condition` reads."""
    match condition:
        case Between() | Equals():
            return tuple(name for name, _ in condition.terms)
        case Formula():
            return condition.comparison.list_names()
        case OneOf() | IsInteger() | HasType() | IsPresent():
            return (condition.field,)
        case _:
            assert_never(condition)


@dataclass(frozen=True)
class Aggregate:
    """A value that all members of a group share. Conditions read it as a field called `name`.

    `kind` is count; total, max or min of `field`; member, for `field` of the one selected member; or differing, for
    the number of members whose `field` differs from the first member's.
    """

    name: str
    kind: str
    field: str | None
    selected: Clauses  # hold for the members that it covers
    excluded: Clauses  # hold for the others


@dataclass(frozen=True)
class GroupClauses:
    """The clauses of a rule that read aggregates. They must hold for each member."""

    clauses: Clauses
    aggregates: tuple[Aggregate, ...]  # each follows those that it reads

    def iterate_conditions(self) -> Iterator[Condition]:
        """Yield conditions on the columns alone that imply the same field types, codes and decimals."""
        aggregates = {aggregate.name: aggregate for aggregate in self.aggregates}
        for aggregate in self.aggregates:
            if aggregate.field is not None:
                yield Equals(((aggregate.field, Fraction(1)), (aggregate.field, Fraction(-1))), Fraction(0))
                if aggregate.kind not in ("member", "differing"):
                    yield HasType(aggregate.field, numeric=True)
        for clauses in self.clauses, *(aggregate.selected for aggregate in self.aggregates):
            for clause in clauses:
                for condition in clause:
                    yield from _replace_aggregates(condition, aggregates)


def _replace_aggregates(condition: Condition, aggregates: dict[str, Aggregate]) -> Iterator[Condition]:
    """Yield `condition` with each aggregate replaced by its field, and counts omitted."""
    names = get_condition_fields(condition)
    fields = {name: name for name in names if name not in aggregates}
    for aggregate in (aggregates[name] for name in names if name in aggregates):
        if aggregate.field is not None and aggregate.kind != "differing":
            fields[aggregate.name] = aggregate.field
    if aggregates.keys().isdisjoint(names):
        yield condition
    elif isinstance(condition, Between | Equals) and fields:
        terms = tuple((fields[name], weight) for name, weight in condition.terms if name in fields)
        yield replace(condition, terms=terms, total=None)
        if len(terms) < len(names):
            yield from (HasType(name, numeric=True) for name, _ in terms)
    elif isinstance(condition, OneOf) and fields:
        yield replace(condition, field=fields[condition.field])
    else:
        yield from (HasType(name, numeric=True) for name in fields.values())


@dataclass(frozen=True)
class Rule:
    name: str
    text: str
    clauses: Clauses
    fields: tuple[str, ...]  # every field that the text names, even one that cancels out
    label: str = ""
    file: str | None = None
    line: int | None = None
    soft: bool = False
    premise: Clauses | None = None  # the condition of an if-rule
    group: GroupClauses | None = None  # further clauses, which compare the records of a group

    @property
    def origin(self) -> str:
        return ", ".join(part for part in (self.file, self.line and f"line {self.line}") if part)

    def iterate_conditions(self) -> Iterator[Condition]:
        yield from (condition for clause in self.clauses for condition in clause)
        if self.group is not None:
            yield from self.group.iterate_conditions()

    def __str__(self) -> str:
        text = self.text if len(self.text) <= 120 else f"{self.text[:117]}..."
        return f"'{self.name}' ({text})"


@dataclass(frozen=True)
class RuleSet:
    """The rules of a survey, as `load_rules` returns them."""

    rules: tuple[Rule, ...] = ()
    notes: tuple[str, ...] = ()  # assumptions made while importing, to show to the user
    by_position: tuple[str, ...] = ()  # names such as V1, which may stand for the data's columns in their order
    strata: tuple[str, ...] = ()  # columns that select the rows of a rule table; their values are never changed

    @cached_property
    def hard(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if not rule.soft)

    @cached_property
    def soft(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules if rule.soft)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for rule in self.rules for name in rule.fields))
