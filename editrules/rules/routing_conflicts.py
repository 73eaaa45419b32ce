"""Contradictory routing: a section that no record can answer, or that no record can skip although its filter can."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from editrules.rules.applicability import check_section
from editrules.rules.batch import Batch
from editrules.rules.check import FAIL, PASS
from editrules.rules.errors import Problem, RuleError
from editrules.rules.lp import SearchLimitError, find_conflict
from editrules.rules.routing import find_routes
from editrules.rules.ruleset import Rule
from editrules.rules.sections import Disjunction, negate_condition
from editrules.rules.system import Clause, ConstraintSystem, Section, list_constraint_fields


def _find_conflict_with(
    system: ConstraintSystem, condition: Sequence[Disjunction], rule_count: int
) -> list[int] | None:
    """Return a minimal set of the first `rule_count` rules that contradicts `condition`, or None if there is none."""
    clauses = [clause for clause in system.clauses if clause.rule < rule_count]
    fields = set(list_constraint_fields(constraint for clause in condition for constraint in clause))
    scopes = [set(list_constraint_fields(clause.any_of)) for clause in clauses]
    while (reached := fields.union(*(scope for scope in scopes if scope & fields))) != fields:
        fields = reached
    linked = [clause for clause, scope in zip(clauses, scopes, strict=True) if scope & fields]
    required = (Clause(rule_count, any_of) for any_of in condition)
    conflict = find_conflict(
        ConstraintSystem(system.fields, (*system.rule_names[:rule_count], ""), (*linked, *required))
    )
    return [rule for rule in conflict if rule < rule_count] if conflict else None


def _build_problem(
    system: ConstraintSystem, section: Section, rules: Sequence[Rule], indices: Collection[int], verb: str
) -> Problem:
    names = ", ".join(f"'{system.fields[field].name}'" for field in section.fields)
    listed = ", ".join(str(rules[index]) for index in sorted(indices))
    rule = rules[section.rules[0]]
    return Problem(
        message=f"The routing is contradictory: no record can {verb} {names} under {listed}.",
        fix="Correct or remove one of these rules.",
        rule=rule.name,
        file=rule.file,
        line=rule.line,
    )


def iterate_routing_problems(
    system: ConstraintSystem, hard_rules: Sequence[Rule], answered: Collection[int] = (), skipped: Collection[int] = ()
) -> Iterator[Problem]:
    """Yield a problem for each contradictory section of `system`.

    Parameters
    ----------
    system : ConstraintSystem
        It must be feasible, and its first rules must be `hard_rules`.
    hard_rules : sequence of Rule
    answered, skipped : collection of int
        The indices of the sections that some passing record is known to answer, and to skip.
    """
    routes = find_routes(hard_rules)
    for index, section in enumerate(system.sections):
        entries = (entries for entries in routes.values() if entries[-1].rule in section.rules)
        own_rules = {entry.rule for group in entries for entry in group}
        if (
            index not in answered
            and (conflict := _find_conflict_with(system, section.condition, len(hard_rules))) is not None
        ):
            yield _build_problem(system, section, hard_rules, own_rules.union(conflict), "answer")
        elif index not in skipped:
            conflict = _find_conflict_with(system, negate_condition(section.condition, system.fields), len(hard_rules))
            names = {name for name, entries in routes.items() if entries[-1].rule in section.rules}
            # A condition that always holds is harmless. A rule that demands an answer regardless of it is not.
            if any(names.intersection(hard_rules[rule].fields) for rule in conflict or ()):
                yield _build_problem(system, section, hard_rules, own_rules.union(conflict or ()), "skip")


def require_consistent_routing(batch: Batch) -> None:
    """Raise RuleError if the routing of `batch` is contradictory. Its passing records make most searches needless."""
    passing = batch.units[(batch.grid_check_results != FAIL).all(1)] if batch.system.sections else batch.units
    results = [check_section(section, passing) for section in batch.system.sections]
    answered, skipped = (
        {index for index, column in enumerate(results) if (column == result).any()} for result in (PASS, FAIL)
    )
    with suppress(SearchLimitError):
        if problems := list(iterate_routing_problems(batch.system, batch.ruleset.hard, answered, skipped)):
            raise RuleError(problems)
