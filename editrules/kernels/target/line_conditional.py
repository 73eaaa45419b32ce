"""The mixture density of a line's free fields, given the rest of the record. `mixture_density` has the notation."""

import math

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_categorical_with_total
from editrules.kernels.runtime.simd import exp, load_vector, reduce_sum, sqrt, store_vector
from editrules.kernels.structures.layout import MAX_LINE_FREE_FIELDS
from editrules.kernels.structures.workspace import SLOT_COUNT, KernelContext
from editrules.kernels.target.mixture_density import (
    LOG_SQRT_TWO_PI,
    MIN_VARIANCE,
    compute_cell_log_terms,
    get_sign_class,
)

MEAN_COLUMN = MAX_LINE_FREE_FIELDS  # the column of `Workspace.conditional` that holds the means


@jit_internal
def condition_on_rest(context: KernelContext, slot: int, line_index: int) -> float:
    """Factor f into the density of the line's free fields given all other fields, and that of the other fields.

    Writes the covariance (without noise) and mean of the line's log magnitudes to `conditional[slot]`, and returns the
    log of the second factor. Neither depends on the position on the line.
    """
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    line = layout.lines[line_index]
    slot_state, count, conditional = workspace.slots[slot], line.derived_start - line.start, workspace.conditional[slot]
    for a in range(count):
        dimension = layout.fields[layout.terms[line.start + a].field].dimension
        conditional[a, a] = workspace.diagonal[slot, dimension]
        conditional[a, MEAN_COLUMN] = workspace.gradient[slot, dimension]
        for b in range(a):
            other_dimension = layout.fields[layout.terms[line.start + b].field].dimension
            precision_entry = mixture.padded.precision[slot_state.component, dimension, other_dimension]
            for term in range(slot_state.term_count):
                precision_entry -= (
                    workspace.term_scales[slot, term]
                    * workspace.term_vectors[slot, term, dimension]
                    * workspace.term_vectors[slot, term, other_dimension]
                )
            conditional[a, b] = conditional[b, a] = precision_entry
    log_rest: float = slot_state.log_density
    for a in range(count):
        field = layout.terms[line.start + a].field
        cell, dimension = workspace.cells[field], layout.fields[field].dimension
        log_rest -= compute_cell_log_terms(context, slot_state.component, dimension)
        if cell.value == 0.0:
            continue
        pivot = conditional[a, a]
        deviation = conditional[a, MEAN_COLUMN] / pivot
        log_rest -= 0.5 * (math.log(pivot) - pivot * deviation * deviation) - LOG_SQRT_TWO_PI
        for b in range(count):
            if b != a:
                conditional[b, MEAN_COLUMN] -= conditional[b, a] * deviation
                for c in range(count):
                    if c != a:
                        conditional[b, c] -= conditional[b, a] * conditional[a, c] / pivot
        for b in range(count):
            conditional[a, b] = conditional[b, a] = conditional[a, b] / pivot
        conditional[a, a] = mixture.noise_variance[dimension, cell.noise_class] - 1.0 / pivot
        conditional[a, MEAN_COLUMN] = deviation - (cell.log_magnitude - workspace.mean[slot, dimension])
    for a in range(count):
        conditional[a, MEAN_COLUMN] = (
            workspace.mean[slot, layout.fields[layout.terms[line.start + a].field].dimension]
            - conditional[a, MEAN_COLUMN]
        )
        for b in range(count):
            conditional[a, b] = -conditional[a, b]
        conditional[a, a] = max(conditional[a, a], MIN_VARIANCE)
    return log_rest


@jit_internal
def compute_noise_densities(context: KernelContext, dimension: int, deviation: float, variance: float) -> float:
    """Set noise_densities[n] = P(n) Normal(deviation; 0, variance + noise_variance[n]), and return their sum."""
    mixture = context.mixture
    precision = 1.0 / (variance + load_vector(mixture.noise_variance[dimension], 0))
    exponentials = exp(precision * (-0.5 * deviation * deviation) - LOG_SQRT_TWO_PI)
    densities = load_vector(mixture.noise_probability[dimension], 0) * sqrt(precision) * exponentials
    store_vector(context.workspace.noise_densities, 0, densities)
    return reduce_sum(densities)


@jit_internal
def compute_proposed_density(
    context: KernelContext, slot: int, line_index: int, candidate: int, is_current: bool
) -> float:
    """Draw noise classes for the line's proposed values, and return their importance weight given the other cells.

    For each free field in turn, n_j is drawn in proportion to P(n_j) Normal(z_j | earlier fields, other cells, n_j).
    The conditional density divided by the probability of these draws is

        prod_j sign_probability_j  *  prod_{j non-zero} sum_n P(n) Normal(z_j | earlier fields, other cells, n)

    which is returned. If `is_current`, the current classes replace the draws. The classes are written to
    `candidate_noise[candidate]`. Requires `condition_on_rest`; excludes the heaping factors and the Jacobian.
    """
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    line = layout.lines[line_index]
    count, conditional = line.derived_start - line.start, workspace.conditional[SLOT_COUNT]
    for a in range(count):
        conditional[a, MEAN_COLUMN] = workspace.conditional[slot, a, MEAN_COLUMN]
        for b in range(a + 1):
            conditional[a, b] = workspace.conditional[slot, a, b]
    density = 1.0
    for a in range(count):
        field = layout.terms[line.start + a].field
        cell, dimension = workspace.cells[field], layout.fields[field].dimension
        density *= mixture.sign_probability[workspace.slots[slot].component, dimension, get_sign_class(cell.proposed)]
        workspace.candidate_noise[candidate, a] = 0
        if cell.proposed == 0.0:
            continue
        deviation = cell.proposed_log_magnitude - conditional[a, MEAN_COLUMN]
        total = compute_noise_densities(context, dimension, deviation, conditional[a, a])
        density *= total
        noise_class = (
            cell.noise_class
            if is_current
            else draw_categorical_with_total(workspace.rng_state, workspace.noise_densities, total)
        )
        workspace.candidate_noise[candidate, a] = noise_class
        variance = conditional[a, a] + mixture.noise_variance[dimension, noise_class]
        for b in range(a + 1, count):
            conditional[b, MEAN_COLUMN] += conditional[b, a] * deviation / variance
            for c in range(a + 1, b + 1):
                conditional[b, c] -= conditional[b, a] * conditional[c, a] / variance
            conditional[b, b] = max(conditional[b, b], MIN_VARIANCE)
    return density
