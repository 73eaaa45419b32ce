"""The weight w_j(x_j) that a record's fixed information gives to a true value, besides the mixture and the likelihood.

A value that replaces or fills a cell must be plausible for the size of its record. With the bounds (a, b) that
`editrules.model.size_model` computes from the reported values,

    w(x) = (b / |x|)**16 if |x| > b,      (|x| / a)**4  if 0 < |x| < a,      and 1 otherwise.

A reported value has weight 1, so the mixture's wide classes can explain an outlier but seldom generate one. The bounds
are soft, because the rules can force a value beyond them. In a record that has history, w also has the factor
of `history_weights`.
"""

import math

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.history_weights import compute_history_log_weight
from editrules.kernels.target.routing import contradicts_reported_zero
from editrules.kernels.target.spikes import get_spike_log_weight

UPPER_TAIL_EXPONENT, LOWER_TAIL_EXPONENT = 16.0, 4.0
# The likelihood takes 0 and not applicable for one value. Confusing them has this fraction of the error rate as weight.
RELABELLED_ZERO_FRACTION = 0.3


@jit_internal
def _compute_size_log_weight(context: KernelContext, field: int, true_value: float) -> float:
    cell, magnitude = context.workspace.cells[field], abs(true_value)
    if true_value == cell.reported:
        return 0.0
    log_weight = 0.0
    if context.workspace.record_state[0].has_history:
        log_weight = compute_history_log_weight(context, field, true_value)
    if magnitude > cell.max_magnitude:
        log_weight += UPPER_TAIL_EXPONENT * math.log(cell.max_magnitude / magnitude)
    elif 0.0 < magnitude < cell.min_magnitude:
        log_weight += LOWER_TAIL_EXPONENT * math.log(magnitude / cell.min_magnitude)
    return log_weight


@jit_internal
def compute_cell_log_weight(context: KernelContext, field: int, true_value: float) -> float:
    """Return log w(true_value) for `field`, with the weights of spikes and of a zero that is reported as skipped."""
    if true_value == 0.0 and contradicts_reported_zero(context, field):
        return math.log(RELABELLED_ZERO_FRACTION * context.errors.rate[field])
    return _compute_size_log_weight(context, field, true_value) + get_spike_log_weight(context, field, true_value)
