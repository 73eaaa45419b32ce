"""R-hat and the effective sample size."""

import numpy as np
import pytest

from editrules.diagnostics import (
    compute_chain_variances,
    compute_pooled_rhat_and_ess,
    compute_rhat_and_ess,
    compute_rhat_limit,
    compute_unsplit_rhat,
)
from editrules.results.summary import MAX_RHAT_OF_SUMS


def simulate_autoregression(correlation, *shape):
    """Return stationary AR(1) series of variance 1 along the last axis."""
    draws = np.random.default_rng(0).normal(size=shape)
    for index in range(1, shape[-1]):
        draws[..., index] = correlation * draws[..., index - 1] + np.sqrt(1 - correlation**2) * draws[..., index]
    return draws


def compute_pooled_diagnostics(draws):
    return compute_pooled_rhat_and_ess(*compute_chain_variances(draws).sum(1), *draws.shape[1:])


@pytest.mark.parametrize("correlation", [0, 0.5, 0.8])
def test_ess_matches_theory(correlation):
    rhat, ess = compute_rhat_and_ess(simulate_autoregression(correlation, 4, 3000))
    assert rhat < 1.01
    assert ess == pytest.approx(12_000 * (1 - correlation) / (1 + correlation), rel=0.15)


@pytest.mark.parametrize("shift", [np.array([[0], [0], [0], [3]]), np.linspace(0, 5, 200)], ids=["offset", "trend"])
def test_rhat_detects_shifted_mean(shift):
    assert compute_rhat_and_ess(simulate_autoregression(0, 4, 200) + shift)[0] > 1.3


def test_rhat_detects_different_scales():
    assert compute_rhat_and_ess(simulate_autoregression(0, 4, 1000) * np.array([[1], [1], [0.1], [0.1]]))[0] > 1.4


ARVIZ_CASES = {
    "autocorrelated": simulate_autoregression(0.7, 4, 1000),
    "odd length": simulate_autoregression(0.5, 3, 501),
    "ties": np.rint(simulate_autoregression(0.6, 4, 1000)),
    "heavy tails": np.exp(3 * simulate_autoregression(0.5, 4, 1000)),
    "different means": simulate_autoregression(0.5, 4, 1000) + np.array([[0], [0], [0], [1]]),
    "different scales": simulate_autoregression(0.5, 4, 1000) * np.array([[1], [1], [0.1], [0.1]]),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("case", ARVIZ_CASES)
def test_rhat_and_ess_match_arviz(case):
    import arviz

    rhat, ess = compute_rhat_and_ess(ARVIZ_CASES[case])
    assert rhat == pytest.approx(float(arviz.rhat(ARVIZ_CASES[case], method="rank")), rel=1e-9)
    # ArviZ ends the sum of autocorrelations one term later.
    assert ess == pytest.approx(float(arviz.ess(ARVIZ_CASES[case], method="bulk")), rel=0.02)


def simulate_median_rhats(chain_offsets):
    """Return medians over 4 sums, each of 4 chains that stay constant under each of 5 independent parameter draws."""
    traces = np.random.default_rng(0).normal(size=(2000, 4, 5)).repeat(4, axis=2) + np.array(chain_offsets)[:, None]
    return np.median(np.reshape([compute_rhat_and_ess(trace)[0] for trace in traces], (-1, 4)), axis=1)


def test_limit_on_rhat_of_sums_seldom_rejects_converged_chains():
    assert np.mean(simulate_median_rhats([0, 0, 0, 0]) > MAX_RHAT_OF_SUMS) < 0.02


def test_limit_on_rhat_of_sums_detects_separated_chains():
    assert np.mean(simulate_median_rhats([0, 0, 3, 3]) > MAX_RHAT_OF_SUMS) > 0.95


def test_constant_draws_have_converged():
    assert compute_rhat_and_ess(np.ones((4, 20))) == (1, 80)
    assert compute_pooled_diagnostics(np.ones((9, 4, 5))) == (1, 20)


def test_pooled_diagnostics_accept_short_independent_chains():
    assert compute_pooled_diagnostics(simulate_autoregression(0, 2000, 4, 5)) == pytest.approx((1, 20), rel=0.03)


def test_pooled_diagnostics_detect_slow_mixing():
    rhat, ess = compute_pooled_diagnostics(simulate_autoregression(0.95, 2000, 4, 5))
    assert rhat > 2
    assert ess < 6


@pytest.mark.parametrize(("chain_count", "draw_count"), [(2, 5), (4, 5), (8, 12)])
def test_limit_on_totals_seldom_rejects_converged_chains(chain_count, draw_count):
    runs = simulate_autoregression(0.3, 100, 10, chain_count, draw_count)
    runs[:, ::2] = np.exp(runs[:, ::2])
    largest = [max(map(compute_unsplit_rhat, totals)) for totals in runs]
    assert np.mean(np.greater(largest, compute_rhat_limit(chain_count, draw_count, 10))) <= 0.03


def test_limit_on_totals_detects_one_distant_chain():
    runs = simulate_autoregression(0.3, 100, 4, 5) + np.array([[0], [0], [0], [7]])
    assert np.mean([compute_unsplit_rhat(draws) > compute_rhat_limit(4, 5, 40) for draws in runs]) > 0.95
