"""Dates, classifications and ordinal scales: their declaration, their inference and their rules."""

from datetime import date

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.errors import InputError
from tests.rules.helpers import build_batch, check_csv


def get_types(rules, table, **options):
    return {field.name: field.type for field in editrules.check(rules, table, **options).fields}


def test_iso_dates_compare_and_subtract_in_days():
    rows = "hired,left\n2020-02-28,2020-03-01\n2021-02-28,2021-03-01\n2021-03-01,2021-02-01\n2020-01-01,\n"
    rules = 'left >= hired\nleft - hired >= 2\nhired <= date("2020-02-28")\nleft < as.Date("2021-03-01")'
    assert check_csv(rules, rows) == ["PPFU", "PFFU", "PFFP", "PFPU"]


@pytest.mark.parametrize(
    ("date_format", "cells"),
    [
        ("%Y%m%d", "20240229\n20230229\n20241301"),
        ("%d/%m/%Y", "29/02/2024\n29/02/2023\nsoon"),
        ("%d%m%Y", "1032024\n32012024\n0"),
    ],
)
def test_is_date_fails_invalid_dates(date_format, cells):
    assert check_csv(f'is_date(day, "{date_format}")\nday >= date("2024-02-29")', f"day\n{cells}\n") == ["PFF", "PFF"]


def test_native_dates_are_dates():
    table = pl.DataFrame({"start": [date(2020, 1, 5)], "end": [date(2020, 1, 1)]})
    assert get_types("end >= start", table) == {"end": "date", "start": "date"}
    assert editrules.check("end >= start", table).rules[0].failed == 1


@pytest.mark.parametrize(
    ("rules", "rows", "message"),
    [
        ('is_date(day, "%Y%m%d")\nday <= 20240630', "day\n20240101\n", "not a date. Write it as date"),
        ('is_date(day, "%Y-%m")', "day\n2024-01\n", "needs the day, the month"),
        ('day <= date("2024-02-30")', "day\n2024-01-01\n", "needs a valid date"),
        ("b >= a", "a,b\n2024-01-01,2024-01-02\n2024-01-01,2024-02-30\n", "row 2, column 'b' is not a date"),
        ("is_date(a)\nis_code(a)", "a\n2024-01-01\n", "differs from that of an earlier rule"),
        ("is_ordinal(a)", "a\nlow\nhigh\n", "order of the codes of 'a' is unknown"),
    ],
)
def test_invalid_type_use_refused(rules, rows, message):
    with pytest.raises(InputError, match=message):
        build_batch(rules, rows)


def test_codes_compare_with_a_range():
    rules = "is_code(nace)\nif (nace >= 47 & nace < 48) shop == 1"
    batch = build_batch(rules, "nace,shop\n01.11,0\n47.10,0\n47.10,1\n48.00,0\n")
    assert batch.system.fields[0].codes == ("01.11", "47.10", "48.00")
    assert check_csv(rules, "nace,shop\n01.11,0\n47.10,0\n47.10,1\n48.00,0\n")[1] == "PFPP"


@pytest.mark.parametrize(
    ("values", "rule", "expected"),
    [
        (["4711", "4771", "6201", "1071"], "if (x >= 4700 & x <= 4799) y > 0", "classification"),
        (["01.11", "10.71", "47.11"], "1 <= x <= 99", "classification"),
        (["4711", "4771", "6201", "1071"], "x >= 0", "amount"),
        (["1000", "2500", "3000", "4500"], "if (x > 2000) y > 0", "amount"),
        ([str(year) for year in range(1990, 2020)], "if (x > 2000) y > 0", "amount"),
        ([str(level) for level in range(11)], "0 <= x <= 10", "ordinal"),
        ([str(level) for level in range(11)], "0 <= x <= 10; x <= y", "amount"),
    ],
)
def test_type_inferred_from_values_and_use(values, rule, expected):
    assert get_types(rule, pl.DataFrame({"x": values * 30, "y": "20"}))["x"] == expected


def test_numbered_codes_are_ordinal_only_if_their_relations_are():
    rng = np.random.default_rng(0)
    level, stage, region = rng.integers(1, 7, (3, 1000))
    outcome = level + stage + np.array([0, 2, -2, 1, -1, 3, 0])[region] + rng.normal(size=1000)
    table = pl.DataFrame({"level": level, "stage": [f"G{value}" for value in stage], "region": region, "y": outcome})
    rules = "level in 1:6\nregion in 1:6\nstage in ['G1', 'G2', 'G3', 'G4', 'G5', 'G6']"

    assert get_types(rules, table) == {"level": "ordinal", "region": "classification", "stage": "ordinal"}
    assert get_types(rules, table, categorical=["level"])["level"] == "classification"


def test_districts_numbered_by_region_are_classifications():
    district = np.random.default_rng(0).integers(1, 25, 1000)
    table = pl.DataFrame({"district": district, "region": (district + 3) // 4})

    assert set(get_types("district in 1:24\nregion in 1:6", table).values()) == {"classification"}


def test_declared_levels_keep_their_order():
    rules = 'is_ordinal(health, ["poor", "fair", "good"])'
    batch = build_batch(rules, "health\ngood\nawful\npoor\n")
    assert batch.system.fields[0].codes == ("poor", "fair", "good", "awful")
    assert check_csv(rules, "health\ngood\nawful\npoor\n") == ["PFP"]
    assert "health: poor < fair < good (ordinal)" in str(editrules.check(rules))
