"""Functions over the members of a group. Each call is replaced by a name, which an `Aggregate` defines."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

from editrules.rules.errors import build_rule_error
from editrules.rules.language import algebra, r_semantics
from editrules.rules.language.logic import Normalizer
from editrules.rules.language.tokens import Token, format_number, quote_name, quote_text
from editrules.rules.language.tree import Node
from editrules.rules.ruleset import (
    Aggregate,
    Between,
    Bound,
    Clauses,
    Equals,
    Formula,
    GroupClauses,
    HasType,
    IsInteger,
    IsPresent,
    Rule,
    get_condition_fields,
)
from editrules.tables.table import normalize_name

_BY_FUNCTIONS = {"sum_by": "total", "mean_by": "mean", "max_by": "max", "min_by": "min"}
_BY_FUNCTIONS |= {"exists_one": "one", "exists_any": "any"}
_DO_BY_FUNCTIONS = {"sum": "total", "mean": "mean", "max": "max", "min": "min", "length": "size"}
_DO_BY_FUNCTIONS |= {"any": "any", "all": "all"}
_USAGE = {
    "member": "member(condition)",
    "count": "count(condition), or count() for all members",
    "total": "total(amount), or total(amount, condition)",
    "same": "same(field, ...)",
    "any": "any(condition)",
    "all": "all(condition)",
    "do_by": f"do_by(x, by = group, fun = f), where f is one of {', '.join(_DO_BY_FUNCTIONS)}",
} | {name: f"{name}(x, by = group)" for name in _BY_FUNCTIONS}
GROUP_FUNCTIONS = _USAGE.keys() - {"all"}  # without the option `household`, all() has a meaning of its own
_SET_HOUSEHOLD = "Set the option 'household' (--household) to the column that identifies the group."
_TRUE = Node("truth", number=Fraction(1))


def _build_number(value: Fraction | int) -> Node:
    return Node("number", number=Fraction(value))


def _format_node(node: Node, enclose: bool = True) -> str:
    """Return a text that differs for nodes that differ."""
    parts = [_format_node(part) for part in node.parts]
    match node.kind:
        case "name":
            return quote_name(node.word)
        case "text":
            return quote_text(node.word)
        case "number":
            return format_number(node.number or Fraction(0))
        case "truth":
            return str(bool(node.number)).upper()
    tolerance = "" if node.number is None else f" within {format_number(node.number)}"
    if len(parts) > 1 and node.kind not in ("call", "list", "if"):
        text = f" {node.kind.replace('sum', '+')} ".join(parts) + tolerance
        return f"({text})" if enclose else text
    return f"{node.word or node.kind}({', '.join(parts)})"


def _remove_enclosing_all(node: Node) -> Node:
    """Return `node` without the calls to all() that must hold. A rule holds for all members anyway."""
    if node.kind == "and" or node.is_call_to("all"):
        parts = [_remove_enclosing_all(part) for part in node.parts]
        return parts[0] if len(parts) == 1 else node.derive_node("and", *parts)
    return node


def parse_dependency(tokens: Sequence[Token], household: str | None) -> Node | None:
    """Return same(a, b) for validate's functional dependency `household ~ a + b`, or None for any other statement."""
    is_dependency = len(tokens) % 2 and len(tokens) > 2 and tokens[1].text == "~"
    if not is_dependency or household is None or normalize_name(tokens[0].word) != normalize_name(household):
        return None
    if any(token.kind != "+" for token in tokens[3::2]):
        return None
    names = tuple(Node("name", word=token.word, line=token.line, column=token.column) for token in tokens[2::2])
    return Node("call", names, "same", line=tokens[0].line, column=tokens[0].column)


