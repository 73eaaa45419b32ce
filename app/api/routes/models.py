"""Stored models, and scoring with them."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Path, Request, Response
from fastapi.responses import StreamingResponse

from app.api.bodies import BODY_ERRORS, ParsedRequestBody, PartKind, RequestBodySpec
from app.api.dependencies import PaginationDep, ReaderDep, Service, ServiceDep, SubmitterDep
from app.api.job_submission import BATCH_EXAMPLE, BATCH_PARTS, IdempotencyKey, validate_and_enqueue_job
from app.api.problems import build_error_responses
from app.api.resource_access import FILE_RESPONSE, find_job, find_model_file, stream_stored_file
from app.api.scoring import score_with_model
from app.schemas import Page
from editrules.errors import InputError
from editrules.options import MODEL_FILE
from editrules.scoring.schemas import ScoreRequest, Scores
from workers.schemas import Actor, Job, Status, StoredFile, StoredModel, list_files
from workers.store import jobs, models
from workers.store.storage import copy_file
from workers.task_names import TaskName

router = APIRouter(prefix="/v1/models", tags=["models"])

ModelId = Annotated[str, Path(alias="id")]
_SOURCE_PARTS = ("data", "job", "file")
_MODEL_BODY = RequestBodySpec(
    BATCH_PARTS
    | {
        "job": (PartKind.ID, "Instead of `data`, a successful job, whose model is kept."),
        "file": (PartKind.FILE, "Instead of `data`, a model's file."),
    },
    required=(),
    example=BATCH_EXAMPLE | {"data": [{"a": a, "b": a % 4, "total": a + a % 4} for a in range(1, 13)]},
)
_FIT_JOB_RESPONSE: dict[int | str, dict[str, Any]] = {202: {"description": "The job that fits it.", "model": Job}}


@router.post(
    "",
    status_code=201,
    response_model=None,
    responses={201: {"model": StoredModel}} | _FIT_JOB_RESPONSE | BODY_ERRORS,
    openapi_extra=_MODEL_BODY.build_openapi_extra(),
)
async def create_model(
    request: Request,
    response: Response,
    service: ServiceDep,
    actor: SubmitterDep,
    idempotency_key: IdempotencyKey = None,
) -> StoredModel | Job:
    """Fit a model on `data` as a job, whose id it gets. Or keep a finished `job`'s model, or upload a `file`."""
    async with _MODEL_BODY.parse_request(request, service) as body:
        if len(body.part_names & {*_SOURCE_PARTS}) != 1 or ("data" not in body.part_names and len(body.part_names) > 1):
            raise InputError("The body needs 'data' with its rules and options, or 'job' alone, or 'file' alone.")
        if "data" not in body.part_names:
            model = await _store_model(service, actor, body, idempotency_key)
            response.headers["Location"] = f"{router.prefix}/{model.id}"
            return model
        response.status_code = 202
        return await validate_and_enqueue_job(service, actor, TaskName.FIT, body, idempotency_key, response)


async def _store_model(
    service: Service, actor: Actor, body: ParsedRequestBody, idempotency_key: str | None
) -> StoredModel:
    job_id, target = body.ids.get("job"), body.inputs_directory / MODEL_FILE
    if job_id is None:
        await to_thread.run_sync((body.inputs_directory / "file").rename, target)
    else:
        job = await find_job(service, actor, job_id)
        if not job or job.status != Status.SUCCESSFUL or all(file.name != MODEL_FILE for file in job.results):
            raise InputError("job: there is no such job that has finished with a model.")
        prefix = jobs.get_results_prefix(job.id, job.attempt)
        await to_thread.run_sync(copy_file, service.context.storage, prefix, MODEL_FILE, target)
    (file,) = await to_thread.run_sync(list_files, body.inputs_directory)
    summary = await service.scoring_pool(TaskName.OPEN_MODEL, body.directory, {"sha256": file["sha256"]})
    new_model = models.NewModel(body.inputs_directory, file, summary, job_id, idempotency_key)
    return await to_thread.run_sync(models.save_model, service.context, actor, new_model)


@router.get("")
def list_models(service: ServiceDep, actor: ReaderDep, pagination: PaginationDep) -> Page[StoredModel]:
    """The organisation's models, newest first."""
    rows = models.list_models(service.database, actor.organisation, pagination.before, pagination.rows_to_fetch)
    return pagination.build_page(rows, models.parse_model_row)


@router.get("/{id}", responses=build_error_responses(404))
async def get_model(model_id: ModelId, service: ServiceDep, actor: ReaderDep) -> StoredModel:
    if model_id.isalnum() and (model := await service.batched_reader(models.find_model, actor.organisation, model_id)):
        return model
    raise HTTPException(404, "There is no such model.")


@router.get("/{id}/file", response_class=StreamingResponse, responses=FILE_RESPONSE | build_error_responses(404))
async def download_model(model_id: ModelId, service: ServiceDep, actor: ReaderDep) -> Response:
    """For `editrules.load_model`, `--model`, or another service."""
    prefix, file = await _get_model_file_or_404(service, actor, model_id)
    return await to_thread.run_sync(stream_stored_file, service, actor, prefix, file, f"models/{model_id}")


@router.delete("/{id}", status_code=204, responses=build_error_responses(404))
async def delete_model(model_id: ModelId, service: ServiceDep, actor: SubmitterDep) -> None:
    """Jobs that made it or used it keep their own copies."""
    await _get_model_file_or_404(service, actor, model_id)
    await to_thread.run_sync(models.delete_model, service.context, actor, model_id)


@router.post(
    "/{id}/score", name="score", response_model=Scores, responses=build_error_responses(400, 404, 413, 415, 507)
)
async def score_records(
    model_id: ModelId, body: ScoreRequest, request: Request, service: ServiceDep, actor: ReaderDep
) -> Response:
    """Failed rules, error probabilities, likely values and reasons for one record or a few. Nothing is stored."""
    prefix, file = await _get_model_file_or_404(service, actor, model_id)
    try:
        text = (await request.body()).decode("utf-8-sig")  # Forwarded unparsed, so no number is rounded.
    except UnicodeError:
        raise HTTPException(400, "The body is not in UTF-8.") from None
    return Response(await score_with_model(service, prefix, file, text), media_type="application/json")


async def _get_model_file_or_404(service: Service, actor: Actor, model_id: str) -> tuple[str, StoredFile]:
    if model_file := await find_model_file(service, actor, model_id):
        return model_file
    raise HTTPException(404, "There is no such model.")
