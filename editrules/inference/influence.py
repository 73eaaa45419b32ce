"""Warnings about single records that drive an estimate through a change, or through their expected error."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.inference.completed_datasets import CompletedDataSets
from editrules.inference.design import DomainPartition

_MIN_CHANGE_FRACTION = 0.1  # of a total, that one change moves
_MIN_EXPECTED_ERROR_FRACTION = 0.05  # of a total, that one record is expected to be off by


def _compute_effects(
    completed: CompletedDataSets, column: str, partition: DomainPartition
) -> tuple[FloatArray, FloatArray]:
    """Return each record's change and its expected error, as fractions of its domain's total of absolute values."""
    reported, edited = (data.get_numbers(column)[partition.rows] for data in (completed.raw, completed.edited))
    edited = np.nan_to_num(edited)
    totals = partition.compute_total(np.abs(edited))[partition.domains] / partition.weights
    totals[totals == 0] = np.inf
    changes = np.nan_to_num(np.abs(edited - reported) / (totals + np.maximum(np.abs(reported) - np.abs(edited), 0)))
    draws = (data.get_numbers(column)[partition.rows] for data in completed.imputations)
    errors = sum(np.nan_to_num(np.abs(values - edited)) for values in draws) / len(completed.imputations)
    # The imputations may all keep a suspect value. Its error is then taken to be as large as the value.
    probabilities = np.nan_to_num(completed.error_probabilities[column].to_numpy()[partition.rows])
    is_suspect = (edited == reported) & (probabilities >= 0.5)
    return changes, np.maximum(errors, is_suspect * probabilities * np.abs(edited)) / totals


def iter_influence_warnings(
    completed: CompletedDataSets, columns: list[str], partition: DomainPartition, domain_keys: pl.DataFrame
) -> Iterator[str]:
    """Yield, for each edited numeric one of `columns`, warnings on its largest change and expected error."""
    for column in dict.fromkeys(columns):
        if column not in completed.edited.numeric_fields:
            continue
        changes, errors = _compute_effects(completed, column, partition)
        for effects, threshold, description in (
            (changes, _MIN_CHANGE_FRACTION, "was changed by"),
            (errors, _MIN_EXPECTED_ERROR_FRACTION, "has an expected error of"),
        ):
            if not (record_count := int((effects >= threshold).sum())):
                continue
            index = int(effects.argmax())
            record_id = completed.edited.shared.ids[int(partition.rows[index])]
            keys = domain_keys.row(int(partition.domains[index]), named=True) if domain_keys.width else {}
            domain = "".join(f", {name} = {label}" for name, label in keys.items())
            others = f" Records above {threshold:.0%}: {record_count:,}." * (record_count > 1)
            yield (
                f"One record drives '{column}'{domain}: record {record_id} {description} {effects[index]:.0%} of "
                f"the total. Confirm it before publishing.{others}"
            )
