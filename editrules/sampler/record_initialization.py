"""Find a feasible state for each record, and whether it can be completed without changing a reported value.

The sampler searches first, with a penalty on violated rules: it is fast, and ends near probable values. Where it fails,
a linear programme decides. The parameters `draw`, `workspace` and `seed` are those of `sweep_records` throughout.
"""

from functools import cached_property

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import RECORD_ERROR_COUNT
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import Mixture
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import Workspace
from editrules.model.alternative_reports import MAX_ALTERNATIVES_PER_RECORD
from editrules.model.mixture import inflate_covariances
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.rules.lp import Repairer, SearchLimitError
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.settings import (
    ANNEALING_LINE_PROBABILITY,
    ANNEALING_SWEEPS,
    ANNEALING_VARIANCE_FRACTIONS,
    PATTERN_RESTART_LOG_MARGIN,
    RESTART_LOG_MARGIN,
    RESTART_LOG_MARGIN_PER_DIMENSION,
)
from editrules.seeds import derive_seed

_NEGLIGIBLE_RATE = 1e-12


def disable_miscomputed_totals(draw: ParameterDraw) -> ParameterDraw:
    """Return `draw` without miscomputed totals: a search that starts from the reported parts would stop at those."""
    return draw._replace(errors=draw.errors._replace(computed_total_error_rate=_NEGLIGIBLE_RATE))


