"""Entry points that describe the groups' states: features for the trees, and counts of actual and simulated errors."""

import math
from typing import NamedTuple

from editrules.array_types import FloatArray, IntArray
from editrules.error_mechanisms import EMPIRICAL_MARGINAL, FALSE_NONZERO, LOG_UNIFORM
from editrules.groups.kernels.constraints import is_group_feasible, list_violations, refresh_aggregate, set_value
from editrules.groups.kernels.likelihood import (
    compute_error_mass,
    compute_error_normalizer,
    compute_uniform_pmf,
    draw_uniform_value,
    get_bin_factor,
    get_confusion_row,
    get_last_digit_factor,
    get_report_bin,
)
from editrules.groups.kernels.structures import (
    IN_ANY,
    IN_MEMBER,
    IN_REFERENCE,
    NONE,
    ROW_ERROR,
    SHARED_ERROR,
    Context,
    Groups,
)
from editrules.groups.kernels.target import load_group
from editrules.kernels.runtime.jit import INT_ZERO, jit_entry_point, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_uniform, seed_rng
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.target.cell_errors import compute_error_pmf, draw_reported_value

ACTUAL, SIMULATED = range(2)
SIMULATIONS_PER_GROUP = 4
# The overall odds are matched on a weighted count of errors. The count of those that break no rule depends on how well
# the trees fit rare true values, so it has less weight.
_UNDETECTABLE_WEIGHT = 0.5
_MAX_ATTEMPTS = 150  # to simulate errors that a rule detects


class ErrorCounts(NamedTuple):
    """The first axis of each array is ACTUAL or SIMULATED, unless it is stated."""

    cells: FloatArray  # (2, field, ROW_ERROR or SHARED_ERROR)
    mechanisms: FloatArray  # (2, field, mechanism)
    confusion: FloatArray  # (2, as `Model.confusion`)
    by_group: FloatArray  # (group, 1 + SIMULATIONS_PER_GROUP): the actual weighted count, then simulated ones, or 0
    computed_totals: FloatArray  # totals that hide a wrong part, and totals that reveal one
    labels: IntArray  # (row, field): the most probable mechanism of each error, or NONE for a computed total


@jit_entry_point
def extract_features(arguments: Context, groups: Groups, features: FloatArray, relatives: IntArray) -> None:
    """Write each row's features, and to `relatives` the rows of its reference and previous member, or NONE."""
    context = get_reference(arguments)
    workspace = context.workspace
    for group in range(len(groups.streams)):
        load_group(context, groups, group)
        start, reference = groups.offsets[group], workspace.state[0]["reference"]
        for member in range(workspace.state[0]["size"]):
            for column in range(features.shape[1]):
                features[start + member, column] = workspace.features[member, column]
            relatives[start + member, 0] = NONE if member == reference else start + reference
            relatives[start + member, 1] = NONE if member == reference else start + workspace.previous[member]


@jit_internal
def _count_report(context: Context, counts: ErrorCounts, origin: int, member: int, field: int, reported: float) -> None:
    index = get_report_bin(context, member, field, reported)
    if index != NONE:
        counts.confusion[origin, index] += 1.0


@jit_internal
def _count_actual_error(context: Context, counts: ErrorCounts, member: int, field: int) -> int:
    """Add the error of a cell to the counts of confusions or mechanisms, and return its most probable mechanism."""
    workspace, column = context.workspace, context.encoding.columns[field]
    reported, value = workspace.cells[member, field]["reported"], workspace.values[member, field]
    if column["level_offset"] != NONE:
        level = context.encoding.levels[column["level_offset"] + int(reported)]
        counts.confusion[ACTUAL, get_confusion_row(context, field, value) + level] += 1.0
        return 0
    weights, buffer = context.model.mechanism_weights[field], workspace.mechanism_buffer
    _count_report(context, counts, INT_ZERO + ACTUAL, member, field, reported)
    total = (
        compute_error_mass(context, member, field, value) / get_bin_factor(context, member, field, reported) + 1e-300
    )
    best, max_mass = 0, 0.0
    for mechanism in range(len(weights)):
        if mechanism in (LOG_UNIFORM, EMPIRICAL_MARGINAL) or (mechanism == FALSE_NONZERO and value == 0.0):
            mass = weights[mechanism] * compute_uniform_pmf(context, field, reported, mechanism == LOG_UNIFORM)
        else:
            buffer[mechanism] = weights[mechanism]
            mass = compute_error_pmf(buffer, reported, value) * get_last_digit_factor(context, field, reported, value)
            buffer[mechanism] = 0.0
        counts.mechanisms[ACTUAL, field, mechanism] += mass / total
        if mass > max_mass:
            best, max_mass = mechanism, mass
    return best


