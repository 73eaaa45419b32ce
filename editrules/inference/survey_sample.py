"""One period's data sets under the sample design, each partitioned into the requested domains."""

from copy import copy

import numpy as np
import polars as pl

from editrules.array_types import BoolArray
from editrules.errors import InputError
from editrules.inference.columns import reject_invalid_cells, sort_unique_labels
from editrules.inference.completed_datasets import CompletedDataSets, DataSet
from editrules.inference.design import NO_DOMAIN, DomainPartition, SampleDesign
from editrules.inference.estimands import Estimand
from editrules.inference.estimates_result import get_key_column_name
from editrules.inference.groups import GroupUnits, add_conditions
from editrules.inference.options import EstimateOptions

MAX_DOMAIN_COUNT = 10_000


class SurveySample:
    """The records of `completed` that estimates use.

    Parameters
    ----------
    completed : CompletedDataSets
    options : EstimateOptions
    domain_keys : DataFrame, optional
        The combinations of the `by` columns. By default, those that occur.

    Attributes
    ----------
    all_records : DomainPartition
        A single domain, with the records that are not dropped.
    data_sets, partitions : list
        The reported data, the edited data and each imputation. If `by` has an edited field, their domains differ.
    """

    def __init__(
        self, completed: CompletedDataSets, options: EstimateOptions, domain_keys: pl.DataFrame | None = None
    ) -> None:
        self._is_dropped, self._unit = _find_dropped_records(completed, options), ""
        completed = add_conditions(completed, options.define) if options.define else completed
        self._groups = GroupUnits(completed) if "groups" in completed.summary else None
        if options.per == "group":
            if self._groups is None:
                raise InputError("Option 'per': the result has no groups. Run again with the option 'household'.")
            completed, self._is_dropped = self._groups.sum_members(), self._is_dropped | self._groups.is_repeated
        if self._groups and options.cluster is None:
            options = options.model_copy(update={"cluster": self._groups.column})
        self.completed, self.options = completed, options
        _require_fixed_design(completed, options)
        self.design = SampleDesign(completed.edited, len(self._is_dropped), options)
        self.all_records = DomainPartition(self.design, np.where(self._is_dropped, NO_DOMAIN, 0), 1)
        if not len(self.all_records.rows):
            raise InputError("No record is left to estimate from: all are dropped or have no weight.")
        self._by = {get_key_column_name(name): name for name in map(completed.edited.require_column, options.by)}
        is_imputed = any(column in completed.edited.fields for column in self._by.values())
        self.data_sets = [completed.raw, completed.edited, *completed.imputations]
        if domain_keys is None:
            labelled = self.data_sets[1 : None if is_imputed else 2] if self._by else []
            labels = [self._get_labels(data).filter(~self._is_dropped).unique() for data in labelled]
            domain_keys = sort_unique_labels(pl.concat(labels)) if labels else pl.DataFrame()
        self.domain_keys, self.domain_count = domain_keys, max(len(domain_keys), 1)
        if self.domain_count > MAX_DOMAIN_COUNT:
            raise InputError(f"Option 'by' gives more than the limit of {MAX_DOMAIN_COUNT:,} domains.")
        edited_partition = self._build_partition(completed.edited)
        self.partitions = [self._build_partition(data) if is_imputed else edited_partition for data in self.data_sets]

    def select_units(self, estimand: Estimand) -> SurveySample:
        """Return the sample for `estimand`. If that is a statistic of groups, each has only its first record."""
        if self._groups is None:
            return self
        sample, columns = copy(self), [*estimand.columns, *self.options.by]
        sample._unit = self._groups.choose_unit(columns, estimand.columns, self.options.per)
        if sample._unit == "group":
            sample.partitions = [partition.exclude_records(self._groups.is_repeated) for partition in self.partitions]
        return sample

    def require_complete_columns(self, estimand: Estimand) -> None:
        """Reject missing values, except in unresolved records that the user chose to include, and skipped cells."""
        completed, is_in_sample = self.completed, np.zeros(len(self._is_dropped), bool)
        is_in_sample[self.all_records.rows] = True
        routed = {field["name"] for field in completed.summary.get("fields", ()) if "not_applicable" in field}
        for column in (column for column in estimand.columns if column not in routed):
            is_missing = estimand.find_missing(completed.edited, column) & is_in_sample & ~completed.is_unresolved
            reason = "is missing. Run again with that column in the option 'impute'."
            reject_invalid_cells(is_missing, completed.edited, column, reason)

    def build_labels(self, estimand: Estimand, statistic: str) -> pl.DataFrame:
        """Return the columns that identify the output rows of `estimand`: one for each term and domain."""
        labels = pl.DataFrame({"statistic": statistic, "of": estimand.subject, "term": estimand.terms}).cast(pl.String)
        labels = labels.with_columns(per=pl.lit(self._unit)) if self._unit else labels
        return labels.join(self.domain_keys, how="cross", maintain_order="left_right") if self._by else labels

    def _get_labels(self, data: DataSet) -> pl.DataFrame:
        return pl.DataFrame({key: data.get_labels(column) for key, column in self._by.items()})

    def _build_partition(self, data: DataSet) -> DomainPartition:
        domains = np.zeros(len(self._is_dropped), np.intp)
        if self._by:
            indexed_keys = self.domain_keys.with_row_index("records")  # a reserved name, which no key column has
            labels = self._get_labels(data).rename(dict(zip(self._by, self.domain_keys.columns, strict=True)))
            joined = labels.join(indexed_keys, labels.columns, "left", nulls_equal=True, maintain_order="left")
            domains = joined["records"].cast(pl.Int64).fill_null(NO_DOMAIN).to_numpy()
        return DomainPartition(self.design, np.where(self._is_dropped, NO_DOMAIN, domains), self.domain_count)


def exclude_incomplete_records(estimand: Estimand, data: DataSet, partition: DomainPartition) -> DomainPartition:
    """Return `partition` without the records of `data` in which a column of `estimand` is missing."""
    is_incomplete = np.any([estimand.find_missing(data, column) for column in estimand.columns], axis=0)
    return partition.exclude_records(is_incomplete)


def _find_dropped_records(completed: CompletedDataSets, options: EstimateOptions) -> BoolArray:
    if (unresolved_count := completed.is_unresolved.sum()) and options.unresolved is None:
        raise InputError(
            f"The result has unresolved records ({unresolved_count}), which may fail rules or have missing values. "
            "Set the option 'unresolved' to 'include' or 'drop'."
        )
    return completed.is_unresolved & (options.unresolved == "drop")


def _require_fixed_design(completed: CompletedDataSets, options: EstimateOptions) -> None:
    data = completed.edited
    names = [options.weight, options.cluster, options.population, *options.strata]
    for column in (data.shared.find_column(name) for name in names if isinstance(name, str)):
        if (
            column
            and column in data.fields
            and any(not data.get_labels(column).equals(other.get_labels(column)) for other in completed.imputations)
        ):
            raise InputError(f"Column '{column}' differs between imputations, so it cannot be part of the design.")
