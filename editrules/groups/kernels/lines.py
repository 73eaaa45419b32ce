"""Updates of one cell, alone or along a direction that preserves the equalities."""

import math

from editrules.groups.kernels.candidates import begin_selection, offer_line
from editrules.groups.kernels.constraints import compute_coefficient
from editrules.groups.kernels.structures import MAX_LINE_CELLS, NONE, Context
from editrules.groups.kernels.target import (
    begin_move,
    count_cells,
    evaluate_position,
    refresh_line_features,
    set_position,
)
from editrules.kernels.runtime.jit import INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_uniform

_SLAB_DRAWS, _RANDOM_WALK_STEPS, _RANDOM_WALK_PROBABILITY = INT_ZERO + 4, 3, 0.3
_OPTIONAL_EQUALITY_PROBABILITY = 0.6
_MISSING_PARTNER_WEIGHT, _DERIVED_PARTNER_WEIGHT = 6.0, 2.0
_MAX_STEP = 1e6


@jit_internal
def start_line(context: Context, member: int, field: int) -> None:
    """Make a single cell the line of the next move."""
    pivot = context.workspace.line[0]
    pivot["member"], pivot["field"], pivot["step"] = member, field, 1.0
    context.workspace.state[0]["cell_count"] = 1


@jit_internal
def _compute_imbalance(context: Context, literal_index: int, member: int) -> float:
    """Return the change in an equality's sum for `member` along the line, as if each total covered all members."""
    layout, workspace, imbalance = context.layout, context.workspace, 0.0
    for cell_index in range(workspace.state[0]["cell_count"]):
        cell = workspace.line[cell_index]
        if cell["member"] == member or layout.fields[cell["field"]]["is_group_level"]:
            imbalance += cell["step"] * compute_coefficient(context, literal_index, cell["field"])
            continue
        for index in range(layout.literals[literal_index]["start"], layout.literals[literal_index]["stop"]):
            if layout.terms[index]["source"] == cell["field"] != layout.terms[index]["column"]:
                imbalance += cell["step"] * layout.terms[index]["coefficient"]
    return imbalance


@jit_internal
def _add_partner(context: Context, literal_index: int, member: int, imbalance: float) -> bool:
    """Extend the line by a random free cell of an equality, which offsets `imbalance`. Return False if none can."""
    layout, workspace = context.layout, context.workspace
    state, total, coefficient = workspace.state[0], 0.0, 0.0
    if state["cell_count"] == MAX_LINE_CELLS:
        return False
    partner = workspace.line[state["cell_count"]]
    for index in range(layout.literals[literal_index]["start"], layout.literals[literal_index]["stop"]):
        term, field = layout.terms[index], layout.terms[index]["source"]
        for other in range(0 if field == NONE else count_cells(context, field)):
            cell, is_own = workspace.cells[other, field], other == member or layout.fields[field]["is_group_level"]
            if cell["is_fixed"] or cell["is_listed"] or (term["column"] == field and not is_own):
                continue
            weight = 1.0 if layout.fields[field]["definition"] == NONE else _DERIVED_PARTNER_WEIGHT
            weight *= _MISSING_PARTNER_WEIGHT if math.isnan(cell["anchor"]) else 1.0
            total += weight
            if draw_uniform(workspace.rng) * total <= weight:
                partner["member"], partner["field"] = other, field
                coefficient = compute_coefficient(context, literal_index, field) if is_own else term["coefficient"]
    if coefficient == 0.0:
        return False
    divisor, remainder = abs(coefficient), abs(imbalance)
    while remainder > 0.0:
        divisor, remainder = remainder, divisor % remainder
    factor = abs(coefficient) / divisor  # keeps every step an integer
    for index in range(state["cell_count"]):
        workspace.line[index]["step"] *= factor
    partner["step"] = -imbalance * factor / coefficient
    workspace.cells[partner["member"], partner["field"]]["is_listed"] = True
    state["cell_count"] += 1
    return bool(workspace.line[0]["step"] <= _MAX_STEP)


