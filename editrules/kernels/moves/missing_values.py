"""A joint update of the missing values that no reported total constrains.

Strongly correlated fields would mix slowly under single-field updates.
"""

import math

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels.moves.component import draw_slot, update_component
from editrules.kernels.moves.record_state import recompute_caches, restore_record, store_record
from editrules.kernels.runtime.jit import INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_normal, draw_uniform
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER
from editrules.kernels.structures.move_counts import Move, count_move
from editrules.kernels.structures.parameters import ZERO
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import count_line_violations
from editrules.kernels.target.error_likelihood import compute_current_log_likelihood
from editrules.kernels.target.heaping import get_heaping_class
from editrules.kernels.target.mixture_density import set_cell

_MAX_CELLS_WITH_HISTORY = 2  # with more, a proposal that ignores their history is almost never accepted


@jit_internal
def _list_unconstrained_missing(context: KernelContext, missing_fields: IntArray) -> int:
    """List the missing free numeric fields whose derived fields are all missing too, and return their count."""
    layout, workspace = context.layout, context.workspace
    count = 0
    for field in layout.dimension_fields:
        field_info = layout.fields[field]
        if (
            workspace.cells[field].is_skipped
            or field_info.in_product
            or field_info.routed_start < field_info.routed_stop
        ):
            continue  # other moves change products and the route
        if math.isnan(workspace.cells[field].reported) and field_info.line_start < field_info.line_stop:
            line, has_reported_total = layout.lines[layout.adjacency[field_info.line_start]], False
            for term in layout.terms[line.derived_start : line.stop]:
                has_reported_total |= not math.isnan(workspace.cells[term.field].reported)
            missing_fields[count] = field
            count += not has_reported_total
    return count


@jit_internal
def _compute_log_importance_weight(context: KernelContext, missing_fields: IntArray) -> float:
    """Return log(L prod h): the factors of the target that the proposal omits."""
    workspace = context.workspace
    total = compute_current_log_likelihood(context)
    for field in missing_fields:
        total += context.mixture.log_heaping_factor[
            context.layout.fields[field].dimension, get_heaping_class(context, workspace.cells[field].value)
        ]
    return total


@jit_internal
def _draw_cell(context: KernelContext, field: int) -> bool:
    """Draw a swept-out cell from f given the slot's other cells. Return False if it rounds to 0 or is too large."""
    mixture, workspace = context.mixture, context.workspace
    slot, dimension = workspace.record_state[0].slot, context.layout.fields[field].dimension
    sign = (
        draw_categorical(workspace.rng_state, mixture.sign_probability[workspace.slots[slot].component, dimension])
        - ZERO
    )
    if sign == 0:
        return True
    noise_class = draw_categorical(workspace.rng_state, mixture.noise_probability[dimension])
    standard_deviation = math.sqrt(
        mixture.noise_variance[dimension, noise_class] - min(workspace.diagonal[slot, dimension], 0.0)
    )
    magnitude = math.exp(
        workspace.mean[slot, dimension]
        - workspace.gradient[slot, dimension]
        + standard_deviation * draw_normal(workspace.rng_state)
    )
    value = np.floor(magnitude + 0.5)
    if not 0.0 < value < MAX_EXACT_INTEGER:
        return False
    set_cell(context, field, sign * value, magnitude - value, noise_class)
    return True


@jit_internal
def update_missing_values(context: KernelContext, states: RecordStates, row: int) -> None:
    """Redraw the component and the unconstrained missing values x_M together, by independence Metropolis-Hastings.

    After `update_component`, the proposal draws a slot in proportion to f(other cells, k) / q(k), with x_M integrated
    out. It then draws each cell's sign, noise class and continuous magnitude in turn from the mixture's conditional
    distribution. Rounding the magnitude gives the value and the dither. The proposal density is thus proportional to
    f / q(k) without the heaping factors h of x_M, and a feasible proposal is accepted with probability

        min(1, L(x') prod_{j in M} h_j(x'_j) / (L(x) prod_{j in M} h_j(x_j))).

    L includes the cell weights of x_M, so it does not cancel.

    The set M depends only on the reported values and the route. The move is skipped if M has fewer than two fields,
    or several with history.
    """
    layout, workspace = context.layout, context.workspace
    missing_fields = workspace.missing_fields[: _list_unconstrained_missing(context, workspace.missing_fields)]
    history_count = 0
    if workspace.record_state[0].has_history:
        for field in missing_fields:
            history_count += workspace.history[field].width > 0.0
    if len(missing_fields) < 2 or history_count > _MAX_CELLS_WITH_HISTORY:
        return
    update_component(context)
    store_record(context, states, row)
    log_ratio = -_compute_log_importance_weight(context, missing_fields)
    for field in missing_fields:
        set_cell(context, field, 0.0, 0.0, INT_ZERO)
        for slot_state in workspace.slots:
            if slot_state.is_active:
                slot_state.log_density -= context.mixture.log_sign_probability[
                    slot_state.component, layout.fields[field].dimension, ZERO
                ]
    draw_slot(context)
    workspace.slots[1 - workspace.record_state[0].slot].is_active = False
    on_grid = True
    for field in missing_fields:
        on_grid &= _draw_cell(context, field)
    recompute_caches(context, workspace.slots[workspace.record_state[0].slot].component)
    log_ratio += _compute_log_importance_weight(context, missing_fields)
    is_accepted = (
        on_grid
        and math.log(draw_uniform(workspace.rng_state)) < log_ratio
        and count_line_violations(context, len(layout.lines) - 1) == 0
    )
    count_move(workspace.move_counts, Move.MISSING_VALUES, is_accepted)
    if not is_accepted:
        restore_record(context, states, row)
