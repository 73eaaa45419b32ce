"""The prior distributions, in the notation of docs/method.md. The constants were set by judgement.

p is the number of free numeric variables, and V the diagonal matrix of the variances of their log magnitudes.
The prior mean of the mechanism weights is in `editrules.error_mechanisms`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from editrules.array_types import BoolArray, FloatArray, IntArray, StructuredArray
from editrules.error_mechanisms import RECORD_ERROR_COUNT
from editrules.kernels.structures.layout import NONE, Layout
from editrules.kernels.structures.parameters import PATTERN
from editrules.kernels.target.heaping import estimate_zero_digit_probabilities
from editrules.kernels.target.independent_errors import build_independent_tables
from editrules.model.basis import Basis
from editrules.model.batch_profile import BatchProfile, summarize_log_magnitudes
from editrules.model.categorical_blocks import find_valid_categories
from editrules.model.kernel_layout import compute_field_bounds
from editrules.model.patterns.group_rates import build_group_odds
from editrules.model.routing_layout import list_skip_categories
from editrules.model.spikes import build_spike_values
from editrules.model.structural_zeros import StructuralZeroBlock, find_structural_zeros
from editrules.rules.sections import is_negative_zero
from editrules.rules.system import ConstraintSystem


class GammaPrior(NamedTuple):
    shape: float
    rate: float


class BetaPrior(NamedTuple):
    """Beta(a, b): pseudocounts of an event and of its complement."""

    a: float
    b: float


# The mixture of true values.
CONCENTRATION = GammaPrior(0.25, 0.25)  # alpha, which governs the number of occupied components
MIN_CONCENTRATION = 1e-3
MEAN_PRECISION = GammaPrior(2, 8)  # kappa: a component's mean has covariance Sigma / kappa
EXCESS_DF_MEDIAN = 8.0  # nu is log-normal with log variance 1; Sigma ~ inverse-Wishart(p + nu, S)
SCALE_VARIANCE_FRACTION = 0.5  # S is Wishart with mean nu V times this
MIN_SHARED_VARIANCE = 1e-4  # floor on the eigenvalues of S / (p + nu), because real files duplicate columns
EFFECT_VARIANCE_FRACTION = 0.02  # the covariance of a field's category effects has inverse-Wishart scale V times this
WISHART_EXCESS_DF = 1.0  # S and the covariances of the effects have p plus this many degrees of freedom
MAX_CATEGORY_WEIGHT = 12  # Dirichlet(1, ..., 1) is scaled down to this sum, or it would outweigh a component's records
# Rules on a long classification name ranges, most of whose codes do not exist. One that no record has gets this factor.
MAX_LISTED_CATEGORIES, UNOBSERVED_CODE_FACTOR = 40, 1e-9
SIGN_WEIGHT = 2  # the Dirichlet weight on the batch's frequencies of negative, zero and positive values
SIGN_SMOOTHING_COUNTS = np.array([0.02, 0.2, 0.5])  # added to the batch's counts of those signs
OBSERVED_SIGN_PSEUDOCOUNT = 0.01  # added for a sign that occurs in the batch, however rarely
MIN_SIGN_PSEUDOCOUNT = 1e-4

# The tail of a record's size: see `size_tail`.
SIZE_TAIL = BetaPrior(1, 200)  # epsilon
SIZE_TAIL_SCALE = 2.0  # v is this times the loadings,
MAX_SIZE_TAIL_SHIFT = 3.0  # but no entry is larger than this
SIZE_TAIL_MEAN = 0.5

# Correct outliers: each noise class adds its variance to a cell's log magnitude.
NOISE_PSEUDOCOUNTS = np.array([48.0, 0.5, 1.0, 0.5])  # Dirichlet prior of the class probabilities
NOISE_STANDARD_DEVIATIONS = 0.0, 0.1, 0.5, 2.0
# A field of narrow range scales them down: the largest is half its log range plus this allowance over its value count.
NOISE_RANGE_ALLOWANCE = 5
MIN_LARGEST_NOISE_DEVIATION = 0.2

# Against masking: if this many records pass, only they are counted in the update of the noise probabilities,
MIN_PASSING_FOR_ROBUST_FIT = 200
MIN_COMPONENT_SIZE_FOR_FAILING = 12  # and a component smaller than this is not updated from its failing records

# Measurement error.
ERROR_RATE_PSEUDOCOUNT = 1.5  # a of each field's Beta prior
CORRECT_PSEUDOCOUNT_PER_FIELD = 3.0  # b, for each editable field: a record with one error has about half another
MIN_RATE_FIELD_COUNT = 3  # fewer fields count as this many
MECHANISM_WEIGHT = 20.0  # the Dirichlet prior of the mechanism weights counts as this many errors
FIELD_MECHANISM_WEIGHT = 100.0  # and the batch's weights count as this many errors in each field
WRONG_CATEGORY_PSEUDOCOUNT = 8.0  # for each category that an erroneous cell may take
COMPUTED_TOTALS = BetaPrior(1, 4)  # the totals were computed from the reported parts
RARE_EVENT_PER_COLUMN = BetaPrior(1, 20)  # a swap or a miscomputed total; b is multiplied by the column count
RECORD_ERROR = BetaPrior(1, 100)  # each record-level error: a wrong unit of measure, a swap of distant fields
PATTERN_PSEUDOCOUNT = 0.5  # of each recurring pattern, in failing and in passing records
RECORD_PSEUDOCOUNT = 5.0  # added to the counts of clean and of erroneous records that such rates are relative to
ERROR_GIVEN_PASS = BetaPrior(1, 50)  # a passing record has errors
PASS_GIVEN_ERROR = BetaPrior(1, 1)  # a record with errors passes
# Caps gamma. Otherwise a feature of the true values could be explained as an undetected error in every record.
MAX_UNDETECTED_ODDS_FACTOR = 1.5

# The form of a record's unit error.
UNSCALED_FIELD_PROBABILITY = 0.2  # a field is not in the unit of the others
UNWITNESSED_UNIT_ERROR_ODDS = 0.001  # if only its size points to it, in a batch with no evident unit errors
WHOLE_THOUSANDS_PROBABILITY = 0.01  # a true record is rounded to thousands
COMMON_PADDING_ODDS = 100.0  # a further factor on a padded report, if unit errors are common in the batch
TOO_SMALL_ODDS = 0.1  # of a report that is 1000 times too small, against one that is 1000 times too large


@dataclass(frozen=True)
class MixturePrior:
    """The parts of the mixture's prior that depend on the batch."""

    mean: FloatArray  # of the log magnitudes
    variance: FloatArray  # the diagonal of V
    sign_pseudocounts: FloatArray
    category_pseudocounts: FloatArray
    zero_digit_probability: FloatArray  # heaping, which is fixed
    noise_variance: FloatArray  # for each dimension and noise class
    structural_zeros: list[StructuralZeroBlock]
    size_tail_direction: FloatArray  # v
    spike_values: FloatArray  # as in `Mixture`
    bounds: FloatArray  # of each dimension, from the rules on its field alone

    @property
    def component_stride(self) -> int:
        """How many components of `Mixture` each component has: 2 if it has a tail."""
        return 1 + bool(self.size_tail_direction.any())

    @property
    def wishart_df(self) -> float:
        """The degrees of freedom of the priors of S and of the effects' covariances."""
        return len(self.mean) + WISHART_EXCESS_DF


