"""Models of the variables and validation regions that are drawn, but not fitted."""

from collections.abc import Collection, Mapping, Sequence, Sized
from dataclasses import dataclass

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat.analysis.build.from_histograms import TemplateBuilder
from topstat.analysis.build.observations import Observed
from topstat.analysis.config.plan import Plan
from topstat.analysis.config.views import View
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Channels
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.selection import select
from topstat.formats.pyhf.names import group_of
from topstat.model.binned.model import BinnedModel

# These families' parameters are directions in the space of the bins, and so differ with the bins.
_BY_BINS = ("replicas", "envelope")


@dataclass(frozen=True, eq=False)
class Unfitted:
    """A view's model, and its data if they may be shown.

    `regions` has each channel's region. `separate` are the parameters that share only their names
    with the fit's: those of a morphing's noise, and of some `families` of variations.
    """

    view: View
    model: BinnedModel
    dataset: Sized | None
    regions: Mapping[str, str]
    separate: Sequence[str]
    families: Collection[str]


def unfitted_model(preparer: Preparer, method: str, view: View, *, blind: bool) -> Unfitted:
    """With the systematics that the method fits. Data that are `blind` are not even read."""
    analysis = preparer.analysis
    plan = Plan({method: "histograms"}, bool(analysis.key_typing_yields()), "bins")
    regions = (analysis.validation.get(region) for region in view.analysis.subsamples)
    hidden = blind and any(region is None or region.blind for region in regions)
    with located(view.place):
        builder = TemplateBuilder(
            preparer.of(view.analysis), plan, method, view.method, None, fitted=False
        )
        found = _drawn(builder, view, hidden=hidden)
        if blind and not hidden:
            _check_apart(preparer, view)
    return found


def _check_apart(preparer: Preparer, view: View) -> None:
    """Refuse to show blind data through a region that overlaps a fitted one."""
    analysis, files = preparer.analysis, preparer.analysis.real_data
    if files and not analysis.has_histograms(files):
        both = analysis.with_changes(subsamples=analysis.subsamples | view.analysis.subsamples)
        try:
            select(preparer.of(both), files)
        except InputError:
            # Its message would count the blind events.
            raise InputError(
                "it shares data with a fitted subsample, which are blind; tighten its cut, or "
                "remove blind = false"
            ) from None


def _drawn(builder: TemplateBuilder, view: View, *, hidden: bool) -> Unfitted:
    analysis, data = view.analysis, view.analysis.data
    observed = None if hidden else _real_data(builder.filler)
    model = builder.unfitted(observed, of_events=bool(data and not analysis.has_histograms(data)))
    dataset = None if observed is None else model.observed()
    if (truth := analysis.pseudo_truth) is not None:
        truth = {name: x for name, x in truth.items() if name in model.parameters.names}
        dataset = _pseudo_data(model, truth, analysis.ensemble.seed)
    by_bins = [n for n in builder.nuisances if analysis.systematics[n.source].combine in _BY_BINS]
    separate = [*(each.name for each in by_bins), *filter(group_of, model.parameters.names)]
    regions = {channel: builder.filler.channels.subsample(channel) for channel in model.channels}
    return Unfitted(
        view, model, dataset, regions, separate, [*dict.fromkeys(n.source for n in by_bins)]
    )


def _real_data(filler: Filler) -> Channels | None:
    analysis = filler.preparer.analysis
    if not (files := analysis.real_data):
        return None
    with located("data"):
        if analysis.has_histograms(files):
            return Observed.ready_made(filler, files).histograms
        return Observed.of_events(filler, select(filler.preparer, files).events).histograms


def _pseudo_data(model: BinnedModel, truth: Mapping[str, float], seed: int) -> Floats:
    """Poisson counts from a stream of their own, so that they do not mimic the fitted ones."""
    dataset = model.asimov(model.parameters.widened.values(truth))
    counts = dataset[0, : model.bins]
    counts[:] = np.random.default_rng([seed, 1]).poisson(np.maximum(counts, 0))
    return dataset
