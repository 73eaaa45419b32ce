"""The public representations of jobs and models. The API serializes them and the client parses them."""

import hashlib
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field


class Status(StrEnum):
    ACCEPTED = "accepted"
    RUNNING = "running"
    SUCCESSFUL = "successful"
    FAILED = "failed"
    DISMISSED = "dismissed"


UNFINISHED_STATUSES = (Status.ACCEPTED, Status.RUNNING)


class Actor(NamedTuple):
    """The caller of an operation, as recorded in the audit log."""

    organisation: str
    key_id: str


class StoredFile(BaseModel):
    name: str
    size: int = Field(description="In bytes.")
    sha256: str


class Failure(BaseModel):
    cause: Literal["input", "time-limit", "memory-limit", "crashes", "outages"]
    detail: str


class Job(BaseModel):
    id: str
    kind: str
    title: str | None = Field(None, description="As submitted. A rerun inherits the title of its earlier job.")
    file_name: str | None = Field(None, description="The name of the data file, if it was sent with one.")
    status: Status
    stage: str | None = Field(description="The current stage of a running job.")
    progress: float = Field(description="From 0 to 1.")
    attempt: int = Field(description="The number of times that a worker has claimed the job.")
    created: datetime
    started: datetime | None
    finished: datetime | None
    options: dict[str, Any] = Field(description="As submitted, with the seed.")
    rule_set: str | None = Field(description="NAME@VERSION, if the rules came from a stored rule set.")
    inputs: list[StoredFile]
    results: list[StoredFile]
    error: Failure | None
    unresolved: int | None = Field(None, description="The number of records that could not be made to pass the rules.")
    model: str | None = Field(None, description="The id of the stored model that the job uses, or has fitted.")
    version: str | None = Field(None, description="The version of editrules that made the result.")


class ModelRule(BaseModel):
    name: str
    rule: str
    soft: bool


class StoredModel(BaseModel):
    id: str
    created: datetime
    key_id: str
    job: str | None = Field(description="The job that fitted the model, or null if it was uploaded.")
    file: StoredFile
    format_version: int
    version: str = Field(description="The version of editrules that fitted it.")
    records: int = Field(description="The number of records that it was fitted on.")
    fields: list[str]
    predictors: list[str]
    rules: list[ModelRule]
    options: dict[str, Any] = Field(description="The options stored with the model.")


def list_files(directory: Path) -> list[dict[str, Any]]:
    """Return a serialized `StoredFile` for each file in `directory`, sorted by name."""
    files = []
    for path in sorted(directory.iterdir()):
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        files.append(StoredFile(name=path.name, size=path.stat().st_size, sha256=digest).model_dump())
    return files
