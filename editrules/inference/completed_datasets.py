"""The reported, edited and multiply imputed data sets of a result, read from a Result or its directory."""

import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.inference.columns import check_magnitude, format_number_labels
from editrules.tables import limits
from editrules.tables.formula_escape import unescape_formula, unescape_formulas
from editrules.tables.missing import NOT_APPLICABLE, mask_cells, match_codes
from editrules.tables.notation import is_number, normalize_signs
from editrules.tables.options import TableOptions
from editrules.tables.periods import read_period
from editrules.tables.read import read_cells
from editrules.tables.table import Cells, Table

type _TableLoader = Callable[[str, Collection[str]], Cells]  # (table name, columns to read as floats)


def _build_not_numeric_error(column: str) -> InputError:
    return InputError(f"Column '{column}' holds categories, not numbers.")


@dataclass(frozen=True)
class DataSet:
    """One version of the edited fields, with the other columns, which all versions share. Implements `Columns`."""

    shared: Table  # the edited fields are all null here
    fields: pl.DataFrame
    numeric_fields: frozenset[str]
    levels: Mapping[str, list[str]] = field(default_factory=dict)  # of each ordinal field with codes, lowest first

    def require_column(self, name: str) -> str:
        return self.shared.require_column(name)

    def format_location(self, record_index: int, column: str) -> str:
        return f"record {record_index + 1}, column '{column}'"

    def is_numeric(self, column: str) -> bool:
        column = self.require_column(column)
        return column in self.numeric_fields if column in self.fields else self.shared.is_numeric(column)

    def is_ordinal(self, column: str) -> bool:
        return self.require_column(column) in self.levels

    def get_numbers(self, column: str) -> FloatArray:
        column = self.require_column(column)
        if column not in self.fields:
            shared = self.shared
            if not shared.is_numeric(column) and not is_number(normalize_signs(shared.get_categories(column))).any():
                raise _build_not_numeric_error(column)
            return check_magnitude(shared.get_numbers(column).to_floats(), self, column)
        cells = self.fields[column]
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count() > cells.null_count() and column in self.levels:  # labels count as 1, 2, ...
            values = cells.cast(pl.Enum(self.levels[column]), strict=False).to_physical().cast(pl.Float64) + 1
        elif values.null_count() > cells.null_count():
            raise _build_not_numeric_error(column)
        return check_magnitude(values.to_numpy(), self, column)

    def get_labels(self, column: str) -> pl.Series:
        column = self.require_column(column)
        if column in self.numeric_fields:
            return format_number_labels(self.get_numbers(column))
        if column in self.fields:
            return self.fields[column]
        return self.shared.get_categories(column, known_categories=["NA"])  # NA may be a region code


@dataclass(frozen=True)
class CompletedDataSets:
    summary: dict[str, Any]
    raw: DataSet
    edited: DataSet
    imputations: list[DataSet]
    is_unresolved: BoolArray
    error_probabilities: pl.DataFrame  # in the order of the records


def is_result(source: object) -> bool:
    """Return True if `source` is a Result or a directory, and False if it is a table."""
    return Path(source).is_dir() if isinstance(source, str | PathLike) else hasattr(type(source), "imputations")


def read_complete_table(source: object, options: TableOptions) -> CompletedDataSets:
    """Return a plain table as data sets with no edited field, one imputation and an empty summary."""
    table = read_period(source, options).table
    data = DataSet(table, pl.DataFrame(), frozenset())
    return CompletedDataSets({}, data, data, [data], np.zeros(len(table), bool), pl.DataFrame())


def read_completed_data_sets(result: object, decimal: str | None = None) -> CompletedDataSets:
    """Read the data sets of an editing run.

    Parameters
    ----------
    result : Result or path
        The result of `edit`, or the directory that it was written to.
    decimal : {"point", "comma"}, optional
        The decimal mark of the columns that were not edited. By default, that of the run.
    """
    if isinstance(result, str | PathLike):
        directory = Path(result)
        summary = _read_summary(directory)

        def load_table(name: str, float_columns: Collection[str]) -> Cells:
            return read_result_table(directory / f"{name}.{summary['options']['format']}", float_columns)

    elif hasattr(type(result), "imputations") and hasattr(result, "summary"):
        summary = result.summary

        def load_table(name: str, float_columns: Collection[str]) -> Cells:
            return _read_frame(getattr(result, name), float_columns)

    else:
        raise InputError(f"'result' must be the Result of an edit or its directory, not {type(result).__name__}.")
    try:
        return _assemble_data_sets(summary, load_table, decimal)
    except KeyError, TypeError, pl.exceptions.PolarsError:  # Their messages may quote a cell.
        raise InputError("The result's files do not belong together, or were changed after the run.") from None


