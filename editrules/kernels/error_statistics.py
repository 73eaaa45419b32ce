"""Sufficient statistics for the error parameters, by data augmentation. See `count_errors`."""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.error_mechanisms import LOG_T, MECHANISM_COUNT
from editrules.kernels.runtime.jit import TRUE, jit_internal
from editrules.kernels.runtime.rng import draw_categorical, draw_integer, draw_uniform
from editrules.kernels.structures.layout import NONE, Layout
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.cell_errors import draw_reported_value
from editrules.kernels.target.constraints import satisfies_rules
from editrules.kernels.target.error_likelihood import (
    compute_field_error_pmf,
    compute_recurring_likelihood,
    compute_swap_odds,
    compute_total_likelihood,
    get_random_error_factor,
    is_swapped,
    load_mechanism_weights,
)
from editrules.kernels.target.independent_errors import draw_independent_value
from editrules.kernels.target.pattern_errors import compute_pattern_mass, get_further_error_factor, sum_pattern_masses

EVENT_COUNT = 5
COMPUTED_TOTALS, COMPUTED_TOTAL_ERROR, SWAP_EVENT, ERROR_GIVEN_PASS, PASS_GIVEN_ERROR = range(EVENT_COUNT)
SWAP_MECHANISM = -2  # the `mechanism` of both cells of a swap
_PASSING_SAMPLE_FRACTION = 0.3  # of passing records, in which errors are simulated to estimate P(pass | error)
_MAX_AUGMENTATION_DRAWS = 30  # per record; bounds the cost when the rules detect few errors
_FAILS, _PASSES, _INEFFECTIVE = range(3)


class ErrorCounts(NamedTuple):
    """`cells` and `events` have rows of (count without, count with). The others count errors."""

    cells: FloatArray
    events: FloatArray
    mechanisms: FloatArray  # (field, mechanism)
    categories: FloatArray
    additional_errors: FloatArray  # errors after a record's first, summed over real and over simulated failing records
    records: FloatArray  # the failing and the passing records
    record_errors: FloatArray
    patterns: FloatArray  # (failing or passing, pattern)


def create_error_counts(layout: Layout, record_error_count: int = 0, pattern_count: int = 0) -> ErrorCounts:
    """Return zero counts for the fields and categories of `layout`, and so many record errors and patterns."""
    return ErrorCounts(
        np.zeros((len(layout.fields), 2)),
        np.zeros((EVENT_COUNT, 2)),
        np.zeros((len(layout.fields), MECHANISM_COUNT)),
        np.zeros(len(layout.category_classes)),
        np.zeros(2),
        np.zeros(2),
        np.zeros(record_error_count),
        np.zeros((2, pattern_count)),
    )


@jit_internal
def _can_have_error(context: KernelContext, field: int) -> bool:
    cell = context.workspace.cells[field]
    return not (cell.locked or math.isnan(cell.reported))


@jit_internal
def _can_swap(context: KernelContext, left_field: int) -> bool:
    return bool(
        context.layout.fields[left_field].swaps_next
        and _can_have_error(context, left_field)
        and _can_have_error(context, left_field + 1)
    )


@jit_internal
def _count_cells(context: KernelContext, totals_computed: bool, counts: ErrorCounts) -> None:
    """Add the cells' current `mechanism` values to `counts`."""
    layout, workspace = context.layout, context.workspace
    counts.events[COMPUTED_TOTALS, int(totals_computed)] += 1
    for field, cell in enumerate(workspace.cells):
        if _can_have_error(context, field):
            row = (
                counts.events[COMPUTED_TOTAL_ERROR]
                if totals_computed and layout.fields[field].is_total
                else counts.cells[field]
            )
            row[int(cell.mechanism != NONE and cell.mechanism != SWAP_MECHANISM)] += 1
            if layout.fields[field].category_count and cell.mechanism != NONE:
                counts.categories[layout.fields[field].offset + cell.mechanism] += 1
            elif 0 <= cell.mechanism < MECHANISM_COUNT:
                counts.mechanisms[field, cell.mechanism] += 1
        if _can_swap(context, field):
            counts.events[
                SWAP_EVENT,
                int(cell.mechanism == SWAP_MECHANISM and workspace.cells[field + 1].mechanism == SWAP_MECHANISM),
            ] += 1


