"""Propose patterns for one numeric field from its repairs, within the family of `ErrorPattern`."""

from collections.abc import Iterator

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import ErrorPattern, find_builtin_mechanism
from editrules.model.patterns.repairs import Intervals, Repairs, apply_pattern
from editrules.model.patterns.sample import DiscoverySample
from editrules.model.patterns.selection import MIN_PATTERN_COUNT, Candidate
from editrules.model.patterns.spikes import Spike, divide_intervals, find_spikes

_MARGIN = 7.0  # of the log likelihood ratio, beyond the log of the number of fields and sources searched
_UNUSUAL_PENALTY = 6.0  # of a form that is rare in practice
_MAX_FACTORS, _MAX_CONSTANTS = 4, 6  # for each field
_MIN_TIGHT_FRACTION = 0.9  # of a factor's records, which must fit the rounded true value for it to need no margin
_MIN_ENRICHMENT = 2.5  # of a constant or a copy in a field's repairs, over the passing records
_STEPS = 10.0 ** np.arange(1, 7)
_TOLERANCES = 0.08, 0.3  # of an approximate factor; only a balance can show that it is the wider
_MAX_LOG_FACTOR = 7.5
_MIN_EXPOSURE = 0.05  # a factor that the rules seldom detect cannot be told from the tail of the true values
_MIN_USUAL_FRACTION = 0.15
_MAX_SCAN_RECORDS = 400


def build_candidate(sample: DiscoverySample, repairs: Repairs, pattern: ErrorPattern) -> Candidate:
    """Return `pattern` with its evidence, exposure and penalty."""
    passing, evidence = repairs.passing, repairs.failing.compute_evidence(pattern)
    reported = apply_pattern(pattern, passing.cells)[:, None]
    is_detected, count = passing.find_detected(reported), len(passing.rows) + 1
    undetected = ((np.abs(reported - passing.reported) > 0) & ~is_detected).sum() / count
    has_source = pattern.source_field >= 0
    has_coefficient = has_source and np.log10(abs(pattern.source_coefficient)) % 1 != 0
    is_unusual = has_coefficient or (pattern.scale != 0 and pattern.constant != 0) or pattern.tolerance > 0.02
    penalty = _MARGIN + np.log(sample.field_count) * (1 + has_source) + _UNUSUAL_PENALTY * is_unusual
    is_fitted = has_coefficient or pattern.constant != 0 or pattern.scale not in (-1, 0, 1)
    # The built-in mechanisms are somewhat more common in some fields than in others.
    penalty += (pattern.step > 1) + _UNUSUAL_PENALTY * (find_builtin_mechanism(pattern) is not None)
    is_explained, exposure = evidence > 0, (is_detected.sum() + 1) / count
    violations = repairs.violations[is_explained]
    return Candidate(
        pattern, repairs.is_carried, violations, evidence[is_explained], exposure, undetected, penalty, is_fitted
    )


def _list_frequent_values(values: FloatArray) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:_MAX_CONSTANTS]
    return list(distinct[order[counts[order] >= MIN_PATTERN_COUNT]].tolist())


def _propose_factors(base: ErrorPattern, pinned: Intervals) -> Iterator[ErrorPattern]:
    """A respondent may have scaled the true value before rounding it, which gives the factor a margin."""
    reported, implied, radius = pinned.reported, (pinned.lower + pinned.upper) / 2, (pinned.upper - pinned.lower) / 2
    for _ in range(_MAX_FACTORS):
        intervals = divide_intervals(reported, base.step / 2, implied, radius + 0.5)
        if not (spikes := find_spikes(*intervals, MIN_PATTERN_COUNT)):
            return
        rows = spikes[0].is_covering
        intervals = divide_intervals(reported[rows], base.step / 2, implied[rows], radius[rows])
        tight = find_spikes(*intervals, MIN_PATTERN_COUNT)
        is_tight = bool(tight) and tight[0].is_covering.mean() >= _MIN_TIGHT_FRACTION
        scale, tolerance = (tight if is_tight else spikes)[0].simplify_value()
        if scale != 1:
            yield base._replace(scale=scale, tolerance=tolerance, margin=0.0 if is_tight else abs(scale) / 2)
        reported, implied, radius = reported[~rows], implied[~rows], radius[~rows]


