"""A typed client for the HTTP service."""

import hashlib
import ssl
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
import httpx_sse
import tenacity
from pydantic import BaseModel, ValidationError

from app.schemas import Health, Page, ProblemDetails, RuleSetVersion
from editrules.inference.options import EstimateOptions, PoolOptions, RegressOptions
from editrules.inference.schemas import EstimatesReport
from editrules.options import Options
from editrules.rules.analysis.report import Report
from editrules.scoring.schemas import Record, ScoreOptions, Scores
from editrules.tables.output_directory import list_result_files, replace_result_directory
from workers.schemas import UNFINISHED_STATUSES, Job, Status, StoredFile, StoredModel

# A path is a file to send; text and bytes are the content itself.
Source = Path | str | bytes

_RETRYABLE_STATUSES = (429, 502, 503, 504, 507)
_BACKOFF = tenacity.wait_exponential(multiplier=0.1, max=2)


class ServiceError(Exception):
    """The service rejected a request. `problem` has the details, and `retry_after` the requested delay in seconds."""

    def __init__(self, problem: ProblemDetails, retry_after: float = 0) -> None:
        super().__init__(problem.detail)
        self.problem = problem
        self.retry_after = retry_after


class Client:
    """A client whose requests are idempotent, and are retried while the service is unavailable.

    Parameters
    ----------
    url : str
        The base URL of the service.
    key : str
        The API key.
    retry_timeout : float
        How long to retry a request, in seconds. 0 disables retries.
    ca_file : Path, optional
        The PEM certificates to trust instead of the system's.
    """

    def __init__(self, url: str, key: str, *, retry_timeout: float = 120, ca_file: Path | None = None) -> None:
        self._retry_timeout = retry_timeout
        self._http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"},
            timeout=httpx.Timeout(300, connect=10),
            verify=ssl.create_default_context(cafile=ca_file),
            trust_env=False,  # A proxy named in the environment would be sent the data.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def health(self) -> Health:
        """Return the service's status and version."""
        return Health.model_validate(self._send_request("GET", "/healthz").json())

    def submit(
        self,
        data: Source,
        rules: Source | None = None,
        *,
        rule_set: str | None = None,
        model: str | None = None,
        options: Options | None = None,
        side_tables: Mapping[str, Source | Sequence[Source]] | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Start an edit job, and return it without waiting.

        Parameters
        ----------
        data : Path, str or bytes
            The batch: a file, or its content.
        rules : Path, str or bytes, optional
            The edit rules. Without rules, missing values are only imputed.
        rule_set : str, optional
            A stored rule set to use instead of `rules`, as NAME or NAME@VERSION.
        model : str, optional
            The id of a stored model to use instead of fitting one.
        options : Options, optional
            The options of `editrules.edit`.
        side_tables : mapping, optional
            Auxiliary tables by part name, such as `previous` and `cells`. `previous` may be a list, oldest first, of
            tables, result directories and ids of earlier jobs.
        idempotency_key : str, optional
            A repeated request with this key returns the first job. Default: a random key.
        """
        parts = {"data": data, "rules": rules, "rule_set": rule_set, "model": model, **(side_tables or {})}
        return Job.model_validate(
            self._send_multipart("POST", "/v1/jobs", parts, options, _build_idempotency_headers(idempotency_key))
        )

    def fit(
        self,
        data: Source,
        rules: Source | None = None,
        *,
        rule_set: str | None = None,
        options: Options | None = None,
        side_tables: Mapping[str, Source | Sequence[Source]] | None = None,
        idempotency_key: str | None = None,
    ) -> Job:
        """Start a job that stores a fitted model under the job's id. The parameters are those of `submit`."""
        parts = {"data": data, "rules": rules, "rule_set": rule_set, **(side_tables or {})}
        return Job.model_validate(
            self._send_multipart("POST", "/v1/models", parts, options, _build_idempotency_headers(idempotency_key))
        )

    def keep_model(self, job_id: str) -> StoredModel:
        """Store the model of the successful edit `job_id`."""
        return StoredModel.model_validate(
            self._send_multipart("POST", "/v1/models", {"job": job_id}, None, _build_idempotency_headers())
        )

    def upload_model(self, file: Path | bytes) -> StoredModel:
        """Store a model file, given as a path or as its content."""
        return StoredModel.model_validate(
            self._send_multipart("POST", "/v1/models", {"file": file}, None, _build_idempotency_headers())
        )

    def model(self, model_id: str) -> StoredModel:
        """Return the metadata of the stored model `model_id`."""
        return StoredModel.model_validate(self._send_request("GET", _build_model_path(model_id)).json())

    def models(self) -> Iterator[StoredModel]:
        """Iterate over the organisation's models, newest first."""
        return map(StoredModel.model_validate, self._iterate_pages("/v1/models", {}))

    def download_model(self, model_id: str, target: Path) -> None:
        """Write the file of model `model_id` to `target`, after verifying its SHA-256."""
        self._download_file(f"{_build_model_path(model_id)}/file", self.model(model_id).file, target)

    def delete_model(self, model_id: str) -> None:
        """Delete the stored model `model_id`. Jobs keep their own copies."""
        self._send_request("DELETE", _build_model_path(model_id))

    def score(
        self,
        model_id: str,
        records: Sequence[Record],
        locked: Sequence[str] | Sequence[Sequence[str]] = (),
        *,
        previous: Sequence[Record | None] | None = None,
        options: ScoreOptions | None = None,
    ) -> Scores:
        """Score records with a stored model.

        Parameters
        ----------
        model_id : str
            The id of the model.
        records : sequence of mappings
            The reported values, by field.
        locked : sequence
            The fields known to be correct: one list for all records, or one list for each.
        previous : sequence of mappings, optional
            Each record's values in the previous period.
        options : ScoreOptions, optional
            The options of `Model.score`.
        """
        option_values = options.model_dump(exclude_unset=True) if options else {}
        body = {"records": records, "locked": locked, "previous": previous, "options": option_values}
        return Scores.model_validate_json(
            self._send_request("POST", f"{_build_model_path(model_id)}/score", json=body).content
        )

    def regress(self, data: Source, options: RegressOptions, *, idempotency_key: str | None = None) -> Job:
        """Start a job that fits the regression `options.formula` to `data`."""
        headers = _build_idempotency_headers(idempotency_key)
        return Job.model_validate(self._send_multipart("POST", "/v1/regressions", {"data": data}, options, headers))

    def estimate(self, job_id: str, options: EstimateOptions, previous: str | None = None) -> EstimatesReport:
        """Compute the estimates in `options` from the edit `job_id`, and their change since the edit `previous`."""
        body = options.model_dump(mode="json", exclude_unset=True)
        query = {} if previous is None else {"previous": previous}
        return EstimatesReport.model_validate(
            self._send_request("POST", f"{_build_job_path(job_id)}/estimates", json=body, params=query).json()
        )

    def pool(self, estimates: Source, options: PoolOptions | None = None) -> EstimatesReport:
        """Combine `estimates`, a table with a row for each imputation, by Rubin's rules."""
        return EstimatesReport.model_validate(self._send_multipart("POST", "/v1/pool", {"data": estimates}, options))

    def job(self, job_id: str) -> Job:
        """Return the current state of job `job_id`."""
        return Job.model_validate(self._send_request("GET", _build_job_path(job_id)).json())

    def jobs(self, status: Status | None = None) -> Iterator[Job]:
        """Iterate over the organisation's jobs, newest first, optionally only those with `status`."""
        return map(Job.model_validate, self._iterate_pages("/v1/jobs", {"status": status} if status else {}))

    def wait(self, job_id: str, progress: Callable[[str, float], None] | None = None) -> Job:
        """Return job `job_id` once it has finished, calling `progress(stage, fraction)` at each change."""

        def follow_events() -> Job | None:
            job = None
            try:
                with self._open_stream("GET", f"{_build_job_path(job_id)}/events") as response:
                    for event in httpx_sse.EventSource(response).iter_sse():
                        job = Job.model_validate_json(event.data)
                        if progress and job.status in UNFINISHED_STATUSES:
                            progress(job.stage or "waiting", job.progress)
            except httpx.TransportError:
                if job is None:  # After an event, reconnect with a new retry timeout.
                    raise
            return job

        while (job := self._call_with_retry(follow_events)) is None or job.status in UNFINISHED_STATUSES:
            time.sleep(0.2)
        return job

    def download(self, job: Job, output_directory: Path) -> None:
        """Replace the result in `output_directory` with that of `job`, after verifying each file's SHA-256."""
        with replace_result_directory(output_directory) as staging:
            for file in job.results:
                self._download_file(
                    f"{_build_job_path(job.id)}/results/{quote(file.name)}", file, staging / Path(file.name).name
                )

    def cancel(self, job_id: str) -> Job:
        """Stop job `job_id`. Its inputs remain until it is deleted."""
        return Job.model_validate(self._send_request("POST", f"{_build_job_path(job_id)}/cancel").json())

    def retry(self, job_id: str) -> Job:
        """Queue the failed job `job_id` again, with the same inputs and options."""
        return Job.model_validate(self._send_request("POST", f"{_build_job_path(job_id)}/retry").json())

    def delete(self, job_id: str) -> None:
        """Delete job `job_id` with its inputs and results."""
        self._send_request("DELETE", _build_job_path(job_id))

    def validate(self, rules: Source, data: Source | None = None, *, options: Options | None = None) -> Report:
        """Analyse `rules` and, given `data`, count the records that fail them."""
        return Report.model_validate(
            self._send_multipart("POST", "/v1/rules/validate", {"rules": rules, "data": data}, options)
        )

    def save_rule_set(self, name: str, rules: Source, *, options: Options | None = None) -> RuleSetVersion:
        """Store `rules` as the next version of the rule set `name`. `options` affect only validation."""
        path = f"/v1/rule-sets/{quote(name, safe='')}"
        return RuleSetVersion.model_validate(self._send_multipart("PUT", path, {"rules": rules}, options))

    def _iterate_pages(self, path: str, query: dict[str, str | int]) -> Iterator[Any]:
        while True:
            page = Page[Any].model_validate(self._send_request("GET", path, params=query).json())
            yield from page.items
            if page.next is None:
                return
            query["before"] = page.next

    def _send_multipart(
        self,
        method: str,
        path: str,
        parts: Mapping[str, Source | Sequence[Source] | None],
        options: BaseModel | None,
        headers: dict[str, str] | None = None,
    ) -> Any:
        with ExitStack() as stack:
            files = [
                (name, (part.name, stack.enter_context(part.open("rb"))) if isinstance(part, Path) else (name, part))
                for name, part in _iterate_parts(parts)
            ]
            fields = {"options": options.model_dump_json(exclude_unset=True)} if options else {}
            return self._send_request(method, path, files=files, data=fields, headers=headers).json()

    def _download_file(self, path: str, file: StoredFile, target: Path) -> None:
        partial = target.with_name(f".{target.name}.partial")

        def fetch_file() -> None:
            digest = hashlib.sha256()
            with self._open_stream("GET", path) as response, partial.open("wb") as output:
                for chunk in response.iter_bytes():
                    digest.update(chunk)
                    output.write(chunk)
            if digest.hexdigest() != file.sha256:
                raise OSError(f"{file.name} differs from the file that the service lists.")
            partial.replace(target)

        try:
            self._call_with_retry(fetch_file)
        finally:
            partial.unlink(missing_ok=True)

    def _send_request(self, method: str, path: str, **request: Any) -> httpx.Response:
        def send_once() -> httpx.Response:
            with self._open_stream(method, path, **request) as response:
                response.read()
                return response

        return self._call_with_retry(send_once)

    @contextmanager
    def _open_stream(self, method: str, path: str, **request: Any) -> Iterator[httpx.Response]:
        with self._http.stream(method, path, **request) as response:
            if not response.is_success:
                raise _build_service_error(response)
            yield response

    def _call_with_retry[Value](self, action: Callable[[], Value]) -> Value:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            wait=_compute_retry_delay,
            stop=tenacity.stop_before_delay(self._retry_timeout),
            reraise=True,
        )
        return retrying(action)


