"""The manual's commands and Python examples, run as they are written. Those of the service are in tests/app."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import polars
import pytest

import editrules
from app.cli.main import main

ROOT = Path(__file__).parents[1]
# These install, take minutes, or need a package that the project does not.
NOT_RUN = re.compile(r"pip install|benchmarks|\bbig\b|arviz")


def extract_code_lines(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if not NOT_RUN.search(line)]


def run_commands(page):
    for line in filter(None, extract_code_lines(page, "sh")):
        program, *arguments = shlex.split(line, comments=True)
        if program == "editrules":
            assert main(arguments) == 0, line
        elif program == "python":
            subprocess.run([sys.executable, *arguments], check=True)
        else:
            subprocess.run(line, shell=True, check=True)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_tutorial_output_matches_text(checkout, capsys):
    run_commands("docs/tutorial.md")
    printed = capsys.readouterr().out
    assert "91 fail, 95 are undecided" in printed
    assert "other_costs = 450, total_costs = 2592" in printed and "other_costs = 990, profit = -288" in printed
    raw, _, estimate = (int(value.replace(",", "")) for value in printed.partition("construction")[2].split()[:3])
    assert round(raw / estimate) == 16
    assert (checkout / "result" / "report.html").exists()


def test_monthly_tutorial_covers_true_growth(checkout, capfd):
    run_commands("docs/monthly.md")
    printed = capfd.readouterr().out
    assert "20 births, 20 deaths" in printed and "growth of total" in printed
    _, february, march = (
        int(total.replace(",", "")) for total in re.findall(r"true weighted turnover is (\S+)", printed)
    )
    estimates = editrules.estimate("monthly/march", previous="monthly/february", total="turnover").table
    total, change, growth = estimates.iter_rows(named=True)
    assert growth["lower"] < march / february - 1 < growth["upper"] and change["std_error"] < total["std_error"]


def test_census_tutorial_runs(checkout, capsys):
    run_commands("docs/census.md")
    exec("\n".join(extract_code_lines("docs/census.md", "python")), {"editrules": editrules})
    printed = capsys.readouterr().out
    assert "1,000 groups by household" in printed and "0 are unresolved" in printed
    assert "[('2', 'age'," in printed and "[('2', 'relation', 'parent')]" in printed


@pytest.mark.parametrize(
    ("pages", "data"),
    [
        (["README.md"], "survey"),
        (["docs/options.md", "docs/results.md", "docs/estimates.md"], "survey"),
        (["docs/patterns.md"], "survey"),
        (["docs/evaluate.md"], "survey"),
        (["docs/models.md"], "survey"),
        (["docs/regression.md"], "reading"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_documented_examples_run(checkout, pages, data):
    frame = polars.read_csv(f"examples/{data}.csv")
    frame.head(5).write_csv("late.csv")
    frame.head(1).write_json("one.json")
    rules = Path("examples/survey.rules").read_text()
    namespace = {"editrules": editrules, "polars": polars, "frame": frame, "rules": rules, "late": frame.head(5)}
    for page in pages:
        run_commands(page)
        code = extract_code_lines(page, "python")
        assert code, page
        exec("\n".join(code), namespace)
