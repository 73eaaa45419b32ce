"""The update of the error model's parameters, given counts of errors."""

import numpy as np

from editrules.array_types import FloatArray
from editrules.error_mechanisms import (
    FALSE_ZERO,
    LOG_UNIFORM_ONLY_WEIGHTS,
    MECHANISM_COUNT,
    MULTIPLIED,
    PRIOR_MECHANISM_WEIGHTS,
    RECORD_ERROR_COUNT,
)
from editrules.kernels.error_statistics import (
    COMPUTED_TOTAL_ERROR,
    COMPUTED_TOTALS,
    ERROR_GIVEN_PASS,
    EVENT_COUNT,
    PASS_GIVEN_ERROR,
    SWAP_EVENT,
    ErrorCounts,
    create_error_counts,
)
from editrules.kernels.structures.layout import Layout
from editrules.kernels.structures.parameters import ErrorParameters
from editrules.kernels.structures.state import RecordStates
from editrules.model import priors
from editrules.model.distributions import draw_dirichlet, draw_dirichlet_by_field
from editrules.model.priors import ErrorPrior

_DISABLED_PROBABILITY = 1e-200  # of a mechanism that is switched off; its log is still finite
_PROBABILITY_RANGE = 1e-12, 1 - 1e-9
# A wrong level or date is a near miss, is unrelated to the true one, or is wrongly skipped or answered.
_IS_SCALE_MECHANISM = (np.arange(MECHANISM_COUNT) < MULTIPLIED) | (np.arange(MECHANISM_COUNT) == FALSE_ZERO)
_MAX_INITIAL_ERROR_RATE = 0.3
_MIN_RANDOM_FRACTION = 0.1  # of failing records, which are taken to have errors other than patterns


def create_empty_counts(layout: Layout, prior: ErrorPrior) -> ErrorCounts:
    """Return zero counts for all that `prior` has."""
    return create_error_counts(layout, prior.record_error_count, len(prior.patterns))


def build_initial_counts(layout: Layout, prior: ErrorPrior, states: RecordStates) -> ErrorCounts:
    """Return counts in which each failing record has a pattern or about one error, and each evident error is real."""
    counts, passes = create_empty_counts(layout, prior), states.status["passes"]
    counts.records[:] = np.bincount(passes, minlength=2)
    counts.patterns[:] = len(passes) * np.stack([prior.patterns["failing_rate"], prior.patterns["passing_rate"]])
    failing_count = max(counts.records[0] - counts.patterns[0].sum(), _MIN_RANDOM_FRACTION * counts.records[0])
    rate = min(1.0 / len(counts.cells), _MAX_INITIAL_ERROR_RATE)
    counts.cells[:] = failing_count * np.array([1 - rate, rate])
    counts.mechanisms[:] = failing_count * PRIOR_MECHANISM_WEIGHTS / len(counts.cells)
    evident = states.status[states.status["is_atypical"] & (states.status["alternative_count"] > 0)]
    np.add.at(counts.record_errors, states.alternatives.info["record_error"][evident["first_alternative"]], 1)
    counts.record_errors[RECORD_ERROR_COUNT:] = len(passes) * np.array(prior.record_pattern_rates)
    return counts


def _build_event_pseudocounts(column_count: int) -> FloatArray:
    """Return a row (b, a) for each record-level event."""
    pseudocounts = np.zeros((EVENT_COUNT, 2))
    pseudocounts[COMPUTED_TOTALS] = priors.COMPUTED_TOTALS
    pseudocounts[ERROR_GIVEN_PASS] = priors.ERROR_GIVEN_PASS
    pseudocounts[PASS_GIVEN_ERROR] = priors.PASS_GIVEN_ERROR
    a, b = priors.RARE_EVENT_PER_COLUMN
    pseudocounts[[SWAP_EVENT, COMPUTED_TOTAL_ERROR]] = a, b * column_count
    return pseudocounts[:, ::-1]


def _draw_beta(rng: np.random.Generator, counts: FloatArray) -> FloatArray:
    return np.clip(draw_dirichlet(rng, counts)[:, 1], *_PROBABILITY_RANGE)


