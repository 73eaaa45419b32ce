"""Stage 2: sampling groups under each retained draw of the parameters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.groups.error_model import TYPICAL_SIZE
from editrules.groups.initialization import (
    NO_OUTPUTS,
    classify_groups,
    copy_groups,
    find_groups_with,
    list_row_groups,
    repair_by_solver,
    run_sweeps,
)
from editrules.groups.kernels.structures import Context, Groups, Model
from editrules.groups.kernels.sweep import CELL_MOVE, Outputs
from editrules.groups.settings import GroupSettings
from editrules.groups.specification import GroupSpecification
from editrules.parallel import ProgressCallback
from editrules.seeds import SeedStream, derive_seed

_UNDETECTED_ERROR_ODDS = 0.02  # that a passing group has errors, before its values are seen


class GroupSamples(NamedTuple):
    """The samples of a set of groups. Rows of a group that is not solved hold no meaningful value."""

    draws: FloatArray  # (chain, draw, row, field)
    error_probability: FloatArray  # (chain, row, field)
    absolute_error: FloatArray  # (chain, row, field): E|true - reported|
    is_passing: BoolArray  # of each group
    is_solved: BoolArray

    @property
    def pooled_draws(self) -> FloatArray:
        """The draws of all chains, of shape (draw, row, field)."""
        chain_count, draw_count, *shape = self.draws.shape
        return self.draws.reshape(chain_count * draw_count, *shape)


def _compute_passing_scale(model: Model) -> float:
    """Return the factor on each error's odds that gives a typical passing group `_UNDETECTED_ERROR_ODDS`."""
    total_odds = (model.error_odds @ [TYPICAL_SIZE, 1]).sum() * TYPICAL_SIZE**model.size_exponent
    return float(min(_UNDETECTED_ERROR_ODDS / total_odds, 0.5))


def _start_chains(
    specification: GroupSpecification, contexts: Sequence[Context], groups: Groups, seed: int
) -> list[Groups]:
    """Return a state for each chain. If its own search fails, it takes another's or the solver's state."""
    classify_groups(specification, contexts[0], groups, derive_seed(seed, SeedStream.RECORD_INITIALIZATION))
    chains, labels = [copy_groups(groups) for _ in contexts], list_row_groups(groups)

    def adopt_states(target: Groups, source: Groups) -> None:
        is_adopted = source.is_feasible & ~target.is_feasible
        target.values[is_adopted[labels]] = source.values[is_adopted[labels]]
        target.is_feasible[is_adopted], target.odds_scale[is_adopted] = True, source.odds_scale[is_adopted]

    for index, (context, chain) in enumerate(zip(contexts, chains, strict=True)):
        run_sweeps(context, chain, ~chain.is_feasible, derive_seed(seed, SeedStream.CHAIN_INITIALIZATION, index), 0)
        adopt_states(groups, chain)
    repair_by_solver(specification, groups)
    for chain in chains:
        adopt_states(chain, groups)
    return chains


def sample_groups(
    specification: GroupSpecification,
    models: Sequence[Sequence[Model]],
    groups: Groups,
    settings: GroupSettings,
    edit_passing: bool,
    report_progress: ProgressCallback,
) -> GroupSamples:
    """Sample `groups` under `models`, which has the draws of each chain.

    Unless `edit_passing`, the draws of a passing group keep its reported values, and its error probabilities come from
    a short separate run.
    """
    workspace_context = specification.create_context(models[0][0])
    contexts = [[workspace_context._replace(model=model) for model in chain] for chain in models]
    chains = _start_chains(specification, [chain[0] for chain in contexts], groups, settings.seed)
    is_passing, is_solved = groups.is_feasible & (groups.odds_scale == 0), groups.is_feasible
    is_kept = is_passing & (not edit_passing)
    is_free, is_incomplete = is_solved & ~is_kept, is_kept & find_groups_with(groups, np.isnan(groups.reported))
    state_count, draw_count = settings.states_per_draw, len(models[0])
    draws = np.empty((len(models), draw_count * state_count, *groups.values.shape))
    probability, absolute_error = np.zeros((2, len(models), *groups.values.shape))
    for index, (chain, chain_contexts) in enumerate(zip(chains, contexts, strict=True)):
        report_progress(index / len(chains))
        seeds = [derive_seed(settings.seed, SeedStream.RECORD_SAMPLING, index, step) for step in range(draw_count + 2)]
        passing_scale = _compute_passing_scale(chain_contexts[0].model)
        chain.odds_scale[is_passing] = passing_scale * edit_passing
        draws[index] = chain.values
        run_sweeps(chain_contexts[0], chain, is_free, seeds[-1], settings.warm_up_sweep_count)
        run_sweeps(chain_contexts[0], chain, is_incomplete, seeds[-1], settings.warm_up_sweep_count // 2)
        for draw, context in enumerate(chain_contexts):
            states = draws[index, draw * state_count : (draw + 1) * state_count]
            outputs = Outputs(states, probability[index], absolute_error[index])
            run_sweeps(context, chain, is_free | is_incomplete, seeds[draw], settings.sweeps_per_state, outputs)
        probability[index] /= draw_count
        absolute_error[index] /= draw_count
        chain.odds_scale[is_kept] = passing_scale
        outputs = NO_OUTPUTS._replace(error_probability=probability[index], absolute_error=absolute_error[index])
        is_scored = is_kept & find_groups_with(groups, ~groups.locked)
        run_sweeps(
            chain_contexts[-1],
            chain,
            is_scored,
            seeds[-2],
            settings.sweeps_per_state,
            outputs,
            CELL_MOVE,
        )
    return GroupSamples(draws, probability, absolute_error, is_passing, is_solved)
