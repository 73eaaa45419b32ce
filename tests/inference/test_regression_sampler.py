"""Each Gibbs step, and the full sampler, against an independently computed posterior."""

import numpy as np
import pytest
from scipy import stats

from editrules.inference import regression_sampler

CHAINS = 20_000
COEFFICIENTS = np.array([[0.5, 0, 0, 0], [-1, 0.8, 0, 0], [0.2, -0.6, 1.1, 0]])
VARIANCES = np.array([1.5, 0.4, 0.7])


def repeat_for_chains(values):
    return np.repeat(values[None], CHAINS, axis=0)


def assert_normal(draws, mean, covariance):
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(whitened.mean(1)).max() < 4 / CHAINS**0.5
    assert np.abs(np.cov(whitened) - np.eye(len(mean))).max() < 4 * (2 / CHAINS) ** 0.5


def test_moments_match_simulation():
    rng, values = np.random.default_rng(1), np.zeros((CHAINS, 4))
    values[:, 0] = 1
    for index in range(3):
        values[:, index + 1] = values @ COEFFICIENTS[index] + rng.normal(0, VARIANCES[index] ** 0.5, CHAINS)
    assert_normal(
        values[:, 1:],
        *regression_sampler.compute_moments(regression_sampler.SequentialRegressions(COEFFICIENTS, VARIANCES)),
    )


def test_missing_values_follow_conditional_normal():
    data = np.array([[1, np.nan, 2, np.nan], [1, 0.3, np.nan, -1], [1, np.nan, np.nan, 4], [1, np.nan, 0, 1]])
    state = regression_sampler.SequentialRegressions(repeat_for_chains(COEFFICIENTS), repeat_for_chains(VARIANCES))
    completed = regression_sampler.draw_missing_values(
        np.nan_to_num(data), regression_sampler.group_missing_patterns(data), state, np.random.default_rng(1)
    )
    mean, covariance = regression_sampler.compute_moments(
        regression_sampler.SequentialRegressions(COEFFICIENTS, VARIANCES)
    )
    for record, draws in zip(data[:, 1:], completed.swapaxes(0, 1)[..., 1:], strict=True):
        is_missing = np.isnan(record)
        slopes = covariance[is_missing][:, ~is_missing] @ np.linalg.inv(covariance[~is_missing][:, ~is_missing])
        conditional_covariance = covariance[is_missing][:, is_missing] - slopes @ covariance[~is_missing][:, is_missing]
        assert_normal(
            draws[:, is_missing], mean[is_missing] + slopes @ (record - mean)[~is_missing], conditional_covariance
        )
        assert (draws[:, ~is_missing] == record[~is_missing]).all()


def test_coefficients_follow_conjugate_normal():
    rng = np.random.default_rng(1)
    data = np.column_stack([np.ones(6), rng.normal(size=(6, 3))])
    prior = regression_sampler.Prior(np.tile(2 * np.eye(4), (3, 1, 1)), np.tri(3, 4), np.ones(3))
    penalties = rng.uniform(1, 3, (3, 4))
    draws = regression_sampler.draw_coefficients(
        *map(repeat_for_chains, (data.T @ data, penalties, VARIANCES)), prior, rng
    )
    for index, variance in enumerate(VARIANCES):
        regressors = data[:, : index + 1]
        covariance = np.linalg.inv(
            (regressors.T @ regressors + np.diag(penalties[index, : index + 1])) / variance + 2 * np.eye(index + 1)
        )
        assert_normal(
            draws[:, index, : index + 1], covariance @ (regressors.T @ data[:, index + 1] / variance + 1), covariance
        )
        assert not draws[:, index, index + 1 :].any()


