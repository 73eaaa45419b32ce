import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from editrules.errors import InputError
from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL
from editrules.rules.load import load_rules
from editrules.rules.table_alignment import align_table
from editrules.tables.read import read_table


def bind_aligned(source, rules):
    ruleset = load_rules(rules)
    return bind_rules(align_table(read_table(source), ruleset), ruleset)


@pytest.mark.parametrize(
    ("cells", "listed", "expected"),
    [
        (["1", "2", "10", None], '"01", "02", "10"', ["01", "02", "10", None]),
        (["111", "4711", "1.1"], '"0111", "4711", "01.10"', ["0111", "4711", "01.10"]),
        (["RETAIL", "mining"], '"Retail", "Mining"', ["Retail", "Mining"]),
        (["RETAIL", "Mining"], '"Retail", "Mining"', ["RETAIL", "Mining"]),
        (["012", "11"], '"011", "012"', ["012", "11"]),
        (["1.100"], '"1.1", "1.10"', ["1.100"]),
    ],
)
def test_codes_are_respelled_only_if_unambiguous(cells, listed, expected):
    assert bind_aligned(pl.DataFrame({"c": cells}), f"c in [{listed}]").table.frame["c"].to_list() == expected


@pytest.mark.parametrize(("listed", "expected"), [('"no", "yes"', ["no", "yes", "7"]), ("1, 2", ["1", "2", "7"])])
def test_value_labels_are_used_if_rules_list_them(tmp_path, listed, expected):
    path = tmp_path / "data.sav"
    pyreadstat.write_sav(pd.DataFrame({"c": [1.0, 2, 7]}), str(path), variable_value_labels={"c": {1: "No", 2: "Yes"}})
    batch = bind_aligned(path, f"c in [{listed}]")
    assert batch.table.frame["c"].to_list() == expected
    assert (batch.check_results[:, 0] == FAIL).tolist() == [False, False, True]


def test_leading_zeros_are_never_removed():
    frame = pl.DataFrame({"c": ["10", "01"]})
    with pytest.raises(InputError, match="row 2, column 'c' has leading zeros"):
        bind_aligned(frame, 'c in ["1", "10"]')
    assert not (bind_aligned(frame, "c in [1, 10]").check_results == FAIL).any()


def test_wrongly_detected_encoding_is_rejected(tmp_path):
    (tmp_path / "data.csv").write_bytes("id,city\n1,Liepāja\n2,Cēsis".encode("cp1257"))
    with pytest.raises(InputError, match="Set the option 'encoding'"):
        bind_aligned(tmp_path / "data.csv", 'city in ["Liepāja", "Cēsis"]')


@pytest.mark.parametrize(("scale", "decimals"), [(1e3, 2), (1e6, 2), (1e8, 0), (1, 9)])
def test_float32_sums_pass_and_errors_fail(scale, decimals):
    goods, services, costs = (scale * np.random.default_rng(1).uniform(0.1, 1, (3, 200))).round(decimals).astype("f4")
    sales = goods + services
    profit = sales - costs
    profit[:3] += np.float32(scale / 1000)
    frame = pl.DataFrame({"goods": goods, "services": services, "sales": sales, "costs": costs, "profit": profit})
    batch = bind_aligned(frame, "profit == sales - costs\nsales == goods + services")
    assert np.argwhere(batch.check_results == FAIL).tolist() == [[0, 0], [1, 0], [2, 0]]
    assert batch.table.get_numbers("sales").to_floats() == pytest.approx(sales, rel=4e-7)
    assert decimals > 2 or max(field.decimals for field in batch.system.fields) <= decimals


def test_float32_integers_are_checked_exactly():
    frame = pl.DataFrame({"a": [8e6, 8e6], "b": [7e6, 7e6], "total": [15e6, 15e6 + 1]}).cast(pl.Float32)
    assert (bind_aligned(frame, "total == a + b").check_results[:, 0] == FAIL).tolist() == [False, True]
