"""Estimates from a grouped batch: columns defined by rules, and groups as the units of analysis."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from editrules.array_types import BoolArray
from editrules.errors import InputError
from editrules.inference.completed_datasets import CompletedDataSets, DataSet
from editrules.rules.batch import bind_rules
from editrules.rules.check import PASS, UNDECIDED
from editrules.rules.groups.grouping import read_grouping
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from editrules.tables.table import Table

SIZE_COLUMN = "group_size"


def _map_data_sets(completed: CompletedDataSets, transform: Callable[[DataSet], DataSet]) -> CompletedDataSets:
    raw, edited, *imputations = map(transform, [completed.raw, completed.edited, *completed.imputations])
    return replace(completed, raw=raw, edited=edited, imputations=imputations)


def _add_null_columns(table: Table, names: Iterable[str]) -> Table:
    frame = table.frame.with_columns(pl.lit(None, pl.String).alias(name) for name in names)
    return Table(replace(table.cells, frame=frame), table.options)


def add_conditions(completed: CompletedDataSets, conditions: Mapping[str, str]) -> CompletedDataSets:
    """Return `completed` with a further field for each of `conditions`: TRUE, FALSE, or missing if undecided."""
    shared, run_options = completed.edited.shared, completed.summary["options"]
    options = RuleOptions(household=run_options.get("household"))
    if taken := next(filter(shared.find_column, conditions), None):
        raise InputError(f"Option 'define': the data already have a column '{taken}'. Choose another name.")
    rulesets = {}
    for name, text in conditions.items():
        rulesets[name] = load_rules(text, options.model_copy(update={"soft": ["rule_1"], "rules_format": "text"}))
        if len(rulesets[name].rules) != 1:
            raise InputError(f"Option 'define': '{name}' must be one condition, with no name, after any definitions.")
    extended = _add_null_columns(shared, conditions)

    def evaluate_conditions(data: DataSet) -> DataSet:
        rows = pl.int_range(len(shared), eager=True)
        table, columns = shared.select_and_replace(rows, data.fields.cast(pl.String), data.numeric_fields), []
        for name, ruleset in rulesets.items():
            results = bind_rules(table, ruleset, options).check_soft_rules()[:, 0]
            labels = pl.Series(name, ["FALSE", "TRUE", None])
            columns.append(labels.gather(np.where(results == UNDECIDED, 2, results == PASS)))
        return replace(data, shared=extended, fields=data.fields.hstack(columns))

    return _map_data_sets(completed, evaluate_conditions)


class GroupUnits:
    """The groups of `completed`. Each is represented by its first record, whose weight is the group's."""

    def __init__(self, completed: CompletedDataSets) -> None:
        self._completed, self.column = completed, completed.summary["groups"]["column"]
        self._grouping = read_grouping(completed.edited.shared, self.column)
        self._first_rows = self._grouping.rows[self._grouping.offsets[:-1]][self._grouping.labels]
        self.is_repeated: BoolArray = self._first_rows != np.arange(len(self._first_rows))

    def choose_unit(self, columns: list[str], subjects: list[str], requested: str | None) -> str:
        """Return "group" or "record" for a statistic of `subjects` that reads `columns`, given the option 'per'."""
        data, shared_fields = self._completed.edited, self._completed.summary["groups"]["group_level_fields"]
        if requested == "record" or (requested is None and not set(subjects) <= set(shared_fields)):
            return "record"
        varying_column = next((name for name in map(data.require_column, columns) if not self._is_constant(name)), None)
        if varying_column and requested:
            raise InputError(
                f"Option 'per': column '{varying_column}' differs within a group. Describe the group with the option "
                "'define', as in any(...) or count(...) >= 2."
            )
        return "record" if varying_column else "group"

    def _is_constant(self, column: str) -> bool:
        """Return True if `column` has one value in each resolved group, in every completed data set."""
        completed = self._completed
        data_sets = [completed.edited, *(completed.imputations if column in completed.edited.fields else ())]
        columns = (data.get_labels(column) for data in data_sets)
        return all(
            cells.eq_missing(cells.gather(self._first_rows)).filter(~completed.is_unresolved).all() for cells in columns
        )

    def sum_members(self) -> CompletedDataSets:
        """Return the data sets with each member-level number summed over its group, and with `SIZE_COLUMN`."""
        completed, grouping = self._completed, self._grouping
        summed_fields = completed.edited.numeric_fields.difference(completed.summary["groups"]["group_level_fields"])
        fields = (field for field in completed.summary["fields"] if field["name"] in summed_fields)
        null_values = {field["name"]: 0 if "not_applicable" in field else np.nan for field in fields}
        new_columns = [SIZE_COLUMN] * (completed.edited.shared.find_column(SIZE_COLUMN) is None)
        shared = _add_null_columns(completed.edited.shared, new_columns)

        def sum_fields(data: DataSet) -> DataSet:
            sums = {
                name: grouping.reduce_records(
                    np.add, data.fields[name].cast(pl.Float64).fill_null(null_value).to_numpy()
                )
                for name, null_value in null_values.items()
            }
            sums |= dict.fromkeys(new_columns, grouping.sizes.astype(float))
            columns = (pl.Series(name, values[grouping.labels], nan_to_null=True) for name, values in sums.items())
            return replace(
                data,
                shared=shared,
                fields=data.fields.with_columns(columns),
                numeric_fields=data.numeric_fields.union(new_columns),
            )

        probabilities = completed.error_probabilities.with_columns(pl.lit(0.0).alias(name) for name in new_columns)
        self._completed = replace(_map_data_sets(completed, sum_fields), error_probabilities=probabilities)
        return self._completed
