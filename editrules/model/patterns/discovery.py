"""Learn a batch's systematic errors before the fit, so that every chain and worker starts from the same patterns.

Patterns of one cell compete for the violations (`selection`). Patterns of several cells are then sought in the other
records, and verified by reversing them. The competition is repeated without their records, and with approximate
factors. The sampler re-estimates the rates of all that are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import betaln

from editrules.array_types import BoolArray, IntArray
from editrules.error_mechanisms import ErrorPattern, Pattern, RecordPattern
from editrules.model.patterns.cell_candidates import (
    build_candidate,
    propose_approximate_factors,
    propose_exact_patterns,
)
from editrules.model.patterns.confusions import propose_confusions
from editrules.model.patterns.group_rates import ErrorGroups, fit_error_groups
from editrules.model.patterns.passing_rates import estimate_passing_fraction
from editrules.model.patterns.random_errors import LOG_T_COLUMNS, RandomErrors, describe_random_errors
from editrules.model.patterns.record_candidates import (
    find_repaired_rows,
    find_swapped_records,
    find_verified_patterns,
    find_zeroed_parts,
)
from editrules.model.patterns.repairs import Repairs, list_repairs
from editrules.model.patterns.sample import DiscoverySample
from editrules.model.patterns.selection import MIN_PATTERN_COUNT, Candidate, Fit, PatternSelector
from editrules.model.priors import get_default_rate_prior

_MIN_DETECTION_RATE = 0.1
_MIN_APPROXIMATE_COUNT = 10  # unexplained errors in a field, for a scan of approximate factors
_SAME_FACTOR_TOLERANCE, _APPROXIMATE_FACTOR_TOLERANCE = 0.01, 0.35  # on the log scale
_ZERO_EXPOSURE = 0.4
_DECLARED_PSEUDOCOUNT = 0.5


def is_same_pattern(first: Pattern, second: Pattern) -> bool:
    """Return True if the two describe one error, apart from their rates and the precision of their parameters."""
    if isinstance(first, RecordPattern) and isinstance(second, RecordPattern):
        fields = [pattern.fields if pattern.kind == "moved" else sorted(pattern.fields) for pattern in (first, second)]
        is_close = np.isclose(first.factor, second.factor, rtol=_SAME_FACTOR_TOLERANCE, atol=0)
        return first.kind == second.kind and fields[0] == fields[1] and bool(is_close)
    if isinstance(first, ErrorPattern) and isinstance(second, ErrorPattern):
        is_approximate = max(first.tolerance, second.tolerance) > _SAME_FACTOR_TOLERANCE
        tolerance = _APPROXIMATE_FACTOR_TOLERANCE if is_approximate else _SAME_FACTOR_TOLERANCE
        keys = [(row.field, row.constant, row.source_field, row.step, row.true_category) for row in (first, second)]
        factors = [(row.scale, row.source_coefficient) for row in (first, second)]
        return keys[0] == keys[1] and bool(np.allclose(factors[0], factors[1], rtol=tolerance, atol=0))
    return False


@dataclass(frozen=True)
class PatternSettings:
    """What the user knows of the patterns."""

    declared: tuple[Pattern, ...] = ()
    rejected: tuple[Pattern, ...] = ()
    rejected_fields: frozenset[int] = frozenset()  # no pattern is learnt for these
    rate_priors: tuple[tuple[int, tuple[float, float]], ...] = ()  # (field, the user's Beta prior on its error rate)

    def is_rejected(self, pattern: Pattern) -> bool:
        """Return True if `pattern` may not be learnt. A declared one is in the model already."""
        fields = pattern.fields if isinstance(pattern, RecordPattern) else (pattern.field,)
        is_listed = any(is_same_pattern(pattern, other) for other in (*self.rejected, *self.declared))
        return is_listed or not self.rejected_fields.isdisjoint(fields)


class LearntPatterns(NamedTuple):
    patterns: tuple[ErrorPattern, ...]  # sorted by field
    record_patterns: tuple[RecordPattern, ...]
    error_groups: ErrorGroups | None


def _list_guesses(errors: RandomErrors) -> Iterator[Candidate]:
    """Yield the field's random relative errors with weights of their own, which an approximate factor must beat."""
    for column in LOG_T_COLUMNS:
        pattern, exposure = ErrorPattern(errors.field, tolerance=np.inf), errors.exposure[column] + 1e-3
        yield Candidate(
            pattern, errors.is_carried, errors.violations, errors.evidence[:, column], exposure, 0, -np.inf, False
        )


