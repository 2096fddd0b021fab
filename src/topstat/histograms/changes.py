"""How a variation changes the nominal histograms, and the noise of that change."""

import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat.histograms.histogram import GROUPS, Histogram

# Histograms by sample, then by channel.
Nominal: TypeAlias = Mapping[str, Mapping[str, Histogram]]
# For each varied sample: a factor, or its histograms in the channels that change.
Varied: TypeAlias = Mapping[str, float | Mapping[str, Any]]
# By sample and channel: a row of changes, followed by their spread as in a Histogram.
# Whatever is done to a change is linear, so that its noise is carried along.
Change: TypeAlias = dict[tuple[str, str], Floats]

_CANCELLING = 0.5


def change_of(
    varied: Varied, nominal: Nominal, reference: Varied | None = None, *, independent: str = ""
) -> Change:
    """nominal × (varied/reference − 1), where the reference is by default the nominal.

    Ready-made histograms do not say which events they share. If `independent` is given, they
    share none, and that text seeds their noise; otherwise their noise is not known.
    """
    change = {}
    for sample, given in varied.items():
        if sample not in nominal:
            raise unknown_name("sample", sample, nominal)
        own = nominal[sample]
        bases = _histograms((reference or {}).get(sample, 1.0), own)
        for channel, histogram in _histograms(given, own).items():
            with located(f"sample {sample!r} in {channel!r}"):
                if channel not in bases:
                    raise InputError("it is varied, but has no histogram to be compared with")
                histogram, base = (h.matched(own[channel]) for h in (histogram, bases[channel]))
                seed = isinstance(given, Mapping) and independent
                rows = _difference(histogram, base, f"{seed} {sample} {channel}" if seed else "")
                change[sample, channel] = transferred(rows, base.values, own[channel].values)
    return change


def residuals_of(varied: Varied, nominal: Nominal, reference: Varied | None) -> Change:
    """How a variation changes each of a histogram's `parts`, beyond that bin's relative change."""
    found = {}
    for sample, given in varied.items():
        own = nominal[sample]
        if not isinstance(given, Mapping) or all(each.parts is None for each in own.values()):
            continue
        bases = _histograms((reference or {}).get(sample, 1.0), own)
        for channel, each in _histograms(given, own).items():
            histogram, base = (h.matched(own[channel]) for h in (each, bases[channel]))
            if histogram.parts is not None and base.parts is not None:
                ratio = np.ones(len(base.values))
                np.divide(histogram.values, base.values, out=ratio, where=base.values != 0)
                rows = histogram.part_values - ratio * base.part_values
                found[sample, channel] = transferred(rows, base.values, own[channel].values)
    return found


def transferred(rows: Floats, origin: Floats, target: Floats) -> Floats:
    """Changes of `origin`, as the same relative changes of `target`."""
    overall = np.abs(target).sum() / np.abs(origin).sum() if origin.any() else 1.0
    known = (origin > 0) | (origin * target > 0)
    return rows * np.divide(target, origin, out=np.full(len(origin), overall), where=known)


def relative_rate(changes: Floats, nominal: Floats) -> Floats:
    """By what share each row of changes scales a sample.

    An interference term's total may be zero or below, so its bins count by their sizes.
    """
    cancels = nominal.sum() < _CANCELLING * np.abs(nominal).sum()
    signs = np.where(cancels & (nominal < 0), -1.0, 1.0)
    return changes @ signs / (nominal @ signs or np.inf)


def weighted_sum(terms: Iterable[tuple[float, Change]]) -> Change:
    """Σ weight × change."""
    total: Change = {}
    for weight, change in terms:
        for key, rows in change.items():
            total[key] = total.get(key, 0.0) + weight * rows
    return total


def rate_of(change: Change, nominal: Nominal) -> Change:
    """The part of a change that only scales each sample in each channel."""
    parts = {}
    for (sample, channel), rows in change.items():
        own = nominal[sample][channel].values
        parts[sample, channel] = np.outer(relative_rate(rows, own), own)
    return parts


def shape_of(change: Change, nominal: Nominal) -> Change:
    """The change once each varied histogram is scaled back to its nominal total."""
    parts: Change = {}
    for (sample, channel), rate in rate_of(change, nominal).items():
        factor = 1 + relative_rate(rate[0], nominal[sample][channel].values)
        parts[sample, channel] = (change[sample, channel] - rate) / (factor if factor > 0 else 1.0)
    return parts


def expected_by_channel(nominal: Nominal) -> dict[str, Floats]:
    """The sum of all the samples."""
    totals: dict[str, Floats] = {}
    for channels in nominal.values():
        for name, histogram in channels.items():
            totals[name] = totals.get(name, 0.0) + histogram.values
    return totals


def in_data_errors(rows: Floats, expected: Floats) -> Floats:
    """Changes of a channel's bins, over the Poisson errors of its expected data."""
    return rows / np.sqrt(np.where(expected > 0, expected, np.inf))


def spread_of(histogram: Histogram, seed: str) -> Floats:
    """A histogram's spread or, if it has none, a random one with its variances."""
    if histogram.spread is not None:
        return histogram.spread
    if histogram.variances is None:
        raise InputError("it has no variances, so its noise is unknown")
    rng = np.random.default_rng(zlib.crc32(seed.encode()))
    signs = rng.choice([-1.0, 1.0], (GROUPS, len(histogram.values)))
    return signs * np.sqrt(histogram.variances / GROUPS)


def _histograms(given: Any, nominal: Mapping[str, Histogram]) -> dict[str, Histogram]:
    if isinstance(given, Mapping):
        return {channel: Histogram.of(histogram) for channel, histogram in given.items()}
    if not 0 < given < np.inf:
        raise InputError(f"a rate's factor must be above zero, not {given}")
    return {channel: histogram * given for channel, histogram in nominal.items()}


def _difference(varied: Histogram, base: Histogram, seed: str) -> Floats:
    rows = np.zeros((1 + GROUPS, len(base.values)))
    rows[0] = varied.values - base.values
    if seed or (varied.spread is not None and base.spread is not None):
        ratio = np.divide(varied.values, base.values, out=1 + rows[1], where=base.values != 0)
        # Both sides of a variation are compared with one base, which keeps its seed.
        rows[1:] = spread_of(varied, seed) - ratio * spread_of(base, f"{base.total!r}")
    return rows
