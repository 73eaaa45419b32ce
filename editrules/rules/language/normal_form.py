"""Conjunction and disjunction of conditions in conjunctive normal form (CNF).

Distributing "or" over "and" is exponential: n alternatives of two conditions give 2**n clauses. A large disjunction is
therefore compacted, by subsumption or by splitting on mutually exclusive guards.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from itertools import chain, pairwise, product
from math import inf, prod
from operator import or_
from typing import NamedTuple

from editrules.rules.errors import RuleError, build_rule_error
from editrules.rules.language.tokens import parse_number
from editrules.rules.limits import MAX_RULE_CONDITIONS
from editrules.rules.ruleset import Between, Bound, Clauses, Condition, Equals, OneOf

ALWAYS: Clauses = ()
NEVER: Clauses = ((),)
_SMALL_CONDITION_COUNT = 256  # a disjunction up to this size is distributed as written
_MAX_SUBSUMPTION_CONDITIONS = 200  # distinct conditions; they are compared pairwise
_MAX_SUBSUMPTION_CLAUSES = 64

# A value and an infinitesimal offset: (5, 1) is just above 5. Tuple order is then the order of the endpoints.
type _Endpoint = tuple[Fraction | float, int]
type _Guard = Between | Equals | OneOf


class _ValueSet(NamedTuple):
    """A superset of the values of `field` that satisfy a condition."""

    field: str
    intervals: list[tuple[_Endpoint, _Endpoint]]
    texts: list[str]


def build_conjunction(parts: Iterable[Clauses]) -> Clauses:
    """Return the conjunction of `parts`. Two bounds on one linear form merge into one interval."""
    clauses: list[tuple[Condition, ...]] = []
    intervals_by_form: dict[object, tuple[int, Between]] = {}
    condition_count = 0
    for clause in chain.from_iterable(parts):
        condition_count = _check_condition_count(condition_count + len(clause))
        if len(clause) == 1 and isinstance(interval := clause[0], Between):
            for candidate in (interval, _mirror_interval(interval)):
                if (key := _get_form_key(candidate)) in intervals_by_form:
                    index, first = intervals_by_form[key]
                    intervals_by_form[key] = index, _intersect_intervals(first, candidate)
                    clauses[index] = (intervals_by_form[key][1],)
                    break
            else:
                intervals_by_form[_get_form_key(interval)] = len(clauses), interval
                clauses.append(clause)
        else:
            clauses.append(clause)
    return NEVER if () in clauses else tuple(clauses)


def build_disjunction(parts: Iterable[Clauses]) -> Clauses:
    """Return the disjunction of `parts`. Raise RuleError if it exceeds MAX_RULE_CONDITIONS even when compacted."""
    alternatives: list[Clauses] = []
    condition_count = 0
    for part in parts:
        condition_count = _check_condition_count(condition_count + _count_conditions(part))
        alternatives.append(part)
    distributed_count = _count_distributed_conditions(alternatives)
    if distributed_count > _SMALL_CONDITION_COUNT and sum(len(part) > 1 for part in alternatives) > 1:
        compact = _distribute_with_subsumption(alternatives)
        if compact is None or _count_conditions(compact) > _SMALL_CONDITION_COUNT:
            candidates = (clauses for clauses in (compact, _split_on_guards(alternatives)) if clauses is not None)
            compact = min(candidates, key=_count_conditions, default=None)
        if compact is not None and _count_conditions(compact) < min(distributed_count, MAX_RULE_CONDITIONS):
            return compact
    return _distribute_alternatives(alternatives)


def _count_conditions(clauses: Clauses) -> int:
    return sum(map(len, clauses))


def _count_distributed_conditions(alternatives: Sequence[Clauses]) -> int:
    clause_count = prod(map(len, alternatives))
    return sum(_count_conditions(part) * clause_count // len(part) for part in alternatives) if clause_count else 0


def _check_condition_count(condition_count: int) -> int:
    if condition_count > MAX_RULE_CONDITIONS:
        raise build_rule_error(
            f"In conjunctive normal form, the rule has more than {MAX_RULE_CONDITIONS:,} conditions.",
            "Split it into several rules, such as one 'if (...) ...' for each case.",
        )
    return condition_count


def _distribute_alternatives(alternatives: Sequence[Clauses]) -> Clauses:
    _check_condition_count(_count_distributed_conditions(alternatives))
    return tuple(tuple(chain.from_iterable(clauses)) for clauses in product(*alternatives))


def _distribute_with_subsumption(alternatives: Sequence[Clauses]) -> Clauses | None:
    """Distribute, and remove each clause that another implies. Return None if many clauses remain.

    A clause is represented by the bitset of all conditions that imply one of its own, so clause C implies clause D
    if C's bits are a subset of D's. The result is equivalent in three-valued logic too.
    """
    conditions = list(dict.fromkeys(chain.from_iterable(chain.from_iterable(alternatives))))
    if len(conditions) > _MAX_SUBSUMPTION_CONDITIONS:
        return None
    closures = dict(zip(conditions, _compute_closures(conditions), strict=True))
    clauses = [0]
    for alternative in alternatives:
        additions = {reduce(or_, map(closures.__getitem__, clause), 0) for clause in alternative}
        candidates, clauses = {clause | addition for clause in clauses for addition in additions}, []
        for candidate in sorted(candidates, key=lambda bitset: (bitset.bit_count(), bitset)):
            if all(clause & ~candidate for clause in clauses):
                clauses.append(candidate)
                if len(clauses) > _MAX_SUBSUMPTION_CLAUSES:
                    return None
    weakest_first = sorted(closures.items(), key=lambda item: -item[1].bit_count())
    return tuple(_decode_clause(clause, weakest_first) for clause in clauses)


def _compute_closures(conditions: Sequence[Condition]) -> list[int]:
    """Return, for each condition, the bitset of those that imply it: itself, and narrower bounds on its field."""
    closures = [1 << index for index in range(len(conditions))]
    bounds = [
        (index, values.field, *values.intervals[0])
        for index, condition in enumerate(conditions)
        if isinstance(condition, Between) and (values := _get_value_set(condition))
    ]
    for (index, field, lower, upper), (other, other_field, other_lower, other_upper) in product(bounds, bounds):
        if field == other_field and lower <= other_lower and other_upper <= upper:
            closures[index] |= 1 << other
    return closures


def _decode_clause(bitset: int, weakest_first: Iterable[tuple[Condition, int]]) -> tuple[Condition, ...]:
    conditions, covered = [], 0
    for condition, closure in weakest_first:
        if not closure & ~bitset and closure & ~covered:
            conditions.append(condition)
            covered |= closure
    return tuple(conditions)


def _split_on_guards(alternatives: Sequence[Clauses]) -> Clauses | None:
    """Rewrite alternatives that have mutually exclusive guards g_i on one field. Return None if there are none.

        (g_1 and R_1) or ... or (g_n and R_n)  =  (g_1 or ... or g_n) and (g_1 => R_1) and ... and (g_n => R_n)

    If the guard's field is missing and every R_i fails, the left side fails and the right side is undecided.
    """
    groups_by_field: dict[str, dict[_Guard, list[int]]] = {}
    for index, alternative in enumerate(alternatives):
        guards: dict[str, _Guard] = {}
        for clause in alternative:
            match clause:
                case (Between() | Equals() | OneOf() as guard,) if values := _get_value_set(guard):
                    guards.setdefault(values.field, guard)
        for field, guard in guards.items():
            groups_by_field.setdefault(field, {}).setdefault(guard, []).append(index)
    exclusive = [groups for groups in groups_by_field.values() if len(groups) > 1 and _are_exclusive(groups)]
    if not exclusive:
        return None
    groups = max(exclusive, key=lambda groups: sum(map(len, groups.values())))
    guarded_indices = set(chain.from_iterable(groups.values()))
    unguarded = [alternative for index, alternative in enumerate(alternatives) if index not in guarded_indices]
    clauses: list[tuple[Condition, ...]] = [tuple(groups)]
    with suppress(RuleError):
        for guard, indices in groups.items():
            remainders = (tuple(clause for clause in alternatives[index] if clause != (guard,)) for index in indices)
            clauses += [_negate_guard(guard) + clause for clause in build_disjunction(remainders)]
        return _distribute_alternatives([tuple(clauses), *unguarded])
    return None


def _get_value_set(condition: _Guard) -> _ValueSet | None:
    """Return the values that satisfy a bound, an equality or a code list on one field, or None for other conditions."""
    if isinstance(condition, OneOf):
        if condition.negated or any(isinstance(code, bool) for code in condition.codes):
            return None
        values = {parse_number(code) if isinstance(code, str) else code for code in condition.codes}
        texts = [code for code in condition.codes if isinstance(code, str) and parse_number(code) is None]
        return _ValueSet(condition.field, [((value, 0), (value, 0)) for value in values if value is not None], texts)
    if len(condition.terms) != 1 or condition.zero_if_missing:
        return None
    if isinstance(condition, Equals):
        if condition.negated:
            return None
        tolerance = condition.tolerance or 0
        condition = Between(condition.terms, Bound(condition.value - tolerance), Bound(condition.value + tolerance))
    if condition.terms[0][1] < 0:
        condition = _mirror_interval(condition)
    (field, weight), lower, upper = condition.terms[0], condition.lower, condition.upper
    lower_endpoint = (lower.value / weight, int(lower.strict)) if lower else (-inf, 0)
    upper_endpoint = (upper.value / weight, -int(upper.strict)) if upper else (inf, 0)
    return _ValueSet(field, [(lower_endpoint, upper_endpoint)], [])


def _are_exclusive(guards: Iterable[_Guard]) -> bool:
    value_sets = [values for values in map(_get_value_set, guards) if values]
    texts = [text for values in value_sets for text in values.texts]
    intervals = sorted(interval for values in value_sets for interval in values.intervals)
    return len(set(texts)) == len(texts) and all(left[1] < right[0] for left, right in pairwise(intervals))


def _negate_guard(guard: _Guard) -> tuple[Condition, ...]:
    if not isinstance(guard, Between):
        return (replace(guard, negated=True),)
    lower, upper = (bound and Bound(bound.value, not bound.strict) for bound in (guard.lower, guard.upper))
    sides = Between(guard.terms, None, lower), Between(guard.terms, upper, None)
    return tuple(side for side in sides if side.lower or side.upper)


def _get_form_key(interval: Between) -> object:
    return frozenset(interval.terms), frozenset(interval.zero_if_missing)


def _mirror_interval(interval: Between) -> Between:
    lower, upper = (bound and Bound(-bound.value, bound.strict) for bound in (interval.upper, interval.lower))
    return replace(interval, terms=tuple((name, -weight) for name, weight in interval.terms), lower=lower, upper=upper)


def _intersect_intervals(first: Between, second: Between) -> Between:
    lower = max(filter(None, (first.lower, second.lower)), default=None)
    upper_bounds = filter(None, (first.upper, second.upper))
    upper = min(upper_bounds, key=lambda bound: (bound.value, not bound.strict), default=None)
    return replace(first, lower=lower, upper=upper, total=first.total or second.total)
