"""The measurement-error likelihood L(y | x) of the reported values y, given the true values x.

With error rate e_j and error distribution g_j, a cell has the likelihood

    l_j(x_j) = 1 - e_j  if x_j = y_j,  and  k_j (e_j g_j(y_j | x_j) + p_j(x_j))  otherwise;  1 if missing or locked,

where p_j is the mass of the field's recurring patterns, and k_j the odds of the record's group (`pattern_errors`).

Two record-level events are summed out. Adjacent fields may be swapped, which gives a factor 1 + o_j to each pair
that looks swapped (`compute_swap_odds`). With probability c, totals are computed from the reported parts:

    independent = (1 - c) prod_j l_j  prod_pairs (1 + o_j)
    computed    = c prod_{j not a total} l_j  prod_{pairs without a total} (1 + o_j)  prod_totals t_j

where t_j is `compute_total_likelihood`. With S = independent + computed:

| Record          | No cell error                         | Some cell error                  |
|-----------------|---------------------------------------|----------------------------------|
| fails the rules | `clean_odds`, under an alternative    | S + Q `clean_odds`               |
| passes them     | 1                                     | S `undetected_odds_factor` + Q   |

Q is `compute_recurring_likelihood`: patterns strike any record, and most records have no other error. In S,
p_j is multiplied by `get_further_error_factor`, as S itself is under an alternative that undoes a pattern.

The functions that return L multiply it by the cells' weights (`cell_weights`).
"""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.error_mechanisms import COARSE_MECHANISM_MASK, MECHANISM_COUNT
from editrules.kernels.runtime.jit import FALSE, TRUE, jit_internal
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.cell_errors import compute_error_pmf
from editrules.kernels.target.cell_weights import compute_cell_log_weight
from editrules.kernels.target.history_weights import REFUTED_SWAP_LOG_WEIGHT, compute_history_log_weight
from editrules.kernels.target.independent_errors import compute_independent_pmf, find_bin
from editrules.kernels.target.pattern_errors import (
    get_further_error_factor,
    get_group_odds,
    has_matching_pattern,
    multiply_pattern_masses,
    sum_pattern_masses,
)

_OTHER_CATEGORY_ODDS = 0.002  # that a misspelt category stands for one other than the closest valid category
_UNDERFLOW_THRESHOLD = 1e-50
_MIN_LIKELIHOOD = 1e-40  # keeps logarithms finite, so a chain can leave any initial state


@jit_internal
def compute_field_error_pmf(
    context: KernelContext, mechanism_weights: FloatArray, field: int, true_value: float
) -> float:
    """Return g(reported | true_value) for `field`, given that it has an error."""
    layout = context.layout
    cell, field_info = context.workspace.cells[field], layout.fields[field]
    if field_info.category_count:
        reported_category = field_info.offset + int(cell.reported)
        return float(context.errors.category_weights[reported_category]) * (
            1.0 if layout.closest_valid_category[reported_category] in (NONE, int(true_value)) else _OTHER_CATEGORY_ODDS
        )
    if cell.reported_bin == NONE:
        cell.reported_bin = find_bin(cell.reported)
    return compute_error_pmf(mechanism_weights, cell.reported, true_value) + compute_independent_pmf(
        mechanism_weights, context.errors.independent_tables[field], cell.reported_bin, true_value
    )


@jit_internal
def load_mechanism_weights(context: KernelContext, field: int) -> None:
    """Set the workspace's `mechanism_weights` to those of the mechanisms that apply to `field` in this record."""
    is_coarse = context.workspace.record_state[0].is_coarse
    for mechanism in range(MECHANISM_COUNT):
        mask = COARSE_MECHANISM_MASK[mechanism] if is_coarse else 1.0
        context.workspace.mechanism_weights[mechanism] = mask * context.errors.mechanism_weights[field, mechanism]


