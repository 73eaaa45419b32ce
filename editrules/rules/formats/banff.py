"""Banff edits: `a + b = t; PASS: wages <= 200 * staff; FAIL: profit > 0.6 * revenue;`."""

import re
from collections.abc import Iterable, Iterator

from editrules.rules.language.reader import Heading, Reader
from editrules.rules.language.tokens import KEYWORDS, Token, quote_name, tokenize_text

_PASS_OPERATORS = {"<": "<=", "<=": "<=", ">": ">=", ">=": ">=", "=": "==", "==": "=="}
_FAIL_OPERATORS = {"<": ">=", "<=": ">=", ">": "<=", ">=": "<=", "!=": "==", "<>": "=="}
MODIFIERS = {"pass": _PASS_OPERATORS, "accepte": _PASS_OPERATORS, "fail": _FAIL_OPERATORS, "rejet": _FAIL_OPERATORS}
_OPERATORS = _PASS_OPERATORS.keys() | _FAIL_OPERATORS.keys()
_NON_BANFF_TOKENS = frozenset({"if", "==", ":=", "(", "[", "text"})


def looks_like_banff(text: str) -> bool:
    """Return True if `text` has a modifier, or a single '=' and a ';', and no token that Banff lacks."""
    if ";" not in text and not re.match(r"(?i)\s*(pass|fail)\s*:", text):
        return False
    kinds = set()
    for edit in _split_edits(text):
        modified = _get_modifier(edit) is not None
        kinds |= {token.kind for token in edit[2 * modified :]} | ({"modifier"} if modified else set())
        if kinds & (_NON_BANFF_TOKENS - {"=="} if "modifier" in kinds else _NON_BANFF_TOKENS):
            return False
    return bool(kinds & {"modifier", "="})


def could_be_banff(text: str) -> bool:
    """Return True for plain inequalities that end in ';', which are valid in both languages."""
    return text.rstrip().endswith(";") and not any(token.kind in _NON_BANFF_TOKENS for token in tokenize_text(text))


def read_banff(reader: Reader, text: str) -> None:
    """Add the edits in `text` to `reader`, with Banff's non-negativity rules unless `accept_negative` is set."""
    field_spellings: dict[str, str] = {}
    read_edits(reader, text, field_spellings)
    add_sign_rules(reader, field_spellings.values())


def read_edits(reader: Reader, text: str, field_spellings: dict[str, str], line: int | None = None) -> None:
    """Add the edits in `text`, and each field's first spelling to `field_spellings`. `line` is as in `read_text`."""
    for edit in _split_edits(text):
        operators = _get_modifier(edit)
        body = edit[2:] if operators else edit
        name = None
        if not operators and len(body) > 2 and body[1].kind == ":":
            name, body = body[0].word, body[2:]
            operators = _get_modifier(body)
            body = body[2:] if operators else body
        with reader.collect_errors(name, line):
            comparisons = [token for token in body if token.kind in _OPERATORS]
            if len(comparisons) != 1:
                error_token = comparisons[1] if comparisons else edit[0]
                raise error_token.build_error("A Banff edit has exactly one comparison.", "End each edit with ';'.")
            operator = (operators or _PASS_OPERATORS).get(comparisons[0].kind)
            if operator is None:
                raise comparisons[0].build_error("Banff has no edit that a record passes by being unequal.")
            tokens = [_translate_token(token, operator, field_spellings) for token in body]
            written = " ".join(text[edit[0].start : edit[-1].end].split())
            reader.read_statement(tokens, Heading(name, label=written if operators is _FAIL_OPERATORS else ""), line)


def add_sign_rules(reader: Reader, fields: Iterable[str], description: str = "every field") -> None:
    """Add Banff's non-negativity rule for each of `fields`, unless the option `accept_negative` is set."""
    if reader.options.accept_negative:
        assumed = "Negative values are accepted."
    else:
        assumed = f"As in Banff, {description} must be >= 0; the option 'accept_negative' lifts that."
        for field in fields:
            reader.read_text(f"{quote_name(field)} >= 0", Heading(f"{field}_not_negative", "Banff's default"), line=0)
    reader.notes.append(f"The rules were read as Banff edits, whose strict bounds are not strict. {assumed}")


def _split_edits(text: str) -> Iterator[list[Token]]:
    uncommented = re.sub(r"(?s)/\*.*?(?:\*/|\Z)", _mask_comment, text)
    edit: list[Token] = []
    for token in tokenize_text(uncommented):
        if token.kind not in (";", "newline"):
            edit.append(token)
        elif token.kind == ";" and edit:
            yield edit
            edit = []
    if edit:
        yield edit


def _mask_comment(comment: re.Match[str]) -> str:
    """Replace a comment by spaces to preserve columns. An unclosed comment is kept, and fails to parse."""
    return re.sub(r".", " ", comment[0]) if comment[0].endswith("*/") else comment[0]


def _get_modifier(edit: list[Token]) -> dict[str, str] | None:
    return MODIFIERS.get(edit[0].text.lower()) if len(edit) > 2 and edit[1].kind == ":" else None


def _translate_token(token: Token, operator: str, field_spellings: dict[str, str]) -> Token:
    if token.kind in _OPERATORS:
        return token._replace(kind=operator, text=operator)
    if token.kind in ("name", "quoted") or token.text in KEYWORDS:
        written = quote_name(field_spellings.setdefault(token.word.casefold(), token.word))
        return token._replace(kind="quoted" if written.startswith("`") else "name", text=written)
    return token
