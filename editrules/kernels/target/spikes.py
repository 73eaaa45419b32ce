"""Spikes: positive values, such as 40 hours, a top code or the levels of a scale, that have weights of their own.

The weight multiplies the mixture density. `editrules.model.spikes` fits it, so that each spike is as frequent among
the imputed values as among the reported ones. The other positive values of the dimension share one weight.
"""

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import MAX_SPIKE_COUNT
from editrules.kernels.structures.workspace import KernelContext


@jit_internal
def has_spikes(context: KernelContext, field: int) -> bool:
    dimension = context.layout.fields[field].dimension
    return bool(dimension != NONE and context.mixture.spike_values[dimension, 0] > 0.0)


@jit_internal
def get_spike_log_weight(context: KernelContext, field: int, value: float) -> float:
    """Return the log of the weight of `value` in `field`."""
    if value <= 0.0 or not has_spikes(context, field):
        return 0.0
    mixture, dimension = context.mixture, context.layout.fields[field].dimension
    for index in range(MAX_SPIKE_COUNT):
        if mixture.spike_values[dimension, index] == value:
            return float(mixture.spike_log_weight[dimension, index])
    return float(mixture.spike_log_weight[dimension, MAX_SPIKE_COUNT])
