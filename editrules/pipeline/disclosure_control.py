"""Statistical disclosure control: conversion of a fit to the content of a model file.

Parameters and statistics that would describe fewer than `MIN_GROUP_SIZE` records are suppressed or coarsened.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from editrules import __version__
from editrules.array_types import FloatArray, IntArray
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.kernels.structures.parameters import MAX_COMPONENT_COUNT
from editrules.model.batch_profile import MIN_GROUP_SIZE, round_median_log_magnitudes
from editrules.model.history_model import PARAMETER_COUNT
from editrules.model.parameters import ParameterDraw, PosteriorDraws
from editrules.model.patterns.discovery import is_same_pattern
from editrules.model.size_model import SizeModel
from editrules.model.specification import ModelData, ModelSpecification, sample_summary_cells
from editrules.options import MODEL_DEFAULT_OPTIONS
from editrules.persistence import drift
from editrules.persistence.alignment import list_slack_totals
from editrules.persistence.histograms import build_histogram
from editrules.persistence.rule_serialization import serialize_rules
from editrules.persistence.schema import (
    FORMAT_VERSION,
    Arrays,
    ModelHeader,
    StoredDependency,
    StoredField,
    StoredPredictor,
    StoredSubgroup,
    build_array_specs,
)
from editrules.persistence.stored_patterns import build_group_array, build_header_members
from editrules.pipeline.small_groups import (
    CategoricalColumn,
    collapse_effects,
    collapse_probabilities,
    find_rare_levels,
    find_sparse_dimensions,
    pool_small_components,
    select_categories,
)
from editrules.pipeline.sparse_parameters import coarsen_size_model, replace_sparse_effects, replace_sparse_moments
from editrules.rules.field_resolution import find_columns


def _build_chain_arrays(
    draws: list[ParameterDraw],
    component_counts: list[IntArray],
    sample_size: int,
    categorical_columns: Sequence[CategoricalColumn],
    sparse_dimensions: dict[int, float],
) -> Arrays:
    """Return one chain's stored arrays. A component has the same index in every draw, as records' assignments do."""
    is_large_by_draw = [counts >= MIN_GROUP_SIZE for counts in component_counts]
    # One index is reserved for the pooled component.
    stored_components = np.unique(np.concatenate([np.flatnonzero(is_large) for is_large in is_large_by_draw]))[
        : MAX_COMPONENT_COUNT - 1
    ]
    rows: list[dict[str, Any]] = []
    for (mixture, errors), is_large in zip(draws, is_large_by_draw, strict=True):
        row = pool_small_components(
            ParameterDraw(mixture, errors),
            is_large,
            stored_components,
            sparse_dimensions,
            find_rare_levels(categorical_columns),
        )
        row["root"] = row["root"][:, *np.tril_indices(mixture.mean.shape[1])].astype(np.float32)
        row["code"] = collapse_probabilities(row["code"], categorical_columns, 0.5 / sample_size)
        row["effect"] = collapse_effects(mixture.category_effect, categorical_columns)
        row["effect"][:, list(sparse_dimensions)] = 0
        row["wrong_codes"] = collapse_probabilities(
            errors.category_weights, categorical_columns, 1 / (len(errors.category_weights) + 1)
        )
        events = np.array(  # in the order of RECORD_MECHANISM_KEYS
            [
                errors.computed_total_probability,
                errors.computed_total_error_rate,
                errors.swap_probability,
                errors.clean_odds,
                errors.undetected_odds_factor,
            ]
        )
        rows.append(
            row
            | {
                "noise": mixture.noise_probability,
                "spikes": mixture.spike_log_weight,
                "rate": errors.rate,
                "kinds": errors.mechanism_weights,
                "events": events,
                "record_errors": errors.record_error_odds,
                "patterns": errors.pattern_weights,
            }
        )
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _suppress_sparse_parameters(
    specification: ModelSpecification, posterior: PosteriorDraws, size_model: SizeModel
) -> Iterator[list[ParameterDraw]]:
    """Yield each chain's draws, with no mean, covariance or effect that rests on a few values of a large group."""
    layout, slack_indices = specification.layout, [specification.field_count] * specification.basis.slack_count
    size_model = size_model.insert_neutral_columns(slack_indices)
    size_model = SizeModel._make(member[layout.dimension_fields] for member in size_model)
    reported = specification.create_states(posterior.sampled_rows).reported
    is_observed, columns = specification.find_observed_dimensions(reported).astype(np.int64), []
    for field in layout.categorical_fields:
        offset, level_count = layout.fields[["offset", "category_count"]][field].item()
        counts = np.zeros((level_count + 1, is_observed.shape[1]), np.int64)
        np.add.at(counts, np.nan_to_num(reported[:, field], nan=level_count).astype(np.int64), is_observed)
        columns.append((slice(offset, offset + level_count), counts[:-1]))

    def suppress_draw(draw: ParameterDraw, component_counts: IntArray, value_counts: IntArray) -> ParameterDraw:
        effect, mean_effect = draw.mixture.category_effect.copy(), np.zeros(is_observed.shape[1])
        for levels, counts in columns:
            effect[levels] = replace_sparse_effects(effect[levels], counts)
            mean_effect += (counts * effect[levels]).sum(0) / np.maximum(counts.sum(0), 1)
        mixture, is_large = draw.mixture._replace(category_effect=effect), component_counts >= MIN_GROUP_SIZE
        return draw._replace(mixture=replace_sparse_moments(mixture, value_counts, is_large, size_model, mean_effect))

    for chain in zip(posterior.draws, posterior.component_counts, posterior.value_counts, strict=True):
        yield list(map(suppress_draw, *chain, strict=True))


