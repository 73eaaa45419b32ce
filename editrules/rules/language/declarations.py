"""The syntax of `applies`, of type declarations and of date literals."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from fractions import Fraction

from editrules.rules.language.parser import parse_tokens
from editrules.rules.language.tokens import Token
from editrules.rules.language.tree import Node
from editrules.tables import dates

_APPLIES_USAGE = "Write 'applies hours, earnings if employed == 1'."


def parse_applies(tokens: Sequence[Token]) -> Node | None:
    """Return `applies a, b if p` as the rule `if (not p) is.na(a) and is.na(b)`, or None for any other statement."""
    if len(tokens) < 2 or tokens[0].text != "applies" or tokens[1].kind not in ("name", "quoted"):
        return None
    keyword = next((index for index, token in enumerate(tokens[:-1]) if token.kind == "if"), None)
    if keyword is None:
        raise tokens[0].build_error("'applies' has no condition.", _APPLIES_USAGE)
    for index, token in enumerate(tokens[1:keyword]):
        if token.kind not in ((",",) if index % 2 else ("name", "quoted")):
            raise token.build_error("'applies' takes field names, separated by commas.", _APPLIES_USAGE)
    fields = [parse_tokens([token]) for token in tokens[1:keyword:2]]
    condition = parse_tokens(tokens[keyword + 1 :])
    for field in fields:
        if field.word in condition.list_names():
            raise field.build_error(f"The routing is circular: whether '{field.word}' applies depends on itself.")
    tests = (replace(field.derive_node("call", field), word="is.na") for field in fields)
    return condition.derive_node("if", condition.derive_node("not", condition), condition.derive_node("and", *tests))


def convert_date_literal(node: Node) -> Node:
    """Return the call `date("2024-06-30")` as a number of days, whose `word` marks it as a date."""
    try:
        days = dates.convert_to_days(date.fromisoformat(node.parts[0].word if node.parts[0].kind == "text" else ""))
    except ValueError:
        raise node.build_error(f"'{node.word}' needs a valid date in quotes.", 'Write date("2024-06-30").') from None
    return Node("number", word="date", number=Fraction(days), line=node.line, column=node.column)


def is_date_literal(node: Node) -> bool:
    return node.kind == "number" and node.word == "date"


def read_date_format(call: Node) -> str:
    """Return the format argument of the `is_date` call, or "" if it has none."""
    if len(call.parts) < 2:
        return ""
    if call.parts[1].kind != "text" or not dates.is_complete_format(call.parts[1].word):
        raise call.parts[1].build_error(
            "A date format needs the day, the month and a four-digit year.", 'Write is_date(x, "%d/%m/%Y").'
        )
    return call.parts[1].word
