"""Passing named tuples to kernels by reference.

numba would otherwise copy several hundred words in each internal call.
"""

# mypy: disable-error-code="misc, untyped-decorator"

from collections.abc import Callable
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_getattr_generic, models, register_model

Struct = TypeVar("Struct")


class _Reference(types.Type):
    def __init__(self, struct_type: Any) -> None:
        self.struct_type = struct_type
        super().__init__(f"Reference({struct_type.instance_class.__name__})")

    @property
    def key(self) -> Any:
        return self.struct_type


@register_model(_Reference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.struct_type).get_value_type().as_pointer())


@infer_getattr
class _ReferenceAttributes(AttributeTemplate):
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        member = reference.struct_type[reference.struct_type.fields.index(name)]
        return _Reference(member) if isinstance(member, types.BaseNamedTuple) else member


def _load_constant(builder: Any, pointer: Any) -> Any:
    """Emit invariant loads word by word, because LLVM drops the metadata when it splits an aggregate load."""
    member_type = pointer.type.pointee
    if not isinstance(member_type, ir.Aggregate):
        word = builder.load(pointer)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word
    aggregate = member_type(ir.Undefined)
    for index in range(len(member_type.elements)):
        aggregate = builder.insert_value(
            aggregate, _load_constant(builder, cgutils.gep_inbounds(builder, pointer, 0, index)), index
        )
    return aggregate


@lower_getattr_generic(_Reference)
def _load_member(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    index = reference.struct_type.fields.index(name)
    member, member_type = cgutils.gep_inbounds(builder, pointer, 0, index), reference.struct_type[index]
    if isinstance(member_type, types.BaseNamedTuple):
        return member
    if not isinstance(member_type, types.Array):
        return _load_constant(builder, member)
    stored, array = (context.make_array(member_type)(context, builder, ref=location) for location in (member, None))
    for part in "data", "shape", "strides":
        setattr(array, part, _load_constant(builder, stored._get_ptr_by_name(part)))
    array.itemsize = array.itemsize.type(context.get_abi_sizeof(context.get_data_type(member_type.dtype)))
    array.nitems = _load_constant(builder, stored._get_ptr_by_name("nitems"))
    return array._getvalue()


@intrinsic
def _get_reference(context: Any, struct_type: Any) -> Any:
    def emit_store(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> Any:
        pointer = cgutils.alloca_once_value(builder, arguments[0])
        # Empty inline assembly hides the pointer's origin, so no invariant load is moved before the store.
        return builder.asm(ir.FunctionType(pointer.type, [pointer.type]), "", "=r,0,~{memory}", [pointer], True)

    return _Reference(struct_type)(struct_type), emit_store


get_reference = cast(Callable[[Struct], Struct], _get_reference)
"""Return a pointer to a named tuple, valid until the calling kernel returns."""
