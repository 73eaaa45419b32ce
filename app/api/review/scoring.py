"""Scoring of a record under its job's model, conditional on the review decisions."""

from dataclasses import dataclass, field, replace

from app.api.dependencies import Service
from app.api.review.schemas import Explanation
from app.api.scoring import score_with_model
from editrules.errors import InputError
from editrules.options import MODEL_FILE
from editrules.scoring.schemas import FieldScore, RecordScore, ScoreOptions, ScoreRequest, Scores
from workers.review.decisions import Change
from workers.review.group_state import MemberReviewState
from workers.review.record_state import DecisionsByField, RecordReviewState
from workers.schemas import Job
from workers.store import jobs

_EFFORT = 4  # Costs a few milliseconds, and reduces the Monte Carlo error of the probabilities.
_MIN_EXPLANATION_PROBABILITY = 0.03  # Below this, an explanation represents only one or two draws.


@dataclass(frozen=True)
class ModelScore:
    edited_record: dict[str, Change] = field(default_factory=dict)  # Empty if no feasible record was found.
    field_scores: dict[str, FieldScore] = field(default_factory=dict)
    expected_errors: dict[str, float] = field(default_factory=dict)
    explanations: list[Explanation] = field(default_factory=list)
    edited_group: list[dict[str, Change]] = field(default_factory=list)  # That of each member, for a record in a group.


async def score_record(
    service: Service, job: Job, state: RecordReviewState, decided: DecisionsByField
) -> ModelScore | None:
    """Score the record with the decided fields locked. Return None if the result has no model that accepts it."""
    model = next((file for file in job.results if file.name == MODEL_FILE), None)
    if model is None or state.indexed_record.members == []:
        return None
    members, is_grouped = [(state, decided)], isinstance(state, MemberReviewState)
    if isinstance(state, MemberReviewState):
        members = list(zip(state.members, state.list_group_decisions(decided), strict=True))
    elif len(decided) == len(state.layout.fields):
        return ModelScore()
    request = ScoreRequest.model_validate(
        {
            "records": [member.get_rerun_values(decisions) for member, decisions in members],
            "locked": [
                list(dict.fromkeys([*member.list_locked_fields(), *decisions])) for member, decisions in members
            ],
            "previous": state.indexed_record.previous
            and [
                dict(zip(state.layout.fields, member.indexed_record.previous or (), strict=True))
                for member, _ in members
            ],
            # The index always stores numbers with a decimal point, and codes as the run matched them.
            "options": ScoreOptions(
                decimal="point",
                match_codes=False,
                trusted=[],
                effort=1 if is_grouped else _EFFORT,
                passing=job.options.get("passing", "auto"),
            ),
        }
    )
    prefix = jobs.get_results_prefix(job.id, job.attempt)
    try:
        scores_json = await score_with_model(service, prefix, model, request.model_dump_json(exclude_unset=True))
    except InputError:  # The record can be reviewed without a score.
        return None
    scores = [_convert_record_score(score) for score in Scores.model_validate_json(scores_json).records]
    if not state.indexed_record.members:
        return scores[0]
    own_score = scores[state.indexed_record.members.index(state.indexed_record.record)]
    return replace(own_score, edited_group=[score.edited_record for score in scores])


def _convert_record_score(score: RecordScore) -> ModelScore:
    if score.status == "unresolved":
        return ModelScore()
    return ModelScore(
        edited_record={
            name: Change(value=cell.edited, reason=cell.reason, lower=cell.lower, upper=cell.upper)
            for name, cell in score.fields.items()
            if cell.edited is not None
        },
        field_scores=score.fields,
        expected_errors={name: cell.expected_error or 0 for name, cell in score.fields.items()},
        explanations=[
            Explanation(
                probability=explanation.probability,
                values={name: explanation.values[name] for name in explanation.fields},
            )
            for index, explanation in enumerate(score.explanations)
            if index == 0 or explanation.probability >= _MIN_EXPLANATION_PROBABILITY
        ],
    )
