"""Starting values: one normal distribution for the initial chain, then a k-means clustering for each chain."""

from collections.abc import Iterator

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import NOISE_CLASS_COUNT, SKIPPED, ZERO
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.truncation import AugmentedData
from editrules.model.error_model import create_empty_counts, draw_error_parameters
from editrules.model.mixture_updates import draw_mixture, initialize_hyperparameters
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.sampler import settings
from editrules.sampler.gibbs import Chain, build_augmented_data

_SQUARED_DISTANCE_RANGE = 1e-9, 1e9  # keeps the k-means++ sampling weights positive and finite


def _create_chain(
    specification: ModelSpecification,
    rng: np.random.Generator,
    states: RecordStates,
    observed: AugmentedData,
    parent: Chain | None,
    component_count: int,
) -> Chain:
    """Return a chain whose mixture is drawn given `observed`, with the other parameters taken from `parent` if any."""
    layout, prior = specification.layout, specification.prior
    category_count, dimension_count = len(prior.category_pseudocounts), len(layout.dimension_fields)
    zero_counts = np.zeros((dimension_count, NOISE_CLASS_COUNT))
    if parent:
        effect, hyperparameters = parent.draw.mixture.category_effect, parent.hyperparameters
        noise_counts = parent.noise_counts * settings.INHERITED_NOISE_WEIGHTS
    else:
        effect, hyperparameters = np.zeros((category_count, dimension_count)), initialize_hyperparameters(prior)
        noise_counts = zero_counts
    category_probability = np.zeros((0, category_count))
    for _ in range(settings.PARAMETER_ONLY_ITERATIONS if parent else 1):
        mixture, hyperparameters = draw_mixture(
            rng, observed, noise_counts, effect, category_probability, hyperparameters, layout, prior, component_count
        )
        category_probability = mixture.category_probability
    if parent:
        mixture = mixture._replace(spike_log_weight=parent.draw.mixture.spike_log_weight)
    error_counts = create_empty_counts(layout, specification.error_prior)
    return Chain(
        rng=rng,
        states=states,
        draw=ParameterDraw(mixture, draw_error_parameters(rng, error_counts, specification.error_prior)),
        hyperparameters=hyperparameters,
        observed=observed,
        noise_counts=noise_counts,
        rejected=AugmentedData._make(array[:0] for array in observed),
        rejected_noise_counts=zero_counts,
        error_counts=error_counts,
    )


def create_initial_chain(specification: ModelSpecification, states: RecordStates, rng: np.random.Generator) -> Chain:
    """Return a chain with one normal distribution fitted to the reported log magnitudes.

    Parameters
    ----------
    specification : ModelSpecification
    states : RecordStates
        The records as reported. A zero or missing cell gets a log magnitude from the rest of its record.
    rng : Generator
        Becomes the chain's generator.
    """
    layout, prior, passes = (
        specification.layout,
        specification.prior,
        states.status["passes"] & ~states.status["is_atypical"],
    )
    has_enough_passing = passes.sum() > settings.get_min_initial_records(len(layout.dimension_fields))
    values = states.value[passes] if has_enough_passing else states.value
    magnitudes = np.abs(values[:, layout.dimension_fields])
    is_nonzero, deviation = magnitudes > 0, np.sqrt(prior.variance)
    scores = (np.log(np.maximum(magnitudes, 1)) - prior.mean) / deviation * is_nonzero
    record_score = scores.sum(1, keepdims=True) / np.maximum(is_nonzero.sum(1, keepdims=True), 1)
    weight, limit = settings.INITIAL_FILL_WEIGHT, settings.INITIAL_SCORE_LIMIT
    filled_scores = weight * record_score + weight * rng.standard_normal(magnitudes.shape)
    scores = np.where(is_nonzero, np.clip(scores, -limit, limit), filled_scores)
    observed = build_augmented_data(
        specification, values, prior.mean + deviation * scores, np.zeros(len(values), np.int64)
    )
    return _create_chain(specification, rng, states, observed, None, settings.INITIAL_COMPONENT_COUNT)


