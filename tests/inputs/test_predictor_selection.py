"""Selection of predictors, groups and the previous period."""

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.inputs.prepare import prepare_batch
from tests.api.balance_batch import RULES, simulate_batch


def compute_imputation_error(table, **options):
    masked = table.assign(**{name: table[name].mask(table.index < 40) for name in ("a", "t")})
    result = editrules.edit(masked, RULES, effort=0.5, **options)
    return np.abs(np.log(result.edited["a"][:40] / table["a"][:40])).mean(), result.summary["predictors"]


def test_columns_included_and_identifiers_ignored():
    rng = np.random.default_rng(1)
    table = simulate_batch().assign(
        serial=range(1000, 1300), name=[f"firm {index}" for index in range(300)], luck=rng.random(300)
    )

    error, predictors = compute_imputation_error(table)

    assert predictors["used"] == ["group", "luck"]
    assert predictors["ignored"] == dict.fromkeys(["serial", "name"], "an identifier or free text")
    assert error < 0.12
    assert compute_imputation_error(table, predictors=[])[0] > 0.4


def test_limit_keeps_related_columns_and_a_few_others():
    rng = np.random.default_rng(2)
    table = simulate_batch().assign(**{f"noise{index}": rng.random(300) for index in range(30)})

    predictors = prepare_batch(table, RULES, None, None, editrules.Options()).predictors

    assert predictors.specs[0].name == "group" and len(predictors.specs) == 5
    assert set(predictors.ignored.values()) == {"beyond the limit on predictors"}


def test_singleton_group_borrows_strength():
    table = simulate_batch()
    table.loc[0, "group"] = "alone"
    error, predictors = compute_imputation_error(table, by=["group"])
    assert predictors["used"] == ["group"]
    assert error < 0.15


def test_previous_period_joined_by_id():
    table = simulate_batch().drop(columns="group")
    previous = table.assign(a=(table["a"] * 0.9).round()).drop(columns=["b", "t"]).iloc[::-1][:-1]

    error, predictors = compute_imputation_error(table, previous=previous)

    assert predictors["used"] == []
    assert error < 0.1


def test_missing_predictor_is_integrated_out():
    rng = np.random.default_rng(0)
    register = np.exp(rng.normal(8, 1, 300)).round()
    table = pl.DataFrame({"x": (register * rng.lognormal(0, 0.05, 300)).round(), "register": register})
    # A register value of zero belongs to a tiny firm, and a missing one to any firm.
    others = pl.DataFrame({"x": [3.0, 4.0, 5.0] * 10 + [None] * 5, "register": [0.0] * 30 + [None] * 5})
    result = editrules.edit(pl.concat([table, others]), "x >= 0", predictors=["register"], effort=0.5, imputations=20)
    assert result.imputations.filter(pl.col("id") > 330)["x"].median() > 1000


@pytest.mark.parametrize("frequent_levels", [(0, 1), (18, 19)])
@pytest.mark.parametrize("is_previous_period", [False, True])
def test_selection_independent_of_category_names(frequent_levels, is_previous_period):
    rng = np.random.default_rng(0)
    categories = np.array([f"c{level:02}" for level in range(20)])
    group = rng.integers(2, size=2000)
    levels = np.where(rng.random(2000) < 0.98, np.take(frequent_levels, group), rng.integers(20, size=2000))
    table = pl.DataFrame({"id": range(2000), "activity": categories[levels]})
    predictor = pl.Series(np.take(["north", "south"], group))
    previous = table.with_columns(activity=predictor) if is_previous_period else None
    table = table if is_previous_period else table.with_columns(region=predictor)

    prepared = prepare_batch(table, f"activity in {categories.tolist()}", previous, None, editrules.Options())

    expected = "previous activity" if is_previous_period else "region"
    assert [spec.name for spec in prepared.predictors.specs] == [expected]
