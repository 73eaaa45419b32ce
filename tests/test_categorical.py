"""Categorical and mixed records, and imputation without rules."""

import numpy as np
import pandas as pd
import pytest

import editrules

PERSON_RULES = """
sex in ["man", "woman"]
age in ["child", "adult", "old"]
pregnant in ["no", "yes"]
if (sex == "man") pregnant == "no"
if (age != "adult") pregnant == "no"
"""


def simulate_people(record_count=600):
    rng = np.random.default_rng(0)
    sex, age = rng.choice(["man", "woman"], record_count), rng.choice(["child", "adult", "old"], record_count)
    pregnant = (sex == "woman") & (age == "adult") & (rng.random(record_count) < 0.2)
    return pd.DataFrame({"sex": sex, "age": age, "pregnant": np.where(pregnant, "yes", "no")})


def test_categorical_errors_localized():
    table = simulate_people()
    table.loc[0] = "man", "old", "yes"
    table.loc[1] = None, None, "yes"
    table.loc[2] = "Woman.", "old", "no"

    result = editrules.edit(table, PERSON_RULES)

    assert result.edited.loc[:2, ["sex", "age", "pregnant"]].to_numpy().tolist() == [
        ["man", "old", "no"],
        ["woman", "adult", "yes"],
        ["woman", "old", "no"],
    ]
    assert result.error_probabilities.loc[0, "pregnant"] > 0.9 > 0.2 > result.error_probabilities.loc[0, "sex"]
    assert result.error_probabilities.loc[2, "sex"] == 1
    assert result.imputations.query("pregnant == 'yes'").eval("sex == 'woman' and age == 'adult'").all()


def build_agreement_rules(codes):
    rules = [f"{name} in {list(codes)}" for name in "xyz"]
    return rules + [f'if (x == "{code}") {name} == "{code}"' for code in codes for name in "yz"]


@pytest.mark.parametrize(("unreliable", "reliable"), ["yz", "zy"])
def test_error_probability_follows_batch_error_rates(unreliable, reliable):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(dict.fromkeys("xyz", rng.choice(list("pqr"), 900)))
    table.loc[:150, unreliable] = rng.choice(list("pqr"), 151)
    table.loc[0] = None, "p", "q"

    probabilities = editrules.edit(table, build_agreement_rules("pqr")).error_probabilities.loc[0]

    assert probabilities[unreliable] > 0.8 > 0.2 > probabilities[reliable]


def test_imputation_unbiased_with_structural_zeros():
    """Three fields must agree, so 15 combinations in 16 are ruled out."""
    probabilities, codes = [0.5, 0.3, 0.15, 0.05], list("pqrs")
    table = pd.DataFrame(dict.fromkeys("xyz", np.repeat([*codes, None], [500, 300, 150, 50, 500])))

    draws = editrules.edit(table, build_agreement_rules(codes), imputations=20).imputations.query("id > 1000")

    assert draws.eval("x == y == z").all()
    assert draws["x"].value_counts(normalize=True)[codes].tolist() == pytest.approx(probabilities, abs=0.025)


def test_mixed_fields_imputed_jointly():
    rng = np.random.default_rng(0)
    size = rng.choice(["small", "large"], 500)
    exporter = rng.random(500) < 0.5
    sales = np.exp(np.where(size == "large", 9, 6) + rng.normal(0, 0.3, 500)).round()
    truth = pd.DataFrame({"size": size, "exporter": np.where(exporter, "yes", "no"), "sales": sales})
    truth["exports"] = (exporter * sales * rng.uniform(0.2, 0.4, 500)).round()
    table = truth.copy()
    table.loc[:49, "size"], table.loc[50:99, "sales"], table.loc[100:199, ["exporter", "exports"]] = None, np.nan, None
    rules = 'exporter in ["no", "yes"]\nexports <= sales\n'
    rules += 'if (exporter == "no") exports == 0\nif (exporter == "yes") exports > 0'

    result = editrules.edit(table, rules, impute=["size"], imputations=20)

    assert (result.edited["size"] == truth["size"]).all()
    assert np.abs(np.log(result.edited["sales"] / truth["sales"])[50:100]).mean() < 0.3
    assert result.imputations.eval("(exporter == 'yes') == (exports > 0)").all()
    assert (result.imputations.query("100 < id <= 200")["exporter"] == "yes").mean() == pytest.approx(0.5, abs=0.08)


def test_imputation_without_rules_preserves_interaction():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.integers(2, size=(2000, 2)), columns=["x", "y"])
    truth["parity"] = (truth["x"] + truth["y"]) % 2
    truth["score"] = rng.normal(size=2000).round(2)
    truth["twin"] = (truth["score"] + rng.normal(0, 0.3, 2000)).round(2)
    table = truth.mask((truth.index < 400)[:, None] & truth.columns.isin(["parity", "twin"]))
    table["remark"] = [None, *(f"text {index}" for index in range(1999))]

    result = editrules.edit(table)

    types = {field["name"]: field["type"] for field in result.summary["fields"]}
    assert types == dict.fromkeys(["x", "y", "parity"], "categorical") | dict.fromkeys(["score", "twin"], "numeric")
    draws = result.imputations.query("id <= 400")
    assert draws.eval("parity == (x + y) % 2").mean() > 0.95
    assert (draws["twin"] - draws["score"]).std() == pytest.approx(0.3, rel=0.15)
    assert result.edited["remark"].equals(table["remark"])
    assert "'remark' looks like free text" in result.describe()


def test_many_numeric_codes_stay_categorical():
    rng = np.random.default_rng(0)
    codes, level = rng.choice(np.arange(100, 9999), 200, replace=False), rng.integers(200, size=3000)
    size = np.exp(rng.normal(8, 1.5, 200)[level] + rng.normal(0, 0.1, 3000)).round()
    truth = pd.DataFrame({"industry": [f"{code:04}" for code in codes[level]], "size": size})
    table = truth.copy()
    table.loc[:99, "industry"], table.loc[100:199, "size"] = None, np.nan

    edited = editrules.edit(table, effort=0.5).edited

    assert set(edited["industry"]) == set(table["industry"].dropna())
    assert np.abs(np.log(edited["size"] / truth["size"])[100:200]).mean() < 0.2


def test_mixture_grows_when_all_components_occupied():
    rng = np.random.default_rng(0)
    patterns = rng.integers(6, size=(45, 12))
    table = pd.DataFrame(patterns[rng.integers(45, size=4000)]).add_prefix("q")
    masked = table.assign(q0=table["q0"].mask(table.index < 200))

    result = editrules.edit(masked)

    assert result.summary["diagnostics"]["components"] > 32
    assert (result.edited["q0"] == table["q0"])[:200].mean() > 0.9
