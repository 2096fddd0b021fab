"""What rests on numba's private interfaces. After an upgrade of numba, look here first."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.errors import NumbaError

from topstat._jit.compiled import inlined_or_plain, kernel, stay_separate
from topstat._jit.dispatch import hook, implements
from topstat._jit.handles import Handle
from topstat._jit.references import reference


class Square(NamedTuple):
    side: float


class Strip(NamedTuple):
    lengths: np.ndarray
    square: Square


@hook
def area(shape, scale):
    return -1.0


@implements(area, Strip)
def _strip_area(strip, scale):
    strip.lengths[0] *= scale
    return (strip.lengths[0] + strip.lengths[1]) * strip.square.side


@numba.njit
def area_of(shape):
    return area(reference(shape), 10.0)


def test_a_hook_runs_what_the_class_registered_or_else_its_default():
    strip = Strip(np.array([1.0, 2.0]), Square(3.0))
    assert (area_of(strip), area_of(Square(3.0))) == (36.0, -1.0)
    assert strip.lengths.tolist() == [10.0, 2.0]


def test_a_handle_keeps_its_content_alive():
    hold = numba.njit(lambda strip: Handle(strip))
    read = numba.njit(lambda handle: handle.content.lengths[-1] * handle.content.square.side)
    handle = hold(Strip(np.arange(1000.0), Square(2.0)))
    np.full((100, 1000), np.nan)
    assert read(handle) == 1998.0


def test_a_kernel_cannot_allocate():
    allocating = kernel(lambda size: np.ones(size).sum())
    with pytest.raises((NumbaError, RuntimeError)):
        numba.njit(lambda size: allocating(size))(3)


def test_a_kernel_keeps_nan_and_infinity_and_can_stay_separate():
    @kernel
    def quotient(a, b):
        stay_separate()
        return a / b

    call = numba.njit(lambda a, b: quotient(a, b))
    np.testing.assert_array_equal([call(1.0, 0.0), call(0.0, 0.0)], [np.inf, np.nan])
    (code,) = call.inspect_llvm().values()
    assert any("call" in line and "quotient" in line for line in code.splitlines())


def test_one_function_serves_arrays_and_kernels():
    square = inlined_or_plain(lambda x: x * x)
    assert square(np.arange(3)).tolist() == [0, 1, 4]
    assert numba.njit(lambda x: square(x) + 1)(3.0) == 10.0
