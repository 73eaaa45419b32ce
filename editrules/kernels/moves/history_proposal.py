"""The slab proposal near a cell's history: round(softening sinh(center + width T)), with T ~ t(4)."""

import math

import numpy as np

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import compute_student_t_cdf, compute_student_t_pdf, draw_student_t
from editrules.kernels.runtime.simd import make_vector, reduce_sum
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext

_MIN_MIDPOINT_WIDTH = 200.0  # in grid steps; above it, the density at the midpoint replaces the integral over a step
_MAX_POSITION = 99.0  # on the asinh scale; it keeps sinh finite


@jit_internal
def choose_history_field(context: KernelContext, line_index: int) -> int:
    """Return the field of unit slope whose history confines the line most, or NONE. The state does not affect it."""
    layout, workspace = context.layout, context.workspace
    line, best_field, best_width = layout.lines[line_index], NONE, np.inf
    if workspace.record_state[0].has_history:
        for term_index in range(line.start, line.stop if line.is_exact else line.derived_start):
            field = layout.terms[term_index].field
            history = workspace.history[field]
            width = history.width * (abs(history.forecast) + history.softening)
            if 0.0 < width < best_width and abs(workspace.cells[field].slope) == 1.0:
                best_field, best_width = field, width
    return best_field


@jit_internal
def draw_history_position(context: KernelContext, field: int) -> float:
    """Draw a value of `field`, and return the position on the line at which it has that value."""
    workspace = context.workspace
    cell, history = workspace.cells[field], workspace.history[field]
    position = min(
        max(history.center + history.width * draw_student_t(workspace.rng_state), -_MAX_POSITION), _MAX_POSITION
    )
    return float((np.floor(history.softening * math.sinh(position) + 0.5) - cell.intercept) * cell.slope)


@jit_internal
def compute_history_pmf(context: KernelContext, field: int) -> float:
    """Return the probability that `draw_history_position` gives `field` its proposed value."""
    value, history = context.workspace.cells[field].proposed, context.workspace.history[field]
    squared_width, derivative = history.width * history.width, math.hypot(value, history.softening)
    squared_widths = make_vector(squared_width, squared_width, squared_width, squared_width)
    if derivative * min(history.width, 1.0) > _MIN_MIDPOINT_WIDTH:
        deviation = math.asinh(value / history.softening) - history.center
        densities = compute_student_t_pdf(make_vector(deviation, deviation, deviation, deviation), squared_widths)
        return float(reduce_sum(densities) / 4.0 / derivative)
    upper = math.asinh((value + 0.5) / history.softening) - history.center
    lower = math.asinh((value - 0.5) / history.softening) - history.center
    if lower > 0.0:  # by symmetry, use the left tail, where the CDF does not lose precision
        upper, lower = -lower, -upper
    masses = compute_student_t_cdf(upper, squared_widths) - compute_student_t_cdf(lower, squared_widths)
    return max(reduce_sum(masses) / 4.0, 0.0)
