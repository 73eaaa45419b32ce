"""A pattern as a formula, which the user can declare or reject, and in words.

| Formula                                  | Meaning                                                      |
|------------------------------------------|--------------------------------------------------------------|
| `wages = true / 12`                      | Any sum of `true`, one other field and a constant, or multiples |
| `wages ~ true / 12`                      | The same, with a factor that is only approximate             |
| `wages = round(true) to 100`             | Coarse rounding                                              |
| `sector = "trade" for "services"`        | A confusion of two categories                                |
| `a & b = 0`, `a & b = true * 12`         | Several fields at once                                       |
| `a <-> b`, `a -> b`                      | A swap; a value that is entered under another field          |
"""

import re
from collections.abc import Sequence
from fractions import Fraction

from editrules.error_mechanisms import PREVIOUS_PERIOD, SCALE_FACTORS, ErrorPattern, Pattern, RecordPattern
from editrules.errors import InputError
from editrules.model.basis import Basis
from editrules.rules.language.parser import parse_tokens
from editrules.rules.language.tokens import Token, parse_number, quote_name, quote_text, tokenize_text
from editrules.rules.language.tree import Node
from editrules.rules.system import Field

APPROXIMATE_TOLERANCE = 0.08
_MIN_APPROXIMATE_TOLERANCE = 0.02
_MAX_MAGNITUDE = 1e15
_FRACTION_NAMES = {
    2: "half",
    3: "one third",
    4: "one quarter",
    10: "one tenth",
    12: "one twelfth",
    100: "one hundredth",
}
_MAX_NAMED_FIELDS = 6
_PREVIOUS_VALUE = "previous()"
_TRUE, _CONSTANT = -1, -2  # keys of a linear form, besides field indices
_EXAMPLES = "Write, for example, 'wages = true / 12', 'staff = 999' or 'total = true - part'."

type _LinearForm = dict[int, Fraction]


def _format_number(value: float, digit_count: int = 15) -> str:
    return f"{value + 0.0:.{digit_count}g}"


def _get_divisor(factor: float) -> float | None:
    """Return 1 / `factor` if that has at most 3 digits, and is larger than 1 or shorter than `factor`."""
    divisor, is_short = float(f"{1 / factor:.3g}"), float(f"{factor:.3g}") == factor
    return (
        divisor
        if abs(divisor * factor - 1) < 1e-12 and (not is_short or (abs(divisor) > 1 and divisor.is_integer()))
        else None
    )


def _format_term(name: str, factor: float) -> str:
    if abs(factor) == 1:
        return name
    divisor = _get_divisor(factor)
    return f"{name} / {_format_number(abs(divisor), 9)}" if divisor else f"{name} * {_format_number(abs(factor), 12)}"


def _describe_factor(factor: float, is_approximate: bool = False) -> str:
    """Return the words that precede "its true value"."""
    divisor = round(1 / factor, 6)
    if divisor in _FRACTION_NAMES:
        return "about " * is_approximate + f"{_FRACTION_NAMES[int(divisor)]} of"
    if divisor > 10 and divisor.is_integer():
        return "about " * is_approximate + f"1/{divisor:.0f} of"
    return "about " * is_approximate + f"{_format_number(factor, 7 if factor >= 1000 else 4)} times"


def _convert_to_values(pattern: ErrorPattern, fields: Sequence[Field]) -> tuple[float, float, float]:
    """Return the constant, source coefficient and step in the fields' own units, and not in grid steps."""
    unit, source_unit = (10.0 ** fields[index].decimals for index in (pattern.field, pattern.source_field))
    return pattern.constant / unit, pattern.source_coefficient * source_unit / unit, pattern.step / unit


def _get_category_names(pattern: ErrorPattern, field: Field) -> list[str]:
    """Return the reported and the true category. A stored model may have one that this batch lacks."""
    indices = int(pattern.constant), pattern.true_category
    return [
        quote_text(field.codes[index]) if field.codes and 0 <= index < len(field.codes) else "?" for index in indices
    ]


def format_pattern(pattern: Pattern, fields: Sequence[Field]) -> str:
    """Return the formula of `pattern`, which `parse_pattern` reads."""
    if isinstance(pattern, RecordPattern):
        names = [quote_name(fields[index].name) for index in pattern.fields]
        if pattern.kind in ("swapped", "moved"):
            return (" <-> " if pattern.kind == "swapped" else " -> ").join(names)
        return " & ".join(names) + " = " + ("0" if pattern.kind == "zeroed" else _format_term("true", pattern.factor))
    name = quote_name(fields[pattern.field].name)
    if pattern.source_field == PREVIOUS_PERIOD:
        return f"{name} = {_PREVIOUS_VALUE}"
    if pattern.true_category >= 0:
        return f"{name} = " + " for ".join(_get_category_names(pattern, fields[pattern.field]))
    constant, coefficient, step = _convert_to_values(pattern, fields)
    terms = [("true", pattern.scale), (quote_name(fields[pattern.source_field].name), coefficient)]
    parts = [(_format_term(*term), term[1]) for term in terms if term[1]]
    parts += [(_format_number(abs(constant)), constant)] * bool(constant or not parts)
    formula = " ".join(f"{'-' if sign < 0 else '+'} {text}" for text, sign in parts)
    operator = "~" if pattern.tolerance >= _MIN_APPROXIMATE_TOLERANCE else "="
    formula = formula[2:] if formula[0] == "+" else f"-{formula[2:]}"
    if pattern.step > 1:
        formula = f"round({formula})" + f" to {_format_number(step)}" * (step != 1)
    return f"{name} {operator} {formula}"


