"""The proposal distribution q over mixture components, and the move between the current and a proposed component."""

import math

import numpy as np

from editrules.array_types import FloatArray
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import draw_categorical_with_total, draw_uniform
from editrules.kernels.runtime.simd import (
    FLOAT32_LANES,
    FLOAT64_LANES,
    SimdVector,
    add_scaled,
    load_vector,
    log,
    maximum,
    minimum,
    reduce_max,
    reduce_sum,
    store_vector,
)
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.mixture_density import get_sign_class, initialize_slot

_MAX_INNOVATION = 3.5  # in standard deviations: clipping stops one erroneous cell from dominating the proposal
_MAX_FIRST_INNOVATION = 7.0  # the first cell gives the size, which must tell a tail component from the others


@jit_internal
def _read_log_magnitudes(
    context: KernelContext, reference: FloatArray, observed: FloatArray, log_magnitudes: FloatArray
) -> int:
    """Write the log magnitudes minus category effects, and list and count the observed non-zero dimensions."""
    layout, mixture = context.layout, context.mixture
    count = 0
    for dimension in range(mixture.component_proposal.mean.shape[1]):
        field = layout.dimension_fields[dimension]
        context.workspace.observed_dimensions[count] = dimension
        log_magnitudes[dimension] = abs(reference[field]) if abs(reference[field]) > 0.0 else 1.0
        count += (abs(reference[field]) > 0.0) & (not math.isnan(observed[field]))
    for dimension in range(mixture.component_proposal.mean.shape[1], len(log_magnitudes)):
        log_magnitudes[dimension] = 1.0
    for offset in range(0, len(log_magnitudes), FLOAT64_LANES):
        store_vector(log_magnitudes, offset, log(load_vector(log_magnitudes, offset)))
    for field in layout.categorical_fields:
        if not math.isnan(reference[field] + observed[field]):
            add_scaled(
                log_magnitudes,
                -1.0,
                mixture.padded.category_effect[layout.fields[field].offset + int(reference[field])],
            )
    return count


@jit_internal
def _score_log_magnitudes(
    context: KernelContext, vector_index: int, log_magnitudes: FloatArray, count: int, total: SimdVector
) -> SimdVector:
    """Return `total` minus half the sum of squared, clipped innovations. Unobserved dimensions have innovation 0."""
    workspace = context.workspace
    proposal = context.mixture.component_proposal
    for position in range(count):
        limit = _MAX_INNOVATION if position else _MAX_FIRST_INNOVATION
        dimension = workspace.observed_dimensions[position]
        innovation = log_magnitudes[dimension] - load_vector(proposal.mean[vector_index, dimension], 0)
        cholesky_row = proposal.cholesky_factor[vector_index, dimension]
        for earlier in range(position):
            innovation = innovation - load_vector(
                cholesky_row[workspace.observed_dimensions[earlier]], 0
            ) * load_vector(workspace.innovations[earlier], 0)
        innovation = minimum(
            maximum(innovation * load_vector(proposal.inverse_diagonal[vector_index, dimension], 0), -limit),
            limit,
        )
        store_vector(workspace.innovations[position], 0, innovation)
        total = total - 0.5 * innovation * innovation
    return total


@jit_internal
def _score_categories_and_signs(
    context: KernelContext, vector_index: int, reference: FloatArray, observed: FloatArray
) -> SimdVector:
    """Return the log probability of the observed categories and signs under each component of one vector."""
    layout, mixture = context.layout, context.mixture
    proposal = mixture.component_proposal
    log_truncation = load_vector(mixture.component_proposal.log_truncation_factor[vector_index], 0)
    total, observed_block_fields, block_fields = log_truncation * 0.0, 0, 1e-9
    for field in layout.categorical_fields:
        field_info = layout.fields[field]
        block_fields += field_info.in_block
        if not math.isnan(reference[field] + observed[field]) and not (
            field_info.section != NONE and reference[field] == field_info.skip_value
        ):
            observed_block_fields += field_info.in_block
            total = total + load_vector(
                proposal.log_category_probability[vector_index, field_info.offset + int(reference[field])], 0
            )
    for dimension, field in enumerate(layout.dimension_fields):
        if not math.isnan(reference[field] + observed[field]) and (
            reference[field] != 0.0 or layout.fields[field].section == NONE
        ):
            total = total + load_vector(
                proposal.log_sign_probability[vector_index, dimension, get_sign_class(reference[field])], 0
            )
    return (
        total + log_truncation * (observed_block_fields / block_fields) ** 2
    )  # unobserved categories cancel the factor


