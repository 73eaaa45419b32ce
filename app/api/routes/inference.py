"""Estimates from a job's result, pooling, and regression as a job."""

from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from app.api.bodies import BODY_ERRORS, OPTIONS_PART, PartKind, RequestBodySpec
from app.api.dependencies import ReaderDep, Service, ServiceDep, SubmitterDep
from app.api.history_parts import find_earlier_job
from app.api.job_submission import IdempotencyKey, validate_and_enqueue_job
from app.api.problems import build_error_responses
from app.api.resource_access import JobId, get_successful_edit_job, write_audit_entry
from editrules.inference.options import EstimateOptions, PoolOptions, RegressOptions
from editrules.inference.schemas import EstimatesReport
from workers.schemas import Actor, Job
from workers.store import jobs
from workers.task_names import TaskName

router = APIRouter(prefix="/v1", tags=["inference"])

PreviousJobId = Annotated[str | None, Query(description="The previous period's job. Adds the change since then.")]
_POOL_BODY = RequestBodySpec(
    {"data": (PartKind.TABLE, "A row for each imputation of each quantity."), "options": OPTIONS_PART},
    required=("data",),
    example={"data": [{"estimate": 10.2, "variance": 1.1}, {"estimate": 10.9, "variance": 1.3}]},
    options_model=PoolOptions,
)
_REGRESSION_BODY = RequestBodySpec(
    {
        "data": (PartKind.TABLE, "The table. In JSON, a list of records or the text of a CSV file."),
        "options": OPTIONS_PART,
    },
    required=("data", "options"),
    example={"data": "x,y\n1,2.1\n2,\n3,6.3\n,7.9\n5,9.6\n6,12.4\n7,13.8", "options": {"formula": "y ~ x"}},
    options_model=RegressOptions,
)


@router.post("/jobs/{id}/estimates", name="estimate", responses=build_error_responses(404, 409) | BODY_ERRORS)
async def compute_estimates(
    job_id: JobId, options: EstimateOptions, service: ServiceDep, actor: ReaderDep, previous: PreviousJobId = None
) -> EstimatesReport:
    """Totals, means, ratios, shares, quantiles and regressions from a finished edit. Nothing is stored."""
    job = await get_successful_edit_job(job_id, service, actor)
    with service.context.scratch.create_directory() as directory:
        await to_thread.run_sync(_fetch_result, service, actor, job, directory / "inputs")
        if previous is not None:
            earlier_job = await find_earlier_job(service, actor, previous)
            await to_thread.run_sync(_fetch_result, service, actor, earlier_job, directory / "previous")
        report = await service.validation_pool(
            TaskName.ESTIMATE, directory, options.model_dump(mode="json", exclude_unset=True)
        )
    return EstimatesReport.model_validate(report)


def _fetch_result(service: Service, actor: Actor, job: Job, target: Path) -> None:
    """Download the result and audit the access, since an estimate for a small domain can disclose a value."""
    write_audit_entry(service, actor, "estimate", f"jobs/{job.id}")
    service.context.storage.download_directory(jobs.get_results_prefix(job.id, job.attempt), target)


@router.post("/pool", name="pool", responses=BODY_ERRORS, openapi_extra=_POOL_BODY.build_openapi_extra())
async def pool_estimates(request: Request, service: ServiceDep, actor: ReaderDep) -> EstimatesReport:
    """Combine your own estimates from each imputation by Rubin's rules. Nothing is stored."""
    async with _POOL_BODY.parse_request(request, service) as body:
        return EstimatesReport.model_validate(
            await service.validation_pool(TaskName.POOL, body.directory, body.options)
        )


@router.post(
    "/regressions", status_code=202, responses=BODY_ERRORS, openapi_extra=_REGRESSION_BODY.build_openapi_extra()
)
async def submit_regression(
    request: Request,
    response: Response,
    service: ServiceDep,
    actor: SubmitterDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Fit a Bayesian regression with missing values. Follow it and fetch its files under /v1/jobs."""
    async with _REGRESSION_BODY.parse_request(request, service) as body:
        return await validate_and_enqueue_job(service, actor, TaskName.REGRESS, body, idempotency_key, response)
