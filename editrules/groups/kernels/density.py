"""The distribution of true values: each cell given the member's earlier fields, the reference and the previous member.

A class tree gives the probabilities of a copy, an atom and each sign. A value tree gives the probabilities of the
categories, or a regression for the magnitude with a tabulated distribution of residuals.
"""

import math

from editrules.groups.kernels.structures import (
    CDF_INDEX,
    CLASS_COUNT,
    COPIES_PREVIOUS,
    COPIES_REFERENCE,
    EARLIER_COUNTS,
    FIRST_ATOM,
    IS_REFERENCE,
    MAX_ATOMS,
    MAX_REGRESSORS,
    NEGATIVE,
    NONE,
    OWN,
    POSITION,
    POSITIVE,
    PREVIOUS_MATCHES,
    REFERENCE,
    RESIDUAL_BINS,
    RESIDUAL_WIDTH,
    SCALE_INDEX,
    SIZE,
    Context,
)
from editrules.kernels.runtime.jit import INT_ZERO, jit_internal
from editrules.kernels.runtime.rng import draw_uniform

MIN_PROBABILITY = 1e-60  # of one factor, which keeps log weights finite
_MAX_DRAWN_MAGNITUDE = 2.0**46  # a total of 50 such values is exact


@jit_internal
def set_feature(context: Context, member: int, column: int, value: float) -> None:
    """Set the feature of a field or predictor from `value`, which is in the batch's units."""
    entry, workspace = context.encoding.columns[column], context.workspace
    if entry["level_offset"] != NONE:
        workspace.features[member, column] = context.encoding.levels[entry["level_offset"] + int(value)]
    else:
        value *= entry["unit"]
        workspace.features[member, column] = value
        workspace.scaled[member, column] = math.copysign(math.log1p(abs(value)), value) if entry["is_log"] else value


@jit_internal
def refresh_feature(context: Context, member: int, field: int) -> None:
    is_group_level = context.layout.fields[field]["is_group_level"]
    start, stop = (0, context.workspace.state[0]["size"]) if is_group_level else (member, member + 1)
    for row in range(start, stop):
        set_feature(context, row, field, context.workspace.values[row, field])


@jit_internal
def find_reference(context: Context) -> int:
    """Return the first member that the reference rule selects, or else the first member."""
    if context.layout.reference != NONE:
        for member in range(context.workspace.state[0]["size"]):
            if context.workspace.is_selected[context.layout.reference, member]:
                return member
    return 0


@jit_internal
def get_member_at(reference: int, position: int) -> int:
    """Return the member at `position` of the model's order: the reference member, then the others."""
    return reference if position == 0 else position - (position <= reference)


@jit_internal
def refresh_order(context: Context, reference: int) -> None:
    """Set the reference member, and recompute the structural features."""
    workspace, offset, tracked = context.workspace, context.layout.structure_offset, context.layout.tracked_counts
    workspace.state[0]["reference"] = reference
    size, previous = workspace.state[0]["size"], len(workspace.features) - 1
    for position in range(size):
        member = get_member_at(reference, position)
        workspace.previous[member] = previous
        workspace.features[member, offset + IS_REFERENCE] = position == 0
        workspace.features[member, offset + POSITION] = position
        workspace.features[member, offset + SIZE] = size
        for index in range(len(tracked)):
            column = offset + EARLIER_COUNTS + index
            workspace.features[member, column] = (
                workspace.features[previous, column] + workspace.is_selected[tracked[index], previous]
                if position
                else 0
            )
        previous = member


@jit_internal
def _get_source_row(context: Context, member: int, source: int) -> int:
    workspace = context.workspace
    if source == OWN:
        return member
    if source == REFERENCE and member != workspace.state[0]["reference"]:
        return int(workspace.state[0]["reference"])
    return int(workspace.previous[member])  # for the reference member, the row of an absent member


@jit_internal
def _find_child(context: Context, index: int, member: int) -> int:
    features, node = context.workspace.features, context.model.nodes[index]
    value = features[_get_source_row(context, member, node["source"]), node["column"]]
    if node["source"] == PREVIOUS_MATCHES:
        value = 1.0 if value == features[context.workspace.state[0]["reference"], node["column"]] else 0.0
    is_left = value == node["threshold"] if node["is_equality"] else value <= node["threshold"]
    return int(node["child"] + (not is_left))


