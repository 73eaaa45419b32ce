"""Products on the grid: their exact check, the linear constraints that they imply, and their linearization."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import permutations
from math import ceil, floor, inf

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.rules.ruleset import Rule
from editrules.rules.system import Clause, ConstraintSystem, LinearConstraint, Product

_MAX_EXACT_TERM = 2.0**52


def reject_chained_products(products: Sequence[Product], rules: Sequence[Rule]) -> None:
    """Raise InputError if the value of one product is a field of another."""
    for product, other in permutations(products, 2):
        if product.fields[0] in other.fields:
            raise InputError(
                f"The product of rule {rules[product.rule]} is also a field of rule {rules[other.rule]}, and products "
                "cannot be chained. Mark one of the two soft."
            )


def check_product(
    product: Product, value: FloatArray, first: FloatArray, second: FloatArray
) -> tuple[BoolArray, BoolArray]:
    """Return masks of the records that satisfy `product` and that violate it. A missing value gives neither."""
    with np.errstate(over="ignore", invalid="ignore"):
        left, right = product.denominator * value, product.numerator * first * second
        holds = np.abs(left - right) <= product.tolerance
    is_known = np.isfinite(value) & np.isfinite(first) & np.isfinite(second)
    for row in np.flatnonzero(is_known & ~(np.abs(left) + np.abs(right) < _MAX_EXACT_TERM)).tolist():
        difference = product.denominator * int(value[row]) - product.numerator * int(first[row]) * int(second[row])
        holds[row] = abs(difference) <= product.tolerance
    return is_known & holds, is_known & ~holds


def find_product_failures(products: Sequence[Product], units: FloatArray) -> BoolArray:
    """Return a mask of shape (record, product): the complete values of `units` violate the product."""
    failures = [check_product(product, *units[:, product.fields].T)[1] for product in products]
    return np.array(failures, bool).reshape(len(products), len(units)).T


def deduce_product_values(products: Sequence[Product], units: FloatArray) -> None:
    """Fill, in place, each missing field that is the only one of its product, with the nearest grid value."""
    for product in products:
        value, first, second = units[:, product.fields].T
        ratio = product.numerator / product.denominator
        with np.errstate(all="ignore"):
            solutions = np.rint([ratio * first * second, value / (ratio * second), value / (ratio * first)]).T
        cells = units[:, product.fields]
        units[:, product.fields] = np.where(np.isnan(cells) & np.isfinite(solutions), solutions, cells)


def _get_interval(clauses: Iterable[Clause], field: int) -> tuple[Fraction | float, Fraction | float]:
    lower: Fraction | float = -inf
    upper: Fraction | float = inf
    for _, any_of in clauses:
        if len(any_of) == 1 and isinstance(bound := any_of[0], LinearConstraint) and bound.fields == (field,):
            (weight,) = bound.coefficients
            low = -inf * weight if bound.lower is None else Fraction(bound.lower, weight)
            high = inf * weight if bound.upper is None else Fraction(bound.upper, weight)
            lower, upper = max(lower, min(low, high)), min(upper, max(low, high))
    return lower, upper


def iterate_implied_bounds(products: Iterable[Product], clauses: Sequence[Clause]) -> Iterator[Clause]:
    """Yield the bounds on each product's value that follow, by interval arithmetic, from those on its factors."""
    for product in products:
        first, second = (_get_interval(clauses, field) for field in product.fields[1:])
        corners = [product.numerator * a * b if a and b else 0 for a in first for b in second]
        low, high = min(corners) - product.tolerance, max(corners) + product.tolerance
        lower = None if low == -inf else ceil(Fraction(low) / product.denominator)
        upper = None if high == inf else floor(Fraction(high) / product.denominator)
        if lower is not None or upper is not None:
            yield Clause(product.rule, (LinearConstraint(product.fields[:1], (1,), lower, upper),))


def linearize_products(system: ConstraintSystem, anchors: dict[int, int]) -> ConstraintSystem:
    """Return `system` with the fields in `anchors` fixed at their values. They include a factor of each product."""
    clauses = list(system.clauses)
    for product in system.products:
        value, first, second = product.fields
        fixed, free = (first, second) if first in anchors else (second, first)
        terms = {value: product.denominator} | ({free: -product.numerator * anchors[fixed]} if anchors[fixed] else {})
        constraints = (
            LinearConstraint((fixed,), (1,), anchors[fixed], anchors[fixed]),
            LinearConstraint(tuple(terms), tuple(terms.values()), -product.tolerance, product.tolerance),
        )
        clauses += (Clause(product.rule, (constraint,)) for constraint in constraints)
    return replace(system, clauses=tuple(clauses), products=())


def iterate_anchors(
    system: ConstraintSystem, records: Sequence[FloatArray], is_fixed: BoolArray
) -> Iterator[dict[int, int]]:
    """Yield distinct choices of a value for one factor of each product: a fixed factor, or a value from `records`.

    A factor is also tried at its bounds, at the value that the other two fields of each of these imply, and at 1.
    """
    products, seen, extremes = system.products, [], np.array([records[0]] * 2)
    for field in {field for product in products for field in product.fields[1:] if not is_fixed[field]}:
        extremes[:, field] = np.trunc(np.array(_get_interval(system.clauses, field), float))
    records = [*records, *extremes[::-1]]
    for position in (1, 2):
        factors = [
            next((field for field in product.fields[1:] if is_fixed[field]), product.fields[position])
            for product in products
        ]
        implied = np.array(records)
        implied[:, [field for field in factors if not is_fixed[field]]] = np.nan
        deduce_product_values(products, implied)
        for record in (*records, *implied, np.where(is_fixed, records[0], 1)):
            if (
                np.isfinite(record[factors]).all()
                and (anchors := {field: int(record[field]) for field in factors}) not in seen
            ):
                seen.append(anchors)
                yield anchors
