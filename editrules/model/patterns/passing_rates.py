"""Estimate how often a pattern that failing records show also occurs in records that pass.

Correct records can have a pattern's constant or relation too, and the mixture has no atom for that. So a pattern
applies to passing records only if they show it themselves.
"""

import numpy as np

from editrules.array_types import FloatArray
from editrules.error_mechanisms import ErrorPattern
from editrules.model.patterns.cell_candidates import match_reported
from editrules.model.patterns.repairs import Intervals, apply_pattern
from editrules.model.size_model import compute_log_magnitudes

_MIN_LOG_RATIO = 8.0
_MIN_ERROR_FRACTION = 0.8  # of the passing records that have a constant or a copy
_EXPECTED_RATIO_RANGE = 0.15, 3.0  # of the estimate to the rate that the failing records imply
_MIN_IMPLAUSIBILITY = 1.5  # the median likelihood ratio of those records
_GAP_POWER, _MIN_GAP_SCORE = 0.6, 2.0  # the weaker pattern that lies in the gap, and the standard errors of its depth
_INEXACT_TOLERANCE = 0.05
_FRACTIONS = np.geomspace(1e-4, 0.999, 80)


def _fit_mixing_fraction(ratios: FloatArray) -> tuple[float, float]:
    """Return the fraction of the component whose likelihood `ratios` are given, and the log likelihood ratio."""
    log_likelihoods = np.log1p(_FRACTIONS * (ratios[:, None] - 1)).sum(0)
    return float(_FRACTIONS[log_likelihoods.argmax()]), float(log_likelihoods.max())


def _fit_scaled_pattern(pattern: ErrorPattern, passing: Intervals) -> tuple[float, float]:
    """Return `_fit_mixing_fraction` for a `pattern` that depends on the true value."""
    reported = apply_pattern(pattern, passing.cells)[:, None]
    is_changed = np.abs(reported - passing.reported)[:, 0] > 0
    undetected_count = max(int((is_changed & ~passing.find_detected(reported)[:, 0]).sum()), 1)
    ratios = passing.compute_evidence(pattern)[is_changed] * is_changed.sum() / undetected_count
    fraction, log_ratio = _fit_mixing_fraction(np.minimum(ratios, 1e6))
    return fraction * float(is_changed.mean()), log_ratio


def _has_gap(pattern: ErrorPattern, passing: Intervals) -> bool:
    """Return True if undoing `pattern` makes more records typical than undoing a weaker version: a tail has no gap."""
    if pattern.scale < 0:
        return False  # the built-in mechanism covers a wrong sign
    offset = apply_pattern(pattern._replace(scale=0.0, step=1.0), passing.cells)[:, None]
    counts = []
    for power in 1, _GAP_POWER:
        residuals = compute_log_magnitudes((passing.reported - power * offset) / pattern.scale**power)
        is_typical = np.abs(residuals - passing.prediction.location) < passing.prediction.scale
        counts.append(int((is_typical & ((offset != 0) | (pattern.scale != 1))).sum()))
    return bool(counts[0] - counts[1] > _MIN_GAP_SCORE * np.sqrt(sum(counts)))


def estimate_passing_fraction(pattern: ErrorPattern, passing: Intervals, expected: float) -> float:
    """Return the fraction of `passing` that has `pattern`, or 0 without evidence.

    Parameters
    ----------
    pattern : ErrorPattern
    passing : Intervals
        Of the pattern's field, with its totals following it.
    expected : float
        The fraction if undetected errors are as likely as the detected ones imply.
    """
    reported = apply_pattern(pattern, passing.cells)[:, None]
    is_undetected = (np.abs(reported - passing.reported) > 0) & ~passing.find_detected(reported)
    if not is_undetected.any() or (pattern.scale in (0, 1) and pattern.constant == 0 and pattern.source_field < 0):
        return 0.0  # zeros and round numbers are common in correct records
    if pattern.scale == 0:
        # A correct value is found where the rest of the record predicts it, and a wrong one anywhere.
        densities = passing.prediction.compute_pmf(np.nan_to_num(reported), with_atoms=False) * np.abs(reported)
        matches = match_reported(pattern, passing.cells) & (reported[:, 0] != 0)
        ratios = (np.mean(densities[is_undetected]) + 1e-300) / (densities[matches, 0] + 1e-300)
        error_fraction, log_ratio = _fit_mixing_fraction(np.minimum(ratios, 1e6))
        is_implausible = len(ratios) > 0 and np.median(ratios) > _MIN_IMPLAUSIBILITY
        fraction = float(matches.mean()) * (error_fraction >= _MIN_ERROR_FRACTION and bool(is_implausible))
    else:
        fraction, log_ratio = _fit_scaled_pattern(pattern, passing)
        if not _has_gap(pattern, passing):  # then only the digits, such as multiples of 12, can be evidence
            inexact = pattern._replace(tolerance=max(pattern.tolerance, _INEXACT_TOLERANCE))
            log_ratio = (log_ratio - max(_fit_scaled_pattern(inexact, passing)[1], 0)) * (pattern.scale > 1)
    lower, upper = np.multiply(_EXPECTED_RATIO_RANGE, expected)
    return float(min(fraction, upper)) if log_ratio > _MIN_LOG_RATIO and fraction >= lower else 0.0
