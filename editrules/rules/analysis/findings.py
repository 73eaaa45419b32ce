"""Implications of feasible rules. Each function fills one part of the report, so a timeout keeps earlier parts."""

from contextlib import suppress
from fractions import Fraction
from math import inf

from editrules.rules import codes
from editrules.rules.analysis.bounds import BoundSolver, Interval
from editrules.rules.analysis.feasible_set import OTHER_CODES, FeasibleSet
from editrules.rules.analysis.report import (
    FieldSummary,
    Fixed,
    HiddenEquality,
    ImpossibleCode,
    NeverFires,
    Redundant,
    Report,
)
from editrules.rules.language.tokens import format_sum
from editrules.rules.ruleset import Between, Clauses, Equals, OneOf, Rule
from editrules.rules.solver.region import Choice, Limit
from editrules.rules.solver.search import SearchLimitError, Solution
from editrules.rules.system import Clause, MembershipConstraint
from editrules.tables.missing import NOT_APPLICABLE

_MAX_MINIMIZED_RULES = 10
_EQUALITY_WIDTH = 1000  # grid units per unit of coefficient; a linear form with a smaller range is an equality


def describe_fields(feasible_set: FeasibleSet, report: Report) -> None:
    """Add each field's bounds or possible codes, the fixed fields and the impossible codes to `report`."""
    bounds = BoundSolver(feasible_set)
    for field in feasible_set.constrained_fields:
        if feasible_set.fields[field].codes:
            report.fields.append(_describe_categorical_field(feasible_set, field, report))
        elif field in feasible_set.system.routed_fields:
            report.fields.append(
                _describe_numeric_field(feasible_set, field, _get_own_interval(feasible_set, field), report)
            )
        else:
            report.fields.append(_describe_numeric_field(feasible_set, field, bounds.compute_interval(field), report))


def _get_own_interval(feasible_set: FeasibleSet, field: int) -> Interval:
    """Return the bounds that the rules on the routed `field` alone set for its answers."""
    name = feasible_set.fields[field].name
    return Interval(feasible_set.usage.lower_bounds.get(name), feasible_set.usage.upper_bounds.get(name))


def find_redundant(feasible_set: FeasibleSet, report: Report) -> None:
    """Add implied rules to `report`. Later rules are tested first, so only the second of two duplicates is listed."""
    kept, undecided = list(feasible_set.hard), []
    for rule in reversed(range(len(feasible_set.rules))):
        if feasible_set.rules[rule].group:  # the feasible set omits the clauses that compare records
            continue
        if not _is_analysable(feasible_set.rules[rule].clauses) or _is_boolean_declaration(feasible_set.rules[rule]):
            continue
        others = [other for other in kept if other != rule]
        try:
            implied_by = _find_rules_implying_rule(feasible_set, rule, others)
        except SearchLimitError:
            if feasible_set.solver.is_past_deadline():
                raise
            undecided.append(rule)
            continue
        if implied_by is not None:
            kept = others
            report.redundant.insert(
                0, Redundant(rule=feasible_set.rules[rule].name, implied_by=feasible_set.get_rule_names(implied_by))
            )
    if undecided:
        report.complete = False
        report.notes.append(
            f"The search could not tell if these are redundant: {', '.join(feasible_set.get_rule_names(undecided))}."
        )


def find_never_firing(feasible_set: FeasibleSet, report: Report) -> None:
    """Add the if-rules whose condition contradicts the hard rules to `report`."""
    for rule in feasible_set.rules:
        if rule.premise is not None and _is_analysable(rule.premise):
            conflict = feasible_set.find_conflict(feasible_set.build_satisfying_choices(rule.premise))
            if conflict is not None:
                report.never_fire.append(NeverFires(rule=rule.name, because=feasible_set.get_rule_names(conflict)))


def find_hidden_equalities(feasible_set: FeasibleSet, report: Report) -> None:
    """Add the inequalities that are active in every feasible record to `report`."""
    fixed = {finding.field for finding in report.fixed}
    unit_clauses = [
        (rule, clause[0])
        for rule in feasible_set.hard
        for clause in feasible_set.rules[rule].clauses
        if len(clause) == 1
    ]
    stated = (
        feasible_set.build_satisfying_choices(((condition,),))
        for _, condition in unit_clauses
        if isinstance(condition, Equals) and not condition.negated
    )
    seen = {option[0] for choices in stated for choice in choices for option in choice.options}
    for rule, condition in unit_clauses:
        if not isinstance(condition, Between) or (condition.lower and condition.lower == condition.upper):
            continue
        if all(feasible_set.fields[feasible_set.grid.index[name]].name in fixed for name, _ in condition.terms):
            continue
        for side in (Between(condition.terms, condition.lower, None), Between(condition.terms, None, condition.upper)):
            bound = side.lower or side.upper
            for choice in (
                feasible_set.build_satisfying_choices(((side,),)) if bound and len(condition.terms) > 1 else ()
            ):
                limit = choice.options[0]
                if bound and isinstance(limit, Limit) and limit.form_index not in seen:
                    conflict = feasible_set.find_conflict([Choice((_shrink_limit(feasible_set, limit),), 0)])
                    if conflict is not None:
                        seen.add(limit.form_index)
                        text = _format_equality(condition, bound.value)
                        report.hidden_equalities.append(
                            HiddenEquality(equality=text, because=feasible_set.get_rule_names([rule, *conflict]))
                        )


