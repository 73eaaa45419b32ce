"""Symbolic evaluation of an arithmetic expression to a quotient of piecewise linear forms with exact coefficients."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import accumulate
from math import lcm
from typing import NamedTuple

from editrules.rules.language.tree import Node
from editrules.rules.limits import MAX_DIGITS

_MAX_PIECES = 64
_MAX_COEFFICIENT = 10 ** (2 * MAX_DIGITS)


class NotLinearError(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


@dataclass(frozen=True)
class Linear:
    terms: dict[str, Fraction]
    constant: Fraction = Fraction(0)


@dataclass(frozen=True)
class Extremum:
    """The maximum or minimum of two forms. abs(x) is the maximum of x and -x."""

    is_maximum: bool
    parts: tuple[Form, Form]


Form = Linear | Extremum
ONE = Linear({}, Fraction(1))


class Quotient(NamedTuple):
    numerator: Form
    denominator: Form = ONE


def get_constant(form: Form) -> Fraction | None:
    return form.constant if isinstance(form, Linear) and not form.terms else None


def scale_form(form: Form, factor: Fraction | int) -> Form:
    if not factor:
        return Linear({})
    if isinstance(form, Extremum):
        return Extremum(
            form.is_maximum == (factor > 0), (scale_form(form.parts[0], factor), scale_form(form.parts[1], factor))
        )
    return Linear({name: weight * factor for name, weight in form.terms.items()}, form.constant * factor)


def evaluate_expression(node: Node) -> Quotient:
    """Return the value of `node`. Raise NotLinearError if it is not a quotient of piecewise linear forms."""
    value = _evaluate_node(node)
    for form in value:
        for piece in _list_pieces(form):
            numbers = (piece.constant, *piece.terms.values())
            denominators = accumulate((weight.denominator for weight in piece.terms.values()), lcm)
            if any(denominator > _MAX_COEFFICIENT for denominator in denominators):
                raise node.build_error("The common denominator of the coefficients has too many digits.", "Round them.")
            if any(max(abs(number.numerator), number.denominator) > _MAX_COEFFICIENT for number in numbers):
                raise node.build_error("The numbers in this rule have too many digits.")
    return value


def subtract_sides(node: Node) -> Quotient:
    """Return the left side of the comparison `node` minus its right side."""
    return evaluate_expression(node.derive_node("sum", node.parts[0], node.derive_node("negative", node.parts[1])))


def _evaluate_node(node: Node) -> Quotient:
    match node.kind:
        case "name":
            return Quotient(Linear({node.word: Fraction(1)}))
        case "number":
            return Quotient(Linear({}, node.number or Fraction(0)))
        case "negative":
            numerator, denominator = _evaluate_node(node.parts[0])
            return Quotient(scale_form(numerator, -1), denominator)
        case "zero_if_missing":
            if node.parts[0].kind != "name":
                raise NotLinearError(node, "na.rm = TRUE is supported only for sums of plain fields")
            return _evaluate_node(node.parts[0])
        case "sum":
            return _add_quotients(node, [evaluate_expression(part) for part in node.parts])
        case "*" | "/":
            left, right = (evaluate_expression(part) for part in node.parts)
            if node.kind == "/":
                if get_constant(right.numerator) == 0:
                    raise node.build_error("This divides by zero.")
                right = Quotient(right.denominator, right.numerator)
            return _build_quotient(
                _multiply_forms(node, left.numerator, right.numerator),
                _multiply_forms(node, left.denominator, right.denominator),
            )
        case "^":
            return _evaluate_power(node)
        case "call":
            return _evaluate_call(node)
        case "%%" | "%/%":
            raise NotLinearError(node, f"'{node.kind}' is not linear")
        case "text":
            raise node.build_error(
                "A text cannot be used as a number.", "Put a field's name in `backticks`, not in quotes."
            )
    raise node.build_error("Expected a number or a numeric field.")


def _build_quotient(numerator: Form, denominator: Form) -> Quotient:
    divisor = get_constant(denominator)
    return Quotient(scale_form(numerator, 1 / divisor)) if divisor else Quotient(numerator, denominator)


def _multiply_forms(node: Node, left: Form, right: Form) -> Form:
    for form, factor in ((left, get_constant(right)), (right, get_constant(left))):
        if factor is not None:
            return form if factor == 1 else scale_form(form, factor)
    raise NotLinearError(
        node, "it takes a product of two fields, other than as a whole rule 'value == price * quantity'"
    )


def _add_quotients(node: Node, values: list[Quotient]) -> Quotient:
    common_denominator = next((value.denominator for value in values if value.denominator != ONE), ONE)
    if any(value.denominator not in (common_denominator, ONE) for value in values):
        raise NotLinearError(node, "ratios with different denominators amount to a product of two fields")
    forms = [
        numerator if denominator == common_denominator else _multiply_forms(node, numerator, common_denominator)
        for numerator, denominator in values
    ]
    total: Form = _add_linear(form for form in forms if isinstance(form, Linear))
    for form in forms:
        if isinstance(form, Extremum):
            _check_piece_count(node, len(_list_pieces(total)) * len(_list_pieces(form)))
            total = _add_forms(total, form)
    return Quotient(total, common_denominator)


def _add_linear(forms: Iterable[Linear]) -> Linear:
    terms: dict[str, Fraction] = {}
    total = Fraction(0)
    for form in forms:
        total += form.constant
        for name, weight in form.terms.items():
            terms[name] = terms[name] + weight if name in terms else weight
    return Linear({name: weight for name, weight in terms.items() if weight}, total)


def _add_forms(left: Form, right: Form) -> Form:
    if isinstance(left, Extremum):
        return Extremum(left.is_maximum, (_add_forms(left.parts[0], right), _add_forms(left.parts[1], right)))
    if isinstance(right, Extremum):
        return _add_forms(right, left)
    return _add_linear((left, right))


def _list_pieces(form: Form) -> list[Linear]:
    return [form] if isinstance(form, Linear) else [piece for part in form.parts for piece in _list_pieces(part)]


def _check_piece_count(node: Node, pieces: int) -> None:
    if pieces > _MAX_PIECES:
        raise node.build_error(
            f"With abs, pmin and pmax expanded, this has more than {_MAX_PIECES} cases.", "Split it."
        )


def _evaluate_power(node: Node) -> Quotient:
    base, exponent = (
        get_constant(numerator) if denominator == ONE else None
        for numerator, denominator in map(evaluate_expression, node.parts)
    )
    if base is None or exponent is None or exponent.denominator != 1:
        raise NotLinearError(node, "a power is not linear")
    if abs(exponent) > MAX_DIGITS or (base == 0 and exponent < 0):
        raise node.build_error(
            f"The power is too large: the exponent may be at most {MAX_DIGITS} in magnitude, and 0 has no inverse."
        )
    return Quotient(Linear({}, base ** int(exponent)))


def _evaluate_call(node: Node) -> Quotient:
    if not node.is_call_to("abs", "pmin", "pmax"):
        raise NotLinearError(node, f"'{node.word}' is not a linear function of one record")
    values = [evaluate_expression(part) for part in node.parts]
    if node.word == "abs":
        return Quotient(*(_build_extremum(node, True, [form, scale_form(form, -1)]) for form in values[0]))
    if any(value.denominator != ONE for value in values):
        raise NotLinearError(node, f"'{node.word}' of a ratio is not linear")
    return Quotient(_build_extremum(node, node.word == "pmax", [value.numerator for value in values]))


def _build_extremum(node: Node, is_maximum: bool, forms: list[Form]) -> Form:
    constants = [value for value in map(get_constant, forms) if value is not None]
    if len(constants) == len(forms):
        return Linear({}, max(constants) if is_maximum else min(constants))
    _check_piece_count(node, sum(len(_list_pieces(form)) for form in forms))
    return reduce(lambda left, right: Extremum(is_maximum, (left, right)), forms)
