"""Pooling of the categories and mixture components that have too few records to be stored in a model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.inputs.prepared_batch import PreparedBatch
from editrules.model.basis import impute_deductively
from editrules.model.batch_profile import MIN_GROUP_SIZE, round_median_log_magnitudes
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.rules.codes import CategoryIndex, collect_named_codes
from editrules.rules.field_resolution import find_columns
from editrules.tables.missing import NOT_APPLICABLE


class CategoricalColumn(NamedTuple):
    """A categorical field or predictor of the fit."""

    categories: tuple[str, ...]  # the stored categories
    kept: IntArray  # their levels
    counts: FloatArray  # of each level in the fit's sample
    offset: int
    is_field: bool
    marginal: IntArray  # the levels that one record fewer would have suppressed


def select_categories(
    prepared: PreparedBatch, specification: ModelSpecification, sampled_rows: IntArray
) -> dict[int, CategoricalColumn]:
    """Select the categories to store: those that a rule names, and those with at least `MIN_GROUP_SIZE` records."""
    model_data, batch, categorical_columns = prepared.model_data, prepared.batch, {}
    named_codes = collect_named_codes(batch.ruleset.hard, find_columns(batch.table, batch.ruleset))
    fields = [
        (variable.name, variable.codes, model_data.grid_values[:, index])
        for index, variable in enumerate(model_data.system.fields)
    ]
    predictors = [
        ("", spec.categories, variable.values)
        for spec, variable in zip(prepared.predictors.specs, model_data.predictors, strict=True)
    ]
    for column_index, (name, categories, values) in enumerate([*fields, *predictors]):
        if categories is not None:
            layout_index = column_index if name else column_index + specification.basis.slack_count
            offset, level_count = specification.layout.fields[["offset", "category_count"]][layout_index].item()
            counts = np.bincount(
                values[model_data.training_mask & ~np.isnan(values)].astype(np.int64), minlength=level_count
            )
            is_kept = counts[: len(categories)] >= MIN_GROUP_SIZE
            lookup = CategoryIndex(categories if name in named_codes else ())
            public_levels = [level for code in named_codes.get(name, ()) for level in lookup.find_indices(code)]
            public_levels += [level for level, code in enumerate(categories) if name and code == NOT_APPLICABLE]
            is_kept[public_levels] = True
            kept, marginal = np.flatnonzero(is_kept), np.flatnonzero(counts[: len(categories)] == MIN_GROUP_SIZE)
            kept_categories = tuple(categories[index] for index in kept)
            sampled_values = values[sampled_rows]
            sampled_levels = sampled_values[~np.isnan(sampled_values)].astype(np.int64)
            categorical_columns[column_index] = CategoricalColumn(
                kept_categories,
                kept,
                np.bincount(sampled_levels, minlength=level_count).astype(float),
                offset,
                bool(name),
                np.setdiff1d(marginal, public_levels),
            )
    return categorical_columns


def find_sparse_dimensions(specification: ModelSpecification, sampled_rows: IntArray) -> dict[int, float]:
    """Return a rounded log magnitude for each dimension with 1 to `MIN_GROUP_SIZE - 1` non-zero sampled values."""
    reported = specification.create_states(sampled_rows).reported
    cells = impute_deductively(reported, specification.basis)[:, specification.layout.dimension_fields]
    sparse_dimensions = np.flatnonzero(np.isin((np.abs(cells) > 0).sum(0), range(1, MIN_GROUP_SIZE)))
    return dict(
        zip(sparse_dimensions.tolist(), round_median_log_magnitudes(cells[:, sparse_dimensions]).tolist(), strict=True)
    )


def find_rare_levels(categorical_columns: Sequence[CategoricalColumn]) -> list[int]:
    """Return the levels whose stored probability, individual or pooled, would describe too few records."""
    levels = []
    for column in categorical_columns:
        is_rare = column.counts < MIN_GROUP_SIZE
        suppressed_levels = np.delete(np.arange(len(column.counts)), column.kept)
        is_rare[suppressed_levels] = column.counts[suppressed_levels].sum() < MIN_GROUP_SIZE
        levels += (column.offset + np.flatnonzero(is_rare)).tolist()
    return levels


def collapse_probabilities(
    probabilities: FloatArray, categorical_columns: Sequence[CategoricalColumn], min_probability: float
) -> FloatArray:
    """Replace the suppressed levels of each column by one last level.

    For a predictor that level has their total probability. For a field it has the probability of each one.
    """
    parts = [probabilities[..., :0]]
    for column in categorical_columns:
        column_probabilities = probabilities[..., column.offset : column.offset + len(column.counts)]
        suppressed = np.delete(column_probabilities, column.kept, -1)
        last_level = (suppressed.sum(-1, keepdims=True) + min_probability) / (
            suppressed.shape[-1] * column.is_field + 1
        )
        parts += [column_probabilities[..., column.kept], last_level]
    return np.concatenate(parts, -1)


def collapse_effects(effect: FloatArray, categorical_columns: Sequence[CategoricalColumn]) -> FloatArray:
    """Replace the effect of each rare or suppressed level by the count-weighted mean effect of its column."""
    parts = [effect[:0]]
    for column in categorical_columns:
        column_effects, weights = effect[column.offset : column.offset + len(column.counts)], column.counts + 1e-9
        average = weights @ column_effects / weights.sum()
        parts += [
            np.where(column.counts[column.kept, None] < MIN_GROUP_SIZE, average, column_effects[column.kept]),
            average[None],
        ]
    return np.concatenate(parts)


def pool_small_components(
    draw: ParameterDraw,
    is_large: BoolArray,
    stored_components: IntArray,
    sparse_dimensions: dict[int, float],
    rare_levels: list[int],
) -> dict[str, FloatArray]:
    """Return the parameters of `stored_components`, and of one more component with the remaining weight.

    That last one, and each component k without `is_large[k]`, is replaced by the normal that matches the moments of
    the large components, whose weights w are renormalised:

        mean       = sum_k w_k mean_k
        covariance = sum_k w_k (covariance_k + (mean_k - mean)(mean_k - mean)')

    `sparse_dimensions` maps each sparse dimension to its rounded log magnitude. The sign probabilities of these and
    the probabilities of `rare_levels` are made equal in all components, so they do not reveal a record's component.
    """
    mixture = draw.mixture
    parameters = {
        "mean": mixture.mean,
        "root": mixture.cholesky_factor.mT,
        "sign": mixture.sign_probability,
        "code": mixture.category_probability,
    }
    weight = mixture.weight * (is_large if is_large.any() else 1)
    weight = weight / weight.sum()
    overall = {name: np.tensordot(weight, parameters[name], 1) for name in ("mean", "sign", "code")}
    deviations = np.concatenate([mixture.cholesky_factor, (mixture.mean - overall["mean"])[:, None]], 1)[weight > 0]
    deviations = np.concatenate(deviations * np.sqrt(weight[weight > 0])[:, None, None])
    overall["root"] = np.linalg.cholesky(deviations.T @ deviations + 1e-8 * np.eye(deviations.shape[1]))
    exists = stored_components < len(is_large)  # a chain can add components between draws
    pooled = {
        name: np.stack(
            [
                *(
                    parameter[index] if index < len(is_large) and is_large[index] else overall[name]
                    for index in stored_components
                ),
                overall[name],
            ]
        )
        for name, parameter in parameters.items()
    }
    pooled["weight"] = np.zeros(len(stored_components) + 1)
    pooled["weight"][:-1][exists] = mixture.weight[stored_components[exists]]
    pooled["weight"][-1] = np.delete(mixture.weight, stored_components[exists]).sum()
    pooled["weight"] += 1e-30
    pooled["sign"][:, list(sparse_dimensions)] = np.tensordot(
        mixture.weight, mixture.sign_probability[:, list(sparse_dimensions)], 1
    )
    pooled["code"][:, rare_levels] = mixture.weight @ mixture.category_probability[:, rare_levels]
    if sparse_dimensions:
        dimensions, covariance = list(sparse_dimensions), pooled["root"] @ pooled["root"].mT
        covariance[:, dimensions] = covariance[:, :, dimensions] = 0
        covariance[:, dimensions, dimensions] = np.log(10) ** 2
        pooled["mean"][:, dimensions], pooled["root"] = list(sparse_dimensions.values()), np.linalg.cholesky(covariance)
    return pooled
