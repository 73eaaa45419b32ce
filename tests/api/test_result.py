import json

import polars as pl
import pytest

import editrules
from editrules.inference.completed_datasets import read_result_table
from editrules.results import tables
from editrules.tables import write
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells, read_table
from tests.batches import RULES, build_batch

TABLES = ("edited", "error_probabilities", "imputations", "changes", "review")


def run_edit(directory, text=None, **options):
    (directory / "data.csv").write_text(text or build_batch())
    return editrules.edit(directory / "data.csv", RULES, effort=0.1, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_chunked_tables_equal_unchunked(tmp_path, monkeypatch, suffix):
    text = build_batch().replace("r29,183,", "r29,183.5,").replace("r3,121,", "r3,,")
    assert "183.5" in text
    result = run_edit(tmp_path, text, format=suffix, banff_status="impute")
    result.write(tmp_path / "whole")
    monkeypatch.setattr(write, "_CHUNK_CELL_COUNT", 20)
    result.write(tmp_path / "pieces")
    for name in (*TABLES, "status"):
        unchunked, chunked = (
            read_cells(tmp_path / directory_name / f"{name}.{suffix}", TableOptions()).frame
            for directory_name in ("whole", "pieces")
        )
        assert len(unchunked) and chunked.equals(unchunked), name
    if suffix == "parquet":
        assert pl.read_parquet(tmp_path / "pieces" / "imputations.parquet")["a"].max() >= 183.5


def test_write_replaces_other_format_and_keeps_unrelated_files(tmp_path):
    output_directory = tmp_path / "out"
    run_edit(tmp_path, banff_status="impute").write(output_directory)
    (output_directory / "edited.xlsx").write_text("the user's own")
    run_edit(tmp_path, format="parquet").write(output_directory)
    assert not list(output_directory.glob("*.csv"))
    (output_directory / "status.csv").write_text("the user's own")
    run_edit(tmp_path).write(output_directory)
    assert not list(output_directory.glob("*.parquet"))
    assert (
        (output_directory / "edited.xlsx").read_text()
        == (output_directory / "status.csv").read_text()
        == "the user's own"
    )


def test_failed_write_keeps_previous_result(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    run_edit(tmp_path).write(tmp_path / "out")
    before, later = read_files(tmp_path / "out"), run_edit(tmp_path, seed=2)
    monkeypatch.setattr(tables, "build_value_column", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        later.write(tmp_path / "out")
    assert read_files(tmp_path / "out") == before


def test_formula_escaped_ids_match_original_ids(tmp_path):
    text = build_batch().replace("\nr1,", "\n-r1,").replace("\nr2,", "\n=r2,")
    run_edit(tmp_path, text).write(tmp_path / "out")
    data, written = read_table(tmp_path / "data.csv"), read_table(tmp_path / "out" / "edited.csv")
    assert written.ids[1:3].to_list() == ["'-r1", "'=r2"]
    assert data.find_rows(written.ids).to_list() == written.find_rows(data.ids).to_list() == list(range(30))


def test_summary_records_decimal_mark_of_output(tmp_path):
    rows = "".join(f"{n};{n},5;2;{n + 2},5;1,25{n % 10}\n" for n in range(30))
    run_edit(tmp_path, "id;a;b;total;w\n" + rows, weight="w").write(tmp_path / "out")
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["decimal_marks"] == {"w": "point"}
    total = editrules.estimate(tmp_path / "out", total="b").table["estimate"][0]
    assert total == pytest.approx(sum(2 * float(f"1.25{n % 10}") for n in range(30)))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_manual_corrections_in_changes_and_reported_totals(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(write, "_CHUNK_CELL_COUNT", 20)
    decisions = [("r29", "a", "183"), ("r7", "total", "246"), ("r28", "b", "48.5"), ("r0", "total", "140")]
    cells = [{"id": name, "field": field, "mark": "decided", "value": value} for name, field, value in decisions]
    result = run_edit(tmp_path, cells=cells, format=suffix, banff_status="impute")
    result.write(tmp_path / "out")
    changes = read_result_table(tmp_path / "out" / f"changes.{suffix}").frame
    assert changes["id"].str.slice(1).cast(int).is_sorted()
    by_clerks = changes.filter(reason="decided in review").select("id", "reported", "edited", "probability")
    assert by_clerks.rows() == [("r0", "1400", "140", None), ("r7", "2460", "246", None), ("r28", "48", "48.5", None)]
    assert result.edited["edit_status"].gather([0, 7, 29]).to_list() == ["edited", "edited", "unchanged"]
    assert result.summary["cells"]["decided"] == 4 and "Clerks decided 4 cells" in result.report
    reported = pl.read_csv(tmp_path / "data.csv")["total"].sum()
    assert result.summary["fields"][2]["reported_total"] == reported and f">{reported:,.1f}<" in result.report
    assert editrules.estimate(tmp_path / "out", total="total").table["raw"][0] == reported
    assert len(read_result_table(tmp_path / "out" / f"status.{suffix}").frame.filter(STATUS="IRV")) == 3


def test_previous_period_with_formula_escaped_ids(tmp_path):
    text = build_batch().replace("\nr", "\n-r")
    run_edit(tmp_path, text).write(tmp_path / "out")
    later = run_edit(tmp_path, text, previous=tmp_path / "out" / "edited.csv")
    assert later.summary["history"]["matched"] == later.summary["records"]["total"]
