"""Reported cells of failing records that are kept, because nothing but their being unusual speaks against them."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.model.history_cells import BatchHistory
from editrules.model.specification import ModelData
from editrules.rules.check import FAIL, PASS, check_clauses
from editrules.rules.system import ConstraintSystem, LinearConstraint, list_constraint_fields

_MAX_CONFIRMING_SCALES = 2.0  # history confirms a value that is within this many scales of its forecast,
_MAX_CONFIRMING_DISTANCE = np.log(1.5)  # and within this distance on the scale of `Forecast.center`
_BLOCK_RECORDS = 10_000  # bounds the memory of the forecasts


def find_cells_unlinked_to_failures(system: ConstraintSystem, grid_values: FloatArray) -> BoolArray:
    """Return the cells of failing records that no path of clauses connects to a failing or undecided clause."""
    incidence = np.zeros((len(system.clauses), len(system.fields)), bool)
    for row, clause in zip(incidence, system.clauses, strict=True):
        row[list_constraint_fields(clause.any_of)] = True
    check_results = check_clauses(system, grid_values)
    linked = (check_results != PASS) @ incidence
    for product in system.products:  # it may fail although the clauses that bound it hold
        linked[:, product.fields] = True
    while (expanded := linked @ incidence.T @ incidence).sum() > linked.sum():
        linked = expanded
    return np.asarray(~linked & (check_results == FAIL).any(1, keepdims=True))


def find_confirmed_cells(data: ModelData, history: BatchHistory) -> BoolArray:
    """Return the cells unlinked to failures whose `history` confirms them.

    The mixture does not know that a unit was as unusual in an earlier period, and would outweigh the history. An
    unchanged value is not confirmed, since it may be a copy. Nor is a term of a balance, since a total that was summed
    from a wrong part can be near its forecast.
    """
    is_eligible = history.is_numeric.copy()
    for clause in data.system.clauses:
        for part in clause.any_of:
            if isinstance(part, LinearConstraint) and len(part.fields) > 1 and None not in (part.lower, part.upper):
                is_eligible[list(part.fields)] = False
    confirmed, failing_rows = np.zeros(data.grid_values.shape, bool), np.flatnonzero(data.failing)
    for start in range(0, len(failing_rows), _BLOCK_RECORDS):
        rows = failing_rows[start : start + _BLOCK_RECORDS]
        values, forecast = data.grid_values[rows], history.compute_forecast(rows)
        limits = np.minimum(_MAX_CONFIRMING_SCALES * forecast.scale, _MAX_CONFIRMING_DISTANCE)
        is_near = (np.abs(forecast.compute_residuals(values)) < limits) & (values != forecast.previous)
        # An undecided clause links nothing if it can hold. Zeros and the previous values are tried as the blanks.
        completions = (np.nan_to_num(values), np.where(np.isnan(values), np.nan_to_num(forecast.previous), values))
        is_unlinked = np.any([find_cells_unlinked_to_failures(data.system, filled) for filled in completions], 0)
        confirmed[rows] = is_near & is_eligible & is_unlinked
    return confirmed
