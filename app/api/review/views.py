"""Conversion of a record's review state to API schemas."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from app.api.review.schemas import Cell, Explanation, Group, Record, Row
from app.api.review.scoring import ModelScore
from editrules.scoring.schemas import FieldScore
from workers.review.decisions import Change, Proposal, Revision
from workers.review.group_state import MemberReviewState
from workers.review.record_state import RecordReviewState, are_values_equal
from workers.review.result_index import Layout, ResultIndex

_NO_CHANGE = Change(value="")
_MIN_SUSPECT_PROBABILITY = 0.2


def build_row(index: ResultIndex, state: RecordReviewState) -> Row:
    return Row(
        **_build_header(index, state),
        probability=state.indexed_record.probability,
        reported=state.indexed_record.reported,
        values=list(state.get_output_values(state.decisions, state.get_proposal()).values()),
        probabilities=[state.probabilities.get(column.name) for column in state.layout.columns],
        decided=list(state.decisions),
    )


def build_record(
    index: ResultIndex, state: RecordReviewState, model_score: ModelScore | None, later_job_ids: list[str]
) -> Record:
    indexed_record, fields, proposal = state.indexed_record, state.layout.fields, state.get_proposal()
    cells = list(_build_cells(state, proposal, model_score.field_scores if model_score else {}))
    scored_cells = [
        cell
        for cell in cells
        if cell.probability is not None and cell.field not in indexed_record.get_flagged_fields("wrong")
    ]
    undo_to = state.latest_revision.undo_to if state.latest_revision else None
    return Record(
        **_build_header(index, state),
        version=state.version,
        resolved=proposal is not None,
        chains_disagree=indexed_record.chains_disagree,
        cells=cells,
        group=_build_group(index, state),
        others={name: value for name, value in state.reported.items() if name not in fields},
        failed_rules=[
            rule for rule in state.layout.rules if rule.name in (*indexed_record.failed, *indexed_record.failed_soft)
        ],
        explanations=model_score
        and [_align_with_proposal(scored_cells, explanation) for explanation in model_score.explanations],
        can_undo=undo_to is not None,
        undo_version=None if undo_to is None else undo_to + 1,
        later_job_ids=later_job_ids,
        history=[Revision.model_validate(revision.model_dump()) for revision in state.history],
    )


def _build_group(index: ResultIndex, state: RecordReviewState) -> Group | None:
    if state.layout.group_column is None:
        return None
    members = state.list_member_states() if isinstance(state, MemberReviewState) else []
    return Group(id=state.reported[state.layout.group_column], members=[build_row(index, member) for member in members])


def _build_cells(
    state: RecordReviewState, proposal: Proposal | None, scores: Mapping[str, FieldScore]
) -> Iterator[Cell]:
    """Yield the cells. Their probabilities come from the same draws as the explanations, so that the two agree."""
    indexed_record, locked_fields = state.indexed_record, state.list_locked_fields()
    values, changes = (
        state.get_output_values(state.decisions, proposal),
        indexed_record.get_proposal() if proposal is None else proposal,
    )
    previous = dict(zip(state.layout.fields, indexed_record.previous or (), strict=False))
    for name, column in state.layout.fields.items():
        score = scores.get(name)
        cell = Cell(
            field=name,
            reported=state.reported[name],
            proposed=values[name],
            changed=not are_values_equal(column, values[name], state.reported[name]),
            probability=state.probabilities[name],
            likely=None,
            **changes.get(name, _NO_CHANGE).model_dump(exclude={"value"}),
            previous=previous.get(name),
            held=name in locked_fields,
            decision=state.decisions.get(name),
        )
        if cell.decision:
            cell.probability = None
        elif score and score.probability is not None:
            cell.probability = score.probability
            if not cell.changed and score.probability >= _MIN_SUSPECT_PROBABILITY:
                cell.likely, cell.reason = score.likely, score.reason
        yield cell


def _align_with_proposal(scored_cells: list[Cell], explanation: Explanation) -> Explanation:
    """Substitute the proposed values if the explanation's error pattern is that of the proposal."""
    changes = {cell.field: cell for cell in scored_cells if cell.changed}
    if changes.keys() != explanation.values.keys():
        return explanation
    values = {name: cell.proposed for name, cell in changes.items() if cell.proposed is not None}
    return Explanation(probability=explanation.probability, values=values, proposed=True)


def describe_conflict(layout: Layout, rules: list[str], fields: list[str]) -> str:
    """Return the error message for infeasible decisions. It names the rules and fields, and no value."""
    texts = {rule.name: rule.rule for rule in layout.rules}
    rule_list = "; ".join(f"{name}: {texts[name]}" for name in rules)
    subject = f"these values of {', '.join(fields)}" if len(fields) > 1 else f"this value of {''.join(fields)}"
    advice = " Take one of the other decisions back first." if len(fields) > 1 else ""
    return f"No record with {subject} can pass {rule_list}.{advice}"


def describe_group_conflict(layout: Layout, rules: list[str]) -> str:
    rule_list = "; ".join(f"{rule.name}: {rule.rule}" for rule in layout.rules if rule.name in rules)
    return f"No group with the decided values of all its records can pass {rule_list}. Take a decision back first."


def _build_header(index: ResultIndex, state: RecordReviewState) -> dict[str, Any]:
    latest, reviewed = state.latest_revision, bool(state.latest_revision and state.latest_revision.reviewed)
    score = 0 if reviewed else state.indexed_record.score if latest is None or latest.score is None else latest.score
    position = index.compute_position(state.indexed_record, score)
    return state.indexed_record.model_dump(include={"record", "id", "status", "suspect", "reason"}) | {
        "rank": math.ceil(position),
        "position": position,
        "score": score,
        "reviewed": reviewed,
    }
