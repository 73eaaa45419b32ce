"""Find the records that may be in the wrong unit of measure, and their values in the other unit.

Fields that a balance links share a unit. Unless the amount fields are declared, a record's other fields are rescaled
with them if they are similarly out of scale. A large firm is out of scale in every field, so size alone is weak
evidence. Strong evidence is a *witness*: a column that predicts the size and is not out of scale, such as a head count.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import UNIT_ERROR
from editrules.model import priors
from editrules.model.alternative_reports import RecordErrorCandidates, create_candidates
from editrules.model.basis import Basis, evaluate_balances, impute_deductively
from editrules.model.size_model import SizeModel, compute_log_magnitudes

UNIT_FACTOR = 1000.0
_LOG_MIDPOINT = np.log(UNIT_FACTOR) / 2  # between the two units
_SUSPECT_LOG_OFFSET = np.log(20.0)  # a record this far from the median magnitude is tried in the other unit
_MIN_RESCALED_CELLS = 3  # fewer are errors in single cells, unless the record passes and the error is evident
_MIN_WITNESS_PRECISION = 0.5
_EVIDENT_LOG_ODDS = 6.0  # under the size model
# Unit errors are common once this many are evident. A field is unit-invariant if they leave it unscaled this often,
# plus twice for each that scales it.
_MIN_EVIDENT_COUNT = 3
_MAX_ROUNDED_FRACTION = 0.02  # whole thousands are evidence only if so few ordinary records are rounded to them
_MIN_SUBPOPULATION_FRACTION = 0.8  # of a category's records that must be out of scale
_CLUSTER_WIDTH = np.log(UNIT_FACTOR) / 3
_CLUSTER_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class UnitGroups:
    """Groups of fields that share a unit of measure."""

    membership: BoolArray  # groups by columns
    median_log_magnitude: FloatArray  # of each column
    are_errors_common: bool = False  # the batch has several records that are evidently 1000 times too large
    subpopulations: tuple[tuple[int, float], ...] = ()  # (column, category) whose records are all out of scale

    def is_in_subpopulation(self, reported: FloatArray) -> BoolArray:
        """Return True for each record that has one of `subpopulations`."""
        is_member = np.zeros(len(reported), bool)
        for column, category in self.subpopulations:
            is_member |= reported[:, column] == category
        return is_member


class _Suspects(NamedTuple):
    rows: IntArray
    log_offset: FloatArray  # of the scaled fields from their medians
    factor: FloatArray  # converts the record to the other unit
    is_scaled: BoolArray  # the fields that the factor applies to
    log_probability: FloatArray  # that it applies to exactly those


def find_unit_groups(basis: Basis, is_scalable: BoolArray, amount_fields: list[int]) -> BoolArray:
    """Return the membership matrix of the connected groups of fields.

    Parameters
    ----------
    basis : Basis
        Its balances connect fields.
    is_scalable : ndarray of shape (column_count,)
        Only groups with such a field are returned.
    amount_fields : list of int
        If any are declared, the one group that contains them all is returned.
    """
    label = np.arange(len(is_scalable))
    for linked in [*(list(balance.fields) for balance in basis.balances), amount_fields]:
        label[np.isin(label, label[linked])] = label[linked].min(initial=len(label))
    for field, definition in basis.derived.items():
        label[list(definition.parts)] = label[field]
    return np.asarray(label == np.unique(label[amount_fields or is_scalable])[:, None])


def _compute_offsets(groups: UnitGroups, reported: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the log offsets from the medians of each cell and of each group, and the group's non-zero cell count."""
    cell_offsets = compute_log_magnitudes(reported) - groups.median_log_magnitude
    cell_counts = ~np.isnan(cell_offsets) @ groups.membership.T.astype(float)
    return cell_offsets, np.nan_to_num(cell_offsets) @ groups.membership.T / np.maximum(cell_counts, 1), cell_counts


def find_ordinary_records(groups: UnitGroups, reported: FloatArray) -> BoolArray:
    """Return True for each record in which most values belong to groups that are nearer this unit than the other."""
    _, group_offsets, cell_counts = _compute_offsets(groups, reported)
    return np.asarray(2 * (cell_counts * (np.abs(group_offsets) > _LOG_MIDPOINT)).sum(1) <= cell_counts.sum(1))


