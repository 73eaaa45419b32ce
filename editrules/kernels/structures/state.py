"""The Markov chain state of a set of records."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.kernels.structures.layout import NONE, make_struct_dtype

STATUS = make_struct_dtype(
    stream=int,  # index of the record's random number stream
    component=int,  # mixture component; NONE before the first sweep
    sweep_count=int,  # to run in the next kernel call
    line_selection_probability=float,  # of a line whose cells all equal their reported values
    first_alternative=int,  # the record's rows in `RecordStates.alternatives` start here
    alternative_count=int,
    alternative=int,  # the row of the current state, or NONE if it has no record-level error
    error_group=int,  # index in `ErrorParameters.group_odds`
    is_atypical=bool,  # the reported values have an evident error, even if they pass the rules
    has_history=bool,
    passes=bool,  # the reported record passes the rules
    is_infeasible=bool,  # no state that passes the rules has been found
)
# The plausible magnitudes of a value that replaces or fills a cell: see `kernels.target.cell_weights`.
# `expected_magnitude` is infinite if the record's size says nothing about the cell.
CELL_PRIOR = make_struct_dtype(min_magnitude=float, expected_magnitude=float, max_magnitude=float)
# What earlier periods tell of a cell: see `kernels.target.history_weights`.
HISTORY_CELL = make_struct_dtype(
    previous=float,  # NaN if unknown, as is `forecast`
    forecast=float,
    center=float,
    softening=float,
    width=float,
    tail_exponent=float,
    log_floor=float,
    log_zero=float,
    log_unchanged=float,
    log_reported=float,  # log w(reported value), or 0 if that is missing
    has_atom=bool,
)
ALTERNATIVE = make_struct_dtype(
    record_error=int,  # index in `ErrorParameters.record_error_odds`
    log_probability=float,  # log P(report | alternative report, record error)
    factor=float,  # that converts the unit of measure, or 1
    has_evidence=bool,  # something other than the record's size points to the error
)

MAX_REFERENCE_COUNT = 256  # the capacity of `Workspace.reference_flags`
_MUTABLE_ARRAYS = ("status", "value", "dither", "noise")


class AlternativeReports(NamedTuple):
    """Reports as they would read without one record-level error, such as a wrong unit of measure or a swap."""

    info: StructuredArray  # (alternative_count,) of ALTERNATIVE
    reported: FloatArray  # (alternative_count, field_count)
    cell_priors: StructuredArray  # (alternative_count, field_count) of CELL_PRIOR
    history: StructuredArray = np.zeros((0, 0), HISTORY_CELL)  # likewise, if the batch has history


class RecordStates(NamedTuple):
    """Arrays of shape (record_count, field_count), unless noted. Values are in grid steps; NaN is a missing value."""

    status: StructuredArray  # (record_count,) of STATUS
    reported: FloatArray
    locked: BoolArray
    cell_priors: StructuredArray  # CELL_PRIOR
    history: StructuredArray  # HISTORY_CELL; no columns if the batch has no history
    alternatives: AlternativeReports  # of all records
    is_suspect: BoolArray  # cells that a pilot run found may be in error; their lines are selected more often
    value: FloatArray  # current true values
    dither: FloatArray  # in (-0.5, 0.5): the continuous magnitude is abs(value) + dither
    noise: NDArray[np.int8]  # noise class
    # Fixed earlier states, with the reference on axis 1. They shape the component proposal and the mode jump.
    reference_value: FloatArray
    reference_noise: NDArray[np.int8]
    reference_alternative: IntArray

    def fill_with_forecasts(self) -> FloatArray:
        """Return the reported values, with a missing one replaced by its forecast from history if it has one."""
        if not self.history.shape[1]:
            return self.reported
        return np.where(np.isnan(self.reported), self.history["forecast"], self.reported)

    def with_references(self, *others: RecordStates) -> RecordStates:
        """Return these states with copies of `others` as the reference states."""
        if len(others) > MAX_REFERENCE_COUNT:
            raise ValueError(f"Got {len(others)} reference states; the maximum is {MAX_REFERENCE_COUNT}.")
        return self._replace(
            reference_value=np.stack([other.value for other in others], 1),
            reference_noise=np.stack([other.noise for other in others], 1),
            reference_alternative=np.stack([other.status["alternative"] for other in others], 1),
        )

    def copy(self) -> RecordStates:
        """Return a copy of the arrays that sampling changes. The other arrays are shared."""
        return self._replace(**{name: getattr(self, name).copy() for name in _MUTABLE_ARRAYS})

    def with_state_of(self, other: RecordStates) -> RecordStates:
        """Return these records, sharing with `other` the arrays that sampling changes."""
        return self._replace(**{name: getattr(other, name) for name in _MUTABLE_ARRAYS})

    def copy_rows_from(self, other: RecordStates, rows: IntArray) -> None:
        """Overwrite the chain state of `rows` with that in `other`."""
        for name in _MUTABLE_ARRAYS:
            getattr(self, name)[rows] = getattr(other, name)[rows]

    def take_rows(self, rows: IntArray) -> RecordStates:
        """Return a copy of `rows`. `alternatives` is shared, because `status` indexes it."""
        return RecordStates._make(array if isinstance(array, AlternativeReports) else array[rows] for array in self)


def create_neutral_cell_priors(shape: tuple[int, ...]) -> StructuredArray:
    """Return CELL_PRIOR entries that give every value the weight 1."""
    cell_priors = np.zeros(shape, CELL_PRIOR)
    cell_priors["expected_magnitude"] = cell_priors["max_magnitude"] = np.inf
    return cell_priors


def create_states(reported: FloatArray, locked: BoolArray, passes: BoolArray) -> RecordStates:
    """Return states at the reported values, with missing values set to 0. They may violate rules.

    Parameters
    ----------
    reported, locked : ndarray of shape (record_count, field_count)
        Reported values, and the cells that must keep them.
    passes : ndarray of shape (record_count,)
        Whether each reported record passes the rules.
    """
    status = np.zeros(len(reported), STATUS)
    status["stream"] = np.arange(len(reported))
    status["component"] = status["alternative"] = NONE
    status["passes"] = passes
    return RecordStates(
        status=status,
        reported=reported,
        locked=locked,
        cell_priors=create_neutral_cell_priors(reported.shape),
        history=np.zeros((len(reported), 0), HISTORY_CELL),
        alternatives=AlternativeReports(
            np.zeros(0, ALTERNATIVE), np.zeros((0, reported.shape[1])), np.zeros((0, reported.shape[1]), CELL_PRIOR)
        ),
        is_suspect=np.zeros(reported.shape, bool),
        value=np.nan_to_num(reported),
        dither=np.zeros(reported.shape),
        noise=np.zeros(reported.shape, np.int8),
        reference_value=reported[:, None],
        reference_noise=np.zeros((len(reported), 1, reported.shape[1]), np.int8),
        reference_alternative=np.full((len(reported), 1), NONE),
    )
