"""Data augmentation for the truncation of the mixture to the feasible region."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.moves.latent_variables import draw_deviation
from editrules.kernels.runtime.jit import jit_entry_point, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_categorical_with_total, draw_normal, seed_rng
from editrules.kernels.runtime.simd import add_scaled
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import SKIPPED, ZERO
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import compute_derived_fields, satisfies_rules
from editrules.kernels.target.products import compute_products
from editrules.kernels.target.routing import section_applies, set_section_flags


class AugmentedData(NamedTuple):
    """Observed or rejected records, with the latent variables that the mixture's update conditions on."""

    component: IntArray
    log_magnitudes: FloatArray
    signs: NDArray[np.int8]
    categories: IntArray  # (record_count, categorical field count): indices in the arrays that cover all categories


@jit_internal
def _round_magnitudes(context: KernelContext, data: AugmentedData, row: int, log_magnitudes: FloatArray) -> bool:
    """Set the proposed numeric values, and return False if a non-zero magnitude rounds to 0.

    An ordinal value beyond its scale takes the nearest level: its spike weights correct for that truncation.
    """
    layout, on_grid = context.layout, True
    for dimension, field in enumerate(layout.dimension_fields):
        field_info, cell, sign = layout.fields[field], context.workspace.cells[field], data.signs[row, dimension]
        cell.proposed, data.log_magnitudes[row, dimension] = 0.0, log_magnitudes[dimension]
        if sign % 2 == 0:  # NEGATIVE or POSITIVE
            value = (sign - ZERO) * np.floor(math.exp(min(log_magnitudes[dimension] + cell.dither, 99.0)) + 0.5)
            cell.proposed = min(max(value, field_info.lowest_level), field_info.highest_level)
            on_grid &= cell.proposed != 0.0
    return on_grid


@jit_internal
def _skip_sections(context: KernelContext, data: AugmentedData, row: int, log_magnitudes: FloatArray) -> None:
    """Apply the routing to a drawn record. Its numeric filters stay, as no routed category has an effect on them."""
    layout, cells, effect = context.layout, context.workspace.cells, context.mixture.padded.category_effect
    for section_index, section in enumerate(layout.routing.sections):
        set_section_flags(context, section_index, not section_applies(context, section_index))
        for field in layout.routing.links[section.field_start : section.field_stop]:
            if cells[field].is_skipped:
                cells[field].proposed = layout.fields[field].skip_value
                if layout.fields[field].dimension != NONE:
                    data.signs[row, layout.fields[field].dimension] = SKIPPED
    for position, field in enumerate(layout.categorical_fields):
        if cells[field].is_skipped:
            add_scaled(log_magnitudes, -1.0, effect[data.categories[row, position]])
            data.categories[row, position] = layout.fields[field].offset + int(cells[field].proposed)
            add_scaled(log_magnitudes, 1.0, effect[data.categories[row, position]])


@jit_internal
def _draw_record(context: KernelContext, data: AugmentedData, row: int) -> bool:
    """Draw `row` of `data` from the mixture. Return True if it is feasible and no non-zero magnitude rounds to 0."""
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    component = data.component[row] = draw_categorical_with_total(workspace.rng_state, mixture.weight, 1.0)
    log_magnitudes = workspace.vectors[0]
    draw_deviation(context, component, log_magnitudes)
    add_scaled(log_magnitudes, 1.0, mixture.padded.mean[component])
    for block in layout.blocks:
        if block.combination_offset != NONE:
            combination = draw_categorical(
                workspace.rng_state,
                mixture.combination_probability[
                    component, block.combination_offset : block.combination_offset + block.combination_count
                ],
            )
            for position, field in enumerate(layout.adjacency[block.start : block.stop]):
                workspace.cells[field].category_class = layout.adjacency[
                    block.stop + combination * block.field_count + position
                ]
    for position, field in enumerate(layout.categorical_fields):
        field_info, probabilities = (
            layout.fields[field],
            workspace.category_weights[: layout.fields[field].category_count],
        )
        for category in range(field_info.category_count):
            is_in_class = (
                not field_info.in_block
                or layout.category_classes[field_info.offset + category] == workspace.cells[field].category_class
            )
            probabilities[category] = (
                mixture.category_probability[component, field_info.offset + category] * is_in_class
            )
        category = draw_categorical(workspace.rng_state, probabilities)
        workspace.cells[field].proposed, data.categories[row, position] = category, field_info.offset + category
        add_scaled(log_magnitudes, 1.0, mixture.padded.category_effect[field_info.offset + category])
    for dimension, field in enumerate(layout.dimension_fields):
        cell = workspace.cells[field]
        sign = data.signs[row, dimension] = draw_categorical_with_total(
            workspace.rng_state, mixture.sign_probability[component, dimension], 1.0
        )
        cell.noise_class, cell.dither = 0, 0.0  # the dither holds the noise
        if sign != ZERO:
            cell.noise_class = draw_categorical_with_total(
                workspace.rng_state, mixture.noise_probability[dimension], 1.0
            )
            if cell.noise_class:
                cell.dither = math.sqrt(mixture.noise_variance[dimension, cell.noise_class]) * draw_normal(
                    workspace.rng_state
                )
    on_grid = _round_magnitudes(context, data, row, log_magnitudes)
    if len(layout.routing.sections):
        _skip_sections(context, data, row, log_magnitudes)
        on_grid = _round_magnitudes(context, data, row, log_magnitudes)
    compute_products(context)
    compute_derived_fields(context, len(layout.lines) - 1)
    return on_grid and satisfies_rules(context)


@jit_entry_point
def draw_rejected_records(
    kernel_context: KernelContext, data: AugmentedData, record_count: int, seed: int, noise_counts: FloatArray
) -> int:
    """Draw the records that the rules would have rejected, and return their count.

    The likelihood of n feasible records has the factor P(feasible)^-n, which depends on the parameters. Since

        P(feasible)^-n = sum_{m >= 0} choose(m + n - 1, m) (1 - P(feasible))^m,

    it is the marginal likelihood of sampling from the untruncated mixture until n records are feasible. Doing so draws
    the m rejected records from their conditional distribution, and with them the parameter update is conjugate [1]_.

    Approximations: sampling stops early when `data` is full, which corrects only part of the truncation, and the draws
    ignore heaping. Structural zeros that are built into the mixture are never drawn.

    Parameters
    ----------
    kernel_context : KernelContext
        The layout, the parameters and this thread's workspace.
    data : AugmentedData
        Receives the rejected records in its first rows. Its length is the maximum of m.
    record_count : int
        The number n.
    seed : int
        Determines the random numbers.
    noise_counts : ndarray of shape (dimension_count, NOISE_CLASS_COUNT)
        The noise classes of the rejected records' non-zero cells are added to it.

    References
    ----------
    .. [1] Rao, V., Lin, L. and Dunson, D. B. (2016). Data augmentation for models based on rejection sampling.
       Biometrika 103, 319-335.
    """
    context, data_reference = get_reference(kernel_context), get_reference(data)
    seed_rng(context.workspace.rng_state, seed, -record_count)
    for cell in context.workspace.cells:
        cell.reported = np.nan
    rejected_count, accepted_count = 0, 0
    while accepted_count < record_count and rejected_count < len(data.component):
        if _draw_record(context, data_reference, rejected_count):
            accepted_count += 1
            continue
        for dimension, field in enumerate(context.layout.dimension_fields):
            noise_counts[dimension, context.workspace.cells[field].noise_class] += (
                data.signs[rejected_count, dimension] % 2 == 0
            )
        rejected_count += 1
    return rejected_count
