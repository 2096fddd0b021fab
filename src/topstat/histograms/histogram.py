"""One channel's histogram, with what is known of its statistical noise."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER
from topstat.events.identity import SPLIT_STREAM, uniform
from topstat.events.reading import as_events
from topstat.events.table import Events, TableLike
from topstat.histograms.axes import Axis, axis_order, label_order, read_axes
from topstat.model.binned.binning import CLOSED, ChannelBinning

if TYPE_CHECKING:
    import hist

# The bootstrap resamples this many groups of events, so its errors are good to 6%.
GROUPS = 128
_GROUP_STREAM = SPLIT_STREAM + 1
# Edges that differ by this share of the narrowest bin, or by single precision, are the same.
_SAME_EDGE = 1e-4
_SINGLE_PRECISION = 2e-7
_CHECKSUM_ROWS = 10_000

Bins = ChannelBinning | Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class Histogram:
    """A histogram in one or more observables, with what is known of its statistical errors.

    Make one with `fill`, `of` or `read_histogram`. Histograms add with `+`, and scale with `*`.

    Attributes
    ----------
    binning
        The bins. `binning.edges` has each observable's edges.
    values
        The sum of weights in each bin, as a flat array.
    variances
        The sum of squared weights in each bin; None if that is unknown.
    spread
        For a histogram that was filled here, what correlates its noise with that of others of the
        same events. Events fall into groups by their identifiers, and each row is a group's
        departure from the mean group. Random sums of the rows are bootstrap fluctuations.
    axes
        The axes' names and bin labels, by which it is matched with others.
    flow
        A ready-made histogram's values and variances, with the underflow and overflow of every
        axis; NaN at an end that was not stored.
    origins
        A checksum of each set of events that `fill` put in it, whatever their weights.
    parts
        In a `Response`, the events of each truth bin; in `Hypotheses`, how each one differs. For
        each part there is a row of values, and then perhaps their spread.

    Examples
    --------
    >>> import topstat
    >>> events = {"m": [160.0, 180.0, 190.0], "weight": [1.0, 2.0, 2.0]}
    >>> histogram = topstat.Histogram.fill(events, {"m": [150, 175, 200]})
    >>> print(histogram.values, histogram.variances, (2 * histogram).total)
    [1. 4.] [1. 8.] 10.0
    """

    binning: ChannelBinning
    values: Floats
    variances: Floats | None = None
    spread: Floats | None = None
    axes: Sequence[Axis] = field(default=(), repr=False)
    flow: Floats | None = field(default=None, repr=False)
    origins: frozenset[int] = field(default=frozenset(), repr=False)
    parts: Floats | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not self.axes:
            object.__setattr__(self, "axes", [Axis(frozenset([n])) for n in self.binning.edges])
        for name in ("values", "variances"):
            if (given := getattr(self, name)) is None:
                continue
            flat = np.asarray(given, dtype=np.float64).ravel()
            if len(flat) != self.binning.bins:
                raise InputError(f"expected {self.binning.bins} {name}, got {len(flat)}")
            if not np.isfinite(flat).all():
                raise InputError(f"bin {np.argmin(np.isfinite(flat))} has NaN or infinite {name}")
            object.__setattr__(self, name, flat)

    @classmethod
    def of(cls, source: Any, names: Sequence[str] | None = None) -> "Histogram":
        """Convert another library's histogram.

        Parameters
        ----------
        source
            Any histogram of counts that follows the UHI protocol, such as hist's, boost-histogram's
            or uproot's.
        names
            A name for each axis. An axis that is stored under one of them keeps it, and the others
            take the rest in order.

        Returns
        -------
        Histogram
            The same contents.
        """
        if isinstance(source, Histogram):
            return source.named(names) if names else source
        if not all(hasattr(source, part) for part in ("axes", "values", "variances", "kind")):
            raise InputError(f"expected a histogram, got {type(source).__name__}")
        if source.kind != "COUNT":
            raise InputError("it is a profile of means; a template needs a histogram of counts")
        if names and len(names) != len(source.axes):
            raise InputError(f"it has {len(source.axes)} axes, not {len(names)}")
        axes, edges, orders = read_axes(source.axes)
        binning = ChannelBinning(dict(zip("xyzuvw", edges, strict=False)))
        variances = _known_variances(source)
        stored = cls(binning, source.values(), variances, None, axes, _flow_of(source))
        stored = stored._rearranged(range(len(axes)), orders)
        return stored.named(names) if names else stored

    @staticmethod
    def fill(events: TableLike, bins: Bins) -> "Histogram":
        """Fill a histogram with events, each counting by its `weight`, or else once.

        Parameters
        ----------
        events
            A table of events, or a file's name.
        bins
            The edges of each observable, such as `{"m": [100, 150, 200]}`, or what
            `automatic_binning` gives. A bin includes its lower edge only. Events outside are left
            out, unless an outer edge is infinite.

        Returns
        -------
        Histogram
            The sums of the weights, and of their squares.
        """
        binning = as_binning(bins)
        events = as_events(events, list(binning.edges))
        filled = Placement.of(events, binning).histogram(with_variances=True)
        # Identifiers alone would not do: unrelated samples often count theirs from the same start.
        columns = [events.identifiers, *map(events.numbers, sorted(binning.edges))]
        step = 1 + len(events) // _CHECKSUM_ROWS
        checksum = zlib.crc32(b"".join(column[::step].tobytes() for column in columns))
        return replace(filled, origins=frozenset([checksum]))

    @property
    def total(self) -> float:
        """The sum of weights."""
        return float(self.values.sum())

    @property
    def effective_entries(self) -> float | None:
        """(Σw)²/Σw², if the variances are known."""
        if self.variances is None:
            return None
        return self.total**2 / float(self.variances.sum() or 1.0)

    @property
    def part_values(self) -> Floats:
        """A row for each of its `parts`."""
        assert self.parts is not None
        return self.parts[:, 0]

    def with_parts(self, parts: Floats | None) -> Self:
        """With other `parts`."""
        return replace(self, parts=parts)

    def __add__(self, other: "Histogram") -> Self:
        other = other.matched(self)
        variances, spread, flow = (
            None if own is None or theirs is None else own + theirs
            for own, theirs in (
                (self.variances, other.variances),
                (self.spread, other.spread),
                (self.flow, other.flow),
            )
        )
        values, origins = self.values + other.values, self.origins | other.origins
        parts = None
        if self.parts is not None and other.parts is not None:
            rows = min(self.parts.shape[1], other.parts.shape[1])
            parts = self.parts[:, :rows] + other.parts[:, :rows]
        return type(self)(self.binning, values, variances, spread, other.axes, flow, origins, parts)

    def __mul__(self, factor: float) -> Self:
        if not abs(factor) <= LARGEST_NUMBER:
            raise InputError(f"a factor must be finite and within ±{LARGEST_NUMBER:g}")
        variances = None if self.variances is None else self.variances * factor**2
        spread = None if self.spread is None else self.spread * float(factor)
        flow = None if self.flow is None else self.flow * [factor, factor**2]
        values, parts = self.values * factor, None if self.parts is None else self.parts * factor
        return replace(
            self, values=values, variances=variances, spread=spread, flow=flow, parts=parts
        )

    __rmul__ = __mul__

    def unweighted(self) -> Self:
        """Declare that the bins hold plain counts, for a histogram that came without variances.

        Returns
        -------
        Histogram
            A copy whose variances equal its contents.
        """
        flow = self.flow
        if flow is not None:
            flow = np.stack([flow[..., 0], np.abs(flow[..., 0])], axis=-1)
        return replace(self, variances=np.abs(self.values), flow=flow)

    def named(self, names: Sequence[str]) -> Self:
        """Name the axes, and put them in this order.

        Parameters
        ----------
        names
            One for each axis. An axis that has such a name keeps it, and the others take the rest
            in turn.

        Returns
        -------
        Histogram
            A rearranged copy.

        Examples
        --------
        >>> import topstat
        >>> counts = topstat.Histogram.fill({"a": [0], "b": [1]}, {"a": [0, 1], "b": [0, 1, 2]})
        >>> counts.named(["b", "a"]).binning.shape
        (2, 1)
        """
        return self._arranged([Axis(frozenset([name])) for name in names], names)

    def aligned(self, other: "Histogram") -> Self:
        """Put the named axes and labelled bins in another histogram's order.

        Parameters
        ----------
        other
            The histogram to follow. Its edges may differ.

        Returns
        -------
        Histogram
            A rearranged copy.

        Examples
        --------
        >>> import hist, topstat
        >>> def tags(*labels):
        ...     return topstat.Histogram.of(hist.Hist.new.StrCat(labels).Weight().fill(["a"]))
        >>> tags("b", "a").aligned(tags("a", "b")).values
        array([1., 0.])
        """
        return self._arranged(other.axes, list(other.binning.edges))

    def matched(self, other: "Histogram") -> Self:
        """Arrange the histogram as `aligned` does, and refuse it unless the bins then agree.

        Parameters
        ----------
        other
            The histogram whose bins it must have, but for rounding.

        Returns
        -------
        Histogram
            With the same bins as `other`, in the same order.

        Examples
        --------
        >>> import topstat
        >>> counts = topstat.Histogram.fill({"a": [0], "b": [1]}, {"a": [0, 1], "b": [0, 1, 2]})
        >>> counts.named(["b", "a"]).matched(counts).binning.shape
        (1, 2)
        """
        theirs = other.binning
        if self.binning is theirs and self.axes == other.axes:
            return self
        found = self.aligned(other) if len(self.axes) == len(other.axes) else self
        own = found.binning
        same = own.shape == theirs.shape and all(
            np.allclose(own.limits(name), theirs.limits(name), 0, _slack(own.edges[name]))
            for name in own.edges
        )
        if not (same and np.array_equal(np.asarray(own.cells), np.asarray(theirs.cells))):
            raise InputError(
                f"the binnings differ: {describe(self.binning)}, and {describe(theirs)}; "
                "rebin both to edges that they share"
            )
        return found

    def check_same_bins(self, other: "Histogram") -> None:
        """Refuse a histogram that cannot be `matched` with this one."""
        self.matched(other)

    def rebinned(self, bins: Bins) -> Self:
        """Merge bins, or narrow the range.

        Parameters
        ----------
        bins
            The new edges of each observable, or what `automatic_binning` gives. Every edge must be
            one of the old, or ±inf, which takes in all beyond, with the underflow or the overflow.

        Returns
        -------
        Histogram
            A copy in the new bins.

        Examples
        --------
        >>> import topstat
        >>> fine = topstat.Histogram.fill({"x": [0.5, 1.5, 2.5]}, {"x": [0, 1, 2, 3]})
        >>> print(fine.rebinned({"x": [0, 2, 3]}).values)
        [2. 1.]
        """
        new = as_binning(bins)
        if self.binning.cells is not None or len(new.edges) != len(self.axes):
            raise InputError(f"{describe(self.binning)} cannot become {describe(new)}")
        known, own = self, self.binning.edges.keys()
        if new.edges.keys() == own and not any(axis.names & own for axis in self.axes):
            known = self.named(list(own))
        old = known.named(list(new.edges))
        places = {name: old._places(name, new) for name in new.edges}
        axes = [_merged(a, p[1:-1]) for a, p in zip(old.axes, places.values(), strict=True)]
        cells = np.meshgrid(*places.values(), indexing="ij")
        place = np.ravel_multi_index(cells, new.shape, mode="clip")
        place = np.where(
            np.min(cells, axis=0) < 0, -1, place if new.cells is None else new.cells[place]
        )
        inner = (slice(1, -1),) * len(axes)
        parts = (old.values, old.variances, old.spread, old.parts)
        sums: Any = [p if p is None else _summed(p, place[inner].ravel(), new.bins) for p in parts]
        place[inner] = -1
        if old.flow is not None:
            values, variances = _summed(
                np.nan_to_num(old.flow).reshape(-1, 2).T, place.ravel(), new.bins
            )
            sums[:2] = sums[0] + values, None if sums[1] is None else sums[1] + variances
        return type(self)(new, sums[0], sums[1], sums[2], axes, None, self.origins, sums[3])

    def _places(self, name: str, new: ChannelBinning) -> Ints:
        """The new cell, or −1, of an axis's underflow, of each of its bins, and of its overflow."""
        edges, limits, wanted = (
            self.binning.edges[name],
            self.binning.limits(name),
            new.limits(name),
        )
        for edge in wanted[np.isfinite(wanted)]:
            if abs((nearest := limits[np.abs(limits - edge).argmin()]) - edge) > _slack(edges):
                raise InputError(f"it has no bin edge at {edge:g}; the nearest is {nearest:g}")
        opened = np.array(new.open_ends.get(name, CLOSED))
        index = list(self.binning.edges).index(name)
        lost = [self.flow is None or np.isnan(self.flow.take(end, index)).all() for end in (0, -1)]
        if (opened & lost & np.isfinite(limits[[0, -1]])).any():
            raise InputError(
                f"it has kept nothing beyond the edges of {name}; give the infinite edge when it "
                "is filled, or first rebinned"
            )
        place = np.searchsorted(wanted, (edges[1:] + edges[:-1]) / 2, side="right") - 1
        place[place == len(wanted) - 1] = -1
        below, above = np.where(opened, [0, len(wanted) - 2], -1)
        return np.array([below, *place, above])

    def _arranged(self, wanted: Sequence[Axis], names: Sequence[str]) -> Self:
        if len(wanted) != len(self.axes):
            raise InputError(f"it has {len(self.axes)} axes, not {len(wanted)}")
        order = axis_order(self.axes, wanted)
        pairs = [(axis, self.axes[index]) for axis, index in zip(wanted, order, strict=True)]
        found = self._rearranged(order, [label_order(own, axis) for axis, own in pairs])
        binning = found.binning
        renamed = dict(zip(binning.edges, names, strict=True))
        edges = {renamed[name]: each for name, each in binning.edges.items()}
        ends = {renamed[name]: each for name, each in binning.open_ends.items()}
        binning = replace(binning, edges=edges, open_ends=ends)
        return replace(found, binning=binning, axes=[axis.joined(own) for axis, own in pairs])

    def _rearranged(self, order: Sequence[int], bins: Sequence[Ints | None]) -> Self:
        """With its axes in this order, and then each one's bins in theirs."""
        binning, names = self.binning, list(self.binning.edges)
        sizes = [binning.shape[index] for index in order]
        picks = [np.arange(n) if b is None else b for n, b in zip(sizes, bins, strict=True)]
        cells = np.arange(np.prod(sizes)).reshape(binning.shape).transpose(order)[np.ix_(*picks)]
        cells, edges = cells.ravel(), {names[i]: binning.edges[names[i]] for i in order}
        if binning.cells is not None:
            shares = None if binning.shares is None else binning.shares[cells]
            binning = replace(binning, edges=edges, cells=binning.cells[cells], shares=shares)
            return replace(self, binning=binning)
        flow = self.flow
        if flow is not None:
            padded = ([0, *(each + 1), len(each) + 1] for each in picks)
            flow = flow.transpose(*order, -1)[np.ix_(*padded)]
        variances, spread, parts = (
            p if p is None else p[..., cells] for p in (self.variances, self.spread, self.parts)
        )
        binning = replace(binning, edges=edges)
        values = self.values[cells]
        return type(self)(binning, values, variances, spread, self.axes, flow, self.origins, parts)

    def to_hist(self) -> "hist.Hist":
        """Convert to the hist library's histogram, for plotting or for writing with uproot.

        Returns
        -------
        hist.Hist
            With weighted storage. Bins that form no grid get one axis of bin numbers.
        """
        import hist

        axes: list[Any] = [
            hist.axis.StrCategory(axis.labels, name=name)
            if axis.labels and len(set(axis.labels)) == len(axis.labels)
            else hist.axis.Variable(self.binning.limits(name), name=name)
            for name, axis in zip(self.binning.edges, self.axes, strict=True)
        ]
        if self.binning.cells is not None:
            axes = [hist.axis.Variable(np.arange(self.binning.bins + 1.0), name="bin")]
        result = hist.Hist(*axes, storage=hist.storage.Weight())
        variances = np.full_like(self.values, np.nan) if self.variances is None else self.variances
        if self.flow is not None and self.binning.cells is None:
            stored = tuple(slice(int(not axis.traits.underflow), None) for axis in result.axes)
            result[...] = np.nan_to_num(self.flow[stored])
        result[...] = np.stack([self.values, variances], axis=-1).reshape(*result.shape, 2)
        return result


