from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction

import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from editrules.tables.numbers import NumericColumn
from editrules.tables.write import format_units


def build_column(*cells):
    return NumericColumn(pl.Series(cells, dtype=pl.String))


def test_decimals_ignore_trailing_zeros():
    assert build_column("100", "1.2500", None).decimals == 2
    assert build_column("100.00").decimals == 0
    assert build_column(None).decimals == 0


def test_exact_value_keeps_all_digits():
    assert build_column("123456789012345678901.123456789").get_exact_value(0) == Fraction(
        123456789012345678901123456789, 10**9
    )


def test_missing_cells_are_nan():
    for cell in ("1.5", "1.55"):
        assert np.isnan(build_column(cell, None).to_units(1)).tolist() == [False, True]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(-(2**53), 2**53), st.integers(0, 25))
def test_units_round_trip(units, decimals):
    column = NumericColumn(format_units([float(units)], decimals))
    assert column.get_exact_value(0) == Fraction(units, 10**decimals)
    assert column.to_units(decimals)[0] == units


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.decimals(-(10**6), 10**6, places=4), st.integers(0, 5))
def test_extra_decimals_round_half_away_from_zero(value, decimals):
    expected = value.scaleb(decimals).quantize(Decimal(1), ROUND_HALF_UP)
    assert build_column(format(value, "f")).to_units(decimals)[0] == expected
