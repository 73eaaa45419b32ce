"""The model for one batch: its data on the grid, its rules in the kernels' layout, and its priors.

The model's columns are the fields, then the slack variables, then the predictors.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray
from editrules.error_mechanisms import ErrorPattern, Pattern
from editrules.kernels.structures.layout import Layout
from editrules.kernels.structures.state import RecordStates, create_states
from editrules.model.alternative_reports import attach_alternatives
from editrules.model.basis import Basis, choose_basis, impute_deductively
from editrules.model.batch_profile import BatchProfile, compute_profile
from editrules.model.code_dependencies import CodeDependency, iterate_dependency_clauses, repair_reported_pairs
from editrules.model.distant_swaps import find_distant_swaps
from editrules.model.growth_donors import GrowthDonors, select_growth_donors
from editrules.model.history_cells import BatchHistory
from editrules.model.history_states import HistoryBinder, list_copy_patterns, mark_suspect_cells
from editrules.model.kernel_layout import ColumnSpec, build_layout, simplify_system
from editrules.model.patterns.discovery import PatternSettings, discover_patterns
from editrules.model.patterns.record_patterns import find_record_pattern_errors
from editrules.model.patterns.sample import DiscoverySample, draw_discovery_rows
from editrules.model.patterns.suspect_cells import find_suspect_cells
from editrules.model.placeholders import mask_placeholders
from editrules.model.predictors import Predictor
from editrules.model.priors import ErrorPrior, MixturePrior, build_error_prior, build_mixture_prior
from editrules.model.routing_layout import KernelRouting, remove_routing, select_waived_answer_clauses, split_routing
from editrules.model.screening import screen_batch
from editrules.model.size_model import SizeModel, bound_durations, build_cell_priors
from editrules.model.unit_errors import UnitGroups, find_partial_unit_errors, find_unit_errors, find_unit_groups
from editrules.rules.applicability import find_skipped_cells
from editrules.rules.check import Checker, build_clause_checker
from editrules.rules.system import ConstraintSystem, list_constraint_fields

_MIN_SAMPLED_VALUES = 50  # of each field, in a sample of records
_MAX_SUMMARY_RECORDS = 50_000  # priors and bins are computed from a sample of this size


@dataclass(frozen=True)
class ModelData:
    """The input of the model. Arrays have a row for each record, and matrices a column for each field."""

    system: ConstraintSystem
    grid_values: FloatArray  # integer multiples of each field's last decimal, or category indices; NaN if missing
    failing: BoolArray  # the reported values violate a rule
    locked: BoolArray  # the cell may not change
    training_mask: BoolArray  # the record may be used in the fit
    predictors: tuple[Predictor, ...] = ()
    rate_priors: dict[int, tuple[float, float]] = field(default_factory=dict)  # Beta parameters by field
    amount_fields: list[int] = field(default_factory=list)  # declared to share a unit of measure
    uniform_errors: bool = False
    history: BatchHistory | None = None
    pattern_settings: PatternSettings = field(default_factory=PatternSettings)
    dependencies: tuple[CodeDependency, ...] = ()


@dataclass(frozen=True)
class ModelSpecification:
    """`prior` and `error_prior` come from this batch, also when the parameters come from a stored model."""

    data: ModelData
    profile: BatchProfile
    basis: Basis
    layout: Layout
    prior: MixturePrior
    error_prior: ErrorPrior
    unit_groups: UnitGroups
    size_model: SizeModel  # the profile's, with the slack variables
    routing: KernelRouting

    @property
    def field_count(self) -> int:
        """The number of edited fields, without slack variables and predictors."""
        return len(self.data.system.fields)

    @cached_property
    def is_categorical(self) -> BoolArray:
        return np.array([system_field.codes is not None for system_field in self.data.system.fields])

    @property
    def patterns(self) -> tuple[ErrorPattern, ...]:
        return tuple(self.profile.patterns)

    @property
    def derived_fields(self) -> list[int]:
        return list(self.basis.derived)

    @property
    def unobserved_fields(self) -> list[int]:
        return np.flatnonzero(self.profile.is_unobserved).tolist()

    @cached_property
    def can_reject(self) -> bool:
        """Whether a draw from the mixture can violate a rule. Valid categories and disjoint blocks are built in."""
        layout = self.layout
        disjoint_blocks = layout.blocks[layout.blocks["combination_offset"] >= 0]
        blocks = [set(layout.adjacency[block["start"] : block["stop"]]) for block in disjoint_blocks]
        routed_in_kernels = len(self.routing.sections) == len(self.data.system.sections)
        system = remove_routing(self.data.system) if routed_in_kernels else self.data.system
        disjunctions = (clause.any_of for clause in system.clauses if len(clause.any_of) > 1)
        scopes = (set(list_constraint_fields(disjunction)) for disjunction in disjunctions)
        is_built_in = all(any(scope <= block for block in blocks) for scope in scopes)
        return bool(len(layout.dimension_fields)) or not is_built_in

    @cached_property
    def growth_donors(self) -> GrowthDonors | None:
        """The records whose changes nonrespondents borrow, if the batch has history and enough of them."""
        data = self.data
        if not data.history:
            return None
        sections = find_unit_groups(self.basis, self.layout.fields["category_count"] == 0, [])
        is_eligible = data.training_mask & ~data.failing
        return select_growth_donors(data.grid_values, is_eligible, data.history, data.predictors, sections)

    @cached_property
    def _clause_checker(self) -> Checker:
        return build_clause_checker(self.data.system)

    def create_states(self, rows: IntArray) -> RecordStates:
        """Return the sampler's states of the records in `rows`, set to their reported values."""
        reported = _select_cells(self.data, self.basis, rows)
        locked = np.ones(reported.shape, bool)
        locked[:, : self.field_count] = self.data.locked[rows]
        for repaired_rows, column in repair_reported_pairs(_shift_dependencies(self.data, self.basis), reported):
            locked[repaired_rows, column] = True
        states = create_states(reported, locked & ~np.isnan(reported), ~self.data.failing[rows])
        states.status["stream"] = rows
        self.fill_slack_variables(states.value, reported)
        passes, basis, size_model = states.status["passes"], self.basis, self.size_model
        screened = mask_placeholders(reported, self.profile.patterns)
        states = states._replace(cell_priors=build_cell_priors(size_model, screened, passes, basis))
        binder = self.data.history and HistoryBinder(self.data.history, basis, size_model)
        if binder:
            states = binder.attach_weights(states)
        if self.data.uniform_errors:
            return states
        if groups := self.profile.error_groups:
            states.status["error_group"] = np.nan_to_num(self.data.predictors[groups.predictor].values[rows])
        states.is_suspect[:] |= find_suspect_cells(self.profile.patterns, reported, passes, basis, size_model)
        states.is_suspect[states.locked] = False
        states.status["is_atypical"] = states.is_suspect.any(1)
        is_swappable = ~locked & ~np.isnan(reported) & (self.layout.fields["category_count"] == 0)
        decimals = np.array([system_field.decimals for system_field in self.data.system.fields])
        candidates = [
            find_distant_swaps(reported, passes, is_swappable, decimals, basis, size_model),
            find_unit_errors(screened, passes, self.unit_groups, basis, size_model),
            find_partial_unit_errors(screened, passes, self.unit_groups, basis, size_model),
        ]
        if patterns := self.profile.record_patterns:
            candidates[:0] = find_record_pattern_errors(
                patterns, reported, passes, self._clause_checker, self.field_count, basis, size_model
            )
        if not binder:
            return attach_alternatives(states, candidates, size_model, basis)
        mark_suspect_cells(states, self.profile.patterns)
        candidates = binder.revise_candidates(states, candidates, self.unit_groups)
        return binder.attach_alternative_weights(attach_alternatives(states, candidates, size_model, basis))

    def find_observed_dimensions(self, reported: FloatArray) -> BoolArray:
        """Return True for each dimension to which a row of `reported`, or a balance, gives a non-zero value."""
        is_observed = np.abs(impute_deductively(reported, self.basis)) > 0
        is_observed[:, self.field_count : self.field_count + self.basis.slack_count] = False
        return is_observed[:, self.layout.dimension_fields]

    def fill_slack_variables(self, values: FloatArray, source: FloatArray) -> None:
        """Set each slack variable in `values` to its balance's residual in `source`, or 0 if beyond the tolerance."""
        for total, definition in self.basis.derived.items():
            if not definition.has_slack_variable:
                continue
            *parts, slack_column = definition.parts
            if slack_column >= self.field_count:
                coefficients = np.array([definition.parts[part] for part in parts], float)
                exact_total = (source[:, parts] @ coefficients + definition.constant) / definition.denominator
                residual = source[:, total] - np.floor(exact_total + 0.5)
                values[:, slack_column] = np.where(np.abs(residual) <= definition.tolerance + 1, residual, 0)