@dataclass(frozen=True, eq=False)
class Placement:
    """Where events fall, found once so that any number of weight variations can be filled.

    `rows` are the events inside the bins, and `cells` number their group and bin together.
    """

    binning: ChannelBinning
    rows: Ints
    cells: Ints
    weights: Floats

    @classmethod
    def of(cls, events: Events, binning: ChannelBinning) -> Self:
        """Place the events."""
        place = binning.bin_of(events)
        rows = np.flatnonzero(place >= 0)
        groups = (uniform(events.identifiers[rows], _GROUP_STREAM) * GROUPS).astype(np.int64)
        return cls(binning, rows, groups * binning.bins + place[rows], events.weights[rows])

    def histogram(self, factors: Floats | None = None, *, with_variances: bool) -> Histogram:
        """The histogram, with the weights multiplied by the `factors` at their rows."""
        weights = self.weights_with(factors)
        rows = self.with_spread(weights)
        variances = self._sums(weights**2).sum(axis=0) if with_variances else None
        return Histogram(self.binning, rows[0].copy(), variances, rows[1:].astype(np.float32))

    def weights_with(self, factors: Floats | None) -> Floats:
        """The weights, times the `factors` at their rows."""
        return self.weights if factors is None else self.weights * factors[self.rows]

    def with_spread(self, weights: Floats) -> Floats:
        """Each bin's sum of these weights, followed by its spread."""
        groups = self._sums(weights)
        spread = (groups - groups.mean(axis=0)) * np.sqrt(GROUPS / (GROUPS - 1))
        return np.vstack([groups.sum(axis=0), spread])

    def _sums(self, weights: Floats) -> Floats:
        sums = np.bincount(self.cells, weights, GROUPS * self.binning.bins)
        return sums.astype(np.float64).reshape(GROUPS, -1)


