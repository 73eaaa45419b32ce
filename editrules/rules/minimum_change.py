"""Exact weighted error localisation (Fellegi and Holt, 1976), by constraint generation.

For each record, minimize sum(w_j * d_j) over d in {0, 1}^p such that the record can pass when only the fields with d_j
= 1 and the missing fields change.

Each failed clause gives a set of fields of which one must change. A minimum-weight hitting set of these sets is a lower
bound. If the record can be completed with that set, the set is optimal. Otherwise the LP returns another set of fields
of which one must change (an implied edit), and the hitting set is solved again. Most records are completed with their
first set, in bulk and without the LP.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from editrules.errors import InputError
from editrules.rules.check import FAIL, PASS, Values, check_clauses
from editrules.rules.completion import Completer
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.rules.products import find_product_failures
from editrules.rules.solver.hitting_set import find_min_weight_hitting_set
from editrules.rules.solver.region import list_bits
from editrules.rules.system import ConstraintSystem, list_constraint_fields

HittingSetSolver = Callable[[tuple[int, ...], tuple[float, ...]], list[int]]
_CHUNK_ROWS = 2_000
_CACHE_SIZE = 4_096  # cached hitting sets: many records fail the same rules


class Localisation(NamedTuple):
    flagged: NDArray[np.bool_]  # shape (record, field); False for missing cells
    completed: Values  # passes every rule where `solved`, and differs only in flagged and missing cells
    solved: NDArray[np.bool_]  # False if fixed cells allow no repair, or the search reached its node limit


def locate(
    system: ConstraintSystem,
    units: Values,
    weights: ArrayLike | None = None,
    *,
    progress: Callable[[int, int], None] | None = None,
) -> Localisation:
    """Find a minimum-weight set of fields to change in each record.

    Parameters
    ----------
    system
        The hard rules.
    units
        Grid units of shape (record_count, field_count), with NaN for missing values.
    weights
        Positive reliability weights, by field or by cell. A cell of infinite weight is never flagged.
    progress
        Called with the completed and the total count of records that need work. It may raise to cancel.
    """
    cell_weights = np.broadcast_to(np.asarray(1.0 if weights is None else weights, float), units.shape)
    if not (cell_weights > 0).all():
        raise InputError("The minimum-change `weights` must be above zero.")
    verdicts = np.hstack(
        [
            check_clauses(system, units),
            np.where(find_product_failures(system.products, units), FAIL, PASS).astype(np.int8),
        ]
    )
    pending = np.flatnonzero((verdicts != PASS).any(axis=1) | np.isnan(units).any(axis=1))
    completed, solved = units.copy(), np.ones(len(units), bool)
    clause_fields = [sum(1 << field for field in list_constraint_fields(clause.any_of)) for clause in system.clauses]
    clause_fields += [sum(1 << field for field in product.fields) for product in system.products]
    completer, repairer = Completer(system, units), cache(lambda: Repairer(system))
    solve_hitting_set = lru_cache(_CACHE_SIZE)(
        lambda edits, weights: list_bits(find_min_weight_hitting_set(list(edits), weights))
    )
    for start in range(0, len(pending), _CHUNK_ROWS):
        chunk_rows, searches = pending[start : start + _CHUNK_ROWS], []
        masked_units = units[chunk_rows]
        for cells, record in zip(masked_units, chunk_rows.tolist(), strict=True):
            edits = [clause_fields[clause] for clause in np.flatnonzero(verdicts[record] == FAIL).tolist()]
            searches.append(_RecordSearch(edits, cell_weights[record], solve_hitting_set))
            cells[searches[-1].find_next_cover() or []] = np.nan
            if progress:
                progress(start, len(pending))
        completions, passes = completer.complete_records(masked_units)
        completed[chunk_rows[passes]] = completions[passes]
        for position in np.flatnonzero(~passes).tolist():
            completion = searches[position].find_completion(repairer(), units[chunk_rows[position]])
            if completion is None:
                solved[chunk_rows[position]] = False
            else:
                completed[chunk_rows[position]] = completion
            if progress:
                progress(start + position, len(pending))
        if progress:
            progress(start + len(chunk_rows), len(pending))
    return Localisation((completed != units) & ~np.isnan(units), completed, solved)


class _RecordSearch:
    """The search for one record. Each of `edits` is a bitset of fields of which one must change."""

    def __init__(self, edits: list[int], weights: Values, solve_hitting_set: HittingSetSolver) -> None:
        self._weights, self._solve_hitting_set = tuple(weights.tolist()), solve_hitting_set
        self._changeable = sum(1 << field for field, weight in enumerate(self._weights) if weight < np.inf)
        self._edits = tuple(fields & self._changeable for fields in edits)

    def find_next_cover(self) -> list[int] | None:
        return self._solve_hitting_set(self._edits, self._weights) if all(self._edits) else None

    def find_completion(self, repairer: Repairer, reported: Values) -> Values | None:
        while (cover := self.find_next_cover()) is not None:
            cost = np.full(len(reported), np.inf)
            cost[cover] = 1 / (1 + np.abs(reported[cover]))
            try:
                outcome = repairer.repair_or_explain(reported, cost)
            except SearchLimitError:
                return None
            if not isinstance(outcome, int):
                return outcome
            self._edits += (outcome & self._changeable,)
        return None
