"""Passing a large NamedTuple between kernels as one pointer.

numba passes a tuple of fifty arrays as four hundred arguments, which costs more than evaluating
a small model does, and slows compilation. A reference has the same attributes as its tuple.
"""

import zlib
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from topstat._jit.compiled import instruction


class _ReferenceType(types.Type):
    def __init__(self, target: Any) -> None:
        self.target, self.instance_class = target, target.instance_class
        # Compiled functions are linked by name, so tuples of different types need different ones.
        members = zlib.crc32(target.name.encode())
        super().__init__(f"Reference({self.instance_class.__name__}, {members:x})")

    @property
    def key(self) -> Any:
        return self.target

    def member(self, name: str) -> Any:
        """A field's type. Nested tuples are references too."""
        member = self.target[self.target.fields.index(name)]
        return _ReferenceType(member) if isinstance(member, types.BaseNamedTuple) else member


@register_model(_ReferenceType)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(
            manager, numba_type, manager[numba_type.target].get_value_type().as_pointer()
        )


@infer_getattr
class _Members(AttributeTemplate):
    key = _ReferenceType

    def generic_resolve(self, reference: Any, name: str) -> Any:
        return reference.member(name) if name in reference.target.fields else None


@lower_getattr_generic(_ReferenceType)
def _read_member(context: Any, builder: Any, reference: Any, pointer: Any, name: str) -> Any:
    member = reference.member(name)
    address = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    if isinstance(member, _ReferenceType):
        return address
    value = _load_constant(builder, address, context.get_value_type(member))
    return impl_ret_borrowed(context, builder, member, value)


def _load_constant(builder: Any, address: Any, kind: Any) -> Any:
    """Load a value word by word, telling LLVM that each can be read once, outside any loop."""
    if not isinstance(kind, ir.Aggregate):
        word = builder.load(address, typ=kind)
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word
    value = kind(ir.Undefined)
    for i, element in enumerate(kind.elements):
        part = _load_constant(builder, cgutils.gep_inbounds(builder, address, 0, i), element)
        value = builder.insert_value(value, part, i)
    return value


@instruction
def reference(_: Any, target: Any) -> Any:
    """A reference to a NamedTuple, valid while the caller holds that tuple and has not returned."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        copy = cgutils.alloca_once(builder, arguments[0].type)
        builder.store(arguments[0], copy)
        # An empty instruction that LLVM cannot see through keeps every read after this write.
        identity = ir.FunctionType(copy.type, [copy.type])
        return builder.asm(identity, "", "=r,0,~{memory}", [copy], side_effect=True)

    return _ReferenceType(target)(target), generate
