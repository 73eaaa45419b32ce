"""Small batches for tests of the service, and the library's results for them."""

import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path

import polars as pl

import editrules
from editrules.simulation.census import example_census
from tests.servers import read_result_files
from workers.schemas import Actor
from workers.store import jobs

RULES = "sum: total == a + b\na >= 0\nb >= 0\n"
INFEASIBLE_RULES = "low: a <= 1\nhigh: a >= 2\n"


def build_batch(records=30):
    """Return CSV text in which every seventh total is ten times too large."""
    rows = [(number, 100 + number * 37 % 90, 40 + number * 11 % 50) for number in range(records)]
    lines = [f"r{number},{a},{b},{(a + b) * (1 if number % 7 else 10)}\n" for number, a, b in rows]
    return "id,a,b,total\n" + "".join(lines)


@cache
def compute_expected_result(data, rules=RULES, **options):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "data.csv").write_text(data)
        editrules.edit(directory / "data.csv", rules, **options).write(directory / "result")
        return read_result_files(directory / "result")


def create_job(context, organisation="census", key_id="key", data=None, kind="edit", model_file=None, **fields):
    """Insert a job directly into the job store."""
    with context.scratch.create_directory() as inputs:
        (inputs / "data").write_text(data or build_batch())
        if model_file:
            (inputs / "model").write_bytes(model_file)
        (inputs / "rules.txt").write_text(RULES)
        submission = jobs.Submission(kind, inputs, **{"options": {}} | fields)
        return jobs.submit_job(context, Actor(organisation, key_id), submission)


def override_settings(context, **settings):
    return replace(context, settings=context.settings.model_copy(update=settings))


CENSUS_HOUSEHOLD = [("head", 41), ("partner", 43), ("child", 72)]


def build_census():
    """Return the data and rules of a small census. Its first three records are `CENSUS_HOUSEHOLD`."""
    census = example_census(150)
    shared = {"household": 0, "language": "welsh", "income": 0, "tenure": "owned", "household_income": 0}
    members = [
        {"id": index, "relation": relation, "age": age, "sex": ("female", "male")[index % 2]} | shared
        for index, (relation, age) in enumerate(CENSUS_HOUSEHOLD, 9000)
    ]
    return pl.concat([pl.DataFrame(members), census.data], how="diagonal_relaxed").write_csv(), census.rules
