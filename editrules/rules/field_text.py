"""Conversion between the text of a field's cells and its grid values, for every field type."""

import numpy as np
import polars as pl

from editrules.array_types import BoolArray
from editrules.rules.check import Values
from editrules.rules.sections import find_skipped, get_skip_value
from editrules.rules.system import Field, FieldType
from editrules.tables import dates
from editrules.tables.table import Table
from editrules.tables.write import format_units


def read_units(table: Table, field: Field, field_type: FieldType) -> Values:
    """Return the grid values of `field`. A missing value or an invalid date is NaN, and so is an unrouted skip code."""
    name, decimals, codes = field
    if field_type.date_format:
        units = dates.parse_dates(table.get_categories(name), field_type.date_format)
    elif codes is None:
        units = table.get_numbers(name).to_units(decimals)
    else:
        categories = table.get_categories(name, known_categories=codes).cast(pl.Enum(codes))
        units = categories.to_physical().cast(pl.Float64).to_numpy()
    if field_type.is_routed:
        return np.where(table.find_not_applicable(name), get_skip_value(field), units)
    return units


def find_invalid_dates(table: Table, field: Field, units: Values) -> BoolArray:
    """Return a mask of the cells of the date `field` that were reported but have no value in `units`."""
    return np.asarray(np.isnan(units) & table.get_categories(field.name).is_not_null().to_numpy())


def read_text(table: Table, field: Field, field_type: FieldType) -> pl.Series:
    """Return the cells of `field` as a result writes them: numbers with every digit, and null where missing."""
    if field.codes is None and not field_type.date_format:
        text = table.get_numbers(field.name).to_text()
    else:
        text = table.get_categories(field.name, field.codes or ())
    return _write_skip_code(text, table.find_not_applicable(field.name), field_type) if field_type.skip_code else text


def format_values(field: Field, field_type: FieldType, units: Values) -> pl.Series:
    """Return the grid values `units` of `field` as text. NaN is null, and so is not applicable if it has no code."""
    if field_type.date_format:
        text = dates.format_dates(units, field_type.date_format)
    elif field.codes is None:
        text = format_units(units, field.decimals)
    else:
        text = pl.Series(field.codes, dtype=pl.String).gather(pl.Series(units, nan_to_null=True).cast(pl.Int64))
    return _write_skip_code(text, find_skipped(field, units), field_type) if field_type.is_routed else text


def _write_skip_code(text: pl.Series, is_skipped: BoolArray, field_type: FieldType) -> pl.Series:
    return text.clone().scatter(np.flatnonzero(is_skipped), field_type.skip_code) if is_skipped.any() else text
