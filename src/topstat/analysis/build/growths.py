"""How the shifts of profiled variations grow with the parameter, in a binned fit."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from topstat._support.arrays import Floats
from topstat.analysis.samples.other_values import changing_the_signal
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.processes import Processes
from topstat.histograms.morphs.growth import SignalAt, growth_of
from topstat.histograms.nuisances import nuisances_of


def growths_of(
    preparer: Preparer,
    method: str,
    values: Sequence[float],
    processes_at: Callable[[float, Sequence[str]], Processes],
    signal: str,
    signal_at: SignalAt,
) -> dict[str, float]:
    """By parameter, for the variations that can be made at some of these other `values` too."""
    profiled = preparer.analysis.fitted(method)
    names = {x: changing_the_signal(preparer, profiled, x) for x in values}
    anywhere = [name for name in profiled if any(name in each for each in names.values())]
    changes = defaultdict[str, dict[float, dict[str, Floats]]](dict)
    for value, own in ({preparer.analysis.parameter.reference: anywhere} | names).items():
        if own:
            processes = processes_at(value, own)
            nominal = processes.nominal
            for each in nuisances_of(processes.uncertainties(own, method), nominal):
                changes[each.name][value] = {
                    channel: each.relative_shape(signal, channel, histogram.values)
                    for channel, histogram in nominal[signal].items()
                }
    return {name: growth_of(signal_at, own) for name, own in changes.items() if len(own) > 1}
