"""Eight numbers that kernels treat as one, so that short loops use the vector units.

A channel's bins or a grid's nodes are too few for the compiler to vectorise a loop over them.
`Lanes` supports + − × ÷ with itself and with numbers. LLVM maps it to whatever registers the
processor has. Only kernels can call these functions, and no index is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from topstat._jit.compiled import inlined, instruction

WIDTH = 8
Lanes: TypeAlias = Any

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_BITS = ir.VectorType(ir.IntType(64), WIDTH)
_LANE_NUMBERS = ir.VectorType(ir.IntType(32), WIDTH)
_ALIGNMENT = 128


def groups(count: int) -> int:
    """How many `Lanes` hold `count` numbers."""
    return -(-count // WIDTH)


def zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """An array that starts on a pair of cache lines, so that no load straddles two."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _ALIGNMENT)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _widen(context: Any, builder: Any, numba_type: Any, value: Any) -> Any:
    if numba_type == _lanes:
        return value
    scalar = context.cast(builder, value, numba_type, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _LANE_NUMBERS([0] * WIDTH))


def _lanewise(build: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that applies `build` to arguments widened to lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(signature.args, arguments, strict=True)
        return build(builder, *(_widen(context, builder, *pair) for pair in pairs))

    return generate


def _define_operator(function: Any, code: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        fits = all(side == _lanes or isinstance(side, types.Number) for side in (left, right))
        return _lanes if fits and _lanes in (left, right) else None

    type_callable(function)(lambda _: typer)
    generate = _lanewise(lambda builder, a, b: getattr(builder, code)(a, b, flags=["contract"]))
    for sides in ((_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes)):
        lower_builtin(function, *sides)(generate)


for _name, _code in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define_operator(getattr(operator, _name), _code)
    _define_operator(getattr(operator, f"i{_name}"), _code)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A pointer to the lanes at an index of an array. Indices left out are zero."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    given = [(arguments[1], index_type)]
    if isinstance(index_type, (types.Tuple, types.UniTuple)):
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    index = [context.cast(builder, value, kind, types.intp) for value, kind in given]
    index += [cgutils.intp_t(0)] * (array_type.ndim - len(index))
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(pointer, _VECTOR.as_pointer())


def _holds_lanes(array: Any) -> bool:
    return bool(array.dtype == types.float64 and array.layout == "C")


@instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The eight numbers from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8, typ=_VECTOR)

    return (_lanes(array, index), generate) if _holds_lanes(array) else None


@instruction
def load_single(_: Any, array: Any, index: Any) -> Any:
    """As `load`, from an array of single precision."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        singles = ir.VectorType(ir.FloatType(), WIDTH)
        address = _address(context, builder, signature, arguments)
        narrow = builder.load(builder.bitcast(address, singles.as_pointer()), align=4, typ=singles)
        return builder.fpext(narrow, _VECTOR)

    fits = array.dtype == types.float32 and array.layout == "C"
    return (_lanes(array, index), generate) if fits else None


@instruction
def number(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        double = _VECTOR.element
        return builder.load(builder.bitcast(address, double.as_pointer()), typ=double)

    return (types.float64(array, index), generate) if _holds_lanes(array) else None


@instruction
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write one number, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(address, _VECTOR.element.as_pointer()))
        return context.get_dummy_value()

    return (types.none(array, index, types.float64), generate) if _holds_lanes(array) else None


@instruction
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one number eight times, from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = _widen(context, builder, value, arguments[2])
        builder.store(lanes, _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return (types.none(array, index, value), generate) if _holds_lanes(array) else None


@instruction
def add(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add lanes to the eight numbers from `array[index]` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        old = builder.load(address, align=8, typ=_VECTOR)
        builder.store(builder.fadd(old, arguments[2], flags=["contract"]), address, align=8)
        return context.get_dummy_value()

    return (types.none(array, index, _lanes), generate) if _holds_lanes(array) else None


@instruction
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _lanes(value), _lanewise(lambda builder, lanes: lanes)


@instruction
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `left` < `right`, and `otherwise` in the rest."""

    def build(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _lanes(left, right, then, otherwise), _lanewise(build)


@instruction
def head(_: Any, lanes: Any, count: Any, rest: Any) -> Any:
    """The first `count` of `lanes`, and `rest` in the others."""

    def build(builder: Any, first: Any, limit: Any, others: Any) -> Any:
        early = builder.fcmp_ordered("<", _VECTOR([float(i) for i in range(WIDTH)]), limit)
        return builder.select(early, first, others)

    return _lanes(lanes, count, rest), _lanewise(build)


@instruction
def sqrt(_: Any, lanes: Any) -> Any:
    """The square roots."""

    def build(builder: Any, squares: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        root = cgutils.get_or_insert_function(builder.module, signature, f"llvm.sqrt.v{WIDTH}f64")
        return builder.call(root, [squares])

    return _lanes(_lanes), _lanewise(build)


def _reduction(code: str) -> Callable[..., Any]:
    def build(builder: Any, lanes: Any) -> Any:
        for distance in (4, 2, 1):
            partners = _LANE_NUMBERS([lane ^ distance for lane in range(WIDTH)])
            swapped = builder.shuffle_vector(lanes, lanes, partners)
            lanes = getattr(builder, code)(lanes, swapped)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return _lanewise(build)


@instruction
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""
    return types.float64(_lanes), _reduction("fadd")


@instruction
def product(_: Any, lanes: Any) -> Any:
    """The product of the lanes."""
    return types.float64(_lanes), _reduction("fmul")


@instruction
def _split(_: Any, lanes: Any) -> Any:
    """m and e, where a positive number is m × 2ᵉ with m between √½ and √2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], _BITS)
        root_half = _BITS([int(np.float64(math.sqrt(0.5)).view(np.int64))] * WIDTH)
        fraction_bits = _BITS([52] * WIDTH)
        exponent = builder.ashr(builder.sub(bits, root_half), fraction_bits)
        mantissa = builder.sub(bits, builder.shl(exponent, fraction_bits))
        parts = builder.bitcast(mantissa, _VECTOR), builder.sitofp(exponent, _VECTOR)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_lanes, 2)(_lanes), generate


@inlined
def log(lanes: Lanes) -> Lanes:
    """The logarithm of positive, finite numbers: ln m = 2 artanh s, with s = (m − 1)/(m + 1)."""
    mantissa, exponent = _split(lanes)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    even = 2.0 + s4 * (2 / 5 + s4 * (2 / 9 + s4 * (2 / 13 + s4 * (2 / 17))))
    odd = 2 / 3 + s4 * (2 / 7 + s4 * (2 / 11 + s4 * (2 / 15 + s4 * (2 / 19))))
    return s * (even + s2 * odd) + math.log(2.0) * exponent