def _find_stored_patterns(prepared: PreparedBatch, specification: ModelSpecification) -> list[int]:
    """Return the stored patterns' indices. A rare placeholder is a record's value, unless all nines or declared."""
    values = prepared.model_data.grid_values
    return [
        index
        for index, pattern in enumerate(specification.profile.patterns)
        if not pattern.is_placeholder
        or any(is_same_pattern(pattern, other) for other in prepared.model_data.pattern_settings.declared)
        or set(f"{abs(pattern.constant):.0f}".rstrip("0")) == {"9"}
        or (values[prepared.model_data.training_mask, pattern.field] == pattern.constant).sum() >= MIN_GROUP_SIZE
    ]


def _coarsen_history_model(data: ModelData) -> FloatArray:
    """Return the history model's parameters rounded, since a median is one record's value."""
    if data.history is None:
        return np.zeros((len(data.system.fields), PARAMETER_COUNT))
    model = data.history.model
    zero_probability = np.clip(model.zero_probability, 1e-3, 1 - 1e-3)
    return np.column_stack(
        model._replace(zero_probability=zero_probability, log_spread=model.log_spread.round(1))
    ).round(3)


def _build_batch_statistics(
    prepared: PreparedBatch,
    specification: ModelSpecification,
    cells: FloatArray,
    categorical_columns: dict[int, CategoricalColumn],
) -> Arrays:
    """Return the stored statistics of the reported values. `cells` is recoded in place to the stored levels."""
    level_counts, marginal_counts = [0] * cells.shape[1], {}
    for column_index, column in categorical_columns.items():
        marginal_counts[column_index] = int(np.isin(cells[:, column_index], column.marginal).sum())
        stored_levels = np.full(len(column.counts) + 1, len(column.kept), float)
        stored_levels[column.kept] = np.arange(len(column.kept))
        stored_levels[-1] = np.nan
        level_counts[column_index] = len(column.kept) + 1
        cells[:, column_index] = stored_levels[np.nan_to_num(cells[:, column_index], nan=-1).astype(np.int64)]
    median_log_magnitude = np.clip(round_median_log_magnitudes(cells), -99, 99)
    series = drift.build_test_series(
        cells,
        median_log_magnitude,
        np.equal(level_counts, 0) & (np.arange(len(level_counts)) < len(prepared.field_names)),
    )
    edges = np.stack(list(map(drift.choose_bin_edges, series, level_counts, strict=True)))
    bin_counts = np.stack(list(map(drift.compute_bin_counts, series, edges, level_counts, strict=True)))
    for column_index, count in marginal_counts.items():
        if count:
            drift.adjust_unknown_category_counts(
                bin_counts[column_index], edges[column_index], level_counts[column_index], count
            )
    return {
        "typical": specification.profile.rounded_median_log_magnitude,
        "awkwardness": specification.profile.entropy_rank,
        "unknown": specification.profile.is_unobserved,
        "counts": specification.profile.is_unit_invariant,
        "zero_shares": specification.profile.zero_fraction,
        "editable": ~prepared.is_trusted,
        "size_model": np.stack(
            coarsen_size_model(specification.profile.size_model, median_log_magnitude, (np.abs(cells) > 0).sum(0))
        ),
        "history": _coarsen_history_model(prepared.model_data),
        "usual": median_log_magnitude,
        "histogram": np.stack(list(map(build_histogram, cells.T))),
        "cuts": edges,
        "tallies": bin_counts,
        "failing": np.array([prepared.model_data.failing.sum(), len(prepared.model_data.failing)]),
    }


