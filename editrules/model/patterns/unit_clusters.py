"""Find a subpopulation whose amounts are out by 12, 100 or a million, while its counts and register values are not.

Such records break no balance, and the mixture would give them a component. In the regression of a record's amounts on
a *witness* column, they are a second cluster. A true subpopulation, such as a capital-intensive industry, is one too.
So the cluster must lie at the factor, have a gap beside it, and be ordinary in every other respect: each field is
shifted either by the factor or not at all.
"""

from collections.abc import Iterator

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.error_mechanisms import RecordPattern
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.model.size_model import compute_log_magnitudes

_FACTORS = 1e6, 100.0, 12.0, 1e-6, 0.01, 1 / 12  # `unit_errors` has 1000
_MAX_WITNESSES = 12
_MIN_RECORDS = 50
_MIN_AMOUNTS = 3
_MAX_FRACTION = 0.45
_MIN_GAP_SCORE = 3.0  # standard errors by which the cluster has more records than the gap
_LOCATION_TOLERANCE, _FIELD_TOLERANCE = 0.12, 0.3  # on the log scale, plus 3 standard errors
_MAD_TO_DEVIATION = 1.48
_MIN_AGREEMENT = 0.75
_MIN_FIELD_VALUES = 5


def _estimate_median(values: FloatArray) -> tuple[float, float]:
    """Return the median and its standard error."""
    median = float(np.median(values))
    return median, 1.25 * _MAD_TO_DEVIATION * float(np.median(np.abs(values - median))) / len(values) ** 0.5


def _fit_trimmed_line(witness: FloatArray, amount: FloatArray) -> tuple[float, FloatArray, float]:
    """Return the slope, residuals and their deviation, from the half of the records that fits best."""
    slope, is_inner = 1.0, np.ones(len(amount), bool)
    for fraction in 0.5, 0.5, 0.55:
        residuals = amount - slope * witness
        distances = np.abs(residuals - np.median(residuals[is_inner]))
        is_inner = distances <= 2.5 * np.quantile(distances, fraction / 1.5)
        centered = witness[is_inner] - witness[is_inner].mean()
        slope = float(centered @ amount[is_inner] / (centered @ centered + 1e-9))
    residuals = amount - slope * witness
    residuals -= np.median(residuals[is_inner])
    return slope, residuals, float(residuals[is_inner].std()) * 1.4


def _find_cluster(residuals: FloatArray, deviation: float, shift: float) -> BoolArray | None:
    radius = min(max(deviation, 0.2), abs(shift) / 5)
    count, gap_count = ((np.abs(residuals - center) < radius).sum() for center in (shift, 0.6 * shift))
    is_member = np.abs(residuals - shift) < min(0.4 * abs(shift), 3 * radius)
    has_gap = count >= MIN_GROUP_SIZE and count - gap_count > _MIN_GAP_SCORE * np.sqrt(count + gap_count)
    if not has_gap or is_member.mean() > _MAX_FRACTION:
        return None
    location, standard_error = _estimate_median(residuals[is_member])
    return is_member if abs(location - shift) < _LOCATION_TOLERANCE + 3 * standard_error else None


def _find_scaled_fields(
    residuals: FloatArray, is_member: BoolArray, is_ordinary: BoolArray, shift: float
) -> BoolArray | None:
    """Return the columns of `residuals` that the cluster shifts, or None if any is shifted by something else."""
    is_scaled = np.zeros(residuals.shape[1], bool)
    for column, values in enumerate(residuals.T):
        members, others = (values[mask & ~np.isnan(values)] for mask in (is_member, is_ordinary))
        if len(members) and len(others):
            location, standard_error = _estimate_median(members)
            difference = (location - np.median(others)) * np.sign(shift)
            is_scaled[column] = difference > abs(shift) / 2
            # Division rounds small values to zero, which leaves the larger ones.
            is_censored = shift < 0 and len(members) / is_member.sum() < 0.8 * len(others) / is_ordinary.sum()
            is_scaled[column] |= is_censored
            distance = abs(difference - abs(shift) * is_scaled[column])
            if (
                len(members) >= _MIN_FIELD_VALUES
                and not is_censored
                and distance > _FIELD_TOLERANCE + 3 * standard_error
            ):
                return None
    return is_scaled


