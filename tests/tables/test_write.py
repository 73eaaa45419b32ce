import csv

import numpy as np
import openpyxl
import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables.formula_escape import unescape_formulas
from editrules.tables.read import read_table
from editrules.tables.write import format_units, write_table

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\t=1+1", "=\n1+1"]


def test_format_units():
    text = format_units(np.array([-5, -0.0, np.nan, 1200, 1e18]), 2)
    assert text.to_list() == ["-0.05", "0", None, "12", "10000000000000000"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_round_trip_is_exact_and_reproducible(tmp_path, suffix):
    frame = pl.DataFrame(
        {"id": ["007", "8"], "x": ["-0.05", None], "long": ["12345678901234567.89", "1.25"], "n": ["9" * 45, "1"]}
    )
    paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
    for path in paths:
        write_table(frame, path, numeric_columns=["x", "long", "n"])
    assert read_table(paths[0]).frame.equals(frame)
    assert paths[0].read_bytes() == paths[1].read_bytes()


def test_parquet_numeric_dtypes(tmp_path):
    write_table(
        pl.DataFrame({"id": ["1"], "n": ["1"], "x": ["1.5"]}), tmp_path / "a.parquet", numeric_columns=["n", "x"]
    )
    assert pl.read_parquet(tmp_path / "a.parquet").dtypes == [pl.String, pl.Int64, pl.Float64]


def test_csv_escapes_only_formulas(tmp_path):
    harmless = ["-5", "+1.5e3", "-1.234,5", "-", "a=b"]
    frame = pl.DataFrame({"=note": FORMULAS + harmless})
    write_table(frame, tmp_path / "a.csv")
    written = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    assert written["'=note"].to_list() == ["'" + text.replace("\t", "\t'") for text in FORMULAS] + harmless
    assert frame["=note"].to_list() == FORMULAS + harmless


def test_xlsx_cell_types(tmp_path):
    texts = [*FORMULAS, "{=1+1}"]
    write_table(pl.DataFrame({"note": texts, "x": "-1.5"}), tmp_path / "a.xlsx", numeric_columns=["x"])
    rows = list(openpyxl.load_workbook(tmp_path / "a.xlsx").active.iter_rows(min_row=2))
    assert [(note.value, note.data_type, x.value) for note, x in rows] == [(text, "s", -1.5) for text in texts]


@pytest.mark.parametrize(
    ("frame", "name", "message"),
    [
        (pl.DataFrame({"x": ["a"]}), "a.txt", "must end in"),
        (pl.DataFrame({"x": ["a" * 40_000]}), "a.xlsx", "more text in a cell"),
        (pl.select(x=pl.repeat(1, 2**20)), "a.xlsx", "more rows"),
    ],
)
def test_unwritable_table_is_rejected(tmp_path, frame, name, message):
    with pytest.raises(InputError, match=message):
        write_table(frame, tmp_path / name)


@pytest.mark.parametrize("separator", ",;\t")
def test_csv_has_no_formula_under_any_separator(tmp_path, separator):
    notes = ["x;=1+1;", "x\t@SUM(A1)", "x\n=1+1", 'x;"=1+1', "x,=1+1", "1;-5;2"]
    write_table(pl.DataFrame({"id": "a", "note": notes}), tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip('"').startswith(("=", "@"))]
    assert unescape_formulas(pl.read_csv(tmp_path / "a.csv")["note"]).to_list() == notes
    assert "1;-5;2" in (tmp_path / "a.csv").read_text()
