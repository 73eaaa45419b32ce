"""The imputations and the edited values of the units that did not respond and have history.

Each draw takes the changes of a donor (`model.growth_donors`), and the edited record is the forecast. Both are then
reconciled with the balances. Wherever that says nothing, or breaks a rule, the sampler's own draw stands.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.kernels.structures.parameters import NEGATIVE
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.sweep import DRAWS_PER_CALL
from editrules.model.history_model import Forecast
from editrules.model.specification import ModelSpecification
from editrules.rules.applicability import find_skipped_cells
from editrules.seeds import SeedStream, derive_seed

_RIDGE = 1e-9  # relative; a balance of lasting zeros, or one that others imply, has no variance of its own
_DONOR_ATTEMPTS = 3
_BOUND_MARGIN = 3.0  # on the size bounds, which are soft in the sampler
_MAX_PROJECTION_ENTRIES = 2_000_000  # records times balances times fields, in memory at once


def _project_onto_balances(specification: ModelSpecification, values: FloatArray, scales: FloatArray) -> FloatArray:
    """Return the records nearest to `values`, in sum((change / scales)**2), that satisfy the balances."""
    balances, projected = specification.basis.balances, values.copy()
    matrix = np.zeros((len(balances), values.shape[1]))
    for row, balance in zip(matrix, balances, strict=True):
        row[list(balance.fields)] = balance.coefficients
    lower, upper = np.array([(balance.lower, balance.upper) for balance in balances], float).reshape(-1, 2).T
    for rows in np.array_split(np.arange(len(values)), len(values) * matrix.size // _MAX_PROJECTION_ENTRIES + 1):
        sums, weighted = values[rows] @ matrix.T, matrix * scales[rows, None] ** 2
        covariance = weighted @ matrix.T
        covariance += _RIDGE * (covariance + 1) * np.eye(len(balances))
        multipliers = np.linalg.solve(covariance, (np.clip(sums, lower, upper) - sums)[..., None])
        projected[rows] += (multipliers.mT @ weighted)[:, 0]
    return projected


def reconcile_records(specification: ModelSpecification, targets: FloatArray, scales: FloatArray) -> FloatArray:
    """Return grid values near `targets` that satisfy the balances. A cell whose scale is 0 does not move.

    A value that must not be negative and turns out so is fixed at 0, once. Other rules are not enforced.
    """
    layout, field_count = specification.layout, specification.field_count
    is_non_negative = np.isin(np.arange(field_count), layout.dimension_fields[~layout.allowed_signs[:, NEGATIVE]])
    projected = _project_onto_balances(specification, targets, scales)
    is_free = ~((projected < 0) & is_non_negative)
    rows = np.flatnonzero(~is_free.all(1))
    projected[rows] = _project_onto_balances(specification, (targets * is_free)[rows], (scales * is_free)[rows])
    values = np.zeros((len(targets), field_count + specification.basis.slack_count))
    values[:, :field_count] = np.rint(projected)
    specification.fill_slack_variables(values, values)
    for total, (parts, constant, denominator, _) in specification.basis.derived.items():
        exact = (values[:, list(parts)] @ np.array(list(parts.values()), float) + constant) / denominator
        values[:, total] = np.floor(exact + 0.5)
    return values[:, :field_count] + 0.0


@dataclass(frozen=True)
class NonrespondentImputer:
    """Imputes the records among `states` that have history and no value in an editable field."""

    specification: ModelSpecification
    states: RecordStates
    verify_records: Callable[[FloatArray, IntArray], BoolArray]  # checks (values, batch rows) in exact arithmetic

    def _find_rows(self) -> IntArray:
        reported = self.states.reported[:, : self.specification.field_count]
        is_missing, is_skipped = np.isnan(reported), find_skipped_cells(self.specification.data.system, reported)
        is_editable = self.specification.profile.is_editable
        is_empty = (is_missing | is_skipped | (~is_editable & is_editable.any())).all(1) & is_missing.any(1)
        return np.flatnonzero(self.states.status["has_history"] & is_empty)

    def _compute_forecast(self, rows: IntArray) -> tuple[Forecast, FloatArray]:
        """Return the forecast of `rows`, given their trusted fields and groups, and its value in each missing cell."""
        specification, batch_rows = self.specification, self.states.status["stream"][rows]
        history, donors = specification.data.history, specification.growth_donors
        assert history is not None
        cells = self.states.history[rows, : specification.field_count]
        is_missing = np.isnan(self.states.reported[rows, : specification.field_count]) & history.is_numeric
        forecast = history.compute_forecast(batch_rows)
        shifts = (donors.compute_group_shifts(batch_rows) if donors else 0) * (cells["width"] > 0)
        values = cells["softening"] * np.sinh(np.arcsinh(cells["forecast"] / cells["softening"]) + shifts)
        center = np.where(cells["width"] > 0, cells["center"] + shifts, np.nan)
        previous = np.where(is_missing, forecast.previous, np.nan)
        return forecast._replace(center=center, previous=previous), np.where(is_missing, values, np.nan)

    def _reconcile_valid(self, rows: IntArray, targets: FloatArray, scales: FloatArray) -> tuple[FloatArray, BoolArray]:
        reported = self.states.reported[rows, : self.specification.field_count]
        is_movable = np.isnan(reported) & ~self.specification.is_categorical
        values = reconcile_records(self.specification, targets, scales * is_movable)
        is_plausible = (
            np.abs(values) <= _BOUND_MARGIN * self.states.cell_priors["max_magnitude"][rows, : values.shape[1]]
        )
        is_valid = np.where(np.isnan(reported), is_plausible | ~is_movable, values == reported).all(1)
        return values, is_valid & self.verify_records(values, self.states.status["stream"][rows])

    def replace_draws(self, draws: FloatArray, edit_draws: FloatArray, seed: int) -> None:
        """Give each of `draws` (record, chain, draw, field), and `edit_draws`, a neighbour's changes, in place.

        Under each parameter draw the donors have Bayesian bootstrap weights, which all chunks share. So the
        imputations also differ by the uncertainty of the donors' distribution and of the transfer's bias.
        """
        if not len(rows := self._find_rows()) or not (donors := self.specification.growth_donors):
            return
        forecast, centers = self._compute_forecast(rows)
        neighbours, draw_count = donors.find_neighbours(forecast), draws.shape[1] * draws.shape[2]
        weight_rng = np.random.default_rng(derive_seed(seed, SeedStream.GROWTH_DONORS))
        weights = weight_rng.standard_exponential((draw_count // DRAWS_PER_CALL, donors.count))
        rng = np.random.default_rng(derive_seed(seed, SeedStream.GROWTH_DONORS, int(self.states.status["stream"][0])))
        biases = donors.estimate_biases(weights)
        completed = draws[rows].reshape(len(rows), draw_count, -1)
        indices, positions = np.divmod(np.arange(len(rows) * draw_count), draw_count)
        for _ in range(_DONOR_ATTEMPTS):
            cumulative = weights[positions[:, None] // DRAWS_PER_CALL, neighbours[indices]].cumsum(1)
            choices = (cumulative < rng.random((len(indices), 1)) * cumulative[:, -1:]).sum(1)
            repeated = Forecast._make(member[indices] if member.ndim == 2 else member[:0] for member in forecast)
            targets = donors.transfer_changes(
                repeated, neighbours[indices, choices], biases[positions // DRAWS_PER_CALL]
            )
            targets = np.where(np.isnan(targets), completed[indices, positions], targets)
            # A large change moves most easily, since the same ratio may mean more or less in this record.
            center = np.nan_to_num(centers[indices])
            scales = np.hypot(repeated.scale * np.hypot(center, repeated.softening), targets - center) * (targets != 0)
            values, is_valid = self._reconcile_valid(rows[indices], targets, scales)
            completed[indices[is_valid], positions[is_valid]] = values[is_valid]
            indices, positions = indices[~is_valid], positions[~is_valid]
        draws[rows], edit_draws[rows] = completed.reshape(len(rows), *draws.shape[1:]), completed

    def replace_edited(self, edited: FloatArray, draws: FloatArray) -> None:
        """Replace the `edited` records by their forecasts, in place. `draws` has shape (record, draw, field).

        The posterior median is at about the same values, but its estimate from a few dozen draws is noisy. It stands
        in for a numeric cell without history.
        """
        if not len(rows := self._find_rows()):
            return
        (forecast, centers), draws = self._compute_forecast(rows), draws[rows]
        medians = np.where(self.specification.is_categorical, edited[rows], np.sort(draws, 1)[:, draws.shape[1] // 2])
        scales = forecast.scale * np.hypot(centers, forecast.softening) * (centers != 0)
        scales = np.where(np.isnan(centers), np.abs(draws - medians[:, None]).mean(1), scales)
        values, is_valid = self._reconcile_valid(rows, np.where(np.isnan(centers), medians, centers), scales)
        edited[rows[is_valid]] = values[is_valid]
