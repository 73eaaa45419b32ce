"""A set of records, as bounds on linear forms and sets of categories, each with the assumptions that imply it.

A conflict set is a bitset of assumptions. When two bounds contradict each other, the union of their sets is infeasible.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from math import inf
from typing import Any, NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from editrules.rules.system import Clause, Constraint, ConstraintSystem, LinearConstraint, MembershipConstraint

ExactArray = NDArray[np.object_]  # Python integers, which neither overflow nor round
ConflictSet = int


class Limit(NamedTuple):
    form_index: int
    lower: float  # an integer, or infinite
    upper: float


Option = Limit | MembershipConstraint


class Choice(NamedTuple):
    """A disjunction: at least one of `options` must hold."""

    options: tuple[Option, ...]
    reasons: ConflictSet


class LinearForms:
    """The distinct left-hand sides of a system. The first `field_count` are the fields themselves."""

    def __init__(self, field_count: int, clauses: Iterable[Clause]) -> None:
        self.field_count = field_count
        self._index: dict[tuple[tuple[int, int], ...], int] = {
            ((field, 1),): field for field in range(self.field_count)
        }
        for clause in clauses:
            for constraint in clause.any_of:
                if isinstance(constraint, LinearConstraint):
                    self._index.setdefault(_normalize_sign(constraint)[0], len(self._index))
        self.terms = list(self._index)
        self._starts = np.cumsum([0, *map(len, self.terms)])
        self._fields = np.array([field for terms in self.terms for field, _ in terms], np.intp)
        self._weights = np.array([weight for terms in self.terms for _, weight in terms], object)
        self.matrix = csr_array(
            (self._weights.astype(float), self._fields, self._starts), (len(self), self.field_count)
        )

    def __len__(self) -> int:
        return len(self.terms)

    def evaluate_forms(self, record: ExactArray) -> ExactArray:
        return np.add.reduceat(self._weights * record[self._fields], self._starts[:-1]) if self.field_count else record

    def build_option(self, constraint: Constraint) -> Option:
        match constraint:
            case MembershipConstraint():
                return constraint
            case LinearConstraint():
                terms, sign = _normalize_sign(constraint)
                lower = -inf if constraint.lower is None else constraint.lower
                upper = inf if constraint.upper is None else constraint.upper
                return Limit(self._index[terms], *((lower, upper) if sign > 0 else (-upper, -lower)))
            case _:
                assert_never(constraint)


def _normalize_sign(constraint: LinearConstraint) -> tuple[tuple[tuple[int, int], ...], int]:
    terms = sorted(zip(constraint.fields, constraint.coefficients, strict=True))
    sign = 1 if terms[0][1] > 0 else -1
    return tuple((field, sign * weight) for field, weight in terms), sign


class Region:
    """The region is empty if `conflict` is not None, and `conflict` then holds the assumptions that make it so."""

    def __init__(self, system: ConstraintSystem, forms: LinearForms) -> None:
        self.lower: NDArray[Any] = np.full(len(forms), -inf, object)
        self.upper: NDArray[Any] = np.full(len(forms), inf, object)
        self.lower_reasons: list[ConflictSet] = [0] * len(forms)
        self.upper_reasons: list[ConflictSet] = [0] * len(forms)
        self.categories: dict[int, tuple[frozenset[int], ConflictSet]] = {
            index: (frozenset(range(len(field.codes))), 0) for index, field in enumerate(system.fields) if field.codes
        }
        self.choices: list[Choice] = []
        self.conflict: ConflictSet | None = None

    def copy_with(self, choices: Iterable[Choice] = ()) -> Region:
        region = copy(self)
        region.__dict__ = {name: copy(value) for name, value in vars(self).items()}
        for choice in choices:
            if len(choice.options) == 1:
                region.add_constraint(choice.options[0], choice.reasons)
            elif choice.options:
                region.choices.append(choice)
            elif region.conflict is None:
                region.conflict = choice.reasons
        return region

    def add_constraint(self, option: Option, reasons: ConflictSet) -> None:
        if self.conflict is not None:
            return
        if (exclusion := self.find_exclusion(option)) is not None:
            self.conflict = exclusion | reasons
            return
        match option:
            case MembershipConstraint():
                categories, earlier_reasons = self.categories[option.field]
                if not categories <= option.categories:
                    self.categories[option.field] = categories & option.categories, earlier_reasons | reasons
            case Limit():
                index, lower, upper = option
                if lower > self.lower[index]:
                    self.lower[index], self.lower_reasons[index] = lower, reasons
                if upper < self.upper[index]:
                    self.upper[index], self.upper_reasons[index] = upper, reasons
            case _:
                assert_never(option)

    def fix_fields(self, fields: Iterable[int], record: Sequence[int] | ExactArray) -> None:
        """Fix `fields` at their values in `record`. The assumption for each is the bit of its field."""
        for field in fields:
            value = record[field]
            option = (
                MembershipConstraint(field, frozenset([value]))
                if field in self.categories
                else Limit(field, value, value)
            )
            self.add_constraint(option, 1 << field)

    def find_exclusion(self, option: Option) -> ConflictSet | None:
        """Return the assumptions that directly contradict `option`, or None. No LP is solved."""
        match option:
            case Limit():
                index, lower, upper = option
                if lower > upper:
                    return 0
                if lower > self.upper[index]:
                    return self.upper_reasons[index]
                return self.lower_reasons[index] if upper < self.lower[index] else None
            case MembershipConstraint():
                categories, reasons = self.categories.get(option.field, (frozenset(), 0))
                return reasons if categories.isdisjoint(option.categories) else None
            case _:
                assert_never(option)


def list_bits(reasons: ConflictSet) -> list[int]:
    indices = []
    while reasons:
        lowest = reasons & -reasons
        indices.append(lowest.bit_length() - 1)
        reasons ^= lowest
    return indices
