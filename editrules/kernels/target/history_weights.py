"""The factor that a record's earlier values give to a cell's weight: P(history | x), relative to the reported value's.

History is a second measurement of the true value x. With z = asinh(x / softening) and u = (z - center) / width,

    log w(x) = log_unchanged                                     if x is the previous value and `has_atom`,
               log_zero                                          if x = 0,
               max(-tail_exponent log(1 + u**2), log_floor)      otherwise.

A categorical cell, or one whose previous value is zero, has width 0 and only the first case. A cell without history
has none, which integrates its history out. `editrules.model.history_cells` computes the parameters.
"""

import math

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.workspace import KernelContext

# A unit that is unlike the others in both periods would look swapped to the mixture, by more than any tempered weight.
REFUTED_SWAP_LOG_WEIGHT = -0.5  # a swap is ruled out if each of its two cells has a lower log weight


@jit_internal
def compute_history_log_weight(context: KernelContext, field: int, true_value: float) -> float:
    """Return log w(true_value) - log w(reported) for `field`, in a record that has history."""
    history = context.workspace.history[field]
    log_weight = 0.0
    if history.has_atom and true_value == history.previous:
        log_weight = history.log_unchanged
    elif history.width and true_value == 0.0:
        log_weight = history.log_zero
    elif history.width:
        deviation = (math.asinh(true_value / history.softening) - history.center) / history.width
        log_weight = max(-history.tail_exponent * math.log(1.0 + deviation * deviation), history.log_floor)
    return float(log_weight - history.log_reported)
