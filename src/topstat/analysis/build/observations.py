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
from topstat.histograms.changes import Nominal, expected_by_channel
from topstat.histograms.histogram import Histogram
from topstat.model.binned.datasets import is_unweighted
from topstat.model.binned.overlap import Overlap
from topstat.model.binned.specification import Specification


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
    def drawn(cls, filler: Filler, expected: Nominal, model: Specification | None) -> Self:
        """Poisson counts around the samples' sum. `model` says which events channels share."""
        rng = np.random.default_rng(filler.preparer.analysis.ensemble.seed)
        means = {c: np.maximum(each, 0) for c, each in expected_by_channel(expected).items()}
        counts, totals = dict[str, Floats](), {}
        if model is None:
            counts = {c: rng.poisson(means[c]).astype(np.float64) for c in filler.binnings}
        else:
            overlap, slices = Overlap.of(model), model.slices
            yields = {c: {n: each[c].values for n, each in expected.items()} for c in slices}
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
