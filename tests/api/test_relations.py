"""Imputations keep the relations that analysts estimate."""

import numpy as np
import polars as pl
import pytest

import editrules

COUNT = 1200
ATTENUATED = pytest.mark.xfail(reason="The mixture attenuates steep curves and cluster effects.", raises=AssertionError)


def impute_outcome(columns, outcome, **options):
    """Return ten imputations of `outcome`, of which half is missing completely at random, and the result."""
    table = pl.DataFrame(columns | {"y": np.where(np.arange(COUNT) % 2, outcome.round(1), np.nan)}).fill_nan(None)
    result = editrules.edit(table, "y >= 0", imputations=10, effort=0.5, **options)
    return result.imputations["y"].to_numpy().reshape(10, COUNT), result


@pytest.mark.parametrize(
    ("relation", "relative_tolerance"),
    [
        ("weak", 0),
        pytest.param("square", 0, marks=ATTENUATED),
        ("square", 0.25),  # without the predictor, half of the slope would be lost
        ("calendar year", 0),
        ("date", 0),
    ],
)
def test_slope_is_kept(relation, relative_tolerance):
    rng = np.random.default_rng(1)
    x = rng.normal(size=COUNT).round(2)
    column, term, slope = {
        "weak": (np.where(x > 0, "treated", "control"), x > 0, 4),
        "square": (x, x**2, 10),
        "calendar year": (np.rint(2000 + 8 * x), np.rint(8 * x), 1),
        "date": (np.datetime64("2020-01-01") + np.rint(100 * x).astype(int), np.rint(100 * x), 0.1),
    }[relation]
    outcome = 100 + slope * term + rng.normal(0, 10, COUNT)

    imputations, result = impute_outcome({"x": column, "noise": rng.random(COUNT)}, outcome)

    (expected, _), covariance = np.polyfit(term[1::2].astype(float), outcome[1::2], 1, cov=True)
    assert sorted(result.summary["predictors"]["used"]) == ["noise", "x"]
    tolerance = relative_tolerance * expected or 2 * np.sqrt(covariance[0, 0])
    assert np.polyfit(term.astype(float), imputations.T, 1)[0].mean() == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("tolerance", [pytest.param(0.15, marks=ATTENUATED), 0.25])
def test_numbered_clusters_keep_their_effects(tolerance):
    rng = np.random.default_rng(2)
    school, effects = rng.integers(1, 41, COUNT), rng.normal(0, 10, 41)

    imputations, _ = impute_outcome({"school": school}, 100 + effects[school] + rng.normal(0, 8, COUNT))

    assert np.polyfit(effects[school][::2], imputations.mean(0)[::2], 1)[0] == pytest.approx(1, abs=tolerance)


@pytest.mark.parametrize("imputed", [["region"], ["district"], ["district", "region"]])
def test_nested_codes_stay_consistent(imputed):
    rng = np.random.default_rng(3)
    district = rng.integers(30, size=COUNT)
    truth = pl.DataFrame(
        {"district": [f"D{code}" for code in district], "region": [f"R{code % 6}" for code in district]}
    )
    table = truth.with_columns(region=truth["region"].clone().scatter([0, 1], "R9"))  # two pairs break the dependency
    is_reported = {name: pl.Series((rng.random(COUNT) < 0.8) | (np.arange(COUNT) < 2)) for name in imputed}
    table = table.with_columns(pl.when(mask).then(name) for name, mask in is_reported.items())

    result = editrules.edit(table, impute=imputed, effort=0.3)
    later = editrules.edit(table, model=result.model)

    assert result.summary["nested_codes"] == [{"field": "district", "determines": "region"}]
    for edited in result.edited, later.edited:
        assert edited["region"][:2].to_list() == ["R9", "R9"]
        is_consistent = edited["district"].str.slice(1).cast(int) % 6 == edited["region"].str.slice(1).cast(int)
        assert is_consistent[2:].mean() > 0.995


def test_only_existing_codes_are_imputed():
    codes = np.random.default_rng(4).choice(["1071", "4711", "4771", "6201", None], 200)
    result = editrules.edit(
        pl.DataFrame({"nace": codes.tolist(), "x": 1}), "nace in 1000:4999 | nace == 6201", effort=0.3
    )
    assert set(result.imputations["nace"]) == {"1071", "4711", "4771", "6201"}


def test_stored_model_keeps_rare_valid_category():
    rng = np.random.default_rng(0)
    group = rng.choice(["a", "b", "c"], 1500)
    frame = pl.DataFrame({"group": group, "kind": np.char.upper(group), "age": rng.integers(20, 60, 1500)})
    rules = 'group in ["a", "b", "c"]\nkind in ["A", "B", "C", "D"]\nage >= 0'
    model = editrules.edit(frame, rules, seed=1).model

    result = editrules.edit(frame.head(3).with_columns(kind=pl.lit("D")), model=model, seed=1)

    assert result.edited["kind"].to_list() == ["D"] * 3
