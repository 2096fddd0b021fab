"""Each subsample's bins, where samples are kept as histograms."""

from dataclasses import replace
from functools import reduce
from operator import add

from topstat._support.errors import located
from topstat.analysis.config.schema import Analysis
from topstat.analysis.samples.filling import Filler
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.processes import Processes
from topstat.analysis.samples.ready_made import stored_histograms
from topstat.analysis.samples.selection import Half
from topstat.methods.template import Template
from topstat.model.binned.binning import ChannelBinning


def choose_binnings(preparer: Preparer, method: Template) -> dict[str, ChannelBinning]:
    """The method's edges or, where it has none, bins chosen from the samples at the reference."""
    analysis, stored, binnings = preparer.analysis, stored_histograms(preparer), {}
    ranges = {name: spec.range for name, spec in analysis.observables.items()}
    for name in analysis.subsamples:
        with located(f"methods.template, in subsample {name!r}"):
            first, names = stored.get(name), method.observables_of(name, ranges)
            if first and len(names) in (0, len(first.axes)):
                first = first.named(names or list(first.binning.edges))
            binnings[name] = method.grid(name, ranges, first.binning if first else None)
    with located("methods.template"):
        method.check_names(list(binnings), list(binnings.values()))
    automatic = [
        n for n, g in binnings.items() if method.is_automatic(n, g, ready_made=n in stored)
    ]
    if automatic:
        half: Half | None = "training" if holds_out(analysis, method) else None
        filled = Filler(preparer, binnings, half).fill([], every_value=False)
        members = {n: {n: dict.fromkeys(binnings, s.scale)} for n, s in analysis.samples.items()}
        nominal = Processes(analysis, filled, members, rates=True).nominal
        for name in automatic:
            signal = reduce(add, (nominal[sample][name] for sample in analysis.signals))
            backgrounds = [nominal[sample][name] for sample in analysis.backgrounds]
            with located(f"methods.template, in subsample {name!r}"):
                binnings[name] = method.merged(
                    name, signal, backgrounds, strength=analysis.parameter.strength
                )
    if stored:
        return binnings
    return {name: replace(each, cut=analysis.cut_of(name)) for name, each in binnings.items()}


def holds_out(analysis: Analysis, method: Template) -> bool:
    """Whether a cut or bins in an output are chosen, on events that templates must then avoid."""
    if not analysis.classifiers:
        return False
    ranges = {name: spec.range for name, spec in analysis.observables.items()}
    grids = {name: method.grid(name, ranges, None) for name in analysis.subsamples}
    return any(each.cut for each in analysis.classifiers.values()) or any(
        method.is_automatic(name, grid, ready_made=False)
        for name, grid in grids.items()
        if grid.edges.keys() & analysis.derived_from_outputs
    )
