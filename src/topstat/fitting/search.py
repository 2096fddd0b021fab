"""The state of one thread's fits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from topstat._jit.compiled import inlined
from topstat._support.arrays import Bools, Floats, Ints
from topstat.model.base import Likelihood

MOST_MINIMA = 8
_STARTS_PER_PARAMETER, _MOST_STARTS = 16, 128


class Search(NamedTuple):
    """The parameters' default start and bounds, and scratch arrays.

    `free` marks the parameters of the model's current factorisation. The `searched` parameters
    are tried over their whole range. For a bound that gives way that ends at its usual value,
    unless the parameter is `open_ended`.
    """

    default: Floats
    lower: Floats
    upper: Floats
    usual_lower: Floats
    usual_upper: Floats
    scale: Floats
    flat_curvature: Floats  # that of a Gaussian as wide as a flat prior, or zero
    fixed: Bools
    derived: Bools
    free: Bools
    careful: Bools  # one entry: whether this is a second attempt
    singular: Bools  # one entry: whether the data seemed to leave a direction free
    ambiguous: Bools  # one entry: whether the free fit had to choose between starts
    wandered: Bools  # one entry: whether a profile has left the model factorised elsewhere
    stale: Bools  # one entry: whether the last factorisation would mislead the next fit
    pois: Ints  # the positions of those that get intervals, or −1 for one that is fixed
    poi_errors: Floats  # the first guess at each one's interval
    focus: Ints  # one entry: which of the `pois` is being worked on, and has the `valley`
    searched: Ints
    ceiling: Floats  # by parameter: the rise of −2 ln L at which its search turns back
    open_ended: Bools
    scattered: Floats  # [start, parameter]: shares of the open-ended parameters' ranges
    probed: Ints  # factors that are also tried at a much larger value
    sides: Floats  # [start, parameter]: see `Likelihood.sides`
    minima: Floats  # [POI, minimum, its value or −2 ln L]: the lowest that the free fit has met
    valleys: Floats  # [POI, parameter]
    thorough: bool  # whether profile fits also start from `default`
    tolerance: float
    reuses: bool
    gradient: Floats
    old_gradient: Floats
    step: Floats
    trial: Floats
    damping: Floats
    least_damping: Floats
    departure: Floats  # where the current descent began
    candidate: Floats  # the fit from one of several starts
    point: Floats  # the profile's current minimum
    other_minimum: Floats  # the lowest of the other minima with the same POI
    valley: Floats
    origin: Floats  # where a walk through a parameter's range began
    behind: Floats  # its last point
    ahead: Floats  # its next one
    dip: Floats  # a minimum that it passed
    held_start: Floats

    @classmethod
    def over(
        cls, model: Likelihood, pois: Sequence[int], ceiling: Floats, *, thorough: bool
    ) -> Self:
        """Fresh scratch arrays, for one model."""
        parameters = model.parameters
        size, bounds = len(parameters), (parameters.lower, parameters.upper)
        flat = np.nan_to_num(2 / model.prior_moments()[1] ** 2) if parameters.uniform else 0.0
        own = parameters.scale, flat * parameters.flat
        given = np.array([parameters.start, *bounds, *parameters.usual, *own], float)
        flags = [np.zeros(n, dtype=np.bool_) for n in (size, 1, 1, 1, 1, 1)]
        of_pois = np.array(pois, np.intp), np.zeros(len(pois)), np.zeros(1, np.intp)
        inputs, elusive = model.formula_inputs(), np.flatnonzero(model.elusive_factors())
        ranges = np.flatnonzero(ceiling), ceiling, inputs, _scattered(inputs), elusive
        options = thorough, model.tolerance, model.costly_hessian
        entries = [*given, parameters.fixed.copy(), parameters.derived, *flags, *of_pois, *ranges]
        entries += [model.sides(), np.empty((len(pois), MOST_MINIMA, 2))]
        entries += [np.empty((len(pois), size)), *options]
        return cls._make([*entries, *np.zeros((len(cls._fields) - len(entries), size))])


def _scattered(inputs: Bools) -> Floats:
    """A Latin hypercube. One parameter needs none, since the walk along it passes every minimum."""
    size = int(inputs.sum())
    if size < 2:
        return np.zeros((0, len(inputs)))
    count = min(_STARTS_PER_PARAMETER * (size - 1), _MOST_STARTS)
    shares, levels = np.zeros((count, len(inputs))), (np.arange(count) + 0.5) / count
    shares[:, inputs] = np.random.default_rng(0).permuted(np.tile(levels, (size, 1)), axis=1).T
    return shares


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
def on_bound(search: Search, x: Floats, i: int) -> bool:
    """Whether a floating parameter is on one of its bounds."""
    return ((x[i] <= search.lower[i]) | (x[i] >= search.upper[i])) & (not search.fixed[i])


@inlined
def points_out(search: Search, x: Floats, i: int, change: float) -> bool:
    """Whether a parameter is on a bound that this change would cross."""
    return ((x[i] <= search.lower[i]) & (change < 0.0)) | (
        (x[i] >= search.upper[i]) & (change > 0.0)
    )
