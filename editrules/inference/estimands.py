"""The requested statistics, as objects that can be evaluated on any data set of a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import override

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.inference import estimators, weighted_glm
from editrules.inference.columns import Columns, reject_invalid_cells
from editrules.inference.completed_datasets import CompletedDataSets
from editrules.inference.design import DomainPartition
from editrules.inference.design_matrix import DesignMatrixBuilder, collect_categories
from editrules.inference.estimators import DomainEstimates, divide_or_nan
from editrules.inference.formula import parse_formula
from editrules.inference.options import EstimateOptions
from editrules.rules.history_columns import list_history_columns


class Estimand(ABC):
    """A statistic that yields one output row for each of its `terms` in each domain.

    Parameters
    ----------
    statistic, subject : str
        The output columns `statistic` and `of`.
    columns : list of str
        The columns that it reads. The partition passed to its methods excludes records in which one is missing.
    terms : sequence of str or None
        Categories, probabilities or coefficient names.
    """

    def __init__(self, statistic: str, subject: str, columns: list[str], terms: Sequence[str | None] = (None,)) -> None:
        self.statistic = statistic
        self.subject = subject
        self.columns = columns
        self.terms = terms
        self.is_proportion = statistic == "share"

    @abstractmethod
    def compute_estimates(self, data: Columns, partition: DomainPartition) -> list[DomainEstimates]:
        """Return the complete-data estimates of each term."""

    def compute_imputed_fractions(self, data: Columns, raw: Columns, partition: DomainPartition) -> list[FloatArray]:
        """Return, for each term, sum(w |y| [y != reported y]) / sum(w |y|) by domain, with y the first column."""
        values, reported = (data_set.get_numbers(self.columns[0])[partition.rows] for data_set in (data, raw))
        imputed_total = partition.compute_total(np.abs(values) * (values != reported))
        return [divide_or_nan(imputed_total, partition.compute_total(np.abs(values)))] * len(self.terms)

    def find_missing(self, data: Columns, column: str) -> BoolArray:
        """Return a mask of the records whose value in `column` is missing."""
        if self.statistic != "share" and data.is_numeric(column):
            return np.isnan(data.get_numbers(column))
        return data.get_labels(column).is_null().to_numpy()


class _NumericEstimand(Estimand):
    """A total, mean or ratio."""

    @override
    def compute_estimates(self, data: Columns, partition: DomainPartition) -> list[DomainEstimates]:
        values = [data.get_numbers(column)[partition.rows] for column in self.columns]
        if self.statistic == "ratio":
            return [estimators.estimate_ratio(partition, *values)]
        estimator = estimators.estimate_total if self.statistic == "total" else estimators.estimate_mean
        return [estimator(partition, values[0])]


class _MeanEstimand(_NumericEstimand):
    """A mean. That of a 0/1 column is a proportion."""

    def __init__(self, column: str, data_sets: Sequence[Columns]) -> None:
        super().__init__("mean", column, [column])
        columns = (data.get_numbers(column) for data in data_sets)
        self.is_proportion = bool(np.nansum(data_sets[0].get_numbers(column)) > 0) and all(
            (np.isin(values, (0, 1)) | np.isnan(values)).all() for values in columns
        )


class _QuantileEstimand(Estimand):
    def __init__(self, column: str, probabilities: list[float]) -> None:
        super().__init__("quantile", column, [column], [str(probability) for probability in probabilities])
        self._probabilities = probabilities

    @override
    def compute_estimates(self, data: Columns, partition: DomainPartition) -> list[DomainEstimates]:
        values = data.get_numbers(self.subject)[partition.rows]
        return estimators.estimate_quantiles(partition, values, self._probabilities)


class _ProportionEstimand(Estimand):
    def __init__(self, column: str, data_sets: Sequence[Columns]) -> None:
        categories = collect_categories(data_sets, column)
        if not categories:
            raise InputError(f"Column '{column}' has no values.")
        super().__init__("share", column, [column], categories)

    @override
    def compute_estimates(self, data: Columns, partition: DomainPartition) -> list[DomainEstimates]:
        labels = data.get_labels(self.subject).gather(partition.rows)
        indicators = ((labels == category).to_numpy().astype(float) for category in self.terms)
        return [estimators.estimate_mean(partition, indicator) for indicator in indicators]

    @override
    def compute_imputed_fractions(self, data: Columns, raw: Columns, partition: DomainPartition) -> list[FloatArray]:
        labels, reported = (data_set.get_labels(self.subject).gather(partition.rows) for data_set in (data, raw))
        is_imputed = labels.ne_missing(reported).to_numpy()
        indicators = ((labels == category).to_numpy().astype(float) for category in self.terms)
        return [
            divide_or_nan(partition.compute_total(indicator * is_imputed), partition.compute_total(indicator))
            for indicator in indicators
        ]


class _RegressionEstimand(Estimand):
    """Variances are design-based (as R's svyglm) if a design is specified, and else model-based (as lm and glm)."""

    def __init__(self, statistic: str, formula_text: str, data_sets: Sequence[Columns], has_domains: bool) -> None:
        formula = parse_formula(formula_text, data_sets[0].require_column)
        self._builder = DesignMatrixBuilder(formula, data_sets)
        self._has_domains = has_domains
        columns = [factor.column for factor in formula.factors]
        super().__init__(statistic, formula_text, columns, self._builder.coefficient_names)

    @override
    def compute_estimates(self, data: Columns, partition: DomainPartition) -> list[DomainEstimates]:
        subset = _RowSubset(data, partition)
        outcome, predictors = self._builder.build_outcome(subset), self._builder.build_predictors(subset)
        if self.statistic == "logistic":
            reason = "is an outcome that is neither 0 nor 1."
            reject_invalid_cells(~np.isin(outcome, (0, 1)), subset, self.columns[0], reason)
        fit_model = weighted_glm.fit_logistic if self.statistic == "logistic" else weighted_glm.fit_linear
        coefficients, variances = np.full((2, len(self.terms), partition.domain_count), np.nan)
        influence = np.zeros(predictors.shape)
        for domain, members in enumerate(partition.members):
            # In the reported data, a category that editing removed gives a row of NaN.
            members = members[~np.isnan(predictors[members]).any(1)]
            try:
                fit = fit_model(predictors[members], outcome[members], partition.weights[members])
            except weighted_glm.NoFitError as error:
                if self._has_domains:
                    continue
                index = error.column_index
                term = "" if index is None else f"a column of '{self._builder.term_names[index]}' "
                raise InputError(f"'{self.subject}' cannot be fitted: {term}{error}.") from None
            coefficients[:, domain], variances[:, domain] = fit.coefficients, fit.variances
            influence[members] = fit.compute_influence(predictors[members])
        df = partition.record_counts - float(len(self.terms))
        if partition.design.is_specified:
            design_variances = [partition.compute_variance(column) for column in influence.T]
            variances = np.where(np.isnan(variances), np.nan, design_variances)
            df = partition.df + 1 - len(self.terms)
        return [
            DomainEstimates(estimate, variance, np.maximum(df, 0))
            for estimate, variance in zip(coefficients, variances, strict=True)
        ]

    @override
    def compute_imputed_fractions(self, data: Columns, raw: Columns, partition: DomainPartition) -> list[FloatArray]:
        return [np.full(partition.domain_count, np.nan)] * len(self.terms)


class _RowSubset:
    """The records of a partition as `Columns`, so that an excluded record cannot make a logarithm fail."""

    def __init__(self, data: Columns, partition: DomainPartition) -> None:
        self._data = data
        self._rows = partition.rows

    def require_column(self, name: str) -> str:
        return self._data.require_column(name)

    def is_numeric(self, column: str) -> bool:
        return self._data.is_numeric(column)

    def is_ordinal(self, column: str) -> bool:
        return self._data.is_ordinal(column)

    def get_numbers(self, column: str) -> FloatArray:
        return self._data.get_numbers(column)[self._rows]

    def get_labels(self, column: str) -> pl.Series:
        return self._data.get_labels(column).gather(self._rows)

    def format_location(self, record_index: int, column: str) -> str:
        return self._data.format_location(int(self._rows[record_index]), column)


def _parse_ratio(text: str, data: Columns) -> Estimand:
    """Try each slash as the operator, because a column name may contain one."""
    last_error = InputError(f"Option 'ratio': write '{text}' as NUMERATOR/DENOMINATOR.")
    for index in (index for index, character in enumerate(text) if character == "/"):
        try:
            columns = [data.require_column(text[:index].strip()), data.require_column(text[index + 1 :].strip())]
        except InputError as error:
            last_error = error
        else:
            return _NumericEstimand("ratio", "/".join(columns), columns)
    raise last_error


def build_estimands(options: EstimateOptions, completed: CompletedDataSets, sample: DomainPartition) -> list[Estimand]:
    """Return the estimands that `options` requests: by default, each field's total or proportions.

    Parameters
    ----------
    options : EstimateOptions
    completed : CompletedDataSets
    sample : DomainPartition
        A single domain with all the records that belong to any domain.
    """
    if options.probabilities != EstimateOptions().probabilities and not options.quantile:
        raise InputError("Option 'probabilities' needs columns in the option 'quantile'.")
    data = completed.edited
    data_sets = [_RowSubset(data_set, sample) for data_set in (data, *completed.imputations)]
    totals, shares = options.total, options.share
    if not any([totals, shares, options.mean, options.ratio, options.quantile, options.linear, options.logistic]):
        skipped = {
            *completed.summary["not_estimable"],
            *(column.name for column in list_history_columns(data.fields.columns)),
        }
        estimable = [name for name in data.fields.columns if name not in skipped]
        dates = {field["name"] for field in completed.summary["fields"] if field["type"] == "date"}
        totals = [name for name in estimable if name in data.numeric_fields]
        shares = [name for name in estimable if name not in data.numeric_fields | dates]
        if options.per == "group":
            shares = [
                name for name in shares if name in (*completed.summary["groups"]["group_level_fields"], *options.define)
            ]
    return [
        *(_NumericEstimand("total", column, [column]) for column in map(data.require_column, totals)),
        *(_MeanEstimand(column, data_sets) for column in map(data.require_column, options.mean)),
        *(_parse_ratio(text, data) for text in options.ratio),
        *(_ProportionEstimand(column, data_sets) for column in map(data.require_column, shares)),
        *(_QuantileEstimand(column, options.probabilities) for column in map(data.require_column, options.quantile)),
        *(_RegressionEstimand("linear", text, data_sets, bool(options.by)) for text in options.linear),
        *(_RegressionEstimand("logistic", text, data_sets, bool(options.by)) for text in options.logistic),
    ]
