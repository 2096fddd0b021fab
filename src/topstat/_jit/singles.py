"""32 single-precision numbers that kernels treat as one: a point of the integral in each.

`Singles` supports + − × ÷ with itself and with numbers, which are rounded to single precision.
It fills two of the widest registers, so one half's arithmetic hides the other's latency.
Only kernels can call these functions.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from topstat._jit.compiled import inlined, instruction

WIDTH = 32
Singles: TypeAlias = Any

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(32), WIDTH)
_FRACTION_BITS = 23
_ONE_AS_BITS = 127 << _FRACTION_BITS
# The least power of two: four jets' tails can be multiplied without leaving the normal range.
_LEAST_EXPONENT = -30.0


class _SinglesType(types.Type):
    pass


_singles = _SinglesType("Singles")
register_model(_SinglesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _generator(build: Callable[..., Any]) -> Callable[..., Any]:
    """The code generator that calls `build` with a builder and arguments that are all vectors."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vectors = list(arguments)
        for place, kind in enumerate(signature.args):
            if kind != _singles:
                number = context.cast(builder, vectors[place], kind, types.float32)
                first = builder.insert_element(_FLOATS(None), number, cgutils.int32_t(0))
                vectors[place] = builder.shuffle_vector(first, first, _INTEGERS(None))
        return build(builder, *vectors)

    return generate


def _arithmetic(code: str, *functions: Any) -> None:
    def result(left: Any, right: Any) -> Any:
        others = {left, right} - {_singles}
        mixed = len(others) < len({left, right})
        return _singles if mixed and all(isinstance(o, types.Number) for o in others) else None

    generate = _generator(
        lambda builder, *sides: getattr(builder, code)(*sides, flags=["contract"])
    )
    for function in functions:
        type_callable(function)(lambda _: result)
        lower_builtin(function, _singles, _singles)(generate)
        lower_builtin(function, _singles, types.Number)(generate)
        lower_builtin(function, types.Number, _singles)(generate)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv, operator.itruediv)


def _builtin(name: str) -> Any:
    """One of LLVM's functions of a vector."""

    def build(builder: Any, vector: Any) -> Any:
        kind, full_name = ir.FunctionType(_FLOATS, [_FLOATS]), f"llvm.{name}.v{WIDTH}f32"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, full_name), [vector]
        )

    return instruction(lambda _, vector: (_singles(_singles), _generator(build)))


sqrt, absolute, floor = _builtin("sqrt"), _builtin("fabs"), _builtin("floor")


def _start(context: Any, builder: Any, kind: Any, row: Any) -> Any:
    data = context.make_array(kind)(context, builder, row).data
    return builder.bitcast(data, _FLOATS.as_pointer())


def _is_row(row: Any) -> bool:
    return bool(row.dtype == types.float32 and row.layout == "C")


@instruction
def load(_: Any, row: Any) -> Any:
    """The numbers in a row of 32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_start(context, builder, row, arguments[0]), align=4, typ=_FLOATS)

    return (_singles(row), generate) if _is_row(row) else None


@instruction
def store(_: Any, row: Any, vector: Any) -> Any:
    """Fill a row of 32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[1], _start(context, builder, row, arguments[0]), align=4)
        return context.get_dummy_value()

    return (types.none(row, _singles), generate) if _is_row(row) else None


@instruction
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """`then` where `left` < `right`, and `otherwise` elsewhere, or where either is NaN."""

    def build(builder: Any, small: Any, large: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", small, large), *choices)

    return _singles(left, right, then, otherwise), _generator(build)


@instruction
def any_positive(_: Any, vector: Any) -> Any:
    """Whether any of the numbers is above zero."""

    def build(builder: Any, numbers: Any) -> Any:
        flags = builder.fcmp_ordered(">", numbers, _FLOATS(None))
        return cgutils.is_not_null(builder, builder.bitcast(flags, ir.IntType(WIDTH)))

    return types.boolean(_singles), _generator(build)


@instruction
def _as_bits(_: Any, vector: Any) -> Any:
    """The whole number that each number's bits spell: nearly a linear function of its log."""
    return _singles(_singles), _generator(lambda b, v: b.sitofp(b.bitcast(v, _INTEGERS), _FLOATS))


@instruction
def _from_bits(_: Any, vector: Any) -> Any:
    return _singles(_singles), _generator(lambda b, v: b.bitcast(b.fptosi(v, _INTEGERS), _FLOATS))


@inlined
def at_least(vector: Singles, limit: Any) -> Singles:
    """The larger of the two. NaN becomes the limit."""
    return if_less(limit, vector, vector, limit)


@inlined
def at_most(vector: Singles, limit: Any) -> Singles:
    """The smaller of the two. NaN becomes the limit."""
    return if_less(vector, limit, vector, limit)


@inlined
def exp2(power: Singles) -> Singles:
    """2 to a power below 127, within 4 parts in a million, and never less than 2⁻³⁰."""
    power = at_least(power, _LEAST_EXPONENT)
    whole = floor(power)
    f = power - whole
    rest = 1.0000026 + f * (0.69300383 + f * (0.24144276 + f * (0.05201146 + f * 0.01353417)))
    return rest * _from_bits(whole * (1 << _FRACTION_BITS) + _ONE_AS_BITS)


@inlined
def cube_root(vector: Singles) -> Singles:
    """Of positive numbers: a third of the exponent, then two steps of Newton's method."""
    root = _from_bits(_as_bits(vector) * (1 / 3) + 0.6665 * _ONE_AS_BITS)
    root = (2 / 3) * root + vector / (3.0 * root * root)
    return (2 / 3) * root + vector / (3.0 * root * root)