class AggregateExtractor:
    """Converts the group functions of one rule. `household` is the option of that name."""

    def __init__(self, normalizer: Normalizer, household: str | None) -> None:
        self._normalizer, self._household = normalizer, household
        self.aggregates: dict[str, Aggregate] = {}  # each follows those that it reads
        self._fields: dict[str, None] = {}
        self._guards: dict[str, tuple[str, ...]] = {}  # for an aggregate, the counts of the members that it reads

    def convert_rule(self, node: Node) -> Node:
        """Return the rule `node` with a name in place of each aggregate."""
        if not any(part.kind == "$" or part.is_call_to(*_USAGE) for part in node.walk_tree()):
            return node
        return self._convert_node(_remove_enclosing_all(node) if self._household else node)

    def split_rule(self, rule: Rule) -> Rule:
        """Move the clauses of `rule` that read an aggregate to `Rule.group`.

        A clause that reads a member's field holds unless the group has exactly one such member.
        """
        if self._household and not rule.soft and any(isinstance(test, Formula) for test in rule.iterate_conditions()):
            raise build_rule_error(
                "With the option 'household', a product of fields cannot be a hard rule.", "Mark the rule soft."
            )
        if not self.aggregates:
            return rule
        record_clauses, group_clauses = [], []
        for clause in rule.clauses:
            names = [name for condition in clause for name in get_condition_fields(condition)]
            guards = dict.fromkeys(guard for name in names for guard in self._guards.get(name, ()))
            if self.aggregates.keys().isdisjoint(names):
                record_clauses.append(clause)
            elif isinstance(declaration := clause[0], HasType):  # a comparison with a date declares the field's type
                if field := self.aggregates[declaration.field].field:
                    record_clauses.append((replace(declaration, field=field),))
            else:
                absences = [test.field for test in clause if isinstance(test, IsPresent) and test.negated]
                if not rule.soft and any(names.count(name) == 1 for name in absences):
                    raise build_rule_error(
                        "Whether a field applies can depend only on its own record, not on other members.",
                        "Route it by a group-level field, such as one that 'n == count(...)' defines.",
                    )
                exemptions = (Equals(((guard, Fraction(1)),), Fraction(1), None, Fraction(0), True) for guard in guards)
                group_clauses.append((*exemptions, *clause))
        fields = tuple(dict.fromkeys([*(name for name in rule.fields if name not in self.aggregates), *self._fields]))
        group = GroupClauses(tuple(group_clauses), tuple(self.aggregates.values()))
        return replace(rule, clauses=tuple(record_clauses), fields=fields, premise=None, group=group)

    def _convert_node(self, node: Node) -> Node:
        if node.kind == "$":
            return self._convert_member_field(node)
        if node.is_call_to("member"):
            raise node.build_error("member(...) is a record, not a value.", "Write head$age for one of its fields.")
        if node.is_call_to(*_USAGE):
            self._require_household(node, f"'{node.word}'")
            return self._convert_call(node)
        converted = replace(node, parts=tuple(map(self._convert_node, node.parts))) if node.parts else node
        is_type_test = converted.kind == "call" and converted.word.startswith("is.")
        if is_type_test and any(part.word in self.aggregates for part in converted.parts):
            raise node.build_error(f"'{node.word}' applies to a field of the record itself.")
        return converted

    def _require_household(self, node: Node, subject: str) -> None:
        if self._household is None:
            raise node.build_error(f"{subject} compares records with each other, within a group.", _SET_HOUSEHOLD)

    def _convert_member_field(self, node: Node) -> Node:
        (member,) = node.parts
        if not member.is_call_to("member"):
            raise node.build_error(
                "'$' is not valid at this position.",
                "Name a column by itself, with no table before it. For a member of the group, first define "
                'head := member(relation == "head").',
            )
        self._require_household(node, "'$'")
        if len(member.parts) != 1 or member.parts[0].kind == "argument":
            raise self._build_usage_error(member)
        condition = self._convert_node(member.parts[0])
        count = self._define_aggregate(node, "count", None, condition)
        value = self._define_aggregate(node, "member", node.word, condition)
        self._guards[value.word] = (*self._guards[value.word], count.word)
        return value

    def _build_usage_error(self, node: Node) -> Exception:
        return node.build_error(f"'{node.word}' cannot take these arguments.", f"Write {_USAGE[node.word]}.")

    def _bind_arguments(self, node: Node) -> tuple[str, list[Node]]:
        """Return the operation of the call `node` and its operands, after validating the argument `by`."""
        operands = [part for part in node.parts if part.kind != "argument"]
        named = {part.word: part.parts[0] for part in node.parts if part.kind == "argument"}
        named.pop("na.rm", None)  # missing values are imputed, and leave a check undecided
        operation = node.word
        if node.word in _BY_FUNCTIONS or node.word == "do_by":
            operands[:0] = [named.pop(keyword) for keyword in ("x", "rule") if keyword in named]
            by = named.pop("by", None) or (operands.pop(1) if len(operands) > 1 else None)
            while by and (by.kind == "list" or by.is_call_to("list")) and len(by.parts) == 1:
                by = by.parts[0]
            if not by or by.kind != "name" or normalize_name(by.word) != normalize_name(self._household or ""):
                raise node.build_error(
                    f"'{node.word}' must group by '{self._household}', the column in the option 'household'.",
                    f"Write by = {quote_name(self._household or '')}. A batch has one level of groups.",
                )
            if node.word == "do_by":
                function = named.pop("fun", None) or (operands.pop(1) if len(operands) > 1 else _TRUE)
                operation = _DO_BY_FUNCTIONS.get(function.word, "")
            else:
                operation = _BY_FUNCTIONS[node.word]
        max_count = len(operands) if node.word in ("same", "any", "all") else 1 + (node.word == "total")
        if named or not operation or not (operation != "count") <= len(operands) <= max_count:
            raise self._build_usage_error(node)
        return operation, [self._convert_node(operand) for operand in operands]

    def _convert_call(self, node: Node) -> Node:
        operation, operands = self._bind_arguments(node)

        def compare_count(condition: Node, operator: str, value: int) -> Node:
            count = self._define_aggregate(node, "count", None, condition)
            return replace(node.derive_node(operator, count, _build_number(value)), number=Fraction(0))

        match operation:
            case "count" | "size":
                return self._define_aggregate(
                    node, "count", None, operands[0] if operands and operation == "count" else _TRUE
                )
            case "one":
                return compare_count(operands[0], "==", 1)
            case "any":
                return node.derive_node("or", *(compare_count(operand, ">=", 1) for operand in operands))
            case "all":
                counts = (compare_count(node.derive_node("not", operand), "<=", 0) for operand in operands)
                return node.derive_node("and", *counts)
            case "total":
                return self._convert_total(node, operands[0], operands[1] if len(operands) > 1 else _TRUE)
            case "mean":
                size = self._define_aggregate(node, "count", None, _TRUE)
                return node.derive_node("/", self._convert_total(node, operands[0], _TRUE), size)
        if any(operand.kind != "name" or operand.word in self.aggregates for operand in operands):
            raise node.build_error(f"'{node.word}' needs the name of a field.")
        if operation != "same":
            return self._define_aggregate(node, operation, operands[0].word, _TRUE)
        counts = (self._define_aggregate(node, "differing", operand.word, _TRUE) for operand in operands)
        tests = (replace(node.derive_node("<=", count, _build_number(0)), number=Fraction(0)) for count in counts)
        return node.derive_node("and", *tests)

    def _convert_total(self, call: Node, amount: Node, condition: Node) -> Node:
        """Return the sum of `amount` over the members that meet `condition`, as a sum of aggregates."""

        def restrict_condition(other: Node) -> Node:
            return other if condition == _TRUE else call.derive_node("and", condition, other)

        if r_semantics.is_boolean_expression(amount):
            return self._define_aggregate(call, "count", None, restrict_condition(amount))
        for factor, other in (amount.parts, amount.parts[::-1]) if amount.kind == "*" else ():
            if r_semantics.is_boolean_expression(factor):
                return self._convert_total(call, other, restrict_condition(factor))
        try:
            form, denominator = algebra.evaluate_expression(amount)
        except algebra.NotLinearError:
            form = denominator = algebra.Linear({})
        if denominator != algebra.ONE or not isinstance(form, algebra.Linear) or form.terms.keys() & self.aggregates:
            raise amount.build_error(f"'{call.word}' adds up a field, or a linear expression of the member's fields.")
        terms = [
            (self._define_aggregate(call, "total", name, condition), weight) for name, weight in form.terms.items()
        ]
        if form.constant or not terms:
            terms.append((self._define_aggregate(call, "count", None, condition), form.constant))
        return call.derive_node("sum", *(call.derive_node("*", _build_number(weight), term) for term, weight in terms))

    def _define_aggregate(self, call: Node, kind: str, field: str | None, condition: Node) -> Node:
        arguments = [quote_name(field)] if field else []
        name = f"{kind}({', '.join(arguments + [_format_node(condition, enclose=False)] * (condition != _TRUE))})"
        if name not in self.aggregates:
            selected, excluded = (self._normalizer.convert_node(condition, holds) for holds in (True, False))
            if any(isinstance(test, IsInteger | HasType) for clause in selected for test in clause):
                raise condition.build_error("A test of a field's type cannot select members.")
            names = condition.list_names()
            self._fields |= dict.fromkeys(other for other in (field, *names) if other and other not in self.aggregates)
            self._guards[name] = tuple(guard for other in names for guard in self._guards.get(other, ()))
            self.aggregates[name] = Aggregate(name, kind, field, selected, excluded)
        return Node("name", word=name, line=call.line, column=call.column)


