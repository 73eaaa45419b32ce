"""The log posterior of the group in the workspace: as a whole, or the part that a move changes."""

import math

from editrules.groups.kernels.constraints import (
    is_change_feasible,
    is_group_feasible,
    measure_violations,
    refresh_aggregate,
    set_value,
    solve_derived_fields,
    sum_terms,
)
from editrules.groups.kernels.density import (
    compute_cell_density,
    compute_reference_probability,
    find_reference,
    has_density,
    is_on_path,
    refresh_feature,
    refresh_order,
    set_feature,
)
from editrules.groups.kernels.likelihood import compute_cell_likelihood, compute_independent_mass
from editrules.groups.kernels.structures import (
    NONE,
    READS_ANY,
    READS_IN_LEAF,
    READS_OWN,
    READS_PREVIOUS,
    READS_REFERENCE,
    Context,
    Groups,
)
from editrules.kernels.runtime.jit import jit_internal

_VIOLATION_PENALTY = 40.0
_MIN_PRODUCT = 1e-150  # a running product is moved to the log sum before it can underflow


@jit_internal
def count_cells(context: Context, field: int) -> int:
    """Return the number of true values of `field` in the group. A group-level field has one, that of member 0."""
    return 1 if context.layout.fields[field]["is_group_level"] else int(context.workspace.state[0]["size"])


@jit_internal
def refresh_group(context: Context) -> None:
    """Recompute the aggregates and features from `values`."""
    for index in range(len(context.layout.aggregates)):
        refresh_aggregate(context, index)
    for field in range(len(context.layout.fields)):
        for member in range(count_cells(context, field)):
            refresh_feature(context, member, field)
    refresh_order(context, find_reference(context))


@jit_internal
def _set_anchor(context: Context, field: int) -> None:
    """Give all cells of a group-level field one anchor: a locked value, or else the most frequent reported one."""
    cells, size = context.workspace.cells, context.workspace.state[0]["size"]
    anchor, max_count, is_fixed = math.nan, 0, False
    for member in range(size):
        count = 0
        for other in range(size):
            count += cells[other, field]["reported"] == cells[member, field]["reported"]
        if cells[member, field]["is_fixed"]:
            count, is_fixed = count + size, True
        if count > max_count:
            anchor, max_count = cells[member, field]["reported"], count
    for member in range(size):
        cells[member, field]["anchor"], cells[member, field]["is_fixed"] = anchor, is_fixed


@jit_internal
def _mark_consistent_totals(context: Context) -> None:
    """Set `is_consistent`. This overwrites `values`. A missing part makes a sum NaN, and so inconsistent."""
    layout, workspace = context.layout, context.workspace
    for member in range(workspace.state[0]["size"]):
        for field in range(len(layout.fields)):
            anchor = workspace.cells[member, field]["anchor"]
            is_unknown_category = math.isnan(anchor) and layout.fields[field]["category_count"] > 0
            workspace.values[member, field] = 0.0 if is_unknown_category else anchor
    for index in range(len(layout.aggregates)):
        refresh_aggregate(context, index)
    for field in range(len(layout.fields)):
        literal = layout.fields[field]["definition"]
        for member in range(
            0 if literal == NONE or layout.literals[literal]["has_count"] else count_cells(context, field)
        ):
            total = sum_terms(context, literal, member)
            is_consistent = layout.literals[literal]["lower"] <= total <= layout.literals[literal]["upper"]
            workspace.cells[member, field]["is_consistent"] = is_consistent


@jit_internal
def load_group(context: Context, groups: Groups, group: int) -> None:
    """Copy group `group` to the workspace. A missing value in its state becomes 0."""
    layout, workspace, start = context.layout, context.workspace, groups.offsets[group]
    state, size, field_count = workspace.state[0], groups.offsets[group + 1] - start, len(layout.fields)
    state["size"], state["max_magnitude"], state["violation_count"], state["is_searching"] = size, 0.0, 0, False
    state["odds_scale"] = groups.odds_scale[group] * float(size) ** context.model.size_exponent
    for field in range(field_count):
        for member in range(size):
            cell, reported = workspace.cells[member, field], groups.reported[start + member, field]
            cell["reported"] = cell["anchor"] = reported
            cell["is_fixed"] = not math.isnan(reported) and (
                groups.locked[start + member, field] or groups.odds_scale[group] == 0.0
            )
            cell["is_consistent"], cell["error_sum"], cell["distance_sum"] = False, 0.0, 0.0
            if layout.fields[field]["category_count"] == 0 and not math.isnan(reported):
                state["max_magnitude"] = max(state["max_magnitude"], abs(reported))
                cell["independent"] = compute_independent_mass(context, field, reported)
        if layout.fields[field]["is_group_level"]:
            _set_anchor(context, field)
    if len(layout.equalities):
        _mark_consistent_totals(context)
    for member in range(size):
        for field in range(field_count):
            value = groups.values[start + (0 if layout.fields[field]["is_group_level"] else member), field]
            workspace.values[member, field] = 0.0 if math.isnan(value) else value
        for index in range(groups.predictors.shape[1]):
            set_feature(context, member, field_count + index, groups.predictors[start + member, index])
    refresh_group(context)


