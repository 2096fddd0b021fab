"""The histograms' errors and the autoMCStats line that stand for a channel's per-bin parameters."""

from collections.abc import Collection, Mapping, Sequence
from itertools import product

import numpy as np

from topstat._support.arrays import Floats
from topstat.formats.datacard.card import Statistics
from topstat.formats.datacard.statistics import with_statistics
from topstat.formats.rewriting.scalars import Scalar
from topstat.model.binned.specification import Channel, Specification
from topstat.model.binned.uses import ADDED_ERRORS

_USUAL_THRESHOLDS = (0.0, 10.0)


def errors_of(
    channel: Channel, names: Mapping[str, Mapping[int, str]], scalars: Mapping[str, Scalar]
) -> Floats:
    """A row for each template. `names` are each per-bin factor's parameters, by bin."""
    variances = np.zeros((len(channel.templates), channel.bins))
    for name, parameters in names.items():
        rows = [i for i, each in enumerate(channel.templates) if name in each.per_bin]
        carriers = [channel.templates[i] for i in rows]
        squares = np.array([each.per_bin[name].errors for each in carriers]) ** 2
        totals, wanted = np.sum([each.nominal for each in carriers], axis=0), np.zeros(channel.bins)
        for i, own in ((i, scalars[each]) for i, each in parameters.items()):
            if own.fixed:
                continue
            # A file may state other widths than those that its samples' errors give.
            is_as_stored = carriers[0].per_bin[name].kind in ADDED_ERRORS or _is_counted(name, own)
            stated = totals[i] ** 2 * (1 / own.tau if own.tau else own.above**2)
            wanted[i] = squares[:, i].sum() if is_as_stored else stated
        squares[0] += squares.sum(axis=0) == 0
        variances[rows] += squares * wanted / squares.sum(axis=0)
    return np.sqrt(variances)


def _is_counted(name: str, own: Scalar) -> bool:
    """Whether its constraint is a whole number of events, which autoMCStats has rounded."""
    return bool(own.tau) and name.startswith("prop_bin")


def settings_of(
    source: Specification,
    channel: Channel,
    errors: Floats,
    scales: Sequence[float],
    signals: Collection[str],
) -> Statistics | None:
    """Those with which each bin gets the kinds of parameters that it has, if there are any."""
    wanted = _kinds(channel)
    counts = [float(np.max(tau)) for t in channel.templates for tau in _taus(source, t.per_bin)]
    apart = np.zeros(channel.bins, np.bool_)
    for _, kind, i in wanted:
        apart[i] |= kind != "pooled"
    contents = np.array([each.nominal.clip(0) for each in channel.templates])
    scale = np.array(scales)[:, None]
    for counts_signal, usual in product((False, True), (*_USUAL_THRESHOLDS, None)):
        rows = [counts_signal or each.name not in signals for each in channel.templates]
        sums, variances = (scale * contents)[rows].sum(0), ((scale * errors)[rows] ** 2).sum(0)
        used = apart & (variances > 0)
        least = max([0.0, *counts, *np.floor(0.5 + sums[used] ** 2 / variances[used]).tolist()])
        settings = Statistics(least if usual is None else usual, counts_signal, rescales=True)
        if _kinds(with_statistics(channel, errors, scales, signals, settings)[0]) == wanted:
            return settings
    return None


def _taus(source: Specification, names: Collection[str]) -> list[Floats]:
    return [np.asarray(tau) for name in names if (tau := source.declared(name).tau) is not None]


def _kinds(channel: Channel) -> set[tuple[str, str, int]]:
    return {
        (template.name, kind, i)
        for template in channel.templates
        for kind, errors in template.per_bin.values()
        for i in np.flatnonzero(np.asarray(errors)).tolist()
    }
