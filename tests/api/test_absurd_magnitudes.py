"""A cell of absurd magnitude has no effect on other records."""

import numpy as np
import pandas as pd
import pytest

from editrules.rules.magnitudes import find_absurd_values
from tests.api.balance_batch import RULES, simulate_batch
from tests.api.short_edit import run_short_edit


def edit_with_cell(column, value, **options):
    table = simulate_batch(120).eval("register = b * 1.0123457\nmargin = (a - b) / 7.0")
    table.loc[10:29, ["a", "t", "margin"]] = np.nan
    table.loc[0, column] = value
    return run_short_edit(table, RULES, effort=0.1, impute=["margin"], predictors=["register"], **options)


def assert_other_records_equal(first, second):
    first, second = (result.imputations.query("id != 'r0'") for result in (first, second))
    pd.testing.assert_frame_equal(first, second, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("column", ["a", "register"])
@pytest.mark.parametrize("value", [1e36, -1e13])
def test_absurd_cell_acts_as_missing(column, value):
    result = edit_with_cell(column, value)

    assert_other_records_equal(result, edit_with_cell(column, np.nan))
    assert result.changes.query("id == 'r0'")["reason"].tolist() == ["impossibly large; deduced from rule total"] * (
        column == "a"
    )


def test_absurd_cell_that_must_stay_is_not_learnt_from():
    result = edit_with_cell("margin", 1e36)

    assert result.edited.loc[0, "margin"] == 1e36
    assert_other_records_equal(result, edit_with_cell("margin", -1e15))


def test_heavy_tail_and_unit_errors_not_absurd():
    values = np.random.default_rng(0).pareto(0.8, 5000).round()
    values[:50] *= 1000
    assert not find_absurd_values(values).any()
    values[:3] = 1e18, -1e36, np.nan
    assert np.flatnonzero(find_absurd_values(values)).tolist() == [0, 1]
    assert not find_absurd_values(np.array([0, 1, 5e8, np.nan])).any()
