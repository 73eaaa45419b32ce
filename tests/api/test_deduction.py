"""Only a value that the rules force is reported as deduced."""

import numpy as np
import polars as pl
import pytest

from tests.api.balance_batch import RULES, simulate_batch
from tests.api.short_edit import run_short_edit


@pytest.mark.parametrize("method", ["bayes", "minimum-change"])
def test_located_cell_and_its_consequences_not_deduced(tmp_path, method):
    table = simulate_batch().eval("double = 2 * a")
    table.loc[0, "b"] = np.nan
    table.loc[1, ["a", "double"]] = 1000 * table["a"][1], np.nan
    rules = RULES + "\ntwice: double == 2 * a"

    result = run_short_edit(table, rules, method=method, change_costs={"a": 0.5}, banff_status="impute")
    result.write(tmp_path)

    assert pl.read_csv(tmp_path / "status.csv").select("id", "FIELDID", "STATUS").rows() == [
        ("r0", "b", "IDE"),
        ("r1", "a", "IBM"),
        ("r1", "double", "IBM"),
    ]
    chosen = "1000 times too large; chosen by the model" if method == "bayes" else "flagged by minimum change; set"
    assert result.changes["reason"].tolist() == [
        "deduced from rule total",
        f"{chosen} to satisfy rule total",
        "imputed",
    ]


def test_change_forced_by_trusted_fields_is_deduced():
    table = simulate_batch()
    table.loc[0, "t"] *= 1000

    changes = run_short_edit(table, RULES, trusted=["a", "b"]).changes

    assert changes["reason"].tolist() == ["1000 times too large; deduced from rule total"]


def test_value_within_tolerance_not_deduced():
    table = simulate_batch()
    table.loc[0, "b"] = np.nan

    assert run_short_edit(table, RULES, tolerance=1).changes["reason"].tolist() == ["imputed"]
