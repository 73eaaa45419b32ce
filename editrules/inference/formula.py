"""Model formulas. They are parsed with this grammar, and never evaluated as code.

formula = factor "~" ["-"] product (("+" | "-") product)*
product = "0" | "1" | term ("*" term)*
term    = factor (":" factor)*
factor  = name ["^" digit] | function "(" name ")" | "I(" name "^" digit ")"
"""

import re
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from editrules.errors import InputError

MAX_TERM_COUNT = 200
CATEGORY = "factor"
_FUNCTIONS = {"log": "log", "log1p": "log1p", "sqrt": "sqrt", "factor": CATEGORY, "C": CATEGORY}
_NAME = r"`[^`]+`|[^\W\d][\w.]*"
_TOKEN = re.compile(rf"{_NAME}|\d+|\S")
_END = ""  # the token after the last


class Factor(NamedTuple):
    """A column, a function of it, or a power of it."""

    column: str
    function: str = ""
    power: int = 1

    def __str__(self) -> str:
        if self.power > 1:
            return f"{self.column}^{self.power}"
        return self.column if self.function in ("", CATEGORY) else f"{self.function}({self.column})"


type Term = tuple[Factor, ...]


class Formula(NamedTuple):
    outcome: Factor
    terms: tuple[Term, ...]  # main effects first
    intercept: bool

    @property
    def factors(self) -> list[Factor]:
        """The distinct factors, with the outcome first."""
        return list(dict.fromkeys([self.outcome, *(factor for term in self.terms for factor in term)]))


class _Parser:
    def __init__(self, text: str, resolve_column: Callable[[str], str]) -> None:
        # A stack of (offset, token), with the next token on top.
        self._tokens = [(len(text), _END), *reversed([(match.start(), match[0]) for match in _TOKEN.finditer(text)])]
        self._resolve_column = resolve_column

    def accept_token(self, token: str) -> bool:
        is_next = self._tokens[-1][1] == token
        if is_next:
            self._tokens.pop()
        return is_next

    def expect_token(self, token: str, description: str = "") -> None:
        if not self.accept_token(token):
            self._raise_syntax_error(description or f"'{token}'")

    def parse_product(self) -> list[Term]:
        terms = [self._parse_term()]
        while self.accept_token("*"):
            operand = self._parse_term()
            terms += [operand, *(tuple(dict.fromkeys(term + operand)) for term in terms)]
            _check_term_count(len(terms))
        return terms

    def parse_factor(self) -> Factor:
        name = self._parse_name()
        if not self.accept_token("("):
            return self._parse_power(name)
        if name == "I":
            factor = self._parse_power(self._parse_name())
        elif name in _FUNCTIONS:
            factor = Factor(self._resolve_column(self._parse_name()), _FUNCTIONS[name])
        else:
            raise InputError(f"The formula calls '{name}'. Its functions are {', '.join(_FUNCTIONS)} and I(x^2).")
        self.expect_token(")")
        return factor

    def _parse_term(self) -> Term:
        factors = [self.parse_factor()]
        while self.accept_token(":"):
            factors.append(self.parse_factor())
        return tuple(dict.fromkeys(factors))

    def _parse_power(self, name: str) -> Factor:
        if not self.accept_token("^"):
            return Factor(self._resolve_column(name))
        power = next((digit for digit in range(1, 10) if self.accept_token(str(digit))), None)
        if power is None:
            self._raise_syntax_error("a power up to 9")
        return Factor(self._resolve_column(name), power=power)

    def _parse_name(self) -> str:
        if not re.fullmatch(_NAME, self._tokens[-1][1]):
            self._raise_syntax_error("a column's name (put an unusual one in backticks)")
        return self._tokens.pop()[1].strip("`")

    def _raise_syntax_error(self, expected: str) -> NoReturn:
        raise InputError(f"The formula needs {expected} at character {self._tokens[-1][0] + 1}.")


def _check_term_count(term_count: int) -> None:
    if term_count > MAX_TERM_COUNT:
        raise InputError(f"The formula has more than the limit of {MAX_TERM_COUNT} terms.")


def parse_formula(text: str, resolve_column: Callable[[str], str]) -> Formula:
    """Parse a formula.

    Parameters
    ----------
    text : str
        Such as ``"y ~ a * b + log(c)"``.
    resolve_column : callable
        Returns a column's name as the header spells it, or raises InputError.
    """
    parser = _Parser(text, resolve_column)
    outcome = parser.parse_factor()
    parser.expect_token("~")
    terms: dict[frozenset[Factor], Term] = {}
    has_intercept = True
    is_added = not parser.accept_token("-")
    while True:
        if parser.accept_token("1"):
            has_intercept = is_added
        elif parser.accept_token("0"):
            has_intercept = not is_added
        elif is_added:
            terms |= {frozenset(term): terms.get(frozenset(term), term) for term in parser.parse_product()}
            _check_term_count(len(terms))
        else:
            for term in parser.parse_product():
                terms.pop(frozenset(term), None)
        is_added = parser.accept_token("+")
        if not is_added and not parser.accept_token("-"):
            break
    parser.expect_token(_END, "'+', '-', '*', ':' or its end")
    if not terms and not has_intercept:
        raise InputError("The formula has no terms.")
    if any(outcome in term for term in terms):
        raise InputError(f"The formula has '{outcome}' on both sides.")
    return Formula(outcome, tuple(sorted(terms.values(), key=len)), has_intercept)


def parse_factor(text: str, resolve_column: Callable[[str], str]) -> Factor:
    """Parse a column name, which needs no backticks here, or a function of one. Parameters as in `parse_formula`."""
    try:
        return Factor(resolve_column(text))
    except InputError:
        if not re.search(r"[(^`]", text):
            raise
    parser = _Parser(text, resolve_column)
    factor = parser.parse_factor()
    parser.expect_token(_END, "its end")
    return factor
