"""Metrics of error localisation, calibration and imputation, against known true values."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from editrules.array_types import BoolArray, FloatArray
from editrules.inference.rubin_rules import pool_estimates
from editrules.rules.system import Field
from editrules.simulation.error_generators import ERROR_KINDS
from editrules.simulation.error_injection import find_largest_records

_BIN_EDGES = (0, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 1)


class EvaluationData(NamedTuple):
    """Arrays of shape (record_count, field_count) in grid units, NaN where missing. `failing` and `weights` are 1-D."""

    truth: FloatArray
    reported: FloatArray
    edited: FloatArray
    probabilities: FloatArray
    kinds: NDArray[np.int8]
    failing: BoolArray
    weights: FloatArray


class LocalisationScore(BaseModel):
    """Error localisation over a set of cells, where a changed cell is a positive. A ratio with denominator 0 is None.

    With p_i the stated error probability of cell i, e_i its error indicator, and n_b of the n cells in bin b::

        misjudged_per_error = (missed + false_alarms) / errors
        brier               = (1 / n) sum_i (p_i - e_i)**2
        calibration_error   = sum_b (n_b / n) |mean_b(p) - mean_b(e)|
    """

    errors: int
    missed: int
    false_alarms: int
    misjudged_per_error: float | None
    brier: float | None
    calibration_error: float | None


class CalibrationBin(BaseModel):
    """The mean stated probability and the actual error rate of the cells with a probability in one interval."""

    lower: float
    upper: float
    cells: int
    stated: float
    actual: float


class ValueErrors(BaseModel):
    """Relative errors |value - truth| / max(|truth|, 1) in grid units, before and after editing."""

    cells: int
    exact: float | None  # the fraction of cells whose edited value is the true value
    median_before: float | None
    median_after: float | None


class FieldScore(BaseModel):
    """Errors in the weighted total, relative to the total of absolute values. Unedited missing cells have none."""

    location: LocalisationScore
    total_error_before: float | None
    total_error_after: float | None


class TotalScore(BaseModel):
    """A weighted total pooled over the imputations, as in a census. Errors are relative to the absolute total."""

    error: float
    std_error: float
    covered: bool  # the 95% interval holds the true total


class LargestRecordScore(BaseModel):
    """The reported cells of the largest 1% of the records."""

    records: int
    correct_cells: int
    false_alarms: int


class KindScore(BaseModel):
    errors: int
    in_failing_records: int
    found: int
    restored: int


class Score(BaseModel):
    failing_records: LocalisationScore
    all_records: LocalisationScore
    calibration: list[CalibrationBin]  # of cells in failing records
    wrong_values: ValueErrors  # of numbers in failing records
    blanks: ValueErrors
    fields: dict[str, FieldScore]  # errors are located in failing records; totals are over all
    kinds: dict[str, KindScore]
    totals: dict[str, TotalScore] = {}  # of numeric fields, if there are several imputations
    largest_records: LargestRecordScore


def compute_score(data: EvaluationData, fields: Sequence[Field]) -> Score:
    """Return all metrics for `data`, whose columns are `fields`."""
    is_reported = ~np.isnan(data.reported)
    is_scored = is_reported & data.failing[:, None]
    is_wrong = is_reported & (data.reported != data.truth)
    is_numeric = np.array([field.codes is None for field in fields])
    return Score(
        failing_records=_score_localisation(data, is_scored),
        all_records=_score_localisation(data, is_reported),
        calibration=_compute_calibration_bins(data.probabilities[is_scored], is_wrong[is_scored]),
        wrong_values=_score_values(data, is_wrong & is_scored & is_numeric),
        blanks=_score_values(data, ~is_reported & ~np.isnan(data.truth) & is_numeric),
        fields={field.name: _score_field(data, is_scored, index, field) for index, field in enumerate(fields)},
        kinds={
            name: _score_kind(data, cells)
            for kind_index, name in enumerate(ERROR_KINDS)
            if (cells := is_wrong & (data.kinds == kind_index)).any()
        },
        largest_records=_score_largest_records(data, is_numeric),
    )


def _score_largest_records(data: EvaluationData, is_numeric: BoolArray) -> LargestRecordScore:
    rows = find_largest_records(data.truth, is_numeric, -(-len(data.truth) // 100))
    is_correct = data.reported[rows] == data.truth[rows]
    false_alarms = int((is_correct & (data.edited[rows] != data.truth[rows])).sum())
    return LargestRecordScore(records=len(rows), correct_cells=int(is_correct.sum()), false_alarms=false_alarms)


def score_totals(
    data: EvaluationData, imputations: Iterable[FloatArray], fields: Sequence[Field]
) -> dict[str, TotalScore]:
    """Return the score of each numeric field's total over the cells whose true value is known."""
    errors = np.array([data.weights @ np.nan_to_num(np.nan_to_num(values) - data.truth) for values in imputations])
    if len(errors) < 2:
        return {}
    pooled = pool_estimates(errors, np.zeros(errors.shape), np.inf, 0.95, finite_population=True)
    absolute_totals = data.weights @ np.nan_to_num(np.abs(data.truth))
    return {
        field.name: TotalScore(
            error=pooled.estimate[index] / total,
            std_error=pooled.std_error[index] / total,
            covered=bool(pooled.lower[index] <= 0 <= pooled.upper[index]),
        )
        for index, (field, total) in enumerate(zip(fields, absolute_totals, strict=True))
        if field.codes is None and total
    }


