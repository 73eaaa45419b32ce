"""A precedence-climbing parser from tokens to a syntax tree, with R's operator precedence."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from editrules.rules.errors import RuleError
from editrules.rules.language.tokens import CLOSERS, KEYWORDS, Token, parse_number
from editrules.rules.language.tree import COMPARISONS, Node
from editrules.rules.limits import MAX_DIGITS, MAX_NESTING

_OR, _AND, _NOT, _COMPARE, _SUM, _PRODUCT, _SPECIAL, _SPAN, _SIGN, _POWER = range(1, 11)
_PRECEDENCE = {"or": _OR, "and": _AND, "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, ":": _SPAN, "^": _POWER}
_PRECEDENCE |= dict.fromkeys(("%%", "%/%"), _SPECIAL) | dict.fromkeys((*COMPARISONS, "in", "not"), _COMPARE)
_FIXES = {
    "=": "Write '==' to compare.",
    "=<": "Write '<='.",
    "=>": "Write '>=', or 'if (...) ...' for a condition.",
    "<>": "Write '!='.",
    ",": "Write numbers with a decimal point and no thousands separator, and one rule to a line.",
    "%": "Write a percentage as a fraction, such as 0.05.",
    "$": "Name a column by itself, with no table before it.",
    "~": "Functional dependencies compare records, and rules here look at one record at a time.",
    "within": "Write 'total == a + b within 2'.",
    "else": "Put 'else' on the line where the 'if' ends.",
    **dict.fromkeys("\"'`", "Close the quotes on the same line."),
    **dict.fromkeys("\u201c\u201d\u2018\u2019", "Use straight quotes."),
    **dict.fromkeys(")]}", "Remove it, or add the bracket that opens it."),
}


def parse_tokens(tokens: Sequence[Token]) -> Node:
    """Return the syntax tree of one non-empty statement. Raise RuleError for a syntax error."""
    parser = _Parser(tokens)
    node = parser.parse_expression()
    if parser.lookahead.kind != "end":
        raise parser.build_syntax_error()
    return node


class _Parser:
    def __init__(self, tokens: Sequence[Token]) -> None:
        last = tokens[-1]
        self.tokens = [*tokens, Token("end", "", last.end, last.line, last.column + len(last.text))]
        self.position = 0
        self.depth = 0
        self.closer_of: dict[int, int] = {}
        opened = []
        for position, token in enumerate(tokens):
            if token.kind in CLOSERS:
                opened.append(position)
            elif token.kind in CLOSERS.values() and opened:
                self.closer_of[opened.pop()] = position
        self.unclosed = set(opened)

    @property
    def lookahead(self) -> Token:
        return self.tokens[self.position]

    def take_token(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept_token(self, kind: str) -> bool:
        found = self.lookahead.kind == kind
        self.position += found
        return found

    def parse_expression(self, min_precedence: int = _OR) -> Node:
        outer_depth = self.depth
        self._increase_depth()
        node = self._parse_operand()
        if self.lookahead.text == "$" and self.tokens[self.position + 1].kind in ("name", "quoted"):
            operator, field = self.take_token(), self.take_token()
            node = _build_node(operator, "$", node, word=field.word)
        while (precedence := _PRECEDENCE.get(self.lookahead.kind, 0)) >= min_precedence:
            if precedence == _COMPARE:
                node = self._parse_comparison(node)
            elif precedence in (_OR, _AND, _SUM):
                node = self._parse_series(node, precedence)
            else:
                self._increase_depth()
                operator = self.take_token()
                right = self.parse_expression(_SIGN if precedence == _POWER else precedence + 1)
                node = _build_node(operator, "span" if operator.kind == ":" else operator.kind, node, right)
        self.depth = outer_depth
        return node

    def _increase_depth(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.lookahead.build_error(
                f"The rule is nested more than {MAX_NESTING} deep.", "Split it into simpler rules."
            )

    def _parse_series(self, first: Node, precedence: int) -> Node:
        kind = "sum" if precedence == _SUM else self.lookahead.kind
        parts = [first]
        while _PRECEDENCE.get(self.lookahead.kind) == precedence:
            operator, part = self.take_token(), self.parse_expression(precedence + 1)
            parts.append(_build_node(operator, "negative", part) if operator.kind == "-" else part)
        return first.derive_node(kind, *parts)

    def _parse_comparison(self, first: Node) -> Node:
        if self.lookahead.kind in ("in", "not"):
            self._increase_depth()
            operator = self.take_token()
            if operator.kind == "not" and not self.accept_token("in"):
                raise operator.build_error(
                    f"'{operator.text}' is not valid at this position.", "Write '!=', or 'not in [...]'."
                )
            membership = _build_node(operator, "in", first, self.parse_expression(_SUM))
            return _build_node(operator, "not", membership) if operator.kind == "not" else membership
        operators, sides = [], [first]
        while self.lookahead.kind in COMPARISONS:
            operators.append(self.take_token())
            sides.append(self.parse_expression(_SUM))
        comparisons = [
            _build_node(operator, operator.kind, *pair)
            for operator, pair in zip(operators, pairwise(sides), strict=True)
        ]
        if self.lookahead.kind == "within" and all(operator.kind == "==" for operator in operators):
            self.take_token()
            if self.lookahead.kind != "number":
                raise self.lookahead.build_error("A tolerance must be a number, zero or more.", _FIXES["within"])
            tolerance = self._parse_operand().number
            comparisons = [replace(comparison, number=tolerance) for comparison in comparisons]
        return comparisons[0] if len(comparisons) == 1 else first.derive_node("and", *comparisons)

    def _parse_operand(self) -> Node:
        token = self.lookahead
        if token.kind in CLOSERS:
            return _build_node(token, "list", *self._parse_items()) if token.kind == "[" else self._parse_bracketed()
        if token.kind not in ("number", "text", "name", "quoted", "-", "+", "not", "if"):
            raise self.build_syntax_error()
        self.take_token()
        match token.kind:
            case "number":
                number = parse_number(token.text.removesuffix("L"))
                if number is None:
                    raise token.build_error(f"A number may have at most {MAX_DIGITS} digits.")
                return _build_node(token, "number", number=number)
            case "text":
                return _build_node(token, "text", word=token.word)
            case "-":
                return _build_node(token, "negative", self.parse_expression(_SIGN))
            case "+":
                return self.parse_expression(_SIGN)
            case "not":
                return _build_node(token, "not", self.parse_expression(_NOT))
            case "if":
                return self._parse_conditional(token)
            case "name" if token.text in ("TRUE", "FALSE"):
                return _build_node(token, "truth", number=Fraction(token.text == "TRUE"))
            case "name" if token.text in ("letters", "LETTERS") and self.lookahead.kind == "[":
                return _build_node(token, "letters", self._parse_bracketed(), word=token.text)
            case "name" if token.text == "Inf":
                return _build_node(token, "infinity")
            case "name" if self.lookahead.kind == "(":
                if token.text.lower() in KEYWORDS:
                    raise token.build_error(f"'{token.text}' is not a function.", f"Write '{token.text.lower()}'.")
                items = self._parse_items()
                return (
                    _build_node(token, "list", *items)
                    if token.text == "c"
                    else _build_node(token, "call", *items, word=token.text)
                )
        return _build_node(token, "name", word=token.word)

    def _parse_conditional(self, start: Token) -> Node:
        # In 'if (a) > b then ...' the bracket is only the start of the condition.
        condition = (
            self.parse_expression()
            if self._has_then_keyword() or self.lookahead.kind != "("
            else self._parse_bracketed()
        )
        if not self.accept_token("then") and self.tokens[self.position - 1].kind != ")":
            raise self.lookahead.build_error(
                "The condition has no end.", "Write 'if (condition) rule' or 'if ... then ...'."
            )
        branches = [self.parse_expression()]
        if self.accept_token("else"):
            branches.append(self.parse_expression())
        return _build_node(start, "if", condition, *branches)

    def _has_then_keyword(self) -> bool:
        position = self.position
        while self.tokens[position].kind not in ("then", "if", "else", "end", *CLOSERS.values()):
            position = self.closer_of.get(position, position) + 1
        return self.tokens[position].kind == "then"

    def _open_bracket(self) -> str:
        if self.position in self.unclosed:
            raise self.lookahead.build_error(
                f"This '{self.lookahead.text}' is never closed.", f"Add '{CLOSERS[self.lookahead.kind]}'."
            )
        return CLOSERS[self.take_token().kind]

    def _parse_bracketed(self) -> Node:
        closer = self._open_bracket()
        node = self.parse_expression()
        if not self.accept_token(closer):
            raise self.build_syntax_error()
        return node

    def _parse_items(self) -> list[Node]:
        closer = self._open_bracket()
        items: list[Node] = []
        while not self.accept_token(closer):
            if items and not self.accept_token(","):
                raise self.build_syntax_error()
            if self.lookahead.kind == "name" and self.tokens[self.position + 1].kind == "=":
                keyword, _ = self.take_token(), self.take_token()
                items.append(_build_node(keyword, "argument", self.parse_expression(), word=keyword.text))
            else:
                items.append(self.parse_expression())
        return items

    def build_syntax_error(self) -> RuleError:
        token, previous = self.lookahead, self.tokens[self.position - 1]
        if token.kind == "end":
            return token.build_error(f"The rule ends after '{previous.text[:40]}'.", "Complete it.")
        fix = _FIXES.get(token.text[0] if token.kind == "stray" else token.text)
        if token.kind == "name" and token.text.lower() in KEYWORDS:
            fix = f"Write '{token.text.lower()}'."
        elif token.kind in ("name", "quoted", "(") and previous.kind == "number":
            fix = "Write '*' to multiply, or put a name that starts with a digit in `backticks`."
        elif token.kind in ("name", "number") and previous.kind == "name":
            fix = "Add the missing operator, or put a name with spaces in `backticks`."
        elif token.kind in KEYWORDS and token.text.isalpha():
            fix = fix or "If this is a field's name, put it in `backticks`."
        elif token.kind == "stray":
            fix = fix or "If it is part of a field's name, put that in `backticks`."
        return token.build_error(
            f"{token.text[:40]!r} is not valid at this position.", fix or "Check for a missing or doubled operator."
        )


def _build_node(token: Token, kind: str, *parts: Node, word: str = "", number: Fraction | None = None) -> Node:
    return Node(kind, parts, word, number, token.line, token.column)
