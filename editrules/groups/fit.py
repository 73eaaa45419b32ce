"""Stage 1: one chain, which alternates between the true values of a sample of groups and the parameters."""

from collections.abc import Callable

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.groups.error_model import ErrorModel
from editrules.groups.initialization import classify_groups, find_errors, find_groups_with, list_row_groups, run_sweeps
from editrules.groups.kernels.structures import Context, Groups
from editrules.groups.parameters import GroupChain, build_models
from editrules.groups.settings import GroupSettings
from editrules.groups.specification import GroupSpecification
from editrules.groups.true_values import TrainingSet, pack_trees
from editrules.seeds import SeedStream, derive_seed

_INITIAL_RECORDS, _GROWTH_FRACTION = 4000, 0.9  # the trees are grown on samples, so the chains' trees differ
_AMPLE_PASSING_GROUPS, _MANY_ERRORS = 200, 2.0
_MIN_PASSING_GROUPS = 30  # with fewer, the failing groups' reported values also start the chain


def select_training_groups(is_eligible: BoolArray, sizes: IntArray, settings: GroupSettings) -> IntArray:
    """Return a random sample of the eligible groups with at most `settings.max_fit_records` records."""
    groups = np.random.default_rng(derive_seed(settings.seed, SeedStream.FIT_SAMPLE)).permutation(
        np.flatnonzero(is_eligible)
    )
    return np.asarray(np.sort(groups[sizes[groups].cumsum() <= settings.max_fit_records]))


def _fill_missing_values(specification: GroupSpecification, groups: Groups, rng: np.random.Generator) -> None:
    """Fill `values` from another member if the field is often shared, and otherwise from a random record."""
    labels = list_row_groups(groups)
    for field, values in enumerate(groups.values.T):
        is_missing = np.isnan(values)
        if is_missing.any() and not is_missing.all():
            if specification.design[field].has_copies or specification.structure.is_group_level[field]:
                donors = np.full(len(groups.streams), np.nan)
                donors[labels[~is_missing][::-1]] = values[~is_missing][::-1]
                values[is_missing] = donors[labels[is_missing]]
            values[np.isnan(values)] = rng.choice(values[~is_missing], np.isnan(values).sum())
    np.nan_to_num(groups.values, copy=False)


class _Chain:
    def __init__(self, specification: GroupSpecification, indices: IntArray, rng: np.random.Generator) -> None:
        self.specification, self.rng = specification, rng
        self.groups = specification.create_groups(indices)[0]
        self.errors = ErrorModel(specification)
        self.trees = pack_trees([], specification.structure.field_count)
        self.tables: FloatArray = np.zeros(0)
        self.first_is_reference = 0.0
        self.weights = np.ones(len(indices))

    def get_draw(self) -> GroupChain:
        errors = self.errors
        scalars = np.array([self.first_is_reference, errors.size_exponent, errors.computed_total_odds])
        arrays = self.tables, scalars, errors.error_odds, errors.mechanism_weights, errors.confusion
        return GroupChain(*self.trees, *(array[None] for array in arrays))

    def create_context(self) -> Context:
        return self.specification.create_context(build_models(self.specification, self.get_draw())[0])

    def fit_true_values(self, is_used: BoolArray, growth_fraction: float | None = None) -> None:
        """Draw the leaves from the cells that `is_used` marks, after growing new trees if a fraction is given."""
        training_set = TrainingSet(self.specification, self.create_context(), self.groups, is_used)
        if growth_fraction is not None:
            self.forest = training_set.grow_trees(growth_fraction, self.rng)
            self.trees = pack_trees(self.forest, self.specification.structure.field_count)
        self.tables = training_set.estimate_tables(self.forest, self.weights, self.rng)
        self.first_is_reference = training_set.estimate_first_probability()

    def draw_seed(self) -> int:
        return int(self.rng.integers(2**63))


