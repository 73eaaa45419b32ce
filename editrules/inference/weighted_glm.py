"""Weighted linear and logistic regression on complete data."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from editrules.array_types import FloatArray

COLLINEARITY_TOLERANCE = 1e-7  # the minimum fraction of a column's norm that earlier columns must leave unexplained
_MAX_NEWTON_ITERATIONS = 50
_NEWTON_TOLERANCE = 1e-8  # on the change in any record's log odds
_MAX_LOG_ODDS = 200  # keeps the working weights above zero


class NoFitError(Exception):
    """The model cannot be fitted. If collinearity is the cause, `column_index` is the first dependent column."""

    def __init__(self, reason: str, column_index: int | None = None) -> None:
        super().__init__(reason)
        self.column_index = column_index


class GlmFit(NamedTuple):
    coefficients: FloatArray
    inverse_information: FloatArray  # inv(X'WX), with W the working weights
    residuals: FloatArray  # outcome minus fitted mean
    dispersion: float

    @property
    def df(self) -> int:
        return len(self.residuals) - len(self.coefficients)

    @property
    def variances(self) -> FloatArray:
        """The model-based variances of the coefficients, valid for equal weights."""
        return self.dispersion * np.diag(self.inverse_information)

    def compute_influence(self, predictors: FloatArray) -> FloatArray:
        """Return u_i = inv(X'WX) x_i e_i, of shape (record_count, coefficient_count).

        To first order the coefficients' error is sum(w_i u_i), so that total's design variance is theirs.
        """
        return predictors @ self.inverse_information * self.residuals[:, None]


def _solve_least_squares(
    predictors: FloatArray, outcome: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients and inv(X'WX), by QR decomposition."""
    record_count, column_count = predictors.shape
    if record_count <= column_count:
        raise NoFitError("there are no more records than coefficients")
    weighted = np.column_stack([predictors, outcome]) * np.sqrt(weights)[:, None]
    r_factor = np.asarray(np.linalg.qr(weighted, mode="r"))
    is_dependent = np.abs(np.diag(r_factor)) <= COLLINEARITY_TOLERANCE * np.linalg.norm(r_factor, axis=0)
    if is_dependent[:column_count].any():
        raise NoFitError("is constant, or follows from the terms before it", int(is_dependent.argmax()))
    inverse = np.linalg.inv(r_factor[:column_count, :column_count])
    return inverse @ r_factor[:column_count, column_count], inverse @ inverse.T


def fit_linear(predictors: FloatArray, outcome: FloatArray, weights: FloatArray) -> GlmFit:
    """Fit by weighted least squares: b = inv(X'WX) X'Wy, with dispersion sum(w_i e_i**2) / (n - p).

    Parameters
    ----------
    predictors : ndarray of shape (record_count, coefficient_count)
    outcome, weights : ndarray of shape (record_count,)

    Raises
    ------
    NoFitError
        If there are too few records, or the predictors are collinear.
    """
    coefficients, inverse_information = _solve_least_squares(predictors, outcome, weights)
    residuals = outcome - predictors @ coefficients
    dispersion = float(weights @ residuals**2 / (len(outcome) - len(coefficients)))
    return GlmFit(coefficients, inverse_information, residuals, dispersion)


def fit_logistic(predictors: FloatArray, outcome: FloatArray, weights: FloatArray) -> GlmFit:
    """Solve sum(w_i x_i (y_i - expit(x_i'b))) = 0 by Newton's method. Parameters as in `fit_linear`, with y 0 or 1.

    Under separation the steps do not shrink, which raises NoFitError instead of returning very large coefficients.
    """
    coefficients = np.zeros(predictors.shape[1])
    for _ in range(_MAX_NEWTON_ITERATIONS):
        log_odds = np.clip(predictors @ coefficients, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        probability, complement = expit(log_odds), expit(-log_odds)
        residuals = np.where(outcome == 1, complement, -probability)
        variance = probability * complement
        try:
            step, inverse_information = _solve_least_squares(predictors, residuals / variance, weights * variance)
        except NoFitError:
            if coefficients.any():
                break
            raise
        coefficients = coefficients + step
        if np.abs(predictors @ step).max() < _NEWTON_TOLERANCE:
            return GlmFit(coefficients, inverse_information, residuals, 1.0)
    raise NoFitError("the predictors separate the outcomes, so some coefficient is infinite")
