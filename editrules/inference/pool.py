"""Pooling of estimates that the user computed from each imputation."""

import re
from typing import Any

import numpy as np
import polars as pl

from editrules.array_types import FloatArray, IntArray
from editrules.errors import InputError
from editrules.inference.columns import MAX_MAGNITUDE
from editrules.inference.estimates_result import Estimates, get_key_column_name
from editrules.inference.options import PoolOptions
from editrules.inference.rubin_rules import pool_estimates
from editrules.options import validate_options
from editrules.tables.options import TableOptions
from editrules.tables.read import read_cells
from editrules.tables.table import Cells, Table

# Columns that R's broom and mice add to a table of coefficients. They do not identify a quantity.
_IGNORED_COLUMNS = {"statistic", "p.value", "conf.low", "conf.high", "nobs"}
_ROW_NAMES_HEADER = re.compile(r"column_1|X|V1|\.\.\.1|Unnamed: 0|rownames?|row\.names")
# If a table has several aliases of one column, the last is used.
_COLUMN_ALIASES = {
    "imputation": ("imputation", ".imp"),
    "estimate": ("estimate",),
    "variance": ("variance",),
    "std_error": ("std_error", "std.error", "se", "robust.se"),
    "df": ("df", "df.error", "df.residual", "dfcom"),
}


def pool(estimates: object, **options: Any) -> Estimates:
    """Combine estimates with Rubin's rules.

    Parameters
    ----------
    estimates : data frame, path or list of dicts
        One row for each imputation of each quantity, with the columns `estimate`, `variance` or `std_error`, and
        optionally `imputation` and `df`. Other columns identify the quantity, except row names and numbers
        that differ between imputations.
    **options
        The fields of `PoolOptions`.

    Returns
    -------
    Estimates
        One row for each quantity.
    """
    settings = validate_options(PoolOptions, options)
    table = _read_estimates(estimates)
    columns = {role: name for role, names in _COLUMN_ALIASES.items() for name in map(table.find_column, names) if name}
    if "estimate" not in columns or ("variance" in columns) == ("std_error" in columns):
        raise InputError("The estimates need a column 'estimate', and either 'variance' or 'std_error'.")
    aliases = {table.find_column(name) for names in _COLUMN_ALIASES.values() for name in names}
    other_columns = [name for name in table.frame.columns[1:] if name not in aliases]
    key_columns = [name for name in other_columns if _is_key_column(table, name, "imputation" in columns)]
    warnings = []
    if unknown := [f"'{name}'" for name in other_columns if name not in key_columns and name not in _IGNORED_COLUMNS]:
        warnings.append(f"These columns differ between imputations, and were ignored: {', '.join(unknown)}.")
    if table.find_column("robust.se"):
        warnings.append("The standard errors are those in the column 'robust.se'.")
    keys = pl.DataFrame({get_key_column_name(name, ()): table.frame[name] for name in key_columns})
    rows = _group_rows(table, keys, columns.get("imputation"))
    if "variance" in columns:
        variances = _read_numbers(table, columns["variance"], minimum=0)
    else:
        variances = _read_numbers(table, columns["std_error"], minimum=0) ** 2
    df = np.full(len(table), settings.df or np.inf)
    if "df" in columns and settings.df is None:
        df = _read_numbers(table, columns["df"], minimum=0, default=np.inf)
    values = _read_numbers(table, columns["estimate"])
    pooled = pool_estimates(values[rows], variances[rows], df[rows].min(0), settings.level)
    frame = pl.DataFrame(pooled._asdict(), nan_to_null=True)
    return Estimates(
        keys[rows[0]].hstack(frame) if key_columns else frame, warnings, len(rows), settings.level, estimates
    )


def _is_key_column(table: Table, name: str, has_imputation_column: bool) -> bool:
    """Return False for row names and further statistics. A key has each of its values once for every imputation."""
    cells = table.frame[name].drop_nulls()
    if _ROW_NAMES_HEADER.fullmatch(name) and cells.is_unique().all():
        return False
    if cells.cast(pl.Float64, strict=False).is_infinite().any() and name in _IGNORED_COLUMNS:
        return False
    if not table.is_numeric(name):
        return True
    numbers = table.get_numbers(name)
    if name in _IGNORED_COLUMNS or np.array_equal(numbers.to_floats(), np.arange(1, len(table) + 1)):
        return False
    # An integer that occurs once may be a year with too few estimates, which must not be pooled with other years.
    return not (numbers.to_text().drop_nulls().is_unique().any() and (numbers.decimals > 0 or has_imputation_column))


def _read_estimates(source: object) -> Table:
    """Return the table with a first column of row indices as its id, because a column named 'id' may repeat."""
    cells = read_cells(source, TableOptions())
    if cells.frame.is_empty():
        raise InputError("There are no estimates to pool.")
    index_name = "#" * (1 + max(map(len, cells.frame.columns)))
    frame = cells.frame.with_row_index(index_name).cast(pl.String)
    df_columns = [name for name in frame.columns if name in _COLUMN_ALIASES["df"]]
    frame = frame.with_columns(pl.col(df_columns).replace(["inf", "Inf"], None))
    stored_numbers = {name: mask & frame[name].is_not_null() for name, mask in cells.stored_numbers.items()}
    cells = Cells(frame, stored_numbers, cells.row_numbers, cells.default_decimal_mark)
    return Table(cells, TableOptions(id=index_name))


def _read_numbers(
    table: Table, column: str, minimum: float = -MAX_MAGNITUDE, default: float | None = None
) -> FloatArray:
    """Missing values become `default`, and are an error if that is None."""
    values = table.get_numbers(column).to_floats()
    is_missing = np.isnan(values)
    is_invalid = (values < minimum) | (values > MAX_MAGNITUDE) | (is_missing & (default is None))
    if is_invalid.any():
        location = table.format_location(int(is_invalid.argmax()), column)
        raise InputError(f"The cell at {location} must be a number from {minimum:g} to {MAX_MAGNITUDE:g}.")
    return values if default is None else np.where(is_missing, default, values)


def _group_rows(table: Table, keys: pl.DataFrame, imputation_column: str | None) -> IntArray:
    """Return row indices of shape (imputation_count, quantity_count)."""
    groups = [list(range(len(table)))]
    if keys.width:
        grouped = keys.with_row_index("records").group_by(keys.columns, maintain_order=True).agg("records")
        groups = grouped["records"].to_list()
    estimate_column = table.require_column("estimate")
    for rows in groups:
        location = table.format_location(rows[0], estimate_column)
        if len(rows) < 2 or len(rows) != len(groups[0]):
            raise InputError(
                f"The quantity at {location} has {len(rows)} estimate(s). Each needs the same "
                "number, two or more. Remove any column that does not name the quantity."
            )
        if imputation_column and table.frame[imputation_column].gather(rows).n_unique() < len(rows):
            raise InputError(f"The quantity at {location} has the same imputation twice.")
    return np.array(groups).T
