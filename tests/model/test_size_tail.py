"""The tail components, and the draw of the shift that they integrate out."""

import numpy as np
from scipy import stats

from editrules.kernels.truncation import AugmentedData
from editrules.model.mixture import build_mixture
from editrules.model.priors import SIZE_TAIL_MEAN
from editrules.model.size_tail import add_tail_components, remove_size_shifts

MEAN, COVARIANCE, DIRECTION = np.array([2.0, 5.0]), np.array([[1.0, 0.6], [0.6, 0.5]]), np.array([2.0, 3.0])


def test_removing_shift_from_tail_draws_gives_core_distribution():
    rng, count = np.random.default_rng(0), 40_000
    core = [np.ones(1), MEAN[None], np.linalg.cholesky(COVARIANCE)[None], np.full((1, 2, 3), 1 / 3), np.zeros((1, 0))]
    noise = np.full((2, 4), 0.25)
    mixture = build_mixture(*add_tail_components(core, DIRECTION, 0.3), np.zeros((0, 2)), noise, noise, noise, [])
    component = rng.choice(2, count, p=mixture.weight)
    values = mixture.mean[component] + np.vecmat(rng.standard_normal((count, 2)), mixture.cholesky_factor[component])
    data = AugmentedData(component, values, np.zeros((count, 2), np.int8), np.zeros((count, 0), np.int64))

    unshifted = remove_size_shifts(rng, data, mixture, DIRECTION).log_magnitudes

    is_tail = component == 1
    assert (unshifted[~is_tail] == values[~is_tail]).all()
    shifts = (values - unshifted)[is_tail, 0] / DIRECTION[0]
    whitened = np.linalg.solve(np.linalg.cholesky(COVARIANCE), (unshifted[is_tail] - MEAN).T)
    standard = np.vstack([shifts - SIZE_TAIL_MEAN, whitened])
    assert all(stats.kstest(row, "norm").pvalue > 0.001 for row in standard)
    assert np.abs(np.corrcoef(standard) - np.eye(3)).max() < 0.03