@jit_internal
def _find_table(context: Context, index: int, member: int) -> int:
    """Return the offset in `tables` of the leaf that `member` reaches from node `index`."""
    while context.model.nodes[index]["child"] != NONE:
        index = _find_child(context, index, member)
    return int(context.model.nodes[index]["table"])


@jit_internal
def is_on_path(context: Context, member: int, field: int, changed_member: int, changed_field: int) -> bool:
    """Return True if a test on the way to a cell's leaves may read the changed cell. If not, its leaves stay."""
    entry, first_count = context.layout.fields[changed_field], context.layout.structure_offset + EARLIER_COUNTS
    for kind in range(2):
        index = context.model.roots[field, kind]
        while index != NONE and context.model.nodes[index]["child"] != NONE:
            source, column = context.model.nodes[index]["source"], context.model.nodes[index]["column"]
            if column >= first_count and entry["affects_order"]:
                return True
            if column == changed_field and (
                entry["is_group_level"]
                or source == PREVIOUS_MATCHES
                or _get_source_row(context, member, source) == changed_member
            ):
                return True
            index = _find_child(context, index, member)
    return False


@jit_internal
def _compute_residual_cdf(context: Context, table: int, residual: float) -> float:
    tables = context.model.tables
    position = (residual / (RESIDUAL_WIDTH * tables[table + SCALE_INDEX] + abs(residual)) + 1.0) * (RESIDUAL_BINS / 2)
    index = max(min(int(position), RESIDUAL_BINS - 1), 0)
    lower = tables[table + CDF_INDEX + index]
    return float(lower + (position - index) * (tables[table + CDF_INDEX + index + 1] - lower))


@jit_internal
def _scale_magnitude(context: Context, field: int, magnitude: float) -> float:
    column = context.encoding.columns[field]
    return float(math.log(magnitude * column["unit"]) if column["is_log"] else magnitude * column["unit"])


@jit_internal
def _get_category_probability(context: Context, table: int, field: int, category: float) -> float:
    index = context.encoding.columns[field]["level_offset"] + int(category)
    return float(context.model.tables[table + context.encoding.levels[index]] * context.encoding.level_fractions[index])


@jit_internal
def prepare_conditional(context: Context, slot: int, member: int, field: int) -> None:
    """Set `conditionals[slot]` to the distribution of a cell, given the current values of its parents."""
    workspace, tables, column = context.workspace, context.model.tables, context.encoding.columns[field]
    conditional, reference = workspace.conditionals[slot], workspace.state[0]["reference"]
    table = conditional["table"] = _find_table(context, context.model.roots[field, 1], member)
    conditional["class_table"], conditional["total"], conditional["excluded"] = NONE, 1.0, 0.0
    conditional["reference"] = conditional["previous"] = math.nan
    if context.model.roots[field, 0] != NONE:
        classes = conditional["class_table"] = _find_table(context, context.model.roots[field, 0], member)
        if column["has_copies"] and member != reference:
            conditional["reference"] = workspace.values[reference, field]
            if workspace.values[workspace.previous[member], field] != conditional["reference"]:
                conditional["previous"] = workspace.values[workspace.previous[member], field]
        for copy_class, value in (
            (COPIES_REFERENCE, conditional["reference"]),
            (COPIES_PREVIOUS, conditional["previous"]),
        ):
            if math.isnan(value):
                conditional["total"] -= tables[classes + copy_class]
            elif column["level_offset"] != NONE:
                conditional["excluded"] += _get_category_probability(context, table, field, value)
    if column["level_offset"] == NONE:
        location = tables[table]
        for index in range(MAX_REGRESSORS):
            source = context.encoding.regressors[field, index, 0]
            if source != NONE:
                row = _get_source_row(context, member, source)
                location += (
                    tables[table + 1 + index] * workspace.scaled[row, context.encoding.regressors[field, index, 1]]
                )
        conditional["location"] = location
        # The slab is truncated to magnitudes that round to at least 1.
        conditional["excluded"] = _compute_residual_cdf(
            context, table, _scale_magnitude(context, field, 0.5) - location
        )


