"""The histograms that `template` learns from, and the samples that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.histograms.histogram import Histogram
from topstat.histograms.same_events import SameEvents
from topstat.histograms.samples import Sample
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Simulation
from topstat.methods.channels import ChannelMap
from topstat.model.binned.binning import ChannelBinning
from topstat.unbinned.subsample import SIGNAL, Amount

BACKGROUND = "background"
_LARGEST_RELATIVE_ERROR = 20.0

Binnings = Mapping[str, ChannelBinning]
Channels = Mapping[str, Histogram]


@dataclass(frozen=True, eq=False)
class BinnedSimulation:
    """What `template` learns from: the `processes` at the reference, one of which is `signal`.

    `nodes` are the signal's histograms by generated value, which a strength has none of, and
    `points` are the true values to test. Where the analysis file states the expected events,
    `fractions` has each subsample's background, which is then one process. Histograms are by
    channel, and `channels` says which subsample each belongs to.
    """

    parameter: str
    reference: float
    signal: str
    processes: Mapping[str, Sample]
    nodes: Mapping[float, Mapping[str, Histogram]] | None
    points: Sequence[float]
    fractions: Mapping[str, Amount]
    extended: bool
    channels: ChannelMap

    @classmethod
    def of(cls, simulation: Simulation, binnings: Binnings, channels: ChannelMap) -> Self:
        """The histograms of events, each scaled to its expected number."""
        nodes: dict[float, dict[str, Histogram]] = {}
        background: dict[str, Histogram] = {}
        for part in simulation.subsamples:
            fraction = part.background_fraction.value
            parts: list[tuple[float | None, Events]] = [
                *by_generated_value(part.signal, simulation.parameter).items()
            ]
            if part.background and fraction:
                parts.append((None, part.background))
            for (value, events), channel in product(parts, channels.of(part.name)):
                binning = binnings[channel]
                filled = replace(
                    Histogram.fill(events, replace(binning, cut=None)), binning=binning
                )
                expected = part.events * (fraction if value is None else 1 - fraction)
                # The column of generated values may be single precision.
                own = background if value is None else nodes.setdefault(float(f"{value:.7g}"), {})
                own[channel] = filled * (expected / (events.weights.sum() or 1.0))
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
            channels,
        )

    @property
    def backgrounds(self) -> list[Channels]:
        return [_channels(each) for name, each in self.processes.items() if name != self.signal]

    @property
    def central(self) -> Channels:
        """The signal at the reference."""
        return _channels(self.processes[self.signal])

    def rebinned(self, binnings: Binnings) -> Self:
        """With its processes in wider bins."""
        processes = {
            name: replace(
                each, histograms={c: h.rebinned(binnings[c]) for c, h in _channels(each).items()}
            )
            for name, each in self.processes.items()
        }
        return replace(self, processes=processes)

    def samples(self) -> tuple[dict[str, Sample], list[Uncertainty]]:
        """The processes with their free factors, and the constraints on their fractions."""
        return _with_fractions(self) if self.fractions else (dict(self.processes), [])


def same_events_of(
    simulation: Simulation, binnings: Binnings, channels: ChannelMap
) -> list[SameEvents]:
    """The subsamples that have several histograms, as `build_model` takes them."""
    found = []
    for part in (each for each in simulation.subsamples if each.name in channels.shared):
        signal = by_generated_value(part.signal, simulation.parameter)
        events = {SIGNAL: signal[min(signal, key=lambda value: abs(value - simulation.reference))]}
        if part.background and part.background_fraction.value:
            events[BACKGROUND] = part.background
        bins = {c: replace(binnings[c], cut=None) for c in channels.of(part.name)}
        found.append(SameEvents(bins, events))
    return found


def by_generated_value(signal: Events, parameter: str) -> dict[float, Events]:
    """A signal's events at each value, rising."""
    generated = signal.numbers(parameter)
    return {value: signal.take(generated == value) for value in np.unique(generated).tolist()}


def _with_fractions(simulation: BinnedSimulation) -> tuple[dict[str, Sample], list[Uncertainty]]:
    """A free total leaves each shape alone to be fitted, unless the likelihood is extended."""
    given = _channels(simulation.processes.get(BACKGROUND, Sample({})))
    background: dict[str, Histogram] = {}
    on_signal, on_background, constraints = dict[str, list[str]](), dict[str, list[str]](), []
    for name, (fraction, error) in simulation.fractions.items():
        channels = simulation.channels.of(name)
        own = {channel: given[channel] for channel in channels if fraction}
        signal_factors = [f"{name}_{SIGNAL if simulation.extended else 'total'}"]
        factors = [] if simulation.extended else list(signal_factors)
        factors += [f"{name}_{BACKGROUND}"] * (bool(own) and error is None)
        background |= own
        on_signal |= dict.fromkeys(channels, signal_factors)
        on_background |= dict.fromkeys(channels, factors)
        if own and error:
            # Beside a free total, the factor acts on the ratio f/(1 − f).
            relative = error / fraction / (1 if simulation.extended else 1 - fraction)
            if relative > _LARGEST_RELATIVE_ERROR:
                raise InputError(
                    f"the background fraction of {name!r}, {fraction:g} ± {error:g}, is all "
                    'but unconstrained; give its error as "free"'
                )
            factor = math.exp(relative)
            sides = ({BACKGROUND: {c: h * f for c, h in own.items()}} for f in (factor, 1 / factor))
            constraints.append(Uncertainty(f"{name}_{BACKGROUND}", *sides))
    signal = replace(simulation.processes[simulation.signal], normfactors=on_signal)
    return {simulation.signal: signal, BACKGROUND: Sample(background, on_background)}, constraints


def _channels(sample: Sample) -> Channels:
    assert isinstance(sample.histograms, Mapping)
    return sample.histograms
