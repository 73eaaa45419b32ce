"""The Gibbs update of the Dirichlet-process mixture, given complete records.

In p dimensions, with prior mean m, component k has a normal-inverse-Wishart prior::

    Sigma_k ~ inverse-Wishart(p + nu, S),    mu_k ~ N(m, Sigma_k / kappa)

S, nu and kappa are sampled too, so a small component borrows its covariance from the others.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.kernels.moments import accumulate_category_sums, accumulate_moments, compute_residuals, shift_residuals
from editrules.kernels.runtime.simd import pad_to_lanes, round_up_to_lanes
from editrules.kernels.structures.layout import NONE, Layout
from editrules.kernels.structures.parameters import SKIPPED, Mixture
from editrules.kernels.truncation import AugmentedData
from editrules.model import priors
from editrules.model.category_prior import draw_category_pseudocounts, smooth_category_probabilities
from editrules.model.distributions import (
    MIN_WEIGHT,
    compute_log_determinant,
    compute_precision,
    draw_dirichlet,
    draw_dirichlet_by_field,
    draw_inverse_wishart_cholesky,
    sum_log_multigamma,
)
from editrules.model.mixture import build_mixture
from editrules.model.priors import MixturePrior
from editrules.model.routing_layout import list_skip_categories
from editrules.model.size_tail import add_tail_components
from editrules.model.structural_zeros import sample_truncated_category_probabilities

_EXCESS_DF_STEP_SIZES = 0.6, 0.15  # standard deviations of successive random-walk proposals for log nu
_EXCLUDED_EFFECT_PRECISION = 1e14  # pins an effect to 0
_INITIAL_VARIANCE_FRACTION = 0.25  # S starts at nu V times this


@dataclass(frozen=True)
class Hyperparameters:
    """The parameters that the components share."""

    concentration: float  # alpha
    scale: FloatArray  # S
    excess_df: float  # nu
    mean_precision: float  # kappa


@dataclass(frozen=True)
class _Moments:
    """Each component's sufficient statistics, after the category effects are subtracted."""

    count: FloatArray  # n_k
    offset: FloatArray  # d_k: the sample mean minus m
    scatter: FloatArray  # C_k: the sum of squares about the sample mean
    sign_counts: FloatArray


def initialize_hyperparameters(prior: MixturePrior) -> Hyperparameters:
    """Return starting values near the centre of `prior`."""
    return Hyperparameters(
        concentration=priors.CONCENTRATION.shape / priors.CONCENTRATION.rate,
        scale=np.diag(_INITIAL_VARIANCE_FRACTION * prior.variance * priors.EXCESS_DF_MEDIAN),
        excess_df=priors.EXCESS_DF_MEDIAN,
        mean_precision=priors.MEAN_PRECISION.shape / priors.MEAN_PRECISION.rate,
    )


def _compute_moments(
    data: AugmentedData, category_effect: FloatArray, prior: MixturePrior, component_count: int
) -> _Moments:
    dimension_count = len(prior.mean)
    padded_width = round_up_to_lanes(dimension_count)
    sums = np.zeros((component_count, padded_width))
    squares = np.zeros((component_count, dimension_count, padded_width))
    sign_counts = np.zeros((component_count, dimension_count, SKIPPED + 1))
    accumulate_moments(data, pad_to_lanes(category_effect), sums, squares, sign_counts, np.zeros(padded_width))
    sums, squares = sums[:, :dimension_count], squares[..., :dimension_count]
    squares = np.where(np.tri(dimension_count, dtype=bool), squares, squares.mT)
    count = np.bincount(data.component, minlength=component_count).astype(float)
    mean = sums / np.maximum(count, 1)[:, None]
    return _Moments(count, mean - prior.mean, squares - sums[:, :, None] * mean[:, None, :], sign_counts[..., :SKIPPED])


def _compute_posterior_scales(moments: _Moments, hyperparameters: Hyperparameters, selected: BoolArray) -> FloatArray:
    """Return S_k = S + C_k + kappa n_k / (kappa + n_k) d_k d_k' for the selected components."""
    count, offset = moments.count[selected], moments.offset[selected]
    shrinkage = hyperparameters.mean_precision * count / (hyperparameters.mean_precision + count)
    offset_scatter = (shrinkage[:, None] * offset)[:, :, None] * offset[:, None, :]
    return hyperparameters.scale + moments.scatter[selected] + offset_scatter


def _compute_scale_rate(hyperparameters: Hyperparameters, prior: MixturePrior) -> FloatArray:
    """Return the diagonal of R, where S ~ Wishart(prior.wishart_df, inverse(R))."""
    return prior.wishart_df / (priors.SCALE_VARIANCE_FRACTION * hyperparameters.excess_df * prior.variance)


