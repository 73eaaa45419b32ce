"""Builds a result index in the working directory, from a job's inputs and results in any format."""

import json
import pickle
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from editrules.inference.completed_datasets import read_result_table
from editrules.inputs import review_decisions
from editrules.inputs.correction_rules import apply_prior_changes
from editrules.inputs.history import NONRESPONSE_COLUMN
from editrules.options import Options
from editrules.persistence.field_layout import StoredLayout
from editrules.results.edited_batch import join_flagged_names
from editrules.rules.batch import Batch, bind_rules
from editrules.rules.check import FAIL
from editrules.rules.groups.grouping import MAX_GROUP_SIZE, Grouping
from editrules.rules.history_columns import attach_history_columns
from editrules.rules.system import ConstraintSystem
from editrules.tables.dates import parse_dates
from editrules.tables.missing import NOT_APPLICABLE
from editrules.tables.periods import Period
from editrules.tables.table import Table
from workers.review import result_index
from workers.review.cell_flags import read_cell_flags
from workers.review.result_index import Column, Layout, Rule
from workers.review.stored_inputs import read_run_tables
from workers.tasks.task_context import INPUTS, RESULTS, TaskContext

_CHUNK_CELLS = 2_000_000
_LEADING_NUMBER_PATTERN = r"^\s*([-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+))"


def build_result_index(task: TaskContext) -> None:
    """Write the files that `workers.review.result_index` lists."""
    summary = json.loads((RESULTS / "summary.json").read_bytes())
    options = Options(**{name: value for name, value in summary["options"].items() if name in Options.model_fields})
    table, periods = read_run_tables(task, options, summary)
    table = attach_history_columns(table, task.read_rules().fields, periods)
    source = INPUTS / "cells" if (INPUTS / "cells").exists() else None
    flags = read_cell_flags(source, table, [field["name"] for field in summary["fields"]])
    changed_table, decisions = apply_prior_changes(table, source, options.corrections)
    batch = _bind_batch(changed_table, task, options, summary)
    system = batch.system
    columns, reported = _describe_columns(table, system, options)

    def read_result(name: str) -> pl.DataFrame:
        return read_result_table(RESULTS / f"{name}.{options.format}").frame

    # This table has the ids as the result files format them, in the batch's order.
    probabilities = read_result("error_probabilities")
    record_numbers = probabilities.select(key=pl.first()).with_row_index("record", 1)
    probabilities = probabilities.select(pl.nth(range(1, probabilities.width)).cast(pl.Float32))
    changes = _replace_ids_with_record_numbers(read_result("changes"), record_numbers).select(
        "record", "field", "reason", "lower", "upper", value=pl.col("edited")
    )
    changes = changes.filter(pl.col("reason").ne_missing(review_decisions.REASON))
    weights = table.get_numbers(options.weight).to_floats() if options.weight else np.ones(len(table))
    review = read_result("review")
    records = _parse_review_table(review, record_numbers).with_columns(id=table.ids, weight=weights)
    reported, changes = _write_skipped_cells(
        table, summary, columns, reported, changes, records["status"] != "unresolved"
    )
    if not decisions.is_empty():
        records = _add_reported_failures(records, _bind_batch(table, task, options, summary))
    records.sort("rank")["score"].to_numpy().astype("<f8").tofile(result_index.SCORES_FILE)

    edits = pl.concat([frame.select("record", "field", "value") for frame in (changes, flags.drop_nulls("value"))])
    _write_keys(records, columns, reported, probabilities, edits.partition_by("field", as_dict=True))
    for name, frame in ("changes", changes), ("marks", flags.drop("id")):
        lists = frame.group_by("record").agg(pl.struct(pl.exclude("record")).alias(name))
        records = records.join(lists, on="record", how="left", maintain_order="left")
    array_columns = {"reported": reported, "probabilities": probabilities}
    if periods:
        array_columns["previous"] = _read_previous_values(table, system, periods[0])
    if batch.groups:
        records = records.with_columns(members=_list_members(batch.groups.grouping))
        Path(result_index.GROUP_SYSTEM_FILE).write_bytes(pickle.dumps(batch.groups.system))
    _write_records(records, array_columns)
    flags.write_parquet(result_index.CELL_FLAGS_FILE)
    Path(result_index.SYSTEM_FILE).write_bytes(pickle.dumps(system))
    rules = [Rule.model_validate(rule) for rule in summary["rules"]]
    layout = Layout(
        id=table.id_name,
        records=len(table),
        columns=columns,
        rules=rules,
        estimates_error=options.method == "bayes",
        group_column=batch.group_column,
        has_history=NONRESPONSE_COLUMN in review,
    )
    Path(result_index.LAYOUT_FILE).write_text(layout.model_dump_json(), "utf-8")


