from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from editrules.errors import InputError
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table


def parse_numbers(*cells, **options):
    return read_table(pl.DataFrame({"x": cells}), TableOptions(**options)).get_numbers("x")


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        (" 12 ", 12),
        ("+12", 12),
        ("\u221212", -12),
        ("12-", -12),
        ("(1,200.50)", -1200.5),
        ("1.200,50", 1200.5),
        ("1\u00a0200,5", 1200.5),
        ("1'200.5", 1200.5),
        ("1,234,567", 1234567),
        ("1.234.567", 1234567),
        ("12,34,567", 1234567),
        ("0,125", 0.125),
        (".5", 0.5),
        ("5.", 5),
        ("12,-", 12),
        ("1.5E+3", 1500),
        ("1,5e-2", 0.015),
        ("-$1,200.50", -1200.5),
        ("12,50 €", 12.5),
        ("9570 kr", 9570),
        ("kr. 1.200,50", 1200.5),
        ("EUR -12", -12),
        ("12 zł", 12),
        ("US$ 12", 12),
        (" $(1,200.50)", -1200.5),
        (" $-   ", 0),
        (" -   ", 0),
        (" -   € ", 0),
        ("12,5 %", 12.5),
        ("\uff11\uff12", 12),
    ],
)
def test_number_notations(cell, value):
    assert parse_numbers(cell).to_floats()[0] == value


@pytest.mark.parametrize(
    "cell",
    ["twelve", "12 kg", "1,2,3", "12 34", "1-2", "-", "--5", "(-5)", "inf", "#DIV/0!", "<5", "1e9999", "9" * 500],
)
def test_non_number_is_rejected_with_location(cell):
    with pytest.raises(InputError, match="row 2, column 'x' is not a number") as error:
        parse_numbers("1", cell)
    assert cell == "-" or cell not in str(error.value)


def test_mixed_currencies_are_rejected():
    with pytest.raises(InputError, match="not a number"):
        parse_numbers("$5", "€5")


def test_mixed_decimal_marks_are_rejected():
    with pytest.raises(InputError, match=r"row 1.*decimal point.*row 2.*decimal comma"):
        parse_numbers("1.5", "2,5")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;x\na;1.234\nb;2,5", 1234),
        ("id;x\na;1.234\nb;2.5", 1.234),
        ("id;x;y\na;1.234;0,5\nb;950;1", 1234),
        ("id;x;y\na;1.234;1.234.567\nb;2.950;1", 1234),
        ("id;x;y\na;1,234;0,5\nb;2,950;1", 1.234),
        ("id,x\na,1.234\nb,2.950", 1.234),
        ('id,x\na,"1,234"\nb,950', 1234),
    ],
)
def test_ambiguous_mark_is_inferred_from_data(read_text, text, expected):
    assert read_text(text).get_numbers("x").to_floats()[0] == expected


@pytest.mark.parametrize(
    "text",
    [
        "id;x\na;1.234\nb;2.950",
        "id\tx\na\t1,234\nb\t950",
        "id,x\na,1.234\nb,950",
        "id;x;activity\na;1.234;47.11\nb;950;62.01",
        "id;x;activity\na;1,234;47.11\nb;2,950;62.01",
    ],
)
def test_ambiguous_mark_requires_option(read_text, text):
    with pytest.raises(InputError, match=r"row 2, column 'x' is ambiguous.*'decimal'"):
        read_text(text).get_numbers("x")
    first_values = {read_text(text, decimal=mark).get_numbers("x").to_floats()[0] for mark in ("point", "comma")}
    assert first_values == {1.234, 1234}


def test_decimal_option_is_validated():
    with pytest.raises(InputError, match="not a number with a decimal comma"):
        parse_numbers("12.5", decimal="comma")


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.decimals(-(10**9), 10**9, places=2), min_size=1, max_size=4),
    st.sampled_from([",.", ".,", " ,", "'."]),
    st.sampled_from([0, 2]),
)
def test_formatted_numbers_round_trip(values, marks, decimals):
    cells = [f"{value:,.{decimals}f}".translate(str.maketrans(",.", marks)) for value in values]
    with_option = parse_numbers(*cells, decimal="point" if marks[1] == "." else "comma")
    assert [Decimal(cell) for cell in with_option.to_text()] == [round(value, decimals) for value in values]
    if decimals:
        assert parse_numbers(*cells).to_text().equals(with_option.to_text())


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        (("5", "-"), "If a dash means zero"),
        (("0", " - "), "If a dash means zero"),
        (("5%", "0.07"), "as percentages, or none"),
        (("5 EUR", "7 USD"), "one currency"),
        (("5", "7 kg"), "without a unit"),
    ],
)
def test_ambiguous_cell_gets_specific_advice(cells, advice):
    with pytest.raises(InputError, match=advice):
        parse_numbers(*cells)


def test_declared_dash_is_missing_despite_padding():
    assert parse_numbers("5", " - ", missing=["-"]).to_text().to_list() == ["5", None]
