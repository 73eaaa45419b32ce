"""Job submission, status events, and file downloads."""

import re
import time
from collections.abc import AsyncIterator

import anyio
from anyio import to_thread
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.sse import KEEPALIVE_COMMENT, format_sse_event

from app.api.bodies import BODY_ERRORS, PartKind, RequestBodySpec
from app.api.dependencies import PaginationDep, ReaderDep, Service, ServiceDep, SubmitterDep
from app.api.job_submission import BATCH_EXAMPLE, BATCH_PARTS, IdempotencyKey, validate_and_enqueue_job
from app.api.problems import build_error_responses
from app.api.resource_access import FILE_RESPONSE, JobId, get_job_or_404, stream_stored_file
from app.schemas import Page
from editrules.options import MODEL_FILE, MODEL_INPUT
from editrules.tables.formats.signatures import infer_suffix
from workers.schemas import UNFINISHED_STATUSES, Job, Status, StoredFile
from workers.store import jobs
from workers.task_names import TaskName

KEEPALIVE_SECONDS = 10

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

_EDIT_BODY = RequestBodySpec(
    {
        **BATCH_PARTS,
        "model": (PartKind.ID, "The id of a stored model, which replaces the fit and `rules`."),
    },
    required=("data",),
    example=BATCH_EXAMPLE,
)


@router.post("", status_code=202, responses=BODY_ERRORS, openapi_extra=_EDIT_BODY.build_openapi_extra())
async def submit_job(
    request: Request,
    response: Response,
    service: ServiceDep,
    actor: SubmitterDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Edit and impute a batch. Once this has returned 202, the job survives any crash."""
    async with _EDIT_BODY.parse_request(request, service) as body:
        return await validate_and_enqueue_job(service, actor, TaskName.EDIT, body, idempotency_key, response)


@router.get("")
def list_jobs(
    service: ServiceDep, actor: ReaderDep, pagination: PaginationDep, status: Status | None = None
) -> Page[Job]:
    """The organisation's jobs, newest first."""
    rows = jobs.list_jobs(service.database, actor.organisation, status, pagination.before, pagination.rows_to_fetch)
    return pagination.build_page(rows, jobs.parse_job_row)


@router.get("/{id}", responses=build_error_responses(404))
async def get_job(job_id: JobId, service: ServiceDep, actor: ReaderDep) -> Job:
    return await get_job_or_404(service, actor, job_id)


@router.get(
    "/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"description": "The stream.", "content": {"text/event-stream": {}}}} | build_error_responses(404),
)
async def follow_job(job_id: JobId, request: Request, service: ServiceDep, actor: ReaderDep) -> Response:
    """Server-sent events: the job as JSON, now and at each change, until it has finished."""
    initial_job = await get_job_or_404(service, actor, job_id)

    async def generate_events() -> AsyncIterator[bytes]:
        job: Job | None = initial_job
        sent_job, sent_time, start_time = None, 0.0, time.monotonic()
        while job:
            now = time.monotonic()
            if job != sent_job or now > sent_time + KEEPALIVE_SECONDS:
                yield KEEPALIVE_COMMENT if job == sent_job else format_sse_event(data_str=job.model_dump_json())
                sent_job, sent_time = job, now
            if job.status not in UNFINISHED_STATUSES:
                return
            await anyio.sleep(min(0.05 + (now - start_time) / 100, 0.5))  # Poll short jobs frequently.
            if service.shutdown_event.is_set() or not await service.authenticate_request(request):
                return
            job = await service.batched_reader(jobs.find_job, actor.organisation, job_id)

    return StreamingResponse(generate_events(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


@router.post("/{id}/cancel", responses=build_error_responses(404, 409))
async def cancel_job(job_id: JobId, service: ServiceDep, actor: SubmitterDep) -> Job:
    """Stop a job. Its inputs stay until it is deleted."""
    await get_job_or_404(service, actor, job_id)
    await to_thread.run_sync(jobs.cancel_job, service.database, actor, job_id)
    job = await get_job_or_404(service, actor, job_id)
    if job.status != Status.DISMISSED:
        raise HTTPException(409, f"The job has already finished with status '{job.status}'.")
    return job


@router.post("/{id}/retry", status_code=202, responses=build_error_responses(404, 409))
async def retry_job(job_id: JobId, service: ServiceDep, actor: SubmitterDep) -> Job:
    """Queue a failed job again, with the same id, inputs and options. An unfinished job is returned unchanged."""
    job = await get_job_or_404(service, actor, job_id)
    if job.status in (Status.SUCCESSFUL, Status.DISMISSED):
        raise HTTPException(409, f"The job has status '{job.status}', but a retry requires 'failed'.")
    await to_thread.run_sync(jobs.retry_job, service.database, actor, job_id)
    job = await get_job_or_404(service, actor, job_id)
    service.runner.notify_job(job_id)
    return job


@router.delete("/{id}", status_code=204, responses=build_error_responses(404))
async def delete_job(job_id: JobId, service: ServiceDep, actor: SubmitterDep) -> None:
    """Remove a job with its inputs and results, stopping it if it runs."""
    await get_job_or_404(service, actor, job_id)
    await to_thread.run_sync(jobs.delete_job, service.context, actor, job_id)


@router.get(
    "/{id}/results/{file}", response_class=StreamingResponse, responses=FILE_RESPONSE | build_error_responses(404, 409)
)
async def get_result(job_id: JobId, file: str, service: ServiceDep, actor: ReaderDep) -> Response:
    """One of the files that the job lists in `results`."""
    job = await get_job_or_404(service, actor, job_id)
    if job.status != Status.SUCCESSFUL:
        raise HTTPException(409, f"The job has status '{job.status}', but results require 'successful'.")
    prefix, stored_file = jobs.get_results_prefix(job.id, job.attempt), _get_file_or_404(job.results, file)
    return await to_thread.run_sync(
        stream_stored_file, service, actor, prefix, stored_file, f"jobs/{job.id}/results/{file}"
    )


@router.get(
    "/{id}/inputs/{file}", response_class=StreamingResponse, responses=FILE_RESPONSE | build_error_responses(404)
)
async def get_input(job_id: JobId, file: str, service: ServiceDep, actor: ReaderDep) -> Response:
    """One of the files that the job lists in `inputs`. With its `options`, they repeat it."""
    job = await get_job_or_404(service, actor, job_id)
    prefix, stored_file = jobs.get_inputs_prefix(job.id), _get_file_or_404(job.inputs, file)
    download_name = await to_thread.run_sync(_build_download_name, service, job, stored_file.name)
    return await to_thread.run_sync(
        stream_stored_file, service, actor, prefix, stored_file, f"jobs/{job.id}/inputs/{file}", download_name
    )


def _build_download_name(service: Service, job: Job, name: str) -> str:
    """Return the input's `name` with a suffix. Tables are stored without one."""
    if "." in name:
        return name
    if name == MODEL_INPUT:
        return MODEL_FILE
    if name == "data" and (suffix := re.search(r"\.[A-Za-z0-9]{1,8}\Z", job.file_name or "")):
        return name + suffix[0]
    first_chunk = next(iter(service.context.storage.read_file(jobs.get_inputs_prefix(job.id), name)), b"")
    return name + infer_suffix(first_chunk)


def _get_file_or_404(files: list[StoredFile], name: str) -> StoredFile:
    for file in files:
        if file.name == name:
            return file
    raise HTTPException(404, f"There is no such file. Available files: {', '.join(file.name for file in files)}.")
