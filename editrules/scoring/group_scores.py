"""Scoring of whole groups with a stored model."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.groups.estimates import GroupSummarizer, restore_batch_order
from editrules.groups.settings import GroupSettings
from editrules.groups.specification import GroupSpecification
from editrules.groups.stored_model import GroupPosterior, build_stored_specification, load_posterior
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.results.edited_batch import EditedBatch
from editrules.rules.applicability import find_differences
from editrules.sampler.posterior_summary import concatenate_estimates
from editrules.scoring.explain import MAX_EXPLANATIONS, TypedField, explain_records, format_value
from editrules.scoring.schemas import CellValue, GroupExplanation, GroupScore, Scores


def align_group_model(prepared: PreparedBatch) -> tuple[GroupSpecification, GroupPosterior]:
    """Return the specification and draws of the stored model of `prepared`. Raise InputError if they disagree."""
    assert prepared.model is not None
    assert prepared.batch.groups is not None
    specification = build_stored_specification(prepared.model_data, prepared.batch.groups, prepared.model)
    return specification, load_posterior(specification, prepared.model.header, prepared.model.arrays)


def _explain_group(
    edited_batch: EditedBatch, rows: IntArray, draws: FloatArray, ids: Sequence[str]
) -> list[GroupExplanation]:
    """Return the most frequent error patterns among `draws` (draw, member, field), each with its central draw."""
    system, reported = edited_batch.prepared.batch.system, edited_batch.prepared.batch.units[rows]
    fields = [TypedField(*field, system.get_type(index)) for index, field in enumerate(system.fields)]
    is_missing, differs = (
        edited_batch.prepared.is_missing[rows],
        find_differences(draws, reported) & ~edited_batch.left_missing[rows],
    )
    patterns: dict[bytes, list[int]] = defaultdict(list)
    for index, pattern in enumerate(differs & ~is_missing):
        patterns[pattern.tobytes()].append(index)
    explanations = []
    for indices in sorted(patterns.values(), key=len, reverse=True)[:MAX_EXPLANATIONS]:
        scaled = np.arcsinh(draws[indices])
        central = indices[int(np.abs(scaled - np.median(scaled, 0)).sum((1, 2)).argmin())]
        cells = [
            CellValue(
                id=ids[rows[member]],
                field=fields[field].name,
                value=format_value(fields[field], draws[central, member, field]),
                is_error=not is_missing[member, field],
            )
            for member, field in np.argwhere(differs[central]).tolist()
        ]
        explanations.append(GroupExplanation(probability=round(len(indices) / len(draws), 4), cells=cells))
    return explanations


def score_groups(prepared: PreparedBatch, ids: Sequence[str]) -> Scores:
    """Return the scores of the records of `prepared`, whose ids are `ids`, and of their groups."""
    (specification, posterior), options = align_group_model(prepared), prepared.options
    grouping = specification.grouping
    settings = GroupSettings(options.seed, options.chains, 1, options.effort, len(ids))
    summarizer = GroupSummarizer(
        specification, posterior.draws, settings, options.passing == "edit", prepared.verify_records, prepared.weights
    )
    estimates, sampled_draws = summarizer.summarize_groups(np.arange(len(grouping)), lambda fraction: None)
    estimates = restore_batch_order(concatenate_estimates([estimates], prepared.offsets), grouping)
    edited_batch = EditedBatch(prepared, specification, estimates)
    draws = np.repeat(prepared.model_data.grid_values[None], len(sampled_draws), 0)
    draws[:, grouping.select_groups(np.flatnonzero(specification.is_editable))[0]] = sampled_draws
    draws = prepared.decode_values(draws)
    records = explain_records(edited_batch, draws.swapaxes(0, 1), ids)
    group_ids, groups = prepared.batch.table.get_categories(str(prepared.batch.group_column)), []
    for rows in sorted(map(grouping.get_members, range(len(grouping))), key=min):
        is_solved, reported = not edited_batch.unresolved[rows].any(), prepared.batch.units[rows]
        has_error = (find_differences(draws[:, rows], reported) & ~prepared.is_missing[rows]).any((1, 2))
        probability = max(has_error.mean(), edited_batch.records["error"][rows].max())
        groups.append(
            GroupScore(
                id=group_ids[int(rows[0])],
                records=[ids[row] for row in rows],
                probability=round(float(probability), 4) if is_solved else None,
                explanations=_explain_group(edited_batch, rows, draws[:, rows], ids) if is_solved else [],
            )
        )
    return Scores(records=records, groups=groups, warnings=list(prepared.notes))
