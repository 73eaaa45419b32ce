"""Branch and bound over the LP relaxation, for disjunctions, categories and integrality, without big-M constants.

The search branches only on constraints that the current point violates. An infeasible node returns a conflict set,
which allows backjumping over unrelated branches and identifies the rules and cells that cause infeasibility.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import NamedTuple, assert_never

import numpy as np

from editrules.array_types import FloatArray
from editrules.rules.limits import MAX_SEARCH_STEPS
from editrules.rules.solver.lattice import find_integer_conflict
from editrules.rules.solver.region import Choice, ConflictSet, ExactArray, Limit, LinearForms, Option, Region, list_bits
from editrules.rules.solver.relaxation import Point, Relaxation, compute_correction_costs
from editrules.rules.solver.relaxation import SearchLimitError as SearchLimitError
from editrules.rules.system import Clause, ConstraintSystem, MembershipConstraint

_LATTICE_INTERVAL = 6  # splits
_SLACK = 1e-6  # units; only for fields that may take fractions


class Solution(NamedTuple):
    record: ExactArray  # rounded, where a field may take fractions
    sums: ExactArray
    fractional_sums: list[float]  # the fractional part of each linear form; empty if the record is exact

    def satisfies_all(self, choices: Iterable[Choice]) -> bool:
        return not any(all(map(self.compute_violation, choice.options)) for choice in choices)

    def compute_violation(self, option: Option) -> float:
        """Return the amount by which `option` is violated, or 0 if it holds."""
        match option:
            case Limit():
                value = self.sums[option.form_index]
                low, high = option.lower - value, value - option.upper
                if self.fractional_sums:
                    fraction = self.fractional_sums[option.form_index]
                    low, high = low - fraction - _SLACK, high + fraction - _SLACK
                return max(low, high, 0)
            case MembershipConstraint():
                return self.record[option.field] not in option.categories
            case _:
                assert_never(option)


class StepSizes(NamedTuple):
    """The step in grid units of each discrete field, and the assumptions behind it. Other fields are continuous."""

    sizes: Mapping[int, int]
    reasons: ConflictSet = 0


class _Node(NamedTuple):
    region: Region
    origin: ExactArray
    cost: FloatArray
    splits: int = 0


@dataclass
class _Branching:
    node: _Node
    options: list[Option]  # still to try, the most promising last
    reasons: ConflictSet  # the assumptions behind the disjunction and behind its failed options


class Solver:
    """Searches regions of `system`. `extra_clauses` are not rules, but may appear in queries.

    The bits of a ConflictSet are the fields, then the rules, then the depth limit, then the branching decisions.
    """

    def __init__(self, system: ConstraintSystem, extra_clauses: Iterable[Clause] = ()) -> None:
        self.system = system
        self.forms = LinearForms(len(system.fields), (*system.clauses, *extra_clauses))
        self.relaxation = Relaxation(self.forms)
        self.unconstrained_region = Region(system, self.forms)
        self._rules: list[list[Choice]] = [[] for _ in system.rule_names]
        for clause in system.clauses:
            self._rules[clause.rule].append(self.build_choice(clause))
        self._depth_limit_reason = 1 << (self.forms.field_count + len(self._rules))
        self._unit_steps = StepSizes(dict.fromkeys(range(self.forms.field_count), 1))
        self.deadline = inf  # by the monotonic clock

    def is_past_deadline(self) -> bool:
        return monotonic() > self.deadline

    def build_choice(self, clause: Clause) -> Choice:
        return Choice(tuple(map(self.forms.build_option, clause.any_of)), self.get_rule_reason(clause.rule))

    def get_rule_reason(self, rule: int) -> ConflictSet:
        return 1 << (self.forms.field_count + rule)

    def build_region(self, rules: Iterable[int] | None = None) -> Region:
        selected = self._rules if rules is None else (self._rules[rule] for rule in rules)
        return self.unconstrained_region.copy_with(choice for choices in selected for choice in choices)

    def get_conflict_rules(self, reasons: ConflictSet) -> list[int]:
        return list_bits(reasons >> self.forms.field_count)

    def get_conflict_fields(self, reasons: ConflictSet) -> ConflictSet:
        return reasons & ((1 << self.forms.field_count) - 1)

    def solve_region(
        self,
        region: Region,
        origin: ExactArray | None = None,
        cost: FloatArray | None = None,
        steps: StepSizes | None = None,
        node_limit: int = MAX_SEARCH_STEPS,
    ) -> Solution | ConflictSet:
        """Return a record in `region` near `origin`, or a conflict set that proves there is none.

        Parameters
        ----------
        region
            The constraints.
        origin, cost
            The start in grid units, and the cost of one unit of change. The defaults are 0 and 1.
        steps
            The discrete fields. By default every field is on the grid, and the record is exact.
        node_limit
            SearchLimitError is raised after this many nodes.
        """
        origin = np.zeros(self.forms.field_count, object) if origin is None else origin
        root = _Node(region, origin, np.ones(self.forms.field_count) if cost is None else cost)
        steps = steps or self._unit_steps
        # Integer branching may not terminate in an unbounded region, so iterative deepening is used.
        node_budget, depth = iter(range(node_limit)), 2 * _LATTICE_INTERVAL + len(steps.sizes)
        while (
            isinstance(outcome := self._search_depth_first(root, steps, depth, node_budget), int)
            and outcome & self._depth_limit_reason
        ):
            depth *= 4
        return outcome

    def build_solution(self, region: Region, point: Point, exact: bool) -> Solution:
        """Return `point` as a record, with categories that `region` allows."""
        record = point.nearest.copy()
        for field, (categories, _) in region.categories.items():
            if record[field] not in categories:
                record[field] = min(categories)
        return Solution(
            record, self.forms.evaluate_forms(record), [] if exact else (self.forms.matrix @ point.fraction).tolist()
        )

    def _search_depth_first(
        self, node: _Node, steps: StepSizes, depth: int, node_budget: Iterable[int]
    ) -> Solution | ConflictSet:
        path: list[_Branching] = []
        for _ in node_budget:
            if self.is_past_deadline():
                break
            outcome = self._visit_node(node, steps) if node.splits <= depth else self._depth_limit_reason
            if isinstance(outcome, Solution):
                return outcome
            if isinstance(outcome, _Branching):
                path.append(outcome)
            else:
                while path:
                    decision = self._depth_limit_reason << len(path)
                    if outcome & (decision | self._depth_limit_reason):
                        path[-1].reasons |= outcome & ~decision
                        if path[-1].options:
                            break
                        outcome = path[-1].reasons
                    path.pop()
                else:
                    return outcome
            parent = path[-1].node
            branch = Choice((path[-1].options.pop(),), self._depth_limit_reason << len(path))
            node = parent._replace(region=parent.region.copy_with([branch]))
        raise SearchLimitError

    def _visit_node(self, node: _Node, steps: StepSizes) -> Solution | ConflictSet | _Branching:
        region = node.region
        if region.conflict is not None:
            return region.conflict
        if (node.splits + 1) % _LATTICE_INTERVAL == 0 and (
            reasons := find_integer_conflict(region, self.forms, steps.sizes)
        ) is not None:
            return reasons | steps.reasons
        point = self.relaxation.find_nearest_point(region, node.origin, node.cost)
        if isinstance(point, int):
            return point
        exact = steps is self._unit_steps
        solution = self.build_solution(region, point, exact)
        if not exact:  # any record suffices, so each branch may start here
            node = node._replace(origin=solution.record)
        if (branching := self._branch_on_clause(node, solution)) is not None:
            return branching
        if exact:  # rounding often suffices, so branch only on fields of violated forms
            violated = np.flatnonzero((solution.sums < region.lower) | (solution.sums > region.upper)).tolist()
            fields = [field for index in violated for field, _ in self.forms.terms[index]]
        else:
            fields = [
                field
                for field, size in steps.sizes.items()
                if solution.record[field] % size or abs(point.fraction[field]) > _SLACK
            ]
        return self._branch_on_field(node, point, fields, steps) if fields else solution

    def _branch_on_clause(self, node: _Node, solution: Solution) -> ConflictSet | _Branching | None:
        """Branch on the violated clause that has the smallest number of remaining options."""
        region = node.region
        best: tuple[Choice, list[Option], ConflictSet] | None = None
        for choice in region.choices:
            if not all(map(solution.compute_violation, choice.options)):
                continue
            options, reasons = [], choice.reasons
            for option in choice.options:
                if (exclusion := region.find_exclusion(option)) is None:
                    options.append(option)
                else:
                    reasons |= exclusion
            if not options:
                return reasons
            if best is None or len(options) < len(best[1]):
                best = choice, options, reasons
        if best is None:
            return None
        choice, options, reasons = best
        options.sort(key=lambda option: -solution.compute_violation(option) * self._compute_repair_cost(node, option))
        region = region.copy_with()
        region.choices.remove(choice)
        return _Branching(node._replace(region=region), options, reasons)

    def _compute_repair_cost(self, node: _Node, option: Option) -> float:
        """Return the cost of reducing the violation of `option` by one unit, through its cheapest free field."""
        match option:
            case Limit():
                lower, upper = node.region.lower, node.region.upper
                terms = self.forms.terms[option.form_index]
                costs = (node.cost[field] / abs(weight) for field, weight in terms if lower[field] < upper[field])
                return min(costs, default=inf)
            case MembershipConstraint():
                return float(node.cost[option.field])
            case _:
                assert_never(option)

    def _branch_on_field(self, node: _Node, point: Point, fields: list[int], steps: StepSizes) -> _Branching:
        """Branch on rounding one field down or up. Descendant nodes minimize the distance from `point`."""
        lower, upper = node.region.lower, node.region.upper
        fields = [field for field in dict.fromkeys(fields) if lower[field] < upper[field]] or fields
        fields = [
            field for field in fields if point.fraction[field] or point.nearest[field] % steps.sizes[field]
        ] or fields
        if node.splits > _LATTICE_INTERVAL:  # round robin, so that no field is skipped indefinitely
            field = fields[node.splits % len(fields)]
        else:
            field = max(fields, key=lambda field: abs(point.fraction[field]))
        size, value = steps.sizes[field], point.nearest[field]
        below = (value - int(point.fraction[field] < 0 or value == upper[field])) // size * size
        options: list[Option] = [Limit(field, below + size, inf), Limit(field, -inf, below)]
        if 2 * (value - below) > size:
            options.reverse()
        if not node.splits:
            node = node._replace(
                origin=point.nearest, cost=compute_correction_costs(node.cost, point.nearest == node.origin)
            )
        return _Branching(node._replace(splits=node.splits + 1), options, steps.reasons)
