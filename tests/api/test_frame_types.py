"""Result frames have the types of the input frame."""

import numpy as np
import pandas as pd
import polars as pl

import editrules
from tests.api.balance_batch import RULES, simulate_batch


def test_frame_types_preserved():
    table = simulate_batch(30).assign(id=range(30), day=pd.Timestamp("2020-02-03")).set_axis(range(100, 130))
    result = editrules.edit(table, RULES, effort=0.1)
    pd.testing.assert_frame_equal(result.edited[["id", "group", "day"]], table[["id", "group", "day"]])
    assert result.review["id"].dtype == np.int64
    frame = pl.DataFrame({"a": [1, 2], "b": [3, 4], "t": [4, None]})
    assert editrules.edit(frame, RULES, effort=0.1).edited.rows() == [(1, 1, 3, 4, "unchanged"), (2, 2, 4, 6, "edited")]


def test_boolean_and_categorical_dtypes_and_index_preserved():
    sizes = pd.Categorical(["small", "large", None, "small"], ["small", "large"], ordered=True)
    table = pd.DataFrame({"open": [True, False, True, False], "size": sizes, "a": [1, 2, 3, 4]}, index=[9, 7, 5, 3])
    rules = 'if (open) a > 0\nsize in ["small", "large"]'

    result = editrules.edit(table, rules, effort=0.1)

    assert result.edited["open"].equals(table["open"])
    assert result.edited["size"].dtype == result.imputations["size"].dtype == table["size"].dtype
    assert result.error_probabilities.index.equals(table.index)
    frame = pl.DataFrame(
        {"open": [True, None], "a": [1, 0], "size": pl.Series(["small"] * 2, dtype=pl.Enum(["small", "large"]))}
    )
    edited = editrules.edit(frame, rules, effort=0.1).edited
    assert (edited["open"].to_list(), edited["size"].dtype) == ([True, False], frame["size"].dtype)