def test_variances_follow_half_t_posterior():
    rng, data = np.random.default_rng(1), np.array([[1, 0.4], [1, -1.5], [1, 2.0]])
    prior = regression_sampler.Prior(np.eye(2)[None], np.zeros((1, 2)), np.array([0.5]))
    state = regression_sampler.SequentialRegressions(np.zeros((CHAINS, 1, 2)), np.ones((CHAINS, 1)))
    for _ in range(20):
        penalties = regression_sampler.draw_ridge_penalties(state, prior, rng)
        variances = regression_sampler.draw_variances(repeat_for_chains(data.T @ data), penalties, state, prior, rng)
        state = state._replace(variances=variances)
    grid = np.linspace(0.01, 40, 100_000)
    density = stats.t.pdf(grid / 0.5, 3) * stats.norm.pdf(data[:, 1:], 0, grid).prod(0)
    exact = density.cumsum() / density.sum()
    assert stats.kstest(np.sqrt(state.variances[:, 0]), lambda x: np.interp(x, grid, exact)).pvalue > 0.001


def test_joint_prior_marginals():
    precision = np.tile(np.eye(5), (4, 1, 1))
    precision[1, 1:2] = precision[2, 1:3] = 0
    prior = regression_sampler.Prior(precision, np.zeros((4, 5)), np.array([0.5, 1, 2, 1]), joint_count=3)
    rng, no_data = np.random.default_rng(1), np.zeros((3000, 5, 5))
    state = regression_sampler.SequentialRegressions(np.zeros((3000, 4, 5)), np.ones((3000, 4)))
    for _ in range(100):
        penalties = regression_sampler.draw_ridge_penalties(state, prior, rng)
        state = state._replace(
            coefficients=regression_sampler.draw_coefficients(no_data, penalties, state.variances, prior, rng)
        )
        state = state._replace(variances=regression_sampler.draw_variances(no_data, penalties, state, prior, rng))
    covariance = regression_sampler.compute_moments(state)[1]
    sds = np.sqrt([*(covariance[:, index, index] for index in range(3)), state.variances[:, 3]])
    for sd, scale in zip(sds, prior.scale, strict=True):
        assert stats.kstest(sd / scale, lambda x: 2 * stats.t.cdf(x, 3) - 1).pvalue > 0.001
    for first, second in (0, 1), (0, 2), (1, 2):
        correlation = covariance[:, first, second] / (sds[first] * sds[second])
        assert stats.kstest(correlation, stats.beta(1.5, 1.5, -1, 2).cdf).pvalue > 0.001


def test_sampler_matches_importance_sampling():
    rng, count = np.random.default_rng(1), 600_000
    data = np.array([[1, 0.5, 1.0], [1, -1.0, -0.7], [1, np.nan, 1.8], [1, 1.2, np.nan], [1, np.nan, -0.2]])
    predictor_mean, intercept, slope = rng.normal(size=(3, count))
    sd, sigma = np.abs(rng.standard_t(3, (2, count)))
    weights = np.ones(count)
    for _, x, y in data:
        if np.isnan(x):
            weights *= stats.norm.pdf(y, intercept + slope * predictor_mean, np.hypot(slope * sd, sigma))
        else:
            weights *= stats.norm.pdf(x, predictor_mean, sd)
            weights *= 1 if np.isnan(y) else stats.norm.pdf(y, intercept + slope * x, sigma)
    sampler = regression_sampler.GibbsSampler(
        data, regression_sampler.Prior(np.tile(np.eye(3), (2, 1, 1)), np.zeros((2, 3)), np.ones(2)), 5000, rng
    )
    for _ in range(60):
        sampler.run_iteration()
    coefficients, variances = sampler.state
    sampled = (coefficients[:, 0, 0], *coefficients[:, 1, :2].T, *np.sqrt(variances.T))
    error = 0.5 * (1 / 5000 + (weights**2).sum() / weights.sum() ** 2) ** 0.5
    for draws, prior_draws in zip(sampled, (predictor_mean, intercept, slope, sd, sigma), strict=True):
        for probability in 0.1, 0.5, 0.9:
            cdf = np.average(prior_draws <= np.quantile(draws, probability), weights=weights)
            assert cdf == pytest.approx(probability, abs=4 * error)
