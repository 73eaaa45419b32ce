import json

from app.cli.main import main


def test_pool_reads_estimates_file(tmp_path, capsys):
    (tmp_path / "own.csv").write_text("term,estimate,std_error\ngini,0.25,0.5\ngini,0.75,0.5\n")
    assert main(["pool", str(tmp_path / "own.csv"), "--df", "20", "--json"]) == 0
    [row] = json.loads(capsys.readouterr().out)["estimates"]
    assert (row["term"], row["estimate"], row["within"]) == ("gini", 0.5, 0.25)


def test_pool_does_not_overwrite_input(tmp_path):
    path, text = tmp_path / "estimates.csv", "estimate,variance\n1,1\n2,1\n"
    path.write_text(text)
    assert main(["pool", str(path), "--out", str(path)]) == 2
    assert path.read_text() == text
