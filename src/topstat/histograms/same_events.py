"""Declaring that channels hold the same events, and counting which bins those share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError, located, unknown_name
from topstat.events.negative_weights import cancel_negative_weights
from topstat.events.reading import as_events
from topstat.events.table import TableLike
from topstat.histograms.histogram import Bins, as_binning
from topstat.model.binned.binning import ChannelBinning
from topstat.model.binned.joint_counts import JointCounts, distinct_cells
from topstat.model.binned.specification import Channel, Specification

# How far a sample's events may differ from its histograms: in the share that each channel holds,
# beyond so many statistical errors, and in the share of a histogram's bins that they leave empty.
_TOLERANCE, _ERRORS = 0.05, 5.0


@dataclass(frozen=True, eq=False)
class SameEvents:
    """Channels of `build_model` that are different histograms of the same events.

    The likelihood stays a product over all bins. Errors, intervals and toys count how the bins
    fluctuate together, which the simulated events show. An event may be in only some channels.

    Parameters
    ----------
    channels
        Their names. Events are put into each channel's own bins, whose axes must be named after
        columns. Otherwise give, by name, each channel's bins, as for `Histogram.fill`.
    events
        By sample, its simulated events, with every channel's observables. For a `Morph`, those
        at or near its reference. Their normalisation does not matter.

    Examples
    --------
    The same histogram twice tells no more than it does once:

    >>> import numpy as np, topstat
    >>> events = {"x": np.linspace(0, 1, 100, endpoint=False)}
    >>> once = topstat.Histogram.fill(events, {"x": [0, 0.5, 1]})
    >>> signal = topstat.Sample({"a": once, "b": once}, "mu", statistics=False)
    >>> same = topstat.SameEvents(["a", "b"], {"signal": events})
    >>> model = topstat.build_model({"signal": signal}, poi="mu", same_events=same)
    >>> print(f"{topstat.fit(model)['mu'].error:.2f}")
    0.10
    """

    channels: Sequence[str] | Mapping[str, Bins]
    events: Mapping[str, TableLike]

    def __post_init__(self) -> None:
        if isinstance(self.channels, str) or len(set(self.channels)) < 2:
            raise InputError(f"SameEvents needs two or more channels, not {self.channels!r}")
        if not isinstance(self.events, Mapping):
            raise InputError("give the events of SameEvents by sample, as {'signal': events}")


def with_same_events(
    source: Specification, declared: SameEvents | Iterable[SameEvents] | None
) -> Specification:
    """With the joint counts of each group of channels that hold the same events."""
    if declared is None:
        return source
    is_list = isinstance(declared, Iterable) and not isinstance(declared, str | Mapping)
    channels, records = {c.name: c for c in source.channels}, list(source.same_events)
    taken = {name for each in records for name in each.channels}
    for group in declared if is_list else [declared]:  # type: ignore[union-attr]
        if not isinstance(group, SameEvents):
            raise InputError("give same_events as topstat.SameEvents(channels, events), or a list")
        for name in group.channels:
            if name not in channels:
                raise unknown_name("channel", name, channels)
            if name in taken:
                raise InputError(f"channel {name!r} is in same_events twice; join its groups")
            taken.add(name)
        records += _records(group, [channels[name] for name in group.channels])
    return replace(source, same_events=tuple(records))


@dataclass(frozen=True, eq=False)
class JointSums:
    """A histogram in the bins of several channels at once, which stores only its filled cells.

    Its arrays are those of `JointCounts`, but it can be added and scaled, and may be negative.
    """

    bins: Ints
    weights: Floats
    squares: Floats

    @classmethod
    def of(cls, bins: Ints, weights: Floats) -> Self:
        """Of events, whose `bins` have a row for each channel, with −1 outside it."""
        inside = (bins >= 0).any(axis=0) & (weights != 0)
        kept = weights[inside].astype(np.float64)
        return cls._gathered(bins[:, inside], kept, kept**2)

    @classmethod
    def _gathered(cls, bins: Ints, weights: Floats, squares: Floats) -> Self:
        cells, places = distinct_cells(bins)
        return cls(cells, _sums(places, weights), _sums(places, squares))

    def __add__(self, other: Self) -> Self:
        return self._gathered(
            np.hstack([self.bins, other.bins]),
            np.append(self.weights, other.weights),
            np.append(self.squares, other.squares),
        )

    def __mul__(self, factor: float) -> Self:
        return replace(self, weights=self.weights * factor, squares=self.squares * factor**2)

    @property
    def total(self) -> float:
        """The sum of weights, with each event once."""
        return float(self.weights.sum())

    def counts(self, sample: str, binnings: Mapping[str, ChannelBinning]) -> JointCounts:
        """As a model holds it. `binnings` are in the order of its rows."""
        # Toys are drawn from the cells, so none may be negative. An interference has no net events.
        positive = abs(self.weights)
        if self.total > 0:
            positive = cancel_negative_weights(self.weights, self.bins.T.astype(np.float64))
        sizes = tuple(each.bins for each in binnings.values())
        return JointCounts(sample, tuple(binnings), sizes, self.bins, positive, self.squares)


def joint_counts(
    sample: str, binnings: Mapping[str, ChannelBinning], events: TableLike
) -> JointCounts:
    """A sample's events in the cells of these channels' bins."""
    table = as_events(events)
    sums = JointSums.of(np.array([each.bin_of(table) for each in binnings.values()]), table.weights)
    if not len(sums.weights):
        raise InputError(f"none of its events is in the bins of {' or '.join(binnings)}")
    return sums.counts(sample, binnings)


def _records(group: SameEvents, channels: Sequence[Channel]) -> list[JointCounts]:
    yields = dict[str, dict[str, Floats]]()
    for channel in channels:
        for template in channel.templates:
            own = yields.setdefault(template.process or template.name, {})
            own[channel.name] = own.get(channel.name, 0.0) + template.nominal
    for name in (each for each in group.events if each not in yields):
        raise unknown_name("sample", name, yields)
    binnings, records = {c.name: _binning(group, c) for c in channels}, []
    for sample, own in yields.items():
        if len(own) < 2:
            continue
        with located(f"same_events, sample {sample!r}"):
            if sample not in group.events:
                raise InputError(f"it is in {' and '.join(own)}, so give its events too")
            record = joint_counts(sample, {n: binnings[n] for n in own}, group.events[sample])
            _check_against(record, list(own.values()))
        records.append(record)
    if not records:
        raise InputError(f"no sample is in more than one of {', '.join(binnings)}")
    return records


def _binning(group: SameEvents, channel: Channel) -> ChannelBinning:
    given = group.channels
    binning = as_binning(given[channel.name]) if isinstance(given, Mapping) else channel.binning
    if binning is None or binning.bins != channel.bins:
        raise InputError(f"same_events needs the {channel.bins} bins of channel {channel.name!r}")
    return binning


def _check_against(record: JointCounts, histograms: Sequence[Floats]) -> None:
    """Refuse events that the histograms cannot have been filled from, as when a cut is missing."""
    for name, bins, histogram in zip(record.channels, record.bins, histograms, strict=True):
        missed = np.abs(np.delete(histogram, bins[bins >= 0])).sum()
        if missed > _TOLERANCE * (whole := np.abs(histogram).sum()):
            raise InputError(
                f"{missed / whole:.0%} of it in channel {name!r} is in bins that its events leave "
                "empty; give the events that filled the histogram"
            )
    totals = np.array([each.sum() for each in histograms])
    # Terms of both signs, such as an interference, have no total to compare.
    if np.any(totals <= np.array([np.abs(each).sum() for each in histograms]) / 2):
        return
    sums, squares = ((record.bins >= 0) @ each for each in (record.weights, record.squares))
    first = int(totals.argmax())
    for name, total, found, square in zip(record.channels, totals, sums, squares, strict=True):
        wanted, found = total / totals[first], found / sums[first]
        if abs(found - wanted) > _TOLERANCE * wanted + _ERRORS * square**0.5 / sums[first]:
            raise InputError(
                f"channel {name!r} has {wanted:.3g} times the events of "
                f"{record.channels[first]!r}, but {found:.3g} times as many of the given events "
                "fall into it; give each channel's bins with its cut"
            )


def _sums(places: Ints, weights: Floats) -> Floats:
    return np.bincount(places, weights).astype(np.float64)
