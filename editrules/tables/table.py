"""A table of text cells, whose columns are converted to numbers or categories on request."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from unicodedata import normalize

import polars as pl

from editrules.array_types import BoolArray
from editrules.errors import InputError
from editrules.tables import missing, notation
from editrules.tables.formula_escape import unescape_formula, unescape_formulas
from editrules.tables.numbers import NumericColumn
from editrules.tables.options import TableOptions

_DIGEST_CHUNK_ROWS = 50_000
_TYPOGRAPHY_TO_ASCII = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-", "\u200b\ufeff")
_MAX_LISTED_ROWS = 10


@dataclass(frozen=True)
class Cells:
    """The output of a format reader."""

    frame: pl.DataFrame  # every column is String
    stored_numbers: Mapping[str, pl.Series] = field(default_factory=dict)  # masks of cells with a numeric source type
    row_numbers: pl.Series | None = None  # each record's row in the file, from 1
    default_decimal_mark: str | None = "."  # the mark that the format implies
    warnings: tuple[str, ...] = ()
    decimal_marks: Mapping[str, str] = field(default_factory=dict)  # "point" or "comma", for columns where it is known
    typed_columns: Mapping[str, pl.Series] = field(default_factory=dict)  # the source's columns that are not strings
    value_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by column, then by value
    column_indices: Mapping[str, int] = field(default_factory=dict)  # in the sheet or text file
    is_text_file: bool = False
    encoding: str | None = None
    is_encoding_detected: bool = False

    @property
    def has_guessed_code_page(self) -> bool:
        """True if the encoding was detected and, unlike a Unicode encoding, may be wrong."""
        return self.is_encoding_detected and not (self.encoding or "").startswith("utf")

    def select_rows(self, indices: pl.Series) -> Cells:
        """Return the records at `indices`. They keep their row numbers."""
        is_contiguous = len(indices) and (indices.diff().drop_nulls() == 1).all()
        return replace(
            self,
            frame=self.frame.slice(indices[0], len(indices)) if is_contiguous else self.frame[indices],  # no copy
            stored_numbers={name: mask.gather(indices) for name, mask in self.stored_numbers.items()},
            typed_columns={name: column.gather(indices) for name, column in self.typed_columns.items()},
            row_numbers=indices + 1 if self.row_numbers is None else self.row_numbers.gather(indices),
        )

    def get_row_number(self, record_index: int) -> int:
        """Return a record's row in the file or, if the source has no rows, its number from 1."""
        return int(record_index + 1 if self.row_numbers is None else self.row_numbers[int(record_index)])

    def get_column(self, name: str) -> pl.Series | None:
        """Return the column whose normalised name matches `name`, stripped, and with "" for null."""
        matches = (column for column in self.frame if normalize_name(column.name) == normalize_name(name))
        return next((column.str.strip_chars().fill_null("") for column in matches), None)

    def format_location(self, record_index: int, column: str) -> str:
        return f"row {self.get_row_number(record_index)}, column '{column}'"


def describe_rows(row_numbers: Sequence[int]) -> str:
    """Return the start of a sentence about rows, such as "Row 4 was" or "Rows 4, 7 were"."""
    listed = ", ".join(map(str, row_numbers[:_MAX_LISTED_ROWS]))
    if len(row_numbers) > _MAX_LISTED_ROWS:
        listed += f" and {len(row_numbers) - _MAX_LISTED_ROWS:,} more"
    return f"Row {listed} was" if len(row_numbers) == 1 else f"Rows {listed} were"


def normalize_name(name: str) -> str:
    """Return `name` in a form that ignores letter case, typography and extra whitespace."""
    return normalize_typography(name).casefold()


def normalize_typography(text: str) -> str:
    """Return `text` in NFKC, with ASCII quotes and dashes, single spaces, and no formula escape."""
    return " ".join(normalize("NFKC", unescape_formula(text)).translate(_TYPOGRAPHY_TO_ASCII).split())


def _find_indices(ids: pl.Series, reference_ids: pl.Series) -> pl.Series:
    reference = reference_ids.to_frame("id").with_row_index("row").filter(reference_ids.is_unique())
    return ids.to_frame("id").join(reference, "id", "left", maintain_order="left")["row"].cast(pl.Int64)


