"""Alignment of a table with its rules, where the file's format and not the respondent causes a mismatch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.rules import codes
from editrules.rules.language.tokens import parse_number
from editrules.rules.ruleset import Equals, RuleSet
from editrules.tables.frames import read_polars_frame
from editrules.tables.table import Cells, Table, normalize_name

_FLOAT32_INTEGER_LIMIT = 2**24  # smaller integers, and their sums, are exact


def align_table(table: Table, ruleset: RuleSet) -> Table:
    """Return `table` with categories spelled as `ruleset` lists them, and float32 rounding removed from balances."""
    # A name may belong to another period's table. Binding the rules reports any that is absent.
    column_of = {name: table.find_column(name) or name for name in ruleset.fields}
    for column, listed in codes.collect_named_codes(ruleset.rules, column_of).items():
        texts = list(dict.fromkeys(code for code in listed if isinstance(code, str)))
        if texts and column in table.frame and column != table.id_name:
            table = _respell_categories(table, column, texts)
    return _reconcile_float32_balances(table, ruleset, column_of)


def _get_spelling_key(text: str) -> object:
    number = parse_number(text)
    return normalize_name(text) if number is None else number


def _is_zero_padded(code: str) -> bool:
    return code.startswith("0") and code[1:2].isdecimal()


def _respell_categories(table: Table, column: str, listed: list[str]) -> Table:
    """Map cells to the listed codes that no cell has, by value label, or else ignoring letter case and lost zeros."""
    cells = table.get_categories(column, listed)
    observed = set(cells.drop_nulls().unique())
    unlisted = observed.difference(listed)
    if not unlisted:
        return table
    by_key = defaultdict(list)
    for code in listed:
        by_key[_get_spelling_key(code)].append(code)
    labels = table.cells.value_labels.get(column, {})
    uses_labels = observed == unlisted and any(_get_spelling_key(label) in by_key for label in labels.values())
    # If the file keeps the padding of some code, a cell without it is another code: 11 is not 011.
    keeps_padding = any(map(_is_zero_padded, observed.intersection(listed)))
    # If the file spells some word as the rules do, another spelling is a reporting error, to be edited and logged.
    keeps_words = any(parse_number(code) is None for code in observed.intersection(listed))
    spellings = {}
    for cell in sorted(unlisted):
        text = labels.get(cell, cell) if uses_labels else cell
        match = by_key.get(_get_spelling_key(text), [])
        is_distinct = keeps_words if parse_number(text) is None else keeps_padding
        if len(match) == 1 and match[0] not in observed and not is_distinct:
            if not uses_labels and _is_zero_padded(cell) and len(cell) > len(match[0]):
                # Restoring zeros that a spreadsheet dropped loses nothing, but removing them would rewrite the codes.
                raise InputError(
                    f"The code at {table.format_location((cells == cell).arg_true()[0], column)} has leading zeros "
                    "that the code in the rules lacks. List the codes as the file has them, or as unquoted numbers."
                )
            text = match[0]
        if text != cell:
            spellings[cell] = text
    _check_detected_encoding(table, column, unlisted - spellings.keys(), set(listed) - observed - {*spellings.values()})
    if not spellings:
        return table
    table = table.replace_columns(Cells(cells.replace(spellings).fill_null(table.frame[column]).to_frame(column)))
    source = "by their value labels" if uses_labels else "despite letter case or lost zeros"
    table.add_warning(f"The codes in column '{column}' were matched to those in the rules {source}.")
    return table


def _check_detected_encoding(table: Table, column: str, unlisted: set[str], unobserved: set[str]) -> None:
    """Reject cells that differ from a listed code only in non-ASCII characters, if the encoding was a guess."""

    def collect_ascii_parts(texts: Iterable[str]) -> set[bytes]:
        return {text.encode("ascii", "ignore") for text in texts if not text.isascii()}

    if table.cells.has_guessed_code_page and collect_ascii_parts(unlisted) & collect_ascii_parts(unobserved):
        raise InputError(
            f"Read as {table.cells.encoding}, column '{column}' does not match the non-ASCII codes in the rules. "
            "Set the option 'encoding', or save the data and the rules as UTF-8."
        )


def _reconcile_float32_balances(table: Table, ruleset: RuleSet, column_of: Mapping[str, str]) -> Table:
    """Make each balance exact in the records where it holds up to the precision of float32.

    A float32 has about 7 digits, so 475.12 + 225.84 is stored as 700.95996. A sum of m terms, each rounded when it was
    stored and again when it was added, is off by at most about m units in the last place of the largest. Within that
    bound the total is replaced with the exact sum. Subtotals come first, and a balance never changes a field of an
    earlier one.
    """
    float32_columns = {name for name, column in table.cells.typed_columns.items() if column.dtype == pl.Float32}
    if not float32_columns:
        return table
    values: dict[str, FloatArray] = {}
    corrections: dict[str, FloatArray] = {}
    decimals: dict[str, int] = {}
    for balance in _sort_balances(ruleset):
        weights = {column_of[name]: float(weight) for name, weight in balance.terms}
        if float32_columns.isdisjoint(weights) or not all(map(table.is_numeric, weights)):
            continue
        free = [column for column in weights if column not in values and abs(weights[column]) == 1]
        for column in weights.keys() - values.keys():
            values[column], decimals[column] = table.get_numbers(column).to_floats(), table.get_numbers(column).decimals
        if not free:
            continue
        total = column_of[balance.total] if balance.total else None
        if total is None or total not in free:
            total = max(free, key=lambda column: np.nansum(np.abs(values[column])))
        terms = np.array([weight * values[column] for column, weight in weights.items()])
        magnitudes = np.abs(terms).max(0)
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = len(weights) * np.spacing(magnitudes.astype(np.float32)).astype(float)
        bounds[(terms % 1 == 0).all(0) & (np.abs(terms).sum(0) < 2 * _FLOAT32_INTEGER_LIMIT)] = 0
        bounds += sum(abs(weight) * corrections.get(column, 0) for column, weight in weights.items())
        residuals = (terms.sum(0) - float(balance.value)) / weights[total]
        stored = values[total]
        if all(weight.is_integer() for weight in weights.values()):
            decimals[total] = min(max(decimals[column] for column in weights if column != total), 15)
        # Where the balance fails or has a missing term, the total still loses the digits that are only rounding error.
        rounded = stored.round(decimals[total])
        is_noise = np.abs(rounded - stored) <= np.fmax(bounds, 2 * np.spacing(np.abs(stored).astype(np.float32)))
        exact = (stored - residuals).round(decimals[total])
        values[total] = np.where(np.abs(residuals) <= bounds, exact, np.where(is_noise, rounded, stored))
        corrections[total] = np.nan_to_num(np.abs(values[total] - stored))
    changed = [
        pl.Series(column, values[column], nan_to_null=True) for column in corrections if corrections[column].any()
    ]
    return table.replace_columns(read_polars_frame(pl.DataFrame(changed))) if changed else table


def _sort_balances(ruleset: RuleSet) -> list[Equals]:
    """Return the balances, each after those whose total is one of its terms."""
    conditions = (condition for rule in (*ruleset.hard, *ruleset.soft) for condition in rule.iterate_conditions())
    balances = [item for item in conditions if isinstance(item, Equals) and len(item.terms) > 1 and not item.negated]
    by_total = defaultdict(list)
    for index, balance in enumerate(balances):
        by_total[balance.total].append(index)
    graph = {
        index: [other for name, _ in balance.terms if name != balance.total for other in by_total.get(name, ())]
        for index, balance in enumerate(balances)
    }
    try:
        return [balances[index] for index in TopologicalSorter(graph).static_order()]
    except CycleError:
        return balances
