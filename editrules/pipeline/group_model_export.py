"""The model file of a fit to groups. The trees and their design already describe no single group."""

import numpy as np

from editrules import __version__
from editrules.array_types import IntArray
from editrules.groups.specification import GroupSpecification
from editrules.groups.stored_model import GroupPosterior, export_posterior
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.options import MODEL_DEFAULT_OPTIONS
from editrules.persistence.artifact import ModelArtifact
from editrules.persistence.rule_serialization import serialize_rules
from editrules.persistence.schema import FORMAT_VERSION, ModelHeader, StoredPredictor, build_array_specs
from editrules.pipeline.disclosure_control import build_stored_fields
from editrules.rules.codes import CategoryIndex, collect_named_codes
from editrules.rules.field_resolution import find_columns
from editrules.tables.missing import NOT_APPLICABLE


def _list_categories(prepared: PreparedBatch) -> list[tuple[str, ...] | None]:
    return [field.codes for field in prepared.batch.system.fields] + [
        spec.categories for spec in prepared.predictors.specs
    ]


def select_categories(prepared: PreparedBatch, rows: IntArray, labels: IntArray) -> dict[int, IntArray]:
    """Return, for each categorical column, the categories that a rule names or that `MIN_GROUP_SIZE` groups have.

    `rows` are the training records, and `labels` their groups.
    """
    batch, data, kept = prepared.batch, prepared.model_data, {}
    named_codes = collect_named_codes(batch.ruleset.hard, find_columns(batch.table, batch.ruleset))
    columns = [*data.grid_values.T, *(predictor.values for predictor in data.predictors)]
    for column, categories in enumerate(_list_categories(prepared)):
        if categories is not None:
            values = columns[column][rows]
            is_listed = values < len(categories)
            pairs = np.unique(labels[is_listed] * len(categories) + values[is_listed].astype(np.int64))
            is_kept = np.bincount(pairs % len(categories), minlength=len(categories)) >= MIN_GROUP_SIZE
            codes = named_codes.get(prepared.field_names[column], ()) if column < len(prepared.field_names) else ()
            lookup = CategoryIndex(categories if codes else ())
            is_kept[[index for code in codes for index in lookup.find_indices(code)]] = True
            is_kept |= np.array(categories) == NOT_APPLICABLE
            level_count = batch.system.get_type(column).level_count if column < len(prepared.field_names) else 0
            kept[column] = np.arange(level_count) if level_count else np.flatnonzero(is_kept)  # as the file lists them
    return kept


def export_model(
    prepared: PreparedBatch, specification: GroupSpecification, posterior: GroupPosterior, kept: dict[int, IntArray]
) -> ModelArtifact:
    """Return the stored form of `posterior`. `kept` is the result of `select_categories`."""
    categories = {
        column: tuple(texts[index] for index in kept[column])
        for column, texts in enumerate(_list_categories(prepared))
        if texts is not None
    }
    group_header, arrays = export_posterior(specification, posterior)
    header = ModelHeader(
        format_version=FORMAT_VERSION,
        version=__version__,
        record_count=int(prepared.model_data.training_mask.sum()),
        sample_size=posterior.record_count,
        rejection_ratio=0,
        has_fitted_error_model=prepared.options.method == "bayes",
        options=prepared.options.model_dump(mode="json", include=set(MODEL_DEFAULT_OPTIONS)),
        rules=serialize_rules(prepared.batch.ruleset),
        columns=tuple(prepared.batch.table.frame.columns),
        fields=tuple(build_stored_fields(prepared, categories)),
        slack_totals=(),
        predictors=tuple(
            StoredPredictor(**spec._replace(categories=categories.get(index))._asdict())
            for index, spec in enumerate(prepared.predictors.specs, len(prepared.field_names))
        ),
        dimension_columns=(),
        draw_count=len(posterior.draws[0]),
        component_counts=(1,) * len(posterior.draws),
        groups=group_header,
    )
    specs = build_array_specs(header).items()
    return ModelArtifact(
        header,
        {
            name: np.ascontiguousarray(np.clip(arrays[name], spec.minimum, spec.maximum), spec.dtype)
            for name, spec in specs
        },
    )
