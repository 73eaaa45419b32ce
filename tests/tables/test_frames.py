from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from editrules.errors import InputError
from editrules.tables.frames import convert_to_input_type
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table

COLUMNS = {"id": ["007", "8"], "x": [0.1 + 0.2, None], "n": [2**53 + 1, 3], "day": [date(2024, 1, 2), None]}


@pytest.mark.parametrize("source", [pl.DataFrame(COLUMNS), pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS).to_dicts()])
def test_source_types_give_same_text(source):
    assert read_table(source).frame.rows() == [("007", "0.3", "9007199254740993", "2024-01-02"), ("8", None, "3", None)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(-(10**15) + 1, 10**15 - 1), st.integers(0, 18), st.sampled_from([-np.inf, np.inf]))
def test_floats_round_to_15_digits(digits, decimals, direction):
    value = Decimal(digits).scaleb(-decimals)
    noisy = np.nextafter(float(value), direction) if 0 < abs(digits) < 10**14 else float(value)
    assert Decimal(read_table(pl.DataFrame({"x": [noisy]})).get_numbers("x").to_text()[0]) == value


def test_stored_numbers_ignore_decimal_option():
    table = read_table([{"x": 1.234}, {"x": "1.234"}, {"x": 1e-7}], TableOptions(decimal="comma"))
    assert table.get_numbers("x").to_text().to_list() == ["1.234", "1234", "0.0000001"]


def test_infinity_is_rejected():
    with pytest.raises(InputError, match="row 2, column 'x' is not a finite number"):
        read_table(pl.DataFrame({"x": [1.0, np.inf]})).get_numbers("x")


def test_pandas_result_keeps_index_and_dtypes():
    source = pd.DataFrame(
        {"size": pd.Categorical(["s", "m"]), 2024: pd.array([1, None], dtype="Int64"), "x": [1.5, np.nan]}, index=[9, 9]
    )
    edited = read_table(source).frame.with_columns(x=pl.Series(["1.5", "2"]))
    result = convert_to_input_type(source, edited, numeric_columns=["x"], unchanged_columns=["size", "2024"])
    pd.testing.assert_frame_equal(result, source.assign(x=[1.5, 2.0]).rename(columns=str))


def test_polars_result_keeps_dtypes():
    source = pl.DataFrame(COLUMNS)
    assert convert_to_input_type(
        source, read_table(source).frame, numeric_columns=["n"], unchanged_columns=["x", "day"]
    ).equals(source)
