"""Manual corrections from review: the rows of a table of marks whose mark is `decided`."""

from dataclasses import replace

import polars as pl

from editrules.errors import InputError
from editrules.tables import notation
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells
from editrules.tables.table import Table

MARK = "decided"
REASON = "decided in review"
SCHEMA = {"record": pl.Int64, "field": pl.String, "reported": pl.String, "value": pl.String, "reason": pl.String}


def read_decisions(source: object, table: Table) -> pl.DataFrame:
    """Return a row for each decided cell: the `record` index, `field`, `reported` text, new `value` and `reason`."""
    no_decisions = pl.DataFrame(schema=SCHEMA)
    if source is None:
        return no_decisions
    cells = read_cells(source, TableOptions(encoding=table.options.encoding))
    ids, fields, marks, values = (cells.get_column(name) for name in (table.id_name, "field", "mark", "value"))
    if (
        ids is None
        or fields is None
        or marks is None
        or (rows := (marks.str.to_lowercase() == MARK).arg_true()).is_empty()
    ):
        return no_decisions
    if values is None:
        raise InputError(f"The table of cells needs a column 'value' for the mark '{MARK}'.")

    def reject_rows(is_invalid: pl.Series, column: str, cause: str) -> None:
        if is_invalid.any():
            raise InputError(
                f"The table of cells has {cause}, at {cells.format_location(rows.filter(is_invalid)[0], column)}."
            )

    records = table.find_rows(ids[rows])
    reject_rows(records.is_null(), ids.name, "an id that is not in the data")
    reject_rows(fields[rows] == "", fields.name, "a decision with no field")
    reject_rows(values[rows] == "", values.name, "a decision with no value")
    columns = fields[rows].replace_strict({name: table.require_column(name) for name in fields[rows].unique()})
    decisions = pl.DataFrame({"record": records.cast(pl.Int64), "field": columns, "value": values[rows]})
    reject_rows(
        ~decisions.select(pl.struct("record", "field").is_first_distinct()).to_series(),
        fields.name,
        "a cell decided twice",
    )
    parts = (
        part.with_columns(reported=_get_reported_text(table, part["field"][0], part["value"]).gather(part["record"]))
        for part in decisions.partition_by("field")
    )
    return pl.concat(parts).with_columns(reason=pl.lit(REASON)).select(*SCHEMA).sort("record", maintain_order=True)


def _get_reported_text(table: Table, column: str, values: pl.Series) -> pl.Series:
    if notation.is_canonical(values).all() and table.is_numeric(column):
        return table.get_numbers(column).to_text()
    return table.get_categories(column, known_categories=values.to_list())


def apply_decisions(table: Table, decisions: pl.DataFrame) -> Table:
    """Return `table` with the decided values. Their numbers use a decimal point, whatever the table's mark is."""
    if decisions.is_empty():
        return table
    cells = table.cells
    frame, stored_numbers = cells.frame, dict(cells.stored_numbers)
    for part in decisions.partition_by("field"):
        name, records, values = part["field"][0], part["record"], part["value"]
        frame = frame.with_columns(frame[name].clone().scatter(records, values))
        mask = stored_numbers[name].clone() if name in stored_numbers else pl.repeat(False, len(table), eager=True)
        stored_numbers[name] = mask.scatter(records, notation.is_canonical(values).fill_null(False))
    typed_columns = {name: column for name, column in cells.typed_columns.items() if name not in decisions["field"]}
    return Table(replace(cells, frame=frame, stored_numbers=stored_numbers, typed_columns=typed_columns), table.options)


def select_changed_decisions(decisions: pl.DataFrame) -> pl.DataFrame:
    """Return the decisions whose value differs from the reported one."""
    return decisions.filter(pl.col("reported").ne_missing(pl.col("value")))