def _find_suspects(groups: UnitGroups, reported: FloatArray, model: SizeModel) -> _Suspects:
    """Return the records whose main group is out of scale, either with the batch or with the record's other columns."""
    membership, medians = groups.membership, groups.median_log_magnitude
    cell_offsets, group_offsets, cell_counts = _compute_offsets(groups, reported)
    is_outside = (~membership & (model.loading > 0)).T.astype(float)
    outside_counts = ~np.isnan(cell_offsets) @ is_outside
    contrasts = group_offsets - np.nan_to_num(cell_offsets) @ is_outside / np.maximum(outside_counts, 1)
    is_large, is_contrasting = np.abs(group_offsets) > _SUSPECT_LOG_OFFSET, np.abs(contrasts) > _LOG_MIDPOINT
    # Of two groups that contrast with each other, the one farther from its median is the main one.
    scores = cell_counts * (is_large * 1.0 + is_contrasting) * (1 + np.abs(group_offsets) / 100)
    rows = np.flatnonzero(scores.max(1) > 0)
    main = rows, scores[rows].argmax(1)
    direction = np.sign(np.where(is_contrasting[main], contrasts[main], group_offsets[main]))
    group_offsets, cell_counts, main_offset = group_offsets[rows], cell_counts[rows], group_offsets[main]
    is_scaled = (cell_counts > 0) & ((main_offset[:, None] - group_offsets) * direction[:, None] < _LOG_MIDPOINT)
    # A group that division would round to zero holds counts, not amounts.
    is_scaled &= (direction < 0)[:, None] | (
        (np.abs(reported[rows]) >= UNIT_FACTOR / 2) @ membership.T.astype(float) > 0
    )
    scaled_counts = cell_counts * is_scaled
    weights = scaled_counts / np.maximum(scaled_counts.sum(1, keepdims=True), 1)

    # An unscaled group is evidence against a unit error if its median is about as large as that of the scaled ones.
    group_medians = membership @ medians / membership.sum(1)
    is_exception = ~is_scaled & (group_medians > (weights @ group_medians)[:, None] - _LOG_MIDPOINT)
    log_probability = (cell_counts * is_exception).sum(1) * np.log(priors.UNSCALED_FIELD_PROBABILITY)
    log_offset = (weights * group_offsets).sum(1)
    return _Suspects(rows, log_offset, UNIT_FACTOR**-direction, is_scaled @ membership, log_probability)