@jit_internal
def _compute_likelihood_at_rate(context: KernelContext, field: int, true_value: float, rate: float) -> float:
    workspace = context.workspace
    cell = workspace.cells[field]
    if cell.locked or math.isnan(cell.reported):
        return 1.0
    if true_value == cell.reported:
        return 1.0 - rate
    weights = context.errors.mechanism_weights[field]
    if workspace.record_state[0].is_coarse:
        load_mechanism_weights(context, field)
        weights = workspace.mechanism_weights
    error_pmf = compute_field_error_pmf(context, weights, field, true_value)
    error_mass = rate * error_pmf + get_further_error_factor(context) * sum_pattern_masses(context, field, true_value)
    return get_group_odds(context, field) * error_mass + _MIN_LIKELIHOOD


@jit_internal
def compute_cell_likelihood(context: KernelContext, field: int, true_value: float) -> float:
    """Return l(true_value) for `field`."""
    return _compute_likelihood_at_rate(context, field, true_value, context.errors.rate[field])


@jit_internal
def compute_total_likelihood(context: KernelContext, sum_index: int) -> float:
    """Return t: the likelihood of a reported total, given that it was computed from the reported parts.

    It is the mean of l(computed total) over the total's definitions, at the rate `computed_total_error_rate`. A missing
    part takes its proposed value. Sets the cell's `computed_total` to that of the most likely definition.
    """
    layout, workspace = context.layout, context.workspace
    sum_info = layout.sums[sum_index]
    total = workspace.cells[sum_info.field]
    mean, max_likelihood = 0.0, -1.0
    for definition in layout.sum_definitions[sum_info.start : sum_info.stop]:
        unrounded = definition.constant
        for term in layout.terms[definition.start : definition.stop]:
            cell = workspace.cells[term.field]
            if not math.isnan(cell.reported):
                unrounded += term.coefficient * cell.reported
            else:
                unrounded += term.coefficient * (
                    cell.computed_total if layout.fields[term.field].is_total else cell.proposed
                )
        unrounded /= definition.denominator
        computed_total = (
            total.reported if abs(total.reported - unrounded) <= definition.slack else np.floor(unrounded + 0.5)
        )
        likelihood = _compute_likelihood_at_rate(
            context, sum_info.field, computed_total, context.errors.computed_total_error_rate
        )
        mean += likelihood / (sum_info.stop - sum_info.start)
        if likelihood > max_likelihood:
            max_likelihood, total.computed_total = likelihood, computed_total
    return mean


@jit_internal
def is_swapped(context: KernelContext, left_field: int) -> bool:
    """Return True if the proposed values of `left_field` and the next field are their reported values, exchanged."""
    workspace = context.workspace
    left, right = workspace.cells[left_field], workspace.cells[left_field + 1]
    return bool(left.proposed == right.reported and right.proposed == left.reported and left.proposed != left.reported)


@jit_internal
def compute_swap_odds(context: KernelContext, left_field: int) -> float:
    """Return o = swap_probability (1 - e_j) (1 - e_j+1) / (l_j l_j+1), the odds of a swap against two cell errors.

    They are 0 if a pattern explains either cell. Two fields are often equal, which the mixture does not model, and each
    of the pattern's records would then look swapped. They are also 0 if history refutes the swap in both cells.
    """
    cells, rate = context.workspace.cells, context.errors.rate
    if context.workspace.record_state[0].has_history and (
        max(
            compute_history_log_weight(context, left_field, cells[left_field].proposed),
            compute_history_log_weight(context, left_field + 1, cells[left_field + 1].proposed),
        )
        < REFUTED_SWAP_LOG_WEIGHT
    ):
        return 0.0
    for field in range(left_field, left_field + 2):
        if sum_pattern_masses(context, field, cells[field].proposed) > 0.0:
            return 0.0
    separate_likelihood = compute_cell_likelihood(
        context, left_field, cells[left_field].proposed
    ) * compute_cell_likelihood(context, left_field + 1, cells[left_field + 1].proposed)
    return float(
        context.errors.swap_probability * (1.0 - rate[left_field]) * (1.0 - rate[left_field + 1]) / separate_likelihood
    )