def _is_true_category(
    cells: FloatArray, is_numeric: BoolArray, is_member: BoolArray, amounts: FloatArray, factor: float
) -> bool:
    """Return True if the cluster is one category, such as an industry, whose `amounts` `factor` does not divide."""
    if factor > 1 and np.mean(amounts[np.abs(amounts) > 0] % factor == 0) > _MIN_AGREEMENT:
        return False
    for column in cells[:, ~is_numeric].T:
        categories, counts = np.unique(column[is_member], return_counts=True)
        category_count = int((column == categories[counts.argmax()]).sum())
        if counts.max() > _MIN_AGREEMENT * max(int(is_member.sum()), category_count):
            return True
    return False


def find_unit_clusters(
    cells: FloatArray, passes: BoolArray, is_numeric: BoolArray, membership: BoolArray
) -> Iterator[tuple[RecordPattern, BoolArray]]:
    """Yield a pattern for each such cluster, and a mask of its evident records.

    Parameters
    ----------
    cells : ndarray of shape (record_count, column_count)
    passes : ndarray of shape (record_count,)
    is_numeric : ndarray of shape (column_count,)
    membership : ndarray of shape (group_count, column_count)
        The groups of editable fields that share a unit. The largest holds amounts.
    """
    if not len(membership) or len(cells) < _MIN_RECORDS:
        return
    is_main = membership[membership.sum(1).argmax()]
    logs = np.where(is_numeric, compute_log_magnitudes(cells), np.nan)
    counts = (~np.isnan(logs)).sum(0)
    logs -= np.nansum(logs, 0) / np.maximum(counts, 1)
    is_common = is_main & (counts >= 0.7 * counts[is_main].max())
    amount_counts = (~np.isnan(logs[:, is_common])).sum(1)
    amount = np.where(amount_counts > 0, np.nansum(logs[:, is_common], 1) / np.maximum(amount_counts, 1), np.nan)
    witnesses = np.flatnonzero(~is_main & (counts >= max(len(cells) / 2, _MIN_RECORDS)))
    spreads = [np.nanmean(np.minimum(np.abs(amount - logs[:, column]), 2)) for column in witnesses]
    is_free = ~np.isnan(amount)
    for column in witnesses[np.argsort(spreads, kind="stable")[:_MAX_WITNESSES]]:
        rows = np.flatnonzero(is_free & ~np.isnan(logs[:, column]))
        if len(rows) < _MIN_RECORDS:
            continue
        witness = logs[rows, column]
        slope, residuals, deviation = _fit_trimmed_line(witness, amount[rows])
        for factor in _FACTORS if slope > 0.3 else ():
            shift = float(np.log(factor))
            if (is_member := _find_cluster(residuals, deviation, shift)) is None:
                continue
            is_ordinary = np.abs(residuals) < min(0.4 * abs(shift), 3 * deviation + 0.2)
            # Otherwise the witness is what is out of scale.
            if abs(slope * (np.median(witness[is_member]) - np.median(witness[is_ordinary]))) > abs(shift) / 2:
                continue
            if _is_true_category(cells[rows], is_numeric, is_member, cells[rows[is_member]][:, is_main], factor):
                continue
            size = np.where(is_member, amount[rows] - shift, amount[rows])[:, None]
            is_scaled = _find_scaled_fields(logs[rows] - size, is_member, is_ordinary, shift)
            if is_scaled is None or not is_scaled[is_common].all():
                continue
            is_scaled = (membership @ is_scaled.astype(float) > membership.sum(1) / 2) @ membership | is_main
            if is_scaled.sum() >= _MIN_AMOUNTS:
                is_evident = np.isin(np.arange(len(cells)), rows[is_member])
                is_free &= ~is_evident
                rates = (np.bincount(passes[is_evident], minlength=2) + 0.5) / len(rows)
                yield (
                    RecordPattern("scaled", tuple(np.flatnonzero(is_scaled).tolist()), factor, *rates.tolist()),
                    is_evident,
                )
                break
