"""The null hypothesis of discovery: a coarse version of the built-in mechanisms, whose weights all fields share."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import LOG_T_SCALES
from editrules.model.patterns.conditionals import compute_t_density
from editrules.model.patterns.repairs import UNBOUNDED, Intervals, Repairs

# (factor, relative tolerance). A digit that is dropped or inserted gives nearly a factor of 10.
_FACTORS = np.array(
    [
        *((factor, 0) for factor in (-1, 10, 100, 1000, 0.1, 0.01, 0.001)),
        *((factor, tolerance) for factor in (10, 0.1) for tolerance in (0.002, 0.04, 0.4)),
        (1000, 0.002),
    ]
).T
_BIN_EDGES = np.array([-6, -4, -2.5, -1.5, -0.7, 0, 0.7, 1.5, 2.5, 4, 6])  # in residual scales
_BIN_CENTERS = np.array([-7.5, *(_BIN_EDGES[1:] + _BIN_EDGES[:-1]) / 2, 7.5])
_MAX_EXPOSURE_RECORDS = 400
_LOG_UNIFORM_RANGE = 14.0
# The columns are the factors, the log-t scales, and then: zero, another record's value, the same where the true value
# is zero, log-uniform, a slip of 1 or 2, one or two wrong digits, and a wrong category.
LOG_T_COLUMNS = range(_FACTORS.shape[1], _FACTORS.shape[1] + len(LOG_T_SCALES))
PRIOR_WEIGHTS = np.array([*[1.5] * _FACTORS.shape[1], 4, 5, 6, 6, 8, 8, 3, 8, 8, 13, 20]) / 110


class RandomErrors(NamedTuple):
    """The evidence of one field's repairs for the built-in mechanisms."""

    field: int
    violations: IntArray
    evidence: FloatArray  # (repair, mechanism)
    exposure: FloatArray  # (mechanism,)
    is_carried: bool = False


def _compute_digit_pmf(intervals: Intervals) -> FloatArray:
    """Return the probability of each difference, if it is that of one substituted digit or one transposed pair."""
    difference = np.maximum(np.abs(intervals.reported - intervals.lower), 1)
    leading = difference / 10 ** np.floor(np.log10(difference))
    is_typed = (leading % 1 == 0) | (np.abs(leading / 0.9 - np.rint(leading / 0.9)) < 1e-12)
    is_typed &= (intervals.lower == intervals.upper) & (difference <= 10 * np.abs(intervals.reported) + 10)
    return np.asarray(is_typed / (9 * np.log10(np.abs(intervals.reported) + 10)))


def _compute_log_t_evidence(intervals: Intervals) -> list[FloatArray]:
    prediction, ones = intervals.prediction, np.ones(intervals.reported.shape)
    edges = np.exp(np.minimum(prediction.location + prediction.scale * _BIN_EDGES, np.log(UNBOUNDED)))
    ratios = intervals.compute_ratio(np.hstack([-UNBOUNDED * ones, edges + 1e-6]), np.hstack([edges, UNBOUNDED * ones]))
    centers = np.exp(np.minimum(prediction.location + prediction.scale * _BIN_CENTERS, np.log(UNBOUNDED)))
    centers = np.clip(centers, intervals.lower, intervals.upper)
    ratios *= centers * intervals.reported > 0
    magnitudes = np.maximum(np.abs(intervals.reported), 1)
    log_ratios = np.log(magnitudes / np.maximum(np.abs(centers), 1))
    bin_width = np.where(intervals.is_pinned, 0, 0.3 * prediction.scale)
    return [
        (ratios * compute_t_density(log_ratios, np.hypot(scale, bin_width))).sum(1, keepdims=True) / magnitudes
        for scale in LOG_T_SCALES
    ]


def _compute_marginal_pmf(reported: FloatArray, values: FloatArray) -> FloatArray:
    """Return the frequency of `reported` among `values`, plus a smooth density of the values that do not repeat."""
    values = np.sort(values)
    counts = np.searchsorted(values, reported, "right") - np.searchsorted(values, reported, "left")
    logs, magnitudes = np.log(np.abs(values[values != 0])), np.maximum(np.abs(reported), 1)
    center, scale = (np.median(logs), logs.std() + 0.2) if len(logs) else (3.0, 3.0)
    sign_counts = np.where(reported < 0, (values < 0).sum(), (values > 0).sum()) + 0.5
    smooth = (reported != 0) * sign_counts * compute_t_density(np.log(magnitudes) - center, scale) / magnitudes
    return np.asarray(np.maximum(smooth, counts * (counts > 2)) / (len(values) + 1))


def _simulate_exposure(passing: Intervals) -> FloatArray:
    if not len(passing.rows):
        return np.append(np.ones(len(PRIOR_WEIGHTS) - 1), 0)
    passing = passing.take_rows(np.arange(0, len(passing.rows), -(-len(passing.rows) // _MAX_EXPOSURE_RECORDS)))
    rng, values = np.random.default_rng(0), passing.reported
    others = rng.permutation(values)
    reports = [
        values * _FACTORS[0],
        values * np.exp(np.clip(rng.standard_t(4, values.shape) * LOG_T_SCALES, -30, 30)),
        0 * values,
        others,
        np.where(values == 0, rng.choice(np.append(values[values != 0], 1), values.shape), values),
        np.abs(values).max() * np.exp(rng.uniform(2 - _LOG_UNIFORM_RANGE, 2, values.shape)),
        values + rng.choice([-1, 1], values.shape),
        np.where(passing.is_pinned, values + 1 + 0.1 * values, values),
        values,
    ]
    return np.asarray(passing.find_detected(np.rint(np.hstack(reports))).mean(0))


def describe_random_errors(repairs: Repairs) -> RandomErrors:
    """Return the evidence and exposure of the built-in mechanisms for the `repairs` of a numeric field."""
    failing = repairs.failing
    reported, ratio = failing.reported, failing.feasible_ratio
    marginal = _compute_marginal_pmf(reported, repairs.passing.reported[:, 0])
    columns = [
        failing.compute_scaled_evidence(reported, _FACTORS[0], 0.5 + _FACTORS[1] * np.abs(reported)),
        *_compute_log_t_evidence(failing),
        ratio * (reported == 0),
        ratio * marginal,
        failing.compute_ratio(0 * reported, 0 * reported) * marginal / max(np.mean(repairs.passing.reported != 0), 0.02)
        if len(repairs.passing.rows)
        else 0 * ratio,
        ratio / (_LOG_UNIFORM_RANGE * np.maximum(np.abs(reported), 1)) * np.where(reported > 0, 1, 0.1),
        failing.compute_ratio(reported - 2, reported + 2) / 3,
        ratio * _compute_digit_pmf(failing),
        0 * ratio,
    ]
    exposure = _simulate_exposure(repairs.passing)
    return RandomErrors(failing.field, repairs.violations, np.hstack(columns), exposure, repairs.is_carried)