def as_binning(bins: Bins) -> ChannelBinning:
    """A binning, from each observable's edges."""
    if isinstance(bins, ChannelBinning):
        return bins
    return ChannelBinning({name: np.asarray(edges) for name, edges in bins.items()})


def describe(binning: ChannelBinning) -> str:
    """A binning in words."""
    axes = (
        f"{len(e) - 1} bins from {e[0]:g} to {e[-1]:g}" for e in map(binning.limits, binning.edges)
    )
    return " × ".join(axes) + ("" if binning.cells is None else f", merged into {binning.bins}")


def _slack(edges: Floats) -> float:
    return max(_SAME_EDGE * np.diff(edges).min(), _SINGLE_PRECISION * np.abs(edges).max())


def _summed(rows: Floats, place: Ints, bins: int) -> Floats:
    sums = np.zeros((bins, *rows.T.shape[1:]), dtype=rows.dtype)
    np.add.at(sums, place[place >= 0], rows.T[place >= 0])
    return sums.T


def _merged(axis: Axis, places: Ints) -> Axis:
    """A bin that is made of labelled ones has all their labels."""
    if axis.labels is None:
        return axis
    labels = np.array(axis.labels)
    return replace(
        axis, labels=tuple("+".join(sorted(labels[places == i])) for i in range(places.max() + 1))
    )


def _flow_of(source: Any) -> Floats | None:
    """UHI does not promise the underflow and overflow, and an axis may have only one of them."""
    try:
        values, variances = source.values(flow=True), source.variances(flow=True)
    except TypeError:
        return None
    pads = []
    for axis, size in zip(source.axes, values.shape, strict=True):
        below = int(getattr(axis.traits, "underflow", size > len(axis)))
        pads.append((1 - below, 1 - (size - len(axis) - below)))
    both = np.stack([values, values if variances is None else variances], axis=-1)
    return np.pad(both.astype(np.float64), [*pads, (0, 0)], constant_values=np.nan)


def _known_variances(source: Any) -> Floats | None:
    """Libraries give the contents in place of variances that were never stored.

    That is right only for plain counts: whole numbers that, in ROOT, add up to the entries.
    """
    values, variances = source.values(), source.variances()
    if variances is None or not np.allclose(variances, values, rtol=1e-6, atol=0):
        return variances
    counts = not np.any(values % 1)
    if not getattr(source, "weighted", True):
        counts = counts and source.values(flow=True).sum() == source.member("fEntries")
    return variances if counts else None
