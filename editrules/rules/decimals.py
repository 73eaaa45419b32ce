"""Inference of the number of decimals of each numeric field."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from math import floor, gcd, lcm, log10
from typing import assert_never

import numpy as np

from editrules.rules.codes import convert_to_number, get_listed_codes
from editrules.rules.limits import MAX_DECIMALS
from editrules.rules.magnitudes import mask_absurd_values
from editrules.rules.ruleset import (
    Between,
    Condition,
    Equals,
    Formula,
    HasType,
    IsInteger,
    IsPresent,
    OneOf,
    Rule,
    Terms,
    get_condition_fields,
)
from editrules.tables.numbers import NumericColumn

_TRUSTED_DECIMALS = 4  # up to this many decimals are kept at any magnitude
_FLOAT_DIGITS = 15  # a value with this many digits is taken as an unrounded float
_KEPT_DIGITS = 13
_OUTLIER_FACTOR = 1000  # values above this multiple of the ninth decile do not affect the grid


def find_integer_columns(rules: Iterable[Rule], column_of: Mapping[str, str]) -> set[str]:
    return {
        column_of[condition.field]
        for rule in rules
        for condition in rule.iterate_conditions()
        if isinstance(condition, IsInteger)
    }


def group_linked_columns(
    rules: Iterable[Rule], column_of: Mapping[str, str], columns: Sequence[str]
) -> list[list[str]]:
    """Partition `columns` into the groups that equalities and two-sided bounds connect."""
    group_of = {column: {column} for column in columns}
    for condition in (condition for rule in rules for condition in rule.iterate_conditions()):
        if isinstance(condition, Equals) or (isinstance(condition, Between) and condition.lower and condition.upper):
            linked = set[str]().union(*(group_of.get(column_of[name], ()) for name in get_condition_fields(condition)))
            group_of |= dict.fromkeys(linked, linked)
    return [sorted(group) for column, group in group_of.items() if column == min(group)]


def infer_decimals(columns: Collection[NumericColumn]) -> tuple[int, bool]:
    """Return the decimals that linked `columns` need, and whether that rounds away more than float noise."""
    observed = max(column.decimals for column in columns)
    if observed <= _TRUSTED_DECIMALS:
        return observed, False
    digits = floor(log10(max(map(_compute_inlier_magnitude, columns)) or 1)) + 1
    if digits + observed < _FLOAT_DIGITS and observed <= MAX_DECIMALS:
        return observed, False
    max_decimals = min(max(_KEPT_DIGITS - digits, 2), MAX_DECIMALS)
    units = np.concatenate([column.to_units(max_decimals) for column in columns if column.decimals > max_decimals])
    units = units[np.abs(units) < 10.0**_FLOAT_DIGITS]
    trailing_zeros = next((zeros for zeros in range(max_decimals) if (units % 10.0 ** (zeros + 1)).any()), max_decimals)
    if trailing_zeros < 2:
        return max_decimals, True
    return max(
        [max_decimals - trailing_zeros, *(column.decimals for column in columns if column.decimals <= max_decimals)]
    ), False


def _compute_inlier_magnitude(column: NumericColumn) -> float:
    magnitudes = np.abs(mask_absurd_values(column.to_floats()))
    magnitudes = magnitudes[(magnitudes > 0) & np.isfinite(magnitudes)]
    return (
        float(min(magnitudes.max(), _OUTLIER_FACTOR * np.quantile(magnitudes, 0.9, method="lower")))
        if len(magnitudes)
        else 0.0
    )


def compute_required_decimals(rules: Iterable[Rule], column_of: Mapping[str, str]) -> dict[str, int]:
    """Return, by column, the minimum decimals with which each condition on its own is satisfiable."""
    required: dict[str, int] = {}
    for rule in rules:
        for condition in rule.iterate_conditions():
            decimals = max(_iterate_required_decimals(condition), default=0)
            for name in get_condition_fields(condition):
                required[column_of[name]] = max(required.get(column_of[name], 0), decimals)
    return required


def _iterate_required_decimals(condition: Condition) -> Iterator[int]:
    if codes := get_listed_codes(condition):
        numbers = (number for number in map(convert_to_number, codes) if number is not None)
        yield from (find_min_decimals(number, number) for number in numbers)
        return
    match condition:
        case Equals(terms, value):
            if all(weight.denominator == 1 for _, weight in terms):
                step, tolerance = _compute_step(terms), condition.tolerance or 0
                yield find_min_decimals((value - tolerance) / step, (value + tolerance) / step)
        case Between(terms, lower, upper):
            if lower and upper:
                step = _compute_step(terms)
                yield find_min_decimals(lower.value / step, upper.value / step, lower.strict, upper.strict)
        case OneOf() | IsInteger() | HasType() | IsPresent() | Formula():
            pass
        case _:
            assert_never(condition)


def _compute_step(terms: Terms) -> Fraction:
    """Return the spacing of the values that the linear form `terms` takes on integer fields."""
    denominator = lcm(*(weight.denominator for _, weight in terms))
    return Fraction(gcd(*(int(weight * denominator) for _, weight in terms)), denominator)


def find_min_decimals(lower: Fraction, upper: Fraction, lower_strict: bool = False, upper_strict: bool = False) -> int:
    """Return the minimum decimals of any number between `lower` and `upper`, or 0 if there is none."""
    for decimals in range(MAX_DECIMALS + 1):
        low, high = lower * 10**decimals, upper * 10**decimals
        first = floor(low) + (lower_strict or low.denominator > 1)
        if first < high or (first == high and not upper_strict):
            return decimals
    return 0
