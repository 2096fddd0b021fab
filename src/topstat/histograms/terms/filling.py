"""Filling a histogram whole, or with a part for each truth bin or hypothesis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError
from topstat.events.expressions import describe, evaluate, passes
from topstat.events.table import Events
from topstat.histograms.histogram import Bins, Histogram, Placement, as_binning
from topstat.histograms.terms.polynomial import Polynomial
from topstat.model.binned.binning import ChannelBinning


@dataclass(frozen=True, eq=False)
class Whole:
    """With no parts. A subclass has numbers for each row of a table of events."""

    def take(self, rows: Ints) -> Self:
        """For a table of these rows."""
        return self

    def weighed(self, events: Events) -> Events:
        """The events with the weights that they have in the whole."""
        return events

    def fill(self, place: Placement, factors: Floats | None = None, *, nominal: bool) -> Histogram:
        """With the weights times `factors`. Only a `nominal` needs to know all of its noise."""
        return place.histogram(factors, with_variances=nominal)


@dataclass(frozen=True, eq=False)
class ByTruthBin(Whole):
    """`places` are the events' bins among so many; or −1, outside the fiducial region."""

    places: Ints
    count: int

    @classmethod
    def of(cls, binning: ChannelBinning, values: Mapping[str, np.ndarray], fiducial: Bools) -> Self:
        """From the truth variables' values."""
        for name, each in values.items():
            if each.ndim != 1:
                raise InputError(f"the truth's {name} is a list for each event; pick one entry")
            if np.isnan(each[fiducial]).any():
                raise InputError(
                    f"the truth's {name} is NaN in some events; cut them with fiducial"
                )
        places = np.full(len(fiducial), -1)
        places[fiducial] = binning.bin_of(Events({n: x[fiducial] for n, x in values.items()}))
        return cls(places, binning.bins)

    def take(self, rows: Ints) -> Self:
        return replace(self, places=self.places[rows])

    def sums(self, weights: Floats) -> Floats:
        """Those of each truth bin's events."""
        return np.bincount(self.places + 1, weights, self.count + 1)[1:].astype(np.float64)

    def fill(self, place: Placement, factors: Floats | None = None, *, nominal: bool) -> Histogram:
        bins = place.binning.bins
        cells = (self.places[place.rows] + 1) * bins + place.cells % bins
        sums = np.bincount(cells, place.weights_with(factors), (self.count + 1) * bins)
        parts = sums.astype(np.float64).reshape(-1, 1, bins)[1:]
        return super().fill(place, factors, nominal=nominal).with_parts(parts)


@dataclass(frozen=True, eq=False)
class ByHypothesis(Whole):
    """Each expression's `weights` is a row. `shares` of them make the reference's."""

    expressions: Sequence[str]
    weights: Floats
    shares: Floats

    @classmethod
    def of(cls, events: Events, expressions: Sequence[str], among: Sequence[Polynomial]) -> Self:
        """For a polynomial that is `among` these."""
        weights = [evaluate(each, events) for each in expressions]
        for expression, each in zip(expressions, weights, strict=True):
            if each.ndim != 1:
                raise InputError(f"{describe(expression)} is a list for each event; pick one entry")
        return cls(expressions, np.array(weights, np.float64), among[-1].at_reference)

    def take(self, rows: Ints) -> Self:
        return replace(self, weights=self.weights[:, rows])

    def weighed(self, events: Events) -> Events:
        return events.with_columns({"weight": events.weights * (self.shares @ self.weights)})

    def fill(self, place: Placement, factors: Floats | None = None, *, nominal: bool) -> Histogram:
        weights = self.weights[:, place.rows]
        for row in np.flatnonzero(~np.isfinite(weights).all(axis=1)).tolist():
            raise InputError(f"{describe(self.expressions[row])} is not finite in selected events")
        base, central = place.weights_with(factors), self.shares @ weights
        changes = base * (weights - central)
        if nominal:
            parts = np.array([place.with_spread(each) for each in changes])
        else:
            bins = place.binning.bins
            parts = np.array([[np.bincount(place.cells % bins, x, bins)] for x in changes], float)
        whole = replace(place, weights=base * central).histogram(with_variances=nominal)
        return whole.with_parts(parts)


def placements(
    events: Events, bins: Mapping[str, Bins], cuts: Mapping[str, str]
) -> dict[str, Placement]:
    """Where the events fall in each channel. Only those that pass its cut need its observables."""
    found, named = {}, events.with_columns({"event_id": events.identifiers})
    for channel, edges in bins.items():
        rows = np.flatnonzero(passes(cuts.get(channel, "true"), events))
        own = Placement.of(named.take(rows), as_binning(edges))
        found[channel] = replace(own, rows=rows[own.rows])
    return found