@dataclass(frozen=True)
class ErrorPrior:
    """The parts of the error model's prior that depend on the batch."""

    rate_pseudocounts: FloatArray  # for each column, (b, a) of its Beta prior: the order of `ErrorCounts.cells`
    independent_error_tables: FloatArray
    category_counts: IntArray  # of each categorical column
    is_uniform: bool  # errors are log-uniform, and there are no record-level mechanisms
    is_editable: BoolArray  # of each column
    patterns: StructuredArray  # of PATTERN, sorted by field
    record_pattern_rates: tuple[float, ...]  # the starting value of each `RecordPattern`
    group_odds: FloatArray  # as in `ErrorParameters`
    scale_fields: tuple[int, ...] = ()  # ordinal fields and dates, whose digits and units in the model mean nothing

    @property
    def record_error_count(self) -> int:
        return RECORD_ERROR_COUNT + len(self.record_pattern_rates)

    @property
    def pattern_offsets(self) -> IntArray:
        """As in `ErrorParameters`."""
        return np.searchsorted(self.patterns["field"], np.arange(len(self.is_editable) + 1))


def get_default_rate_prior(editable_field_count: int) -> BetaPrior:
    """Return the prior of a field's error rate in a record that has errors."""
    field_count = max(editable_field_count, MIN_RATE_FIELD_COUNT)
    return BetaPrior(ERROR_RATE_PSEUDOCOUNT, CORRECT_PSEUDOCOUNT_PER_FIELD * field_count)


def _compute_noise_variances(values: FloatArray) -> FloatArray:
    log_magnitudes = np.log(np.abs(values), out=np.full(values.shape, np.nan), where=np.abs(values) > 0)
    log_range = np.fmax.reduce(log_magnitudes, initial=-99) - np.fmin.reduce(log_magnitudes, initial=99)
    value_count = np.maximum((log_magnitudes > -1).sum(0), 1)
    limit = NOISE_STANDARD_DEVIATIONS[-1]
    largest = np.clip(np.abs(log_range) / 2 + NOISE_RANGE_ALLOWANCE / value_count, MIN_LARGEST_NOISE_DEVIATION, limit)
    return np.asarray((largest[:, None] * np.divide(NOISE_STANDARD_DEVIATIONS, limit)) ** 2)


