"""Recurring errors in one cell: the rows of `ErrorParameters.patterns`.

Given the true value x, and the reported value y_s of the pattern's source field, a pattern reports

    y ~ Uniform(m - h, m + h) on the multiples of step,
    m = scale x + source_coefficient y_s + constant,    h = step / 2 + margin + tolerance |scale x|.

This one family covers a constant factor, a placeholder (scale 0), a copy of another field, an omitted or doubled part,
coarse rounding, and a confusion of two categories (scale 0, for one `true_category`).
It reads the source's reported value and not its true one, so it is a function of one cell's state.
With the source PREVIOUS_PERIOD, y_s is the cell's own previous value, which was copied forward.
"""

import math

from editrules.error_mechanisms import PREVIOUS_PERIOD
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext

MIN_FURTHER_ERROR_FACTOR = 0.1


@jit_internal
def compute_scaled_part(context: KernelContext, pattern_index: int) -> float:
    """Return y - source_coefficient y_s - constant, which the pattern equates to scale x. NaN if y_s is missing."""
    cells, pattern = context.workspace.cells, context.errors.patterns[pattern_index]
    if pattern.source_field == PREVIOUS_PERIOD:
        has_history, source = (
            context.workspace.record_state[0].has_history,
            context.workspace.history[pattern.field].previous,
        )
        source = source if has_history and source != 0.0 else math.nan  # a lasting zero is no copy
    else:
        source = 0.0 if pattern.source_field == NONE else cells[pattern.source_field].reported
    return float(cells[pattern.field].reported - pattern.source_coefficient * source - pattern.constant)


@jit_internal
def compute_pattern_mass(context: KernelContext, pattern_index: int, true_value: float) -> float:
    """Return the pattern's weight in this record times P(reported | true_value, pattern)."""
    pattern = context.errors.patterns[pattern_index]
    if pattern.true_category != NONE and pattern.true_category != true_value:
        return 0.0
    scaled_value = pattern.scale * true_value
    half_width = 0.5 * pattern.step + pattern.margin + pattern.tolerance * abs(scaled_value)
    distance = abs(compute_scaled_part(context, pattern_index) - scaled_value)
    if math.isnan(distance) or distance > half_width:
        return 0.0
    if pattern.step > 1.0 and context.workspace.cells[pattern.field].reported % pattern.step:
        return 0.0
    passes = int(context.workspace.record_state[0].passes)
    return float(context.errors.pattern_weights[passes, pattern_index] * pattern.step / (2.0 * half_width))


@jit_internal
def sum_pattern_masses(context: KernelContext, field: int, true_value: float) -> float:
    """Return the sum of `compute_pattern_mass` over the patterns of `field`."""
    total = 0.0
    for pattern_index in range(context.errors.pattern_offsets[field], context.errors.pattern_offsets[field + 1]):
        total += compute_pattern_mass(context, pattern_index, true_value)
    return total


@jit_internal
def get_further_error_factor(context: KernelContext) -> float:
    """Return the factor on the likelihood of a failing record that has both a pattern and other errors.

    If the pattern explains the failure, the others are undetected, and should have the odds that they have in a passing
    record. The floor keeps those that the rules do detect from discrediting the pattern.
    """
    if context.workspace.record_state[0].passes:
        return 1.0
    odds_ratio = context.errors.undetected_odds_factor * context.errors.clean_odds
    return float(min(max(odds_ratio, MIN_FURTHER_ERROR_FACTOR), 1.0))


@jit_internal
def get_group_odds(context: KernelContext, field: int) -> float:
    """Return the factor by which the record's group multiplies the odds of any error in `field`."""
    record_state = context.workspace.record_state[0]
    return float(context.errors.group_odds[int(record_state.passes), record_state.error_group, field])


@jit_internal
def has_matching_pattern(context: KernelContext) -> bool:
    """Return True if a pattern explains a cell whose proposed value differs from its reported one."""
    for pattern_index in range(len(context.errors.patterns)):
        cell = context.workspace.cells[context.errors.patterns[pattern_index].field]
        if cell.proposed != cell.reported and compute_pattern_mass(context, pattern_index, cell.proposed) > 0.0:
            return True
    return False


@jit_internal
def multiply_pattern_masses(context: KernelContext, totals_computed: bool) -> float:
    """Return the product of the pattern masses of the cells in error, or 0 if there is none.

    If `totals_computed`, a total is in error if it differs from its `computed_total`, which must be current.
    """
    product, has_error = 1.0, False
    for field, cell in enumerate(context.workspace.cells):
        true_value = cell.computed_total if totals_computed and context.layout.fields[field].is_total else cell.proposed
        if abs(true_value - cell.reported) > 0.0 and not cell.locked:
            product *= get_group_odds(context, field) * sum_pattern_masses(context, field, true_value)
            has_error = True
    return product if has_error else 0.0
