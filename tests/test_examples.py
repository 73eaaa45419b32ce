import runpy
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_example_files_match_simulator(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["make_survey.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "make_survey.py"))
    for name in ("survey.csv", "survey_truth.csv", "survey.rules"):
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


def test_editing_reduces_error_of_example_total(capsys):
    runpy.run_path(str(EXAMPLES / "edit_frame.py"))
    reported, edited, true = (
        int(line.split()[-1].replace(",", "")) for line in capsys.readouterr().out.splitlines()[-3:]
    )
    assert abs(edited - true) < abs(reported - true)
