"""The density of a record under one mixture component, updated incrementally as its cells change.

Let J be the non-zero free numeric fields, z_j = log(abs(x_j) + u_j), and c range over the categorical fields. Then

    f(x, u, n, k) = weight_k / P(no structural zero | k)
                    * prod_c category_probability_k(x_c) * prod_j sign_probability_kj(sign x_j)
                    * prod_{j in J} noise_probability_j(n_j) h_j(x_j) / (abs(x_j) + u_j)
                    * Normal(z_J; (mean_k + sum_c category_effect(x_c))_J, covariance_k[J, J] + diag(noise_variance(n)))

where h is the heaping factor, and 1 / (abs(x_j) + u_j) the Jacobian of the logarithm. A skipped cell has no sign or
category probability: see `kernels.target.routing`.

The latent magnitudes of zeros and the added noise are integrated out exactly, because conditioning on either would
tie the record to its component. A slot represents the precision matrix after the sweep operator (Goodnight, 1979,
The American Statistician 33, 149-158) has been applied to the zeros. The matrix is never formed:

    swept = precision - sum_i term_scales[i] outer(term_vectors[i], term_vectors[i]) + diag(correction)

`gradient` is swept @ (z - mean), and `diagonal` is the diagonal of swept. For a dimension that is swept out, they are
minus the conditional mean of its residual and minus its conditional variance.
"""

import math

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.runtime.jit import INT_ZERO, jit_internal
from editrules.kernels.runtime.simd import (
    FLOAT64_LANES,
    add_scaled,
    add_scaled_rows,
    add_scaled_rows_to_four,
    copy_array,
    dot,
    fill_zeros,
    load_vector,
    log,
    store_vector,
)
from editrules.kernels.structures.parameters import ZERO
from editrules.kernels.structures.workspace import SLOT_COUNT, KernelContext
from editrules.kernels.target.heaping import get_heaping_class

LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)
MIN_VARIANCE = 1e-12


@jit_internal
def get_sign_class(value: float) -> int:
    return ZERO + int(value > 0.0) - int(value < 0.0)


@jit_internal
def _finish_column(context: KernelContext, slot: int, dimension: int, column: FloatArray, applied_count: int) -> None:
    """Subtract the rank-one terms from `applied_count` onwards from `column`. Its diagonal entry is not valid."""
    workspace = context.workspace
    count = workspace.slots[slot].term_count
    for term in range(applied_count, count):
        workspace.row_factors[term - applied_count] = (
            -workspace.term_scales[slot, term] * workspace.term_vectors[slot, term, dimension]
        )
    add_scaled_rows(column, workspace.row_factors, workspace.term_vectors[slot][applied_count:], count - applied_count)


@jit_internal
def _compute_column(context: KernelContext, slot: int, dimension: int, column: FloatArray) -> None:
    copy_array(column, context.mixture.padded.precision[context.workspace.slots[slot].component, dimension])
    _finish_column(context, slot, dimension, column, INT_ZERO)


@jit_internal
def multiply_by_precision(context: KernelContext, slot: int, vector: FloatArray, product: FloatArray) -> None:
    """Set product = swept @ vector."""
    workspace = context.workspace
    count = workspace.slots[slot].term_count
    for offset in range(0, len(product), FLOAT64_LANES):
        store_vector(product, offset, load_vector(workspace.correction[slot], offset) * load_vector(vector, offset))
    add_scaled_rows(
        product,
        vector,
        context.mixture.padded.precision[workspace.slots[slot].component],
        len(context.layout.dimension_fields),
    )
    for term in range(count):
        workspace.row_factors[term] = -workspace.term_scales[slot, term] * dot(
            workspace.term_vectors[slot, term], vector
        )
    add_scaled_rows(product, workspace.row_factors, workspace.term_vectors[slot], count)


@jit_internal
def _append_rank_one_term(
    context: KernelContext,
    slot: int,
    dimension: int,
    pivot: float,
    step: float,
    pivot_term: float,
    pivot_diagonal: float,
) -> None:
    """Apply the sweep operator or its inverse to `dimension`, whose column is already in the next term vector."""
    workspace = context.workspace
    count = workspace.slots[slot].term_count
    term, diagonal, gradient = workspace.term_vectors[slot, count], workspace.diagonal[slot], workspace.gradient[slot]
    scale = 1.0 / pivot
    workspace.correction[slot, dimension] += pivot_diagonal - diagonal[dimension] + scale * pivot_term * pivot_term
    for offset in range(0, len(term), FLOAT64_LANES):
        store_vector(gradient, offset, load_vector(gradient, offset) + step * load_vector(term, offset))
        store_vector(
            diagonal,
            offset,
            load_vector(diagonal, offset) - scale * load_vector(term, offset) * load_vector(term, offset),
        )
    term[dimension], diagonal[dimension] = pivot_term, pivot_diagonal
    workspace.term_scales[slot, count] = scale
    workspace.slots[slot].term_count = count + 1


