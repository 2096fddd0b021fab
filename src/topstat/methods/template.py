"""The method `template`: histograms, morphed in the parameter."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AllowInfNan, Field, PositiveFloat, PositiveInt, model_validator

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.settings import Settings
from topstat.binning.edges import closed
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.automatic_bins import BINS, FEWEST_EVENTS, automatic_binning, fine_edges
from topstat.histograms.building import build_model
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.bins import bins_within
from topstat.histograms.morphs.cells import narrow_cells, stored_cells
from topstat.histograms.morphs.morph import Morph
from topstat.histograms.samples import Sample
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Method, Simulation
from topstat.methods.binned_simulation import (
    BinnedSimulation,
    Binnings,
    by_generated_value,
    same_events_of,
)
from topstat.methods.channels import ChannelMap
from topstat.methods.training import span_around
from topstat.model.binned.binning import CLOSED, ChannelBinning, Ends
from topstat.unbinned.subsample import SIGNAL

_MARGIN = 0.5
_DEGREES = {"horizontal": None, "linear": 1, "quadratic": 2}

Ranges = Mapping[str, tuple[float, float]]
Edge = Annotated[float, AllowInfNan()]


class Bins(Settings):
    """`edges` gives an observable's edges, which may end in ±inf, or its number of equal bins.

    If any observable has none, at most `bins` bins are chosen, each with `fewest_events`
    effective simulated events. Ready-made histograms keep their bins unless one of those is set.
    `observables` are the axes of one histogram. `histograms` are several of the same events.
    """

    observables: list[str] | None = None
    histograms: list[str | list[str]] | None = None
    edges: dict[str, Annotated[int, Field(ge=1, le=10_000)] | list[Edge]] = {}
    bins: PositiveInt | None = None
    fewest_events: PositiveFloat | None = None

    @model_validator(mode="after")
    def _distinct_histograms(self) -> Self:
        if self.histograms is None:
            return self
        if self.observables is not None:
            raise InputError(
                "give observables, for one histogram of them all, or histograms, for several; "
                "not both"
            )
        if not (self.axes and all(self.axes)):
            raise InputError('histograms: name an observable for each, as in ["x", ["y", "z"]]')
        for names in (each for each in self.axes if len(set(each)) < len(each)):
            raise InputError(f"histograms: {names} has an observable twice")
        for alike, count in Counter(map(frozenset, self.axes)).items():
            if count > 1:
                raise InputError(
                    f"histograms: that of {' and '.join(sorted(alike))} is there twice"
                )
        return self

    @property
    def axes(self) -> list[list[str]]:
        """The observables of each of `histograms`."""
        return [[each] if isinstance(each, str) else each for each in self.histograms or ()]

    @property
    def named(self) -> list[str]:
        """The observables that it names, under either key."""
        return self.observables or [name for names in self.axes for name in names]


class Template(Method, Bins):
    """`subsamples` changes some binnings. With `rate`, the yield measures the parameter too.

    `folded` is set by the analysis, from its observables' `underflow` and `overflow`.
    Bins are found by channel, so begin with `by_channel`.
    """

    subsamples: dict[str, Bins] = {}
    morphing: Literal["horizontal", "linear", "quadratic"] = "horizontal"
    span: tuple[float, float] | None = None
    rate: bool = False
    smooth: bool = False
    folded: dict[str, Ends] = {}

    def by_channel(self, subsamples: Sequence[str]) -> tuple[Self, ChannelMap]:
        """With each of `histograms` binned as a subsample is, under its channel's name."""
        histograms: dict[str, list[str]] = {}
        settings = dict(self.subsamples)
        for subsample in subsamples:
            own = self._bins_of(subsample)
            for names in own.axes:
                channel = "_".join([subsample, *names])
                if channel in subsamples or channel in ChannelMap(histograms).of(*histograms):
                    raise InputError(
                        f"histograms: that of {' and '.join(names)} in {subsample!r} would be "
                        f"named {channel!r}, as another channel or subsample is; rename one"
                    )
                histograms.setdefault(subsample, []).append(channel)
                settings.pop(subsample, None)
                settings[channel] = own.model_copy(
                    update={"observables": names, "histograms": None}
                )
        for name in self.subsamples.keys() - set(subsamples):
            raise unknown_name("subsample", name, subsamples)
        return self.model_copy(update={"subsamples": settings}), ChannelMap(histograms)

    def observables_of(self, subsample: str, ranges: Ranges) -> list[str]:
        """Those in which a subsample is binned. With none, its ready-made histogram's axes are."""
        return self._bins_of(subsample).observables or list(ranges)

    def infinite_ends(self, observable: str) -> Ends:
        """Whether any subsample's edges start at -inf, and whether any end at inf."""
        given = (each.edges.get(observable) for each in (self, *self.subsamples.values()))
        edges = [edge for each in given if isinstance(each, list) for edge in each]
        return -math.inf in edges, math.inf in edges

    def grid(self, subsample: str, ranges: Ranges, stored: ChannelBinning | None) -> ChannelBinning:
        """The cells of which a subsample's bins are made. `stored` are a ready-made histogram's."""
        own = self._bins_of(subsample)
        names = self.observables_of(subsample, ranges) or list(stored.edges if stored else ())
        if stored and len(names) != len(stored.edges):
            raise InputError(
                f"its histogram has {len(stored.edges)} axes, so name that many observables"
            )
        edges, ends = {}, {}
        for axis, name in enumerate(names):
            given, present = (
                own.edges.get(name),
                list(stored.edges.values())[axis] if stored else None,
            )
            if name not in ranges and (ranges or present is None):
                raise unknown_name("observable", name, ranges)
            low, high = ranges.get(name) or np.asarray(present)[[0, -1]]
            ends[name] = self.folded.get(name, CLOSED)
            if stored and not isinstance(given, list):
                # A stored bin that reaches infinity stays so, unless a range ends before it.
                outer = np.asarray(present)[[0, -1]]
                infinite = np.isinf(stored.limits(list(stored.edges)[axis])[[0, -1]])
                low, high = np.where(np.isinf([low, high]), outer, [low, high])
                kept = infinite & (name not in ranges) | ends[name]
                ends[name] = bool(kept[0]), bool(kept[1])
            if not (isinstance(given, list) or np.isfinite([low, high]).all()):
                raise InputError(
                    f"the range of {name} is infinite, so give its edges; or end the range, and "
                    "set overflow = true or underflow = true beside it"
                )
            if isinstance(given, list):
                edges[name] = np.array(given)
            elif given:
                edges[name] = np.linspace(low, high, given + 1)
            elif present is None:
                edges[name] = fine_edges((low, high), len(names))
            else:
                margin = np.diff(present).min() / 100
                inner = present[(present > low + margin) & (present < high - margin)]
                edges[name] = np.array([low, *inner, high])
        grid = ChannelBinning(edges, open_ends=ends)
        return (
            grid if stored else replace(grid, edges={n: closed(e) for n, e in grid.edges.items()})
        )

    def is_automatic(self, subsample: str, grid: ChannelBinning, *, ready_made: bool) -> bool:
        """Whether the grid's cells are to be merged."""
        own = self._bins_of(subsample)
        asked = bool(own.bins or own.fewest_events)
        return asked if ready_made else not own.edges.keys() >= grid.edges.keys()

    def grids(
        self, subsamples: Sequence[str], ranges: Ranges, stored: Mapping[str, Histogram]
    ) -> dict[str, ChannelBinning]:
        """Each subsample's `grid`. `stored` has any subsample's ready-made histogram."""
        found = {}
        for name in subsamples:
            with located(f"methods.template, in subsample {name!r}"):
                found[name] = self.grid(name, ranges, self._stored_bins(name, ranges, stored))
        with located("methods.template"):
            self.check_edges(list(found.values()))
        return found

    def automatic(self, grids: Binnings, ready_made: Collection[str]) -> list[str]:
        """The subsamples whose bins are to be chosen."""
        return [n for n, g in grids.items() if self.is_automatic(n, g, ready_made=n in ready_made)]

    def cells(
        self,
        grids: Binnings,
        ranges: Ranges,
        stored: Mapping[str, Histogram],
        some_events: Callable[[str], Sequence[Events]],
    ) -> dict[str, ChannelBinning]:
        """The narrow cells in which the signal is morphed.

        `some_events` gives a part of a subsample's signal at a few generated values, rising.
        """
        found = dict(grids)
        for name, grid in grids.items():
            free = grid.edges.keys() - self._bins_of(name).edges.keys()
            if self.morphing != "horizontal" and (name in stored or not free):
                continue
            if present := self._stored_bins(name, ranges, stored):
                automatic = self.is_automatic(name, grid, ready_made=True)
                found[name] = grid if automatic else stored_cells(grid, present)
            else:
                found[name] = narrow_cells(grid, free, some_events(name))
        return found

    def chosen_bins(
        self,
        subsamples: Sequence[str],
        simulation: BinnedSimulation,
        morph: Morph | None,
        alone: bool,
    ) -> dict[str, ChannelBinning]:
        """These subsamples' automatic bins, from histograms in narrow cells. See `bins_within`."""
        limits = {n: self._bins_of(n) for n in subsamples}
        with located("methods.template"):
            if morph:
                given = {
                    n: (own.bins, own.fewest_events or FEWEST_EVENTS) for n, own in limits.items()
                }
                return bins_within(morph, simulation.backgrounds, given, alone=alone)
            return {
                name: automatic_binning(
                    simulation.central[name],
                    [each[name] for each in simulation.backgrounds if name in each],
                    bins=own.bins or BINS,
                    fewest_events=own.fewest_events or FEWEST_EVENTS,
                )
                for name, own in limits.items()
            }

    def check_edges(self, grids: Sequence[ChannelBinning]) -> None:
        """Refuse edges for an observable that is not fitted."""
        used = {name for grid in grids for name in grid.edges}
        for name in {n for each in (self, *self.subsamples.values()) for n in each.edges} - used:
            raise unknown_name("fitted observable", name, sorted(used))

    def morph(self, simulation: BinnedSimulation) -> Morph:
        """The signal's, over the `span`."""
        nodes, degree, span = simulation.nodes or {}, _DEGREES[self.morphing], self.span
        if degree and simulation.fractions and not span:
            # Few events give a wide error, but a quadratic holds over about one width of a peak.
            span = span_around(np.array(list(nodes)), simulation.points, None, _MARGIN)
        low, high = span or (-math.inf, math.inf)
        nodes = {value: each for value, each in nodes.items() if low <= value <= high}
        options: dict[str, Any] = {"degree": degree, "rate": self.rate, "smooth": self.smooth}
        return Morph(simulation.parameter, simulation.reference, nodes, **options)

    def learn(
        self, simulation: BinnedSimulation, morph: Morph | None
    ) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """The samples of its model, in the simulation's bins, and the constraints on fractions."""
        (samples, constraints), signal = simulation.samples(), simulation.signal
        if morph:
            bins = {name: each.binning for name, each in simulation.central.items()}
            samples[signal] = replace(samples[signal], histograms=morph.rebinned(bins))
        return samples, constraints

    def train(self, training: Simulation, *, workers: int | None, label: str) -> HistogramModel:
        """`learn`, for a caller that holds events. An analysis fills the histograms itself."""
        samples, constraints = self.samples_of(training)
        morph = samples[SIGNAL].histograms
        assert isinstance(morph, Morph)
        binnings = {channel: each.binning for channel, each in morph.nominal.items()}
        _, channels = self.by_channel([part.name for part in training.subsamples])
        same_events = same_events_of(training, binnings, channels)
        return build_model(samples, None, constraints, same_events=same_events)

    def samples_of(self, training: Simulation) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """Every step from events to the samples of its model."""
        if self.rate:
            raise InputError("rate needs yields from the weights, which these events have lost")
        method, channels = self.by_channel([part.name for part in training.subsamples])
        parts = {c: part for part in training.subsamples for c in channels.of(part.name)}
        grids = method.grids(list(parts), training.ranges, {})
        grids = {name: replace(each, cut=parts[name].cut) for name, each in grids.items()}

        def some_events(name: str) -> list[Events]:
            return list(by_generated_value(parts[name].signal, training.parameter).values())

        cells = method.cells(grids, training.ranges, {}, some_events)
        narrow = BinnedSimulation.of(training, cells, channels)
        morph = self.morph(narrow)
        automatic = method.automatic(grids, ())
        binnings = grids | method.chosen_bins(automatic, narrow, morph, not training.further)
        return self.learn(narrow.rebinned(binnings), morph)

    def _stored_bins(
        self, subsample: str, ranges: Ranges, stored: Mapping[str, Histogram]
    ) -> ChannelBinning | None:
        first, names = stored.get(subsample), self.observables_of(subsample, ranges)
        if first and len(names) in (0, len(first.axes)):
            first = first.named(names or list(first.binning.edges))
        return first.binning if first else None

    def _bins_of(self, subsample: str) -> Bins:
        changes = self.subsamples.get(subsample, Bins()).model_dump(exclude_unset=True)
        common = self.model_dump(include=set(Bins.model_fields))
        if changes.get("observables") is not None or changes.get("histograms"):
            common |= {"observables": None, "histograms": None}
        return Bins(**common | changes | {"edges": self.edges | changes.get("edges", {})})
