"""Fit the model: several chains, each from its own starting values, give posterior draws of the parameters."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from editrules.array_types import IntArray
from editrules.kernels.error_statistics import ErrorCounts
from editrules.kernels.structures.parameters import ErrorParameters
from editrules.kernels.structures.state import RecordStates
from editrules.kernels.structures.workspace import create_workspace
from editrules.model.error_model import build_initial_counts, draw_error_parameters
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelSpecification, sample_rows
from editrules.parallel import ProgressCallback
from editrules.sampler.chain_initialization import create_initial_chain, initialize_chain
from editrules.sampler.gibbs import Chain, run_gibbs_iteration, select_training_rows
from editrules.sampler.kernel_calls import create_empty_outputs, sweep_records
from editrules.sampler.record_initialization import RecordInitializer, disable_miscomputed_totals
from editrules.sampler.settings import (
    BURN_IN_ITERATIONS,
    INITIAL_COMPONENT_COUNT,
    INITIAL_ITERATIONS,
    PASSING_ONLY_ITERATIONS,
    RATE_MATCHING_BURN_IN_FRACTION,
    RATE_MATCHING_FACTOR_RANGE,
    RATE_MATCHING_PSEUDOCOUNT,
    REPORT_SELECTION_LINE_PROBABILITY,
    REPORT_SELECTION_SWEEPS,
    THINNING_INTERVAL,
    UNKNOWN_FRACTION_RANGE,
    VALUE_UPDATE_INTERVAL,
    SamplerSettings,
    get_min_training_records,
)
from editrules.seeds import SeedStream, derive_seed


@dataclass(frozen=True)
class InitialState:
    """The state that all chains of a fit start from."""

    states: RecordStates  # a feasible state for each record of the fit's sample
    training_rows: IntArray  # the records that the chains begin with: the passing ones, if there are enough
    chain: Chain
    sampled_rows: IntArray  # the batch's row of each record of `states`


class _RunLengths(NamedTuple):
    passing_only: int
    burn_in: int
    thinning: int
    value_update_interval: int


def initialize_fit(
    specification: ModelSpecification,
    initializer: RecordInitializer,
    settings: SamplerSettings,
    report_progress: ProgressCallback,
) -> InitialState:
    """Sample the records to fit, find their feasible states, and run a short chain with few components.

    Parameters
    ----------
    specification : ModelSpecification
    initializer : RecordInitializer
    settings : SamplerSettings
    report_progress : callable
        Called before each iteration, with the completed fraction.
    """
    data, layout = specification.data, specification.layout
    rng = np.random.default_rng(derive_seed(settings.seed, SeedStream.FIT_SAMPLE))
    rows = sample_rows(data, np.flatnonzero(data.training_mask), settings.max_fit_records, rng)
    chain = create_initial_chain(specification, specification.create_states(rows), rng)
    seed = derive_seed(settings.seed, SeedStream.FIT_INITIALIZATION)
    states = initializer.initialize_states(rows, chain.draw, create_workspace(layout), seed)
    chain.states = states.copy()
    is_feasible = ~states.status["is_infeasible"]
    is_typical = is_feasible & ~states.status["is_atypical"]
    training_rows = np.flatnonzero(is_typical & states.status["passes"])
    if len(training_rows) > get_min_training_records(len(layout.dimension_fields)):
        chain.states = chain.states._replace(locked=~np.isnan(states.reported))
    else:
        training_rows = np.flatnonzero(is_typical if is_typical.any() else is_feasible)
    for iteration in range(INITIAL_ITERATIONS):
        report_progress(iteration / INITIAL_ITERATIONS)
        run_gibbs_iteration(
            specification, chain, training_rows, 0, update_values=True, max_component_count=INITIAL_COMPONENT_COUNT
        )
    return InitialState(states, training_rows, chain, rows)


def _choose_run_lengths(states: RecordStates, field_count: int, settings: SamplerSettings) -> _RunLengths:
    """Interpolate in the fraction of unknown cells: the fields' RMS missing rate, plus a cell per failing record."""
    missing_rates = np.isnan(states.reported[:, :field_count]).mean(0)
    unknown_fraction = np.sqrt(np.mean(missing_rates**2)) + np.mean(~states.status["passes"]) / field_count

    def interpolate_count(counts: tuple[int, int]) -> int:
        return round(float(np.interp(unknown_fraction, UNKNOWN_FRACTION_RANGE, counts)))

    return _RunLengths(
        passing_only=settings.scale_iteration_count(interpolate_count(PASSING_ONLY_ITERATIONS)),
        burn_in=settings.scale_iteration_count(interpolate_count(BURN_IN_ITERATIONS)),
        thinning=settings.scale_iteration_count(interpolate_count(THINNING_INTERVAL)),
        value_update_interval=interpolate_count(VALUE_UPDATE_INTERVAL),
    )


