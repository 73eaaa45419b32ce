"""Generators of respondent and keying errors. Each modifies an array of shape (record_count, field_count) in place."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray
from editrules.rules.system import ConstraintSystem, LinearConstraint
from editrules.simulation.options import Kind


class FieldStructure:
    """The field types and balances that the generators need.

    Parameters
    ----------
    system : ConstraintSystem
        The fields and rules.
    steps : ndarray of shape (field_count,)
        Each field's reporting precision in grid units. The generators work on multiples of it.
    rng : Generator
        Draws each field's relative error propensity.
    """

    def __init__(self, system: ConstraintSystem, steps: FloatArray, rng: Generator) -> None:
        self.category_counts = np.array([len(field.codes or ()) for field in system.fields])
        self.is_numeric = np.array([field.codes is None for field in system.fields])
        self.scale = np.array([10.0**field.decimals for field in system.fields]) / steps
        self.steps = steps
        self.error_propensities = rng.gamma(4.0, size=len(system.fields))  # fields differ in their error rates
        conditions = (clause.any_of[0] for clause in system.clauses if len(clause.any_of) == 1)
        self.balances = [
            constraint
            for constraint in conditions
            if isinstance(constraint, LinearConstraint) and constraint.total is not None
        ]
        self.is_total = self._build_field_mask(
            [constraint.total for constraint in self.balances if constraint.total is not None]
        )
        self.is_in_balance = self._build_field_mask(
            [field for constraint in self.balances for field in constraint.fields]
        )
        self.is_part = self.is_in_balance & ~self.is_total

    def _build_field_mask(self, fields: list[int]) -> BoolArray:
        return np.isin(np.arange(len(self.is_numeric)), fields)

    def find_nonzero_cells(self, records: FloatArray) -> BoolArray:
        """Return a mask of the numeric cells of `records` that are neither zero nor missing."""
        return np.asarray(self.is_numeric & (np.abs(records) > 0))

    def draw_cells(self, eligible: BoolArray, rng: Generator) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the row and field indices of one `eligible` cell in each record that has any.

        The first of independent exponential arrivals picks a field with probability proportional to its propensity.
        """
        arrival_times = np.where(eligible, rng.exponential(size=eligible.shape) / self.error_propensities, np.inf)
        rows = np.flatnonzero(eligible.any(axis=1))
        return rows, arrival_times[rows].argmin(axis=1)

    def draw_adjacent_cells(self, records: FloatArray, rng: Generator) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Draw among the non-zero cells of `records` whose next field is numeric and has another value."""
        eligible = self.find_nonzero_cells(records)
        eligible[:, :-1] &= self.is_numeric[1:] & (np.abs(np.diff(records / self.scale)) > 0)
        eligible[:, -1] = False
        return self.draw_cells(eligible, rng)


type ErrorGenerator = Callable[[FloatArray, FieldStructure, Generator], None]


def _build_cell_generator(transform: Callable[[FloatArray, Generator], FloatArray]) -> ErrorGenerator:
    def inject_error(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
        cells = structure.draw_cells(structure.find_nonzero_cells(records), rng)
        records[cells] = transform(records[cells], rng)

    return inject_error


def _mistype_digit(values: FloatArray, rng: Generator) -> FloatArray:
    """Return `values` with one digit substituted, transposed, deleted or duplicated."""
    magnitude = np.abs(values)
    power = 10.0 ** rng.integers(np.floor(np.log10(magnitude)).astype(int) + 1)
    leading = magnitude // (power * 10)
    digit = magnitude // power % 10
    trailing = magnitude % power
    substituted = magnitude + ((digit + rng.integers(1, 10, len(magnitude))) % 10 - digit) * power
    transposed = np.where(leading > 0, magnitude + 9 * power * (digit - leading % 10), magnitude)
    deleted = leading * power + trailing
    duplicated = (leading * 100 + digit * 11) * power + trailing
    typed = np.choose(rng.integers(4, size=len(magnitude)), [substituted, transposed, deleted, duplicated])
    return np.asarray(np.sign(values) * np.where(typed == magnitude, substituted, typed))


def _scale_by_power_of_ten(values: FloatArray, rng: Generator) -> FloatArray:
    return np.asarray(values * rng.choice([10, 100, 1000, 0.1, 0.001], len(values), p=[0.3, 0.1, 0.35, 0.15, 0.1]))


def _draw_rounded_guess(values: FloatArray, rng: Generator) -> FloatArray:
    """Return `values` with lognormal noise, rounded to two significant digits."""
    guess = values * rng.lognormal(0, 0.6, len(values))
    step = 10.0 ** (np.floor(np.log10(np.abs(guess))) - 1)
    return np.asarray(np.rint(guess / step) * step)


def _apply_conversion_rate(values: FloatArray, rng: Generator) -> FloatArray:
    """Return `values` multiplied by a VAT or exchange rate."""
    return np.asarray(values * rng.choice([1.21, 1.09, 0.86, 7.46], len(values)))


def _swap_adjacent_fields(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    rows, fields = structure.draw_adjacent_cells(records, rng)
    ratio = structure.scale[fields + 1] / structure.scale[fields]
    records[rows, fields], records[rows, fields + 1] = records[rows, fields + 1] / ratio, records[rows, fields] * ratio


def _build_shift_generator(retained_fraction: float) -> ErrorGenerator:
    """Return a generator that moves a value to the next field, which keeps `retained_fraction` of its own."""

    def inject_error(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
        rows, fields = structure.draw_adjacent_cells(records, rng)
        moved = records[rows, fields] * structure.scale[fields + 1] / structure.scale[fields]
        records[rows, fields + 1] = retained_fraction * records[rows, fields + 1] + moved
        records[rows, fields] = 0

    return inject_error


def _propagate_to_totals(records: FloatArray, changes: FloatArray, structure: FieldStructure) -> None:
    """Add the effect of the `changes` in parts to their totals in `records`, through nested balances."""
    balance_by_total = {balance.total: balance for balance in reversed(structure.balances) if balance.total is not None}
    propagated = changes.copy()
    for _ in balance_by_total:  # enough passes for any nesting depth, and finite for cyclic balances
        previous = propagated.copy()
        for total, balance in balance_by_total.items():
            terms = dict(
                zip(
                    balance.fields,
                    np.array(balance.coefficients, float) * structure.steps[list(balance.fields)],
                    strict=True,
                )
            )
            total_coefficient = terms.pop(total)
            propagated[:, total] = np.rint(
                propagated[:, list(terms)] @ np.array(list(terms.values())) / -total_coefficient
            )
        if np.array_equal(previous, propagated):
            break
    records += propagated - changes


def _inject_propagated_error(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    cells = structure.draw_cells(structure.find_nonzero_cells(records) & structure.is_part, rng)
    true_values = records[cells]
    records[cells] = np.where(
        rng.random(len(true_values)) < 0.5,
        _mistype_digit(true_values, rng),
        np.rint(_scale_by_power_of_ten(true_values, rng)),
    )
    changes = np.zeros_like(records)
    changes[cells] = records[cells] - true_values
    _propagate_to_totals(records, changes, structure)


def _omit_part_from_totals(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    cells = structure.draw_cells(structure.find_nonzero_cells(records) & structure.is_part, rng)
    changes = np.zeros_like(records)
    changes[cells] = -records[cells]
    _propagate_to_totals(records, changes, structure)


def _inject_unit_error(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    """Multiply the fields in balances, taken to be monetary, by 1000; without balances, all numeric fields."""
    records[:, structure.is_in_balance if structure.balances else structure.is_numeric] *= 1000


def _inject_rounding_error(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    cells = structure.draw_cells(structure.find_nonzero_cells(records) & structure.is_in_balance, rng)
    records[cells] += rng.choice([-2, -1, 1, 2], len(cells[0]), p=[0.1, 0.4, 0.4, 0.1])


def _inject_misclassification(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    cells = structure.draw_cells((structure.category_counts > 1) & ~np.isnan(records), rng)
    category_counts = structure.category_counts[cells[1]]
    records[cells] = (records[cells] + rng.integers(1, category_counts)) % category_counts


def _inject_placeholder(records: FloatArray, structure: FieldStructure, rng: Generator) -> None:
    cells = structure.draw_cells(structure.is_numeric & ~np.isnan(records), rng)
    records[cells] = rng.choice([1, 999, 9999, 99999], len(cells[0])) * structure.scale[cells[1]]


class ErrorKind(NamedTuple):
    inject: ErrorGenerator
    weight: float  # relative frequency in the default mix
    label: str
    is_applicable: Callable[[FieldStructure], bool] = lambda structure: bool(structure.is_numeric.any())


def _has_balances(structure: FieldStructure) -> bool:
    return bool(structure.is_part.any())


def _has_adjacent_fields(structure: FieldStructure) -> bool:
    return bool((structure.is_numeric[:-1] & structure.is_numeric[1:]).any())


ERROR_KINDS: dict[Kind, ErrorKind] = {
    "typing": ErrorKind(_build_cell_generator(_mistype_digit), 24, "a typing slip"),
    "factor": ErrorKind(_build_cell_generator(_scale_by_power_of_ten), 14, "a factor of 10, 100 or 1000"),
    "guess": ErrorKind(_build_cell_generator(_draw_rounded_guess), 12, "a guess"),
    "zero": ErrorKind(_build_cell_generator(lambda values, _: values * 0), 6, "zero for a value"),
    "sign": ErrorKind(_build_cell_generator(lambda values, _: -values), 4, "the wrong sign"),
    "swap": ErrorKind(_swap_adjacent_fields, 5, "two fields swapped", _has_adjacent_fields),
    "carried": ErrorKind(_inject_propagated_error, 5, "totals summed from a wrong part", _has_balances),
    "unit": ErrorKind(_inject_unit_error, 1, "the whole record in the wrong unit"),
    "rounding": ErrorKind(_inject_rounding_error, 10, "rounding", _has_balances),
    "code": ErrorKind(
        _inject_misclassification, 15, "a wrong code", lambda structure: bool((structure.category_counts > 1).any())
    ),
    # The error model has no mechanism for the following, so they test robustness to misspecification.
    "monthly": ErrorKind(_build_cell_generator(lambda values, _: values / 12), 3, "a month's figure for a year's"),
    "currency": ErrorKind(_build_cell_generator(_apply_conversion_rate), 3, "with VAT, or in another currency"),
    "shifted": ErrorKind(
        _build_shift_generator(retained_fraction=0), 2, "a value shifted down a line", _has_adjacent_fields
    ),
    "merged": ErrorKind(
        _build_shift_generator(retained_fraction=1), 2, "two items added together", _has_adjacent_fields
    ),
    "omitted": ErrorKind(_omit_part_from_totals, 2, "a part left out of its totals", _has_balances),
    "placeholder": ErrorKind(_inject_placeholder, 2, "a placeholder such as 9999"),
}
