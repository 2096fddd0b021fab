"""Generating and fitting one point's toys, in reproducible blocks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from topstat.arrays import Floats
from topstat.ensembles.influence import Influence
from topstat.ensembles.sources import Source, Supply
from topstat.errors import InputError
from topstat.fitting.batch import Errors, Fits, fit_batch
from topstat.likelihood.base import Likelihood
from topstat.likelihood.parameters import Parameters
from topstat.parallel import map_blocks

_WORK_IN_A_BLOCK = 2**18
_BLOCK_SIZES = (8, 8192)


@dataclass(frozen=True, eq=False)
class Toys:
    """The fits of one point's toys. `data` holds the datasets, where they were kept."""

    parameters: Parameters
    truth: Floats
    fits: Fits
    influence: Influence
    data: Floats | None = None

    def __len__(self) -> int:
        return len(self.fits.status)

    @property
    def true_value(self) -> float:
        """The POI's generated value."""
        return float(self.truth[self.parameters.poi_index])

    @property
    def failed(self) -> int:
        """How many fits failed."""
        return int(np.count_nonzero(~self.fits.valid))

    @property
    def at_bound(self) -> int:
        """How many valid fits have the POI on a bound."""
        on_bound = self.fits.at_bound[:, self.parameters.poi_index]
        return int(np.count_nonzero(self.fits.valid & on_bound))

    @cached_property
    def values(self) -> Floats:
        """The fitted POI, and NaN where the fit failed."""
        return np.where(self.fits.valid, self.fits.values[:, self.parameters.poi_index], np.nan)

    @cached_property
    def errors(self) -> Floats:
        """The POI's error on the side of the truth, or the other where a bound cuts that short."""
        poi, fits = self.parameters.poi_index, self.fits
        below, above = self.values - fits.lower, fits.upper - self.values
        cut_below = fits.lower <= self.parameters.lower[poi]
        cut_above = fits.upper >= self.parameters.upper[poi]
        below, above = (
            np.where(cut_below, np.maximum(below, above), below),
            np.where(cut_above, np.maximum(below, above), above),
        )
        return np.where(self.values > self.true_value, below, above)

    @cached_property
    def pulls(self) -> Floats:
        """(fitted − true)/error."""
        return (self.values - self.true_value) / self.errors


@dataclass(frozen=True)
class Plan:
    """How toys are run. Toy k depends only on the seed, the point's stream and k."""

    toys: int
    seed: int
    errors: Errors
    workers: int | None = None
    keep_data: bool = False

    def __post_init__(self) -> None:
        if self.toys < 1:
            raise InputError(f"the number of toys must be at least 1, not {self.toys}")
        if self.seed < 0:
            raise InputError(f"the seed must not be negative, but is {self.seed}")


@dataclass(frozen=True, eq=False)
class Point:
    """A source and the model that fits its toys. Points with one `stream` draw paired toys."""

    model: Likelihood
    source: Source
    stream: str = ""


def run_points(points: Sequence[Point], plan: Plan, label: str) -> list[Toys]:
    """Generate and fit every point's toys, on all workers."""
    supplies = map_blocks(
        lambda point: point.source.supply(point.model), points, workers=plan.workers
    )
    truths = [
        float(s.truth[p.model.parameters.poi_index]) for p, s in zip(points, supplies, strict=True)
    ]
    # A point is known by its truth, so adding other points leaves its toys as they were.
    points = [
        replace(point, stream=point.stream or f"{truth!r} {truths[:index].count(truth)}")
        for index, (point, truth) in enumerate(zip(points, truths, strict=True))
    ]
    sizes = [_block_size(point.model, s) for point, s in zip(points, supplies, strict=True)]
    for index, point in enumerate(points):
        sizes[index] = min(
            s for p, s in zip(points, sizes, strict=True) if p.stream == point.stream
        )
    blocks = [
        (index, first) for index, size in enumerate(sizes) for first in range(0, plan.toys, size)
    ]

    def run(block: tuple[int, int]) -> tuple[Fits, Any]:
        index, first = block
        return _run_block(points[index], supplies[index], plan, first, sizes[index])

    done = map_blocks(run, blocks, workers=plan.workers, label=label)
    results = []
    for index, (point, supply) in enumerate(zip(points, supplies, strict=True)):
        fits, data = zip(
            *(r for r, b in zip(done, blocks, strict=True) if b[0] == index), strict=True
        )
        columns = {f.name: np.concatenate([getattr(p, f.name) for p in fits]) for f in fields(Fits)}
        kept = np.concatenate(data) if plan.keep_data else None
        results.append(
            Toys(point.model.parameters, supply.truth, Fits(**columns), supply.influence, kept)
        )
    return results


def _block_size(model: Likelihood, supply: Supply) -> int:
    """A power of two that evens out the blocks' work.

    For toys made of events it does not depend on the model, so that all models fit the same.
    """
    work = max(supply.events or 4 * len(model.parameters), 1)
    return int(np.clip(2 ** np.floor(np.log2(_WORK_IN_A_BLOCK / work)), *_BLOCK_SIZES))


def _run_block(point: Point, supply: Supply, plan: Plan, first: int, size: int) -> tuple[Fits, Any]:
    true_value = float(supply.truth[point.model.parameters.poi_index])
    stream = zlib.crc32(point.stream.encode())
    rng = np.random.default_rng(
        np.random.SeedSequence(plan.seed, spawn_key=(stream, first // size))
    )
    # The last block is drawn whole too, so that its toys do not depend on how many are asked for.
    datasets: Any = supply.draw(size, rng)
    datasets = datasets[: plan.toys - first]
    if plan.keep_data and not isinstance(datasets, np.ndarray):
        raise InputError("only a workspace's toys can keep their data")
    tested = None if plan.errors == "none" else true_value
    fits = fit_batch(point.model, datasets, errors=plan.errors, test=tested)
    return fits, datasets if plan.keep_data else None
