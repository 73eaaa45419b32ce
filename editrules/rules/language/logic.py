"""Conversion of a syntax tree to conditions in conjunctive normal form."""

from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction

from editrules.rules.language import algebra, nonlinear
from editrules.rules.language.algebra import ONE, Extremum, Form, Linear, NotLinearError
from editrules.rules.language.declarations import is_date_literal, read_date_format
from editrules.rules.language.normal_form import ALWAYS, NEVER, build_conjunction, build_disjunction
from editrules.rules.language.products import normalize_product
from editrules.rules.language.tree import COMPARISONS, Node
from editrules.rules.limits import MAX_CODES
from editrules.rules.ruleset import (
    Between,
    Bound,
    Clauses,
    Code,
    Condition,
    Equals,
    Formula,
    HasType,
    IsInteger,
    IsPresent,
    OneOf,
    Terms,
)

_OPPOSITE = {"<=": ">", "<": ">=", ">=": "<", ">": "<=", "==": "!=", "!=": "=="}
_MIRRORED = {"<=": ">=", "<": ">", ">=": "<=", ">": "<", "==": "==", "!=": "!="}
_MARK_SOFT = "Mark the rule soft, so that it only flags records for review, or remove it."


@dataclass(frozen=True)
class Normalizer:
    """Converts one rule. The slacks are R validate's lin.eq.eps and lin.ineq.eps."""

    soft: bool = False
    equality_slack: Fraction | None = None
    inequality_slack: Fraction = Fraction(0)

    def convert_rule(self, node: Node) -> Clauses:
        """Return the clauses of the rule `node`. Raise RuleError for a hard rule that editing cannot satisfy."""
        if not self.soft and (product := normalize_product(node)):
            return ((Formula(product),),)
        clauses = self.convert_node(node)
        for clause in () if self.soft else clauses:
            for condition in clause:
                if isinstance(condition, IsInteger) and len(clause) > 1:
                    raise node.build_error(
                        "is_whole cannot be conditional: a field is an integer in every record or in none.", _MARK_SOFT
                    )
                if isinstance(condition, IsPresent) and condition.negated and len(set(clause)) == 1:
                    reason = f"it needs '{condition.field}' to be missing in every record"
                    fix = f"Write 'applies {condition.field} if ...', or mark the rule soft."
                    raise node.build_error(f"The rule cannot be honoured: {reason}.", fix)
        compared_dates = (
            names[0]
            for part in node.walk_tree()
            if part.kind in COMPARISONS
            and len(names := part.list_names()) == 1
            and any(map(is_date_literal, part.walk_tree()))
        )
        return clauses + tuple((HasType(name, True, "date"),) for name in dict.fromkeys(compared_dates))

    def convert_node(self, node: Node, holds: bool = True) -> Clauses:
        """Return the clauses under which `node` has the truth value `holds`."""
        match node.kind:
            case "truth":
                return ALWAYS if bool(node.number) == holds else NEVER
            case "name":
                return ((OneOf(node.word, (True,), not holds),),)
            case "not":
                return self.convert_node(node.parts[0], not holds)
            case "and" | "or":
                join = build_conjunction if (node.kind == "and") == holds else build_disjunction
                return join(self.convert_node(part, holds) for part in node.parts)
            case "if":
                condition, *branches = node.parts
                premises = (node.derive_node("not", condition), condition)
                implications = (node.derive_node("or", *pair) for pair in zip(premises, branches, strict=False))
                return self.convert_node(node.derive_node("and", *implications), holds)
            case "in":
                return self._convert_membership(node, holds)
            case "call" if node.is_call_to("is.na"):
                return ((IsPresent(_get_field_name(node.parts[0]), holds),),)
            case "call" if node.is_call_to("is_date", "is_ordinal", "is_code") and holds:
                return _convert_declaration(node)
            case "call" if node.word.startswith("is.") and holds:
                return ((HasType(_get_field_name(node.parts[0]), node.word == "is.numeric"),),)
            case "call" if node.is_call_to("is_unique"):
                return self._convert_formula(node, holds, NotLinearError(node, "it compares records with each other"))
            case kind if kind in COMPARISONS:
                return _mark_zero_if_missing(self._convert_comparison(node, holds), node)
        raise node.build_error("Expected a condition, but this expression is a value.", "Compare it, as in 'x >= 0'.")

    def _convert_membership(self, node: Node, holds: bool) -> Clauses:
        subject, listed = node.parts
        if listed.kind == "name":
            raise listed.build_error(f"No list '{listed.word}' is defined.", f"Add '{listed.word} := c(...)' above.")
        return ((OneOf(_get_field_name(subject), tuple(dict.fromkeys(_evaluate_codes(listed))), not holds),),)

    def _convert_comparison(self, node: Node, holds: bool) -> Clauses:
        operator = node.kind if holds else _OPPOSITE[node.kind]
        for (subject, other), oriented_operator in ((node.parts, operator), (node.parts[::-1], _MIRRORED[operator])):
            if other.kind in ("text", "truth") and operator in ("==", "!="):
                if other.kind == "truth" and subject.kind != "name":
                    return self.convert_node(subject, bool(other.number) == (operator == "=="))
                return ((OneOf(_get_field_name(subject), tuple(_evaluate_codes(other)), operator == "!="),),)
            if other.kind == "infinity" or (other.kind == "negative" and other.parts[0].kind == "infinity"):
                return _compare_constant(-1 if other.kind == "infinity" else 1, oriented_operator)
            if operator == "==" and not self.soft and (name := _match_integer_test(subject, other)):
                return ((IsInteger(name),),)
        try:
            difference, denominator = algebra.subtract_sides(node)
        except NotLinearError as error:
            return self._convert_formula(node, holds, error)
        if denominator != ONE:
            return _convert_ratio(node, difference, denominator, operator)
        if operator in ("==", "!=") and isinstance(difference, Linear) and difference.terms:
            terms = tuple(difference.terms.items())
            tolerance = self.equality_slack if node.number is None else node.number
            return ((Equals(terms, -difference.constant, _find_total(terms, node), tolerance, operator == "!="),),)
        if (
            self.inequality_slack
            and node.number is None
            and isinstance(difference, Linear)
            and node.kind in ("<=", ">=")
        ):
            slack = self.inequality_slack if node.kind == "<=" else -self.inequality_slack
            difference = replace(difference, constant=difference.constant - slack)
        return _compare_form(difference, operator, node)

    def _convert_formula(self, node: Node, holds: bool, error: NotLinearError) -> Clauses:
        if not self.soft:
            raise error.node.build_error(f"The rule cannot be honoured: {error}.", _MARK_SOFT)
        nonlinear.require_computable(node)
        return ((Formula(node, not holds),),)


