"""The proposal g of one cell's value in a joint move: its reported value, or else a draw like the mixture's."""

import math
from typing import NamedTuple

import numpy as np

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_normal, draw_uniform
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER, NONE
from editrules.kernels.structures.parameters import MAX_SPIKE_COUNT, ZERO
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.error_likelihood import compute_cell_likelihood
from editrules.kernels.target.mixture_density import LOG_SQRT_TWO_PI, MIN_VARIANCE, get_sign_class
from editrules.kernels.target.routing import is_reported_as_skipped
from editrules.kernels.target.spikes import has_spikes

_MIN_VALID_PROBABILITY = 1e-20  # the mixture gives less to an invalid category, and to not applicable
_UNIFORM_WEIGHT = 0.1  # added to the category probabilities, because another component may suit the category
_REPORTED_PROBABILITY = 0.8  # of proposing the reported value of a numeric cell
_MAX_SPIKE_PROBABILITY = 0.95


class NumberProposal(NamedTuple):
    """The normal distribution of a log magnitude, before noise, and the component that gives the sign."""

    component: int
    mean: float
    variance: float


@jit_internal
def build_conditional_proposal(context: KernelContext, field: int) -> NumberProposal:
    """Return the current slot's conditional distribution of `field`, whose value must be 0."""
    workspace, dimension = context.workspace, context.layout.fields[field].dimension
    slot = workspace.record_state[0].slot
    mean = workspace.mean[slot, dimension] - workspace.gradient[slot, dimension]
    return NumberProposal(
        workspace.slots[slot].component, mean, max(-workspace.diagonal[slot, dimension], MIN_VARIANCE)
    )


@jit_internal
def fill_category_weights(context: KernelContext, field: int, component: int, excluded_category: int) -> float:
    """Set `category_weights` to g up to a constant, and return their sum.

    The equivalence class of `excluded_category` gets no weight, unless that is NONE.
    """
    layout, workspace = context.layout, context.workspace
    field_info, cell = layout.fields[field], workspace.cells[field]
    excluded_class = (
        NONE if excluded_category == NONE else layout.category_classes[field_info.offset + excluded_category]
    )
    total = 0.0
    for category in range(field_info.category_count):
        probability = context.mixture.category_probability[component, field_info.offset + category]
        weight = 0.0
        if (
            probability > _MIN_VALID_PROBABILITY
            and layout.category_classes[field_info.offset + category] != excluded_class
            and not (cell.locked and category != cell.reported)
        ):
            likelihood = compute_cell_likelihood(context, field, float(category))
            weight = (probability + _UNIFORM_WEIGHT / field_info.category_count) * likelihood
        workspace.category_weights[category] = weight
        total += weight
    return total


@jit_internal
def _get_reported_probability(context: KernelContext, field: int) -> float:
    cell = context.workspace.cells[field]
    if math.isnan(cell.reported) or (
        context.layout.fields[field].section != NONE and is_reported_as_skipped(context, field)
    ):
        return 0.0
    return 1.0 if cell.locked else _REPORTED_PROBABILITY


@jit_internal
def _compute_log_normal_density(magnitude: float, mean: float, variance: float) -> float:
    return math.exp(-0.5 * (math.log(magnitude) - mean) ** 2 / variance - LOG_SQRT_TWO_PI) / (
        magnitude * math.sqrt(variance)
    )


@jit_internal
def _fill_spike_masses(context: KernelContext, field: int, mean: float, variance: float) -> tuple[float, float]:
    """Set `spike_masses` to each spike's weighted density. Return their sum, and the probability of proposing one."""
    if not has_spikes(context, field):
        return 1.0, 0.0
    mixture, dimension, masses = context.mixture, context.layout.fields[field].dimension, context.workspace.spike_masses
    total = 1e-300
    for index in range(MAX_SPIKE_COUNT):
        value, masses[index] = mixture.spike_values[dimension, index], 0.0
        if value > 0.0:
            masses[index] = math.exp(mixture.spike_log_weight[dimension, index]) * _compute_log_normal_density(
                value, mean, variance
            )
            total += masses[index]
    other_mass = math.exp(mixture.spike_log_weight[dimension, MAX_SPIKE_COUNT])
    return total, min(total / (total + other_mass), _MAX_SPIKE_PROBABILITY)


@jit_internal
def compute_number_log_density(
    context: KernelContext, field: int, proposal: NumberProposal, value: float, dither: float, noise_class: int
) -> float:
    """Return log g of a numeric cell's value, dither and noise class. `draw_number` describes g."""
    mixture, dimension = context.mixture, context.layout.fields[field].dimension
    density = mixture.sign_probability[proposal.component, dimension, get_sign_class(value)]
    noise_probability = 1.0
    if value != 0.0:
        variance = proposal.variance + mixture.noise_variance[dimension, noise_class]
        magnitude_density = _compute_log_normal_density(abs(value) + dither, proposal.mean, variance)
        if value > 0.0 and has_spikes(context, field):
            total, spike_probability = _fill_spike_masses(context, field, proposal.mean, variance)
            magnitude_density *= 1.0 - spike_probability
            for index in range(MAX_SPIKE_COUNT):
                if mixture.spike_values[dimension, index] == value:
                    magnitude_density += spike_probability * context.workspace.spike_masses[index] / total
        density *= magnitude_density
        noise_probability = mixture.noise_probability[dimension, noise_class]
    reported_probability = _get_reported_probability(context, field)
    density = (1.0 - reported_probability) * density + reported_probability * (
        value == context.workspace.cells[field].reported
    )
    return math.log(noise_probability * density + 1e-300)


@jit_internal
def draw_number(context: KernelContext, field: int, proposal: NumberProposal) -> tuple[float, float, int]:
    """Draw a value, its dither and its noise class from g. The value is NaN if it rounds to 0 or is too large.

    The noise class comes from its prior. The value is the reported one with a fixed probability. Otherwise it has the
    component's sign, and a magnitude from the log-normal or, by its weighted density, from among the spikes.
    """
    mixture, workspace, dimension = context.mixture, context.workspace, context.layout.fields[field].dimension
    noise_class = draw_categorical(workspace.rng_state, mixture.noise_probability[dimension])
    value, dither = workspace.cells[field].reported, draw_uniform(workspace.rng_state) - 0.5
    if draw_uniform(workspace.rng_state) >= _get_reported_probability(context, field):
        sign = draw_categorical(workspace.rng_state, mixture.sign_probability[proposal.component, dimension]) - ZERO
        variance = proposal.variance + mixture.noise_variance[dimension, noise_class]
        if sign == 0:
            value = 0.0
        elif (
            sign > 0
            and draw_uniform(workspace.rng_state) < _fill_spike_masses(context, field, proposal.mean, variance)[1]
        ):
            value = mixture.spike_values[dimension, draw_categorical(workspace.rng_state, workspace.spike_masses)]
        else:
            magnitude = math.exp(proposal.mean + math.sqrt(variance) * draw_normal(workspace.rng_state))
            rounded = np.floor(magnitude + 0.5)
            value, dither = sign * rounded if 0.0 < rounded < MAX_EXACT_INTEGER else np.nan, magnitude - rounded
    return value, dither, noise_class * (value != 0.0)
