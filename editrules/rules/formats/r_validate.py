"""Rule text and R validate's files: blocks of YAML or of plain rules, separated by lines of `---`."""

import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import yaml

from editrules.rules.errors import RuleError, build_rule_error, suggest_name
from editrules.rules.language.logic import Normalizer
from editrules.rules.language.reader import Heading, Reader, parse_soft_flag
from editrules.rules.language.tokens import parse_number
from editrules.rules.limits import MAX_NESTING

DIVIDER = re.compile(r"^(?:---|\.\.\.)[ \t]*$", re.MULTILINE)
YAML_BLOCK = re.compile(r"^[ \t]*(?:rules|options|include)[ \t]*:(?:[ \t]*[\[{]|[^<>=\n]*$)", re.MULTILINE)
_NEGATION = re.compile(r"^([ \t-]*expr[ \t]*:[ \t]+)(!.*)$", re.MULTILINE)
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # builds no objects, and leaves every value as text
_SECTIONS = ("options", "include", "rules")
_FLOAT_GUARD = Fraction(1, 10**8)  # validate's default tolerance, which exact arithmetic does not need
_SOFT_SEVERITIES = ("soft", "warning", "warn", "info", "note")


def read_blocks(reader: Reader, text: str, include: Callable[[str], None]) -> None:
    """Add the rules in `text` to `reader`. `include` is called with the name of each included file."""
    outer_normalizer, lines_before = reader.normalizer, 0
    for block in DIVIDER.split(text):
        with reader.collect_errors(None, None):
            if YAML_BLOCK.search(block):
                _Document(reader, block, lines_before).read_sections(include)
            else:
                reader.read_text(block, first_line=lines_before + 1)
        lines_before += block.count("\n")
    reader.normalizer = outer_normalizer


def _quote_negation(negation: re.Match[str]) -> str:
    """Quote an expression that starts with '!', which YAML would read as a tag."""
    return negation[1] + "'" + negation[2].replace("'", "''") + "'"


def parse_yaml(text: str, lines_before: int) -> yaml.Node:
    """Return the nodes of a block that follows `lines_before` lines of its file."""
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):  # composing recurses, so the depth is checked first
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise build_rule_error(f"The YAML is nested more than {MAX_NESTING} deep.")
        root = yaml.compose(text, _LOADER)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise build_rule_error(
            f"This is not valid YAML: {getattr(error, 'problem', 'it has a control character')}.",
            "Check the indentation, and put quotes around an expression that starts with '!' or holds ': '.",
            line=mark and lines_before + mark.line + 1,
            column=mark and mark.column + 1,
        ) from None
    return root or yaml.MappingNode("", [])


