"""The state of one thread's fits."""

from typing import NamedTuple, Self

import numpy as np

from topstat.arrays import Bools, Floats
from topstat.compiled import inlined
from topstat.likelihood.base import Likelihood


class Search(NamedTuple):
    """The parameters' default start and bounds, and scratch arrays.

    `free` marks the parameters of the model's current factorisation.
    """

    default: Floats
    lower: Floats
    upper: Floats
    scale: Floats
    fixed: Bools
    free: Bools
    careful: Bools  # one entry: whether this is a second attempt
    singular: Bools  # one entry: whether the data seemed to leave a direction free
    thorough: bool  # whether profile fits also start from `default`
    tolerance: float
    reuses: bool
    gradient: Floats
    old_gradient: Floats
    step: Floats
    trial: Floats
    damping: Floats
    departure: Floats  # where the current descent began
    candidate: Floats  # the fit from one of several starts
    point: Floats  # the profile's current minimum
    rival: Floats  # the lowest of the other minima with the same POI
    valley: Floats

    @classmethod
    def over(cls, model: Likelihood, *, thorough: bool) -> Self:
        """Fresh scratch arrays, for one model."""
        parameters = model.parameters
        size = len(parameters)
        given = (parameters.start, parameters.lower, parameters.upper, parameters.scale)
        default, lower, upper, scale = np.array(given, dtype=np.float64)
        free, careful, singular = (np.zeros(n, dtype=np.bool_) for n in (size, 1, 1))
        flags = parameters.fixed.copy(), free, careful, singular
        options = thorough, model.tolerance, model.costly_hessian
        return cls(default, lower, upper, scale, *flags, *options, *np.zeros((10, size)))


@inlined
def copy_into(target: Floats, source: Floats) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@inlined
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inlined
def add_into(target: Floats, amount: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += amount * source[i]


@inlined
def move(search: Search, origin: Floats, direction: Floats, length: float, out: Floats) -> None:
    """out = origin + length × direction, held within the bounds."""
    for i in range(len(origin)):
        out[i] = min(max(origin[i] + length * direction[i], search.lower[i]), search.upper[i])


@inlined
def points_out(search: Search, x: Floats, i: int, change: float) -> bool:
    """Whether a parameter is on a bound that this change would cross."""
    return ((x[i] <= search.lower[i]) & (change < 0.0)) | (
        (x[i] >= search.upper[i]) & (change > 0.0)
    )
