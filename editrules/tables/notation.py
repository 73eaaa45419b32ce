"""Number notation: signs, decimal marks and thousands separators, and inference of which a column uses.

The canonical notation is an optional minus sign, digits, and optionally a decimal point with more digits.
"""

from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import polars as pl

DECIMAL_MARKS = {"point": ".", "comma": ","}
_OTHER_MARK = {".": ",", ",": "."}
_SPACE_OR_APOSTROPHE = "[ \u00a0\u202f\u2009'\u2019]"
_CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK|JPY|KES|KRW|KZT|LKR|MAD"
    "|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|RMB|RON|RSD|RUB|SAR|SEK|SGD|THB|TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR"
)
_CURRENCY_NAMES = "[kK]r|[DNS]kr|S?Fr|zł|Kč|Ft|lei|Rs|Rp|RM|TL|руб|грн|лв|円|元|원"  # noqa: RUF001
_CURRENCY = rf"(?:[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCY_CODES}|(?:{_CURRENCY_NAMES})\.?)"
_DASH = "[-\u2013\u2014\u2212]"
# Digit grouping without a decimal mark, a negative without a leading minus, and an accounting zero.
NON_CANONICAL_PATTERNS = (rf"[0-9]{_SPACE_OR_APOSTROPHE}[0-9]{{3}}", r"^\s*[(\u2212]|[0-9]-\s*$", rf"^\s+{_DASH}\s+$")
_FULL_WIDTH_TO_ASCII = {chr(ord(character) + 0xFEE0): character for character in "0123456789.,+-"}
_MAX_NUMBER_LENGTH = 400  # more digits than any float has; Python refuses to convert much longer strings


def _build_number_pattern(decimal_mark: str) -> str:
    separator = rf"(?:[{_OTHER_MARK[decimal_mark]}]|{_SPACE_OR_APOSTROPHE})"
    thousands = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{3}})+"
    lakhs = r"|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if decimal_mark == "." else ""
    integer = rf"(?:[0-9]+|{thousands}{lakhs})"
    return rf"^-?(?:{integer}(?:[{decimal_mark}][0-9]*)?|[{decimal_mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,3}})?$"


def is_canonical(cells: pl.Series) -> pl.Series:
    """Return a mask of the `cells` that are in canonical notation."""
    return cells.str.contains(r"^-?[0-9]+(?:\.[0-9]+)?$") & (cells.str.len_bytes() <= _MAX_NUMBER_LENGTH)


def is_canonical_column(cells: pl.Series, *, point_allowed: bool) -> bool:
    """Return True if all `cells` are canonical and either integers or, if `point_allowed`, unambiguous decimals."""
    if not is_canonical(cells).all():
        return False
    return not cells.str.contains(".", literal=True).any() or (
        point_allowed and cells.str.contains(r"\.(?:[0-9]{1,2}|[0-9]{4,})$").any()
    )


def is_number(cells: pl.Series, decimal_mark: str | None = None) -> pl.Series:
    """Return a mask of the `cells`, after `normalize_signs`, that are numbers with `decimal_mark`, or either mark."""
    pattern = "|".join(map(_build_number_pattern, decimal_mark or ".,"))
    return cells.str.contains(pattern) & (cells.str.len_bytes() <= _MAX_NUMBER_LENGTH)


def list_currencies(cells: pl.Series) -> list[str]:
    """Return the distinct currency symbols and codes in `cells`."""
    return cells.str.extract(f"({_CURRENCY})").drop_nulls().unique().to_list()


def replace_accounting_zeros(cells: pl.Series) -> pl.Series:
    """Replace with 0 the dashes of a spreadsheet's accounting format, which have a currency or padding on both sides.

    That format never prints 0. If the column has one, or the dash is bare, the dash may be a missing value instead.
    """
    if not cells.str.contains(rf"{_DASH}[^0-9]").any() and not cells.str.ends_with("-").any():
        return cells
    is_zero = cells.str.contains(rf"^(?:\s+{_DASH}\s+|\s*{_CURRENCY}\s*{_DASH}\s*|\s*{_DASH}\s*{_CURRENCY}\s*)$")
    if not is_zero.any() or cells.str.contains(r"^\s*0\s*$").any():
        return cells
    return cells.clone().scatter(is_zero.arg_true(), "0")


def advise_on_non_number(cell: pl.Series) -> str:
    """Return advice for the one value in `cell`, without quoting it. Only a word is likely to be a missing value."""
    if cell.str.contains(rf"^{_DASH}+$").any():
        return "If a dash means zero, replace it with 0. If it means a missing value, set the option 'missing' to '-'."
    if not cell.str.contains("[0-9]").any() or cell.str.starts_with("#").any():
        return "Correct it or, if it stands for a missing value, list it in the option 'missing'."
    if list_currencies(cell):
        return "Convert the column to one currency, and write nothing else beside the numbers."
    return "Write the number alone, without a unit, range or footnote mark."