def _mark_zero_if_missing(clauses: Clauses, comparison: Node) -> Clauses:
    """Record in `clauses` the fields that `comparison` uses only inside rowSums(..., na.rm = TRUE)."""
    nodes = list(comparison.walk_tree())
    inner_counts = Counter(node.parts[0].word for node in nodes if node.kind == "zero_if_missing")
    if not inner_counts:
        return clauses
    counts = Counter(node.word for node in nodes if node.kind == "name")

    def mark_condition(condition: Condition) -> Condition:
        if not isinstance(condition, Between | Equals):
            return condition
        names = tuple(name for name, _ in condition.terms if inner_counts[name] == counts[name])
        return replace(condition, zero_if_missing=names)

    return tuple(tuple(map(mark_condition, clause)) for clause in clauses)


def _convert_declaration(call: Node) -> Clauses:
    name = _get_field_name(call.parts[0])
    if call.word == "is_date":
        return ((HasType(name, True, "date", read_date_format(call)),),)
    if call.word == "is_code":
        return ((HasType(name, False, "classification"),),)
    levels = tuple(dict.fromkeys(_evaluate_codes(call.parts[1]))) if len(call.parts) > 1 else ()
    return ((HasType(name, False, "ordinal", levels=levels),), *([(OneOf(name, levels),)] if levels else []))


def _get_field_name(node: Node) -> str:
    if node.kind != "name":
        raise node.build_error("Expected the name of one field.")
    return node.word


def _match_integer_test(subject: Node, other: Node) -> str | None:
    if subject.kind == "%%" and subject.parts[0].kind == "name" and other.kind == "number" == subject.parts[1].kind:
        return subject.parts[0].word if subject.parts[1].number == 1 and not other.number else None
    if subject.kind == "name" and other.is_call_to("round", "floor", "ceiling", "trunc") and other.parts == (subject,):
        return subject.word
    return None


