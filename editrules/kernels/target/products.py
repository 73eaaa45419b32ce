"""Products: a field that equals ratio * first * second within a tolerance. It is no dimension of the mixture.

Given its factors, the true value is uniform on the m grid points within the tolerance. The chain holds the reported
value if that is one of them, with the weight 1 / m, and otherwise the nearest point.
"""

import math

import numpy as np

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.structures.workspace import KernelContext


@jit_internal
def is_within_tolerance(context: KernelContext, product_index: int, value: float, first: float, second: float) -> bool:
    product = context.layout.products[product_index]
    return bool(abs(product.denominator * value - product.numerator * first * second) <= product.tolerance)


@jit_internal
def compute_products(context: KernelContext) -> None:
    """Set the proposed value of each product from those of its factors."""
    cells = context.workspace.cells
    for product_index, product in enumerate(context.layout.products):
        cell, first, second = cells[product.field], cells[product.first].proposed, cells[product.second].proposed
        if is_within_tolerance(context, product_index, cell.reported, first, second):
            cell.proposed = cell.reported
        else:
            cell.proposed = np.floor(product.numerator * first * second / product.denominator + 0.5)


@jit_internal
def breaks_product(context: KernelContext) -> bool:
    """Return True if the proposed values violate a product. One with a missing value counts as holding."""
    cells = context.workspace.cells
    for product_index, product in enumerate(context.layout.products):
        value, first, second = (
            cells[product.field].proposed,
            cells[product.first].proposed,
            cells[product.second].proposed,
        )
        if not (
            math.isnan(value + first + second) or is_within_tolerance(context, product_index, value, first, second)
        ):
            return True
    return False


@jit_internal
def compute_product_log_weight(context: KernelContext) -> float:
    """Return the sum of -log m over the products that have their reported value."""
    total = 0.0
    for product in context.layout.products:
        cell = context.workspace.cells[product.field]
        if cell.value == cell.reported and not cell.is_skipped:
            total -= math.log(max(2.0 * product.tolerance / product.denominator, 1.0))
    return total
