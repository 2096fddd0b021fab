"""One channel's histogram, with what is known of its statistical noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from topstat.arrays import Floats, Ints
from topstat.errors import InputError
from topstat.events.identity import SPLIT_STREAM, uniform
from topstat.events.table import Events, TableLike
from topstat.likelihood.binned.binning import ChannelBinning
from topstat.storage.files import LARGEST_NUMBER

if TYPE_CHECKING:
    import hist

# The bootstrap resamples this many groups of events, so its errors are good to 6%.
GROUPS = 128
_GROUP_STREAM = SPLIT_STREAM + 1
# Edges that differ by this share of the narrowest bin, or by single precision, are the same.
_SAME_EDGE = 1e-4
_SINGLE_PRECISION = 2e-7

Bins = ChannelBinning | Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class Histogram:
    """Sums of weights and of their squares, one entry per bin. `variances` may be unknown.

    Events fall into groups by their identifiers. `spread` has a row for each group: its
    departure from the mean group. Random sums of the rows are bootstrap fluctuations, and
    the same sums of two histograms' rows are paired wherever they share events.
    """

    binning: ChannelBinning
    values: Floats
    variances: Floats | None = None
    spread: Floats | None = None

    def __post_init__(self) -> None:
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
        """Any UHI histogram, such as hist's or uproot's. `names` are those of its axes."""
        if isinstance(source, Histogram):
            return source
        if not all(hasattr(source, part) for part in ("axes", "values", "variances", "kind")):
            raise InputError(f"expected a histogram, got {type(source).__name__}")
        if source.kind != "COUNT":
            raise InputError("it is a profile of means; a template needs a histogram of counts")
        names = list(names or "xyzuvw"[: len(source.axes)])
        if len(names) != len(source.axes):
            raise InputError(f"it has {len(source.axes)} axes, not {len(names)}")
        edges = {name: _edges_of(axis) for name, axis in zip(names, source.axes, strict=True)}
        return cls(ChannelBinning(edges), source.values(), _known_variances(source))

    @staticmethod
    def fill(events: TableLike, bins: Bins) -> "Histogram":
        """The events' weights, in bins or on a grid of edges by observable."""
        binning = as_binning(bins)
        return Placement.of(Events.of(events, list(binning.edges)), binning).histogram(
            with_variances=True
        )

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

    def __add__(self, other: "Histogram") -> Self:
        self.check_same_bins(other)
        variances, spread = (
            None if own is None or theirs is None else own + theirs
            for own, theirs in ((self.variances, other.variances), (self.spread, other.spread))
        )
        return replace(self, values=self.values + other.values, variances=variances, spread=spread)

    def __mul__(self, factor: float) -> Self:
        if not abs(factor) <= LARGEST_NUMBER:
            raise InputError(f"a factor must be finite and within ±{LARGEST_NUMBER:g}")
        variances = None if self.variances is None else self.variances * factor**2
        spread = None if self.spread is None else self.spread * float(factor)
        return replace(self, values=self.values * factor, variances=variances, spread=spread)

    __rmul__ = __mul__

    def unweighted(self) -> Self:
        """This histogram, declared to hold plain counts."""
        return replace(self, variances=np.abs(self.values))

    def check_same_bins(self, other: "Histogram") -> None:
        """Refuse another binning. Edges that differ only by rounding are the same."""
        own, theirs = self.binning, other.binning
        if own is theirs:
            return
        pairs = zip(own.edges.values(), theirs.edges.values(), strict=False)
        same = own.shape == theirs.shape and all(np.all(abs(a - b) <= _slack(a)) for a, b in pairs)
        if not (same and np.array_equal(np.asarray(own.cells), np.asarray(theirs.cells))):
            raise InputError(
                f"the binnings differ: {describe(own)}, and {describe(theirs)}; "
                "rebin both to edges that they share"
            )

    def rebinned(self, bins: Bins) -> Self:
        """In wider bins or a narrower range. Every new edge must be one of the old."""
        old, new = self.binning, as_binning(bins)
        if old.cells is not None or len(new.edges) != len(old.edges):
            raise InputError(f"{describe(old)} cannot become {describe(new)}")
        names = list(new.edges) if set(new.edges) == set(old.edges) else list(old.edges)
        for name, edges in zip(names, new.edges.values(), strict=True):
            distances = np.abs(edges[:, None] - old.edges[name])
            for edge in edges[distances.min(axis=1) > _slack(old.edges[name])]:
                nearest = old.edges[name][np.abs(old.edges[name] - edge).argmin()]
                raise InputError(f"it has no bin edge at {edge:g}; the nearest is {nearest:g}")
        middles = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in old.edges.values()), indexing="ij")
        by_name = dict(zip(old.edges, middles, strict=True))
        points = {n: by_name[name].ravel() for n, name in zip(new.edges, names, strict=True)}
        place = replace(new, cut=None).bin_of(Events(points))
        parts = (self.values, self.variances, self.spread)
        sums: Any = [None if part is None else _summed(part, place, new.bins) for part in parts]
        return type(self)(new, *sums)

    def to_hist(self) -> "hist.Hist":
        """As a hist.Hist. Bins that are no grid get one axis of bin numbers."""
        import hist

        edges = self.binning.edges
        if self.binning.cells is not None:
            edges = {"bin": np.arange(self.binning.bins + 1.0)}
        axes = [hist.axis.Variable(values, name=name) for name, values in edges.items()]
        result = hist.Hist(*axes, storage=hist.storage.Weight())
        variances = np.full_like(self.values, np.nan) if self.variances is None else self.variances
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
        weights = self.weights if factors is None else self.weights * factors[self.rows]
        groups = self._sums(weights)
        spread = (groups - groups.mean(axis=0)) * np.sqrt(GROUPS / (GROUPS - 1))
        variances = self._sums(weights**2).sum(axis=0) if with_variances else None
        return Histogram(self.binning, groups.sum(axis=0), variances, spread.astype(np.float32))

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
    axes = (f"{len(e) - 1} bins from {e[0]:g} to {e[-1]:g}" for e in binning.edges.values())
    return " × ".join(axes) + ("" if binning.cells is None else f", merged into {binning.bins}")


def _slack(edges: Floats) -> float:
    return max(_SAME_EDGE * np.diff(edges).min(), _SINGLE_PRECISION * np.abs(edges).max())


def _summed(rows: Floats, place: Ints, bins: int) -> Floats:
    sums = np.zeros((bins, *rows.shape[:-1]), dtype=rows.dtype)
    np.add.at(sums, place[place >= 0], rows.T[place >= 0])
    return sums.T


def _edges_of(axis: Any) -> Floats:
    if axis.traits.discrete:
        first = axis[0] if isinstance(axis[0], int) and axis[-1] - axis[0] == len(axis) - 1 else 0
        return first + np.arange(len(axis) + 1.0)
    return np.array([axis[0][0], *(high for _, high in axis)], dtype=np.float64)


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