class RecordInitializer:
    """Initializes record states. It caches the LP's solutions, since both the fit and the editing need them.

    Parameters
    ----------
    specification : ModelSpecification
    template : RecordInitializer, optional
        One for the same rules and model, whose compiled LP and annealing mixtures are shared.
    """

    def __init__(self, specification: ModelSpecification, template: RecordInitializer | None = None) -> None:
        self._specification, self._template = specification, template
        self._repairs: dict[tuple[int, bytes], FloatArray | None] = {}
        # Keyed on id(mixture). Each entry holds its mixture, so the id cannot be reused.
        self._annealing_cache: dict[int, tuple[Mixture, list[Mixture]]] = template._annealing_cache if template else {}

    @cached_property
    def _repairer(self) -> Repairer:
        return self._template._repairer if self._template else Repairer(self._specification.data.system)

    def _repair_record(self, states: RecordStates, row: int) -> FloatArray | None:
        fields = slice(self._specification.field_count)
        reported, locked = states.reported[row, fields], states.locked[row, fields]
        key = int(states.status["stream"][row]), locked.tobytes()
        if key not in self._repairs:
            magnitudes = np.fmax(np.abs(reported), np.exp(self._specification.unit_groups.median_log_magnitude[fields]))
            self._repairs[key] = self._repairer.repair_record(reported, np.where(locked, np.inf, 1 / magnitudes))
        return self._repairs[key]

    def _get_annealing_draws(self, draw: ParameterDraw) -> list[ParameterDraw]:
        key, blocks = id(draw.mixture), self._specification.prior.structural_zeros
        if key not in self._annealing_cache:
            stages = [inflate_covariances(draw.mixture, fraction, blocks) for fraction in ANNEALING_VARIANCE_FRACTIONS]
            self._annealing_cache[key] = draw.mixture, stages
        return [draw._replace(mixture=mixture) for mixture in self._annealing_cache[key][1]]

    def find_feasible_states(
        self, states: RecordStates, rows: IntArray, draw: ParameterDraw, workspace: Workspace, seed: int
    ) -> IntArray:
        """Run the penalized search on `rows` of `states`, in place, and return the rows for which it failed."""
        layout = self._specification.layout
        states.status["is_infeasible"][rows], states.status["sweep_count"][rows] = True, 0
        sweep_records(layout, draw, workspace, states, rows, seed, create_empty_outputs(layout))
        return np.compress(states.status["is_infeasible"][rows], rows)

    def _search_or_repair(
        self, states: RecordStates, rows: IntArray, draw: ParameterDraw, workspace: Workspace, seed: int
    ) -> IntArray:
        """Return the rows that the LP proves infeasible. They and its undecided rows keep `is_infeasible`."""
        repaired_rows, infeasible_rows = [], []
        for row in self.find_feasible_states(states, rows, draw, workspace, seed):
            try:
                values = self._repair_record(states, row)
            except SearchLimitError:
                continue
            if values is None:
                infeasible_rows.append(row)
                continue
            states.value[row, : len(values)], states.noise[row] = values, 0
            self._specification.fill_slack_variables(states.value[row : row + 1], states.value[row : row + 1])
            repaired_rows.append(row)
        self.find_feasible_states(states, np.array(repaired_rows, np.int64), draw, workspace, seed)
        return np.array(infeasible_rows, np.int64)

    def initialize_states(self, rows: IntArray, draw: ParameterDraw, workspace: Workspace, seed: int) -> RecordStates:
        """Return feasible states for `rows` of the batch.

        In their status, `passes` means that the record can be completed as reported, and `is_infeasible` that no
        feasible values were found.
        """
        states = self._specification.create_states(rows)
        passes, original_values = states.status["passes"], states.value.copy()
        as_reported = states._replace(locked=~np.isnan(states.reported))
        inconsistent_rows = self._search_or_repair(as_reported, np.flatnonzero(passes), draw, workspace, seed)
        passes[inconsistent_rows], states.value[inconsistent_rows] = False, original_values[inconsistent_rows]
        self._search_or_repair(states, np.flatnonzero(~passes), draw, workspace, seed)
        return states.with_references(states)

    def _anneal_states(
        self, states: RecordStates, rows: IntArray, draw: ParameterDraw, workspace: Workspace, seed: int
    ) -> RecordStates:
        """Search under inflated covariances, which favour few changes and so avoid improbable error patterns."""
        layout, status = self._specification.layout, states.status
        if not len(rows):
            return states
        states = states.with_references(states)
        status["component"][rows], states.noise[rows] = NONE, 0
        stage_draws = self._get_annealing_draws(draw)
        self.find_feasible_states(states, rows, stage_draws[0], workspace, seed)
        rows = rows[~status["is_infeasible"][rows]]
        status["sweep_count"][rows] = ANNEALING_SWEEPS
        status["line_selection_probability"][rows] = ANNEALING_LINE_PROBABILITY
        for stage, stage_draw in enumerate(stage_draws):
            outputs = create_empty_outputs(layout)
            sweep_records(layout, stage_draw, workspace, states, rows, derive_seed(seed, stage), outputs)
        return states

    def reinitialize_states(
        self, initial_states: RecordStates, draw: ParameterDraw, workspace: Workspace, seed: int
    ) -> RecordStates:
        """Return a copy of `initial_states` with failing and incomplete records searched again, to disperse chains."""
        states = initial_states.copy()
        passes, is_feasible = initial_states.status["passes"], ~initial_states.status["is_infeasible"]
        is_incomplete = np.isnan(initial_states.reported[:, : self._specification.field_count]).any(1)
        rows = np.flatnonzero(is_feasible & (is_incomplete | ~passes))
        states.value[rows] = states.fill_with_forecasts()[rows]
        states.noise[rows], states.status["component"][rows] = 0, NONE
        as_reported = states.with_references(states)._replace(locked=~np.isnan(states.reported))
        self.find_feasible_states(as_reported, rows[passes[rows]], draw, workspace, seed)
        # A suspected placeholder says nothing about the true value, so the search starts from the record's size.
        states.value[states.is_suspect & (is_feasible & ~passes)[:, None]] = np.nan
        states = self._anneal_states(states, rows[~passes[rows]], draw, workspace, seed)
        states.copy_rows_from(initial_states, rows[states.status["is_infeasible"][rows]])
        # Component labels differ between chains.
        states.status["component"][(states.value == initial_states.value).all(1)] = NONE
        return states.with_references(states)

    def restart_stuck_chains(
        self,
        chains: list[RecordStates],
        draws: list[ParameterDraw],
        workspace: Workspace,
        seed: int,
        is_eligible: BoolArray | bool = True,
        max_log_margin: FloatArray | float = np.inf,
    ) -> None:
        """For each record, copy the best chain's state to the chains whose mode has negligible posterior mass.

        With many free cells a chain leaves such a mode slowly, and meanwhile supplies its share of the imputations.
        This step does not leave the posterior invariant, so it runs only before draws are retained.

        Parameters
        ----------
        chains : list of RecordStates
            Updated in place.
        draws : list of ParameterDraw
            One for each chain.
        is_eligible : ndarray of bool, optional
            Restricts the step to these records.
        max_log_margin : ndarray of float, optional
            For each record, a limit on the default margin.
        """
        layout = self._specification.layout
        is_unchanged = np.stack([states.value == states.reported for states in chains])
        has_alternative = np.any([states.status["alternative"] != NONE for states in chains], 0)
        patterns_differ = (is_unchanged != is_unchanged[0]).any((0, 2))
        if not len(rows := np.flatnonzero((patterns_differ | has_alternative) & is_eligible)):
            return
        log_mass = np.zeros(is_unchanged.shape[:2])
        for states, draw, chain_log_mass in zip(chains, draws, log_mass, strict=True):
            states.status["sweep_count"] = 0
            outputs = create_empty_outputs(layout)._replace(log_mode_mass=chain_log_mass)
            sweep_records(layout, draw, workspace, states, rows, seed, outputs)
        best_chain = log_mass.argmax(0)
        margin = RESTART_LOG_MARGIN + RESTART_LOG_MARGIN_PER_DIMENSION * len(layout.dimension_fields)
        margins = np.minimum(max_log_margin, margin)
        for states, is_stuck in zip(chains, log_mass < log_mass.max(0) - margins, strict=True):
            for source in np.unique(best_chain[is_stuck]):
                states.copy_rows_from(chains[source], np.flatnonzero(is_stuck & (best_chain == source)))
            states.status["component"][is_stuck] = NONE  # component labels differ between chains

    def initialize_alternative_states(
        self,
        chains: list[RecordStates],
        draws: list[ParameterDraw],
        workspace: Workspace,
        seed: int,
        failing_log_margin: float = np.inf,
    ) -> list[RecordStates]:
        """Return reference states for mode jumps: in the r-th, each record starts from its r-th alternative report.

        Where that report has much the larger mass, `chains` are moved there at once. `draws` has one for each chain.
        For a failing record, a log mass that is larger by `failing_log_margin` suffices.
        """
        references = []
        for rank in range(MAX_ALTERNATIVES_PER_RECORD):
            source, rank_seed = chains[rank % len(chains)], derive_seed(seed, rank)
            states, draw = source.copy(), draws[rank % len(chains)]
            rows = np.flatnonzero((source.status["alternative_count"] > rank) & ~source.status["is_infeasible"])
            states.status["alternative"][rows] = alternatives = source.status["first_alternative"][rows] + rank
            states.value[rows] = source.alternatives.reported[alternatives]
            # Annealing could add errors to a report that needs none, and jumps would then miss its main mode.
            states.status["component"][rows], states.noise[rows] = NONE, 0
            as_reported = states.with_references(states)._replace(locked=~np.isnan(states.reported))
            failing_rows = self.find_feasible_states(as_reported, rows, draw, workspace, rank_seed)
            states.value[failing_rows] = source.alternatives.reported[states.status["alternative"][failing_rows]]
            states = self._anneal_states(states, failing_rows, draw, workspace, rank_seed)
            states.copy_rows_from(source, rows[states.status["is_infeasible"][rows]])
            if len(rows):
                is_eligible = source.status["alternative_count"] > rank
                margins = np.where(source.status["passes"], np.inf, failing_log_margin)
                pattern_rows = rows[source.alternatives.info["record_error"][alternatives] >= RECORD_ERROR_COUNT]
                margins[pattern_rows] = np.minimum(margins[pattern_rows], PATTERN_RESTART_LOG_MARGIN)
                self.restart_stuck_chains(
                    [*chains, states.copy()], [*draws, draw], workspace, rank_seed, is_eligible, margins
                )
            references.append(states)
        return references
