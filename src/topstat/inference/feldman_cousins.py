"""Feldman-Cousins intervals: the likelihood-ratio test, inverted with toys."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from topstat._support.arrays import Floats
from topstat.ensembles.estimates import ONE_SIGMA, Estimate
from topstat.inference.intervals import Interval, sigmas_of
from topstat.inference.neyman import NeymanTest, check_enough
from topstat.inference.pieces import Pieces, minima_within, piece_around, pieces_of
from topstat.inference.profile import FitError, Profile, among_pois, floating
from topstat.inference.results import Result, check_level, number
from topstat.inference.toys import ToyCount, plan_for
from topstat.model.base import Likelihood
from topstat.plotting.hypotheses import plot_p_values
from topstat.plotting.tables import Table

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_STEPS_A_SIDE = 6
_EXTRA_SIGMAS = 1.0
_MOST_STEPS = 40
_FINE_STEPS = 8
_BISECTIONS = 2


@dataclass(frozen=True, eq=False, repr=False)
class UnifiedInterval(Result, Interval):
    """The result of `feldman_cousins`. It spans every tested value whose p-value exceeds 1 − `cl`.

    As an `Interval`, it has the best-fit `value` and the ends `lower` and `upper`.

    Attributes
    ----------
    lower_error
        The lower end's uncertainty, from the finite number of toys and the spacing of `values`.
    upper_error
        The same for the upper end. Each is NaN at a bound.
    parameter
        The parameter's name.
    cl
        The confidence level.
    toys
        How many toys were `generated` and `failed`, and their `seed`.
    values
        The values that were tested.
    p_values
        The p-value of each.
    p_value_errors
        Their errors from the finite number of toys.
    """

    lower_error: float
    upper_error: float
    parameter: str
    cl: float
    toys: ToyCount
    values: Floats
    p_values: Floats
    p_value_errors: Floats

    def bare_tables(self) -> list[Table]:
        ends = [
            number(self.lower, self.lower_error) + " (bound)" * self.lower_at_bound,
            number(self.upper, self.upper_error) + " (bound)" * self.upper_at_bound,
        ]
        title = f"{100 * self.cl:.4g}% Feldman-Cousins interval"
        rows = [[self.parameter, number(self.value), *ends], *self.other_rows(number)]
        return [Table(title, ["parameter", "value", "from", "to"], rows, str(self.toys))]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """The p-value of each tested value."""
        curve, ends = (self.values, self.p_values, self.p_value_errors), (self.lower, self.upper)
        return plot_p_values(*curve, 1 - self.cl, ends, self.parameter, ax=ax)


def feldman_cousins(
    model: Likelihood,
    data: Any = None,
    parameter: str | None = None,
    *,
    cl: float = ONE_SIGMA,
    toys: int = 2000,
    seed: int = 0,
    workers: int | None = None,
) -> UnifiedInterval:
    """A Feldman-Cousins confidence interval, for few events or a parameter near a physical bound.

    It is Neyman's construction, ordered by the likelihood ratio, and turns by itself from a
    two-sided interval into an upper limit. The parameter's bounds are taken as its physical range.
    Each tested value gets its own toys, with the nuisance parameters at their fit to the data for
    that value. So it is much slower than `interval`. For several parameters, see `intervals`.

    Parameters
    ----------
    model
        The likelihood, such as a `Mixture`, or what `load`, `build_model` or `Workspace.model`
        gives.
    data
        A table of events, or one dataset, such as `model.asimov(values)` gives. By default, the
        observations that a binned model holds.
    parameter
        Its name; by default, the first parameter of interest.
    cl
        The confidence level; by default 68.27%.
    toys
        The number of pseudo-experiments at each tested value: at least 5/(1 − `cl`).
    seed
        The seed of the random numbers. The same seed gives the same result.
    workers
        The number of threads; by default, one for each core. It does not change the result.

    Returns
    -------
    UnifiedInterval
        `lower` and `upper` are its ends, and `lower_error` and `upper_error` their uncertainties
        from the toys. `plot()` draws the p-value of each tested value.

    References
    ----------
    G. Feldman and R. Cousins, "A unified approach to the classical statistical analysis of small
    signals", arXiv:physics/9711021.

    Examples
    --------
    Three events over a known background of three give an upper limit on the signal events:

    >>> import topstat
    >>> def count(n):
    ...     return {"all": topstat.Histogram.fill({"x": [0.5] * n}, {"x": [0, 1]})}
    >>> signal = topstat.Sample(count(1), "events", statistics=False)
    >>> samples = {"signal": signal, "background": topstat.Sample(count(3), statistics=False)}
    >>> model = topstat.build_model(samples, count(3), poi="events")
    >>> found = topstat.feldman_cousins(model, cl=0.9)
    >>> print(f"{found.lower:.0f} to {found.upper:.0f}")
    0 to 4
    """
    check_level(cl)
    name, plan = floating(model, parameter), plan_for(toys, seed, workers)
    check_enough(toys, cl)
    profile = Profile(model, data)
    with profile.exploring():
        found = profile.settled(lambda: Inversion(NeymanTest(profile, [name], plan), cl).interval())
    for end in np.ravel(found.pieces).tolist():
        profile.held({name: end})
    return among_pois(profile.noted(found, name), model, name)


class Inversion:
    """The values of one parameter that a test accepts, even where its p-value is jagged."""

    def __init__(self, test: NeymanTest, cl: float) -> None:
        profile, (name,) = test.profile, test.names
        self._profile, self._name, self._cl, self._test = profile, name, cl, test
        self._best, i = profile.value(name), profile.parameters.index(name)
        self._bounds = float(profile.parameters.lower[i]), float(profile.parameters.upper[i])
        self._limits = list(self._bounds)
        self._p_values = {self._best: Estimate(1.0, 0.0)}
        self._size = 1 - cl

    def pieces(self) -> tuple[Pieces, Pieces]:
        """Their ends, and the errors of those.

        Each piece of a wider profile region that holds an accepted value gives a piece.
        """
        profile, name = self._profile, self._name
        sigmas = sigmas_of(self._cl) + _EXTRA_SIGMAS
        fits = profile.interval(name, sigmas)
        regions = pieces_of(profile, name, fits, sigmas)
        # A zero rate that stops the wider region is a bound too.
        stopped = fits.cut[0] & (len(regions) == 1)
        bounds = self._limits = np.where(stopped, regions[0], self._bounds).tolist()
        found: list[list[tuple[float, float]]] = []
        minima = minima_within(fits, sigmas)
        if len(minima) < 2:
            minima = [self._best]
        minima[int(np.abs(np.subtract(minima, self._best)).argmin())] = self._best
        # A piece ends no further out than halfway to the next minimum.
        borders = [bounds[0], *((a + b) / 2 for a, b in pairwise(minima)), bounds[1]]
        for centre, limits in zip(minima, pairwise(borders), strict=True):
            if self._p(centre) > self._size:
                reaches = np.clip(piece_around(regions, centre), *limits).tolist()
                ends = [self._end(centre, *each) for each in zip(reaches, limits, strict=True)]
                touches = found and found[-1][1][0] == ends[0][0]
                found += [[found.pop()[0], ends[1]] if touches else ends]
        pieces = tuple((low, high) for (low, _), (high, _) in found)
        return pieces, tuple((low, high) for (_, low), (_, high) in found)

    def interval(self) -> UnifiedInterval:
        """The pieces, with every p-value that led to them."""
        pieces, errors = self.pieces()
        lower, upper = piece_around(pieces, self._best)
        lower_error, upper_error = errors[pieces.index((lower, upper))]
        values = sorted(self._p_values)
        return UnifiedInterval(
            value=self._best,
            lower=lower,
            upper=upper,
            lower_at_bound=lower == self._limits[0],
            upper_at_bound=upper == self._limits[1],
            pieces=pieces,
            lower_error=lower_error,
            upper_error=upper_error,
            parameter=self._name,
            cl=self._cl,
            toys=self._test.count,
            values=np.array(values),
            p_values=np.array([self._p_values[value].value for value in values]),
            p_value_errors=np.array([self._p_values[value].error for value in values]),
        )

    def _end(self, centre: float, reach: float, bound: float) -> tuple[float, float]:
        """The outermost accepted value from `centre` towards `bound`, and its error.

        With few events the p-value is a sawtooth, which can pass 1 − cl again after a first
        rejection. So the search walks back in fine steps from where it is well below.
        """
        coarse = self._outwards(centre, reach, bound)
        last = max(k for k, value in enumerate(coarse) if self._p(value) > self._size / 2)
        if self._p(coarse[-1]) > self._size:
            return bound, math.nan
        ends = coarse[: last + 2]
        fine = np.interp(np.arange(0, len(ends) - 0.99, 1 / _FINE_STEPS), range(len(ends)), ends)
        inside, outside = next(
            pair
            for pair in reversed(list(pairwise(fine.tolist())))
            if self._p(pair[0]) > self._size
        )
        for _ in range(_BISECTIONS):
            middle = (inside + outside) / 2
            inside, outside = (
                (middle, outside) if self._p(middle) > self._size else (inside, middle)
            )
        low, high = sorted((centre, coarse[-1]))
        tested = sorted((v for v in self._p_values if low <= v <= high), reverse=reach < centre)
        # Two errors, halved: a tooth of the saw that was only just rejected then counts too.
        end = (inside + outside) / 2
        noise = max(abs(self._crossing(tested, errors) - end) for errors in (-2, 2)) / 2
        return end, math.hypot(noise, (outside - inside) / math.sqrt(12))

    def _outwards(self, centre: float, reach: float, bound: float) -> list[float]:
        """Even steps from a minimum, to the bound or to a clear rejection past `reach`."""
        step, values = (reach - centre) / _STEPS_A_SIDE, [centre]
        while values[-1] != bound and (
            len(values) <= _STEPS_A_SIDE or self._p(values[-1]) > self._size / 2
        ):
            if len(values) > _MOST_STEPS:
                raise FitError(f"the toys exclude no value of {self._name} up to {values[-1]:g}")
            value = centre + len(values) * step
            values.append(bound if (bound - value) / step < 0.01 else value)
        return values

    def _crossing(self, outwards: list[float], errors: int) -> float:
        """Where the p-value, moved by so many errors, last falls through 1 − cl."""
        estimates = [self._p_values[value] for value in outwards]
        excess = np.array([p.value + errors * p.error for p in estimates]) - self._size
        last = int(np.flatnonzero(excess > 0).max(initial=0))
        return float(np.interp(0.0, -excess[last : last + 2], outwards[last : last + 2]))

    def _p(self, value: float) -> float:
        if value not in self._p_values:
            if self._test.rise((value,)) == math.inf:
                return 0.0
            self._p_values[value] = self._test.p_value((value,))
        return self._p_values[value].value
