"""Results for degenerate batches and unusual rules."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import editrules
from tests.api.short_edit import run_short_edit

BALANCE_RULES = "a >= 0\nb >= 0\nt == a + b"


DEGENERATE_BATCHES = {
    "one record": [(1, 2, 4)],
    "three records": [(10, 20, 30), (11, 19, 31), (None, 5, 9)],
    "no passing record": [(at, 2 * at, 3 * at + 7) for at in range(10, 29)],
    "no failing record": [(at, 2 * at, 3 * at) for at in range(10, 40)],
    "constant columns": [(5, 5, 10)] * 30 + [(5, 50, 10), (None, None, None)],
    "all zero": [(0, 0, 0)] * 30 + [(0, 3, 0), (None, 0, None)],
    "duplicated columns": [(at**3, at**3, 2 * at**3) for at in range(5, 60)] + [(800, 8000, 1600)],
    "huge": [(10**12 + at, 3 * 10**12 - at * 10**9, 4 * 10**12 + at - at * 10**9 + (at < 3)) for at in range(30)],
}


@pytest.mark.parametrize("name", DEGENERATE_BATCHES)
def test_degenerate_batch_passes_rules(name):
    table = pl.DataFrame(DEGENERATE_BATCHES[name], ["a", "b", "t"], orient="row")

    result = run_short_edit(table, BALANCE_RULES, effort=1)

    assert result.unresolved == 0
    for frame in result.edited, result.imputations:
        assert frame.select((pl.col("a") + pl.col("b") == pl.col("t")) & (pl.min_horizontal("a", "b") >= 0))["a"].all()
    failing = (table["a"] + table["b"] != table["t"]).sum()
    assert result.summary["cells"]["changed"] == failing


def test_unobserved_field_deduced():
    result = run_short_edit([{"a": index, "b": None, "t": 3 * index} for index in range(1, 9)], BALANCE_RULES)
    assert result.edited["b"].to_list() == list(range(2, 18, 2))
    assert result.summary["not_estimable"] == []


def test_unobserved_field_not_estimable():
    table = [{"a": None, "b": None, "t": total} for total in (0, 5, 9, 14)]

    result = run_short_edit(table, BALANCE_RULES)

    assert result.summary["not_estimable"] == ["a", "b"]
    assert result.edited["edit_status"].to_list() == ["edited", *["unresolved"] * 3]
    assert result.edited["a"].to_list() == [0, None, None, None]
    assert result.imputations["b"].null_count() == 9
    assert "not estimable" in result.summary["unresolved"][0]["reason"]
    assert "UNRESOLVED: 3 records" in result.describe()


def test_infeasible_record_unresolved_and_unchanged():
    table = [{"id": "x", "a": 1, "b": 2, "t": 4}, {"id": "y", "a": 1, "b": None, "t": 3}]

    result = run_short_edit(table, BALANCE_RULES, trusted=["a", "b", "t"])

    assert result.edited.rows() == [("x", 1, 2, 4, "unresolved"), ("y", 1, 2, 3, "edited")]
    assert [entry["id"] for entry in result.summary["unresolved"]] == ["x"]
    assert "trusted" in result.summary["unresolved"][0]["reason"]
    assert result.review["id"][0] == "x"


def test_values_beyond_float_precision_preserved(tmp_path):
    large = 123456789012345678901
    table = [{"a": str(large), "b": "1", "t": str(large + gap)} for gap in (1, 2)] + [{"a": "3", "b": "4", "t": "7"}]

    run_short_edit(table, BALANCE_RULES).write(tmp_path)

    passing, failing, _ = pl.read_csv(tmp_path / "edited.csv", infer_schema=False).drop("id").rows()
    assert passing == (str(large), "1", str(large + 1), "unchanged")
    assert failing[3] == "unresolved" or int(failing[0]) + int(failing[1]) == int(failing[2])


def test_nonconvergence_reported():
    _, table, rules = editrules.example_survey(3000, 1)  # a small batch gets long chains at any effort
    rng, fields = np.random.default_rng(0), editrules.load_rules(rules).fields
    table = table.with_columns(pl.when(pl.Series(rng.random(3000) > 0.4)).then(name).alias(name) for name in fields)
    result = run_short_edit(table, rules, effort=0.1)
    assert not result.summary["diagnostics"]["converged"]
    assert "have not converged" in result.describe()
    assert editrules.edit(*editrules.example_survey(1000, 1)[1:]).summary["diagnostics"]["converged"]


@pytest.mark.parametrize("limit", ["n >= 0", "n >= 1"])
def test_conditional_equality_sampled(limit):
    parts = np.exp(np.random.default_rng(0).normal([9, 10], 0.3, (80, 2))).round()
    table = pd.DataFrame(parts, columns=["a", "b"]).eval("t = a + b").assign(n=2)
    truth = table.loc[1, "a"]
    table.loc[0, ["a", "b"]], table.loc[1, "a"] = np.nan, truth * 1000

    result = run_short_edit(table, f"{limit}\na >= 0\nb >= 0\nif (n > 0) t == a + b", imputations=20, effort=1)

    assert result.imputations.eval("t == a + b").all()
    assert result.imputations.query("id == 1")["a"].nunique() > 12
    assert result.edited.loc[1, "a"] == truth


@pytest.mark.parametrize("seed", range(3))
def test_tiny_batch_changes_only_linked_cells(seed):
    rows = [("0.0002", "30"), ("0.0003", "31"), ("14", "0"), ("0", "30"), ("0.0002", "0")]

    result = run_short_edit(pl.DataFrame(rows, ["length", "fee"], orient="row"), "length > 0\n!(fee <= 0)", seed=seed)

    assert result.changes.select("id", "field").rows() == [(3, "fee"), (4, "length"), (5, "fee")]
    assert result.imputations.select(pl.min_horizontal("length", "fee").min()).item() > 0


def test_discrepancy_within_tolerance_kept():
    table = [{"a": 400, "b": 150, "t": total} for total in (551, 553, 556)]
    for result in run_short_edit(table, "abs(a + b - t) <= 3"), run_short_edit(table, "t == a + b", tolerance=3):
        assert result.edited["edit_status"].to_list() == ["unchanged", "unchanged", "edited"]
        assert len(result.changes) == 1


def test_conditional_rules_on_categories():
    rules = "kind in [10, 20, 30]\nif (kind in [10, 20]) area >= 5\nif (kind == 30) area == 0"
    table = [{"kind": kind, "area": area} for kind, area in [(None, 0), (30, None), (15, 80), (10, 70), (30, 0)]]

    edited = run_short_edit(table, rules).edited.select("kind", "area").rows()

    assert edited[:2] == [("30", 0), ("30", 0)]
    assert edited[2] in {("10", 80), ("20", 80)}
