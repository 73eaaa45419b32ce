"""Review operations on one job, scoped to one request."""

import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from anyio import to_thread
from fastapi import HTTPException
from sqlalchemy import RowMapping

from app import sessions
from app.api.dependencies import SANDBOX_POOL_SIZE, Service
from app.api.review import views
from app.api.review.schemas import Choice, Choices, Overview, Record, Rows, Versioned
from app.api.review.scoring import ModelScore, score_record
from editrules.errors import InputError
from workers.review.decisions import Action, Attribution, Change, Decision, Proposal, StoredRevision
from workers.review.group_state import MemberReviewState, load_review_states
from workers.review.queries import Query
from workers.review.record_state import DecisionsByField, RecordReviewState, are_values_equal, parse_typed_value
from workers.review.result_index import ResultIndex, needs_input_migration
from workers.review.revision_store import RevisionStore
from workers.schemas import Actor, Job
from workers.store import jobs
from workers.store.storage import copy_file
from workers.task_names import TaskName

_INDEX_SOURCE_FILES = ("summary", "error_probabilities", "changes", "review")
_NEAREST_FEASIBLE_REASON = "the nearest value that passes the rules"


async def open_result_index(service: Service, actor: Actor, job: Job) -> ResultIndex:
    """Return the job's result index, which is built in the directory cache on first use."""

    def build_index(directory: Path, cancel_event: threading.Event) -> None:
        service.review_pool.start_sandboxes(SANDBOX_POOL_SIZE)  # The page sends two concurrent requests.
        service.scoring_pool.start_sandboxes()
        storage, results = service.context.storage, jobs.get_results_prefix(job.id, job.attempt)
        storage.download_directory(jobs.get_inputs_prefix(job.id), directory / "inputs")
        (directory / "results").mkdir()
        stems = (*_INDEX_SOURCE_FILES, "edited") if needs_input_migration(job.version) else _INDEX_SOURCE_FILES
        for name in (file.name for file in job.results if file.name.partition(".")[0] in stems):
            copy_file(storage, results, name, directory / "results" / name)
        service.review_pool.run_task_sync(TaskName.BUILD_INDEX, directory, job.options, cancel_event)
        for name in ("inputs", "results"):
            shutil.rmtree(directory / name)

    def job_exists() -> bool:
        return jobs.find_job(service.database, actor.organisation, job.id) is not None

    return await to_thread.run_sync(
        ResultIndex, await service.directory_cache.get_directory(job.id, build_index, job_exists)
    )


class _Update(NamedTuple):
    """The content of a revision that is about to be saved."""

    action: Action
    decisions: DecisionsByField
    proposal: Proposal | None
    model_score: ModelScore | None  # None if it has not been computed
    undo_to: int | None


