"""A table of a few records. Plain numbers are parsed without polars, whose per-call overhead would dominate."""

import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.scoring.schemas import MAX_SCORED_RECORDS
from editrules.tables.frames import FLOAT_DIGITS, convert_to_text, read_columns
from editrules.tables.missing import NOT_APPLICABLE
from editrules.tables.numbers import NumericColumn
from editrules.tables.options import TableOptions
from editrules.tables.table import Cells, Table, normalize_name

Columns = dict[str, list[object]]

_match_plain_number = re.compile(r"-?[0-9]+(?:\.([0-9]+))?").fullmatch
# Matches no spelling of a missing value.
_match_simple_category = re.compile(r"(?ai)(?!na$|nan$|null$)\w+(?:[ .-]\w+)*").fullmatch
_normalize_name_cached = lru_cache(4096)(normalize_name)


def convert_records_to_columns(records: Sequence[object], names: Sequence[str]) -> tuple[Columns, list[str]]:
    """Return the column of each of `names` that some record has, and the records' other keys."""
    columns: Columns = {}
    exact_names, name_by_normalized, unknown_names = set(names), dict[str, str](), dict[str, None]()
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise InputError(f"Record {row + 1} is not an object of column names and values.")
        normalized_matches = set[str]()
        for name, value in record.items():
            if name not in exact_names:
                name_by_normalized = name_by_normalized or {
                    normalize_name(known_name): known_name for known_name in names
                }
                if (known_name := name_by_normalized.get(normalize_name(str(name)))) is None:
                    unknown_names[convert_to_text(name)] = None
                    continue
                if known_name in record or known_name in normalized_matches:
                    raise InputError(f"Record {row + 1} gives '{known_name}' twice.")
                normalized_matches.add(name := known_name)
            columns.setdefault(name, [None] * len(records))[row] = value
    return columns, list(unknown_names)


def convert_cells_to_records(cells: Cells, options: TableOptions) -> list[dict[str, object]]:
    """Return a table's first records. Numbers that depend on the column's decimal mark become `Decimal`."""
    table = Table(cells, TableOptions(decimal=options.decimal))
    frame = table.frame.head(MAX_SCORED_RECORDS + 1)
    columns: Columns = {column.name: column.to_list() for column in frame}
    for name in columns:
        if table.get_decimal_mark(name):
            plain_texts = table.get_numbers(name).to_text().head(len(frame))
            pairs = zip(plain_texts, columns[name], strict=True)
            columns[name] = [text if number is None else Decimal(number) for number, text in pairs]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


class _PlainNumbers(NumericColumn):
    def __init__(self, cells: list[str | None]) -> None:
        self._cells = cells
        self.decimals = max(len((cell or "").partition(".")[2].rstrip("0")) for cell in cells)

    @property
    def _canonical(self) -> pl.Series:  # type: ignore[override]
        return pl.Series(self._cells, dtype=pl.String)

    def to_floats(self) -> FloatArray:
        return np.array([float(cell or "nan") for cell in self._cells])

    def get_exact_value(self, row: int) -> Fraction:
        return Fraction(self._cells[row] or 0)


def _is_short_number(text: str) -> bool:
    return len(text) <= FLOAT_DIGITS and _match_plain_number(text) is not None


def _convert_to_plain_texts(values: list[object]) -> list[str | None] | None:
    """Return the cells as text, or None unless each is missing, printable text or a short number."""
    texts: list[str | None] = []
    for value in values:
        if value is None or (type(value) is str and value.isprintable()):
            texts.append(value)
            continue
        texts.append(text := str(value).removesuffix(".0" * isinstance(value, float)))
        if type(value) not in (int, float, Decimal) or not _is_short_number(text):
            return None
    return texts


class SmallTable(Table):
    """A `Table` that builds its data frame lazily, only when the fast paths for plain cells do not apply.

    The columns that `options` name must exist, and ids must be unique.
    """

    def __init__(self, columns: Columns, options: TableOptions) -> None:
        self.options, self._columns, self._plain_numbers = options, columns, dict[str, NumericColumn]()
        self._texts = {name: texts for name, values in columns.items() if (texts := _convert_to_plain_texts(values))}
        self.id_name = self.find_column(options.id or "id") or "id"
        self._read_special_codes()

    def __getattr__(self, name: str) -> Any:
        if "frame" in vars(self):
            raise AttributeError(name)
        super().__init__(self._build_cells(), self.options)
        return getattr(self, name)

    def _build_cells(self) -> Cells:
        other_columns = {name: values for name, values in self._columns.items() if name not in self._texts}
        cells = read_columns(list(other_columns), other_columns.values())
        series = [
            pl.Series(name, self._texts[name], pl.String) if name in self._texts else cells.frame[name]
            for name in self._columns
        ]
        is_number_by_column = {
            name: [not isinstance(value, str | None) for value in self._columns[name]] for name in self._texts
        }
        stored_numbers = {name: pl.Series(flags) for name, flags in is_number_by_column.items() if any(flags)}
        return Cells(pl.DataFrame(series), {**cells.stored_numbers, **stored_numbers})

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def find_column(self, name: str) -> str | None:
        if name in self._columns:
            return name
        return (
            super().find_column(name)
            if any(_normalize_name_cached(name) == _normalize_name_cached(column) for column in self._columns)
            else None
        )

    def has_only_categories(self, column: str, categories: Collection[str]) -> bool:
        """Return True if each cell of `column` is missing or exactly one of `categories`."""
        return column in self._texts and all(text is None or text in categories for text in self._texts[column])

    def find_not_applicable(self, column: str) -> BoolArray:
        if column in self._texts and not self.list_skip_codes(column):
            return np.array([(text or "").strip() == NOT_APPLICABLE for text in self._texts[column]])
        return super().find_not_applicable(column)

    def _is_plain_number(self, column: str) -> bool:
        """Return True if `column` is unambiguously numeric. In text, three decimals could be a thousands group."""
        missing_numbers = {
            float(code) if _match_plain_number(code) else None for code in self._list_missing_codes(column)
        }
        for text, value in zip(self._texts[column], self._columns[column], strict=True):
            if text is not None:
                if not _is_short_number(text) or (
                    missing_numbers and (None in missing_numbers or float(text) in missing_numbers)
                ):
                    return False
                decimals = len(text.partition(".")[2])
                if decimals and isinstance(value, str) and (decimals == 3 or self.options.decimal == "comma"):
                    return False
        return True

    def _get_plain_numbers(self, column: str) -> NumericColumn | None:
        if column not in self._plain_numbers and column in self._texts and self._is_plain_number(column):
            self._plain_numbers[column] = _PlainNumbers(self._texts[column])
        return self._plain_numbers.get(column)

    def get_numbers(self, column: str) -> NumericColumn:
        return self._get_plain_numbers(column) or super().get_numbers(column)

    def is_numeric(self, column: str) -> bool:
        return self._get_plain_numbers(column) is not None or super().is_numeric(column)

    def get_categories(self, column: str, known_categories: Collection[str] = ()) -> pl.Series:
        if column in self._texts:
            texts, missing = (
                {text for text in self._texts[column] if text is not None},
                self._list_missing_codes(column),
            )
            if texts.isdisjoint([*missing, NOT_APPLICABLE]) and all(
                text in known_categories if known_categories else _match_simple_category(text) for text in texts
            ):
                return pl.Series(column, self._texts[column], pl.String)
        return super().get_categories(column, known_categories)
