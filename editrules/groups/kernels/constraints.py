"""Evaluation of the rules and aggregates on the group in the workspace."""

import math

from editrules.groups.kernels.structures import COUNT, DIFFERING, MAXIMUM, MEMBER, MINIMUM, NONE, TOTAL, Context
from editrules.kernels.runtime.jit import jit_internal


@jit_internal
def sum_terms(context: Context, literal_index: int, member: int) -> float:
    literal, total = context.layout.literals[literal_index], 0.0
    for index in range(literal["start"], literal["stop"]):
        term = context.layout.terms[index]
        total += term["coefficient"] * context.workspace.values[member, term["column"]]
    return total


@jit_internal
def is_clause_satisfied(context: Context, clause_index: int, member: int) -> bool:
    layout = context.layout
    clause = layout.clauses[clause_index]
    for index in range(clause["start"], clause["stop"]):
        literal = layout.literals[index]
        if literal["table"] != NONE:
            category = int(context.workspace.values[member, layout.terms[literal["start"]]["column"]])
            if layout.memberships[literal["table"] + category]:
                return True
        elif literal["lower"] <= sum_terms(context, index, member) <= literal["upper"]:
            return True
    return False


@jit_internal
def refresh_aggregate(context: Context, index: int) -> None:
    """Recompute aggregate `index`. A member's field is that of the first selected member, or 0 if there is none."""
    workspace, aggregate = context.workspace, context.layout.aggregates[index]
    size, kind, field = workspace.state[0]["size"], aggregate["kind"], aggregate["field"]
    result, selected_count = 0.0, 0
    for member in range(size):
        is_selected = True
        for clause in range(aggregate["start"], aggregate["stop"]):
            if not is_clause_satisfied(context, clause, member):
                is_selected = False
                break
        workspace.is_selected[index, member] = is_selected
        if not is_selected:
            continue
        value = workspace.values[member, field]
        if kind == COUNT:
            result += 1.0
        elif kind == TOTAL:
            result += value
        elif kind == DIFFERING:
            result += value != workspace.values[0, field]
        elif selected_count == 0 or (kind == MAXIMUM and value > result) or (kind == MINIMUM and value < result):
            result = value
        selected_count += 1
    for member in range(size):
        workspace.values[member, len(context.layout.fields) + index] = result


@jit_internal
def refresh_aggregates(context: Context, field: int) -> None:
    """Recompute the aggregates that depend on `field`."""
    entry = context.layout.fields[field]
    for index in range(entry["aggregate_start"], entry["aggregate_stop"]):
        refresh_aggregate(context, context.layout.adjacency[index])


@jit_internal
def set_value(context: Context, member: int, field: int, value: float) -> None:
    """Set a cell of `values`, in every member if `field` is group-level, and update the aggregates."""
    workspace = context.workspace
    workspace.values[member, field] = value
    if context.layout.fields[field]["is_group_level"]:
        for other in range(workspace.state[0]["size"]):
            workspace.values[other, field] = value
    refresh_aggregates(context, field)


@jit_internal
def _count_instances(context: Context, clause: int) -> int:
    """Return the number of members for whom `clause` must be evaluated."""
    return 1 if context.layout.clauses[clause]["is_group_level"] else int(context.workspace.state[0]["size"])


@jit_internal
def is_group_feasible(context: Context) -> bool:
    for clause in range(context.layout.rule_clause_count):
        for member in range(_count_instances(context, clause)):
            if not is_clause_satisfied(context, clause, member):
                return False
    return True


@jit_internal
def list_violations(context: Context) -> int:
    """Write the violated (member, clause) pairs to `violations`, and return their number."""
    workspace, count = context.workspace, 0
    for clause in range(context.layout.rule_clause_count):
        for member in range(_count_instances(context, clause)):
            if not is_clause_satisfied(context, clause, member):
                workspace.violations[count, 0], workspace.violations[count, 1] = member, clause
                count += 1
    workspace.state[0]["violation_count"] = count
    return count


