"""Weighted totals of a batch, as reported and as edited, with multiple-imputation intervals."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from editrules.array_types import FloatArray
from editrules.inference.rubin_rules import pool_estimates
from editrules.results.edited_batch import EditedBatch
from editrules.rules.check import MAX_MAGNITUDE
from editrules.tables.write import split_into_chunks

CONFIDENCE_LEVEL = 0.95


def make_summable(values: NDArray[np.number | np.bool_]) -> FloatArray:
    """Return `values` as floats, with 0 for NaN and with magnitudes clipped so that their sum cannot overflow."""
    return np.where(np.isnan(values), 0, np.clip(values.astype(float), -MAX_MAGNITUDE, MAX_MAGNITUDE))


def sum_columns(
    values: NDArray[np.number | np.bool_], weights: FloatArray | None = None, absolute: bool = False
) -> FloatArray:
    """Return the sum of each column. Unlike a matrix product, the order of addition is independent of the thread count.

    Parameters
    ----------
    values : ndarray of shape (record_count, field_count)
        NaN counts as 0.
    weights : ndarray of shape (record_count,), optional
        The weight of each row; 1 by default.
    absolute : bool, default=False
        Whether to sum absolute values.
    """
    sums = np.zeros(values.shape[1])
    for rows in split_into_chunks(len(values), 8 * values.shape[1]):
        terms = make_summable(values[rows]) * (1 if weights is None else weights[rows, None])
        sums += (np.abs(terms) if absolute else terms).sum(0)
    return sums


class Total(NamedTuple):
    """A weighted total before editing, after editing, and pooled over the imputations."""

    reported: float
    edited: float
    estimate: float  # the mean of the imputations
    margins: list[float]  # interval half-widths: as a census and, with weights, as a sample. Empty for one imputation


class TotalEstimator:
    """Totals of `edited_batch`, as `estimate` gives them with unresolved records included and no strata or clusters."""

    def __init__(self, edited_batch: EditedBatch) -> None:
        self._edited_batch = edited_batch
        prepared = edited_batch.prepared
        self._sample_domain = None
        if prepared.options.weight:
            # Imported lazily, to shorten the start-up of a run without weights.
            from editrules.inference.completed_datasets import DataSet
            from editrules.inference.design import NO_DOMAIN, DomainPartition, SampleDesign
            from editrules.inference.options import EstimateOptions

            columns = DataSet(prepared.batch.table, pl.DataFrame(), frozenset())
            design = SampleDesign(columns, len(prepared.weights), EstimateOptions(single_unit="certainty"))
            self._sample_domain = DomainPartition(design, np.where(prepared.weights > 0, 0, NO_DOMAIN), 1)

    def estimate_numeric_total(self, field: int) -> Total:
        """Return the total of the numeric field with index `field`."""
        scale = 10.0 ** self._edited_batch.prepared.batch.system.fields[field].decimals
        return self._estimate_total(
            field, self._stack_reported_and_edited(field), lambda units: make_summable(units) / scale
        )

    def estimate_category_totals(self, field: int, max_category_count: int) -> dict[str, Total]:
        """Return the weighted record count of the `max_category_count` most frequent categories of `field`."""
        categories = self._edited_batch.prepared.batch.system.fields[field].codes or ()
        columns = self._stack_reported_and_edited(field)
        counts = np.bincount(columns[columns >= 0].astype(np.intp), minlength=len(categories))
        category_indices = np.sort(np.argsort(-counts, kind="stable")[:max_category_count]).tolist()
        return {
            categories[index]: self._estimate_total(field, columns, partial(np.equal, index))
            for index in category_indices
            if counts[index]
        }

    def _stack_reported_and_edited(self, field: int) -> FloatArray:
        return np.stack([self._edited_batch.get_reported_units(field), self._edited_batch.edited[:, field]])

    def _estimate_total(self, field: int, columns: FloatArray, transform: Callable[[FloatArray], FloatArray]) -> Total:
        """Return the total of `transform(value)`, pooled by Rubin's rules. A census has no sampling variance."""
        edited_batch = self._edited_batch
        cell_indices = self._edited_batch.cell_indices_by_field[field]
        domain = self._sample_domain
        weights = edited_batch.get_total_weights(field)
        rows = edited_batch.cells["record"][cell_indices]
        weighted = transform(columns) * weights
        reported, edited = weighted.sum(1).tolist()
        imputed = transform(edited_batch.imputed[cell_indices].T) * weights[rows]
        estimates = edited + (imputed - weighted[1, rows]).sum(1)
        if len(estimates) < 2:
            return Total(reported, edited, float(estimates[0]), [])
        pooled = [pool_estimates(estimates, np.zeros(len(estimates)), np.inf, CONFIDENCE_LEVEL, finite_population=True)]
        if domain:
            variances = []
            for values in imputed:
                weighted[1, rows] = values
                variances.append(domain.compute_variance(weighted[1, domain.rows])[0])
            pooled.append(pool_estimates(estimates, np.array(variances), domain.df[0], CONFIDENCE_LEVEL))
        return Total(
            reported,
            edited,
            float(pooled[0].estimate),
            [float(interval.upper - interval.estimate) for interval in pooled],
        )
