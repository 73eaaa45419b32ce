"""Small robust regressions that the history model fits to all fields at once.

Responses have shape (record, field), with NaN where a record does not count, and features (record, field, feature).
"""

import numpy as np

from editrules.array_types import FloatArray

_ITERATIONS = 6
_ROBUST_DEGREES_OF_FREEDOM = 3.0
_DEGREES_OF_FREEDOM = np.array([1.5, 2.0, 3.0, 5.0, 10.0])
_SCALE_ADJUSTMENTS = np.array([0.75, 0.85, 1.0, 1.12, 1.22])  # of a t(3) scale, for each of those
_PREFERRED_TAIL_LOG_ODDS = 2.0  # for t(3), which decides in a field with few values
_QUADRATURE_NODES = np.linspace(-4.5, 4.5, 61)  # asinh(u), so abs(u) <= 45


def compute_medians(values: FloatArray, axis: int = 0) -> FloatArray:
    """Return the median along `axis`, ignoring NaN, or 0 where there is no value."""
    if not values.shape[axis]:
        return np.asarray(values.sum(axis))
    counts, ordered = (~np.isnan(values)).sum(axis, keepdims=True), np.sort(values, axis)
    middle = (np.take_along_axis(ordered, rank, axis) for rank in (np.maximum(counts - 1, 0) // 2, counts // 2))
    return np.asarray(np.nan_to_num(np.squeeze(sum(middle) / 2, axis)))


def compute_weighted_medians(values: FloatArray, weights: FloatArray, axis: int = 0) -> FloatArray:
    """Return the lower weighted median along `axis`, ignoring NaN, or 0 where there is no value."""
    order = np.argsort(values, axis)
    cumulative = np.take_along_axis(np.where(np.isnan(values), 0, weights), order, axis).cumsum(axis)
    rank = (cumulative < cumulative.take([-1], axis) / 2).sum(axis, keepdims=True)
    return np.nan_to_num(np.take_along_axis(values, np.take_along_axis(order, rank, axis), axis).squeeze(axis))


def apply_coefficients(features: FloatArray, coefficients: FloatArray) -> FloatArray:
    """Return the linear predictor of each cell. `coefficients` has shape (field, feature)."""
    return np.asarray(np.einsum("rfk,fk->rf", features, coefficients))


def _compute_newton_step(
    features: FloatArray, scores: FloatArray, information: FloatArray, deviation: FloatArray, precision: FloatArray
) -> FloatArray:
    """Return the step in the coefficients, whose normal prior has this `precision` and is `deviation` away."""
    by_field = features.transpose(1, 0, 2)
    hessian = by_field.mT @ (by_field * np.where(np.isnan(scores), 0, information).T[..., None]) + np.diag(precision)
    gradient = by_field.mT @ np.nan_to_num(scores).T[..., None] - (precision * deviation)[..., None]
    return np.asarray(np.linalg.solve(hessian, gradient)[..., 0])


def fit_location(features: FloatArray, responses: FloatArray, scales: FloatArray, prior_scale: float) -> FloatArray:
    """Regress `responses` on `features` with t(3) residuals of known `scales`, shrinking the coefficients to 0."""
    coefficients, freedom = np.zeros(features.shape[1:]), _ROBUST_DEGREES_OF_FREEDOM
    precision = np.full(features.shape[2], prior_scale**-2)
    for _ in range(_ITERATIONS):
        residuals = responses - apply_coefficients(features, coefficients)
        weights = (freedom + 1) / (freedom * scales**2 + residuals**2)
        coefficients += _compute_newton_step(features, weights * residuals, weights, coefficients, precision)
    return coefficients


def fit_log_scale(features: FloatArray, residuals: FloatArray, prior: FloatArray, precision: FloatArray) -> FloatArray:
    """Regress the log scale of t(3) `residuals` on `features` by Fisher scoring, from the prior means `prior`."""
    coefficients, freedom = np.broadcast_to(prior, features.shape[1:]).copy(), _ROBUST_DEGREES_OF_FREEDOM
    for _ in range(_ITERATIONS):
        squares = (residuals * np.exp(-apply_coefficients(features, coefficients))) ** 2
        scores = (freedom + 1) * squares / (freedom + squares) - 1
        step = _compute_newton_step(features, scores, np.ones(scores.shape), coefficients - prior, precision)
        coefficients += np.clip(step, -1, 1)
    return coefficients


def fit_logistic(features: FloatArray, outcomes: FloatArray, precision: FloatArray) -> FloatArray:
    """Return the coefficients of a logistic regression whose first feature is the constant 1."""
    successes, counts = np.nansum(outcomes, 0), (~np.isnan(outcomes)).sum(0)
    prior = np.zeros(features.shape[1:])
    prior[:, 0] = np.log((successes + 0.1) / (counts - successes + 1))
    coefficients = prior.copy()
    for _ in range(_ITERATIONS):
        probability = (1 + np.tanh(apply_coefficients(features, coefficients) / 2)) / 2
        information = probability * (1 - probability)
        step = _compute_newton_step(features, outcomes - probability, information, coefficients - prior, precision)
        coefficients += np.clip(step, -1, 1)
    return coefficients


def integrate_kernel(tail_exponent: FloatArray) -> FloatArray:
    """Return the integral of (1 + u**2)**-tail_exponent over abs(u) <= 45, which is finite for any exponent."""
    exponents = np.geomspace(0.02, 20, 50)
    integrals = np.trapezoid(np.cosh(_QUADRATURE_NODES) ** (1 - 2 * exponents[:, None]), _QUADRATURE_NODES)
    return np.asarray(np.exp(np.interp(tail_exponent, exponents, np.log(integrals))))


def compute_t_log_likelihood(standardized: FloatArray, freedom: float = _ROBUST_DEGREES_OF_FREEDOM) -> FloatArray:
    """Return each field's log likelihood of `standardized` under Student's t."""
    exponent = np.array((freedom + 1) / 2)
    constant = np.log(np.sqrt(freedom) * integrate_kernel(exponent))
    return np.asarray(-np.nansum(exponent * np.log1p(standardized**2 / freedom) + constant, 0))


def fit_tails(standardized: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each field's degrees of freedom, and the factor that converts its t(3) scale to theirs."""
    counts = (~np.isnan(standardized)).sum(0)
    log_likelihoods = [
        compute_t_log_likelihood(standardized / factor, freedom)
        - counts * np.log(factor)
        + _PREFERRED_TAIL_LOG_ODDS * (freedom == _ROBUST_DEGREES_OF_FREEDOM)
        for freedom, factor in zip(_DEGREES_OF_FREEDOM, _SCALE_ADJUSTMENTS, strict=True)
    ]
    best = np.argmax(log_likelihoods, 0)
    return _DEGREES_OF_FREEDOM[best], _SCALE_ADJUSTMENTS[best]


def compute_redundancy(standardized: FloatArray) -> FloatArray:
    """Return each field's summed squared correlations with all fields: about how many tell what it tells."""
    is_observed, scores = (~np.isnan(standardized)).astype(float), np.clip(np.nan_to_num(standardized), -3, 3)
    pair_counts, squares = is_observed.T @ is_observed, (scores**2).T @ is_observed
    squared = (scores.T @ scores) ** 2 / np.maximum(squares * squares.T, 1e-12)
    unbiased = (squared - (1 - squared) / np.maximum(pair_counts - 1, 1)) * (pair_counts > 3)
    np.fill_diagonal(unbiased, 1)
    return np.asarray(np.maximum((unbiased * pair_counts).sum(1) / np.maximum(pair_counts.diagonal(), 1), 1))
