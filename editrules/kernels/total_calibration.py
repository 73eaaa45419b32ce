"""Coordinate descent that moves the uncertain cells of feasible records towards target totals.

The objective is the sum of the cells' losses and, for each total with residual r, an augmented Lagrangian term whose
derivative in r is `gradient` and whose second derivative is `stiffness`. Every move keeps its record feasible.
"""

import math
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.runtime.jit import FALSE, TRUE, jit_entry_point, jit_internal
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.kernels.structures.layout import NONE, make_struct_dtype
from editrules.kernels.structures.workspace import KernelContext
from editrules.kernels.target.constraints import (
    compute_feasible_interval,
    count_field_violations,
    count_line_violations,
    parameterize_line,
    reset_line,
    satisfies_rules,
    set_line_position,
)
from editrules.kernels.target.products import breaks_product
from editrules.kernels.target.routing import update_skip_flags

_MAX_STEP_ATTEMPTS = 4  # a step that a conditional rule rejects is halved

# A numeric cell's loss is kink |x - center| + curvature (x - center)**2 / 2.
MOVABLE_CELL = make_struct_dtype(
    field=int,
    column=int,  # of the totals; for a categorical cell, that of its first category
    is_categorical=bool,  # also an ordinal cell, whose value is then its category index
    center=float,
    kink=float,
    curvature=float,
    lower=float,
    upper=float,
    forbidden=float,  # the reported value, to which a corrected cell must not return; or NaN
)


class CalibrationProblem(NamedTuple):
    """The kernel writes `values`, `gradient`, `residual` and the last two members."""

    values: FloatArray  # (record, fields and slack variables)
    weights: FloatArray  # (record,)
    groups: IntArray  # (record, margin): the rows of the totals that the record counts in
    cell_starts: IntArray  # record i has cells[cell_starts[i]:cell_starts[i + 1]]
    cells: StructuredArray  # of MOVABLE_CELL
    candidates: FloatArray  # (cell, candidate): other completions, of which the first is the initial one
    candidate_losses: FloatArray  # (cell, candidate), of categorical cells
    gradient: FloatArray  # (group, column)
    stiffness: FloatArray
    residual: FloatArray  # total minus target
    cell_indices: IntArray  # of each field of the current record; NONE on entry and exit
    was_skipped: BoolArray  # of each field of the current record, when its turn began


@jit_internal
def _compute_loss(problem: CalibrationProblem, index: int, value: float) -> float:
    cell = problem.cells[index]
    if not cell.is_categorical:
        return float(abs(value - cell.center) * (cell.kink + cell.curvature * abs(value - cell.center) / 2))
    for candidate in range(problem.candidates.shape[1]):
        if problem.candidates[index, candidate] == value:
            return float(problem.candidate_losses[index, candidate])
    return math.inf


@jit_internal
def _shift_totals(problem: CalibrationProblem, record: int, column: int, step: float, commit: bool) -> float:
    """Return the change in the penalty if the record's value in `column` grows by `step`. If `commit`, apply it."""
    shift, change = step * problem.weights[record], 0.0
    for margin in range(problem.groups.shape[1]):
        group = problem.groups[record, margin]
        change += shift * (problem.gradient[group, column] + problem.stiffness[group, column] * shift / 2)
        if commit:
            problem.gradient[group, column] += problem.stiffness[group, column] * shift
            problem.residual[group, column] += shift
    return change


@jit_internal
def _evaluate_cell(context: KernelContext, problem: CalibrationProblem, record: int, field: int, commit: bool) -> float:
    """Return the change in the objective from the field's proposed value. If `commit`, accept that value."""
    state, index = context.workspace.cells[field], problem.cell_indices[field]
    if state.proposed == state.value:
        return 0.0
    if index == NONE:
        return math.inf
    cell = problem.cells[index]
    if state.proposed == cell.forbidden or not cell.lower <= state.proposed <= cell.upper:
        return math.inf
    change = _compute_loss(problem, index, state.proposed)
    change -= _compute_loss(problem, index, state.value)
    if cell.is_categorical:
        change += _shift_totals(problem, record, cell.column + int(state.value), -1.0, commit)
        change += _shift_totals(problem, record, cell.column + int(state.proposed), 1.0, commit)
    else:
        change += _shift_totals(problem, record, cell.column, state.proposed - state.value, commit)
    if commit:
        state.value = state.reported = problem.values[record, field] = state.proposed
    return change


@jit_internal
def _find_step(context: KernelContext, problem: CalibrationProblem, record: int, line_index: int) -> float:
    """Return the integer step that minimizes the objective on the line, up to the next kink or bound of a cell."""
    layout, weight = context.layout, problem.weights[record]
    line = layout.lines[line_index]
    slope, kink, curvature, lower, upper = 0.0, 0.0, 0.0, -math.inf, math.inf
    for term_index in range(line.start, line.stop):
        term = layout.terms[term_index]
        index = problem.cell_indices[term.field]
        if term.coefficient != 0.0 and (index == NONE or problem.cells[index].is_categorical):
            return 0.0
    for term_index in range(line.start, line.stop):
        term = layout.terms[term_index]
        if term.coefficient == 0.0:
            continue
        cell, value = problem.cells[problem.cell_indices[term.field]], context.workspace.cells[term.field].value
        offset = value - cell.center
        cell_slope, cell_curvature = cell.curvature * offset + cell.kink * np.sign(offset), cell.curvature
        for margin in range(problem.groups.shape[1]):
            group = problem.groups[record, margin]
            cell_slope += weight * problem.gradient[group, cell.column]
            cell_curvature += weight * weight * problem.stiffness[group, cell.column]
        slope += term.coefficient * cell_slope
        curvature += term.coefficient * term.coefficient * cell_curvature
        kink += abs(term.coefficient) * cell.kink * (offset == 0.0)
        smallest = max(cell.lower, cell.center) if cell.kink > 0.0 and offset > 0.0 else cell.lower
        largest = min(cell.upper, cell.center) if cell.kink > 0.0 and offset < 0.0 else cell.upper
        first, second = (smallest - value) / term.coefficient, (largest - value) / term.coefficient
        lower, upper = max(lower, min(first, second)), min(upper, max(first, second))
    if abs(slope) <= kink or curvature == 0.0:
        return 0.0
    step = np.rint((np.sign(slope) * kink - slope) / curvature)
    return float(min(max(step, np.ceil(lower)), np.floor(upper)))