def _find_rules_implying_rule(feasible_set: FeasibleSet, rule: int, others: list[int]) -> list[int] | None:
    implied_by: list[int] = []
    for clause in feasible_set.clauses[rule]:
        if (implying := _find_rules_implying_clause(feasible_set, clause, others)) is None:
            return None
        implied_by += implying
    return implied_by


def _find_rules_implying_clause(feasible_set: FeasibleSet, clause: Clause, rules: list[int]) -> list[int] | None:
    """Test a large violation first: it is numerically easier, and its conflict set usually excludes a small one."""
    wide_outcome = feasible_set.find_solution(
        feasible_set.build_violating_choices(clause, margin=10**feasible_set.decimals), rules
    )
    if isinstance(wide_outcome, Solution):
        return None
    violation = feasible_set.build_violating_choices(clause)
    outcome = None
    with suppress(SearchLimitError):
        outcome = feasible_set.find_solution(violation, feasible_set.solver.get_conflict_rules(wide_outcome))
    if not isinstance(outcome, int) and isinstance(outcome := feasible_set.find_solution(violation, rules), Solution):
        return None
    conflict_rules = feasible_set.solver.get_conflict_rules(outcome)
    is_one_proof = all(
        [len(condition.any_of) for condition in feasible_set.clauses[rule]] == [1] for rule in conflict_rules
    )
    # The conflict set of one LP is already minimal, and a long list is too slow to minimize.
    return (
        conflict_rules
        if is_one_proof or len(conflict_rules) > _MAX_MINIMIZED_RULES
        else feasible_set.find_conflict(violation, conflict_rules)
    )


def _shrink_limit(feasible_set: FeasibleSet, limit: Limit) -> Limit:
    margin = _EQUALITY_WIDTH * sum(abs(weight) for _, weight in feasible_set.solver.forms.terms[limit.form_index])
    return Limit(limit.form_index, limit.lower + margin, limit.upper - margin)


def _format_equality(condition: Between, value: Fraction) -> str:
    left = [(name, weight) for name, weight in condition.terms if weight > 0]
    right = [(name, -weight) for name, weight in condition.terms if weight < 0]
    return f"{format_sum(left)} == {format_sum(right, value)}"


def _is_analysable(clauses: Clauses) -> bool:
    return all(isinstance(condition, Between | Equals | OneOf) for clause in clauses for condition in clause)


def _is_boolean_declaration(rule: Rule) -> bool:
    """Return True for `flag in [TRUE, FALSE]`, which is always true here but detects other texts in data."""
    lists = (codes.get_listed_codes(condition) for condition in rule.iterate_conditions())
    return any(len({code for code in listed if isinstance(code, bool)}) == 2 for listed in lists)


def _describe_numeric_field(feasible_set: FeasibleSet, field: int, interval: Interval, report: Report) -> FieldSummary:
    name = feasible_set.fields[field].name
    lower, upper = interval
    summary = FieldSummary(name=name, kind="whole" if field in feasible_set.integer_rules else "number")
    if lower:
        summary.lower, summary.lower_strict = float(lower.value), lower.strict
    if upper:
        summary.upper, summary.upper_strict = float(upper.value), upper.strict
    if lower and upper and lower.value == upper.value:
        units, margin = (
            int(lower.value * 10**feasible_set.decimals),
            10 ** (feasible_set.decimals - feasible_set.display_decimals),
        )
        other_values = Choice((Limit(field, units + margin, inf), Limit(field, -inf, units - margin)), 0)
        conflict = feasible_set.get_rule_names(feasible_set.find_conflict([other_values]) or ())
        report.fixed.append(Fixed(field=name, value=float(lower.value), because=conflict))
    return summary


def _describe_categorical_field(feasible_set: FeasibleSet, field: int, report: Report) -> FieldSummary:
    name, _, categories = feasible_set.fields[field]
    assert categories is not None
    possible = []
    for category, code in enumerate(categories[: len(categories) - (NOT_APPLICABLE in categories)]):
        conflict = feasible_set.find_conflict([Choice((MembershipConstraint(field, frozenset([category])),), 0)])
        if conflict is None:
            possible.append(code)
        elif code not in OTHER_CODES and not _is_excluded_by_name(feasible_set, conflict, field, category):
            report.impossible_codes.append(
                ImpossibleCode(field=name, code=code, because=feasible_set.get_rule_names(conflict))
            )
    named = [code for code in possible if code not in OTHER_CODES]
    if len(possible) == 1 and named and NOT_APPLICABLE not in categories:
        others = frozenset(category for category, code in enumerate(categories) if code != named[0])
        fixing_rules = feasible_set.get_rule_names(
            feasible_set.find_conflict([Choice((MembershipConstraint(field, others),), 0)]) or ()
        )
        report.fixed.append(Fixed(field=name, value=named[0], because=fixing_rules))
    return FieldSummary(name=name, kind="code", codes=named, other_codes=len(named) < len(possible))


def _is_excluded_by_name(feasible_set: FeasibleSet, conflict: list[int], field: int, category: int) -> bool:
    """Return True if one rule on this field alone excludes the category by name, as `x != "none"` does."""
    if len(conflict) != 1 or len((rule := feasible_set.rules[conflict[0]]).fields) != 1:
        return False
    categories = codes.CategoryIndex(feasible_set.fields[field].codes or ())
    return any(
        category in categories.find_indices(code)
        for condition in rule.iterate_conditions()
        for code in codes.get_listed_codes(condition)
    )
