"""The probability of a group's reported values given its true ones, relative to a report without errors."""

import math

from editrules.error_mechanisms import EMPIRICAL_MARGINAL, FALSE_NONZERO, LOG_UNIFORM
from editrules.groups.kernels.density import MIN_PROBABILITY
from editrules.groups.kernels.structures import NONE, REPORT_BINS, ROW_ERROR, SHARED_ERROR, Context
from editrules.kernels.runtime.jit import FALSE, jit_internal
from editrules.kernels.runtime.rng import draw_uniform
from editrules.kernels.target.cell_errors import compute_error_pmf

_MISSPELLING_FACTOR = 1 / 500  # a misspelt category stands for a category that it does not resemble
_WIDE_RANGE_FACTOR = 1000.0  # of the log-uniform mechanism, relative to the largest ordinary magnitude
_TAIL_POWER = 4
# Only an equality reveals a small error. Without one, its frequency cannot be learnt, and it gets this factor.
NEAR_MISS_FACTOR = 0.1


@jit_internal
def _apply_scale(value: float, is_log: bool) -> float:
    return math.copysign(math.log1p(abs(value)), value) if is_log else value


@jit_internal
def _get_uniform_range(context: Context, field: int, is_wide: bool) -> tuple[float, float, bool]:
    column = context.encoding.columns[field]
    lower, upper, is_log = column["lower"] - 0.5, column["upper"] + 0.5, bool(column["is_log"]) or is_wide
    if is_wide:
        lower, upper = min(lower, 0.0) * _WIDE_RANGE_FACTOR - 1.0, max(upper, 1.0) * _WIDE_RANGE_FACTOR
    return _apply_scale(lower, is_log), _apply_scale(upper, is_log), is_log


@jit_internal
def compute_uniform_pmf(context: Context, field: int, value: float, is_wide: bool) -> float:
    """Return the probability of `value` under `draw_uniform_value`. The wide form also covers any larger value."""
    lower, upper, is_log = _get_uniform_range(context, field, is_wide)
    if not is_wide and not lower < _apply_scale(value, is_log) < upper:
        return 0.0
    if not is_log:
        return 1.0 / (upper - lower)
    width = math.log1p(1.0 / (abs(value) + 0.5)) if value != 0.0 else 2.0 * math.log(1.5)
    return width / (upper - lower)


@jit_internal
def draw_uniform_value(context: Context, field: int, is_wide: bool) -> float:
    """Draw uniformly on the field's scale from its ordinary range or, if `is_wide`, log-uniformly from a wider one."""
    lower, upper, is_log = _get_uniform_range(context, field, is_wide)
    scaled = lower + (upper - lower) * draw_uniform(context.workspace.rng)
    return float(math.floor((math.copysign(math.expm1(abs(scaled)), scaled) if is_log else scaled) + 0.5))


@jit_internal
def compute_independent_mass(context: Context, field: int, reported: float) -> float:
    weights = context.model.mechanism_weights[field]
    mass = 0.0
    for mechanism in LOG_UNIFORM, EMPIRICAL_MARGINAL:
        mass += weights[mechanism] * compute_uniform_pmf(context, field, reported, mechanism == LOG_UNIFORM)
    return float(mass)


@jit_internal
def get_confusion_row(context: Context, field: int, category: float) -> int:
    column = context.encoding.columns[field]
    level = context.encoding.levels[column["level_offset"] + int(category)]
    return int(column["confusion_offset"] + column["confusion_stride"] * level)


@jit_internal
def get_report_bin(context: Context, member: int, field: int, reported: float) -> int:
    """Return the index in `confusion` for a wrong number, or NONE if it is outside the field's ordinary range."""
    lower, upper, is_log = _get_uniform_range(context, field, FALSE)
    position = (_apply_scale(reported, is_log) - lower) / (upper - lower)
    if not 0.0 <= position < 1.0:
        return NONE
    is_reference = (
        member == context.workspace.state[0]["reference"] and not context.layout.fields[field]["is_group_level"]
    )
    return int(
        context.encoding.columns[field]["confusion_offset"] + int(REPORT_BINS * position) + REPORT_BINS * is_reference
    )


@jit_internal
def get_bin_factor(context: Context, member: int, field: int, reported: float) -> float:
    index = get_report_bin(context, member, field, reported)
    return 1.0 if index == NONE else float(context.model.confusion[index])


