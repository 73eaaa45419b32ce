"""The type of each field: as the rules declare it, or as its values and its use in the rules imply."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from editrules.errors import InputError
from editrules.rules import codes
from editrules.rules.ruleset import Between, Bound, Code, Equals, HasType, IsInteger, OneOf, Rule, get_condition_fields
from editrules.tables import dates
from editrules.tables.table import Table

type ColumnType = Literal["text", "codes", "numbers", "dates"]

_MAX_SMALL_CODES = 20  # integers with at most this many distinct values can be categories
_MIN_RECORDS_PER_CODE = 4
_MIN_CLASSIFICATION_CODES = 3


@dataclass
class FieldUsage:
    """How the rules use each column."""

    declarations: dict[str, dict[str, HasType]] = field(default_factory=dict)  # by kind, then by column
    combined: set[str] = field(default_factory=set)  # in arithmetic with another field, or declared numeric
    compared: set[str] = field(default_factory=set)  # in an inequality with a constant
    bounded: set[str] = field(default_factory=set)  # in such an inequality that is a clause by itself
    lower_bounds: dict[str, Bound] = field(default_factory=dict)  # from those inequalities
    upper_bounds: dict[str, Bound] = field(default_factory=dict)
    code_lists: dict[str, tuple[Code, ...]] = field(default_factory=dict)  # that are clauses by themselves
    conditional: set[str] = field(default_factory=set)  # in a clause that constrains another field too
    tested: set[str] = field(default_factory=set)  # in an equality with a constant
    signed: set[str] = field(default_factory=set)  # compared with 0, as amounts are

    def get_declared(self, kind: str) -> dict[str, HasType]:
        return self.declarations.get(kind, {})


def collect_usage(rules: Iterable[Rule], column_of: Mapping[str, str]) -> FieldUsage:
    """Return the use of each column in `rules`. Raise InputError if one is declared with two types."""
    usage = FieldUsage()
    for rule in rules:
        for condition in rule.iterate_conditions():
            columns = [column_of[name] for name in get_condition_fields(condition)]
            if isinstance(condition, HasType) and condition.kind:
                _add_declaration(usage, columns[0], condition, rule)
            elif isinstance(condition, Between) and len(columns) == 1:
                usage.compared.update(columns)
                usage.signed.update(
                    columns if any(bound and not bound.value for bound in (condition.lower, condition.upper)) else ()
                )
                if (condition,) in rule.clauses:
                    usage.bounded.update(columns)
                    _add_bounds(usage, columns[0], condition)
            elif isinstance(condition, OneOf) and not condition.negated and (condition,) in rule.clauses:
                usage.code_lists.setdefault(columns[0], condition.codes)
            elif isinstance(condition, Equals) and len(columns) == 1:
                usage.tested.update(columns)
                usage.signed.update(() if condition.value else columns)
            elif codes.implies_type(condition) and not isinstance(condition, OneOf | IsInteger):
                usage.combined.update(columns if not isinstance(condition, HasType) or condition.numeric else ())
        for clause in rule.clauses:
            names = {
                column_of.get(name, name)
                for condition in clause
                if not codes.is_read_only(condition)
                for name in get_condition_fields(condition)
            }
            usage.conditional.update(names if len(names) > 1 else ())
    return usage


def _add_bounds(usage: FieldUsage, column: str, condition: Between) -> None:
    weight = condition.terms[0][1]
    lower, upper = (
        bound and Bound(bound.value / weight, bound.strict)
        for bound in (condition.lower, condition.upper)[:: 1 if weight > 0 else -1]
    )
    if lower:
        usage.lower_bounds[column] = max(lower, usage.lower_bounds.get(column, lower))
    if upper:
        usage.upper_bounds[column] = min(upper, usage.upper_bounds.get(column, upper))


def _add_declaration(usage: FieldUsage, column: str, declaration: HasType, rule: Rule) -> None:
    for kind, declared in usage.declarations.items():
        other = declared.get(column)
        if other and (kind != declaration.kind or len({other.date_format, declaration.date_format} - {""}) > 1):
            raise InputError(f"Rule {rule} gives '{column}' a type that differs from that of an earlier rule.")
    declared = usage.declarations.setdefault(declaration.kind, {})
    if column not in declared or declaration.date_format or declaration.levels:
        declared[column] = declaration


def has_code_notation(cells: pl.Series) -> bool:
    """Return True if the non-null `cells` are written as no amount is, such as 007 or 01.11."""
    return bool(cells.str.contains(r"^0\d").any())


def looks_like_classification(cells: pl.Series) -> bool:
    """Return True if the numbers `cells` repeat, have one width, leave most values unused, and are not round."""
    distinct = cells.drop_nulls().unique()
    if not _MIN_CLASSIFICATION_CODES <= len(distinct) <= cells.count() // _MIN_RECORDS_PER_CODE:
        return False
    widths = distinct.str.len_bytes().unique()
    if len(widths) > 1 or widths[0] < 3 or not distinct.str.contains(r"^\d+$|^\d\d\.\d\d+$").all():
        return False
    numbers = distinct.str.replace(".", "", literal=True).cast(pl.Float64).to_numpy()
    is_round = np.mean(numbers % 5 == 0) > 0.9
    # A sample of a continuous variable is also sparse, but few of its records are in frequent values.
    counts = cells.drop_nulls().unique_counts()
    is_concentrated = counts.filter(counts >= _MIN_RECORDS_PER_CODE).sum() >= 0.8 * cells.count()
    return bool(len(distinct) < np.ptp(np.quantile(numbers, [0.1, 0.9])) / 4 and not is_round and is_concentrated)


def infer_column_type(table: Table, column: str) -> ColumnType:
    """Return the type of `column`, which no rule gives one. Identifiers count as text."""
    cells = table.get_categories(column).drop_nulls()
    distinct_count = cells.n_unique()
    max_code_count = min(
        max(len(cells) // _MIN_RECORDS_PER_CODE, min(len(cells) - 1, _MAX_SMALL_CODES), 1), codes.MAX_CATEGORY_COUNT
    )
    if not table.is_numeric(column):
        if dates.has_format(cells, dates.ISO_FORMAT, min_fraction=1):
            return "dates"
        return "codes" if distinct_count <= max_code_count else "text"
    numbers, is_zero_padded = table.get_numbers(column), has_code_notation(cells)
    if numbers.decimals or not len(cells):
        return (
            "codes"
            if (is_zero_padded and distinct_count <= max_code_count) or looks_like_classification(cells)
            else "numbers"
        )
    value_range = np.nanmax(numbers.to_floats()) - np.nanmin(numbers.to_floats())
    widths = cells.str.len_bytes().unique()
    if distinct_count == len(table) >= _MAX_SMALL_CODES and (
        is_zero_padded or value_range < 2 * distinct_count or (len(widths) == 1 and widths[0] > 6)
    ):
        return "text"
    is_small_code = distinct_count <= min(len(cells) // _MIN_RECORDS_PER_CODE, _MAX_SMALL_CODES)
    return "codes" if is_zero_padded or is_small_code or looks_like_classification(cells) else "numbers"


def find_code_columns(table: Table, columns: Iterable[str], usage: FieldUsage, filters: Collection[str]) -> set[str]:
    """Return those of `columns` that hold codes, although rules only compare them with numbers."""
    found = set()
    for column in set(columns) & (usage.compared | usage.tested) - usage.combined:
        cells = table.get_categories(column)
        is_amount_like = (
            column in usage.bounded - (usage.lower_bounds.keys() & usage.upper_bounds.keys()) or column in usage.signed
        )
        is_filter_code = column in filters and column not in usage.compared and cells.n_unique() <= _MAX_SMALL_CODES
        has_repeats = cells.n_unique() <= len(cells) // _MIN_RECORDS_PER_CODE
        if is_filter_code or (
            not is_amount_like and ((has_repeats and has_code_notation(cells)) or looks_like_classification(cells))
        ):
            found.add(column)
    return found


def find_date_formats(table: Table, columns: Iterable[str], usage: FieldUsage) -> dict[str, str]:
    """Return the format of each of `columns` that is declared a date or holds ISO dates."""
    formats = {}
    for column in columns:
        if declaration := usage.get_declared("date").get(column):
            is_compact = dates.has_format(table.get_categories(column), dates.COMPACT_FORMAT)
            formats[column] = declaration.date_format or (dates.COMPACT_FORMAT if is_compact else dates.ISO_FORMAT)
        elif not table.is_numeric(column) and dates.has_format(cells := table.get_categories(column), dates.ISO_FORMAT):
            formats[column] = dates.ISO_FORMAT
            invalid = np.flatnonzero(
                np.isnan(dates.parse_dates(cells, dates.ISO_FORMAT)) & cells.is_not_null().to_numpy()
            )
            if len(invalid):
                raise InputError(
                    f"The cell at {table.format_location(invalid[0], column)} is not a date, as the others are. "
                    f"Correct it or, to have such cells replaced, add the rule is_date({column})."
                )
    return formats


def reject_numbers_as_dates(rules: Iterable[Rule], column_of: Mapping[str, str], columns: Collection[str]) -> None:
    """Raise InputError if a rule compares one of the date `columns` with a number such as 20240630, or with a text."""
    for rule in rules if columns else ():
        for condition in rule.iterate_conditions():
            names = get_condition_fields(condition)
            if len(names) != 1 or column_of[names[0]] not in columns:
                continue
            has_literal = any(
                isinstance(other, HasType) and other.kind == "date" for other in rule.iterate_conditions()
            )
            if isinstance(condition, OneOf | Between | Equals) and not has_literal:
                raise InputError(
                    f"Rule {rule} compares the date '{names[0]}' with a value that is not a date. "
                    'Write it as date("2024-06-30").'
                )
