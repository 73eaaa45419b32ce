"""Period-on-period change of totals, means, ratios and shares, from two samples that may overlap."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from editrules.array_types import FloatArray, IntArray
from editrules.errors import InputError
from editrules.inference.completed_datasets import DataSet
from editrules.inference.design import DomainPartition
from editrules.inference.estimands import Estimand
from editrules.inference.estimators import divide_or_nan
from editrules.inference.options import EstimateOptions
from editrules.inference.rubin_rules import pool_estimates
from editrules.inference.survey_sample import SurveySample, exclude_incomplete_records

_STATISTICS = ("total", "mean", "ratio", "share")


class _Linearized(NamedTuple):
    """An estimate in each domain, whose sampling error is about that of the weighted total of `influence`."""

    estimate: FloatArray
    influence: FloatArray  # of each of the partition's rows
    partition: DomainPartition


def _linearize_ratio(partition: DomainPartition, numerator: FloatArray, denominator: FloatArray) -> _Linearized:
    denominator_total = partition.compute_total(denominator)
    ratio = divide_or_nan(partition.compute_total(numerator), denominator_total)
    residuals = numerator - ratio[partition.domains] * denominator
    return _Linearized(ratio, np.nan_to_num(divide_or_nan(residuals, denominator_total[partition.domains])), partition)


def _linearize_terms(estimand: Estimand, data: DataSet, partition: DomainPartition) -> Iterator[_Linearized]:
    partition = exclude_incomplete_records(estimand, data, partition)
    ones = np.ones(len(partition.rows))
    if estimand.statistic == "share":
        labels = data.get_labels(estimand.subject).gather(partition.rows)
        yield from (_linearize_ratio(partition, (labels == term).to_numpy() * 1.0, ones) for term in estimand.terms)
        return
    values, *denominators = (data.get_numbers(column)[partition.rows] for column in estimand.columns)
    if estimand.statistic == "total":
        yield _Linearized(partition.compute_total(values), values, partition)
    else:
        yield _linearize_ratio(partition, values, denominators[0] if denominators else ones)


def _match_psus(current: SurveySample, previous: SurveySample, options: EstimateOptions) -> IntArray:
    """Return the index in each sample of the PSUs that both have, with shape (2, common_count)."""
    frames = []
    for sample in current, previous:
        data = sample.completed.edited
        if options.cluster:
            keys = [data.get_labels(column) for column in (*options.strata, options.cluster)]
        else:
            keys = [current.completed.edited.shared.find_rows(data.shared.ids)]
        frame = pl.DataFrame({str(index): key for index, key in enumerate(keys)})
        frames.append(frame.with_columns(psu=sample.design.record_psu).unique("psu", maintain_order=True))
    joined = frames[0].join(frames[1], frames[0].columns[:-1], maintain_order="left")
    return joined.select("psu", "psu_right").to_numpy().T


def _compute_covariance(first: _Linearized, second: _Linearized, common_psus: IntArray) -> FloatArray:
    """Return each domain's sampling covariance of two estimates.

    With t_j the weighted total of PSU j, m_h their mean in its stratum and c_h that stratum's variance factor, it is
    the sum over the common PSUs of the products of the two samples' sqrt(c_h) (t_j - m_h). The product is expanded, so
    that a PSU costs nothing in a domain in which it has no record.
    """
    scaled = []
    for (_, influence, partition), psus in zip((first, second), common_psus, strict=True):
        design, values = partition.design, partition.weights * influence
        record_psus, stratum_count = design.record_psu[partition.rows], len(design.psu_counts)
        record_strata, factors = design.psu_stratum[record_psus], np.sqrt(design.variance_factors)
        values = values * factors[record_strata]
        totals = sparse.csr_array(
            (values, (record_psus, partition.domains)), (len(design.psu_stratum), partition.domain_count)
        )
        means = sparse.csr_array(
            (values * (~design.uses_grand_mean / design.psu_counts)[record_strata], (record_strata, partition.domains)),
            (stratum_count, partition.domain_count),
        )
        membership = sparse.csr_array(
            (np.ones(len(psus)), (design.psu_stratum[psus], np.arange(len(psus)))), (stratum_count, len(psus))
        )
        scaled.append((totals[psus], means, membership))
    (totals, means, membership), (other_totals, other_means, other_membership) = scaled
    covariance = (totals * other_totals).sum(0) - (other_means * (other_membership @ totals)).sum(0)
    covariance -= (means * (membership @ other_totals - (membership @ other_membership.T) @ other_means)).sum(0)
    return np.asarray(covariance)


def _compare_estimates(current: _Linearized, previous: _Linearized, common_psus: IntArray) -> FloatArray:
    """Return the estimate, variance and degrees of freedom (axis 0) of the difference and the growth (axis 1)."""
    variance, previous_variance = (term.partition.compute_variance(term.influence) for term in (current, previous))
    covariance = _compute_covariance(current, previous, common_psus)
    base = np.where(previous.estimate > 0, previous.estimate, np.nan)
    ratio, df = current.estimate / base, np.minimum(current.partition.df, previous.partition.df)
    difference_variance = variance + previous_variance - 2 * covariance
    growth_variance = (variance + ratio**2 * previous_variance - 2 * ratio * covariance) / base**2
    estimates = current.estimate - previous.estimate, ratio - 1
    return np.array([estimates, np.maximum([difference_variance, growth_variance], 0), (df, df)])


def build_change_rows(
    estimand: Estimand, current: SurveySample, previous: SurveySample, options: EstimateOptions
) -> pl.DataFrame:
    """Return the rows "change in" and "growth of" the statistic. The i-th imputations of the periods are paired."""
    if estimand.statistic not in _STATISTICS:
        raise InputError(f"Change is estimated for totals, means, ratios and shares, but not '{estimand.statistic}'.")
    common_psus = _match_psus(current, previous, options)

    def compare_data_sets(index: int, previous_index: int) -> FloatArray:
        terms = (
            _linearize_terms(estimand, sample.data_sets[position], sample.partitions[position])
            for sample, position in ((current, index), (previous, previous_index))
        )
        results = [_compare_estimates(term, earlier, common_psus) for term, earlier in zip(*terms, strict=True)]
        return np.stack(results, 2).reshape(3, -1)

    counts = len(current.completed.imputations), len(previous.completed.imputations)
    pairs = ((2 + index, 2 + index % counts[1]) for index in range(counts[0]))
    estimates, variances, df = np.stack([compare_data_sets(*pair) for pair in pairs], 1)
    pooled = pool_estimates(estimates, variances, df.min(0), options.level, current.design.has_finite_population)
    numeric_columns = pooled._asdict() | {
        "total_from_imputation": np.full(estimates.shape[1], np.nan),
        "raw": compare_data_sets(0, 1)[0],
        "edited": compare_data_sets(1, 1)[0],
        "records": np.tile(current.partitions[1].record_counts.astype(float), 2 * len(estimand.terms)),
    }
    labels = (current.build_labels(estimand, f"{prefix} {estimand.statistic}") for prefix in ("change in", "growth of"))
    return pl.concat(labels).hstack(pl.DataFrame(numeric_columns, nan_to_null=True))