def _limits_count_to_one(clauses: Clauses, count_name: str) -> bool:
    for condition in (clause[0] for clause in clauses if len(clause) == 1):
        if isinstance(condition, Equals | Between) and condition.terms == ((count_name, Fraction(1)),):
            if isinstance(condition, Equals) and not condition.negated:
                return condition.value <= 1
            if isinstance(condition, Between) and condition.upper:
                return condition.upper.value < 2 or condition.upper == Bound(Fraction(2), strict=True)
    return False


def iterate_uniqueness_rules(rules: Sequence[Rule]) -> Iterator[Rule]:
    """Yield a rule "at most one" for each member(...) that a hard rule reads, unless `rules` have such a rule.

    Without it, a second such member would exempt a group from the rules that read the first.
    """
    hard_groups = [(rule, rule.group) for rule in rules if rule.group and not rule.soft]
    seen_names: set[str] = set()
    for rule, group in hard_groups:
        selections = {aggregate.selected for aggregate in group.aggregates if aggregate.kind == "member"}
        for index, count in enumerate(group.aggregates):
            if count.kind != "count" or count.selected not in selections or count.name in seen_names:
                continue
            seen_names.add(count.name)
            if not any(_limits_count_to_one(other.clauses, count.name) for _, other in hard_groups):
                limit = Between(((count.name, Fraction(1)),), None, Bound(Fraction(1)))
                yield replace(
                    rule,
                    name=f"one_member_{len(seen_names)}",
                    text=f"{count.name} <= 1",
                    label="member(...) selects at most one member",
                    clauses=(),
                    group=GroupClauses(((limit,),), group.aggregates[: index + 1]),
                )


def waive_skipped_members(rule: Rule, routed_fields: Collection[str]) -> Rule:
    """Return `rule` such that a clause on a member's routed field holds if that field does not apply to the member."""
    if rule.group is None:
        return rule
    clauses, aggregates = rule.group.clauses, rule.group.aggregates
    for member in rule.group.aggregates:
        if member.kind == "member" and member.field is not None and member.field in routed_fields:
            selected = (*member.selected, (IsPresent(member.field, negated=True),))
            excluded = tuple((*clause, IsPresent(member.field)) for clause in member.excluded)
            aggregates += (count := Aggregate(f"is.na({member.name})", "count", None, selected, excluded),)
            waiver = Between(((count.name, Fraction(1)),), Bound(Fraction(1)), None)
            clauses = tuple(
                (waiver, *clause) if any(member.name in get_condition_fields(test) for test in clause) else clause
                for clause in clauses
            )
    return replace(rule, group=GroupClauses(clauses, aggregates))