def _compute_log_posterior(moments: _Moments, hyperparameters: Hyperparameters, prior: MixturePrior) -> float:
    """Return log p(log nu, S | data) up to a constant, with the components integrated out.

    With f = p + nu and f0 = prior.wishart_df, the density is proportional to::

        prod_k |S|**(f / 2) / |S_k|**((f + n_k) / 2) * Gamma_p((f + n_k) / 2) / Gamma_p(f / 2)
        * |S|**(f0 / 2) |R|**(f0 / 2) exp(-trace(R S) / 2) * exp(-log(nu / 8)**2 / 2)

    It is taken with respect to the measure dS / |S|**((p + 1) / 2), which rescaling S leaves invariant.
    """
    dimension_count, is_occupied = len(prior.mean), moments.count > 0
    df, counts = dimension_count + hyperparameters.excess_df, moments.count[is_occupied]
    occupied_count, rate = is_occupied.sum(), _compute_scale_rate(hyperparameters, prior)
    posterior_scales = _compute_posterior_scales(moments, hyperparameters, is_occupied)
    prior_multigamma = sum_log_multigamma(df, np.zeros(1), dimension_count)
    total = 0.5 * (occupied_count * df + prior.wishart_df) * compute_log_determinant(hyperparameters.scale)
    total -= 0.5 * (df + counts) @ compute_log_determinant(posterior_scales)
    total += sum_log_multigamma(df, counts, dimension_count) - occupied_count * prior_multigamma
    total -= 0.5 * np.diag(hyperparameters.scale) @ rate
    total += 0.5 * prior.wishart_df * np.log(rate).sum()
    return float(total - 0.5 * math.log(hyperparameters.excess_df / priors.EXCESS_DF_MEDIAN) ** 2)


def _update_excess_df(
    rng: np.random.Generator, moments: _Moments, current: Hyperparameters, prior: MixturePrior
) -> Hyperparameters:
    """Update nu and S by Metropolis steps that keep the expected precision (p + nu) inverse(S) constant.

    The proposal is log nu' = log nu + N(0, step**2) and S' = S (p + nu') / (p + nu). It is symmetric and preserves
    the measure of `_compute_log_posterior`, so the acceptance probability is the ratio of that density.
    """
    dimension_count, log_density = len(prior.mean), _compute_log_posterior(moments, current, prior)
    for step_size in _EXCESS_DF_STEP_SIZES:
        excess_df = current.excess_df * math.exp(rng.normal(0, step_size))
        scale = current.scale * (dimension_count + excess_df) / (dimension_count + current.excess_df)
        proposed = replace(current, excess_df=excess_df, scale=scale)
        proposed_log_density = _compute_log_posterior(moments, proposed, prior)
        if math.log(rng.random()) < proposed_log_density - log_density:
            current, log_density = proposed, proposed_log_density
    return current