@jit_internal
def _complete_line(context: Context) -> bool:
    """Add cells to the line until it preserves the equalities. Return False if that fails.

    The choice depends on which cells are missing or fixed, and not on the state, so it needs no correction. An equality
    that is conditional or has a tolerance is preserved in a random part of the moves.
    """
    layout, workspace = context.layout, context.workspace
    state = workspace.state[0]
    for index in range(len(layout.equalities)):
        workspace.is_active[index] = (
            layout.equalities[index]["is_required"] or draw_uniform(workspace.rng) < _OPTIONAL_EQUALITY_PROBABILITY
        )
    workspace.cells[workspace.line[0]["member"], workspace.line[0]["field"]]["is_listed"] = True
    cell_index, is_complete = 0, True
    while is_complete and cell_index < state["cell_count"]:
        cell = workspace.line[cell_index]
        field = layout.fields[cell["field"]]
        for index in range(field["equality_start"], field["equality_stop"]):
            equality = layout.equalities[layout.adjacency[index]]
            member_count = 1 if equality["is_group_level"] else state["size"]
            for member in range(member_count if workspace.is_active[layout.adjacency[index]] else 0):
                imbalance = _compute_imbalance(context, equality["literal"], member) if is_complete else 0.0
                if imbalance != 0.0:
                    is_complete = _add_partner(context, equality["literal"], member, imbalance)
        cell_index += 1
    for index in range(state["cell_count"]):
        workspace.cells[workspace.line[index]["member"], workspace.line[index]["field"]]["is_listed"] = False
    return is_complete


@jit_internal
def _is_anchored(context: Context, position: float) -> bool:
    """Return True if a cell of the line has its reported value at `position`."""
    workspace = context.workspace
    for index in range(workspace.state[0]["cell_count"]):
        cell = workspace.line[index]
        if cell["start"] + position * cell["step"] == workspace.cells[cell["member"], cell["field"]]["anchor"]:
            return True
    return False


@jit_internal
def _run_random_walk(context: Context, position: float) -> float:
    """Return the position after Metropolis steps of log-uniform length, among those with no reported value."""
    workspace = context.workspace
    column = context.encoding.columns[workspace.line[0]["field"]]
    log_range = math.log1p((column["upper"] - column["lower"]) / (4.0 * workspace.line[0]["step"]))
    log_posterior = evaluate_position(context, position)
    for _ in range(_RANDOM_WALK_STEPS):
        length = math.floor(math.exp(log_range * math.sqrt(draw_uniform(workspace.rng))))
        proposal = position + (length if draw_uniform(workspace.rng) < 0.5 else -length)
        if not _is_anchored(context, proposal):
            log_proposed = evaluate_position(context, proposal)
            if math.log(draw_uniform(workspace.rng)) < log_proposed - log_posterior:
                position, log_posterior = proposal, log_proposed
    return position


@jit_internal
def update_cell(context: Context, member: int, field: int, rate: float) -> bool:
    """Redraw a cell with those that must change with it. Return True if `state` holds the weights of that draw.

    A cell at its reported value is updated only with probability `rate`, and that value's weight is multiplied by
    `rate`, which restores detailed balance. An unlikely error then appears as often as if every cell were updated.
    """
    layout, workspace = context.layout, context.workspace
    state, entry = workspace.state[0], layout.fields[field]
    if (
        workspace.values[member, field] == workspace.cells[member, field]["anchor"]
        and draw_uniform(workspace.rng) > rate
    ):
        return False
    start_line(context, member, field)
    if entry["equality_stop"] > entry["equality_start"] and not _complete_line(context):
        return False
    begin_move(context, entry["feeds_derived"] and state["cell_count"] == 1)
    begin_selection(context)
    state["log_anchor_factor"] = math.log(rate)
    offer_line(context, 0.0, _SLAB_DRAWS, 0.0)
    if state["chosen_field"] == NONE:
        return False
    position = (state["chosen_value"] - workspace.line[0]["start"]) / workspace.line[0]["step"]
    is_walking = entry["category_count"] == 0 and draw_uniform(workspace.rng) < _RANDOM_WALK_PROBABILITY
    if is_walking and not _is_anchored(context, position):
        position = _run_random_walk(context, position)
    set_position(context, position)
    refresh_line_features(context)
    return True