def _score_localisation(data: EvaluationData, cells: BoolArray) -> LocalisationScore:
    reported = data.reported[cells]
    is_wrong = reported != data.truth[cells]
    is_changed = reported != data.edited[cells]
    missed = int((is_wrong & ~is_changed).sum())
    false_alarms = int((is_changed & ~is_wrong).sum())
    probabilities = data.probabilities[cells]
    bins = _compute_calibration_bins(probabilities, is_wrong)
    cell_count = sum(
        calibration_bin.cells for calibration_bin in bins
    )  # an unresolved record may have no probabilities
    return LocalisationScore(
        errors=int(is_wrong.sum()),
        missed=missed,
        false_alarms=false_alarms,
        misjudged_per_error=_divide_or_none(missed + false_alarms, is_wrong.sum()),
        brier=_divide_or_none(np.nansum((probabilities - is_wrong) ** 2), cell_count),
        calibration_error=_divide_or_none(
            sum(
                calibration_bin.cells * abs(calibration_bin.stated - calibration_bin.actual) for calibration_bin in bins
            ),
            cell_count,
        ),
    )


def _compute_calibration_bins(probabilities: FloatArray, is_wrong: BoolArray) -> list[CalibrationBin]:
    bin_indices = np.where(np.isnan(probabilities), -1, np.digitize(probabilities, _BIN_EDGES[1:-1]))
    return [
        CalibrationBin(
            lower=_BIN_EDGES[bin_index],
            upper=_BIN_EDGES[bin_index + 1],
            cells=int(is_in_bin.sum()),
            stated=float(probabilities[is_in_bin].mean()),
            actual=float(is_wrong[is_in_bin].mean()),
        )
        for bin_index in range(len(_BIN_EDGES) - 1)
        if (is_in_bin := bin_indices == bin_index).any()
    ]


def _score_values(data: EvaluationData, cells: BoolArray) -> ValueErrors:
    truth = data.truth[cells]

    def compute_median_error(values: FloatArray) -> float | None:
        distances = (np.abs(values - truth) / np.maximum(np.abs(truth), 1))[~np.isnan(values)]
        return float(np.median(distances)) if len(distances) else None

    return ValueErrors(
        cells=len(truth),
        exact=_divide_or_none((data.edited[cells] == truth).sum(), len(truth)),
        median_before=compute_median_error(data.reported[cells]),
        median_after=compute_median_error(data.edited[cells]),
    )


def _score_field(data: EvaluationData, is_scored: BoolArray, index: int, field: Field) -> FieldScore:
    column = EvaluationData._make(array[:, index] if array.ndim == 2 else array for array in data)
    absolute_total = 0 if field.codes is not None else np.nansum(data.weights * np.abs(column.truth))
    return FieldScore(
        location=_score_localisation(column, is_scored[:, index]),
        total_error_before=_divide_or_none(np.nansum(data.weights * (column.reported - column.truth)), absolute_total),
        total_error_after=_divide_or_none(
            np.nansum(data.weights * (np.nan_to_num(column.edited) - column.truth)), absolute_total
        ),
    )


def _score_kind(data: EvaluationData, cells: BoolArray) -> KindScore:
    return KindScore(
        errors=int(cells.sum()),
        in_failing_records=int(cells[data.failing].sum()),
        found=int((data.edited[cells] != data.reported[cells]).sum()),
        restored=int((data.edited[cells] == data.truth[cells]).sum()),
    )


def _divide_or_none(numerator: float | np.number, denominator: float | np.number) -> float | None:
    return float(numerator / denominator) if denominator else None