def _draw_mechanism_weights(rng: np.random.Generator, counts: FloatArray) -> FloatArray:
    """Draw the batch's weights from the pooled counts, and each field's weights around them from its own."""
    pooled = draw_dirichlet(rng, priors.MECHANISM_WEIGHT * PRIOR_MECHANISM_WEIGHTS + counts.sum(0))
    pseudocounts = priors.FIELD_MECHANISM_WEIGHT * pooled + counts
    # The conditional mean: a draw would all but rule out a rare mechanism in most fields.
    return np.asarray(pseudocounts / pseudocounts.sum(1, keepdims=True))


def draw_error_parameters(rng: np.random.Generator, counts: ErrorCounts, prior: ErrorPrior) -> ErrorParameters:
    """Draw the error model's parameters from their full conditionals.

    Each rate and event probability is Beta(a + occurrences, b + non-occurrences). The batch's mechanism weights and the
    weights of the wrong categories are Dirichlet(pseudocounts + counts). Two updates are not Gibbs draws: each field's
    mechanism weights are their conditional mean, and::

        undetected_odds_factor = min(odds(error | pass) / E[P(pass | error)], MAX_UNDETECTED_ODDS_FACTOR)

    With n records that pass, and m reports from the cell error model (the failing ones and those simulated for them),
    `clean_odds` is n / m. A pattern with count c ~ Gamma(pseudocount + occurrences) has the weight c / n, where c
    counts failing and passing records separately. In failing records, c is divided by the pattern's detection rate.

    Parameters
    ----------
    rng : Generator
    counts : ErrorCounts
        Sufficient statistics, including the simulated records with undetected errors that make the update conjugate.
    prior : ErrorPrior
    """
    event_counts = _build_event_pseudocounts(len(prior.rate_pseudocounts)) + counts.events
    probability = _draw_beta(rng, event_counts)
    rate = _draw_beta(rng, prior.rate_pseudocounts + counts.cells)
    a, b = priors.RECORD_ERROR
    record_error_odds = rng.gamma(a + counts.record_errors) / (b + counts.records.sum() - counts.record_errors)
    if prior.is_uniform:
        probability[[COMPUTED_TOTALS, SWAP_EVENT]] = record_error_odds[:] = _DISABLED_PROBABILITY
        mechanism_weights = np.tile(LOG_UNIFORM_ONLY_WEIGHTS, (len(rate), 1))
    else:
        mechanism_weights = _draw_mechanism_weights(rng, counts.mechanisms)
        scale_weights = mechanism_weights[list(prior.scale_fields)] * _IS_SCALE_MECHANISM
        mechanism_weights[list(prior.scale_fields)] = scale_weights / scale_weights.sum(1, keepdims=True)
    category_counts = priors.WRONG_CATEGORY_PSEUDOCOUNT + counts.categories
    error_odds = probability[ERROR_GIVEN_PASS] / (1 - probability[ERROR_GIVEN_PASS])
    odds_factor = error_odds * event_counts[PASS_GIVEN_ERROR].sum() / event_counts[PASS_GIVEN_ERROR, 1]
    odds_factor = float(min(odds_factor, priors.MAX_UNDETECTED_ODDS_FACTOR))
    recurring_count = counts.patterns[0].sum() + counts.record_errors[RECORD_ERROR_COUNT:].sum()
    random_count = max(counts.records[0] - recurring_count, _MIN_RANDOM_FRACTION * counts.records[0])
    erroneous_count = max(counts.events[COMPUTED_TOTALS].sum(), random_count) + priors.RECORD_PSEUDOCOUNT
    clean_count = counts.records[1] + priors.RECORD_PSEUDOCOUNT
    pattern_factors = np.stack([1 / prior.patterns["detection_rate"], prior.patterns["passing_rate"] > 0]) / clean_count
    return ErrorParameters(
        rate=rate,
        mechanism_weights=mechanism_weights,
        independent_tables=prior.independent_error_tables,
        category_weights=draw_dirichlet_by_field(rng, category_counts, prior.category_counts),
        computed_total_probability=float(probability[COMPUTED_TOTALS]),
        computed_total_error_rate=float(probability[COMPUTED_TOTAL_ERROR]),
        swap_probability=float(probability[SWAP_EVENT]),
        undetected_odds_factor=odds_factor,
        clean_odds=float(clean_count / erroneous_count),
        record_error_odds=record_error_odds,
        patterns=prior.patterns,
        pattern_offsets=prior.pattern_offsets,
        pattern_weights=rng.gamma(priors.PATTERN_PSEUDOCOUNT + counts.patterns) * pattern_factors,
        group_odds=prior.group_odds,
    )
