import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import editrules
from editrules import InputError

ALL_STATISTICS = {
    "total": "a",
    "mean": "b",
    "ratio": "a/total",
    "share": "sold",
    "quantile": "total",
    "linear": "log(total) ~ a * factor(sold)",
    "logistic": "sold ~ a",
    "by": "region",
    "strata": "region",
}


def test_pooled_total_matches_rubins_rules(result, batch):
    [row] = editrules.estimate(result, total="b").table.to_dicts()
    weights, values = batch["weight"].to_numpy(), result.imputations["b"].to_numpy().reshape(5, -1)
    totals, within = values @ weights, (120 * (values * weights).var(1, ddof=1)).mean()
    assert row["estimate"] == pytest.approx(totals.mean())
    assert row["std_error"] ** 2 == pytest.approx(within + 1.2 * totals.var(ddof=1))
    assert row["raw"] == pytest.approx(batch["b"].to_numpy() @ weights)
    assert row["edited"] == pytest.approx(result.edited["b"].to_numpy() @ weights)
    imputed = (values * (values != batch["b"].to_numpy())) @ weights
    assert row["total_from_imputation"] == pytest.approx((imputed / totals).mean())
    assert row["total_from_imputation"] > 0


def test_domain_totals_sum_to_overall_total(result):
    overall = editrules.estimate(result).table
    assert overall["of"].sort().to_list() == ["a", "b", "total"]
    for by in "region", "a", ["region", "incomplete"]:
        by_domain = editrules.estimate(result, total="b", by=by).table
        assert by_domain["estimate"].sum() == pytest.approx(overall.filter(of="b")["estimate"][0])


def test_unweighted_regression_matches_least_squares(result):
    table = editrules.estimate(result, linear="b ~ a", weight=None).table
    fits = [
        np.polyfit(imputation["a"], imputation["b"], 1, cov=True)
        for imputation in result.imputations.partition_by("imputation")
    ]
    assert table["estimate"].to_numpy() == pytest.approx(np.mean([fit[::-1] for fit, _ in fits], 0))
    assert table["within"][1] == pytest.approx(np.mean([covariance[0, 0] for _, covariance in fits]))


def test_no_intercept_regression_gives_category_means(result):
    means = editrules.estimate(result, mean="a", by="region").table
    model = editrules.estimate(result, linear="a ~ 0 + region").table
    assert model["term"].to_list() == ["region[07]", "region[-east]", "region[NA]"]
    assert_frame_equal(model["estimate", "std_error"], means["estimate", "std_error"])


def test_census_has_only_imputation_variance(result):
    [row] = editrules.estimate(result, total="a", census=True).table.to_dicts()
    assert (row["within"], row["variance_from_imputation"], row["df"]) == (0, 1, 4)


@pytest.mark.parametrize("file_format", ["csv", "parquet", "xlsx"])
def test_directory_matches_result_object(edit, tmp_path, file_format):
    result = edit(format=file_format)
    result.write(tmp_path)
    table = editrules.estimate(tmp_path, **ALL_STATISTICS).table
    assert_frame_equal(table, editrules.estimate(result, **ALL_STATISTICS).table)
    assert table["estimate"].null_count() == 0


@pytest.mark.parametrize("file_format", ["csv", "parquet", "xlsx"])
def test_batch_without_changes_or_id(edit, batch, tmp_path, file_format):
    edit(batch.filter(pl.col("a") + pl.col("b") == pl.col("total")).drop("id"), format=file_format).write(tmp_path)
    table = editrules.estimate(tmp_path).table
    assert table["raw"].to_list() == table["estimate"].to_list()


def test_pandas_input_gives_pandas_table(edit, batch, result):
    table = editrules.estimate(edit(pd.DataFrame(batch.to_dict(as_series=False))), mean="a").table
    assert table.loc[0, "estimate"] == editrules.estimate(result, mean="a").table["estimate"][0]


def test_unresolved_records_require_option(edit):
    result = edit(trusted=["a", "b", "total"])
    with pytest.raises(InputError, match="'include' or 'drop'"):
        editrules.estimate(result)
    included, dropped = (editrules.estimate(result, total="b", unresolved=choice) for choice in ("include", "drop"))
    unresolved = result.edited.filter(edit_status="unresolved")
    assert (included.table["estimate"] - dropped.table["estimate"])[0] == pytest.approx(
        unresolved["b"] @ unresolved["weight"]
    )
    assert dropped.table["records"][0] == 120 - len(unresolved)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"total": "totl"}, "Did you mean 'total'"),
        ({"mean": "region"}, "not a number"),
        ({"mean": "id"}, "holds categories"),
        ({"mean": "a", "probabilities": [0.9]}, "needs columns in the option 'quantile'"),
        ({"mean": "incomplete"}, "record 1, column 'incomplete' is missing"),
        ({"ratio": "a"}, "NUMERATOR/DENOMINATOR"),
        ({"weight": "a"}, "differs between imputations"),
        ({"population": 5}, "smaller than the sample"),
        ({"population": "town"}, "less than its stratum's sample"),
        ({"logistic": "a ~ b"}, "neither 0 nor 1"),
        ({"linear": "sold ~ a + b + total"}, "'total' is constant, or follows"),
        ({"linear": "a ~ log(sold)"}, "no finite log"),
        ({"level": 95}, "Option 'level'"),
    ],
)
def test_invalid_options_are_rejected(result, options, message):
    with pytest.raises(InputError, match=message):
        editrules.estimate(result, **options)


def test_damaged_directory_is_rejected(result, tmp_path):
    with pytest.raises(InputError, match="no readable summary"):
        editrules.estimate(tmp_path)
    result.write(tmp_path)
    path = tmp_path / "imputations.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-3]))
    with pytest.raises(InputError, match="do not belong together"):
        editrules.estimate(tmp_path)


@pytest.fixture(scope="module")
def rare_result(edit, batch):
    """In the region "07", none of the 40 records has the event."""
    return edit(batch.with_columns(event=((pl.col("region") != "07") & (pl.col("town") < 3)).cast(pl.Int64)))


def test_share_of_zero_or_one_has_positive_width(rare_result, batch):
    table = editrules.estimate(rare_result, share="event", mean="event", by="region").table.filter(region="07")
    weights = batch.filter(region="07")["weight"]
    ratio = stats.t.ppf(0.975, table["df"][0]) ** 2 * (weights**2).sum() / weights.sum() ** 2
    width = ratio / (1 + ratio)
    assert table["lower", "upper"].to_numpy() == pytest.approx(np.array([[0, width], [1 - width, 1], [0, width]]))


def test_share_interval_solves_score_equation(rare_result):
    row = editrules.estimate(rare_result, share="event").table.row(1, named=True)
    inverse_size = row["std_error"] ** 2 / (row["estimate"] * (1 - row["estimate"]))
    for limit, sign in (row["lower"], 1), (row["upper"], -1):
        score = (row["estimate"] - limit) / np.sqrt(limit * (1 - limit) * inverse_size)
        assert score == pytest.approx(sign * stats.t.ppf(0.975, row["df"]))


def test_share_in_census_is_exact(rare_result):
    table = editrules.estimate(rare_result, share="event", by="region", census=True).table
    assert table["lower"].to_list() == table["upper"].to_list() == table["estimate"].to_list()
