"""The values that `edit` imputes."""

import numpy as np
import pandas as pd

import editrules
from tests.api.balance_batch import RULES, simulate_batch


def test_empty_column_ignored_without_rules():
    result = editrules.edit([{"a": value, "comment": None} for value in (1.5, None, 2.5)], effort=0.1)
    assert result.edited["edit_status"].to_list() == ["unchanged", "edited", "unchanged"]


def test_imputation_follows_correlated_field_in_tail():
    x = np.exp(np.random.default_rng(0).normal(7, 1, 400)).round()
    y = (x * np.exp(np.random.default_rng(1).normal(0, 0.01, 400))).round()
    tail = np.argsort(x)[-20:]
    table = pd.DataFrame({"x": x, "y": np.where(np.isin(np.arange(400), tail[::2]), np.nan, y)})

    draws = editrules.edit(table, "x > 0\ny > 0", imputations=20).imputations

    ratios = (draws["y"] / draws["x"]).to_numpy().reshape(20, 400)[:, tail[::2]]
    assert (np.abs(np.log(ratios)) < 0.05).mean() > 0.95


def test_imputations_rarely_repeat_within_chain():
    values = np.exp(np.random.default_rng(0).normal(11, 0.3, (3000, 2))).round()
    values[:500, 1] = np.nan

    draws = editrules.edit(pd.DataFrame(values, columns=["x", "y"]), "x > 0\ny > 0", imputations=20).imputations

    imputed = draws["y"].to_numpy().reshape(20, -1)[:, :500]
    assert (imputed[4:] == imputed[:-4]).mean() < 0.1


def test_passing_record_with_unit_error_kept_during_imputation(monkeypatch):
    monkeypatch.setattr("editrules.sampler.record_initialization.RESTART_LOG_MARGIN", 0)  # chains often begin rescaled
    table = simulate_batch().assign(c=lambda table: table["a"] + 7)
    late_batch = table[:30].assign(c=np.nan, **{name: 1000 * table[name][:30] for name in "abt"})

    result = editrules.edit(late_batch, model=editrules.fit(table, RULES + "\nc >= 0"), passing="keep")

    assert result.error_probabilities["a"].mean() > 0.5
    assert set(result.changes["field"]) == {"c"}
    assert result.imputations["a"].tolist() == late_batch["a"].tolist() * 5
