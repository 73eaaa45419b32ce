"""The report's section on groups: how many failed and were edited, by size."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from editrules.report.formatting import truncate_text
from editrules.report.markup import Content, render_element, render_note, render_table
from editrules.results.edited_batch import EditedBatch
from editrules.results.group_summary import classify_groups
from editrules.results.text_summary import format_count
from editrules.rules.groups.grouping import MAX_GROUP_SIZE

_SIZE_LIMITS = (1, 2, 3, 4, 5, 9, 19, MAX_GROUP_SIZE)


def render_groups(edited_batch: EditedBatch, summary: Mapping[str, Any]) -> Content:
    """Return the section, or nothing for a batch without groups."""
    if (checker := edited_batch.prepared.batch.groups) is None:
        return []
    groups, outcomes = summary["groups"], classify_groups(edited_batch, checker.grouping)
    starts, bands = [1, *(limit + 1 for limit in _SIZE_LIMITS)], np.searchsorted(_SIZE_LIMITS, checker.grouping.sizes)
    labels = [
        f"{start} to {limit}" if start < limit else str(limit)
        for start, limit in zip(starts, _SIZE_LIMITS, strict=False)
    ]
    selections = [(label, bands == band) for band, label in enumerate([*labels, f"More than {MAX_GROUP_SIZE}"])]
    rows = [
        [label, f"{is_selected.sum():,}", *(f"{flags[is_selected].sum():,}" for flags in outcomes.values())]
        for label, is_selected in [*selections, ("All", bands >= 0)]
        if is_selected.any()
    ]
    shared_fields = truncate_text(", ".join(groups["group_level_fields"]), 600)
    return [
        render_element(
            "p",
            f"The column {truncate_text(groups['column'])} defines {format_count(groups['total'], 'group')}. "
            "The records of a group were checked, edited and imputed together.",
        ),
        render_table("Groups by size", ["Records in the group", "Groups", *map(str.capitalize, outcomes)], rows),
        [render_note(f"These fields have one value for each group, which totals count once: {shared_fields}.")]
        * bool(shared_fields),
    ]
