"""What history adds to record states: weights, starting values, and evidence of record-level errors."""

from dataclasses import dataclass

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import DISTANT_SWAP, PREVIOUS_PERIOD, UNIT_ERROR, ErrorPattern
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.target.history_weights import REFUTED_SWAP_LOG_WEIGHT
from editrules.model.alternative_reports import RecordErrorCandidates, create_candidates
from editrules.model.basis import Basis
from editrules.model.history_cells import BatchHistory, HistoryWeights, build_history_weights, widen_cell_priors
from editrules.model.size_model import SizeModel, build_cell_priors, compute_log_magnitudes
from editrules.model.unit_errors import UNIT_FACTOR, UnitGroups, convert_unit

_MAX_LOG_EVIDENCE = 9.0  # of history for or against an alternative report: the history may be what is wrong
_INITIAL_COPY_RATE = 1e-9  # positive, so that the mechanism applies to passing records
_MAX_UNCHANGED_LOG_ODDS = -1.5  # in a field that repeats its value more often, a copy cannot be told from the truth
_UNIT_LOG_TOLERANCE = np.log(UNIT_FACTOR) / 4
_MIN_RESCALED_CELLS, _MIN_RESCALED_FRACTION = 2, 0.75  # of a group's cells that have history
_SUSPECT_RATIO = 30.0
_MIN_SIZE_LOG_GAIN = 3.0  # for values that are too small; those too large, the commoner error, may lose this much


def list_copy_patterns(history: BatchHistory, is_editable: BoolArray) -> list[ErrorPattern]:
    """Return the mechanism "copied from the previous period" for each numeric field that usually changes."""
    is_volatile = history.model.unchanged_coefficients[:, 0] < _MAX_UNCHANGED_LOG_ODDS
    fields = np.flatnonzero(is_volatile & is_editable & history.is_numeric & (history.model.is_modelled > 0))
    return [
        ErrorPattern(field, 0.0, 0.0, PREVIOUS_PERIOD, 1.0, passing_rate=_INITIAL_COPY_RATE)
        for field in fields.tolist()
    ]


def _select_candidates(candidates: RecordErrorCandidates, is_kept: BoolArray) -> RecordErrorCandidates:
    return RecordErrorCandidates._make(member[is_kept] for member in candidates)


