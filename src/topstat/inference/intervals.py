"""Profile-likelihood intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from topstat.ensembles.estimates import ONE_SIGMA
from topstat.inference.profile import Profile, floating
from topstat.inference.results import Result, check_level
from topstat.likelihood.base import Likelihood
from topstat.plotting.parameters import plot_intervals
from topstat.plotting.tables import Table, decimals, with_interval

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Interval:
    """A best fit and its interval. An end that is `at_bound` stopped at the parameter's bound."""

    value: float
    lower: float
    upper: float
    lower_at_bound: bool
    upper_at_bound: bool


@dataclass(frozen=True, repr=False)
class Intervals(Result):
    """Each parameter's interval at the confidence level `cl`."""

    cl: float
    parameters: dict[str, Interval]

    def __getitem__(self, name: str) -> Interval:
        return self.parameters[name]

    def tables(self) -> list[Table]:
        rows = []
        for name, each in self.parameters.items():
            places = decimals((each.upper - each.lower) / 2)
            ends = (each.lower, each.lower_at_bound), (each.upper, each.upper_at_bound)
            cells = [f"{end:z.{places}f}{' (bound)' * cut}" for end, cut in ends]
            rows.append([name, with_interval(each.value, each.lower, each.upper), *cells])
        title = f"{100 * self.cl:.4g}% profile-likelihood intervals"
        return [Table(title, ["parameter", "value", "from", "to"], rows)]

    def plot(self, *, ax: "Axes | None" = None) -> list["Artist"]:
        """A bar for each parameter."""
        ends = np.array([[i.value, i.lower, i.upper] for i in self.parameters.values()])
        label = f"value and {100 * self.cl:.4g}% interval"
        return plot_intervals(list(self.parameters), *ends.T, label=label, ax=ax)


def interval(
    model: Likelihood,
    data: Any = None,
    parameters: str | Iterable[str] = (),
    *,
    cl: float = ONE_SIGMA,
) -> Intervals:
    """Where each parameter's profile crosses the χ² quantile, as in MINOS; by default the POI's."""
    check_level(cl)
    given = [parameters] if isinstance(parameters, str) else list(parameters)
    names = [floating(model, name) for name in given] or [floating(model)]
    profile = Profile(model, data)

    def one(name: str) -> Interval:
        lower, upper = profile.span(name, sigmas_of(cl))
        cut = model.parameters.cut(name, lower, upper)
        return Interval(profile.value(name), lower, upper, *cut)

    return Intervals(cl, profile.settled(lambda: {name: one(name) for name in names}))


def sigmas_of(cl: float) -> float:
    """The half-width of a unit Gaussian's central interval."""
    return math.fabs(ndtri((1 - cl) / 2))