def _add_failing_records(
    specification: ModelSpecification,
    initializer: RecordInitializer,
    initial: InitialState,
    chain: Chain,
    root_seed: int,
    chain_index: int,
) -> None:
    """Give `chain` its own states for the failing records, and error parameters that allow for them."""
    layout, passes = specification.layout, initial.states.status["passes"]
    workspace = create_workspace(layout)
    counts = build_initial_counts(layout, specification.error_prior, initial.states)
    chain.draw = chain.draw._replace(errors=draw_error_parameters(chain.rng, counts, specification.error_prior))
    seed = derive_seed(root_seed, SeedStream.CHAIN_INITIALIZATION, chain_index)
    states = initializer.reinitialize_states(initial.states, disable_miscomputed_totals(chain.draw), workspace, seed)
    states.copy_rows_from(chain.states, initial.training_rows[passes[initial.training_rows]])
    seed = derive_seed(root_seed, SeedStream.ALTERNATIVE_INITIALIZATION, chain_index)
    # A failing record starts in its best mode. Left in a weak one, it can form a component that then supports it.
    references = initializer.initialize_alternative_states([states], [chain.draw], workspace, seed, 0.0)
    chain.states = states = states.with_references(states, *references)
    # Records choose their report before the mixture is updated from them, or gross errors would form a component.
    states.status["sweep_count"] = REPORT_SELECTION_SWEEPS
    states.status["line_selection_probability"] = REPORT_SELECTION_LINE_PROBABILITY
    suspect_rows = np.flatnonzero(
        (states.status["is_atypical"] | (states.status["alternative_count"] > 0)) & ~states.status["is_infeasible"]
    )
    seed = derive_seed(root_seed, SeedStream.ALTERNATIVE_SWEEPS, chain_index)
    sweep_records(layout, chain.draw, workspace, states, suspect_rows, seed, create_empty_outputs(layout))


def run_chain(
    specification: ModelSpecification,
    initializer: RecordInitializer,
    settings: SamplerSettings,
    initial: InitialState,
    chain_index: int,
    report_progress: ProgressCallback,
) -> PosteriorDraws:
    """Run one chain, on the passing records and then on all, and return its thinned draws after burn-in.

    Parameters
    ----------
    specification, initializer, settings, report_progress
        As for `initialize_fit`.
    initial : InitialState
        The result of `initialize_fit`. Not modified.
    chain_index : int
        Selects the chain's random streams.
    """
    rng = np.random.default_rng(derive_seed(settings.seed, SeedStream.CHAIN, chain_index))
    chain = initialize_chain(specification, initial.chain, rng)
    passing_only, burn_in, thinning, value_interval = _choose_run_lengths(
        initial.states, specification.field_count, settings
    )
    iteration_count = passing_only + burn_in + thinning * settings.draws_per_chain
    max_rejected = settings.max_rejected_per_record
    for iteration in range(passing_only):
        report_progress(iteration / iteration_count)
        run_gibbs_iteration(specification, chain, initial.training_rows, max_rejected, iteration % value_interval == 0)

    _add_failing_records(specification, initializer, initial, chain, settings.seed, chain_index)
    feasible_rows = np.flatnonzero(~initial.states.status["is_infeasible"])
    is_observed = specification.find_observed_dimensions(initial.states.reported)
    draws, component_counts, value_counts, stride = [], [], [], specification.prior.component_stride
    for iteration in range(passing_only, iteration_count):
        report_progress(iteration / iteration_count)
        remaining = iteration_count - 1 - iteration
        update_values = remaining % value_interval == 0 or iteration == passing_only
        run_gibbs_iteration(specification, chain, feasible_rows, max_rejected, update_values)
        if update_values and iteration < passing_only + RATE_MATCHING_BURN_IN_FRACTION * burn_in:
            chain.draw = chain.draw._replace(errors=rescale_error_rates(chain.draw.errors, chain.error_counts))
        if iteration >= passing_only + burn_in and remaining % thinning == 0:
            draws.append(chain.draw)
            counts = np.bincount(chain.observed.component, minlength=len(chain.draw.mixture.weight))
            component_counts.append(np.repeat(counts.reshape(-1, stride).sum(1), stride))
            rows = select_training_rows(chain.states, feasible_rows, stride)
            counts = np.zeros((len(counts) // stride, is_observed.shape[1]), np.int64)
            np.add.at(counts, chain.states.status["component"][rows] // stride, is_observed[rows].astype(np.int64))
            value_counts.append(np.repeat(counts, stride, 0))
    record_count = len(initial.states.status)
    return PosteriorDraws(
        draws=[draws],
        record_count=record_count,
        occupied_component_count=int(np.count_nonzero(component_counts[-1])) // stride,
        rejected_per_record=len(chain.rejected.component) / record_count,
        component_counts=[component_counts],
        value_counts=[value_counts],
        sampled_rows=initial.sampled_rows,
    )


def combine_chains(chains: list[PosteriorDraws]) -> PosteriorDraws:
    """Return the draws of all `chains` of one fit, in order."""
    return PosteriorDraws(
        draws=[draws for chain in chains for draws in chain.draws],
        record_count=chains[0].record_count,
        occupied_component_count=max(chain.occupied_component_count for chain in chains),
        rejected_per_record=float(np.mean([chain.rejected_per_record for chain in chains])),
        component_counts=[counts for chain in chains for counts in chain.component_counts],
        value_counts=[counts for chain in chains for counts in chain.value_counts],
        sampled_rows=chains[0].sampled_rows,
    )


def rescale_error_rates(errors: ErrorParameters, counts: ErrorCounts) -> ErrorParameters:
    """Return `errors` with the odds of all rates multiplied by the clipped ratio of observed to simulated `counts`.

    The counts are the errors beyond the first in failing records. Gibbs steps converge slowly to the level at which
    the two agree, because most of the records that they count are simulated. This moment-matching step does not leave
    the posterior invariant, so it is used only during burn-in.
    """
    observed, simulated = counts.additional_errors + RATE_MATCHING_PSEUDOCOUNT
    odds = errors.rate / (1 - errors.rate) * np.clip(observed / simulated, *RATE_MATCHING_FACTOR_RANGE)
    return errors._replace(rate=odds / (1 + odds))
