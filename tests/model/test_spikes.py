"""Detection of spikes."""

import numpy as np
import pytest

from editrules.model.spikes import find_spikes

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "values",
    [
        RNG.lognormal(7, 1, 20_000),
        RNG.lognormal(1, 1, 20_000),
        RNG.poisson(3, 20_000),
        RNG.integers(16, 86, 20_000),
        np.zeros(0),
    ],
)
def test_smooth_distribution_has_no_spikes(values):
    assert not len(find_spikes(np.rint(values)))


def test_heaps_and_top_code_found():
    values = np.minimum(np.rint(RNG.lognormal(7.5, 0.6, 3000)), 5000)
    values[:400], values[400:500] = 2000, 1234
    assert sorted(find_spikes(values)) == [1234, 2000, 5000]
