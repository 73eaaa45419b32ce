"""The form in which a result holds the input columns that were not edited."""

from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from editrules.tables import notation
from editrules.tables.table import Table
from editrules.tables.write import infer_numeric_type


@dataclass(frozen=True)
class UneditedColumns:
    """The columns of `table` other than `field_names`, with numbers in the canonical notation of the edited fields.

    A column of text is rewritten only if it is written like the file's amounts. A list such as "1,2" in a file with
    decimal points, or a telephone number, is left as it is.

    Attributes
    ----------
    text : dict of str to Series
        Every such column.
    rewritten_names : set of str
        The columns whose text differs from the input's.
    decimal_marks : dict of str to str
        "point" or "comma", for each numeric column whose `text` has a decimal mark.
    """

    table: Table
    text: dict[str, pl.Series]
    rewritten_names: set[str]
    decimal_marks: dict[str, str]

    def build_typed_columns(self, *, infer_numbers: bool) -> dict[str, pl.Series]:
        """Return the columns with the source's types. With `infer_numbers`, amounts from a text file become numbers."""
        cells, columns = self.table.cells, {}
        for name, text in self.text.items():
            if name in cells.typed_columns:
                columns[name] = cells.typed_columns[name]
            elif self._has_stored_numbers(name) or (infer_numbers and self._has_amounts(name)):
                canonical = self.table.get_canonical_text(name)
                columns[name] = canonical.cast(infer_numeric_type(canonical)).alias(name)
            else:
                columns[name] = text
        return columns

    def _has_stored_numbers(self, name: str) -> bool:
        """Return True if the source typed the column as numbers, apart from any missing-value tokens."""
        is_stored = self.table.cells.stored_numbers.get(name)
        if is_stored is None or not self.table.is_numeric(name):
            return False
        return name in self.rewritten_names or bool(is_stored.sum() == self.table.get_canonical_text(name).count())

    def _has_amounts(self, name: str) -> bool:
        """Return False for ids, and for codes that a number would shorten, such as 007 and 47.10."""
        table = self.table
        if name == table.id_name or not table.cells.is_text_file or not table.is_numeric(name):
            return False
        canonical, text = table.get_canonical_text(name), self.text[name].str.strip_chars()
        if not canonical.count() or not (canonical == text).all():
            return name in self.rewritten_names
        has_fixed_width = canonical.str.len_bytes().drop_nulls().n_unique() == 1
        is_code = canonical.str.contains("^0[0-9]").any() or (
            has_fixed_width and canonical.str.contains(r"\.[0-9]+0$").any()
        )
        return not is_code


def prepare_unedited_columns(table: Table, field_names: Collection[str], weight: str | None) -> UneditedColumns:
    """Return the columns of `table` other than `field_names`. The column `weight` is known to hold amounts."""
    amount_names = [name for name in field_names if table.is_numeric(name)]
    amount_names += [table.require_column(weight)] if weight else []
    text, rewritten_names, decimal_marks = {}, set(), {}
    for column in (column for column in table.frame if column.name not in field_names):
        name = column.name
        text[name] = column
        if name == table.id_name or not column.str.contains("[^0-9]").any() or not table.is_numeric(name):
            continue
        canonical = table.get_canonical_text(name)
        if mark := table.get_decimal_mark(name):
            decimal_marks[name] = mark
        if (canonical == column).all() or not _is_written_like_amounts(table, name, amount_names):
            continue
        if column.str.contains("%", literal=True).any():
            canonical = canonical + "%"
        text[name] = canonical.fill_null(column).alias(name)
        rewritten_names.add(name)
        if mark:
            decimal_marks[name] = "point"
    return UneditedColumns(table, text, rewritten_names, decimal_marks)


def _is_written_like_amounts(table: Table, name: str, amount_names: list[str]) -> bool:
    column = table.frame[name]
    if name in amount_names or notation.list_currencies(column):
        return True
    if mark := table.get_decimal_mark(name):
        file_marks = {table.get_decimal_mark(other) for other in amount_names} - {None}
        if not file_marks and table.cells.default_decimal_mark and not table.options.decimal:
            file_marks = {"point"}
        return not file_marks or mark in file_marks
    patterns = (pattern for pattern in notation.NON_CANONICAL_PATTERNS if column.str.contains(pattern).any())
    return any(table.frame[other].str.contains(pattern).any() for pattern in patterns for other in amount_names)
