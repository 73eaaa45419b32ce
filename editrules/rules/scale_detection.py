"""The levels of ordinal fields, and the detection of scales and of cluster numbers among undeclared fields.

The margins cannot distinguish a scale from 1 to 10 from ten regions. The relations can: the means of the other columns
rise or fall steadily along a scale, and vary in no order across regions.
"""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.errors import InputError
from editrules.rules import codes
from editrules.rules.ruleset import Code
from editrules.rules.type_inference import FieldUsage
from editrules.tables.table import Table

_MIN_SCALE_LEVELS, _MAX_SCALE_LEVELS = 4, 31
_NUMBERED_LABEL = re.compile(r"(\D*?)(-?\d+)")
_MAX_RECORDS = 4_000
_MAX_COLUMNS = 300
_MAX_INDICATORS = 6  # for each text column
_MIN_CLUSTER_COUNT, _MAX_CLUSTER_COUNT, _MIN_CLUSTER_SIZE = 10, 1_000, 3
_MIN_Z_SCORE = 4.0
_MIN_TREND_SHARE = 0.8
_MAX_NESTED_CONFLICT_RATIO, _MIN_RECORDS_PER_NESTED_CODE = 0.05, 8


def _build_features(table: Table, rows: slice) -> dict[str, FloatArray]:
    """Return each column's ranks if it is numbered, and otherwise indicators of its most frequent categories."""
    features = {}
    for column in [name for name in table.frame.columns if name != table.id_name][:_MAX_COLUMNS]:
        if table.is_numeric(column):
            values = pl.Series(table.get_numbers(column).to_floats()[rows], nan_to_null=True)
            features[column] = values.rank().to_numpy().astype(float)[:, None]
        elif len(cells := table.get_categories(column)[rows]) > 4 * cells.n_unique() and cells.count():
            if levels := _order_numbered_labels(cells.drop_nulls().unique().to_list()):
                features[column] = cells.cast(pl.Enum(levels)).to_physical().cast(pl.Float64).to_numpy()[:, None]
                continue
            counts = cells.alias("code").drop_nulls().value_counts().sort("count", "code", descending=True)
            indicators = [(cells == code).cast(pl.Float64).to_numpy() for code in counts["code"][:_MAX_INDICATORS]]
            features[column] = np.column_stack(indicators)
    return features


