"""Explicit SIMD vectors. LLVM's automatic vectorization gains nothing on loops as short as one record.

Arrays that are read as vectors must be zero-padded to a whole number of vectors: see `pad_to_lanes`.
"""

# mypy: disable-error-code="misc, untyped-decorator"

import math
import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model
from numpy.typing import NDArray

from editrules.kernels.runtime.jit import jit_internal

FLOAT64_LANES, FLOAT32_LANES = 4, 32  # lanes per vector


class SimdVector(Protocol):
    """A vector in compiled code. Arithmetic is lane-wise, and a scalar operand is broadcast."""

    def __add__(self, other: Any) -> SimdVector: ...
    def __sub__(self, other: Any) -> SimdVector: ...
    def __mul__(self, other: Any) -> SimdVector: ...
    def __truediv__(self, other: Any) -> SimdVector: ...
    def __radd__(self, other: Any) -> SimdVector: ...
    def __rsub__(self, other: Any) -> SimdVector: ...
    def __rmul__(self, other: Any) -> SimdVector: ...
    def __rtruediv__(self, other: Any) -> SimdVector: ...


def round_up_to_lanes(count: int, lane_count: int = FLOAT64_LANES) -> int:
    """Return the smallest multiple of `lane_count` that is at least `count`."""
    return -(-count // lane_count) * lane_count


def allocate_aligned(*shape: int) -> NDArray[np.float64]:
    """Return zeros aligned to the vector size. A load across two cache lines takes twice as long."""
    size = math.prod(shape)
    buffer = np.zeros(size + FLOAT64_LANES)
    start = -buffer.ctypes.data // buffer.itemsize % FLOAT64_LANES
    return buffer[start : start + size].reshape(shape)


def pad_to_lanes(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return an aligned copy of `array` with its last axis zero-padded to whole vectors."""
    padded = allocate_aligned(*array.shape[:-1], round_up_to_lanes(array.shape[-1]))
    padded[..., : array.shape[-1]] = array
    return padded


class _VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        element, count = (ir.DoubleType(), FLOAT64_LANES) if dtype == types.float64 else (ir.FloatType(), FLOAT32_LANES)
        self.vector = ir.VectorType(element, count)
        super().__init__(f"SimdVector({dtype})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, vector_type.vector)


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    """Emit a pointer to the vector at `offset`. With bounds checking on, the last lane is checked."""
    vector, array = _VectorType(array_type.dtype).vector, context.make_array(array_type)(context, builder, array)
    last = builder.add(offset, offset.type(vector.count - 1))
    cgutils.get_item_pointer(context, builder, array_type, array, [last], boundscheck=context.enable_boundscheck)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


@intrinsic
def _load_vector(context: Any, array: Any, offset: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_vector_pointer(context, builder, array, *arguments), align=4)

    return _VectorType(array.dtype)(array, types.intp), emit_code


@intrinsic
def _store_vector(context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _emit_vector_pointer(context, builder, array, *arguments[:2]), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _VectorType(array.dtype)), emit_code


@intrinsic
def _make_vector(context: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = signature.return_type.vector(ir.Undefined)
        for lane, number in enumerate(arguments):
            vector = builder.insert_element(vector, number, cgutils.int32_t(lane))
        return vector

    return _VectorType(types.float64)(*[types.float64] * FLOAT64_LANES), emit_code


def _emit_llvm_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    vector = arguments[-1].type
    function_type = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), arguments, fastmath=["fast"]
    )


def _define_unary(emit_code: Callable[[Any, Any], Any], returns_scalar: bool = False) -> Any:
    @intrinsic
    def apply_unary(context: Any, vector: Any) -> Any:
        result = vector.dtype if returns_scalar else vector
        return result(vector), lambda context, builder, signature, arguments: emit_code(builder, arguments[0])

    return apply_unary


def _emit_broadcast(builder: Any, value: Any, vector: Any) -> Any:
    if value.type == vector:
        return value
    first = builder.insert_element(vector(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(None))


def _define_binary(function: Any, emit_code: Callable[[Any, Any, Any], Any]) -> None:
    """Overload the binary `function` so that either operand may be a vector."""

    @infer_global(function)
    class Typing(AbstractTemplate):
        def generic(self, operands: Any, keywords: Any) -> Any:
            vector_type = next((operand for operand in operands if isinstance(operand, _VectorType)), None)
            return vector_type and vector_type(
                *(operand if operand == vector_type else vector_type.dtype for operand in operands)
            )

    def lower_binary(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_code(builder, *(_emit_broadcast(builder, value, signature.return_type.vector) for value in values))

    for operands in (_VectorType, _VectorType), (_VectorType, types.Float), (types.Float, _VectorType):
        lower_builtin(function, *operands)(lower_binary)


def minimum(vector: SimdVector, other: Any) -> SimdVector:
    raise NotImplementedError("SIMD functions can be called only from compiled kernels.")


def maximum(vector: SimdVector, other: Any) -> SimdVector:
    raise NotImplementedError("SIMD functions can be called only from compiled kernels.")


_define_binary(operator.add, lambda builder, left, right: builder.fadd(left, right, flags=["contract"]))
_define_binary(operator.sub, lambda builder, left, right: builder.fsub(left, right, flags=["contract"]))
_define_binary(operator.mul, lambda builder, left, right: builder.fmul(left, right, flags=["contract"]))
_define_binary(operator.truediv, lambda builder, left, right: builder.fdiv(left, right))
_define_binary(
    minimum, lambda builder, left, right: builder.select(builder.fcmp_ordered("<", left, right), left, right)
)
_define_binary(
    maximum, lambda builder, left, right: builder.select(builder.fcmp_ordered(">", left, right), left, right)
)

_INT64_VECTOR = ir.VectorType(ir.IntType(64), FLOAT64_LANES)
_FRACTION_BITS, _BIAS = 52, 1023
_ROUNDING_OFFSET = 2.0**_FRACTION_BITS  # adding it rounds a number to an integer, held in the lowest bits


def _emit_power_of_two(builder: Any, biased: Any) -> Any:
    return builder.bitcast(
        builder.shl(builder.bitcast(biased, _INT64_VECTOR), _INT64_VECTOR(_FRACTION_BITS)), biased.type
    )


def _emit_exponent(builder: Any, vector: Any) -> Any:
    bits = builder.lshr(builder.bitcast(vector, _INT64_VECTOR), _INT64_VECTOR(_FRACTION_BITS))
    return builder.bitcast(
        builder.or_(bits, builder.bitcast(vector.type(_ROUNDING_OFFSET), _INT64_VECTOR)), vector.type
    )


load_vector = cast(Callable[[NDArray[Any], int], SimdVector], _load_vector)
store_vector = cast(Callable[[NDArray[Any], int, SimdVector], None], _store_vector)
make_vector = cast(Callable[[float, float, float, float], SimdVector], _make_vector)
sqrt: Callable[[SimdVector], SimdVector] = _define_unary(
    lambda builder, lanes: _emit_llvm_call(builder, "sqrt", lanes.type, lanes)
)
reduce_sum: Callable[[SimdVector], float] = _define_unary(
    lambda builder, lanes: _emit_llvm_call(
        builder, "vector.reduce.fadd", lanes.type.element, lanes.type.element(0), lanes
    ),
    True,
)
reduce_max: Callable[[SimdVector], float] = _define_unary(
    lambda builder, lanes: _emit_llvm_call(builder, "vector.reduce.fmax", lanes.type.element, lanes), True
)
# Both represent an exponent e as e + _BIAS + _ROUNDING_OFFSET.
_compute_power_of_two: Callable[[SimdVector], SimdVector] = _define_unary(_emit_power_of_two)
_extract_exponent: Callable[[SimdVector], SimdVector] = _define_unary(_emit_exponent)

_LOG_TWO = math.log(2.0)


@jit_internal
def exp(power: SimdVector) -> SimdVector:
    """Return exp(power) to 12 significant digits, for power <= 709. The result is 0 for power <= -709.

    With power = e log(2) + x and e an integer, the result is 2^e times the Taylor polynomial of degree 10 in x.
    """
    power = maximum(power, -709.0)
    biased = power * (1.0 / _LOG_TWO) + (_ROUNDING_OFFSET + _BIAS)
    x = power - (biased - (_ROUNDING_OFFSET + _BIAS)) * _LOG_TWO
    square = x * x
    fourth = square * square
    low = (1.0 + x) + square * (1 / 2 + x * (1 / 6))
    middle = (1 / 24 + x * (1 / 120)) + square * (1 / 720 + x * (1 / 5040))
    high = (1 / 40320 + x * (1 / 362880)) + square * (1 / 3628800)
    return (low + fourth * (middle + fourth * high)) * _compute_power_of_two(biased)


@jit_internal
def log(number: SimdVector) -> SimdVector:
    """Return log(number) to 12 decimals, for positive normal floats.

    With 2^e the nearest power of two and x = (number - 2^e) / (number + 2^e), the result is e log(2) + 2 atanh(x).
    """
    biased = _extract_exponent(number * math.sqrt(2.0))
    power_of_two = _compute_power_of_two(biased)
    x = (number - power_of_two) / (number + power_of_two)
    square = x * x
    fourth = square * square
    high = (2 / 9 + square * (2 / 11)) + fourth * (2 / 13 + square * (2 / 15))
    series = (2.0 + square * (2 / 3)) + fourth * ((2 / 5 + square * (2 / 7)) + fourth * high)
    return x * series + (biased - (_ROUNDING_OFFSET + _BIAS)) * _LOG_TWO


@jit_internal
def add_scaled(target: NDArray[np.float64], factor: float, vector: NDArray[np.float64]) -> None:
    """Compute target += factor * vector."""
    for offset in range(0, len(target), FLOAT64_LANES):
        store_vector(target, offset, load_vector(target, offset) + factor * load_vector(vector, offset))


@jit_internal
def add_scaled_rows(
    target: NDArray[np.float64], factors: NDArray[np.float64], rows: NDArray[np.float64], count: int
) -> None:
    """Compute target += factors[:count] @ rows[:count], four rows per store."""
    for row in range(0, count - 3, 4):
        first, second, third, fourth = factors[row], factors[row + 1], factors[row + 2], factors[row + 3]
        for offset in range(0, len(target), FLOAT64_LANES):
            pair = first * load_vector(rows[row], offset) + second * load_vector(rows[row + 1], offset)
            store_vector(
                target,
                offset,
                pair
                + third * load_vector(rows[row + 2], offset)
                + fourth * load_vector(rows[row + 3], offset)
                + load_vector(target, offset),
            )
    for row in range(count - count % 4, count):
        add_scaled(target, factors[row], rows[row])


@jit_internal
def add_scaled_rows_to_four(rows: NDArray[np.float64], factors: NDArray[np.float64], count: int) -> None:
    """Compute rows[count:count + 4] += factors[:count].T @ rows[:count]. `count` must be even."""
    a, b, c, d = rows[count], rows[count + 1], rows[count + 2], rows[count + 3]
    for row in range(0, count, 2):
        a0, b0, c0, d0 = factors[row, 0], factors[row, 1], factors[row, 2], factors[row, 3]
        a1, b1, c1, d1 = factors[row + 1, 0], factors[row + 1, 1], factors[row + 1, 2], factors[row + 1, 3]
        for offset in range(0, len(a), FLOAT64_LANES):
            first, second = load_vector(rows[row], offset), load_vector(rows[row + 1], offset)
            store_vector(a, offset, load_vector(a, offset) + a0 * first + a1 * second)
            store_vector(b, offset, load_vector(b, offset) + b0 * first + b1 * second)
            store_vector(c, offset, load_vector(c, offset) + c0 * first + c1 * second)
            store_vector(d, offset, load_vector(d, offset) + d0 * first + d1 * second)


@jit_internal
def copy_array(target: NDArray[np.float64], vector: NDArray[np.float64]) -> None:
    for offset in range(0, len(target), FLOAT64_LANES):
        store_vector(target, offset, load_vector(vector, offset))


@jit_internal
def fill_zeros(target: NDArray[np.float64]) -> None:
    for offset in range(0, len(target), FLOAT64_LANES):
        store_vector(target, offset, make_vector(0.0, 0.0, 0.0, 0.0))


@jit_internal
def dot(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    total = make_vector(0.0, 0.0, 0.0, 0.0)
    for offset in range(0, len(first), FLOAT64_LANES):
        total = total + load_vector(first, offset) * load_vector(second, offset)
    return reduce_sum(total)