def _draw_normals(
    rng: np.random.Generator, moments: _Moments, hyperparameters: Hyperparameters, selected: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return mu_k - m and the Cholesky factor of Sigma_k for the selected components, from the conjugate posterior.

    Sigma_k ~ inverse-Wishart(p + nu + n_k, S_k), and mu_k - m ~ N(n_k d_k / (kappa + n_k), Sigma_k / (kappa + n_k)).
    """
    count, dimension_count = moments.count[selected], moments.offset.shape[1]
    scales = _compute_posterior_scales(moments, hyperparameters, selected)
    cholesky_factor = draw_inverse_wishart_cholesky(rng, dimension_count + hyperparameters.excess_df + count, scales)
    precision = (hyperparameters.mean_precision + count)[:, None]
    deviation = (cholesky_factor @ rng.standard_normal((len(count), dimension_count, 1)))[..., 0]
    return count[:, None] * moments.offset[selected] / precision + deviation / np.sqrt(precision), cholesky_factor


def _draw_scale_and_mean_precision(
    rng: np.random.Generator, offset: FloatArray, precision: FloatArray, current: Hyperparameters, prior: MixturePrior
) -> Hyperparameters:
    """Draw S and kappa from their full conditionals, given K occupied components with precisions P_k.

    ::

        S     ~ Wishart(f0 + K (p + nu), inverse(R + sum_k P_k)),  with its eigenvalues then floored
        kappa ~ Gamma(shape + K p / 2, rate + sum_k (mu_k - m)' P_k (mu_k - m) / 2)
    """
    occupied_count, dimension_count = offset.shape
    component_df = dimension_count + current.excess_df
    df = np.array(prior.wishart_df + occupied_count * component_df)
    rate = np.diag(_compute_scale_rate(current, prior)) + precision.sum(0)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_precision(draw_inverse_wishart_cholesky(rng, df, rate)))
    scale = (eigenvectors * np.maximum(eigenvalues, priors.MIN_SHARED_VARIANCE * component_df)) @ eigenvectors.T
    squared_distance = np.einsum("ki,kij,kj->", offset, precision, offset)
    shape = priors.MEAN_PRECISION.shape + occupied_count * dimension_count / 2
    mean_precision = rng.gamma(shape, 1 / (priors.MEAN_PRECISION.rate + squared_distance / 2))
    return replace(current, scale=scale, mean_precision=mean_precision)


def _draw_weights(rng: np.random.Generator, count: FloatArray, concentration: float) -> tuple[FloatArray, float]:
    """Draw the weights and the concentration of truncated stick-breaking with K components (Ishwaran and James, 2001).

    ::

        v_k   ~ Beta(1 + n_k, alpha + sum_{l > k} n_l)  for k < K
        alpha ~ Gamma(shape + K - 1, rate - sum_k log(1 - v_k))

    A Gamma(b) variate is drawn as Gamma(1 + b) U**(1 / b) on the log scale, so that a small b does not underflow.
    """
    tail_count = concentration + count[::-1].cumsum()[-2::-1]
    log_head = np.log(rng.standard_gamma(1 + count[:-1]))
    log_tail = np.log(rng.standard_gamma(1 + tail_count)) + np.log(rng.random(len(tail_count))) / tail_count
    log_sum = np.logaddexp(log_head, log_tail)
    log_remainder = np.concatenate([[0], np.cumsum(log_tail - log_sum)])
    weight = np.exp(log_remainder + np.append(log_head - log_sum, 0)) + MIN_WEIGHT
    shape, rate = priors.CONCENTRATION.shape + len(tail_count), priors.CONCENTRATION.rate - log_remainder[-1]
    return weight, max(rng.gamma(shape, 1 / rate), priors.MIN_CONCENTRATION)


def draw_category_effects(
    rng: np.random.Generator, data: AugmentedData, mixture: Mixture, layout: Layout, prior: MixturePrior
) -> Mixture:
    """Return `mixture` with each field's category effects drawn in turn from their full conditionals.

    For a field with C categories and effects beta_c ~ N(0, B), let r_i be record i's log magnitudes minus its
    component's mean and the other fields' effects, and P_i its component's precision. Summing over the records in c::

        B      ~ inverse-Wishart(f0 + C, 0.02 V + sum_c beta_c beta_c')
        beta_c ~ N(inverse(Q) sum_i P_i r_i, inverse(Q)),  Q = inverse(B) + sum_i P_i

    Parameters
    ----------
    rng : Generator
    data : AugmentedData
        The records and the rejected draws, after `remove_size_shifts`.
    mixture : Mixture
    layout : Layout
    prior : MixturePrior
    """
    effect = mixture.category_effect.copy()
    stride = prior.component_stride
    data, mean = data._replace(component=data.component // stride), mixture.mean[::stride]
    component_count, dimension_count = mean.shape
    padded_width = round_up_to_lanes(dimension_count)
    component_precision = np.ascontiguousarray(mixture.padded.precision[::stride, :, :dimension_count])
    residuals = np.zeros((len(data.component), padded_width))
    compute_residuals(data, mixture.padded.category_effect, residuals)
    is_filter = (layout.fields["routed_start"] < layout.fields["routed_stop"])[layout.dimension_fields]
    for column, field in enumerate(layout.categorical_fields):
        offset, category_count = layout.fields[["offset", "category_count"]][field].item()
        field_effect = effect[offset : offset + category_count]
        scale = np.diag(priors.EFFECT_VARIANCE_FRACTION * prior.variance) + field_effect.T @ field_effect
        df = np.array(prior.wishart_df + category_count)
        effect_precision = compute_precision(draw_inverse_wishart_cholesky(rng, df, scale))
        if layout.fields["section"][field] != NONE:  # an answer must not affect whether its question applies
            effect_precision += np.diag(is_filter * _EXCLUDED_EFFECT_PRECISION)

        sums = np.zeros((category_count, component_count, padded_width))
        accumulate_category_sums(data, residuals, column, offset, sums)
        group = (data.categories[:, column] - offset) * component_count + data.component
        count = np.bincount(group, minlength=category_count * component_count).reshape(category_count, component_count)
        residual_sums = (sums[..., :dimension_count] - count[:, :, None] * (mean - field_effect[:, None])).reshape(
            category_count, -1
        )
        weighted_sums = residual_sums @ component_precision.reshape(-1, dimension_count)
        data_precision = count @ component_precision.reshape(component_count, -1)
        precision = effect_precision + data_precision.reshape(category_count, dimension_count, dimension_count)
        perturbation = np.linalg.cholesky(precision) @ rng.standard_normal((category_count, dimension_count, 1))
        new_effect = np.linalg.solve(precision, weighted_sums[:, :, None] + perturbation)[..., 0]
        shift_residuals(data, residuals, column, offset, pad_to_lanes(new_effect - field_effect))
        field_effect[:] = new_effect
    padded = mixture.padded._replace(category_effect=pad_to_lanes(effect))
    return mixture._replace(category_effect=effect, padded=padded)


def _draw_category_probabilities(
    rng: np.random.Generator,
    data: AugmentedData,
    previous: FloatArray,
    record_counts: FloatArray,
    layout: Layout,
    prior: MixturePrior,
) -> FloatArray:
    """Draw from Dirichlet(pseudocounts + counts) for each component and field, corrected for structural zeros."""
    shape = len(record_counts), len(prior.category_pseudocounts)
    group = data.component[:, None] * shape[1] + data.categories
    counts = np.bincount(group.ravel(), minlength=math.prod(shape)).reshape(shape).astype(float)
    counts[:, list_skip_categories(layout)] = 0
    counts += draw_category_pseudocounts(rng, counts, prior.category_pseudocounts, layout)
    probability = draw_dirichlet_by_field(rng, counts, layout.fields["category_count"][layout.categorical_fields])
    probability = smooth_category_probabilities(probability, counts, prior.category_pseudocounts, layout)
    for block in prior.structural_zeros:
        sample_truncated_category_probabilities(rng, block, probability, previous, counts, record_counts)
    return probability


def draw_mixture(
    rng: np.random.Generator,
    data: AugmentedData,
    noise_counts: FloatArray,
    category_effect: FloatArray,
    category_probability: FloatArray,
    hyperparameters: Hyperparameters,
    layout: Layout,
    prior: MixturePrior,
    component_count: int,
) -> tuple[Mixture, Hyperparameters]:
    """Draw the hyperparameters and every mixture parameter but the category effects.

    Empty components are integrated out while the hyperparameters are drawn, and then drawn from the prior.

    Parameters
    ----------
    rng : Generator
    data : AugmentedData
        The records and the rejected draws, with their component assignments, after `remove_size_shifts`.
    noise_counts : ndarray of shape (dimension_count, NOISE_CLASS_COUNT)
    category_effect, category_probability, hyperparameters
        The current values. `category_probability` may have fewer rows than `component_count`.
    layout : Layout
    prior : MixturePrior
    component_count : int
        The truncation level of the new mixture, without its tail components.
    """
    stride = prior.component_stride
    tail_count, data = (data.component % stride).sum(), data._replace(component=data.component // stride)
    moments = _compute_moments(data, category_effect, prior, component_count)
    occupied = moments.count > 0
    offset, cholesky_factor = np.zeros_like(moments.offset), np.zeros_like(moments.scatter)
    if len(prior.mean):
        hyperparameters = _update_excess_df(rng, moments, hyperparameters, prior)
        offset[occupied], cholesky_factor[occupied] = _draw_normals(rng, moments, hyperparameters, occupied)
        precision = compute_precision(cholesky_factor[occupied])
        hyperparameters = _draw_scale_and_mean_precision(rng, offset[occupied], precision, hyperparameters, prior)
        offset[~occupied], cholesky_factor[~occupied] = _draw_normals(rng, moments, hyperparameters, ~occupied)
    weight, concentration = _draw_weights(rng, moments.count, hyperparameters.concentration)
    sign_probability = draw_dirichlet(rng, (prior.sign_pseudocounts + moments.sign_counts) * layout.allowed_signs)
    category_probability = _draw_category_probabilities(
        rng, data, category_probability[::stride], moments.count, layout, prior
    )
    components = [weight, prior.mean + offset, cholesky_factor, sign_probability, category_probability]
    if stride > 1:
        tail_probability = rng.beta(
            priors.SIZE_TAIL.a + tail_count, priors.SIZE_TAIL.b + len(data.component) - tail_count
        )
        components = add_tail_components(components, prior.size_tail_direction, tail_probability)
    weight, mean, cholesky_factor, sign_probability, category_probability = components
    mixture = build_mixture(
        weight,
        mean,
        cholesky_factor,
        sign_probability,
        category_probability,
        category_effect,
        draw_dirichlet(rng, priors.NOISE_PSEUDOCOUNTS + noise_counts),
        prior.zero_digit_probability,
        prior.noise_variance,
        prior.structural_zeros,
        prior.spike_values,
    )
    return mixture, replace(hyperparameters, concentration=concentration)
