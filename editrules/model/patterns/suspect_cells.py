"""Mark the cells that a pattern may explain, so that the sampler scans their lines more often."""

from collections.abc import Sequence

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.error_mechanisms import PREVIOUS_PERIOD, ErrorPattern
from editrules.model.basis import Basis, evaluate_balances
from editrules.model.patterns.cell_candidates import match_reported
from editrules.model.size_model import SizeModel

_MIN_LOG_GAIN = 2.0  # under the size model, of undoing a pattern in a passing record


def find_suspect_cells(
    patterns: Sequence[ErrorPattern], reported: FloatArray, passes: BoolArray, basis: Basis, size_model: SizeModel
) -> BoolArray:
    """Return the cells that have a pattern's constant or copy, or whose correction repairs a balance or an outlier."""
    is_suspect = np.zeros(reported.shape, bool)
    if not patterns:
        return is_suspect
    sums, is_violated = evaluate_balances(reported, basis)
    for pattern in patterns:
        field, column = pattern.field, reported[:, pattern.field]
        if pattern.scale == 0:
            if pattern.true_category < 0 and pattern.source_field != PREVIOUS_PERIOD:
                applies = (column != 0) & (~passes | (pattern.passing_rate > 0))
                is_suspect[:, field] |= applies & match_reported(pattern, reported)
            continue
        source = reported[:, pattern.source_field] * pattern.source_coefficient if pattern.source_field >= 0 else 0
        corrected = (column - source - pattern.constant) / pattern.scale
        radius = (pattern.step / 2 + pattern.margin) / abs(pattern.scale) + pattern.tolerance * np.abs(corrected)
        for index, (fields, coefficients, lower, upper, _) in enumerate(basis.balances):
            if field in fields:
                coefficient = coefficients[fields.index(field)]
                repaired = sums[:, index] + coefficient * (corrected - column)
                is_near = np.abs(repaired - np.clip(repaired, lower, upper)) <= abs(coefficient) * radius
                is_suspect[:, field] |= is_violated[:, index] & is_near
        if pattern.passing_rate > 0:
            rows = np.flatnonzero(passes & (np.abs(corrected - column) > 0))
            records = reported[rows]
            records[:, field] = corrected[rows]
            gain = size_model.score_records(records) - size_model.score_records(reported[rows])
            is_suspect[rows[gain > _MIN_LOG_GAIN], field] = True
    return is_suspect
