"""The table of error mechanisms, which turn a true numeric value into a reported one.

Its first MECHANISM_COUNT rows are built in. The `ErrorPattern` rows that are learnt from a batch follow them.
The values index the mechanism weights in a model file, so their order must not change.
`kernels.target.cell_errors` and `kernels.target.independent_errors` define each distribution.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The first three are independent of the true value's magnitude.
LOG_UNIFORM, EMPIRICAL_MARGINAL, FALSE_NONZERO = 0, 1, 2
LOG_T = 3  # first of four, one for each of LOG_T_SCALES
LOG_T_SCALES = (0.02, 0.08, 0.3, 1.0)
MULTIPLIED = 7  # first of three, one for each of SCALE_FACTORS
DIVIDED = 10  # first of three, one for each of SCALE_FACTORS
SCALE_FACTORS = (10.0, 100.0, 1000.0)
(
    UNROUNDED_THOUSAND,
    FALSE_ZERO,
    SIGN_FLIP,
    ROUNDING,
    DIGIT_SUBSTITUTION,
    DIGIT_TRANSPOSITION,
    DIGIT_DELETION,
    DIGIT_DUPLICATION,
    DIGIT_INSERTION,
) = range(13, 22)
MECHANISM_COUNT = 22


# Errors of a whole record, which index `ErrorParameters.record_error_odds`. Each `RecordPattern` follows them.
RECORD_ERROR_COUNT = 2
UNIT_ERROR, DISTANT_SWAP = range(RECORD_ERROR_COUNT)

PREVIOUS_PERIOD = -2  # as a pattern's `source_field`: the same field in the previous period

OUTLIER_LABEL = "does not fit the rest of the record"
_GUESS_LABEL = "a near miss or a guess"


class Mechanism(NamedTuple):
    """A built-in mechanism."""

    label: str  # the reason that is given for a change
    prior_weight: float  # relative; a few dozen errors in a batch outweigh it
    # Each mechanism has an approximate inverse, so applying one to a reported value proposes a true value.
    proposal_weight: float = 0.0
    is_specific: bool = False  # it determines the true value, so it may correct a record that passes the rules
    needs_last_digits: bool = True  # it cannot be identified in a record that was reported in a larger unit


class ErrorPattern(NamedTuple):
    """A recurring error: reported = scale * true + source_coefficient * (reported source) + constant, in grid steps."""

    field: int
    scale: float = 1.0
    constant: float = 0.0
    source_field: int = -1
    source_coefficient: float = 0.0
    tolerance: float = 0.0  # relative to scale * true
    margin: float = 0.0  # an absolute tolerance
    step: float = 1.0  # the reported value is rounded to a multiple of this
    true_category: int = -1  # of a categorical field, in which `constant` is the reported category
    failing_rate: float = 0.0  # the fraction of all records that fail and have the error: its starting value
    passing_rate: float = 0.0  # the same for records that pass. If it is 0, the pattern does not apply to them
    detection_rate: float = 1.0  # P(the rules fail | the error changes a value)

    @property
    def is_placeholder(self) -> bool:
        """Whether it reports a number other than zero, whatever the record holds."""
        return self.scale == 0 and self.constant != 0 and self.source_field == -1 and self.true_category < 0


type RecordPatternKind = Literal["zeroed", "scaled", "swapped", "moved"]


class RecordPattern(NamedTuple):
    """A recurring error in several cells: see `model.patterns.record_patterns`. The rates are as in `ErrorPattern`."""

    kind: RecordPatternKind
    fields: tuple[int, ...]
    factor: float = 1.0  # reported / true, if `kind` is "scaled"
    failing_rate: float = 0.0
    passing_rate: float = 0.0


type Pattern = ErrorPattern | RecordPattern


MECHANISMS = (
    Mechanism(OUTLIER_LABEL, 8, needs_last_digits=False),
    Mechanism(OUTLIER_LABEL, 8, needs_last_digits=False),
    Mechanism("a value where zero belongs", 3, needs_last_digits=False),
    Mechanism(_GUESS_LABEL, 4, needs_last_digits=False),
    Mechanism(_GUESS_LABEL, 5, 1, needs_last_digits=False),
    Mechanism(_GUESS_LABEL, 6, 2, needs_last_digits=False),
    Mechanism(OUTLIER_LABEL, 6, 2, needs_last_digits=False),
    Mechanism("10 times too large", 2, is_specific=True),
    Mechanism("100 times too large", 1, is_specific=True),
    Mechanism("1000 times too large", 5, is_specific=True),
    Mechanism("10 times too small", 2, 0.5),
    Mechanism("100 times too small", 1, 1),
    Mechanism("1000 times too small", 2, 1),
    Mechanism("1000 times too large", 3, 1, is_specific=True),
    Mechanism("zero where a value belongs", 8, needs_last_digits=False),
    Mechanism("wrong sign", 3, is_specific=True),
    Mechanism("rounding", 10, 0.3),
    Mechanism("one digit mistyped", 8, 4),
    Mechanism("two digits transposed", 5, 2),
    Mechanism("a digit left out", 4, 2),
    Mechanism("a digit typed twice", 3),
    Mechanism("a digit too many", 2, 3),
)


def find_builtin_mechanism(pattern: Pattern) -> int | None:
    """Return the built-in mechanism that reports the same values as `pattern`, if there is one."""
    if (
        isinstance(pattern, RecordPattern)
        or pattern.constant
        or pattern.source_field != -1
        or pattern.true_category >= 0
    ):
        return None
    mechanisms = {0.0: FALSE_ZERO, -1.0: SIGN_FLIP}
    for step, factor in enumerate(SCALE_FACTORS):
        mechanisms |= {factor: MULTIPLIED + step, 1 / factor: DIVIDED + step}
    return mechanisms.get(pattern.scale)


def _normalize_weights(weights: list[float]) -> NDArray[np.float64]:
    return np.asarray(np.array(weights, float) / sum(weights))


PRIOR_MECHANISM_WEIGHTS = _normalize_weights([mechanism.prior_weight for mechanism in MECHANISMS])
INVERSE_ERROR_PROPOSAL_WEIGHTS = _normalize_weights([mechanism.proposal_weight for mechanism in MECHANISMS])
LOG_UNIFORM_ONLY_WEIGHTS = _normalize_weights([index == LOG_UNIFORM for index in range(MECHANISM_COUNT)])
COARSE_MECHANISM_MASK = np.array([not mechanism.needs_last_digits for mechanism in MECHANISMS], float)
