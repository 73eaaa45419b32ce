"""Correction rules as R's dcmodify has them: assignments, `if` and `else`, as plain text or as its YAML."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from editrules.rules.errors import build_rule_error
from editrules.rules.formats.r_validate import DIVIDER, YAML_BLOCK, parse_yaml
from editrules.rules.language.parser import parse_tokens
from editrules.rules.language.tokens import CLOSERS, Token, split_statements
from editrules.rules.language.tree import Node
from editrules.rules.limits import MAX_NESTING

_FIX = "Write, for example, 'if (costs < 0) costs <- -costs'."
_OPERAND_ENDS = ("name", "quoted", "number", "text", *CLOSERS.values())


class Assignment(NamedTuple):
    target: Node  # a name
    value: Node


class Conditional(NamedTuple):
    condition: Node
    if_true: tuple[Statement, ...]
    if_false: tuple[Statement, ...]


type Statement = Assignment | Conditional


class CorrectionRule(NamedTuple):
    name: str
    statements: tuple[Statement, ...]


def _find_closer(tokens: list[Token], start: int) -> int:
    depth = 0
    for index in range(start, len(tokens)):
        depth += (tokens[index].kind in CLOSERS) - (tokens[index].kind in CLOSERS.values())
        if not depth:
            return index
    raise tokens[start].build_error(f"This '{tokens[start].text}' is never closed.")


def _find_value_end(tokens: list[Token], start: int) -> int:
    """Return the index after the expression at `start`. In a block, a line ends it if it is complete."""
    index = start
    while index < len(tokens) and tokens[index].kind not in (";", "else", "}"):
        previous = tokens[index - 1]
        if index > start and tokens[index].line > previous.line and previous.kind in _OPERAND_ENDS:
            break
        index = (_find_closer(tokens, index) if tokens[index].kind in CLOSERS else index) + 1
    return index


def _parse_statement(tokens: list[Token], start: int, depth: int) -> tuple[tuple[Statement, ...], int]:
    """Return the statement or block at `start`, and the index after it."""
    if start == len(tokens):
        raise tokens[-1].build_error("The correction rule ends before its assignment.", _FIX)
    first, kinds = tokens[start], [token.kind for token in tokens[start : start + 3]]
    if depth > MAX_NESTING:
        raise first.build_error(f"The correction rule is nested more than {MAX_NESTING} deep.")
    if first.kind == "{":
        end, index, statements = _find_closer(tokens, start), start + 1, list[Statement]()
        while index < end:
            block, index = ((), index + 1) if tokens[index].kind == ";" else _parse_statement(tokens, index, depth + 1)
            statements += block
        return tuple(statements), end + 1
    if kinds[:2] == ["if", "("]:
        end = _find_closer(tokens, start + 1)
        condition = parse_tokens(tokens[start + 1 : end + 1])
        if_true, index = _parse_statement(tokens, end + 1, depth + 1)
        has_else = index < len(tokens) and tokens[index].kind == "else"
        if_false, index = _parse_statement(tokens, index + 1, depth + 1) if has_else else ((), index)
        return (Conditional(condition, if_true, if_false),), index
    is_arrow = kinds[1:] == ["<", "-"] and tokens[start + 1].end == tokens[start + 2].start
    if first.kind not in ("name", "quoted") or not (is_arrow or kinds[1:2] == ["="]):
        raise first.build_error("A correction rule must assign a value to a column.", _FIX)
    value_start = start + 2 + is_arrow
    if (end := _find_value_end(tokens, value_start)) == value_start:
        raise first.build_error("The assignment has no value.", _FIX)
    return (Assignment(parse_tokens([first]), parse_tokens(tokens[value_start:end])),), end


def _parse_text(text: str, first_line: int) -> Iterator[tuple[Statement, ...]]:
    token_lists: list[list[Token]] = []
    for tokens in split_statements(text, first_line):
        if tokens[0].kind == "else" and token_lists:
            token_lists[-1] += tokens
        else:
            token_lists.append(tokens)
    for tokens in token_lists:
        statements, end = _parse_statement(tokens, 0, 0)
        if end < len(tokens):
            raise tokens[end].build_error(f"{tokens[end].text[:40]!r} is not valid at this position.", _FIX)
        yield statements


def _read_yaml(text: str, lines_before: int) -> Iterator[tuple[str, tuple[Statement, ...]]]:
    def read_mapping(node: yaml.Node) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise build_rule_error("Expected keys and values.", line=lines_before + node.start_mark.line + 1)
        return {str(key.value): value for key, value in node.value}

    sections = read_mapping(parse_yaml(text, lines_before))
    for key, node in sections.items():
        if node.value and (key != "rules" or not isinstance(node, yaml.SequenceNode)):
            message = f"The section '{key[:40]}' is not supported. A file of correction rules has one list, 'rules'."
            raise build_rule_error(message, line=lines_before + node.start_mark.line + 1)
    for node in sections["rules"].value if "rules" in sections else ():
        entry, line = read_mapping(node), lines_before + node.start_mark.line + 1
        expression, name = (entry.get(key) for key in ("expr", "name"))
        if not isinstance(expression, yaml.ScalarNode):
            raise build_rule_error("The correction rule has no 'expr'.", line=line)
        statements = tuple(statement for block in _parse_text(expression.value, line) for statement in block)
        yield name.value if isinstance(name, yaml.ScalarNode) else "", statements


def read_correction_rules(text: str) -> list[CorrectionRule]:
    """Return the rules in `text`. One without a name is called M1, M2, ... by its position, as in dcmodify."""
    entries, lines_before = list[tuple[str, tuple[Statement, ...]]](), 0
    for block in DIVIDER.split(text.replace("\r\n", "\n")):
        if YAML_BLOCK.search(block):
            entries += _read_yaml(block, lines_before)
        else:
            entries += (("", statements) for statements in _parse_text(block, lines_before + 1))
        lines_before += block.count("\n")
    return [CorrectionRule(name or f"M{number}", statements) for number, (name, statements) in enumerate(entries, 1)]
