import json
from pathlib import Path

from app.cli.main import main

EXAMPLES = Path(__file__).parents[3] / "examples"
COMMAND = ["evaluate", str(EXAMPLES / "survey.csv"), "--rules", str(EXAMPLES / "survey.rules"), "--effort", "0.1"]


def test_text_output_matches_json(capsys):
    assert main([*COMMAND, "--kinds", "factor,sign", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert set(figures["score"]["kinds"]) == {"factor", "sign"}
    assert main([*COMMAND, "--kinds", "factor,sign"]) == 0
    assert f"{figures['sound_records']} of your 500 records" in capsys.readouterr().out


def test_invalid_error_rate_exits_with_status_2(capsys):
    assert main([*COMMAND, "--error-rate", "20"]) == 2
    assert "--error-rate" in capsys.readouterr().err
