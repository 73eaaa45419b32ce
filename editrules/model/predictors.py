"""Predictors: columns that the model conditions on and never edits."""

from typing import NamedTuple

from editrules.array_types import FloatArray


class PredictorSpec(NamedTuple):
    """How a predictor is computed from a table. A stored model keeps it, to compute the same one for a later batch."""

    columns: tuple[str, ...]  # several are crossed into one categorical predictor
    is_previous_period: bool = False
    categories: tuple[str, ...] | None = None  # a missing value is ""; unlisted categories share a last index
    offset: float = 0.0
    scale: float = 1.0
    is_missing_zero: bool = False  # as a model in format 1 was fitted

    @property
    def name(self) -> str:
        return "previous " * self.is_previous_period + " by ".join(self.columns)


class Predictor(NamedTuple):
    """The values of one predictor. A missing numeric value is NaN, and is integrated out."""

    name: str
    values: FloatArray
    category_count: int = 0  # 0 if numeric
