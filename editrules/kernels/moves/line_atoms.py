"""The atoms of a line: positions that may have high mass, such as a cell's reported value.

They depend on the line and the cells off it, but not on the current position.
"""

import math

import numpy as np

from editrules.kernels.runtime.jit import INT_ZERO, jit_internal
from editrules.kernels.structures.layout import COORDINATE, NONE
from editrules.kernels.structures.workspace import MAX_ATOM_COUNT, KernelContext
from editrules.kernels.target.constraints import project_condition
from editrules.kernels.target.pattern_errors import compute_scaled_part
from editrules.kernels.target.spikes import has_spikes

_OVERSIZED_RATIO = 30.0  # of a reported to the expected magnitude, above which a thousandth of it is an atom


@jit_internal
def is_atom(context: KernelContext, count: int, position: float) -> bool:
    for atom_index in range(count):  # noqa: SIM110
        if context.workspace.atoms[atom_index] == position:
            return True
    return False


@jit_internal
def _add_atom(context: KernelContext, count: int, position: float, lower: float, upper: float) -> int:
    """Add `position` if it is new and in the interval, and return the new count. NaN is in no interval."""
    position = np.rint(position)
    if lower <= position <= upper and count < MAX_ATOM_COUNT and not is_atom(context, count, position):
        context.workspace.atoms[count] = position
        return count + 1
    return count


@jit_internal
def _add_equalities(context: KernelContext, count: int, field: int, lower: float, upper: float) -> int:
    """Add the positions at which an equality in a clause of `field` holds."""
    layout = context.layout
    field_info = layout.fields[field]
    for clause in layout.adjacency[field_info.clause_start : field_info.clause_stop]:
        for condition_index in range(layout.clause_offsets[clause], layout.clause_offsets[clause + 1]):
            condition = layout.conditions[condition_index]
            if condition.lower == condition.upper and condition.allowed_offset == NONE:
                intercept, slope, _ = project_condition(context, condition_index)
                count = _add_atom(context, count, (condition.lower - intercept) / slope, lower, upper)
    return count


@jit_internal
def _add_corrections(context: KernelContext, count: int, field: int, lower: float, upper: float) -> int:
    """Add the positions at which `field` has the value that a recurring pattern, or a thousand error, implies."""
    cell, errors = context.workspace.cells[field], context.errors
    if abs(cell.reported) > _OVERSIZED_RATIO * cell.expected_magnitude:
        count = _add_atom(context, count, (np.rint(cell.reported / 1000.0) - cell.intercept) / cell.slope, lower, upper)
    for pattern_index in range(errors.pattern_offsets[field], errors.pattern_offsets[field + 1]):
        if errors.patterns[pattern_index].scale != 0.0:
            true_value = np.rint(compute_scaled_part(context, pattern_index) / errors.patterns[pattern_index].scale)
            count = _add_atom(context, count, (true_value - cell.intercept) / cell.slope, lower, upper)
    return count


@jit_internal
def _add_spikes(context: KernelContext, count: int, field: int, lower: float, upper: float) -> int:
    """Add the spikes of `field`, which must be the line's pivot, unless its reported value cannot be in error."""
    cell = context.workspace.cells[field]
    if has_spikes(context, field) and (
        math.isnan(cell.reported) or cell.is_suspect or not context.workspace.record_state[0].passes
    ):
        for value in context.mixture.spike_values[context.layout.fields[field].dimension]:
            if value > 0.0:
                count = _add_atom(context, count, value, lower, upper)
    return count


@jit_internal
def find_atoms(context: KernelContext, line_index: int, lower: float, upper: float) -> int:
    """List the positions where a cell is 0, as last period, or as reported up to a sign, unit, pattern or swap."""
    layout, workspace = context.layout, context.workspace
    cells, line = workspace.cells, layout.lines[line_index]
    count = _add_atom(context, INT_ZERO, lower, upper, lower)  # only if lower == upper
    for term_index in range(line.start, line.stop):
        field = layout.terms[term_index].field
        cell = cells[field]
        if cell.slope == 0.0:
            continue
        if workspace.record_state[0].has_history and workspace.history[field].has_atom:
            count = _add_atom(
                context, count, (workspace.history[field].previous - cell.intercept) / cell.slope, lower, upper
            )
        reported_position = (cell.reported - cell.intercept) / cell.slope
        count = _add_atom(context, count, reported_position, lower, upper)
        count = _add_corrections(context, count, field, lower, upper)
        if term_index < line.derived_start:
            count = _add_atom(context, count, -cell.intercept / cell.slope, lower, upper)
        if term_index == line.start and term_index + 1 == line.derived_start:
            count = _add_atom(context, count, -cell.reported, lower, upper)
            if np.rint(cell.reported / 1000.0) * 1000.0 == cell.reported:
                count = _add_atom(context, count, cell.reported / 1000.0, lower, upper)
        if line.needs_recheck or workspace.record_state[0].penalty:
            count = _add_equalities(context, count, field, lower, upper)
        if not line.is_exact and term_index >= line.derived_start:
            count = _add_atom(
                context,
                _add_atom(context, count, reported_position - 1.0, lower, upper),
                reported_position + 1.0,
                lower,
                upper,
            )
        for left_field in range(max(field - 1, 0), field + 1):
            if layout.fields[left_field].swaps_next:
                neighbor = cells[2 * left_field + 1 - field]
                position = (neighbor.reported - cell.intercept) / cell.slope
                if neighbor.proposed + neighbor.slope * position == cell.reported:
                    count = _add_atom(context, count, position, lower, upper)
    if line.direction_type == COORDINATE:
        count = _add_spikes(context, count, layout.terms[line.start].field, lower, upper)
    return count
