"""Rules as tables: EditImputeCont's three tables, structural zeros, and lists of validate rules or Banff edits."""

import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from editrules.rules.errors import build_rule_error
from editrules.rules.formats.banff_tables import EDIT_COLUMNS, EditRow, read_edit_table
from editrules.rules.formats.strata import format_membership, is_stratum_column, restrict_to_stratum
from editrules.rules.formats.table_layout import (
    HEADER_HINT,
    MISSING_MARKERS,
    Line,
    is_limit,
    is_limit_header,
    parse_cell_number,
    select_cells,
    split_header,
    split_tables,
)
from editrules.rules.language.reader import Heading, Reader, parse_soft_flag
from editrules.rules.language.tokens import format_number, format_sum, quote_name

_RULE_COLUMNS = ("rule", "expr", "edit")
_RULE_TABLE_COLUMNS = (*_RULE_COLUMNS, "soft", "softvar")
_UPPER_COLUMNS = ("upper", "max", "maximum", "limit")
_NAMED_COLUMNS = {  # for each position, the headers that identify it
    "ratios": (("numerator",), ("denominator",), _UPPER_COLUMNS),
    "ranges": (("field", "variable", "name"), ("lower", "min", "minimum"), _UPPER_COLUMNS),
}
_NEGATIVE_NUMBER = re.compile(r"[-\u2212\u2013] ?\d[\d.,]*|\d[\d.,]*-|\(\d[\d.,]*\)")


def looks_like_table(text: str) -> bool:
    """Return True if `text` has several lines, and the first has several cells and no rule syntax."""
    lines = text.lstrip().split("\n", 2)
    if len(lines) < 2 or re.search(r"[<>=!#%&|(\[≤≥]|^if\b|\bin\b|:", re.sub(r'"[^"]*"', "", lines[0])):
        return False
    return bool(re.search(r'[,;\t]|" "', lines[0].strip().rstrip(";")))


def read_tables(reader: Reader, text: str, kind: str | None) -> None:
    """Add the tables in `text`, separated by empty lines, to `reader`. A `kind` of None is inferred per table."""
    for lines, separator in split_tables(text):
        with reader.collect_errors(None, None):
            read_lines(reader, lines, kind, may_group_digits=separator == ";")


def read_lines(reader: Reader, lines: Sequence[Line], kind: str | None = None, may_group_digits: bool = False) -> None:
    """Add one table to `reader`.

    Parameters
    ----------
    reader
        Receives the rules and the errors.
    lines
        The header and the rows.
    kind
        One of TABLE_KINDS, or None to infer it.
    may_group_digits
        Whether the point in `50.000` could be a thousands separator, in which case the cell is rejected.
    """
    header, body = split_header([Line(number, [cell.strip() for cell in cells]) for number, cells in lines])
    names = [name.lower() for name in header]
    rows = [dict(zip(header, line.cells, strict=True)) for line in body]
    if set(EDIT_COLUMNS) <= set(names):
        read_edit_table(reader, [EditRow(line.number, row) for line, row in zip(body, rows, strict=True)])
        return
    if not kind and (column := next((name for name in _RULE_COLUMNS if name in names), None)):
        for line, row in zip(body, rows, strict=True):
            _read_rule_row(reader, row, column, line.number)
        return
    strata: list[Mapping[str, str]] = [{}] * len(body)
    for named_kind, column_headers in _NAMED_COLUMNS.items():
        if kind in (None, named_kind) and (indices := _find_named_columns(names, column_headers)):
            kind, body = named_kind, [select_cells(line, indices) for line in body]
            strata = [{name: row[name] for index, name in enumerate(header) if index not in indices} for row in rows]
    with reader.collect_errors(None, None, lines[0].number):
        if kind not in _NAMED_COLUMNS and not (header and all(header)):
            raise build_rule_error("A column of the table has no name.", HEADER_HINT)
        _read_rows(reader, header, body, strata, kind or _infer_table_kind(header, body), may_group_digits)


def _read_rule_row(reader: Reader, row: Mapping[str, str], rule_column: str, line: int) -> None:
    entry = {header.lower(): cell for header, cell in row.items()}
    name, label, text = entry.get("name"), entry.get("label") or entry.get("description", ""), entry[rule_column]
    with reader.collect_errors(name, line), restrict_to_stratum(reader, row, _RULE_TABLE_COLUMNS):
        soft = parse_soft_flag(entry.get("soft", ""))
        if (indicator := entry.get("softvar", "")) not in MISSING_MARKERS:  # as in "if (S1 == 0) rule"
            soft, text = True, re.sub(rf"\Aif *\( *{re.escape(indicator)} *== *0 *\)", "", text)
        reader.read_text(text, Heading(reader.make_unique_name(name) if name else None, label, soft), line)


