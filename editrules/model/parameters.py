"""Posterior draws of the model parameters."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels.structures.parameters import ErrorParameters, Mixture


class ParameterDraw(NamedTuple):
    """One draw of the parameters. Records are independent given it."""

    mixture: Mixture
    errors: ErrorParameters


@dataclass(frozen=True)
class PosteriorDraws:
    """The retained draws of one or more chains."""

    draws: list[list[ParameterDraw]]  # by chain
    record_count: int  # of the sample that was fitted
    occupied_component_count: int  # the maximum over the chains' last draws
    rejected_per_record: float  # draws outside the feasible region in the last iteration
    component_counts: list[list[IntArray]] = field(default_factory=list)  # records in each component, by chain and draw
    # Likewise, the non-zero reported values in each component and dimension.
    value_counts: list[list[IntArray]] = field(default_factory=list)
    # The batch's rows that were fitted. Empty for a stored model.
    sampled_rows: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
