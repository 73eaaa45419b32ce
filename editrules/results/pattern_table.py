"""The systematic errors that the edit corrected: how often, to what effect, and where they concentrate."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from editrules.array_types import IntArray
from editrules.error_mechanisms import MECHANISM_COUNT
from editrules.model.patterns.discovery import is_same_pattern
from editrules.model.patterns.notation import describe_pattern, format_pattern
from editrules.model.specification import ModelSpecification
from editrules.results.edited_batch import EditedBatch
from editrules.results.totals import sum_columns

_SCHEMA = {
    "pattern": pl.String,
    "description": pl.String,
    "source": pl.String,
    "records": pl.Int64,
    "passing_records": pl.Int64,
    "field": pl.String,
    "effect_on_total": pl.Float64,
    "relative_effect": pl.Float64,
    "concentrated_in": pl.String,
    "example_ids": pl.String,
}
_EXAMPLE_COUNT = 5
_MAX_GROUP_COUNT, _MAX_SAMPLE_SIZE = 2000, 50_000
_MIN_RECORDS_PER_GROUP = 10  # on average, for a column to count as one of groups
_MIN_RATE_RATIO = 2.0
_MARGIN = 6.0  # of the log likelihood ratio, beyond the log of the number of groups searched


class _GroupFinder:
    """Searches the columns of few distinct values that are not amounts: regions, modes, interviewers."""

    def __init__(self, edited_batch: EditedBatch) -> None:
        self._batch = edited_batch.prepared.batch
        self._stride = len(self._batch.table) // _MAX_SAMPLE_SIZE + 1

    @cached_property
    def _group_sizes(self) -> dict[str, pl.DataFrame]:
        amounts = [field.name for field in self._batch.system.fields if field.codes is None]
        sample = self._batch.table.frame.drop(amounts, strict=False).gather_every(self._stride)
        limit = min(_MAX_GROUP_COUNT, len(sample) // _MIN_RECORDS_PER_GROUP)
        return {
            column.name: column.alias("group").value_counts(name="size")
            for column in sample
            if 1 < column.n_unique() <= limit
        }

    def describe_concentration(self, records: IntArray, excluded_columns: Sequence[str]) -> str | None:
        """Return the group with the most significant excess of `records`, by a binomial likelihood ratio."""
        frame, best = self._batch.table.frame, None
        best_log_ratio = _MARGIN + np.log(1 + sum(map(len, self._group_sizes.values())))
        for name, sizes in self._group_sizes.items():
            groups = frame[name].gather(records).alias("group").value_counts().join(sizes, on="group").sort("group")
            observed, expected = (
                groups["count"].to_numpy() / len(records),
                groups["size"].to_numpy() / sizes["size"].sum(),
            )
            log_ratios = observed * np.log(observed / expected) + (1 - observed) * np.log(
                (1 - observed + 1e-12) / (1 - expected)
            )
            log_ratios *= len(records) * (observed * (1 - expected) > _MIN_RATE_RATIO * expected * (1 - observed))
            if name not in excluded_columns and log_ratios.max(initial=0) > best_log_ratio:
                index, best_log_ratio = int(log_ratios.argmax()), log_ratios.max()
                shares = f"{observed[index]:.0%} of these records, {expected[index]:.0%} of all"
                best = f"{name} = {groups['group'][index]} ({shares})"
        return best


def _iter_pattern_rows(edited_batch: EditedBatch, specification: ModelSpecification) -> Iterator[dict[str, Any]]:
    prepared, profile, cells = edited_batch.prepared, specification.profile, edited_batch.cells
    fields, units = specification.data.system.fields, prepared.batch.units
    cells = cells[(cells["kind"] >= MECHANISM_COUNT) & edited_batch.changed[cells["record"], cells["field"]]]
    declared, finder = prepared.model_data.pattern_settings.declared, _GroupFinder(edited_batch)
    is_amount = np.array([prepared.batch.system.get_type(field).kind == "amount" for field in range(len(fields))])
    for index, pattern in enumerate(profile.all_patterns, MECHANISM_COUNT):
        records, changed_fields = (np.unique(cells[key][cells["kind"] == index]) for key in ("record", "field"))
        is_declared = any(is_same_pattern(pattern, other) for other in declared)
        if not len(records) and not is_declared:
            continue
        row: dict[str, Any] = dict.fromkeys(_SCHEMA) | {
            "pattern": format_pattern(pattern, fields),
            "description": describe_pattern(pattern, fields, specification.basis),
            "source": "declared" if is_declared else "model" if prepared.model else "learnt",
            "records": len(records),
            "passing_records": int(edited_batch.records["passes"][records].sum()),
        }
        names = [fields[field].name for field in changed_fields]
        impact = np.zeros(len(records))
        if len(amounts := changed_fields[is_amount[changed_fields]]):
            cell_index = np.ix_(records, amounts)
            effects = (
                np.nan_to_num(units[cell_index] - edited_batch.edited[cell_index]) * prepared.weights[records, None]
            )
            totals = np.abs(sum_columns(edited_batch.edited[:, amounts], prepared.weights))
            relative_effects = effects.sum(0) / np.where(totals > 0, totals, np.inf)
            column = int(np.abs(relative_effects).argmax())
            name, decimals, _ = fields[amounts[column]]
            impact = np.abs(effects[:, column])
            row["field"], row["effect_on_total"] = name, float(f"{effects[:, column].sum() / 10**decimals:.15g}")
            row["relative_effect"] = float(f"{relative_effects[column]:.4g}") if totals[column] > 0 else None
        elif names:
            row["field"] = names[0]
        row["concentrated_in"] = finder.describe_concentration(records, names) if len(records) else None
        examples = records[np.argsort(-impact, kind="stable")[:_EXAMPLE_COUNT]]
        yield row | {"example_ids": prepared.batch.table.ids.gather(examples).to_list()}


def summarize_patterns(edited_batch: EditedBatch) -> list[dict[str, Any]]:
    """Return an entry for each pattern that is declared or explains a change, the most frequent first."""
    if not isinstance(specification := edited_batch.specification, ModelSpecification):
        return []
    return sorted(_iter_pattern_rows(edited_batch, specification), key=lambda row: -row["records"])


def summarize_error_groups(edited_batch: EditedBatch) -> dict[str, Any] | None:
    """Return each group's error rate relative to the batch's, overall and by field; or None if the groups are alike."""
    prepared, specification = edited_batch.prepared, edited_batch.specification
    if not isinstance(specification, ModelSpecification) or not (groups := specification.profile.error_groups):
        return None
    name = prepared.model_data.predictors[groups.predictor].name
    categories = next(spec.categories or () for spec in prepared.predictors.specs if spec.name == name)
    rows = zip([*categories, "(other)"], groups.level.tolist(), groups.profile * groups.level[:, None], strict=False)
    return {
        "column": name,
        "groups": [
            {"group": category, "relative_rate": round(level, 2)}
            | {"fields": dict(zip(prepared.field_names, rates.round(2).tolist(), strict=True))}
            for category, level, rates in rows
        ],
    }


def build_pattern_table(rows: Sequence[Mapping[str, Any]]) -> pl.DataFrame:
    """Return the table `patterns`, from the result of `summarize_patterns`."""
    return pl.DataFrame([{**row, "example_ids": "; ".join(row["example_ids"])} for row in rows], _SCHEMA)
