"""Detection of categorical fields, and matching of the codes in rules to the categories in data."""

import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from editrules.errors import InputError
from editrules.rules.language.tokens import format_number, parse_number
from editrules.rules.ruleset import (
    Between,
    Code,
    Condition,
    Equals,
    Formula,
    HasType,
    IsPresent,
    OneOf,
    Rule,
    get_condition_fields,
)

_BOOLEAN_SPELLINGS = (("FALSE", "TRUE"), ("false", "true"), ("False", "True"), ("F", "T"), ("0", "1"))


def convert_to_number(code: Code) -> Fraction | None:
    return parse_number(code) if isinstance(code, str) else Fraction(code)


def is_field_equality(condition: Condition) -> bool:
    """Return True for `a == b`, which applies to both numeric and categorical fields."""
    if not isinstance(condition, Equals) or len(condition.terms) != 2:
        return False
    return not condition.value and condition.terms[0][1] == -condition.terms[1][1]


def get_listed_codes(condition: Condition) -> tuple[Code, ...]:
    """Return the codes that a condition on one field names. `x == 3` names one."""
    if isinstance(condition, Equals) and len(condition.terms) == 1:
        return (condition.value / condition.terms[0][1],)
    return condition.codes if isinstance(condition, OneOf) else ()


def is_read_only(condition: Condition) -> bool:
    """Return True if `condition` inspects a field without constraining its value."""
    if isinstance(condition, HasType):
        return not condition.kind
    return isinstance(condition, IsPresent) or (
        isinstance(condition, Formula) and condition.comparison.is_call_to("is_unique")
    )


def implies_type(condition: Condition) -> bool:
    return isinstance(condition, HasType) or not is_read_only(condition)


def find_categorical_columns(
    rules: Sequence[Rule], column_of: Mapping[str, str], declared: Collection[str]
) -> set[str]:
    """Return the columns that are declared categorical, or have code lists and no arithmetic.

    Both properties propagate through equalities of two fields.

    Parameters
    ----------
    rules
        Hard and soft rules.
    column_of
        The column for each field name in `rules`.
    declared
        Columns that hold codes. A rule may compare these with a range, but not combine them with another field.
    """
    arithmetic: dict[str, Rule] = {}
    text_reasons: dict[str, str] = dict.fromkeys(declared, "is declared categorical")
    listed = set(declared)
    equalities: list[tuple[Rule, set[str]]] = []
    for rule in rules:
        for condition in rule.iterate_conditions():
            columns = [column_of[name] for name in get_condition_fields(condition)]
            if isinstance(condition, OneOf) or (isinstance(condition, HasType) and not condition.numeric):
                listed.update(columns)
                if any(convert_to_number(code) is None for code in get_listed_codes(condition)):
                    text_reasons.setdefault(columns[0], f"has text codes in rule {rule}")
            elif is_field_equality(condition):
                equalities.append((rule, set(columns)))
            elif isinstance(condition, Between) and len(columns) == 1 and columns[0] in declared:
                continue
            elif implies_type(condition) and not get_listed_codes(condition):
                arithmetic |= {column: rule for column in columns if column not in arithmetic}
    while mixed_pairs := [(rule, pair) for rule, pair in equalities if len(pair - arithmetic.keys()) == 1 < len(pair)]:
        arithmetic = {column: rule for rule, pair in mixed_pairs for column in sorted(pair)} | arithmetic
    while linked := [pair for _, pair in equalities if pair & listed and pair - listed]:
        listed.update(*linked)
    for column, reason in text_reasons.items():
        if column in arithmetic:
            raise InputError(f"'{column}' {reason}, but rule {arithmetic[column]} uses it as a number.")
    return listed - arithmetic.keys()


class CategoryIndex:
    """The categories of one field. A text code matches exactly; a number or Boolean matches any usual spelling."""

    def __init__(self, texts: Iterable[str]) -> None:
        self.texts: list[str] = []
        self._indices_by_text: dict[str, list[int]] = {}
        self._indices_by_number: dict[Fraction, list[int]] = {}
        for text in texts:
            self._append_text(text)

    def find_indices(self, code: Code) -> list[int]:
        if isinstance(code, bool):
            return [index for pair in _BOOLEAN_SPELLINGS for index in self._indices_by_text.get(pair[code], ())]
        return (
            self._indices_by_text.get(_normalize_text(code), [])
            if isinstance(code, str)
            else self._indices_by_number.get(code, [])
        )

    def add_code(self, code: Code) -> None:
        """Add a category for `code` unless one matches it. A Boolean adds both values."""
        if isinstance(code, bool):
            pair = next(
                (pair for pair in _BOOLEAN_SPELLINGS if self._indices_by_text.keys() & pair), _BOOLEAN_SPELLINGS[0]
            )
            for value in (False, True):
                if not self.find_indices(value):
                    self._append_text(pair[value])
        elif not self.find_indices(code):
            self._append_text(code if isinstance(code, str) else format_number(code))

    def _append_text(self, text: str) -> None:
        self._indices_by_text.setdefault(_normalize_text(text), []).append(len(self.texts))
        if (number := parse_number(text)) is not None:
            self._indices_by_number.setdefault(number, []).append(len(self.texts))
        self.texts.append(text)


def _normalize_text(text: str) -> str:
    """Return one key for texts that look identical: composed or decomposed accents, plain or no-break spaces."""
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def collect_named_codes(rules: Iterable[Rule], column_of: Mapping[str, str]) -> dict[str, list[Code]]:
    """Return the codes that `rules` name, by column."""
    named: dict[str, list[Code]] = {}
    for rule in rules:
        for condition in rule.iterate_conditions():
            if codes := get_listed_codes(condition):
                named.setdefault(column_of[get_condition_fields(condition)[0]], []).extend(codes)
    return named


def build_categories(observed: Iterable[str], named: Iterable[Code]) -> tuple[str, ...]:
    """Return the union of `observed` and `named`: numbers in numeric order, then texts."""
    categories = CategoryIndex(observed)
    for code in sorted(named, key=lambda code: not isinstance(code, str)):
        categories.add_code(code)
    return tuple(sorted(categories.texts, key=lambda text: ((number := parse_number(text)) is None, number or 0, text)))


MAX_CATEGORY_COUNT = 5_000


def normalize_code(code: str) -> object:
    """Return a key that is equal for the usual spellings of `code`, such as 1 and 1.0, or TRUE and true."""
    if (number := parse_number(code)) is not None:
        return number
    return code.casefold() if code.casefold() in ("true", "false") else code


def find_category_indices(codes: Iterable[str], known: Sequence[str]) -> list[int]:
    """Return the index in `known` of each of `codes`, or `len(known)` if it has none."""
    exact = {code: index for index, code in enumerate(known)}
    if not (unmatched := set(codes := list(codes)).difference(exact)):
        return [exact[code] for code in codes]
    normalized = {normalize_code(code): index for code, index in reversed(exact.items())}
    exact |= {code: normalized.get(normalize_code(code), len(known)) for code in unmatched}
    return [exact[code] for code in codes]
