"""Discovery on its own: which patterns a batch yields before any sampling."""

import numpy as np
import pandas as pd
import pytest

from editrules.inputs.prepare import prepare_batch
from editrules.model.patterns.notation import format_pattern
from editrules.model.specification import build_specification
from editrules.options import Options
from tests.api.skewed_batch import AMOUNTS
from tests.api.skewed_batch import RULES as BALANCE_RULES
from tests.api.systematic_batch import PLANTED_COUNT, RULES, add_random_errors, plant_pattern, simulate_truth


def learn_profile(table, rules=RULES, **options):
    data = prepare_batch(table, rules, None, None, Options(**options)).model_data
    profile = build_specification(data).profile
    return profile, {format_pattern(pattern, data.system.fields): pattern for pattern in profile.all_patterns}


@pytest.mark.parametrize(
    ("expressions", "formula"),
    [
        ({"supplies": "supplies / 12"}, "supplies = true / 12"),
        ({"sales": "sales * 1.21"}, "sales = true * 1.21"),
        ({"supplies": "supplies * 1000"}, "supplies = true * 1000"),
        ({"result": "-result"}, "result = -true"),
        ({"supplies": "0 * supplies + 777"}, "supplies = 777"),
        ({"supplies": "supplies + 250"}, "supplies = true + 250"),
        ({"supplies": "pay"}, "supplies = pay"),
        ({"sales": "sales - pay"}, "sales = true - pay"),
        ({"sales": "sales + 0.25 * pay"}, "sales = true + pay / 4"),
        ({"sales": "(sales + 50) // 100 * 100"}, "sales = round(true) to 100"),
        ({"pay": "0 * pay", "supplies": "0 * pay"}, "pay & supplies = 0"),
        ({"sales": "supplies", "supplies": "sales"}, "sales <-> supplies"),
        ({"sales": "sales + supplies", "supplies": "0 * pay"}, "supplies -> sales"),
        ({"pay": "pay * 2.5", "supplies": "supplies * 2.5"}, "pay & supplies = true * 2.5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_planted_pattern_is_the_only_one_found(expressions, formula):
    table = plant_pattern(add_random_errors(simulate_truth()), **expressions)

    _, patterns = learn_profile(table)

    assert list(patterns) == [formula]
    assert patterns[formula].failing_rate * len(table) == pytest.approx(PLANTED_COUNT, rel=0.2)
    assert patterns[formula].passing_rate == 0


def test_factor_is_estimated_without_a_balance():
    _, patterns = learn_profile(plant_pattern(add_random_errors(simulate_truth()), employees="employees * 5.3"))

    [pattern] = patterns.values()
    assert pattern.field == 0 and pattern.scale == pytest.approx(5.3, rel=0.12)


def test_factor_of_failing_records_is_extended_to_passing_ones():
    table = plant_pattern(simulate_truth(), slice(0, 149), employees="employees * 3")

    [pattern] = learn_profile(table)[1].values()

    assert (pattern.failing_rate + pattern.passing_rate) * len(table) == pytest.approx(150, rel=0.25)
    assert pattern.passing_rate > pattern.failing_rate


@pytest.mark.parametrize("seed", range(4))
def test_random_errors_yield_no_pattern_or_group(seed):
    table = add_random_errors(simulate_truth(seed=seed), seed, fraction=0.4)
    table["mode"] = np.random.default_rng(seed).choice(["web", "paper"], len(table))

    profile, patterns = learn_profile(table, by=["mode"])

    assert not patterns and profile.error_groups is None


def test_repeated_digits_in_a_part_and_its_total_are_no_placeholder():
    table = simulate_truth()
    rows = (table["sales"] - 1111).abs()[table["grants"] == 0].nsmallest(3).index
    table.loc[rows, ["sales", "income"]] = 1111
    table["result"] = table["income"] - table["spending"]

    assert not learn_profile(table)[1]


def test_small_slips_are_no_factor_near_one():
    table = simulate_truth()
    table.loc[:199, "spending"] += np.random.default_rng(1).integers(1, 4, 200)
    table["result"] = table["income"] - table["spending"]

    assert not learn_profile(table)[0].record_patterns


@pytest.mark.parametrize("factor", [12, 100, 1e6, 0.01])
def test_subpopulation_in_another_unit_is_found(factor):
    table = simulate_truth()
    table[AMOUNTS] *= 37
    table = plant_pattern(
        table,
        sales=f"sales * {factor}",
        grants=f"grants * {factor}",
        pay=f"pay * {factor}",
        supplies=f"supplies * {factor}",
    )
    table = table.eval("income = sales + grants\nspending = pay + supplies\nresult = income - spending")

    [pattern] = learn_profile(table, BALANCE_RULES)[1].values()

    assert (pattern.kind, pattern.fields, pattern.factor) == ("scaled", tuple(range(1, 8)), factor)
    assert pattern.passing_rate * len(table) == pytest.approx(PLANTED_COUNT, rel=0.2)


def test_true_subpopulation_with_other_ratios_is_no_pattern():
    table = plant_pattern(simulate_truth(), sales="sales * 16", supplies="supplies * 22", pay="pay * 2")
    table = table.eval("income = sales + grants\nspending = pay + supplies\nresult = income - spending")

    assert not learn_profile(table, BALANCE_RULES)[1]


def test_industry_that_is_100_times_larger_is_no_pattern():
    table = plant_pattern(
        simulate_truth(), sales="sales * 100.3", grants="grants * 99.7", pay="pay * 100.1", supplies="supplies * 99.9"
    )
    table = table.eval("income = sales + grants\nspending = pay + supplies\nresult = income - spending")
    table["industry"] = np.where(table.index < PLANTED_COUNT, "energy", "trade")

    assert not learn_profile(table, BALANCE_RULES)[1]


@pytest.mark.parametrize("rejected", ["supplies = true / 12", "supplies"])
def test_rejected_pattern_is_not_learnt(rejected):
    table = plant_pattern(add_random_errors(simulate_truth()), supplies="supplies / 12")

    patterns = learn_profile(table, rejected_patterns=[rejected])[1]

    assert not patterns


def test_declared_pattern_is_kept_once_with_or_without_evidence():
    table = plant_pattern(add_random_errors(simulate_truth()), supplies="supplies / 12")

    patterns = learn_profile(table, patterns=["supplies = true / 12", "pay <-> sales"])[1]

    assert list(patterns) == ["supplies = true / 12", "pay <-> sales"]
    assert patterns["supplies = true / 12"].failing_rate * len(table) == pytest.approx(PLANTED_COUNT, rel=0.2)


def test_rates_differ_by_group():
    table = plant_pattern(add_random_errors(simulate_truth()), slice(0, 99), supplies="supplies / 12")
    table["mode"] = np.where((table.index < 200) | (table.index % 10 == 0), "paper", "web")

    groups = learn_profile(table, by=["mode"])[0].error_groups

    paper, web = np.argsort(-groups.level)
    supplies, sales = map(list(table.columns).index, ["supplies", "sales"])
    assert groups.level[paper] > 3 * groups.level[web]
    assert groups.profile[paper, supplies] > 2 * groups.profile[web, supplies]
    assert groups.profile[paper, sales] < groups.profile[web, sales]


def test_confused_categories_are_found():
    rng = np.random.default_rng(1)
    status = rng.choice(["employed", "student", "retired", "unemployed"], 1500)
    income = pd.Series(status).map(
        {"employed": "wage", "student": "grant", "retired": "pension", "unemployed": "benefit"}
    )
    table = pd.DataFrame({"status": status, "income": income, "age": np.where(status == "retired", "old", "young")})
    table["region"] = np.where(rng.random(1500) < 0.9, status, "other")
    table.loc[1400:, "status"] = rng.choice(status, 100)
    table.loc[table.index[table["status"] == "student"][:50], "status"] = "unemployed"
    pairs = zip(["employed", "student", "retired", "unemployed"], ["wage", "grant", "pension", "benefit"], strict=True)
    rules = "\n".join(f'if (status == "{left}") income == "{right}"' for left, right in pairs)

    assert list(learn_profile(table, rules)[1]) == ['status = "unemployed" for "student"']
