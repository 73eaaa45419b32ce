"""The minimum-weight hitting set. A set of fields is represented by the bits of an integer."""

from collections.abc import Iterable, Sequence
from math import inf

import numpy as np
from highspy import HighsModelStatus, HighsVarType

from editrules.rules.solver.highs import create_highs, require_success, run_highs
from editrules.rules.solver.region import list_bits

_MAX_BRANCHES = 3_000  # beyond this, an integer programme is faster
_TIE_FACTOR = 1 - 1e-12


class _TooManyBranchesError(Exception):
    pass


def find_min_weight_hitting_set(sets: Iterable[int], weights: Sequence[float]) -> int:
    """Return an exact minimum-weight set of fields that intersects each of `sets`.

    Parameters
    ----------
    sets
        Non-empty bitsets of fields.
    weights
        The positive weight of each field.
    """
    chosen = 0
    for group in _split_components(_remove_supersets(sets)):
        try:
            chosen |= _solve_by_branching(group, weights)
        except _TooManyBranchesError:
            chosen |= _solve_integer_programme(group, weights)
    return chosen


def _remove_supersets(sets: Iterable[int]) -> list[int]:
    """Remove each set that contains another: it is hit whenever its subset is."""
    kept: list[int] = []
    for fields in sorted(set(sets), key=lambda fields: (fields.bit_count(), fields)):
        if all(other & ~fields for other in kept):
            kept.append(fields)
    return kept


def _split_components(sets: list[int]) -> list[list[int]]:
    unions: list[int] = []
    for fields in sets:
        touched = sum(union for union in unions if union & fields)
        unions = [union for union in unions if not union & fields] + [touched | fields]
    return [[fields for fields in sets if fields & union] for union in unions]


def _solve_by_branching(sets: list[int], weights: Sequence[float]) -> int:
    best, best_weight = 0, inf
    pending = [(sets, 0, 0.0)]
    for _ in range(_MAX_BRANCHES):
        if not pending:
            return best
        unhit, chosen, weight = pending.pop()
        if weight + _compute_lower_bound(unhit, weights) >= best_weight * _TIE_FACTOR:
            continue
        if not unhit:
            best, best_weight = chosen, weight
            continue
        children, excluded = [], 0
        for field in sorted(
            list_bits(unhit[0]), key=lambda field: weights[field] / sum(members >> field & 1 for members in unhit)
        ):
            remaining = sorted((fields & ~excluded for fields in unhit if not fields >> field & 1), key=int.bit_count)
            if all(remaining):
                children.append((remaining, chosen | 1 << field, weight + weights[field]))
            excluded |= 1 << field
        pending += reversed(children)
    raise _TooManyBranchesError


def _compute_lower_bound(sets: list[int], weights: Sequence[float]) -> float:
    """Sum the minimum weights of a greedy selection of disjoint sets."""
    bound, used = 0.0, 0
    for fields in sets:
        if not fields & used:
            used |= fields
            bound += min(weights[field] for field in list_bits(fields))
    return bound


def _solve_integer_programme(sets: list[int], weights: Sequence[float]) -> int:
    """Minimize w'd over binary d, subject to sum(d_j, j in S) >= 1 for each set S."""
    fields = sorted({field for members in sets for field in list_bits(members)})
    cost, columns = np.array([weights[field] for field in fields]), np.arange(len(fields), dtype=np.int32)
    highs = create_highs(mip_rel_gap=0.0, mip_abs_gap=1e-9)
    require_success(highs.addVars(len(fields), np.zeros(len(fields)), np.ones(len(fields))), "addVars")
    require_success(highs.changeColsCost(len(fields), columns, cost / cost.min()), "changeColsCost")
    highs.changeColsIntegrality(len(fields), columns, np.full(len(fields), HighsVarType.kInteger))
    for members in sets:
        member_columns = np.searchsorted(fields, list_bits(members)).astype(np.int32)
        require_success(
            highs.addRow(1, inf, len(member_columns), member_columns, np.ones(len(member_columns))), "addRow"
        )
    if (status := run_highs(highs)) != HighsModelStatus.kOptimal:
        raise RuntimeError(f"HiGHS ended the hitting-set programme with status {status.name}.")
    return sum(1 << fields[index] for index in np.flatnonzero(np.array(highs.getSolution().col_value) > 0.5))
