"""The summary statistics of a batch that determine its basis and kernel layout."""

from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.error_mechanisms import ErrorPattern, Pattern, RecordPattern
from editrules.model.basis import choose_basis, impute_deductively
from editrules.model.patterns.group_rates import ErrorGroups
from editrules.model.size_model import SizeModel, create_neutral_size_model
from editrules.rules.system import ConstraintSystem

MIN_GROUP_SIZE = 5  # the smallest number of records that a stored model may describe
_NORMAL_INTERDECILE_RANGE = 2.56
_UNIT_VARIANCE_PSEUDOCOUNT = 2  # shrinks the variance of a column with few values towards 1
_VARIANCE_OFFSET = 0.01  # keeps the variance of a constant column positive
_LOG_ROUNDING_STEP = 0.25
_TWO_PI_E = 17  # rounded; it serves only to rank entropies


class BatchProfile(NamedTuple):
    """A stored model keeps this, so that a later batch gets the same layout. Columns are fields, then predictors."""

    rounded_median_log_magnitude: FloatArray  # of each field
    entropy_rank: FloatArray  # of each field; the mixture describes a field of higher rank less well
    is_editable: BoolArray  # of each field
    is_unobserved: BoolArray  # of each field: no training record reports it or determines it through a balance
    is_unit_invariant: BoolArray  # of each field: a record's unit error leaves it unchanged
    median_log_magnitude: FloatArray  # of each column
    zero_fraction: FloatArray  # of each column
    size_model: SizeModel  # of each column
    are_unit_errors_common: bool = False
    patterns: tuple[ErrorPattern, ...] = ()  # sorted by field
    record_patterns: tuple[RecordPattern, ...] = ()
    error_groups: ErrorGroups | None = None
    subpopulations: tuple[tuple[int, float], ...] = ()  # see `UnitGroups`; only the fit needs them

    @property
    def all_patterns(self) -> tuple[Pattern, ...]:
        """The learnt rows of the table of mechanisms, which follow the built-in ones."""
        return *self.patterns, *self.record_patterns


def summarize_log_magnitudes(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the median and a robust variance of log |x| over the non-zero values of each column of `values`.

    With n such values and interdecile range d, the variance is (n (d / 2.56)**2 + 2) / (n + 2) + 0.01.
    A column with none has median 0 and variance 1.
    """
    median, variance = np.zeros(values.shape[1]), np.ones(values.shape[1])
    for column, magnitudes in enumerate(np.abs(values.T)):
        log_magnitudes = np.log(magnitudes[magnitudes > 0])
        if count := len(log_magnitudes):
            lower, median[column], upper = np.quantile(log_magnitudes, [0.1, 0.5, 0.9])
            sum_of_squares = count * ((upper - lower) / _NORMAL_INTERDECILE_RANGE) ** 2 + _UNIT_VARIANCE_PSEUDOCOUNT
            variance[column] = sum_of_squares / (count + _UNIT_VARIANCE_PSEUDOCOUNT) + _VARIANCE_OFFSET
    return median, variance


def round_median_log_magnitudes(values: FloatArray) -> FloatArray:
    """Return the median log magnitude of each column of `values`, rounded so that it discloses no record's value."""
    step = np.where((np.abs(values) > 0).sum(0) < MIN_GROUP_SIZE, np.log(10), _LOG_ROUNDING_STEP)
    return np.asarray(np.round(summarize_log_magnitudes(values)[0] / step) * step)


def _estimate_entropies(values: FloatArray) -> FloatArray:
    """Return H(sign) + P(x != 0) (median + log(2 pi e variance) / 2) for each column; infinity if it has no values."""
    median, variance = summarize_log_magnitudes(values)
    sign_counts = np.stack([values < 0, values == 0, values > 0]).sum(1)
    sign_probability = (sign_counts + 0.5) / (sign_counts + 0.5).sum(0)
    magnitude_entropy = (1 - sign_probability[1]) * (median + 0.5 * np.log(_TWO_PI_E * variance))
    entropy = magnitude_entropy - (sign_probability * np.log(sign_probability)).sum(0)
    return np.where(sign_counts.any(0), entropy, np.inf)


def compute_profile(
    system: ConstraintSystem, cells: FloatArray, grid_values: FloatArray, training_mask: BoolArray, locked: BoolArray
) -> BatchProfile:
    """Return the profile of a batch, without what `screen_batch` adds: that needs the layout.

    Parameters
    ----------
    system : ConstraintSystem
    cells : ndarray of shape (sample_size, column_count)
        The fields and predictors of a sample of records.
    grid_values, training_mask, locked : ndarray
        As in `ModelData`, for the whole batch.
    """
    field_cells = cells[:, : len(system.fields)]
    rounded_medians = round_median_log_magnitudes(field_cells)
    entropy_rank = np.unique(_estimate_entropies(field_cells), return_inverse=True)[1].astype(float)
    is_unobserved = np.asarray((np.isnan(grid_values) | ~training_mask[:, None]).all(0))
    if is_unobserved.any():
        basis = choose_basis(system, np.exp(rounded_medians), entropy_rank)
        is_unobserved = np.asarray(np.isnan(impute_deductively(grid_values[training_mask], basis)).all(0))
    return BatchProfile(
        rounded_median_log_magnitude=rounded_medians,
        entropy_rank=entropy_rank,
        is_editable=np.asarray(~locked.all(0)),
        is_unobserved=is_unobserved,
        is_unit_invariant=np.zeros_like(is_unobserved),
        median_log_magnitude=summarize_log_magnitudes(cells)[0],
        zero_fraction=np.mean(cells == 0, 0),
        size_model=create_neutral_size_model(cells.shape[1]),
    )