def _iterate_parts(parts: Mapping[str, Source | Sequence[Source] | None]) -> Iterator[tuple[str, Source]]:
    """Yield each part's name and content. A result directory gives its edited table and its error probabilities."""
    for name, value in parts.items():
        for part in [value] if isinstance(value, Path | str | bytes) else value or ():
            if isinstance(part, Path) and (result_files := list_result_files(part)):
                yield from ((name, part / result_files[0]), (f"{name}_probabilities", part / result_files[1]))
            else:
                yield name, part


def _build_job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


def _build_model_path(model_id: str) -> str:
    return f"/v1/models/{quote(model_id, safe='')}"


def _build_idempotency_headers(idempotency_key: str | None = None) -> dict[str, str]:
    return {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}


def _is_retryable(error: BaseException) -> bool:
    if isinstance(error, ServiceError):
        return error.problem.status in _RETRYABLE_STATUSES
    if isinstance(error, httpx.UnsupportedProtocol | httpx.LocalProtocolError | httpx_sse.SSEError):
        return False
    return isinstance(error, httpx.TransportError) and "CERTIFICATE_VERIFY_FAILED" not in str(error)


def _compute_retry_delay(state: tenacity.RetryCallState) -> float:
    """Return the exponential backoff in seconds, or the response's `Retry-After` if that is longer."""
    error = state.outcome.exception() if state.outcome else None
    return max(_BACKOFF(state), error.retry_after if isinstance(error, ServiceError) else 0)


def _build_service_error(response: httpx.Response) -> ServiceError:
    try:
        problem = ProblemDetails.model_validate_json(response.read())
    except ValidationError:  # Not a problem document, such as a proxy's error page.
        detail = f"The server answered {response.status_code} {response.reason_phrase}."
        problem = ProblemDetails(title=response.reason_phrase, status=response.status_code, detail=detail)
    retry_after = response.headers.get("retry-after", "")
    return ServiceError(problem, float(retry_after) if retry_after.isdigit() else 0)
