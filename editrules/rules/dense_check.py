"""Evaluation of all rules in a fixed number of array operations, which is faster for a few records."""

from collections.abc import Sequence

import numpy as np

from editrules.rules.check import EXACT_FLOAT_LIMIT, FAIL, PASS, UNDECIDED, CheckResults, Values, encode_results
from editrules.rules.grid import Grid
from editrules.rules.ruleset import Rule
from editrules.rules.system import LinearConstraint, MembershipConstraint

_MAX_TERM_EVALUATIONS = 100_000  # terms times records


class DenseChecker:
    """Checks the rules that are constraints on the first `field_count` fields. `unsupported_rules` are the rest."""

    def __init__(self, grid: Grid, rules: Sequence[Rule], field_count: int) -> None:
        def is_supported(predicate: object) -> bool:
            if isinstance(predicate, LinearConstraint):
                numbers = (*predicate.coefficients, predicate.lower or 0, predicate.upper or 0)
                return max(predicate.fields) < field_count and max(map(abs, numbers)) < EXACT_FLOAT_LIMIT
            return isinstance(predicate, MembershipConstraint) and predicate.field < field_count

        predicates = [grid.build_predicates(rule.clauses) for rule in rules]
        self.unsupported_rules = [
            index
            for index, group in enumerate(predicates)
            if not all(is_supported(item) for any_of in group for item in any_of)
        ]
        for index in self.unsupported_rules:
            predicates[index] = []
        all_predicates = [item for group in predicates for any_of in group for item in any_of]
        linear = list(dict.fromkeys(item for item in all_predicates if isinstance(item, LinearConstraint)))
        memberships = list(dict.fromkeys(item for item in all_predicates if isinstance(item, MembershipConstraint)))
        self._fields = np.array([field for constraint in linear for field in constraint.fields], np.intp)
        self._coefficients = np.array(
            [coefficient for constraint in linear for coefficient in constraint.coefficients], float
        )
        self._constraint_starts = _compute_offsets([len(constraint.fields) for constraint in linear])
        self._lower = np.array(
            [-np.inf if constraint.lower is None else constraint.lower for constraint in linear], float
        )
        self._upper = np.array(
            [np.inf if constraint.upper is None else constraint.upper for constraint in linear], float
        )
        self._max_coefficient_sum = max((sum(map(abs, constraint.coefficients)) for constraint in linear), default=1)
        categories = [range(len(grid.fields[item.field].codes or ())) for item in memberships]
        self._categorical_fields = np.array([item.field for item in memberships], np.intp)
        self._table_starts = _compute_offsets([len(group) + 1 for group in categories])
        tables = (
            [UNDECIDED, *(PASS if category in item.categories else FAIL for category in group)]
            for item, group in zip(memberships, categories, strict=True)
        )
        self._table = np.array([result for table in tables for result in table], np.int8)
        # `reduceat` needs non-empty segments: each clause starts with FAIL, and each rule with PASS.
        predicate_index: dict[object, int] = {item: index for index, item in enumerate([*linear, *memberships], 2)}
        clauses = [
            clause
            for group in predicates
            for clause in ([1], *([0, *(predicate_index[item] for item in any_of)] for any_of in group))
        ]
        self._predicate_indices = np.array([predicate for clause in clauses for predicate in clause], np.intp)
        self._clause_starts = _compute_offsets(list(map(len, clauses)))
        self._rule_starts = _compute_offsets([len(group) + 1 for group in predicates])

    def is_applicable(self, units: Values) -> bool:
        """Return True if `units` has few records and every sum is exact in floating point."""
        if len(units) * (len(self._fields) + len(self._predicate_indices)) > _MAX_TERM_EVALUATIONS or not len(
            self._predicate_indices
        ):
            return False
        return bool(np.fmax.reduce(np.abs(units), None, initial=0) < EXACT_FLOAT_LIMIT / self._max_coefficient_sum)

    def check_records(self, units: Values) -> CheckResults:
        """Return results of shape (record, rule). The columns of `unsupported_rules` are PASS."""
        sums = np.add.reduceat(units[:, self._fields] * self._coefficients, self._constraint_starts, 1)
        linear = encode_results(
            (sums >= self._lower) & (sums <= self._upper), (sums < self._lower) | (sums > self._upper)
        )
        memberships = self._table[
            self._table_starts + np.fmax(units[:, self._categorical_fields] + 1, 0).astype(np.intp)
        ]
        predicates = np.concatenate([np.full((len(units), 2), (FAIL, PASS), np.int8), linear, memberships], 1)
        clauses = np.maximum.reduceat(predicates[:, self._predicate_indices], self._clause_starts, 1)
        return np.minimum.reduceat(clauses, self._rule_starts, 1)


def _compute_offsets(lengths: list[int]) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    return np.cumsum([0, *lengths], dtype=np.intp)[:-1]
