"""Split the fields into free variables, which the mixture models, and the fields that the balances derive from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from graphlib import TopologicalSorter
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.rules.system import ConstraintSystem, LinearConstraint

LinearForm = dict[int, Fraction]  # the coefficient of each field

MAX_BALANCE_RELATIVE_WIDTH = 0.2  # a sum bounded within this fraction of its typical magnitude is treated as a balance


class Definition(NamedTuple):
    """field = (constant + sum(coefficient * part)) / denominator, rounded to the grid."""

    parts: dict[int, int]
    constant: float
    denominator: int
    tolerance: float = 0.0  # the largest allowed distance from that value

    @property
    def has_slack_variable(self) -> bool:
        """Whether the tolerance admits more than the rounded value. In a basis, the last part is then the slack."""
        return self.tolerance > 0.5


@dataclass(frozen=True)
class Basis:
    """A parameterization of the records that satisfy the balances."""

    derived: dict[int, Definition]  # in topological order
    slopes: dict[int, LinearForm]  # each derived field in terms of free variables
    slack_count: int  # latent variables, indexed after the fields: one for each balance with a tolerance
    total_definitions: dict[int, list[Definition]]  # the sums that the rules give for each total, in topological order
    balances: tuple[LinearConstraint, ...]

    def expand_constraint(self, constraint: LinearConstraint) -> LinearForm:
        """Return the linear form of `constraint` in terms of free variables."""
        form = dict(zip(constraint.fields, map(Fraction, constraint.coefficients), strict=True))
        return _expand_form(form, self.derived)[0]


def _find_balances(system: ConstraintSystem, typical_magnitudes: FloatArray) -> list[LinearConstraint]:
    """Return the equalities and narrow bands, including those whose two bounds come from separate rules."""
    bounds_by_terms: dict[tuple[tuple[int, int], ...], list[tuple[int | None, float, float]]] = defaultdict(list)
    for clause in system.clauses:
        if len(clause.any_of) == 1 and isinstance(linear := clause.any_of[0], LinearConstraint) and linear.fields:
            terms = tuple(sorted(zip(linear.fields, linear.coefficients, strict=True)))
            lower = -np.inf if linear.lower is None else linear.lower
            upper = np.inf if linear.upper is None else linear.upper
            if terms[0][1] < 0:
                terms, lower, upper = tuple((field, -coefficient) for field, coefficient in terms), -upper, -lower
            bounds_by_terms[terms].append((linear.total, lower, upper))
    balances = []
    for terms, bounds in bounds_by_terms.items():
        totals, lower_bounds, upper_bounds = zip(*bounds, strict=True)
        lower, upper = max(lower_bounds), min(upper_bounds)
        total = next((field for field in totals if field is not None), None)
        magnitude = sum(abs(coefficient) * typical_magnitudes[field] for field, coefficient in terms)
        grid_step = max(abs(coefficient) for _, coefficient in terms)
        is_narrow = len(terms) > 1 and upper - lower <= max(MAX_BALANCE_RELATIVE_WIDTH * magnitude, grid_step)
        if lower == upper or is_narrow:
            fields, coefficients = zip(*terms, strict=True)
            balances.append(LinearConstraint(fields, coefficients, int(lower), int(upper), total))
    # Equalities choose their pivots first, since none can be solved exactly for a rounded field.
    return sorted(balances, key=lambda balance: (balance.lower != balance.upper, balance.total is None))


def _solve_for_field(field: int, form: LinearForm, midpoint: Fraction, half_width: float) -> Definition:
    scale = np.lcm.reduce([coefficient.denominator for coefficient in form.values()], dtype=object)
    pivot = int(form[field] * scale)
    sign = 1 if pivot > 0 else -1
    parts = {part: int(-sign * coefficient * scale) for part, coefficient in form.items() if part != field}
    return Definition(parts, float(sign * midpoint * scale), abs(pivot), half_width / abs(float(form[field])))


def _expand_form(form: LinearForm, derived: dict[int, Definition]) -> tuple[LinearForm, Fraction]:
    """Return `form` in terms of free variables, and the constant that the substitution adds."""
    expanded: LinearForm = defaultdict(Fraction)
    constant = Fraction(0)
    for field, coefficient in form.items():
        if field in derived:
            parts, definition_constant, denominator, _ = derived[field]
            substituted = {part: coefficient * Fraction(weight, denominator) for part, weight in parts.items()}
            terms, offset = _expand_form(substituted, derived)
            constant += offset + coefficient * Fraction(definition_constant) / denominator
        else:
            terms = {field: coefficient}
        for free_field, slope in terms.items():
            expanded[free_field] += slope
    return {field: coefficient for field, coefficient in expanded.items() if coefficient}, constant


def _depends_on(field: int, candidates: Iterable[int], parts: Mapping[int, Iterable[int]]) -> bool:
    """Return True if any of `candidates` is `field` or is derived from it."""
    return any(other == field or _depends_on(field, parts.get(other, ()), parts) for other in candidates)


def _sort_topologically(parts: Mapping[int, Iterable[int]]) -> list[int]:
    return [field for field in TopologicalSorter(parts).static_order() if field in parts]


def _find_total_definitions(balances: list[LinearConstraint]) -> dict[int, list[Definition]]:
    definitions: dict[int, list[Definition]] = defaultdict(list)
    parts: dict[int, list[int]] = {}
    for balance in balances:
        total = balance.total
        summands = [field for field in balance.fields if field != total]
        if total is not None and summands and not _depends_on(total, summands, parts):
            definitions[total].append(_solve_for_field(total, *_convert_to_band(balance)))
            parts[total] = parts.get(total, []) + summands
    return {total: definitions[total] for total in _sort_topologically(parts)}


def _convert_to_band(balance: LinearConstraint) -> tuple[LinearForm, Fraction, float]:
    """Return the linear form, the midpoint of its bounds and half their distance."""
    assert balance.lower is not None and balance.upper is not None
    form = dict(zip(balance.fields, map(Fraction, balance.coefficients), strict=True))
    return form, Fraction(balance.lower + balance.upper, 2), (balance.upper - balance.lower) / 2


def choose_basis(system: ConstraintSystem, typical_magnitudes: FloatArray, entropy_rank: FloatArray) -> Basis:
    """Derive one field from each independent balance, by Gaussian elimination.

    A balance derives its declared total if that is still free and causes no cycle. Otherwise the pivot is the free
    variable with the smallest absolute coefficient. No field of a product is derived.

    Parameters
    ----------
    system : ConstraintSystem
    typical_magnitudes : ndarray of shape (field_count,)
        In grid units. They decide which bands are narrow enough to be balances.
    entropy_rank : ndarray of shape (field_count,)
        Breaks ties between pivots in favour of the field that the mixture would describe worst.
    """
    derived: dict[int, Definition] = {}
    parts: dict[int, Iterable[int]] = {}
    field_count = len(system.fields)
    slack_count, product_fields = 0, {field for product in system.products for field in product.fields}
    balances = _find_balances(system, typical_magnitudes)
    for balance in balances:
        form, midpoint, half_width = _convert_to_band(balance)
        pivot = balance.total
        if (
            pivot is None
            or pivot in derived
            or pivot in product_fields
            or _depends_on(pivot, form.keys() - {pivot}, parts)
        ):
            form, constant = _expand_form(form, derived)
            midpoint -= constant
            if not form:
                continue
            if not (candidates := [field for field in form if field not in product_fields]):
                names = ", ".join(f"'{system.fields[field].name}'" for field in balance.fields)
                raise InputError(
                    f"The balance of {names} has only fields of products, which it cannot change. Mark a rule soft."
                )
            pivot = max(
                candidates,
                key=lambda field: (-abs(form[field]), entropy_rank[field] if field < field_count else -np.inf),
            )
        definition = _solve_for_field(pivot, form, midpoint, half_width)
        if definition.has_slack_variable:
            definition.parts[field_count + slack_count] = definition.denominator
            definition = definition._replace(constant=float(np.floor(definition.constant)))
            slack_count += 1
        derived[pivot], parts[pivot] = definition, definition.parts
    derived = {field: derived[field] for field in _sort_topologically(parts)}
    slopes = {field: _expand_form({field: Fraction(1)}, derived)[0] for field in derived}
    return Basis(derived, slopes, slack_count, _find_total_definitions(balances), tuple(balances))


def impute_deductively(reported: FloatArray, basis: Basis) -> FloatArray:
    """Return a copy of `reported` in which an equality with one missing field is solved for it, repeatedly.

    Parameters
    ----------
    reported : ndarray of shape (record_count, field_count)
        Grid values, with NaN for a missing one.
    basis : Basis
    """
    filled = reported.copy()
    equalities = [balance for balance in basis.balances if balance.lower == balance.upper]
    for _ in basis.balances:
        missing_count = np.isnan(filled).sum()
        for fields, coefficients, right_side, *_ in equalities:
            assert right_side is not None
            cells = filled[:, fields]
            rows, terms = np.nonzero(np.isnan(cells) & (np.isnan(cells).sum(1) == 1)[:, None])
            solution = (right_side - np.nan_to_num(cells[rows]) @ coefficients) / np.take(coefficients, terms)
            filled[rows, np.take(fields, terms)] = np.rint(solution)
        if np.isnan(filled).sum() == missing_count:
            break
    return filled


def evaluate_balances(values: FloatArray, basis: Basis) -> tuple[FloatArray, BoolArray]:
    """Return the value of each balance's linear form in each record, and whether it is outside its bounds."""
    sums = np.zeros((len(values), len(basis.balances)))
    for index, balance in enumerate(basis.balances):
        sums[:, index] = values[:, balance.fields] @ np.array(balance.coefficients, float)
    lower, upper = np.array([(balance.lower, balance.upper) for balance in basis.balances], float).reshape(-1, 2).T
    return sums, (sums < lower) | (sums > upper)
