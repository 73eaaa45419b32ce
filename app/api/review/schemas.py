"""Request and response schemas of review. Values are strings at full precision; a missing value is null."""

from typing import Literal

from pydantic import BaseModel, Field

from workers.review.decisions import Decision, Revision
from workers.review.queries import Progress, StrictModel, Text
from workers.review.result_index import EditStatus, Layout, Rule


class Overview(BaseModel):
    layout: Layout
    progress: Progress | None = Field(description="Null after minimum change, which does not estimate the error left.")
    reviewed: int = Field(description="Records whose every field is decided.")
    revised: int = Field(description="Records whose decisions differ from those that the run had.")
    earlier_job_id: str | None = Field(description="The run that this one took its decisions from.")
    later_job_ids: list[str] = Field(
        description="Runs made from this one. Decisions made here since do not reach them."
    )


class RecordHeader(BaseModel):
    record: int = Field(description="Its position in the batch, from 1.")
    id: str
    rank: int = Field(description="Its position in the review list, from 1.")
    position: float = Field(
        description="The cursor for `after_rank`. It equals `rank`, unless decisions have moved the record up the list."
    )
    score: float = Field(description="Its expected error, given the decisions. After minimum change, a priority.")
    status: EditStatus = Field(description="As the run left it.")
    reviewed: bool
    suspect: str | None = Field(description="The field that contributes most to the score.")
    reason: str | None


class Row(RecordHeader):
    """Lists are in the order of the layout's columns. Probabilities are those of the run."""

    probability: float | None
    reported: list[str | None]
    values: list[str | None] = Field(description="Decided, or else proposed.")
    probabilities: list[float | None]
    decided: list[str]


class Rows(BaseModel):
    total: int = Field(description="How many records match.")
    items: list[Row]


class Cell(BaseModel):
    field: str
    reported: str | None
    proposed: str | None = Field(
        description="With the other fields' it passes every rule, if the record is `resolved`."
    )
    changed: bool = Field(description="Whether that differs from the reported value.")
    probability: float | None = Field(description="That the reported value is wrong. Null if blank or decided.")
    likely: str | None = Field(description="The most probable alternative to a suspect value that is unchanged.")
    reason: str | None
    lower: str | None
    upper: str | None
    previous: str | None = Field(description="Last period's value.")
    held: bool = Field(description="Trusted or locked, so that only a clerk can change it.")
    decision: Decision | None


class Explanation(BaseModel):
    probability: float
    values: dict[str, str] = Field(description="The fields that would be wrong, each with a likely true value.")
    proposed: bool = Field(False, description="Whether the proposal changes just these fields, to these values.")


class Group(BaseModel):
    id: str | None
    members: list[Row] = Field(description="With the record itself. Empty if the group is too large to be edited.")


class Record(RecordHeader):
    version: int = Field(description="Send it with the next decision.")
    resolved: bool = Field(description="Whether a record that passes the rules is known, given the decisions.")
    chains_disagree: bool
    cells: list[Cell]
    group: Group | None = Field(None, description="Null unless the job has the option `household`.")
    others: dict[str, str | None] = Field(description="The columns that are never edited.")
    failed_rules: list[Rule] = Field(
        description="Hard rules that the reported or the decided values failed in the run; soft ones that its edit did."
    )
    explanations: list[Explanation] | None = Field(description="Null if the result has no model that accepts it.")
    can_undo: bool
    undo_version: int | None = Field(description="The version of the revision in `history` that an undo would revert.")
    later_job_ids: list[str] = Field(description="Runs made from this job. New decisions here do not reach them.")
    history: list[Revision]


class Choice(StrictModel):
    field: Text
    action: Literal["accept", "keep", "set", "clear"] = Field(
        description="Use the proposed value, the reported value or `value`; or remove the field's decision."
    )
    value: Text | None = None


class Versioned(StrictModel):
    version: int = Field(ge=0, lt=2**31, description="The record's version when you read it. Any other gets 409.")
    comment: str = Field("", max_length=2000)


class Choices(Versioned):
    cells: list[Choice] = Field([], max_length=500)
    approve: bool = Field(False, description="Then accept the proposal for every field that is still undecided.")