def _cluster_points(rng: np.random.Generator, points: FloatArray, cluster_count: int) -> IntArray:
    """Return k-means++ labels after a few Lloyd iterations, by decreasing cluster size as stick-breaking favours."""
    min_distance, max_distance = _SQUARED_DISTANCE_RANGE
    squared_norms, nearest_distance = (points**2).sum(1), np.full(len(points), max_distance)
    centres = np.zeros((cluster_count, points.shape[1]))
    for centre in centres:
        centre[:] = points[rng.choice(len(points), p=nearest_distance / nearest_distance.sum())]
        squared_distance = squared_norms - 2 * points @ centre + centre @ centre
        nearest_distance = np.clip(squared_distance, min_distance, nearest_distance)
    for _ in range(settings.LLOYD_ITERATIONS):
        labels = np.argmax(points @ centres.T - 0.5 * (centres**2).sum(1), axis=1)
        indicator = (labels == np.arange(cluster_count)[:, None]).astype(float)
        centres = indicator @ points / np.maximum(indicator.sum(1, keepdims=True), 1)
    return np.asarray(np.argsort(np.argsort(-indicator.sum(1), kind="stable"))[labels])


def _encode_categories(specification: ModelSpecification, observed: AugmentedData) -> Iterator[BoolArray]:
    """Yield indicators of the most frequent categories of each categorical field, without the predictors."""
    for field, categories in zip(specification.layout.categorical_fields, observed.categories.T, strict=True):
        if field < specification.field_count:
            by_frequency = np.argsort(-np.bincount(categories), kind="stable")
            yield categories[:, None] == by_frequency[: settings.MAX_CLUSTERED_CATEGORIES]


def _build_features(specification: ModelSpecification, chain: Chain) -> FloatArray:
    observed, mixture, limit = chain.observed, chain.draw.mixture, settings.WHITENED_RESIDUAL_LIMIT
    signs = np.where(observed.signs == SKIPPED, ZERO, observed.signs)
    is_nonzero = signs != ZERO
    residuals = observed.log_magnitudes - mixture.category_effect[observed.categories].sum(1) - mixture.mean[0]
    whitened = np.clip(np.linalg.solve(mixture.cholesky_factor[0].T, residuals.T).T, -limit, limit) * is_nonzero
    standardized = residuals / np.sqrt(specification.prior.variance) * is_nonzero
    features = [
        settings.WHITENED_FEATURE_WEIGHT * whitened,
        settings.STANDARDIZED_FEATURE_WEIGHT * standardized,
        settings.SIGN_FEATURE_WEIGHT * signs,
        *_encode_categories(specification, observed),
    ]
    return np.asarray(np.column_stack(features), float)


def initialize_chain(specification: ModelSpecification, initial_chain: Chain, rng: np.random.Generator) -> Chain:
    """Return a new chain that starts from a random clustering of the records of `initial_chain`.

    Parameters
    ----------
    specification : ModelSpecification
    initial_chain : Chain
        Not modified.
    rng : Generator
        Becomes the new chain's generator.
    """
    observed = initial_chain.observed
    record_count, categorical_fraction = len(observed.component), specification.is_categorical.mean()
    records_per_cluster = np.interp(categorical_fraction, (0, 1), settings.RECORDS_PER_CLUSTER)
    max_cluster_count = np.interp(categorical_fraction, (0, 1), settings.MAX_CLUSTER_COUNT)
    cluster_count = int(np.clip(record_count / records_per_cluster, 1, max_cluster_count))
    if record_count:
        labels = _cluster_points(rng, _build_features(specification, initial_chain), cluster_count)
        observed = observed._replace(component=labels * specification.prior.component_stride)
    states = initial_chain.states.copy()
    states.status["component"] = NONE
    component_count = cluster_count + settings.COMPONENT_COUNT_INCREMENT
    return _create_chain(specification, rng, states, observed, initial_chain, component_count)
