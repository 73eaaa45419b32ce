"""The part of a stored model's header that describes a model of groups."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from editrules.rules.limits import MAX_FIELDS

MAX_ATOMS, MAX_REGRESSORS = 4, 5  # of one field
_Magnitude = Annotated[float, Field(ge=-(2.0**60), le=2.0**60)]
_Count = Annotated[int, Field(ge=0, lt=2**27)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class GroupColumn(_StrictModel):
    """The design of a field or predictor. Values are in the grid units of the training batch."""

    is_log: bool = False  # magnitudes are modelled on the log scale
    has_copies: bool = False  # a member often has the value of the reference or the previous member
    is_unobserved: bool = False
    lower: _Magnitude = 0  # the range of ordinary values
    upper: _Magnitude = 1
    limit: _Magnitude = 1
    atoms: tuple[_Magnitude, ...] = Field((), max_length=MAX_ATOMS)
    regressors: tuple[tuple[Annotated[int, Field(ge=0, le=2)], _Count], ...] = Field((), max_length=MAX_REGRESSORS)


class GroupHeader(_StrictModel):
    columns: tuple[GroupColumn, ...] = Field(max_length=2 * MAX_FIELDS)  # the fields, then the predictors
    node_counts: tuple[_Count, ...] = Field(max_length=32)  # of each chain
    table_sizes: tuple[_Count, ...] = Field(max_length=32)
    confusion_size: _Count
