"""The method `template`: histograms, morphed in the parameter bin by bin."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AllowInfNan, Field, PositiveFloat, PositiveInt

from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.settings import Settings
from topstat.binning.edges import closed
from topstat.formats.pyhf.workspace import HistogramModel
from topstat.histograms.automatic_bins import BINS, FEWEST_EVENTS, automatic_binning, fine_edges
from topstat.histograms.building import Sample, build_workspace
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphing import Morph
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Method, Simulation
from topstat.methods.training import span_around
from topstat.model.binned.binning import CLOSED, ChannelBinning, Ends
from topstat.unbinned.subsample import SIGNAL, Amount

BACKGROUND = "background"
_LARGEST_RELATIVE_ERROR = 20.0
_MARGIN = 0.5

Ranges = Mapping[str, tuple[float, float]]
Binnings = Mapping[str, ChannelBinning]
Channels = Mapping[str, Histogram]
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


@dataclass(frozen=True, eq=False)
class BinnedSimulation:
    """What `template` learns from: the `processes` at the reference, one of which is `signal`.

    `nodes` are the signal's histograms by generated value, which a strength has none of, and
    `points` are the true values to test. Where the analysis file states the expected events,
    `fractions` has each subsample's background, which is then one process.
    """

    parameter: str
    reference: float
    signal: str
    processes: Mapping[str, Sample]
    nodes: Mapping[float, Mapping[str, Histogram]] | None
    points: Sequence[float]
    fractions: Mapping[str, Amount]
    extended: bool

    @classmethod
    def of(cls, simulation: Simulation, binnings: Binnings) -> Self:
        """The histograms of events, each scaled to its expected number."""
        nodes: dict[float, dict[str, Histogram]] = {}
        background: dict[str, Histogram] = {}
        for part in simulation.subsamples:
            binning, fraction = binnings[part.name], part.background_fraction.value
            generated = part.signal.numbers(simulation.parameter)
            parts = [(v, part.signal.take(generated == v)) for v in np.unique(generated).tolist()]
            if part.background and fraction:
                parts.append((None, part.background))
            for value, events in parts:
                filled = replace(
                    Histogram.fill(events, replace(binning, cut=None)), binning=binning
                )
                expected = part.events * (fraction if value is None else 1 - fraction)
                # The column of generated values may be single precision.
                own = background if value is None else nodes.setdefault(float(f"{value:.7g}"), {})
                own[part.name] = filled * (expected / (events.weights.sum() or 1.0))
        central = nodes[min(nodes, key=lambda value: abs(value - simulation.reference))]
        return cls(
            simulation.parameter,
            simulation.reference,
            SIGNAL,
            {SIGNAL: Sample(central), BACKGROUND: Sample(background)},
            nodes,
            simulation.points,
            {part.name: part.background_fraction for part in simulation.subsamples},
            simulation.extended,
        )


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

    def binnings(
        self,
        subsamples: Sequence[str],
        ranges: Ranges,
        stored: Mapping[str, Histogram],
        fill: Callable[[Binnings], tuple[Channels, Sequence[Channels]]],
        *,
        strength: bool = False,
    ) -> dict[str, ChannelBinning]:
        """Its edges or, where it has none, bins chosen from the signal and backgrounds.

        `fill` gives those at the reference. `stored` has any subsample's ready-made histogram.
        """
        found = {}
        for name in subsamples:
            with located(f"methods.template, in subsample {name!r}"):
                first, names = stored.get(name), self.observables_of(name, ranges)
                if first and len(names) in (0, len(first.axes)):
                    first = first.named(names or list(first.binning.edges))
                found[name] = self.grid(name, ranges, first.binning if first else None)
        with located("methods.template"):
            self.check_names(subsamples, list(found.values()))
        automatic = [n for n, g in found.items() if self.is_automatic(n, g, ready_made=n in stored)]
        if not automatic:
            return found
        signal, backgrounds = fill(dict(found))
        for name in automatic:
            own = self._bins_of(name)
            with located(f"methods.template, in subsample {name!r}"):
                found[name] = automatic_binning(
                    signal[name],
                    [each[name] for each in backgrounds if name in each],
                    bins=own.bins or BINS,
                    fewest_events=own.fewest_events or FEWEST_EVENTS,
                    guard_background=strength,
                )
        return found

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

    def learn(self, simulation: BinnedSimulation) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """The samples of its workspace, and the constraints on their fractions."""
        samples, signal, method = dict(simulation.processes), simulation.signal, self
        constraints: list[Uncertainty] = []
        if simulation.fractions:
            samples, constraints = _with_fractions(simulation)
            # Few events give a wide error, but a quadratic holds over about one width of a peak.
            method = self.model_copy(update={"span": self.span or _around_points(simulation)})
        if simulation.nodes is not None:
            morph = method.morph(simulation.parameter, simulation.reference, simulation.nodes)
            samples[signal] = replace(samples[signal], histograms=morph)
        return samples, constraints

    def train(self, training: Simulation, *, workers: int | None, label: str) -> HistogramModel:
        """`learn`, for a caller that holds events. An analysis fills the histograms itself."""
        if self.rate:
            raise InputError("rate needs yields from the weights, which these events have lost")

        def at_reference(binnings: Binnings) -> tuple[Channels, list[Channels]]:
            given = BinnedSimulation.of(training, binnings).processes
            return _channels(given[SIGNAL]), [_channels(given[BACKGROUND])]

        cuts = {part.name: part.cut for part in training.subsamples}
        found = self.binnings(list(cuts), training.ranges, {}, at_reference)
        binnings = {name: replace(each, cut=cuts[name]) for name, each in found.items()}
        samples, constraints = self.learn(BinnedSimulation.of(training, binnings))
        return build_workspace(samples, None, constraints).model()

    def _bins_of(self, subsample: str) -> Bins:
        changes = self.subsamples.get(subsample, Bins()).model_dump(exclude_unset=True)
        common = self.model_dump(include=set(Bins.model_fields))
        return Bins(**common | changes | {"edges": self.edges | changes.get("edges", {})})


def _with_fractions(simulation: BinnedSimulation) -> tuple[dict[str, Sample], list[Uncertainty]]:
    """A free total leaves each shape alone to be fitted, unless the likelihood is extended."""
    given = _channels(simulation.processes.get(BACKGROUND, Sample({})))
    background = {name: given[name] for name, each in simulation.fractions.items() if each.value}
    on_signal, on_background, constraints = {}, {}, []
    for name, (fraction, error) in simulation.fractions.items():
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
    signal = replace(simulation.processes[simulation.signal], normfactors=on_signal)
    return {simulation.signal: signal, BACKGROUND: Sample(background, on_background)}, constraints


def _channels(sample: Sample) -> Channels:
    assert isinstance(sample.histograms, Mapping)
    return sample.histograms


def _around_points(simulation: BinnedSimulation) -> tuple[float, float]:
    generated = np.array(list(simulation.nodes or ()))
    return span_around(generated, simulation.points, None, _MARGIN)
