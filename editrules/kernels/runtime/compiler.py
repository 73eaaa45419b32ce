"""A custom numba pipeline that shortens compilation and speeds up kernels. It depends on numba's private interfaces.

Array indices are treated as unsigned, so kernels must not use negative indices. Each entry point is optimized as one
module with all its callees. Set EDITRULES_CUSTOM_PIPELINE=0 to use numba's standard pipeline instead.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from types import SimpleNamespace
from typing import Any

import llvmlite.binding as llvm
from numba.core import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir import SetItem
from numba.core.typed_passes import InlineOverloads


class _DeferredLibrary(JITCodeLibrary):
    """Code that is optimized only when linked into an entry point, instead of once per level of the call graph."""

    codegen = SimpleNamespace(set_env=lambda name, env: None)

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True


def _list_dependencies(library: Any, visited: set[Any]) -> list[Any]:
    """Return the transitive callees, callers first: LLVM links only the functions that are already referenced."""
    dependencies: list[Any] = []
    for callee in library._linking_libraries:
        if callee not in visited:
            visited.add(callee)
            dependencies = [
                callee,
                *(_list_dependencies(callee, visited) if isinstance(callee, _DeferredLibrary) else []),
                *dependencies,
            ]
    return dependencies


class _LinkTimeOptimizedLibrary(JITCodeLibrary):
    """Gives callees internal linkage, so LLVM removes their error codes and unused arguments."""

    def finalize(self) -> None:
        self._linking_libraries: list[Any] = _list_dependencies(self, set())
        super().finalize()

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == llvm.Linkage.linkonce_odr:
                function.linkage = llvm.Linkage.internal
        tuning = llvm.create_pipeline_tuning_options(speed_level=3)
        tuning.loop_vectorization = tuning.loop_unrolling = False  # kernels use explicit SIMD
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


def _make_unsigned(index: Any) -> Any:
    if isinstance(index, types.BaseTuple):
        return types.BaseTuple.from_types([_make_unsigned(part) for part in index])
    return types.uintp if isinstance(index, types.Integer) else index


@register_pass(mutates_CFG=False, analysis_only=False)
class _UnsignedIndices(FunctionPass):
    _name = "editrules_unsigned_indices"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for node, call in list(state.calltypes.items()):
            is_indexing = isinstance(node, SetItem) or getattr(node, "op", None) == "getitem"
            if is_indexing and isinstance(call.args[0], types.Array):
                del state.calltypes[node]
                state.calltypes[node] = call.replace(args=(call.args[0], _make_unsigned(call.args[1]), *call.args[2:]))
        return True


class InternalCompiler(Compiler):
    library = _DeferredLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_UnsignedIndices, InlineOverloads)
        pipeline.finalize()
        return [pipeline]


class EntryPointCompiler(InternalCompiler):
    library = _LinkTimeOptimizedLibrary
