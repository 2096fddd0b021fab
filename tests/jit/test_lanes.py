"""Lanes of both precisions, against numpy."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError

from topstat._jit import lanes
from topstat._jit.lanes import SINGLE_WIDTH, WIDTH, load, store, zeros

WIDTHS = {np.float64: WIDTH, np.float32: SINGLE_WIDTH}


@numba.njit
def everything(numbers, out):
    a, b = load(numbers, 0), load(numbers, (1, 0))
    store(out, 0, (2 * a - b) / (b + 3.5) * a)
    store(out, 1, lanes.where_less(a, b, 1.0, b))
    store(out, 2, lanes.head(a, 3, -1.0))
    store(out, 3, lanes.sqrt(lanes.absolute(a - b)))
    store(out, 4, lanes.floor(7.0 * a))
    store(out, 5, lanes.log(a * 1e-20))
    store(out, 6, lanes.at_most(lanes.at_least(a, 0.8), 1.2))
    store(out, 7, 4)
    lanes.add(out, 7, b)
    lanes.put(out, (8, 2), lanes.number(numbers, (1, 5)))
    return lanes.total(a), lanes.product(b), lanes.any_positive(a), lanes.any_positive(0.0 - a)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_each_function_agrees_with_numpy(dtype):
    width = WIDTHS[dtype]
    numbers = np.random.default_rng(1).uniform(0.5, 1.5, (2, width)).astype(dtype)
    out, (a, b) = zeros(10, width, dtype=dtype), numbers.astype(np.float64)
    total, product, *signs = everything(numbers, out)
    place = np.arange(width)
    expected = [
        (2 * a - b) / (b + 3.5) * a,
        np.where(a < b, 1, b),
        np.where(place < 3, a, -1),
        np.sqrt(np.abs(a - b)),
        np.floor(7 * a),
        np.log(a * 1e-20),
        np.clip(a, 0.8, 1.2),
        4 + b,
        np.where(place == 2, b[5], 0),
        np.zeros(width),
    ]
    rounding = width * float(np.finfo(dtype).eps)
    np.testing.assert_allclose(out, expected, rtol=rounding, atol=rounding)
    assert (total, product) == pytest.approx((a.sum(), b.prod()), rel=rounding)
    assert signs == [True, False]


def test_the_singles_approximations_are_as_close_as_they_say():
    @numba.njit
    def approximate(powers, exponentials, roots):
        for row in range(len(powers)):
            store(exponentials, row, lanes.exp2(load(powers, row)))
            store(roots, row, lanes.cube_root(load(exponentials, row)))

    powers = np.linspace(-40, 120, 100 * SINGLE_WIDTH, dtype=np.float32).reshape(100, -1)
    powers[0, 0] = np.nan
    exponentials, roots = np.empty_like(powers), np.empty_like(powers)
    approximate(powers, exponentials, roots)
    np.testing.assert_allclose(exponentials, np.exp2(np.fmax(powers, -30), dtype=float), rtol=4e-6)
    np.testing.assert_allclose(roots, np.cbrt(exponentials, dtype=float), rtol=4e-6)


def test_singles_can_be_read_as_doubles():
    @numba.njit
    def widen(singles, out):
        store(out, 0, lanes.load_single(singles, 3) + lanes.spread(1e-12))

    singles, out = np.arange(20, dtype=np.float32) / 7, np.zeros(WIDTH)
    widen(singles, out)
    np.testing.assert_array_equal(out, singles[3 : 3 + WIDTH].astype(np.float64) + 1e-12)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda doubles, singles: lanes.total(load(doubles, 0) + load(singles, 0)),
        lambda doubles, singles: store(doubles, 0, load(singles, 0)),
        lambda doubles, singles: store(doubles[::2], 0, 1.0),
        lambda doubles, singles: lanes.total(lanes.load_single(doubles, 0)),
    ],
    ids=["mixed precisions", "too many lanes for the array", "strided", "doubles as singles"],
)
def test_what_would_touch_the_wrong_memory_does_not_compile(misuse):
    with pytest.raises(TypingError):
        numba.njit(misuse)(np.zeros(64), np.zeros(64, dtype=np.float32))


def test_arrays_start_on_a_pair_of_cache_lines():
    assert all(zeros(size, 3).ctypes.data % 128 == 0 for size in range(1, 20))
