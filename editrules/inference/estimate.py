"""Estimates from a result: each imputation is analysed under the sample design, and the estimates are pooled."""

from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.inference.change import build_change_rows
from editrules.inference.completed_datasets import (
    CompletedDataSets,
    DataSet,
    is_result,
    read_complete_table,
    read_completed_data_sets,
)
from editrules.inference.design import DomainPartition
from editrules.inference.estimands import Estimand, build_estimands
from editrules.inference.estimates_result import Estimates
from editrules.inference.influence import iter_influence_warnings
from editrules.inference.options import EstimateOptions
from editrules.inference.rubin_rules import compute_wilson_interval, pool_estimates
from editrules.inference.survey_sample import SurveySample, exclude_incomplete_records
from editrules.options import validate_options
from editrules.tables.periods import Period, describe_lag

MAX_ESTIMATE_COUNT = 200_000
# A warning recommends this many imputations when they contribute more than this fraction of some variance.
_RECOMMENDED_IMPUTATION_COUNT = 20
_HIGH_IMPUTATION_FRACTION = 0.5


def estimate(result: object, *, previous: object = None, **options: Any) -> Estimates:
    """Estimate totals, means, ratios, shares, quantiles and regressions, with intervals that include imputation.

    Parameters
    ----------
    result : Result or path
        The result of `edit`, or its directory. It needs at least two imputations.
    previous : Result, path or table, optional
        The previous period, as a result or as a complete table. Adds the change since then, and the growth.
    **options
        The fields of `EstimateOptions`: the statistics, the domains and the sample design.

    Returns
    -------
    Estimates
        One row for each statistic, term and domain.
    """
    settings = requested = validate_options(EstimateOptions, options)
    completed = read_completed_data_sets(result, settings.decimal)
    if "weight" not in settings.model_fields_set:
        settings = settings.model_copy(update={"weight": completed.summary["options"]["weight"]})
    sample = SurveySample(completed, settings)
    completed = sample.completed
    estimands = build_estimands(settings, completed, sample.all_records)
    if sum(len(estimand.terms) for estimand in estimands) * sample.domain_count > MAX_ESTIMATE_COUNT:
        raise InputError(f"The options request more than the limit of {MAX_ESTIMATE_COUNT:,} estimates.")
    for estimand in estimands:
        sample.require_complete_columns(estimand)
    changes, notes = ([], []) if previous is None else _build_change_rows(estimands, sample, previous, requested)
    table = pl.concat([*(_build_rows(estimand, sample.select_units(estimand)) for estimand in estimands), *changes])
    summed_columns = [
        column
        for estimand in estimands
        if estimand.statistic in ("total", "mean", "ratio")
        for column in estimand.columns
    ]
    warnings = [
        *iter_influence_warnings(completed, summed_columns, sample.partitions[1], sample.domain_keys),
        *_collect_warnings(completed, settings, table),
        *notes,
    ]
    return Estimates(table, warnings, len(completed.imputations), settings.level, getattr(result, "edited", None))


def _build_change_rows(
    estimands: list[Estimand], sample: SurveySample, previous: object, options: EstimateOptions
) -> tuple[list[pl.DataFrame], list[str]]:
    """Return the rows of change since the period `previous`, and the warnings about that period."""
    warnings, current_table = [], sample.completed.edited.shared
    try:
        if is_result(previous):
            completed = read_completed_data_sets(previous, options.decimal)
        else:
            completed = read_complete_table(previous, current_table.options)
            warnings.append("The previous period is a plain table, so change omits the uncertainty of its imputations.")
        if "weight" not in options.model_fields_set and completed.summary:
            weight = completed.summary["options"]["weight"]
            if bool(weight) != bool(sample.options.weight):
                raise InputError("Only one of the two runs has weights. Set the option 'weight'.")
        else:
            weight = sample.options.weight
        previous_sample = SurveySample(completed, options.model_copy(update={"weight": weight}), sample.domain_keys)
        for estimand in estimands:
            previous_sample.require_complete_columns(estimand)
    except InputError as error:
        raise InputError(f"In the previous period: {error}") from None
    period = Period(completed.edited.shared, None, describe_lag(1))
    if not period.find_rows(current_table).count():
        warnings.append("The two periods share no id, so their samples are taken to be independent.")
    if ("groups" in completed.summary) != ("groups" in sample.completed.summary):
        raise InputError("Only one of the two periods has groups. Edit both with the option 'household'.")
    return [
        build_change_rows(
            estimand, sample.select_units(estimand), previous_sample.select_units(estimand), sample.options
        )
        for estimand in estimands
    ], warnings


