"""The form of each column's distribution, chosen from the batch: its scale, frequent values, copies and regressors.

A stored model keeps the design, so nothing in it describes a single record: ranges are rounded outwards to powers of
two, and a frequent value needs many records.
"""

from collections.abc import Sequence

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.groups.kernels.structures import (
    COLUMN,
    MAX_ATOMS,
    MAX_REGRESSORS,
    NONE,
    OWN,
    PREVIOUS,
    REFERENCE,
    REPORT_BINS,
    Encoding,
)
from editrules.groups.structure import GroupStructure
from editrules.model.categorical_blocks import find_closest_valid_categories
from editrules.model.specification import ModelData
from editrules.persistence.group_schema import GroupColumn

MAX_CONFUSION_LEVELS = 33  # with more, an erroneous category does not depend on the true one
_MIN_ATOM_COUNT, _MIN_ATOM_FRACTION, _MIN_ATOM_EXCESS = 20, 0.02, 3.0  # the excess is over the neighbouring values
_MIN_COPY_AGREEMENT = 0.3  # Cohen's kappa between consecutive members
_MAX_LINEAR_SKEW, _MAX_SMALL_VALUE, _MAX_SMALL_SKEW = 2.6, 130, 7.0  # skew: the 97.5th percentile over the median
_MIN_REGRESSOR_CORRELATION = 0.1
_MIN_RANGE_RECORDS = 5


def scale_values(values: FloatArray, is_log: bool) -> FloatArray:
    """Return `values` on the scale on which they are regressors."""
    return np.sign(values) * np.log1p(np.abs(values)) if is_log else values


def _round_outwards(value: float, direction: int) -> float:
    """Round `value` up if `direction` is 1, and otherwise down, to 0 or an integer near a power of sqrt(2)."""
    if value * direction <= 0:
        return 0.0 if abs(value) < 1 else float(np.sign(value) * np.floor(2 ** (np.floor(2 * np.log2(abs(value))) / 2)))
    return float(direction * np.ceil(2 ** (np.ceil(2 * np.log2(abs(value))) / 2)))


def _find_atoms(values: FloatArray) -> tuple[float, ...]:
    """Return zero, and the most frequent values that are far more frequent than their neighbours."""
    distinct, counts = np.unique(values[values != 0], return_counts=True)
    atoms = [0.0]
    for index in np.argsort(-counts, kind="stable")[: 4 * MAX_ATOMS]:
        neighbour_count = (counts[np.abs(distinct - distinct[index]) <= 2].sum() - counts[index]) / 4
        if counts[index] >= max(_MIN_ATOM_COUNT, _MIN_ATOM_FRACTION * len(values), _MIN_ATOM_EXCESS * neighbour_count):
            atoms.append(float(distinct[index]))
    return tuple(atoms[:MAX_ATOMS])


def _has_copies(values: FloatArray, labels: IntArray) -> bool:
    """Return True if consecutive members share one of 3 or more values far more often than by chance."""
    is_pair = (labels[1:] == labels[:-1]) & ~np.isnan(values[1:] + values[:-1])
    if not is_pair.any():
        return False
    frequencies = np.unique(values[~np.isnan(values)], return_counts=True)[1] / (~np.isnan(values)).sum()
    chance, agreement = (frequencies**2).sum(), (values[1:] == values[:-1])[is_pair].mean()
    return bool(len(frequencies) > 2 and agreement - chance > _MIN_COPY_AGREEMENT * (1 - chance))