@jit_internal
def compute_component_proposal(
    context: KernelContext, reference: FloatArray, observed: FloatArray, defensive_weight: float
) -> None:
    """Set `workspace.component_proposal` to q, a defensive mixture of an approximate posterior and the prior.

        q(k) = (1 - defensive_weight) weight_k s_k / sum_i weight_i s_i  +  defensive_weight weight_k

    s_k is a fast, outlier-resistant approximation to the density of `reference` under component k, without the cells
    that are NaN in `observed`. The approximation affects only mixing: any positive q is valid if it does not depend on
    the current values, and `reference` is fixed.
    """
    mixture, workspace = context.mixture, context.workspace
    proposal = mixture.component_proposal
    count, max_score, mass = _read_log_magnitudes(context, reference, observed, workspace.vectors[0]), -np.inf, 0.0
    for vector_index in range(len(proposal.weight)):
        scores = _score_log_magnitudes(
            context,
            vector_index,
            workspace.vectors[0],
            count,
            _score_categories_and_signs(context, vector_index, reference, observed),
        )
        store_vector(workspace.component_scores, vector_index * FLOAT32_LANES, scores)
        max_score = max(max_score, reduce_max(scores))
    for vector_index in range(len(proposal.weight)):
        # (1 + d / 32)^-32 approximates exp(-d). The cap on d avoids slow subnormal numbers.
        score_weight = 32.0 / (
            32.0 + minimum(max_score - load_vector(workspace.component_scores, vector_index * FLOAT32_LANES), 60.0)
        )
        for _ in range(5):
            score_weight = score_weight * score_weight
        score_weight = score_weight * load_vector(proposal.weight[vector_index], 0)
        store_vector(workspace.component_scores, vector_index * FLOAT32_LANES, score_weight)
        mass += reduce_sum(score_weight)
    scale = (1.0 - defensive_weight) / mass
    for component, weight in enumerate(mixture.weight):
        workspace.component_proposal[component] = (
            scale * workspace.component_scores[component] + defensive_weight * weight
        )


@jit_internal
def draw_proposed_component(context: KernelContext) -> int:
    """Draw a component from q."""
    workspace = context.workspace
    return draw_categorical_with_total(
        workspace.rng_state, workspace.component_proposal[: len(context.mixture.weight)], 1.0
    )


@jit_internal
def draw_slot(context: KernelContext) -> None:
    """Draw the current slot from the active slots, with probability proportional to f(x, u, n, k) / q(k)."""
    workspace = context.workspace
    record_state = workspace.record_state[0]
    current, proposed = workspace.slots[record_state.slot], workspace.slots[1 - record_state.slot]
    log_odds = current.log_density - current.log_proposal - proposed.log_density + proposed.log_proposal
    if proposed.is_active and draw_uniform(workspace.rng_state) * (1.0 + math.exp(log_odds)) < 1.0:
        record_state.slot = 1 - record_state.slot


@jit_internal
def update_component(context: KernelContext) -> None:
    """Draw a second component k' from q, and choose between it and the current component k by a Gibbs step.

    The draw extends the target to pi(x, k) q(k'). Given the unordered pair {k, k'}, dividing by the constant q(k) q(k')
    shows that the conditional target is

        pi(x, k) / q(k),  for k in the pair.

    So k' is chosen with Barker's probability w(k') / (w(k) + w(k')), where w = f / q. The pair stays in the two slots,
    and later moves sample x and the slot jointly from the same conditional target. If k' = k, only one slot is active.
    """
    workspace = context.workspace
    record_state = workspace.record_state[0]
    current, proposed = workspace.slots[record_state.slot], workspace.slots[1 - record_state.slot]
    component = draw_proposed_component(context)
    current.log_proposal, proposed.is_active = 0.0, False
    if component != current.component:
        initialize_slot(context, 1 - record_state.slot, component)
        proposed.log_proposal = math.log(
            workspace.component_proposal[component] / workspace.component_proposal[current.component]
        )
        draw_slot(context)
    count_move(workspace.move_counts, Move.COMPONENT, workspace.slots[record_state.slot].component != current.component)
