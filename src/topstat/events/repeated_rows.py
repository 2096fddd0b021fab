"""Rows that a data file repeats, told from those that agree by chance."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy.special import gammaln, logsumexp, pdtrc

from topstat._support.arrays import Ints
from topstat._support.errors import InputError
from topstat.events.formats import is_root, open_events
from topstat.events.identity import uniform
from topstat.events.table import PREPARED

_IDENTIFIERS = ("event_id", "event", "eventNumber", "run", "runNumber", "luminosityBlock")
_CHUNK = 250_000
_MOST_COLUMNS = 24
_MOST_ROWS = 500_000
_UNLIKELY = 1e-7
# A column is fine if this share of the distinct rows have a value of their own in it.
_FINE = 0.9
# Correlated columns agree together more often than independent ones: at most this much more.
_CORRELATION = 100
# Placeholders, such as -999, are a few values that any number of events may share.
_FEWEST_VALUES = 3


def check_rows(sources: Sequence[str], used: Iterable[str]) -> None:
    """Refuse files in which more rows are equal than chance explains.

    Of a tree, only the identifiers and the `used` branches are compared: the others are many,
    and may hold objects that cannot be read.
    """
    lengths, listed = [], []
    for source in sources:
        with open_events(source) as file:
            lengths.append(file.length)
            listed.append(file.listed)
    branches = set(listed[0]).intersection(*listed)
    wanted = [*_IDENTIFIERS, *sorted(used), *([] if is_root(sources[0]) else listed[0])]
    names = [name for name in dict.fromkeys(wanted) if name in branches][:_MOST_COLUMNS]
    # A run's own data were checked as they were read, or else drawn with replacement.
    if PREPARED in branches or set(names) <= set(_IDENTIFIERS):
        return
    parts = [part for source in sources for part in _rows(source, names, sum(lengths))]
    hashes, *columns = (np.concatenate(each) for each in zip(*parts, strict=False))
    if share := repeated_share(hashes, columns):
        files = sources[0] + f" and {len(sources) - 1} more" * (len(sources) > 1)
        raise InputError(
            f"{files}: {100 * share:.3g}% of the rows repeat an earlier one, which is more "
            "than chance explains, so events would count twice; remove the duplicates or, if "
            "they are different events, number them in a column event_id"
        )


def repeated_share(hashes: Ints, columns: list[Ints]) -> float:
    """The share of rows that repeat another, or 0 if independent events could agree as often."""
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    if len(first) == len(hashes) or not columns:
        return 0.0
    distinct = (column[first] for column in columns)
    fine = [column for column in distinct if len(np.unique(column)) >= _FINE * len(first)]
    # Each count has at most an even chance of being a multiple of anything.
    chances = [0.5 ** len(counts) if np.gcd.reduce(counts) > 1 else 1.0]
    if fine:
        chances.append(_chance_of_so_many_twins(counts))
        twins, triplets = (np.count_nonzero(counts == k) for k in (2, 3))
        # A tail of triplets is the mark of columns that were all computed from a few values.
        if not 0 < triplets < twins:
            chances += [_chance_in_both(fine[0], other, counts) for other in fine[1:]]
    return 1 - len(first) / len(hashes) if min(chances) < _UNLIKELY else 0.0


def _chance_of_so_many_twins(counts: Ints) -> float:
    """Coincidences that make twins make triplets too, whatever the distribution.

    If nₖ values occur k times, Poisson counts have ⟨n₂⟩² ≤ 3/2 ⟨n₁⟩⟨n₃⟩ by Cauchy-Schwarz. This is
    the exact test of that bound, given the numbers of those values and of their rows.
    """
    singles, twins, triplets = (np.count_nonzero(counts == k) for k in (1, 2, 3))
    moved = np.arange(-min(singles, triplets), twins // 2 + 1)
    sizes = np.array([singles + moved, twins - 2 * moved, triplets + moved])
    logs = -moved * np.log(1.5) - gammaln(sizes + 1).sum(axis=0)
    return float(np.exp(logsumexp(logs[moved <= 0]) - logsumexp(logs)))


def _chance_in_both(one: Ints, other: Ints, counts: Ints) -> float:
    """That so many rows agree in two fine columns, unless one is computed from the other."""
    steps = np.abs(np.diff(np.argsort(np.argsort(other))[np.argsort(one)]))
    found = min(len(np.unique(column[counts > 1])) for column in (one, other))
    if found < _FEWEST_VALUES or np.median(steps) < max(len(one) / _CORRELATION, 5):
        return 1.0
    sizes = (np.unique(column, return_counts=True)[1] for column in (one, other))
    pairs = [1 + each @ (each - 1) / 2 for each in sizes]
    expected = _CORRELATION * pairs[0] * pairs[1] / (len(one) ** 2 / 2)
    return float(pdtrc(found - 1, expected))


def _rows(source: str, names: list[str], total: int) -> Iterator[list[Ints]]:
    """Rows' hashes and numbers' bits. Many rows are sampled by hash, which keeps every copy."""
    with open_events(source) as file:
        for read in file.chunks(names, range(0, file.length or 1, _CHUNK)):
            flat = [c for c in read.values() if isinstance(c, np.ndarray) and c.ndim == 1]
            columns = [
                c.astype(np.float64).view(np.int64) if c.dtype.kind == "f" else c.astype(np.int64)
                for c in flat
                if c.dtype.kind in "biuf"
            ]
            hashes = np.zeros(len(columns[0]) if columns else 0, dtype=np.int64)
            for column in columns:
                hashes = (uniform(hashes ^ column, 0) * 2**53).astype(np.int64)
            kept = hashes / 2**53 * total < _MOST_ROWS
            yield [each[kept] for each in (hashes, *columns)]
