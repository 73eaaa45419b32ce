import json

from app.cli.main import main
from tests.batches import RULES, build_batch

ERRONEOUS_RECORD = {"a": 1200, "b": 60, "total": 180}


def test_fitted_model_is_used_by_run_and_score(tmp_path, capsys):
    for name, text in {
        "data.csv": build_batch(),
        "rules": RULES,
        "one.json": json.dumps(ERRONEOUS_RECORD | {"id": "q"}),
    }.items():
        (tmp_path / name).write_text(text)
    data, rules, model, record, out = (
        str(tmp_path / name) for name in ("data.csv", "rules", "model", "one.json", "out")
    )
    assert main(["fit", data, "--rules", rules, "--out", data]) == 2
    assert main(["fit", data, "--rules", rules, "--out", model, "--effort", "0.2"]) == 0
    assert main(["run", record, "--model", model, "--out", out]) == 0
    assert "120,60,180,q,edited" in (tmp_path / "out/edited.csv").read_text()
    assert main(["score", record, "--model", model]) == 0
    assert "Did you mean 120?" in capsys.readouterr().out
    assert main(["score", record, "--model", model, "--locked", "a,b,total", "--json"]) == 3
    assert json.loads(capsys.readouterr().out)["records"][0]["status"] == "unresolved"
