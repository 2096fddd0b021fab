"""Systematic shifts: how far the fitted value moves when the toys' source changes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from topstat.arrays import Floats
from topstat.ensembles.calibration import Slope
from topstat.ensembles.estimates import Estimate, Number, Quantiles
from topstat.ensembles.influence import Effects
from topstat.ensembles.recording import Recorded
from topstat.ensembles.sources import Source
from topstat.ensembles.toys import Point, Toys
from topstat.errors import located
from topstat.events.variations import Combination, check_family, to_one_sigma
from topstat.likelihood.base import Likelihood


@dataclass(frozen=True, eq=False)
class Systematic:
    """Varied sources of toys: `up` alone, `up` and `down`, or a family's `members`.

    They are compared with `nominal`, or else with the ensemble's reference point. `model`
    fits them instead of the ensemble's own. `in_total` is False for a shift that is no
    uncertainty in its own right. The variations span `confidence` per cent, if that is given.
    With `at_least_error`, a shift smaller than its error is quoted as that error.
    """

    name: str
    up: Source | None = None
    down: Source | None = None
    nominal: Source | None = None
    model: Likelihood | None = None
    in_total: bool = True
    members: Sequence[Source] = ()
    combine: Combination | None = None
    confidence: float | None = None
    at_least_error: bool = False

    def __post_init__(self) -> None:
        with located(f"systematic {self.name!r}"):
            sides = sum(side is not None for side in (self.up, self.down))
            check_family(self.up is not None, sides, len(self.members), self.combine)

    @property
    def labels(self) -> list[str]:
        """What its points are called."""
        sides = map(str, range(1, len(self.members) + 1)) if self.members else ("up", "down")
        names = ["nominal", *sides][: 1 + len(self._varied)]
        return [f"{self.name}:{name}" for name in names]

    def points(self, model: Likelihood, reference: Source, *, paired: bool = True) -> list[Point]:
        """The nominal point and the varied ones, which draw paired toys."""
        nominal = self.nominal or reference
        sources = [nominal, *(source.varied_from(nominal) for source in self._varied)]
        sources = [source.paired_with(sources) for source in sources] if paired else sources
        return [Point(self.model or model, source, stream=self.name) for source in sources]

    @property
    def _varied(self) -> Sequence[Source]:
        return self.members or [side for side in (self.up, self.down) if side is not None]


@dataclass(frozen=True)
class Shift(Estimate):
    """A signed shift, divided by the calibration slope, with each side's own beside it.

    Two sides give half their difference or, if both move the same way, the larger. `quoted`,
    where it was asked for, is the larger of the shift's size and its error. `at_bound` says
    that a bound of the POI may cut the shift short, and `failed` counts its failed toys.
    """

    up: Estimate | None = None
    down: Estimate | None = None
    quoted: Number | None = None
    at_bound: bool | None = None
    failed: int | None = None

    @property
    def counted(self) -> Estimate:
        """What enters a total."""
        value = self.value if self.quoted is None else self.quoted
        return Estimate(value, self.error, self.pool_error)


@dataclass(frozen=True, eq=False)
class Centre:
    """A source's median fit minus its truth, and how its events and its toys each move that."""

    bias: float
    effects: Effects
    per_toy: Floats = field(default_factory=lambda: np.zeros(2))

    @classmethod
    def of(cls, toys: Toys | Recorded) -> Self:
        """From toys. Those that failed are NaN."""
        values = toys.values
        quantiles = Quantiles(values)
        if len(quantiles) < 2:
            return cls(math.nan, Effects(), np.full(len(values), np.nan))
        median = quantiles.at(0.5)
        per_toy = np.sign(values - median) * quantiles.sparsity(0.5) / 2
        return cls(median - toys.true_value, toys.influence.centre, per_toy)


def measure_shift(systematic: Systematic, centres: Sequence[Centre], slope: Slope) -> Shift:
    """The shift between a systematic's nominal centre, which comes first, and the others."""
    factor, (nominal, *varied) = to_one_sigma(systematic.confidence) / slope.value, centres

    def difference(first: Centre, second: Centre) -> Estimate:
        return _weighted_sum([(1.0, first), (-1.0, second)], slope).scaled(factor)

    sides = []
    if systematic.combine:
        weights = _family_weights(systematic.combine, np.array([c.bias for c in centres]))
        found = _weighted_sum(list(zip(weights, centres, strict=True)), slope).scaled(abs(factor))
    else:
        sides = [difference(side, nominal) for side in varied]
        found = max(sides, key=lambda side: abs(side.value))
        if len(sides) == 2 and not sides[0].value * sides[1].value > 0:
            found = difference(*varied).scaled(0.5)
    shift = Shift(found.value, found.error, found.pool_error, *sides[:2])  # type: ignore[arg-type]
    quoted = max(abs(found.value), found.error)
    return replace(shift, quoted=quoted) if systematic.at_least_error else shift


def _family_weights(combine: Combination, biases: Floats) -> Floats:
    """The derivatives of a family's size by each centre. Weighted by them, those add up to it."""
    shifts, weights = biases[1:] - biases[0], np.zeros(len(biases) - 1)
    if combine == "replicas":
        weights = (shifts - shifts.mean()) / (len(shifts) - 1)
    elif combine == "hessian":
        weights = np.outer(shifts[::2] - shifts[1::2], [0.25, -0.25]).ravel()
    elif combine == "symmetric-hessian":
        weights = shifts
    else:
        largest = np.abs(shifts).argmax()
        weights[largest] = shifts[largest]
    weights = weights / (math.sqrt(abs(weights @ shifts)) or 1.0)
    return np.append(-weights.sum(), weights)


def _weighted_sum(terms: Sequence[tuple[float, Centre]], slope: Slope) -> Estimate:
    """Noise that paired toys or shared events give to several terms cancels in its error.

    The sum will be divided by the slope, so its error counts the slope's.
    """
    per_toy = np.sum([weight * centre.per_toy for weight, centre in terms], axis=0)
    per_toy = per_toy[np.isfinite(per_toy)]
    if len(per_toy) < 2:
        return Estimate()
    value = float(sum(weight * centre.bias for weight, centre in terms))
    lever = value / slope.value
    effects = [(weight, centre.effects) for weight, centre in terms]
    pool = Effects.combine([*effects, (-lever, slope.effects)])
    noise = math.hypot(math.sqrt(np.mean(per_toy**2) / len(per_toy)), lever * slope.noise)
    return Estimate(value, noise).with_pool(pool.error)


def quadrature_sum(shifts: Iterable[Estimate]) -> Estimate:
    """The total of independent shifts."""
    parts = list(shifts)
    total = math.hypot(*(part.value for part in parts))
    weights = [part.value / total if total else 1.0 for part in parts]
    error = math.hypot(*(w * part.error for w, part in zip(weights, parts, strict=True)))
    pool = math.hypot(*(w * part.pool_error for w, part in zip(weights, parts, strict=True)))
    return Estimate(total, error, pool)
