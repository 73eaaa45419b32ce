"""Feasibility of a constraint system, and repair of single records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from editrules.errors import InputError
from editrules.rules.check import EXACT_FLOAT_LIMIT, MAX_MAGNITUDE, Values
from editrules.rules.products import find_product_failures, iterate_anchors, linearize_products
from editrules.rules.solver.region import Choice, ConflictSet, ExactArray, Limit
from editrules.rules.solver.search import SearchLimitError as SearchLimitError
from editrules.rules.solver.search import Solution, Solver
from editrules.rules.system import ConstraintSystem

_COST_RANGE = 1e5  # on each side of the geometric middle; HiGHS cannot resolve a wider range


def require_feasible(system: ConstraintSystem) -> None:
    """Raise InputError, naming a minimal conflicting set of rules, if no record satisfies `system`."""
    if conflict := find_conflict(system):
        raise build_conflict_error([system.rule_names[rule] for rule in conflict], "record")


def build_conflict_error(rule_names: Sequence[str], subject: str) -> InputError:
    names = ", ".join(f"'{name}'" for name in rule_names)
    if len(rule_names) == 1:
        return InputError(f"The rules are infeasible: no {subject} can pass rule {names}. Correct or remove it.")
    return InputError(f"The rules are infeasible: no {subject} can pass {names} together. Correct or remove one.")


def find_conflict(system: ConstraintSystem) -> list[int]:
    """Return the indices of a minimal infeasible set of rules, or an empty list if `system` is feasible."""
    solver = Solver(system)
    return (
        find_minimal_conflict(
            solver, range(len(system.rule_names)), lambda rules: solver.solve_region(solver.build_region(rules))
        )
        or []
    )


def find_minimal_conflict(
    solver: Solver, rules: Sequence[int], solve: Callable[[Sequence[int]], Solution | ConflictSet]
) -> list[int] | None:
    """Return an irreducible infeasible subset of `rules`, or None if they are feasible.

    This is the deletion filter: a rule is removed if the others are still infeasible.

    Parameters
    ----------
    solver
        Maps conflict sets to rules.
    rules
        Rule indices.
    solve
        Searches for a record under a subset of `rules`.
    """

    def find_conflict_subset(subset: Sequence[int]) -> list[int] | None:
        outcome = solve(subset)
        return (
            None
            if isinstance(outcome, Solution)
            else sorted(set(solver.get_conflict_rules(outcome)).intersection(subset))
        )

    conflict = find_conflict_subset(rules)
    for rule in conflict or ():
        if (
            conflict
            and rule in conflict
            and (smaller_conflict := find_conflict_subset([other for other in conflict if other != rule])) is not None
        ):
            conflict = smaller_conflict
    return conflict


class Repairer:
    """Repairs records under one system. Calls are serialized by a lock, and independent of earlier calls."""

    def __init__(self, system: ConstraintSystem) -> None:
        self._solver = Solver(system)
        self._region = self._solver.build_region()
        self._lock = Lock()

    def repair_record(self, reported: Values, cost: Values) -> Values | None:
        """Return a passing record x on the grid that approximately minimizes sum(cost * |x - reported|).

        Return None if there is no such record, and raise SearchLimitError if the search cannot decide.

        Parameters
        ----------
        reported
            Grid units. NaN cells are free.
        cost
            The cost of one unit of change, or of a change of category. Cells of infinite cost are fixed.
        """
        outcome = self.repair_or_explain(reported, cost)
        return None if isinstance(outcome, int) else outcome

    def repair_or_explain(self, reported: Values, cost: Values) -> Values | ConflictSet:
        """As `repair_record`, but instead of None return a bitset of fixed fields of which one must change."""
        outcome = self._repair_linear(reported, cost)
        products = self._solver.system.products
        if isinstance(outcome, int) or not find_product_failures(products, outcome[None]).any():
            return outcome
        return self._repair_products(reported, cost, outcome)

    def _repair_products(self, reported: Values, cost: Values, relaxed: Values) -> Values | ConflictSet:
        """Fix one factor of each product, which makes it linear. `relaxed` solves the linear rules alone.

        That is exact if the record fixes such a factor. Otherwise a few values are tried, and failure proves nothing.
        """
        system, is_fixed = self._solver.system, np.isinf(cost) & ~np.isnan(reported)
        for anchors in iterate_anchors(system, [relaxed, reported], is_fixed):
            outcome = Repairer(linearize_products(system, anchors))._repair_linear(reported, cost)
            if not isinstance(outcome, int):
                return outcome
            if is_fixed[list(anchors)].all():
                return outcome | sum(1 << field for field in anchors)
        raise SearchLimitError

    def _repair_linear(self, reported: Values, cost: Values) -> Values | ConflictSet:
        is_missing = np.isnan(reported)
        origin = convert_to_exact(reported)
        is_fixed = np.isinf(cost) & ~is_missing
        region = self._region.copy_with()
        region.fix_fields(np.flatnonzero(is_fixed).tolist(), origin)
        scaled_cost = _normalize_costs(np.where(is_missing | is_fixed, 0, cost))
        with self._lock:
            self._solver.relaxation.reset_basis()
            outcome = self._solver.solve_region(region, origin, scaled_cost)
            while isinstance(outcome, Solution) and (choices := _build_representable_choices(outcome.record, origin)):
                region = region.copy_with(choices)
                outcome = self._solver.solve_region(region, origin, scaled_cost)
        return (
            outcome.record.astype(float) if isinstance(outcome, Solution) else self._solver.get_conflict_fields(outcome)
        )

    def find_conflicting_rules(self, reported: Values) -> list[int]:
        """Return a minimal set of rules under which `reported` has no completion. It is empty if there is one."""
        solver, origin = self._solver, convert_to_exact(reported)
        if products := solver.system.products:
            known = [product for product in products if not np.isnan(reported[list(product.fields[1:])]).all()]
            anchors = {
                field: origin[field]
                for product in known
                for field in product.fields[1:]
                if not np.isnan(reported[field])
            }
            return Repairer(
                linearize_products(replace(solver.system, products=tuple(known)), anchors)
            ).find_conflicting_rules(reported)

        def solve_completion(rules: Sequence[int]) -> Solution | ConflictSet:
            region = solver.build_region(rules)
            region.fix_fields(np.flatnonzero(~np.isnan(reported)).tolist(), origin)
            return solver.solve_region(region, origin)

        with self._lock:
            solver.relaxation.reset_basis()
            return find_minimal_conflict(solver, range(len(solver.system.rule_names)), solve_completion) or []


def convert_to_exact(units: Values) -> ExactArray:
    """Return `units` as Python integers, with 0 for NaN."""
    return np.array([int(value) for value in np.nan_to_num(units).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE).tolist()], object)


def _build_representable_choices(record: ExactArray, origin: ExactArray) -> list[Choice]:
    """Require each cell that a float cannot hold either to stay at `origin` or to be at most 2**53."""
    max_exact = int(EXACT_FLOAT_LIMIT)
    return [
        Choice((Limit(field, origin[field], origin[field]), Limit(field, -max_exact, max_exact)), 0)
        for field, value in enumerate(record.tolist())
        if value != float(value)
    ]


def _normalize_costs(cost: Values) -> NDArray[np.float64]:
    has_cost = cost > 0
    if not has_cost.any():
        return np.zeros(len(cost))
    geometric_middle = np.sqrt(cost[has_cost].min()) * np.sqrt(cost.max())
    return np.where(has_cost, np.clip(cost / geometric_middle, 1 / _COST_RANGE, _COST_RANGE), 0.0)
