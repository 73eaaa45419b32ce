"""Conversion of posterior draws to and from named arrays, for checkpoints."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels.structures.parameters import ErrorParameters
from editrules.model.mixture import build_mixture
from editrules.model.parameters import ParameterDraw, PosteriorDraws
from editrules.model.structural_zeros import StructuralZeroBlock

_MIXTURE_FIELDS = (
    "weight",
    "mean",
    "cholesky_factor",
    "sign_probability",
    "category_probability",
    "category_effect",
    "noise_probability",
    "zero_digit_probability",
    "noise_variance",
    "spike_values",
    "spike_log_weight",
)


def serialize_draws(posterior: PosteriorDraws) -> dict[str, Any]:
    arrays: dict[str, Any] = {"shape": np.array([len(posterior.draws), len(posterior.draws[0])])}
    for chain_index, chain in enumerate(posterior.draws):
        for draw_index, (mixture, errors) in enumerate(chain):
            values = {name: getattr(mixture, name) for name in _MIXTURE_FIELDS} | errors._asdict()
            values["component_counts"] = posterior.component_counts[chain_index][draw_index]
            values["value_counts"] = posterior.value_counts[chain_index][draw_index]
            arrays |= {f"{chain_index}.{draw_index}.{name}": np.asarray(value) for name, value in values.items()}
    return arrays | {
        "records": posterior.record_count,
        "components": posterior.occupied_component_count,
        "rejected": posterior.rejected_per_record,
        "sampled_rows": posterior.sampled_rows,
    }


def deserialize_draws(arrays: Mapping[str, Any], structural_zeros: list[StructuralZeroBlock]) -> PosteriorDraws:
    def read_draw(prefix: str) -> ParameterDraw:
        mixture = {name: arrays[prefix + name] for name in _MIXTURE_FIELDS}
        errors = ErrorParameters._make(arrays[prefix + name][()] for name in ErrorParameters._fields)
        return ParameterDraw(
            build_mixture(
                **mixture | {"cholesky_factor": np.ascontiguousarray(mixture["cholesky_factor"].mT)},
                structural_zeros=structural_zeros,
            ),
            errors,
        )

    def read_counts(name: str) -> list[list[IntArray]]:
        return [[arrays[f"{chain}.{draw}.{name}"] for draw in range(draw_count)] for chain in range(chain_count)]

    chain_count, draw_count = arrays["shape"]
    return PosteriorDraws(
        draws=[
            [read_draw(f"{chain_index}.{draw_index}.") for draw_index in range(draw_count)]
            for chain_index in range(chain_count)
        ],
        record_count=int(arrays["records"]),
        occupied_component_count=int(arrays["components"]),
        rejected_per_record=float(arrays["rejected"]),
        sampled_rows=arrays["sampled_rows"],
        component_counts=read_counts("component_counts"),
        value_counts=read_counts("value_counts"),
    )
