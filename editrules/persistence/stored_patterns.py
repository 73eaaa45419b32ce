"""The stored form of a batch's systematic errors, and its conversion to a later batch's grid and categories."""

from collections.abc import Callable
from typing import Any

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import PREVIOUS_PERIOD, ErrorPattern, RecordPattern
from editrules.model.batch_profile import BatchProfile
from editrules.model.patterns.group_rates import ErrorGroups
from editrules.persistence.schema import ModelHeader, StoredPattern, StoredRecordPattern

_ABSENT_CATEGORY = 2**30  # matches no cell


def _map_categories(pattern: ErrorPattern, levels: list[int]) -> ErrorPattern:
    """Replace each of the pattern's categories by its index in `levels`."""
    reported, true_category = (
        levels.index(level) if level in levels else _ABSENT_CATEGORY
        for level in (int(pattern.constant), pattern.true_category)
    )
    return pattern._replace(constant=float(reported), true_category=true_category)


def build_header_members(profile: BatchProfile, kept_levels: dict[int, IntArray]) -> dict[str, Any]:
    """Return the `ModelHeader` members for `profile`. `kept_levels` has the stored categories of each column."""
    patterns = (
        pattern if pattern.true_category < 0 else _map_categories(pattern, kept_levels[pattern.field].tolist())
        for pattern in profile.patterns
    )
    return {
        "patterns": tuple(StoredPattern(**pattern._asdict()) for pattern in patterns),
        "record_patterns": tuple(StoredRecordPattern(**pattern._asdict()) for pattern in profile.record_patterns),
        "error_group_predictor": profile.error_groups and profile.error_groups.predictor,
    }


def build_group_array(profile: BatchProfile, kept_levels: dict[int, IntArray]) -> FloatArray:
    """Return the level and profile of each stored group, and of a last, neutral one for any other."""
    field_count, groups = len(profile.is_editable), profile.error_groups
    if groups is None:
        return np.ones((0, 1 + field_count))
    rates = np.column_stack([groups.level, groups.profile])[kept_levels[field_count + groups.predictor]]
    return np.vstack([rates.round(2), np.ones(1 + field_count)])


def are_patterns_valid(header: ModelHeader) -> bool:
    """Return True if the patterns are sorted, and refer only to fields and predictors of the right type."""
    numeric = {index for index, field in enumerate(header.fields) if header.column_categories[index] is None}
    fields, predictor = [pattern.field for pattern in header.patterns], header.error_group_predictor
    return (
        fields == sorted(fields)
        and all(field < len(header.fields) for field in fields)
        and all((row.field in numeric) == (row.true_category < 0) for row in header.patterns)
        and all(row.source_field in numeric | {-1, PREVIOUS_PERIOD} for row in header.patterns)
        and all(len(numeric & set(row.fields)) == len(row.fields) for row in header.record_patterns)
        and all(len(row.fields) == 2 for row in header.record_patterns if row.kind in ("swapped", "moved"))
        and (
            predictor is None
            or (predictor < len(header.predictors) and header.predictors[predictor].categories is not None)
        )
    )


def align_patterns(
    header: ModelHeader, extra_decimals: IntArray, map_levels: Callable[[int], list[int]]
) -> tuple[tuple[ErrorPattern, ...], tuple[RecordPattern, ...]]:
    """Return the patterns for a batch with `extra_decimals` in each field. See `ModelAlignment.map_levels`."""
    patterns = []
    for pattern in (ErrorPattern(**dict(stored)) for stored in header.patterns):
        if pattern.source_field == PREVIOUS_PERIOD:
            patterns.append(pattern)
            continue
        factor, source_factor = (10.0 ** extra_decimals[[pattern.field, pattern.source_field]]).tolist()
        rescaled = pattern._replace(
            constant=pattern.constant * factor,
            source_coefficient=pattern.source_coefficient * factor / source_factor,
            margin=pattern.margin * factor + (factor - 1) / 2 * (pattern.step == 1 and pattern.scale not in (0, 1)),
            step=pattern.step * factor if pattern.step > 1 else 1.0,
        )
        patterns.append(rescaled if pattern.true_category < 0 else _map_categories(pattern, map_levels(pattern.field)))
    return tuple(patterns), tuple(RecordPattern(**dict(stored)) for stored in header.record_patterns)


def align_groups(header: ModelHeader, rates: FloatArray, stored_predictors: list[int]) -> ErrorGroups | None:
    """Return the groups, if their predictor is among the batch's `stored_predictors`."""
    if header.error_group_predictor not in stored_predictors:
        return None
    return ErrorGroups(stored_predictors.index(header.error_group_predictor), rates[:, 0], rates[:, 1:])
