"""The history model's forecasts, and the growth of groups."""

import numpy as np
import polars as pl
import pytest

from editrules import Options
from editrules.inputs.prepare import prepare_batch
from tests.panel import RULES, blank_records, compute_log_error, simulate_panel, update_records


def compute_forecasts(data, previous, rows):
    prepared = prepare_batch(data, RULES, previous, None, Options(predictors=[]))
    states = prepared.build_specification(prepared.model_data).create_states(np.array(rows))
    return pl.Series(states.history["forecast"][:, 0])


def test_same_month_last_year_gives_each_firm_its_season():
    *previous, truth = simulate_panel(14, season=0.4)
    data = blank_records(truth, range(60))
    errors = [
        compute_log_error(compute_forecasts(data, previous[-count:], range(60)), truth["a"][:60])
        for count in (11, 12, 13)
    ]
    assert errors[0] > 0.25 and errors[1] < 0.2 and errors[2] < 0.1


def test_gap_in_history_uses_earlier_period():
    first, second, truth = simulate_panel(3)
    forecasts = compute_forecasts(blank_records(truth, range(40)), [first, second[40:]], range(40))
    assert compute_log_error(forecasts, truth["a"][:40]) < 0.08


def test_reported_cells_give_the_record_its_growth():
    rng = np.random.default_rng(0)
    previous = pl.DataFrame(np.exp(rng.normal(9, 1, (300, 5))).round(), list("abcde")).with_row_index("id")
    factors = np.exp(rng.normal(0, 0.3, (300, 1)) + rng.normal(0, 0.02, (300, 5)))
    truth = pl.DataFrame((previous.drop("id").to_numpy() * factors).round(), list("abcde")).with_row_index("id")
    data = update_records(blank_records(truth, range(40), ["a"]), range(20), b=1000 * pl.col("b"))
    prepared = prepare_batch(data, "a + b + c + d + e >= 0", previous, None, Options())
    cells = prepared.build_specification(prepared.model_data).create_states(np.arange(40)).history[:, 0]
    assert compute_log_error(pl.Series(cells["forecast"]), truth["a"][:40]) < 0.05


@pytest.mark.parametrize("difference", [0.0, 0.3])
def test_group_growth_is_used_only_if_groups_differ(difference):
    previous, truth = simulate_panel()
    factor = (difference * (pl.col("id") % 2)).exp()
    data = truth.with_columns((pl.col("a") * factor).round(), region=pl.col("id") % 2).with_columns(
        total=pl.col("a") + pl.col("b")
    )
    prepared = prepare_batch(data, RULES, previous, None, Options(by=["region"]))
    shifts = prepared.build_specification(prepared.model_data).growth_donors.compute_group_shifts(np.arange(2))
    assert shifts[1, 0] - shifts[0, 0] == pytest.approx(difference, rel=0.15)
