"""The boundaries of linear rules, as lines in a plane."""

from dataclasses import dataclass, field
from typing import NamedTuple

from editrules.report.formatting import format_compact, truncate_text
from editrules.rules.system import Clause, ConstraintSystem, LinearConstraint

type LinearForm = tuple[tuple[int, float], ...]  # pairs of a field index and its coefficient


class Line(NamedTuple):
    slope: float
    intercept: float


@dataclass
class Comparison:
    """Two linear forms that `clauses` compare, with the boundaries y = slope * x + intercept in `lines`."""

    y: LinearForm
    x: LinearForm
    clauses: list[Clause] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)


def _get_boundary_constraints(clause: Clause) -> list[LinearConstraint]:
    """Return the constraints on all of the clause's fields. This keeps ratios, and drops rules on further fields."""
    constraints = [constraint for constraint in clause.any_of if isinstance(constraint, LinearConstraint)]
    fields = {field_index for constraint in constraints for field_index in constraint.fields}
    return (
        [constraint for constraint in constraints if len(constraint.fields) == len(fields)]
        if len(constraints) == len(clause.any_of)
        else []
    )


def _scale_coefficients(system: ConstraintSystem, constraint: LinearConstraint) -> dict[int, float]:
    """Return each field's coefficient on its values; those of `constraint` apply to grid units."""
    terms = sorted(zip(constraint.fields, constraint.coefficients, strict=True))
    return {field_index: weight * 10.0 ** system.fields[field_index].decimals for field_index, weight in terms}


def _get_finite_bounds(constraint: LinearConstraint) -> list[int]:
    return list(dict.fromkeys(bound for bound in (constraint.lower, constraint.upper) if bound is not None))


def collect_field_bounds(system: ConstraintSystem) -> dict[int, list[float]]:
    """Return, by field index, the bounds that the single-field constraints of `system` set."""
    bounds: dict[int, list[float]] = {}
    for constraint in (constraint for clause in system.clauses for constraint in _get_boundary_constraints(clause)):
        if len(constraint.fields) == 1:
            bounds.setdefault(constraint.fields[0], []).extend(
                bound / _scale_coefficients(system, constraint)[constraint.fields[0]]
                for bound in _get_finite_bounds(constraint)
            )
    return bounds


def _select_y_axis_fields(constraint: LinearConstraint, coefficients: dict[int, float]) -> list[int]:
    """Return the total, or else the fields of the side with fewer terms, or else the last field."""
    if constraint.total is not None:
        return [constraint.total]
    sides = [[field_index for field_index in coefficients if sign * coefficients[field_index] > 0] for sign in (1, -1)]
    return min(sides, key=lambda side: (len(side), -side[-1])) if all(sides) else [max(coefficients)]


def collect_comparisons(system: ConstraintSystem) -> list[Comparison]:
    """Return the constraints of `system` on two or more fields, grouped by the linear forms that they compare."""
    comparisons: dict[tuple[LinearForm, LinearForm], Comparison] = {}
    for clause, constraint in (
        (candidate, boundary) for candidate in system.clauses for boundary in _get_boundary_constraints(candidate)
    ):
        if len(constraint.fields) > 1:
            coefficients = _scale_coefficients(system, constraint)
            y_fields = _select_y_axis_fields(constraint, coefficients)
            y_scale = coefficients[y_fields[0]]
            x_fields = sorted(
                coefficients.keys() - y_fields,
                key=lambda field_index: (coefficients[field_index] * y_scale > 0, field_index),
            )
            x_scale = coefficients[x_fields[0]]
            y = tuple((field_index, coefficients[field_index] / y_scale) for field_index in y_fields)
            x = tuple((field_index, coefficients[field_index] / x_scale) for field_index in x_fields)
            comparison = comparisons.setdefault((y, x), Comparison(y, x))
            comparison.clauses.append(clause)
            comparison.lines += [Line(-x_scale / y_scale, bound / y_scale) for bound in _get_finite_bounds(constraint)]
    return list(comparisons.values())


def format_linear_form(system: ConstraintSystem, form: LinearForm, max_length: int) -> str:
    """Return as many terms of `form` as fit in about `max_length` characters, and at least one."""
    text = ""
    for term_index, (field_index, coefficient) in enumerate(form):
        term = ("" if abs(coefficient) == 1 else f"{format_compact(abs(coefficient))} \u00d7 ") + truncate_text(
            system.fields[field_index].name
        )
        term = ((" + " if coefficient > 0 else " \u2212 ") if term_index else "") + term
        if term_index and len(text + term) > max_length - 9 * (term_index + 1 < len(form)):
            return f"{text} and {len(form) - term_index} more"
        text += term
    return text