@dataclass(frozen=True)
class ReviewService:
    service: Service
    actor: Actor
    job: Job
    index: ResultIndex
    revision_store: RevisionStore

    async def get_overview(self, target: float) -> Overview:
        statuses = await to_thread.run_sync(self.revision_store.list_review_statuses)
        scores = [(row["record"], 0 if row["reviewed"] else row["score"]) for row in statuses]
        progress = await self._run_index_task(
            TaskName.REVIEW_PROGRESS,
            scores=[(record, score) for record, score in scores if score is not None],
            positions=await to_thread.run_sync(self._list_moved_records, statuses),
            target=target,
        )
        return Overview(
            layout=self.index.layout,
            progress=progress if self.index.layout.estimates_error else None,
            reviewed=sum(row["reviewed"] for row in statuses),
            revised=sum(not row["inherited"] for row in statuses),
            earlier_job_id=self.revision_store.earlier_job_id,
            later_job_ids=await to_thread.run_sync(self.revision_store.list_later_job_ids),
        )

    async def search_records(self, query: Query) -> Rows:
        statuses = await to_thread.run_sync(self.revision_store.list_review_statuses)
        total, records = await self._run_index_task(
            TaskName.SEARCH_INDEX,
            query=query.model_dump(exclude_unset=True),
            reviewed=[] if query.reviewed is None else [row["record"] for row in statuses if row["reviewed"]],
            positions=await to_thread.run_sync(self._list_moved_records, statuses),
        )
        rows = await to_thread.run_sync(
            lambda: [views.build_row(self.index, state) for state in self._load_states(records)]
        )
        return Rows(total=total, items=rows)

    async def get_record(self, record: int) -> Record:
        state = await self._load_state(record)
        return await self._build_record(state, await score_record(self.service, self.job, state, state.decisions))

    async def apply_choices(self, record: int, choices: Choices, idempotency_key: str | None) -> Record:
        state = await self._load_state(record)
        if state.version != choices.version:
            return await self._resolve_conflict(state, choices.version, idempotency_key)
        attribution = await self._build_attribution(choices)
        if not (choices.cells or choices.approve or attribution.comment):
            raise InputError("There is nothing to save: give 'cells', 'approve' or 'comment'.")
        if any(choice.field not in state.layout.fields for choice in choices.cells):
            raise InputError("cells: the result has no such edited field.")
        decisions, base_proposal = await self._decide_cells(state, choices.cells, attribution)
        proposal, model_score = await self._compute_proposal(state, decisions, base_proposal)
        if choices.approve:
            if proposal is None:
                raise InputError("No values pass the rules as this record stands. Type one for the field at fault.")
            for name in state.layout.fields:
                if name not in decisions:
                    decisions[name] = _build_decision(state, Choice(field=name, action="accept"), proposal, attribution)
        if decisions == state.decisions:
            undo_to = state.latest_revision.undo_to if state.latest_revision else None
            update = _Update("comment", decisions, proposal, model_score, undo_to)
        else:
            update = _Update(
                "approve" if choices.approve else "decide", decisions, proposal, model_score, state.version
            )
        return await self._save_revision(state, update, attribution, idempotency_key)

    async def undo_revision(self, record: int, request: Versioned, idempotency_key: str | None) -> Record:
        state = await self._load_state(record)
        if state.version != request.version:
            return await self._resolve_conflict(state, request.version, idempotency_key)
        if state.latest_revision is None or state.latest_revision.undo_to is None:
            raise HTTPException(409, "This record has nothing to undo.")
        target = state.history[state.latest_revision.undo_to - 1] if state.latest_revision.undo_to else None
        decisions = target.decided if target else {}
        proposal, model_score = await self._compute_proposal(state, decisions, target.proposal if target else None)
        update = _Update("undo", decisions, proposal, model_score, target.undo_to if target else None)
        return await self._save_revision(state, update, await self._build_attribution(request), idempotency_key)

    async def _decide_cells(
        self, state: RecordReviewState, choices: Sequence[Choice], attribution: Attribution
    ) -> tuple[dict[str, Decision], Proposal | None]:
        """Return the decisions after `choices`, and the proposal to keep if it is consistent with them."""
        # A decision replaces its field's proposed value, so "accept" first reopens the field, as "clear" does.
        reopened = {
            choice.field
            for choice in choices
            if (decision := state.decisions.get(choice.field))
            and (choice.action == "clear" or (choice.action == "accept" and decision.action != "accept"))
        }
        decisions = {name: decision for name, decision in state.decisions.items() if name not in reopened}
        proposal = state.find_proposal_before(reopened) if reopened else state.get_proposal()
        if reopened and any(choice.action == "accept" for choice in choices):
            proposal, _ = await self._compute_proposal(state, decisions, proposal)
        for choice in choices:
            if choice.action == "clear":
                decisions.pop(choice.field, None)
            else:
                decisions[choice.field] = _build_decision(state, choice, proposal, attribution)
        return decisions, proposal

    async def _resolve_conflict(self, state: RecordReviewState, version: int, idempotency_key: str | None) -> Record:
        """Return the record if this same request created the revision after `version`. Otherwise raise 409."""
        if idempotency_key and version < state.version:
            revision = state.history[version]
            if (revision.idempotency_key, revision.key_id) == (idempotency_key, self.actor.key_id):
                return await self.get_record(state.indexed_record.record)
        if (latest := state.latest_revision) is None:
            raise HTTPException(409, "This record is at version 0. Read it again.")
        change = f"by {latest.by} at {latest.time:%Y-%m-%d %H:%M} UTC, to version {state.version}"
        raise HTTPException(409, f"This record was changed {change}. Yours was not saved.")

    async def _build_attribution(self, request: Versioned) -> Attribution:
        author = await to_thread.run_sync(sessions.get_display_name, self.service.database, self.actor)
        return Attribution(by=author, key_id=self.actor.key_id, time=datetime.now(UTC), comment=request.comment.strip())

    async def _compute_proposal(
        self, state: RecordReviewState, decisions: DecisionsByField, previous_proposal: Proposal | None
    ) -> tuple[Proposal | None, ModelScore | None]:
        """Return a proposal consistent with `decisions`, and the model's score if one was computed.

        Raises InputError if no record with the decided values passes the rules.
        """
        if (consistent_proposal := state.find_consistent_proposal(decisions, previous_proposal)) is not None:
            return consistent_proposal, None
        if isinstance(state, MemberReviewState):
            return await self._compute_group_proposal(state, decisions)
        run_values = {name: change.value for name, change in state.indexed_record.get_proposal().items()}
        decided_values = {name: decision.value for name, decision in decisions.items()}
        repair = await self._run_index_task(
            TaskName.REPAIR_RECORD,
            values=state.get_rerun_values(decisions) | run_values | decided_values,
            decided=list(decisions),
            held=state.list_locked_fields(),
            costs={
                name: 1 / (0.01 + (1 if probability is None else probability))
                for name, probability in state.probabilities.items()
            },
        )
        if conflict := repair.get("conflict"):
            raise InputError(views.describe_conflict(state.layout, **conflict))
        if "values" not in repair:
            return None, None
        model_score = await score_record(self.service, self.job, state, decisions)
        if model_score and model_score.edited_record:
            return state.build_proposal(model_score.edited_record), model_score
        nearest = {
            name: Change(value=value, reason=_NEAREST_FEASIBLE_REASON) for name, value in repair["values"].items()
        }
        return state.build_proposal(nearest), model_score

    async def _compute_group_proposal(
        self, state: MemberReviewState, decisions: DecisionsByField
    ) -> tuple[Proposal | None, ModelScore | None]:
        """As `_compute_proposal`, given the other members' decisions too. Their proposals may change."""
        model_score = await score_record(self.service, self.job, state, decisions)
        if model_score and model_score.edited_record:
            return state.add_group_proposal(model_score.edited_group), model_score
        members = [
            {name: decision.value for name, decision in decided.items()}
            for decided in state.list_group_decisions(decisions)
        ]
        if rules := await self._run_index_task(TaskName.FIND_GROUP_CONFLICT, members=members):
            raise InputError(views.describe_group_conflict(state.layout, rules))
        return None, model_score

    async def _save_revision(
        self, state: RecordReviewState, update: _Update, attribution: Attribution, idempotency_key: str | None
    ) -> Record:
        action, decisions, proposal, model_score, undo_to = update
        is_reviewed, is_inherited = len(decisions) == len(state.layout.fields), state.matches_run_decisions(decisions)
        if model_score is None or is_reviewed:
            model_score = await score_record(self.service, self.job, state, decisions)
        revision = StoredRevision(
            **attribution.model_dump(),
            record=state.indexed_record.record,
            id=state.indexed_record.id,
            version=state.version + 1,
            action=action,
            fields=[name for name in state.layout.fields if decisions.get(name) != state.decisions.get(name)],
            decided=dict(decisions),
            reviewed=is_reviewed,
            undo_to=undo_to,
            proposal=proposal,
            idempotency_key=idempotency_key,
        )
        if isinstance(state, MemberReviewState):
            revision.group_proposal = state.find_group_proposal(decisions, proposal)
        if model_score and model_score.edited_record and not is_inherited:
            revision.score = state.compute_score(model_score.expected_errors)
        if revision.fields or revision.comment:
            if not await to_thread.run_sync(self.revision_store.add_revision, self.actor, revision, is_inherited):
                return await self._resolve_conflict(
                    await self._load_state(revision.record), state.version, idempotency_key
                )
            state = state.append_revision(revision)
        return await self._build_record(state, model_score)

    async def _build_record(self, state: RecordReviewState, model_score: ModelScore | None) -> Record:
        return await to_thread.run_sync(
            lambda: views.build_record(self.index, state, model_score, self.revision_store.list_later_job_ids())
        )

    async def _load_state(self, record: int) -> RecordReviewState:
        if record > self.index.layout.records:
            raise HTTPException(404, f"There is no such record. The batch has {self.index.layout.records}.")
        return (await to_thread.run_sync(self._load_states, [record]))[0]

    def _load_states(self, records: list[int]) -> list[RecordReviewState]:
        return load_review_states(self.index, self.revision_store, records)

    def _list_moved_records(self, statuses: Sequence[RowMapping]) -> list[tuple[int, float]]:
        """Return the number and position of each record that decisions have moved up the review list."""
        scores = {row["record"]: row["score"] for row in statuses if row["score"] and not row["reviewed"]}
        return [
            (record.record, position)
            for record in self.index.read_records(scores)
            if (position := self.index.compute_position(record, scores[record.record])) != record.rank
        ]

    async def _run_index_task(self, task: TaskName, **arguments: Any) -> Any:
        return await self.service.review_pool(task, self.index.directory, arguments)