class Table:
    """Records with unique ids.

    Parameters
    ----------
    cells : Cells
    options : TableOptions
        `id`, `missing` and `decimal` are used here.

    Attributes
    ----------
    frame : DataFrame
        The cells as written.
    id_name : str
    ids : Series
        The id column or, if there is none, the record numbers from 1.
    warnings : tuple of str
    """

    def __init__(self, cells: Cells, options: TableOptions) -> None:
        self.frame = cells.frame
        self.warnings = cells.warnings
        self.options = options
        self.cells = cells
        self._numeric_columns: dict[str, NumericColumn] = {}
        self._canonical_text: dict[str, pl.Series] = {}
        self._non_numeric_columns: set[str] = set()
        self._used_decimal_marks: dict[str, str] = {}  # a canonical column has no entry
        self._read_special_codes()
        id_column = self.require_column(options.id) if options.id is not None else self.find_column("id")
        self.id_name = id_column or "id"
        self.ids = self._validate_ids(id_column) if id_column else self._generate_ids()

    def __len__(self) -> int:
        return self.frame.height

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the column names and cells, independent of the file format."""
        digest = hashlib.sha256()
        for start in range(0, len(self), _DIGEST_CHUNK_ROWS):
            digest.update(self.frame.slice(start, _DIGEST_CHUNK_ROWS).write_csv(include_header=not start).encode())
        return digest.hexdigest()

    def find_column(self, name: str) -> str | None:
        """Return the column called `name`, or else the only one with the same normalised name, or None."""
        if name in self.frame:
            return name
        matches = [column for column in self.frame.columns if normalize_name(column) == normalize_name(name)]
        if len(matches) > 1:
            raise InputError(f"'{name}' could be column '{matches[0]}' or '{matches[1]}'. Write it as in the header.")
        return matches[0] if matches else None

    def require_column(self, name: str) -> str:
        """Return `find_column(name)`, or raise InputError if there is no such column."""
        column = self.find_column(name)
        if column is None:
            suggestions = get_close_matches(name, self.frame.columns, n=1)
            hint = f" Did you mean '{suggestions[0]}'?" if suggestions else ""
            raise InputError(f"The data have no column '{name}'.{hint}")
        return column

    def format_location(self, record_index: int, column: str) -> str:
        return self.cells.format_location(record_index, column)

    def find_rows(self, ids: pl.Series) -> pl.Series:
        """Return the record index of each of `ids`, or null. Padding and formula escapes are ignored."""
        table_ids, ids = self.ids.str.strip_chars(), ids.str.strip_chars()
        rows = _find_indices(ids, table_ids)
        if rows.has_nulls():
            ids, table_ids = (unescape_formulas(column).str.strip_chars() for column in (ids, table_ids))
            rows = rows.fill_null(_find_indices(ids, table_ids))
        return rows

    def get_categories(self, column: str, known_categories: Collection[str] = ()) -> pl.Series:
        """Return the stripped text of `column`, with null for missing values.

        One of `known_categories` is never treated as missing (NA may be Namibia). A cell that differs from one only in
        typography, such as a no-break space or a curly apostrophe, is mapped to it.
        """
        column = self.require_column(column)
        cells = self.frame[column].str.normalize("NFC")
        cells = missing.mask_missing_codes(cells, self._list_missing_codes(column), known_categories)
        if not known_categories:
            return cells
        by_normal_form = {normalize_typography(category): category for category in known_categories}
        unknown = set(cells.drop_nulls().unique()).difference(known_categories)
        return cells.replace({cell: by_normal_form.get(normalize_typography(cell), cell) for cell in unknown})

    def get_numbers(self, column: str) -> NumericColumn:
        """Return `column` as numbers. Raise InputError if a cell is not a number, or the notation is ambiguous."""
        column = self.require_column(column)
        if column not in self._numeric_columns:
            canonical = missing.mask_missing_numbers(self.get_canonical_text(column), self._list_missing_codes(column))
            self._numeric_columns[column] = NumericColumn(canonical)
        return self._numeric_columns[column]

    def get_canonical_text(self, column: str) -> pl.Series:
        """Return the numbers of `column` in canonical notation, including any numeric missing-value codes."""
        if column not in self._canonical_text:
            self._canonical_text[column] = self._parse_numbers(column)
        return self._canonical_text[column]

    def get_decimal_mark(self, column: str) -> str | None:
        """Return the value of the option `decimal` that reads `column`. None if it is not numeric, or has no mark."""
        if not self.frame[column].str.contains("[.,]").any() or not self.is_numeric(column):
            return None
        return "comma" if self._used_decimal_marks.get(column) == "," else "point"

    def is_numeric(self, column: str) -> bool:
        """Return True if `get_numbers(column)` succeeds."""
        if column in self._non_numeric_columns:
            return False
        try:
            self.get_numbers(column)
        except InputError:
            self._non_numeric_columns.add(column)
            return False
        return True

    def select_and_replace(self, rows: pl.Series, columns: pl.DataFrame, numeric: Collection[str]) -> Table:
        """Return the records at indices `rows`, with `columns` replaced. Those named in `numeric` are canonical."""
        cells = replace(self.cells, frame=self.frame.with_columns(self.ids)).select_rows(rows)
        stored = {name: mask for name, mask in cells.stored_numbers.items() if name not in columns}
        stored |= {name: columns[name].is_not_null() for name in numeric}
        typed = {name: column for name, column in cells.typed_columns.items() if name not in columns}
        cells = replace(cells, frame=cells.frame.with_columns(columns), stored_numbers=stored, typed_columns=typed)
        return Table(cells, self.options)

    def replace_columns(self, new: Cells) -> Table:
        """Return the table with the columns of `new` in place of those with the same names."""
        old = self.cells
        stored = {name: mask for name, mask in old.stored_numbers.items() if name not in new.frame}
        typed = {name: column for name, column in old.typed_columns.items() if name not in new.frame}
        cells = replace(
            old,
            frame=old.frame.with_columns(new.frame),
            stored_numbers={**stored, **new.stored_numbers},
            typed_columns={**typed, **new.typed_columns},
        )
        return Table(cells, self.options)

    def add_warning(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings = (*self.warnings, warning)
            self.cells = replace(self.cells, warnings=self.warnings)

    def _generate_ids(self) -> pl.Series:
        return pl.int_range(1, len(self) + 1, eager=True).cast(pl.String).alias("id")

    def _validate_ids(self, column: str) -> pl.Series:
        ids = self.frame[column]
        keys = ids.str.strip_chars().fill_null("")
        if (keys == "").any():
            location = self.format_location((keys == "").arg_true()[0], column)
            raise InputError(f"The id at {location} is empty. Fill it in or, if the row is not a record, remove it.")
        if keys.n_unique() < len(keys):
            duplicate_index = (~keys.is_first_distinct()).arg_true()[0]
            first_index = (keys == keys[duplicate_index]).arg_true()[0]
            raise InputError(
                f"Duplicate id: {self.format_location(duplicate_index, column)} repeats "
                f"{self.format_location(first_index, column)}. Remove one, or name another column with the option 'id'."
            )
        return ids

    def _read_special_codes(self) -> None:
        def resolve_entries(entries: list[str]) -> list[tuple[str | None, str]]:
            parts = (entry.rpartition("=") for entry in entries)
            return [(self.require_column(name) if name else None, code.strip()) for name, _, code in parts]

        self._missing_codes = resolve_entries(self.options.missing)
        self._skip_codes = resolve_entries(self.options.not_applicable)

    def _list_missing_codes(self, column: str) -> list[str]:
        """Return the codes that are no answer in `column`: those for a missing value, and those for not applicable."""
        return [code for name, code in (*self._missing_codes, *self._skip_codes) if name in (None, column)]

    def get_skip_code(self, column: str) -> str | None:
        """Return the code that `column` has for not applicable, or None if that is a blank."""
        codes = (code for scope in (column, None) for name, code in self._skip_codes if name == scope)
        return next(codes, None) or None

    def list_skip_codes(self, column: str) -> list[str]:
        """Return the codes of `column` that mean not applicable, and not also missing."""
        missing_codes = {code for name, code in self._missing_codes if name in (None, column)} | {""}
        return [code for name, code in self._skip_codes if name in (None, column) and code not in missing_codes]

    def find_not_applicable(self, column: str) -> BoolArray:
        """Return a mask of the cells of `column` that have a code for not applicable."""
        column = self.require_column(column)
        return missing.match_codes(
            self.frame[column], [missing.NOT_APPLICABLE, *self.list_skip_codes(column)]
        ).to_numpy()

    def _is_reported(self, column: str) -> pl.Series:
        return missing.mask_missing_codes(self.frame[column], self._list_missing_codes(column)).is_not_null()

    def _get_text_cells(self, column: str) -> pl.Series:
        """Return the cells with normalised signs, and null where missing or stored as a number."""
        codes = self._list_missing_codes(column)
        cells = self.frame[column] if "-" in codes else notation.replace_accounting_zeros(self.frame[column])
        cells = missing.mask_missing_codes(cells, codes)
        if column in self.cells.stored_numbers:
            cells = missing.mask_cells(cells, self.cells.stored_numbers[column])
        return notation.normalize_signs(missing.mask_missing_words(cells))

    def _parse_numbers(self, column: str) -> pl.Series:
        cells = self.frame[column]
        if notation.is_canonical_column(cells, point_allowed=self._get_declared_mark(column) != "comma"):
            return cells
        text_cells = self._get_text_cells(column)
        if (is_invalid := ~notation.is_number(text_cells)).any():
            advice = notation.advise_on_non_number(text_cells.filter(is_invalid).head(1))
            self._reject_cells(is_invalid, column, "is not a number", advice)
        if (has_percent := cells.str.contains("%", literal=True)).any():
            lacks_percent = ~has_percent & cells.str.contains("[1-9]") & self._is_reported(column)
            advice = "Write all of the column's values as percentages, or none."
            self._reject_cells(lacks_percent, column, "is not a percentage", advice)
        self._used_decimal_marks[column] = self._resolve_decimal_mark(text_cells, column)
        canonical = notation.convert_to_canonical(text_cells, self._used_decimal_marks[column])
        if column in self.cells.stored_numbers:
            stored = missing.mask_cells(cells, ~self.cells.stored_numbers[column])
            self._reject_cells(~notation.is_number(stored), column, "is not a finite number", "Correct it or blank it.")
            canonical = canonical.fill_null(notation.convert_to_canonical(stored, "."))
        return canonical

    def _get_declared_mark(self, column: str) -> str | None:
        return self.cells.decimal_marks.get(column) or self.options.decimal

    def _resolve_decimal_mark(self, text_cells: pl.Series, column: str) -> str:
        if mark_name := self._get_declared_mark(column):
            declared_mark = notation.DECIMAL_MARKS[mark_name]
            is_invalid = ~notation.is_number(text_cells, declared_mark)
            reason = f"is not a number with a decimal {mark_name}"
            self._reject_cells(is_invalid, column, reason, "Check the option 'decimal'.")
            return declared_mark
        evidence = notation.collect_notation_evidence(text_cells)
        if len(evidence.decisive_rows) > 1:
            point_cell, comma_cell = (self.format_location(evidence.decisive_rows[mark], column) for mark in ".,")
            raise InputError(
                f"Two notations are mixed: {point_cell} needs a decimal point, and {comma_cell} a decimal comma. "
                "Use one notation."
            )
        if evidence.decisive_rows or not evidence.ambiguous_rows:
            return next(iter(evidence.decisive_rows), ".")
        mark = notation.infer_decimal_mark(evidence, self._table_evidence, self.cells.default_decimal_mark)
        if mark is None:
            ambiguous_mark, record_index = next(iter(evidence.ambiguous_rows.items()))
            raise InputError(
                f"The number at {self.format_location(record_index, column)} is ambiguous: its '{ambiguous_mark}' may "
                "mark decimals or thousands. Set the option 'decimal' to 'point' or 'comma'."
            )
        return mark

    @cached_property
    def _table_evidence(self) -> list[notation.NotationEvidence]:
        columns = (self._get_text_cells(column) for column in self.frame.columns if column != self.id_name)
        return [notation.collect_notation_evidence(cells) for cells in columns if notation.is_number(cells).all()]

    def _reject_cells(self, is_invalid: pl.Series, column: str, reason: str, advice: str) -> None:
        rows = is_invalid.arg_true()
        if len(rows):
            others = f" (nor are {len(rows) - 1} more in that column)" if len(rows) > 1 else ""
            raise InputError(f"The cell at {self.format_location(rows[0], column)} {reason}{others}. {advice}")
