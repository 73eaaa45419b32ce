"""Edit groups in rule tables: the further columns of a row restrict its rule to one stratum of the records."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from editrules.rules.formats.table_layout import MISSING_MARKERS
from editrules.rules.language.reader import Reader
from editrules.rules.language.tokens import quote_name, quote_text

_CONDITION_COLUMN = "condition"
_METADATA_COLUMNS = re.compile(
    r"(?i)_.*|(comment|description|label|note|remark|message|explanation|reference)s?|name|author|owner|origin|source"
    r"|created|modified|updated|version|language|severity|(rule|edit)_?id|meta\b.*"
)


def is_stratum_column(name: str, reserved_names: Collection[str] = ()) -> bool:
    """Return True unless the header `name` is empty, describes the rule, or is in `reserved_names`."""
    return bool(name) and name.lower() not in reserved_names and not _METADATA_COLUMNS.fullmatch(name)


def _format_code(cell: str) -> str:
    return cell if re.fullmatch("0|-?[1-9][0-9]*|TRUE|FALSE", cell) else quote_text(cell)


def format_membership(column: str, cell: str) -> str:
    """Return the condition that `column` has the code `cell`. An integer or Boolean matches any of its spellings."""
    return f"{quote_name(column)} in [{_format_code(cell)}]"


@contextmanager
def restrict_to_stratum(reader: Reader, row: Mapping[str, str], reserved_names: Collection[str]) -> Iterator[None]:
    """Make the rules that `reader` reads in this block conditional on the stratum cells of `row`.

    An empty cell stands for every stratum. The column `condition` holds rule text instead of a code.
    """
    conditions = []
    for column, cell in row.items():
        if cell in MISSING_MARKERS or not is_stratum_column(column, reserved_names):
            continue
        if column.lower() != _CONDITION_COLUMN:
            conditions.append(format_membership(column, cell))
            reader.strata[column] = None
        elif cell.upper() != "TRUE":
            conditions.append(f"({cell})")
    reader.stratum_condition = " and ".join(conditions)
    try:
        yield
    finally:
        reader.stratum_condition = ""
