"""The decorators that compile kernels.

Kernels release the GIL, allocate nothing and do no reference counting: the caller creates every array.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from collections.abc import Callable
from typing import Any, NoReturn, cast

import numba
import numpy as np
from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

from editrules.kernels.runtime.cache import USES_CUSTOM_PIPELINE, KernelCache

_COMMON_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_ENTRY_POINT_OPTIONS = _COMMON_OPTIONS.copy()
_INTERNAL_OPTIONS = _COMMON_OPTIONS | {"no_cpython_wrapper": True}
if USES_CUSTOM_PIPELINE:  # not imported otherwise, because a new numba release may break the import itself
    from editrules.kernels.runtime.compiler import EntryPointCompiler, InternalCompiler

    _ENTRY_POINT_OPTIONS["pipeline_class"] = EntryPointCompiler
    _INTERNAL_OPTIONS["pipeline_class"] = InternalCompiler

# Non-literal constants: numba compiles a separate specialization for each literal argument.
TRUE, FALSE = cast(bool, np.True_), cast(bool, np.False_)
INT_ZERO = cast(int, np.int64(0))


class _InternalDispatcher(CPUDispatcher):
    """Rejects calls from Python, which would jump to the missing wrapper and crash the process."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(
            f"{self.py_func.__name__} is decorated with jit_internal, so only compiled code can call it. "
            "To call it from Python, pass it to compile_wrapper."
        )


def jit_entry_point[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    dispatcher = numba.njit(**_ENTRY_POINT_OPTIONS)(function)
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def jit_internal[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function that only kernels call. Calling it from Python raises TypeError."""
    dispatcher = numba.njit(**_INTERNAL_OPTIONS)(function)
    dispatcher.__class__ = _InternalDispatcher
    return cast(Function, dispatcher)


def compile_wrapper[Function: Callable[..., Any]](function: Function) -> Function:
    """Return an uncached entry point for a `jit_internal` function, for tests and debugging.

    It takes positional arguments only. They and the result must be scalars, arrays or tuples of these.
    """
    return cast(Function, numba.njit(**_ENTRY_POINT_OPTIONS)(lambda *arguments: function(*arguments)))


@intrinsic
def _count_trailing_zeros(typing_context: Any, word: Any) -> Any:
    def emit_count(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.uint64(types.uint64), emit_count


count_trailing_zeros = cast(Callable[[np.uint64], np.uint64], _count_trailing_zeros)
"""Return the index of the lowest set bit, or 64 for 0. Available only in compiled code."""
