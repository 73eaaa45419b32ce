"""A model's correction rules, applied to the records that it scores."""

from collections.abc import Collection, Sequence
from decimal import Decimal

import polars as pl

from editrules.rules.language.tokens import parse_number
from editrules.scoring.schemas import RecordScore
from editrules.scoring.small_table import Columns
from editrules.tables.table import Table


def list_locked_cells(locked_names: Sequence[Collection[str]], table: Table) -> pl.DataFrame:
    """Return the `record` index and `field` of each locked cell, given the locked fields of each record."""
    cells = [(record, table.require_column(name)) for record, names in enumerate(locked_names) for name in names]
    return pl.DataFrame(cells, {"record": pl.Int64, "field": pl.String}, orient="row")


def apply_to_columns(columns: Columns, corrections: pl.DataFrame, table: Table) -> Columns:
    """Return `columns`, from which `table` was built, with the values of `corrections`."""
    corrected = {name: list(values) for name, values in columns.items()}
    for record, name, value in corrections.select("record", "field", "value").iter_rows():
        is_number = value is not None and table.is_numeric(name) and parse_number(value) is not None
        corrected.setdefault(name, [None] * len(table))[record] = Decimal(value) if is_number else value
    return corrected


def annotate_scores(scores: Sequence[RecordScore], corrections: pl.DataFrame) -> None:
    """Give each corrected field in `scores` its value as reported, its rule and a question."""
    for record, name, reported, _, reason in corrections.iter_rows():
        if field := scores[record].fields.get(name):
            field.reported, field.likely = reported, field.edited
            field.reason = f"{reason}; then {field.reason}" if field.question or field.reason == "imputed" else reason
            field.probability = None if reported is None else 1.0
            field.question = f"Did you mean {field.edited}?" if reported is not None and field.edited else None
            if scores[record].status == "unchanged":
                scores[record].status = "edited"
