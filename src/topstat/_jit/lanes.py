"""Several numbers that kernels treat as one, so that short loops use the vector units.

A channel's bins or a grid's nodes are too few for the compiler to vectorise a loop over them.
`Lanes` supports + − × ÷ with itself and with numbers. LLVM maps it to whatever registers the
processor has. Only kernels can call these functions, and no index is checked.

An array's precision decides what its lanes are: `WIDTH` doubles, or `SINGLE_WIDTH` singles. The
singles fill two of the widest registers, so one half's arithmetic hides the other's latency.
Numbers take the precision of the lanes that they meet, and are otherwise doubles.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from topstat._jit.compiled import inlined, instruction
from topstat._jit.vectors import VectorType, address, common_type, lanewise

WIDTH, SINGLE_WIDTH = 8, 32
Lanes: TypeAlias = Any

_DOUBLES, _SINGLES = VectorType(types.float64, WIDTH), VectorType(types.float32, SINGLE_WIDTH)
_ALIGNMENT = 128
_SINGLE_FRACTION_BITS = 23
_SINGLE_ONE_AS_BITS = 127 << _SINGLE_FRACTION_BITS
# The least power of two: four of them can be multiplied without leaving the singles' normal range.
_LEAST_EXPONENT = -30.0


def groups(count: int) -> int:
    """How many `Lanes` hold `count` doubles."""
    return -(-count // WIDTH)


def zeros(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    """An array that starts on a pair of cache lines, so that no load straddles two."""
    memory = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.__array_interface__["data"][0] % _ALIGNMENT)


def _held_in(array: Any) -> Any:
    """The type of an array's lanes, or None if it has none, for which numba refuses the call."""
    by_element = {each.element: each for each in (_DOUBLES, _SINGLES)}
    return by_element.get(array.dtype) if array.layout == "C" else None


def _reader(content: Any, size: int) -> Callable[..., Any]:
    """The code generator that reads `content`, made of numbers of `size` bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature, arguments, content)
        return builder.load(place, align=size // 8, typ=content)

    return generate


def _writer(vector: VectorType, *, adding: bool) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = vector.widen(context, builder, signature.args[2], arguments[2])
        place = address(context, builder, signature, arguments, vector.floats)
        size = vector.element.bitwidth // 8
        if adding:
            old = builder.load(place, align=size, typ=vector.floats)
            lanes = builder.fadd(old, lanes, flags=["contract"])
        builder.store(lanes, place, align=size)
        return context.get_dummy_value()

    return generate


@instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes from `array[index]` on."""
    vector = _held_in(array)
    return vector and (vector(array, index), _reader(vector.floats, array.dtype.bitwidth))


@instruction
def load_single(_: Any, array: Any, index: Any) -> Any:
    """Lanes of doubles, from `WIDTH` numbers of an array of single precision."""
    read = _reader(VectorType(types.float32, WIDTH).floats, array.dtype.bitwidth)

    def generate(context: Any, builder: Any, *call: Any) -> Any:
        return builder.fpext(read(context, builder, *call), _DOUBLES.floats)

    return (_DOUBLES(array, index), generate) if _held_in(array) == _SINGLES else None


