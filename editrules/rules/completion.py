"""Heuristic completion of records with missing values, by deduction from balances and by donor values.

A completion that passes proves feasibility without an LP. A failure proves nothing, and the solver decides.
"""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray
from editrules.rules.check import EXACT_FLOAT_LIMIT, PASS, Values, build_clause_checker
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.rules.products import deduce_product_values, find_product_failures
from editrules.rules.system import ConstraintSystem, LinearConstraint, list_constraint_fields

_CHUNK_ROWS = 10_000
_MAX_ATTEMPTS = 12
_MAX_DONORS = 2_000


class Completer:
    """Completes records under `system`. `donors` are records whose values are tried for missing cells."""

    def __init__(self, system: ConstraintSystem, donors: Values) -> None:
        self._products = system.products
        self._checker = build_clause_checker(system)
        self._donors = np.nan_to_num(donors[:: max(len(donors) // _MAX_DONORS, 1)])
        self._clause_fields = [list_constraint_fields(clause.any_of) for clause in system.clauses]
        constraints = (clause.any_of[0] for clause in system.clauses if len(clause.any_of) == 1)
        self._balances = [
            (
                np.array(constraint.fields),
                np.array(constraint.coefficients, float),
                (constraint.lower + constraint.upper) / 2,
            )
            for constraint in constraints
            if isinstance(constraint, LinearConstraint)
            and constraint.lower is not None
            and constraint.upper is not None
            if constraint.total is not None or constraint.lower == constraint.upper
        ]
        self._is_in_balance = np.zeros(len(system.fields), bool)
        for fields, _, _ in self._balances:
            self._is_in_balance[fields] = True

    def _deduce_values(self, values: Values) -> None:
        """Solve, in place, each balance that has exactly one missing field, until none is left."""
        for _ in self._balances:
            deduced = 0
            for fields, weights, midpoint in self._balances:
                is_missing = np.isnan(values[:, fields])
                rows, positions = np.nonzero(is_missing & (is_missing.sum(1) == 1)[:, None])
                known_sum = np.nansum(values[rows[:, None], fields] * weights, 1)
                values[rows, fields[positions]] = np.rint((midpoint - known_sum) / weights[positions])
                deduced += len(rows)
            if not deduced:
                break

    def _fill_missing(self, units: Values, guesses: Values) -> Values:
        """Fill `units` from `guesses`. Within balances, guess one cell at a time and deduce what follows."""
        values, rows = np.where(np.isnan(units) & ~self._is_in_balance, guesses, units), np.arange(len(units))
        while len(rows):
            chunk = values[rows]
            self._deduce_values(chunk)
            is_missing = np.isnan(chunk)
            open_rows = np.flatnonzero(is_missing.any(1))
            first = is_missing[open_rows].argmax(1)
            chunk[open_rows, first] = guesses[rows[open_rows], first]
            values[rows], rows = chunk, rows[open_rows]
        return values

    @np.errstate(all="ignore")
    def complete_records(self, units: Values) -> tuple[Values, BoolArray]:
        """Return `units` with missing values filled, and a mask of the records that then pass."""
        rng, rows = np.random.default_rng(0), np.arange(len(units))
        completed, is_completed = units.copy(), np.zeros(len(units), bool)
        guesses = np.zeros(units.shape)
        for _ in range(_MAX_ATTEMPTS):
            if not len(rows):
                break
            values = units[rows]
            deduce_product_values(self._products, values)
            values = self._fill_missing(values, guesses)
            failed = self._checker.check_records(values) != PASS
            passes = ~failed.any(1) & (np.abs(values) < EXACT_FLOAT_LIMIT).all(1)
            passes &= ~find_product_failures(self._products, values).any(1)
            completed[rows[passes]], is_completed[rows[passes]] = values[passes], True
            # Redraw only fields in failed clauses: many independent guesses would rarely all pass together.
            is_suspect = np.zeros(values.shape, bool)
            for clause in np.flatnonzero(failed.any(0)):
                is_suspect[np.ix_(failed[:, clause], self._clause_fields[clause])] = True
            is_suspect |= (
                self._is_in_balance
                & (is_suspect & self._is_in_balance).any(1, keepdims=True)
                & (rng.random(values.shape) < 0.5)
            )
            donor_values = self._donors[rng.integers(len(self._donors), size=len(rows))]
            rows, guesses = rows[~passes], np.where(is_suspect, donor_values, guesses)[~passes]
        return completed, is_completed


def find_incompletable_rows(system: ConstraintSystem, units: Values, rows: NDArray[np.intp]) -> list[int]:
    """Return those of `rows` for which no completion of `units` satisfies `system`."""
    completer, repairer, fixed_cost = Completer(system, units), Repairer(system), np.full(units.shape[1], np.inf)
    incompletable_rows = []
    for chunk in np.split(rows, range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS)):
        undecided_rows = chunk[~completer.complete_records(units[chunk])[1]].tolist()
        for record in undecided_rows:
            with suppress(SearchLimitError):  # undecided
                incompletable_rows += [record] * (repairer.repair_record(units[record], fixed_cost) is None)
    return incompletable_rows