class _CellSearch:
    """The repairs of every field, and the candidates that compete for them."""

    def __init__(self, sample: DiscoverySample, given: Sequence[ErrorPattern], settings: PatternSettings) -> None:
        self.sample, self.settings = sample, settings
        self.repairs = [row for field in sample.numeric_fields.tolist() for row in list_repairs(sample, field, 1)]
        self.random_errors = list(map(describe_random_errors, self.repairs))
        self.candidates: list[Candidate] = []
        for repairs in self.repairs:
            self._add_candidates(propose_exact_patterns(sample, repairs))
            own = (pattern for pattern in given if pattern.field == repairs.failing.field)
            self.candidates += (build_candidate(sample, repairs, row)._replace(penalty=-np.inf) for row in own)
        for field in np.flatnonzero(sample.category_counts[: sample.field_count]).tolist():
            if confusions := propose_confusions(sample, field, [row for row in given if row.field == field]):
                self.random_errors.append(confusions[0])
                self._add_candidates(iter(confusions[1]))
                self.candidates += (row._replace(penalty=-np.inf) for row in confusions[1] if row.pattern in given)

    def _add_candidates(self, candidates: Iterator[Candidate]) -> None:
        self.candidates += (
            row._replace(penalty=row.penalty + self._compute_prior_penalty(row))
            for row in candidates
            if not self.settings.is_rejected(row.pattern)
        )

    def _compute_prior_penalty(self, candidate: Candidate) -> float:
        """Return the log Bayes factor, if positive, of the default rate prior over the user's for so many errors."""
        if (prior := dict(self.settings.rate_priors).get(candidate.pattern.field)) is None:
            return 0.0
        error_count = len(np.unique(self.get_rows(candidate.violations)))
        a, b = np.transpose([get_default_rate_prior(self.sample.field_count), prior])
        log_marginals = betaln(a + error_count, b + self.sample.failing_count - error_count) - betaln(a, b)
        return max(float(log_marginals[0] - log_marginals[1]), 0.0)

    def get_rows(self, violations: IntArray) -> IntArray:
        return violations // len(self.sample.incidence)

    def _keep_unexplained[Row: (RandomErrors, Candidate)](self, row: Row, is_explained: BoolArray) -> Row:
        is_kept = ~is_explained[self.get_rows(row.violations)]
        return row._replace(violations=row.violations[is_kept], evidence=row.evidence[is_kept])

    def select_patterns(self, is_explained: BoolArray) -> tuple[PatternSelector, BoolArray, Fit]:
        """Select among the candidates, without the records that record patterns explain."""
        selector = PatternSelector(
            [self._keep_unexplained(errors, is_explained) for errors in self.random_errors],
            [self._keep_unexplained(candidate, is_explained) for candidate in self.candidates],
        )
        return selector, *selector.select_candidates()

    def add_approximate_factors(self, selector: PatternSelector, fit: Fit, is_explained: BoolArray) -> None:
        """Scan each field that has many errors left. Those are weighed as if the field had a typical rate."""
        open_fractions = [selector.compute_random_responsibilities(fit, index) for index in range(len(fit.rates))]
        for index in np.flatnonzero(fit.weights).tolist():
            candidate = selector.candidates[index]
            # Where a field's true values repeat, a factor also looks like constants.
            for errors, fractions in zip(selector.random_errors, open_fractions, strict=True):
                if (
                    errors.field == candidate.pattern.field
                    and candidate.pattern.scale == 0
                    and errors.is_carried == candidate.is_carried
                ):
                    matches = np.searchsorted(errors.violations, candidate.violations)
                    fractions[matches] += selector.compute_responsibilities(fit, index)
        total_fractions = np.zeros(len(selector.violations))
        for errors, fractions in zip(selector.random_errors, open_fractions, strict=True):
            total_fractions[selector.find_indices(errors.violations)] += fractions
        for repairs, errors, fractions in zip(self.repairs, selector.random_errors, open_fractions, strict=False):
            indices = selector.find_indices(errors.violations)
            is_open = total_fractions[indices] > 0.5
            if fractions[is_open].sum() >= _MIN_APPROXIMATE_COUNT:
                kept = np.flatnonzero(~is_explained[repairs.failing.rows])[is_open]
                intensity = (fit.intensity[indices] * (1 - 0.8 * fractions))[is_open]
                if factors := list(propose_approximate_factors(self.sample, repairs, kept, intensity)):
                    self._add_candidates(iter(factors))
                    count = float(fractions[is_open].sum())
                    if not any(self.estimate_rates(factor, count).passing_rate for factor in factors):
                        self.candidates += _list_guesses(errors)

    def estimate_rates(self, candidate: Candidate, count: float) -> ErrorPattern:
        """Return the candidate's pattern with its rates, given that it explains `count` failures."""
        sample, pattern = self.sample, candidate.pattern
        detection_rate = max(candidate.exposure / (candidate.exposure + candidate.undetected), _MIN_DETECTION_RATE)
        passing_rate = 0.0
        # A part equals its total wherever the other parts are zero.
        is_natural = pattern.scale == 0 and pattern.source_field in sample.list_balanced_fields(pattern.field)
        if pattern.true_category < 0 and not is_natural:
            repairs: Repairs = [*list_repairs(sample, pattern.field, 0)][-1]
            expected = (
                count / sample.record_count / candidate.exposure * build_candidate(sample, repairs, pattern).undetected
            )
            passing_rate = estimate_passing_fraction(pattern, repairs.passing, expected)
            passing_rate *= 1 - sample.failing_count / sample.record_count
        failing_rate = float(count / sample.record_count)
        return pattern._replace(
            failing_rate=failing_rate, passing_rate=passing_rate, detection_rate=float(detection_rate)
        )