def _assemble_data_sets(summary: dict[str, Any], load_table: _TableLoader, decimal: str | None) -> CompletedDataSets:
    run_options, id_name = summary["options"], summary["id"]
    if run_options["imputations"] < 2:
        raise InputError("The result has one imputation, and its variance needs two. Run again with more.")
    field_names = [entry["name"] for entry in summary["fields"]]
    numeric_fields = frozenset(entry["name"] for entry in summary["fields"] if entry["type"] == "numeric")
    levels = {entry["name"]: entry["levels"] for entry in summary["fields"] if "levels" in entry}
    skip_codes = {entry["name"]: code for entry in summary["fields"] if (code := entry.get("not_applicable_code"))}
    edited = load_table("edited", numeric_fields - skip_codes.keys())
    stacked = load_table("imputations", numeric_fields - skip_codes.keys()).frame
    changes = load_table("changes", ()).frame

    # The fields are in canonical notation, so they must not count as evidence for the other columns' decimal mark.
    null_column = pl.Series(dtype=pl.String).extend_constant(None, len(edited.frame))
    decimal_marks = summary.get("decimal_marks")  # results of version 0.1.0 may have none
    shared_cells = Cells(
        edited.frame.with_columns(null_column.alias(name) for name in field_names),
        {name: mask for name, mask in edited.stored_numbers.items() if name not in field_names},
        default_decimal_mark="." if decimal_marks is None else None,
        decimal_marks=decimal_marks or {},
    )
    table_options = TableOptions(
        id=id_name,
        missing=run_options["missing"],
        not_applicable=run_options.get("not_applicable", []),
        decimal=decimal or run_options["decimal"],
    )
    shared = Table(shared_cells, table_options)
    ids = edited.frame[id_name]

    def align_rows(frame: pl.DataFrame) -> pl.DataFrame:
        return (frame if frame[id_name].equals(ids) else frame[_find_indices(ids, frame[id_name])]).select(field_names)

    def build_data_set(frame: pl.DataFrame) -> DataSet:
        frame = align_rows(frame)
        answers = (
            mask_cells(frame[name], match_codes(frame[name], [code, NOT_APPLICABLE]))
            for name, code in skip_codes.items()
        )
        return DataSet(shared, frame.with_columns(answers), numeric_fields, levels)

    imputation_numbers = stacked["imputation"].cast(pl.Int64)
    ordered = stacked if imputation_numbers.is_sorted() else stacked[imputation_numbers.arg_sort()]
    imputations = list(ordered.iter_slices(len(ids)))
    if len(imputations) != run_options["imputations"] or (imputation_numbers.unique_counts() != len(ids)).any():
        raise KeyError
    return CompletedDataSets(
        summary=summary,
        raw=build_data_set(_restore_reported_values(edited.frame, changes, ids)),
        edited=build_data_set(edited.frame),
        imputations=[build_data_set(frame) for frame in imputations],
        is_unresolved=(edited.frame["edit_status"] == "unresolved").to_numpy(),
        error_probabilities=align_rows(load_table("error_probabilities", numeric_fields).frame),
    )


def _find_indices(ids: pl.Series, reference_ids: pl.Series) -> pl.Series:
    return ids.replace_strict(reference_ids, np.arange(len(reference_ids)), return_dtype=pl.Int64)


def _restore_reported_values(edited: pl.DataFrame, changes: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    changes = changes.select("field", "reported", record=_find_indices(changes[ids.name], ids))
    return edited.with_columns(
        edited[name].clone().scatter(group["record"], group["reported"].cast(edited[name].dtype, strict=False))
        for (name,), group in changes.partition_by("field", as_dict=True).items()
    )


def _read_summary(directory: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((directory / "summary.json").read_bytes()))
    except OSError, ValueError, TypeError:
        raise InputError("The directory has no readable summary.json. Pass the output directory of a run.") from None


def read_result_table(path: Path, float_columns: Collection[str] = ()) -> Cells:
    """Read one table that a run wrote.

    Parameters
    ----------
    path : Path
        A CSV, Parquet or xlsx file.
    float_columns : collection of str
        Columns to read as Float64, which is smaller and faster than text. All others are read as text.
    """
    if not path.is_file():
        raise InputError(f"The result has no file {path.name}.")
    float_types = dict.fromkeys(float_columns, pl.Float64)
    if path.suffix == ".xlsx":
        cells = read_cells(path, TableOptions(header_row=1))
        return replace(cells, frame=cells.frame.cast(float_types))  # type: ignore[arg-type]
    limits.check_byte_count(path.stat().st_size, path.name, limits.MAX_BYTES)
    if path.suffix == ".parquet":
        scan = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        limits.check_shape(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
        return _read_frame(scan.cast(float_types).collect(engine="streaming"), float_columns)  # type: ignore[arg-type]
    header = pl.scan_csv(path, infer_schema=False, glob=False).collect_schema().names()
    schema = {name: float_types.get(unescape_formula(name), pl.String) for name in header}
    columns = {
        unescape_formula(column.name): unescape_formulas(column) if column.dtype == pl.String else column
        for column in pl.read_csv(path, schema=schema, glob=False)
    }
    return Cells(pl.DataFrame(columns))


def _read_frame(frame: Any, float_columns: Collection[str]) -> Cells:
    """Read a polars or pandas frame."""
    cells = read_cells(frame[[name for name in frame.columns if name not in float_columns]], TableOptions())
    if isinstance(frame, pl.DataFrame):
        floats = [frame[name].cast(pl.Float64) for name in float_columns]
    else:
        floats = [pl.Series(name, frame[name].to_numpy(float), nan_to_null=True) for name in float_columns]
    return replace(cells, frame=cells.frame.hstack(floats))