def normalize_signs(cells: pl.Series) -> pl.Series:
    """Rewrite each negative with a leading minus, and remove percent signs and a currency if `cells` have only one."""
    if not cells.str.contains(r"[^0-9.,-]|.-").any():
        return cells
    cells = cells.str.replace_many(_FULL_WIDTH_TO_ASCII).str.replace(r"([0-9.,])\s*%(\)?)$", "${1}${2}")
    if len(list_currencies(cells)) == 1:
        cells = cells.str.replace(rf"^([-+(\u2212]?)\s*{_CURRENCY}\s*([-(\u22120-9.,])", "${1}${2}")
        cells = cells.str.replace(rf"([-)0-9.,])\s*{_CURRENCY}(\)?)$", "${1}${2}")
    return (
        cells.str.replace(r"^(?:[-\u2212\u2013]\s*([0-9.,].*)|\(\s*(.*?)\s*\)|([0-9](?:.*[0-9])?)-)$", "-${1}${2}${3}")
        .str.replace(r"^\+\s*([0-9.,])", "${1}")
        .str.replace(r"^([^.,]*[0-9])[.,]--?$", "${1}")
    )


def convert_to_canonical(cells: pl.Series, decimal_mark: str) -> pl.Series:
    """Rewrite `cells`, which `is_number` accepts with `decimal_mark`, in canonical notation."""
    if decimal_mark == "." and is_canonical(cells).all():
        return cells
    cells = cells.str.replace_all(f"[{_OTHER_MARK[decimal_mark]}]|{_SPACE_OR_APOSTROPHE}", "")
    cells = cells.str.replace(decimal_mark, ".", literal=True)
    rows = (~is_canonical(cells)).arg_true()  # exponents, and a mark with no digit on one side
    return cells.scatter(rows, [format(Decimal(cell), "f") for cell in cells.gather(rows)]) if len(rows) else cells


class NotationEvidence(NamedTuple):
    """What the numbers of one column show about their notation."""

    decisive_rows: dict[str, int]  # for each decimal mark, the first row that is a number only with that mark
    ambiguous_rows: dict[str, int]  # for each mark, the first row such as 1.234, where it may also separate thousands
    has_grouping: bool  # some cell certainly has thousands separators
    suggests_grouping: bool  # ambiguous cells occur with integers below 1000, and with no larger ones


def collect_notation_evidence(cells: pl.Series) -> NotationEvidence:
    """Return the evidence in `cells`, which `is_number` accepts."""
    if not cells.str.contains("[.,]").any():
        return NotationEvidence({}, {}, has_grouping=False, suggests_grouping=False)
    is_valid = {mark: is_number(cells, mark) for mark in _OTHER_MARK}
    decisive_rows = _find_first_rows({mark: is_valid[mark] & ~is_valid[other] for mark, other in _OTHER_MARK.items()})
    ambiguous_rows = _find_first_rows(
        {mark: cells.str.contains(rf"^-?[1-9][0-9]{{0,2}}[{mark}][0-9]{{3}}$") for mark in _OTHER_MARK}
    )
    return NotationEvidence(
        decisive_rows,
        ambiguous_rows,
        has_grouping=cells.str.contains("[.,][0-9]+[.,]").any(),
        suggests_grouping=bool(ambiguous_rows)
        and cells.str.contains("^-?[1-9][0-9]{0,2}$").any()
        and not cells.str.contains("^-?[0-9]{4,}$").any(),
    )


def _find_first_rows(masks: dict[str, pl.Series]) -> dict[str, int]:
    return {mark: mask.arg_true()[0] for mark, mask in masks.items() if mask.any()}


def infer_decimal_mark(
    column: NotationEvidence, table: Iterable[NotationEvidence], default_mark: str | None
) -> str | None:
    """Return the decimal mark of a column with no decisive cell, or None if the rest of the table does not decide it.

    Another column may hold codes such as 47.11, so its mark is used only if this column is consistent with it.

    Parameters
    ----------
    column : NotationEvidence
    table : iterable of NotationEvidence
        That of every numeric column.
    default_mark : str or None
        The mark that the file's format implies.
    """
    others = list(table)
    marks = {mark for other in others for mark in other.decisive_rows} or ({default_mark} if default_mark else set())
    if len(marks) != 1 or len(column.ambiguous_rows) != 1:
        return None
    mark = marks.pop()
    if mark in column.ambiguous_rows:
        return None if column.suggests_grouping else mark
    uses_grouping = any(
        other.has_grouping or (other.suggests_grouping and _OTHER_MARK[mark] in other.ambiguous_rows)
        for other in others
    )
    return mark if uses_grouping else None