@jit_internal
def _simulate_cell_error(context: KernelContext, field: int, rate: float) -> bool:
    """With probability `rate`, apply an error to the proposed value. Return True if an error left it unchanged."""
    layout, workspace = context.layout, context.workspace
    cell, rng_state, category_count = (workspace.cells[field], workspace.rng_state, layout.fields[field].category_count)
    if cell.mechanism == SWAP_MECHANISM or not _can_have_error(context, field) or draw_uniform(rng_state) >= rate:
        return False
    true_value, offset = cell.proposed, layout.fields[field].offset
    cell.mechanism = draw_categorical(
        rng_state,
        context.errors.category_weights[offset : offset + category_count]
        if category_count
        else context.errors.mechanism_weights[field],
    )
    if category_count:
        cell.proposed = cell.mechanism
    elif cell.mechanism < LOG_T:
        cell.proposed = draw_independent_value(
            rng_state, context.errors.independent_tables[field], cell.mechanism, true_value
        )
    else:
        cell.proposed = draw_reported_value(rng_state, cell.mechanism, true_value)
    return bool(cell.proposed == true_value)


@jit_internal
def _simulate_record_errors(context: KernelContext, totals_computed: bool) -> int:
    """Simulate a report of the current values, and set each cell's `mechanism`.

    Returns _INEFFECTIVE if there was no error or any error left its value unchanged, and otherwise _PASSES or _FAILS.
    """
    layout, workspace = context.layout, context.workspace
    cells, fields = workspace.cells, layout.fields
    is_ineffective = False
    for cell in cells:
        cell.mechanism = NONE
    for field, cell in enumerate(cells):
        if (
            cell.mechanism == NONE
            and _can_swap(context, field)
            and draw_uniform(workspace.rng_state) < context.errors.swap_probability
        ):
            next_cell = cells[field + 1]
            cell.proposed = next_cell.value
            next_cell.proposed = cell.value
            cell.mechanism = SWAP_MECHANISM
            next_cell.mechanism = SWAP_MECHANISM
            is_ineffective |= cell.value == next_cell.value
        if not fields[field].is_total:
            is_ineffective |= _simulate_cell_error(context, field, context.errors.rate[field])
    for sum_info in layout.sums:
        if totals_computed:
            definition = layout.sum_definitions[
                sum_info.start + draw_integer(workspace.rng_state, sum_info.stop - sum_info.start)
            ]
            total = definition.constant
            for term in layout.terms[definition.start : definition.stop]:
                total += term.coefficient * cells[term.field].proposed
            cells[sum_info.field].proposed = np.floor(total / definition.denominator + 0.5)
        is_ineffective |= _simulate_cell_error(
            context,
            sum_info.field,
            context.errors.computed_total_error_rate if totals_computed else context.errors.rate[sum_info.field],
        )
    has_error = False
    for cell in cells:
        has_error |= cell.mechanism != NONE
        cell.proposed = cell.reported if math.isnan(cell.reported) else cell.proposed
    outcome = _INEFFECTIVE if is_ineffective or not has_error else _PASSES if satisfies_rules(context) else _FAILS
    for cell in cells:
        cell.proposed = cell.value
    return outcome


@jit_internal
def compute_mechanism_weights(context: KernelContext, field: int, true_value: float, masses: FloatArray) -> None:
    """Set masses[m] = mechanism_weights[m] P(reported | true_value, m) for each mechanism m."""
    workspace = context.workspace
    load_mechanism_weights(context, field)
    weights, single_weights = workspace.mechanism_weights, workspace.single_mechanism_weights
    for mechanism in range(MECHANISM_COUNT):
        single_weights[mechanism] = weights[mechanism]
        masses[mechanism] = compute_field_error_pmf(context, single_weights, field, true_value)
        single_weights[mechanism] = 0.0


