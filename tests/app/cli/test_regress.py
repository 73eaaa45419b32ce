from pathlib import Path

from app.cli.main import main

DATA = str(Path(__file__).parents[3] / "examples" / "reading.csv")


def test_regress_runs_reading_example(tmp_path, capsys):
    arguments = ["regress", DATA, "read ~ parents + iq + ses + treat", "--auxiliary", "absent", "--draws", "200"]
    assert main([*arguments, "--priors", '{"treat": [0, 10]}', "--out", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("r_squared", "complete case", "multiple imputation", "rhat"))
    assert (tmp_path / "draws.nc").exists()
    assert main(["regress", DATA, "read ~ exp(iq)"]) == 2
