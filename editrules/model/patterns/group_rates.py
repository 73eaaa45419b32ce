"""Error rates by group, such as a collection mode or an interviewer, by empirical Bayes.

A table of counts c_gj has the expected counts e_gj of a model without the effect. The relative rates are independent
Gamma(k, k), with the k of the largest marginal likelihood, so each has the posterior mean (c + k) / (e + k).
"""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray, IntArray

_SHAPES = 2.0 ** np.arange(-1, 7)
_MIN_LOG_BAYES_FACTOR = 8.0  # against equal rates
MAX_RELATIVE_RATE = 50.0
_compute_log_gamma = np.vectorize(math.lgamma, otypes=[float])


class ErrorGroups(NamedTuple):
    """The relative error rates of the categories of one predictor."""

    predictor: int  # index in `ModelData.predictors`
    level: FloatArray  # (category,): of erroneous records
    profile: FloatArray  # (category, field): of each field among the group's errors


def _shrink_relative_rates(counts: FloatArray, expected: FloatArray) -> tuple[FloatArray, float]:
    """Return the relative rates and their log Bayes factor; or ones and 0, if the evidence is too weak."""
    shapes = _SHAPES[:, None]
    observed, means = counts.ravel(), expected.ravel()
    terms = _compute_log_gamma(observed + shapes) - _compute_log_gamma(shapes) + shapes * np.log(shapes)
    log_factors = (terms - (observed + shapes) * np.log(means + shapes) + means).sum(1)
    if log_factors.max() < _MIN_LOG_BAYES_FACTOR:
        return np.ones(counts.shape), 0.0
    shape = _SHAPES[log_factors.argmax()]
    rates = np.clip((counts + shape) / (expected + shape), 1 / MAX_RELATIVE_RATE, MAX_RELATIVE_RATE)
    return rates, float(log_factors.max())


def fit_error_groups(
    categories: dict[int, IntArray],
    category_counts: dict[int, int],
    failing_rows: IntArray,
    error_counts: FloatArray,
    exposure: FloatArray,
) -> ErrorGroups | None:
    """Return the rates of the predictor whose groups differ most, or None if no predictor's groups differ.

    Parameters
    ----------
    categories, category_counts : dict
        Of each categorical predictor, by its index: each record's category, and their number.
    failing_rows : ndarray of shape (failing_count,)
        The failing records that `error_counts` describes.
    error_counts : ndarray of shape (failing_count, field_count)
        The expected number of detected errors in each cell.
    exposure : ndarray of shape (record_count, field_count)
        How likely the rules are to detect an error in each cell, which differs between groups too.
    """
    best, best_log_factor = None, 0.0
    for predictor, values in categories.items():
        counts, exposures = np.zeros((2, category_counts[predictor], error_counts.shape[1]))
        np.add.at(counts, values[failing_rows], error_counts)
        np.add.at(exposures, values, exposure)
        expected = exposures / np.maximum(exposures.sum(0), 1e-9) * counts.sum(0)
        level, level_log_factor = _shrink_relative_rates(counts.sum(1), expected.sum(1))
        expected *= (counts.sum(1) / np.maximum(expected.sum(1), 1e-9))[:, None]
        profile, profile_log_factor = _shrink_relative_rates(counts, expected)
        if level_log_factor + profile_log_factor > best_log_factor:
            best, best_log_factor = ErrorGroups(predictor, level, profile), level_log_factor + profile_log_factor
    return best


def build_group_odds(groups: ErrorGroups | None, column_count: int) -> FloatArray:
    """Return `ErrorParameters.group_odds`. A failing record certainly has an error, so the level does not affect it."""
    if groups is None:
        return np.ones((2, 1, column_count))
    odds = np.ones((2, len(groups.level), column_count))
    odds[:, :, : groups.profile.shape[1]] = groups.profile, groups.profile * groups.level[:, None]
    return odds