def build_stored_fields(prepared: PreparedBatch, categories: dict[int, tuple[str, ...]]) -> Iterator[StoredField]:
    batch = prepared.batch
    constrained_columns = set(find_columns(batch.table, batch.ruleset).values())
    for index, (name, decimals, codes) in enumerate(batch.system.fields):
        field_type = batch.system.get_type(index)
        yield StoredField(
            name=name,
            decimals=decimals,
            categories=codes[: field_type.level_count] if codes and field_type.level_count else categories.get(index),
            kind=field_type.kind if field_type.kind in ("ordinal", "date") else None,
            date_format=field_type.date_format,
            offset=prepared.offsets[index],
            is_impute_only=name not in constrained_columns,
            is_rounded=index in batch.grid.rounded,
        )


def _restrict_dependencies(
    prepared: PreparedBatch, categories: dict[int, tuple[str, ...]]
) -> Iterator[StoredDependency]:
    """Yield the dependencies between codes, with only the pairs whose codes are both stored."""
    names = [*prepared.field_names, *(spec.name for spec in prepared.predictors.specs)]
    for entry in prepared.dependencies:
        children, parents = (set(categories[names.index(name)]) for name in (entry.child, entry.parent))
        pairs = {child: parent for child, parent in entry.pairs.items() if child in children and parent in parents}
        yield entry.model_copy(update={"pairs": pairs})


def apply_disclosure_control(
    prepared: PreparedBatch, specification: ModelSpecification, posterior: PosteriorDraws
) -> tuple[ModelHeader, Arrays]:
    """Return the header and arrays of the model file for `posterior`, which was fitted to `prepared`."""
    batch, layout, record_count = prepared.batch, specification.layout, int(prepared.model_data.training_mask.sum())
    categorical_columns = select_categories(prepared, specification, posterior.sampled_rows)
    categories = {index: entry.categories for index, entry in categorical_columns.items()}
    arrays = _build_batch_statistics(
        prepared, specification, sample_summary_cells(prepared.model_data), categorical_columns
    )
    field_count = len(prepared.field_names)
    sparse_dimensions = find_sparse_dimensions(specification, posterior.sampled_rows)
    suppressed_draws = _suppress_sparse_parameters(specification, posterior, SizeModel._make(arrays["size_model"]))
    chain_draws = zip(suppressed_draws, posterior.component_counts, strict=True)
    chains = [
        _build_chain_arrays(
            draws, component_counts, posterior.record_count, list(categorical_columns.values()), sparse_dimensions
        )
        for draws, component_counts in chain_draws
    ]
    stored_patterns = _find_stored_patterns(prepared, specification)
    patterns = tuple(specification.profile.patterns[index] for index in stored_patterns)
    for chain in chains:
        chain["patterns"] = chain["patterns"][..., stored_patterns]
        chain["kinds"] = chain["kinds"][:, :field_count]
    arrays |= {
        f"{chain_index}/{name}": array for chain_index, chain in enumerate(chains) for name, array in chain.items()
    }
    mixture = posterior.draws[0][0].mixture
    arrays["spike_values"] = mixture.spike_values
    arrays["zero_digits"] = mixture.zero_digit_probability
    arrays["noise_variance"] = 2 ** np.round(np.log2(mixture.noise_variance + 1e-99)) * (mixture.noise_variance > 0)
    kept_levels = {index: column.kept for index, column in categorical_columns.items()}
    arrays["error_groups"] = build_group_array(specification.profile, kept_levels)
    header = ModelHeader(
        format_version=FORMAT_VERSION,
        version=__version__,
        record_count=record_count,
        sample_size=posterior.record_count,
        rejection_ratio=round(posterior.rejected_per_record, 2),
        has_fitted_error_model=prepared.options.method == "bayes",
        options=prepared.options.model_dump(mode="json", include=set(MODEL_DEFAULT_OPTIONS)),
        rules=serialize_rules(batch.ruleset),
        columns=tuple(batch.table.frame.columns),
        fields=tuple(build_stored_fields(prepared, categories)),
        slack_totals=tuple(list_slack_totals(specification.basis)),
        predictors=tuple(
            StoredPredictor(**spec._replace(categories=categories.get(index))._asdict())
            for index, spec in enumerate(prepared.predictors.specs, field_count)
        ),
        dimension_columns=tuple(layout.dimension_fields.tolist()),
        draw_count=len(posterior.draws[0]),
        component_counts=tuple(chain["weight"].shape[1] for chain in chains),
        dependencies=tuple(_restrict_dependencies(prepared, categories)),
        subgroups=tuple(StoredSubgroup(**subgroup._asdict()) for subgroup in prepared.kept_blanks.subgroups),
        are_unit_errors_common=specification.profile.are_unit_errors_common,
        **build_header_members(specification.profile._replace(patterns=patterns), kept_levels),
    )
    return header, {
        name: np.ascontiguousarray(np.clip(arrays[name], entry.minimum, entry.maximum), entry.dtype)
        for name, entry in build_array_specs(header).items()
    }