@jit_internal
def measure_violations(context: Context) -> float:
    """Return the number of violated clauses. One on a count is weighted by its distance, which guides a search."""
    layout, total = context.layout, 0.0
    for clause in range(layout.rule_clause_count):
        for member in range(_count_instances(context, clause)):
            if not is_clause_satisfied(context, clause, member):
                distance, literal = 1.0, layout.clauses[clause]["stop"] - 1
                if literal >= layout.clauses[clause]["start"] and layout.literals[literal]["has_count"]:
                    value = sum_terms(context, literal, member)
                    distance = max(layout.literals[literal]["lower"] - value, value - layout.literals[literal]["upper"])
                total += min(distance, context.workspace.state[0]["size"])
    return total


@jit_internal
def is_change_feasible(context: Context) -> bool:
    """Return True if the group is feasible, given that only `violations` failed before the cells of `line` changed."""
    layout, workspace = context.layout, context.workspace
    state = workspace.state[0]
    for index in range(state["violation_count"]):
        if not is_clause_satisfied(context, workspace.violations[index, 1], workspace.violations[index, 0]):
            return False
    for cell_index in range(state["cell_count"]):
        cell = workspace.line[cell_index]
        field = layout.fields[cell["field"]]
        for index in range(field["clause_start"], field["clause_stop"]):
            clause = layout.adjacency[index]
            stop = _count_instances(context, clause) if field["is_group_level"] else cell["member"] + 1
            for member in range(cell["member"], stop):
                if not is_clause_satisfied(context, clause, member):
                    return False
    for aggregate_index in range(len(layout.aggregates)):
        if workspace.values[0, len(layout.fields) + aggregate_index] != workspace.start_aggregates[aggregate_index]:
            aggregate = layout.aggregates[aggregate_index]
            for index in range(aggregate["clause_start"], aggregate["clause_stop"]):
                for member in range(_count_instances(context, layout.adjacency[index])):
                    if not is_clause_satisfied(context, layout.adjacency[index], member):
                        return False
    return True


@jit_internal
def compute_coefficient(context: Context, literal_index: int, field: int) -> float:
    """Return the change of a literal's sum if one cell of `field` grows by 1 and counts towards every total."""
    layout, coefficient = context.layout, 0.0
    for index in range(layout.literals[literal_index]["start"], layout.literals[literal_index]["stop"]):
        term = layout.terms[index]
        if term["source"] == field:
            is_repeated = (
                term["column"] != field
                and layout.fields[field]["is_group_level"]
                and layout.aggregates[term["column"] - len(layout.fields)]["kind"] != MEMBER
            )
            coefficient += term["coefficient"] * (context.workspace.state[0]["size"] if is_repeated else 1)
    return coefficient


@jit_internal
def solve_equality(context: Context, literal_index: int, member: int, field: int) -> float:
    """Return the value of a cell that comes closest to the middle of the equality `literal_index`."""
    literal, value = context.layout.literals[literal_index], context.workspace.values[member, field]
    coefficient = compute_coefficient(context, literal_index, field)
    if coefficient == 0.0:
        return float(value)
    residual = 0.5 * (literal["lower"] + literal["upper"]) - sum_terms(context, literal_index, member)
    return float(value + math.floor(residual / coefficient + 0.5))


@jit_internal
def solve_derived_fields(context: Context) -> None:
    """Set each field that an exact equality derives. A definition may read a later derived field, so this iterates."""
    layout, workspace = context.layout, context.workspace
    for _ in range(len(layout.fields)):
        has_changed = False
        for field in range(len(layout.fields)):
            literal = layout.fields[field]["definition"]
            if literal == NONE or layout.literals[literal]["lower"] != layout.literals[literal]["upper"]:
                continue
            for member in range(1 if layout.fields[field]["is_group_level"] else workspace.state[0]["size"]):
                value = solve_equality(context, literal, member, field)
                if value != workspace.values[member, field]:
                    set_value(context, member, field, value)
                    has_changed = True
        if not has_changed:
            break
