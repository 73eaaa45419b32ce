"""Access to the jobs, models and files of the caller's organisation. Those of other organisations give 404."""

import mimetypes
from typing import Annotated, Any

from fastapi import HTTPException, Path, Response
from fastapi.responses import StreamingResponse

from app.api.dependencies import ReaderDep, Service, ServiceDep
from workers.schemas import Actor, Job, Status, StoredFile
from workers.store import audit, jobs, models
from workers.task_names import TaskName

JobId = Annotated[str, Path(alias="id")]
FILE_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"description": "The file.", "content": {"*/*": {}}}}


async def find_job(service: Service, actor: Actor, job_id: str) -> Job | None:
    return await service.batched_reader(jobs.find_job, actor.organisation, job_id) if job_id.isalnum() else None


async def find_model_file(service: Service, actor: Actor, model_id: str) -> tuple[str, StoredFile] | None:
    return (
        await service.batched_reader(models.find_model_file, actor.organisation, model_id)
        if model_id.isalnum()
        else None
    )


async def get_job_or_404(service: Service, actor: Actor, job_id: str) -> Job:
    if job := await find_job(service, actor, job_id):
        return job
    raise HTTPException(404, "There is no such job.")


async def get_successful_edit_job(job_id: JobId, service: ServiceDep, actor: ReaderDep) -> Job:
    job = await get_job_or_404(service, actor, job_id)
    if job.kind != TaskName.EDIT or job.status != Status.SUCCESSFUL:
        raise HTTPException(
            409, f"This route requires a successful edit, but the job has kind '{job.kind}' and status '{job.status}'."
        )
    return job


def write_audit_entry(service: Service, actor: Actor, action: str, subject: str) -> None:
    """Record in the audit log that `actor` performed `action` on `subject`."""
    with service.database.begin_transaction() as connection:
        audit.write_entry(connection, actor, action, subject)


def stream_stored_file(
    service: Service, actor: Actor, prefix: str, file: StoredFile, subject: str, download_name: str | None = None
) -> Response:
    """Audit the download of `subject`, and stream `file` from the storage `prefix` as an attachment."""
    write_audit_entry(service, actor, "download", subject)
    headers = {
        "Content-Length": str(file.size),
        "Content-Disposition": f'attachment; filename="{download_name or file.name}"',
        "Content-Security-Policy": "sandbox",
        "ETag": f'"{file.sha256}"',
    }
    media_type = mimetypes.guess_type(file.name)[0] or "application/octet-stream"
    return StreamingResponse(service.context.storage.read_file(prefix, file.name), 200, headers, media_type)
