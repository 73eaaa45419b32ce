"""Sample the posterior of a chunk of records, given draws of the parameters."""

from itertools import count
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.kernels.structures.layout import NONE
from editrules.kernels.structures.parameters import NOISE_CLASS_COUNT
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import Workspace
from editrules.kernels.sweep import DRAWS_PER_CALL
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelSpecification
from editrules.parallel import ProgressCallback
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.record_initialization import RecordInitializer, disable_miscomputed_totals
from editrules.sampler.settings import (
    FIRST_PILOT_LINE_PROBABILITY,
    FIRST_PILOT_SWEEPS,
    MAX_CELL_SWEEPS,
    MAX_SWEEPS,
    MIN_SWEEP_RANGE,
    MIN_SWEEPS_FOR_VARYING_VALUES,
    MISCOMPUTED_TOTALS_CHAIN_INTERVAL,
    SAMPLING_LINE_PROBABILITY,
    SECOND_PILOT_SWEEP_RANGE,
    SINGLE_DRAW_LINE_PROBABILITY,
    SUSPECT_PROBABILITY,
    TARGET_STANDARD_ERROR,
    ByCheckResult,
    SamplerSettings,
)
from editrules.seeds import SeedStream, derive_seed


class RecordSamples(NamedTuple):
    """Posterior samples and Rao-Blackwellized estimates for a chunk of records."""

    error_probability: FloatArray  # (record, chain, field): P(true != reported)
    absolute_error: FloatArray  # (record, chain, field): E|true - reported|
    draws: FloatArray  # (record, chain, draw, field)
    alternatives: IntArray  # (record, chain, draw): the alternative report of the draw, or NONE
    is_brief: BoolArray  # (record,): sampled under one parameter draw in each chain
    missing_value_draws: FloatArray  # like `draws`, for the incomplete records whose reported values are kept


def _run_chains(
    specification: ModelSpecification,
    chains: list[RecordStates],
    parameter_draws: list[list[ParameterDraw]],
    use_first_draw_only: BoolArray,
    workspace: Workspace,
    seed: int,
    report_progress: ProgressCallback,
) -> RecordSamples:
    """Sweep each chain under each of its parameter draws. Records in `use_first_draw_only` repeat their first state."""
    layout, field_count = specification.layout, specification.field_count
    record_count, column_count = chains[0].value.shape
    visit_count, probability_sum, error_sum = np.zeros((3, len(chains), record_count, column_count))
    shape = record_count, len(chains), len(parameter_draws[0]) * DRAWS_PER_CALL
    draws, alternatives = np.empty((*shape, field_count)), np.empty(shape, np.int64)
    outputs = create_empty_outputs(layout)._replace(
        draws=draws.reshape(record_count, -1, field_count), alternatives=alternatives.reshape(record_count, -1)
    )
    all_rows, remaining_rows = np.arange(record_count), np.flatnonzero(~use_first_draw_only)
    for chain_index, states in enumerate(chains):
        outputs = outputs._replace(
            visit_count=visit_count[chain_index],
            error_probability_sum=probability_sum[chain_index],
            absolute_error_sum=error_sum[chain_index],
        )
        for draw_index, draw in enumerate(parameter_draws[chain_index]):
            report_progress(0)  # checks for cancellation
            outputs = outputs._replace(first_draw=chain_index * shape[2] + draw_index * DRAWS_PER_CALL)
            rows = remaining_rows if draw_index else all_rows
            sweep_records(layout, draw, workspace, states, rows, derive_seed(seed, chain_index, draw_index), outputs)
    if len(parameter_draws[0]) > 1:
        draws[use_first_draw_only, :, DRAWS_PER_CALL:] = draws[use_first_draw_only, :, :1]
        alternatives[use_first_draw_only, :, DRAWS_PER_CALL:] = alternatives[use_first_draw_only, :, :1]
    probability, absolute_error = (
        (sums / np.maximum(visit_count, 1))[..., :field_count].swapaxes(0, 1) for sums in (probability_sum, error_sum)
    )
    # The rules allow these fields a single value, so no line visits them.
    fixed = np.flatnonzero(~visit_count[..., :field_count].any((0, 1)))
    absolute_error[..., fixed] = np.nan_to_num(np.abs(draws[:, :, 0, fixed] - chains[0].reported[:, None, fixed]))
    probability[..., fixed] = absolute_error[..., fixed] > 0
    return RecordSamples(probability, absolute_error, draws, alternatives, use_first_draw_only, draws[:0])