@jit_internal
def _get_first_pattern_mechanism(context: KernelContext, field: int) -> int:
    """Return the `mechanism` of pattern 0, which follows the built-in mechanisms or the field's categories."""
    category_count = context.layout.fields[field].category_count
    return int(category_count if category_count else MECHANISM_COUNT)


@jit_internal
def _choose_mechanism(context: KernelContext, field: int, true_value: float, rate: float, is_random: bool) -> int:
    """Return the mechanism of a cell's error: a built-in one, the reported category, or a pattern."""
    workspace, offsets = context.workspace, context.errors.pattern_offsets
    masses, is_categorical = workspace.mechanism_masses, context.layout.fields[field].category_count > 0
    if is_categorical:
        error_pmf = compute_field_error_pmf(context, context.errors.mechanism_weights[field], field, true_value)
    else:
        compute_mechanism_weights(context, field, true_value, masses)
        error_pmf = masses.sum()
    pattern_mass = sum_pattern_masses(context, field, true_value)
    if pattern_mass > 0.0:
        other_mass = rate * error_pmf / get_further_error_factor(context)
        remaining = (pattern_mass + other_mass) * (draw_uniform(workspace.rng_state) if is_random else 0.5)
        for pattern_index in range(offsets[field], offsets[field + 1]):
            remaining -= compute_pattern_mass(context, pattern_index, true_value)
            if remaining < 0.0:
                return int(_get_first_pattern_mechanism(context, field) + pattern_index)
    if is_categorical:
        return int(workspace.cells[field].reported)
    return draw_categorical(workspace.rng_state, masses) if is_random else int(np.argmax(masses))


@jit_internal
def _choose_recurring_term(context: KernelContext, is_random: bool) -> tuple[bool, bool]:
    """Return whether patterns are the record's only errors, and whether its totals would then be computed."""
    record_state = context.workspace.record_state[0]
    recurring, totals_computed = compute_recurring_likelihood(context)
    if recurring == 0.0:
        return False, False
    other = math.exp(record_state.log_independent) + math.exp(record_state.log_computed)
    other *= get_random_error_factor(context)
    u = draw_uniform(context.workspace.rng_state) if is_random else 0.5
    return bool(u * (recurring + other) < recurring), totals_computed


@jit_internal
def assign_mechanisms(context: KernelContext, is_random: bool) -> bool:
    """Set each cell's `mechanism`, and return True if the totals were computed from the reported parts.

    The variables that the likelihood sums out are drawn in turn from their conditional distributions: computed totals
    with probability computed / (independent + computed), a swap with probability o / (1 + o), and each mechanism in
    proportion to `compute_mechanism_weights`. If `is_random` is False, each takes its most probable value; a
    pattern is taken if the patterns have more than half the mass.
    """
    layout, workspace = context.layout, context.workspace
    record_state = workspace.record_state[0]
    totals_computed = (draw_uniform(workspace.rng_state) if is_random else 0.5) * (
        1.0 + math.exp(min(record_state.log_independent - record_state.log_computed, 99.0))
    ) < 1.0
    is_recurring, has_computed_totals = _choose_recurring_term(context, is_random)
    totals_computed = has_computed_totals if is_recurring else totals_computed
    for sum_index in range(len(layout.sums)):
        compute_total_likelihood(context, sum_index)
    for cell in workspace.cells:
        cell.mechanism = NONE
    for field, cell in enumerate(workspace.cells):
        is_computed = totals_computed and layout.fields[field].is_total
        true_value = cell.computed_total if is_computed else cell.value
        if cell.mechanism == SWAP_MECHANISM or not _can_have_error(context, field) or true_value == cell.reported:
            continue
        u = draw_uniform(workspace.rng_state) if is_random else 0.5
        if (
            not is_recurring
            and _can_swap(context, field)
            and is_swapped(context, field)
            and u * (1.0 + compute_swap_odds(context, field)) > 1.0
        ):
            cell.mechanism = workspace.cells[field + 1].mechanism = SWAP_MECHANISM
        elif is_random or true_value == cell.value:  # a total of erroneous parts is attributed to them
            rate = context.errors.computed_total_error_rate if is_computed else context.errors.rate[field]
            cell.mechanism = _choose_mechanism(context, field, true_value, 0.0 if is_recurring else rate, is_random)
    return bool(totals_computed)


