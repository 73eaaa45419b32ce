"""Random numbers for kernels, from SplitMix64 (Steele, Lea and Flood, 2014).

Each record has its own stream, so results do not depend on threads or chunk sizes.
"""

import math

import numpy as np
from numpy.typing import NDArray

from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.simd import SimdVector, sqrt

RngState = NDArray[np.uint64]  # one word of SplitMix64 state

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)


@jit_internal
def _mix_bits(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * _FIRST_MULTIPLIER
    word = (word ^ (word >> np.uint64(27))) * _SECOND_MULTIPLIER
    return word ^ (word >> np.uint64(31))


@jit_internal
def seed_rng(rng_state: RngState, seed: int, stream_index: int) -> None:
    """Set `rng_state` to the start of stream `stream_index` of `seed`."""
    rng_state[0] = _mix_bits(_mix_bits(np.uint64(seed)) + np.uint64(stream_index) * _INCREMENT)


@jit_internal
def draw_uniform(rng_state: RngState) -> float:
    """Draw from the open interval (0, 1)."""
    rng_state[0] += _INCREMENT
    return (float(np.int64(_mix_bits(rng_state[0]) >> np.uint64(12))) + 0.5) * 2.0**-52


@jit_internal
def draw_integer(rng_state: RngState, count: int) -> int:
    """Draw uniformly from 0, ..., count - 1."""
    return int(draw_uniform(rng_state) * count)


@jit_internal
def draw_normal(rng_state: RngState) -> float:
    """Draw a standard normal by the ratio of uniforms with quadratic bounds (Leva, 1992, ACM TOMS 18, 449-453)."""
    while True:
        u, v = draw_uniform(rng_state), 1.7156 * (draw_uniform(rng_state) - 0.5)
        x, y = u - 0.449871, abs(v) + 0.386595
        q = x * x + y * (0.196 * y - 0.25472 * x)
        if q < 0.27597 or (q <= 0.27846 and v * v <= -4.0 * u * u * math.log(u)):
            return v / u


@jit_internal
def draw_student_t(rng_state: RngState) -> float:
    """Draw Student's t with 4 degrees of freedom, as Z / sqrt(V / 4) with V = -2 log(U1 U2) chi-squared."""
    return draw_normal(rng_state) / math.sqrt(-0.5 * math.log(draw_uniform(rng_state) * draw_uniform(rng_state)))


@jit_internal
def compute_student_t_pdf(deviation: SimdVector, squared_scale: SimdVector) -> SimdVector:
    """Return the t density with 4 degrees of freedom at d = `deviation`: 3/8 s^4 (s^2 + d^2 / 4)^(-5/2)."""
    base = squared_scale + 0.25 * deviation * deviation
    return 0.375 * squared_scale * squared_scale / (base * base * sqrt(base))


@jit_internal
def compute_student_t_cdf(deviation: float, squared_scale: SimdVector) -> SimdVector:
    """Return the t CDF with 4 degrees of freedom: (1 + u)^2 (2 - u) / 4, u = d / sqrt(4 s^2 + d^2)."""
    u = deviation / sqrt(4.0 * squared_scale + deviation * deviation)
    return 0.25 * (1.0 + u) * (1.0 + u) * (2.0 - u)


@jit_internal
def draw_categorical_with_total(rng_state: RngState, weights: NDArray[np.float64], total: float) -> int:
    """Draw index i with probability weights[i] / total. A rounding error never selects a zero weight."""
    remainder, chosen = total * draw_uniform(rng_state), 0
    for index in range(len(weights)):
        chosen = index if weights[index] > 0.0 else chosen
        remainder -= weights[index]
        if remainder < 0.0:
            break
    return chosen


@jit_internal
def draw_categorical(rng_state: RngState, weights: NDArray[np.float64]) -> int:
    """Draw an index with probability proportional to `weights`."""
    total = 0.0
    for weight in weights:
        total += weight
    return draw_categorical_with_total(rng_state, weights, total)
