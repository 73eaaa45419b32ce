"""The initialization of each chain's record states."""

import pytest

import editrules
from editrules.sampler.record_initialization import RecordInitializer


@pytest.mark.parametrize(("chain_count", "expected_chains"), [(2, [1]), (3, [2]), (4, [3]), (8, [3, 7])])
def test_some_chain_starts_with_miscomputed_totals_allowed(monkeypatch, chain_count, expected_chains):
    rates, reinitialize_states = [], RecordInitializer.reinitialize_states

    def record_rate(self, states, draw, workspace, seed):
        rates.append(draw.errors.computed_total_error_rate)
        return reinitialize_states(self, states, draw, workspace, seed)

    monkeypatch.setattr(RecordInitializer, "reinitialize_states", record_rate)
    records = [{"a": 10 + index, "b": 20, "t": 30 + max(index, 1)} for index in range(12)]

    editrules.edit(records, "t == a + b", chains=chain_count, effort=0.25, threads=1, seed=1)

    # The fit initializes each chain once, and then the record sampler does.
    assert len(rates) == 2 * chain_count
    assert [chain for chain, rate in enumerate(rates[chain_count:]) if rate > 1e-12] == expected_chains
