"""Sorts, filters and summarizes the result index in the working directory."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from editrules.errors import InputError
from editrules.tables.dates import parse_dates
from workers.review import result_index
from workers.review.queries import Condition, Progress, Query, Step
from workers.review.record_state import normalize_number
from workers.review.result_index import Column, Layout, ResultIndex

_COMPARISONS = {"is": pl.Expr.eq, "at-least": pl.Expr.ge, "at-most": pl.Expr.le}
_OUTLOOK_STEP_COUNT = 40
_MAX_PARTIAL_SORT_OFFSET = 10_000  # Beyond this offset, a full sort is faster than a top-k selection.


def search_records(
    query: Query, reviewed: Sequence[int], positions: Sequence[tuple[int, float]]
) -> tuple[int, list[int]]:
    """Return the count of matching records, and the page's record numbers.

    Parameters
    ----------
    query : Query
    reviewed : sequence of int
        The numbers of the reviewed records.
    positions : sequence of (int, float)
        The number and position of each record that has moved in the review list.
    """
    layout = ResultIndex(Path()).layout
    matches = _scan_keys(positions).filter(_build_filters(query, layout, reviewed))
    sort_keys = {f"key {index}": key for index, key in enumerate(_build_sort_keys(query, layout))}
    descending = [query.descending] * len(sort_keys)
    if query.id.strip() and "after_rank" not in query.model_fields_set:  # A cursor requires the order of positions.
        ids, requested_id = pl.col("id").str.strip_chars(), query.id.strip()
        match_level = (ids == requested_id).cast(pl.Int8) + (ids.str.to_lowercase() == requested_id.lower())
        sort_keys, descending = {"match_level": match_level} | sort_keys, [True, *descending]
    keys = matches.select("record", **sort_keys).collect()
    if query.offset < _MAX_PARTIAL_SORT_OFFSET:
        ordered = keys.lazy().sort(*sort_keys, "record", descending=[*descending, False], nulls_last=True)
    else:
        ordered = keys.sort(*sort_keys, descending=descending, nulls_last=True, maintain_order=True).lazy()
    return keys.height, ordered.slice(query.offset, query.limit).collect()["record"].to_list()


def _scan_keys(positions: Sequence[tuple[int, float]]) -> pl.LazyFrame:
    """Return the keys, with `rank` replaced by the current position."""
    keys = pl.scan_parquet(result_index.KEYS_FILE)
    if not positions:
        return keys
    return keys.with_columns(
        rank=pl.col("record").replace_strict(dict(positions), default=pl.col("rank"), return_dtype=pl.Float64)
    )


def _find_column(layout: Layout, name: str | None, parameter_name: str) -> tuple[int, Column]:
    for column_index, column in enumerate(layout.columns):
        if column.name == name:
            return column_index, column
    raise InputError(f"{parameter_name}: the result has no such column.")


def _get_probability_key(layout: Layout, field: str | None, parameter_name: str) -> pl.Expr:
    if field is None:
        return pl.col("probability")
    if field not in layout.fields:
        raise InputError(f"{parameter_name}: the result has no such edited field.")
    return pl.col(f"probability {_find_column(layout, field, parameter_name)[0]}")


def _build_sort_keys(query: Query, layout: Layout) -> list[pl.Expr]:
    if query.sort == "value":
        column_index, column = _find_column(layout, query.sort_column, "sort_column")
        numbers = pl.col(f"number {column_index}")
        return [numbers] if column.numeric else [numbers, pl.col(f"text {column_index}")]
    if query.sort == "probability":
        return [_get_probability_key(layout, query.sort_column, "sort_column")]
    if query.sort == "id":  # Zero padding sorts 9 before 10.
        return [pl.col("id").str.zfill(pl.col("id").str.len_bytes().max().clip(0, 20))]
    return [pl.col(query.sort)]


def _build_filters(query: Query, layout: Layout, reviewed: Sequence[int]) -> list[pl.Expr]:
    filters = [
        pl.col("rank") > query.after_rank,
        *(_build_condition_filter(condition, layout) for condition in query.where),
    ]
    if query.id.strip():
        filters.append(_build_substring_filter(pl.col("id"), query.id))
    if query.status:
        filters.append(pl.col("status") == query.status)
    if query.unit_nonresponse is not None:
        filters.append(pl.col("unit_nonresponse") == query.unit_nonresponse)
    if query.reviewed is not None:
        filters.append(pl.col("record").is_in(reviewed) == query.reviewed)
    if query.rule is not None:
        filters.append(pl.col("failed").list.contains(query.rule) | pl.col("failed_soft").list.contains(query.rule))
    probability = _get_probability_key(layout, query.field, "field")
    if query.least_probability:
        filters.append(probability >= query.least_probability)
    return filters


def _normalize_cells(cells: pl.Expr) -> pl.Expr:
    return cells.str.strip_chars().str.to_lowercase()


def _build_substring_filter(cells: pl.Expr, substring: str) -> pl.Expr:
    return cells.str.to_lowercase().str.contains(substring.strip().lower(), literal=True)


def _build_condition_filter(condition: Condition, layout: Layout) -> pl.Expr:
    column_index, column = _find_column(layout, condition.column, "where")
    texts, numbers = pl.col(f"text {column_index}"), pl.col(f"number {column_index}")
    text, number_text = condition.value.strip().lower(), normalize_number(condition.value)
    if condition.test == "contains":
        return _build_substring_filter(texts, number_text if column.numeric and number_text else text)
    if condition.test == "is" and not text:
        return _normalize_cells(texts).fill_null("") == ""
    if condition.test == "is" and text == (column.not_applicable or "").lower():
        return texts == column.not_applicable
    if condition.test == "is" and not (column.numeric and column.field):
        # Only the rules show that a column holds quantities. In any other, 47.1 and 47.10 may be different codes.
        return _normalize_cells(texts) == (number_text if column.numeric and number_text else text)
    compare = _COMPARISONS[condition.test]
    if column.date_format:
        (day,) = parse_dates(pl.Series([condition.value.strip()]), column.date_format)
        if math.isnan(day):
            raise InputError(f"Column '{column.name}' holds dates. Give one in the format {column.date_format}.")
        return compare(numbers, day)
    if number_text:
        return compare(numbers, float(number_text))
    if column.numeric:
        raise InputError(f"Column '{column.name}' holds numbers. Give digits, with a point for decimals and no commas.")
    return compare(_normalize_cells(texts), pl.lit(text))


def compute_progress(
    scores: Sequence[tuple[int, float]], positions: Sequence[tuple[int, float]], target: float
) -> Progress:
    """Return the expected error that remains, now and after reviewing more records in list order.

    The error remaining after the first k records is the sum of the scores of all later records.

    Parameters
    ----------
    scores : sequence of (int, float)
        The record number and current score of each record whose score has changed since the run.
    positions : sequence of (int, float)
        The number and position of each record that has moved in the review list.
    target : float
        The remaining error at which review may stop.
    """
    keys = pl.read_parquet(result_index.KEYS_FILE, columns=["rank", "score"])
    ranks = keys["rank"].to_numpy()
    current_scores = keys["score"].to_numpy(writable=True)
    initial_error = float(current_scores.sum())
    for record, score in scores:
        current_scores[record - 1] = score
    ranked_scores = np.empty_like(current_scores)
    ranked_scores[ranks - 1] = current_scores
    if positions:
        ranked_positions = np.arange(1.0, len(ranks) + 1)
        for record, position in positions:
            ranked_positions[ranks[record - 1] - 1] = position
        ranked_scores = ranked_scores[np.argsort(ranked_positions, kind="stable")]
    ranked_scores = ranked_scores[ranked_scores > 0]
    remaining_errors = np.append(ranked_scores[::-1].cumsum()[::-1], 0)
    target_count = int(np.argmax(remaining_errors <= target))
    max_count = min(len(ranked_scores), max(math.ceil(1.5 * target_count), 100))
    counts = np.unique(np.rint(np.linspace(0, 1, _OUTLOOK_STEP_COUNT) ** 2 * max_count).astype(int))
    outlook = [Step(records=count, remaining=remaining_errors[count]) for count in counts.tolist()]
    return Progress(at_start=initial_error, remaining=remaining_errors[0], to_target=target_count, outlook=outlook)