@instruction
def number(_: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index."""
    vector, size = _held_in(array), array.dtype.bitwidth
    return vector and (array.dtype(array, index), _reader(vector.floats.element, size))


@instruction
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write one number, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = address(context, builder, signature, arguments, arguments[2].type)
        builder.store(arguments[2], place)
        return context.get_dummy_value()

    return _held_in(array) and (types.none(array, index, array.dtype), generate)


@instruction
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write lanes, or one number in every lane, from `array[index]` on."""
    vector = common_type([_held_in(array), value])
    return vector and (types.none(array, index, value), _writer(vector, adding=False))


@instruction
def add(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Add lanes to those from `array[index]` on."""
    vector = common_type([_held_in(array), value])
    return vector and (types.none(array, index, value), _writer(vector, adding=True))


@instruction
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    vector = common_type([value], _DOUBLES)
    return vector and (vector(value), lanewise(vector, lambda builder, lanes: lanes))


@instruction
def where_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` in the lanes where `left` < `right`; `otherwise` in the rest, as where one is NaN."""

    def build(builder: Any, small: Any, large: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", small, large), *choices)

    vector = common_type([left, right, then, otherwise], _DOUBLES)
    return vector and (vector(left, right, then, otherwise), lanewise(vector, build))


@instruction
def head(_: Any, lanes: Any, count: Any, rest: Any) -> Any:
    """The first `count` of `lanes`, and `rest` in the others."""

    def build(builder: Any, first: Any, limit: Any, others: Any) -> Any:
        places = limit.type([float(i) for i in range(limit.type.count)])
        return builder.select(builder.fcmp_ordered("<", places, limit), first, others)

    vector = common_type([lanes, count, rest], _DOUBLES)
    return vector and (vector(lanes, count, rest), lanewise(vector, build))


def _from_llvm(name: str) -> Any:
    """One of LLVM's own functions of a vector."""

    def function(_: Any, lanes: Any) -> Any:
        def build(builder: Any, value: Any) -> Any:
            full_name = f"llvm.{name}.v{lanes.width}f{lanes.element.bitwidth}"
            kind = ir.FunctionType(value.type, [value.type])
            found = cgutils.get_or_insert_function(builder.module, kind, full_name)
            return builder.call(found, [value])

        return common_type([lanes]) and (lanes(lanes), lanewise(lanes, build))

    return instruction(function)


sqrt, exp, absolute, floor = map(_from_llvm, ("sqrt", "exp", "fabs", "floor"))


def _reduction(vector: Any, code: str) -> Any:
    def build(builder: Any, lanes: Any) -> Any:
        distance = vector.width
        while distance := distance // 2:
            partners = vector.lane_numbers(lane ^ distance for lane in range(vector.width))
            lanes = getattr(builder, code)(lanes, builder.shuffle_vector(lanes, lanes, partners))
        return builder.extract_element(lanes, cgutils.int32_t(0))

    return common_type([vector]) and (vector.element(vector), lanewise(vector, build))


@instruction
def total(_: Any, lanes: Any) -> Any:
    """The sum of the lanes."""
    return _reduction(lanes, "fadd")


@instruction
def product(_: Any, lanes: Any) -> Any:
    """The product of the lanes."""
    return _reduction(lanes, "fmul")


@instruction
def any_positive(_: Any, lanes: Any) -> Any:
    """Whether any of the numbers is above zero."""

    def build(builder: Any, numbers: Any) -> Any:
        flags = builder.fcmp_ordered(">", numbers, numbers.type(None))
        return cgutils.is_not_null(builder, builder.bitcast(flags, ir.IntType(lanes.width)))

    return common_type([lanes]) and (types.boolean(lanes), lanewise(lanes, build))


@inlined
def at_least(lanes: Lanes, limit: Any) -> Lanes:
    """The larger of the two. NaN becomes the limit."""
    return where_less(limit, lanes, lanes, limit)


@inlined
def at_most(lanes: Lanes, limit: Any) -> Lanes:
    """The smaller of the two. NaN becomes the limit."""
    return where_less(lanes, limit, lanes, limit)


@instruction
def _split(_: Any, lanes: Any) -> Any:
    """m and e, where a positive number is m × 2ᵉ with m between √½ and √2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        root = np.array(math.sqrt(0.5), str(lanes.element))
        root_half = lanes.integers([int(root.view(f"i{root.itemsize}"))] * lanes.width)
        fraction_bits = lanes.integers([int(np.finfo(root.dtype).nmant)] * lanes.width)
        bits = builder.bitcast(arguments[0], lanes.integers)
        exponent = builder.ashr(builder.sub(bits, root_half), fraction_bits)
        mantissa = builder.sub(bits, builder.shl(exponent, fraction_bits))
        parts = builder.bitcast(mantissa, lanes.floats), builder.sitofp(exponent, lanes.floats)
        return context.make_tuple(builder, signature.return_type, parts)

    return common_type([lanes]) and (types.UniTuple(lanes, 2)(lanes), generate)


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


@instruction
def _as_bits(_: Any, singles: Any) -> Any:
    """The whole number that each number's bits spell: nearly a linear function of its log."""

    def build(builder: Any, value: Any) -> Any:
        return builder.sitofp(builder.bitcast(value, _SINGLES.integers), value.type)

    return _SINGLES(_SINGLES), lanewise(_SINGLES, build)


@instruction
def _from_bits(_: Any, singles: Any) -> Any:
    def build(builder: Any, value: Any) -> Any:
        return builder.bitcast(builder.fptosi(value, _SINGLES.integers), value.type)

    return _SINGLES(_SINGLES), lanewise(_SINGLES, build)


@inlined
def exp2(power: Lanes) -> Lanes:
    """Of singles: 2 to a power below 127, within 4 parts in a million, and never below 2⁻³⁰."""
    power = at_least(power, _LEAST_EXPONENT)
    whole = floor(power)
    f = power - whole
    rest = 1.0000026 + f * (0.69300383 + f * (0.24144276 + f * (0.05201146 + f * 0.01353417)))
    return rest * _from_bits(whole * (1 << _SINGLE_FRACTION_BITS) + _SINGLE_ONE_AS_BITS)


@inlined
def cube_root(lanes: Lanes) -> Lanes:
    """Of positive singles: a third of the exponent, then two steps of Newton's method."""
    root = _from_bits(_as_bits(lanes) * (1 / 3) + 0.6665 * _SINGLE_ONE_AS_BITS)
    root = (2 / 3) * root + lanes / (3.0 * root * root)
    return (2 / 3) * root + lanes / (3.0 * root * root)
