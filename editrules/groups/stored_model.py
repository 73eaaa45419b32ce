"""The specification and draws of a group model: for a fit, and from the content of a model file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from editrules.array_types import IntArray
from editrules.errors import InputError
from editrules.groups.design import build_encoding, choose_design, scale_values
from editrules.groups.kernels.structures import Model
from editrules.groups.layout import build_layout
from editrules.groups.parameters import GroupChain, build_models, is_chain_consistent
from editrules.groups.specification import GroupSpecification
from editrules.groups.structure import GroupStructure
from editrules.model.predictors import Predictor
from editrules.model.specification import ModelData
from editrules.persistence.artifact import ModelArtifact
from editrules.persistence.group_schema import GroupColumn, GroupHeader
from editrules.persistence.schema import Arrays, ModelHeader
from editrules.rules.codes import find_category_indices
from editrules.rules.groups.check import GroupChecker


class GroupPosterior(NamedTuple):
    """The retained draws of all chains. The last attributes are those of `PosteriorDraws` that have no meaning here."""

    chains: list[GroupChain]
    draws: list[list[Model]]
    record_count: int  # of the sample that was fitted
    occupied_component_count: int = 1
    rejected_per_record: float = 0.0


def build_posterior(specification: GroupSpecification, chains: list[GroupChain], record_count: int) -> GroupPosterior:
    return GroupPosterior(chains, [build_models(specification, chain) for chain in chains], record_count)


def build_fit_specification(
    data: ModelData, checker: GroupChecker, training_groups: IntArray, kept_categories: Mapping[int, IntArray]
) -> GroupSpecification:
    """Return the specification for a fit to `training_groups`.

    `kept_categories` has, for each categorical field or predictor, the categories that get a level of their own.
    """
    structure, grouping = GroupStructure(checker.system), checker.grouping
    is_passing = ~grouping.find_groups_with(data.failing)[training_groups]
    rows = grouping.select_groups(training_groups[is_passing] if is_passing.mean() > 0.2 else training_groups)[0]
    design = choose_design(data, structure, rows, grouping.labels[rows])
    is_unobserved = (np.isnan(data.grid_values) | ~data.training_mask[:, None]).all(0)
    for field in np.flatnonzero(is_unobserved).tolist():
        definition = structure.definitions.get(field)
        if (
            not definition
            or is_unobserved[list(structure.list_inputs([definition]) - structure.definitions.keys())].any()
        ):
            design[field] = design[field].model_copy(update={"is_unobserved": True})
    category_counts = [len(field.codes or ()) for field in data.system.fields]
    category_counts += [predictor.category_count for predictor in data.predictors]
    levels: list[IntArray | None] = [None] * len(design)
    level_counts = [0] * len(design)
    for column, kept in kept_categories.items():
        levels[column] = column_levels = np.full(category_counts[column], len(kept))
        column_levels[kept], level_counts[column] = np.arange(len(kept)), len(kept) + 1
    encoding = build_encoding(data, design, levels, level_counts, [1.0] * len(design))
    return GroupSpecification(
        data, grouping, structure, design, build_layout(structure, len(data.predictors)), encoding
    )


def _fill_predictors(
    data: ModelData, header: ModelHeader, design: Sequence[GroupColumn], names: Sequence[str]
) -> ModelData:
    """Return `data` with all of the model's predictors. An absent one is the last level, or the middle of its range."""
    by_name, predictors = {predictor.name: predictor for predictor in data.predictors}, []
    for name, stored, column in zip(names, header.predictors, design[len(header.fields) :], strict=True):
        middle = scale_values(np.array([column.lower, column.upper]), column.is_log).mean()
        value = np.sign(middle) * np.expm1(abs(middle)) if column.is_log else middle
        level_count = 0 if stored.categories is None else len(stored.categories) + 1
        constant = np.full(len(data.grid_values), level_count - 1.0 if level_count else value)
        predictors.append(by_name.get(name) or Predictor(name, constant, level_count))
    return replace(data, predictors=tuple(predictors))


def build_stored_specification(data: ModelData, checker: GroupChecker, model: ModelArtifact) -> GroupSpecification:
    """Return the specification under which the stored `model` applies to `data`."""
    header, predictor_names = model.header, [spec.name for spec in model.predictor_specs]
    assert header.groups is not None
    design = list(header.groups.columns)
    data = _fill_predictors(data, header, design, predictor_names)
    levels: list[IntArray | None] = [
        None
        if stored.categories is None
        else np.array(find_category_indices(field.codes or (), stored.categories), np.int64)
        for field, stored in zip(data.system.fields, header.fields, strict=True)
    ]
    levels += [
        np.arange(predictor.category_count) if predictor.category_count else None for predictor in data.predictors
    ]
    level_counts = [0 if categories is None else len(categories) + 1 for categories in header.column_categories]
    units = [
        10.0 ** (stored.decimals - field.decimals)
        for field, stored in zip(data.system.fields, header.fields, strict=True)
    ]
    encoding = build_encoding(data, design, levels, level_counts, units + [1.0] * len(data.predictors))
    structure = GroupStructure(checker.system)
    return GroupSpecification(
        data, checker.grouping, structure, design, build_layout(structure, len(data.predictors)), encoding
    )


def load_posterior(specification: GroupSpecification, header: ModelHeader, arrays: Arrays) -> GroupPosterior:
    """Return the draws of a stored model. Raise InputError if they do not fit `specification`."""
    chains = [
        GroupChain(*(arrays[f"{index}/{name}"] for name in GroupChain._fields))
        for index in range(len(header.component_counts))
    ]
    column_count = len(specification.design)
    if any(column >= column_count for design in specification.design for _, column in design.regressors) or not all(
        is_chain_consistent(specification, chain) for chain in chains
    ):
        raise InputError("The model's trees do not fit its rules and fields. Fit a new model.")
    return build_posterior(specification, chains, header.sample_size)


def export_posterior(specification: GroupSpecification, posterior: GroupPosterior) -> tuple[GroupHeader, Arrays]:
    """Return the group header and the arrays of a model file."""
    header = GroupHeader(
        columns=tuple(specification.design),
        node_counts=tuple(len(chain.nodes) for chain in posterior.chains),
        table_sizes=tuple(chain.tables.shape[1] for chain in posterior.chains),
        confusion_size=posterior.chains[0].confusion.shape[1],
    )
    chains = enumerate(posterior.chains)
    return header, {f"{index}/{name}": array for index, chain in chains for name, array in chain._asdict().items()}
