"""The feasible region, and its intersection with a line. All functions read the cells' `proposed` values."""

import numpy as np

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER, NONE
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.conditions import satisfies_condition
from editrules.kernels.target.products import breaks_product
from editrules.kernels.target.routing import breaks_routing, count_route_violations


@jit_internal
def _satisfies_clause(context: KernelContext, clause: int) -> bool:
    """Return True if any condition of `clause` holds, or it constrains only a skipped cell."""
    layout = context.layout
    for condition_index in range(layout.clause_offsets[clause], layout.clause_offsets[clause + 1]):
        if satisfies_condition(context, condition_index):
            return True
    field = layout.routing.sole_fields[clause]
    return bool(field != NONE and context.workspace.cells[field].is_skipped)


@jit_internal
def satisfies_rules(context: KernelContext) -> bool:
    """Return True if every clause holds, and so do the routing and the products."""
    for clause in range(len(context.layout.clause_offsets) - 1):
        if not _satisfies_clause(context, clause):
            return False
    return not (breaks_routing(context) or breaks_product(context))


@jit_internal
def count_field_violations(context: KernelContext, field: int) -> int:
    """Return the number of violated clauses that contain `field`, plus those of its lock and its route."""
    layout = context.layout
    cell, field_info = context.workspace.cells[field], layout.fields[field]
    count = int(cell.locked and cell.proposed != cell.reported)
    if len(layout.routing.sections):
        count += count_route_violations(context, field)
    for link in range(field_info.clause_start, field_info.clause_stop):
        count += not _satisfies_clause(context, layout.adjacency[link])
    return count


@jit_internal
def count_line_violations(context: KernelContext, line_index: int) -> int:
    """Return the sum of `count_field_violations` over the fields of the line."""
    layout = context.layout
    line = layout.lines[line_index]
    count = 0
    for term_index in range(line.start, line.stop):
        count += count_field_violations(context, layout.terms[term_index].field)
    return count


@jit_internal
def compute_derived_fields(context: KernelContext, line_index: int) -> None:
    """Set the line's derived fields from their definitions, rounded to the grid. Ties go to the reported value."""
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    for derived_index in range(line.derived_start, line.stop):
        field = layout.terms[derived_index].field
        definition, cell = (layout.definitions[layout.fields[field].definition], workspace.cells[field])
        total = definition.constant
        for term_index in range(definition.start, definition.stop):
            term = layout.terms[term_index]
            total += term.coefficient * workspace.cells[term.field].proposed
        if definition.denominator != 1.0 or definition.slack != 0.0:
            total /= definition.denominator
            total = cell.reported if abs(cell.reported - total) <= 0.5 else np.floor(total + 0.5)
        cell.proposed = total


@jit_internal
def set_line_position(context: KernelContext, line_index: int, position: float) -> None:
    """Set proposed = intercept + round(slope * position) in each cell of the parameterized line."""
    layout = context.layout
    line = layout.lines[line_index]
    for term_index in range(line.start, line.stop):
        cell = context.workspace.cells[layout.terms[term_index].field]
        cell.proposed = cell.intercept + np.rint(cell.slope * position)
    if not line.is_exact:
        compute_derived_fields(context, line_index)


@jit_internal
def parameterize_line(context: KernelContext, line_index: int) -> float:
    """Set the intercepts and slopes of the line through the current point, and return the current position.

    The intercepts are the same from every point of the line, which the validity of line moves requires. The proposed
    values are left at position 0.
    """
    layout, workspace = context.layout, context.workspace
    line = layout.lines[line_index]
    current_position: float = workspace.cells[layout.terms[line.start].field].value
    for term_index in range(line.start, line.stop):
        term = layout.terms[term_index]
        cell = workspace.cells[term.field]
        cell.slope = term.coefficient
        cell.intercept = cell.proposed = cell.value - np.rint(term.coefficient * current_position)
    if not line.is_exact:
        compute_derived_fields(context, line_index)
        for term_index in range(line.derived_start, line.stop):
            cell = workspace.cells[layout.terms[term_index].field]
            cell.intercept = cell.proposed
    return current_position


@jit_internal
def reset_line(context: KernelContext, line_index: int) -> None:
    """Undo `parameterize_line`: reset the proposed values and the slopes."""
    layout = context.layout
    line = layout.lines[line_index]
    for term_index in range(line.start, line.stop):
        cell = context.workspace.cells[layout.terms[term_index].field]
        cell.proposed, cell.slope = cell.value, 0.0


@jit_internal
def project_condition(context: KernelContext, condition_index: int) -> tuple[float, float, float]:
    """Return a condition's intercept and slope along the line, and its coefficients' L1 norm. Call it at position 0."""
    layout = context.layout
    condition = layout.conditions[condition_index]
    intercept, slope, coefficient_norm = 0.0, 0.0, 0.0
    for term_index in range(condition.start, condition.stop):
        term = layout.terms[term_index]
        cell = context.workspace.cells[term.field]
        intercept = intercept + term.coefficient * cell.proposed
        slope = slope + term.coefficient * cell.slope
        coefficient_norm = coefficient_norm + abs(term.coefficient)
    return intercept, slope, coefficient_norm


@jit_internal
def compute_feasible_interval(context: KernelContext, line_index: int) -> tuple[float, float]:
    """Return the bounds of the positions t that the unconditional inequalities allow. Call it at position 0.

    The interval is the intersection of lower <= intercept + slope * t <= upper over those inequalities. On an inexact
    line each is widened by a rounding margin, so positions must be checked again.
    """
    layout = context.layout
    line = layout.lines[line_index]
    lower, upper = -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER
    for term_index in range(line.start, line.stop):
        field_info = layout.fields[layout.terms[term_index].field]
        for link in range(field_info.clause_start, field_info.clause_stop):
            clause = layout.adjacency[link]
            if layout.clause_offsets[clause + 1] - layout.clause_offsets[clause] != 1:
                continue
            condition = layout.conditions[layout.clause_offsets[clause]]
            intercept, slope, coefficient_norm = project_condition(context, layout.clause_offsets[clause])
            rounding_margin = 0.0 if line.is_exact else 3.0 * coefficient_norm
            if abs(slope) > 1e-6:
                first = (condition.lower - rounding_margin - intercept) / slope
                second = (condition.upper + rounding_margin - intercept) / slope
                lower, upper = max(lower, min(first, second)), min(upper, max(first, second))
    return float(np.ceil(lower)), float(np.floor(upper))
