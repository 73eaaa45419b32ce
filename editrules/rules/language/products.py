"""The one nonlinear form that a hard rule may have: `value == factor * price * quantity`, with a tolerance."""

from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from editrules.rules.language.tree import Node

_MARK = "product"  # the `word` of a comparison that `normalize_product` returned


class ProductTerms(NamedTuple):
    value: str
    first: str
    second: str
    coefficient: Fraction
    tolerance: Fraction | None


def _split_factors(node: Node) -> tuple[list[str], Fraction] | None:
    """Return the fields and the constant whose product `node` is, or None if it is no such product."""
    if node.kind == "name":
        return [node.word], Fraction(1)
    if node.kind == "number":
        return [], node.number or Fraction(0)
    if (
        node.kind not in ("*", "/")
        or not (left := _split_factors(node.parts[0]))
        or not (right := _split_factors(node.parts[1]))
    ):
        return None
    if node.kind == "*":
        return left[0] + right[0], left[1] * right[1]
    return (left[0], left[1] / right[1]) if right[1] and not right[0] else None


def _read_terms(comparison: Node) -> ProductTerms | None:
    for value, other in (comparison.parts, comparison.parts[::-1]):
        names, coefficient = _split_factors(other) or ([], Fraction(0))
        if value.kind == "name" and len(names) == 2 and len({value.word, *names}) == 3 and coefficient:
            return ProductTerms(value.word, names[0], names[1], coefficient, comparison.number)
    return None


def normalize_product(rule: Node) -> Node | None:
    """Return `rule` as a marked equality if it is a product rule, also if written as `abs(value - a * b) <= t`."""
    if rule.kind == "<=" and rule.parts[0].is_call_to("abs") and rule.parts[1].kind == "number":
        difference = rule.parts[0].parts[0]
        if difference.kind == "sum" and len(difference.parts) == 2 and difference.parts[1].kind == "negative":
            sides = difference.parts[0], difference.parts[1].parts[0]
            rule = replace(rule, kind="==", parts=sides, number=rule.parts[1].number)
    return replace(rule, word=_MARK) if rule.kind == "==" and _read_terms(rule) else None


def get_product_terms(comparison: Node) -> ProductTerms | None:
    """Return the terms of a comparison that `normalize_product` returned, or None for any other."""
    return _read_terms(comparison) if comparison.word == _MARK and len(comparison.parts) == 2 else None