@jit_internal
def _has_wrong_part(context: Context, member: int, field: int) -> bool:
    layout, workspace = context.layout, context.workspace
    literal = layout.literals[layout.fields[field]["definition"]]
    for index in range(literal["start"], literal["stop"]):
        source = layout.terms[index]["source"]
        for other in range(0 if source in (NONE, field) else workspace.state[0]["size"]):
            is_part = other == member or layout.terms[index]["column"] != source
            if is_part and abs(workspace.values[other, source] - workspace.cells[other, source]["anchor"]) > 0.0:
                return True
    return False


@jit_internal
def _weigh_error(context: Context, member: int, field: int, reported: float, is_shared: bool) -> float:
    """Return 1 if the true values in the workspace fail a rule with this one error, and otherwise a lower weight."""
    if context.layout.fields[field]["is_group_level"] and not is_shared and context.workspace.state[0]["size"] > 1:
        return 1.0
    value = context.workspace.values[member, field]
    set_value(context, member, field, reported)
    weight = _UNDETECTABLE_WEIGHT if is_group_feasible(context) else 1.0
    set_value(context, member, field, value)
    return weight


@jit_internal
def _count_actual_errors(context: Context, counts: ErrorCounts, start: int) -> float:
    layout, workspace, error_count = context.layout, context.workspace, 0.0
    for field in range(len(layout.fields)):
        entry, shared_label = layout.fields[field], NONE - 1
        for member in range(workspace.state[0]["size"]):
            cell = workspace.cells[member, field]
            first = workspace.cells[0 if entry["is_group_level"] else member, field]
            is_wrong = abs(workspace.values[member, field] - cell["reported"]) > 0.0
            is_shared = entry["is_group_level"] and cell["reported"] == cell["anchor"]
            is_first = member == 0 or not entry["is_group_level"]
            if entry["definition"] != NONE and is_first and not math.isnan(cell["anchor"]) and not cell["is_fixed"]:
                is_hiding = first["is_consistent"] and workspace.values[member, field] != cell["anchor"]
                counts.computed_totals[0 if is_hiding else 1] += _has_wrong_part(context, member, field)
            if not is_wrong:
                continue
            if first["is_consistent"] and cell["reported"] == cell["anchor"]:
                label = NONE
            elif is_shared and shared_label >= NONE:
                label = shared_label
            else:
                label = _count_actual_error(context, counts, member, field)
                shared_label = label if is_shared else shared_label
                counts.cells[ACTUAL, field, SHARED_ERROR if is_shared else ROW_ERROR] += 1.0
                error_count += _weigh_error(context, member, field, cell["reported"], is_shared)
            counts.labels[start + member, field] = label
    return error_count


@jit_internal
def _draw_error(context: Context, field: int, value: float) -> tuple[float, int]:
    """Return a report of `value` under a random mechanism, and the index of the count that it adds to."""
    column, rng = context.encoding.columns[field], context.workspace.rng
    reported, index = value, 0
    if column["level_offset"] != NONE:
        level = draw_uniform(rng) * compute_error_normalizer(context, field, value)
        row = get_confusion_row(context, field, value)
        for category in range(context.layout.fields[field]["category_count"]):
            reported, index = float(category), row + context.encoding.levels[column["level_offset"] + category]
            level -= (
                context.model.confusion[index] * context.encoding.level_fractions[column["level_offset"] + category]
            )
            if level < 0.0:
                break
    else:
        index = draw_categorical(rng, context.model.mechanism_weights[field])
        if index in (LOG_UNIFORM, EMPIRICAL_MARGINAL) or (index == FALSE_NONZERO and value == 0.0):
            reported = draw_uniform_value(context, field, index == LOG_UNIFORM)
        elif index != FALSE_NONZERO:
            reported = draw_reported_value(rng, index, value)
            reported = reported if draw_uniform(rng) < get_last_digit_factor(context, field, reported, value) else value
    return reported, index


