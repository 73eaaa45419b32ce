"""The design matrix of a formula, with R's treatment contrasts."""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.inference.columns import (
    Columns,
    build_indicators,
    check_magnitude,
    list_categories,
    reject_invalid_cells,
)
from editrules.inference.formula import CATEGORY, Factor, Formula, Term

INTERCEPT = "(Intercept)"
MAX_COEFFICIENT_COUNT = 500
MAX_MATRIX_CELLS = 100_000_000
_FUNCTIONS: dict[str, np.ufunc] = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}


class DesignMatrixBuilder:
    """Builds the outcome vector and the design matrix of `formula`.

    Parameters
    ----------
    formula : Formula
    data_sets : sequence of Columns
        Categories are collected from all of them, so that each yields the same matrix columns.

    Attributes
    ----------
    coefficient_names : list of str
        One for each matrix column, such as ``region[north]:age``.
    column_terms : list of Term
        The term of each matrix column. That of the intercept is empty.
    term_names : list of str
        The column names without category labels, for error messages, which must not hold cell values.
    """

    def __init__(self, formula: Formula, data_sets: Sequence[Columns]) -> None:
        self.formula = formula
        self.categories = {
            factor: collect_categories(data_sets, factor.column)
            for factor in formula.factors
            if factor.function == CATEGORY or (factor == Factor(factor.column) and _is_text(factor, data_sets[0]))
        }
        if (
            formula.outcome.function != CATEGORY
            and len(self.categories.get(formula.outcome, ())) > 2
            and data_sets[0].is_ordinal(formula.outcome.column)
        ):
            del self.categories[formula.outcome]
        for factor, categories in self.categories.items():
            if len(categories) < 2:
                raise InputError(f"Column '{factor.column}' has fewer than two categories.")
        if len(self.categories.get(formula.outcome, ())) > 2:
            raise InputError(f"The outcome '{formula.outcome}' must be numbers, or have two categories.")
        self._dropped_counts = self._count_reference_categories()
        factor_names = [[self._list_column_names(factor, term) for factor in term] for term in formula.terms]
        coefficient_count = sum(prod(map(len, names)) for names in factor_names) + formula.intercept
        record_count = len(data_sets[0].get_labels(formula.outcome.column))
        if coefficient_count > MAX_COEFFICIENT_COUNT or coefficient_count * record_count > MAX_MATRIX_CELLS:
            raise InputError(
                f"The formula is over the limit of {MAX_COEFFICIENT_COUNT} coefficients, "
                f"or of {MAX_MATRIX_CELLS:,} coefficients times records."
            )
        self.coefficient_names = [INTERCEPT] * formula.intercept
        self.column_terms: list[Term] = [()] * formula.intercept
        for term, names in zip(formula.terms, factor_names, strict=True):
            for combination in product(*names):
                self.coefficient_names.append(":".join(combination))
                self.column_terms.append(term)
        self.term_names = [":".join(map(str, term)) or INTERCEPT for term in self.column_terms]

    def build_outcome(self, data: Columns) -> FloatArray:
        """Return the outcome of each record. Of two categories, the later in sorted order is coded 1."""
        return self._build_factor_columns(self.formula.outcome, data)[:, -1]

    def build_predictors(self, data: Columns) -> FloatArray:
        """Return the design matrix, of shape (record_count, coefficient_count), with NaN for missing values."""
        factor_columns = {factor: self._build_factor_columns(factor, data) for factor in self.formula.factors}
        ones = np.ones((len(factor_columns[self.formula.outcome]), 1))
        blocks = [ones[:, : int(self.formula.intercept)]]
        for term in self.formula.terms:
            block = ones
            for factor in term:
                columns = factor_columns[factor][:, self._dropped_counts[factor, term] :]
                block = (block[:, :, None] * columns[:, None, :]).reshape(len(ones), -1)
                check_magnitude(np.abs(block).max(1), data, factor.column)
            blocks.append(block)
        return np.hstack(blocks)

    def _count_reference_categories(self) -> dict[tuple[Factor, Term], int]:
        """Return 1 where a factor drops its first category: when the rest of the term is already in the model."""
        included: set[frozenset[Factor]] = {frozenset()} if self.formula.intercept else set()
        counts = {}
        for term in self.formula.terms:
            for factor in term:
                counts[factor, term] = int(factor in self.categories and frozenset(term) - {factor} in included)
            included.add(frozenset(term))
            if len(term) == 1 and term[0] in self.categories:
                included.add(frozenset())  # its indicators sum to an intercept
        return counts

    def _list_column_names(self, factor: Factor, term: Term) -> list[str]:
        if factor not in self.categories:
            return [str(factor)]
        return [f"{factor}[{category}]" for category in self.categories[factor][self._dropped_counts[factor, term] :]]

    def _build_factor_columns(self, factor: Factor, data: Columns) -> FloatArray:
        if factor in self.categories:
            return build_indicators(data.get_labels(factor.column), self.categories[factor])
        values = data.get_numbers(factor.column)
        with np.errstate(all="ignore"):
            transformed: FloatArray = _FUNCTIONS[factor.function](values) if factor.function else values**factor.power
        is_undefined = ~np.isfinite(transformed) & ~np.isnan(values)
        reject_invalid_cells(is_undefined, data, factor.column, f"has no finite {factor}.")
        return check_magnitude(transformed, data, factor.column)[:, None]


def collect_categories(data_sets: Sequence[Columns], column: str) -> list[str]:
    """Return the sorted categories that `column` takes in any of `data_sets`."""
    return list_categories(pl.concat(data.get_labels(column).unique() for data in data_sets), column)


def _is_text(factor: Factor, data: Columns) -> bool:
    """Return True for a text column. A numeric column with a few words is an error, not hundreds of categories."""
    if data.is_numeric(factor.column):
        return False
    labels = data.get_labels(factor.column).drop_nulls().unique()
    numeric_count = labels.str.contains(r"^[-+]?[\d.,\s]+$").sum()
    if numeric_count > max(10, len(labels) / 2):
        try:
            data.get_numbers(factor.column)
        except InputError as error:
            raise InputError(f"{error} If the column holds categories, write factor({factor}).") from None
    return True
