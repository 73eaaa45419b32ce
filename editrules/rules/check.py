"""Vectorized three-valued evaluation of rules: pass, fail or undecided.

Sums are computed in floating point, and recomputed with integers where rounding error could change the result.
"""

from collections.abc import Callable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from editrules.rules.grid import Predicate, PredicateClauses, RecordPredicate
from editrules.rules.system import ConstraintSystem, LinearConstraint, MembershipConstraint

# In this order "or" is the maximum and "and" the minimum: Kleene logic, as R uses for NA.
FAIL, UNDECIDED, PASS = 0, 1, 2
EXACT_FLOAT_LIMIT = 2.0**53
MAX_MAGNITUDE = 1e200  # larger cells are clipped to this, so that no sum overflows a float
_CHUNK_CELLS = 100_000  # records times predicates, so that a chunk fits the processor cache
_MIN_CHUNK_ROWS = 64

Values = NDArray[np.float64]
CheckResults = NDArray[np.int8]
Indices = NDArray[np.intp]


def encode_results(is_true: NDArray[np.bool_], is_false: NDArray[np.bool_]) -> CheckResults:
    """Return PASS where `is_true`, FAIL where `is_false`, and UNDECIDED elsewhere."""
    return UNDECIDED + is_true.view(np.int8) - is_false.view(np.int8)


class RecordChunk:
    """Records stored as (field, record). `read_exact(field, record)` returns a cell that a float cannot hold."""

    def __init__(self, columns: Values, read_exact: Callable[[int, int], int] | None = None) -> None:
        self.columns = columns
        self._read_exact = read_exact

    def get_exact_units(self, field: int, record: int) -> int:
        value = min(max(self.columns[field, record], -MAX_MAGNITUDE), MAX_MAGNITUDE)
        return self._read_exact(field, record) if self._read_exact and abs(value) >= EXACT_FLOAT_LIMIT else int(value)


def _transpose_lists(lists: Sequence[Sequence[int]]) -> list[tuple[Indices, Indices]]:
    """Return, for each position, the indices of the lists that are long enough and their items at that position."""
    layers: list[list[tuple[int, int]]] = [[] for _ in range(max(map(len, lists), default=0))]
    for list_index, items in enumerate(lists):
        for layer, item in zip(layers, items, strict=False):
            layer.append((list_index, item))
    return [(pairs[0], pairs[1]) for pairs in (np.array(layer, np.intp).T.copy() for layer in layers)]


def _reduce_lists(
    parts: CheckResults, layers: list[tuple[Indices, Indices]], length: int, operation: np.ufunc, identity: int
) -> CheckResults:
    """Reduce the rows of `parts` that each list selects, with one array operation per list position."""
    result = np.full((length, parts.shape[1]), identity, np.int8)
    for lists, items in layers:
        result[lists] = operation(result[lists], parts[items])
    return result


class _LinearChecker:
    def __init__(self, constraints: Sequence[LinearConstraint]) -> None:
        """`constraints` must be sorted by decreasing number of terms."""
        self._constraints = constraints
        self._terms = [
            (
                fields,
                np.array([[float(constraint.coefficients[position])] for constraint in constraints[: len(fields)]]),
            )
            for position, (_, fields) in enumerate(_transpose_lists([constraint.fields for constraint in constraints]))
        ]
        self._lower = np.array(
            [[-np.inf if constraint.lower is None else float(constraint.lower)] for constraint in constraints]
        )
        self._upper = np.array(
            [[np.inf if constraint.upper is None else float(constraint.upper)] for constraint in constraints]
        )
        self._max_coefficient_sum = max(sum(map(abs, constraint.coefficients)) for constraint in constraints)

    def _compute_sums(self, columns: Values, absolute: bool = False) -> Values:
        sums = None
        for fields, weights in self._terms:
            terms = columns[fields]
            terms *= weights
            terms = np.abs(terms) if absolute else terms
            if sums is None:
                sums = terms
            else:
                sums[: len(fields)] += terms
        return np.asarray(sums)

    @np.errstate(over="ignore", invalid="ignore")
    def check_chunk(self, chunk: RecordChunk) -> CheckResults:
        """Check lower <= a'x <= upper.

        The rounding error of n terms is below (n + 4) * sum(|a_i x_i|) / 2**53. A sum that is this close to a bound is
        recomputed exactly.
        """
        value, low, high = self._compute_sums(chunk.columns), self._lower, self._upper
        result = encode_results((value >= low) & (value <= high), (value < low) | (value > high))
        if (
            self._max_coefficient_sum * np.fmax.reduce(np.abs(chunk.columns), axis=None, initial=0.0)
            < EXACT_FLOAT_LIMIT
        ):
            return result
        magnitude = self._compute_sums(chunk.columns, absolute=True)
        error = magnitude * (len(self._terms) + 4) / EXACT_FLOAT_LIMIT
        is_certain = (np.abs(value - low) > error) & (np.abs(value - high) > error)
        for index, record in np.argwhere((magnitude >= EXACT_FLOAT_LIMIT) & ~is_certain).tolist():
            fields, weights, lower, upper, _ = self._constraints[index]
            exact = sum(
                weight * chunk.get_exact_units(field, record) for field, weight in zip(fields, weights, strict=True)
            )
            holds = (lower is None or lower <= exact) and (upper is None or exact <= upper)
            result[index, record] = PASS if holds else FAIL
        return result


