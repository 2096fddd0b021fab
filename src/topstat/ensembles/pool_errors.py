"""How each simulated event moves an ensemble's results: the finite pool's errors.

To first order a toy's fitted POI moves by ψ for each copy of an event in it. With a the
event's expected number of copies, the whole ensemble's centre moves by a(ψ − ψ̄) if the pool
held that event twice. Squaring and summing over events is the infinitesimal jackknife. It
reduces to σ²n/N for one plain pool, and keeps the correlation between ensembles that share
events: mass points with one background, or a variation with its nominal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat.fitting.responses import Responses
from topstat.model.base import Draws, Likelihood


@dataclass(frozen=True, eq=False)
class Effects:
    """One quantity's change for each event, by the events' sorted keys."""

    keys: Ints = field(default_factory=lambda: np.empty(0, dtype=np.uint64))
    changes: Floats = field(default_factory=lambda: np.empty(0))

    @classmethod
    def by_event(cls, keys: Ints, changes: Floats) -> Self:
        """Add up the changes of rows that are one event."""
        unique, position = np.unique(keys, return_inverse=True)
        return cls(unique, np.bincount(position, changes).astype(np.float64))

    @classmethod
    def combine(cls, terms: Iterable[tuple[float, "Effects"]]) -> Self:
        """The effects on a weighted sum of quantities."""
        pairs = list(terms)
        keys = np.concatenate([effects.keys for _, effects in pairs])
        return cls.by_event(keys, np.concatenate([w * effects.changes for w, effects in pairs]))

    @property
    def error(self) -> float:
        """The quantity's error from the finite pool."""
        return float(np.sqrt(np.sum(self.changes**2)))

    def covariance(self, other: "Effects") -> float:
        """The covariance with another quantity, from the events that both rest on."""
        _, own, theirs = np.intersect1d(self.keys, other.keys, True, return_indices=True)
        return float(np.sum(self.changes[own] * other.changes[theirs]))


@dataclass(frozen=True, eq=False)
class Influence:
    """Effects on the fitted values' centre, and on the logarithms of the widths and error.

    `nuisances` has the errors of each other parameter's pull mean and relative pull width.
    The effects are on the first parameter of interest, and `others` has those on the rest.
    """

    centre: Effects = field(default_factory=Effects)
    width: Effects = field(default_factory=Effects)
    error: Effects = field(default_factory=Effects)
    pull_width: Effects = field(default_factory=Effects)
    nuisances: dict[str, tuple[float, float]] = field(default_factory=dict)
    others: tuple["Influence", ...] = ()

    @classmethod
    def on_each(cls, influences: Sequence[Self]) -> Self:
        """From the influence on each parameter of interest."""
        return replace(influences[0], others=tuple(influences[1:]))

    def of_poi(self, place: int) -> "Influence":
        """That on the POI with this place among the POIs."""
        if place == 0:
            return self
        return self.others[place - 1] if self.others else Influence()


class PoolRows(NamedTuple):
    """Each row's expected copies in a toy, its urn, its event, and whether it is simulated.

    An urn's size is that of its `counted` rows, and its other rows come in proportion.
    """

    expected: Floats
    urns: Ints
    keys: Ints
    finite: Bools
    counted: Bools


def pool_influence(
    model: Likelihood, encoded: Any, truth: Floats, rows: PoolRows, *, with_nuisances: bool
) -> Influence:
    """The influence of a pool's events, taken at the fit to the whole pool."""
    expected, urns, keys, finite, counted = rows
    parameters, pois = model.parameters, model.parameters.poi_indices
    whole = Draws.whole(len(expected), expected)
    asimov = model.gather(encoded, whole, model.auxiliary(truth, 1, None))
    responses = Responses(model, encoded, asimov, truth)
    unique, event = np.unique(keys, return_inverse=True)
    urn_sizes = np.bincount(urns, expected * counted)

    def effects(per_row: Floats) -> Effects:
        # A toy's expected count from each urn is given, so only departures from its mean matter.
        means = np.bincount(urns, expected * per_row) / urn_sizes
        changes = finite * expected * (per_row - counted * means[urns])
        return Effects(unique, np.bincount(event, changes).astype(np.float64))

    nuisances = {}
    for index in np.flatnonzero(responses.free).tolist() if with_nuisances else ():
        if index not in pois:
            _, moves, information = responses.of(index)
            errors = effects(moves).error, effects((moves**2 - information) / 2).error
            nuisances[parameters.names[index]] = errors

    def influence_on(poi: int) -> Influence:
        error, moves, information = responses.of(poi)
        # Where a parameter acts on a curve, an event seems to change the Hessian as it pulls on the
        # fit. That cancels once the fit has moved.
        pulls = moves - expected @ moves / expected.sum()
        if squares := expected @ pulls**2:
            seeming = expected @ ((information - moves**2) * pulls) / squares
            information = information - seeming * pulls
        return Influence(
            centre=effects(error * moves),
            width=effects(moves**2 / 2 - information),
            error=effects(-information / 2),
            pull_width=effects((moves**2 - information) / 2),
        )

    return replace(Influence.on_each([influence_on(poi) for poi in pois]), nuisances=nuisances)
