"""Conversion of a model in format 1 to the current format, as it is read."""

import numpy as np

from editrules.error_mechanisms import RECORD_ERROR_COUNT, UNIT_ERROR
from editrules.model import priors
from editrules.model.size_model import NEUTRAL_COLUMN
from editrules.persistence.histograms import build_pseudo_observations
from editrules.persistence.schema import FORMAT_VERSION, Arrays, ModelHeader, build_array_specs

_LARGEST_MAGNITUDE_MARGIN = 10.0  # a histogram's tail is pooled, so its largest value is below the batch's


def migrate_format_1(header: ModelHeader, arrays: Arrays) -> tuple[ModelHeader, Arrays]:
    """Return the model in the current format. What format 1 did not learn gets a neutral value.

    It has one vector of mechanism weights for all fields, and the probability of a unit error among failing records.
    It has no size model, so only its histograms bound the imputed values.
    """
    header, migrated = header.model_copy(update={"format_version": FORMAT_VERSION}), dict(arrays)
    migrated["size_model"] = np.tile(np.array(NEUTRAL_COLUMN)[:, None], len(arrays["histogram"]))
    migrated["size_model"][0] = arrays["usual"]
    categories = [field.categories for field in header.fields] + [
        predictor.categories for predictor in header.predictors
    ]
    for column, histogram in enumerate(arrays["histogram"]):
        if categories[column] is None and (largest := np.abs(build_pseudo_observations(histogram)).max(initial=0)):
            migrated["size_model"][-1, column] = np.log(_LARGEST_MAGNITUDE_MARGIN * largest)
    failing_count, record_count = arrays["failing"] + priors.RECORD_PSEUDOCOUNT * np.array([1, 2])
    for chain in range(len(header.component_counts)):
        events = migrated[f"{chain}/events"] = arrays[f"{chain}/events"].copy()
        odds = np.full((header.draw_count, RECORD_ERROR_COUNT), 1 / (priors.RECORD_ERROR.b + record_count))
        odds[:, UNIT_ERROR] = events[:, 3] * failing_count / record_count
        events[:, 3] = max(record_count - failing_count, 1) / failing_count
        migrated[f"{chain}/record_errors"] = odds
        migrated[f"{chain}/kinds"] = np.repeat(arrays[f"{chain}/kinds"][:, None], len(header.fields), 1)
    return header, {
        name: np.clip(migrated.get(name, np.full(spec.shape, spec.default)), spec.minimum, spec.maximum).astype(
            spec.dtype
        )
        for name, spec in build_array_specs(header).items()
    }
