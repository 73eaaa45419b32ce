"""The request and response schemas of scoring, shared by the library, the command, the API and its client."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from editrules.options import PASSING_DESCRIPTION, PassingPolicy

MAX_SCORED_RECORDS = 100

Record = dict[str, str | bool | int | float | None]


class ScoreOptions(BaseModel):
    """As for a batch. `missing`, `decimal` and `trusted` are by default the model's."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    seed: int = Field(1, ge=0, lt=2**63, description="The same records and seed give the same answer.")
    effort: float = Field(1.0, ge=0.1, le=10, description="Scales the time spent, and so the precision.")
    passing: PassingPolicy = Field("auto", description=PASSING_DESCRIPTION)
    trusted: list[str] = Field([], description="Fields whose reported values are never changed.")
    missing: list[str] = Field([], description="Your own codes for a missing value: CODE, or COLUMN=CODE.")
    decimal: Literal["point", "comma"] | None = Field(None, description="The decimal mark of numbers given as text.")
    match_codes: bool = Field(
        True, description="Match codes to those in the rules by value label, letter case or lost zeros, as a run does."
    )


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    records: list[Record] = Field(
        min_length=1, max_length=MAX_SCORED_RECORDS, description="An absent field is a blank."
    )
    locked: list[str] | list[list[str]] = Field([], description="Fields known to be right: in all records, or in each.")
    previous: list[Record | list[Record | None] | None] | None = Field(
        None, description="For each record, last period's values, or a list of its earlier periods, oldest first."
    )
    options: ScoreOptions = ScoreOptions()


class FailedRule(BaseModel):
    name: str
    rule: str
    label: str
    soft: bool


class FieldScore(BaseModel):
    """Values are text, with every digit and a decimal point. Null is a blank."""

    reported: str | None
    edited: str | None = Field(description="Together, a record's edited values pass every hard rule.")
    probability: float | None = Field(description="That the reported value is wrong. Null for a blank.")
    expected_error: float | None = Field(description="How far `edited` is from the truth; for a code, how likely.")
    likely: str | None = Field(description="The likeliest value if the cell is wrong or blank.")
    lower: str | None = Field(description="Of the 95% interval for a true number.")
    upper: str | None
    reason: str | None
    question: str | None = Field(description="What to ask the respondent, if the value is probably wrong.")


class Explanation(BaseModel):
    probability: float
    fields: list[str] = Field(description="The reported values that are wrong. Empty if none is.")
    values: dict[str, str] = Field(description="For those and the blanks. With them, the record passes.")


class RecordScore(BaseModel):
    id: str = Field(description="As given, or else the record's position from 1.")
    status: Literal["unchanged", "edited", "unresolved"]
    unresolved_because: str | None
    probability: float | None = Field(description="That any reported value is wrong.")
    failed_rules: list[FailedRule]
    fields: dict[str, FieldScore]
    explanations: list[Explanation] = Field(description="The likeliest few, likeliest first.")


class CellValue(BaseModel):
    id: str = Field(description="Of the record.")
    field: str
    value: str
    is_error: bool = Field(description="False for a blank.")


class GroupExplanation(BaseModel):
    probability: float
    cells: list[CellValue] = Field(description="The wrong values and the blanks. With these, the group passes.")


class GroupScore(BaseModel):
    id: str
    records: list[str] = Field(description="The ids of its records.")
    probability: float | None = Field(description="That any reported value is wrong. Null if it is unresolved.")
    explanations: list[GroupExplanation] = Field(description="The likeliest few, likeliest first.")


class Scores(BaseModel):
    records: list[RecordScore]
    groups: list[GroupScore] = Field([], description="Empty unless the model has groups.")
    warnings: list[str]
