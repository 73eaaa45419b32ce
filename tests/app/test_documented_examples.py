"""The examples of docs/api.md, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.batches import RULES, build_batch, compute_expected_result

PAGE = Path(__file__).parents[2] / "docs" / "api.md"


@pytest.mark.parametrize("language", ["bash", "r", "python"])
def test_api_example(service, require_program, tmp_path, language):
    match language:
        case "bash":
            require_program("curl")
            runner = [require_program("bash"), "-e"]
        case "r":
            runner = [require_program("Rscript")]
            if subprocess.run([*runner, "-e", "library(httr)"], capture_output=True).returncode:
                pytest.skip("R's package httr is not installed")
        case _:
            runner = [sys.executable]
    (tmp_path / "example").write_text(re.search(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    (tmp_path / "survey.csv").write_text(build_batch())
    (tmp_path / "survey.rules").write_text(RULES)
    subprocess.run(
        [*runner, "example"], cwd=tmp_path, env=service.environment | {"EDITRULES_URL": service.url}, check=True
    )
    assert (
        next(tmp_path.rglob("edited.csv")).read_bytes() == compute_expected_result(build_batch(), seed=7)["edited.csv"]
    )


def test_models_example(service, require_program, tmp_path):
    require_program("curl")
    example = re.search(r"```bash\n(.*?)```", PAGE.with_name("models.md").read_text(), re.DOTALL)[1]
    for name, text in {"survey.csv": build_batch(), "survey.rules": RULES, "late.csv": build_batch(2)}.items():
        (tmp_path / name).write_text(text)
    environment = service.environment | {"EDITRULES_URL": service.url}
    run = subprocess.run(
        [require_program("bash"), "-ec", example], cwd=tmp_path, env=environment, capture_output=True, check=True
    )
    assert b"Did you mean 120?" in run.stdout and b'"kind":"edit"' in run.stdout
