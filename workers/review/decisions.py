"""Clerks' decisions. A record's decisions change only through a new revision, and revisions are immutable."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field


class Change(BaseModel):
    """A value that is proposed to replace the reported value."""

    value: str
    reason: str | None = None
    lower: str | None = None
    upper: str | None = None


Proposal = dict[str, Change]
GroupProposal = dict[int, Proposal]  # by record number
Action = Literal["decide", "approve", "comment", "undo"]


class Attribution(BaseModel):
    by: str = Field(description="The name on the key.")
    key_id: str
    time: datetime
    comment: str


class Decision(Attribution):
    action: Literal["accept", "keep", "set"]
    value: str
    reported: str | None


class Revision(Attribution):
    record: int = Field(description="The record's position in the batch, from 1.")
    id: str
    version: int
    action: Action
    fields: list[str] = Field(description="The fields whose decision it added, changed or removed.")
    decided: dict[str, Decision] = Field(description="All decisions that apply after this revision.")
    reviewed: bool = Field(description="Whether every field is decided.")


class StoredRevision(Revision):
    """A revision with its internal state. The field names are keys of stored JSON."""

    undo_to: int | None  # the version whose decisions an undo restores
    proposal: Proposal | None = None  # stored, so that a clerk accepts exactly the values displayed
    group_proposal: GroupProposal | None = None  # of every member, if the record is in a group
    score: float | None = None
    idempotency_key: str | None = None  # of the request, which may be repeated after a lost response


class RevisionHistory(BaseModel):
    """The revisions that a rerun inherits. The field names are keys of the stored file `decisions.json`."""

    earlier_job_id: str
    revisions: list[StoredRevision]
