"""Updates of a record's dithers and noise classes, and draws of its noise-free log magnitudes."""

import math

import numpy as np

from editrules.array_types import FloatArray
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_normal, draw_uniform
from editrules.kernels.runtime.simd import add_scaled_rows, fill_zeros
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.line_conditional import compute_noise_densities
from editrules.kernels.target.mixture_density import MIN_VARIANCE, multiply_by_precision, set_cell

# A dither update is attempted with probability min(1, this / abs(value)): it hardly changes a large value's density.
_DITHER_UPDATE_SCALE = 5.0
# Within two standard deviations, the odds of a noise class above 0 are at most exp(2) < 7.39 times the prior odds.
_MAX_SQUARED_DEVIATION, _MAX_ODDS_RATIO = 4.0, 7.39


@jit_internal
def update_noise_and_dither(context: KernelContext) -> None:
    """Update the dither and then the noise class of each non-zero cell, given everything else.

    Let e be the deviation of z = log(abs(x) + u) from its conditional mean given the other cells, and P its conditional
    precision, including the noise.

    Dither: an independence Metropolis step, attempted with a probability that depends only on x. It proposes u' uniform
    on (-0.5, 0.5), and with d = z' - z accepts with probability

        min(1, exp(-d - P d (e + d / 2)))

    which is the ratio of the Jacobians times the ratio of the conditional normal densities.

    Noise class: a Gibbs step. With v the conditional variance without noise,

        P(n | rest)  proportional to  noise_probability[n] Normal(e; 0, v + noise_variance[n])

    It is drawn by inversion, from the highest class down. The densities are not computed when n = 0 and the bound
    _MAX_ODDS_RATIO shows that the uniform variate selects class 0, so the draw is still exact.

    Only the current slot is read, so the proposed slot must be inactive.
    """
    mixture, workspace = context.mixture, context.workspace
    slot = workspace.record_state[0].slot
    for dimension, field in enumerate(context.layout.dimension_fields):
        cell = workspace.cells[field]
        if cell.value == 0.0:
            continue
        pivot = workspace.diagonal[slot, dimension]
        deviation = workspace.gradient[slot, dimension] / pivot
        dither, noise_class = cell.dither, cell.noise_class
        if draw_uniform(workspace.rng_state) * abs(cell.value) < _DITHER_UPDATE_SCALE:
            proposed_dither = draw_uniform(workspace.rng_state) - 0.5
            step = math.log(abs(cell.value) + proposed_dither) - cell.log_magnitude
            if draw_uniform(workspace.rng_state) < math.exp(-step * (1.0 + pivot * (deviation + 0.5 * step))):
                dither, deviation = proposed_dither, deviation + step
            count_move(workspace.move_counts, Move.DITHER, dither != cell.dither)
        u, no_noise_probability = draw_uniform(workspace.rng_state), mixture.noise_probability[dimension, 0]
        if (
            noise_class
            or pivot * deviation * deviation > _MAX_SQUARED_DEVIATION
            or u * no_noise_probability < _MAX_ODDS_RATIO * (1.0 - no_noise_probability)
        ):
            variance = max(1.0 / pivot - mixture.noise_variance[dimension, noise_class], MIN_VARIANCE)
            remainder = u * compute_noise_densities(context, dimension, deviation, variance)
            noise_class = len(workspace.noise_densities) - 1
            while noise_class > 0 and remainder > workspace.noise_densities[noise_class]:
                remainder -= workspace.noise_densities[noise_class]
                noise_class -= 1
        count_move(workspace.move_counts, Move.NOISE_CLASS, noise_class != cell.noise_class)
        if dither != cell.dither or noise_class != cell.noise_class:
            set_cell(context, field, cell.value, dither, noise_class)


@jit_internal
def draw_deviation(context: KernelContext, component: int, deviation: FloatArray) -> None:
    """Fill `deviation` with a draw from Normal(0, covariance of `component`)."""
    layout, workspace = context.layout, context.workspace
    for dimension in range(len(layout.dimension_fields)):
        workspace.row_factors[dimension] = draw_normal(workspace.rng_state)
    fill_zeros(deviation)
    add_scaled_rows(
        deviation,
        workspace.row_factors,
        context.mixture.padded.cholesky_factor[component],
        len(layout.dimension_fields),
    )


@jit_internal
def draw_latent_log_magnitudes(context: KernelContext, log_magnitudes: FloatArray) -> None:
    """Draw the noise-free log magnitudes of all dimensions, zeros included, given the record and its component.

    By Matheron's rule, with a ~ Normal(mean, S), noise draws b ~ Normal(0, N) and the non-zero dimensions J,

        a + S[:, J] inverse(S[J, J] + N) (z_J - a_J - b)

    has the required conditional distribution. The result is written to `log_magnitudes`.
    """
    layout, mixture, workspace = context.layout, context.mixture, context.workspace
    slot = workspace.record_state[0].slot
    for dimension, field in enumerate(layout.dimension_fields):
        log_magnitudes[dimension] = workspace.cells[field].log_magnitude
    if workspace.slots[slot].term_count == 0:
        return
    prior_draw, residual, weighted_residual = workspace.vectors[0], workspace.vectors[1], workspace.vectors[2]
    draw_deviation(context, workspace.slots[slot].component, prior_draw)
    fill_zeros(residual)
    for dimension, field in enumerate(layout.dimension_fields):
        cell = workspace.cells[field]
        if cell.noise_class:
            log_magnitudes[dimension] -= np.sqrt(mixture.noise_variance[dimension, cell.noise_class]) * draw_normal(
                workspace.rng_state
            )
        residual[dimension] = (
            0.0
            if cell.value == 0.0
            else log_magnitudes[dimension] - workspace.mean[slot, dimension] - prior_draw[dimension]
        )
    multiply_by_precision(context, slot, residual, weighted_residual)
    for dimension, field in enumerate(layout.dimension_fields):
        cell = workspace.cells[field]
        if cell.value == 0.0:
            log_magnitudes[dimension] = (
                workspace.mean[slot, dimension] + prior_draw[dimension] - weighted_residual[dimension]
            )
        else:
            log_magnitudes[dimension] -= (
                mixture.noise_variance[dimension, cell.noise_class] * weighted_residual[dimension]
            )