def _compute_sign_pseudocounts(values: FloatArray, layout: Layout) -> FloatArray:
    is_skipped = is_negative_zero(values) & (layout.fields["section"][layout.dimension_fields] != NONE)
    counts = np.stack([values < 0, (values == 0) & ~is_skipped, values > 0], -1).sum(0)
    smoothed = (counts + SIGN_SMOOTHING_COUNTS) * layout.allowed_signs
    pseudocounts = SIGN_WEIGHT * smoothed / smoothed.sum(1, keepdims=True)
    return np.asarray(pseudocounts + OBSERVED_SIGN_PSEUDOCOUNT * (counts > 0) + MIN_SIGN_PSEUDOCOUNT)


def _compute_category_pseudocounts(system: ConstraintSystem, cells: FloatArray, layout: Layout) -> FloatArray:
    category_counts = layout.fields["category_count"][layout.categorical_fields]
    pseudocounts = np.repeat(np.minimum(1, MAX_CATEGORY_WEIGHT / np.maximum(category_counts, 1)), category_counts)
    for field, valid in find_valid_categories(system).items():
        offset, count = layout.fields[["offset", "category_count"]][field].item()
        pseudocounts[offset : offset + count] *= np.isin(np.arange(count), list(valid))
        is_observed = np.isin(np.arange(count), cells[:, field])
        if count > MAX_LISTED_CATEGORIES and is_observed.any():
            pseudocounts[offset : offset + count] *= np.where(is_observed, 1, UNOBSERVED_CODE_FACTOR)
    pseudocounts[list_skip_categories(layout)] = 0
    return np.asarray(pseudocounts)


def build_mixture_prior(
    system: ConstraintSystem,
    cells: FloatArray,
    layout: Layout,
    basis: Basis,
    size_loadings: FloatArray,
    passes: BoolArray,
) -> MixturePrior:
    """Return the mixture's prior, scaled by a batch.

    A part that is never reported is centred on an equal share of its total, and a slack variable on half its tolerance.

    Parameters
    ----------
    system, layout, basis
        As in `ModelSpecification`.
    cells : ndarray of shape (sample_size, column_count)
        The fields, slack variables and predictors of a sample of records.
    size_loadings : ndarray of shape (column_count,)
        Of the size model.
    passes : ndarray of shape (sample_size,)
    """
    mean, variance = summarize_log_magnitudes(cells)
    is_unreported = np.asarray(np.isnan(cells).all(0))
    for total, definition in reversed(basis.derived.items()):
        for part in definition.parts:
            if is_unreported[part]:
                mean[part] = mean[total] - np.log(len(definition.parts))
        if definition.has_slack_variable:
            mean[max(definition.parts)] = np.log(definition.tolerance / 2 + 0.5)
    values = cells[:, layout.dimension_fields]
    loadings = size_loadings[layout.dimension_fields]
    is_field = layout.dimension_fields < len(system.fields)
    level_bounds = np.column_stack([layout.fields["lowest_level"], layout.fields["highest_level"]])[
        layout.dimension_fields
    ]
    return MixturePrior(
        spike_values=build_spike_values(np.where(is_field, values[passes], np.nan), level_bounds),
        bounds=compute_field_bounds(system, len(layout.fields))[layout.dimension_fields],
        mean=mean[layout.dimension_fields],
        variance=variance[layout.dimension_fields],
        sign_pseudocounts=_compute_sign_pseudocounts(values, layout),
        category_pseudocounts=_compute_category_pseudocounts(system, cells, layout),
        zero_digit_probability=estimate_zero_digit_probabilities(values),
        noise_variance=_compute_noise_variances(values),
        structural_zeros=find_structural_zeros(layout),
        size_tail_direction=loadings * min(SIZE_TAIL_SCALE, MAX_SIZE_TAIL_SHIFT / loadings.max(initial=1e-9)),
    )


def build_error_prior(
    cells: FloatArray,
    layout: Layout,
    editable_field_count: int,
    rate_priors: dict[int, tuple[float, float]],
    is_uniform: bool,
    profile: BatchProfile,
) -> ErrorPrior:
    """Return the error model's prior.

    Parameters
    ----------
    cells, layout
        As for `build_mixture_prior`.
    editable_field_count : int
    rate_priors : dict
        Beta parameters (a, b) by field index, which replace the default.
    is_uniform : bool
        Whether errors are log-uniform only.
    profile : BatchProfile
        Its patterns and groups are used.
    """
    rates = np.tile(get_default_rate_prior(editable_field_count), (len(layout.fields), 1))
    for field, rate_prior in rate_priors.items():
        rates[field] = rate_prior
    category_counts = layout.fields["category_count"][layout.categorical_fields]
    return ErrorPrior(
        rates[:, ::-1],
        build_independent_tables(cells),
        category_counts,
        is_uniform,
        layout.fields["editable"],
        np.array(list(profile.patterns), PATTERN),
        tuple(pattern.failing_rate + pattern.passing_rate for pattern in profile.record_patterns),
        build_group_odds(profile.error_groups, len(layout.fields)),
    )
