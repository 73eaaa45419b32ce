import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import editrules
from editrules import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
FORMULA = "read ~ parents + iq + ses + treat"
simulate_reading_trial = runpy.run_path(str(EXAMPLES / "make_reading.py"))["simulate_reading_trial"]
DATA = simulate_reading_trial()


def test_example_file_matches_simulator():
    assert DATA.write_csv() == (EXAMPLES / "reading.csv").read_text()


def test_complete_data_match_least_squares():
    complete = DATA.drop_nulls()
    fit = editrules.regress(complete, FORMULA)
    bayes, least_squares, pooled = fit.coefficients.partition_by("method")
    assert ((bayes["estimate"] - least_squares["estimate"]).abs() < 0.1 * least_squares["std_error"]).all()
    assert bayes["std_error"].to_numpy() == pytest.approx(least_squares["std_error"].to_numpy(), rel=0.06)
    assert pooled["estimate"].to_numpy() == pytest.approx(least_squares["estimate"].to_numpy())
    predictors = complete.select(fit.terms[1:]).to_numpy()
    assert fit.draws["mean"].mean((0, 1)) == pytest.approx(predictors.mean(0), abs=0.1)
    exact = np.cov(predictors.T) * (len(complete) - 1) / (len(complete) - 4)  # nearly, with half-t priors
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert fit.draws["covariance"].mean((0, 1)) / scale == pytest.approx(exact / scale, abs=0.02)
    fitted = predictors @ least_squares["estimate"][1:].to_numpy()
    assert fit.draws["r_squared"].mean() == pytest.approx(fitted.var() / complete["read"].var(ddof=0), abs=0.02)


def test_predictor_variances_are_order_invariant():
    values = np.random.default_rng(1).normal(size=(100, 13))
    names = [f"x{index}" for index in range(12)]
    fits = (
        editrules.regress(pl.DataFrame(values, [*names, "y"]), f"y ~ {' + '.join(order)}", draws=500)
        for order in (names, names[::-1])
    )
    forwards, backwards = (fit.draws["covariance"].mean((0, 1)).diagonal() for fit in fits)
    assert forwards == pytest.approx(backwards[::-1], rel=0.025)


def test_auxiliary_removes_complete_case_bias():
    fit = editrules.regress(simulate_reading_trial(6000), FORMULA, auxiliary="absent", draws=150, warmup=50, chains=2)
    bayes, complete, _ = fit.coefficients.partition_by("method")
    truth = pl.Series([10, 0.3, 0.4, 2, 5], dtype=pl.Float64)
    assert ((bayes["estimate"] - truth).abs() < 3 * bayes["std_error"]).all()
    assert ((complete["estimate"] - truth).abs() > 3 * complete["std_error"]).any()
    assert fit.draws["sigma"].mean() == pytest.approx(8, abs=0.25)
    assert "too short" in fit.warnings[-1]


def test_default_priors_are_scale_invariant():
    first = editrules.regress(DATA, FORMULA, draws=100)
    second = editrules.regress(DATA.with_columns(pl.col("read") * 1e6, iq=pl.col("iq") / 1e3 + 7), FORMULA, draws=100)
    assert second.draws["coefficient"][..., 2] == pytest.approx(1e9 * first.draws["coefficient"][..., 2], rel=1e-6)