class LikelihoodTerms(NamedTuple):
    """Each term is its factor times exp(its log part). The log parts stay 0 unless a product would underflow."""

    independent: float
    computed: float
    log_independent: float
    log_computed: float
    error_count: int
    log_weight: float


@jit_internal
def compute_line_terms(context: KernelContext, line_index: int) -> LikelihoodTerms:
    """Return the factors of both terms that the line can change, and its error count, at the proposed values."""
    layout, workspace = context.layout, context.workspace
    fields, line = layout.fields, layout.lines[line_index]
    independent, computed, log_independent, log_computed = 1.0, 1.0, 0.0, 0.0
    error_count, has_missing, log_weight = 0, False, 0.0
    for term_index in range(line.start, line.stop):
        field = layout.terms[term_index].field
        cell, field_info = workspace.cells[field], fields[field]
        if cell.proposed == cell.value:
            likelihood = cell.likelihood
            log_weight += cell.log_weight
        else:
            likelihood = compute_cell_likelihood(context, field, cell.proposed)
            log_weight += compute_cell_log_weight(context, field, cell.proposed)
        independent, computed = independent * likelihood, computed if field_info.is_total else computed * likelihood
        has_missing |= math.isnan(cell.reported)
        if abs(cell.proposed - cell.reported) > 0.0:
            error_count += 1
            # A pair with both cells on the line is counted at its left cell only.
            for left_field in range(field - (field > 0 and workspace.cells[field - 1].slope == 0.0), field + 1):
                if fields[left_field].swaps_next and is_swapped(context, left_field):
                    likelihood = 1.0 + compute_swap_odds(context, left_field)
                    independent *= likelihood
                    computed *= 1.0 if fields[left_field].is_total or fields[left_field + 1].is_total else likelihood
        if min(independent, computed) < _UNDERFLOW_THRESHOLD:
            independent, computed, log_independent, log_computed = (
                1.0,
                1.0,
                log_independent + math.log(independent),
                log_computed + math.log(computed),
            )
    for index in range(workspace.record_state[0].open_sum_count if has_missing else 0):
        computed *= compute_total_likelihood(context, workspace.open_sums[index])
        if computed < _UNDERFLOW_THRESHOLD:
            computed, log_computed = 1.0, log_computed + math.log(computed)
    return LikelihoodTerms(independent, computed, log_independent, log_computed, error_count, log_weight)


@jit_internal
def compute_line_log_terms(context: KernelContext, line_index: int) -> tuple[float, float, int, float]:
    """Return `compute_line_terms` as (log independent, log computed, error count, log weight)."""
    terms = compute_line_terms(context, line_index)
    return (
        terms.log_independent + math.log(terms.independent),
        terms.log_computed + math.log(terms.computed),
        terms.error_count,
        terms.log_weight,
    )


@jit_internal
def factor_out_maximum(log_independent: float, log_computed: float) -> tuple[float, float, float]:
    """Return the larger logarithm m, exp(log_independent - m) and exp(log_computed - m)."""
    ratio = math.exp(max(-abs(log_independent - log_computed), -300.0))
    return (log_independent, 1.0, ratio) if log_independent > log_computed else (log_computed, ratio, 1.0)


@jit_internal
def compute_recurring_likelihood(context: KernelContext) -> tuple[float, bool]:
    """Return the term of L in which patterns are the only errors, and whether it has computed totals.

    Q is the product of the erroneous cells' pattern masses. If that is 0, the totals may have been computed from the
    reported parts, which in a failing record has the probability `computed_total_probability`.
    """
    if not has_matching_pattern(context):
        return 0.0, False
    passes = context.workspace.record_state[0].passes
    odds = 1.0 if passes else context.errors.clean_odds
    product = multiply_pattern_masses(context, FALSE)
    if product > 0.0:
        return odds * product, False
    for sum_index in range(len(context.layout.sums)):
        compute_total_likelihood(context, sum_index)
    odds *= 1.0 if passes else context.errors.computed_total_probability
    return odds * multiply_pattern_masses(context, TRUE), True