def _merge_patterns(patterns: Sequence[ErrorPattern]) -> list[ErrorPattern]:
    """Add the rates of a pattern that was found both with and without its totals, keeping the first's parameters."""
    merged: list[ErrorPattern] = []
    for pattern in patterns:
        for index, other in enumerate(merged):
            if is_same_pattern(pattern, other):
                passing_rate = max(other.passing_rate, pattern.passing_rate)
                merged[index] = other._replace(
                    failing_rate=other.failing_rate + pattern.failing_rate, passing_rate=passing_rate
                )
                break
        else:
            merged.append(pattern)
    return merged


def _fit_groups(search: _CellSearch, selector: PatternSelector, is_kept: BoolArray, fit: Fit) -> ErrorGroups | None:
    sample = search.sample
    first_predictor = sample.field_count + sample.basis.slack_count
    predictors = np.flatnonzero(sample.category_counts[first_predictor:]).tolist()
    if not predictors:
        return None
    error_counts = np.zeros((sample.failing_count, sample.field_count))
    for index, errors in enumerate(selector.random_errors):
        rows = search.get_rows(errors.violations)
        np.add.at(error_counts[:, errors.field], rows, selector.compute_random_responsibilities(fit, index))
    for index in np.flatnonzero(is_kept).tolist():
        candidate = selector.candidates[index]
        rows = search.get_rows(candidate.violations)
        np.add.at(error_counts[:, candidate.pattern.field], rows, selector.compute_responsibilities(fit, index))
    # Most mechanisms leave a zero unchanged. The passing records are a sample.
    exposure = np.where(sample.cells[:, : sample.field_count] == 0, _ZERO_EXPOSURE, 1.0)
    exposure[~sample.is_editable] = 0
    exposure[sample.failing_count :] *= (sample.record_count - sample.failing_count) / max(len(sample.passing_rows), 1)
    return fit_error_groups(
        {index: np.nan_to_num(sample.cells[:, first_predictor + index]).astype(np.int64) for index in predictors},
        {index: int(sample.category_counts[first_predictor + index]) for index in predictors},
        np.arange(sample.failing_count),
        error_counts,
        exposure,
    )


