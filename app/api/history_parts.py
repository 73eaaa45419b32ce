"""The parts `previous` of a request: uploaded periods and the results of earlier jobs, oldest first."""

import re
from pathlib import Path

from anyio import to_thread

from app.api.bodies import ParsedRequestBody, PartKind
from app.api.dependencies import Service
from app.api.resource_access import find_job, write_audit_entry
from editrules.errors import InputError
from editrules.options import SIDE_TABLES
from editrules.tables.period_sources import MAX_PERIODS, ResultTables
from workers.history_inputs import get_period_paths
from workers.schemas import Actor, Job, Status
from workers.store import jobs
from workers.store.storage import copy_file
from workers.task_names import TaskName

HISTORY_PARTS = {
    "previous": (
        PartKind.PERIOD,
        f"{SIDE_TABLES['previous']} A table, or the ids of successful edits with commas between them. "
        "In multipart, repeat the part for each period.",
    ),
    "previous_probabilities": (PartKind.PERIOD, "The error probabilities of the result in the `previous` before it."),
}
_JOB_IDS = re.compile(rb"\s*[0-9a-f]{32}(\s*,\s*[0-9a-f]{32})*\s*")  # one line, so it is no table with records
_MAX_JOB_IDS_BYTES = 64 * MAX_PERIODS


async def find_earlier_job(service: Service, actor: Actor, job_id: str) -> Job:
    """Return the successful edit that `previous` names."""
    job = await find_job(service, actor, job_id)
    if not job or job.kind != TaskName.EDIT or job.status != Status.SUCCESSFUL:
        raise InputError("previous: there is no successful edit with that id. Use an id listed by /v1/jobs.")
    return job


def _read_job_ids(path: Path) -> list[str]:
    with path.open("rb") as file:
        text = file.read(_MAX_JOB_IDS_BYTES)
    return text.decode().replace(",", " ").split() if _JOB_IDS.fullmatch(text) else []


def _store_periods(service: Service, actor: Actor, periods: list[Job | list[Path]], inputs_directory: Path) -> None:
    """Copy each job's tables, so that the new job does not depend on it, and audit that access."""
    for lag, period in enumerate(reversed(periods), 1):
        targets = get_period_paths(inputs_directory, lag)
        if isinstance(period, list):
            for path, target in zip(period, targets, strict=False):
                path.rename(target)
            continue
        write_audit_entry(service, actor, "use as history", f"jobs/{period.id}")
        prefix = jobs.get_results_prefix(period.id, period.attempt)
        for table_name, target in zip(ResultTables._fields, targets, strict=True):
            (file_name,) = (file.name for file in period.results if file.name.startswith(f"{table_name}."))
            copy_file(service.context.storage, prefix, file_name, target)


async def resolve_periods(service: Service, actor: Actor, body: ParsedRequestBody) -> None:
    """Put the periods that `body` holds or names among its inputs."""
    periods: list[Job | list[Path]] = []
    for name, path in body.period_parts:
        if name == "previous":
            job_ids = await to_thread.run_sync(_read_job_ids, path)
            periods += [await find_earlier_job(service, actor, job_id) for job_id in job_ids] if job_ids else [[path]]
        elif periods and isinstance(periods[-1], list) and len(periods[-1]) == 1:
            periods[-1].append(path)
        else:
            raise InputError("The part 'previous_probabilities' must follow the 'previous' table that it belongs to.")
        if len(periods) > MAX_PERIODS:
            raise InputError(f"previous: there are more than the limit of {MAX_PERIODS} periods.")
    if periods:
        await to_thread.run_sync(_store_periods, service, actor, periods, body.inputs_directory)
