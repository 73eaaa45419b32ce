"""Validation and storage of a submitted job of any kind."""

import re
from contextlib import suppress
from typing import Annotated, Any

import anyio
from anyio import to_thread
from fastapi import Header, Response

from app import rule_sets
from app.api.bodies import EXAMPLE_RULES, OPTIONS_PART, REFERENCE_PATTERN, RULES_PART, ParsedRequestBody, PartKind
from app.api.dependencies import Service
from app.api.history_parts import HISTORY_PARTS, resolve_periods
from app.api.resource_access import find_model_file
from editrules.errors import InputError
from editrules.inference.options import RegressSettings
from editrules.options import MODEL_INPUT, SIDE_TABLES, Options
from workers.sandbox.parent import CrashError, LimitError
from workers.schemas import Actor, Job
from workers.store import jobs
from workers.store.storage import copy_file
from workers.task_names import TaskName

IdempotencyKey = Annotated[
    str | None, Header(min_length=1, max_length=255, description="A repeat with the same key returns the first job.")
]
BATCH_PARTS = {
    "data": (PartKind.TABLE, "The batch. In JSON, a list of records or the text of a CSV file."),
    "rules": RULES_PART,
    "rule_set": (PartKind.REFERENCE, "Instead of `rules`, a stored rule set: NAME for its newest, or NAME@VERSION."),
    "options": OPTIONS_PART,
    "title": (
        PartKind.TITLE,
        "A label for the job. It is stored unencrypted, so it must not contain respondents' data.",
    ),
    **{name: (PartKind.TABLE, description) for name, description in SIDE_TABLES.items()},
    **HISTORY_PARTS,
}
BATCH_EXAMPLE: dict[str, Any] = {
    "data": [{"a": 1, "b": 2, "total": 3}, {"a": 2, "b": 2, "total": 4}, {"a": 2, "b": 30, "total": 5}],
    "rules": EXAMPLE_RULES,
}
# Maps each job kind to its validation task and its default seed.
_VALIDATION_BY_JOB_KIND = {
    TaskName.EDIT: (TaskName.VALIDATE_EDIT, Options().seed),
    TaskName.FIT: (TaskName.VALIDATE_FIT, Options().seed),
    TaskName.REGRESS: (TaskName.VALIDATE_REGRESSION, RegressSettings().seed),
}


async def validate_and_enqueue_job(
    service: Service,
    actor: Actor,
    kind: TaskName,
    body: ParsedRequestBody,
    idempotency_key: str | None,
    response: Response,
) -> Job:
    """Resolve the body's rule set and model, validate the inputs in a sandbox, and enqueue a job of `kind`."""
    rule_set = await _resolve_rules(service, actor, body)
    model = await _resolve_model(service, actor, body)
    await resolve_periods(service, actor, body)
    validation_task, seed = _VALIDATION_BY_JOB_KIND[kind]
    options = {"seed": seed} | body.options
    with suppress(LimitError, CrashError):  # The job has a longer time limit, and is retried.
        await service.validation_pool(validation_task, body.directory, options)
    submission = jobs.Submission(
        kind,
        body.inputs_directory,
        options,
        rule_set,
        idempotency_key,
        body.rule_set_reference,
        model,
        body.title,
        body.file_name,
    )
    return await enqueue_job(service, actor, submission, response)


async def enqueue_job(service: Service, actor: Actor, submission: jobs.Submission, response: Response) -> Job:
    """Store the job, notify a worker, and set the response's `Location` header."""
    job = await to_thread.run_sync(jobs.submit_job, service.context, actor, submission)
    service.runner.notify_job(job.id)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


async def _resolve_rules(service: Service, actor: Actor, body: ParsedRequestBody) -> str | None:
    """Copy a named rule set to the inputs, and return its NAME@VERSION."""
    if body.rules_path is not None and body.rule_set_reference is not None:
        raise InputError("The body may have 'rules' or 'rule_set', but not both.")
    if body.rule_set_reference is None:
        return None
    if not (parsed := re.fullmatch(REFERENCE_PATTERN, body.rule_set_reference)):
        raise InputError("rule_set: the format must be NAME or NAME@VERSION.")
    name, version = parsed.groups()
    if not (
        row := await service.batched_reader(rule_sets.find_version, actor.organisation, name, version and int(version))
    ):
        raise InputError(f"rule_set: there is no rule set '{body.rule_set_reference}'.")
    await anyio.Path(body.inputs_directory / row["file_name"]).write_bytes(row["content"])
    return f"{name}@{row['version']}"


async def _resolve_model(service: Service, actor: Actor, body: ParsedRequestBody) -> str | None:
    """Copy a named model to the inputs, and return its id."""
    if (model_id := body.ids.get("model")) is None:
        return None
    if not (model_file := await find_model_file(service, actor, model_id)):
        raise InputError("model: there is no such model. Use an id listed by /v1/models.")
    prefix, file = model_file
    await to_thread.run_sync(copy_file, service.context.storage, prefix, file.name, body.inputs_directory / MODEL_INPUT)
    return model_id
