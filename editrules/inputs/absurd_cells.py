"""The treatment of cells with an absurd magnitude: each is a known error, or its record is left out of the fit."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.rules.batch import Batch
from editrules.rules.check import FAIL
from editrules.rules.magnitudes import find_absurd_values


def screen_absurd_cells(
    batch: Batch, grid_values: FloatArray, locked: BoolArray, passing: str
) -> tuple[FloatArray, BoolArray]:
    """Return `grid_values` with NaN for the absurd cells that may be replaced, and the records that keep one.

    Parameters
    ----------
    batch : Batch
    grid_values, locked : ndarray of shape (record_count, field_count)
    passing : str
        The option of that name. With "auto", a passing record needs an ordinary value that contradicts the absurd one.
    """
    is_numeric = np.array([field.codes is None for field in batch.system.fields])
    is_absurd = np.zeros(grid_values.shape, bool)
    for field in np.flatnonzero(is_numeric):
        is_absurd[:, field] = find_absurd_values(grid_values[:, field])
    keeps_absurd = np.zeros(len(grid_values), bool)
    if not len(rows := np.flatnonzero(is_absurd.any(1))):
        return grid_values, keeps_absurd
    may_change = (batch.grid_check_results[rows] == FAIL).any(1) | (passing == "edit")
    if passing == "auto":
        may_change |= ((np.abs(grid_values[rows]) > 0) & is_numeric & ~is_absurd[rows]).any(1)
    # A balance may tie the other absurd cells to a locked one.
    may_change &= ~(is_absurd & locked)[rows].any(1)
    keeps_absurd[rows[~may_change]] = True
    return np.where(is_absurd & ~keeps_absurd[:, None], np.nan, grid_values), keeps_absurd