def _compute_indicator_variance(pilot: RecordSamples) -> FloatArray:
    """Return each record's largest 4 P (1 - P) over its cells' error probabilities P, which lies in [0, 1]."""
    probability = pilot.error_probability.mean(1)
    return np.asarray(4 * (probability * (1 - probability)).max(1))


def _compute_sweep_counts(pilot: RecordSamples, pilot_sweeps: FloatArray, draw_count: int) -> FloatArray:
    """Return the sweeps per parameter draw that reach the target standard error, within the limits of the settings.

    With between-chain variance v after s pilot sweeps, that is v s / (TARGET_STANDARD_ERROR**2 draw_count).
    """
    variance_per_sweep = pilot.error_probability.var(1, ddof=1).max(1) * pilot_sweeps
    minimum = np.interp(_compute_indicator_variance(pilot), (0, 1), MIN_SWEEP_RANGE)
    maximum = np.clip(MAX_CELL_SWEEPS / pilot.error_probability.shape[2], MIN_SWEEP_RANGE[1], MAX_SWEEPS)
    return np.asarray(np.clip(variance_per_sweep / TARGET_STANDARD_ERROR**2 / draw_count, minimum, maximum))


def _compute_min_sweeps(chains: list[RecordStates]) -> FloatArray:
    values_differ = np.any([states.value != chains[0].value for states in chains], (0, 2))
    return np.where(values_differ, MIN_SWEEPS_FOR_VARYING_VALUES, 1.0)


def _find_outliers(chains: list[RecordStates]) -> BoolArray:
    """Return the cells that most chains put in the widest noise class. A wide record would seldom scan their lines."""
    return np.asarray(np.mean([states.noise == NOISE_CLASS_COUNT - 1 for states in chains], 0) > 0.5)


def _lock_reported_values(
    chains: list[RecordStates], initial_states: RecordStates, rows: IntArray, effort: float
) -> list[RecordStates]:
    """Return `rows` of each chain with the reported values locked. A state that changed one is reset first."""
    locked_chains, as_reported = [], initial_states.take_rows(rows)
    as_reported.status["component"] = NONE
    for chain in chains:
        states = chain.take_rows(rows)
        is_changed = (np.abs(states.value - states.reported) > 0).any(1) | (states.status["alternative"] != NONE)
        states.copy_rows_from(as_reported, np.flatnonzero(is_changed))
        locked_chains.append(states._replace(locked=~np.isnan(states.reported)))
    shared = locked_chains[0].with_references(*locked_chains)
    sweep_counts = np.ceil(effort * _compute_min_sweeps(locked_chains))
    for states in locked_chains:
        states.status["sweep_count"] = sweep_counts
    return [shared.with_state_of(states) for states in locked_chains]


def _select_initialization_draws(first_draws: list[ParameterDraw]) -> list[ParameterDraw]:
    """Return the draw under which each chain is initialized. At least one allows miscomputed totals."""
    interval = min(MISCOMPUTED_TOTALS_CHAIN_INTERVAL, len(first_draws))
    return [
        draw if chain_number % interval == 0 else disable_miscomputed_totals(draw)
        for chain_number, draw in enumerate(first_draws, 1)
    ]