def convert_unit(
    reported: FloatArray, factor: FloatArray, is_scaled: BoolArray, basis: Basis
) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the converted reports, log P(report | converted report), and whether the dropped digits are all zeros.

    With c independently reported values, a report that is too large has probability 1000**-c, since their last three
    digits are arbitrary; if those are all zeros, it is divided by WHOLE_THOUSANDS_PROBABILITY. A report that is too
    small has weight 1000**c TOO_SMALL_ODDS, since each value stands for 1000 true ones. A balance that holds before
    rounding also holds after it.
    """
    filled = impute_deductively(reported, basis)
    unrounded = np.where(is_scaled, filled * factor[:, None], filled)
    converted, is_independent = np.rint(unrounded) + 0.0, is_scaled & (np.abs(filled) > 0)
    for total, (parts, constant, denominator, tolerance) in basis.derived.items():
        fields, coefficients = list(parts), np.array(list(parts.values()), float)
        if tolerance > 0.5:  # the slack variable is never reported
            fields, coefficients = fields[:-1], coefficients[:-1]
        residual = np.abs((unrounded[:, fields] @ coefficients + constant) / denominator - unrounded[:, total])
        is_mixed = (~is_scaled[:, fields] & (filled[:, fields] != 0)).any(1)
        holds = (residual <= np.where(is_mixed, tolerance + 1, (tolerance + 1e-3) * factor)) & is_scaled[:, total]
        converted[holds, total] = np.rint((converted[holds][:, fields] @ coefficients + constant) / denominator)
        # One error can violate several balances, so a violated one never counts in favour of the other unit.
        is_independent[holds | ((residual > 0) & (factor > 1)), total] = False
    log_digit_count = is_independent.sum(1) * np.log(UNIT_FACTOR)
    is_padded = ~(is_independent & (filled % UNIT_FACTOR != 0)).any(1) & (factor < 1)
    log_probability = np.where(factor < 1, -log_digit_count, log_digit_count + np.log(priors.TOO_SMALL_ODDS))
    is_padded &= is_independent.sum(1) > 1
    return converted, log_probability - is_padded * np.log(priors.WHOLE_THOUSANDS_PROBABILITY), is_padded


def _compute_log_gain(model: SizeModel, reported: FloatArray, converted: FloatArray) -> FloatArray:
    return model.score_records(np.where(np.isnan(reported), np.nan, converted)) - model.score_records(reported)


def _has_witness(model: SizeModel, reported: FloatArray, is_scaled: BoolArray) -> BoolArray:
    return np.asarray(((np.abs(reported) > 0) & ~is_scaled) @ model.precision >= _MIN_WITNESS_PRECISION)


def find_unit_errors(
    reported: FloatArray, passes: BoolArray, groups: UnitGroups, basis: Basis, model: SizeModel
) -> RecordErrorCandidates:
    """Return the records that may have whole groups of fields in the wrong unit.

    Parameters
    ----------
    reported : ndarray of shape (record_count, column_count)
    passes : ndarray of shape (record_count,)
    groups : UnitGroups
    basis : Basis
    model : SizeModel
    """
    if not len(groups.membership):
        return create_candidates(np.zeros(0, np.int64), reported[:0], False)
    rows, log_offset, factor, is_scaled, log_set_probability = _find_suspects(groups, reported, model)
    reported = reported[rows]
    converted, log_probability, is_padded = convert_unit(reported, factor, is_scaled, basis)
    gain, has_witness = _compute_log_gain(model, reported, converted), _has_witness(model, reported, is_scaled)
    is_beyond_midpoint = log_offset > _LOG_MIDPOINT
    is_common = groups.are_errors_common & (factor < 1)
    is_padded_like_others = is_padded & is_common & ~has_witness
    is_evident = np.where(has_witness, gain > _EVIDENT_LOG_ODDS, is_beyond_midpoint | is_padded_like_others)
    has_evidence = (has_witness | is_common) & ~groups.is_in_subpopulation(reported)
    is_evident &= has_evidence
    # Without a size model, as in a model file of format 1, no record can have a witness.
    is_supported = has_evidence | (~passes[rows] & ~model.loading.any())
    log_probability += log_set_probability + ~is_supported * np.log(priors.UNWITNESSED_UNIT_ERROR_ODDS)
    log_probability += is_padded_like_others * np.log(priors.COMMON_PADDING_ODDS)
    has_enough_cells = (is_scaled & (np.abs(reported) > 0)).sum(1) >= _MIN_RESCALED_CELLS
    # A change of unit can explain why a record violates a bound, but not why it violates a balance.
    may_explain_failure = ~passes[rows] & ~evaluate_balances(reported, basis)[1].any(1)
    kept = has_enough_cells & ((gain > 0) | is_padded_like_others) & (is_supported | is_padded | may_explain_failure)
    kept |= is_evident & has_witness & passes[rows]
    kept &= (factor < 1) | ~(compute_log_magnitudes(converted) > model.max_log_magnitude).any(1)
    return create_candidates(
        rows[kept],
        converted[kept],
        is_evident[kept],
        record_error=UNIT_ERROR,
        log_probability=log_probability[kept],
        factor=factor[kept],
        has_evidence=has_evidence[kept],
    )


def find_partial_unit_errors(
    reported: FloatArray, passes: BoolArray, groups: UnitGroups, basis: Basis, model: SizeModel
) -> RecordErrorCandidates:
    """Return the failing records in which several, but not all, amounts of a group look 1000 times too large.

    The parameters are those of `find_unit_errors`.
    """
    rows = np.flatnonzero(~passes)
    values, is_amount = reported[rows], groups.membership.any(0)
    is_scaled = (model.compute_residuals(values, model.estimate_sizes(values).lower) > _LOG_MIDPOINT) & is_amount
    is_scaled &= np.abs(values) >= UNIT_FACTOR / 2
    is_left = (is_scaled @ groups.membership.T @ groups.membership) & ~is_scaled & (np.abs(values) > 0)
    kept = (is_scaled.sum(1) >= 2) & is_left.any(1)
    values, is_scaled, factor = values[kept], is_scaled[kept], np.full(kept.sum(), 1 / UNIT_FACTOR)
    converted, log_probability, _ = convert_unit(values, factor, is_scaled, basis)
    log_probability += np.minimum(is_left[kept].sum(1), is_scaled.sum(1)) * np.log(priors.UNSCALED_FIELD_PROBABILITY)
    return create_candidates(
        rows[kept], converted, False, record_error=UNIT_ERROR, log_probability=log_probability, factor=factor
    )


def _has_shifted_cluster(log_offsets: FloatArray) -> bool:
    """Return True if more records lie a factor of 1000 from the median than a decreasing tail would put there."""
    inner, at_factor, outer = (
        (np.abs(log_offsets - np.log(UNIT_FACTOR) - step * _CLUSTER_WIDTH) < _CLUSTER_WIDTH / 2).sum()
        for step in (-1, 0, 1)
    )
    return bool(at_factor - max(inner, outer) > _CLUSTER_STANDARD_ERRORS * np.sqrt(at_factor + max(inner, outer)))


def find_subpopulations(
    reported: FloatArray, is_numeric: BoolArray, groups: UnitGroups, basis: Basis, model: SizeModel
) -> tuple[tuple[int, float], ...]:
    """Return each (column, category) whose records are nearly all out of scale, as holding companies are.

    The category explains their size, so they are no evidence of a unit error, unless their values are padded with
    zeros. `is_numeric` marks the other columns; the remaining parameters are those of `find_unit_errors`.
    """
    if not len(groups.membership):
        return ()
    rows, _, factor, is_scaled, _ = _find_suspects(groups, reported, model)
    rows, subpopulations = rows[~convert_unit(reported[rows], factor, is_scaled, basis)[2]], []
    for column in np.flatnonzero(~is_numeric).tolist():
        for category, count in zip(
            *np.unique(reported[rows, column], return_counts=True, equal_nan=False), strict=True
        ):
            if (
                count >= _MIN_EVIDENT_COUNT
                and count >= _MIN_SUBPOPULATION_FRACTION * (reported[:, column] == category).sum()
            ):
                subpopulations.append((column, float(category)))
    return tuple(subpopulations)


def learn_unit_error_profile(
    reported: FloatArray, groups: UnitGroups, basis: Basis, model: SizeModel
) -> tuple[BoolArray, bool]:
    """Return the columns that evident unit errors leave unscaled, and whether the batch shows that they are common.

    It shows so by several records with a witness or with padded zeros, or by a cluster 1000 times the median size.
    The parameters are those of `find_unit_errors`.
    """
    if not len(groups.membership):
        return np.zeros(reported.shape[1], bool), False
    rows, log_offset, factor, is_scaled, _ = _find_suspects(groups, reported, model)
    values, is_nonzero = reported[rows], np.abs(reported[rows]) > 0
    converted, _, is_padded = convert_unit(values, factor, is_scaled, basis)
    has_enough_cells = (is_scaled & is_nonzero).sum(1) >= _MIN_RESCALED_CELLS
    has_witness = _has_witness(model, values, is_scaled)
    is_evident = has_enough_cells & has_witness & (_compute_log_gain(model, values, converted) > _EVIDENT_LOG_ODDS)
    # Real batches have sections that are far out of scale for other reasons. Only a unit error is out by the factor.
    sizes = model.estimate_sizes(np.where(is_scaled, np.nan, values)).median
    residuals = np.nansum(model.compute_residuals(converted, sizes) * (is_scaled & is_nonzero), 1)
    is_evident &= ~groups.is_in_subpopulation(values)
    is_evident &= (factor < 1) & (np.abs(residuals) < _CLUSTER_WIDTH / 2 * (is_scaled & is_nonzero).sum(1))
    unscaled_count, scaled_count = ((is_nonzero & mask)[is_evident].sum(0) for mask in (~is_scaled, is_scaled))

    amounts = np.delete(reported, rows, 0)[:, groups.membership[groups.membership.sum(1).argmax()]]
    is_rounded = (np.nan_to_num(amounts) % UNIT_FACTOR == 0).all(1) & (np.abs(amounts) > 0).any(1)
    is_padded &= has_enough_cells & (is_rounded.sum() <= _MAX_ROUNDED_FRACTION * len(amounts))
    # The largest units often round to thousands, but they lie nearer the median than unit errors do.
    is_padded &= log_offset[is_padded].sum() > (np.log(UNIT_FACTOR) - _CLUSTER_WIDTH / 2) * is_padded.sum()
    are_common = (is_evident | is_padded).sum() >= _MIN_EVIDENT_COUNT
    are_common |= _has_shifted_cluster(log_offset[has_enough_cells & ~has_witness])
    return unscaled_count >= _MIN_EVIDENT_COUNT + 2 * scaled_count, bool(are_common)
