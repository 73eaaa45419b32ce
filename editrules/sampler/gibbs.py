"""One iteration of the blocked Gibbs sampler over the records and the parameters. The caller owns the loop."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.kernels.error_statistics import ErrorCounts
from editrules.kernels.structures.layout import Layout
from editrules.kernels.structures.parameters import MAX_COMPONENT_COUNT, NOISE_CLASS_COUNT, SKIPPED
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext, create_workspace
from editrules.kernels.truncation import AugmentedData, draw_rejected_records
from editrules.model.error_model import create_empty_counts, draw_error_parameters
from editrules.model.mixture_updates import Hyperparameters, draw_category_effects, draw_mixture
from editrules.model.parameters import ParameterDraw
from editrules.model.priors import MIN_COMPONENT_SIZE_FOR_FAILING, MIN_PASSING_FOR_ROBUST_FIT
from editrules.model.size_tail import remove_size_shifts
from editrules.model.specification import ModelSpecification
from editrules.model.spikes import draw_spike_weights
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.settings import COMPONENT_COUNT_INCREMENT, FIT_LINE_PROBABILITY, REJECTED_CAPACITY_PADDING


@dataclass
class Chain:
    """The state of one Markov chain."""

    rng: np.random.Generator
    states: RecordStates
    draw: ParameterDraw
    hyperparameters: Hyperparameters
    observed: AugmentedData  # the records that the last iteration updated the mixture from
    noise_counts: FloatArray  # their cells, by dimension and noise class
    rejected: AugmentedData  # draws from the mixture that violate a rule
    rejected_noise_counts: FloatArray
    error_counts: ErrorCounts  # from the last iteration that updated the values


def build_augmented_data(
    specification: ModelSpecification, values: FloatArray, log_magnitudes: FloatArray, component: IntArray
) -> AugmentedData:
    """Return complete records in the form that the mixture's update reads, given their latent variables."""
    layout = specification.layout
    categorical = layout.categorical_fields
    categories = values[:, categorical].astype(np.int64) + layout.fields["offset"][categorical]
    signs = (np.sign(values[:, layout.dimension_fields]) + 1).astype(np.int8)
    if specification.routing.sections:
        signs[specification.routing.find_skipped_cells(values)[:, layout.dimension_fields]] = SKIPPED
    return AugmentedData._make(map(np.ascontiguousarray, (component, log_magnitudes, signs, categories)))


def select_training_rows(states: RecordStates, rows: IntArray, component_stride: int) -> IntArray:
    """Drop the failing records of small components, which would otherwise fit their errors as true values."""
    component, passes = states.status["component"][rows] // component_stride, states.status["passes"][rows]
    if passes.sum() < MIN_PASSING_FOR_ROBUST_FIT:
        return rows
    return np.compress(passes | (np.bincount(component)[component] >= MIN_COMPONENT_SIZE_FOR_FAILING), rows)


def _count_noise_classes(layout: Layout, states: RecordStates, rows: IntArray) -> tuple[FloatArray, float]:
    """Return the counts by dimension and noise class, and the fraction of `rows` that was counted.

    If enough records pass, only they are counted. An error that a failing record still treats as an outlier would
    raise the outlier probability, and so mask further errors.
    """
    passes, fields = states.status["passes"][rows], layout.dimension_fields
    counted_rows = rows[passes] if passes.sum() >= MIN_PASSING_FOR_ROBUST_FIT else rows
    bins = states.noise[counted_rows][:, fields] + NOISE_CLASS_COUNT * np.arange(len(fields))
    is_nonzero = states.value[counted_rows][:, fields] != 0
    counts = np.bincount(bins.ravel(), is_nonzero.ravel(), NOISE_CLASS_COUNT * len(fields))
    return counts.reshape(-1, NOISE_CLASS_COUNT).astype(float), len(counted_rows) / max(len(rows), 1)


