"""Dense symmetric matrices, in tiles of eight by eight. Only upper triangles are kept."""

from typing import NamedTuple

import numpy as np

from topstat._jit.compiled import inlined, kernel
from topstat._jit.lanes import (
    WIDTH,
    Lanes,
    add,
    groups,
    head,
    load,
    number,
    spread,
    store,
    total,
    zeros,
)
from topstat._support.arrays import Floats

# This many rows of a product stay in the processor's cache while all its tiles are summed.
_ROWS_AT_ONCE = 64


class Factor(NamedTuple):
    """A matrix that becomes U, where matrix = Uᵀ D U and U's unit diagonal is left out."""

    size: int
    matrix: Floats
    least_pivot: Floats  # by row; infinite for a row that is to be left out
    minus_pivot: Floats
    inverse_pivot: Floats
    minus_ones: Floats


def new_factor(size: int) -> Factor:
    """Room for a matrix with `size` rows."""
    padded = groups(size) * WIDTH
    rows = zeros(padded), zeros(padded), zeros(padded), -np.ones(padded)
    return Factor(size, zeros(padded, padded), *rows)


@inlined
def add_tile(
    out: Floats,
    corner: tuple[int, int],
    left: Floats,
    left_corner: tuple[int, int],
    right: Floats,
    right_row: int,
    weights: Floats,
    rows: int,
) -> None:
    """Add Σ over `rows` rows of weight × left ⊗ right to the tile of `out` at `corner`.

    The rows of `left` and `weights` start at `left_corner`; `right` has the columns of `out`.
    """
    (row, column), (first, i) = corner, left_corner
    a, b, c, d = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
    e, f, g, h = spread(0.0), spread(0.0), spread(0.0), spread(0.0)
    for step in range(rows):
        r = first + step
        lanes = load(right, (right_row + step, column)) * number(weights, r)
        a += lanes * number(left, (r, i))
        b += lanes * number(left, (r, i + 1))
        c += lanes * number(left, (r, i + 2))
        d += lanes * number(left, (r, i + 3))
        e += lanes * number(left, (r, i + 4))
        f += lanes * number(left, (r, i + 5))
        g += lanes * number(left, (r, i + 6))
        h += lanes * number(left, (r, i + 7))
    add(out, (row, column), a)
    add(out, (row + 1, column), b)
    add(out, (row + 2, column), c)
    add(out, (row + 3, column), d)
    add(out, (row + 4, column), e)
    add(out, (row + 5, column), f)
    add(out, (row + 6, column), g)
    add(out, (row + 7, column), h)


@kernel
def add_products(out: Floats, left: Floats, right: Floats, weights: Floats, rows: int) -> None:
    """Add leftᵀ diag(weights) right, over the first `rows` rows, to the upper triangle."""
    for first in range(0, rows, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, rows - first)
        needed = False
        for row in range(first, first + count):
            needed |= number(weights, row) != 0.0
        for i in range(0, len(out) if needed else 0, WIDTH):
            for j in range(i, len(out), WIDTH):
                add_tile(out, (i, j), left, (first, i), right, first, weights, count)


@inlined
def factorise(factor: Factor) -> bool:
    """Turn the matrix into U, and return whether it was positive definite."""
    matrix, size = factor.matrix, factor.size
    for tile in range(0, size, WIDTH):
        for column in range(tile, size if tile else 0, WIDTH):
            add_tile(matrix, (tile, column), matrix, (0, tile), matrix, 0, factor.minus_pivot, tile)
        end = min(tile + WIDTH, size)
        for i in range(tile, end):
            pivot, inverse = 0.0, 0.0
            if factor.least_pivot[i] < np.inf:
                pivot = number(matrix, (i, i))
                if not pivot > factor.least_pivot[i]:
                    return False
                inverse = 1.0 / pivot
            factor.minus_pivot[i], factor.inverse_pivot[i] = -pivot, inverse
            for column in range(size - 1 - (size - 1) % WIDTH, tile - 1, -WIDTH):
                row = load(matrix, (i, column)) * inverse
                for j in range(i + 1, end):
                    add(matrix, (j, column), row * -number(matrix, (i, j)))
                store(matrix, (i, column), head(spread(0.0), i + 1 - column, row))
    return True


@inlined
def solve(factor: Factor, vector: Floats) -> None:
    """Multiply `vector` by the inverse of Uᵀ D U."""
    matrix, size = factor.matrix, factor.size
    for i in range(size):
        entry = -number(vector, i)
        for column in range(i - i % WIDTH, size, WIDTH):
            add(vector, column, load(matrix, (i, column)) * entry)
    for i in range(size - 1, -1, -1):
        beyond = i - i % WIDTH + WIDTH
        far = spread(0.0)
        for column in range(beyond, size, WIDTH):
            far += load(matrix, (i, column)) * load(vector, column)
        entry = number(vector, i) * number(factor.inverse_pivot, i) - total(far)
        for j in range(min(beyond, size) - 1, i, -1):
            entry -= number(matrix, (i, j)) * number(vector, j)
        vector[i] = entry


@inlined
def inverse_forms(factor: Factor, vectors: Floats, first: int) -> Lanes:
    """vᵀ (Uᵀ D U)⁻¹ v for eight vectors, [entry, lane], that are zero before the tile `first`.

    The vectors are overwritten.
    """
    matrix, forms = factor.matrix, spread(0.0)
    for tile in range(first, factor.size, WIDTH):
        if tile > first:
            rows = tile - first
            add_tile(
                vectors, (tile, 0), matrix, (first, tile), vectors, first, factor.minus_ones, rows
            )
        for i in range(tile, min(tile + WIDTH, factor.size)):
            entry = load(vectors, i)
            for j in range(tile, i):
                entry -= load(vectors, j) * number(matrix, (j, i))
            store(vectors, i, entry)
            forms += entry * entry * number(factor.inverse_pivot, i)
    return forms
