"""Editing under a hard product rule."""

import numpy as np
import polars as pl
import pytest

import editrules

RULES = "value == price * quantity within 1\ntotal == value + freight\nprice > 0\nquantity >= 1\nfreight >= 0"


@pytest.mark.parametrize("method", ["bayes", "minimum-change"])
def test_product_errors_located_and_missing_factors_filled(method):
    rng = np.random.default_rng(0)
    price, quantity = np.exp(rng.normal(3, 0.2, 400)).round(2), np.ceil(np.exp(rng.normal(3, 0.3, 400)))
    value, freight = np.rint(price * quantity), rng.integers(5, 50, 400)
    truth = np.column_stack([price, quantity, value, freight, value + freight])
    reported = truth.copy()
    for column in range(3):
        reported[10 * column : 10 * column + 10, column] *= 10
        reported[30 + 10 * column : 40 + 10 * column, column] = np.nan
    reported[60:65, :2] = reported[65:70, 1:3] = np.nan
    names = ["price", "quantity", "value", "freight", "total"]

    result = editrules.edit(pl.DataFrame(reported.round(2), names).fill_nan(None), RULES, method=method, effort=0.5)

    edited = result.edited.select(names).to_numpy()
    assert result.unresolved == 0
    assert (
        result.imputations.select((pl.col("value") - pl.col("price") * pl.col("quantity")).abs()).max().item()
        <= 1 + 1e-9
    )
    assert edited[70:] == pytest.approx(truth[70:])
    assert edited[30:60] == pytest.approx(truth[30:60], rel=0.01)
    if method == "bayes":
        assert np.isclose(edited[:30], truth[:30], rtol=0.01).all(1).sum() >= 29
        assert edited[60:70, 2:] == pytest.approx(truth[60:70, 2:])