@jit_internal
def _sweep_out(context: KernelContext, slot: int, dimension: int, residual: float, noise_variance: float) -> None:
    """Marginalize `dimension` out of the slot's density. Its column is already in the next term vector."""
    workspace = context.workspace
    pivot = workspace.diagonal[slot, dimension]
    deviation = workspace.gradient[slot, dimension] / pivot
    _append_rank_one_term(
        context, slot, dimension, pivot, -deviation, pivot - 1.0, -max(1.0 / pivot - noise_variance, MIN_VARIANCE)
    )
    workspace.gradient[slot, dimension] = deviation - residual
    workspace.slots[slot].log_density -= 0.5 * (math.log(pivot) - pivot * deviation * deviation) - LOG_SQRT_TWO_PI


@jit_internal
def _remove_dimension(
    context: KernelContext, slot: int, dimension: int, residual: float, noise_variance: float
) -> None:
    workspace = context.workspace
    _compute_column(context, slot, dimension, workspace.term_vectors[slot, workspace.slots[slot].term_count])
    _sweep_out(context, slot, dimension, residual, noise_variance)


@jit_internal
def _remove_dimensions(context: KernelContext, slot: int, dimensions: IntArray, residual: FloatArray) -> None:
    """Marginalize `dimensions` out of a slot with no terms, four per pass: this dominates the time of wide records."""
    workspace = context.workspace
    precision = context.mixture.padded.precision[workspace.slots[slot].component]
    for applied_count in range(0, len(dimensions) - 3, 4):
        for position in range(4):
            copy_array(
                workspace.term_vectors[slot, applied_count + position], precision[dimensions[applied_count + position]]
            )
            for term in range(applied_count):
                workspace.panel_factors[term, position] = (
                    -workspace.term_scales[slot, term]
                    * workspace.term_vectors[slot, term, dimensions[applied_count + position]]
                )
        add_scaled_rows_to_four(workspace.term_vectors[slot], workspace.panel_factors, applied_count)
        for position in range(applied_count, applied_count + 4):
            _finish_column(context, slot, dimensions[position], workspace.term_vectors[slot, position], applied_count)
            _sweep_out(context, slot, dimensions[position], residual[dimensions[position]], 0.0)
    for dimension in dimensions[len(dimensions) - len(dimensions) % 4 :]:
        _remove_dimension(context, slot, dimension, residual[dimension], 0.0)


@jit_internal
def _insert_dimension(
    context: KernelContext, slot: int, dimension: int, residual: float, noise_variance: float
) -> None:
    """Multiply the slot's density by the conditional normal of a swept-out `dimension`, with `noise_variance` added."""
    workspace = context.workspace
    variance = max(-workspace.diagonal[slot, dimension], MIN_VARIANCE) + noise_variance
    deviation = residual + workspace.gradient[slot, dimension]
    _compute_column(context, slot, dimension, workspace.term_vectors[slot, workspace.slots[slot].term_count])
    _append_rank_one_term(context, slot, dimension, -variance, deviation / variance, 1.0 - variance, 1.0 / variance)
    workspace.gradient[slot, dimension] = deviation / variance
    workspace.slots[slot].log_density -= 0.5 * (math.log(variance) + deviation * deviation / variance) + LOG_SQRT_TWO_PI


@jit_internal
def _set_log_magnitude(context: KernelContext, dimension: int, log_magnitude: float) -> None:
    cell = context.workspace.cells[context.layout.dimension_fields[dimension]]
    cell.log_magnitude = log_magnitude
    cell.log_heaping_jacobian = (
        context.mixture.log_heaping_factor[dimension, get_heaping_class(context, cell.value)] - log_magnitude
    )


@jit_internal
def compute_log_magnitudes(context: KernelContext) -> None:
    """Set `log_magnitude` and `log_heaping_jacobian` in the cell of every dimension."""
    layout, workspace = context.layout, context.workspace
    magnitudes = workspace.column
    for dimension, field in enumerate(layout.dimension_fields):
        cell = workspace.cells[field]
        magnitudes[dimension] = abs(cell.value) + cell.dither if cell.value else 1.0
    for offset in range(0, len(magnitudes), FLOAT64_LANES):
        store_vector(workspace.vectors[1], offset, log(load_vector(magnitudes, offset)))
    for dimension in range(len(layout.dimension_fields)):
        _set_log_magnitude(context, dimension, workspace.vectors[1, dimension])


