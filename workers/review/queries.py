"""Queries on a result index. They compare the values of the run's edited file."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from workers.review.result_index import EditStatus

Text = Annotated[str, Field(max_length=1000)]


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Condition(StrictModel):
    column: Text
    test: Literal["is", "contains", "at-least", "at-most"] = Field(
        description="`is` compares numbers in a numeric edited field, and otherwise text in any letter case. "
        "Given a number, `at-least` and `at-most` compare the number that each cell starts with."
    )
    value: Text


class Query(StrictModel):
    sort: Literal["rank", "record", "id", "probability", "value"] = Field(
        "rank", description="`rank` is the order of the review list."
    )
    sort_column: Text | None = Field(None, description="Required for `value`. For `probability`, selects a field.")
    descending: bool = False
    id: Text = Field(
        "", description="A case-insensitive substring of the id. Without `after_rank`, an exact match is first."
    )
    status: EditStatus | None = None
    unit_nonresponse: bool | None = Field(None, description="As in the review list of a job with earlier periods.")
    reviewed: bool | None = None
    rule: Text | None = Field(None, description="Only records that failed this rule.")
    least_probability: float = Field(
        0, ge=0, le=1, description="The minimum probability of any error, or of one in `field`."
    )
    field: Text | None = None
    where: list[Condition] = Field([], max_length=20)
    after_rank: float = Field(0, ge=0, lt=2**31, description="Only records with a greater `position`.")
    offset: int = Field(0, ge=0, lt=2**31)
    limit: int = Field(50, ge=1, le=200)


class Step(BaseModel):
    records: int
    remaining: float


class Progress(BaseModel):
    """Each error is a fraction of a field's weighted total, averaged over the fields."""

    at_start: float = Field(description="The expected error remaining after the run.")
    remaining: float = Field(description="The expected error remaining now.")
    to_target: int = Field(description="The number of further records, in rank order, needed to reach the target.")
    outlook: list[Step] = Field(description="The error that would remain after each number of further records.")