@jit_internal
def compute_conditional_pmf(context: Context, slot: int, field: int, value: float) -> float:
    """Return the probability of `value` under `conditionals[slot]`, which was prepared for `field`."""
    conditional, tables = context.workspace.conditionals[slot], context.model.tables
    classes, table = conditional["class_table"], conditional["table"]
    if classes == NONE:
        return _get_category_probability(context, table, field, value)
    mass = 0.0
    if value == conditional["reference"] or value == conditional["previous"]:
        mass = tables[classes + (COPIES_REFERENCE if value == conditional["reference"] else COPIES_PREVIOUS)]
    remainder = max(1.0 - conditional["excluded"], 1e-12)
    if context.encoding.columns[field]["level_offset"] != NONE:
        if mass == 0.0:
            mass = tables[classes + POSITIVE] * _get_category_probability(context, table, field, value) / remainder
        return float(mass / conditional["total"])
    for index in range(MAX_ATOMS):
        if value == context.encoding.atoms[field, index]:
            mass += tables[classes + FIRST_ATOM + index]
    value -= context.encoding.columns[field]["origin"]
    if value != 0.0:
        half_width = max(0.5, 1e-9 * abs(value))  # wider for a large value, to avoid cancellation
        upper = _scale_magnitude(context, field, abs(value) + half_width) - conditional["location"]
        lower = _scale_magnitude(context, field, abs(value) - half_width) - conditional["location"]
        slab = _compute_residual_cdf(context, table, upper) - _compute_residual_cdf(context, table, lower)
        mass += tables[classes + (POSITIVE if value > 0.0 else NEGATIVE)] * slab / (2.0 * half_width * remainder)
    return float(mass / conditional["total"])


@jit_internal
def _draw_magnitude(context: Context, slot: int, field: int) -> float:
    conditional, tables = context.workspace.conditionals[slot], context.model.tables
    column, cdf = context.encoding.columns[field], conditional["table"] + CDF_INDEX
    level = conditional["excluded"] + (1.0 - conditional["excluded"]) * draw_uniform(context.workspace.rng)
    index = 0
    while index < RESIDUAL_BINS - 1 and tables[cdf + index + 1] < level:
        index += 1
    position = index + (level - tables[cdf + index]) / (tables[cdf + index + 1] - tables[cdf + index])
    bounded = position * (2.0 / RESIDUAL_BINS) - 1.0
    scaled = conditional["location"] + (
        RESIDUAL_WIDTH * tables[conditional["table"] + SCALE_INDEX] * bounded / (1.0 - abs(bounded))
    )
    magnitude = (math.exp(scaled) if column["is_log"] else scaled) / column["unit"]
    return float(math.floor(magnitude + 0.5)) if 0.5 <= magnitude < _MAX_DRAWN_MAGNITUDE else math.nan


@jit_internal
def draw_conditional(context: Context, slot: int, field: int) -> float:
    """Draw from `conditionals[slot]`. NaN stands for the mass that belongs to no value of the batch."""
    conditional, level = context.workspace.conditionals[slot], draw_uniform(context.workspace.rng)
    category_count = context.layout.fields[field]["category_count"]
    for category in range(category_count):
        level -= compute_conditional_pmf(context, slot, field, float(category))
        if level < 0.0:
            return float(category)
    level *= conditional["total"]
    for value_class in range(0 if category_count else CLASS_COUNT):
        value = 1.0 if value_class == POSITIVE else -1.0
        if value_class >= FIRST_ATOM:
            value = context.encoding.atoms[field, value_class - FIRST_ATOM]
        elif value_class >= COPIES_REFERENCE:
            value = conditional["reference"] if value_class == COPIES_REFERENCE else conditional["previous"]
        if not math.isnan(value):
            level -= context.model.tables[conditional["class_table"] + value_class]
            if level < 0.0:
                if value_class < COPIES_REFERENCE:
                    value = context.encoding.columns[field]["origin"] + value * _draw_magnitude(context, slot, field)
                return value
    return math.nan


@jit_internal
def has_density(context: Context, member: int, field: int) -> bool:
    """Return False for a derived field, and for the copies of a group-level field."""
    entry = context.layout.fields[field]
    is_copy = entry["is_group_level"] and member != context.workspace.state[0]["reference"]
    return bool(entry["definition"] == NONE and not is_copy)


@jit_internal
def compute_cell_density(context: Context, member: int, field: int) -> float:
    prepare_conditional(context, INT_ZERO, member, field)
    value = context.workspace.values[member, field]
    return max(compute_conditional_pmf(context, INT_ZERO, field, value), MIN_PROBABILITY)


@jit_internal
def compute_reference_probability(context: Context) -> float:
    """Return the probability of the reference member's position among the members."""
    state, first = context.workspace.state[0], context.model.first_is_reference
    return float((1.0 - first) / state["size"] + first * (state["reference"] == 0))
