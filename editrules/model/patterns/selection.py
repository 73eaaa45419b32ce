"""Choose among candidate patterns by penalized likelihood.

Violations are a Poisson process. With weights w_k, evidence e_ik and exposures D_k (see `repairs`), the log likelihood
of the violations i is

    sum_i log(sum_k w_k e_ik) - sum_k w_k D_k,

so a mechanism pays for every failure that it predicts and that did not occur. That allows for the rules' selecting
large errors. A built-in mechanism's weight is a rate of the field times a weight that all fields share. EM maximizes
the likelihood, and backward elimination keeps a candidate only if its gain exceeds its penalty.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import ErrorPattern
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.model.patterns.random_errors import PRIOR_WEIGHTS, RandomErrors

MIN_PATTERN_COUNT = MIN_GROUP_SIZE  # a stored model may not describe fewer records
_PRIOR_WEIGHT_COUNT = 20.0
_CARRIED_RATE_FRACTION = 0.2  # the prior mean of a carried error's rate, relative to the others
_MIN_GAIN_PER_RECORD = 0.5  # a smaller gain may come from the misfit of the built-in mechanisms, however many records
_REPLACEMENT_MARGIN = 4.0
_INITIAL_ITERATIONS, _REFIT_ITERATIONS = 12, 4
_MAX_CANDIDATES = 150
_MIN_VIOLATION_FRACTION = 0.015  # among many errors, combinations of two produce smaller spikes
_MAX_OVERLAP = 0.8  # of a pattern's records that a stronger pattern of its field explains too


class Candidate(NamedTuple):
    """A pattern, with the violations that it could explain."""

    pattern: ErrorPattern
    is_carried: bool
    violations: IntArray
    evidence: FloatArray
    exposure: float
    undetected: float  # the fraction of correct records that it would change, and that would still pass
    penalty: float  # the log of the size of the search, plus a margin; -inf keeps the pattern in any case
    is_fitted: bool  # a continuous parameter was fitted, so the best record is no evidence


class Fit(NamedTuple):
    rates: FloatArray  # of each `RandomErrors`
    shared_weights: FloatArray
    weights: FloatArray  # of each candidate
    intensity: FloatArray  # of each violation
    log_likelihood: float


def _get_preference(pattern: ErrorPattern) -> float:
    """Return the factor on a candidate's score that breaks ties: for a copy, and against a multiple of a source."""
    if pattern.source_field >= 0 and np.log10(abs(pattern.source_coefficient)) % 1:
        return 0.9
    return 1.0 if pattern.scale else 1.005


