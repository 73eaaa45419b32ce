"""The syntax tree of a rule."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction

from editrules.rules.errors import RuleError, build_rule_error

COMPARISONS = ("<=", "<", ">=", ">", "==", "!=")


@dataclass(frozen=True)
class Node:
    """`kind` is name, number, text, truth, call, list, span, in, if, and, or, not, sum, negative, or an operator."""

    kind: str
    parts: tuple[Node, ...] = ()
    word: str = ""  # a name, a text, or the function called
    number: Fraction | None = None  # a number, a Boolean as 0 or 1, a comparison's tolerance, or a group's id
    line: int | None = field(default=None, compare=False)
    column: int | None = field(default=None, compare=False)

    def walk_tree(self) -> Iterator[Node]:
        """Yield this node and its descendants in pre-order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.parts))

    def list_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.word for node in self.walk_tree() if node.kind == "name"))

    def derive_node(self, kind: str, *parts: Node) -> Node:
        """Return a new node with the source location of this one."""
        return Node(kind, parts, line=self.line, column=self.column)

    def is_call_to(self, *functions: str) -> bool:
        return self.kind == "call" and self.word in functions

    def build_error(self, message: str, fix: str | None = None) -> RuleError:
        return build_rule_error(message, fix, line=self.line, column=self.column)
