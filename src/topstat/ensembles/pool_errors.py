"""How each simulated event moves an ensemble's results: the finite pool's errors.

To first order a toy's fitted POI moves by ψ for each copy of an event in it. With a the
event's expected number of copies, the whole ensemble's centre moves by a(ψ − ψ̄) if the pool
held that event twice. Squaring and summing over events is the infinitesimal jackknife. It
reduces to σ²n/N for one plain pool, and keeps the correlation between ensembles that share
events: mass points with one background, or a variation with its nominal.
"""

from collections.abc import Iterable, Sequence, Sized
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.fitting.batch import fit_batch
from topstat.model.base import Draws, Likelihood
from topstat.model.evaluator import Evaluator
from topstat.model.sandwich import Sandwich

# In units of a parameter's error.
_STEP = 0.02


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


class Responses:
    """How one more copy of each encoded row moves the fit to the dataset `asimov`."""

    def __init__(self, model: Likelihood, encoded: Any, asimov: Sized, truth: Floats) -> None:
        self._model, self._encoded, parameters = model, encoded, model.parameters
        fits = fit_batch(model, asimov, errors="none", start=truth)
        self.best = best = fits.values[0] if fits.valid[0] else truth
        self.free = free = ~parameters.fixed & (best > parameters.lower) & (best < parameters.upper)
        free[parameters.poi_indices] = True
        scales = np.outer(parameters.scale[free], parameters.scale[free])
        hessian = Evaluator(model, asimov).hessian(best)[np.ix_(free, free)] * scales
        if not np.isfinite(hessian).all():
            raise InputError(
                "the toys' source has events where the model expects none, so their likelihood is "
                "zero; merge the empty bins, or narrow the range"
            )
        self._covariance = 2 * np.linalg.pinv(hessian, hermitian=True) * scales
        self._sandwich = Sandwich.of(model, asimov, best) if model.shares_events else None

    @classmethod
    def of_bins(cls, model: Likelihood, asimov: Floats, truth: Floats, bins: int) -> Self:
        """With a row for each bin of a workspace."""
        return cls(model, np.arange(bins)[None], asimov, truth)

    def covariances(self, index: int) -> Floats:
        """A free parameter's row of the covariance."""
        row = np.zeros(len(self.free))
        row[self.free] = self._covariance[np.count_nonzero(self.free[:index])]
        return row

    def of(self, index: int) -> tuple[float, Floats, Floats]:
        """A parameter's error, and each row's move and share of the information, in its units."""
        model, parameters = self._model, self._model.parameters
        direction = self.covariances(index)
        error = np.sqrt(abs(direction[index])) or 1.0
        step = _STEP * direction / error
        centre = np.clip(self.best, parameters.lower + abs(step), parameters.upper - abs(step))
        below, at, above = (model.log_rates(self._encoded, centre + t * step) for t in (-1, 0, 1))
        wider = np.sqrt(self._sandwich.inflation([index])) if self._sandwich else 1.0
        moves = (above - below) / (2 * _STEP * wider)
        return error * wider, moves, (2 * at - above - below) / _STEP**2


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
        return Influence(
            centre=effects(error * moves),
            width=effects(moves**2 / 2 - information),
            error=effects(-information / 2),
            pull_width=effects((moves**2 - information) / 2),
        )

    return replace(Influence.on_each([influence_on(poi) for poi in pois]), nuisances=nuisances)
