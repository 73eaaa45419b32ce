"""Counts of the attempts and acceptances of each move, in `Workspace.move_counts`."""

from enum import IntEnum

from editrules.array_types import IntArray
from editrules.kernels.runtime.jit import jit_internal

ATTEMPTS, ACCEPTANCES = range(2)  # columns of the counts


class Move(IntEnum):
    """The rows of the counts.

    An attempt is counted once a move has been selected and applies to the current state. A Gibbs-type move counts as
    accepted if it changes the variable that it is for: the noise class, the component, the position on the line, the
    error indicators, or the filter's value.
    """

    DITHER = 0
    NOISE_CLASS = 1
    COMPONENT = 2
    CATEGORICAL_FIELD = 3
    COORDINATE_LINE = 4
    SWAP_LINE = 5
    TOTAL_PRESERVING_LINE = 6
    EQUALITY_PRESERVING_LINE = 7
    CATEGORICAL_BLOCK = 8
    ERROR_EXCHANGE = 9
    FILTER_FIELD = 10
    FILTER_BLOCK = 11
    MISSING_VALUES = 12
    MODE_JUMP = 13
    SECTION = 14
    PRODUCT = 15


@jit_internal
def count_move(move_counts: IntArray, move: Move, is_accepted: bool) -> None:
    """Add one attempt of `move`, and one acceptance if `is_accepted`."""
    move_counts[move.value, ATTEMPTS] += 1
    move_counts[move.value, ACCEPTANCES] += is_accepted