@jit_internal
def compute_log_joint(context: Context) -> float:
    """Return log f(x) + log g(y | x) for the whole group, ignoring the rules. The features must be current."""
    log_sum, product = 0.0, compute_reference_probability(context)
    for field in range(len(context.layout.fields)):
        for member in range(context.workspace.state[0]["size"]):
            if has_density(context, member, field):
                product *= compute_cell_density(context, member, field)
            if member < count_cells(context, field):
                product *= compute_cell_likelihood(context, member, field)
            if product < _MIN_PRODUCT:
                log_sum, product = log_sum + math.log(product), 1.0
    return log_sum + math.log(product)


@jit_internal
def _list_factors(context: Context) -> None:
    """Write to `factors` the cells whose conditional density depends on a cell of `line`."""
    layout, workspace, count = context.layout, context.workspace, 0
    state = workspace.state[0]
    for cell_index in range(state["cell_count"]):
        changed, source = workspace.line[cell_index]["member"], workspace.line[cell_index]["field"]
        everywhere = READS_ANY | (READS_REFERENCE if changed == state["reference"] else 0)
        for field in range(len(layout.fields)):
            flags = context.model.dependence[source, field]
            is_everywhere = flags & everywhere or layout.fields[source]["is_group_level"]
            for member in range(state["size"] if flags else 0):
                is_affected = (
                    is_everywhere
                    or (flags & READS_OWN and member == changed)
                    or (flags & READS_PREVIOUS and workspace.previous[member] == changed)
                )
                if (
                    not is_affected
                    or workspace.cells[member, field]["is_listed"]
                    or not has_density(context, member, field)
                ):
                    continue
                if flags & READS_IN_LEAF or is_on_path(context, member, field, changed, source):
                    workspace.cells[member, field]["is_listed"] = True
                    workspace.factors[count, 0], workspace.factors[count, 1] = member, field
                    count += 1
    for index in range(count):
        workspace.cells[workspace.factors[index, 0], workspace.factors[index, 1]]["is_listed"] = False
    state["factor_count"] = count


@jit_internal
def begin_move(context: Context, solves_derived: bool) -> None:
    """Start a move of the cells in `line` from their current values. If `solves_derived`, derived fields follow."""
    layout, workspace = context.layout, context.workspace
    state = workspace.state[0]
    state["solves_derived"], state["is_global"] = solves_derived, solves_derived or state["is_searching"]
    for index in range(state["cell_count"]):
        cell = workspace.line[index]
        cell["start"] = workspace.values[cell["member"], cell["field"]]
        # Between two feasible states that differ in one cell, the reference member cannot change.
        if layout.fields[cell["field"]]["selects_reference"]:
            is_single_change = state["cell_count"] == 1 and state["violation_count"] == 0
            is_shared = layout.fields[cell["field"]]["is_group_level"] or not layout.is_reference_local
            state["is_global"] |= is_shared or not is_single_change
    for index in range(len(layout.aggregates)):
        workspace.start_aggregates[index] = workspace.values[0, len(layout.fields) + index]
    if not state["is_global"]:
        _list_factors(context)


@jit_internal
def set_position(context: Context, position: float) -> None:
    """Set the cells of `line` to start + position * step. The features are not updated."""
    workspace = context.workspace
    for index in range(workspace.state[0]["cell_count"]):
        cell = workspace.line[index]
        set_value(context, cell["member"], cell["field"], cell["start"] + position * cell["step"])
    if workspace.state[0]["solves_derived"]:
        solve_derived_fields(context)


@jit_internal
def refresh_line_features(context: Context) -> None:
    """Update the features after `set_position`. No tree reads a derived field."""
    workspace, affects_order = context.workspace, False
    for index in range(workspace.state[0]["cell_count"]):
        refresh_feature(context, workspace.line[index]["member"], workspace.line[index]["field"])
        affects_order |= context.layout.fields[workspace.line[index]["field"]]["affects_order"]
    if affects_order or workspace.state[0]["solves_derived"]:
        refresh_order(context, find_reference(context))


@jit_internal
def compute_move_log_joint(context: Context) -> float:
    """Return the terms of `compute_log_joint` that the current move can change. The features must be current."""
    workspace, log_sum, product = context.workspace, 0.0, 1.0
    state = workspace.state[0]
    if state["is_global"]:
        return compute_log_joint(context)
    for index in range(state["factor_count"] + state["cell_count"]):
        if index < state["factor_count"]:
            product *= compute_cell_density(context, workspace.factors[index, 0], workspace.factors[index, 1])
        else:
            cell = workspace.line[index - state["factor_count"]]
            product *= compute_cell_likelihood(context, cell["member"], cell["field"])
        if product < _MIN_PRODUCT:
            log_sum, product = log_sum + math.log(product), 1.0
    return log_sum + math.log(product)


@jit_internal
def evaluate_position(context: Context, position: float) -> float:
    """Move to `position`, and return its log posterior up to a constant. It is -inf if a rule fails."""
    workspace, penalty = context.workspace, 0.0
    state = workspace.state[0]
    for index in range(state["cell_count"]):
        cell = workspace.line[index]
        field = context.layout.fields[cell["field"]]
        if not field["lower"] <= cell["start"] + position * cell["step"] <= field["upper"]:
            return -math.inf
    set_position(context, position)
    if state["is_searching"]:
        penalty = _VIOLATION_PENALTY * measure_violations(context)
    elif not (is_group_feasible(context) if state["solves_derived"] else is_change_feasible(context)):
        return -math.inf
    refresh_line_features(context)
    return compute_move_log_joint(context) - penalty
