"""The histograms that `template` learns from, and the samples that they make."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.errors import InputError
from topstat.events.table import Events
from topstat.histograms.building import Sample
from topstat.histograms.histogram import Histogram
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Simulation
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
            parts: list[tuple[float | None, Events]] = [
                *by_generated_value(part.signal, simulation.parameter).items()
            ]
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


def by_generated_value(signal: Events, parameter: str) -> dict[float, Events]:
    """A signal's events at each value, rising."""
    generated = signal.numbers(parameter)
    return {value: signal.take(generated == value) for value in np.unique(generated).tolist()}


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
