"""Estimates as JSON, for the command and the API. This module imports only pydantic, for fast start-up."""

from pydantic import BaseModel, Field


class EstimatesReport(BaseModel):
    estimates: list[dict[str, str | float | None]] = Field(
        description="The table's rows. Null is a value that does not exist, or infinite degrees of freedom."
    )
    imputations: int
    level: float
    warnings: list[str]
