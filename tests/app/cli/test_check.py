import json

import pytest

from app.cli.main import main


@pytest.fixture
def write_inputs(tmp_path):
    def write_files(rules, data=None):
        paths = {tmp_path / "rules.txt": rules, tmp_path / "data.csv": data}
        return [str(path) for path, text in paths.items() if text and path.write_text(text)]

    return write_files


def test_check_prints_findings(write_inputs, capsys):
    assert main(["check", *write_inputs("sum: t == a + b\na >= 0\nb >= 0\nt >= 0", "id,a,b,t\nu,9,,5\nv,1,1,3")]) == 0
    printed = capsys.readouterr().out
    assert "rule_4 (t >= 0) follows from sum, rule_2, rule_3" in printed
    assert "u, because of sum, rule_3" in printed


def test_check_applies_options_to_json_report(write_inputs, capsys):
    assert main(["check", *write_inputs("t == a + b", "a,b,t\n1,1,3"), "--json", "--tolerance", "1"]) == 0
    assert json.loads(capsys.readouterr().out)["rules"][0]["passed"] == 1


@pytest.mark.parametrize(("rules", "expected_message"), [("x > 1\nx < 0", "Infeasible"), ("x = 1", "line 1, column 3")])
def test_unusable_rules_exit_with_status_2(write_inputs, capsys, rules, expected_message):
    assert main(["check", *write_inputs(rules)]) == 2
    assert expected_message in capsys.readouterr().out
