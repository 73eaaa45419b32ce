"""Blanks that must not be filled although no rule routes their field.

These are locked blanks, cells with the code for not applicable, and the blanks of a subgroup that was evidently not
asked the question. The model treats them as missing at random, and the result leaves them blank.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import floor, log10
from typing import NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.rules.batch import Batch
from editrules.rules.codes import find_category_indices
from editrules.rules.language.tokens import format_number, parse_number, quote_name, quote_text
from editrules.rules.ruleset import IsPresent
from editrules.rules.system import LinearConstraint

_MAX_RECORDS = 10_000
_MAX_CODES = 60  # of a filter
_MAX_BINS = 128  # of a numeric filter
_MIN_SUBGROUP_SIZE = 15
_MIN_LEVEL_SIZE = 5  # a stored model names the subgroup's codes
_MAX_ANSWER_RATE = 0.08  # inside the subgroup, where wrong filters cause some answers
_MAX_ANSWER_RATE_BY_THRESHOLD = 0.02
_MIN_ANSWER_RATE, _MIN_ANSWER_RATE_BY_THRESHOLD = 0.5, 0.7  # outside it
_MIN_LOG_LIKELIHOOD_RATIO = 15.0
_CHANGE_POINT_TOLERANCE = 1.0  # in log likelihood
_MAX_FILTERS = 3  # of one field


class Subgroup(NamedTuple):
    """The records that `field` does not apply to: `column` has one of `codes`, or lies outside the bounds."""

    field: str
    column: str
    codes: tuple[str, ...] = ()
    lower: float | None = None
    upper: float | None = None

    def format_condition(self) -> str:
        """Return the condition under which `field` applies, as rule text."""
        name = quote_name(self.column)
        if not self.codes:
            operator, bound = (">=", self.lower) if self.lower is not None else ("<=", self.upper)
            return f"{name} {operator} {format_number(Fraction(str(bound)))}"
        codes = [code if parse_number(code) is not None else quote_text(code) for code in self.codes]
        return f"{name} != {codes[0]}" if len(codes) == 1 else f"{name} not in [{', '.join(codes)}]"


@dataclass(frozen=True)
class KeptBlanks:
    """The blanks of a batch that stay blank: `cells`, and those of each field in its `subgroups`."""

    cells: BoolArray
    subgroups: tuple[Subgroup, ...] = ()

    def find_cells(self, batch: Batch, values: FloatArray, rows: IntArray) -> BoolArray:
        """Return the kept blanks of `rows`, whose completed records are `values`. An imputed filter counts too."""
        is_kept, names = self.cells[rows], [field.name for field in batch.system.fields]
        for subgroup in self.subgroups:
            field = names.index(subgroup.field)
            is_blank = np.isnan(batch.units[rows, field]) & ~batch.is_non_integer[rows, field]
            is_kept[:, field] |= is_blank & _find_members(subgroup, batch, values, rows)
        return is_kept

    def list_rules(self) -> list[str]:
        """Return the `applies` rules that declare the subgroups."""
        fields_by_condition: dict[str, list[str]] = {}
        for field in dict.fromkeys(subgroup.field for subgroup in self.subgroups):
            parts = sorted(subgroup.format_condition() for subgroup in self.subgroups if subgroup.field == field)
            fields_by_condition.setdefault(" and ".join(parts), []).append(quote_name(field))
        return [f"applies {', '.join(fields)} if {condition}" for condition, fields in fields_by_condition.items()]

    def list_warnings(self) -> list[str]:
        return [
            "Some questions are blank throughout a subgroup, so they were not filled there. If they do not apply to "
            f"it, add the rule: {rule}. To have them filled instead, add !is.na(field) for each."
            for rule in self.list_rules()
        ]


def _find_members(subgroup: Subgroup, batch: Batch, values: FloatArray, rows: IntArray) -> BoolArray:
    names = [field.name for field in batch.system.fields]
    if subgroup.column in names:
        _, decimals, categories = batch.system.fields[names.index(subgroup.column)]
        column = values[:, names.index(subgroup.column)]
        if categories is not None:
            return np.isin(column, find_category_indices(subgroup.codes, categories))
        numbers = column / 10.0**decimals
    elif subgroup.codes:
        return np.asarray(batch.table.get_categories(subgroup.column)[rows].is_in(subgroup.codes).fill_null(False))
    else:
        numbers = batch.table.get_numbers(subgroup.column).to_floats()[rows]
    return numbers < subgroup.lower if subgroup.lower is not None else numbers > (subgroup.upper or 0)


class _Filter(NamedTuple):
    """A column as levels from 1, with 0 for a blank. Each level has a code, or a minimum and a maximum."""

    column: str
    levels: IntArray
    codes: Sequence[str] = ()
    minima: Sequence[float] = ()
    maxima: Sequence[float] = ()


def _iterate_filters(batch: Batch, rows: slice) -> Iterator[_Filter]:
    table, fields = batch.table, {field.name: field for field in batch.system.fields}
    for column in (name for name in table.frame.columns if name != table.id_name):
        field = fields.get(column)
        if (field and field.codes is not None) or not field:
            cells = table.get_categories(column, (field.codes or ()) if field else ())[rows]
            if 1 < len(codes := cells.drop_nulls().unique().sort()) <= _MAX_CODES:
                yield _Filter(
                    column,
                    cells.cast(pl.Enum(codes)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy() + 1,
                    codes.to_list(),
                )
                continue
        is_plain_number = not field or (
            field.codes is None and not batch.system.get_type(list(fields).index(column)).date_format
        )
        if is_plain_number and table.is_numeric(column):
            numbers = table.get_numbers(column).to_floats()[rows]
            if len(known := np.sort(numbers[np.isfinite(numbers)])) and known[0] < known[-1]:
                minima = np.unique(known)
                minima = minima if len(minima) <= _MAX_BINS else np.unique(known[:: -(-len(known) // _MAX_BINS)])
                maxima = known[np.append(known.searchsorted(minima[1:]), len(known)) - 1]
                levels = np.where(np.isfinite(numbers), minima.searchsorted(numbers, "right"), 0)
                yield _Filter(column, levels, minima=minima.tolist(), maxima=maxima.tolist())


def _compute_log_likelihood(answers: FloatArray, counts: FloatArray) -> FloatArray:
    rate = np.clip(answers / np.maximum(counts, 1), 1e-12, 1 - 1e-12)
    return np.asarray(answers * np.log(rate) + (counts - answers) * np.log1p(-rate))


def _choose_threshold(inside: float, outside: float) -> float:
    """Return the roundest number from `outside` up to, but not including, the adjacent value `inside` the subgroup.

    A stored model has the threshold, so it must not be one record's value where a rounder number separates as well.
    """
    near, far = Fraction(str(outside)), Fraction(str(inside))
    sign = 1 if near > far else -1
    step = Fraction(10) ** (floor(log10(max(abs(inside), abs(outside)))) + 1)
    while (threshold := sign * near // step * step) <= sign * far:
        step /= 10
    return float(sign * threshold)


def _split_records(
    field: str, candidate: _Filter, is_answered: BoolArray, is_open: BoolArray
) -> tuple[float, Subgroup, BoolArray] | None:
    """Return the likelihood ratio, the subgroup and its members, for the best split of the open records, if any."""
    size = len(candidate.codes or candidate.minima) + 1
    table = np.bincount(2 * candidate.levels[is_open] + is_answered[is_open], minlength=2 * size).reshape(-1, 2)[1:]
    counts, answers = table.sum(1).astype(float), table[:, 1].astype(float)
    if candidate.codes:
        masks, max_rate = ((answers <= _MAX_ANSWER_RATE * counts) & (counts >= _MIN_LEVEL_SIZE))[None], _MAX_ANSWER_RATE
        inside, answers_inside = masks @ counts, masks @ answers
    else:  # the first level, the first two, and so on; then the complement of each
        inside, answers_inside = (
            np.append(sums := values.cumsum()[:-1], values.sum() - sums) for values in (counts, answers)
        )
        max_rate = _MAX_ANSWER_RATE if size == 3 else _MAX_ANSWER_RATE_BY_THRESHOLD
    is_clear = (inside >= _MIN_SUBGROUP_SIZE) & (answers_inside <= max_rate * inside)
    if not is_clear.any():
        return None
    ratios = (
        _compute_log_likelihood(answers_inside, inside)
        + _compute_log_likelihood(answers.sum() - answers_inside, counts.sum() - inside)
        - _compute_log_likelihood(answers.sum(), counts.sum())
    )
    # A threshold must be the best change point of all, or a gradual rise of the response rate would count.
    best = int(np.where(is_clear, ratios, -np.inf).argmax())
    if ratios[best] < max(ratios.max() - _CHANGE_POINT_TOLERANCE, _MIN_LOG_LIKELIHOOD_RATIO):
        return None
    if candidate.codes:
        mask = masks[0]
        subgroup = Subgroup(field, candidate.column, tuple(np.array(candidate.codes, object)[mask]))
    else:
        is_upper, last = divmod(best, size - 2)
        mask = (np.arange(size - 1) > last) == is_upper
        below, above = candidate.maxima[last], candidate.minima[last + 1]
        bound = {"upper": _choose_threshold(above, below)} if is_upper else {"lower": _choose_threshold(below, above)}
        subgroup = Subgroup(field, candidate.column, (), **bound)
    return float(ratios[best]), subgroup, np.append(False, mask)[candidate.levels]


def _find_field_subgroups(field: str, filters: Sequence[_Filter], is_answered: BoolArray) -> list[Subgroup]:
    """Split off subgroups greedily. They count only if most of the remaining records answer."""
    subgroups: list[Subgroup] = []
    is_open = np.ones(len(is_answered), bool)
    for _ in range(_MAX_FILTERS):
        splits = (_split_records(field, other, is_answered, is_open) for other in filters if other.column != field)
        if not (best := max(filter(None, splits), key=lambda split: split[0], default=None)):
            break
        subgroups.append(best[1])
        is_open &= ~best[2]
    has_threshold = any(not subgroup.codes for subgroup in subgroups)
    is_clear = is_answered[is_open].mean() >= (_MIN_ANSWER_RATE_BY_THRESHOLD if has_threshold else _MIN_ANSWER_RATE)
    return subgroups if is_clear else []


def _list_candidate_fields(batch: Batch, is_blank: BoolArray) -> list[int]:
    """Return the fields with enough blanks that no rule routes, and none requires to be reported."""
    conditions = (
        condition for rule in batch.ruleset.hard for clause in rule.clauses if len(clause) == 1 for condition in clause
    )
    required = {batch.grid.index[condition.field] for condition in conditions if isinstance(condition, IsPresent)}
    blank_counts = is_blank.sum(0)
    has_blanks = (blank_counts >= _MIN_SUBGROUP_SIZE) & (blank_counts < len(is_blank))
    return sorted(set(np.flatnonzero(has_blanks).tolist()) - required - set(batch.system.routed_fields))


def _drop_deducible_fields(batch: Batch, subgroups: dict[int, list[Subgroup]]) -> None:
    """Remove each field that is the only unasked one of a balance, since the balance then determines it."""
    for clause in batch.system.clauses:
        if len(clause.any_of) == 1 and isinstance(balance := clause.any_of[0], LinearConstraint):
            unasked = [field for field in balance.fields if subgroups.get(field)]
            if len(unasked) == 1 < len(balance.fields) and balance.lower is not None and balance.upper is not None:
                del subgroups[unasked[0]]


def find_kept_blanks(batch: Batch, locked: BoolArray, stored: Sequence[Subgroup] | None = None) -> KeptBlanks:
    """Return the blanks of `batch` that stay blank.

    Parameters
    ----------
    batch : Batch
    locked : ndarray of shape (record_count, field_count)
        The cells that the user marked as locked.
    stored : sequence of Subgroup, optional
        The subgroups of a stored model, which replace the search.
    """
    table, fields = batch.table, batch.system.fields
    is_blank = np.isnan(batch.units) & ~batch.is_non_integer
    cells = is_blank & locked
    for index in np.flatnonzero(is_blank.any(0)).tolist():
        cells[:, index] |= is_blank[:, index] & table.find_not_applicable(fields[index].name)
    if stored is not None:
        columns = [(table.require_column(entry.field), table.find_column(entry.column)) for entry in stored]
        present = (
            entry._replace(field=field, column=column)
            for entry, (field, column) in zip(stored, columns, strict=True)
            if column
        )
        return KeptBlanks(cells, tuple(present))
    rows = slice(None, None, -(-len(table) // _MAX_RECORDS) or 1)
    # Blanks that are marked already need no rule, and a file with its own code has all of them marked.
    candidates = _list_candidate_fields(batch, (is_blank & ~cells)[rows])
    filters = list(_iterate_filters(batch, rows)) if candidates else []
    subgroups = {
        field: _find_field_subgroups(fields[field].name, filters, ~is_blank[rows, field]) for field in candidates
    }
    _drop_deducible_fields(batch, subgroups)
    return KeptBlanks(cells, tuple(subgroup for found in subgroups.values() for subgroup in found))
