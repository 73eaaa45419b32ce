"""Detection of totals, subtotals and means among the records, by their values.

A totals row passes the balance edits, so it would be edited as one more respondent and double every estimate. The
evidence that a row is a total is measured in bits: a value x that matches a sum to within d, in a column whose values
are multiples of u, contributes log2(x / (2 d + u)), since an unrelated value matches that well with about that chance.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray
from editrules.errors import InputError
from editrules.tables import limits, missing, notation, notes
from editrules.tables.options import TableOptions
from editrules.tables.table import Cells, describe_rows, normalize_name

_SAMPLE_ROWS = 200
_MAX_COMPARED_COLUMNS = 8
_MAX_TOP_ROWS, _MAX_BOTTOM_ROWS = 4, 8  # of summary rows before and after the records
_MIN_RECORD_COUNT = 4  # for a sum to count without an unusual label
_MIN_SUBTOTAL_UNITS = 20  # smaller values match a sum by chance
_MAX_SUBTOTAL_CANDIDATES = 100
_MAX_ROWS_FOR_SUBTOTALS = 100_000
_CERTAIN_BITS = 24
_PROBABLE_BITS = 11  # enough, in the first or last row, to ask the user
_TOTALS_LABEL = r"(?i)^(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|insgesamt|totaal|totale|totalt):?$"


class _Amounts(NamedTuple):
    values: FloatArray  # (record_count, column_count), with NaN for missing values
    units: FloatArray  # the spacing of each column's values


def remove_summary_rows(cells: Cells, options: TableOptions, *, can_remove: bool) -> Cells:
    """Return `cells` without rows of totals, means and the like. Raise InputError if a row may or may not be one.

    Parameters
    ----------
    cells : Cells
    options : TableOptions
        `id` is used.
    can_remove : bool
        False for a data frame, whose result must keep its rows. A summary row is then an error.
    """
    if not 2 < cells.frame.height <= limits.MAX_SHEET_ROWS:
        return cells
    id_name = normalize_name(options.id or "id")
    id_column = next((name for name in cells.frame.columns if normalize_name(name) == id_name), None)
    amounts = _read_amounts(cells, id_column)
    labels = cells.frame[id_column or cells.frame.columns[0]].str.strip_chars().replace("", None)
    if (index := _find_subtotal(amounts, labels)) is not None:
        raise _build_error(cells, index, "is a subtotal of the rows next to it. Remove all subtotals and totals.")
    indices = _find_summary_rows(cells, amounts, labels)
    if not indices:
        return cells
    if not can_remove:
        raise _build_error(cells, indices[0], "holds totals or other statistics of the records. Remove it.")
    row_numbers = [cells.get_row_number(index) for index in indices]
    warning = f"{describe_rows(row_numbers)} left out, for holding totals or other statistics of the records."
    records = cells.select_rows(pl.Series(np.delete(np.arange(cells.frame.height), indices)))
    return replace(records, warnings=(*cells.warnings, warning))


def _build_error(cells: Cells, index: int, reason: str) -> InputError:
    return InputError(f"Row {cells.get_row_number(index)} {reason}")


def _read_amounts(cells: Cells, id_column: str | None) -> _Amounts:
    """Parse the numeric columns with the most distinct values. Cells that are not numbers become NaN."""
    sample = cells.frame.gather_every(cells.frame.height // _SAMPLE_ROWS + 1).drop(id_column or [])
    counts = sample.select(pl.all().filter(pl.all().str.contains("[0-9]")).n_unique()).row(0) if sample.width else ()
    columns: list[FloatArray] = []
    units = []
    for count, name in sorted(zip(counts, sample.columns, strict=True), key=lambda pair: -pair[0]):
        if len(columns) == _MAX_COMPARED_COLUMNS or not count:
            break
        is_plain = notation.is_canonical_column(sample[name].drop_nulls(), point_allowed=True)
        if not is_plain and not notes.is_mostly_numeric(sample[name]):
            continue
        text = cells.frame[name]
        values = text.cast(pl.Float64, strict=False)
        if name not in cells.stored_numbers and (not is_plain or values.null_count() > text.null_count()):
            values = _parse_leniently(text)
        array = values.to_numpy()
        columns.append(np.where(np.abs(array) < 1e100, array, np.nan))
        units.append(_infer_unit(columns[-1][:: len(array) // _SAMPLE_ROWS + 1]))
    return _Amounts(np.array(columns).reshape(len(columns), cells.frame.height).T, np.array(units))


def _parse_leniently(text: pl.Series) -> pl.Series:
    """An ambiguous mark is read as a thousands separator, which at worst scales the whole column."""
    text = notation.normalize_signs(text.str.strip_chars())
    text = missing.mask_cells(text, ~notation.is_number(text))
    evidence = notation.collect_notation_evidence(text)
    mark = next(iter(evidence.decisive_rows), "," if "." in evidence.ambiguous_rows else ".")
    return notation.convert_to_canonical(missing.mask_cells(text, ~notation.is_number(text, mark)), mark).cast(
        pl.Float64
    )


def _infer_unit(values: FloatArray) -> float:
    """Return the greatest common divisor of `values`, to at most four decimals."""
    scaled = np.rint(values[np.abs(values) < 1e14] * 1e4).astype(np.int64)
    return float(max(np.gcd.reduce(scaled), 1) / 1e4)


def _compute_match_bits(row: FloatArray, terms: FloatArray, units: FloatArray) -> float:
    """Return the evidence that `row` holds the column sums of `terms`, or 0 unless half of its non-zero values do."""
    terms = np.nan_to_num(terms)
    sums, magnitudes = terms.sum(0), np.abs(row)
    differences = np.abs(row - sums)
    # A total of unrounded values differs from that of the rounded ones by a standard deviation of sqrt(n / 12) units.
    is_match = (differences <= units * (0.5 + np.sqrt(len(terms)))) & (differences < 0.01 * magnitudes)
    if 2 * is_match.sum() < max((magnitudes > 0).sum(), 1):
        return 0
    # The largest term is no evidence, or a duplicate of the dominant record would count as a total.
    remainders = np.abs(terms).sum(0) - np.abs(terms).max(0)
    ratios = np.minimum(magnitudes, remainders) / (2 * differences + units)
    distinct = np.flatnonzero(is_match)[np.unique(row[is_match], return_index=True)[1]]
    return float(np.log2(ratios[distinct].clip(1)).sum())


def _find_subtotal(amounts: _Amounts, labels: pl.Series) -> int | None:
    """Return the first row that is the sum of a block of adjacent rows, but not of nearly all rows.

    One such row with an ordinary id may be a parent company, so it counts only if there is a second.
    """
    record_count = len(amounts.values)
    if record_count > _MAX_ROWS_FOR_SUBTOTALS:
        return None
    values = np.nan_to_num(amounts.values)
    key_index = next((index for index, column in enumerate(values.T) if column.min() >= 0), None)
    if key_index is None:
        return None
    cumulative = np.vstack([np.zeros(values.shape[1]), values.cumsum(0)])
    key, key_sums, unit = values[:, key_index], np.ascontiguousarray(cumulative[:, key_index]), amounts.units[key_index]
    rows, found = np.arange(record_count), set()
    for inner_edge, sign in (rows, -1), (rows + 1, 1):
        # The running sum of a non-negative column is sorted, so bisection finds the block's other edge.
        outer_edge = np.searchsorted(key_sums, key_sums[inner_edge] + sign * key - 1.5 * unit).clip(0, record_count)
        sizes = np.abs(outer_edge - inner_edge)
        is_candidate = (np.abs(np.abs(key_sums[outer_edge] - key_sums[inner_edge]) - key) <= 1.5 * unit) & (sizes > 1)
        is_candidate &= key > _MIN_SUBTOTAL_UNITS * unit
        candidates = rows[is_candidate]
        sums = sign * (cumulative[outer_edge[candidates]] - cumulative[inner_edge[candidates]])
        is_close = (np.abs(sums - values[candidates]) <= 0.01 * np.abs(sums)) | (values[candidates] == 0)
        for index in candidates[is_close.mean(1) > 0.6][:_MAX_SUBTOTAL_CANDIDATES]:
            start, stop = sorted((inner_edge[index], outer_edge[index]))
            bits = _compute_match_bits(values[index], values[start:stop], amounts.units)
            is_part = key[index] < 0.4 * key_sums[-1] or stop - start < record_count // 2
            if bits >= _CERTAIN_BITS + np.log2(record_count) and is_part:
                found.add(int(index))
    indices = sorted(found)
    if len(indices) == 1 and not _find_foreign_rows(labels, indices)[0]:
        return None
    return indices[0] if indices else None


def _find_foreign_rows(labels: pl.Series, indices: list[int]) -> BoolArray:
    """Return, for each of `indices`, whether its label is missing or unlike those of all the other rows."""
    candidates, others = labels.gather(indices), labels.clone().scatter(indices, None)
    is_unlabelled = candidates.is_null() & (others.null_count() == len(indices))
    return (notes.find_foreign_labels(candidates, others) | is_unlabelled).to_numpy()


def _find_summary_rows(cells: Cells, amounts: _Amounts, labels: pl.Series) -> list[int]:
    values, units = amounts
    record_count = len(values)
    column_sums = np.nansum(values, 0)
    # The records are a contiguous range, with a few summary rows before or after it. Try the largest range first.
    margins = sorted(product(range(_MAX_TOP_ROWS + 1), range(_MAX_BOTTOM_ROWS + 1)), key=sum)
    for top_count, bottom_count in (margin for margin in margins if 0 < sum(margin) <= record_count - 2):
        outside = [*range(top_count), *range(record_count - bottom_count, record_count)]
        sums = column_sums - np.nansum(values[outside], 0)
        if not (np.abs(values[outside] - sums) < 0.01 * np.abs(sums)).any():
            continue
        records = values[top_count : record_count - bottom_count]
        bits = np.array([_compute_match_bits(values[index], records, units) for index in outside])
        if not bits.any():
            continue
        is_foreign = _find_foreign_rows(labels, outside)
        if len(records) < _MIN_RECORD_COUNT and not is_foreign.any():
            continue
        if ((bits >= _CERTAIN_BITS) | (bits > 0) & is_foreign).any():
            for index in (index for index in outside if not _matches_statistic(values[index], records, units)):
                reason = (
                    "lies outside the rows that a row of totals sums. Remove the totals, and it too if it is no record."
                )
                raise _build_error(cells, index, reason)
            return outside
        if len(outside) == 1 and bits[0] >= _PROBABLE_BITS:
            reason = "equals the sum of all other rows. Remove it or, if it is a record, move it among the others."
            raise _build_error(cells, outside[0], reason)
    if values.size and record_count > _MIN_RECORD_COUNT:
        largest = int(np.nan_to_num(np.abs(values[:, 0])).argmax())
        others = column_sums - np.nan_to_num(values[largest])
        is_close = (np.abs(values[largest] - others) < 0.01 * np.abs(others)).any()
        if is_close and _compute_match_bits(values[largest], np.delete(values, largest, 0), units) >= _CERTAIN_BITS:
            return [largest]
    return _find_labelled_summary_rows(cells, amounts, labels)


def _matches_statistic(row: FloatArray, records: FloatArray, units: FloatArray) -> bool:
    """Return True if one descriptive statistic of `records` matches half of the values in `row`, up to rounding."""
    is_compared = ~np.isnan(row) & ~np.isnan(records).all(0)
    if not is_compared.any():
        return True
    row, records, units = row[is_compared], records[:, is_compared], units[is_compared]
    counts, sums = (~np.isnan(records)).sum(0), np.nansum(records, 0)
    sds = np.sqrt(np.nanvar(records, 0) * counts / np.maximum(counts - 1, 1))
    statistics = [sums, sums / counts, counts, sds, *np.nanquantile(records, [0, 0.25, 0.5, 0.75, 1], axis=0)]
    tolerances = np.maximum(units, np.where(row % 1 == 0, 0.5, 0.05)) + 1e-3 * np.abs(row)
    return any((np.abs(row - statistic) <= tolerances).mean() >= 0.5 for statistic in statistics)


def _find_labelled_summary_rows(cells: Cells, amounts: _Amounts, labels: pl.Series) -> list[int]:
    """Examine the first and last rows for statistics other than a plain sum, such as means or weighted totals."""
    frame, record_count = cells.frame, cells.frame.height
    edges = sorted({0, *range(max(record_count - _MAX_BOTTOM_ROWS, record_count // 2 + 1), record_count)})
    is_foreign = dict(zip(edges, _find_foreign_rows(labels, edges), strict=True))
    candidates = [index for index in edges if all(is_foreign[other] for other in edges if other >= index > 0)]
    candidates = [index for index in candidates if is_foreign[index]]
    records = np.delete(amounts.values, candidates, axis=0) if candidates else amounts.values
    summary_rows = []
    for index in sorted({0, record_count - 1, *candidates}):
        first_cells = pl.Series(frame.row(index), dtype=pl.String).str.strip_chars().replace("", None).drop_nulls()
        row = amounts.values[index]
        is_testable = index in candidates and (np.abs(row) > 0).any() and len(records) >= _MAX_BOTTOM_ROWS
        if is_testable and (np.abs(row) > 0).sum() > 2 and _matches_statistic(row, records, amounts.units):
            summary_rows.append(index)
        elif (is_testable and _lacks_descriptive_cells(frame, index, labels.name, candidates)) or (
            first_cells.head(1).str.contains(_TOTALS_LABEL).any()
            and sum((column == first_cells[0]).sum() for column in frame) <= 1
        ):
            reason = "looks like a row of totals or other statistics. Remove it, or give it an id like the others."
            raise _build_error(cells, index, reason)
    return summary_rows


def _lacks_descriptive_cells(frame: pl.DataFrame, index: int, label_column: str, candidates: list[int]) -> bool:
    """Return True if the row is empty in all text columns that every record fills, and there is such a column."""
    columns = [
        column
        for column in frame.drop(label_column)
        if column.null_count() <= len(candidates) and not notes.is_mostly_numeric(column.head(_SAMPLE_ROWS))
    ]
    return bool(columns) and all(column[index] is None for column in columns)
