"""Browsing a result's records, deciding on them, and running again with the decisions."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query, Response
from fastapi.responses import StreamingResponse
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter

from app.api.dependencies import PaginationDep, ReaderDep, ReviewerDep, ServiceDep, SubmitterDep
from app.api.job_submission import IdempotencyKey, enqueue_job
from app.api.problems import build_error_responses
from app.api.resource_access import get_successful_edit_job, write_audit_entry
from app.api.review.schemas import Choices, Overview, Record, Rows, Versioned
from app.api.review.service import ReviewService, open_result_index
from app.schemas import Page
from workers.review import decision_table, queries
from workers.review.decisions import Revision
from workers.review.revision_store import HISTORY_FILE, RevisionStore
from workers.schemas import Job
from workers.store import jobs
from workers.task_names import TaskName

# The report has inline styles and no script. The sandbox denies it this origin's cookies and storage.
REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"

router = APIRouter(prefix="/v1/jobs/{id}", tags=["review"], responses=build_error_responses(404, 409))

RecordNumber = Annotated[int, Path(ge=1, description="The record's position in the batch, from 1.")]
RevisionKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeat of a saved request returns the record, and not 409."),
]
_CSV_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"description": "The decisions.", "content": {"text/csv": {}}}}
# Browsing is audited once in ten minutes, since an entry for each request would flood the log.
_BROWSE_AUDIT_RATE = RateLimitItemPerMinute(1, 10)
_browse_audit_limiter = FixedWindowRateLimiter(MemoryStorage())


SuccessfulEditJobDep = Annotated[Job, Depends(get_successful_edit_job)]


def _open_revision_store(job: SuccessfulEditJobDep, service: ServiceDep, actor: ReaderDep) -> RevisionStore:
    if _browse_audit_limiter.hit(_BROWSE_AUDIT_RATE, actor.key_id, job.id):
        write_audit_entry(service, actor, "browse", f"jobs/{job.id}")
    try:
        return RevisionStore(service.context, job)
    except LookupError:
        raise HTTPException(404, "There is no such job.") from None


RevisionStoreDep = Annotated[RevisionStore, Depends(_open_revision_store)]


async def _create_review_service(
    job: SuccessfulEditJobDep, revision_store: RevisionStoreDep, service: ServiceDep, actor: ReaderDep
) -> ReviewService:
    return ReviewService(service, actor, job, await open_result_index(service, actor, job), revision_store)


ReviewServiceDep = Annotated[ReviewService, Depends(_create_review_service)]


@router.get("/review")
async def get_review(
    review: ReviewServiceDep,
    target: Annotated[float, Query(ge=0, le=1, description="The error that may remain.")] = 0.001,
) -> Overview:
    """The columns, how far review has come, and the error expected to remain in the totals."""
    return await review.get_overview(target)


@router.post("/search", responses=build_error_responses(400, 413, 415))
async def search_records(query: queries.Query, review: ReviewServiceDep) -> Rows:
    """A page of records, sorted and filtered. It is a POST to keep ids and values out of URLs, and stores nothing."""
    return await review.search_records(query)


@router.get("/records/{record}")
async def get_record(record: RecordNumber, review: ReviewServiceDep) -> Record:
    """A record's reported and proposed values, its failed rules, the competing explanations, and its history."""
    return await review.get_record(record)


@router.post("/records/{record}/decisions", name="decide", responses=build_error_responses(400, 413, 415))
async def decide_cells(
    actor: ReviewerDep,
    record: RecordNumber,
    choices: Choices,
    review: ReviewServiceDep,
    idempotency_key: RevisionKey = None,
) -> Record:
    """Decide some cells, all or none. Values that no record can have while it passes the rules get 422."""
    return await review.apply_choices(record, choices, idempotency_key)


@router.post("/records/{record}/undo", name="undo", responses=build_error_responses(400, 413, 415))
async def undo_revision(
    actor: ReviewerDep,
    record: RecordNumber,
    request: Versioned,
    review: ReviewServiceDep,
    idempotency_key: RevisionKey = None,
) -> Record:
    """Revert the record's latest revision that has not been undone. The history keeps both."""
    return await review.undo_revision(record, request, idempotency_key)


@router.get("/decisions")
def list_decisions(revision_store: RevisionStoreDep, pagination: PaginationDep) -> Page[Revision]:
    """Every revision of every record, newest first, with those of earlier runs."""
    rows = revision_store.list_revision_rows(pagination.before, pagination.rows_to_fetch)
    return pagination.build_page(
        rows, lambda row: Revision.model_validate(revision_store.decrypt_revision(row).model_dump())
    )


@router.get("/decisions.csv", response_class=Response, responses=_CSV_RESPONSE)
async def download_decisions(
    job: SuccessfulEditJobDep, revision_store: RevisionStoreDep, service: ServiceDep, actor: ReaderDep
) -> Response:
    """The current decisions, a row for each cell, with the record's comments."""

    def build_rows() -> list[list[str | None]]:
        write_audit_entry(service, actor, "download", f"jobs/{job.id}/decisions.csv")
        return list(decision_table.iterate_decision_rows(revision_store.list_revisions()))

    table = {"columns": decision_table.COLUMNS, "rows": await to_thread.run_sync(build_rows)}
    with service.context.scratch.create_directory() as directory:
        await service.review_pool(TaskName.WRITE_DECISIONS, directory, table)
        content = await to_thread.run_sync((directory / "decisions.csv").read_bytes)
    return Response(content, 200, {"Content-Disposition": 'attachment; filename="decisions.csv"'}, "text/csv")


@router.post("/reruns", status_code=202, responses=build_error_responses(507))
async def run_again(
    actor: SubmitterDep,
    job: SuccessfulEditJobDep,
    revision_store: RevisionStoreDep,
    response: Response,
    service: ServiceDep,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """A new job with the same inputs and options, and the decided cells locked. This job stays as it is."""
    history = await to_thread.run_sync(revision_store.export_history)
    if not any(revision.fields for revision in history.revisions):
        raise HTTPException(409, "Nothing has been decided, so a new run would give the same result.")
    index = await open_result_index(service, actor, job)
    with service.context.scratch.create_directory() as directory:
        inputs = directory / "inputs"
        await to_thread.run_sync(service.context.storage.download_directory, jobs.get_inputs_prefix(job.id), inputs)
        await to_thread.run_sync(lambda: (inputs / HISTORY_FILE).write_text(history.model_dump_json(), "utf-8"))
        await service.review_pool(
            TaskName.WRITE_RERUN_CELLS, index.directory, {"inputs": str(inputs), "id": index.layout.id}
        )
        submission = jobs.Submission(
            TaskName.EDIT,
            inputs,
            job.options,
            job.rule_set,
            idempotency_key,
            job.rule_set,
            job.model,
            job.title,
            job.file_name,
        )
        rerun_job = await enqueue_job(service, actor, submission, response)
    await to_thread.run_sync(RevisionStore, service.context, rerun_job)  # Links the rerun to this job.
    return rerun_job


@router.get("/report", include_in_schema=False)
def show_report(job: SuccessfulEditJobDep, service: ServiceDep, actor: ReaderDep) -> Response:
    """For the web page: `report.html`, to be read rather than saved."""
    if "report.html" not in (file.name for file in job.results):
        raise HTTPException(404, "This result has no report.")
    write_audit_entry(service, actor, "download", f"jobs/{job.id}/results/report.html")
    chunks = service.context.storage.read_file(jobs.get_results_prefix(job.id, job.attempt), "report.html")
    return StreamingResponse(chunks, 200, {"Content-Security-Policy": REPORT_POLICY}, "text/html")