@jit_internal
def _evaluate_line(
    context: KernelContext, problem: CalibrationProblem, record: int, line_index: int, commit: bool
) -> float:
    line, change = context.layout.lines[line_index], 0.0
    for term_index in range(line.start, line.stop):
        change += _evaluate_cell(context, problem, record, context.layout.terms[term_index].field, commit)
    return change


@jit_internal
def _move_along_line(context: KernelContext, problem: CalibrationProblem, record: int, line_index: int) -> None:
    step = _find_step(context, problem, record, line_index)
    if step == 0.0:
        return
    position = parameterize_line(context, line_index)
    lower, upper = compute_feasible_interval(context, line_index)
    step = min(max(step, lower - position), upper - position)
    for _ in range(_MAX_STEP_ATTEMPTS):
        if step == 0.0:
            break
        set_line_position(context, line_index, position + step)
        is_better = _evaluate_line(context, problem, record, line_index, FALSE) < 0.0
        if is_better and count_line_violations(context, line_index) == 0 and not breaks_product(context):
            _evaluate_line(context, problem, record, line_index, TRUE)
            break
        step = np.trunc(step / 2)
    reset_line(context, line_index)


@jit_internal
def _is_record_feasible(context: KernelContext, problem: CalibrationProblem) -> bool:
    """Return True if the proposed record passes, on a route that differs only in movable cells. Sets the skip flags."""
    update_skip_flags(context)
    for field in range(problem.values.shape[1]):
        if (
            problem.cell_indices[field] == NONE
            and context.workspace.cells[field].is_skipped != problem.was_skipped[field]
        ):
            return False
    return satisfies_rules(context)


@jit_internal
def _try_category(context: KernelContext, problem: CalibrationProblem, record: int, index: int, candidate: int) -> None:
    """Give a cell the category of `candidate`. If the rules object, take that candidate's other cells too."""
    field, states = problem.cells[index].field, context.workspace.cells
    states[field].proposed = problem.candidates[index, candidate]
    if _evaluate_cell(context, problem, record, field, FALSE) >= 0.0:
        states[field].proposed = states[field].value
        return
    start, stop = problem.cell_starts[record], problem.cell_starts[record + 1]
    # An ordinal field may be in a balance, which only the check of all rules covers.
    has_categories = context.layout.fields[field].category_count > 0
    is_feasible = (
        count_field_violations(context, field) == 0 if has_categories else _is_record_feasible(context, problem)
    )
    for include_numeric in range(2):
        if not is_feasible:
            for other in range(start, stop):
                if include_numeric or problem.cells[other].is_categorical:
                    states[problem.cells[other].field].proposed = problem.candidates[other, candidate]
            is_feasible = _is_record_feasible(context, problem)
    change = 0.0
    for other in range(start, stop):
        change += _evaluate_cell(context, problem, record, problem.cells[other].field, FALSE)
    for other in range(start, stop):
        field = problem.cells[other].field
        if is_feasible and change < 0.0:
            _evaluate_cell(context, problem, record, field, TRUE)
        states[field].proposed = states[field].value
    update_skip_flags(context)


@jit_entry_point
def descend_records(kernel_context: KernelContext, calibration_problem: CalibrationProblem) -> None:
    """Run one sweep of coordinate descent over every record's lines and categorical cells."""
    context, problem = get_reference(kernel_context), get_reference(calibration_problem)
    layout, states = context.layout, context.workspace.cells
    for record in range(len(problem.values)):
        for field in range(problem.values.shape[1]):
            state = states[field]
            state.value = state.proposed = state.reported = problem.values[record, field]
            state.slope, state.locked = 0.0, False
        update_skip_flags(context)
        for field in range(problem.values.shape[1]):
            problem.was_skipped[field] = states[field].is_skipped
        start, stop = problem.cell_starts[record], problem.cell_starts[record + 1]
        for index in range(start, stop):
            problem.cell_indices[problem.cells[index].field] = index
        for index in range(start, stop):
            field = problem.cells[index].field
            if problem.cells[index].is_categorical:
                for candidate in range(problem.candidates.shape[1]):
                    _try_category(context, problem, record, index, candidate)
                continue
            for link in range(layout.fields[field].line_start, layout.fields[field].line_stop):
                line_index = layout.adjacency[link]
                if layout.terms[layout.lines[line_index].start].field == field:
                    _move_along_line(context, problem, record, line_index)
        for index in range(start, stop):
            problem.cell_indices[problem.cells[index].field] = NONE
