"""Partition of the fields of balances into totals (basic variables) and components (free variables)."""

from collections.abc import Iterable
from fractions import Fraction

from editrules.rules.system import Clause, LinearConstraint


def find_totals(clauses: Iterable[Clause]) -> dict[int, int]:
    """Return the defining rule of each total. Balances need not form a tree, so Gaussian elimination is used."""
    balances = [
        (clause.rule, constraint)
        for clause in clauses
        for constraint in clause.any_of
        if len(clause.any_of) == 1 and isinstance(constraint, LinearConstraint) and _is_balance(constraint)
    ]
    stated_totals = {constraint.total for _, constraint in balances}
    totals: dict[int, int] = {}
    solved: dict[int, dict[int, Fraction]] = {}
    for rule, constraint in balances:
        terms = dict(zip(constraint.fields, map(Fraction, constraint.coefficients), strict=True))
        for total, definition in solved.items():
            if factor := terms.get(total):
                terms = {
                    field_index: remainder
                    for field_index in terms | definition
                    if (remainder := terms.get(field_index, 0) - factor * definition.get(field_index, 0))
                }
        if terms:
            total = max(terms, key=lambda field: (field == constraint.total, field in stated_totals, field))
            solved[total] = {field: weight / terms[total] for field, weight in terms.items()}
            totals[total] = rule
    return totals


def _is_balance(constraint: LinearConstraint) -> bool:
    if len(constraint.fields) < 2 or constraint.lower is None or constraint.upper is None:
        return False
    return constraint.total is not None or constraint.upper - constraint.lower <= max(map(abs, constraint.coefficients))
