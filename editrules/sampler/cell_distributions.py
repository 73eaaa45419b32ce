"""The distribution of each changed cell, given which cells of its record the edited file changes."""

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray

_MIN_ATOM = 0.3  # a smaller fraction of equal draws may be only a chain that did not move


def describe_conditional_draws(
    cells: StructuredArray,
    draws: FloatArray,
    reported: FloatArray,
    edited: FloatArray,
    indices: IntArray,
    is_categorical: BoolArray,
    routed_fields: list[int],
) -> None:
    """Set `median`, `spread`, `atom`, `minimum` and `maximum` of `cells`, from the draws with the edited error pattern.

    Parameters
    ----------
    cells : ndarray of CHANGE
    draws : ndarray of shape (record_count, draw_count, field_count)
    reported, edited : ndarray of shape (record_count, field_count)
    indices : ndarray of shape (len(cells),)
        Each cell's row of those arrays.
    is_categorical : ndarray of shape (field_count,)
        The spread of a categorical cell is the probability of another category than the edited one.
    routed_fields : list of int
        Where the edited value is an answer, zeros do not count towards the median, since a skipped cell is 0 too.
    """
    has_pattern = ((draws == reported[:, None]) == (edited == reported)[:, None]).all(2)
    values = np.where(has_pattern[indices], draws[indices, :, cells["field"]], np.nan)
    # The edited value is one of the draws, unless the exact check replaced it.
    values, is_category = np.column_stack([values, cells["edited"]]), is_categorical[cells["field"]]
    cells["minimum"], cells["maximum"] = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
    is_answer = np.isin(cells["field"], routed_fields) & ~is_category & (cells["edited"] != 0)
    values = np.sort(np.where(is_answer[:, None] & (values == 0), np.nan, values))
    counts = (~np.isnan(values)).sum(1)
    cells["median"] = np.where(is_category, cells["edited"], values[np.arange(len(cells)), (counts - 1) // 2])
    distances = np.nan_to_num(np.abs(values - cells["median"][:, None]))
    unequal_counts = (distances > 0).sum(1)
    atom = 1 - unequal_counts / counts
    cells["atom"] = atom * (atom >= _MIN_ATOM)
    spread = distances.sum(1) / np.maximum(unequal_counts, 1)
    cells["spread"] = np.where(is_category, 1 - atom, spread)