def _redraw_rejected(chain: Chain, context: KernelContext, max_rejected_per_record: float, seed: int) -> None:
    record_count = len(chain.observed.component)
    capacity = int(max_rejected_per_record * (record_count + REJECTED_CAPACITY_PADDING))
    buffer = AugmentedData._make(np.empty((capacity, *array.shape[1:]), array.dtype) for array in chain.observed)
    chain.rejected_noise_counts = np.zeros_like(chain.noise_counts)
    rejected_count = draw_rejected_records(context, buffer, record_count, seed, chain.rejected_noise_counts)
    chain.rejected = AugmentedData._make(array[:rejected_count] for array in buffer)


def run_gibbs_iteration(
    specification: ModelSpecification,
    chain: Chain,
    rows: IntArray,
    max_rejected_per_record: float,
    update_values: bool,
    max_component_count: int = MAX_COMPONENT_COUNT,
) -> None:
    """Update the records given the parameters, then the parameters given the records and the rejected draws.

    Parameters
    ----------
    specification : ModelSpecification
    chain : Chain
        Updated in place.
    rows : ndarray of int
        The rows of `chain.states` that take part.
    max_rejected_per_record : float
        Caps the rejected draws, which correct for the mixture's truncation to the feasible region.
    update_values : bool
        Whether to update the true values, the rejected draws, the category effects and the error model too. Component
        assignments mix most slowly and cost least, so most iterations update only them and the mixture.
    max_component_count : int
        The truncation level grows up to this as components become occupied.
    """
    layout, prior, states = specification.layout, specification.prior, chain.states
    (mixture, errors), stride = chain.draw, prior.component_stride
    states.status["sweep_count"] = update_values
    states.status["line_selection_probability"] = np.take(FIT_LINE_PROBABILITY, states.status["passes"])
    log_magnitudes = np.empty((len(states.status), len(layout.dimension_fields)))
    error_counts = create_empty_counts(layout, specification.error_prior)
    outputs = create_empty_outputs(layout)._replace(log_magnitudes=log_magnitudes, error_counts=error_counts)
    workspace, seed = create_workspace(layout), int(chain.rng.integers(2**63))
    sweep_records(layout, chain.draw, workspace, states, rows, seed, outputs)

    rows = select_training_rows(states, rows, stride)
    component = states.status["component"][rows]
    chain.observed = build_augmented_data(specification, states.value[rows], log_magnitudes[rows], component)
    chain.noise_counts, counted_fraction = _count_noise_classes(layout, states, rows)
    spike_log_weight = mixture.spike_log_weight
    if update_values and prior.spike_values.any():
        values = states.value[rows][:, layout.dimension_fields]
        spike_log_weight = draw_spike_weights(chain.rng, mixture, chain.observed, values, prior.bounds)
    if update_values:
        chain.error_counts = outputs.error_counts
        errors = draw_error_parameters(chain.rng, chain.error_counts, specification.error_prior)
        if specification.can_reject:
            _redraw_rejected(chain, KernelContext(layout, *chain.draw, workspace), max_rejected_per_record, seed)

    pairs = zip(chain.observed, chain.rejected, strict=True)
    data = AugmentedData._make(np.concatenate(cast(Any, pair)) for pair in pairs)
    if stride > 1:
        data = remove_size_shifts(chain.rng, data, mixture, prior.size_tail_direction)
    component_count = len(mixture.weight) // stride
    is_occupied = np.bincount(data.component // stride, minlength=component_count) > 0
    if is_occupied.sum() >= component_count - 1 or is_occupied[-1]:
        component_count = min(
            component_count + COMPONENT_COUNT_INCREMENT, max_component_count, MAX_COMPONENT_COUNT // stride
        )
    mixture, chain.hyperparameters = draw_mixture(
        chain.rng,
        data,
        chain.noise_counts + counted_fraction * chain.rejected_noise_counts,
        mixture.category_effect,
        mixture.category_probability,
        chain.hyperparameters,
        layout,
        prior,
        component_count,
    )
    if update_values and len(layout.dimension_fields):
        mixture = draw_category_effects(chain.rng, data, mixture, layout, prior)
    chain.draw = ParameterDraw(mixture._replace(spike_log_weight=spike_log_weight), errors)
