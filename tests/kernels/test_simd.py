import numpy as np

from editrules.kernels.runtime.jit import jit_entry_point
from editrules.kernels.runtime.simd import FLOAT64_LANES, exp, load_vector, log, store_vector


@jit_entry_point
def fill_results(inputs, is_logarithm, results):
    for offset in range(0, len(inputs), FLOAT64_LANES):
        vector = load_vector(inputs, offset)
        store_vector(results, offset, log(vector) if is_logarithm else exp(vector))


def apply_function(inputs, is_logarithm):
    results = np.empty_like(inputs)
    fill_results(inputs, is_logarithm, results)
    return results


def test_exp_matches_numpy():
    powers = np.concatenate([np.linspace(-708, 709, 100_000), [0.0, 1e-300, -1e-9, 1.0]])

    np.testing.assert_allclose(apply_function(powers, False), np.exp(powers), rtol=1e-12)


def test_exp_underflows_to_zero():
    assert apply_function(np.array([-709.0, -750.0, -1e300, -np.inf]), False).tolist() == [0.0] * 4


def test_log_matches_numpy():
    numbers = np.concatenate([np.geomspace(1e-300, 1e300, 100_000), np.linspace(0.5, 2, 1000), np.arange(1.0, 101)])

    np.testing.assert_allclose(apply_function(numbers, True), np.log(numbers), rtol=0, atol=1e-12)
