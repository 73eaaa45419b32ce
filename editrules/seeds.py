"""Derivation of independent random streams from one seed."""

from enum import IntEnum, unique
from functools import lru_cache

import numpy as np


@unique
class SeedStream(IntEnum):
    """The first element of a spawn key. Changing a value changes every result for a given seed."""

    FIT_SAMPLE = 0  # the fit's sample of records, and the initial chain
    FIT_INITIALIZATION = 1  # feasible states for that sample
    CHAIN = 2  # one chain's Gibbs iterations
    CHAIN_INITIALIZATION = 3  # one chain's states of the failing records
    RECORD_SAMPLING = 4  # pilot runs and retained draws, given the parameters
    RECORD_INITIALIZATION = 7  # feasible states for the records of a chunk
    ALTERNATIVE_INITIALIZATION = 8  # one chain's states under the alternative reports
    ALTERNATIVE_SWEEPS = 9  # the sweeps that choose among the reports
    GROWTH_DONORS = 15  # the donors of nonrespondents


@lru_cache(4096)  # every chunk requests the same seeds
def derive_seed(seed: int, *spawn_key: int) -> int:
    """Return a 63-bit seed for the stream that `spawn_key` identifies.

    Parameters
    ----------
    seed : int
        The parent seed.
    *spawn_key : int
        Usually a `SeedStream`, then a chain index. Different keys give independent streams.
    """
    return int(np.random.SeedSequence(seed, spawn_key=spawn_key).generate_state(1, np.uint64)[0] >> 1)