def _list_members(grouping: Grouping) -> pl.Series:
    """Return, for each record, the numbers of its group's records, or none if the group is too large to be edited."""
    members = pl.DataFrame({"group": grouping.labels[grouping.rows], "record": grouping.rows + 1})
    lists = members.group_by("group", maintain_order=True).agg(pl.col("record").filter(pl.len() <= MAX_GROUP_SIZE))
    return lists["record"].gather(grouping.labels)


def _bind_batch(table: Table, task: TaskContext, options: Options, summary: dict[str, Any]) -> Batch:
    """Bind the rules to `table` with the same field types as in the run."""
    ruleset = task.read_rules()
    if task.model:
        return Batch(table, ruleset, StoredLayout(table, ruleset, options, task.model.header.fields))
    categorical_names = [
        field["name"] for field in summary["fields"] if field["type"] == "categorical" and "levels" not in field
    ]
    read_options = options.model_copy(update={"categorical": [*options.categorical, *categorical_names]})
    return bind_rules(table, ruleset, read_options, [field["name"] for field in summary["fields"]])


def _write_skipped_cells(
    table: Table,
    summary: dict[str, Any],
    columns: list[Column],
    reported: pl.DataFrame,
    changes: pl.DataFrame,
    is_resolved: pl.Series,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return `reported` and `changes` with a text for not applicable, which decisions need. Set it in `columns`."""
    routed = {
        field["name"]: field["not_applicable_code"] or NOT_APPLICABLE
        for field in summary["fields"]
        if "not_applicable" in field
    }
    for column in (column for column in columns if column.name in routed):
        column.not_applicable = code = routed[column.name]
        is_field = pl.col("field") == column.name
        is_skipped = (reported[column.name].is_null() & is_resolved).scatter(
            changes.filter(is_field)["record"] - 1, False
        )
        rows = np.flatnonzero(is_skipped.to_numpy() | table.find_not_applicable(column.name))
        reported = reported.with_columns(reported[column.name].clone().scatter(rows, code))
        changes = changes.with_columns(value=pl.when(is_field).then(pl.col("value").fill_null(code)).otherwise("value"))
    return reported, changes


def _add_reported_failures(records: pl.DataFrame, reported_batch: Batch) -> pl.DataFrame:
    """Add the rules that the reported values fail. The run checked the decided values, which may pass them."""
    rule_names = join_flagged_names(reported_batch.check_hard_rules() == FAIL, reported_batch.system.rule_names)
    return records.with_columns(failed=pl.col("failed").list.set_union(_split_rule_names(pl.lit(rule_names))))


def _split_rule_names(names: pl.Expr) -> pl.Expr:
    return names.replace("", None).str.split("; ").fill_null([])


def _describe_columns(table: Table, system: ConstraintSystem, options: Options) -> tuple[list[Column], pl.DataFrame]:
    """Return the metadata and the cells of every column except the id, with numbers in plain notation."""
    fields, trusted = {field.name: field for field in system.fields}, set(map(table.require_column, options.trusted))
    missing = [entry.rpartition("=") for entry in options.missing]
    date_formats = {field.name: system.get_type(index).date_format for index, field in enumerate(system.fields)}
    columns, cells = [], []
    for name in (name for name in table.frame.columns if name != table.id_name):
        field = fields.get(name)
        date_format = date_formats.get(name)
        numeric = field.codes is None and not date_format if field else table.is_numeric(name)
        column = Column(name=name, numeric=numeric, field=field is not None, trusted=name in trusted)
        if field:
            column.decimals, column.codes = (
                field.decimals,
                None if field.codes is None else [code for code in field.codes if code != NOT_APPLICABLE],
            )
            column.date_format = date_format or None
            column.missing = [
                code.strip()
                for column_name, _, code in missing
                if not column_name or table.find_column(column_name) == name
            ]
        columns.append(column)
        if numeric:
            numbers = table.get_numbers(name).to_text().alias(name)
            cells.append(numbers if field else _restore_leading_zeros(numbers, table.frame[name].str.strip_chars()))
        else:
            cells.append(table.get_categories(name, column.codes or ()).alias(name) if field else table.frame[name])
    return columns, pl.DataFrame(cells)


def _restore_leading_zeros(numbers: pl.Series, written: pl.Series) -> pl.Series:
    """A column that is not edited may hold codes such as 01.10, whose zeros are significant."""
    is_same_number = numbers.str.strip_chars_start("0").eq_missing(written.str.strip_chars_start("0"))
    return written.zip_with(is_same_number, numbers)


def _replace_ids_with_record_numbers(frame: pl.DataFrame, record_numbers: pl.DataFrame) -> pl.DataFrame:
    """Replace the first column of a result table, the id, by the record number."""
    keyed = frame.drop(frame.columns[0]).with_columns(key=frame.to_series())
    return keyed.join(record_numbers, on="key", maintain_order="left").drop("key")


def _parse_review_table(review: pl.DataFrame, record_numbers: pl.DataFrame) -> pl.DataFrame:
    return (
        _replace_ids_with_record_numbers(review, record_numbers)
        .with_row_index("rank", 1)
        .select(
            "record",
            "rank",
            "reason",
            pl.col("score", "probability").cast(pl.Float64),
            status="edit_status",
            suspect="field",
            chains_disagree=pl.col("chains_disagree").eq_missing("true"),
            unit_nonresponse=pl.col(NONRESPONSE_COLUMN).eq_missing("true") if NONRESPONSE_COLUMN in review else False,
            failed=_split_rule_names(pl.col("failed_rules")),
            failed_soft=_split_rule_names(pl.col("failed_soft_rules")),
        )
        .sort("record")
    )


def _read_previous_values(table: Table, system: ConstraintSystem, previous: Period) -> pl.DataFrame:
    rows, columns = previous.find_rows(table), {}
    for index, (name, _, codes) in enumerate(system.fields):
        columns[name] = pl.repeat(None, len(table), dtype=pl.String, eager=True)
        if previous.table.find_column(name):
            columns[name] = previous.read_text(name, not (codes or system.get_type(index).date_format)).gather(rows)
    return pl.DataFrame(columns)


def _write_keys(
    records: pl.DataFrame,
    columns: list[Column],
    reported: pl.DataFrame,
    probabilities: pl.DataFrame,
    edits: dict[tuple[Any, ...], pl.DataFrame],
) -> None:
    """Write the sort and filter keys, and set `size` on each edited field in `columns`."""
    keys = [*records.select("record", "id", "rank", "score", "status", "probability", "failed", "failed_soft")]
    keys.append(records["unit_nonresponse"])
    field_probabilities = iter(probabilities)
    for column_index, (column, values) in enumerate(zip(columns, reported, strict=True)):
        if (edit := edits.get((column.name,))) is not None:
            values = values.clone().scatter(edit["record"] - 1, edit["value"])
        answers = values.replace(column.not_applicable, None) if column.not_applicable else values
        numbers = (answers if column.numeric else values.str.extract(_LEADING_NUMBER_PATTERN)).cast(pl.Float64)
        if column.date_format:
            numbers = pl.Series(parse_dates(answers, column.date_format), nan_to_null=True)
        keys += [values.alias(f"text {column_index}"), numbers.alias(f"number {column_index}")]
        if column.field:
            keys.append(next(field_probabilities).alias(f"probability {column_index}"))
            size = float((records["weight"] * (numbers.abs() if column.numeric else 1)).sum())
            column.size = size if np.isfinite(size) else 0
    pl.DataFrame(keys).write_parquet(result_index.KEYS_FILE, compression="lz4", statistics=False)


def _write_records(records: pl.DataFrame, array_columns: dict[str, pl.DataFrame]) -> None:
    """Write one JSON line for each record, and each line's byte offset. Each of `array_columns` becomes an array."""
    chunk_size = max(_CHUNK_CELLS // array_columns["reported"].width, 1)
    with (
        Path(result_index.RECORDS_FILE).open("wb") as records_file,
        Path(result_index.OFFSETS_FILE).open("wb") as offsets_file,
    ):
        for start in range(0, records.height, chunk_size):
            arrays = {
                name: frame.slice(start, chunk_size).select(pl.concat_arr(pl.all()))
                for name, frame in array_columns.items()
            }
            chunk = records.slice(start, chunk_size).with_columns(
                array_frame.to_series().alias(name) for name, array_frame in arrays.items()
            )
            chunk.write_ndjson(buffer := BytesIO())
            line_ends = np.flatnonzero(np.frombuffer(buffer.getbuffer(), np.uint8) == ord("\n")) + 1
            offsets_file.write((records_file.tell() + np.append(0, line_ends[:-1])).astype("<i8").tobytes())
            records_file.write(buffer.getbuffer())