@dataclass(frozen=True)
class HistoryBinder:
    """Adds a batch's `history` to the states of its records. A state's `stream` is its row of the batch."""

    history: BatchHistory
    basis: Basis
    size_model: SizeModel

    def _build_weights(self, states: RecordStates, rows: IntArray, reported: FloatArray) -> HistoryWeights:
        return build_history_weights(self.history, states.status["stream"][rows], reported, list(self.basis.derived))

    def attach_weights(self, states: RecordStates) -> RecordStates:
        """Return `states` with history weights, and missing values at their forecasts. Some arrays are updated."""
        cells = self._build_weights(states, np.arange(len(states.status)), states.reported).cells
        states = states._replace(history=cells)
        states.status["has_history"] = ~np.isnan(cells["previous"]).all(1)
        # In a passing record, a derived value repeats because its parts do. Only a copy of most values is suspect.
        is_repeated, is_compared = (states.reported == cells["previous"]) & (cells["width"] > 0), cells["width"] > 0
        is_coincidence = states.status["passes"] & (2 * is_repeated.sum(1) <= is_compared.sum(1))
        cells["previous"][is_repeated & ~cells["has_atom"] & is_coincidence[:, None]] = np.nan
        start_values = states.fill_with_forecasts()
        states.value[:] = np.where(np.isnan(start_values), states.value, start_values)
        # A record that reports no size takes it from its history.
        rows = np.flatnonzero(self.size_model.estimate_sizes(states.reported).precision == 0)
        implied = build_cell_priors(self.size_model, start_values[rows], states.status["passes"][rows], self.basis)
        rows_bounds = np.minimum(states.cell_priors["max_magnitude"][rows], implied["max_magnitude"])
        states.cell_priors["max_magnitude"][rows] = rows_bounds
        widen_cell_priors(states.cell_priors, cells)
        return states

    def _find_unit_errors(self, states: RecordStates, groups: UnitGroups) -> RecordErrorCandidates:
        """Return the records in which whole groups of fields are about 1000 times, or a thousandth of, their history.

        The batch's size model must not point to the history as the one in the wrong unit.
        """
        reported, membership = states.reported, groups.membership.astype(float)
        offsets = compute_log_magnitudes(reported) - compute_log_magnitudes(states.history["previous"])
        offsets[:, : len(self.history.is_numeric)] -= self.history.model.drift[:, 0]
        is_rescaled = np.abs(np.abs(offsets) - np.log(UNIT_FACTOR)) < _UNIT_LOG_TOLERANCE
        direction = np.sign(np.nansum(offsets * is_rescaled, 1))
        counts = (is_rescaled & (offsets * direction[:, None] > 0)) @ membership.T
        is_scaled = (counts > 0) & (counts >= _MIN_RESCALED_FRACTION * (~np.isnan(offsets) @ membership.T))
        rows = np.flatnonzero((counts * is_scaled).sum(1) >= _MIN_RESCALED_CELLS)
        values, factor = reported[rows], UNIT_FACTOR ** -direction[rows]
        converted, log_probability, _ = convert_unit(values, factor, is_scaled[rows] @ groups.membership, self.basis)
        converted[np.isnan(values)] = np.nan
        gain = self.size_model.score_records(converted) - self.size_model.score_records(values)
        candidates = create_candidates(
            rows,
            converted,
            gain > 0,
            record_error=UNIT_ERROR,
            log_probability=log_probability,
            factor=factor,
            has_evidence=True,
        )
        return _select_candidates(candidates, gain > -direction[rows] * _MIN_SIZE_LOG_GAIN)

    def revise_candidates(
        self, states: RecordStates, candidates: list[RecordErrorCandidates], groups: UnitGroups
    ) -> list[RecordErrorCandidates]:
        """Return `candidates` weighed by history, with the unit errors that it reveals and without those it refutes."""
        revealed, revised = self._find_unit_errors(states, groups), []
        for group in revealed, *candidates:
            original = states.reported[group.rows]
            reports = np.where(np.isnan(original), np.nan, group.reported), original
            evidence = np.subtract(
                *(self._build_weights(states, group.rows, report).log_evidence for report in reports)
            )
            group.info["log_probability"] += np.clip(evidence, -_MAX_LOG_EVIDENCE, _MAX_LOG_EVIDENCE)
            is_repeated = np.isin(group.rows, revealed.rows) & (group.info["record_error"] == UNIT_ERROR)
            is_swap = group.info["record_error"] == DISTANT_SWAP
            min_evidence = np.where(is_swap, 2 * REFUTED_SWAP_LOG_WEIGHT, -_MAX_LOG_EVIDENCE)
            is_kept = (evidence > min_evidence) & (~is_repeated | (group is revealed))
            revised.append(_select_candidates(group, is_kept))
        return revised

    def attach_alternative_weights(self, states: RecordStates) -> RecordStates:
        """Return `states` with the history weights of their alternative reports."""
        rows = np.repeat(np.arange(len(states.status)), states.status["alternative_count"])
        cells = self._build_weights(states, rows, states.alternatives.reported).cells
        widen_cell_priors(states.alternatives.cell_priors, cells)
        return states._replace(alternatives=states.alternatives._replace(history=cells))


def mark_suspect_cells(states: RecordStates, patterns: tuple[ErrorPattern, ...]) -> None:
    """Mark each unlocked cell that may have been copied from the previous period, or is far above its forecast."""
    history = states.history
    limits = _SUSPECT_RATIO * np.hypot(history["forecast"], history["softening"])
    states.is_suspect[:] |= (np.abs(states.reported) > limits) & (history["width"] > 0) & ~states.locked
    fields = [pattern.field for pattern in patterns if pattern.source_field == PREVIOUS_PERIOD]
    reported = states.reported[:, fields]
    is_repeated = (reported == states.history["previous"][:, fields]) & (reported != 0)
    states.is_suspect[:, fields] |= is_repeated & ~states.locked[:, fields]
