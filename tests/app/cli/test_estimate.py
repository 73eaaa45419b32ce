import json

import polars as pl

import editrules
from app.cli.main import main
from tests.batches import RULES, build_batch
from tests.servers import read_result_files


def test_estimate_reads_result_directory(tmp_path, capsys):
    (tmp_path / "data.csv").write_text(build_batch())
    editrules.edit(tmp_path / "data.csv", RULES, effort=0.1).write(tmp_path)
    arguments = ["estimate", str(tmp_path), "--total", "a,total", "--linear", "a ~ b", "--population", "300"]
    assert main([*arguments, "--out", str(tmp_path / "out.csv")]) == 0
    assert "95% intervals from 5 imputations" in capsys.readouterr().out
    assert main([*arguments, "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)["estimates"]
    assert [row["estimate"] for row in rows] == pl.read_csv(tmp_path / "out.csv")["estimate"].to_list()
    assert rows[0]["raw"] == 10 * pl.read_csv(tmp_path / "data.csv")["a"].sum()
    assert main(["estimate", str(tmp_path / "nowhere")]) == 2


def test_commands_do_not_overwrite_edit_result(tmp_path, capsys):
    data, result = tmp_path / "data.csv", tmp_path / "result"
    data.write_text(build_batch())
    editrules.edit(data, RULES, effort=0.1).write(result)
    before = read_result_files(result)
    assert main(["estimate", str(result), "--out", str(result / "edited.csv")]) == 2
    assert main(["regress", str(data), "a ~ b", "--draws", "100", "--out", str(result)]) == 2
    assert "holds the result of an edit" in capsys.readouterr().err
    assert read_result_files(result) == before
    assert main(["estimate", str(result), "--out", str(result / "new" / "totals.csv")]) == 0
