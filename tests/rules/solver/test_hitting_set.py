import random

import pytest

from editrules.rules.solver import hitting_set


def compute_weight(fields, weights):
    return sum(weight for field, weight in enumerate(weights) if fields >> field & 1)


@pytest.mark.parametrize("branches", [3000, 1], ids=["branching", "integer programme"])
def test_hitting_set_matches_brute_force(branches, monkeypatch):
    monkeypatch.setattr(hitting_set, "_MAX_BRANCHES", branches)
    rng = random.Random(4)
    for _ in range(30):
        weights = [rng.choice([1, 1, 1.25, 3]) for _ in range(9)]
        sets = [sum(1 << field for field in rng.sample(range(9), rng.randint(1, 4))) for _ in range(rng.randint(0, 12))]
        chosen = hitting_set.find_min_weight_hitting_set(sets, weights)
        hitting_sets = (subset for subset in range(512) if all(subset & fields for fields in sets))
        assert all(chosen & fields for fields in sets)
        assert compute_weight(chosen, weights) == min(compute_weight(subset, weights) for subset in hitting_sets)