class _Document:
    def __init__(self, reader: Reader, text: str, lines_before: int) -> None:
        self.reader = reader
        self.text = _NEGATION.sub(_quote_negation, text)
        self.lines_before = lines_before
        self._visited_nodes: set[yaml.Node] = set()

    def read_sections(self, include: Callable[[str], None]) -> None:
        root = parse_yaml(self.text, self.lines_before)
        sections = self._read_mapping(root)
        for key in sections.keys() - set(_SECTIONS):
            fix = suggest_name(key, _SECTIONS) or "Put '---' between YAML and plain rules."
            raise self._build_error(sections[key], f"'{key[:40]}' is not a section of a rule file.", fix)
        if "options" in sections:
            self.reader.normalizer = self._read_options(self._read_mapping(sections["options"]))
        for node in self._read_sequence(sections.get("include")):
            with self.reader.collect_errors(None, self._get_line(node)):
                include(self._read_scalar(node))
        for node in self._read_sequence(sections.get("rules")):
            with self.reader.collect_errors(None, None):
                self._read_rule(node)

    def _read_options(self, options: dict[str, yaml.Node]) -> Normalizer:
        normalizer = self.reader.normalizer
        if "lin.eq.eps" in options and not self.reader.options.tolerance:
            normalizer = replace(normalizer, equality_slack=self._read_tolerance(options["lin.eq.eps"]) or None)
        if "lin.ineq.eps" in options:
            normalizer = replace(normalizer, inequality_slack=self._read_tolerance(options["lin.ineq.eps"]))
        if "na.value" in options and self._read_scalar(options["na.value"]).lower() not in (".na", "na"):
            self.reader.notes.append("The option na.value is not used: a rule on a missing value is undecided.")
        return normalizer

    def _read_tolerance(self, node: yaml.Node) -> Fraction:
        tolerance = parse_number(self._read_scalar(node))
        if tolerance is None or tolerance < 0:
            raise self._build_error(node, "A tolerance must be a number, zero or more.")
        return tolerance if tolerance > _FLOAT_GUARD else Fraction(0)

    def _read_rule(self, node: yaml.Node) -> None:
        entry = {"expr": node} if isinstance(node, yaml.ScalarNode) else self._read_mapping(node)
        if "expr" not in entry:
            raise self._build_error(node, "This rule has no 'expr'.")
        attributes = (self._read_mapping(entry["meta"]) if "meta" in entry else {}) | entry
        name, label, description, severity, soft = (
            self._read_scalar(attributes[key]) if isinstance(attributes.get(key), yaml.ScalarNode) else ""
            for key in ("name", "label", "description", "severity", "soft")
        )
        if by_severity := severity.lower() in _SOFT_SEVERITIES:
            self.reader.notes.append(f"Rules of severity '{severity}' are soft: they flag records, and change none.")
        elif severity and severity.lower() != "error":
            self.reader.notes.append(f"Rules of severity '{severity[:40]}' are hard: records are changed to pass them.")
        try:
            is_soft = parse_soft_flag(soft) or by_severity
        except RuleError as error:
            raise RuleError(error.locate_problems(line=self._get_line(node))) from None
        heading = Heading(self.reader.make_unique_name(name) if name else None, label or description, is_soft)
        expression = entry["expr"]
        start, end = expression.start_mark, expression.end_mark
        if self.text.startswith("!", start.index):
            raise self._build_error(expression, "YAML would drop this '!'.", "Put the expression in quotes.")
        indent = start.column + (getattr(expression, "style", None) in ("'", '"')) if start.line == end.line else 0
        self.reader.read_text(" " * indent + self._read_scalar(expression), heading, self._get_line(expression))

    def _count_alias(self, node: yaml.Node) -> None:
        """Count the text of `node` towards the size limit again each time that a YAML alias repeats it."""
        if node in self._visited_nodes:
            self.reader.count_bytes(node.end_mark.index - node.start_mark.index)
        self._visited_nodes.add(node)

    def _read_mapping(self, node: yaml.Node) -> dict[str, yaml.Node]:
        self._count_alias(node)
        if not isinstance(node, yaml.MappingNode):
            if node.value:
                raise self._build_error(node, "Expected a mapping of 'key: value' lines.")
            return {}
        entries: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if (name := self._read_scalar(key)) in entries:
                raise self._build_error(key, f"'{name[:40]}' is given twice.", "Start each rule with '-'.")
            entries[name] = value
        return entries

    def _read_sequence(self, node: yaml.Node | None) -> list[yaml.Node]:
        if node is None or not node.value:
            return []
        return list(node.value) if isinstance(node, yaml.SequenceNode) else [node]

    def _read_scalar(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._build_error(node, "Expected a scalar value.", "Put it in quotes.")
        self._count_alias(node)
        return str(node.value).strip()

    def _get_line(self, node: yaml.Node) -> int:
        return self.lines_before + int(node.start_mark.line) + 1

    def _build_error(self, node: yaml.Node, message: str, fix: str | None = None) -> RuleError:
        return build_rule_error(message, fix, line=self._get_line(node), column=node.start_mark.column + 1)