@jit_internal
def get_random_error_factor(context: KernelContext) -> float:
    """Return the factor on S in this record."""
    record_state = context.workspace.record_state[0]
    if record_state.passes:
        return float(context.errors.undetected_odds_factor)
    return get_further_error_factor(context) if record_state.has_record_pattern else 1.0


@jit_internal
def compute_scaled_likelihood(
    context: KernelContext, log_scale: float, term_sum: float, error_count: int
) -> tuple[float, float]:
    """Return (a, b) with L = exp(a) b, without the weights, given independent + computed = exp(log_scale) term_sum."""
    record_state = context.workspace.record_state[0]
    if error_count == 0 and record_state.passes:
        return 0.0, 1.0
    if error_count == 0 and record_state.has_alternative:
        return 0.0, context.errors.clean_odds
    term_sum *= get_random_error_factor(context)
    recurring = compute_recurring_likelihood(context)[0]
    if recurring > 0.0:
        return 0.0, recurring + math.exp(log_scale) * term_sum
    return log_scale, term_sum


@jit_internal
def compute_log_likelihood(
    context: KernelContext, log_independent: float, log_computed: float, error_count: int
) -> float:
    """Return log L, given the logarithms of both terms."""
    log_scale, independent, computed = factor_out_maximum(log_independent, log_computed)
    log_scale, likelihood = compute_scaled_likelihood(context, log_scale, independent + computed, error_count)
    return float(log_scale + math.log(likelihood) + context.workspace.record_state[0].log_weight)


@jit_internal
def compute_current_log_likelihood(context: KernelContext) -> float:
    """Return log L at the current state."""
    record_state = context.workspace.record_state[0]
    return compute_log_likelihood(
        context, record_state.log_independent, record_state.log_computed, record_state.error_count
    )


@jit_internal
def compute_log_target(context: KernelContext) -> float:
    """Return log(f L) at the current state."""
    workspace = context.workspace
    return float(workspace.slots[workspace.record_state[0].slot].log_density + compute_current_log_likelihood(context))


@jit_internal
def recompute_likelihood(context: KernelContext) -> None:
    """Recompute `open_sums`, each cell's `likelihood` and `log_weight`, and their aggregates in `record_state`."""
    layout, workspace = context.layout, context.workspace
    record_state = workspace.record_state[0]
    record_state.open_sum_count = 0
    constant_factor, log_constant_factor = context.errors.computed_total_probability, 0.0
    for sum_index, sum_info in enumerate(layout.sums):
        is_open = math.isnan(workspace.cells[sum_info.field].reported)
        for term_index in range(
            layout.sum_definitions[sum_info.start].start, layout.sum_definitions[sum_info.stop - 1].stop
        ):
            is_open |= math.isnan(workspace.cells[layout.terms[term_index].field].reported)
        if is_open:
            workspace.open_sums[record_state.open_sum_count] = sum_index
            record_state.open_sum_count += 1
        else:
            if constant_factor < _UNDERFLOW_THRESHOLD:
                constant_factor, log_constant_factor = 1.0, log_constant_factor + math.log(constant_factor)
            constant_factor *= compute_total_likelihood(context, sum_index)
    for field, cell in enumerate(workspace.cells):
        cell.likelihood, cell.slope = compute_cell_likelihood(context, field, cell.value), 1.0
        cell.log_weight = compute_cell_log_weight(context, field, cell.value)
    log_independent, log_computed, error_count, log_weight = compute_line_log_terms(context, len(layout.lines) - 1)
    record_state.error_count, record_state.log_weight = error_count, log_weight
    record_state.log_independent = log_independent + math.log1p(-context.errors.computed_total_probability)
    record_state.log_computed = log_computed + log_constant_factor + math.log(constant_factor)
    for cell in workspace.cells:
        cell.slope = 0.0