def _join_names(names: list[str]) -> str:
    if len(names) > _MAX_NAMED_FIELDS:
        names = [*names[: _MAX_NAMED_FIELDS - 1], f"{len(names) - _MAX_NAMED_FIELDS + 1} other fields"]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _describe_record_pattern(pattern: RecordPattern, fields: Sequence[Field]) -> str:
    names = [fields[index].name for index in pattern.fields]
    match pattern.kind:
        case "zeroed":
            return f"{_join_names(names)} are left at zero"
        case "scaled":
            return f"{_join_names(names)} are {_describe_factor(pattern.factor)} their true values"
        case "swapped":
            return f"{_join_names(names)} are swapped"
        case "moved":
            return f"{names[0]} is entered under {names[1]}"


def _describe_copy_effect(pattern: ErrorPattern, fields: Sequence[Field], basis: Basis) -> str:
    """Return what a copy between a total and one of its two parts does with the other part, or an empty string."""
    directions = (
        (pattern.field, pattern.source_field, "leaves out"),
        (pattern.source_field, pattern.field, "also includes"),
    )
    for total, part, effect in directions:
        for parts, *_ in basis.total_definitions.get(total, ()):
            if len(parts) == 2 and part in parts and min(parts.values()) > 0:
                return f", so it {effect} {fields[sum(parts) - part].name}"
    return ""


def describe_pattern(pattern: Pattern, fields: Sequence[Field], basis: Basis) -> str:
    """Return `pattern` in words, such as "wages is one twelfth of its true value". `basis` gives a total's parts."""
    if isinstance(pattern, RecordPattern):
        return _describe_record_pattern(pattern, fields)
    if pattern.source_field == PREVIOUS_PERIOD:
        return f"{fields[pattern.field].name} is copied from the previous period"
    name, source = fields[pattern.field].name, fields[pattern.source_field].name
    if pattern.true_category >= 0:
        return "{} is {} where {} is true".format(name, *_get_category_names(pattern, fields[pattern.field]))
    constant, coefficient, step = _convert_to_values(pattern, fields)
    multiple = source if abs(coefficient) == 1 else f"{_format_number(abs(coefficient), 4)} times {source}"
    if pattern.scale == 1 and not coefficient and not constant:
        return f"{name} is rounded to a multiple of {_format_number(step)}"
    if pattern.scale == 0 and not coefficient:
        return f"{name} is the placeholder {_format_number(constant)}" if constant else f"{name} is left at zero"
    if pattern.scale == 0 and coefficient == 1 and not constant:
        return f"{name} is a copy of {source}" + _describe_copy_effect(pattern, fields, basis)
    if pattern.scale == 0 and coefficient > 0 and not constant:
        return f"{name} is computed as {multiple}"
    if pattern.scale == 1 and not constant:
        return f"{name} {'also includes' if coefficient > 0 else 'leaves out'} {multiple}"
    if pattern.scale == 1 and not coefficient:
        return f"{name} is too {'large' if constant > 0 else 'small'} by {_format_number(abs(constant))}"
    if not coefficient and not constant and pattern.scale in SCALE_FACTORS and not pattern.tolerance:
        return f"{name} is {pattern.scale:g} times too large"
    if not coefficient and not constant:
        factor = _describe_factor(pattern.scale, pattern.tolerance >= _MIN_APPROXIMATE_TOLERANCE)
        return f"{name} has the wrong sign" if pattern.scale == -1 else f"{name} is {factor} its true value"
    return f"{name} is reported as " + re.split(" [=~] ", format_pattern(pattern, fields))[-1]


def find_field(name: str, fields: Sequence[Field]) -> int:
    """Return the index of the field called `name`, in any case if none has it exactly."""
    names = [field.name for field in fields]
    matches = [index for index, other in enumerate(names) if other.casefold() == name.casefold()]
    if name not in names and len(matches) != 1:
        raise InputError(f"'{name}' is not an edited field.")
    return names.index(name) if name in names else matches[0]


def _find_numeric_field(name: str, fields: Sequence[Field]) -> int:
    if fields[index := find_field(name, fields)].codes is not None:
        raise InputError(f"'{name}' holds codes. Write '{quote_name(name)} = \"reported code\" for \"true code\"'.")
    return index