def _convert_spike(base: ErrorPattern, spike: Spike, sources: IntArray) -> ErrorPattern:
    return base._replace(source_field=int(sources[spike.column]), source_coefficient=spike.simplify_value()[0])


def _propose_from_pinned(
    sample: DiscoverySample, base: ErrorPattern, pinned: Intervals, sources: IntArray
) -> Iterator[ErrorPattern]:
    """Yield the variants of `base` that depend on the true value, which a balance implies."""
    reported, radius = pinned.reported, (pinned.upper - pinned.lower + base.step) / 2
    difference = reported - (pinned.lower + pinned.upper) / 2
    yield from _propose_factors(base, pinned)
    for offset in _list_frequent_values(difference[(radius == 0.5) & (np.abs(difference) > 2)]):
        yield base._replace(constant=offset)
    is_rounded = (reported % _STEPS == 0) & (np.abs(difference) <= _STEPS / 2 + radius) & (np.abs(difference) > 2)
    for step in _STEPS[(is_rounded & (reported != 0)).sum(0) >= MIN_PATTERN_COUNT].tolist():
        yield base._replace(step=step)
    for sign in 1.0, -1.0:
        matches = (np.abs(difference - sign * pinned.cells[:, sources]) <= radius) & (np.abs(difference) > radius)
        for source in sources[matches.sum(0) >= MIN_PATTERN_COUNT].tolist():
            yield base._replace(source_field=source, source_coefficient=sign)
    # A multiple of another term of the same balance is the same thing as a factor on that term.
    sources = np.setdiff1d(sources, sample.list_balanced_fields(base.field))
    for spike in find_spikes(*divide_intervals(difference, radius, pinned.cells[:, sources], 0), MIN_PATTERN_COUNT):
        yield _convert_spike(base, spike, sources)


def _find_usual_ratio(sample: DiscoverySample, field: int, source: int) -> float | None:
    """Return the ratio that many correct records have exactly, such as 365 days a bed, if there is one."""
    records = sample.cells[sample.passing_rows[:_MAX_SCAN_RECORDS]][:, [field, source]]
    records = records[(np.abs(records) > 0).all(1)]
    ratios, counts = np.unique(np.round(np.log(np.abs(records[:, 0] / records[:, 1])), 9), return_counts=True)
    is_usual = counts.max(initial=0) >= max(_MIN_USUAL_FRACTION * len(records), MIN_PATTERN_COUNT)
    return float(f"{np.exp(ratios[counts.argmax()]):.8g}") if is_usual else None


def _propose_from_reported(
    sample: DiscoverySample, base: ErrorPattern, failing: Intervals, sources: IntArray
) -> Iterator[ErrorPattern]:
    """Yield the variants of `base` that do not depend on the true value."""
    reported, source_values = failing.reported, failing.cells[:, sources]
    for constant in _list_frequent_values(reported):
        yield ErrorPattern(base.field, 0.0, constant)
    decimals = np.array([field.decimals for field in sample.system.fields])
    coefficients = 10.0 ** (decimals[base.field] - decimals[sources])
    matches = (np.abs(reported - source_values * coefficients) <= base.step / 2) & (reported != 0)
    for index in np.flatnonzero(matches.sum(0) >= MIN_PATTERN_COUNT):
        yield base._replace(scale=0.0, source_field=int(sources[index]), source_coefficient=float(coefficients[index]))
    for spike in find_spikes(*divide_intervals(reported, base.step / 2, source_values, 0), MIN_PATTERN_COUNT):
        is_copy = spike.lower <= coefficients[spike.column] <= spike.upper
        if not is_copy and len(np.unique(reported[spike.is_covering])) >= MIN_PATTERN_COUNT:
            scale, tolerance = spike.simplify_value()
            if usual_ratio := _find_usual_ratio(sample, base.field, int(sources[spike.column])):
                yield base._replace(scale=scale / usual_ratio, tolerance=tolerance)
            else:
                yield _convert_spike(base._replace(scale=0.0), spike, sources)


def match_reported(pattern: ErrorPattern, cells: FloatArray) -> BoolArray:
    """Return True for each record that has the value that `pattern`, whose scale is 0, reports."""
    return np.asarray(apply_pattern(pattern, cells) == cells[:, pattern.field])


