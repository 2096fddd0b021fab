"""Each single parameter's range and constraint, in its own units."""

import math
from dataclasses import dataclass

from scipy.special import lambertw

from topstat.model.binned.configuration import Configuration
from topstat.model.binned.specification import Specification


@dataclass(frozen=True)
class Scalar:
    """A Gaussian constraint has the widths `below` and `above`, and a Poisson one a `tau`.

    Either is likeliest at `centre`. `soft` marks the bounds that give way.
    """

    start: float
    bounds: tuple[float, float]
    soft: tuple[bool, bool] = (False, False)
    fixed: bool = False
    flat: bool = False
    centre: float = math.nan
    below: float = 0.0
    above: float = 0.0
    tau: float = 0.0

    @property
    def is_constrained(self) -> bool:
        return not math.isnan(self.centre)

    @property
    def is_unit_gaussian(self) -> bool:
        return (self.centre, self.below, self.above) == (0, 1, 1)

    @property
    def one_sigma(self) -> tuple[float, float]:
        """Where the constraint's −2 ln L has risen by 1. A count must be above zero."""
        if not self.tau:
            return self.centre - self.below, self.centre + self.above
        level = -math.exp(-1 - 0.5 / (self.centre * self.tau))
        low, high = (-self.centre * float(lambertw(level, branch).real) for branch in (0, -1))
        return low, high


def scalars_of(source: Specification, setup: Configuration) -> dict[str, Scalar]:
    """By name, with each bin of a per-bin factor apart. A placeholder is no constraint."""
    own, terms, found = setup.parameters, setup.constraints, {}
    constraints = dict[int, dict[str, float]]()
    for term, i in enumerate(terms.parameter.tolist()):
        if setup.placeholders[term]:
            continue
        factor, skew = float(terms.factor[term]), float(terms.skew[term])
        width = float(terms.width[term]) / factor
        sizes = {"below": width * (1 - skew), "above": width * (1 + skew)}
        centre = float(terms.origin[term] + setup.auxiliary[term] / factor)
        constraints[i] = {"centre": centre} | ({"tau": factor} if terms.poisson[term] else sizes)
    gives_way = (own.widened.lower != own.lower), (own.widened.upper != own.upper)
    for i, name in enumerate(own.names):
        found[name] = Scalar(
            float(own.start[i]),
            (float(own.lower[i]), float(own.upper[i])),
            (bool(gives_way[0][i]), bool(gives_way[1][i])),
            bool(own.fixed[i]),
            source.declared(name).flat,
            **constraints.get(i, {}),
        )
    return found


def bin_parameters(
    source: Specification, setup: Configuration, name: str, channel: str
) -> dict[int, str]:
    """The names of a per-bin factor's parameters in one channel, by bin."""
    if own := source.declared(name).bins:
        return dict(own)
    first = setup.places[name].start
    for each in source.ordered:
        if each.name == channel:
            return dict(enumerate(setup.parameters.names[first : first + each.bins]))
        if setup.kinds[name] != "shapefactor" and any(name in t.per_bin for t in each.templates):
            first += each.bins
    raise KeyError(channel)
