"""The cell flags of a job (its `cells` input), and those of its rerun."""

from pathlib import Path

import polars as pl

from editrules.inputs import review_decisions
from editrules.tables.banff_status import read_status_flags
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells
from editrules.tables.table import Table
from workers.review import result_index
from workers.review.decisions import RevisionHistory

_SCHEMA = pl.Schema({"record": pl.UInt32, "field": pl.String, "mark": pl.String, "value": pl.String})


def read_cell_flags(source: Path | None, table: Table, field_names: list[str]) -> pl.DataFrame:
    """Return one row for each flag in `source`. The run has already validated the flags against `table`."""
    rows: list[tuple[int, str | None, str, str | None]] = []
    cells = source and read_cells(source, TableOptions(encoding=table.options.encoding))
    if cells and cells.get_column("FIELDID") is not None:
        status = read_status_flags(source, table)
        for name in field_names:
            rows += [(record + 1, name, "wrong", None) for record in status.to_impute.get(name, ())]
            rows += [(record + 1, None, "excluded", None) for record in status.to_exclude.get(name, ())]
    elif cells and cells.frame.height:
        empty_column = pl.repeat("", cells.frame.height, eager=True)
        flag_columns = (cells.get_column(name) for name in (table.id_name, "field", "mark", "value"))
        ids, fields, kinds, values = (empty_column if column is None else column for column in flag_columns)
        records = ids.replace_strict(table.ids.str.strip_chars(), range(1, len(table) + 1))
        columns = {name: table.find_column(name) if name else None for name in fields.unique()}
        for record, name, kind, value in zip(records, fields, kinds.str.to_lowercase(), values, strict=True):
            rows.append((record, columns[name], kind, value if kind == review_decisions.MARK else None))
    flags = pl.DataFrame(rows, _SCHEMA, orient="row")
    return flags.with_columns(id=table.ids.gather(flags["record"] - 1))


def write_rerun_cell_flags(history: RevisionHistory, id_name: str, target: Path) -> None:
    """Write the job's flags to `target`, with the latest decision replacing any earlier one for each reviewed cell."""
    reviewed_cells = {(revision.record, field) for revision in history.revisions for field in revision.fields}
    rows = [
        (flag["id"], flag["field"], flag["mark"], flag["value"])
        for flag in pl.read_parquet(result_index.CELL_FLAGS_FILE).iter_rows(named=True)
        if flag["mark"] != review_decisions.MARK or (flag["record"], flag["field"]) not in reviewed_cells
    ]
    for revision in {revision.record: revision for revision in history.revisions}.values():
        rows += [
            (revision.id, field, review_decisions.MARK, decision.value) for field, decision in revision.decided.items()
        ]
    schema = dict.fromkeys((id_name, "field", "mark", "value"), pl.String)
    pl.DataFrame(rows, schema, orient="row").write_parquet(target)
