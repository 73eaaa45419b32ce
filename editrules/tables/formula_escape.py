"""Protection against CSV formula injection: a leading apostrophe makes a spreadsheet treat a cell as text."""

import re

import polars as pl

from editrules.tables import notation

_FORMULA = r"\s*[-+=@].*[\w(].*"
_ESCAPED_FORMULA = re.compile(rf"(?s)^'({_FORMULA})$")
# A spreadsheet that expects semicolons or tabs ignores our quotes, and starts a new cell after any of these.
_SEPARATOR = r"[;\t\r\n]"
_INNER_START = r'[ "]*[-+=@]'
_INNER_FORMULA = re.compile(rf"(?<={_SEPARATOR})(?={_INNER_START})(?! *[-+][0-9.]* *{_SEPARATOR})")
INNER_ESCAPE = rf"({_SEPARATOR})'({_INNER_START})"


def escape_formulas(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each formula that starts one of `cells`, or follows a semicolon, tab or line break.

    Signed numbers and bare dashes are not formulas.
    """
    rows = cells.str.contains(rf"^\s*[-+=@]|{_SEPARATOR}{_INNER_START}").arg_true()
    if rows.is_empty():
        return cells
    candidates = cells.gather(rows)
    is_number = notation.is_number(notation.normalize_signs(candidates.str.strip_chars()))
    needs_prefix = candidates.str.contains(rf"(?s)^{_FORMULA}") & ~is_number
    escaped = (
        "'" * has_prefix + _INNER_FORMULA.sub("'", f"{cell};")[:-1]
        for cell, has_prefix in zip(candidates, needs_prefix, strict=True)
    )
    return cells.clone().scatter(rows, list(escaped))


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Invert `escape_formulas`."""
    if not cells.str.contains("'", literal=True).any():
        return cells
    return cells.str.replace_all(INNER_ESCAPE, "${1}${2}").str.replace(_ESCAPED_FORMULA.pattern, "$1")


def unescape_formula(text: str) -> str:
    """Invert `escape_formulas` for one string."""
    if "'" not in text:
        return text
    text = re.sub(INNER_ESCAPE, r"\1\2", text)
    return text[1:] if _ESCAPED_FORMULA.match(text) else text
