"""Toys of an unfolding whose true spectrum is not the simulation's."""

from collections.abc import Mapping
from dataclasses import replace

from topstat._support.arrays import Floats
from topstat._support.errors import located
from topstat.analysis.build.parameters import tilted_strengths
from topstat.analysis.config.systematics import SystematicSpec
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.histograms import Key
from topstat.analysis.samples.processes import Processes
from topstat.ensembles.counts import ExpectedCounts
from topstat.ensembles.sources import OwnModel, ToySource
from topstat.histograms.terms.response import Response


def reweighted_sources(
    filler: Filler, processes: Processes, start: Mapping[str, Floats]
) -> list[ToySource]:
    """The signal's events get other weights, which also changes its shape within each truth bin.

    `start` has what the model expects in each channel.
    """
    analysis = processes.analysis
    if not (spec := analysis.unfolding):
        return []
    ((process, nominal),) = ((n, t) for n, t in processes.terms.items() if isinstance(t, Response))
    if spec.generated and spec.generated.histogram:
        return [OwnModel(at) for at in tilted_strengths(nominal.truth)]
    samples = {name: analysis.samples[name] for name in analysis.signals}
    weights = {
        name: SystematicSpec.from_dict({"up": {"weight": each}, "renormalise": True})
        for name, each in spec.reweightings.items()
    }
    alone = analysis.with_changes(samples=samples, systematics=weights)
    with located("unfolding.reweighted"):
        preparer = replace(filler.preparer, analysis=alone)
        filled = replace(filler, preparer=preparer, joint=False, strict=False).fill(weights)
    own = replace(processes, analysis=alone, filled=filled)

    def source(name: str) -> ToySource:
        channels = own.merged(process, {s: filled.histograms[Key(s, None, name)] for s in samples})
        ratios = (
            own.response(process, channels, name, 0).generated.values / nominal.generated.values
        )
        truth: Mapping[str, float] = dict(
            zip(nominal.truth.strengths, ratios.tolist(), strict=True)
        )
        change = {c: each.values - nominal[c].values for c, each in channels.items()}
        return ExpectedCounts({c: counts + change[c] for c, counts in start.items()}, truth)

    return [source(name) for name in weights]
