"""A heavy upper tail for the size of a record, which all mixture components share.

With probability epsilon, a record's log magnitudes are shifted by u v, where u ~ N(SIZE_TAIL_MEAN, 1) and v is
proportional to the size model's loadings. Being very large is then cheap, while an unusual ratio is not. With u
integrated out, component k has a tail component

    N(mu_k + SIZE_TAIL_MEAN v, Sigma_k + v v'),

and kernels see the two as components 2 k and 2 k + 1. Given u, the mixture's update is conjugate again.

Very large units resemble large ones, so a component's share of epsilon grows with its size. The update of its mean
ignores that dependence, which concerns only the few records in the tail.
"""

import numpy as np

from editrules.array_types import FloatArray
from editrules.kernels.structures.parameters import Mixture
from editrules.kernels.truncation import AugmentedData
from editrules.model import priors

_MAX_SIZE_SCORE = 2.0  # standard deviations; a component's tail probability varies by at most e**4
_MAX_TAIL_PROBABILITY = 0.5


def _compute_tail_probabilities(
    weight: FloatArray, mean: FloatArray, direction: FloatArray, average: float
) -> FloatArray:
    """Return probabilities in proportion to exp(size), where size is the standardized position along `direction`."""
    sizes = priors.SIZE_TAIL_SCALE * (mean - weight @ mean) @ direction / (direction @ direction)
    factors = np.exp(np.clip(sizes, -_MAX_SIZE_SCORE, _MAX_SIZE_SCORE))
    return np.asarray(np.minimum(average * factors / (weight @ factors), _MAX_TAIL_PROBABILITY))


def add_tail_components(
    parameters: list[FloatArray], direction: FloatArray, tail_probability: float
) -> list[FloatArray]:
    """Return the (weight, mean, cholesky_factor, *others) of the mixture in which each component has a tail."""
    weight, mean, cholesky_factor, *others = (np.repeat(parameter, 2, 0) for parameter in parameters)
    probabilities = _compute_tail_probabilities(weight[::2], mean[::2], direction, tail_probability)
    weight[::2] *= 1 - probabilities
    weight[1::2] *= probabilities
    mean[1::2] += priors.SIZE_TAIL_MEAN * direction
    covariance = cholesky_factor[::2] @ cholesky_factor[::2].mT
    cholesky_factor[1::2] = np.linalg.cholesky(covariance + np.outer(direction, direction))
    return [weight, mean, cholesky_factor, *others]


def remove_size_shifts(
    rng: np.random.Generator, data: AugmentedData, mixture: Mixture, direction: FloatArray
) -> AugmentedData:
    """Return `data` with each record of a tail component shifted back by a draw of u v. Its component is unchanged.

    With r its residual from mu_k and the category effects, and P the precision of component k,

        u | r ~ N((SIZE_TAIL_MEAN + v' P r) / q, 1 / q),    q = 1 + v' P v.
    """
    rows = np.flatnonzero(data.component % 2)
    component = data.component[rows] - 1
    residuals = data.log_magnitudes[rows] - mixture.mean[component]
    residuals -= mixture.category_effect[data.categories[rows]].sum(1)
    weighted_direction = (mixture.padded.precision[..., : len(direction)] @ direction)[component]
    precision = 1 + weighted_direction @ direction
    mean = (priors.SIZE_TAIL_MEAN + np.vecdot(weighted_direction, residuals)) / precision
    log_magnitudes = data.log_magnitudes.copy()
    log_magnitudes[rows] -= (mean + rng.standard_normal(len(rows)) / np.sqrt(precision))[:, None] * direction
    return data._replace(log_magnitudes=log_magnitudes)