def _read_rows(
    reader: Reader,
    header: list[str],
    body: list[Line],
    strata: Sequence[Mapping[str, str]],
    kind: str,
    may_group_digits: bool,
) -> None:
    name_prefix, description, format_row = _KINDS[kind]
    reader.notes.append(f"A table was read as {description}")
    if kind == "balances" and header == [f"V{position + 1}" for position in range(len(header))]:
        reader.by_position = tuple(header)
    for row_number, (number, cells) in enumerate(body, 1):
        name = reader.make_unique_name(f"{name_prefix}_{row_number}")
        with reader.collect_errors(name, number), restrict_to_stratum(reader, strata[row_number - 1], ()):
            if kind in _NAMED_COLUMNS and len(cells) != 3:
                raise build_rule_error(f"A table of {kind} has three columns.")
            if (
                may_group_digits
                and kind != "zeros"
                and any(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for cell in cells)
            ):
                message = "In a table with semicolons, a point before three digits may be a thousands separator."
                raise build_rule_error(message, "Remove it, or append a 0 if it is a decimal point.")
            reader.read_text(format_row(header, cells), Heading(name), number)


def _find_named_columns(names: Sequence[str], column_headers: Sequence[Sequence[str]]) -> list[int] | None:
    """Return the index in `names` of each expected column, if all are present and no other column holds a limit."""
    matches = [[index for index, name in enumerate(names) if name in headers] for headers in column_headers]
    if any(len(indices) != 1 for indices in matches):
        return None
    others = [name for index, name in enumerate(names) if [index] not in matches]
    if any(is_stratum_column(name) and re.search("lower|upper|^min|^max|limit|bound", name) for name in others):
        return None
    return [indices[0] for indices in matches]


def _infer_table_kind(header: list[str], body: list[Line]) -> str:
    rows = [line.cells for line in body]
    if len(header) == 3 and is_limit_header(header[2]) and not any(is_limit(row[0]) for row in rows):
        return "ranges" if any(is_limit(row[1]) for row in rows) else "ratios"
    numbers = [[parse_cell_number(cell or "0") for cell in row] for row in rows]
    if all(None not in row for row in numbers) and any((number or 0) < 0 for row in numbers for number in row):
        return "balances"
    if _resembles_other_kind(header, rows):
        raise build_rule_error(
            "The table resembles ratios, ranges or balances, but has an extra column, row or character.",
            f"{HEADER_HINT} Numbers must be plain. For structural zeros, set 'rules_format' to 'zeros'.",
        )
    return "zeros"


def _resembles_other_kind(header: list[str], rows: list[list[str]]) -> bool:
    """Any table is valid as structural zeros, so a malformed table of another kind must not be inferred as one."""
    if {name.lower() for name in header} & {"numerator", "denominator", "lower", "upper"}:
        return True
    if len(header) == 1 and any(re.search("[,;\t]", row[0]) for row in rows):
        return True
    return any(
        any(map(_NEGATIVE_NUMBER.fullmatch, row)) and any(re.fullmatch(r"[\d.,]*\d", cell) for cell in row) and all(row)
        for row in rows
    )


def _format_limit(cell: str) -> str | None:
    if not is_limit(cell):
        raise build_rule_error("A limit must be a plain number with no thousands separator, Inf or empty.")
    number = parse_cell_number(cell)
    return None if number is None else format_number(number)


def _format_ratio(_: list[str], cells: list[str]) -> str:
    if (limit := _format_limit(cells[2])) is None:
        raise build_rule_error("The ratio has no upper limit.", "Give one, or remove the row.")
    return f"{quote_name(cells[0])} <= {limit} * {quote_name(cells[1])}"


def _format_range(_: list[str], cells: list[str]) -> str:
    field, lower, upper = quote_name(cells[0]), _format_limit(cells[1]), _format_limit(cells[2])
    if upper is None:
        return f"{field} >= {lower or '-Inf'}"
    return f"{field} <= {upper}" if lower is None else f"{lower} <= {field} <= {upper}"


def _format_balance(header: list[str], cells: list[str]) -> str:
    weights = [parse_cell_number(cell or "0") for cell in cells]
    terms = [(name, weight) for name, weight in zip(header, weights, strict=True) if weight]
    if None in weights or not terms:
        raise build_rule_error("A balance is a row of numbers, not all zero.")
    constant = sum((weight for name, weight in terms if name == "CONSTANT"), Fraction(0))
    sides = [
        [(name, abs(weight)) for name, weight in terms if (weight > 0) == left and name != "CONSTANT"]
        for left in (True, False)
    ]
    return f"{format_sum(sides[0])} == {format_sum(sides[1], constant)}"


def _format_structural_zero(header: list[str], cells: list[str]) -> str:
    parts = [
        format_membership(name, cell) for name, cell in zip(header, cells, strict=True) if cell not in MISSING_MARKERS
    ]
    if not parts:
        raise build_rule_error("The row names no code, so it would rule out every record.", "Remove it.")
    return f"not ({' and '.join(parts)})"


_KINDS: dict[str, tuple[str, str, Callable[[list[str], list[str]], str]]] = {
    "ratios": ("ratio", "ratios: numerator <= limit * denominator.", _format_ratio),
    "ranges": ("range", "ranges: field, lower limit, upper limit.", _format_range),
    "balances": ("balance", "balances, which are exact unless the option 'tolerance' is set.", _format_balance),
    "zeros": (
        "zero",
        "structural zeros: each row is a combination of codes that cannot occur.",
        _format_structural_zero,
    ),
}
TABLE_KINDS = tuple(_KINDS)