@jit_internal
def _count_additional_errors(context: KernelContext) -> int:
    """Return the number of erroneous cells after the first, capped at 4."""
    count = -1
    for cell in context.workspace.cells:
        count += cell.mechanism != NONE
    return min(max(count, 0), 4)


@jit_internal
def _count_patterns(context: KernelContext, counts: ErrorCounts) -> bool:
    """Move the cells' patterns from their `mechanism` to `counts`. Return True if the record has any other error."""
    has_other_error = False
    for field, cell in enumerate(context.workspace.cells):
        pattern_index = cell.mechanism - _get_first_pattern_mechanism(context, field)
        if pattern_index >= 0:
            counts.patterns[int(context.workspace.record_state[0].passes), pattern_index] += 1
            cell.mechanism = NONE
        has_other_error |= cell.mechanism != NONE
    return has_other_error


@jit_internal
def count_errors(context: KernelContext, counts: ErrorCounts) -> None:
    """Add the current record's error indicators, and those of its augmented reports, to `counts`.

    Only failing records are known to come from the error model, so their likelihood is truncated: L(y | x) / P(fail |
    x). Since

        1 / P(fail | x) = sum_{m >= 0} (1 - P(fail | x))^m,

    a failing report is the last of a sequence of reports of x in which all earlier ones were not detected. Simulating
    reports until one fails draws those earlier ones from their conditional distribution. With them counted too, the
    Beta and Dirichlet updates are conjugate (Rao, Lin and Dunson, 2016, Biometrika 103, 319-335).

    Approximations: the sequence is cut at _MAX_AUGMENTATION_DRAWS; and a report in which any error is ineffective
    counts as not detected.

    Patterns and record-level errors have rates of their own, so a record with no other error adds only to those. A
    passing record adds to ERROR_GIVEN_PASS and PASS_GIVEN_ERROR, which determine `undetected_odds_factor`.
    """
    workspace = context.workspace
    record_state = workspace.record_state[0]
    counts.records[int(record_state.passes)] += 1
    totals_computed, has_error = False, False
    if record_state.error_count:
        totals_computed = assign_mechanisms(context, TRUE)
        has_error = _count_patterns(context, counts)
    if record_state.passes:
        counts.events[ERROR_GIVEN_PASS, int(has_error)] += 1
        if draw_uniform(workspace.rng_state) < _PASSING_SAMPLE_FRACTION:
            counts.events[
                PASS_GIVEN_ERROR,
                int(
                    _simulate_record_errors(
                        context, draw_uniform(workspace.rng_state) < context.errors.computed_total_probability
                    )
                    == _PASSES
                ),
            ] += 1
        return
    if not has_error:
        return
    _count_cells(context, totals_computed, counts)
    observed_additional = _count_additional_errors(context)
    for _ in range(_MAX_AUGMENTATION_DRAWS):
        totals_computed = draw_uniform(workspace.rng_state) < context.errors.computed_total_probability
        if _simulate_record_errors(context, totals_computed) == _FAILS:
            counts.additional_errors[0] += observed_additional
            counts.additional_errors[1] += _count_additional_errors(context)
            break
        _count_cells(context, totals_computed, counts)