def _sum_by_level(levels: FloatArray, level_count: int, features: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the sum and the count of the standardised `features` at each level, with a column for each feature."""
    is_known = ~np.isnan(features) & ~np.isnan(levels)[:, None]
    record_counts = np.maximum(is_known.sum(0), 1)
    centred = np.where(is_known, features - np.where(is_known, features, 0).sum(0) / record_counts, 0)
    centred /= np.sqrt((centred**2).sum(0) / record_counts + 1e-12)
    indicators = (levels == np.arange(level_count)[:, None]).astype(float)
    return indicators @ centred, indicators @ is_known


def _has_linear_relations(levels: FloatArray, level_count: int, features: FloatArray) -> bool:
    """Return True if a linear trend explains most of the variation of the means of `features` between `levels`.

    Each standardised feature has a between-level sum of squares B on d degrees of freedom, of which the trend explains
    T on one. Over the features with a significant B, the share sum(T - 1) / sum(B - d) must reach `_MIN_TREND_SHARE`.
    """
    sums, counts = _sum_by_level(levels, level_count, features)
    record_counts = np.maximum(counts.sum(0), 1)
    scores = np.arange(level_count)[:, None] - np.arange(level_count) @ counts / record_counts
    between, df = (sums**2 / np.maximum(counts, 1)).sum(0), np.maximum((counts > 0).sum(0) - 1, 1)
    trend = (scores * sums).sum(0) ** 2 / ((scores**2 * counts).sum(0) + 1e-12)
    is_related = (between > df + _MIN_Z_SCORE * np.sqrt(2 * df)) & (df >= _MIN_SCALE_LEVELS - 1)
    return bool(
        is_related.any() and (trend - 1)[is_related].sum() >= _MIN_TREND_SHARE * (between - df)[is_related].sum()
    )


def _is_nested(levels: FloatArray, feature: FloatArray) -> bool:
    """Return True if one of two numbered columns determines the other. Districts are often numbered by region."""
    pairs = np.column_stack([levels, feature])
    pairs = pairs[~np.isnan(pairs).any(1)]
    if pairs.shape[1] != 2 or not len(pairs):
        return False
    first, second = (np.unique(values, return_inverse=True)[1] for values in pairs.T)
    table = np.zeros((first.max() + 1, second.max() + 1))
    if min(table.shape) < 3 or max(table.shape) * _MIN_RECORDS_PER_NESTED_CODE > len(pairs):
        return False
    np.add.at(table, (first, second), 1)
    return any(
        len(pairs) - counts.max(1).sum() < _MAX_NESTED_CONFLICT_RATIO * (len(pairs) - counts.sum(0).max())
        for counts in (table, table.T)
    )


def _select_scales(table: Table, levels_by_column: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the columns in `levels_by_column` whose relations to the rest of `table` follow the levels' order."""
    rows = slice(None, None, -(-len(table) // _MAX_RECORDS) or 1)
    features = _build_features(table, rows) if levels_by_column else {}
    scales = []
    for column, levels in levels_by_column.items():
        cells = table.get_categories(column, levels)[rows]
        indices = cells.cast(pl.Enum(levels), strict=False).to_physical().cast(pl.Float64).to_numpy()
        others = [values for name, values in features.items() if name != column]
        has_trend = others and _has_linear_relations(indices, len(levels), np.hstack(others))
        if has_trend and not any(_is_nested(indices, feature) for feature in others):
            scales.append(column)
    return scales


def find_cluster_columns(table: Table, columns: Collection[str]) -> set[str]:
    """Return those of the numeric `columns` that number clusters: neighbouring values have unrelated means.

    For each other column, the statistic is the mean squared standardised difference between the means at successive
    values. It is about 1 if the means are equal or vary smoothly.
    """
    rows = slice(None, None, -(-len(table) // _MAX_RECORDS) or 1)
    candidates = {}
    for column in (column for column in columns if not table.get_numbers(column).decimals):
        ranks = pl.Series(table.get_numbers(column).to_floats()[rows], nan_to_null=True).rank("dense")
        if _MIN_CLUSTER_COUNT <= ranks.n_unique() <= min(ranks.count() // _MIN_CLUSTER_SIZE, _MAX_CLUSTER_COUNT):
            candidates[column] = ranks.cast(pl.Float64).to_numpy() - 1
    features, found = _build_features(table, rows) if candidates else {}, set()
    for column, levels in candidates.items():
        if others := [values for name, values in features.items() if name != column]:
            sums, counts = _sum_by_level(levels, int(np.nanmax(levels)) + 1, np.hstack(others))
            is_pair, inverse_counts = (counts[1:] > 0) & (counts[:-1] > 0), 1 / np.maximum(counts, 1)
            squares = is_pair * np.diff(sums * inverse_counts, axis=0) ** 2 / (inverse_counts[1:] + inverse_counts[:-1])
            between = (sums**2 * inverse_counts).sum(0)
            is_rough = squares.sum(0) > is_pair.sum(0) + _MIN_Z_SCORE * np.sqrt(3 * is_pair.sum(0))
            if (is_rough & (squares.sum(0) > between / 2)).any():
                found.add(column)
    return found


def _order_numbered_labels(labels: Sequence[str]) -> list[str] | None:
    """Return `labels` in numeric order if they are integers with a common prefix, such as G1 to G5. Otherwise None."""
    matches = [_NUMBERED_LABEL.fullmatch(label) for label in labels]
    numbers = {match[0]: int(match[2]) for match in matches if match}
    is_numbered = len(set(numbers.values())) == len(labels) and len({match[1] for match in matches if match}) == 1
    return sorted(labels, key=numbers.__getitem__) if is_numbered else None


def _order_declared_levels(column: str, categories: Sequence[str], listed: Sequence[Code]) -> list[str]:
    """Return the levels of a declared ordinal field, lowest first. `listed` is its code list, which may be empty."""
    index = codes.CategoryIndex(categories)
    if listed:
        return list(dict.fromkeys(categories[level] for code in listed for level in index.find_indices(code)))
    if all(codes.convert_to_number(category) is not None for category in categories):
        return list(categories)
    if levels := _order_numbered_labels(categories):
        return levels
    raise InputError(f'The order of the codes of \'{column}\' is unknown. Write is_ordinal({column}, ["low", "high"]).')


def _is_short_range(table: Table, column: str, usage: FieldUsage) -> bool:
    """Return True for an integer field that rules bound to a few values, and use in no arithmetic."""
    if column in usage.combined or column not in usage.lower_bounds or column not in usage.upper_bounds:
        return False
    width = usage.upper_bounds[column].value - usage.lower_bounds[column].value
    return (
        2 <= width < _MAX_SCALE_LEVELS
        and not (numbers := table.get_numbers(column)).decimals
        and numbers.to_text().count() > 0
    )


def find_ordinal_levels(
    table: Table, columns: Sequence[str], categories: Mapping[str, Sequence[str]], usage: FieldUsage
) -> dict[str, Sequence[str]]:
    """Return the levels, lowest first, of each of `columns` that is ordinal. A numeric one has an empty list.

    `categories` has the codes of the categorical columns. A field that rules link to another by its codes is ordinal
    only if it is declared so, because the model handles such structural zeros exactly only between categorical fields.
    """
    levels: dict[str, Sequence[str]] = {}
    candidates = {}
    for column in columns:
        declaration, listed = usage.get_declared("ordinal").get(column), usage.code_lists.get(column, ())
        if column not in categories:
            levels |= {column: []} if declaration or _is_short_range(table, column, usage) else {}
        elif declaration:
            levels[column] = _order_declared_levels(column, categories[column], declaration.levels or listed)
        elif (
            column not in usage.conditional
            and column not in usage.compared
            and column not in usage.get_declared("classification")
        ):
            valid = _order_declared_levels(column, categories[column], listed) if listed else categories[column]
            if _MIN_SCALE_LEVELS <= len(valid) <= _MAX_SCALE_LEVELS and (ordered := _order_numbered_labels(valid)):
                candidates[column] = ordered
    return levels | {column: candidates[column] for column in _select_scales(table, candidates)}
