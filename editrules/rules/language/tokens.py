"""The tokenizer of rule text, and the formatting of names and numbers as rule text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from editrules.rules.errors import RuleError, build_rule_error
from editrules.rules.language.tree import COMPARISONS
from editrules.rules.limits import MAX_DIGITS, MAX_TERMS

KEYWORDS = frozenset({"if", "then", "else", "and", "or", "not", "in", "within"})
_TOKEN = re.compile(
    r"""(?P<space>[^\S\n]+|\#[^\n]*|\ufeff)
    |(?P<newline>\n)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>(?:[^\W\d]|\.)[\w.\u0300-\u036f]*)
    |(?P<quoted>`(?:[^`\\\n]|\\.)+`)
    |(?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |(?P<sign>%v?in%|%%|%/%|<=|>=|==|!=|=<|=>|<>|:=|&&|\|\||\*\*|[-+*/^<>=!&|()\[\]{},:;≤≥≠\u2212])
    |(?P<stray>["'`].*|.)""",
    re.VERBOSE,
)
_SPELLINGS = {"&": "and", "&&": "and", "|": "or", "||": "or", "!": "not", "%in%": "in", "%vin%": "in", "**": "^"}
_SPELLINGS |= {"≤": "<=", "≥": ">=", "≠": "!=", "\u2212": "-"}
_ESCAPE = re.compile(r"""\\([\\`'"])|\\u((?![dD][89a-fA-F])[0-9a-fA-F]{4})""")  # a surrogate is not decoded
_ARITHMETIC = ("+", "-", "*", "/")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
_OPERANDS = frozenset({"name", "quoted", "number", "text", "stray", *CLOSERS.values()})


class Token(NamedTuple):
    kind: str  # name, quoted, number, text, stray, newline, end, or the operator or keyword itself
    text: str
    start: int
    line: int
    column: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def word(self) -> str:
        """The text without its quotes."""
        return _ESCAPE.sub(_decode_escape, self.text[1:-1]) if self.kind in ("quoted", "text") else self.text

    def build_error(self, message: str, fix: str | None = None) -> RuleError:
        return build_rule_error(message, fix, line=self.line, column=self.column)


def _decode_escape(match: re.Match[str]) -> str:
    return match[1] or chr(int(match[2], 16))


def tokenize_text(text: str, line: int = 1) -> Iterator[Token]:
    line_start = 0
    for count, match in enumerate(_TOKEN.finditer(text)):
        if count > 2 * MAX_TERMS:  # spaces are counted here too
            raise build_rule_error(f"The rules exceed the limit of {MAX_TERMS:,} terms.")
        kind, written = str(match.lastgroup), match[0]
        if kind == "space":
            continue
        if kind == "sign" or (kind == "name" and written in KEYWORDS):
            kind = _SPELLINGS.get(written, written)
        yield Token(kind, written, match.start(), line, match.start() - line_start + 1)
        if kind == "newline":
            line, line_start = line + 1, match.end()


def split_statements(text: str, first_line: int = 1) -> Iterator[list[Token]]:
    """Yield the tokens of each statement. As in R, a statement ends at ';', or at a line end if it is complete."""
    tokens: list[Token] = []
    depth = 0
    condition_end = -1
    in_condition = False
    for token in tokenize_text(text, first_line):
        if token.kind == "newline":
            if not tokens or depth or tokens[-1].kind not in _OPERANDS or condition_end == len(tokens):
                continue
        elif token.kind != ";" or depth:
            if token.kind == "(" and not depth:
                in_condition = bool(tokens) and tokens[-1].kind == "if"
            depth = max(0, depth + (token.kind in CLOSERS) - (token.kind in CLOSERS.values()))
            tokens.append(token)
            if token.kind == ")" and not depth and in_condition:
                condition_end = len(tokens)
            continue
        if tokens:
            yield tokens
        tokens, condition_end = [], -1
    if tokens:
        yield tokens


def find_suspect_line_break(tokens: Sequence[Token]) -> Token | None:
    """Return the operator at the end of a line that joins two comparisons into a chain, or None.

    `wages >=` followed by the line `staff >= 0` is the valid chain `wages >= staff >= 0`, but is probably an error.
    """
    depth, has_comparison, operator = 0, False, None
    for token, following in pairwise(tokens):
        depth += (token.kind in CLOSERS) - (token.kind in CLOSERS.values())
        if depth:
            continue
        if token.kind in KEYWORDS:
            has_comparison, operator = False, None
        elif token.kind in COMPARISONS:
            if operator:
                return operator
            has_comparison = True
        if has_comparison and following.line > token.line and token.kind in (*COMPARISONS, *_ARITHMETIC):
            operator = token
    return None


def parse_number(text: str) -> Fraction | None:
    """Return the exact value of a decimal literal, or None if `text` is not one or exceeds MAX_DIGITS."""
    if len(text) > 2 * MAX_DIGITS or not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?", text):
        return None
    number = Decimal(text)
    if len(number.as_tuple().digits) > MAX_DIGITS or abs(number.adjusted()) > MAX_DIGITS:
        return None
    return Fraction(number)


def format_number(number: Fraction) -> str:
    return f"{Context(prec=2 * MAX_DIGITS).divide(number.numerator, number.denominator):f}"


def format_sum(terms: Iterable[tuple[str, Fraction]], constant: Fraction = Fraction(0)) -> str:
    parts = [
        (weight, f"{format_number(abs(weight))} * " * (abs(weight) != 1) + quote_name(name)) for name, weight in terms
    ]
    if constant or not parts:
        parts.append((constant, format_number(abs(constant))))
    text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for weight, part in parts)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def quote_text(text: str, delimiter: str = '"') -> str:
    return delimiter + text.replace("\\", "\\\\").replace(delimiter, "\\" + delimiter) + delimiter


def quote_name(name: str) -> str:
    """Return `name` as it must be written in a rule."""
    is_identifier = re.fullmatch(r"[^\W\d][\w.]*", name) and name not in KEYWORDS | {"TRUE", "FALSE", "T", "F", "Inf"}
    return name if is_identifier else quote_text(name, "`")