def _evaluate_codes(node: Node) -> list[Code]:
    if node.kind == "list":
        codes: list[Code] = []
        for part in node.parts:
            codes += _evaluate_codes(part)
            _check_list_length(node, len(codes))
        return codes
    if node.kind == "span":
        first, last = map(_evaluate_constant, node.parts)
        length = compute_span_length(node)
        lowest = first if first <= last else first - length + 1
        return [lowest + step for step in range(length)]
    if node.kind == "letters":
        positions = _evaluate_codes(node.parts[0])
        if not all(isinstance(index, Fraction) and index in range(1, 27) for index in positions):
            raise node.build_error("The letters are numbered from 1 to 26.")
        return [chr(ord("a" if node.word.islower() else "A") + int(index) - 1) for index in positions]
    if node.kind == "truth":
        return [bool(node.number)]
    return [node.word.strip() if node.kind == "text" else _evaluate_constant(node)]


def compute_span_length(node: Node) -> int:
    first, last = sorted(map(_evaluate_constant, node.parts))
    _check_list_length(node, length := int(last - first) + 1)
    return length


def _check_list_length(node: Node, length: int) -> None:
    if length > MAX_CODES:
        raise node.build_error(f"A list may have at most {MAX_CODES:,} codes.", "For a range, write 'a <= x <= b'.")


def _evaluate_constant(node: Node) -> Fraction:
    try:
        numerator, denominator = algebra.evaluate_expression(node)
        if denominator == ONE and (value := algebra.get_constant(numerator)) is not None:
            return value
    except NotLinearError:
        pass
    raise node.build_error("A code must be a number, a text in quotes, TRUE or FALSE.", 'Write ["a", "b"].')


def _compare_constant(value: Fraction | int, operator: str) -> Clauses:
    return ALWAYS if nonlinear.COMPARISON_OPERATORS[operator](value, 0) else NEVER


def _convert_ratio(node: Node, difference: Form, denominator: Form, operator: str) -> Clauses:
    """Multiply `difference / denominator operator 0` out. The operator is mirrored only if denominator < 0."""
    if node.number:
        raise node.build_error("A ratio cannot have a tolerance.", "Write 'abs(a / b - 2) <= 0.1'.")
    if operator in ("==", "!="):
        return _compare_form(difference, operator)
    return build_conjunction(
        [
            build_disjunction([_compare_form(denominator, "<"), _compare_form(difference, operator)]),
            build_disjunction([_compare_form(denominator, ">="), _compare_form(difference, _MIRRORED[operator])]),
        ]
    )


def _compare_form(form: Form, operator: str, source_node: Node | None = None) -> Clauses:
    """Return the clauses for `form operator 0`."""
    if isinstance(form, Extremum):
        if operator == "==":
            return build_conjunction(_compare_form(form, side, source_node) for side in ("<=", ">="))
        if operator == "!=":
            return build_disjunction(_compare_form(form, side, source_node) for side in ("<", ">"))
        join = build_conjunction if form.is_maximum == (operator[0] == "<") else build_disjunction
        return join(_compare_form(part, operator, source_node) for part in form.parts)
    if not form.terms:
        return _compare_constant(form.constant, operator)
    terms = tuple(form.terms.items())
    if operator in ("==", "!="):
        return ((Equals(terms, -form.constant, _find_total(terms, source_node), Fraction(0), operator == "!="),),)
    bound = Bound(-form.constant, strict=len(operator) == 1)
    lower, upper = (None, bound) if operator[0] == "<" else (bound, None)
    return ((Between(terms, lower, upper, _find_total(terms, source_node)),),)


def _find_total(terms: Terms, source_node: Node | None) -> str | None:
    """Return the field that is alone on one side, or else the only one whose coefficient has its sign."""
    names = [name for name, _ in terms]
    if len(names) < 2:
        return None
    for side in source_node.parts if source_node else ():
        if side.kind == "name" and side.word in names:
            return side.word
    for positive in (terms[0][1] > 0, terms[0][1] < 0):
        same_sign = [name for name, weight in terms if (weight > 0) == positive]
        if len(same_sign) == 1:
            return same_sign[0]
    return None