def _describe_numbers(values: FloatArray, bounds: tuple[float, float]) -> GroupColumn:
    values = values[(values >= bounds[0]) & (values <= bounds[1]) & (np.abs(values) < 2.0**53)]
    magnitudes = np.abs(values[values != 0])
    is_log, lower, upper = True, 0.0, 1000.0
    if len(magnitudes):
        median, high = np.quantile(magnitudes, [0.5, 0.975])
        is_log = high > median * (_MAX_SMALL_SKEW if high <= _MAX_SMALL_VALUE else _MAX_LINEAR_SKEW)
        ordered, rank = np.sort(values), min(_MIN_RANGE_RECORDS, (len(values) + 1) // 2) - 1
        lower, upper = _round_outwards(ordered[rank], -1), _round_outwards(ordered[-1 - rank], 1)
    lower = float(np.clip(lower, bounds[0], bounds[1]))
    upper = max(min(upper, bounds[1]), lower + 1)
    limit = 4 * max(abs(lower), abs(upper))
    return GroupColumn(is_log=bool(is_log), lower=lower, upper=upper, limit=limit, atoms=_find_atoms(values))


def _choose_regressors(
    field: int, scaled: FloatArray, is_numeric: Sequence[bool], structure: GroupStructure
) -> tuple[tuple[int, int], ...]:
    """Return the field itself in the reference and the previous member, and its most correlated earlier columns."""
    earlier = structure.order[: structure.order.index(field)] + list(range(structure.field_count, scaled.shape[1]))
    correlations = {}
    for column in earlier:
        pairs = scaled[:, [field, column]]
        pairs = pairs[(np.abs(pairs) > 0).all(1)]
        if is_numeric[column] and column not in structure.definitions and len(pairs) > 10 and pairs.std(0).all():
            correlations[column] = abs(np.asarray(np.corrcoef(pairs.T))[0, 1])
    own = sorted(correlations, key=lambda column: -correlations[column])
    regressors = [] if structure.is_group_level[field] else [(REFERENCE, field), (PREVIOUS, field)]
    regressors += [(OWN, column) for column in own if correlations[column] >= _MIN_REGRESSOR_CORRELATION]
    return tuple(regressors[:MAX_REGRESSORS])


def choose_design(data: ModelData, structure: GroupStructure, rows: IntArray, labels: IntArray) -> list[GroupColumn]:
    """Return the design of each field and predictor, from the records `rows`, whose groups are `labels`."""
    cells = np.column_stack([data.grid_values[rows], *(predictor.values[rows] for predictor in data.predictors)])
    is_numeric = [field.codes is None for field in data.system.fields]
    is_numeric += [not predictor.category_count for predictor in data.predictors]
    columns = []
    for column, values in enumerate(cells.T):
        is_field = column < structure.field_count
        bounds = structure.compute_bounds(column) if is_field else (-np.inf, np.inf)
        design = _describe_numbers(values, bounds) if is_numeric[column] else GroupColumn()
        if is_field and data.system.get_type(column).kind in ("date", "ordinal"):
            design = design.model_copy(update={"is_log": False})
        if is_field and not structure.is_group_level[column] and column not in structure.selector_fields:
            has_copies = _has_copies(np.where(is_numeric[column] & (values == 0), np.nan, values), labels)
            design = design.model_copy(update={"has_copies": has_copies})
        columns.append(design)
    scaled = np.column_stack(
        [scale_values(values, design.is_log) for values, design in zip(cells.T, columns, strict=True)]
    )
    for field in range(structure.field_count):
        if is_numeric[field] and field not in structure.definitions:
            regressors = _choose_regressors(field, scaled, is_numeric, structure)
            columns[field] = columns[field].model_copy(update={"regressors": regressors})
    return columns


def build_encoding(
    data: ModelData,
    design: Sequence[GroupColumn],
    levels: Sequence[IntArray | None],
    level_counts: Sequence[int],
    units: Sequence[float],
) -> Encoding:
    """Return the mapping of the columns of `data` to those of a model.

    Parameters
    ----------
    data : ModelData
    design : sequence of GroupColumn
        Of each field and predictor.
    levels, level_counts : sequence
        For each column, the model's level of each of the batch's categories, or None; and the number of levels.
    units : sequence of float
        For each column, the batch's grid step in the model's units.
    """
    field_count = len(data.system.fields)
    columns, atoms = np.zeros(len(design), COLUMN), np.full((field_count, MAX_ATOMS), np.nan)
    regressors = np.full((field_count, MAX_REGRESSORS, 2), NONE, np.int64)
    level_offset = confusion_offset = 0
    fractions = [np.zeros(0)]
    for index, (entry, column, unit) in enumerate(zip(columns, design, units, strict=True)):
        entry["unit"], entry["is_log"], entry["has_copies"] = unit, column.is_log, column.has_copies
        entry["lower"], entry["upper"], entry["limit"] = np.rint(
            np.array([column.lower, column.upper, column.limit]) / unit
        )
        if not column.is_log and column.lower < 0:  # a linear scale runs through zero, so it starts below the range
            entry["origin"] = np.rint((2 * column.lower - column.upper) / unit)
        entry["level_offset"], entry["level_count"] = NONE, level_counts[index]
        if (column_levels := levels[index]) is not None:
            entry["level_offset"], entry["lower"], entry["upper"] = level_offset, 0, len(column_levels) - 1
            level_offset += len(column_levels)
            fractions.append(1 / np.bincount(column_levels)[column_levels])
            entry["confusion_offset"] = confusion_offset
            entry["confusion_stride"] = level_counts[index] * (level_counts[index] <= MAX_CONFUSION_LEVELS)
            confusion_offset += level_counts[index] * max(entry["confusion_stride"], 1)
        elif index < field_count:
            entry["confusion_offset"], confusion_offset = confusion_offset, confusion_offset + 2 * REPORT_BINS
            atoms[index, : len(column.atoms)] = np.rint(np.array(column.atoms) / unit)
            regressors[index, : len(column.regressors)] = np.reshape(column.regressors, (-1, 2))
    closest = np.full(level_offset, NONE, np.int64)
    misspellings = list(find_closest_valid_categories(data.system))
    closest[: len(misspellings)] = misspellings
    all_levels = np.concatenate([np.zeros(0, np.int64), *(entry for entry in levels if entry is not None)])
    return Encoding(columns, all_levels, np.concatenate(fractions), closest, atoms, regressors)
