"""The layout of rule tables: where each table starts, its header, and the numbers in its cells."""

import csv
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import groupby
from typing import NamedTuple

from editrules.rules.errors import build_rule_error
from editrules.rules.language.tokens import parse_number

MISSING_MARKERS = ("", "NA", ".", "*")
HEADER_HINT = "The first line must be the header, with no title above it and no units below it."
_LIMIT_HEADER = re.compile(r"(?i)[vx]?\d|.*(upper|max|limit|bound|ratio).*|ub?|hi(gh)?")
_INFINITE = re.compile(r"(?i)[-+]?inf(inity)?")


class Line(NamedTuple):
    number: int  # 0 for the column names of a data frame
    cells: list[str]


class TextTable(NamedTuple):
    lines: list[Line]
    separator: str


def split_tables(text: str) -> Iterator[TextTable]:
    """Yield the tables in `text`. An empty line ends a table only if another table starts after it."""
    numbered_lines = enumerate(re.sub(r"\Asep=.\n", "\n", text).split("\n"), 1)  # Excel's separator declaration
    table: TextTable | None = None
    values: set[tuple[int, str]] = set()  # (column index, cell) in the rows of `table`
    for has_text, group in groupby(numbered_lines, lambda line: bool(line[1].strip())):
        if not has_text:
            continue
        block = list(group)
        first_line = block[0][1]
        separator = max(",;\t", key=first_line.count) if re.search("[,;\t]", first_line) else " "
        if table and _is_continuation(table.lines, values, _parse_block(block, table.separator)[0].cells):
            table.lines.extend(rows := _parse_block(block, table.separator))
        else:
            if table:
                yield table
            table, values = TextTable(_parse_block(block, separator), separator), set()
            rows = table.lines[1:]
        values.update(cell for row in rows for cell in enumerate(row.cells))
    if table:
        yield table


def _parse_block(block: Sequence[tuple[int, str]], separator: str) -> list[Line]:
    rows = csv.reader((f"{line.strip(' ')}\n" for _, line in block), delimiter=separator, skipinitialspace=True)
    offset = block[0][0] - 1
    try:
        return [Line(offset + rows.line_num, [cell.strip() for cell in cells]) for cells in rows]
    except csv.Error:
        raise build_rule_error("This table cannot be read. Check its quotes.", line=offset + rows.line_num) from None


def _is_continuation(lines: Sequence[Line], values: set[tuple[int, str]], cells: Sequence[str]) -> bool:
    """Return True if `cells`, which follow an empty line, are a row of the table `lines` and not a new table."""
    if len(cells) != len(lines[-1].cells):
        return False
    if len(lines) == 1 and not _is_limit_row(lines[0].cells):
        return True
    if _is_limit_row(cells) and not is_limit(cells[0]):  # a table of ratios or ranges may have no header
        is_limit_table = _is_limit_row(lines[0].cells) or any(map(is_limit_header, lines[0].cells[2:3]))
        return not (is_limit_table or all(map(is_limit, lines[-1].cells)))
    has_value = any(is_limit(cell) or re.search("[<>=(%]", cell) for cell in (cells if cells[0] else cells[1:]))
    return has_value or not values.isdisjoint(cell for cell in enumerate(cells) if cell[1])


def _is_limit_row(cells: Sequence[str]) -> bool:
    return len(cells) == 3 and bool(cells[2]) and is_limit(cells[2])


def split_header(lines: Sequence[Line]) -> tuple[list[str], list[Line]]:
    """Return the header and the rows, without R's row names and empty columns. Limit tables may have no header."""
    header, body = lines[0].cells, [line for line in lines[1:] if any(line.cells)]
    if _is_limit_row(header) and lines[0].number:
        header, body = ["V1", "V2", "V3"], [lines[0], *body]
    if not body:
        raise build_rule_error("The table has a header and no rows.", HEADER_HINT, line=lines[0].number)
    if all(len(line.cells) == len(header) + 1 for line in body):
        has_row_names = any(line.cells[-1] for line in body) or [line.cells[0] for line in body[:2]] == ["1", "2"]
        header = ["", *header] if has_row_names else [*header, ""]
    for line in body:
        if len(line.cells) != len(header):
            message = f"The row has {len(line.cells)} cells, and the header {len(header)}."
            raise build_rule_error(message, HEADER_HINT, line=line.number)
    indices = [index for index, name in enumerate(header) if name or any(line.cells[index] for line in body)]
    if header[indices[0]].lower() in ("", "id"):
        del indices[0]
    return [header[index] for index in indices], [select_cells(line, indices) for line in body]


def select_cells(line: Line, indices: Sequence[int]) -> Line:
    return Line(line.number, [line.cells[index] for index in indices])


def parse_cell_number(cell: str) -> Fraction | None:
    """Return the value of `cell`, which may have a decimal comma. `1,500` is ambiguous, and gives None."""
    cell = cell.replace("\u2212", "-")
    return None if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) else parse_number(cell.replace(",", "."))


def is_limit(cell: str) -> bool:
    return cell in MISSING_MARKERS or parse_cell_number(cell) is not None or bool(_INFINITE.fullmatch(cell))


def is_limit_header(name: str) -> bool:
    return bool(_LIMIT_HEADER.fullmatch(name[:100]))
