"""Build the kernels' representation of a mixture from its parameters."""

import numpy as np

from editrules.array_types import Float32Array, FloatArray
from editrules.kernels.runtime.simd import FLOAT32_LANES, pad_to_lanes, round_up_to_lanes
from editrules.kernels.structures.parameters import (
    MAX_PROPOSAL_DIMENSIONS,
    MAX_SPIKE_COUNT,
    ZERO,
    ComponentProposal,
    Mixture,
    PaddedNormals,
)
from editrules.kernels.target.heaping import build_heaping_table
from editrules.kernels.target.mixture_density import LOG_SQRT_TWO_PI
from editrules.model.distributions import compute_precision
from editrules.model.structural_zeros import StructuralZeroBlock, compute_combination_probabilities

_MIN_PROPOSAL_WEIGHT = 1e-12


def _arrange_in_lanes(parameter: FloatArray) -> Float32Array:
    """Move the component axis into SIMD lanes. Spare lanes repeat the last component, so they never score highest."""
    components = np.minimum(np.arange(round_up_to_lanes(len(parameter), FLOAT32_LANES)), len(parameter) - 1)
    shape = len(components) // FLOAT32_LANES, FLOAT32_LANES, *parameter.shape[1:]
    return np.ascontiguousarray(np.moveaxis(parameter.astype(np.float32)[components].reshape(shape), 1, -1))


def build_mixture(
    weight: FloatArray,
    mean: FloatArray,
    cholesky_factor: FloatArray,
    sign_probability: FloatArray,
    category_probability: FloatArray,
    category_effect: FloatArray,
    noise_probability: FloatArray,
    zero_digit_probability: FloatArray,
    noise_variance: FloatArray,
    structural_zeros: list[StructuralZeroBlock],
    spike_values: FloatArray | None = None,
    spike_log_weight: FloatArray | None = None,
) -> Mixture:
    """Return the mixture with these parameters, together with the logs, precisions and proposal that kernels read.

    Parameters
    ----------
    weight : ndarray of shape (component_count,)
    mean : ndarray of shape (component_count, dimension_count)
    cholesky_factor : ndarray of shape (component_count, dimension_count, dimension_count)
        Lower triangular factors of the covariances. `Mixture.cholesky_factor` holds their transposes.
    sign_probability : ndarray of shape (component_count, dimension_count, 3)
    category_probability : ndarray of shape (component_count, category_count)
        Over the categories of all fields, before structural zeros are excluded.
    category_effect : ndarray of shape (category_count, dimension_count)
    noise_probability, noise_variance : ndarray of shape (dimension_count, NOISE_CLASS_COUNT)
    zero_digit_probability : ndarray of shape (dimension_count, HEAPING_DIGIT_COUNT)
    structural_zeros : list of StructuralZeroBlock
    spike_values, spike_log_weight : ndarray, optional
        As in `Mixture`. By default there are no spikes, and every weight is 1.
    """
    diagonal = np.diagonal(cholesky_factor, axis1=1, axis2=2)
    log_normalizers = np.log(diagonal) + LOG_SQRT_TWO_PI
    log_sign_probability, log_category_probability = np.log(sign_probability), np.log(category_probability)
    combinations = [compute_combination_probabilities(block, category_probability) for block in structural_zeros]
    log_truncation_factor = -sum((np.log(allowed.sum(1)) for allowed in combinations), np.zeros(len(weight)))

    leading = slice(MAX_PROPOSAL_DIMENSIONS)
    is_leading = np.arange(mean.shape[1]) < MAX_PROPOSAL_DIMENSIONS
    proposal_parameters = (
        np.maximum(weight, _MIN_PROPOSAL_WEIGHT),
        mean[:, leading],
        cholesky_factor[:, leading, leading],
        1 / diagonal[:, leading],
        log_sign_probability - (is_leading * log_normalizers)[:, :, None] * (np.arange(3) != ZERO),
        log_category_probability,
        log_truncation_factor,
    )
    proposal = ComponentProposal._make(map(_arrange_in_lanes, proposal_parameters))
    proposal.weight.flat[len(weight) :] = 0

    heaping_factor = build_heaping_table(zero_digit_probability)
    normals = mean, compute_precision(cholesky_factor), cholesky_factor.mT, category_effect
    return Mixture(
        weight=weight,
        mean=mean,
        cholesky_factor=np.ascontiguousarray(cholesky_factor.mT),
        log_scale=np.log(weight) + log_truncation_factor - log_normalizers.sum(1),
        combination_probability=np.column_stack([np.zeros((len(weight), 0)), *combinations]),
        sign_probability=sign_probability,
        log_sign_probability=log_sign_probability,
        category_probability=category_probability,
        log_category_probability=log_category_probability,
        category_effect=category_effect,
        noise_probability=noise_probability,
        log_noise_probability=np.log(noise_probability),
        noise_variance=noise_variance,
        zero_digit_probability=zero_digit_probability,
        heaping_factor=heaping_factor,
        log_heaping_factor=np.log(heaping_factor),
        spike_values=np.zeros((mean.shape[1], MAX_SPIKE_COUNT)) if spike_values is None else spike_values,
        spike_log_weight=np.zeros((mean.shape[1], MAX_SPIKE_COUNT + 1))
        if spike_log_weight is None
        else spike_log_weight,
        padded=PaddedNormals._make(map(pad_to_lanes, normals)),
        component_proposal=proposal,
    )


def inflate_covariances(mixture: Mixture, fraction: float, structural_zeros: list[StructuralZeroBlock]) -> Mixture:
    """Return `mixture` with `fraction` of each dimension's largest noise variance added to every covariance."""
    covariance = mixture.cholesky_factor.mT @ mixture.cholesky_factor
    return build_mixture(
        mixture.weight,
        mixture.mean,
        np.asarray(np.linalg.cholesky(covariance + np.diag(fraction * mixture.noise_variance[:, -1]))),
        mixture.sign_probability,
        mixture.category_probability,
        mixture.category_effect,
        mixture.noise_probability,
        mixture.zero_digit_probability,
        mixture.noise_variance,
        structural_zeros,
        mixture.spike_values,
        mixture.spike_log_weight,
    )
