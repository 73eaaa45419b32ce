"""Standardisation of a regression's columns that does not depend on where each variable is centred."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.inference.formula import Term
from editrules.inference.weighted_glm import COLLINEARITY_TOLERANCE

_ROUNDING_TOLERANCE = 1e-13  # of a column's magnitude; a smaller residual is rounding error


class Standardization(NamedTuple):
    """A linear change of basis. Column 0 is the constant in both bases."""

    values: FloatArray  # Z: (record_count, column_count), with NaN where the data are missing
    to_data: FloatArray  # B, such that data = Z @ B
    from_data: FloatArray  # inv(B)


class DependentColumnError(Exception):
    """The column at `column_index` is a linear combination of the columns at `marginal_indices`."""

    def __init__(self, column_index: int, marginal_indices: list[int]) -> None:
        super().__init__(column_index, marginal_indices)
        self.column_index = column_index
        self.marginal_indices = marginal_indices


def standardize_columns(data: FloatArray, terms: Sequence[Term], predictor_count: int) -> Standardization:
    """Replace each column with its residual on its marginal terms, scaled to unit variance.

    The marginal terms of x^2 are 1 and x, and those of x:y are 1, x and y, where the model has them. A main effect has
    only the constant, so it is centred. Adding c to x changes x^2 by 2 c x + c^2, and x:y by c y, which the residuals
    do not contain. A marginal term is observed wherever the column is, so no value becomes missing.

    Parameters
    ----------
    data : ndarray of shape (record_count, column_count)
        The constant, the predictors, the outcome and the auxiliaries.
    terms : sequence of Term
        The term of each column. That of the constant is empty.
    predictor_count : int
        The number of columns before the outcome, including the constant.

    Raises
    ------
    DependentColumnError
    """
    powers = [_count_powers(term) for term in terms]
    values = data.copy()
    to_data, from_data = np.eye(len(terms)), np.eye(len(terms))
    for index in sorted(range(1, len(terms)), key=lambda index: powers[index].total()):
        # Predictors must not absorb the outcome or an auxiliary, or the outcome's equation would change.
        candidates = range(len(terms) if index > predictor_count else predictor_count)
        marginals = [other for other in candidates if powers[other] < powers[index] and other != predictor_count]
        if index == predictor_count:
            marginals = [0]
        is_observed = ~np.isnan(data[:, index])
        column, regressors = data[is_observed, index], values[np.ix_(is_observed, marginals)]
        slopes = np.linalg.lstsq(regressors, column - column.mean())[0]
        residuals = column - column.mean() - regressors @ slopes
        slopes[0] += column.mean()
        sd = residuals.std(ddof=1)
        if len(marginals) > 1 and sd <= _ROUNDING_TOLERANCE * np.abs(column).max():
            raise DependentColumnError(index, marginals)
        values[is_observed, index] = residuals / sd
        to_data[marginals, index], to_data[index, index] = slopes, sd
        from_data[:, index] = (from_data[:, index] - from_data[:, marginals] @ slopes) / sd
    return Standardization(values, to_data, from_data)


def _count_powers(term: Term) -> Counter[tuple[str, str]]:
    powers: Counter[tuple[str, str]] = Counter()
    for factor in term:
        powers[factor.column, factor.function] += factor.power
    return powers


def compute_whitening_matrix(standardized: FloatArray) -> FloatArray:
    """Return W, such that W'W is the mean of z z' over the complete rows z of `standardized`.

    For coefficients b, |W b|**2 is the mean square of the linear predictor z'b. A prior that is spherical in W b is
    therefore the same for every linear reparametrisation of the columns: it is a g-prior with a fixed scale. If the
    complete rows do not have full rank, that prior would be improper, and W is the identity.
    """
    complete = standardized[~np.isnan(standardized).any(1)]
    record_count, column_count = complete.shape
    if record_count > column_count:
        whitening = np.asarray(np.linalg.qr(complete / np.sqrt(record_count), mode="r"))
        if np.abs(np.diag(whitening)).min() > COLLINEARITY_TOLERANCE:
            return whitening
    return np.eye(column_count)
