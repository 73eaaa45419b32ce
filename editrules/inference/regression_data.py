"""The columns of a regression, validated and standardised, and the priors on the standardised scale."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.inference.columns import check_magnitude, format_number_labels
from editrules.inference.design_matrix import INTERCEPT, DesignMatrixBuilder
from editrules.inference.formula import Formula, parse_factor, parse_formula
from editrules.inference.options import RegressOptions
from editrules.inference.regression_sampler import Prior
from editrules.inference.standardization import DependentColumnError, compute_whitening_matrix, standardize_columns
from editrules.inference.weighted_glm import COLLINEARITY_TOLERANCE
from editrules.tables.table import Table

MAX_COLUMN_COUNT = 80
MAX_ARRAY_SIZE = 50_000_000  # elements, in the retained draws and in the chains' incomplete records
_NUISANCE_PRIOR_SD = 10.0  # of the standardised intercepts of predictors, and whitened coefficients of auxiliaries
_MAX_PRIOR_RATIO = 1e6  # to the data's standard deviation; beyond it, the likelihood is lost to rounding


@dataclass(frozen=True)
class _TableColumns:
    """A table as `Columns`."""

    table: Table

    def require_column(self, name: str) -> str:
        return self.table.require_column(name)

    def is_numeric(self, column: str) -> bool:
        return self.table.is_numeric(column)

    def get_numbers(self, column: str) -> FloatArray:
        return check_magnitude(self.table.get_numbers(column).to_floats(), self, column)

    def is_ordinal(self, column: str) -> bool:
        return False

    def get_labels(self, column: str) -> pl.Series:
        if self.is_numeric(column):
            return format_number_labels(self.get_numbers(column))
        return self.table.get_categories(column)

    def format_location(self, record_index: int, column: str) -> str:
        return self.table.format_location(record_index, column)


class RegressionData:
    """The data matrix of `options.formula`, read from `table`.

    Attributes
    ----------
    values, standardized, is_missing : ndarray of shape (record_count, column_count)
        The columns are the constant, the predictors, the outcome and the auxiliaries, in that order. Records with no
        observed value are omitted.
    names : list of str
    to_data : ndarray of shape (column_count, column_count)
        Such that ``values == standardized @ to_data``.
    outcome_index : int
        The outcome's column index, which is also the number of coefficients.
    prior : Prior
    """

    def __init__(self, table: Table, options: RegressOptions) -> None:
        columns = _TableColumns(table)
        formula = parse_formula(options.formula, table.require_column)
        if not formula.intercept or not formula.terms:
            raise InputError("The formula needs its intercept, and at least one predictor.")
        auxiliaries = list(dict.fromkeys(parse_factor(text, table.require_column) for text in options.auxiliary))
        if repeated := [factor for factor in auxiliaries if factor in formula.factors]:
            raise InputError(f"Option 'auxiliary': '{repeated[0]}' is in the formula already.")
        builder = DesignMatrixBuilder(formula, [columns])
        auxiliary_formula = Formula(formula.outcome, tuple((factor,) for factor in auxiliaries), intercept=True)
        auxiliary_builder = DesignMatrixBuilder(auxiliary_formula, [columns])
        self.outcome_index = len(builder.coefficient_names)
        self.names = [*builder.coefficient_names, str(formula.outcome), *auxiliary_builder.coefficient_names[1:]]
        self._term_names = [*builder.term_names, str(formula.outcome), *auxiliary_builder.term_names[1:]]
        if len(self.names) - 1 > MAX_COLUMN_COUNT:
            raise InputError(
                f"The model has more than the limit of {MAX_COLUMN_COUNT} columns, counting each category."
            )
        values = np.column_stack(
            [
                builder.build_predictors(columns),
                builder.build_outcome(columns),
                auxiliary_builder.build_predictors(columns)[:, 1:],
            ]
        )
        informative_rows = np.flatnonzero(~np.isnan(values[:, 1:]).all(1))
        self.values = values[informative_rows]
        self.ids = table.ids.gather(informative_rows).alias(table.id_name)
        self.is_missing = np.isnan(self.values)
        self.is_complete_case = ~self.is_missing[:, : self.outcome_index + 1].any(1)
        self._check_array_sizes(options)
        self._require_variation()
        terms = [*builder.column_terms, (formula.outcome,), *auxiliary_builder.column_terms[1:]]
        try:
            self.standardized, self.to_data, self._from_data = standardize_columns(
                self.values, terms, self.outcome_index
            )
        except DependentColumnError as error:
            raise self._build_collinearity_error(error.column_index, error.marginal_indices) from None
        self._require_linear_independence()
        self.prior = self._build_prior(options)
        self.warnings = [*table.warnings, *self._collect_warnings(len(table))]

    def build_coefficient_transform(self) -> tuple[FloatArray, FloatArray]:
        """Return (A, c) such that A b + c is in the data's units, for standardised coefficients b."""
        count = self.outcome_index
        outcome_mean, outcome_sd = self.to_data[[0, count], count]
        return self._from_data[:count, :count] * outcome_sd, np.eye(count)[0] * outcome_mean

    def _check_array_sizes(self, options: RegressOptions) -> None:
        column_count, missing_counts = len(self.names), self.is_missing.sum(1)
        if options.chains * options.draws * self.outcome_index**2 > MAX_ARRAY_SIZE:
            raise InputError(
                f"The draws would hold over {MAX_ARRAY_SIZE:,} numbers. Lower the option 'draws' or 'chains'."
            )
        if options.chains * (column_count * (missing_counts > 0) + missing_counts**2).sum() > MAX_ARRAY_SIZE:
            raise InputError(
                f"The incomplete records would take over {MAX_ARRAY_SIZE:,} numbers. Use fewer, or fewer chains."
            )

    def _require_variation(self) -> None:
        for index in range(1, len(self.names)):
            observed, term_name = self.values[~self.is_missing[:, index], index], self._term_names[index]
            if len(observed) <= index + 1:
                raise InputError(f"'{term_name}' has too few values ({len(observed)}) for a model of this size.")
            if not np.ptp(observed) > 1e-100:
                raise InputError(f"A column of '{term_name}' is constant.")

    def _require_linear_independence(self) -> None:
        """Reject a dependence in the complete records that also holds wherever its own columns are observed."""
        complete = self.standardized[~self.is_missing.any(1)]
        if len(complete) <= len(self.names):
            return
        r_factor = np.asarray(np.linalg.qr(complete, mode="r"))
        for index in range(1, len(self.names)):
            slopes = np.linalg.lstsq(r_factor[:, :index], r_factor[:, index], rcond=COLLINEARITY_TOLERANCE)[0]
            involved = np.flatnonzero(np.abs(slopes) > COLLINEARITY_TOLERANCE)
            residuals = self.standardized[:, index] - self.standardized[:, involved] @ slopes[involved]
            if involved.any() and np.sqrt(np.nanmean(residuals**2)) < 10 * COLLINEARITY_TOLERANCE:
                raise self._build_collinearity_error(index, involved.tolist())

    def _build_collinearity_error(self, index: int, other_indices: list[int]) -> InputError:
        others = ", ".join(dict.fromkeys(f"'{self._term_names[other]}'" for other in other_indices if other))
        return InputError(f"A column of '{self._term_names[index]}' follows exactly from {others}. Leave one out.")

    def _build_prior(self, options: RegressOptions) -> Prior:
        column_count, count = len(self.names), self.outcome_index
        precision = np.tile(np.eye(column_count) / _NUISANCE_PRIOR_SD**2, (column_count - 1, 1, 1))
        precision_mean = np.zeros((column_count - 1, column_count))
        scale = np.ones(column_count - 1)
        for equation in range(count - 1):  # The prior of the predictors' covariance covers their slopes.
            precision[equation, 1 : equation + 1] = 0
        precision[count - 1, :count, :count], precision_mean[count - 1, :count] = self._build_coefficient_prior(options)
        for index in range(count + 1, column_count):
            whitening = compute_whitening_matrix(self.standardized[:, :index]) / _NUISANCE_PRIOR_SD
            precision[index - 1, :index, :index] = whitening.T @ whitening
        if options.sigma_scale:
            ratio = options.sigma_scale / self.to_data[count, count]
            scale[count - 1] = np.clip(ratio, 1 / _MAX_PRIOR_RATIO, _MAX_PRIOR_RATIO)
        return Prior(precision, precision_mean, scale, joint_count=count - 1)

    def _build_coefficient_prior(self, options: RegressOptions) -> tuple[FloatArray, FloatArray]:
        """Return the prior precision of the outcome's standardised coefficients b, and its product with their mean.

        By default u = W b / `prior_scale` is standard normal, with W from `compute_whitening_matrix`. The user's priors
        replace the marginal distribution of their coefficients A b + c. The others keep their default distribution
        given those, whose precision in u is the projection I - Q Q', where Q spans the rows of A inv(W).
        """
        whitening = compute_whitening_matrix(self.standardized[:, : self.outcome_index]) / options.prior_scale
        matrix, offset = self.build_coefficient_transform()
        priors = {self._find_coefficient(name): prior for name, prior in options.priors.items()}
        rows, whitened_means = np.empty((len(priors), self.outcome_index)), np.empty(len(priors))
        for row_index, (index, (mean, sd)) in enumerate(priors.items()):
            unit = np.linalg.norm(matrix[index])
            if sd < unit / _MAX_PRIOR_RATIO or abs(mean - offset[index]) > unit * _MAX_PRIOR_RATIO:
                raise InputError(
                    f"Option 'priors': that of '{self.names[index]}' is too narrow, or too far from the data."
                )
            rows[row_index], whitened_means[row_index] = matrix[index] / sd, (mean - offset[index]) / sd
        basis = np.linalg.qr(np.linalg.solve(whitening.T, matrix[list(priors)].T)).Q
        conditional = whitening - basis @ (basis.T @ whitening)
        return conditional.T @ conditional + rows.T @ rows, rows.T @ whitened_means

    def _find_coefficient(self, name: str) -> int:
        name = INTERCEPT if name.lower() == "intercept" and name not in self.names else name
        if name not in self.names[: self.outcome_index]:
            raise InputError(f"Option 'priors': there is no coefficient '{name}'. Write it as the result names it.")
        return self.names.index(name)

    def _collect_warnings(self, record_count: int) -> list[str]:
        warnings = []
        if record_count > len(self.values):
            warnings.append(f"Records with no value in the model ({record_count - len(self.values)}) were left out.")
        observed = (~self.is_missing).astype(float)
        if len(unobserved_pairs := np.argwhere(observed.T @ observed == 0)):
            first, second = (self._term_names[index] for index in unobserved_pairs[0])
            warnings.append(f"No record has both '{first}' and '{second}', so only the prior says how they relate.")
        is_binary = np.asarray((np.isin(self.values, (0, 1)) | self.is_missing).all(0))
        is_derived = np.array([":" in name or "^" in name for name in self._term_names])
        non_normal = np.flatnonzero(((is_binary | is_derived) & self.is_missing.any(0))[: self.outcome_index])
        if len(non_normal):
            names = ", ".join(dict.fromkeys(f"'{self._term_names[index]}'" for index in non_normal))
            warnings.append(
                f"Missing values of {names} are taken to be normal, which categories, powers and products are not. "
                "If many are missing, impute with 'run' and pool with 'estimate'."
            )
        if is_binary[self.outcome_index]:
            warnings.append("The outcome has two values, and this model is linear. 'estimate' pools logistic ones.")
        return warnings
