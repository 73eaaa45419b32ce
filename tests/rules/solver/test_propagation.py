import random

import numpy as np
import pytest

from editrules.rules.check import PASS
from editrules.rules.solver.propagation import propagate_bounds
from editrules.rules.solver.search import Solver
from tests.rules.helpers import DOMAIN, build_batch, enumerate_records, format_csv


@pytest.mark.parametrize("seed", range(20))
def test_propagated_bounds_follow_from_their_conflict_sets(seed):
    rng = random.Random(seed)
    rules = [
        f"{rng.randint(1, 3)} * x + {rng.randint(-3, 3)} * y - z {rng.choice('<>')} {rng.randint(0, 6)}" for _ in "ab"
    ]
    batch = build_batch(rules + DOMAIN, format_csv(list(enumerate_records())))
    solver, passes = Solver(batch.system), batch.check_hard_rules() == PASS
    region = propagate_bounds(solver.build_region(), solver.forms)

    def select_passing(reasons):
        return batch.units[passes[:, solver.get_conflict_rules(reasons)].all(axis=1)]

    assert region.conflict is None or not len(select_passing(region.conflict))
    for field in range(3):
        assert np.all(select_passing(region.lower_reasons[field])[:, field] >= region.lower[field])
        assert np.all(select_passing(region.upper_reasons[field])[:, field] <= region.upper[field])
