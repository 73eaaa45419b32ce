"""Selection of the predictors: columns outside the rules that enter the model as auxiliary variables.

Imputations keep only the relations that the model has. So every column is a predictor, except identifiers and free
text, and the model's priors shrink the effects of those that tell it little. Only the number of columns is limited.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.errors import InputError
from editrules.inputs.column_types import compute_predictor_offset
from editrules.inputs.history import PredictorSource
from editrules.model.batch_profile import summarize_log_magnitudes
from editrules.model.predictors import Predictor, PredictorSpec
from editrules.rules.batch import Batch
from editrules.rules.codes import find_category_indices
from editrules.rules.history_columns import list_history_columns
from editrules.rules.scale_detection import find_cluster_columns
from editrules.rules.type_inference import infer_column_type
from editrules.tables.table import Table

_MAX_PREDICTOR_LEVELS = 1_000  # less frequent categories are pooled
MAX_CATEGORICAL_PREDICTORS, MAX_NUMERIC_PREDICTORS = 30, 100
# Columns that show no relation to the fields are limited further, because each costs time and precision.
_UNRELATED_COUNT_RANGE, _RECORDS_PER_UNRELATED_COLUMN = (4, 16), 100
_MAX_SMALL_CODE_COUNT, _MIN_RECORDS_PER_CODE = 20, 30  # such numbers are categories even without evidence
_CURVE_BIN_COUNT = 8  # a smooth effect of a numeric column is approximated by this many steps
_MAX_SCREENING_RECORDS = 5_000
_MIN_GAIN = 0.02  # in log likelihood, for each record
_MIN_Z_SCORE = 4.0  # standard errors
_MAX_DIGITS = 9
_MAX_UNCHANGED_FRACTION = 0.5
_MAX_SCREENED_LEVELS = 8  # of each categorical field


class Candidate(NamedTuple):
    spec: PredictorSpec
    predictor: Predictor


class _Targets(NamedTuple):
    """The fields of a sample of records, as whitened numeric columns."""

    rows: IntArray
    values: FloatArray


class _Regression(NamedTuple):
    gain: float
    z_score: float
    fitted_values: FloatArray

    @property
    def is_substantial(self) -> bool:
        return self.z_score > _MIN_Z_SCORE and self.gain > _MIN_GAIN


@dataclass(frozen=True)
class PredictorSelection:
    used: tuple[Predictor, ...]
    specs: tuple[PredictorSpec, ...]  # one for each of `used`
    ignored: dict[str, str]  # with the reason


def _encode_categories(categories: pl.Series, known_categories: Sequence[str]) -> FloatArray:
    if len(categories) <= _MAX_PREDICTOR_LEVELS:
        return np.array(find_category_indices(categories.to_list(), known_categories), float)
    distinct = categories.unique()
    return categories.replace_strict(
        distinct, find_category_indices(distinct.to_list(), known_categories), return_dtype=pl.Float64
    ).to_numpy()


def build_predictor(spec: PredictorSpec, source: PredictorSource) -> Predictor:
    """Return the predictor that `spec` defines on `source`."""
    if spec.categories is not None:
        return Predictor(
            spec.name,
            _encode_categories(source.read_categories(spec.columns), spec.categories),
            len(spec.categories) + 1,
        )
    values = np.rint((source.read_numbers(spec.columns[0]) + spec.offset) * spec.scale)
    return Predictor(spec.name, np.nan_to_num(values, nan=0.0 if spec.is_missing_zero else np.nan))


def _build_categorical_candidate(source: PredictorSource, *columns: str) -> Candidate:
    categories = source.read_categories(columns)
    most_frequent = (
        categories.value_counts()
        .sort("count", "code", descending=[True, False])["code"]
        .head(_MAX_PREDICTOR_LEVELS - 1)
    )
    spec = PredictorSpec(columns, source.rows is not None, tuple(most_frequent))
    levels = _encode_categories(categories, tuple(most_frequent))
    return Candidate(spec, Predictor(spec.name, levels, int(levels.max()) + 1))


def _build_numeric_candidate(source: PredictorSource, column: str, decimals: int) -> Candidate:
    values = source.read_numbers(column)
    largest = np.nanmax(np.abs(values), initial=1.0)
    scale = 10.0 ** min(decimals, _MAX_DIGITS - int(np.log10(largest)) + 3)
    spec = PredictorSpec((column,), source.rows is not None, None, compute_predictor_offset(values), scale)
    return Candidate(spec, build_predictor(spec, source))


def _build_column_candidate(table: Table, column: str, targets: _Targets | None) -> Candidate:
    """Return `column` as a predictor. Repeated numbers are categories if they are few, or act as cluster numbers do."""
    source, column_type = PredictorSource(table), infer_column_type(table, column)
    if column_type == "dates":
        return _build_numeric_candidate(source, column, 0)
    if not table.is_numeric(column):
        return _build_categorical_candidate(source, column)
    numeric = _build_numeric_candidate(source, column, table.get_numbers(column).decimals)
    level_count = table.get_categories(column).n_unique()
    if level_count > min(len(table) // 2, _MAX_PREDICTOR_LEVELS):
        return numeric
    categorical = _build_categorical_candidate(source, column)
    if column_type == "codes" and (
        level_count > _MAX_SMALL_CODE_COUNT or len(table) >= _MIN_RECORDS_PER_CODE * level_count
    ):
        return categorical
    if targets is None or table.get_numbers(column).decimals:
        return numeric
    smooth = _bin_values(numeric.predictor) if level_count > 2 * _CURVE_BIN_COUNT else numeric.predictor
    residuals = targets.values
    for predictor in (numeric.predictor, smooth):
        residuals = residuals - _regress_targets(residuals, predictor, targets.rows).fitted_values
    if _regress_targets(residuals, categorical.predictor, targets.rows).z_score <= _MIN_Z_SCORE:
        return numeric
    # A steep curve also leaves residuals, but its neighbouring values have similar means.
    return categorical if level_count <= _MAX_SMALL_CODE_COUNT or find_cluster_columns(table, [column]) else numeric


def _bin_values(predictor: Predictor) -> Predictor:
    edges = np.unique(
        np.quantile(
            predictor.values[:: -(-len(predictor.values) // _MAX_SCREENING_RECORDS)],
            np.arange(1, _CURVE_BIN_COUNT) / _CURVE_BIN_COUNT,
        )
    )
    return Predictor(predictor.name, edges.searchsorted(predictor.values).astype(float), len(edges) + 1)


def _list_previous_period_candidates(batch: Batch, previous: PredictorSource) -> Iterator[Candidate]:
    """Yield the categorical fields that usually change. The history model covers those that last, and all numbers."""
    for name, _, categories in batch.system.fields:
        if categories is not None and previous.table.find_column(name):
            earlier, present = (source.read_categories([name]) for source in (previous, PredictorSource(batch.table)))
            is_unchanged = (earlier == present).filter((earlier != "") & (present != ""))
            if is_unchanged.sum() < _MAX_UNCHANGED_FRACTION * len(is_unchanged):
                yield _build_categorical_candidate(previous, name)


def _list_previous_fields(batch: Batch, previous: PredictorSource) -> Iterator[Candidate]:
    for index, (name, decimals, categories) in enumerate(batch.system.fields):
        if previous.table.find_column(name) and categories is not None:
            yield _build_categorical_candidate(previous, name)
        elif previous.table.find_column(name) and not batch.system.get_type(index).date_format:
            yield _build_numeric_candidate(previous, name, decimals)


def _standardize_values(values: FloatArray) -> FloatArray:
    """Return standardised log magnitudes and centred signs. Zeros and missing values have a z-score of 0."""
    median, variance = summarize_log_magnitudes(values)
    is_nonzero = np.abs(values) > 0
    z_scores = (
        (np.log(np.abs(values), out=np.zeros(values.shape), where=is_nonzero) - median) * is_nonzero / np.sqrt(variance)
    )
    signs = np.sign(values)
    mean_sign = np.nansum(signs, 0) / np.maximum((~np.isnan(signs)).sum(0), 1)
    return np.column_stack([np.clip(z_scores, -4, 4), np.nan_to_num(signs - mean_sign)])


def _whiten_targets(targets: FloatArray) -> FloatArray:
    """Decorrelate the columns (ZCA whitening with a ridge of 0.01), and winsorise them at 3."""
    targets = targets[:, targets.std(0) > 0]
    targets = (targets - targets.mean(0)) / targets.std(0)
    eigenvalues, eigenvectors = np.linalg.eigh(targets.T @ targets / len(targets))
    whitened = np.clip(targets @ (eigenvectors / np.sqrt(np.maximum(eigenvalues, 0) + 0.01)) @ eigenvectors.T, -3, 3)
    return np.asarray(whitened - whitened.mean(0))


def _regress_targets(targets: FloatArray, predictor: Predictor, rows: IntArray) -> _Regression:
    """Regress `targets` on `predictor`. Return the log-likelihood gain per record, z and the fitted values.

    With n rows, T targets and d degrees of freedom, the expected R^2 under independence is r0 = d / (n - 1), and

        gain = -1/2 sum_t log((1 - R_t^2) / (1 - r0))
        z    = sqrt(d / (2 T)) sum_t (R_t^2 / r0 - 1).

    Under independence each d R_t^2 / r0 is approximately chi-square with d degrees of freedom, so z is approximately
    standard normal.
    """
    values = predictor.values[rows]
    if predictor.category_count:
        _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
        sums = np.add.reduceat(targets[np.argsort(levels, kind="stable")], counts.cumsum() - counts)
        fitted_values, degrees_of_freedom = (sums / counts[:, None])[levels], len(counts) - 1
    else:
        design = _standardize_values(values[:, None])
        design -= design.mean(0)
        slopes, _, rank, _ = np.linalg.lstsq(design, targets)
        fitted_values, degrees_of_freedom = design @ slopes, int(rank)
    r_squared = np.minimum((fitted_values**2).sum(0) / np.maximum((targets**2).sum(0), 1e-12), 0.999)
    null_r_squared = degrees_of_freedom / (len(rows) - 1)
    if not 0 < null_r_squared <= 0.5:
        return _Regression(0.0, 0.0, fitted_values)
    z_score = (r_squared / null_r_squared - 1).sum() * np.sqrt(degrees_of_freedom / (2 * len(r_squared)))
    gain = -0.5 * np.log((1 - r_squared) / (1 - null_r_squared)).sum()
    return _Regression(float(gain), float(z_score), fitted_values)


def _find_frequent_levels(levels: FloatArray) -> IntArray:
    """Return the `_MAX_SCREENED_LEVELS` most frequent of `levels`, in ascending order."""
    counts = np.bincount(levels[~np.isnan(levels)].astype(np.int64))
    return np.sort(np.argsort(-counts, kind="stable")[:_MAX_SCREENED_LEVELS])


def _build_targets(batch: Batch, is_passing: BoolArray) -> _Targets | None:
    """Return the fields of the passing records, or None if there are too few records or no field varies."""
    rows = np.flatnonzero(is_passing) if is_passing.sum() >= 20 else np.arange(len(is_passing))
    rows = rows[:: -(-len(rows) // _MAX_SCREENING_RECORDS)]
    if len(rows) < 20 or not batch.system.fields:
        return None
    grid_values = batch.units[rows]
    is_categorical = np.array([field.codes is not None for field in batch.system.fields])
    indicators = [
        np.where(np.isnan(column), 0, (column == level) - (column == level).sum() / max((~np.isnan(column)).sum(), 1))
        for column in grid_values[:, is_categorical].T
        for level in _find_frequent_levels(column)
    ]
    values = _whiten_targets(np.column_stack([_standardize_values(grid_values[:, ~is_categorical]), *indicators]))
    return _Targets(rows, values) if values.shape[1] else None


def _limit_candidates(
    targets: _Targets | None, required: Sequence[Candidate], candidates: list[Candidate], record_count: int
) -> list[Candidate]:
    """Return as many of `candidates` as the limits allow.

    Forward selection, after `required` are regressed out, finds those that explain the fields. The others follow in the
    order of their evidence, curves included. A previous period's field enters only by forward selection.
    """
    selected: list[Candidate] = []

    def has_capacity(candidate: Candidate) -> bool:
        is_categorical = bool(candidate.predictor.category_count)
        same_type_count = sum(bool(other.category_count) == is_categorical for _, other in selected)
        return same_type_count < (MAX_CATEGORICAL_PREDICTORS if is_categorical else MAX_NUMERIC_PREDICTORS)

    if targets is None:
        return selected
    rows, residuals = targets
    for _, predictor in required:
        residuals = residuals - _regress_targets(residuals, predictor, rows).fitted_values
    evidence: list[tuple[float, Candidate]] = []
    for candidate in sorted(candidates, key=lambda entry: -_regress_targets(residuals, entry.predictor, rows).gain):
        regression = _regress_targets(residuals, candidate.predictor, rows)
        if regression.is_substantial and has_capacity(candidate):
            selected.append(candidate)
            residuals = residuals - regression.fitted_values
        elif not candidate.spec.is_previous_period:
            steps = candidate.predictor if candidate.predictor.category_count else _bin_values(candidate.predictor)
            z_scores = (_regress_targets(targets.values, form, rows).z_score for form in (candidate.predictor, steps))
            evidence.append((max(z_scores), candidate))
    capacity = int(np.clip(record_count // _RECORDS_PER_UNRELATED_COLUMN, *_UNRELATED_COUNT_RANGE))
    max_count = max(record_count // _MIN_RECORDS_PER_CODE, len(selected) + capacity)
    for z_score, candidate in sorted(evidence, key=lambda entry: -entry[0]):
        if has_capacity(candidate) and len(selected) < max_count and (z_score > _MIN_Z_SCORE or capacity):
            selected.append(candidate)
            capacity -= z_score <= _MIN_Z_SCORE
    return selected


def select_predictors(
    batch: Batch, is_passing: BoolArray, by: list[str], requested: list[str] | None, previous: PredictorSource | None
) -> PredictorSelection:
    """Select the predictors of a fit.

    Parameters
    ----------
    batch : Batch
        The records, bound to their rules.
    is_passing : ndarray of shape (record_count,)
        The training records that fail no rule.
    by : list of str
        Grouping columns. Their combination is always used.
    requested : list of str or None
        Columns that are always used. If None, all other columns are, within the limits.
    previous : PredictorSource or None
        The previous period, whose changing categorical fields are screened.
    """
    table = batch.table
    field_names = {field.name for field in batch.system.fields}
    by = [table.require_column(name) for name in by]
    requested = requested and [table.require_column(name) for name in requested]
    if edited_columns := field_names.intersection([*by, *(requested or [])]):
        raise InputError(
            f"Column '{min(edited_columns)}' is edited, so it informs the model already. "
            "Leave it out of 'by' and 'predictors'."
        )
    required = [_build_categorical_candidate(PredictorSource(table), *by)] if by else []
    if previous and batch.groups:  # the group model has no other model of history
        required += _list_previous_fields(batch, previous)
        previous = None
    history_columns = [column.name for column in list_history_columns(table.frame.columns)]
    has_other_columns = bool(
        set(table.frame.columns) - field_names - {table.id_name, batch.group_column, *history_columns}
    )
    targets = _build_targets(batch, is_passing) if has_other_columns or previous else None
    required += [_build_column_candidate(table, name, targets) for name in requested or []]
    other_columns = [
        name
        for name in table.frame.columns
        if name not in {table.id_name, batch.group_column, *history_columns, *field_names, *by, *(requested or [])}
    ]
    ignored, candidates = {}, list(_list_previous_period_candidates(batch, previous)) if previous else []
    for name in other_columns if requested is None else ():
        if infer_column_type(table, name) == "text":
            ignored[name] = "an identifier or free text"
        elif table.get_categories(name).n_unique() < 2:
            ignored[name] = "constant"
        else:
            candidates.append(_build_column_candidate(table, name, targets))
    selected = _limit_candidates(targets, required, candidates, len(table))
    for spec, _ in candidates:
        if all(other != spec for other, _ in selected):
            ignored[spec.name] = "adds little" if spec.is_previous_period else "beyond the limit on predictors"
    used = *required, *selected
    return PredictorSelection(
        tuple(candidate.predictor for candidate in used), tuple(candidate.spec for candidate in used), ignored
    )


def build_predictors(
    specs: Sequence[PredictorSpec], table: Table, previous: PredictorSource | None, absent_names: Collection[str] = ()
) -> PredictorSelection:
    """Build a stored model's predictors, except those in `absent_names` and those whose columns are absent."""
    used, ignored = {}, {}
    for spec in specs:
        source = previous if spec.is_previous_period else PredictorSource(table)
        if source and spec.name not in absent_names and all(map(source.table.find_column, spec.columns)):
            used[spec] = build_predictor(spec, source)
        else:
            ignored[spec.name] = "absent"
    return PredictorSelection(tuple(used.values()), tuple(used), ignored)