def _compute_point_estimates(estimand: Estimand, data: DataSet, partition: DomainPartition) -> FloatArray:
    """Return NaN if `data` allows no estimate, as with the logarithm of a reported zero."""
    with suppress(InputError):
        partition = exclude_incomplete_records(estimand, data, partition)
        if len(partition.rows):
            return np.concatenate([term.estimate for term in estimand.compute_estimates(data, partition)])
    return np.full(len(estimand.terms) * partition.domain_count, np.nan)


def _build_rows(estimand: Estimand, sample: SurveySample) -> pl.DataFrame:
    completed, confidence_level = sample.completed, sample.options.level
    raw_partition, edited_partition, *imputation_partitions = sample.partitions
    results, imputed_fractions, record_counts, inverse_effective_sizes = [], [], [], []
    for data, partition in zip(completed.imputations, imputation_partitions, strict=True):
        partition = exclude_incomplete_records(estimand, data, partition)
        if not len(partition.rows):
            raise InputError(f"No record has the values for '{estimand.subject}'.")
        results.append(np.hstack([np.array(term) for term in estimand.compute_estimates(data, partition)]))
        imputed_fractions.append(np.concatenate(estimand.compute_imputed_fractions(data, completed.raw, partition)))
        record_counts.append(partition.record_counts)
        inverse_effective_sizes.append(partition.inverse_effective_sizes)
    estimates, variances, df = np.stack(results, 1)
    pooled = pool_estimates(
        estimates, variances, df.min(0), confidence_level, raw_partition.design.has_finite_population
    )
    if estimand.is_proportion:
        inverse_sizes = np.tile(np.mean(inverse_effective_sizes, 0), len(estimand.terms))
        lower, upper = compute_wilson_interval(pooled, inverse_sizes, confidence_level)
        pooled = pooled._replace(lower=lower, upper=upper)
    numeric_columns = pooled._asdict() | {
        "total_from_imputation": np.ma.masked_invalid(imputed_fractions).mean(0).filled(np.nan),
        "raw": _compute_point_estimates(estimand, completed.raw, raw_partition),
        "edited": _compute_point_estimates(estimand, completed.edited, edited_partition),
        "records": np.tile(np.mean(record_counts, 0), len(estimand.terms)),
    }
    return sample.build_labels(estimand, estimand.statistic).hstack(pl.DataFrame(numeric_columns, nan_to_null=True))


def _collect_warnings(completed: CompletedDataSets, options: EstimateOptions, table: pl.DataFrame) -> list[str]:
    summary = completed.summary
    imputation_count = len(completed.imputations)
    unresolved_count = int(completed.is_unresolved.sum())
    unmodelled_columns = [
        f"'{column}'"
        for column in map(completed.edited.require_column, options.by)
        if column not in completed.edited.fields and column not in summary["predictors"]["used"]
    ]
    warnings = []
    if unresolved_count and options.unresolved == "drop":
        warnings.append(
            f"Unresolved records ({unresolved_count}) are left out, and the weights of the rest are not raised."
        )
    if unresolved_count and options.unresolved == "include":
        warnings.append(f"Unresolved records ({unresolved_count}) count as they stand, but not where they are blank.")
    if not summary["diagnostics"]["converged"]:
        warnings.append("The run's chains had not converged, so the intervals may be too narrow.")
    if summary["options"]["method"] == "minimum-change":
        warnings.append(
            "Minimum change localised the errors once, so the intervals omit the uncertainty of error localisation."
        )
    known_fields = {total["field"] for total in summary.get("known_totals", ())}
    if names := ", ".join(f"'{name}'" for name in sorted(known_fields.intersection(table["of"]))):
        warnings.append(
            f"The run met known totals of {names}, so those have no variance from imputation. Any sampling variance "
            "ignores that they are known."
        )
    if unmodelled_columns:
        warnings.append(
            f"The imputation model did not use {', '.join(unmodelled_columns)}, so differences between domains may be "
            "understated. Name it in the run's option 'by'."
        )
    is_imputation_dominant = (table["variance_from_imputation"] > _HIGH_IMPUTATION_FRACTION).any()
    if imputation_count < _RECOMMENDED_IMPUTATION_COUNT and is_imputation_dominant:
        warnings.append(
            f"Some estimates owe over half of their variance to imputation, and {imputation_count} imputations "
            f"measure that roughly. Run again with {_RECOMMENDED_IMPUTATION_COUNT} or more."
        )
    if null_count := table["lower"].null_count():
        warnings.append(
            f"Some estimates ({null_count}) have no interval: too few records, a denominator of zero, a quantile "
            "too near the end of the data, or a regression that cannot be fitted in that domain."
        )
    return warnings
