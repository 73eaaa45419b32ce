"""Conversion between in-memory frames or records and text cells. pandas is used only if the caller has imported it."""

import json
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np
import polars as pl

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.table import Cells

if TYPE_CHECKING:
    import pandas as pd

FLOAT_DIGITS = 15  # significant decimal digits that any float64 preserves
_NUMBER_TYPES = (int, float, Decimal, np.integer, np.floating)


class _TextColumn(NamedTuple):
    text: pl.Series
    is_stored_number: pl.Series
    typed: pl.Series | None = None


def is_pandas_frame(source: object) -> TypeGuard[pd.DataFrame]:
    return "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame)


def validate_column_names(names: Iterable[object]) -> list[str]:
    """Return `names` as distinct strings. An unnamed column becomes ``column_N``, counting from 1."""
    numbers: dict[str, int] = {}
    for number, raw_name in enumerate(names, 1):
        name = str(raw_name) if raw_name is not None and str(raw_name).strip() else f"column_{number}"
        if name == "*" or (name.startswith("^") and name.endswith("$")):  # polars treats these as patterns
            raise InputError(f"Rename column {number}: a name cannot be '*', or start with '^' and end with '$'.")
        if numbers.setdefault(name, number) != number:
            raise InputError(f"Columns {numbers[name]} and {number} have the same name. Is the header row there?")
    return list(numbers)


def read_polars_frame(frame: pl.DataFrame) -> Cells:
    limits.check_shape(*frame.shape)
    return _assemble_cells(frame.columns, [_convert_series(column) for column in frame])


def read_pandas_frame(frame: pd.DataFrame) -> Cells:
    limits.check_shape(*frame.shape)
    columns = []
    for _, column in frame.items():
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iufb":
            columns.append(_convert_series(pl.Series(column.to_numpy())))
        else:
            values = column.astype(object).where(column.notna(), None).tolist()
            columns.append(_convert_objects(values)._replace(typed=infer_typed_column(values)))
    return _assemble_cells(frame.columns, columns)


def read_records(records: Sequence[object]) -> Cells:
    """Read `records`, each a mapping of column name to value. An absent key is a missing value."""
    mappings = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InputError(f"Record {number} is not an object of column names and values.")
        mappings.append(record)
    names = list(dict.fromkeys(name for record in mappings for name in record))
    limits.check_shape(len(mappings), len(names))
    limits.check_density([len(record) for record in mappings], len(names))
    return read_columns(names, ([record.get(name) for record in mappings] for name in names))


def read_columns(names: Sequence[object], columns: Iterable[Sequence[object]]) -> Cells:
    """Read `columns` of Python objects, one for each of `names`."""
    return _assemble_cells(names, [_convert_objects(column) for column in columns])


def _assemble_cells(names: Iterable[object], columns: Sequence[_TextColumn]) -> Cells:
    by_name = dict(zip(validate_column_names(names), columns, strict=True))
    return Cells(
        pl.DataFrame({name: column.text for name, column in by_name.items()}),
        {name: column.is_stored_number for name, column in by_name.items() if column.is_stored_number.any()},
        typed_columns={name: column.typed.alias(name) for name, column in by_name.items() if column.typed is not None},
    )


def _convert_series(column: pl.Series) -> _TextColumn:
    if column.dtype.is_float():
        text = _format_floats(column)
    elif column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum, pl.Date):
        text = column.cast(pl.String)
    elif column.dtype == pl.Datetime:
        text = _format_datetimes(column)
    else:
        return _convert_objects(column.to_list())._replace(typed=None if column.dtype == pl.Object else column)
    is_stored_number = text.is_not_null() & column.dtype.is_numeric()
    return _TextColumn(text, is_stored_number, None if column.dtype == pl.String else column)


def _format_datetimes(column: pl.Series) -> pl.Series:
    """Format as ISO dates if all times are midnight. Python's datetime would fail after the year 9999."""
    if getattr(column.dtype, "time_zone", None):
        return column.dt.to_string("%F %T%.f%:z")
    return column.dt.to_string("%F" if (column.dt.time() == time()).all() else "%F %T%.f")


def infer_typed_column(values: Sequence[object]) -> pl.Series | None:
    """Return `values` as a typed series if all are booleans, dates, times or durations, and otherwise None."""
    types = {type(value) for value in values if value is not None}
    if len(types) != 1 or not issubclass(types.pop(), bool | date | time | timedelta):
        return None
    return pl.Series(values, strict=False)


def _convert_objects(values: Sequence[object]) -> _TextColumn:
    floats = pl.Series([value if isinstance(value, float) else None for value in values], dtype=pl.Float64)
    others = [None if isinstance(value, float) else _format_object(value) for value in values]
    text = pl.Series(others, dtype=pl.String).fill_null(_format_floats(floats))
    is_number = [isinstance(value, _NUMBER_TYPES) and not isinstance(value, bool) for value in values]
    return _TextColumn(text, pl.Series(is_number, dtype=pl.Boolean) & text.is_not_null())


