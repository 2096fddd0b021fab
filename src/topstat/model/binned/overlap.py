"""How the bins of channels that hold the same events fluctuate together.

The counts in joint cells, which are combinations of one bin from each channel, are independent
Poisson numbers. A bin's count is a sum of them. So two bins have the covariance of the events that
they share.

The cells' means are known from simulation at one point. Elsewhere they are scaled, channel after
channel, until they add up to the model's yields: iterative proportional fitting. That keeps how
the observables depend on each other, and is exact for a Gaussian peak that moves.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from topstat._support.arrays import Floats, Ints
from topstat._support.errors import InputError
from topstat.model.binned.configuration import Configuration, configure
from topstat.model.binned.joint_counts import JointCounts, distinct_cells
from topstat.model.binned.specification import Channel, Specification, Template
from topstat.model.binned.uses import uses_of

# The scaling stops once a round moves less than this share of the events.
_SETTLED, _MOST_ROUNDS = 1e-6, 200
# Toys' cells are drawn in parts of so many numbers, to bound the memory.
_DRAWN_AT_ONCE = 2**21

Yields = Mapping[str, Mapping[str, Floats]]


class Overlap:
    """The events that a model's channels share.

    Its cells are the joint ones, followed by one for each bin, of the events that are only there.
    """

    def __init__(self, source: Specification, setup: Configuration) -> None:
        self._source, self._setup, self._records = source, setup, source.overlapping
        self._bins = sum(channel.bins for channel in source.channels)
        self._owners = _owners(source)
        self._channels = sorted({name for each in self._records for name in each.channels})
        self._tables = [self._table(each) for each in self._records]
        self._joint, self._places = distinct_cells(np.hstack(self._tables))

    @classmethod
    def of(cls, source: Specification) -> Self:
        """Without building its model."""
        return cls(source, configure(source))

    @property
    def cells(self) -> int:
        """The number of joint cells."""
        return self._joint.shape[1]

    def means(self, yields: Yields, totals: Floats) -> Floats:
        """The cells' means, which add up to `totals`. `yields` are by channel and sample."""
        own, targets = np.zeros((len(self._records), self._bins)), totals.copy()
        for channel, samples in yields.items():
            for name, each in samples.items():
                if (owner := self._owners.get((channel, name))) is None:
                    targets[self._source.slices[channel]] -= np.maximum(each, 0)
                else:
                    own[owner, self._source.slices[channel]] += each
        parts = map(_scaled_to, own, self._tables, (each.weights for each in self._records))
        summed = np.bincount(self._places, np.concatenate(list(parts))).astype(np.float64)
        joint = _scaled_to(targets, self._joint, summed)
        # Channels may disagree on the number of events. What one has in excess is its own.
        excess = np.minimum(_ratios(totals, self._members[: self.cells].T @ joint), 1)
        joint *= np.append(excess, 1.0)[self._joint].min(axis=0)
        return np.append(joint, np.maximum(totals - self._members[: self.cells].T @ joint, 0))

    def draw(self, means: Floats, toys: int, rng: np.random.Generator) -> Floats:
        """The bins' counts, with a row for each toy."""
        counts, step = np.empty((toys, self._bins)), max(_DRAWN_AT_ONCE // len(means), 1)
        for part in np.split(counts, range(step, toys, step)):
            part[:] = self.in_bins(rng.poisson(means, (len(part), len(means))))
        return counts

    def in_bins(self, cells: np.ndarray) -> Floats:
        """The bins' counts, from the cells'."""
        return cells @ self._members

    def events_in(self, channels: Sequence[str], cells: np.ndarray) -> float:
        """The events that are in any of these channels, from the cells' counts."""
        marked = np.zeros(self._bins)
        for name in channels:
            marked[self._source.slices[name]] = 1
        return float(cells[self._members @ marked > 0].sum())

    def count_correlations(self, means: Floats) -> csr_array:
        """Between different bins. The diagonal is zero."""
        covariance = self._members.T @ self._members.multiply(means[:, None])
        unit = np.sqrt(_ratios(np.ones(self._bins), covariance.diagonal()))
        return _off_diagonal(covariance.multiply(unit[:, None]).multiply(unit))

    @cached_property
    def centre_correlations(self) -> csr_array:
        """Between the constraints' centres of different parameters. The diagonal is zero.

        Simulated events are shared as the data's are, so a staterror fluctuates with those of the
        other bins that its events are in.
        """
        size = len(self._setup.parameters)
        found = csr_array((size, size))
        loadings = defaultdict[int, list[tuple[Ints, Ints, Floats]]](list)
        for first, channel, owner, shares in self._staterror_shares():
            record = self._records[owner]
            bins = record.bins[record.channels.index(channel)]
            cells = np.flatnonzero(bins >= 0)
            bins, squares = bins[cells], record.squares[cells]
            parts = np.sqrt(_ratios(squares, np.bincount(bins, squares)[bins]))
            loadings[owner].append((first + bins, cells, shares[bins] * parts))
        for owner, entries in loadings.items():
            rows, cells, values = map(np.concatenate, zip(*entries, strict=True))
            matrix = csr_array((values, (rows, cells)), (size, len(self._records[owner].squares)))
            found += matrix @ matrix.T
        return _off_diagonal(found)

    def correlate_centres(self, deviates: Floats) -> None:
        """Give independent unit Gaussians, a column for each auxiliary datum, that correlation."""
        columns, root = self._centre_root
        deviates[:, columns] = deviates[:, columns] @ root

    @cached_property
    def _centre_root(self) -> tuple[Ints, Floats]:
        linked = np.flatnonzero(np.diff(self.centre_correlations.indptr))
        matrix = self.centre_correlations[linked][:, linked].toarray() + np.eye(len(linked))
        sizes, directions = np.linalg.eigh(matrix)
        columns = np.searchsorted(self._setup.constraints.parameter, linked)
        return columns, (directions * np.sqrt(sizes.clip(0))) @ directions.T

    def _staterror_shares(self) -> Iterator[tuple[int, str, int, Floats]]:
        """A staterror's first parameter in a channel, a record, and its share of each width."""
        for name, use in uses_of(self._source).items():
            first = self._setup.places[name].start
            for channel, templates in use.carriers.items() if use.kind == "staterror" else ():
                variances = np.square([np.asarray(t.per_bin[name].errors) for t in templates])
                owners = np.array([self._owners.get((channel.name, t.name), -1) for t in templates])
                # A factor on negative yields falls when they rise.
                signs = np.sign(sum(each.nominal for each in templates))
                for owner in np.unique(owners[owners >= 0]).tolist():
                    shares = _ratios(variances[owners == owner].sum(axis=0), variances.sum(axis=0))
                    yield first, channel.name, owner, signs * np.sqrt(shares)
                first += channel.bins

    @cached_property
    def _members(self) -> csr_array:
        """A row for each cell, which marks its bins."""
        rows, cells = np.nonzero(self._joint >= 0)
        entries = np.ones(len(cells)), (cells, self._joint[rows, cells])
        joint = csr_array(entries, (self.cells, self._bins))
        return csr_array(vstack([joint, eye_array(self._bins)]))

    def _table(self, record: JointCounts) -> Ints:
        """A record's cells as positions in a dataset, with a row for every shared channel."""
        table = np.full((len(self._channels), len(record.weights)), -1, np.intp)
        for name, size, bins in zip(record.channels, record.sizes, record.bins, strict=True):
            place = self._source.slices[name]
            if size != place.stop - place.start:
                raise InputError(
                    f"channel {name!r} has {place.stop - place.start} bins, but had {size} when "
                    "its same_events were declared; build the model again"
                )
            table[self._channels.index(name)] = np.where(bins < 0, -1, place.start + bins)
        return table


def _owners(source: Specification) -> dict[tuple[str, str], int]:
    """By channel and template, the place of its sample's record."""
    records, owners = source.overlapping, {}
    linked = {pair for each in records for pair in combinations(sorted(each.channels), 2)}
    unknown = defaultdict[str, list[str]](list)
    for channel in source.ordered:
        places = {r.sample: i for i, r in enumerate(records) if channel.name in r.channels}
        for template in channel.templates:
            if (sample := _sample_of(template, channel, list(places))) is None:
                # A sample that does not enter a channel shares no events there.
                unknown[template.name] += [channel.name] * bool(template.nominal.any())
                continue
            owners[channel.name, template.name] = places[sample]
            if any(each.kind == "shapesys" for each in template.per_bin.values()):
                raise InputError(
                    f"the shapesys of sample {template.name!r} cannot be correlated between "
                    "channels that hold the same events; use a staterror"
                )
    for name, channels in unknown.items():
        for one, other in linked.intersection(combinations(channels, 2)):
            raise InputError(
                f"channels {one!r} and {other!r} hold the same events, but those of sample "
                f"{name!r} are not known; add them to same_events"
            )
    return owners


def _sample_of(template: Template, channel: Channel, samples: Sequence[str]) -> str | None:
    """The sample that a template is, or is a piece of."""
    if whole := [name for name in (template.name, template.process) if name in samples]:
        return whole[0]
    # A workspace keeps only names. A piece's extends its sample's: by numbers, unless it is empty.
    found = [name for name in samples if template.name.startswith(f"{name}_")]
    if template.nominal.any():
        stem, names = template.name.rstrip("_0123456789"), {t.name for t in channel.templates}
        found = [name for name in found if len(name) >= len(stem) and name not in names]
    return max(found, key=len, default=None)


def _scaled_to(targets: Floats, table: Ints, weights: Floats) -> Floats:
    """The cells' weights, scaled until each bin's sum is its target."""
    rows, targets = [row + 1 for row in table if row.max() >= 0], np.append(0.0, targets.clip(0))
    for _ in range(_MOST_ROUNDS):
        before = weights
        for row in rows:
            factors = _ratios(targets, np.bincount(row, weights, len(targets)))
            factors[0] = 1.0
            weights = weights * factors[row]
        if np.abs(weights - before).sum() <= _SETTLED * weights.sum():
            break
    return weights


def _ratios(above: Floats, below: np.ndarray) -> Floats:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)


def _off_diagonal(matrix: csr_array) -> csr_array:
    entries = matrix.tocoo()
    kept = (entries.row != entries.col) & (entries.data != 0)
    return csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), matrix.shape)
