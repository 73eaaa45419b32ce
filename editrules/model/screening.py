"""Screen a batch for gross errors that break no rule, before any prior or mixture is fitted to it.

A mixture would give frequent unit errors or a placeholder a component of their own, and then hold them to be true.
"""

from dataclasses import replace

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.error_mechanisms import ErrorPattern
from editrules.model.basis import Basis
from editrules.model.batch_profile import BatchProfile, summarize_log_magnitudes
from editrules.model.patterns.discovery import PatternSettings, is_same_pattern
from editrules.model.patterns.record_patterns import reverse_pattern
from editrules.model.patterns.unit_clusters import find_unit_clusters
from editrules.model.placeholders import find_placeholders
from editrules.model.size_model import SizeModel, fit_size_model
from editrules.model.unit_errors import (
    UnitGroups,
    find_ordinary_records,
    find_subpopulations,
    find_unit_errors,
    learn_unit_error_profile,
)

_MIN_PASSING_RECORDS = 30  # with fewer, the size model is fitted to the failing records too


def _fit_to_passing(cells: FloatArray, passes: BoolArray, is_numeric: BoolArray) -> SizeModel:
    return fit_size_model(cells[passes] if passes.sum() >= _MIN_PASSING_RECORDS else cells, is_numeric)


def screen_batch(
    profile: BatchProfile,
    cells: FloatArray,
    passes: BoolArray,
    is_numeric: BoolArray,
    decimals: dict[int, int],
    groups: UnitGroups,
    basis: Basis,
    settings: PatternSettings,
) -> tuple[BatchProfile, FloatArray]:
    """Return `profile` with what the screening learnt, and `cells` without placeholders and evident unit errors.

    Parameters
    ----------
    profile : BatchProfile
    cells : ndarray of shape (sample_size, column_count)
        The fields, slack variables and predictors of a sample of records.
    passes : ndarray of shape (sample_size,)
    is_numeric : ndarray of shape (column_count,)
    decimals : dict
        Of each field that may hold a placeholder, by its column.
    groups : UnitGroups
    basis : Basis
    settings : PatternSettings
        A rejected placeholder or unit cluster stays in `cells`.
    """
    field_count, cells, clusters = len(profile.is_editable), cells.copy(), []
    for cluster, is_member in list(find_unit_clusters(cells, passes, is_numeric, groups.membership)):
        cluster = cluster._replace(fields=tuple(field for field in cluster.fields if field < field_count))
        declared = [pattern for pattern in settings.declared if is_same_pattern(pattern, cluster)]
        if declared or not settings.is_rejected(cluster):
            reversal = reverse_pattern(cluster, cells[is_member], basis)
            cells[np.flatnonzero(is_member)[reversal.rows]] = reversal.reported
            clusters.append(cluster)
    is_ordinary = find_ordinary_records(groups, cells)
    size_model = _fit_to_passing(cells[is_ordinary], passes[is_ordinary], is_numeric)
    placeholders = [
        *(pattern for pattern in find_placeholders(cells, decimals, size_model) if not settings.is_rejected(pattern)),
        *(row for row in settings.declared if isinstance(row, ErrorPattern) and row.is_placeholder),
    ]
    patterns = []
    for pattern in placeholders:
        matches = cells[:, pattern.field] == pattern.constant
        cells[matches, pattern.field] = np.nan
        failing_rate, passing_rate = (np.bincount(passes[matches], minlength=2) / len(cells)).tolist()
        patterns.append(pattern._replace(failing_rate=failing_rate, passing_rate=passing_rate))
    if patterns:
        size_model = _fit_to_passing(cells[is_ordinary], passes[is_ordinary], is_numeric)

    groups = replace(groups, subpopulations=find_subpopulations(cells, is_numeric, groups, basis, size_model))
    is_invariant, are_common = learn_unit_error_profile(cells, groups, basis, size_model)
    membership = groups.membership[~(groups.membership <= is_invariant).all(1)]
    groups = replace(groups, membership=membership, are_errors_common=are_common)
    candidates = find_unit_errors(cells, passes, groups, basis, size_model)
    rows = candidates.rows[candidates.is_evident]
    cells[rows] = np.where(np.isnan(cells[rows]), np.nan, candidates.reported[candidates.is_evident])

    slack_columns = np.arange(field_count, field_count + basis.slack_count)
    size_model = _fit_to_passing(cells, passes, is_numeric)
    profile = profile._replace(
        is_unit_invariant=is_invariant[:field_count],
        median_log_magnitude=np.delete(summarize_log_magnitudes(cells)[0], slack_columns),
        size_model=SizeModel._make(np.delete(member, slack_columns) for member in size_model),
        are_unit_errors_common=are_common,
        subpopulations=groups.subpopulations,
        patterns=tuple(patterns),
        record_patterns=tuple(clusters),
    )
    return profile, cells