def sample_records(
    specification: ModelSpecification,
    initializer: RecordInitializer,
    parameter_draws: list[list[ParameterDraw]],
    initial_states: RecordStates,
    workspace: Workspace,
    settings: SamplerSettings,
    report_progress: ProgressCallback,
    keep_reported: BoolArray | bool = False,
) -> RecordSamples:
    """Sample each record in every chain, after two discarded pilot runs.

    The pilots find each record's modes and fix its number of sweeps in advance. Stopping once the chains agree would
    bias the probabilities.

    Parameters
    ----------
    specification : ModelSpecification
    initializer : RecordInitializer
    parameter_draws : list of list of ParameterDraw
        By chain.
    initial_states : RecordStates
        Feasible states. Not modified.
    workspace : Workspace
    settings : SamplerSettings
    report_progress : callable
        Called often, so that it can cancel the run.
    keep_reported : ndarray of bool, optional
        Records whose reported values are published unchanged. Those with no suspect cell are sampled under one
        parameter draw in each chain, and the missing values of all are sampled separately.
    """
    passes, field_count = initial_states.status["passes"], specification.field_count
    seeds = (derive_seed(settings.seed, SeedStream.RECORD_SAMPLING, index) for index in count())
    first_draws = [draws[0] for draws in parameter_draws]
    chains = [
        initializer.reinitialize_states(initial_states, draw, workspace, next(seeds))
        for draw in _select_initialization_draws(first_draws)
    ]
    references = initializer.initialize_alternative_states(chains, first_draws, workspace, next(seeds))
    references += [states.copy() for states in chains]
    is_suspect = initial_states.is_suspect.copy()

    def run_stage(sweep_counts: FloatArray, line_probability: ByCheckResult[float], draw_count: int) -> RecordSamples:
        first_draw_only = keep_reported & ~is_suspect.any(1) & (initial_states.status["alternative_count"] == 0)
        min_sweeps = np.where(keep_reported, 1, _compute_min_sweeps(chains))
        for states in chains:
            states.status["sweep_count"] = np.ceil(settings.effort * np.maximum(np.rint(sweep_counts), min_sweeps))
            states.status["line_selection_probability"] = np.where(
                first_draw_only & (draw_count > 1), SINGLE_DRAW_LINE_PROBABILITY, np.take(line_probability, passes)
            )
        draws = [chain_draws[:draw_count] for chain_draws in parameter_draws]
        return _run_chains(specification, chains, draws, first_draw_only, workspace, next(seeds), report_progress)

    def run_pilot(sweep_counts: FloatArray, line_probability: ByCheckResult[float]) -> RecordSamples:
        pilot = run_stage(sweep_counts, line_probability, 1)
        is_suspect[:, :field_count] |= pilot.error_probability.mean(1) > SUSPECT_PROBABILITY
        references.extend(states.copy() for states in chains)
        shared = initial_states.with_references(*references)._replace(is_suspect=is_suspect)
        chains[:] = map(shared.with_state_of, chains)
        initializer.restart_stuck_chains(chains, first_draws, workspace, next(seeds))
        return pilot

    multiplier, draw_count = settings.small_batch_multiplier, len(parameter_draws[0])
    first_pilot = run_pilot(multiplier * np.take(FIRST_PILOT_SWEEPS, passes), FIRST_PILOT_LINE_PROBABILITY)
    indicator_variance = _compute_indicator_variance(first_pilot)
    pilot_sweeps = multiplier * (np.interp(indicator_variance, (0, 1), SECOND_PILOT_SWEEP_RANGE) - passes)
    is_suspect_or_outlier = is_suspect | _find_outliers(chains)
    chains[:] = (states._replace(is_suspect=is_suspect_or_outlier) for states in chains)
    sweep_counts = _compute_sweep_counts(run_pilot(pilot_sweeps, SAMPLING_LINE_PROBABILITY), pilot_sweeps, draw_count)
    samples = run_stage(sweep_counts, SAMPLING_LINE_PROBABILITY, draw_count)

    is_incomplete = np.isnan(initial_states.reported[:, :field_count]).any(1)
    if not len(rows := np.flatnonzero(keep_reported & is_incomplete)):
        return samples
    locked_chains = _lock_reported_values(chains, initial_states, rows, settings.effort)
    imputed = _run_chains(
        specification,
        locked_chains,
        parameter_draws,
        np.zeros(len(rows), bool),
        workspace,
        next(seeds),
        report_progress,
    )
    return samples._replace(missing_value_draws=imputed.draws)
