"""A workspace in one learned summary, which keeps the total error of a fit to the events.

To first order, that fit's result is the sum of each event's *influence*. A histogram of the
influence holds the same sum, so a fit to it does nearly as well, and answers to systematics alike.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.parallel import map_blocks
from topstat.binning.boxes import merge_cells
from topstat.binning.rules import EnoughEvents, MostInformation
from topstat.ensembles.pool import Pool
from topstat.ensembles.shifts import Systematic
from topstat.ensembles.sources import ToySource
from topstat.events.table import Events
from topstat.formats.pyhf.workspace import Workspace
from topstat.histograms.building import build_model
from topstat.histograms.histogram import Histogram
from topstat.histograms.uncertainty import Uncertainty
from topstat.methods.base import Simulation
from topstat.methods.binned_simulation import BACKGROUND, BinnedSimulation
from topstat.methods.channels import ChannelMap
from topstat.methods.nuisances.sample import components_of
from topstat.methods.template import Template
from topstat.model.binned.binning import ChannelBinning
from topstat.unbinned.mixture import INFLUENCE, Mixture
from topstat.unbinned.subsample import SIGNAL

_CELLS, _BINS, _FEWEST_EVENTS = 200, 12, 50

# By process, then by subsample: events with their influences, weighted to the expected number.
_Summarised = dict[str, dict[str, Events]]


@dataclass(frozen=True, eq=False)
class LearnedBins:
    """The `pools`, at each generated value, must be of events that the model has not learned from.

    `simulation` says what each subsample expects.
    """

    model: Mixture
    simulation: Simulation
    pools: Sequence[Pool]
    workers: int | None

    def workspace(self, systematics: Sequence[Systematic], data: Events | None) -> Workspace:
        """With the model's systematics, whose pools these are."""
        binned = BinnedSimulation.of(self._simulation, self._binnings, ChannelMap())
        method = Template()
        samples, terms = method.learn(binned, method.morph(binned))
        terms += map_blocks(self._uncertainty, systematics, workers=self.workers)
        observed = None if data is None else self._histograms(self._by_subsample(data))
        return build_model(samples, observed, terms).to_workspace()

    @cached_property
    def _signals(self) -> dict[float, dict[str, Events]]:
        def signal(pool: Pool) -> dict[str, Events]:
            own = [part for part in pool.components if not part.process]
            return self._summarised(replace(pool, components=own))[SIGNAL]

        values = [pool.truth[self.simulation.parameter] for pool in self.pools]
        return dict(zip(values, map_blocks(signal, self.pools, workers=self.workers), strict=True))

    @cached_property
    def _central(self) -> _Summarised:
        name, reference = self.simulation.parameter, self.simulation.reference
        return self._summarised(min(self.pools, key=lambda pool: abs(pool.truth[name] - reference)))

    @property
    def _simulation(self) -> Simulation:
        def signal(name: str) -> Events:
            return Events.concatenate(
                [
                    own.with_columns({self.simulation.parameter: np.full(len(own), value)})
                    for value, each in self._signals.items()
                    if (own := each.get(name))
                ]
            )

        parts = [
            replace(
                part, signal=signal(part.name), background=self._central[BACKGROUND].get(part.name)
            )
            for part in self.simulation.subsamples
        ]
        return replace(self.simulation, subsamples=parts)

    @cached_property
    def _binnings(self) -> dict[str, ChannelBinning]:
        found = {}
        for part in self.simulation.subsamples:
            own = [each[part.name] for each in self._central.values() if part.name in each]
            edges = _edges(Events.concatenate(own))
            found[part.name] = ChannelBinning({INFLUENCE: edges}, cut=part.cut)
        return found

    def _uncertainty(self, systematic: Systematic) -> Uncertainty:
        def varied(pool: ToySource | None) -> dict[str, dict[str, Histogram]]:
            own = self._summarised(pool) if isinstance(pool, Pool) else self._central
            found = {process: self._histograms(each) for process, each in own.items()}
            return {p: {n: found[p][n] for n in each} for p, each in self._central.items() if each}

        # A free one gets a prior too: the influence hardly depends on it, so its bins cannot
        # measure it, and need not.
        return Uncertainty(
            systematic.name,
            varied(systematic.up) if systematic.up else None,
            varied(systematic.down) if systematic.down else None,
            members=list(map(varied, systematic.members)),
            combine=systematic.combine,
            reference=varied(systematic.nominal),
            confidence=systematic.confidence,
        )

    def _summarised(self, pool: Pool) -> _Summarised:
        found: dict[str, dict[str, list[Events]]] = {SIGNAL: {}, BACKGROUND: {}}
        for part in components_of(self.model, pool):
            weights = part.events.weights * part.expected / part.events.weights.sum()
            own = part.events.with_columns(
                {"weight": weights, "event_id": part.keys.view(np.int64)}
            )
            for name, events in self._by_subsample(own).items():
                process = found[BACKGROUND if part.process else SIGNAL]
                process.setdefault(name, []).append(events)
        return {p: {n: Events.concatenate(e) for n, e in own.items()} for p, own in found.items()}

    def _by_subsample(self, events: Events) -> dict[str, Events]:
        places, kept = self.model.subsample_of(events), (INFLUENCE, "weight", "event_id")
        events = self.model.with_summaries(events)
        events = events.keep_columns(name for name in kept if name in events)
        names = [part.name for part in self.model.subsamples]
        return {names[i]: events.take(places == i) for i in np.unique(places[places >= 0])}

    def _histograms(self, events: Mapping[str, Events]) -> dict[str, Histogram]:
        nothing = Events({INFLUENCE: np.empty(0)})
        return {
            name: replace(
                Histogram.fill(events.get(name, nothing), replace(binning, cut=None)),
                binning=binning,
            )
            for name, binning in self._binnings.items()
        }


def _edges(events: Events) -> Floats:
    """Those that leave the least variance of the influence inside the bins."""
    values, weights = events.numbers(INFLUENCE), events.weights
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _CELLS + 1)))
    rates, squares, sums = (
        np.histogram(values, edges, weights=each)[0][:, None]
        for each in (weights, weights**2, weights * values)
    )
    rule = MostInformation(rates, sums, EnoughEvents(rates, squares, _FEWEST_EVENTS))
    cuts = np.flatnonzero(np.diff(merge_cells((len(rates),), rule, _BINS))) + 1
    return np.array([-np.inf, *edges[cuts], np.inf])