@jit_internal
def get_last_digit_factor(context: Context, field: int, reported: float, value: float) -> float:
    """Return the factor on a mechanism that depends on `value`: below 1 if only its last digit is wrong."""
    entry = context.layout.fields[field]
    is_near = abs(value) >= 10.0 and math.trunc(reported / 10.0) == math.trunc(value / 10.0)
    return NEAR_MISS_FACTOR if is_near and entry["equality_start"] == entry["equality_stop"] else 1.0


@jit_internal
def compute_error_mass(context: Context, member: int, field: int, value: float) -> float:
    """Return h(reported | `value`) for the cell of `member`, where the two differ."""
    encoding, cell = context.encoding, context.workspace.cells[member, field]
    reported, offset = cell["reported"], encoding.columns[field]["level_offset"]
    if offset != NONE:
        index = offset + int(reported)
        mass = context.model.confusion[get_confusion_row(context, field, value) + encoding.levels[index]]
        closest = encoding.closest_categories[index]
        return float(
            mass * encoding.level_fractions[index] * (1.0 if closest in (NONE, int(value)) else _MISSPELLING_FACTOR)
        )
    weights = context.model.mechanism_weights[field]
    mass = compute_error_pmf(weights, reported, value) * get_last_digit_factor(context, field, reported, value)
    mass += cell["independent"]
    if value == 0.0:
        mass += weights[FALSE_NONZERO] * compute_uniform_pmf(context, field, reported, FALSE)
    return float(mass * get_bin_factor(context, member, field, reported))


@jit_internal
def compute_error_normalizer(context: Context, field: int, value: float) -> float:
    """Return the sum of h(y | `value`) over y. It varies because some categories are misreported more often."""
    if context.encoding.columns[field]["level_offset"] == NONE:
        return 1.0
    return float(context.model.confusion_totals[get_confusion_row(context, field, value)])


@jit_internal
def _compute_rows_likelihood(context: Context, start: int, stop: int, field: int, value: float) -> float:
    """Return the probability of the reports of the members from `start` to `stop`, each a copy of `value`."""
    workspace = context.workspace
    odds = context.model.error_odds[field, ROW_ERROR] * workspace.state[0]["odds_scale"]
    normalizer, likelihood = 1.0 + odds * compute_error_normalizer(context, field, value), 1.0
    for member in range(start, stop):
        reported = workspace.cells[member, field]["reported"]
        if not math.isnan(reported):
            mass = 1.0 if reported == value else odds * compute_error_mass(context, member, field, value)
            likelihood *= mass / normalizer
    return likelihood


@jit_internal
def compute_cell_likelihood(context: Context, member: int, field: int) -> float:
    """Return the likelihood of a cell's current value. For a group-level field it covers all rows, and `member` is 0.

    It includes a factor that keeps a number that was not reported from far exceeding all reported ones.
    """
    workspace, column = context.workspace, context.encoding.columns[field]
    cell, value, state = workspace.cells[member, field], workspace.values[member, field], workspace.state[0]
    if cell["is_fixed"]:
        return 1.0 if value == cell["anchor"] else 0.0
    is_group_level = context.layout.fields[field]["is_group_level"]
    stop = state["size"] if is_group_level else member + 1
    likelihood = _compute_rows_likelihood(context, member, stop, field, value)
    if value != cell["anchor"] and not math.isnan(cell["anchor"]):
        odds = context.model.computed_total_odds if cell["is_consistent"] else 0.0
        if is_group_level:
            holder = 0
            while workspace.cells[holder, field]["reported"] != cell["anchor"]:
                holder += 1
            shared_odds = context.model.error_odds[field, SHARED_ERROR] * state["odds_scale"]
            odds += shared_odds * compute_error_mass(context, holder, field, value)
        if odds > 0.0:
            likelihood += odds * _compute_rows_likelihood(context, member, stop, field, cell["anchor"])
    limit = max(column["limit"], state["max_magnitude"])
    if column["level_offset"] == NONE and abs(value) > limit and context.layout.fields[field]["definition"] == NONE:
        likelihood *= (limit / abs(value)) ** _TAIL_POWER
    return float(max(likelihood, MIN_PROBABILITY))
