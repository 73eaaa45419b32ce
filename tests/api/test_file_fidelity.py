"""A run keeps what its input says: notation, types, codes and status flags."""

import json
from datetime import date, datetime, timedelta

import numpy as np
import openpyxl
import polars as pl
import pytest

import editrules
from editrules import InputError

RULES = "total == a + b\nkind in [1, 2]"
A, B = np.random.default_rng(1).integers(500, 1500, (2, 24))
BATCH = pl.DataFrame({"id": range(24), "a": A, "b": B, "total": A + B, "kind": [1, 2] * 12})


def run_edit(source, rules=RULES, **options):
    return editrules.edit(source, rules, effort=0.1, predictors=[], **options)


def test_european_input_gives_one_notation(tmp_path):
    rows = "".join(
        f"{index};{a:,};{b:,};{a + b:,};1;{a:,};".replace(",", ".") + f"12,5;{index % 3},5 %;+31 612 345 678;47.10\n"
        for index, (a, b) in enumerate(zip(A, B, strict=True))
    )
    (tmp_path / "data.csv").write_text("id;a;b;total;kind;register;weight;rate;phone;nace\n" + rows)
    result = run_edit(tmp_path / "data.csv", weight="weight", decimal="comma")
    result.write(tmp_path / "out")
    edited = pl.read_csv(tmp_path / "out" / "edited.csv", infer_schema=False)
    assert edited["register"].to_list() == edited["a"].to_list() == list(map(str, A))
    assert edited.select("weight", "rate", "phone", "nace").row(0) == ("12.5", "0.5%", "+31 612 345 678", "47.10")
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["encoding"] == "utf-8"
    for source in result, tmp_path / "out":
        assert editrules.estimate(source, total="register").table["estimate"][0] == 12.5 * A.sum()


def test_parquet_keeps_types(tmp_path):
    source = BATCH.with_columns(
        pl.col("a").cast(pl.Float64),
        ratio=pl.lit(0.1 + 0.2),
        small=pl.lit(3, pl.Int8),
        code=pl.lit("007"),
        day=date(2024, 1, 2),
        stamp=pl.lit(datetime(2024, 1, 2, 3)).dt.replace_time_zone("UTC"),
        flag=True,
        items=[1, 2],
    )
    source.write_parquet(tmp_path / "data.parquet")
    result = run_edit(tmp_path / "data.parquet", format="parquet")
    result.write(tmp_path / "out")
    edited = pl.read_parquet(tmp_path / "out" / "edited.parquet").drop("edit_status")
    assert edited.schema == source.schema
    assert edited.equals(source) and result.edited.drop("edit_status").equals(source)
    assert pl.read_parquet(tmp_path / "out" / "imputations.parquet")["id"].dtype == pl.Int64
    assert editrules.estimate(tmp_path / "out", total="small").table["estimate"][0] == 72


def test_workbook_keeps_types(tmp_path):
    extra = (14.4, "007", datetime(2024, 1, 2), timedelta(hours=37), True)
    workbook = openpyxl.Workbook()
    workbook.active.append([*BATCH.columns, "fte", "code", "day", "duration", "flag"])
    for row in BATCH.rows():
        workbook.active.append([*row, *extra])
    workbook.save(tmp_path / "data.xlsx")
    run_edit(tmp_path / "data.xlsx", format="xlsx").write(tmp_path / "out")
    rows = list(openpyxl.load_workbook(tmp_path / "out" / "edited.xlsx").active.values)
    assert rows[1] == (*BATCH.row(0), *extra, "unchanged")


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ('kind in ["shop", "farm"]', "values of 'kind' with guesses. The file may have other codes"),
        ("total == a - b", "other signs"),
    ],
)
def test_rule_that_nearly_all_records_fail_is_rejected(rules, message):
    with pytest.raises(InputError, match=f"24 of the 24 records .*{message}"):
        run_edit(BATCH, rules)


def test_fte_cell_is_editable_and_other_fields_are_ignored():
    batch = BATCH.with_columns(total=pl.when(id=0).then(1000 * pl.col("total")).otherwise("total"), note=pl.lit("x"))
    flags = [(0, "total", "FTE"), (1, "note", "FTI"), (2, "absent", "FTE")]
    result = run_edit(batch, cells=pl.DataFrame(flags, ["id", "FIELDID", "STATUS"], orient="row"))
    assert result.changes.select("id", "field").rows() == [(0, "total")]
    assert result.summary["diagnostics"]["fitted_on"] == 23
    assert any("ignored: absent, note" in warning for warning in result.summary["warnings"])