@pytest.mark.parametrize(("name", "index"), [("intercept", 0), ("treat", 4)])
def test_prior_is_in_data_units(name, index):
    draws = editrules.regress(DATA, FORMULA, priors={name: (-3, 0.01)}, draws=300).draws["coefficient"][..., index]
    assert (draws.mean(), draws.std()) == pytest.approx((-3, 0.01), abs=0.002)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_draws_open_in_arviz(tmp_path):
    import arviz

    fit = editrules.regress(DATA, FORMULA, auxiliary="absent")
    fit.write(tmp_path)
    opened = arviz.from_netcdf(tmp_path / "draws.nc")
    [summary] = fit.parameters.filter(parameter="coefficient", term="iq").to_dicts()
    assert opened.posterior["coefficient"].sel(term="iq").mean() == pytest.approx(summary["mean"])
    assert arviz.ess(opened)["coefficient"].sel(term="iq") == pytest.approx(summary["ess"], rel=0.05)
    assert fit.parameters.filter(parameter="coefficient")["ess"].min() > 1000
    assert len(fit.missing_values) == DATA.null_count().sum_horizontal()[0]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("read ~ iqq", {}, "Did you mean 'iq'"),
        ("read ~ 0 + iq", {}, "needs its intercept"),
        ("read ~ iq + twice", {}, "'twice' follows exactly from 'iq'"),
        ("read ~ treat + treat^2", {}, "'treat.2' follows exactly from 'treat'"),
        ("read ~ one", {}, "'one' is constant"),
        ("read ~ none", {}, "too few values"),
        ("read ~ mixed", {}, "row 1, column 'mixed'"),
        ("read ~ factor(id)", {}, "limit of 80 columns"),
        ("read ~ iq", {"auxiliary": "iq"}, "in the formula already"),
        ("read ~ iq", {"priors": {"ses": (0, 1)}}, "no coefficient 'ses'"),
    ],
)
def test_invalid_model_is_rejected(formula, options, message):
    mixed = DATA["parents"].cast(pl.String).scatter(0, "secret")
    table = DATA.with_columns(twice=2 * pl.col("iq"), one=1, none=pl.lit(None, pl.Float64), mixed=mixed)
    with pytest.raises(InputError, match=message) as error:
        editrules.regress(table, formula, **options)
    assert "secret" not in str(error.value)


def test_missing_categories_give_warning():
    table = DATA.with_columns(school=pl.Series(["a", "b", "c", None, "a"] * 60))
    fit = editrules.regress(table, "read ~ iq + school", draws=100)
    assert fit.terms == ["(Intercept)", "iq", "school[b]", "school[c]"]
    assert "'school' are taken to be normal" in fit.describe()
    assert np.isfinite(fit.draws["coefficient"]).all()


def simulate_trend(first_year):
    rng, count = np.random.default_rng(1), 300
    elapsed, group = rng.integers(0, 31, count), rng.integers(2, size=count)
    outcome = 30 + 0.04 * (elapsed - 8) ** 2 + 0.3 * elapsed * group + rng.normal(0, 2, count)
    year = np.where(rng.random(count) < 0.1, np.nan, first_year + elapsed)
    columns = {"year": year, "group": group, "outcome": outcome, "square": year**2, "product": year * group}
    return pl.DataFrame(columns | {"auxiliary": outcome + elapsed**2 / 20 + rng.normal(0, 2, count)}, nan_to_null=True)


def test_draws_do_not_depend_on_centering():
    formula = "outcome ~ year^3 + year * group + year^2"
    centered, calendar = (
        editrules.regress(simulate_trend(first_year), formula, auxiliary="auxiliary", draws=100)
        for first_year in (-15, 1990)
    )
    for term in "year^3", "year:group":
        expected, actual = (fit.coefficients.filter(term=term)["estimate"].to_numpy() for fit in (centered, calendar))
        assert len(actual) == 3
        assert actual == pytest.approx(expected, rel=1e-5)
    assert calendar.draws["sigma"] == pytest.approx(centered.draws["sigma"], rel=1e-5)
    expected, actual = (fit.missing_values.filter(column="year")["mean"].to_numpy() for fit in (centered, calendar))
    assert actual == pytest.approx(expected + 2005)


@pytest.mark.parametrize("formula", ["outcome ~ year + group + square + product", "outcome ~ year * group + year^2"])
@pytest.mark.parametrize("priors", [{}, {"group": (0, 1e4)}])
def test_uncentered_terms_match_least_squares(formula, priors):
    data = simulate_trend(1990).drop_nulls()
    fit = editrules.regress(data, formula, priors=priors, draws=300)
    bayes, least_squares, _ = fit.coefficients.partition_by("method")
    predictors = data.select("year", "group", "square", "product").to_numpy()
    expected = np.linalg.lstsq(predictors - predictors.mean(0), data["outcome"].to_numpy())[0]
    assert least_squares["estimate"][1:].to_numpy() == pytest.approx(expected, rel=1e-6)
    assert ((bayes["estimate"] - least_squares["estimate"]).abs() < 0.15 * least_squares["std_error"]).all()
    assert bayes["std_error"].to_numpy() == pytest.approx(least_squares["std_error"].to_numpy(), rel=0.1)
    assert fit.draws["mean"].mean((0, 1)) == pytest.approx(predictors.mean(0), rel=0.01)
    assert fit.draws["covariance"].mean((0, 1)).diagonal() == pytest.approx(predictors.var(0), rel=0.06)
