"""Banff status files: one row for each cell that a step of a Banff process has flagged or imputed."""

from typing import Literal, NamedTuple

import polars as pl

from editrules.errors import InputError
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells
from editrules.tables.table import Cells, Table

_MODEL_IMPUTED_STATUS = "IBM"  # "imputed, Bayesian model"; Banff treats any status that starts with I as imputed


class StatusFlags(NamedTuple):
    """Each field maps a FIELDID, spelled as in the data if it is there, to the indices of its flagged records."""

    to_impute: dict[str, list[int]]  # FTI
    to_exclude: dict[str, list[int]]  # FTE: not used to fit the model


def read_status_flags(source: object, table: Table) -> StatusFlags:
    """Read a status file. A row that marks a cell as imputed clears the flags of earlier rows.

    Parameters
    ----------
    source : data frame, path or list of dicts
        With the id column of `table`, FIELDID and STATUS.
    table : Table
        The data that the flags refer to.
    """
    cells = read_cells(source, TableOptions(encoding=table.options.encoding))
    ids, fields, statuses = (_require_column(cells, name) for name in (table.id_name, "FIELDID", "STATUS"))
    columns = {name: table.find_column(name) or name for name in fields.unique()}
    flags = pl.DataFrame(
        {
            "record": table.find_rows(ids),
            "field": fields.replace_strict(columns, default=None, return_dtype=pl.String),
            "status": statuses.str.to_uppercase(),
        }
    )
    _reject_rows(cells, flags["record"].is_null(), ids.name, "an id that is not in the data")
    _reject_rows(cells, fields == "", fields.name, "an empty field name")
    is_known = flags["status"].str.contains("^(?:FTI|FTE|I.*)$")
    _reject_rows(cells, ~is_known, statuses.name, "a status that is not FTI or FTE, and does not start with I")
    is_cleared = pl.col("status").str.starts_with("I").cum_sum(reverse=True).over("record", "field") > 0
    flags = flags.filter(~is_cleared).unique().sort("field", "record")
    to_impute = flags.filter(status="FTI")
    to_exclude = flags.join(to_impute, on=["record", "field"], how="anti")
    return StatusFlags(_group_by_field(to_impute), _group_by_field(to_exclude))


def _require_column(cells: Cells, name: str) -> pl.Series:
    if (column := cells.get_column(name)) is None:
        raise InputError(f"The status file has no column '{name}'.")
    return column


def _reject_rows(cells: Cells, is_invalid: pl.Series, column: str, reason: str) -> None:
    if is_invalid.any():
        raise InputError(f"The status file has {reason}, at {cells.format_location(is_invalid.arg_true()[0], column)}.")


def _group_by_field(flags: pl.DataFrame) -> dict[str, list[int]]:
    return dict(flags.group_by("field").agg(pl.col("record").sort()).sort("field").iter_rows())


def build_status_table(
    changes: pl.DataFrame,
    id_name: str,
    step: Literal["locate", "impute"] = "impute",
    deduced: pl.Expr | None = None,
    by_clerk: pl.Expr | bool = False,
) -> pl.DataFrame:
    """Return a status table, to be written with VALUE as a numeric column.

    Parameters
    ----------
    changes : DataFrame
        With the columns `id_name`, field, reported and edited.
    id_name : str
    step : {"locate", "impute"}
        The Banff step that the run replaces. With "locate" every changed cell is FTI, with its reported value. With
        "impute" it has an imputed status, with its edited value.
    deduced : Expr, optional
        Selects the changes with status IDE. By default, those whose reason says that they were deduced.
    by_clerk : Expr or bool
        Selects the changes with status IRV.
    """
    if step == "locate":
        status, value = pl.lit("FTI"), pl.col("reported")
    else:
        deduced = pl.col("reason").str.contains("deduced from rule", literal=True) if deduced is None else deduced
        status = (
            pl.when(deduced)
            .then(pl.lit("IDE"))
            .when(by_clerk)
            .then(pl.lit("IRV"))
            .otherwise(pl.lit(_MODEL_IMPUTED_STATUS))
        )
        value = pl.col("edited")
    return changes.select(id_name, FIELDID=pl.col("field"), STATUS=status, VALUE=value)
