"""The evaluation of one linear or membership condition, at the cells' `proposed` values."""

import math

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext


@jit_internal
def satisfies_condition(context: KernelContext, condition_index: int) -> bool:
    """Return True if the condition holds. One on a missing value counts as holding."""
    layout = context.layout
    condition = layout.conditions[condition_index]
    total = 0.0
    for term_index in range(condition.start, condition.stop):
        term = layout.terms[term_index]
        total += term.coefficient * context.workspace.cells[term.field].proposed
    if condition.allowed_offset == NONE:
        return not (total < condition.lower or total > condition.upper)
    return bool(math.isnan(total) or layout.allowed_categories[condition.allowed_offset + int(total)])
