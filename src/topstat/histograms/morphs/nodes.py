"""One channel's histograms at all the generated values, and how their noise is shared."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from scipy.special import chdtr, kl_div

from topstat._support.arrays import Floats
from topstat.histograms.changes import spread_of
from topstat.histograms.histogram import Histogram
from topstat.model.binned.binning import ChannelBinning

# Differences between samples keep at least this share of the noise of independent ones.
_LEAST_DIFFERENCE = 1e-4
_INDEPENDENT = 0.8
_SIGNIFICANT = 1e-4
# The effective events that a bin needs in every sample for its noise to be Gaussian.
_GAUSSIAN = 10.0
_STRAY_EVENTS = 0.1


@dataclass(frozen=True, eq=False)
class Nodes:
    """Each array's first axis runs over the generated values, and its last over the bins."""

    binning: ChannelBinning
    values: Floats
    variances: Floats
    spread: Floats

    @classmethod
    def of(cls, histograms: Sequence[Histogram]) -> Self:
        """From histograms that all have a spread: see `with_spreads`."""
        parts = ([getattr(h, n) for h in histograms] for n in ("values", "variances", "spread"))
        return cls(histograms[0].binning, *map(np.array, parts))

    def without(self, node: int) -> Self:
        parts = (
            np.delete(each, node, axis=0) for each in (self.values, self.variances, self.spread)
        )
        return type(self)(self.binning, *parts)

    @cached_property
    def rows(self) -> Floats:
        """For each value, a row of contents followed by their spread."""
        return np.concatenate([self.values[:, None], self.spread], axis=1)

    @cached_property
    def per_event(self) -> Floats:
        """The effective events that one unit of each sample's contents stands for."""
        sizes, variances = np.abs(self.values).sum(axis=1), self.variances.sum(axis=1)
        known = variances > 0
        usual = sizes[known].sum() / variances.sum() if known.any() else 1.0
        return np.divide(sizes, variances, out=np.full(len(sizes), usual), where=known)

    @cached_property
    def correlation(self) -> Floats:
        """Of the samples' shapes, bin for bin. It is near 1 if they are one sample, reweighted."""
        totals = self.values.sum(axis=1)[:, None, None]
        shares = self.values[:, None] / np.where(totals, totals, np.inf)
        shapes = self.spread - shares * self.spread.sum(axis=-1, keepdims=True)
        errors = np.sqrt(self.variances.sum(axis=0))
        flat = (shapes / np.where(errors > 0, errors, np.inf)).reshape(len(shapes), -1)
        products = flat @ flat.T
        sizes = np.sqrt(np.diag(products)) + 1e-300
        found = products / sizes / sizes[:, None]
        np.fill_diagonal(found, 1.0)
        return found

    @property
    def noise_of_sum(self) -> float:
        """The variance of the samples' sum, over what it would be if they were independent."""
        return max(float(self.correlation.sum()) / len(self.values), 1.0)

    @property
    def are_independent(self) -> bool:
        return self.noise_of_differences > _INDEPENDENT

    def unpaired(self, kept: int) -> Self:
        """With random signs on the groups of all but one sample.

        Unrelated samples often number their events alike. Their groups then have the same sizes,
        and their totals would seem to fluctuate together.
        """
        signs = np.random.default_rng(0).choice([-1.0, 1.0], self.spread.shape[:2])
        signs[kept] = 1.0
        return replace(self, spread=self.spread * signs[..., None].astype(self.spread.dtype))

    @property
    def noise_of_differences(self) -> float:
        """The same for their differences."""
        shared = (self.noise_of_sum - 1) / max(len(self.values) - 1, 1)
        return max(1 - shared, _LEAST_DIFFERENCE)

    def deviances(self, shapes: Floats) -> tuple[float, float]:
        """Against a shape for each sample: that of their sum, and that of their differences."""
        events = self.values.clip(0) * self.per_event[:, None]
        expected = shapes.clip(1e-300) * self.per_event[:, None]
        seen, whole = events.sum(axis=0), expected.sum(axis=0)
        # Stray events in empty regions must not decide.
        common, own = (
            2 * float(kl_div(a + _STRAY_EVENTS, b + _STRAY_EVENTS).sum())
            for a, b in ((seen, whole), (events, expected * (seen / whole)))
        )
        return common / self.noise_of_sum, own / self.noise_of_differences

    @cached_property
    def pooled(self) -> tuple[Floats, Floats]:
        """The relative error of each bin of the samples' sum, and its relative spread."""
        weights = self.per_event[:, None] * np.where(self.values < 0, -1, 1)
        events, errors = np.sum(weights * self.values, axis=0), weights * np.sqrt(self.variances)
        variances = np.sum(errors * (self.correlation @ errors), axis=0).clip(0)
        filled = np.where(events > 0, events, np.inf)
        relative = np.where(events > 0, np.sqrt(variances) / filled, 1.0)
        return relative, np.einsum("kb,kgb->gb", weights, self.spread) / filled


