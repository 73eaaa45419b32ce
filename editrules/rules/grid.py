"""Conversion of conditions in rational numbers to integer constraints in grid units. This defines "passes"."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain
from math import ceil, floor, gcd, lcm, prod
from typing import assert_never

from editrules.errors import InputError
from editrules.rules.codes import CategoryIndex, convert_to_number, get_listed_codes
from editrules.rules.language.products import ProductTerms, get_product_terms
from editrules.rules.limits import MAX_CONDITIONS
from editrules.rules.products import iterate_implied_bounds, reject_chained_products
from editrules.rules.routing import Routes
from editrules.rules.ruleset import (
    Between,
    Bound,
    Clauses,
    Condition,
    Equals,
    Formula,
    HasType,
    IsInteger,
    IsPresent,
    OneOf,
    Rule,
    Terms,
    get_condition_fields,
)
from editrules.rules.sections import (
    Disjunction,
    IsSkipped,
    Literal,
    distribute_clauses,
    eliminate_skip_tests,
    find_sole_field,
    iterate_routed_clauses,
    negate_condition,
)
from editrules.rules.system import (
    Clause,
    Constraint,
    ConstraintSystem,
    Field,
    FieldType,
    LinearConstraint,
    MembershipConstraint,
    Product,
    Section,
    negate_constraint,
)
from editrules.tables.missing import NOT_APPLICABLE


@dataclass(frozen=True)
class ZeroFilled:
    """`constraint`, checked with 0 for the missing values of `fields`. On complete records they are the same."""

    constraint: LinearConstraint
    fields: tuple[int, ...]


@dataclass(frozen=True)
class IsValidDate:
    field: int


RecordPredicate = (
    IsInteger | IsPresent | IsSkipped | IsValidDate | Product | Formula | ZeroFilled
)  # the solver never sees these
Predicate = Constraint | RecordPredicate
PredicateClauses = list[tuple[Predicate, ...]]  # conjunctive normal form


class Grid:
    """The unit of each field: its last decimal, or its list of categories.

    Parameters
    ----------
    fields
        The fields, edited ones first.
    index
        The index in `fields` of each name in the rules.
    tolerance
        The tolerance of balances that state none.
    rounded
        Fields whose reported values were rounded to the grid.
    declared
        The true decimals of fields that are represented on a finer grid.
    types
        The type of each field, if any is special.
    routes
        The routing of the hard rules. A routed categorical field must have the category `NOT_APPLICABLE`.
    """

    def __init__(
        self,
        fields: Sequence[Field],
        index: Mapping[str, int],
        tolerance: Fraction,
        rounded: Collection[int] = (),
        declared: Mapping[int, int] | None = None,
        types: Sequence[FieldType] = (),
        routes: Routes | None = None,
    ) -> None:
        self.fields = tuple(fields)
        self.index = index
        self.tolerance = tolerance
        self.rounded = rounded
        self._decimals = {index: field.decimals for index, field in enumerate(fields)} | dict(declared or {})
        self.types = tuple(types) or tuple(
            FieldType("amount" if field.codes is None else "classification") for field in fields
        )
        self._routes = routes or {}
        self._routed = {index[name] for name in self._routes}
        self._routing_clauses = {entry.clause: entry for entries in self._routes.values() for entry in entries}
        self._conditions: dict[int, list[Disjunction]] = {}  # under which each routed field applies
        for name, entries in self._routes.items():
            predicates = (clause for entry in entries for clause in self._convert_filter(entry.filter_conditions))
            condition = self._conditions.get(index[name], []) + self._build_disjunctions(predicates, keep_waivers=True)
            self._conditions[index[name]] = list(dict.fromkeys(condition))

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        """The routed fields, grouped by their condition."""
        rule_of = {self.index[name]: entries[-1].rule for name, entries in self._routes.items()}
        groups: dict[tuple[Disjunction, ...], list[int]] = {}
        for field, condition in self._conditions.items():
            groups.setdefault(tuple(condition), []).append(field)
        return tuple(
            Section(tuple(fields), tuple(rule_of[field] for field in fields), condition)
            for condition, fields in groups.items()
        )

    def build_system(self, rules: Sequence[Rule], field_count: int | None = None) -> ConstraintSystem:
        """Return the constraints of `rules` on complete records of the first `field_count` fields."""
        clauses = tuple(
            Clause(index, any_of)
            for index, rule in enumerate(rules)
            for any_of in self._build_disjunctions(
                self.build_predicates(tuple(clause for clause in rule.clauses if clause not in self._routing_clauses)),
                keep_waivers=False,
            )
        )
        products = tuple(
            self._convert_product(terms)._replace(rule=index)
            for index, rule in enumerate(rules)
            for condition in rule.iterate_conditions()
            if isinstance(condition, Formula) and (terms := get_product_terms(condition.comparison))
        )
        reject_chained_products(products, rules)
        unrouted = (product for product in products if self._routed.isdisjoint(product.fields))
        clauses += tuple(iterate_implied_bounds(unrouted, clauses))
        return ConstraintSystem(
            self.fields[:field_count],
            tuple(rule.name for rule in rules),
            tuple(iterate_routed_clauses(clauses, self.sections, self.fields)),
            self.types[:field_count],
            self.sections,
            clauses if self.sections else (),
            products,
        )

    def build_clauses(self, rule: int, clauses: Clauses) -> list[Clause]:
        """Return the constraints of `clauses`. Those that every complete record on the grid satisfies are omitted."""
        return [
            Clause(rule, any_of)
            for any_of in self._build_disjunctions(self.build_predicates(clauses), keep_waivers=True)
        ]

    def build_predicates(self, clauses: Clauses) -> PredicateClauses:
        """Return `clauses` as predicates, in conjunctive normal form."""
        predicates: PredicateClauses = []
        for clause in clauses:
            if self._routes and clause in self._routing_clauses:
                predicates += self._convert_routing_clause(clause)
                continue
            waivers = tuple(IsSkipped(field) for condition in clause for field in self._list_waiving_fields(condition))
            parts = [self._convert_condition(condition) for condition in clause]
            if prod(map(len, parts)) > MAX_CONDITIONS:
                names = ", ".join(
                    dict.fromkeys(name for condition in clause for name in get_condition_fields(condition))
                )
                raise InputError(
                    f"When expanded, the rule on {names} exceeds the limit of {MAX_CONDITIONS:,} conditions."
                )
            predicates += distribute_clauses([*parts, [waivers]])
        return predicates

    def _list_waiving_fields(self, condition: Condition) -> list[int]:
        """Return the routed fields without which `condition` has no meaning. A term of a sum counts as 0 instead."""
        is_product = isinstance(condition, Formula) and get_product_terms(condition.comparison)
        if not self._routes or isinstance(condition, IsPresent) or is_product:
            return []
        names = get_condition_fields(condition)
        if isinstance(condition, Between | Equals) and not any(
            self.types[self.index[name]].date_format for name in names
        ):
            names = _select_operands(condition)
        return [self.index[name] for name in names if self.index[name] in self._routed]

    def _convert_filter(self, alternatives: Sequence[Condition]) -> PredicateClauses:
        """Convert a disjunction in a section's condition. A comparison with a skipped filter is false."""
        parts = [
            self._convert_condition(condition)
            + [
                (IsSkipped(field, negated=True),)
                for field in self._list_waiving_fields(condition)
                if self.fields[field].codes is None  # no membership constraint allows the skip category
            ]
            for condition in alternatives
        ]
        return distribute_clauses(parts)

    def _convert_routing_clause(self, clause: tuple[Condition, ...]) -> PredicateClauses:
        """Convert "x is blank unless it applies" and, with the last clause on x, "x is not skipped if it applies"."""
        entry = self._routing_clauses[clause]
        predicates: PredicateClauses = [
            (*any_of, entry.absence) for any_of in self._convert_filter(entry.filter_conditions)
        ]
        if clause == self._routes[entry.absence.field][-1].clause:
            field = self.index[entry.absence.field]
            negation = negate_condition(self._conditions[field], self.fields)
            predicates += [(*any_of, IsSkipped(field, negated=True)) for any_of in negation]
        return predicates

    def _build_disjunctions(self, clauses: Iterable[tuple[Predicate, ...]], *, keep_waivers: bool) -> list[Disjunction]:
        """Return `clauses` for complete records. Those on one numeric field are waived only with `keep_waivers`."""
        disjunctions = []
        for clause in clauses:
            if (literals := _select_literals(map(self._convert_presence, clause))) is None:
                continue
            field = find_sole_field(literal for literal in literals if not isinstance(literal, IsSkipped))
            if not keep_waivers and field is not None and self.fields[field].codes is None:
                literals = tuple(literal for literal in literals if literal != IsSkipped(field))
            disjunctions += eliminate_skip_tests(literals, self._conditions, self.fields)
        return disjunctions

    def _convert_presence(self, predicate: Predicate) -> Predicate:
        """In a complete record, a routed field is blank only if it is skipped."""
        if isinstance(predicate, IsPresent) and (field := self.index[predicate.field]) in self._routed:
            return IsSkipped(field, not predicate.negated)
        return predicate

    @cached_property
    def _categories(self) -> dict[int, CategoryIndex]:
        return {index: CategoryIndex(field.codes) for index, field in enumerate(self.fields) if field.codes is not None}

    def _convert_condition(self, condition: Condition) -> PredicateClauses:
        match condition:
            case Between() | Equals() if condition.zero_if_missing:
                fields = tuple(self.index[name] for name in condition.zero_if_missing)
                return [
                    tuple(ZeroFilled(part, fields) if isinstance(part, LinearConstraint) else part for part in clause)
                    for clause in self._convert_condition(replace(condition, zero_if_missing=()))
                ]
            case HasType(kind="date"):
                return [(IsValidDate(self.index[condition.field]),)]
            case HasType():
                return []  # the table rejects text in a numeric column
            case Formula() if terms := get_product_terms(condition.comparison):
                return [(self._convert_product(terms),)]
            case IsInteger() | IsPresent() | Formula():
                return [(condition,)]
            case Between() if self.index[condition.terms[0][0]] in self._categories:
                return self._convert_code_range(condition)
            case Between():
                return self._convert_interval(condition)
            case Equals() | OneOf() if self.index[get_condition_fields(condition)[0]] in self._categories:
                return self._convert_categorical(condition)
            case Equals():
                return self._convert_equality(condition)
            case OneOf():
                return self._convert_number_list(condition)
            case _:
                assert_never(condition)

    def _convert_categorical(self, condition: Equals | OneOf) -> PredicateClauses:
        field, *other_fields = (self.index[name] for name in get_condition_fields(condition))
        if other_fields:
            return self._convert_category_equality(field, other_fields[0], condition.negated)
        categories = chain.from_iterable(map(self._categories[field].find_indices, get_listed_codes(condition)))
        return [(self._build_membership(field, categories, condition.negated),)]

    def _convert_product(self, terms: ProductTerms) -> Product:
        """Convert to integers. The product holds at least within half a unit of its value's last decimal."""
        value, first, second = (self.index[name] for name in terms[:3])
        scale = 10 ** self.fields[value].decimals
        ratio = terms.coefficient * scale / 10 ** (self.fields[first].decimals + self.fields[second].decimals)
        tolerance = max(
            self.tolerance if terms.tolerance is None else terms.tolerance, Fraction(1, 2 * 10 ** self._decimals[value])
        )
        return Product(
            (value, first, second), ratio.numerator, ratio.denominator, floor(tolerance * scale * ratio.denominator)
        )

    def _convert_code_range(self, condition: Between) -> PredicateClauses:
        """Convert a comparison of a categorical field with numbers to the codes that satisfy it."""
        ((name, weight),), lower, upper = condition.terms, condition.lower, condition.upper
        numbers = enumerate(map(convert_to_number, self._categories[self.index[name]].texts))
        values = ((category, weight * number) for category, number in numbers if number is not None)
        categories = (
            category
            for category, value in values
            if (lower is None or value > lower.value or (value == lower.value and not lower.strict))
            and (upper is None or value < upper.value or (value == upper.value and not upper.strict))
        )
        return [(self._build_membership(self.index[name], categories, negated=False),)]

    def _build_membership(self, field: int, categories: Iterable[int], negated: bool) -> MembershipConstraint:
        texts = self._categories[field].texts
        answers = frozenset(category for category, text in enumerate(texts) if text != NOT_APPLICABLE)
        return MembershipConstraint(
            field, answers.difference(categories) if negated else answers.intersection(categories)
        )

    def _convert_category_equality(self, first: int, second: int, negated: bool) -> PredicateClauses:
        return [
            (
                self._build_membership(first, [category], True),
                self._build_membership(second, self._categories[second].find_indices(text), negated),
            )
            for category, text in enumerate(self._categories[first].texts)
        ]

    def _convert_number_list(self, condition: OneOf) -> PredicateClauses:
        """Convert a list of values of a numeric field. Consecutive grid points form one interval."""
        field = self.index[condition.field]
        numbers = (number for number in map(convert_to_number, condition.codes) if number is not None)
        units = (number * 10 ** self.fields[field].decimals for number in numbers)
        runs: list[tuple[int, int]] = []
        for value in sorted({int(value) for value in units if value.denominator == 1}):
            runs.append((runs.pop()[0] if runs and runs[-1][1] == value - 1 else value, value))
        constraints = [LinearConstraint((field,), (1,), lower, upper) for lower, upper in runs or [(1, 0)]]
        return (
            [negate_constraint(constraint) for constraint in constraints] if condition.negated else [tuple(constraints)]
        )

    def _convert_equality(self, condition: Equals) -> PredicateClauses:
        """Convert to an interval. A balance with a fractional coefficient holds within half a unit of its total."""
        is_balance = len(condition.terms) > 1
        tolerance = self.tolerance * is_balance if condition.tolerance is None else condition.tolerance
        if is_balance and any(weight.denominator > 1 for _, weight in condition.terms):
            names = [condition.total] if condition.total else get_condition_fields(condition)
            tolerance = max(tolerance, Fraction(1, 2 * 10 ** max(self._decimals[self.index[name]] for name in names)))
        limits = Bound(condition.value - tolerance), Bound(condition.value + tolerance)
        predicates = self._convert_interval(Between(condition.terms, *limits, condition.total))
        if not condition.negated:
            return predicates
        if not predicates:
            return [()]
        constraints = (predicate for predicate in predicates[0] if isinstance(predicate, LinearConstraint))
        return [tuple(chain.from_iterable(map(negate_constraint, constraints)))]

    def _convert_interval(self, condition: Between) -> PredicateClauses:
        """Scale the weights to coprime integers, and round the bounds inwards to integers."""
        weights = self._compute_unit_weights(condition.terms)
        lower, upper = condition.lower, condition.upper
        is_balance = lower is not None and upper is not None and len(weights) > 1
        total = self.index[condition.total] if is_balance and condition.total else None
        rounded_weight = sum(abs(weights[field]) for field in weights if field in self.rounded) if is_balance else 0
        slack = Fraction(rounded_weight) * Fraction(51, 100)  # half a unit per rounded field, plus floating-point error
        denominator = lcm(*(weight.denominator for weight in weights.values()))
        factor = Fraction(denominator, gcd(*(int(weight * denominator) for weight in weights.values())) or 1)
        low = None if lower is None else _round_lower_bound((lower.value - slack) * factor, lower.strict)
        high = None if upper is None else -_round_lower_bound(-(upper.value + slack) * factor, upper.strict)
        if not weights:
            return [] if (low or 0) <= 0 <= (high or 0) else [()]
        coefficients = tuple(int(weight * factor) for weight in weights.values())
        return [(LinearConstraint(tuple(weights), coefficients, low, high, total if total in weights else None),)]

    def _compute_unit_weights(self, terms: Terms) -> dict[int, Fraction]:
        weights: dict[int, Fraction] = {}
        for name, weight in terms:
            field = self.index[name]
            weights[field] = weights.get(field, 0) + weight / 10 ** self.fields[field].decimals
        return {field: weight for field, weight in weights.items() if weight}


