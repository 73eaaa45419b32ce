"""Integer constraints on the grid, shared by the checker, the LPs and the sampler.

A numeric value is an integer count of its field's last decimal, and a category is its index in `Field.codes`. The
integer bounds of each constraint already include strictness, tolerances and rounding allowances.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, assert_never

from editrules.rules.language.tokens import parse_number


class Field(NamedTuple):
    name: str
    decimals: int = 0
    codes: tuple[str, ...] | None = None  # None for a numeric field


type FieldKind = Literal["amount", "ordinal", "date", "classification"]


class FieldType(NamedTuple):
    """What a field's grid values mean, and how its cells are written."""

    kind: FieldKind = "amount"
    date_format: str = ""  # of a date, whose grid value is a number of days
    level_count: int = 0  # of an ordinal field with codes: its first categories are its levels, lowest first
    is_routed: bool = False
    skip_code: str | None = None  # the text of not applicable; None for a blank
    is_skip_blank: bool = True  # the input cannot distinguish not applicable from missing


class LinearConstraint(NamedTuple):
    """lower <= sum(coefficient * units) <= upper, where None is unbounded. An exact balance has lower == upper."""

    fields: tuple[int, ...]
    coefficients: tuple[int, ...]
    lower: int | None
    upper: int | None
    total: int | None = None  # the field that the rule's author wrote as the total of a balance

    def map_fields(self, convert: Callable[[int], int]) -> LinearConstraint:
        return self._replace(fields=tuple(map(convert, self.fields)), total=None)


class MembershipConstraint(NamedTuple):
    """Holds if the category index of `field` is in `categories`."""

    field: int
    categories: frozenset[int]

    def map_fields(self, convert: Callable[[int], int]) -> MembershipConstraint:
        return self._replace(field=convert(self.field))


Constraint = LinearConstraint | MembershipConstraint


class Clause(NamedTuple):
    """A disjunction of constraints. A rule is the conjunction of its clauses."""

    rule: int
    any_of: tuple[Constraint, ...]


class Product(NamedTuple):
    """abs(denominator * value - numerator * first * second) <= tolerance, where `fields` are those three."""

    fields: tuple[int, int, int]
    numerator: int
    denominator: int
    tolerance: int
    rule: int = 0


class Section(NamedTuple):
    """Fields that apply if and only if `condition` holds. See `editrules.rules.sections`."""

    fields: tuple[int, ...]
    rules: tuple[int, ...]  # the rule that routes each field
    condition: tuple[tuple[Constraint, ...], ...]  # conjunctive normal form; false if a filter does not apply


@dataclass(frozen=True)
class ConstraintSystem:
    """The hard rules of a batch, over the fields that they name, in the order of the table's columns."""

    fields: tuple[Field, ...]
    rule_names: tuple[str, ...]
    clauses: tuple[Clause, ...]  # with the routing
    types: tuple[FieldType, ...] = ()  # of each field, or empty if none is special
    sections: tuple[Section, ...] = ()  # each follows those of its filters
    answer_clauses: tuple[Clause, ...] = ()  # if there are sections: the clauses before the routing is added
    products: tuple[Product, ...] = ()  # hard rules that `clauses` only bound: see `editrules.rules.products`

    def get_type(self, field: int) -> FieldType:
        if self.types:
            return self.types[field]
        return FieldType("amount" if self.fields[field].codes is None else "classification")

    def is_written_as_number(self, field: int) -> bool:
        """Return True if every cell of `field` in a result is a number or blank."""
        field_type = self.get_type(field)
        is_skip_number = field_type.skip_code is None or parse_number(field_type.skip_code) is not None
        return self.fields[field].codes is None and not field_type.date_format and is_skip_number

    @cached_property
    def routed_fields(self) -> list[int]:
        return sorted(field for section in self.sections for field in section.fields)


def list_constraint_fields(constraints: Iterable[Constraint]) -> list[int]:
    """Return the sorted indices of the fields in `constraints`."""
    fields: set[int] = set()
    for constraint in constraints:
        match constraint:
            case LinearConstraint():
                fields.update(constraint.fields)
            case MembershipConstraint():
                fields.add(constraint.field)
            case _:
                assert_never(constraint)
    return sorted(fields)


def negate_constraint(constraint: LinearConstraint, margin: int = 0) -> tuple[LinearConstraint, ...]:
    """Return the constraints whose disjunction holds where `constraint` is violated by more than `margin`."""
    fields, coefficients, lower, upper, _ = constraint
    below = () if lower is None else (LinearConstraint(fields, coefficients, None, lower - 1 - margin),)
    above = () if upper is None else (LinearConstraint(fields, coefficients, upper + 1 + margin, None),)
    return below + above