class PatternSelector:
    """Fits the mixture of `random_errors` and `candidates` to the violations."""

    def __init__(self, random_errors: Sequence[RandomErrors], candidates: Sequence[Candidate]) -> None:
        self.random_errors, self.candidates = random_errors, candidates
        self.violations, self._repair_violation = np.unique(
            np.concatenate([errors.violations for errors in random_errors]), return_inverse=True
        )
        self._repair_owner = np.repeat(np.arange(len(random_errors)), [len(row.violations) for row in random_errors])
        self._random_evidence = np.concatenate([errors.evidence for errors in random_errors])
        self._random_exposure = np.stack([errors.exposure for errors in random_errors]) + 1e-3
        self._prior_rates = np.where([errors.is_carried for errors in random_errors], _CARRIED_RATE_FRACTION, 1.0)
        self._owner = np.repeat(np.arange(len(candidates)), [len(candidate.violations) for candidate in candidates])
        self._violation = self.find_indices(np.concatenate([self.violations[:0], *(c.violations for c in candidates)]))
        self._evidence = np.concatenate([np.zeros(0), *(candidate.evidence for candidate in candidates)])
        self.exposure = np.array([candidate.exposure for candidate in candidates])

    def find_indices(self, violations: IntArray) -> IntArray:
        return np.searchsorted(self.violations, violations)

    def _evaluate_fit(self, rates: FloatArray, shared_weights: FloatArray, weights: FloatArray) -> Fit:
        random_terms = rates[self._repair_owner] * (self._random_evidence @ shared_weights)
        intensity = np.bincount(self._repair_violation, random_terms, len(self.violations)) + 1e-200
        intensity += np.bincount(self._violation, weights[self._owner] * self._evidence, len(self.violations))
        expected_count = rates @ self._random_exposure @ shared_weights + weights @ self.exposure
        return Fit(rates, shared_weights, weights, intensity, float(np.log(intensity).sum() - expected_count))

    def compute_responsibilities(self, fit: Fit, index: int) -> FloatArray:
        """Return the probability that the candidate with this `index` explains each of its violations."""
        candidate = self.candidates[index]
        return np.asarray(
            fit.weights[index] * candidate.evidence / fit.intensity[self.find_indices(candidate.violations)]
        )

    def compute_random_responsibilities(self, fit: Fit, index: int) -> FloatArray:
        """Return the same for the built-in mechanisms of `random_errors[index]`."""
        errors = self.random_errors[index]
        terms = fit.rates[index] * (errors.evidence @ fit.shared_weights)
        return np.asarray(terms / fit.intensity[self.find_indices(errors.violations)])

    def _run_em(self, fit: Fit, iteration_count: int, keep_shared: bool = False) -> Fit:
        for _ in range(iteration_count):
            rates, shared, weights, intensity, _ = fit
            scaled = rates[self._repair_owner] / intensity[self._repair_violation]
            field_counts = np.bincount(self._repair_owner, scaled * (self._random_evidence @ shared), len(rates))
            mechanism_counts = scaled @ self._random_evidence * shared
            counts = weights * np.bincount(self._owner, self._evidence / intensity[self._violation], len(weights))
            exposures = self._random_exposure @ shared
            mean_rate = (field_counts.sum() + 1) / (exposures @ self._prior_rates)
            rates = (field_counts + self._prior_rates) / (exposures + 1 / mean_rate)
            if not keep_shared:
                shared = mechanism_counts + _PRIOR_WEIGHT_COUNT * PRIOR_WEIGHTS
                shared /= rates @ self._random_exposure + _PRIOR_WEIGHT_COUNT
            fit = self._evaluate_fit(rates * shared.sum(), shared / shared.sum(), counts / self.exposure)
        return fit

    def find_explained_violations(self, fit: Fit, index: int) -> IntArray:
        """Return the violations that the candidate with this `index` most probably explains."""
        return self.candidates[index].violations[self.compute_responsibilities(fit, index) > 0.5]

    def _score_alone(self, null_fit: Fit) -> tuple[FloatArray, FloatArray]:
        """Return each candidate's weight and gain over `null_fit`, if it were the only one."""
        size = len(self.candidates)
        ratios = self._evidence / null_fit.intensity[self._violation]
        weights = np.bincount(self._owner, minlength=size) / self.exposure
        for _ in range(_INITIAL_ITERATIONS):
            odds = weights[self._owner] * ratios
            weights = np.bincount(self._owner, odds / (1 + odds), size) / self.exposure
        gains = np.bincount(self._owner, np.log1p(weights[self._owner] * ratios), size) - weights * self.exposure
        return weights, gains

    def _compute_threshold(self, fit: Fit, index: int, stronger: IntArray) -> float:
        candidate, responsibilities = self.candidates[index], self.compute_responsibilities(fit, index)
        if candidate.penalty == -np.inf:
            return -np.inf
        if responsibilities.sum() < max(MIN_PATTERN_COUNT, _MIN_VIOLATION_FRACTION * len(self.violations)) - 0.5:
            return np.inf
        for other in (self.candidates[other_index] for other_index in stronger):
            if other.pattern.field == candidate.pattern.field and other.pattern.true_category < 0:
                is_shared = np.isin(candidate.violations, other.violations)
                is_exact = other.pattern.tolerance <= candidate.pattern.tolerance + 0.01
                if is_exact and responsibilities @ is_shared > _MAX_OVERLAP * responsibilities.sum():
                    return np.inf
        best_gain = -np.log(max(1 - responsibilities.max(), 1e-12)) * candidate.is_fitted
        return float(candidate.penalty + best_gain + _MIN_GAIN_PER_RECORD * responsibilities.sum())

    def _find_replacement(self, fit: Fit, index: int, others: IntArray) -> tuple[int, Fit]:
        """Return the best explanation of the violations of candidate `index`, among it and `others`, and its fit.

        The order of elimination can be wrong, if a candidate also matches the violations of a different pattern.
        """
        is_explained = np.isin(self.violations, self.find_explained_violations(fit, index))
        overlaps = np.bincount(self._owner, is_explained[self._violation], len(self.candidates))
        best = index, fit
        best_score = fit.log_likelihood - self.candidates[index].penalty + _REPLACEMENT_MARGIN
        for other in others[overlaps[others] > _MAX_OVERLAP * is_explained.sum()].tolist():
            weights = fit.weights.copy()
            weights[index], weights[other] = 0, overlaps[other] / self.exposure[other]
            other_fit = self._run_em(self._evaluate_fit(fit.rates, fit.shared_weights, weights), 1)
            score = other_fit.log_likelihood - self.candidates[other].penalty
            if score > best_score and _get_preference(self.candidates[other].pattern) >= 1:
                best, best_score = (other, other_fit), score
        return best

    def select_candidates(self) -> tuple[BoolArray, Fit]:
        """Return which candidates are kept, and the fit with them."""
        typical_count = len(self.violations) / (self._prior_rates @ self._random_exposure @ PRIOR_WEIGHTS)
        null_fit = self._evaluate_fit(typical_count * self._prior_rates / 2, PRIOR_WEIGHTS, 0 * self.exposure)
        weights, gains = self._score_alone(null_fit)
        scores = gains - [candidate.penalty for candidate in self.candidates]
        scores *= [_get_preference(candidate.pattern) for candidate in self.candidates]
        order = np.argsort(scores, kind="stable")
        order = order[scores[order] > 0][-max(_MAX_CANDIDATES, int(np.isinf(scores).sum())) :]
        is_kept = np.isin(np.arange(len(weights)), order)
        fit = self._run_em(self._evaluate_fit(null_fit.rates, PRIOR_WEIGHTS, weights * is_kept), _INITIAL_ITERATIONS)
        for position, index in enumerate(
            order
        ):  # of equivalent candidates, the weaker go while the strongest is still there
            threshold = self._compute_threshold(fit, index, order[position + 1 :])
            without = self._evaluate_fit(
                fit.rates, fit.shared_weights, np.where(np.arange(len(weights)) == index, 0, fit.weights)
            )
            if threshold <= fit.log_likelihood - without.log_likelihood:
                # The shared weights stay, or a built-in mechanism that only this field has would absorb the pattern.
                without = self._run_em(without, _REFIT_ITERATIONS, keep_shared=True)
            if threshold > fit.log_likelihood - without.log_likelihood:
                is_kept[index], fit = False, self._run_em(without, 1)
        for index in np.flatnonzero(is_kept & np.isfinite(scores)).tolist():
            best_index, fit = self._find_replacement(fit, index, order[~is_kept[order]])
            is_kept[index], is_kept[best_index] = False, True
        return is_kept, self._run_em(fit, _REFIT_ITERATIONS)
