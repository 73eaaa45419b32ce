"""The options of a run, shared by the library, the command and the API."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from editrules.errors import InputError
from editrules.rules.options import RuleOptions
from editrules.tables.options import TableOptions

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]

SIDE_TABLES = {
    "previous": "Earlier periods, oldest first and joined by id: data files, or results of earlier runs.",
    "cells": "Cells that are locked or known to be wrong, and records not to learn from; or a Banff status file.",
    "totals": "Known totals, overall or by group, which the edited file and each imputation then meet.",
}
MODEL_INPUT = "model"  # among a job's inputs
MODEL_FILE = "model.editrules"  # in a result directory
# A stored model fixes the options that define it, and stores some others as defaults for later batches.
_FIELD_DEFINITION_OPTIONS = ("tolerance", "categorical", "decimals", "whole", "impute")
MODEL_FIXED_OPTIONS = (
    *_FIELD_DEFINITION_OPTIONS,
    "by",
    "predictors",
    "amounts",
    "priors",
    "error_model",
    "chains",
    "patterns",
    "rejected_patterns",
)
MODEL_DEFAULT_OPTIONS = (
    *MODEL_FIXED_OPTIONS,
    "id",
    "household",
    "missing",
    "not_applicable",
    "decimal",
    "trusted",
    "corrections",
    "soft",
    "rules_format",
    "accept_negative",
    "edit_groups",
)

PassingPolicy = Literal["auto", "keep", "edit"]
PASSING_DESCRIPTION = "Records that pass: corrected only if that is nearly certain, never, or like any other."


_MAX_CORRECTION_LENGTH = 200_000


def _read_text_file(value: object) -> object:
    """Return the content of a path. A string is the text itself, so a request can never name a file."""
    if not isinstance(value, PathLike):
        return value
    try:
        return Path(value).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{value} cannot be read as UTF-8 text ({type(error).__name__})") from None


class Options(TableOptions, RuleOptions):
    """How a batch is read, edited and imputed."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    seed: int = Field(1, ge=0, lt=2**63, description="The same input and seed give the same result.")
    imputations: int = Field(5, ge=1, le=200, description="How many completed data sets to draw.")
    threads: int | None = Field(None, ge=1, le=1024, description="By default, all cores. Results do not depend on it.")
    method: Literal["bayes", "minimum-change"] = Field("bayes", description="How errors are located.")
    passing: PassingPolicy = Field("auto", description=PASSING_DESCRIPTION)
    weight: str | None = Field(None, description="The column of survey weights.")
    by: list[str] = Field([], description="Columns of groups. Small groups borrow from the rest.")
    predictors: list[str] | None = Field(
        None, description="Columns outside the rules that inform the model. By default, those that help."
    )
    impute: list[str] = Field([], description="Columns to fill in, though no rule names them.")
    trusted: list[str] = Field([], description="Fields whose reported values are never changed.")
    amounts: list[str] = Field(
        [], description="Fields that share a unit when a whole record is in the wrong one. By default it is inferred."
    )
    priors: dict[str, tuple[Positive, Positive]] = Field(
        {}, description="For each field, a and b of the Beta prior on its error rate in records that have errors."
    )
    error_model: Literal["learnt", "uniform"] = Field(
        "learnt", description="Learn the kinds of error, or take a wrong value to be anything in the field's range."
    )
    patterns: list[str] = Field(
        [], max_length=100, description="Systematic errors that you know of, such as 'wages = true / 12'."
    )
    rejected_patterns: list[str] = Field(
        [], max_length=1000, description="Patterns that must not be learnt, or fields in which none may be."
    )
    corrections: Annotated[str | None, BeforeValidator(_read_text_file)] = Field(
        None,
        max_length=_MAX_CORRECTION_LENGTH,
        description="Correction rules that run before the model, as in R's dcmodify: 'if (x < 0) x <- -x'.",
        json_schema_extra={"contentMediaType": "text/plain"},
    )
    change_costs: dict[str, Positive] = Field({}, description="For minimum change: each field's weight, by default 1.")
    review_order: Literal["error", "change"] = Field(
        "error", description="Rank the review list by expected error, or by effect on change since the previous period."
    )
    chains: int = Field(4, ge=2, le=32, description="How many chains run.")
    effort: float = Field(1.0, ge=0.1, le=100, description="Scales the length of every chain.")
    format: Literal["csv", "parquet", "xlsx"] = Field("csv", description="Of the result's tables.")
    banff_status: Literal["locate", "impute"] | None = Field(
        None, description="Also write a Banff status file, standing in for this step of a Banff chain."
    )


def validate_options[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Return `values` as a `model`, or raise `InputError`. A scalar for a list option becomes a one-element list."""
    list_options = {name for name, field in model.model_fields.items() if isinstance(field.default, list)}
    values = {
        name: [value] if name in list_options and isinstance(value, str | float) else value
        for name, value in values.items()
    }
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = (f"Option '{'.'.join(map(str, detail['loc']))}': {detail['msg']}." for detail in error.errors())
        raise InputError(" ".join(messages)) from None
