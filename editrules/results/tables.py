"""The result's tables as text, yielded in chunks to bound memory."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from editrules.array_types import IntArray, StructuredArray
from editrules.inputs.history import NONRESPONSE_COLUMN
from editrules.results.edited_batch import EditedBatch, format_by_field
from editrules.results.reasons import ChangedCells
from editrules.rules.check import EXACT_FLOAT_LIMIT
from editrules.tables import notation
from editrules.tables.write import infer_numeric_type, split_into_chunks

type TableChunks = Iterator[pl.DataFrame]
VALUE_COLUMNS = ("reported", "edited", "lower", "upper")
DISAGREEMENT_THRESHOLD = 0.5  # a record is flagged if two chains' probabilities for a cell differ by more
_PROBABILITY_DECIMALS = 4


def get_ids(edited_batch: EditedBatch) -> pl.Series:
    """Return the record ids of `edited_batch`, named as in the input."""
    return edited_batch.prepared.batch.table.ids.alias(edited_batch.prepared.batch.table.id_name)


def build_probability_column(name: str, values: np.ndarray[tuple[int, ...], np.dtype[np.floating]]) -> pl.Series:
    """Return the probabilities `values` as a rounded column called `name`, with null for NaN."""
    return pl.Series(name, values.astype(float).round(_PROBABILITY_DECIMALS), nan_to_null=True)


def build_status_column(edited_batch: EditedBatch, records: slice | IntArray) -> pl.Series:
    """Return the `edit_status` column for the rows `records`."""
    status_indices = np.where(edited_batch.unresolved[records], 2, edited_batch.is_edited[records])
    return pl.Series("edit_status", ["unchanged", "edited", "unresolved"]).gather(status_indices)


def build_nonresponse_columns(edited_batch: EditedBatch, records: slice | IntArray) -> list[pl.Series]:
    """Return the column `unit_nonresponse` for the rows `records` if the run has earlier periods, and else none."""
    prepared = edited_batch.prepared
    return [pl.Series(NONRESPONSE_COLUMN, prepared.is_nonrespondent[records])] if prepared.periods else []


def infer_field_type(edited_batch: EditedBatch, field: int) -> pl.DataType:
    """Return the type that holds the numeric field with index `field` in the edited file and in every imputation."""
    cell_indices = edited_batch.cell_indices_by_field[field]
    values = np.unique(np.append(edited_batch.imputed[cell_indices], edited_batch.cells["edited"][cell_indices]))
    is_replaced = edited_batch.prepared.batch.is_non_integer[:, field] & edited_batch.changed[:, field]
    dtype = infer_numeric_type(
        edited_batch.reported_text[field].filter(~is_replaced).append(edited_batch.format_field(field, values))
    )
    source_type = get_source_type(edited_batch, edited_batch.prepared.field_names[field])
    is_exact_as_float = dtype == pl.Int64 and not (np.abs(edited_batch.edited[:, field]) >= EXACT_FLOAT_LIMIT).any()
    return pl.Float64() if source_type is not None and source_type.is_float() and is_exact_as_float else dtype


def get_source_type(edited_batch: EditedBatch, column: str) -> pl.DataType | None:
    """Return the numeric type that `column` has in the source, or None if the source has it as text."""
    cells = edited_batch.prepared.batch.table.cells
    is_stored, text = cells.stored_numbers.get(column), cells.frame.get_column(column, default=None)
    if is_stored is None or is_stored.sum() < text.count() or not notation.is_canonical(text).all():
        return None
    return cells.typed_columns[column].dtype if column in cells.typed_columns else infer_numeric_type(text)


def iter_edited(edited_batch: EditedBatch, typed_columns: Mapping[str, pl.Series] | None = None) -> TableChunks:
    """Yield the edited file: every input column, and then `edit_status`. `typed_columns` replace unedited text."""
    frame = edited_batch.prepared.batch.table.frame
    ids = get_ids(edited_batch)
    input_columns = {column.name: column for column in ([] if ids.name in frame else [ids]) + [*frame]}
    input_columns |= {**edited_batch.prepared.unedited_columns.text, **(typed_columns or {}), ids.name: ids}
    for rows in split_into_chunks(len(frame), len(input_columns)):
        edited_columns = {
            column.name: column for column in edited_batch.build_text_columns(edited_batch.cells["edited"], rows)
        }
        columns = (
            edited_columns[name] if name in edited_columns else column[rows] for name, column in input_columns.items()
        )
        yield pl.DataFrame(
            [*columns, *build_nonresponse_columns(edited_batch, rows), build_status_column(edited_batch, rows)]
        )


def iter_error_probabilities(edited_batch: EditedBatch) -> TableChunks:
    """Yield the id and each cell's error probability."""
    for rows in split_into_chunks(*edited_batch.probability.shape):
        columns = map(
            build_probability_column, edited_batch.prepared.field_names, edited_batch.probability[rows].T, strict=True
        )
        yield pl.DataFrame([get_ids(edited_batch)[rows], *columns])


