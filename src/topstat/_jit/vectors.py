"""numba's type for an LLVM vector of any precision and width, and its arithmetic.

`lanes` builds the functions that kernels call from these pieces.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable


class VectorType(types.Type):
    """`width` floating-point numbers of the numba type `element`."""

    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"Lanes({width} x {element})")

    @property
    def floats(self) -> Any:
        """The type in LLVM."""
        scalar = ir.DoubleType() if self.element == types.float64 else ir.FloatType()
        return ir.VectorType(scalar, self.width)

    @property
    def integers(self) -> Any:
        """LLVM's type for the same bits, read as whole numbers."""
        return ir.VectorType(ir.IntType(self.element.bitwidth), self.width)

    def lane_numbers(self, numbers: Iterable[int]) -> Any:
        """Where a shuffle takes each lane from."""
        return ir.VectorType(ir.IntType(32), self.width)(list(numbers))

    def widen(self, context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
        """A vector as it is, or a number in every lane."""
        if numba_type == self:
            return value
        scalar = context.cast(builder, value, numba_type, self.element)
        first = builder.insert_element(self.floats(ir.Undefined), scalar, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, self.lane_numbers([0] * self.width))


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.floats)


def common_type(arguments: Iterable[Any], default: VectorType | None = None) -> VectorType | None:
    """The one type of vector among numbers and vectors, or `default` if all are numbers.

    Vectors of two types never mix: that gives None, for which numba refuses the call.
    """
    others = {each for each in arguments if not isinstance(each, types.Number | types.Boolean)}
    if not others:
        return default
    found = others.pop()
    return found if isinstance(found, VectorType) and not others else None


def lanewise(vector: Any, build: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that calls `build` with a builder and the arguments as such vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return build(builder, *(vector.widen(context, builder, *pair) for pair in pairs))

    return generate


def address(context: Any, builder: Any, signature: Any, arguments: Any, content: Any) -> Any:
    """A pointer to `content` at an index, the second argument, of an array, the first.

    Indices left out are zero.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    given = [(arguments[1], index_type)]
    if isinstance(index_type, (types.Tuple, types.UniTuple)):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, content.as_pointer())


def _define_operator(function: Any, code: str) -> None:
    def build(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, code)(left, right, flags=["contract"])

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return lanewise(signature.return_type, build)(context, builder, signature, arguments)

    type_callable(function)(lambda _: lambda left, right: common_type((left, right)))
    for sides in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *sides)(generate)


for _name, _code in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _code)
    _define_operator(getattr(operator, f"i{_name}"), _code)
