"""Update directions: the vectors along which a record can move while every balance holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray
from editrules.kernels.structures.layout import (
    COORDINATE,
    EQUALITY_PRESERVING,
    MAX_LINE_FREE_FIELDS,
    SWAP_PAIR,
    TOTAL_PRESERVING,
)
from editrules.model.basis import Basis, LinearForm

_SLOPE_DECIMALS = 9
_SLOPE_TOLERANCE = 1e-9  # a smaller slope is floating-point error


class Direction(NamedTuple):
    """The first free variable is the pivot, with slope 1. Derived fields are in the order of their definitions."""

    direction_type: int
    free_slopes: dict[int, float]
    derived_slopes: dict[int, float]


def _find_compensating_pairs(forms: Iterable[LinearForm]) -> Iterator[dict[int, float]]:
    """Yield the directions in two free variables that keep one of `forms` constant."""
    for form in forms:
        terms = sorted((abs(float(slope)), field, float(slope)) for field, slope in form.items())
        for (_, small_field, small_slope), (_, large_field, large_slope) in combinations(terms, 2):
            ratio = large_slope / small_slope
            # Integer slopes preserve the form exactly. Otherwise the field with the finer step is the pivot.
            if ratio.is_integer():
                yield {large_field: 1.0, small_field: -ratio}
            else:
                yield {small_field: 1.0, large_field: -1 / ratio}


def _find_circuits(basis: Basis, is_movable: BoolArray) -> Iterator[dict[int, float]]:
    """Yield null-space vectors of the fixed totals that move three or more free variables, as in a two-way table."""
    fixed_forms = [form for total, form in basis.slopes.items() if not is_movable[total]]
    free_fields = sorted({field for form in fixed_forms for field in form if is_movable[field]})
    if len(free_fields) < 3:
        return
    matrix = np.array([[float(form.get(field, 0)) for field in free_fields] for form in fixed_forms])
    pivots: dict[int, int] = {}
    for column, field in enumerate(free_fields):
        is_nonzero = abs(matrix[:, column]) > _SLOPE_TOLERANCE
        rows = [row for row in np.flatnonzero(is_nonzero).tolist() if row not in pivots]
        if rows:
            pivots[rows[0]] = field
            pivot_row = matrix[rows[0]] / matrix[rows[0], column]
            matrix -= np.outer(matrix[:, column], pivot_row)
            matrix[rows[0]] = pivot_row
            continue
        slopes = {pivot: -matrix[row, column] for row, pivot in pivots.items() if is_nonzero[row]}
        if 2 <= len(slopes) < MAX_LINE_FREE_FIELDS:
            yield {field: 1.0} | {pivot: round(float(slope), _SLOPE_DECIMALS) for pivot, slope in slopes.items()}


def is_tree(basis: Basis) -> bool:
    """Return True if any two totals of `basis` are nested or disjoint, so that pairs of free variables suffice."""
    return all(
        not (shared := first.keys() & second.keys())
        or (
            len(shared) == min(len(first), len(second)) and len({first[field] / second[field] for field in shared}) == 1
        )
        for first, second in combinations(basis.slopes.values(), 2)
    )


def find_directions(
    basis: Basis,
    free_fields: list[int],
    swap_pairs: list[tuple[int, int]],
    conditional_equalities: list[LinearForm],
    is_missing: BoolArray,
) -> list[Direction]:
    """Return the distinct directions that the line move uses.

    Parameters
    ----------
    basis : Basis
    free_fields : list of int
        Each gets a coordinate direction.
    swap_pairs : list of tuple
        Adjacent fields whose values may have been swapped.
    conditional_equalities : list of LinearForm
        Equalities inside disjunctions. Like totals, each gets the pairs that keep it constant.
    is_missing : ndarray of shape (record_count, field_count + slack_count)
        Unless the totals form a tree, each pattern of missing values gets its own circuits.
    """
    total_slopes_by_field: dict[int, dict[int, float]] = {}
    for total, form in basis.slopes.items():
        for field, slope in form.items():
            total_slopes_by_field.setdefault(field, {})[total] = float(slope)
    definition_index = {total: index for index, total in enumerate(basis.derived)}
    rounded_totals = {total for total, definition in basis.derived.items() if definition.denominator > 1}
    directions: dict[tuple[bool, frozenset[tuple[int, float]]], Direction] = {}

    def add_direction(direction_type: int, free_slopes: dict[int, float]) -> None:
        slopes: dict[int, float] = defaultdict(float)
        for field, slope in free_slopes.items():
            for total, total_slope in total_slopes_by_field.get(field, {}).items():
                slopes[total] += slope * total_slope
        # With rounding, a total of slope 0 can still change by one grid step, so it stays in the direction.
        is_exact = rounded_totals.isdisjoint(slopes) and all(slope.is_integer() for slope in free_slopes.values())
        totals = sorted(slopes, key=definition_index.__getitem__)
        derived_slopes = {total: round(slopes[total], _SLOPE_DECIMALS) for total in totals}
        derived_slopes = {total: slope for total, slope in derived_slopes.items() if slope or not is_exact}
        scale = free_slopes[min(free_slopes)]
        key = frozenset((field, round(slope / scale, _SLOPE_DECIMALS)) for field, slope in free_slopes.items())
        direction = Direction(direction_type, free_slopes, derived_slopes)
        directions.setdefault((direction_type == SWAP_PAIR, key), direction)

    for field in free_fields:
        add_direction(COORDINATE, {field: 1.0})
    for first, second in swap_pairs:
        if first in free_fields and second in free_fields:
            add_direction(SWAP_PAIR, {first: 1.0, second: -1.0})
    for free_slopes in _find_compensating_pairs(conditional_equalities):
        add_direction(EQUALITY_PRESERVING, free_slopes)
    for free_slopes in _find_compensating_pairs(basis.slopes.values()):
        add_direction(TOTAL_PRESERVING, free_slopes)
    if not is_tree(basis):
        patterns = is_missing & np.isin(np.arange(is_missing.shape[1]), [*total_slopes_by_field, *basis.derived])
        for pattern in np.unique(patterns[patterns.sum(1) > 2], axis=0):
            for free_slopes in _find_circuits(basis, pattern):
                add_direction(TOTAL_PRESERVING, free_slopes)
    return list(directions.values())