def _format_floats(column: pl.Series) -> pl.Series:
    """Round non-integers to `FLOAT_DIGITS` significant digits, so that 0.1 + 0.2 is 0.3."""
    if column.dtype != pl.Float64:
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    value = pl.first().fill_nan(None)
    has_fraction = value != value.floor()
    # polars rounds tiny values with an inexact power of ten, and miscounts the digits of values next to a power of ten.
    log_magnitude = value.abs().log10()
    text, needs_python = column.to_frame().select(
        text=pl.when(has_fraction).then(value.round_sig_figs(FLOAT_DIGITS)).otherwise(value).cast(pl.String),
        needs_python=has_fraction & ((log_magnitude < -7) | ((log_magnitude - log_magnitude.round()).abs() < 1e-13)),
    )
    exact_text = pl.Series([f"{cell:.{FLOAT_DIGITS}g}" for cell in column.filter(needs_python)], dtype=pl.String)
    return text.str.strip_suffix(".0").scatter(needs_python.arg_true(), exact_text)


def _format_object(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, datetime) and value.time() == time() and value.tzinfo is None:
        return value.date().isoformat()
    if isinstance(value, timedelta):
        hours, remainder = divmod(abs(value), timedelta(hours=1))
        return f"{'-' * (value < timedelta())}{hours:02}{str(remainder)[1:]}"
    if isinstance(value, dict | list):
        value = json.dumps(value, default=str, ensure_ascii=False, skipkeys=True)
    return convert_to_text(value)


def convert_to_text(value: object) -> str:
    """Return `str(value)` with lone surrogates replaced. JSON can carry them, and UTF-8 cannot."""
    return str(value).encode(errors="replace").decode()


def cast_numeric_columns(frame: pl.DataFrame, numeric_columns: Collection[str]) -> pl.DataFrame:
    """Cast `numeric_columns` from canonical text to Int64 where all values fit, and otherwise to Float64."""
    return frame.with_columns(
        _cast_to_numbers(column) for column in frame if column.name in numeric_columns and column.dtype == pl.String
    )


def _cast_to_numbers(canonical: pl.Series) -> pl.Series:
    integers = canonical.cast(pl.Int64, strict=False)
    return integers if integers.null_count() == canonical.null_count() else canonical.cast(pl.Float64)


def _restore_categorical_type(labels: pl.Series, source_column: Any) -> pl.Series:
    """Cast to the source's boolean or polars categorical type, if that type can hold all the labels."""
    categories = set(labels.drop_nulls().unique())
    dtype = source_column.dtype
    if str(dtype).lower() in ("bool", "boolean") and categories <= {"true", "false"}:
        return labels == "true"
    if isinstance(dtype, pl.Categorical) or (isinstance(dtype, pl.Enum) and categories <= set(dtype.categories)):
        return labels.cast(dtype)
    return labels


def convert_to_input_type(
    source: Any,
    frame: pl.DataFrame,
    *,
    numeric_columns: Collection[str] = (),
    unchanged_columns: Collection[str] = (),
    categorical_columns: Collection[str] = (),
) -> Any:
    """Return `frame` as a pandas frame if `source` is one, and otherwise as a polars frame.

    Parameters
    ----------
    source : object
        The data that the user passed.
    frame : DataFrame
        A result table.
    numeric_columns : collection of str
        Columns of canonical text to cast to numbers.
    unchanged_columns : collection of str
        Columns to copy from `source` with their types, together with a pandas index. Pass them only if `frame` has the
        rows of `source`, in order.
    categorical_columns : collection of str
        Columns to cast back to the boolean or categorical type that they have in `source`.
    """
    source_columns = getattr(source, "columns", ())
    categorical = [name for name in categorical_columns if name in source_columns and name not in numeric_columns]
    frame = cast_numeric_columns(frame, numeric_columns).with_columns(
        _restore_categorical_type(frame[name], source[name]) for name in categorical
    )
    if isinstance(source, pl.DataFrame):
        return frame.with_columns(source[name] for name in unchanged_columns if name in source and name in frame)
    if not is_pandas_frame(source):
        return frame
    import pandas as pd

    result = pd.DataFrame({column.name: column.to_numpy(writable=True) for column in frame})
    for name in categorical:
        dtype = source[name].dtype
        if isinstance(dtype, pd.CategoricalDtype) and set(result[name].dropna()) <= set(dtype.categories):
            result[name] = result[name].astype(dtype)
    if unchanged_columns:
        result.index = source.index
        for index, name in enumerate(validate_column_names(source.columns)):
            if name in unchanged_columns and name in frame:
                result[name] = source.iloc[:, index].array
    return result