@jit_internal
def _simulate_error(context: Context, member: int, field: int, kind: int) -> None:
    """Give a cell an error with its probability. Its `step` is set to the index of the count that the error adds to.

    A mechanism that leaves the value unchanged has no weight in the likelihood, so such a draw is repeated.
    """
    workspace, value = context.workspace, context.workspace.values[member, field]
    odds = context.model.error_odds[field, kind] * workspace.state[0]["odds_scale"]
    odds *= compute_error_normalizer(context, field, value)
    while draw_uniform(workspace.rng) * (1.0 + odds) > 1.0:
        reported, index = _draw_error(context, field, value)
        is_numeric = context.layout.fields[field]["category_count"] == 0
        if is_numeric and draw_uniform(workspace.rng) > get_bin_factor(context, member, field, reported):
            continue
        if reported != value:
            cell = workspace.cells[member, field]
            cell["step"], cell["is_listed"] = index, kind == SHARED_ERROR
            for row in range(member, workspace.state[0]["size"] if kind == SHARED_ERROR else member + 1):
                workspace.values[row, field] = reported
            return


@jit_internal
def _is_detected(context: Context) -> bool:
    """Return True if a clause fails that reads no missing cell. A missing category in a count is ignored."""
    layout, workspace = context.layout, context.workspace
    for index in range(list_violations(context)):
        violator, clause, is_decided = workspace.violations[index, 0], workspace.violations[index, 1], True
        for field in range(len(layout.fields)):
            flags = layout.relevance[clause, field]
            for member in range(workspace.state[0]["size"] if flags else 0):
                mask = 0 if layout.fields[field]["category_count"] else IN_ANY
                mask |= IN_MEMBER if member == violator else 0
                mask |= IN_REFERENCE if member == workspace.state[0]["reference"] else 0
                is_decided &= not (flags & mask and math.isnan(workspace.cells[member, field]["anchor"]))
        if is_decided:
            return True
    return False


@jit_internal
def _simulate_errors(context: Context, counts: ErrorCounts) -> float:
    """Simulate errors until a rule detects them, add them to `counts`, and return their weight, or 0 on giving up."""
    layout, workspace, error_count = context.layout, context.workspace, 0.0
    size = workspace.state[0]["size"]
    for _ in range(_MAX_ATTEMPTS):
        has_errors = has_disagreement = False
        for field in range(len(layout.fields)):
            first = workspace.cells[0, field]
            for member in range(size):
                cell = workspace.cells[member, field]
                cell["saved"], cell["step"] = workspace.values[member, field], NONE
            if layout.fields[field]["is_group_level"] and not (first["is_fixed"] or math.isnan(first["anchor"])):
                _simulate_error(context, INT_ZERO, field, INT_ZERO + SHARED_ERROR)
            for member in range(size):
                cell = workspace.cells[member, field]
                if cell["step"] == NONE and not (cell["is_fixed"] or math.isnan(cell["reported"])):
                    _simulate_error(context, member, field, INT_ZERO + ROW_ERROR)
                    has_disagreement |= cell["step"] != NONE and size > 1 and layout.fields[field]["is_group_level"]
                has_errors |= cell["step"] != NONE
        if not has_errors:
            continue
        for index in range(len(layout.aggregates)):
            refresh_aggregate(context, index)
        is_detected = has_disagreement or _is_detected(context)
        for field in range(len(layout.fields)):
            for member in range(size):
                cell = workspace.cells[member, field]
                if is_detected and cell["step"] != NONE:
                    counts.cells[SIMULATED, field, SHARED_ERROR if cell["is_listed"] else ROW_ERROR] += 1.0
                    if layout.fields[field]["category_count"]:
                        counts.confusion[SIMULATED, int(cell["step"])] += 1.0
                    else:
                        counts.mechanisms[SIMULATED, field, int(cell["step"])] += 1.0
                        _count_report(
                            context, counts, INT_ZERO + SIMULATED, member, field, workspace.values[member, field]
                        )
                workspace.values[member, field], cell["saved"] = cell["saved"], workspace.values[member, field]
        for index in range(len(layout.aggregates) if is_detected else 0):
            refresh_aggregate(context, index)
        for field in range(len(layout.fields)):
            for member in range(size):
                cell = workspace.cells[member, field]
                if is_detected and cell["step"] != NONE:
                    error_count += _weigh_error(context, member, field, cell["saved"], cell["is_listed"])
                cell["is_listed"] = False
        if is_detected:
            break
    return error_count


@jit_entry_point
def count_errors(arguments: Context, groups: Groups, indices: IntArray, seed: int, counts: ErrorCounts) -> None:
    """Add to `counts` the errors of the groups with these `indices`, and simulated errors of the same true values."""
    context = get_reference(arguments)
    for group in indices:
        seed_rng(context.workspace.rng, seed, groups.streams[group])
        load_group(context, groups, group)
        counts.by_group[group, 0] = _count_actual_errors(context, counts, groups.offsets[group])
        for simulation in range(1, counts.by_group.shape[1]):
            counts.by_group[group, simulation] = _simulate_errors(context, counts)
