"""Assembly of statements into a rule set: names, labels, definitions and groups. Every format uses this reader."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import prod
from typing import NamedTuple

from editrules.rules import limits
from editrules.rules.errors import Problem, RuleError, build_rule_error, suggest_name
from editrules.rules.history_columns import resolve_previous_calls
from editrules.rules.language import r_semantics
from editrules.rules.language.aggregates import (
    GROUP_FUNCTIONS,
    AggregateExtractor,
    iterate_uniqueness_rules,
    parse_dependency,
    waive_skipped_members,
)
from editrules.rules.language.declarations import parse_applies
from editrules.rules.language.functions import normalize_call
from editrules.rules.language.logic import Normalizer, compute_span_length
from editrules.rules.language.parser import parse_tokens
from editrules.rules.language.tokens import Token, find_suspect_line_break, quote_name, split_statements, tokenize_text
from editrules.rules.language.tree import COMPARISONS, Node
from editrules.rules.options import RuleOptions
from editrules.rules.routing import find_routes
from editrules.rules.ruleset import Rule, RuleSet

_LIST_CONSTRUCTORS = ("c", "var_group", "as.character", "letters", "LETTERS")  # what '<-' may define


class Heading(NamedTuple):
    """The metadata of a rule."""

    name: str | None = None
    label: str = ""
    soft: bool = False


def parse_soft_flag(text: str) -> bool:
    """Return the value of a `soft` cell or key. An unknown value must not make a rule hard."""
    if text.lower() not in ("true", "yes", "t", "1", "false", "no", "f", "0", "", "na"):
        raise build_rule_error(f"'soft' must be TRUE, FALSE or empty, not '{text[:40]}'.")
    return text.lower() in ("true", "yes", "t", "1")


class Reader:
    """Accumulates the rules and the errors of any number of texts."""

    def __init__(self, options: RuleOptions) -> None:
        self.options = options
        self.normalizer = Normalizer()
        self.file: str | None = None
        self.notes: list[str] = []
        self.by_position: tuple[str, ...] = ()
        self.strata: dict[str, None] = {}  # the stratum columns of rule tables, as an ordered set
        self.stratum_condition = ""  # rule text; the rules being read apply only where it holds
        self.has_edit_groups = False
        self.rules: dict[str, Rule] = {}
        self._problems: list[Problem] = []
        self._definitions: dict[str, Node] = {}
        self._group_ids: dict[object, int] = {}
        self._quoted_names: set[str] = set()
        self._written_names: set[str] = set()
        self._repeats: Counter[str] = Counter()
        self._stopped = False
        self._statement_count = self._term_count = self._condition_count = self._byte_count = 0

    def count_bytes(self, size: int) -> None:
        self._byte_count += size
        self._check_limits()

    def read_text(
        self, text: str, heading: Heading | None = None, line: int | None = None, first_line: int = 1
    ) -> None:
        """Read each statement of `text`.

        Parameters
        ----------
        text
            Rule text.
        heading
            Metadata given outside `text`.
        line
            The line to report for every statement, if `text` was generated from one line of a file. 0 reports none.
        first_line
            The line number at which `text` starts.
        """
        found = False
        for tokens in split_statements(text, first_line):
            found = True
            self.read_statement(tokens, heading, line)
        if heading and not found:
            with self.collect_errors(heading.name, line):
                raise build_rule_error("The rule is empty.")

    def read_statement(self, tokens: Sequence[Token], heading: Heading | None = None, line: int | None = None) -> None:
        if [token.text for token in tokens[:4:3]] == ["`:=`", ","] and tokens[-1].kind == ")":  # as R deparses it
            tokens = [tokens[2], tokens[3]._replace(kind=":="), *tokens[4:-1]]
        self._quoted_names.update(token.word for token in tokens if token.kind == "quoted")
        if _is_definition(tokens):
            with self.collect_errors(None, line):
                body = tokens[2:] if tokens[1].kind == ":=" else tokens[3:]
                self._definitions[tokens[0].word] = self._expand_node(parse_tokens(body), self._definitions)
            return
        heading, body = _split_heading(tokens, heading or Heading())
        self._statement_count += 1
        name = heading.name or self.make_unique_name(f"rule_{self._statement_count}")
        self._written_names.add(name)
        with self.collect_errors(name, line, tokens[0].line):
            if body is not tokens and tokens[0].text.upper() == "FAIL":
                raise tokens[0].build_error(
                    "'FAIL:' belongs to Banff edits, and these rules are not.", "Write 'not (...)'."
                )
            if (
                len(body) > 3
                and body[1].text + body[2].text == "<-"
                and body[1].end == body[2].start < body[3].start - 1
            ):
                raise body[1].build_error("'<-' defines only lists.", "Write ':=' to define, or '< -' to compare.")
            household = self.options.household
            node = parse_dependency(body, household) or parse_applies(body) or parse_tokens(body)
            node = self._expand_node(node, self._definitions)
            if not household and any(part.is_call_to("all") for part in node.walk_tree()):
                node = r_semantics.remove_all_calls(node)
                self.notes.append("all(...) was read as a rule on each record; validate gives one result for the data.")
            if self.stratum_condition:
                condition = parse_tokens(list(tokenize_text(self.stratum_condition)))
                node = node.derive_node("if", self._expand_node(condition, self._definitions), node)
            source_line = tokens[0].line if line is None else line or None
            self._add_instances(node, body, heading._replace(name=name), source_line)
            if operator := find_suspect_line_break(body):
                location = f"Line {operator.line}" if line is None else "A line"
                self.notes.append(
                    f"{location} ends in '{operator.text}', so rule '{name}' continues on the next line and reads "
                    f"{self._format_rule(body, {})[:120]}. If these are two rules, complete the first."
                )

    def _add_instances(self, node: Node, tokens: Sequence[Token], heading: Heading, line: int | None) -> None:
        """Add one rule for each combination of members. As in validate, each use of a group varies independently."""
        groups = list(dict.fromkeys(part for part in node.walk_tree() if part.is_call_to("var_group")))
        if groups:
            _check_group_product(node, groups)
        if len({group.parts for group in groups}) < len(groups):
            self.notes.append(
                f"Rule '{heading.name}' uses one group more than once. As in validate, it was expanded to every "
                "combination of the members."
            )
        for indices in product(*(range(len(group.parts)) for group in groups)):
            members = {group: group.parts[index] for group, index in zip(groups, indices, strict=True)}
            instance = resolve_previous_calls(self._substitute_groups(node, members) if groups else node)
            suffixes = (
                member.word if member.kind == "name" else str(index)
                for member, index in zip(members.values(), indices, strict=True)
            )
            name = ".".join([str(heading.name), *suffixes])
            soft = heading.soft or heading.name in self.options.soft or name in self.options.soft
            normalizer = replace(self.normalizer, soft=soft)
            extractor = AggregateExtractor(normalizer, self.options.household)
            instance = extractor.convert_rule(instance)
            premise = normalizer.convert_node(instance.parts[0]) if instance.kind == "if" else None
            clauses, text = normalizer.convert_rule(instance), self._format_rule(tokens, members)
            rule = Rule(name, text, clauses, instance.list_names(), heading.label, self.file, line, soft, premise)
            self._add_rule(extractor.split_rule(rule))

    @contextmanager
    def collect_errors(self, rule: str | None, line: int | None, first_line: int | None = None) -> Iterator[None]:
        """Record a RuleError and continue, so that all errors are reported together.

        `rule` and `line` locate the error. `first_line` is used if neither `line` nor the error gives a line.
        """
        try:
            yield
        except RuleError as error:
            if not self._stopped:
                problems = error.locate_problems(rule=rule, file=self.file, line=first_line)
                self._problems += [
                    problem if line is None else problem.model_copy(update={"line": line or None})
                    for problem in problems
                ]
                self._stopped = len(self._problems) >= limits.MAX_PROBLEMS or bool(self._find_exceeded_limit())
            if self._stopped:
                raise RuleError(self._problems) from None

    def make_unique_name(self, name: str) -> str:
        """Return `name`, with a numeric suffix as in R if a rule already has it."""
        numbered = name
        while numbered in self._written_names:
            self._repeats[name] += 1
            numbered = f"{name}.{self._repeats[name]}"
        return numbered

    def build_ruleset(self) -> RuleSet:
        """Return the rules, or raise RuleError with all recorded errors."""
        for field in map(quote_name, self.options.whole):
            self.read_text(f"is_whole({field})", Heading(f"whole_{field.strip('`')}"), line=0)
        for rule in list(iterate_uniqueness_rules(list(self.rules.values()))):
            self._add_rule(replace(rule, name=self.make_unique_name(rule.name)))
        known = self._written_names | set(self.rules)
        for name in self.options.soft:
            if name not in known:
                message = f"The option 'soft' names '{name}', but no rule has that name."
                self._problems.append(Problem(message=message, fix=suggest_name(name, known)))
        if self.options.edit_groups and self.rules and not self.has_edit_groups:
            self._problems.append(Problem(message="The option 'edit_groups' is set, but the rules have no groups."))
        if self._problems:
            raise RuleError(self._problems)
        if self.strata:
            self.notes.append(f"Each row of the rule table applies to its stratum of: {', '.join(self.strata)}.")
        rules = r_semantics.resolve_alias_comparisons(list(self.rules.values()), self._quoted_names)
        ruleset = RuleSet(tuple(rules), tuple(dict.fromkeys(self.notes)), self.by_position, strata=tuple(self.strata))
        routes = find_routes(ruleset.hard)  # raises if the routing is circular
        ruleset = replace(ruleset, rules=tuple(waive_skipped_members(rule, routes) for rule in ruleset.rules))
        if len(ruleset.fields) > limits.MAX_FIELDS:
            raise build_rule_error(f"The rules name more than the limit of {limits.MAX_FIELDS:,} fields.")
        return ruleset

    def _find_exceeded_limit(self) -> str | None:
        counts = (
            (self._byte_count, limits.MAX_BYTES, "bytes"),
            (len(self.rules), limits.MAX_RULES, "rules"),
            (self._term_count, limits.MAX_TERMS, "terms"),
            (self._condition_count, limits.MAX_CONDITIONS, "conditions"),
        )
        return next((f"{limit:,} {quantity}" for count, limit, quantity in counts if count > limit), None)

    def _check_limits(self) -> None:
        if limit := self._find_exceeded_limit():
            raise build_rule_error(f"The rules exceed the limit of {limit}.")

    def _add_rule(self, rule: Rule) -> None:
        if rule.name in self.rules:
            raise build_rule_error(f"The rule at {self.rules[rule.name].origin} has this name too.", "Rename one.")
        self.rules[rule.name] = rule
        self._condition_count += sum(1 for _ in rule.iterate_conditions())
        self._check_limits()

    def _count_term(self, node: Node, depth: int) -> None:
        self._term_count += 1
        if self._term_count > limits.MAX_TERMS:
            self._check_limits()
        if depth > 2 * limits.MAX_NESTING:
            raise node.build_error(f"With its definitions, the rule is nested more than {limits.MAX_NESTING} deep.")

    def _expand_node(
        self, node: Node, definitions: Mapping[str, Node], depth: int = 0, use: Node | None = None
    ) -> Node:
        """Expand definitions and shorthand. `use` is the name whose definition is being expanded."""
        self._count_term(node, depth)
        if node.kind == "name" and node.word in definitions:
            definition = definitions[node.word]
            if definition.is_call_to("var_group"):  # `_format_rule` finds the group by the location of its name
                definition = replace(definition, line=node.line, column=node.column)
            return self._expand_node(definition, {}, depth, node)
        if node.kind == "argument" and node.word == "by":  # the group column, which is no field of the rule
            return node
        if node.kind == "call" and node.word not in GROUP_FUNCTIONS:
            node = normalize_call(node)
            if node.is_call_to("as.character"):
                return self._expand_node(node.parts[0], definitions, depth + 1, use)
        if node.kind in ("<", "<=", ">", ">=") and any(part.is_call_to("as.character") for part in node.parts):
            raise node.build_error("R orders as.character(...) alphabetically, which is not supported.", "Remove it.")
        if not node.parts:
            return node
        parts = tuple(self._expand_node(part, definitions, depth + 1, use) for part in node.parts)
        if node.is_call_to("var_group"):
            return self._build_group(node, parts, use)
        if node.kind == "list":
            parts = self._resolve_codes(node, parts)
        elif node.kind in ("==", "!=") and any(map(r_semantics.is_boolean_expression, parts)):
            parts = tuple(map(r_semantics.resolve_boolean_alias, parts))
        return self._count_span(replace(node, parts=parts))

    def _build_group(self, node: Node, parts: Sequence[Node], use: Node | None) -> Node:
        """Return a flat group whose `number` identifies its use in the text. Copies that shorthand makes share it."""
        members = tuple(member for part in parts for member in (part.parts if part.is_call_to("var_group") else [part]))
        if any(inner.is_call_to("var_group") for member in members for inner in member.walk_tree()):
            raise node.build_error("A member of a group cannot be an expression of another group.")
        key = (use and (use.line, use.column), node.number, node.line, node.column)
        return replace(node, parts=members, number=Fraction(self._group_ids.setdefault(key, len(self._group_ids))))

    def _resolve_codes(self, node: Node, parts: Sequence[Node]) -> tuple[Node, ...]:
        codes = tuple(
            r_semantics.resolve_boolean_alias(part) for part in parts if not r_semantics.is_missing_literal(part)
        )
        if not codes:
            raise node.build_error("NA is not a code, and this list has no other.", "Write 'is.na(x)'.")
        if len(codes) < len(parts):
            self.notes.append(
                "NA in a code list was skipped: as in validate, a missing value is undecided. A code that is not "
                "listed is outside the list here, where validate leaves it undecided too."
            )
        return codes

    def _count_span(self, node: Node) -> Node:
        if node.kind == "span":
            self._term_count += compute_span_length(node)
            self._check_limits()
        return node

    def _substitute_groups(self, node: Node, group_members: Mapping[Node, Node]) -> Node:
        self._count_term(node, 0)
        if node.is_call_to("var_group"):
            return group_members[node]
        return self._count_span(
            replace(node, parts=tuple(self._substitute_groups(part, group_members) for part in node.parts))
        )

    def _format_rule(self, tokens: Sequence[Token], group_members: Mapping[Node, Node]) -> str:
        """Return the rule as written, on one line, with each group replaced by its member."""
        pieces, end, is_comparison = [], tokens[0].start, False
        members_by_location = {(group.line, group.column): member for group, member in group_members.items()}
        for token in tokens:
            member = members_by_location.get((token.line, token.column))
            if member and not self._definitions.get(token.word, member).is_call_to("var_group"):
                member = None
            written = quote_name(member.word) if member and member.kind == "name" else token.text
            pieces += [" " * (token.start > end or token.kind in COMPARISONS or is_comparison), written]
            end, is_comparison = token.end, token.kind in COMPARISONS
        return f"if ({self.stratum_condition}) " * bool(self.stratum_condition) + "".join(pieces)


def _check_group_product(node: Node, groups: Sequence[Node]) -> None:
    """Raise RuleError before any expansion if the instances of the rule `node` would exceed a limit."""
    instance_count = prod(len(group.parts) for group in groups)
    term_count, pending = 0, [node]
    while pending:
        term_count += 1
        if not (part := pending.pop()).is_call_to("var_group"):
            pending += part.parts
    for count, limit, quantity in (1, limits.MAX_RULES, "rules"), (term_count, limits.MAX_TERMS, "terms"):
        if instance_count * count > limit:
            raise build_rule_error(f"With its groups expanded, this exceeds the limit of {limit:,} {quantity}.")


def _is_definition(tokens: Sequence[Token]) -> bool:
    if len(tokens) < 3 or tokens[0].kind not in ("name", "quoted"):
        return False
    value = [token.text for token in tokens[3:5]]
    is_list = value[1:] == [":"] or (value[1:] in (["("], ["["]) and value[0] in _LIST_CONSTRUCTORS)
    return tokens[1].kind == ":=" or (tokens[1].text + tokens[2].text == "<-" and is_list)


def _split_heading(tokens: Sequence[Token], default: Heading) -> tuple[Heading, Sequence[Token]]:
    """Split off the prefix `soft name "label":`, each part of which is optional."""
    colon = next((position for position, token in enumerate(tokens[:4]) if token.kind == ":"), 0)
    words = list(tokens[:colon])
    name, label, soft = default
    if words and words[0].text == "soft":
        soft = bool(words.pop(0))
    if words and words[0].kind in ("name", "quoted", "number"):
        name = words.pop(0).word
    if words and words[0].kind == "text":
        label = words.pop(0).word
    if not colon or words or colon + 1 == len(tokens):
        return default, tokens
    return Heading(name, label, soft), tokens[colon + 1 :]