def _evaluate_linear(node: Node, fields: Sequence[Field]) -> _LinearForm:
    if node.kind == "number" and node.number is not None:
        return {_CONSTANT: node.number}
    if node.kind == "name":
        return {_TRUE if node.word == "true" else _find_numeric_field(node.word, fields): Fraction(1)}
    forms = [_evaluate_linear(part, fields) for part in node.parts]
    if node.kind == "sum":
        keys = {key for form in forms for key in form}
        return {key: sum((form.get(key, Fraction(0)) for form in forms), Fraction(0)) for key in keys}
    if node.kind == "negative":
        return {key: -value for key, value in forms[0].items()}
    if node.kind in ("*", "/"):
        left, right = forms[::-1] if node.kind == "*" and set(forms[0]) == {_CONSTANT} else forms
        if set(right) == {_CONSTANT} and (factor := right[_CONSTANT]):
            return {key: value * factor if node.kind == "*" else value / factor for key, value in left.items()}
    raise InputError(f"The right side must be a sum of multiples of 'true' and of one other field. {_EXAMPLES}")


def _parse_confusion(field: int, tokens: list[Token], fields: Sequence[Field]) -> ErrorPattern:
    name, _, codes = fields[field]
    for token in tokens[::2]:
        if token.word not in (codes or ()):
            raise InputError(f"'{name}' has no code '{token.word}'.")
    reported, true_category = ((codes or ()).index(token.word) for token in tokens[::2])
    if reported == true_category:
        raise InputError("The two codes are the same.")
    return ErrorPattern(field, 0.0, float(reported), true_category=true_category)


def _parse_right_side(
    targets: tuple[int, ...], tokens: list[Token], is_approximate: bool, fields: Sequence[Field]
) -> Pattern:
    unit = 10 ** fields[targets[0]].decimals
    step = Fraction(1)
    if len(targets) == 1 and [token.text for token in tokens[:2]] == ["round", "("]:
        has_step = tokens[-2].text == "to"
        step = unit * (parse_number(tokens[-1].text) or Fraction(0) if has_step else Fraction(1))
        if not (1 <= step < _MAX_MAGNITUDE and step.is_integer()):
            raise InputError("Round to a multiple of the field's last decimal, as in 'wages = round(true) to 100'.")
        tokens = tokens[1 : -2 if has_step else None]
    form = {key: value for key, value in _evaluate_linear(parse_tokens(tokens), fields).items() if value}
    if not all(1 / _MAX_MAGNITUDE < abs(value) < _MAX_MAGNITUDE for value in form.values()):
        raise InputError(f"A number must lie between {1 / _MAX_MAGNITUDE:g} and {_MAX_MAGNITUDE:g}.")
    if form == {_TRUE: 1} and step == 1:
        raise InputError("It reports the true value, which is no error.")
    scale, constant = float(form.pop(_TRUE, 0)), float(form.pop(_CONSTANT, 0) * unit)
    if len(targets) > 1:
        if form or constant or scale < 0:
            raise InputError("Several fields can only be 0, or a positive multiple of 'true'.")
        return RecordPattern("scaled", targets, scale) if scale else RecordPattern("zeroed", targets)
    if len(form) > 1 or targets[0] in form:
        raise InputError(f"The right side may name one field, other than the left one. {_EXAMPLES}")
    source, coefficient = next(iter(form.items()), (-1, Fraction(0)))
    coefficient *= Fraction(unit, 10 ** fields[source].decimals)
    tolerance, margin = APPROXIMATE_TOLERANCE * is_approximate, abs(scale) / 2 * (abs(scale) not in (1, *SCALE_FACTORS))
    return ErrorPattern(targets[0], scale, constant, source, float(coefficient), tolerance, margin, float(step))


def parse_pattern(formula: str, fields: Sequence[Field]) -> Pattern:
    """Return the pattern that `formula` describes. Raise `InputError` if it is invalid."""
    tokens = list(tokenize_text(formula))
    if len(tokens) > 3 and (arrow := "".join(token.text for token in tokens[1:-1])) in ("<->", "->"):
        pair = tuple(_find_numeric_field(token.word, fields) for token in (tokens[0], tokens[-1]))
        if pair[0] == pair[1]:
            raise InputError("The two fields are the same.")
        if fields[pair[0]].decimals != fields[pair[1]].decimals:
            raise InputError("The two fields have different decimals. Make them equal with the option 'decimals'.")
        return RecordPattern("swapped" if arrow == "<->" else "moved", pair)
    split = next((index for index, token in enumerate(tokens) if token.text in ("=", "==", "~")), 0)
    left, right = tokens[:split], tokens[split + 1 :]
    if len(left) % 2 == 0 or not right or any(token.kind != "and" for token in left[1::2]):
        raise InputError(f"It is no pattern. {_EXAMPLES}")
    if len(left) == 1 and len(right) == 3 and right[1].text == "for":
        return _parse_confusion(find_field(left[0].word, fields), right, fields)
    targets = tuple(sorted({_find_numeric_field(token.word, fields) for token in left[::2]}))
    if len(targets) == 1 and "".join(token.text for token in right) == _PREVIOUS_VALUE:
        return ErrorPattern(targets[0], 0.0, 0.0, PREVIOUS_PERIOD, 1.0)
    return _parse_right_side(targets, right, tokens[split].text == "~", fields)
