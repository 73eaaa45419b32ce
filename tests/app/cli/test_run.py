import subprocess
import sys

import pytest

import editrules
from app.cli.main import main
from tests.batches import INFEASIBLE_RULES, RULES, build_batch, compute_expected_result
from tests.servers import read_result_files


@pytest.fixture
def run_cli(tmp_path):
    def run_command(*flags, rules=RULES):
        (tmp_path / "data.csv").write_text(build_batch())
        (tmp_path / "rules.txt").write_text(rules)
        files = [tmp_path / "data.csv", "--rules", tmp_path / "rules.txt", "--out", tmp_path / "out"]
        return main(["run", *map(str, files), *flags])

    return run_command


def test_flags_of_each_type_reach_library(run_cli, tmp_path, capsys):
    assert run_cli("--seed", "3", "--trusted", "a,b", "--priors", '{"total": [1, 9]}', "--no-accept-negative") == 0
    options = {"seed": 3, "trusted": ["a", "b"], "priors": {"total": (1, 9)}}
    editrules.edit(tmp_path / "data.csv", RULES, **options).write(tmp_path / "library")
    assert (
        read_result_files(tmp_path / "out")
        == read_result_files(tmp_path / "library")
        != compute_expected_result(build_batch())
    )
    assert "30 records" in capsys.readouterr().out


def test_unresolved_records_give_exit_status_3(run_cli):
    assert run_cli("--trusted", "a,b,total") == 3


@pytest.mark.parametrize(
    ("flags", "rules", "expected_message"),
    [
        ([], INFEASIBLE_RULES, "infeasible"),
        ([], "absent >= 0", "absent"),
        (["--imputations", "0"], RULES, "--imputations"),
    ],
)
def test_bad_input_gives_exit_status_2_and_no_files(run_cli, tmp_path, capsys, flags, rules, expected_message):
    assert run_cli(*flags, rules=rules) == 2
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_unwritable_output_directory_is_rejected(run_cli, tmp_path):
    (tmp_path / "out").write_text("a file")
    assert run_cli() == 2


def test_internal_error_omits_exception_message(run_cli, monkeypatch, capsys):
    monkeypatch.setattr(editrules, "edit", lambda *_, **__: float("CONFIDENTIAL"), raising=False)
    assert run_cli() == 1
    printed = capsys.readouterr().err
    assert "ValueError" in printed
    assert "CONFIDENTIAL" not in printed


@pytest.mark.parametrize(
    ("module", "forbidden"),
    [("main", {"pydantic", "numpy", "rich"}), ("run", {"fastapi", "sqlalchemy", "celery", "httpx", "numba"})],
)
def test_commands_import_libraries_lazily(module, forbidden):
    program = f"import sys, app.cli.{module}; assert not {forbidden} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_unreachable_known_total_gives_exit_status_2(run_cli, tmp_path, capsys):
    (tmp_path / "totals.csv").write_text("field,total\nb,1\n")
    assert run_cli("--totals", str(tmp_path / "totals.csv"), "--effort", "0.1") == 2
    assert "The known total of 'b'" in capsys.readouterr().err
