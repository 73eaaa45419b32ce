"""One draw of the model parameters, as kernels read it.

Shapes use K components, D dimensions, F fields, and C categories over all categorical fields.
"""

from typing import NamedTuple

from editrules.array_types import Float32Array, FloatArray, IntArray, StructuredArray
from editrules.kernels.runtime.simd import FLOAT32_LANES, FLOAT64_LANES
from editrules.kernels.structures.layout import make_struct_dtype

NEGATIVE, ZERO, POSITIVE = range(3)  # sign classes
SKIPPED = 3  # in place of the sign class of a cell that is not applicable
MAX_SPIKE_COUNT = 32  # of each dimension
MAX_COMPONENT_COUNT = 6 * FLOAT32_LANES
MAX_PROPOSAL_DIMENSIONS = 48  # the component proposal scores only this many dimensions, which bounds its cost
NOISE_CLASS_COUNT = FLOAT64_LANES  # scale-mixture (contamination) classes; class 0 adds no variance

# A recurring error in one cell: see `kernels.target.pattern_errors`. The members are those of `ErrorPattern`.
PATTERN = make_struct_dtype(
    field=int,
    scale=float,
    constant=float,
    source_field=int,
    source_coefficient=float,
    tolerance=float,
    margin=float,
    step=float,
    true_category=int,
    failing_rate=float,
    passing_rate=float,
    detection_rate=float,
)


class ComponentProposal(NamedTuple):
    """The mixture in float32, with one SIMD lane (last axis) per component. The first axis indexes the vectors."""

    weight: Float32Array
    mean: Float32Array
    cholesky_factor: Float32Array
    inverse_diagonal: Float32Array  # of `cholesky_factor`
    log_sign_probability: Float32Array  # includes the normal's constant for non-zero values
    log_category_probability: Float32Array
    log_truncation_factor: Float32Array  # -log P(no structural zero | component)


class PaddedNormals(NamedTuple):
    """The normal parameters, with the last axis zero-padded to whole SIMD vectors."""

    mean: FloatArray
    precision: FloatArray
    cholesky_factor: FloatArray
    category_effect: FloatArray


class Mixture(NamedTuple):
    """The distribution of true values. `kernels.target.mixture_density` gives its density."""

    weight: FloatArray  # (K,)
    mean: FloatArray  # (K, D), of log magnitudes
    cholesky_factor: FloatArray  # (K, D, D), upper triangular: covariance = factor.T @ factor
    log_scale: FloatArray  # (K,): log weight plus the normalizing constants of the normal and of structural zeros
    combination_probability: FloatArray  # (K, allowed combinations of all blocks)
    sign_probability: FloatArray  # (K, D, 3)
    log_sign_probability: FloatArray
    category_probability: FloatArray  # (K, C)
    log_category_probability: FloatArray
    category_effect: FloatArray  # (C, D): added to the mean of every component
    noise_probability: FloatArray  # (D, NOISE_CLASS_COUNT)
    log_noise_probability: FloatArray
    noise_variance: FloatArray  # (D, NOISE_CLASS_COUNT): variance that each class adds
    zero_digit_probability: FloatArray  # (D, HEAPING_DIGIT_COUNT); see `kernels.target.heaping`
    heaping_factor: FloatArray  # (D, heaping classes)
    log_heaping_factor: FloatArray
    spike_values: FloatArray  # (D, MAX_SPIKE_COUNT), padded with 0; see `kernels.target.spikes`
    spike_log_weight: FloatArray  # (D, MAX_SPIKE_COUNT + 1); the last is that of the other positive values
    padded: PaddedNormals
    component_proposal: ComponentProposal


class ErrorParameters(NamedTuple):
    """The distribution of reported values in a record with errors. See `kernels.target.error_likelihood`."""

    rate: FloatArray  # (F,): error probability of each field
    mechanism_weights: FloatArray  # (F, MECHANISM_COUNT)
    independent_tables: FloatArray  # (F, 3, BIN_COUNT); see `kernels.target.independent_errors`
    category_weights: FloatArray  # (C,): probability that an error reports this category
    computed_total_probability: float  # that a record's totals are computed from its reported parts
    computed_total_error_rate: float  # of such totals
    swap_probability: float  # for each pair of adjacent fields
    undetected_odds_factor: float  # multiplies the odds of errors in a record that passes the rules
    clean_odds: float  # of a record without cell errors, against one drawn from this distribution
    record_error_odds: FloatArray  # of each record-level error that an alternative report undoes
    patterns: StructuredArray  # (P,) of PATTERN, sorted by field
    pattern_offsets: IntArray  # (F + 1,): those of field j are patterns[pattern_offsets[j]:pattern_offsets[j + 1]]
    pattern_weights: FloatArray  # (2, P): added to `rate` times the pmf, in failing and in passing records
    group_odds: FloatArray  # (2, groups, F): multiplies a cell's odds of error, in failing and in passing records
