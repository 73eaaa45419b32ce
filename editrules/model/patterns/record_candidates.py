"""Find the record patterns whose reversal repairs more failing records than random errors would."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, pairwise, permutations, product

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import Pattern, RecordPattern
from editrules.model.basis import Basis, evaluate_balances
from editrules.model.distant_swaps import list_outlier_swaps, list_repairing_swaps
from editrules.model.patterns.record_patterns import compute_log_gain, count_violations, reverse_pattern
from editrules.model.patterns.sample import DiscoverySample
from editrules.model.patterns.selection import MIN_PATTERN_COUNT
from editrules.model.patterns.spikes import divide_intervals, find_spikes

_MIN_LOG_RATIO = 12.0  # of the Poisson likelihoods
# The swaps and the scaled sets or moves that random errors produce, as a fraction of one field's failures.
_SWAP_FRACTION, _OTHER_FRACTION = 0.03, 0.3
_FALSE_ZERO_FRACTION = 0.3
_FIELD_RATE_ALLOWANCE = 2.5  # a field may have this many times the typical number of errors
_MAX_PAIRED_TERMS = 12  # in a longer balance, pairs of terms are not searched for a common factor
_RECORD_SCORE, _MAX_GAIN = 6.0, 5.0  # a repaired record scores this, plus its clipped gain
_MAX_SHARED_FRACTION = 0.85
_MIN_REVERSED_MAGNITUDE = 5.0
_SET_PENALTY, _SET_DISCOUNT = 10.0, 0.92  # against the equivalent factor on one field


def is_significant(count: float, expected: float) -> bool:
    """Return True if `count` is far above the mean `expected` of a Poisson distribution."""
    expected += 0.2
    is_large = count >= max(MIN_PATTERN_COUNT, 2 * expected)
    return bool(is_large and count * np.log(count / expected) - count + expected > _MIN_LOG_RATIO)


def _list_descendants(fields: Iterable[int], basis: Basis) -> tuple[int, ...]:
    """Return `fields` with the parts of those that are totals, recursively."""
    members = set(fields)
    for total, (definition, *_) in reversed(basis.total_definitions.items()):
        members.update(definition.parts if total in members else ())
    return tuple(sorted(members))


def _propose_scaled_sets(values: FloatArray, basis: Basis) -> Iterator[RecordPattern]:
    """If terms of a balance share a factor, it is their sum over the sum that the other terms imply.

    The equivalent factor on one term is proposed too, as a competitor.
    """
    sums, is_violated = evaluate_balances(values, basis)
    for index, balance in enumerate(basis.balances):
        terms = values[is_violated[:, index]][:, balance.fields] * np.array(balance.coefficients, float)
        fields = balance.fields
        subsets = [*combinations(fields, 1), tuple(field for field in fields if field != balance.total)]
        subsets += combinations(fields, 2) if len(fields) <= _MAX_PAIRED_TERMS else ()
        membership = np.array([np.isin(fields, subset) for subset in subsets], float).T
        lower, upper = float(balance.lower or 0), float(balance.upper or 0)
        scaled = terms @ membership
        implied = scaled - (sums[is_violated[:, index], index, None] - (lower + upper) / 2)
        radius = np.abs(balance.coefficients) @ membership / 2
        for spike in find_spikes(
            *divide_intervals(scaled, radius, implied, radius + (upper - lower) / 2), MIN_PATTERN_COUNT
        ):
            subset, factor = subsets[spike.column], spike.simplify_value()[0]
            if factor > 0 and not spike.lower <= 1 <= spike.upper:
                yield RecordPattern("scaled", tuple(sorted(subset)), factor)
                if not set(fields) <= set(descendants := _list_descendants(subset, basis)):
                    yield RecordPattern("scaled", descendants, factor)


def _propose_swaps(sample: DiscoverySample, values: FloatArray, expected: float) -> Iterator[RecordPattern]:
    is_swappable = np.isin(np.arange(values.shape[1]), sample.numeric_fields) & ~np.isnan(values)
    repairing = list_repairing_swaps(values, sample.basis, is_swappable)
    # An excess part could be swapped with any zero.
    repairing = repairing[(values[repairing[:, :1], repairing[:, 1:]] != 0).all(1)]
    swaps = np.concatenate([repairing, list_outlier_swaps(values, sample.size_model, is_swappable)])
    swaps[:, 1:].sort(1)
    counts = Counter(map(tuple, np.unique(swaps, axis=0)[:, 1:].tolist()))
    adjacent_counts = np.sort([counts[pair] for pair in pairwise(sample.numeric_fields.tolist())])
    typical_count = adjacent_counts[:-1].sum() / max(np.count_nonzero(adjacent_counts), 1)
    for pair, count in counts.items():
        if is_significant(count, _SWAP_FRACTION * expected + _FIELD_RATE_ALLOWANCE * typical_count):
            yield RecordPattern("swapped", pair)


def find_swapped_records(sample: DiscoverySample) -> BoolArray:
    """Return the failing records whose balances all hold after a swap. Each half of a swap can look like a copy."""
    values = sample.cells[: sample.failing_count]
    is_swappable = np.isin(np.arange(values.shape[1]), sample.numeric_fields) & (np.abs(values) > 0)
    rows, fields, others = list_repairing_swaps(values, sample.basis, is_swappable).T
    swapped, indices = values[rows], np.arange(len(rows))
    swapped[indices, fields], swapped[indices, others] = values[rows, others], values[rows, fields]
    return np.isin(np.arange(len(values)), rows[~evaluate_balances(swapped, sample.basis)[1].any(1)])


def _propose_moves(values: FloatArray, basis: Basis, expected: float) -> Iterator[RecordPattern]:
    """A value that moves from one balance to another violates both by the same amount.

    So does any error in a field that they share, and such balances are not searched.
    """
    sums, is_violated = evaluate_balances(values, basis)
    residuals = np.where(is_violated & (np.abs(sums) > 2), np.abs(sums), np.nan)
    for first, second in permutations(np.flatnonzero(is_violated.sum(0) >= MIN_PATTERN_COUNT).tolist(), 2):
        records = values[residuals[:, first] == residuals[:, second]]
        sources, targets = basis.balances[first].fields, basis.balances[second].fields
        if len(records) >= MIN_PATTERN_COUNT and set(sources).isdisjoint(targets):
            is_emptied = [
                is_significant((records[:, field] == 0).sum(), _OTHER_FRACTION * expected) for field in sources
            ]
            for pair in product(np.compress(is_emptied, sources).tolist(), targets):
                yield RecordPattern("moved", pair)


def find_repaired_rows(sample: DiscoverySample, pattern: RecordPattern, rows: IntArray) -> tuple[IntArray, FloatArray]:
    """Return those of the failing `rows` in which undoing `pattern` repairs its fields' rules, and each one's gain."""
    reversal, fields = reverse_pattern(pattern, sample.cells[rows], sample.basis), list(pattern.fields)
    candidates = rows[reversal.rows]
    remaining = sample.is_violated[candidates][:, ~sample.incidence[:, fields].any(1)].sum(1)
    is_repaired = count_violations(sample.checker, reversal.reported, sample.field_count) <= remaining
    is_repaired &= sample.is_violated[candidates].sum(1) > remaining
    is_repaired &= (sample.is_editable[candidates] | np.isnan(sample.cells[candidates, : sample.field_count]))[
        :, fields
    ].all(1)
    if (
        pattern.kind == "scaled" and len(fields) > 1
    ):  # a large divisor leaves values so small that rounding explains any residual
        is_repaired &= np.nansum(np.abs(reversal.reported[:, fields]), 1) > _MIN_REVERSED_MAGNITUDE * len(fields)
        changes = np.abs(reversal.reported - sample.cells[candidates])[:, fields]  # as it does with a factor near 1
        is_repaired &= np.nansum(changes, 1) > _MIN_REVERSED_MAGNITUDE * len(fields)
    gain = compute_log_gain(reversal, sample.cells[rows], sample.size_model) - reversal.exactness
    return candidates[is_repaired], gain[is_repaired]


def find_verified_patterns(
    sample: DiscoverySample, is_explained: BoolArray, is_rejected: Callable[[Pattern], bool]
) -> list[RecordPattern]:
    """Return the scaled sets, swaps and moves that recur, best first, and add their records to `is_explained`."""
    rows = np.flatnonzero(~is_explained)
    values, expected = sample.cells[rows], len(rows) / max(len(sample.numeric_fields), 1)
    proposals = [
        *_propose_scaled_sets(values, sample.basis),
        *_propose_swaps(sample, values, expected),
        *_propose_moves(values, sample.basis, expected),
    ]
    decimals = [field.decimals for field in sample.system.fields]
    proposals = [row for row in proposals if row.kind == "scaled" or decimals[row.fields[0]] == decimals[row.fields[1]]]
    is_single = {pattern: len(pattern.fields) == 1 for pattern in proposals if not is_rejected(pattern)}
    if all(is_single.values()):
        return []
    repaired = {pattern: find_repaired_rows(sample, pattern, rows) for pattern in is_single}
    is_taken, patterns = is_explained.copy(), []

    def compute_score(pattern: RecordPattern) -> float:
        pattern_rows, gain = repaired[pattern]
        scores = (_RECORD_SCORE + np.clip(gain, -_MAX_GAIN, _MAX_GAIN))[~is_taken[pattern_rows]]
        return float(
            scores.sum() * (1 if is_single[pattern] else _SET_DISCOUNT) - _SET_PENALTY * (not is_single[pattern])
        )

    while repaired and compute_score(pattern := max(repaired, key=compute_score)) > 0:
        pattern_rows = repaired.pop(pattern)[0]
        pattern_rows = pattern_rows[~is_taken[pattern_rows]]
        is_taken[pattern_rows] = True
        is_multiple = (np.abs(sample.cells[pattern_rows][:, pattern.fields]) > 0).sum(1) > (pattern.kind == "scaled")
        fraction = _SWAP_FRACTION if pattern.kind == "swapped" else _OTHER_FRACTION
        if is_significant(int(is_multiple.sum()), fraction * expected):
            is_explained[pattern_rows] = True
            patterns.append(pattern._replace(failing_rate=len(pattern_rows) / sample.record_count))
    return patterns


def find_zeroed_parts(
    sample: DiscoverySample, is_explained: BoolArray, typical_count: float, competitors: list[IntArray]
) -> Iterator[tuple[RecordPattern, IntArray]]:
    """Yield each breakdown that is often all zero under a non-zero total, and those records.

    Random errors do that too: in the total of a record whose parts are all zero, and in the only non-zero part.

    Parameters
    ----------
    sample : DiscoverySample
    is_explained : ndarray of shape (failing_count,)
        The records to ignore.
    typical_count : float
        Of the random errors in one field.
    competitors : list of ndarray
        The records of each pattern in one cell. One that explains the breakdown's records and many more wins.
    """
    rows, passing = np.flatnonzero(~is_explained), sample.cells[sample.passing_rows]
    values = sample.cells[rows]
    is_violated = evaluate_balances(values, sample.basis)[1]
    for index, balance in enumerate(sample.basis.balances):
        parts = tuple(field for field in balance.fields if field != balance.total)
        if balance.total is None or len(parts) < 2:
            continue
        matches = rows[is_violated[:, index] & (values[:, parts] == 0).all(1)]
        fractions = np.bincount((np.abs(passing[:, parts]) > 0).sum(1), minlength=2) / max(len(passing), 1)
        expected = _FIELD_RATE_ALLOWANCE * typical_count * (fractions[0] + _FALSE_ZERO_FRACTION * fractions[1])
        count = len(matches)
        for other_rows in competitors:
            shared_count = int(np.isin(other_rows, matches).sum())
            count -= shared_count * (shared_count < _MAX_SHARED_FRACTION * len(other_rows))
        if is_significant(count, expected):
            yield RecordPattern("zeroed", parts, failing_rate=len(matches) / sample.record_count), matches