@jit_internal
def compute_cell_log_terms(context: KernelContext, component: int, dimension: int) -> float:
    """Return the log of the factors of f that belong to `dimension`, except the normal density."""
    mixture = context.mixture
    cell = context.workspace.cells[context.layout.dimension_fields[dimension]]
    if cell.is_skipped:
        return 0.0
    total: float = mixture.log_sign_probability[component, dimension, get_sign_class(cell.value)]
    return (
        total
        if cell.value == 0.0
        else total + mixture.log_noise_probability[dimension, cell.noise_class] + cell.log_heaping_jacobian
    )


@jit_internal
def initialize_slot(context: KernelContext, slot: int, component: int) -> None:
    """Compute log f of the current values under `component`, and the slot's cached terms."""
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    residual, mean = workspace.vectors[0], workspace.mean[slot]
    log_factors = mixture.log_scale[component]
    copy_array(mean, mixture.padded.mean[component])
    fill_zeros(residual)
    fill_zeros(workspace.correction[slot])
    for field in layout.categorical_fields:
        category = layout.fields[field].offset + int(workspace.cells[field].value)
        log_factors += (
            0.0 if workspace.cells[field].is_skipped else mixture.log_category_probability[component, category]
        )
        add_scaled(mean, 1.0, mixture.padded.category_effect[category])
    swept_count = 0
    for dimension, field in enumerate(layout.dimension_fields):
        workspace.swept_dimensions[swept_count] = dimension
        swept_count += (workspace.cells[field].value == 0.0) | (workspace.cells[field].noise_class != 0)
        residual[dimension] = (
            0.0 if workspace.cells[field].value == 0.0 else workspace.cells[field].log_magnitude - mean[dimension]
        )
        log_factors += compute_cell_log_terms(context, component, dimension)
        workspace.diagonal[slot, dimension] = mixture.padded.precision[component, dimension, dimension]
    slot_state = workspace.slots[slot]
    slot_state.component, slot_state.term_count, slot_state.is_active = component, 0, True
    multiply_by_precision(context, slot, residual, workspace.gradient[slot])
    slot_state.log_density = log_factors - 0.5 * dot(residual, workspace.gradient[slot])
    _remove_dimensions(context, slot, workspace.swept_dimensions[:swept_count], residual)
    for position in range(swept_count):
        dimension = workspace.swept_dimensions[position]
        noise_class = workspace.cells[layout.dimension_fields[dimension]].noise_class
        if noise_class:
            _insert_dimension(
                context, slot, dimension, residual[dimension], mixture.noise_variance[dimension, noise_class]
            )


@jit_internal
def set_cell(context: KernelContext, field: int, value: float, dither: float, noise_class: int) -> None:
    """Set a free numeric field, and update every active slot. The likelihood terms are not updated."""
    mixture, workspace = context.mixture, context.workspace
    cell, dimension = workspace.cells[field], context.layout.fields[field].dimension
    was_zero, old_log_magnitude, old_noise = cell.value == 0.0, cell.log_magnitude, cell.noise_class
    for slot_state in workspace.slots:
        if slot_state.is_active:
            slot_state.log_density -= compute_cell_log_terms(context, slot_state.component, dimension)
    cell.value, cell.proposed, cell.dither, cell.noise_class = value, value, dither, noise_class
    _set_log_magnitude(context, dimension, math.log(abs(value) + dither) if value else 0.0)
    for slot in range(SLOT_COUNT):
        slot_state = workspace.slots[slot]
        if not slot_state.is_active:
            continue
        slot_state.log_density += compute_cell_log_terms(context, slot_state.component, dimension)
        if slot_state.term_count + 2 > workspace.term_scales.shape[1]:
            initialize_slot(context, slot, slot_state.component)
        elif not was_zero and value != 0.0 and noise_class == old_noise:
            step = cell.log_magnitude - old_log_magnitude
            slot_state.log_density -= step * (
                workspace.gradient[slot, dimension] + 0.5 * step * workspace.diagonal[slot, dimension]
            )
            new_gradient = workspace.gradient[slot, dimension] + step * workspace.diagonal[slot, dimension]
            _compute_column(context, slot, dimension, workspace.column)
            add_scaled(workspace.gradient[slot], step, workspace.column)
            workspace.gradient[slot, dimension] = new_gradient
        else:
            if not was_zero:
                _remove_dimension(
                    context,
                    slot,
                    dimension,
                    old_log_magnitude - workspace.mean[slot, dimension],
                    mixture.noise_variance[dimension, old_noise],
                )
            if value != 0.0:
                _insert_dimension(
                    context,
                    slot,
                    dimension,
                    cell.log_magnitude - workspace.mean[slot, dimension],
                    mixture.noise_variance[dimension, noise_class],
                )
