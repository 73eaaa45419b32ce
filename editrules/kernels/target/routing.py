"""Routing: the cells of a section are skipped unless its condition on the filters holds.

A skipped cell has its field's `skip_value`, and contributes no sign or category factor to the mixture density f. The
density is therefore normalized over the records that follow the routing, with no rejected draws.

The records with one set of skipped cells form a *route*. Only `kernels.moves.sections` and the mode jump change the
route: to every other move, a change of route is a violation.
"""

import math

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.conditions import satisfies_condition

ROUTE_VIOLATION_COUNT = 100  # so large that the search for a feasible state does not trade it for other violations


@jit_internal
def section_applies(context: KernelContext, section_index: int) -> bool:
    """Return True if the section's condition holds at the proposed values."""
    routing = context.layout.routing
    section = routing.sections[section_index]
    for clause in range(section.clause_start, section.clause_stop):
        holds = False
        for condition_index in range(routing.clause_offsets[clause], routing.clause_offsets[clause + 1]):
            holds = holds or satisfies_condition(context, condition_index)
        if not holds:
            return False
    return True


@jit_internal
def set_section_flags(context: KernelContext, section_index: int, is_skipped: bool) -> None:
    routing = context.layout.routing
    section = routing.sections[section_index]
    context.workspace.skipped_sections[section_index] = is_skipped
    for field in routing.links[section.field_start : section.field_stop]:
        context.workspace.cells[field].is_skipped = is_skipped


@jit_internal
def update_skip_flags(context: KernelContext) -> None:
    """Set `skipped_sections` and each cell's `is_skipped` from the proposed values of the filters."""
    for section_index in range(len(context.layout.routing.sections)):
        set_section_flags(context, section_index, not section_applies(context, section_index))


@jit_internal
def is_reported_as_skipped(context: KernelContext, field: int) -> bool:
    """Return True if the report of the routed `field` is not applicable. In a numeric field that is negative zero."""
    field_info, reported = context.layout.fields[field], context.workspace.cells[field].reported
    return bool(
        reported == field_info.skip_value and (field_info.category_count > 0 or math.copysign(1.0, reported) < 0.0)
    )


@jit_internal
def contradicts_reported_zero(context: KernelContext, field: int) -> bool:
    """Return True if the numeric cell reports 0 but is skipped, or reports not applicable but is not skipped."""
    field_info, cell = context.layout.fields[field], context.workspace.cells[field]
    if field_info.section == NONE or field_info.category_count or cell.reported != 0.0:
        return False
    return bool(is_reported_as_skipped(context, field) != cell.is_skipped)


@jit_internal
def count_route_violations(context: KernelContext, field: int) -> int:
    """Return the violations by the proposed value of `field`: it leaves the route, or breaks a lock on a zero."""
    layout, workspace = context.layout, context.workspace
    field_info, cell = layout.fields[field], workspace.cells[field]
    count = 0
    if field_info.section != NONE:
        is_skip_value = cell.proposed == field_info.skip_value
        if is_skip_value != cell.is_skipped and (cell.is_skipped or field_info.category_count):
            count += ROUTE_VIOLATION_COUNT
        count += cell.locked and contradicts_reported_zero(context, field)
    for link in range(field_info.routed_start, field_info.routed_stop):
        section_index = layout.routing.links[link]
        if section_applies(context, section_index) == workspace.skipped_sections[section_index]:
            count += ROUTE_VIOLATION_COUNT
    return count


@jit_internal
def _has_missing_filter(context: KernelContext, section_index: int) -> bool:
    routing = context.layout.routing
    section = routing.sections[section_index]
    for field in routing.links[section.field_stop : section.filter_stop]:
        if math.isnan(context.workspace.cells[field].reported):
            return True
    return False


@jit_internal
def breaks_routing(context: KernelContext) -> bool:
    """Return True if the proposed values, read as a report of the current ones, fail a routing rule."""
    layout, cells = context.layout, context.workspace.cells
    for section_index, section in enumerate(layout.routing.sections):
        if _has_missing_filter(context, section_index):
            continue
        applies = section_applies(context, section_index)
        for field in layout.routing.links[section.field_start : section.field_stop]:
            field_info, cell = layout.fields[field], cells[field]
            is_blank = cell.proposed == field_info.skip_value and (cell.is_skipped or field_info.category_count > 0)
            if not math.isnan(cell.proposed) and is_blank == applies and not (applies and section.is_skip_blank):
                return True
    return False


@jit_internal
def compute_blank_log_weight(context: KernelContext) -> float:
    """Return the log probability of the blanks in the sections that apply, where a skipped section is blank too."""
    routing, workspace = context.layout.routing, context.workspace
    total = 0.0
    for section_index, section in enumerate(routing.sections):
        if section.is_skip_blank and not workspace.skipped_sections[section_index]:
            blank_count = 0
            for field in routing.links[section.field_start : section.field_stop]:
                blank_count += math.isnan(workspace.cells[field].reported)
            if blank_count == section.field_stop - section.field_start and _has_missing_filter(context, section_index):
                blank_count += 1
            total += routing.blank_log_weights[section.weight_start + blank_count]
    return total
