"""The options of `estimate`, `pool` and `regress`, for the library, the command and the API."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from editrules.options import Positive
from editrules.tables.options import TableOptions

MAX_REQUEST_COUNT = 200  # of each kind of statistic
Formula = Annotated[str, Field(max_length=4_000)]  # so that the maximum number of formulas fits in a request
Level = Annotated[float, Field(gt=0, lt=1, description="The intervals' level.")]
_STRICT_CONFIG = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def _define_list_field(description: str) -> Any:
    return Field([], max_length=MAX_REQUEST_COUNT, description=description)


class EstimateOptions(BaseModel):
    """What to estimate, and how the sample was drawn. If nothing is asked for: each field's total or shares."""

    model_config = _STRICT_CONFIG

    total: list[str] = _define_list_field("Columns to total.")
    mean: list[str] = _define_list_field("Columns to average.")
    ratio: list[str] = _define_list_field("Ratios of totals, each as NUMERATOR/DENOMINATOR.")
    share: list[str] = _define_list_field("Columns for which to estimate the share of each category.")
    quantile: list[str] = _define_list_field("Columns for which to estimate quantiles.")
    probabilities: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [0.5], min_length=1, max_length=MAX_REQUEST_COUNT, description="Which quantiles."
    )
    linear: list[Formula] = _define_list_field("Formulas of linear regressions.")
    logistic: list[Formula] = _define_list_field("Formulas of logistic regressions.")
    by: list[str] = _define_list_field("Columns whose combinations are the domains.")
    per: Literal["record", "group"] | None = Field(
        None,
        description="The unit of a grouped batch. By default groups for group-level fields, and otherwise records.",
    )
    define: dict[str, Formula] = Field(
        {}, max_length=MAX_REQUEST_COUNT, description="Further columns, each a condition in the rule language."
    )
    weight: str | None = Field(None, description="The column of weights. By default, that of the run.")
    strata: list[str] = _define_list_field("Columns whose combinations are the strata.")
    cluster: str | None = Field(None, description="The column of first-stage clusters, numbered within strata.")
    population: Positive | str | None = Field(
        None, description="How many units, or clusters, each stratum's population has: a column or one number."
    )
    census: bool = Field(False, description="The records are the whole population, so nothing is due to sampling.")
    single_unit: Literal["refuse", "certainty", "adjust"] = Field(
        "refuse",
        description="A stratum with one sampled unit is refused, adds no variance, or is centred at the grand mean.",
    )
    unresolved: Literal["include", "drop"] | None = Field(
        None, description="What to do with unresolved records. Required if there are any."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark of columns that were not edited, if they are ambiguous."
    )
    level: Level = 0.95


class PoolOptions(BaseModel):
    model_config = _STRICT_CONFIG

    df: Positive | None = Field(None, description="The degrees of freedom with complete data. By default, infinite.")
    level: Level = 0.95


class RegressSettings(TableOptions):
    """The auxiliaries, the priors, and the length of the chains."""

    model_config = _STRICT_CONFIG

    auxiliary: list[Formula] = _define_list_field("Columns that predict missing values, but are not in the formula.")
    priors: dict[str, tuple[FiniteFloat, Positive]] = Field(
        {}, description="For any coefficient, the mean and standard deviation of its normal prior, in the data's units."
    )
    prior_scale: float = Field(
        10.0, ge=1e-3, le=1e6, description="The prior standard deviation of the other coefficients, once whitened."
    )
    sigma_scale: Positive | None = Field(
        None, description="The scale of sigma's half-t prior. By default, the outcome's standard deviation."
    )
    chains: int = Field(4, ge=2, le=32, description="How many chains run.")
    draws: int = Field(1000, ge=100, le=100_000, description="How many draws each chain keeps.")
    warmup: int = Field(200, ge=0, le=100_000, description="How many draws each chain discards first.")
    imputations: int = Field(50, ge=2, le=200, description="For the multiple-imputation answer.")
    seed: int = Field(1, ge=0, lt=2**63, description="The same input and seed give the same result.")
    level: Level = 0.95


class RegressOptions(RegressSettings):
    """A regression with missing values."""

    formula: Formula = Field(description="Such as: read ~ parents + iq + ses + treat")
