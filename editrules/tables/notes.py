"""Detection of rows that hold a note or a section heading instead of a record."""

import polars as pl

from editrules.tables import missing, notation

_SAMPLE_ROWS = 2_000
_NOTE_MARKER = r"^(?:[#*\u2020\u00a9\u00b9\u00b2\u00b3(\[]|[-=_]{3})|:(?:\s|$)"
_MIN_RECORDS_PER_CATEGORY = 4


def find_foreign_labels(labels: pl.Series, reference: pl.Series) -> pl.Series:
    """Return a mask of the `labels` that do not have the form of the values in `reference`, a column of ids.

    A label is foreign if all ids have a digit and it has none, or if it has a space, a period or a note marker such
    as "*" or "Source:" and no id does. Null is not foreign.
    """
    labels, reference = labels.str.strip_chars(), reference.str.strip_chars().drop_nulls()
    is_foreign = pl.repeat(False, len(labels), eager=True)
    if reference.is_empty():
        return is_foreign
    if reference.str.contains("[0-9]").all():
        is_foreign |= ~labels.str.contains("[0-9]")
        if not reference.str.contains("[-/:]").any():
            is_foreign |= labels.str.contains(r"\d[-/:]\d+[-/:]\d")  # a date or time of export
    for pattern in r"\s", r"\.", _NOTE_MARKER:
        if not reference.str.contains(pattern).any():
            is_foreign |= labels.str.contains(pattern)
    return is_foreign.fill_null(False)


def find_text_cells(cells: pl.Series, missing_codes: list[str]) -> pl.Series:
    """Return a mask of the `cells` that are neither numbers, nor dashes, nor a missing-value code."""
    codes = [code.rpartition("=")[2].strip() for code in missing_codes]
    cells = missing.mask_missing_words(missing.mask_missing_codes(cells, codes))
    return (
        ~notation.is_number(notation.normalize_signs(cells)) & cells.str.contains(r"[\w%`]|\p{Sc}$|[*=_-]{3}")
    ).fill_null(False)


def is_mostly_numeric(cells: pl.Series) -> bool:
    """Return True if over half of the filled `cells` are numbers."""
    cells = notation.normalize_signs(missing.mask_missing_codes(cells, ())).drop_nulls()
    return 2 * notation.is_number(cells).sum() > len(cells)


def find_note_rows(
    grid: pl.DataFrame, rows: pl.Series, filled_counts: pl.Series, id_column: str | None, missing_codes: list[str]
) -> pl.Series:
    """Return the `rows` that are notes. A unit that reported nothing but its id is a record.

    A note starts with a cell that does not fit its column. It has at most one more, which is not a value either.

    Parameters
    ----------
    grid : DataFrame
        The table's columns, with every row of the file.
    rows : Series
        The indices of the non-empty rows below the header.
    filled_counts : Series
        The number of filled cells in each row of `grid`.
    id_column : str or None
    missing_codes : list of str
        The option `missing`.
    """
    counts = filled_counts.gather(rows)
    is_sparse = counts <= (2 if (counts > 2).any() else 1)
    full_rows, candidates = rows.filter(~is_sparse), rows.filter(is_sparse)
    if full_rows.is_empty() or candidates.is_empty():
        return rows.clear()
    cells = grid[candidates].select(pl.all().str.strip_chars().replace("", None))
    follows_table = candidates > full_rows[-1]
    # An empty row sets a row apart only if empty rows do not also separate the records.
    is_set_apart = candidates - full_rows[-1] > follows_table.cum_sum()
    is_set_apart &= follows_table & (full_rows.diff() == 1).any()
    starts_as_note, has_started = (pl.repeat(False, len(candidates), eager=True) for _ in range(2))
    lacks_value = is_set_apart | (counts.filter(is_sparse) == 1)
    for column in (column for column in cells if column.count()):
        reference = grid[column.name].gather(full_rows).str.strip_chars()
        is_text = find_text_cells(column, missing_codes)
        is_first = column.is_not_null() & ~has_started
        is_misfit = _find_misfits(column, is_text, reference, follows_table, is_set_apart)
        if id_column and column.name != id_column:
            is_misfit |= is_text & cells[id_column].is_null()
        # Among the records, a word in another column is a bad value, which must be reported and not dropped.
        starts_as_note |= is_first & is_misfit & (follows_table | (column.name in (id_column, grid.columns[0])))
        is_record_count = follows_table & (column == str(len(full_rows)))
        lacks_value |= has_started & (is_record_count | is_text & is_mostly_numeric(reference.head(_SAMPLE_ROWS)))
        lacks_value |= is_first & column.str.ends_with(":")
        has_started |= is_first
    return candidates.filter((starts_as_note & lacks_value).fill_null(False))


def _find_misfits(
    cells: pl.Series, is_text: pl.Series, reference: pl.Series, follows_table: pl.Series, is_set_apart: pl.Series
) -> pl.Series:
    """Return a mask of the `cells` that do not fit the column `reference`. After the table, less evidence suffices."""
    is_misfit = is_text & find_foreign_labels(cells, reference)
    sample = reference.gather_every(len(reference) // _SAMPLE_ROWS + 1)
    if is_mostly_numeric(sample):
        return is_misfit
    is_new = ~cells.is_in(reference.implode())
    if sample.n_unique() * _MIN_RECORDS_PER_CATEGORY <= len(sample):
        return is_misfit | (is_new & is_text & follows_table)
    if not sample.str.contains("[0-9]").all():  # names
        return is_misfit | (is_new & is_text & is_set_apart)
    return is_misfit | (is_set_apart & ~_get_patterns(cells).is_in(_get_patterns(sample).implode()))


def _get_patterns(ids: pl.Series) -> pl.Series:
    """Return "a9" for "B0001"."""
    return ids.str.replace_all(r"\p{L}+", "a").str.replace_all("[0-9]+", "9")
