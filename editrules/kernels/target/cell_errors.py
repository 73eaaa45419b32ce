"""The error mechanisms of a numeric cell that depend on its true value x, in grid steps.

| Mechanism          | Reported value                                                                  |
|--------------------|---------------------------------------------------------------------------------|
| LOG_T + i          | round(x exp(LOG_T_SCALES[i] T)), T Student's t with 4 degrees of freedom        |
| MULTIPLIED + i     | x SCALE_FACTORS[i]                                                              |
| DIVIDED + i        | round(x / SCALE_FACTORS[i])                                                     |
| UNROUNDED_THOUSAND | sign(x) (1000 abs(x) + U), U uniform on -500, ..., 499                          |
| FALSE_ZERO         | 0                                                                               |
| SIGN_FLIP          | -x                                                                              |
| ROUNDING           | x + 1 or x - 1, or less often x + 2 or x - 2                                    |
| DIGIT_*            | One typing error, at a uniformly chosen position and with a uniform new digit   |

`draw_reported_value` and `compute_error_pmf` must describe the same distribution.
"""

import math

import numpy as np
from numpy.typing import NDArray

from editrules.error_mechanisms import (
    DIGIT_DELETION,
    DIGIT_DUPLICATION,
    DIGIT_INSERTION,
    DIGIT_SUBSTITUTION,
    DIGIT_TRANSPOSITION,
    DIVIDED,
    FALSE_ZERO,
    LOG_T,
    LOG_T_SCALES,
    MULTIPLIED,
    ROUNDING,
    SCALE_FACTORS,
    SIGN_FLIP,
    UNROUNDED_THOUSAND,
)
from editrules.kernels.runtime.jit import jit_internal
from editrules.kernels.runtime.rng import (
    RngState,
    compute_student_t_cdf,
    compute_student_t_pdf,
    draw_integer,
    draw_student_t,
    draw_uniform,
)
from editrules.kernels.runtime.simd import load_vector, make_vector, reduce_sum
from editrules.kernels.structures.layout import MAX_EXACT_INTEGER

# The probabilities that a rounding error is one grid step, and two. Both signs are equally likely.
_ONE_STEP_PROBABILITY, _TWO_STEP_PROBABILITY = 0.8, 0.2
_MIN_MIDPOINT_MAGNITUDE = 200.0  # above it, the density at the midpoint replaces the integral over a grid cell


@jit_internal
def _count_digits(number: int) -> int:
    length, limit = 1, 10
    while number >= limit:
        length, limit = length + 1, limit * 10
    return length


