"""The method `template`: histograms, morphed in the parameter bin by bin."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
from pydantic import AllowInfNan, Field, PositiveFloat, PositiveInt

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.settings import Settings
from topstat.binning.edges import closed
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.binning import BINS, FEWEST_EVENTS, automatic_binning, fine_edges
from topstat.histograms.building import Sample, build_workspace
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphing import Morph
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Method, Simulation
from topstat.methods.morphing_test import morphing_section
from topstat.methods.training import span_around_points
from topstat.model.base import Likelihood
from topstat.model.binned.binning import CLOSED, ChannelBinning, Ends
from topstat.plotting.sections import Section
from topstat.unbinned.subsample import SIGNAL

BACKGROUND = "background"
_LARGEST_RELATIVE_ERROR = 20.0
_MARGIN = 0.5

Ranges = Mapping[str, tuple[float, float]]
Edge = Annotated[float, AllowInfNan()]


class Bins(Settings):
    """`edges` gives an observable's edges, which may end in ±inf, or its number of equal bins.

    If any observable has none, at most `bins` bins are chosen, each with `fewest_events`
    effective simulated events. Ready-made histograms keep their bins unless one of those is set.
    """

    observables: list[str] | None = None
    edges: dict[str, Annotated[int, Field(ge=1, le=10_000)] | list[Edge]] = {}
    bins: PositiveInt | None = None
    fewest_events: PositiveFloat | None = None


class Template(Method, Bins):
    """`subsamples` changes some binnings. With `rate`, the yield measures the parameter too.

    `folded` is set by the analysis, from its observables' `underflow` and `overflow`.
    """

    subsamples: dict[str, Bins] = {}
    morphing: Literal["linear", "quadratic"] | None = None
    span: tuple[float, float] | None = None
    rate: bool = False
    smooth: bool = False
    folded: dict[str, Ends] = {}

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

    def merged(
        self, subsample: str, signal: Histogram, backgrounds: Sequence[Histogram], *, strength: bool
    ) -> ChannelBinning:
        """The bins that a grid's cells are merged into."""
        own = self._bins_of(subsample)
        return automatic_binning(
            signal,
            backgrounds,
            bins=own.bins or BINS,
            fewest_events=own.fewest_events or FEWEST_EVENTS,
            guard_background=strength,
        )

    def check_names(self, subsamples: Sequence[str], grids: Sequence[ChannelBinning]) -> None:
        """Refuse settings for a subsample or an observable that is not there."""
        for name in self.subsamples.keys() - set(subsamples):
            raise unknown_name("subsample", name, subsamples)
        used = {name for grid in grids for name in grid.edges}
        for name in {n for each in (self, *self.subsamples.values()) for n in each.edges} - used:
            raise unknown_name("fitted observable", name, sorted(used))

    def morph(
        self, parameter: str, reference: float, nodes: Mapping[float, Mapping[str, Histogram]]
    ) -> Morph:
        """The morphing: by default quadratic, if the `span` has values enough."""
        low, high = self.span or (-math.inf, math.inf)
        nodes = {value: each for value, each in nodes.items() if low <= value <= high}
        degree = {"linear": 1, "quadratic": 2, None: 2 if len(nodes) > 2 else 1}[self.morphing]
        return Morph(parameter, reference, nodes, degree=degree, rate=self.rate, smooth=self.smooth)

    def train(self, training: Simulation, *, workers: int | None, label: str) -> HistogramModel:
        if self.rate:
            raise InputError('rate needs yields from the weights: set ensemble.draw = "bins"')
        grids = {p.name: self.grid(p.name, training.ranges, None) for p in training.subsamples}
        self.check_names(list(grids), list(grids.values()))
        binnings = {}
        for part in training.subsamples:
            binning = grids[part.name]
            if self.is_automatic(part.name, binning, ready_made=False):
                alone = replace(training, subsamples=[part])
                nodes, background = _histograms(alone, {part.name: binning})
                central = nodes[min(nodes, key=lambda value: abs(value - training.reference))]
                others = list(background.values())
                binning = self.merged(part.name, central[part.name], others, strength=False)
            binnings[part.name] = replace(binning, cut=part.cut)
        samples, constraints = self._samples(training, binnings)
        return build_workspace(samples, None, constraints).model()

    def sections(self, model: Likelihood, test: Simulation) -> list[Section]:
        assert isinstance(model, HistogramModel)
        assert model.workspace.binning
        samples, _ = self._samples(test, model.workspace.binning.channels)
        return [morphing_section(samples, test.labels)]

    def _bins_of(self, subsample: str) -> Bins:
        changes = self.subsamples.get(subsample, Bins()).model_dump(exclude_unset=True)
        common = self.model_dump(include=set(Bins.model_fields))
        return Bins(**common | changes | {"edges": self.edges | changes.get("edges", {})})

    def _samples(
        self, simulation: Simulation, binnings: Mapping[str, ChannelBinning]
    ) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """A free total leaves each shape alone to be fitted, unless the likelihood is extended."""
        nodes, background = _histograms(simulation, binnings)
        on_signal, on_background, constraints = {}, {}, []
        for part in simulation.subsamples:
            name, (fraction, error) = part.name, part.background_fraction
            on_signal[name] = [f"{name}_{SIGNAL if simulation.extended else 'total'}"]
            on_background[name] = [] if simulation.extended else list(on_signal[name])
            if name in background and error is None:
                on_background[name].append(f"{name}_{BACKGROUND}")
            elif name in background and error:
                # Beside a free total, the factor acts on the ratio f/(1 − f).
                relative = error / fraction / (1 if simulation.extended else 1 - fraction)
                if relative > _LARGEST_RELATIVE_ERROR:
                    raise InputError(
                        f"the background fraction of {name!r}, {fraction:g} ± {error:g}, is all "
                        'but unconstrained; give its error as "free"'
                    )
                factor = math.exp(relative)
                sides = ({BACKGROUND: {name: background[name] * f}} for f in (factor, 1 / factor))
                constraints.append(Uncertainty(f"{name}_{BACKGROUND}", *sides))
        # A quadratic holds only while the peak moves by about its own width.
        span = tuple(map(_rounded, span_around_points(simulation, self.span, _MARGIN)))
        narrowed = self.model_copy(update={"span": self.span or span})
        morph = narrowed.morph(simulation.parameter, simulation.reference, nodes)
        samples = {SIGNAL: Sample(morph, on_signal), BACKGROUND: Sample(background, on_background)}
        return samples, constraints


def _rounded(value: float) -> float:
    """A generated value as it was typed, though its column may be single precision."""
    return float(f"{value:.7g}")


def _histograms(
    simulation: Simulation, binnings: Mapping[str, ChannelBinning]
) -> tuple[dict[float, dict[str, Histogram]], dict[str, Histogram]]:
    """The signal by generated value, and the background, each scaled to its expected events."""
    nodes: dict[float, dict[str, Histogram]] = {}
    background: dict[str, Histogram] = {}
    for part in simulation.subsamples:
        binning, fraction = binnings[part.name], part.background_fraction.value
        generated = part.signal.numbers(simulation.parameter)
        parts = [(v, part.signal.take(generated == v)) for v in np.unique(generated).tolist()]
        if part.background is not None and fraction:
            parts.append((None, part.background))
        for value, events in parts:
            with located(f"subsample {part.name!r}"):
                filled = Histogram.fill(events, replace(binning, cut=None))
            expected = part.events * (fraction if value is None else 1 - fraction)
            factor = expected / (events.weights.sum() or 1.0)
            target = background if value is None else nodes.setdefault(_rounded(value), {})
            target[part.name] = replace(filled, binning=binning) * factor
    return nodes, background