@dataclass(frozen=True, eq=False)
class Monomials:
    """Products of powers of the parameters, rising in degree, with each scaled to −1 to 1.

    With a `mixing`, each has some of those before it taken away.
    """

    centre: Floats
    reach: Floats
    powers: Floats
    mixing: Floats | None = None

    @classmethod
    def of(cls, points: Floats, degree: int) -> Self:
        """All up to a degree that these generated values tell apart."""
        low, high, count = points.min(axis=0), points.max(axis=0), points.shape[1]
        found = cls(
            (low + high) / 2, np.where(high > low, (high - low) / 2, 1), np.zeros((0, count))
        )
        every = (
            each for each in product(range(degree, -1, -1), repeat=count) if sum(each) <= degree
        )
        for powers in sorted(every, key=sum):
            more = replace(found, powers=np.vstack([found.powers, powers]))
            if len(more.powers) <= len(points) and more.are_determined_by(points):
                found = more
        return found

    @staticmethod
    def count(parameters: int, degree: int) -> int:
        """How many a whole polynomial has."""
        return math.comb(parameters + degree, degree)

    @property
    def degrees(self) -> Floats:
        return self.powers.sum(axis=1)

    def at(self, points: Floats) -> Floats:
        """A row for each row of parameter values."""
        plain = np.prod(((points - self.centre) / self.reach)[:, None] ** self.powers, axis=-1)
        return plain if self.mixing is None else plain @ self.mixing

    def orthogonal(self, points: Floats, sizes: Floats) -> Self:
        """On samples of these sizes, so that a misfit common to them all looks like no change."""
        triangle = np.linalg.qr(self.at(points) * np.sqrt(sizes)[:, None]).R
        return replace(self, mixing=np.linalg.inv(triangle) * np.diag(triangle))

    def are_determined_by(self, points: Floats) -> bool:
        return bool(np.linalg.matrix_rank(self.at(points), rtol=1e-10) == len(self.powers))


def with_spreads(histograms: Sequence[Histogram], channel: str) -> list[Histogram]:
    """Ready-made histograms get a random spread with their variances.

    They do not say whether they share events. But if their differences are far smoother than their
    errors allow, they are one sample reweighted, and then share that much of their spread.
    """
    if all(each.spread is not None and each.variances is not None for each in histograms):
        return list(histograms)
    known = all(each.variances is not None for each in histograms)
    histograms = [each if known else each.unweighted() for each in histograms]
    roughness, freedom = _roughness(histograms)
    if not known:
        # The variances then only weigh the samples, and judge what is significant.
        scale = max(roughness / freedom, _LEAST_DIFFERENCE) if freedom else 1.0
        histograms = [replace(h, variances=scale * np.abs(h.values)) for h in histograms]
    smooth = known and freedom and chdtr(freedom, roughness) < _SIGNIFICANT
    own = roughness / freedom if smooth else 1.0
    # Two morphs of one channel must not share their noise.
    seed = zlib.crc32(histograms[0].values.tobytes())
    found = []
    for index, each in enumerate(histograms):
        parts = (spread_of(each, f"{channel} {seed} {name}") for name in (index, "all"))
        spread = np.tensordot(np.sqrt([own, 1 - own]), list(parts), 1)
        found.append(replace(each, spread=spread) if each.spread is None else each)
    return found


def _roughness(histograms: Sequence[Histogram]) -> tuple[float, int]:
    """The χ² of the second differences of neighbouring samples' log ratio, and its freedom."""
    values = np.array([each.values for each in histograms])
    variances = np.array([each.variances for each in histograms])
    usable = (values > 0) & (values**2 > _GAUSSIAN * variances) & (variances > 0)
    logs = np.log(np.where(usable, values, np.nan))
    noise = variances / np.where(usable, values, np.nan) ** 2
    # Triples that share no bin are independent.
    triples = (len(values) - 1, values.shape[1] // 3, 3)
    steps, errors = (
        each[:, : 3 * triples[1]].reshape(triples)
        for each in (np.diff(logs, axis=0), noise[1:] + noise[:-1])
    )
    terms = (steps @ [1, -2, 1]) ** 2 / (errors @ [1, 4, 1])
    return float(np.nansum(terms)), int(np.isfinite(terms).sum())
