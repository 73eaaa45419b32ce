"""The effect of each option of `edit` on its result."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import editrules
from editrules import InputError
from tests.api.balance_batch import RULES, simulate_batch, simulate_small_total_errors


def test_weights_determine_review_order():
    table = simulate_batch().assign(weight=1.0)
    table.loc[:1, ["group", "a", "b", "t"]] = "x", np.nan, np.nan, np.nan
    for heavy_index in range(2):
        weights = np.where(table.index == heavy_index, 500, 1)
        assert editrules.edit(table.assign(weight=weights), RULES, weight="weight").review["id"][0] == f"r{heavy_index}"


def test_trusted_fields_and_cell_marks():
    table = simulate_small_total_errors()
    cells = [("r0", "a", "locked"), ("r30", "a", "wrong"), ("r30", "b", "wrong"), ("r31", "", "excluded")]

    result = editrules.edit(table, RULES, trusted=["t"], cells=pd.DataFrame(cells, columns=["id", "field", "mark"]))

    assert (result.imputations["t"] == np.tile(table["t"], 5)).all()
    assert (result.error_probabilities["t"] == 0).all()
    assert result.error_probabilities.loc[[0, 30], ["a", "b"]].to_numpy().tolist() == [[0, 1], [1, 1]]
    assert result.changes.query("id == 'r30'")["reason"].tolist() == ["marked as wrong"] * 2
    assert result.summary["diagnostics"]["fitted_on"] == 299


def test_banff_status_round_trip(tmp_path):
    table = simulate_batch(40)
    table.loc[0, "a"] += 5
    status = [{"id": "r0", "FIELDID": "A", "STATUS": "FTI", "VALUE": None}]

    editrules.edit(table, RULES, cells=status, banff_status="impute", effort=0.3).write(tmp_path)

    assert pl.read_csv(tmp_path / "status.csv").rows() == [("r0", "a", "IDE", table["a"][0] - 5)]


@pytest.mark.parametrize("unreliable", ["a", "b"])
def test_error_rate_prior_determines_changed_field(unreliable):
    priors = dict.fromkeys("abt", (1, 500)) | {unreliable: (300, 200)}
    changed = editrules.edit(simulate_small_total_errors(), RULES, priors=priors, effort=0.5).changes["field"]
    assert (changed == unreliable).mean() > 0.8


def test_uniform_error_model_has_one_mechanism():
    summary = editrules.edit(simulate_small_total_errors(), RULES, error_model="uniform", effort=0.3).summary
    assert summary["error_model"]["kinds"]["does not fit the rest of the record"] == 1


def test_minimum_change_uses_cheapest_field():
    table = simulate_small_total_errors()
    table.loc[25, ["a", "b"]] = np.nan

    result = editrules.edit(table, RULES, method="minimum-change", change_costs={"a": 2, "t": 3}, effort=0.3)

    assert result.summary["cells"] == {"changed": 20, "filled": 2, "decided": 0, "corrected_by_rule": 0}
    assert result.error_probabilities[["a", "b", "t"]].sum().tolist() == [0, 20, 0]
    assert result.imputations.eval("t == a + b").all()


def test_soft_rule_flags_without_changes():
    table = simulate_batch(50)
    result = editrules.edit(table, RULES + "\nsmall: a * b <= 4000000", soft=["small"], effort=0.3)
    assert result.changes.empty
    flagged = result.review.query("failed_soft_rules == 'small'")["id"]
    assert set(flagged) == set(table.query("a * b > 4000000")["id"]) != set()


@pytest.mark.parametrize("method", ["bayes", "minimum-change"])
def test_non_integer_replaced_unless_trusted(method):
    table = pl.DataFrame({"a": [1.0, 2.0, 3.5, 4.0], "b": [5, 6, 7, 8]})

    untrusted, trusted = (
        editrules.edit(table, "is_whole(a)\nb > a", method=method, effort=0.1, trusted=names) for names in ([], ["a"])
    )

    assert untrusted.review.filter(id=3).select("field", "probability", "reason").rows() == [
        ("a", 1, "not a whole number")
    ]
    assert trusted.edited.row(2) == (3, 3.5, 7, "unresolved")
    assert trusted.changes.is_empty()


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        ("t == a + b\nt < a\nb >= 0", {}, "infeasible"),
        ("t == a + bb", {}, "no column 'bb'"),
        (RULES, {"imputations": 0}, "Option 'imputations'"),
        (RULES, {"trusted": ["group"]}, "column 'group' is never changed"),
        (RULES, {"by": ["a"]}, "'a' is edited"),
        (RULES, {"weight": "loss"}, "row 1, column 'loss' is missing or negative"),
        (RULES, {"cells": [{"id": "nobody", "field": "a", "mark": "locked"}]}, "id that is not in the data, at row 1"),
        (RULES, {"cells": [{"id": "r1", "field": "a", "mark": "fixed"}]}, "must be one of locked"),
        (RULES, {"previous": [{"id": "nobody", "a": 1}]}, "shares no id"),
        ("wide: a >= 0", {"soft": ["wide"]}, "nothing to edit"),
    ],
)
def test_invalid_input_rejected_before_sampling(rules, options, message):
    stages = set()
    with pytest.raises(InputError, match=message):
        editrules.edit(simulate_batch(9).assign(loss=-1), rules, progress=lambda stage, _: stages.add(stage), **options)
    assert stages <= {"reading"}