def _start_chain(specification: GroupSpecification, indices: IntArray, rng: np.random.Generator) -> _Chain:
    """Return a chain fitted to the reported values of the groups that fail no rule."""
    chain = _Chain(specification, indices, rng)
    groups, labels = chain.groups, list_row_groups(chain.groups)
    _fill_missing_values(specification, groups, rng)
    is_trusted = ~specification.is_failing[indices]
    is_trusted |= is_trusted.sum() < _MIN_PASSING_GROUPS
    initial_fraction = min(_INITIAL_RECORDS / max(int(is_trusted[labels].sum()), 1), _GROWTH_FRACTION)
    chain.fit_true_values(is_trusted[labels, None] & ~np.isnan(groups.reported), initial_fraction)
    return chain


def build_search_context(specification: GroupSpecification, indices: IntArray, seed: int) -> Context:
    """Return a rough model of the groups `indices`, which suffices to guide the search for feasible states."""
    return _start_chain(specification, indices, np.random.default_rng(seed)).create_context()


def run_chain(
    specification: GroupSpecification,
    indices: IntArray,
    settings: GroupSettings,
    chain_index: int,
    report_progress: Callable[[float], None],
) -> GroupChain:
    """Return the retained draws of chain `chain_index`, fitted to the groups with these `indices`."""
    rng = np.random.default_rng(derive_seed(settings.seed, SeedStream.CHAIN, chain_index))
    # Failing groups take most of the time. If there are many, each chain samples its own, and weights them up.
    is_failing = specification.is_failing[indices]
    fraction = min(settings.max_failing_groups / max(int(is_failing.sum()), 1), 1)
    indices = indices[~is_failing | (rng.random(len(indices)) < fraction)]
    chain = _start_chain(specification, indices, rng)
    chain.weights[specification.is_failing[indices]] /= fraction
    groups, labels = chain.groups, list_row_groups(chain.groups)
    classify_groups(specification, chain.create_context(), groups, chain.draw_seed())
    is_failing = groups.odds_scale > 0
    is_incomplete = find_groups_with(groups, np.isnan(groups.reported)) & ~is_failing
    run_sweeps(chain.create_context(), groups, is_failing, chain.draw_seed(), settings.fit_sweep_count)
    is_failing &= groups.is_feasible
    is_editable = is_failing & find_groups_with(groups, ~groups.locked & ~np.isnan(groups.reported))

    def update_states_and_errors() -> float:
        """Return the mean number of errors in a failing group."""
        context = chain.create_context()
        run_sweeps(context, groups, is_incomplete, chain.draw_seed(), 1)
        run_sweeps(context, groups, is_failing, chain.draw_seed(), settings.fit_sweep_count)
        if not is_editable.any():
            return 1.0
        chain.errors.update(context, groups, np.flatnonzero(is_editable), rng)
        return max(float(find_errors(groups, groups.values)[is_editable[labels]].sum() / is_editable.sum()), 1.0)

    def select_cells(is_selected: BoolArray) -> BoolArray:
        return np.broadcast_to((groups.is_feasible & is_selected)[labels, None], groups.values.shape)

    # Until the error odds have settled, the failing groups would teach their errors to the trees.
    early_count, iteration, error_count = settings.burn_in_count * 2 // 3, 0, 1.0
    is_clean = ~is_failing | ((~is_failing).sum() < _MIN_PASSING_GROUPS)
    while iteration < early_count * (2 if error_count > _MANY_ERRORS else 1):
        report_progress(min(iteration / early_count, 1) / 2)
        error_count, iteration = update_states_and_errors(), iteration + 1
        if iteration % 2 == 0 and iteration < early_count:
            chain.fit_true_values(select_cells(is_clean))
    # The more errors a failing group has, the more its true values merely repeat the model, and the fewer are used.
    fraction = error_count**-2 if (~is_failing).sum() >= _AMPLE_PASSING_GROUPS else 1
    is_used = select_cells(is_clean | (rng.random(len(indices)) < fraction))
    chain.fit_true_values(is_used, _GROWTH_FRACTION)

    draws, late_count = [], settings.burn_in_count - early_count + settings.draws_per_chain
    for iteration in range(late_count):
        report_progress((1 + iteration / late_count) / 2)
        update_states_and_errors()
        if iteration >= late_count - settings.draws_per_chain:
            chain.fit_true_values(is_used)
            draws.append(chain.get_draw())
    return GroupChain(*chain.trees, *(np.concatenate(arrays) for arrays in list(zip(*draws, strict=True))[2:]))
