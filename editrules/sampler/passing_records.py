"""The policy `passing="auto"`: which records that break no rule are corrected in the edited file.

A correction needs a specific mechanism that yields the true value, evidence other than the record's being large or
unusual, and a posterior probability near 1. Other uncertainty about a passing record goes into the imputations only.
"""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import MECHANISM_COUNT, MECHANISMS, PREVIOUS_PERIOD, SIGN_FLIP
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.state import RecordStates
from editrules.model.size_model import compute_log_magnitudes
from editrules.model.specification import ModelSpecification

MIN_CORRECTION_PROBABILITY = 0.95
_MIN_AGREEMENT = 0.5  # the fraction of draws that must have the value that a built-in mechanism yields
_MAX_HISTORY_DISTANCE = 0.15  # of a corrected value from its forecast, relative to the reported one, on the log scale
_IS_SPECIFIC = np.array([mechanism.is_specific for mechanism in MECHANISMS])


class Proposals(NamedTuple):
    """The best draw of some passing records."""

    values: FloatArray  # (record, field)
    alternative: IntArray  # (record,)
    mechanisms: IntArray  # (record, field)


def _find_contradicted_cells(
    specification: ModelSpecification, reported: FloatArray, is_changed: BoolArray
) -> BoolArray:
    """Return True for each cell that is implausibly large for the size that its record's unchanged columns imply."""
    model, unchanged, fields = specification.size_model, reported.copy(), slice(specification.field_count)
    unchanged[:, fields][is_changed] = np.nan
    return (compute_log_magnitudes(reported) > model.compute_log_bounds(model.estimate_sizes(unchanged))[1])[:, fields]


def _find_confirmed_cells(states: RecordStates, values: FloatArray) -> BoolArray:
    """Return True for each cell whose history is near its proposed value, and far from its reported one."""
    if not states.history.shape[1]:
        return np.zeros(values.shape, bool)
    forecasts = compute_log_magnitudes(states.history["forecast"][:, : values.shape[1]])
    reported_distance = np.abs(compute_log_magnitudes(states.reported[:, : values.shape[1]]) - forecasts)
    return np.asarray(np.abs(compute_log_magnitudes(values) - forecasts) < _MAX_HISTORY_DISTANCE * reported_distance)


def accept_corrections(
    specification: ModelSpecification,
    states: RecordStates,
    proposals: Proposals,
    draws: FloatArray,
    alternatives: IntArray,
    probability: FloatArray,
) -> BoolArray:
    """Return True for each record whose proposal may replace its reported values.

    Parameters
    ----------
    specification : ModelSpecification
    states : RecordStates
        The records, which pass the rules.
    proposals : Proposals
    draws : ndarray of shape (record_count, draw_count, field_count)
    alternatives : ndarray of shape (record_count, draw_count)
        The alternative report of each draw.
    probability : ndarray of shape (record_count, field_count)
        The cells' error probabilities.
    """
    values, alternative, mechanisms = proposals
    is_changed = np.abs(values - states.reported[:, : specification.field_count]) > 0
    has_evidence = np.append(states.alternatives.info["has_evidence"], False)[alternative]
    is_record_error = has_evidence & ((alternatives == alternative[:, None]).mean(1) >= MIN_CORRECTION_PROBABILITY)

    is_numeric = ~specification.is_categorical
    # A value may equal the previous period's because nothing changed, so a copy is never evident.
    sources = [NONE] * MECHANISM_COUNT + [pattern.source_field for pattern in specification.profile.patterns] + [NONE]
    is_copy = np.take(sources, mechanisms, mode="clip") == PREVIOUS_PERIOD
    is_pattern = (mechanisms >= MECHANISM_COUNT) & is_numeric & ~is_copy
    is_specific = (
        _IS_SPECIFIC[np.clip(mechanisms, 0, MECHANISM_COUNT - 1)] & (mechanisms < MECHANISM_COUNT) & is_numeric
    )
    is_specific &= (draws == values[:, None]).mean(1) >= _MIN_AGREEMENT
    is_contradicted = _find_contradicted_cells(specification, states.reported, is_changed)
    is_specific &= (mechanisms == SIGN_FLIP) | is_contradicted | _find_confirmed_cells(states, values)
    # A changed cell without a mechanism follows from the record-level error, or is a total of the wrong parts.
    is_explained = (is_pattern | is_specific | (mechanisms == NONE)) & (probability >= MIN_CORRECTION_PROBABILITY)
    has_cause = np.where(alternative == NONE, (is_pattern | is_specific).any(1), is_record_error)
    return np.asarray(has_cause & (is_explained | ~is_changed).all(1))
