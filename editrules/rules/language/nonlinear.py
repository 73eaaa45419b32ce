"""Floating-point evaluation of nonlinear soft rules, for all records at once."""

import operator
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from editrules.rules.language.tree import Node

Values = NDArray[np.float64]
COMPARISON_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}
_RELATIVE_TOLERANCE = 1e-13  # sides this close are equal, so that 0.1 * 3 == 0.3
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "negative": np.negative,
    "zero_if_missing": lambda values: np.where(np.isnan(values), 0.0, values),
    "sum": lambda *parts: reduce(np.add, parts),
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "log10": np.log10,
    "exp": np.exp,
    "floor": np.floor,
    "ceiling": np.ceil,
    "trunc": np.trunc,
    "sign": np.sign,
    "round": lambda value, digits=0.0: np.rint(value * 10.0**digits) / 10.0**digits,
    "pmin": lambda *parts: reduce(np.minimum, parts),
    "pmax": lambda *parts: reduce(np.maximum, parts),
    "mean": np.nanmean,
    "median": np.nanmedian,
    "sd": lambda values: np.nanstd(values, ddof=1),
    "sum": np.nansum,
    "min": np.nanmin,
    "max": np.nanmax,
}


def require_computable(comparison: Node) -> None:
    """Raise RuleError if an operand of `comparison` is not a numeric expression."""
    for part in comparison.parts:
        if comparison.is_call_to("is_unique") and part.kind != "name":
            raise part.build_error("Expected the name of one field.")
        for node in part.walk_tree():
            if not (node.kind in ("name", "number", *_OPERATIONS) or node.is_call_to(*_FUNCTIONS)):
                raise node.build_error("Expected a number or a numeric field.")


def evaluate_comparison(
    comparison: Node, get_column: Callable[[str], Values]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return masks of the records where `comparison` is true and where it is false. NaN operands give neither."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        sides = [_evaluate_node(part, get_column) for part in comparison.parts]
        is_known = ~reduce(np.logical_or, map(np.isnan, sides))
        if comparison.is_call_to("is_unique"):
            _, group, sizes = np.unique(np.column_stack(sides), axis=0, return_inverse=True, return_counts=True)
            is_true = sizes[group.ravel()] == 1
        else:
            left, right = sides
            is_close = np.isclose(left, right, rtol=_RELATIVE_TOLERANCE, atol=float(comparison.number or 0))
            is_true = COMPARISON_OPERATORS[comparison.kind](np.where(is_close, right, left), right)
    return is_known & is_true, is_known & ~is_true


def _evaluate_node(node: Node, get_column: Callable[[str], Values]) -> Any:
    if node.kind == "name":
        return get_column(node.word)
    if node.kind == "number":
        return np.float64(node.number or 0)
    operation = _FUNCTIONS[node.word] if node.kind == "call" else _OPERATIONS[node.kind]
    return operation(*(_evaluate_node(part, get_column) for part in node.parts))