def _build_decision(
    state: RecordReviewState, choice: Choice, proposal: Proposal | None, attribution: Attribution
) -> Decision:
    column, reported = state.layout.fields[choice.field], state.reported[choice.field]
    if (choice.action == "set") != (choice.value is not None):
        raise InputError("cells: the action 'set' needs a value, and the others take none.")
    if choice.value is not None:
        value: str | None = parse_typed_value(column, choice.value)
    elif choice.action == "keep":
        value = reported
    else:
        value = None if proposal is None else state.get_output_values({}, proposal)[column.name]
    if value is None:
        cause = "was left blank, so there is none to keep" if choice.action == "keep" else "has none proposed"
        raise InputError(f"'{column.name}' needs a value, and {cause}. Type one.")
    if choice.action == "keep" and column.numeric and not column.decimals:
        parse_typed_value(column, value)
    action: Literal["accept", "keep", "set"] = "set" if choice.action == "set" else "accept"
    if reported is not None and are_values_equal(column, value, reported):
        action, value = "keep", reported
    current = state.decisions.get(column.name)
    if current and (current.action, current.value, current.key_id) == (action, value, attribution.key_id):
        return current  # A repeated decision must not add a step that an undo would have to revert.
    return Decision(**attribution.model_dump(), action=action, value=value, reported=reported)