def _is_enriched(sample: DiscoverySample, repairs: Repairs, pattern: ErrorPattern) -> bool:
    """Return False if correct records have this non-zero constant or relation about as often."""
    if pattern.scale or (pattern.constant == 0 and pattern.source_field < 0):
        return True
    failing, passing = (
        (match_reported(pattern, records.cells) & (records.reported[:, 0] != 0)).sum() / max(len(records.rows), 1)
        for records in (repairs.failing, repairs.passing)
    )
    # A total that equals one of its parts is no atom: the other parts are zero.
    is_part = any(pattern.source_field in parts for parts, *_ in sample.basis.total_definitions.get(pattern.field, ()))
    return bool(failing > _MIN_ENRICHMENT * passing or (is_part and passing < 0.5))


def propose_exact_patterns(sample: DiscoverySample, repairs: Repairs) -> Iterator[Candidate]:
    """Yield a candidate for each spike among the `repairs` of one field."""
    field, patterns = repairs.failing.field, list[ErrorPattern]()
    # A total that follows the field is no independent source.
    sources = np.setdiff1d(
        sample.numeric_fields, [field, *(sample.basis.total_definitions if repairs.is_carried else ())]
    )
    for step in sorted({1.0, 10.0 ** sample.system.fields[field].decimals}):  # a wrong value may lack its decimals
        base = ErrorPattern(field, step=step)
        failing = repairs.failing.take_rows(np.flatnonzero(repairs.failing.reported % step == 0))
        if len(failing.rows) >= MIN_PATTERN_COUNT:
            patterns += _propose_from_reported(sample, base, failing, sources)
        if failing.is_pinned.sum() >= MIN_PATTERN_COUNT:
            patterns += _propose_from_pinned(
                sample, base, failing.take_rows(np.flatnonzero(failing.is_pinned)), sources
            )
    for pattern in dict.fromkeys(patterns):
        if _is_enriched(sample, repairs, pattern):
            yield build_candidate(sample, repairs, pattern)


def propose_approximate_factors(
    sample: DiscoverySample, repairs: Repairs, indices: IntArray, intensity: FloatArray
) -> Iterator[Candidate]:
    """Yield the best factor on a grid, for each tolerance and on each side of 1. It needs no balance.

    Parameters
    ----------
    sample : DiscoverySample
    repairs : Repairs
    indices : ndarray of int
        The repairs whose violations no pattern explains.
    intensity : ndarray
        Of each of those violations under the built-in mechanisms.
    """
    stride = -(-len(indices) // _MAX_SCAN_RECORDS)
    failing, intensity = repairs.failing.take_rows(indices[::stride]), intensity[::stride, None]
    passing = repairs.passing.take_rows(np.arange(min(len(repairs.passing.rows), _MAX_SCAN_RECORDS)))
    for tolerance in _TOLERANCES[: 1 + bool(failing.is_pinned.mean() > 0.5)]:
        log_factors = np.arange(1.5 * tolerance, _MAX_LOG_FACTOR, tolerance)
        factors = np.exp(np.append(-log_factors, log_factors))
        half_width = 0.5 + tolerance * np.abs(failing.reported)
        ratios = failing.compute_scaled_evidence(failing.reported, factors, half_width) / intensity
        ratios *= failing.reported != 0
        detected_counts = passing.find_detected(np.rint(passing.reported * factors)).sum(0)
        exposures = (detected_counts + 1) / (len(passing.rows) + 1) / stride
        weights = len(ratios) / exposures / 2
        for _ in range(6):
            weights = (weights * ratios / (1 + weights * ratios)).sum(0) / exposures
        gains = np.log1p(weights * ratios).sum(0) - weights * exposures
        gains *= exposures * stride >= _MIN_EXPOSURE
        for side_gains, side_factors in zip(gains.reshape(2, -1), factors.reshape(2, -1), strict=True):
            if side_gains.max() > _MARGIN:
                scale = float(f"{side_factors[side_gains.argmax()]:.2g}")
                yield build_candidate(sample, repairs, ErrorPattern(failing.field, scale, tolerance=tolerance))