def _round_lower_bound(limit: Fraction, strict: bool) -> int:
    return floor(limit) + 1 if strict else ceil(limit)


def _select_operands(condition: Between | Equals) -> tuple[str, ...]:
    """Return the fields that `condition` compares, without those that are terms of a sum."""
    names = tuple(name for name, _ in condition.terms if name not in condition.zero_if_missing)
    if len(condition.terms) == 1 or (len(condition.terms) == 2 and condition.terms[0][1] * condition.terms[1][1] < 0):
        return names
    is_balance = isinstance(condition, Equals) or (condition.lower is not None and condition.upper is not None)
    if is_balance and condition.total:
        return ()
    return names if is_balance else tuple(name for name in names if name == condition.total)


def _select_literals(predicates: Iterable[Predicate]) -> tuple[Literal, ...] | None:
    """Return the satisfiable literals of a disjunction, or None if every complete record satisfies it."""
    constraints: list[Literal] = []
    for predicate in predicates:
        match predicate:
            case LinearConstraint(lower=lower, upper=upper):
                if lower is None or upper is None or lower <= upper:
                    constraints.append(predicate)
            case MembershipConstraint():
                if predicate.categories:
                    constraints.append(predicate)
            case ZeroFilled(constraint):
                constraints += _select_literals([constraint]) or ()
            case IsSkipped():
                constraints.append(predicate)
            case IsInteger() | IsValidDate() | Product():
                return None
            case IsPresent():
                if not predicate.negated:
                    return None
            case Formula():
                pass
            case _:
                assert_never(predicate)
    return tuple(dict.fromkeys(constraints))