@jit_internal
def _draw_typing_error(rng_state: RngState, mechanism: int, number: int) -> int:
    """Return `number` with one typing error. Positions count from the last digit."""
    length = _count_digits(number)
    power_of_ten = 1
    for _ in range(
        draw_integer(rng_state, length + (mechanism == DIGIT_INSERTION) - (mechanism == DIGIT_TRANSPOSITION))
    ):
        power_of_ten *= 10
    head, tail = number // power_of_ten, number % power_of_ten
    digit = head % 10
    if mechanism == DIGIT_SUBSTITUTION:
        head += (digit + 1 + draw_integer(rng_state, 9)) % 10 - digit
    elif mechanism == DIGIT_DELETION:
        head //= 10
    elif mechanism == DIGIT_DUPLICATION:
        head = head * 10 + digit
    elif mechanism == DIGIT_INSERTION:
        head = head * 10 + draw_integer(rng_state, 10)
    elif length > 1:
        head += 9 * (digit - head // 10 % 10)
    return int(head * power_of_ten + tail)


@jit_internal
def _drop_last_digit(number: int) -> int:
    """Return number // 10 by unsigned division, which is faster."""
    return int(np.int64(np.uint64(number) // np.uint64(10)))


@jit_internal
def _compute_typing_error_pmf(weights: NDArray[np.float64], typed: int, number: int) -> float:
    """Return the weighted probability that one typing error turns `number` into `typed`.

    The loop strips the common suffix, and sums the weights of the errors at each position that explain the difference.
    A number of m digits has m + 1 gaps, m digits and m - 1 adjacent pairs, which are the denominators.
    """
    original, has_digits = number, True
    gap_weight, digit_weight, pair_weight = 0.0, 0.0, 0.0
    while True:
        typed_head, head = _drop_last_digit(typed), _drop_last_digit(number)
        typed_digit, digit = typed - 10 * typed_head, number - 10 * head
        if typed_head == number:
            gap_weight += weights[DIGIT_INSERTION] / 10
            digit_weight += weights[DIGIT_DUPLICATION] * (has_digits and typed_digit == digit)
        if not has_digits:
            break
        if typed == head:
            digit_weight += weights[DIGIT_DELETION]
        if typed_digit != digit:
            if typed_head == head:
                digit_weight += weights[DIGIT_SUBSTITUTION] / 9
            if abs(typed - number) < 100 and head > 0 and typed == number + 9 * (digit - head % 10):
                pair_weight += weights[DIGIT_TRANSPOSITION]
            break
        typed, number, has_digits = typed_head, head, head > 0
    if gap_weight + digit_weight + pair_weight == 0.0:
        return 0.0
    length = _count_digits(original)
    return gap_weight / (length + 1) + digit_weight / length + pair_weight / max(length - 1, 1)


@jit_internal
def _compute_log_t_pmf(weights: NDArray[np.float64], reported_magnitude: float, magnitude: float) -> float:
    """Return sum_i weights[LOG_T + i] (F_i(log((y + 0.5) / x)) - F_i(log((y - 0.5) / x))), F_i the scaled t CDF."""
    scales = make_vector(*LOG_T_SCALES)
    if reported_magnitude > _MIN_MIDPOINT_MAGNITUDE:
        log_ratio = math.log(reported_magnitude / magnitude)
        return (
            reduce_sum(
                load_vector(weights, LOG_T)
                * compute_student_t_pdf(make_vector(log_ratio, log_ratio, log_ratio, log_ratio), scales * scales)
            )
            / reported_magnitude
        )
    upper = math.log((reported_magnitude + 0.5) / magnitude)
    lower = math.log(max(reported_magnitude - 0.5, 1e-300) / magnitude)
    if lower > 0.0:  # by symmetry, use the left tail, where the CDF does not lose precision
        upper, lower = -lower, -upper
    interval_mass = compute_student_t_cdf(upper, scales * scales) - compute_student_t_cdf(lower, scales * scales)
    return max(reduce_sum(load_vector(weights, LOG_T) * interval_mass), 0.0)


@jit_internal
def draw_reported_value(rng_state: RngState, mechanism: int, true_value: float) -> float:
    """Draw a reported value under `mechanism`. A mechanism that does not apply returns `true_value`."""
    sign, magnitude = (-1.0 if true_value < 0.0 else 1.0), abs(true_value)
    if mechanism == ROUNDING:
        return true_value + (1.0 if draw_uniform(rng_state) < _ONE_STEP_PROBABILITY else 2.0) * (
            1.0 if draw_uniform(rng_state) < 0.5 else -1.0
        )
    if mechanism >= DIGIT_SUBSTITUTION:
        return (
            sign * _draw_typing_error(rng_state, mechanism, int(magnitude))
            if magnitude < MAX_EXACT_INTEGER
            else true_value
        )
    if magnitude == 0.0 or mechanism == FALSE_ZERO:
        return 0.0
    if mechanism == SIGN_FLIP:
        return -true_value
    if mechanism == UNROUNDED_THOUSAND:
        return sign * (1000.0 * magnitude + draw_integer(rng_state, 1000) - 500.0)
    if mechanism >= DIVIDED:
        return sign * float(np.floor(magnitude / SCALE_FACTORS[mechanism - DIVIDED] + 0.5))
    if mechanism >= MULTIPLIED:
        return true_value * SCALE_FACTORS[mechanism - MULTIPLIED]
    return sign * float(
        np.floor(magnitude * math.exp(min(LOG_T_SCALES[mechanism - LOG_T] * draw_student_t(rng_state), 99.0)) + 0.5)
    )


@jit_internal
def compute_error_pmf(weights: NDArray[np.float64], reported: float, true_value: float) -> float:
    """Return sum_m weights[m] P(reported | true_value, m) over this module's mechanisms, for reported != true_value."""
    difference, reported_magnitude, magnitude = abs(reported - true_value), abs(reported), abs(true_value)
    mass = (
        weights[ROUNDING] * (0.5 * (_ONE_STEP_PROBABILITY if difference == 1.0 else _TWO_STEP_PROBABILITY))
        if difference <= 2.0
        else 0.0
    )
    if reported != 0.0 and (reported < 0.0) != (true_value < 0.0):
        return mass + (weights[SIGN_FLIP] if reported_magnitude == magnitude else 0.0)
    if magnitude < MAX_EXACT_INTEGER and reported_magnitude < 16 * MAX_EXACT_INTEGER:
        mass += _compute_typing_error_pmf(weights, int(reported_magnitude), int(magnitude))
    if magnitude == 0.0:
        return mass
    if reported_magnitude > 4.0 * magnitude:
        for step, factor in enumerate(SCALE_FACTORS):
            if reported_magnitude == magnitude * factor:
                mass += weights[MULTIPLIED + step]
        if -500.0 <= reported_magnitude - 1000.0 * magnitude < 500.0:
            mass += weights[UNROUNDED_THOUSAND] / 1000.0
    elif magnitude > 4.0 * reported_magnitude:
        for step, factor in enumerate(SCALE_FACTORS):
            if -0.5 * factor <= magnitude - reported_magnitude * factor < 0.5 * factor:
                mass += weights[DIVIDED + step]
        if reported_magnitude == 0.0:
            mass += weights[FALSE_ZERO]
    return mass + _compute_log_t_pmf(weights, reported_magnitude, magnitude)
