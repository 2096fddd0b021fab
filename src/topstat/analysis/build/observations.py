"""The data's histograms, for `template`: of events, ready-made, or a pseudo-dataset."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError
from topstat.analysis.config.tables import Input
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Channels
from topstat.analysis.samples.ready_made import read_binned
from topstat.events.table import Events
from topstat.histograms.histogram import Histogram
from topstat.histograms.morphs.morph import Morph
from topstat.model.binned.datasets import is_unweighted
from topstat.model.binned.model import BinnedModel
from topstat.model.binned.overlap import Overlap


class Observed(NamedTuple):
    """Histograms by channel, and the events of each subsample that are in any of its bins."""

    histograms: Channels
    totals: dict[str, float]

    @classmethod
    def of_events(cls, filler: Filler, events: Events) -> Self:
        """Of selected events."""
        places = filler.place(events)
        histograms = {name: place.histogram(with_variances=True) for name, place in places.items()}
        joint = filler.joint_sums(events, places)
        for name, sums in joint.items():
            if not is_unweighted(sums.weights, sums.squares):
                raise InputError(
                    "they have weights, so the simulation cannot tell how the histograms of "
                    f"{name!r} are correlated; fit unweighted data, or only one of the histograms"
                )
        return cls._of(filler, histograms, {name: each.total for name, each in joint.items()})

    @classmethod
    def ready_made(cls, filler: Filler, files: Input) -> Self:
        """The sum of these files' histograms."""
        total: Channels = {}
        for source in filler.preparer.sources(files):
            found = read_binned(filler.preparer, source, files, "data", None, filler.binnings)
            total = {c: total[c] + each if total else each for c, each in found.items()}
        return cls._of(filler, total, {})

    @classmethod
    def drawn(
        cls,
        filler: Filler,
        model: BinnedModel,
        truth: Mapping[str, float],
        signal: str,
        morph: Morph | None,
    ) -> Self:
        """Poisson counts around a model's. The `signal`'s morph gives way to its own sample."""
        if morph and (value := truth[morph.parameter]) not in morph.nodes:
            listed = ", ".join(f"{each:g}" for each in morph.values)
            raise InputError(f"no sample has {value:g}; the choices are {listed}")
        yields = model.process_yields(model.parameters.widened.values(truth))
        if morph:
            plain = model.process_yields({morph.parameter: value})
            for channel, node in morph.nodes[value].items():
                own, base = yields[channel][signal], plain[channel][signal]
                ratio = np.divide(own, base, out=np.ones(len(own)), where=base != 0)
                yields[channel][signal] = node.values * ratio
        rng = np.random.default_rng(filler.preparer.analysis.ensemble.seed)
        means = {c: np.maximum(np.sum([*own.values()], axis=0), 0) for c, own in yields.items()}
        counts, totals = dict[str, Floats](), {}
        if not filler.channels.shared:
            counts = {c: rng.poisson(means[c]).astype(np.float64) for c in filler.binnings}
        else:
            overlap, slices = Overlap.of(model.specification), model.channels
            cells = rng.poisson(overlap.means(yields, np.hstack([means[c] for c in slices])))
            in_bins = overlap.in_bins(cells)
            counts = {c: in_bins[bins] for c, bins in slices.items()}
            totals = {n: overlap.events_in(own, cells) for n, own in filler.channels.shared.items()}
        histograms = {c: Histogram(binning, counts[c]) for c, binning in filler.binnings.items()}
        return cls._of(filler, histograms, totals)

    @classmethod
    def _of(cls, filler: Filler, histograms: Channels, shared: Mapping[str, float]) -> Self:
        totals = {filler.channels.subsample(c): each.total for c, each in histograms.items()}
        return cls(histograms, {**totals, **shared})
