"""Cholesky factorisation of a small dense Hessian over its free parameters."""

import math

from topstat._jit.compiled import inlined
from topstat._support.arrays import Bools, Floats

# A pivot that has lost this much of its diagonal entry is rounding noise.
_SMALLEST_PIVOT = 1e-12


@inlined
def factorise_dense(matrix: Floats, free: Bools, damping: Floats, factor: Floats) -> bool:
    """Write L, where L Lᵀ = matrix + diag(damping), with its diagonal inverted.

    Only the lower triangle is read. Parameters that are not free get zero rows and columns.
    """
    for i in range(len(free)):
        for j in range(i + 1):
            entry = 0.0
            if free[i] and free[j]:
                entry = matrix[i, j]
                for k in range(j):
                    entry -= factor[i, k] * factor[j, k]
                if j < i:
                    entry *= factor[j, j]
                else:
                    entry += damping[i]
                    if not entry > _SMALLEST_PIVOT * abs(matrix[i, i]):
                        return False
                    entry = 1.0 / math.sqrt(entry)
            factor[i, j] = entry
    return True


@inlined
def solve_dense(factor: Floats, vector: Floats) -> None:
    """Multiply `vector` by (L Lᵀ)⁻¹ in place."""
    size = len(vector)
    for i in range(size):
        entry = vector[i]
        for k in range(i):
            entry -= factor[i, k] * vector[k]
        vector[i] = entry * factor[i, i]
    for i in range(size - 1, -1, -1):
        vector[i] *= factor[i, i]
        for k in range(i):
            vector[k] -= factor[i, k] * vector[i]


@inlined
def inverse_diagonal(factor: Floats, out: Floats) -> None:
    """Write the diagonal of (L Lᵀ)⁻¹: the squared lengths of the columns of L⁻¹."""
    for column in range(len(out)):
        length = 0.0
        for i in range(column, len(out)):
            entry = 1.0 if i == column else 0.0
            for k in range(column, i):
                entry -= factor[i, k] * out[k]
            out[i] = entry * factor[i, i]
            length += out[i] ** 2
        out[column] = length
