"""Period-on-period change, against the variance of paired and of independent samples."""

import numpy as np
import polars as pl
import pytest

import editrules
from tests.panel import RULES, blank_records, simulate_panel

PREVIOUS, CURRENT = (
    period.with_columns(weight=2.0 + pl.col("id") % 3, region=pl.col("id") % 2, town=pl.col("id") // 4)
    for period in simulate_panel(count=80)
)


def run_edit(table, **options):
    return editrules.edit(table, RULES, **{"weight": "weight", "effort": 0.1, "passing": "keep"} | options)


@pytest.fixture(scope="module")
def result():
    return run_edit(CURRENT)


def get_row(estimates, statistic, **keys):
    return estimates.table.filter(statistic=statistic, **keys).row(0, named=True)


@pytest.mark.parametrize("design", [{}, {"strata": "region"}, {"cluster": "town"}, {"by": "region", "population": 900}])
def test_change_in_same_units_is_total_of_differences(result, design):
    estimates = editrules.estimate(result, previous=PREVIOUS.reverse(), total="a", **design)
    differences = run_edit(CURRENT.with_columns(difference=CURRENT["a"] - PREVIOUS["a"]), predictors=[])
    expected = editrules.estimate(differences, total="difference", **design).table
    changes = estimates.table.filter(statistic="change in total")
    for column in "estimate", "std_error", "lower", "upper", "edited":
        assert changes[column].to_list() == pytest.approx(expected[column].to_list())


def test_growth_is_ratio_of_totals(result):
    growth = get_row(editrules.estimate(result, previous=PREVIOUS, total="a"), "growth of total")
    paired = run_edit(CURRENT.with_columns(earlier=PREVIOUS["a"]), predictors=[])
    ratio = get_row(editrules.estimate(paired, ratio="a/earlier"), "ratio")
    assert (growth["estimate"] + 1, growth["std_error"]) == pytest.approx((ratio["estimate"], ratio["std_error"]))


def test_variances_of_disjoint_samples_add(result):
    previous = run_edit(PREVIOUS.with_columns(pl.col("id") + 100))
    options = {"mean": "a", "share": "form", "ratio": "a/total"}
    estimates = editrules.estimate(result, previous=previous, **options)
    current, earlier = (editrules.estimate(period, **options).table for period in (result, previous))
    changes = estimates.table.filter(pl.col("statistic").str.starts_with("change"))
    assert changes["estimate"].to_list() == pytest.approx((current["estimate"] - earlier["estimate"]).to_list())
    assert changes["std_error"].to_list() == pytest.approx(
        np.hypot(current["std_error"], earlier["std_error"]).to_list()
    )
    assert "taken to be independent" in estimates.warnings[-1]


def test_imputations_of_previous_period_add_variance(result, tmp_path):
    run_edit(blank_records(PREVIOUS, range(10))).write(tmp_path)
    change = get_row(editrules.estimate(result, previous=tmp_path, total="a", census=True), "change in total")
    assert change["std_error"] > 0 and change["variance_from_imputation"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("previous", "options", "message"),
    [
        (PREVIOUS, {"quantile": "a"}, "but not 'quantile'"),
        (PREVIOUS.drop("weight"), {"total": "a"}, "In the previous period: .* no column 'weight'"),
        (blank_records(PREVIOUS, [3]), {"total": "a"}, "In the previous period: .*record 4, column 'a' is missing"),
    ],
)
def test_unusable_previous_period_is_rejected(result, previous, options, message):
    with pytest.raises(editrules.InputError, match=message):
        editrules.estimate(result, previous=previous, **options)
