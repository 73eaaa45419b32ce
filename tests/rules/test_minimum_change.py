import random
from itertools import pairwise

import numpy as np
import pytest

from editrules.errors import InputError
from editrules.rules.check import PASS
from editrules.rules.minimum_change import locate
from tests.rules.helpers import DOMAIN, build_batch, draw_rule, enumerate_records, format_csv

RECORDS = list(enumerate_records())


@pytest.mark.parametrize("seed", range(30))
def test_changed_weight_matches_brute_force(seed):
    rng = random.Random(seed)
    rules = [draw_rule(rng) for _ in range(3)]
    batch = build_batch([*(rule.text for rule in rules), *DOMAIN], format_csv(RECORDS))
    passing = batch.units[[all(rule.holds(record) for rule in rules) for record in RECORDS]]
    reported = np.array(
        [[np.nan if rng.random() < 0.15 else v for v in row] for row in rng.sample(list(batch.units), 20)]
    )
    weights = np.array([rng.choice([1, 1, 1.5, 2.75, np.inf]) for _ in range(4)], float)
    located = locate(batch.system, reported, weights)
    for record, flagged, completed, solved in zip(reported, *located, strict=True):
        min_weight = np.where((passing != record) & ~np.isnan(record), weights, 0).sum(axis=1).min(initial=np.inf)
        assert solved == np.isfinite(min_weight)
        if solved:
            assert weights[flagged].sum() == min_weight
            assert (passing == completed).all(axis=1).any()


def test_implied_edit_flags_shared_field():
    batch = build_batch("t == a + b; u == t + c; b >= 0", "a,b,c,t,u\n4,5,1,90,10\n4,5,1,9,10\n20,,1,9,10")
    located = locate(batch.system, batch.units)
    assert [np.flatnonzero(row).tolist() for row in located.flagged] == [[3], [], [0]]


def test_many_errors_in_one_record():
    names = [f"x{n}" for n in range(40)]
    rules = [f"{a} <= 3 * {b}; {b} <= 3 * {a}" for a, b in pairwise(names)]
    batch = build_batch(
        rules, ",".join(names) + "\n" + ",".join("1000000000" if n % 3 == 0 else "5" for n in range(40))
    )
    located = locate(batch.system, batch.units)
    assert np.flatnonzero(located.flagged[0]).tolist() == list(range(0, 40, 3))
    assert (batch.check_hard_rules(located.completed) == PASS).all()


@pytest.mark.parametrize("cell", ["1e40", "1e400"])
def test_extreme_value_is_flagged(cell):
    batch = build_batch("t == a + b; b >= 0", f"a,b,t\n{cell},2,3")
    assert locate(batch.system, batch.units).completed.tolist() == [[1, 2, 3]]


def test_weights_must_be_positive():
    batch = build_batch("a > 0", "a\n0")
    with pytest.raises(InputError, match="above zero"):
        locate(batch.system, batch.units, [0])
