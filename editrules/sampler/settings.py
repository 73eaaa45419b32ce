"""Run lengths and initialization settings, which leave the target distribution unchanged. See docs/method.md.

The values were chosen by judgement, not derived. Chains are short, so they affect accuracy as well as time.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The size of the fit.
MAX_FIT_RECORDS = 8_000  # a larger batch is fitted on a random sample of this size, times the effort
DRAWS_PER_CHAIN = 5  # retained parameter draws
SMALL_BATCH_RECORDS = 2_500  # a batch with fewer records, and fewer than SMALL_BATCH_CELLS cells, gets longer chains
SMALL_BATCH_CELLS = 50_000
MAX_SMALL_BATCH_MULTIPLIER = 2.5
LARGE_BATCH_RECORDS = 50_000  # above this, chain length grows in proportion to the record count
MAX_LARGE_BATCH_MULTIPLIER = 12

# Gibbs iterations. Each pair is interpolated between the two fractions of unknown cells.
UNKNOWN_FRACTION_RANGE = 0.04, 0.08
PASSING_ONLY_ITERATIONS = 12, 20  # on the passing records, before the failing ones join
BURN_IN_ITERATIONS = 12, 24  # on all records
THINNING_INTERVAL = 2, 3  # iterations between retained draws
VALUE_UPDATE_INTERVAL = 4, 3  # iterations between updates of the true values and the error model
COMPONENT_COUNT_INCREMENT = 8  # empty components added when the truncation level is nearly reached
REJECTED_CAPACITY_PADDING = 20  # added to the record count when the rejected draws are capped, for tiny batches

# Moment matching of the error rates.
RATE_MATCHING_BURN_IN_FRACTION = 0.8  # it stops after this fraction of the burn-in
RATE_MATCHING_PSEUDOCOUNT = 10  # added to the observed and simulated error counts
RATE_MATCHING_FACTOR_RANGE = 0.5, 2  # bounds on the factor that one step applies to the odds

# The initial chain, which all chains start from.
INITIAL_ITERATIONS = 6
INITIAL_COMPONENT_COUNT = 3
INITIAL_SCORE_LIMIT = 5  # standardized log magnitudes are clipped to this
INITIAL_FILL_WEIGHT = 0.7  # a zero or missing cell scores this times (the mean score of its record + N(0, 1))

# Each chain's k-means clustering. The pairs are interpolated between all fields numeric and all categorical.
RECORDS_PER_CLUSTER = 150, 80  # a covariance needs more records than category probabilities do
MAX_CLUSTER_COUNT = 16, 42
LLOYD_ITERATIONS = 6
MAX_CLUSTERED_CATEGORIES = 12  # the most frequent categories of each field become indicator features
WHITENED_RESIDUAL_LIMIT = 3  # whitened residuals are clipped to this
WHITENED_FEATURE_WEIGHT = 0.5
STANDARDIZED_FEATURE_WEIGHT = 1.0
SIGN_FEATURE_WEIGHT = 2.0
PARAMETER_ONLY_ITERATIONS = 10  # updates of the mixture given the clustering, before records are reassigned
# Scales the initial chain's noise class counts: many outliers under one normal are not outliers under a mixture.
INHERITED_NOISE_WEIGHTS = np.array([1, 0.25, 0.25, 0.25])

# The initial state of a record.
ANNEALING_VARIANCE_FRACTIONS = 0.25, 0.02  # of the largest noise variance, added at each annealing stage
ANNEALING_SWEEPS = 2  # at each stage
REPORT_SELECTION_SWEEPS = (
    5  # for a suspected record-level error or placeholder, before the mixture is updated from the record
)
# A chain restarts if its mode's log mass is this far below the best. Chains' mixtures differ more in wide records.
RESTART_LOG_MARGIN = 20.0
RESTART_LOG_MARGIN_PER_DIMENSION = 0.5
PATTERN_RESTART_LOG_MARGIN = 6.0  # for an alternative report that undoes a pattern: jumps seldom reach its many cells
MISCOMPUTED_TOTALS_CHAIN_INTERVAL = 4  # one chain in this many, and at least one, may start with miscomputed totals


class ByCheckResult[Value](NamedTuple):
    """A setting for failing and for passing records, which `numpy.take` selects from by the flag `passes`."""

    failing: Value
    passing: Value


# Sweeps of one record, given the parameters. The ranges are interpolated between indicator variances of 0 and 1.
FIRST_PILOT_SWEEPS = ByCheckResult(2, 1)
SECOND_PILOT_SWEEP_RANGE = 2, 10  # one fewer for a passing record
MIN_SWEEP_RANGE = 1, 3  # for each parameter draw
MIN_SWEEPS_FOR_VARYING_VALUES = 3  # with fewer, consecutive draws would too often be equal
MAX_SWEEPS = 30  # for each parameter draw
MAX_CELL_SWEEPS = 500  # bounds the product of sweeps and fields
TARGET_STANDARD_ERROR = 0.12  # of one chain's estimate of a cell's error probability
SUSPECT_PROBABILITY = 0.03  # the lines through a cell whose pilot error probability is higher are selected more often

# The probability of selecting a line on which every cell equals its reported value.
FIT_LINE_PROBABILITY = ByCheckResult(0.15, 0.05)
FIRST_PILOT_LINE_PROBABILITY = ByCheckResult(0.3, 0.7)
SAMPLING_LINE_PROBABILITY = ByCheckResult(0.08, 0.1)
SINGLE_DRAW_LINE_PROBABILITY = 0.2  # for a record that is sampled under each chain's first parameter draw only
ANNEALING_LINE_PROBABILITY = 0.2
REPORT_SELECTION_LINE_PROBABILITY = 0.1


def get_min_initial_records(dimension_count: int) -> int:
    """Return the count of passing records above which the first normal distribution is fitted to them alone."""
    return 2 * dimension_count + 10


def get_min_training_records(dimension_count: int) -> int:
    """Return the count of passing records above which the chains begin with them alone."""
    return 5 * dimension_count + 20


def compute_small_batch_multiplier(record_count: int, field_count: int) -> float:
    """Return the factor on run lengths and draws for a small batch, whose posterior is wide and cheap to sample."""
    threshold = min(SMALL_BATCH_RECORDS, SMALL_BATCH_CELLS / field_count)
    return float(np.clip(threshold / record_count, 1, MAX_SMALL_BATCH_MULTIPLIER))


def compute_large_batch_multiplier(record_count: int) -> float:
    """Return the factor on run lengths for a large batch, whose totals are sensitive to drift in the parameters."""
    return float(np.clip(record_count / LARGE_BATCH_RECORDS, 1, MAX_LARGE_BATCH_MULTIPLIER))


@dataclass(frozen=True)
class SamplerSettings:
    """The settings that depend on the options and on the size of the batch."""

    seed: int
    chain_count: int = 4
    imputation_count: int = 5
    effort: float = 1.0
    small_batch_multiplier: float = 1.0
    large_batch_multiplier: float = 1.0
    max_rejected_per_record: float = 3.0  # caps the data augmentation for the truncated mixture

    @property
    def draws_per_chain(self) -> int:
        """The number of retained parameter draws: at least one for each imputation that a chain supplies."""
        return max(round(DRAWS_PER_CHAIN * self.small_batch_multiplier), -(-self.imputation_count // self.chain_count))

    @property
    def max_fit_records(self) -> int:
        """The size of the sample that a larger batch is fitted on."""
        return round(MAX_FIT_RECORDS * max(self.effort, 1))

    def scale_iteration_count(self, count: float) -> int:
        """Return `count` times the effort and both multipliers, and at least 1."""
        return max(1, round(count * self.effort * self.small_batch_multiplier * self.large_batch_multiplier))
