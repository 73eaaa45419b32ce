"""Response schemas other than the job's, shared by the service and the client."""

from datetime import datetime

from pydantic import BaseModel, Field

from editrules.rules.errors import Problem

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}"


class ProblemDetails(BaseModel):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    problems: list[Problem] = Field([], description="Errors in the rules, each with its location.")


class Page[Item](BaseModel):
    items: list[Item]
    next: int | None = Field(None, description="Pass this as `before` to get the next page. Null on the last page.")


class RuleSetVersion(BaseModel):
    name: str
    version: int
    file_name: str
    sha256: str
    key_id: str
    created: datetime


class AuditEntry(BaseModel):
    time: datetime
    key_id: str
    action: str
    subject: str


class Health(BaseModel):
    status: str = "ok"
    version: str


class Readiness(BaseModel):
    database: bool
    storage: bool
    queue: bool = Field(description="Jobs are accepted without it, and wait.")
