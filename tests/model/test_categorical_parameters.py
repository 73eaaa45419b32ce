"""The updates of the categorical fields' parameters, against posteriors computed by importance sampling."""

import numpy as np
import pytest

from editrules.kernels.truncation import AugmentedData
from editrules.model.distributions import draw_dirichlet_by_field
from editrules.model.mixture_updates import draw_category_effects
from editrules.model.structural_zeros import sample_truncated_category_probabilities
from tests.kernels.cases import get_exact_posterior


def test_truncated_category_probabilities_match_posterior():
    """The rules allow ppp, qqq, qqr, rqp, rqq and rqr of eighteen combinations."""
    rng, specification = np.random.default_rng(0), get_exact_posterior("codes").specification
    category_counts, block = specification.layout.fields["category_count"], specification.prior.structural_zeros[0]
    allowed = np.array([[0, 0, 0], [1, 1, 1], [1, 1, 2], [2, 1, 0], [2, 1, 1], [2, 1, 2]]) + np.array([0, 3, 5])
    observed_counts = np.array([5, 1, 0, 2, 0, 3])
    prior_draws = draw_dirichlet_by_field(rng, np.ones((400_000, 8)), category_counts)
    untruncated = prior_draws[:, allowed].prod(2)
    likelihood = ((untruncated / untruncated.sum(1, keepdims=True)) ** observed_counts).prod(1)

    counts = np.tile(1 + np.bincount(allowed.ravel(), observed_counts.repeat(3)), (4000, 1))
    probability = draw_dirichlet_by_field(rng, counts, category_counts)
    for _ in range(30):
        previous, probability = probability, draw_dirichlet_by_field(rng, counts, category_counts)
        sample_truncated_category_probabilities(rng, block, probability, previous, counts, np.full(len(counts), 11.0))

    for power in 1, 2:
        expected_moment = np.average(prior_draws**power, 0, likelihood)
        assert (probability**power).mean(0) == pytest.approx(expected_moment, abs=0.012)


def test_category_effects_match_posterior():
    """Two dimensions, and a field of two categories."""
    rng, case = np.random.default_rng(0), get_exact_posterior("mixed blanks")
    layout, prior, mixture = case.specification.layout, case.specification.prior, case.draw.mixture
    component, category = np.array([0, 0, 1, 1, 0, 1]), np.array([0, 1, 1, 1, 0, 0])
    log_magnitudes = mixture.mean[component] + 0.5 * (category[:, None] - 0.3) + rng.normal(0, 0.3, (6, 2))
    data = AugmentedData(component, log_magnitudes, np.full((6, 2), 2, np.int8), category[:, None].copy())
    proposals = rng.normal(0, 0.4, (400_000, 2, 2))
    residuals = log_magnitudes - mixture.mean[component] - proposals[:, category]
    precision = np.linalg.inv(mixture.cholesky_factor.mT @ mixture.cholesky_factor)[component]
    log_likelihood = -0.5 * np.einsum("sri,rij,srj->s", residuals, precision, residuals)
    # With the covariance integrated out, the prior of the effects E is det(scale + E'E) ** (-(3 + 2) / 2).
    log_prior = -2.5 * np.linalg.slogdet(np.diag(0.02 * prior.variance) + proposals.mT @ proposals)[1]
    log_weight = log_likelihood + log_prior + (proposals**2).sum((1, 2)) / 0.32

    draws = []
    for _ in range(6000):
        mixture = draw_category_effects(rng, data, mixture, layout, prior)
        draws.append(mixture.category_effect)

    weight = np.exp(log_weight - log_weight.max())
    assert np.mean(draws, 0) == pytest.approx(np.average(proposals, 0, weight), abs=0.015)
    assert np.mean(np.square(draws), 0) == pytest.approx(np.average(proposals**2, 0, weight), rel=0.15)
