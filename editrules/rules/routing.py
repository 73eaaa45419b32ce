"""The routing that hard rules declare: the condition under which each field applies.

A clause `p or is.na(x)` routes x. The field applies if and only if the p of all such clauses hold.
"""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from editrules.rules.errors import Problem, RuleError
from editrules.rules.ruleset import Condition, IsPresent, Rule, get_condition_fields


class RoutingClause(NamedTuple):
    rule: int  # index among the hard rules
    clause: tuple[Condition, ...]
    absence: IsPresent  # the condition `is.na(x)` in `clause`

    @property
    def filter_conditions(self) -> tuple[Condition, ...]:
        return tuple(condition for condition in self.clause if condition != self.absence)

    @property
    def filters(self) -> list[str]:
        return [name for condition in self.filter_conditions for name in get_condition_fields(condition)]


type Routes = dict[str, list[RoutingClause]]  # by routed field; a filter precedes the fields that it routes


def _find_required_absence(clause: tuple[Condition, ...], routed: Collection[str]) -> IsPresent | None:
    """Return the last `is.na(x)` in `clause` that is not an exemption, as it is in `is.na(x) | x > 0`."""
    tests = [condition for condition in clause if isinstance(condition, IsPresent)]
    if not tests or any(not test.negated and test.field not in routed for test in tests):
        return None  # every complete record satisfies the clause
    constrained = {
        name for other in clause if other not in tests or not other.negated for name in get_condition_fields(other)
    }
    return next((test for test in reversed(tests) if test.negated and test.field not in constrained), None)


def find_routes(hard_rules: Sequence[Rule]) -> Routes:
    """Return the routing clauses of each routed field. Raise RuleError if the routing is circular."""
    routes: Routes = {}
    pending = [
        (index, clause)
        for index, rule in enumerate(hard_rules)
        for clause in rule.clauses
        if any(isinstance(condition, IsPresent) and condition.negated for condition in clause)
    ]
    while found := {entry: absence for entry in pending if (absence := _find_required_absence(entry[1], routes))}:
        for (index, clause), absence in found.items():
            routes.setdefault(absence.field, []).append(RoutingClause(index, clause, absence))
        pending = [entry for entry in pending if entry not in found]
    filters = {field: [name for entry in entries for name in entry.filters] for field, entries in routes.items()}
    try:
        return {field: routes[field] for field in TopologicalSorter(filters).static_order() if field in routes}
    except CycleError as error:
        raise _build_cycle_error(error.args[1], routes, hard_rules) from None


def _build_cycle_error(cycle: list[str], routes: Routes, hard_rules: Sequence[Rule]) -> RuleError:
    indices = {entry.rule for field in cycle for entry in routes[field] if set(entry.filters) & set(cycle)}
    rules = [hard_rules[index] for index in sorted(indices)]
    path = ", which decides whether ".join(f"'{field}' applies" for field in cycle[1:])
    message = f"The routing of rules {', '.join(map(str, rules))} is circular: '{cycle[0]}' decides whether {path}."
    fix = "A filter must precede the questions that it routes. Remove one of these rules."
    return RuleError([Problem(message=message, fix=fix, rule=rules[0].name, file=rules[0].file, line=rules[0].line)])