def sample_rows(data: ModelData, rows: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    """Return a simple random sample of `count` of `rows`, plus records for each field that it seldom observes."""
    if len(rows) <= count:
        return rows
    rows = rng.permutation(rows)
    samples = [rows[:count]]
    for sparse_field in np.flatnonzero((~np.isnan(data.grid_values[rows[:count]])).sum(0) < _MIN_SAMPLED_VALUES):
        samples.append(rows[~np.isnan(data.grid_values[rows, sparse_field])][:_MIN_SAMPLED_VALUES])
    return np.unique(np.concatenate(samples))


def _shift_dependencies(data: ModelData, basis: Basis) -> list[CodeDependency]:
    return [dependency.shift_predictors(len(data.system.fields), basis.slack_count) for dependency in data.dependencies]


def _select_cells(data: ModelData, basis: Basis, rows: IntArray) -> FloatArray:
    slack = np.full((len(rows), basis.slack_count), np.nan)
    return np.column_stack([data.grid_values[rows], slack, *(predictor.values[rows] for predictor in data.predictors)])


def _sample_summary_rows(data: ModelData) -> IntArray:
    rows = np.flatnonzero(data.training_mask) if data.training_mask.any() else np.arange(len(data.grid_values))
    return sample_rows(data, rows, _MAX_SUMMARY_RECORDS, np.random.default_rng(0))


def sample_summary_cells(data: ModelData) -> FloatArray:
    """Return the fields and predictors of a fixed sample of the training records, for summary statistics."""
    rows = _sample_summary_rows(data)
    return np.column_stack([data.grid_values[rows], *(predictor.values[rows] for predictor in data.predictors)])


def _describe_columns(data: ModelData, profile: BatchProfile, slack_count: int) -> list[ColumnSpec]:
    columns = [
        ColumnSpec(len(system_field.codes or ()), profile.is_editable[index], kind=data.system.get_type(index).kind)
        for index, system_field in enumerate(data.system.fields)
    ]
    columns += [ColumnSpec()] * slack_count + [ColumnSpec(predictor.category_count) for predictor in data.predictors]
    zero_fractions = np.insert(profile.zero_fraction, [len(data.system.fields)] * slack_count, 0)
    return [column._replace(zero_fraction=fraction) for column, fraction in zip(columns, zero_fractions, strict=True)]


def _add_patterns(
    profile: BatchProfile, data: ModelData, cells: FloatArray, layout: Layout, basis: Basis
) -> BatchProfile:
    """Return `profile` with the systematic errors of the training records among the summary sample's `cells`."""
    batch_rows = _sample_summary_rows(data)
    cells, batch_rows = cells[data.training_mask[batch_rows]], batch_rows[data.training_mask[batch_rows]]
    rows, failing_count, record_count = draw_discovery_rows(~data.failing[batch_rows])
    system, field_count = simplify_system(select_waived_answer_clauses(data.system)), len(data.system.fields)
    is_skipped = find_skipped_cells(system, data.grid_values[batch_rows[rows]])
    sample = DiscoverySample(
        system=system,
        basis=basis,
        size_model=profile.size_model.insert_neutral_columns([field_count] * basis.slack_count),
        cells=cells[rows],
        is_editable=~data.locked[batch_rows[rows]] & ~is_skipped & ~np.isnan(cells[rows, :field_count]),
        category_counts=layout.fields["category_count"],
        failing_count=failing_count,
        record_count=record_count,
    )
    # The model's values of these fields are shifted, so a formula in them would not describe the reported values.
    shifted_fields = {index for index in range(field_count) if system.get_type(index).kind in ("ordinal", "date")}
    settings = replace(
        data.pattern_settings,
        rejected_fields=data.pattern_settings.rejected_fields | shifted_fields,
        rate_priors=tuple(data.rate_priors.items()),
    )
    given: list[Pattern] = [*profile.patterns, *profile.record_patterns]
    patterns, record_patterns, groups = discover_patterns(sample, given, settings)
    return profile._replace(patterns=patterns, record_patterns=record_patterns, error_groups=groups)


def build_specification(data: ModelData, profile: BatchProfile | None = None) -> ModelSpecification:
    """Return the model for a batch.

    Parameters
    ----------
    data : ModelData
    profile : BatchProfile, optional
        That of a stored model. By default it is computed from `data`.
    """
    system, cells = simplify_system(remove_routing(data.system)), sample_summary_cells(data)
    record_count, field_count = data.grid_values.shape
    is_stored = profile is not None
    profile = profile or compute_profile(system, cells, data.grid_values, data.training_mask, data.locked)
    basis = choose_basis(system, np.exp(profile.rounded_median_log_magnitude), profile.entropy_rank)
    system, routing = split_routing(data.system, basis, cells)
    system, passes = simplify_system(system), ~data.failing[_sample_summary_rows(data)]
    slack_indices = [field_count] * basis.slack_count
    cells = np.insert(cells, slack_indices, np.nan, axis=1)
    medians = np.insert(profile.median_log_magnitude, slack_indices, 0)
    is_missing = np.column_stack([np.isnan(data.grid_values), np.ones((record_count, basis.slack_count), bool)])
    layout = build_layout(
        system,
        basis,
        _describe_columns(data, profile, basis.slack_count),
        is_missing,
        routing,
        tuple(iterate_dependency_clauses(_shift_dependencies(data, basis))),
    )

    scale_fields = [index for index in range(field_count) if system.get_type(index).kind in ("ordinal", "date")]
    is_numeric = layout.fields["category_count"] == 0
    is_numeric[scale_fields] = False  # they have no size, unit or placeholder
    is_scalable, screened_cells = layout.fields["editable"] & is_numeric, cells
    if not is_stored:
        is_screened = is_scalable & (not data.uniform_errors)
        groups = UnitGroups(find_unit_groups(basis, is_screened, data.amount_fields), medians)
        decimals = {index: system.fields[index].decimals for index in np.flatnonzero(is_screened).tolist()}
        profile, screened_cells = screen_batch(
            profile, cells, passes, is_numeric, decimals, groups, basis, data.pattern_settings
        )
        if not data.uniform_errors and profile.is_editable.any():
            profile = _add_patterns(profile, data, screened_cells, layout, basis)
        if data.history and not data.uniform_errors:
            copies = list_copy_patterns(data.history, profile.is_editable)
            patterns = *profile.patterns, *(row for row in copies if not data.pattern_settings.is_rejected(row))
            profile = profile._replace(patterns=tuple(sorted(patterns, key=lambda pattern: pattern.field)))
        dates = [index for index in scale_fields if system.get_type(index).kind == "date"]
        profile = profile._replace(size_model=bound_durations(profile.size_model, cells[passes], dates))
    is_scalable[:field_count] &= ~profile.is_unit_invariant
    medians = np.insert(profile.median_log_magnitude, slack_indices, 0)
    size_model, editable_count = (
        profile.size_model.insert_neutral_columns(slack_indices),
        int(profile.is_editable.sum()),
    )
    membership = find_unit_groups(basis, is_scalable, data.amount_fields)
    return ModelSpecification(
        data=data,
        profile=profile,
        basis=basis,
        layout=layout,
        prior=build_mixture_prior(system, screened_cells, layout, basis, size_model.loading, passes),
        error_prior=replace(
            build_error_prior(cells, layout, editable_count, data.rate_priors, data.uniform_errors, profile),
            scale_fields=tuple(scale_fields),
        ),
        unit_groups=UnitGroups(membership, medians, profile.are_unit_errors_common, profile.subpopulations),
        size_model=size_model,
        routing=routing,
    )
