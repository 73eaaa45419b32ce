"""R constructs whose meaning depends on their context: all(), T and F, and NA in a code list."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from editrules.rules.language.tree import COMPARISONS, Node
from editrules.rules.ruleset import Clauses, Condition, Equals, OneOf, Rule, get_condition_fields

BOOLEAN_ALIASES = {"T": True, "F": False}
_MISSING_LITERALS = ("NA", "NA_character_", "NA_integer_", "NA_real_")
_BOOLEAN_KINDS = (*COMPARISONS, "and", "or", "not", "in", "if")
_ALIAS_COMPARISON = re.compile(r"[=!]= ([TF])(?![\w.])|(?<![\w.])([TF]) [=!]=")


def remove_all_calls(node: Node) -> Node:
    """Return `node` without the calls to all() that must hold, which they do if every record passes.

    Under a negation, in a disjunction or in an if-rule, all() has no record-level equivalent, and RuleError is raised.
    """
    if node.is_call_to("all") and len(node.parts) == 1:
        return remove_all_calls(node.parts[0])
    if node.kind == "and" or node.is_call_to("all"):
        return node.derive_node("and", *map(remove_all_calls, node.parts))
    for part in node.walk_tree():
        if part.is_call_to("all"):
            raise part.build_error(
                "all() aggregates over all records, so it may only enclose a whole rule or an operand of '&'.",
                "Remove all() if the condition applies to each record, or remove the rule.",
            )
    return node


def resolve_boolean_alias(node: Node) -> Node:
    """Return TRUE or FALSE for the names T and F, and any other node unchanged. Use where no field is allowed."""
    if node.kind == "name" and node.word in BOOLEAN_ALIASES:
        return replace(node, kind="truth", word="", number=Fraction(BOOLEAN_ALIASES[node.word]))
    return node


def is_boolean_expression(node: Node) -> bool:
    return node.kind in _BOOLEAN_KINDS or node.is_call_to("is.na", "is_unique")


def is_missing_literal(node: Node) -> bool:
    return node.kind == "name" and node.word in _MISSING_LITERALS


def resolve_alias_comparisons(rules: Sequence[Rule], quoted_names: Collection[str]) -> list[Rule]:
    """Read `x == T` as `x == TRUE`, and likewise F, unless `rules` quote that name or use it in any other way."""
    aliases = BOOLEAN_ALIASES.keys() - quoted_names
    affected = [rule for rule in rules if aliases.intersection(rule.fields)]
    compared: set[str] = set()
    for condition in (condition for rule in affected for condition in rule.iterate_conditions()):
        if _match_alias_comparison(condition, aliases):
            compared.update(get_condition_fields(condition))
        else:
            aliases.difference_update(get_condition_fields(condition))
    aliases &= compared

    def convert_clauses(clauses: Clauses) -> Clauses:
        return tuple(tuple(_match_alias_comparison(part, aliases) or part for part in clause) for clause in clauses)

    def convert_rule(rule: Rule) -> Rule:
        fields = tuple(name for name in rule.fields if name not in aliases)
        premise = rule.premise and convert_clauses(rule.premise)
        return replace(rule, clauses=convert_clauses(rule.clauses), premise=premise, fields=fields)

    return [convert_rule(rule) if aliases.intersection(rule.fields) else rule for rule in rules]


def iterate_resolved_aliases(rule: Rule) -> Iterator[str]:
    """Yield the names T and F that `rule` compares with and that were read as Booleans."""
    for match in _ALIAS_COMPARISON.finditer(re.sub(r"""(["'`]).*?\1""", "_", rule.text)):
        if (name := match[1] or match[2]) not in rule.fields:
            yield name


def _match_alias_comparison(condition: Condition, aliases: Collection[str]) -> OneOf | None:
    if not isinstance(condition, Equals) or condition.value or len(condition.terms) != 2:
        return None
    (field, weight), (alias, alias_weight) = sorted(condition.terms, key=lambda term: term[0] in BOOLEAN_ALIASES)
    if alias not in aliases or field in BOOLEAN_ALIASES or weight != -alias_weight:
        return None
    return OneOf(field, (BOOLEAN_ALIASES[alias],), condition.negated)
