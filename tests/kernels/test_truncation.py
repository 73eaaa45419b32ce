import numpy as np
import pytest

from editrules.model.specification import ModelData, build_specification
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_rules
from editrules.sampler.chain_initialization import create_initial_chain
from editrules.sampler.gibbs import run_gibbs_iteration
from editrules.tables.read import read_table


def sample_mixtures(records, rules, max_rejected):
    batch = bind_rules(read_table(records), load_rules(rules))
    all_false = np.zeros(len(records), bool)
    specification = build_specification(
        ModelData(batch.system, batch.units, all_false, np.ones(batch.units.shape, bool), ~all_false)
    )
    rows = np.arange(len(records))
    chain = create_initial_chain(specification, specification.create_states(rows), np.random.default_rng(1))
    for iteration in range(150):
        run_gibbs_iteration(specification, chain, rows, max_rejected, True, 3)
        if iteration >= 50:
            yield chain.draw.mixture


@pytest.mark.parametrize(("max_rejected", "is_recovered"), [(20, True), (0, False)])
def test_augmentation_recovers_truncated_normal(max_rejected, is_recovered):
    values = np.exp(np.random.default_rng(0).normal(8, 0.5, 3000)).round()
    records = [{"x": value} for value in values[values <= 3000]]

    infeasible_weights = [
        mixture.weight @ (mixture.mean[:, 0] + mixture.cholesky_factor[:, 0, 0] / 2 > np.log(3000))
        for mixture in sample_mixtures(records, "1 <= x <= 3000", max_rejected)
    ]

    assert (np.mean(infeasible_weights) > 0.5) == is_recovered
