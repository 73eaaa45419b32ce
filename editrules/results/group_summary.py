"""The entries of summary.json that are particular to a grouped batch."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from editrules.array_types import BoolArray
from editrules.error_mechanisms import MECHANISMS
from editrules.results.edited_batch import EditedBatch
from editrules.results.text_summary import format_count
from editrules.rules.check import FAIL
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping

if TYPE_CHECKING:
    from editrules.groups.specification import GroupSpecification
    from editrules.groups.stored_model import GroupPosterior


def classify_groups(edited_batch: EditedBatch, grouping: Grouping) -> dict[str, BoolArray]:
    """Return a mask of the groups for each outcome. One that cannot be completed as reported is failing too."""
    is_corrected = (edited_batch.changed & ~edited_batch.prepared.is_missing).any(1) & ~edited_batch.records["passes"]
    is_unresolved = grouping.find_groups_with(edited_batch.unresolved)
    is_edited = grouping.find_groups_with(edited_batch.is_edited)
    return {
        "failing": grouping.find_groups_with((edited_batch.prepared.check_results == FAIL).any(1) | is_corrected),
        "unchanged": ~is_edited & ~is_unresolved,
        "edited": is_edited & ~is_unresolved,
        "unresolved": is_unresolved,
    }


def summarize_groups(edited_batch: EditedBatch, specification: GroupSpecification) -> dict[str, Any]:
    prepared, grouping = edited_batch.prepared, specification.grouping
    return {
        "column": prepared.batch.group_column,
        "total": len(grouping),
        **{outcome: int(flags.sum()) for outcome, flags in classify_groups(edited_batch, grouping).items()},
        "largest": int(grouping.sizes.max()),
        "too_large": int((grouping.sizes > MAX_GROUP_SIZE).sum()),
        "group_level_fields": [
            prepared.field_names[field] for field in np.flatnonzero(specification.structure.is_group_level)
        ],
    }


def list_group_warnings(groups: dict[str, Any]) -> list[str]:
    return [
        f"{format_count(groups['too_large'], 'group')} of more than {MAX_GROUP_SIZE} records: such a group is checked "
        "but not edited, so it is unresolved unless it is complete and passes."
    ] * bool(groups["too_large"])


def summarize_group_errors(
    edited_batch: EditedBatch, specification: GroupSpecification, posterior: GroupPosterior
) -> dict[str, Any]:
    """Return the `error_model` entry. A rate is that of one cell in a group of the mean size that has errors."""
    models, size = [model for chain in posterior.draws for model in chain], specification.grouping.sizes.mean()
    odds = np.mean([model.error_odds.sum(1) * size**model.size_exponent for model in models], 0)
    field_weights = odds * ~specification.is_categorical + 1e-12
    weights = field_weights @ np.mean([model.mechanism_weights for model in models], 0) / field_weights.sum()
    weight_by_label: Counter[str] = Counter()
    for mechanism, weight in zip(MECHANISMS, weights, strict=True):
        weight_by_label[mechanism.label] += weight
    total_odds, passes = np.mean([model.computed_total_odds for model in models]), edited_batch.records["passes"]
    return {
        "rates": dict(zip(edited_batch.prepared.field_names, (odds / (1 + odds)).round(4).tolist(), strict=True)),
        "kinds": {label: round(float(weight), 4) for label, weight in weight_by_label.most_common()},
        "totals_added_up_by_the_form": round(float(total_odds / (1 + total_odds)), 4),
        "whole_record_in_the_wrong_unit": 0.0,
        "errors_in_passing_records": round(
            float(edited_batch.records["error"][passes].sum() / max(passes.sum(), 1)), 4
        ),
    }
