"""Attach to each record its alternative reports: what it would have read without one record-level error.

If an error maps an alternative report y* to the report y, then P(y | x, error) = P(y | y*, error) P(y* | x). So the
kernels sample the error's indicator by switching between reports, whatever the error is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER
from editrules.kernels.structures.state import ALTERNATIVE, AlternativeReports, RecordStates
from editrules.model.basis import Basis
from editrules.model.size_model import SizeModel, build_cell_priors

MAX_ALTERNATIVES_PER_RECORD = 2  # each costs a search for a feasible state


class RecordErrorCandidates(NamedTuple):
    """Records that may have one kind of record-level error."""

    rows: IntArray
    reported: FloatArray  # their alternative reports
    info: StructuredArray  # of ALTERNATIVE
    is_evident: BoolArray  # the error is so likely that the fit does not begin with the record


def create_candidates(
    rows: IntArray, reported: FloatArray, is_evident: BoolArray | bool, **info: FloatArray | BoolArray | float
) -> RecordErrorCandidates:
    """Return candidates whose ALTERNATIVE members are `info`. `factor` is 1 by default."""
    table = np.zeros(len(rows), ALTERNATIVE)
    for name, values in ({"factor": 1.0} | info).items():
        table[name] = values
    return RecordErrorCandidates(rows, reported, table, np.broadcast_to(is_evident, len(rows)))


def attach_alternatives(
    states: RecordStates, candidates: Sequence[RecordErrorCandidates], size_model: SizeModel, basis: Basis
) -> RecordStates:
    """Return `states` with those of `candidates` that change no locked cell. `status` is updated in place.

    A record keeps its evident candidates first, and then the others in the order given.
    """
    rows, reported, info, is_evident = map(np.concatenate, zip(*candidates, strict=True))
    if not len(rows):
        return states
    original = states.reported[rows]
    reported = np.where(np.isnan(original), np.nan, reported)
    is_usable = ~(states.locked[rows] & (reported != original)).any(1) & ~(np.abs(reported) >= MAX_EXACT_INTEGER).any(1)
    order = np.flatnonzero(is_usable)[np.lexsort((~is_evident[is_usable], rows[is_usable]))]
    order = order[np.arange(len(order)) - np.searchsorted(rows[order], rows[order]) < MAX_ALTERNATIVES_PER_RECORD]
    rows, reported, status = rows[order], reported[order], states.status
    status["alternative_count"] = np.bincount(rows, minlength=len(status))
    status["first_alternative"] = status["alternative_count"].cumsum() - status["alternative_count"]
    status["is_atypical"][rows[is_evident[order]]] = True
    cell_priors = build_cell_priors(size_model, reported, status["passes"][rows], basis)
    return states._replace(alternatives=AlternativeReports(info[order], reported, cell_priors))
