"""The options of error injection."""

from typing import Literal

from pydantic import BaseModel, Field

from editrules.options import Options

Kind = Literal[
    "typing",
    "factor",
    "guess",
    "zero",
    "sign",
    "swap",
    "carried",
    "unit",
    "rounding",
    "code",
    "monthly",
    "currency",
    "shifted",
    "merged",
    "omitted",
    "placeholder",
]


class ErrorInjectionOptions(BaseModel):
    error_rate: float = Field(0.2, gt=0, le=1, description="The fraction of passing records that get errors.")
    blank_rate: float = Field(0.02, ge=0, lt=1, description="The fraction of cells that are set to missing.")
    kinds: list[Kind] = Field([], description="The kinds of error, by default all. Repeat one to increase its weight.")
    silent_rate: float = Field(
        0, ge=0, lt=1, description="The fraction of records that get an error that breaks no rule."
    )
    record_blank_rate: float = Field(0, ge=0, lt=1, description="The fraction of records whose every field is missing.")
    section_blank_rate: float = Field(
        0, ge=0, lt=1, description="The fraction of records in which a section is missing."
    )
    giants: int = Field(
        0, ge=0, description="How many of the largest records get a rounding error or a missing section."
    )


class EvaluateOptions(Options, ErrorInjectionOptions):
    """Every option of an edit, and which errors to inject."""
