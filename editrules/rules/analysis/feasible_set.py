"""The set of all records that the rules allow, independent of any data.

Numeric fields use a grid with six guard decimals beyond those displayed, and may take fractions of a unit. A strict
bound is one unit inside its limit, so `x > 0` and `x <= 0` conflict.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from math import inf
from operator import or_
from typing import assert_never

import numpy as np

from editrules.rules import codes
from editrules.rules.decimals import compute_required_decimals, find_min_decimals
from editrules.rules.grid import Grid
from editrules.rules.lp import find_minimal_conflict
from editrules.rules.options import RuleOptions
from editrules.rules.routing import find_routes
from editrules.rules.ruleset import Between, Clauses, Equals, IsInteger, Rule, RuleSet, get_condition_fields
from editrules.rules.solver.region import Choice, ConflictSet, Limit, Region, list_bits
from editrules.rules.solver.relaxation import Point
from editrules.rules.solver.search import Solution, Solver, StepSizes
from editrules.rules.system import (
    Clause,
    Constraint,
    ConstraintSystem,
    Field,
    FieldType,
    LinearConstraint,
    MembershipConstraint,
    negate_constraint,
)
from editrules.rules.type_inference import collect_usage
from editrules.tables.dates import ISO_FORMAT
from editrules.tables.missing import NOT_APPLICABLE

OTHER_CODES = ("(other)", "(yet another)")  # placeholders for codes that no rule names
_DISPLAY_DECIMALS = 6  # in addition to the decimals of the rules' bounds
_GUARD_DECIMALS = 6
_NODE_LIMIT = 3_000  # per query
_MAX_CENTRING_ATTEMPTS = 200


class FeasibleSet:
    """Answers feasibility queries. Hard rules are indexed first. `column_of` maps names in rules to columns."""

    def __init__(self, ruleset: RuleSet, options: RuleOptions, column_of: Mapping[str, str]) -> None:
        self.rules = (*ruleset.hard, *ruleset.soft)
        self.hard = range(len(ruleset.hard))
        self._column_of = column_of
        self._tolerance = Fraction(options.tolerance)
        self._names = list(dict.fromkeys(column_of[name] for rule in self.rules for name in rule.fields))
        self._field_index = {name: index for index, name in enumerate(self._names)}
        self.routes = find_routes(ruleset.hard)
        self.usage = collect_usage(self.rules, column_of)
        coded = {column_of.get(name, name) for name in options.categorical} | self.usage.get_declared(
            "classification"
        ).keys()
        # Without data, the codes within a range are unknown, so a field that is compared with one counts as numeric.
        self._categories = self._find_categories(coded - self.usage.compared)
        declared = {column_of.get(name, name): decimals for name, decimals in options.decimals.items()}
        self._declared = {
            self._field_index[name]: declared[name] for name in declared.keys() & self._field_index.keys()
        }
        self.integer_rules = {
            self._field_index[column_of[condition.field]]: index
            for index in reversed(self.hard)
            for condition in self.rules[index].iterate_conditions()
            if isinstance(condition, IsInteger)
        }
        self.display_decimals = _DISPLAY_DECIMALS + max(
            [0, *self._declared.values(), *map(_count_bound_decimals, self.rules)]
        )
        self.decimals = self.display_decimals + _GUARD_DECIMALS
        self.grid = self._build_grid(dict.fromkeys(range(len(self._names)), self.decimals))
        self.fields = self.grid.fields
        self.constrained_fields = sorted({self.grid.index[name] for rule in ruleset.hard for name in rule.fields})
        self.system = self.grid.build_system(self.rules)
        premises = [clause for rule in self.rules for clause in self.grid.build_clauses(0, rule.premise or ())]
        self.solver = Solver(replace(self.system, rule_names=(*self.system.rule_names, "")), extra_clauses=premises)
        self._heuristic_reason = self.solver.get_rule_reason(len(self.rules))
        self.interior_solution: Solution | None = None
        self.clauses: list[list[Clause]] = [[] for _ in self.rules]
        for clause in self.system.clauses:
            self.clauses[clause.rule].append(clause)
        self.region = self.solver.build_region(self.hard)
        self._origin = np.zeros(len(self.fields), object)
        self._cost = np.ones(len(self.fields))
        self._cost[list(self._get_declared_decimals())] = 100  # an unmoved field needs no rounding
        self.witnesses: list[Solution] = []  # records that pass every hard rule

    def select_witnesses(self) -> list[Solution]:
        """Return the first two and the latest 30 feasible records."""
        return self.witnesses[:2] + self.witnesses[2:][-30:]

    def get_rule_names(self, rules: Iterable[int]) -> list[str]:
        return [self.rules[rule].name for rule in sorted(set(rules))]

    def find_solution(
        self, required: Iterable[Choice] = (), rules: Sequence[int] | None = None
    ) -> Solution | ConflictSet:
        """Return a record that satisfies `required` and `rules` (default: all hard rules), or a conflict set."""
        region = (self.region if rules is None else self.solver.build_region(rules)).copy_with(required)
        outcome = self.search_region(region, self.build_step_sizes(rules))
        if rules is None and isinstance(outcome, Solution):
            self.witnesses.append(outcome)
        return outcome

    def search_region(self, region: Region, steps: StepSizes, node_limit: int = _NODE_LIMIT) -> Solution | ConflictSet:
        if self.interior_solution and len(region.choices) > 1:  # these branches answer most queries
            restricted = restrict_to_branches(self.interior_solution, region, self._heuristic_reason)
            outcome = self.solver.solve_region(restricted, self._origin, self._cost, steps, node_limit)
            if isinstance(outcome, Solution) or not outcome & self._heuristic_reason:
                return outcome
        return self.solver.solve_region(region, self._origin, self._cost, steps, node_limit)

    def find_conflict(self, required: Sequence[Choice], rules: Sequence[int] | None = None) -> list[int] | None:
        """Return a minimal subset of `rules` that contradicts `required`, or None if there is no contradiction."""
        if rules is None and any(witness.satisfies_all(required) for witness in self.select_witnesses()):
            return None
        candidates = self.hard if rules is None else rules
        return find_minimal_conflict(
            self.solver,
            candidates,
            lambda subset: self.find_solution(required, rules if subset is candidates else subset),
        )

    def find_interior_solution(self) -> None:
        """Find a record far from the bounds. It answers many queries, and is a good start for the others."""
        region, terms = self.region, self.solver.forms.terms
        first_bit = len(self.fields) + len(self.rules)
        margins = dict.fromkeys(np.flatnonzero(region.lower < region.upper).tolist(), 10 ** (self.decimals + 3))
        for _ in range(_MAX_CENTRING_ATTEMPTS):
            interior = region.copy_with()
            for index, margin in margins.items():
                lower, upper = region.lower[index], region.upper[index]
                offset = min(margin * max(abs(weight) for _, weight in terms[index]), _divide_by_four(upper - lower))
                interior.add_constraint(Limit(index, lower + offset, upper - offset), 1 << (first_bit + index))
            point = interior.conflict or self.solver.relaxation.find_nearest_point(interior, self._origin, self._cost)
            if isinstance(point, Point):
                self._origin = point.nearest
                if isinstance(solution := self.find_solution(), Solution):
                    self._origin, self.interior_solution = solution.record, solution
                return
            for index in list_bits(point >> first_bit):
                margins[index] //= 10**5

    def build_satisfying_choices(self, clauses: Clauses) -> list[Choice]:
        return [self._build_choice(clause.any_of) for clause in self.grid.build_clauses(0, clauses)]

    def build_violating_choices(self, clause: Clause, margin: int = 0) -> list[Choice]:
        """Return the negation of `clause`, with each linear constraint violated by more than `margin` units."""
        return [self._build_choice(self._negate_constraint(constraint, margin)) for constraint in clause.any_of]

    def build_coarse_grid(self, decimals: int) -> Grid:
        """Return the grid of a batch that has `decimals` decimals."""
        hard = self.rules[: len(self.hard)]
        required_decimals = max([decimals, *compute_required_decimals(hard, self._column_of).values()])
        return self._build_grid(
            dict.fromkeys(range(len(self._names)), required_decimals) | self._get_declared_decimals()
        )

    def build_coarse_system(self, decimals: int) -> ConstraintSystem:
        """Return the hard rules on `build_coarse_grid(decimals)`."""
        return self.build_coarse_grid(decimals).build_system(self.rules[: len(self.hard)])

    def _build_choice(self, constraints: Iterable[Constraint]) -> Choice:
        return Choice(tuple(map(self.solver.forms.build_option, constraints)), 0)

    def _negate_constraint(self, constraint: Constraint, margin: int) -> Sequence[Constraint]:
        match constraint:
            case LinearConstraint():
                return negate_constraint(constraint, margin * max(map(abs, constraint.coefficients)))
            case MembershipConstraint(field, categories):
                all_categories = frozenset(range(len(self.fields[field].codes or ())))
                return [MembershipConstraint(field, all_categories - categories)]
            case _:
                assert_never(constraint)

    def _get_declared_decimals(self) -> dict[int, int]:
        return self._declared | dict.fromkeys(self.integer_rules, 0)

    def build_step_sizes(self, rules: Sequence[int] | None = None) -> StepSizes:
        present = set(rules) if self.integer_rules and rules is not None else self.hard
        whole = {field: rule for field, rule in self.integer_rules.items() if rule in present}
        sizes = {
            field_index: 10 ** (self.decimals - decimals)
            for field_index, decimals in (self._declared | dict.fromkeys(whole, 0)).items()
        }
        return StepSizes(sizes, reduce(or_, map(self.solver.get_rule_reason, whole.values()), 0))

    def _build_grid(self, decimals: Mapping[int, int]) -> Grid:
        fields = [
            Field(name, 0, self._categories[name]) if name in self._categories else Field(name, decimals[field])
            for field, name in enumerate(self._names)
        ]
        index = {name: self._field_index[column] for name, column in self._column_of.items()}
        types = [FieldType(date_format=ISO_FORMAT * (name in self.usage.get_declared("date"))) for name in self._names]
        return Grid(
            fields, index, self._tolerance, declared=self._get_declared_decimals(), types=types, routes=self.routes
        )

    def _find_categories(self, declared: set[str]) -> dict[str, tuple[str, ...]]:
        categorical = codes.find_categorical_columns(self.rules, self._column_of, declared) & self._field_index.keys()
        named = codes.collect_named_codes(self.rules, self._column_of)
        matched = {
            self._column_of[name]
            for rule in self.rules
            for condition in filter(codes.is_field_equality, rule.iterate_conditions())
            for name in get_condition_fields(condition)
        }
        shared = [code for field in sorted(matched & categorical) for code in named.get(field, ())]
        categories = {}
        for field in categorical:
            listed = shared if field in matched else named.get(field, [])
            is_logical = bool(listed) and all(isinstance(code, bool) for code in listed)
            categories[field] = (
                codes.build_categories((), listed) + OTHER_CODES[: 0 if is_logical else 1 + (field in matched)]
            ) + (NOT_APPLICABLE,) * any(self._column_of[name] == field for name in self.routes)
        return categories


def restrict_to_branches(record: Solution, region: Region, reasons: ConflictSet = 0) -> Region:
    """Return `region` with each disjunction that `record` satisfies fixed to the option that it satisfies."""
    restricted = region.copy_with()
    restricted.choices = []
    nearest_options = ((choice, min(choice.options, key=record.compute_violation)) for choice in region.choices)
    return restricted.copy_with(
        choice if record.compute_violation(option) else Choice((option,), reasons) for choice, option in nearest_options
    )


def _divide_by_four(width: float) -> float:
    return width if width == inf else width // 4


def _count_bound_decimals(rule: Rule) -> int:
    """Return the maximum number of decimals in the bounds of `rule`."""
    values: list[Fraction] = []
    for condition in rule.iterate_conditions():
        if isinstance(condition, Between):
            values += [bound.value for bound in (condition.lower, condition.upper) if bound]
        elif isinstance(condition, Equals):
            values += [condition.value, condition.tolerance or Fraction(0)]
    return max((find_min_decimals(value, value) for value in values if value.denominator > 1), default=0)
