import random

import numpy as np
import pytest

from editrules.errors import InputError
from editrules.rules.check import PASS
from editrules.rules.lp import Repairer, find_conflict, require_feasible
from tests.rules.helpers import DOMAIN, build_batch, draw_rule, enumerate_records, format_csv

FIXED = np.inf
RECORDS = list(enumerate_records())


def repair_first_record(rules, csv, cost):
    batch = build_batch(rules, csv)
    repaired = Repairer(batch.system).repair_record(batch.units[0], np.array(cost, float))
    if repaired is not None:
        assert (batch.check_hard_rules(repaired[None], np.array([0])) == PASS).all()
    return repaired if repaired is None else repaired.tolist()


@pytest.mark.parametrize("seed", range(40))
def test_repair_matches_brute_force(seed):
    rng = random.Random(seed)
    rules = [draw_rule(rng) for _ in range(3)]
    batch = build_batch([*(rule.text for rule in rules), *DOMAIN], format_csv(RECORDS))
    passing = batch.units[[all(rule.holds(record) for rule in rules) for record in RECORDS]]
    repairer = Repairer(batch.system)
    for reported in rng.sample(list(batch.units), 15):
        cost = np.array([rng.choice([FIXED, FIXED, 1, 3]) for _ in reported])
        reported = np.where([rng.random() < 0.2 for _ in reported], np.nan, reported)
        is_fixed = np.isinf(cost) & ~np.isnan(reported)
        allowed = passing[(passing == reported)[:, is_fixed].all(axis=1)]
        repaired = repairer.repair_record(reported, cost)
        assert not len(allowed) if repaired is None else (allowed == repaired).all(axis=1).any()


def test_repair_changes_minimum_cost_cell():
    assert repair_first_record("t == a + b", "a,b,t\n1,2,9", [5, 1, 5]) == [1, 8, 9]
    assert repair_first_record("t == a + b", "a,b,t\n1,2,9", [1e-3, 1e-9, 1e-14]) == [1, 2, 3]


@pytest.mark.parametrize("seed", range(10))
def test_repair_resolves_cents_at_1e12(seed):
    rng = random.Random(seed)
    a, b = (rng.randrange(10**14, 2 * 10**14) for _ in "ab")
    rules = "t == a + b + c; c >= 0; v == 0.21 * t; a <= 1234.567 * d; d >= 0"

    def format_record(total):
        return "a,b,t,c,v,d\n" + ",".join(f"{n // 100}.{n % 100:02}" for n in (a, b, total)) + ",,,"

    assert repair_first_record(rules, format_record(a + b + 1), [FIXED] * 6)[3] == 1
    assert repair_first_record(rules, format_record(a + b), [FIXED] * 6)[3] == 0
    assert repair_first_record(rules, format_record(a + b - 1), [FIXED] * 6) is None
    assert repair_first_record(rules, format_record(17), [FIXED, FIXED, 1, 1, 1, 1])[2] >= a + b


def test_if_rule_has_no_big_m_bound():
    assert repair_first_record("if (a > 0) b >= 900000000000 * a", "a,b\n1000,0", [FIXED, 1]) == [1000, 9e14]


@pytest.mark.parametrize(
    "rules", ["t == 2 * a + 2 * b", "t == a + b + c + d; a == b; c == d", "t == 6 * a + 10 * b - 4 * c + 8 * d"]
)
def test_integer_infeasibility_detected(rules):
    rules += "; G := var_group(a, b, c, d); is_whole(G)"
    assert repair_first_record(rules, "a,b,c,d,t\n,,,,1000001", [FIXED] * 5) is None
    assert repair_first_record(rules, "a,b,c,d,t\n,,,,1000002", [FIXED] * 5) is not None


def test_unrelated_if_rules_do_not_multiply_the_search():
    rules = [f"a{n} >= 1 | b{n} >= 1" for n in range(40)] + ["x >= 2 | y >= 2", "x + y <= 1", "x >= 0 & y >= 0"]
    names = [f"{letter}{n}" for n in range(40) for letter in "ab"] + ["x", "y"]
    assert find_conflict(build_batch(rules, ",".join(names) + "\n" + "," * 81).system) == [40, 41, 42]


def test_repair_independent_of_earlier_calls():
    rng = np.random.default_rng(5)
    batch = build_batch("t == a + b + c; a <= 2.5 * b; if (c > 0) b >= 7; a >= 0; c >= 0", "a,b,c,t\n1,1,0,2")
    records, cost = rng.integers(-50, 1000, (60, 4)).astype(float), np.ones(4)
    used = Repairer(batch.system)
    forward = [used.repair_record(record, cost) for record in records]
    np.testing.assert_array_equal(forward, [used.repair_record(record, cost) for record in records[::-1]][::-1])
    np.testing.assert_array_equal(forward[-1], Repairer(batch.system).repair_record(records[-1], cost))


def test_conflict_names_conjunction_rule():
    batch = build_batch("parts: a >= 5 & b >= 5; other: c > 0; sum: t == a + b; cap: t < 10", "a,b,c,t\n1,1,1,2")
    with pytest.raises(InputError, match="'parts', 'sum', 'cap' together"):
        require_feasible(batch.system)


def test_conflicting_rules_are_minimal():
    batch = build_batch("b >= 0; a >= 0; t == a + b; t <= 100", "a,b,t\n9,,5")
    assert Repairer(batch.system).find_conflicting_rules(batch.units[0]) == [0, 2]