def _search_patterns(
    sample: DiscoverySample, given: Sequence[ErrorPattern], settings: PatternSettings, is_explained: BoolArray
) -> LearntPatterns:
    search, is_swapped = _CellSearch(sample, given, settings), find_swapped_records(sample)
    has_cell_pattern, has_constant = np.zeros((2, sample.failing_count), bool)
    typical_count, competitors = 0.0, []
    if search.random_errors:
        selector, is_kept, fit = search.select_patterns(is_explained | is_swapped)
        typical_count = float(
            np.median(fit.rates[[not errors.is_carried for errors in search.random_errors]].tolist() or 0)
        )
        for index in np.flatnonzero(is_kept).tolist():
            pattern = selector.candidates[index].pattern
            competitors.append(rows := search.get_rows(selector.find_explained_violations(fit, index)))
            # A factor or a zero in one cell may be a part of a record pattern.
            if pattern.constant != 0 or pattern.source_field >= 0:
                rows = rows[sample.cells[rows, pattern.field] != 0]
                has_cell_pattern[rows], has_constant[rows] = True, pattern.scale == 0
    record_patterns = []
    # A placeholder in a total whose parts are zero looks like a missing breakdown.
    for zeroed, rows in find_zeroed_parts(sample, is_explained | has_constant, typical_count, competitors):
        if not settings.is_rejected(zeroed):
            is_explained[rows] = True
            record_patterns.append(zeroed)
    has_any_pattern = is_explained | has_cell_pattern
    record_patterns += find_verified_patterns(sample, has_any_pattern, settings.is_rejected)
    is_explained |= has_any_pattern & ~has_cell_pattern
    if not search.random_errors:
        return LearntPatterns((), tuple(record_patterns), None)
    is_explained |= is_swapped
    if record_patterns:
        selector, is_kept, fit = search.select_patterns(is_explained)
    search.candidates = [candidate for candidate, kept in zip(search.candidates, is_kept, strict=True) if kept]
    search.add_approximate_factors(selector, fit, is_explained)
    selector, is_kept, fit = search.select_patterns(is_explained)
    counts = fit.weights * selector.exposure
    is_pattern = is_kept & np.isfinite([candidate.pattern.tolerance for candidate in selector.candidates])
    order = np.argsort(-counts, kind="stable")
    patterns = [search.estimate_rates(selector.candidates[index], counts[index]) for index in order[is_pattern[order]]]
    groups = _fit_groups(search, selector, is_kept, fit)
    return LearntPatterns(tuple(_merge_patterns(patterns)), tuple(record_patterns), groups)


def _adopt_rates[Row: (ErrorPattern, RecordPattern)](pattern: Row, learnt: Sequence[Row], record_count: float) -> Row:
    """Return a given pattern with the rates that were learnt for it. It applies to passing records in any case."""
    for other in learnt:
        if is_same_pattern(other, pattern) and other.failing_rate > pattern.failing_rate:
            pattern = other
    return pattern._replace(passing_rate=max(pattern.passing_rate, _DECLARED_PSEUDOCOUNT / record_count))


def discover_patterns(
    sample: DiscoverySample, screened: Sequence[Pattern], settings: PatternSettings
) -> LearntPatterns:
    """Return the batch's patterns with their starting rates.

    Parameters
    ----------
    sample : DiscoverySample
    screened : sequence of patterns
        The placeholders and unit clusters that the screening found. Like the declared patterns, they are kept.
    settings : PatternSettings
    """
    given = [
        *screened,
        *(row for row in settings.declared if not any(is_same_pattern(row, other) for other in screened)),
    ]
    settings = replace(settings, declared=tuple(given))
    given_cells = [pattern for pattern in given if isinstance(pattern, ErrorPattern)]
    is_explained, record_patterns = np.zeros(sample.failing_count, bool), []
    for pattern in given:
        if isinstance(pattern, RecordPattern):
            rows = find_repaired_rows(sample, pattern, np.flatnonzero(~is_explained))[0]
            is_explained[rows] = True
            found = pattern._replace(failing_rate=len(rows) / sample.record_count)
            record_patterns.append(_adopt_rates(pattern, [found], sample.record_count))
    learnt = LearntPatterns((), (), None)
    if sample.failing_count >= MIN_PATTERN_COUNT:
        learnt = _search_patterns(sample, given_cells, settings, is_explained)
    patterns = [_adopt_rates(pattern, learnt.patterns, sample.record_count) for pattern in given_cells]
    patterns += (row for row in learnt.patterns if not any(is_same_pattern(row, other) for other in given_cells))
    patterns.sort(key=lambda pattern: pattern.field)
    return LearntPatterns(tuple(patterns), (*record_patterns, *learnt.record_patterns), learnt.error_groups)
