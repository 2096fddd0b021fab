"""Systematic shifts: how far the fitted value moves when the toys' source changes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from topstat.ensembles.estimates import Estimate, Quantiles
from topstat.ensembles.influence import Effects
from topstat.ensembles.pool import Pool
from topstat.ensembles.sources import Source
from topstat.ensembles.toys import Point, Toys
from topstat.likelihood.base import Likelihood


@dataclass(frozen=True, eq=False)
class Systematic:
    """Varied sources of toys: `up` alone for a one-sided variation.

    They are compared with `nominal`, or else with the ensemble's reference point. `model`
    fits them instead of the ensemble's own. `in_total` is False for a shift that is no
    uncertainty in its own right.
    """

    name: str
    up: Source
    down: Source | None = None
    nominal: Source | None = None
    model: Likelihood | None = None
    in_total: bool = True

    def points(self, model: Likelihood, reference: Source) -> list[Point]:
        """The nominal, up and down points, which draw paired toys."""
        sources = [self.nominal or reference, self.up, *([self.down] if self.down else [])]
        pools = [source for source in sources if isinstance(source, Pool)]
        paired = [s.paired_with(pools) if isinstance(s, Pool) else s for s in sources]
        return [Point(self.model or model, source, stream=self.name) for source in paired]


@dataclass(frozen=True)
class Shift(Estimate):
    """A signed shift, divided by the calibration slope, with each side's own beside it.

    Two sides give half their difference or, if both move the same way, the larger.
    """

    up: Estimate | None = None
    down: Estimate | None = None


def measure_shift(sides: Sequence[Toys], slope: float) -> Shift:
    """The shift between the medians of a systematic's nominal, up and down toys."""
    nominal, *varied = sides
    up, *others = (_difference(side, nominal).scaled(1 / slope) for side in varied)
    if not others:
        return Shift(up.value, up.error, up.pool_error, up)
    down = others[0]
    if up.value * down.value > 0:
        quoted = max(up, down, key=lambda side: abs(side.value))
    else:
        quoted = _difference(*varied).scaled(0.5 / slope)
    return Shift(quoted.value, quoted.error, quoted.pool_error, up, down)


def _difference(first: Toys, second: Toys) -> Estimate:
    """The difference of two medians' biases. Noise that paired toys share cancels in its error."""
    both = np.isfinite(first.values) & np.isfinite(second.values)
    if np.count_nonzero(both) < 2:
        return Estimate()
    value, per_toy = 0.0, np.zeros(np.count_nonzero(both))
    for sign, toys in ((1, first), (-1, second)):
        quantiles = Quantiles(toys.values)
        median = quantiles.at(0.5)
        value += sign * (median - toys.true_value)
        per_toy += sign * np.sign(toys.values[both] - median) * quantiles.sparsity(0.5) / 2
    pool = Effects.combine([(1.0, first.influence.centre), (-1.0, second.influence.centre)])
    noise = float(np.sqrt(np.mean(per_toy**2) / len(per_toy)))
    return Estimate(value, noise).with_pool(pool.error)


def quadrature_sum(shifts: Iterable[Estimate]) -> Estimate:
    """The total of independent shifts."""
    parts = list(shifts)
    total = math.hypot(*(part.value for part in parts))
    weights = [part.value / total if total else 1.0 for part in parts]
    error = math.hypot(*(w * part.error for w, part in zip(weights, parts, strict=True)))
    pool = math.hypot(*(w * part.pool_error for w, part in zip(weights, parts, strict=True)))
    return Estimate(total, error, pool)