class _MembershipChecker:
    def __init__(self, constraints: Sequence[MembershipConstraint]) -> None:
        """Build one lookup table per constraint: missing, each category up to its largest, then any larger one."""
        tables = [
            [
                UNDECIDED,
                *(PASS if category in categories else FAIL for category in range(max(categories, default=-1) + 2)),
            ]
            for _, categories in constraints
        ]
        self._lookup_table = np.concatenate(tables).astype(np.int8)
        self._fields = np.array([constraint.field for constraint in constraints])
        self._overflow_indices = np.array([[len(table) - 2] for table in tables])
        self._table_offsets = (self._overflow_indices + 2).cumsum(0) - self._overflow_indices - 1

    def check_chunk(self, chunk: RecordChunk) -> CheckResults:
        categories = np.fmin(np.fmax(chunk.columns[self._fields], -1), self._overflow_indices).astype(np.intp)
        return np.asarray(self._lookup_table[categories + self._table_offsets])


class Checker:
    """Rules compiled to index arrays, so that the number of array operations does not grow with the rule count."""

    def __init__(self, rules: Sequence[PredicateClauses]) -> None:
        clauses = [clause for rule in rules for clause in rule]
        predicates = dict.fromkeys(predicate for clause in clauses for predicate in clause)
        linear = sorted(
            (predicate for predicate in predicates if isinstance(predicate, LinearConstraint)),
            key=lambda constraint: -len(constraint.fields),
        )
        memberships = [predicate for predicate in predicates if isinstance(predicate, MembershipConstraint)]
        self._other_predicates = [
            predicate for predicate in predicates if not isinstance(predicate, LinearConstraint | MembershipConstraint)
        ]
        self._groups: list[_LinearChecker | _MembershipChecker] = [
            *([_LinearChecker(linear)] if linear else []),
            *([_MembershipChecker(memberships)] if memberships else []),
        ]
        ordered: list[Predicate] = [*linear, *memberships, *self._other_predicates]
        predicate_index, clause_indices = {predicate: position for position, predicate in enumerate(ordered)}, count()
        self._disjunctions = (
            _transpose_lists([[predicate_index[predicate] for predicate in clause] for clause in clauses]),
            len(clauses),
        )
        self._conjunctions = _transpose_lists([[next(clause_indices) for _ in rule] for rule in rules]), len(rules)
        self._chunk_rows = max(_CHUNK_CELLS // max(len(predicates), 1), _MIN_CHUNK_ROWS)

    def list_chunks(self, record_count: int) -> list[slice]:
        return [slice(start, start + self._chunk_rows) for start in range(0, record_count, self._chunk_rows)]

    def check_chunk(
        self, chunk: RecordChunk, check_other: Callable[[RecordPredicate], CheckResults] | None = None
    ) -> CheckResults:
        """Return results of shape (rule, record). `check_other` evaluates predicates that are not constraints."""
        parts = [np.empty((0, chunk.columns.shape[1]), np.int8), *(group.check_chunk(chunk) for group in self._groups)]
        parts += [check_other(predicate)[None] for predicate in self._other_predicates if check_other]
        return _reduce_lists(
            _reduce_lists(np.concatenate(parts), *self._disjunctions, np.maximum, FAIL),
            *self._conjunctions,
            np.minimum,
            PASS,
        )

    def check_records(self, units: Values) -> CheckResults:
        """Return results of shape (record, rule), taking the floats in `units` as exact."""
        result = np.empty((len(units), self._conjunctions[1]), np.int8)
        for records in self.list_chunks(len(units)):
            result[records] = self.check_chunk(RecordChunk(np.ascontiguousarray(units[records].T, float))).T
        return result


def build_clause_checker(system: ConstraintSystem) -> Checker:
    """Return a checker that has one rule for each clause of `system`."""
    return Checker([[clause.any_of] for clause in system.clauses])


def check_clauses(system: ConstraintSystem, units: Values) -> CheckResults:
    """Return results of shape (record, clause) for `system`, taking the floats in `units` as exact."""
    return build_clause_checker(system).check_records(units)