def iter_imputations(edited_batch: EditedBatch) -> TableChunks:
    """Yield the completed data sets, stacked."""
    for imputation_number, values in enumerate(edited_batch.imputed.T, 1):
        for rows in split_into_chunks(*edited_batch.edited.shape):
            imputation_column = pl.Series("imputation", np.full(rows.stop - rows.start, imputation_number, np.int64))
            yield pl.DataFrame(
                [
                    imputation_column,
                    get_ids(edited_batch)[rows],
                    *edited_batch.build_text_columns(values, rows),
                    *build_nonresponse_columns(edited_batch, rows),
                ]
            )


def build_value_column(edited_batch: EditedBatch, cells: StructuredArray, name: str) -> pl.Series:
    """Return the column `name`, one of `VALUE_COLUMNS`, for `cells`. A categorical field has null interval bounds."""
    record, field = cells["record"], cells["field"]
    if name == "reported":
        return format_by_field(
            field,
            len(edited_batch.reported_text),
            lambda field_index, indices: edited_batch.reported_text[field_index].gather(record[indices]),
        ).alias(name)
    units = cells[name] if name == "edited" else np.where(edited_batch.has_codes[field], np.nan, cells[name])
    return edited_batch.format_cells(field, units).alias(name)


def _build_manual_changes(edited_batch: EditedBatch) -> pl.DataFrame:
    """Return the manual corrections as rows of the changes table, without probability and interval."""
    records, fields, reported, values = edited_batch.manual_corrections.select("record", "field", "reported", "value")
    reasons = edited_batch.manual_corrections["reason"]
    return pl.DataFrame([get_ids(edited_batch).gather(records), fields, reported, values.alias("edited"), reasons])


def _merge_superseded(edited_batch: EditedBatch, frame: pl.DataFrame, record: IntArray) -> pl.DataFrame:
    """Give the changes in `frame` that follow a correction rule's the value as reported, and both reasons."""
    if edited_batch.prepared.decisions.is_empty():
        return frame
    keys = pl.DataFrame({"record": record, "field": frame["field"]})
    earlier = keys.join(
        edited_batch.prior_changes.filter("is_superseded"), ["record", "field"], "left", maintain_order="left"
    )
    return frame.with_columns(
        earlier["reported"].zip_with(earlier["reason"].is_not_null(), frame["reported"]),
        reason=(earlier["reason"] + "; then ").fill_null("") + frame["reason"],
    )


def infer_value_type(edited_batch: EditedBatch, changed_cells: ChangedCells, name: str) -> pl.DataType:
    """Return the type that holds the column `name` of the changes table. All fields must be numeric."""
    texts = build_value_column(edited_batch, changed_cells.cells, name)
    manual_texts = edited_batch.prior_changes.rename({"value": "edited"}).get_column(name, default=None)
    if (
        manual_texts is not None and not notation.is_canonical(manual_texts).all()
    ):  # a manual correction replaced non-numeric text
        return pl.String()
    return infer_numeric_type(texts if manual_texts is None else texts.append(manual_texts))


def iter_changes(edited_batch: EditedBatch, changed_cells: ChangedCells) -> TableChunks:
    """Yield the changes table: `changed_cells` and the manual corrections, merged in record order."""
    manual_changes = _build_manual_changes(edited_batch)
    manual_records = edited_batch.manual_corrections["record"].to_numpy()
    manual_start = 0
    for chunk in split_into_chunks(len(changed_cells.cells), 9):
        cells = changed_cells.cells[chunk]
        record, field = cells["record"], cells["field"]
        reported, edited, lower, upper = (build_value_column(edited_batch, cells, name) for name in VALUE_COLUMNS)
        frame = pl.DataFrame(
            [
                get_ids(edited_batch).gather(record),
                pl.Series("field", edited_batch.prepared.field_names, pl.String).gather(field),
                reported,
                edited,
                build_probability_column("probability", edited_batch.probability[record, field]),
                pl.Series("reason", changed_cells.build_reasons(chunk).tolist(), pl.String),
                lower,
                upper,
            ]
        )
        frame = _merge_superseded(edited_batch, frame, record)
        manual_stop = (
            len(manual_changes)
            if chunk.stop == len(changed_cells.cells)
            else int(manual_records.searchsorted(record[-1], "right"))
        )
        if manual_stop > manual_start:
            record = np.append(record, manual_records[manual_start:manual_stop])
            frame = pl.concat([frame, manual_changes[manual_start:manual_stop]], how="diagonal")[
                np.argsort(record, kind="stable")
            ]
            record, manual_start = np.sort(record), manual_stop
        yield frame.hstack([edited_batch.failed_rules.gather(record)])
