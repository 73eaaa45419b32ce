"""Temporary uploads for the web page, which sends a file once and checks rules against it repeatedly."""

import json
import threading
from pathlib import Path
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, HTTPException, Request
from pydantic import BaseModel

from app.api.bodies import OPTIONS_PART, RULES_PART, PartKind, RequestBodySpec
from app.api.dependencies import Service, ServiceDep, SubmitterDep
from editrules.errors import InputError
from editrules.rules.analysis.report import Report
from editrules.tables.options import TableOptions
from workers.schemas import Actor
from workers.store import uploads
from workers.task_names import TaskName

router = APIRouter(prefix="/v1/uploads", include_in_schema=False)

_UPLOAD_BODY = RequestBodySpec({"data": (PartKind.TABLE, "The batch.")}, ("data",), {})
_CHECK_BODY = RequestBodySpec({"rules": RULES_PART, "options": OPTIONS_PART}, (), {})
_SHAPE_FILE = "shape.json"


class Upload(BaseModel):
    id: str


class UploadCheckResult(BaseModel):
    records: int
    columns: list[str]
    notes: list[str]
    report: Report | None = None
    data_error: str | None = None  # Why the file cannot be used with these options.


@router.post("", status_code=201)
async def create_upload(request: Request, service: ServiceDep, actor: SubmitterDep) -> Upload:
    async with _UPLOAD_BODY.parse_request(request, service) as body:
        return Upload(id=await to_thread.run_sync(uploads.store_upload, service.context, actor, body.inputs_directory))


@router.post("/{upload_id}/check")
async def check_upload(
    upload_id: str, request: Request, service: ServiceDep, actor: SubmitterDep, whole: bool = False
) -> UploadCheckResult:
    """Return the file's shape and the rule report. A large file is sampled unless `whole` is set."""
    prefix = await _get_upload_prefix_or_404(service, actor, upload_id)
    async with _CHECK_BODY.parse_request(request, service) as body:
        table_options = {name: value for name, value in body.options.items() if name in TableOptions.model_fields}
        original, sample = await _cache_upload(service, prefix, table_options)
        result = UploadCheckResult.model_validate_json((sample / _SHAPE_FILE).read_bytes())
        if body.rules_path and not result.data_error:
            needs_all_records = whole or body.options.get("household")  # a sample would split the groups
            source = {"data": str(original)} if needs_all_records else {"sample": str(sample)}
            try:
                report = await service.validation_pool(TaskName.CHECK_UPLOAD, body.directory, body.options | source)
                result.report = Report.model_validate(report)
            except InputError as error:  # Errors in the rules are part of the report.
                result.data_error = str(error)
    return result


@router.delete("/{upload_id}", status_code=204)
def delete_upload(upload_id: str, service: ServiceDep, actor: SubmitterDep) -> None:
    uploads.delete_upload(service.context, uploads.get_upload_prefix(actor, upload_id))


async def _get_upload_prefix_or_404(service: Service, actor: Actor, upload_id: str) -> str:
    prefix = uploads.get_upload_prefix(actor, upload_id)
    if not await service.batched_reader(uploads.upload_exists, prefix):
        raise HTTPException(404, "There is no such upload. Uploads expire after an hour.")
    return prefix


async def _cache_upload(service: Service, prefix: str, table_options: dict[str, Any]) -> tuple[Path, Path]:
    """Return the local path of the upload, and the directory of its sample as read with `table_options`."""

    def upload_exists() -> bool:
        return uploads.upload_exists(service.database, prefix)

    def fetch_upload(directory: Path, cancel_event: threading.Event) -> None:
        service.context.storage.download_directory(prefix, directory / "inputs")

    def build_sample(directory: Path, cancel_event: threading.Event) -> None:
        shape = service.review_pool.run_task_sync(
            TaskName.SAMPLE_UPLOAD, directory, table_options | {"data": str(original)}, cancel_event
        )
        (directory / _SHAPE_FILE).write_text(json.dumps(shape))

    original = await service.directory_cache.get_directory(prefix, fetch_upload, upload_exists) / "inputs" / "data"
    return original, await service.directory_cache.get_directory(
        (prefix, json.dumps(table_options, sort_keys=True)), build_sample, upload_exists
    )
