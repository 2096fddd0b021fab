"""A likelihood's named parameters."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from topstat._support.arrays import Bools, Floats, Ints
from topstat._support.errors import InputError, unknown_name
from topstat.model.quantities import Quantities

# All parameters' values in their order, or by name those that differ from the starting values.
Values: TypeAlias = ArrayLike | Mapping[str, float]
Setting = TypeVar("Setting")

# How far a bound that nobody stated gives way.
FARTHEST = 1e12
# How nearly a value that is given for a derived quantity must be its formula's, as a share of
# that and of its scale.
_AGREEMENT = 1e-3
# A POI is independent of others if this share of its slopes is left without theirs.
_INDEPENDENT = 1e-6


@dataclass(frozen=True, eq=False)
class Parameters:
    """Names, starting values and bounds, with one array entry per parameter.

    `scale` is a rough size of each parameter's error. `constrained` marks those that have
    auxiliary data. `pois` names the parameters of interest, of which there may be any number.

    `soft` has a row for the lower bounds and one for the upper. It holds those that are only a
    format's defaults, which fits go past, and NaN for the rest. `uniform` names the systematics
    that have no constraint, but a flat prior within their bounds.

    The last parameters may be derived `quantities`, which are formulas of the others.
    """

    names: tuple[str, ...]
    start: Floats
    lower: Floats
    upper: Floats
    scale: Floats
    fixed: Bools
    constrained: Bools
    pois: tuple[str, ...]
    soft: Floats = field(default_factory=lambda: np.full((2, 1), math.nan))
    uniform: tuple[str, ...] = ()
    quantities: Quantities | None = None

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        """A parameter's position."""
        if name not in self._positions:
            raise unknown_name("parameter", name, self.names)
        return self._positions[name]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names)}

    @cached_property
    def flat(self) -> Bools:
        """Which are `uniform`."""
        return np.isin(self.names, self.uniform)

    @cached_property
    def derived(self) -> Bools:
        """Which are derived quantities."""
        return np.arange(len(self)) >= (self.quantities.first if self.quantities else len(self))

    @property
    def still(self) -> Bools:
        """Which cannot move in a fit: the fixed ones, and those derived from them alone."""
        still = self.fixed.copy()
        if self.quantities:
            still[self.derived] |= ~(self.quantities.reads & ~self.fixed).any(axis=1)
        return still

    @property
    def freedom(self) -> int:
        """How many degrees of freedom a fit takes from the bins."""
        known = self.fixed | self.constrained
        return int(np.sum(~known & ~self.derived)) - int(np.sum(known & self.derived))

    def inputs_of(self, name: str) -> list[str]:
        """The parameters that a derived quantity depends on. Any other is its own input."""
        if not (self.quantities and name in self.quantities.names):
            return [name]
        reads = self.quantities.reads[self.index(name) - self.quantities.first]
        return [self.names[i] for i in np.flatnonzero(reads)]

    def matching(self, pattern: str) -> Ints:
        """The positions of one parameter, of a modifier's bins, or of a pattern such as "JES_*"."""
        if pattern in self._positions:
            return np.array([self.index(pattern)])
        # Brackets number a parameter's bins, so they are no wildcards here.
        literal = pattern.replace("[", "[[]")
        found = [fnmatchcase(n, literal) or fnmatchcase(stem(n), literal) for n in self.names]
        if not any(found):
            raise unknown_name("parameter", pattern, dict.fromkeys(map(stem, self.names)))
        return np.flatnonzero(found)

    def expanded(self, settings: Mapping[str, Setting]) -> dict[str, Setting]:
        """Settings by pattern, as settings by name. The narrowest pattern that matches counts."""
        matches = [(self.matching(pattern), each) for pattern, each in settings.items()]
        matches.sort(key=lambda match: -len(match[0]))
        return {self.names[i]: each for found, each in matches for i in found.tolist()}

    @cached_property
    def usual(self) -> Floats:
        """The lower and the upper bounds as they are before any gives way."""
        return np.where(np.isnan(self.soft), [self.lower, self.upper], self.soft)

    @cached_property
    def widened(self) -> Self:
        """These parameters with the bounds that fits keep to."""
        bounds = np.array([self.lower, self.upper])
        widest = np.where(np.isnan(self.soft), bounds, [[-FARTHEST], [FARTHEST]])
        same = np.array_equal(bounds, widest)
        return self if same else replace(self, lower=widest[0], upper=widest[1])

    @property
    def limits(self) -> Floats:
        """The lower and the upper bounds as iminuit takes them: they coincide where fixed."""
        bounds = np.where(self.fixed, self.start, [self.lower, self.upper])
        return np.where(np.abs(bounds) == FARTHEST, np.copysign(np.inf, bounds), bounds)

    @property
    def poi(self) -> str | None:
        """The first parameter of interest, if there is any."""
        return self.pois[0] if self.pois else None

    @property
    def poi_index(self) -> int:
        """The position of the first parameter of interest, which must exist."""
        if self.poi is None:
            raise InputError("the model has no parameter of interest; choose one with --poi")
        return self.index(self.poi)

    @property
    def poi_indices(self) -> list[int]:
        """The positions of all the parameters of interest, of which there must be one."""
        return [self.poi_index, *map(self.index, self.pois[1:])]

    def independent_pois(self, values: Floats) -> list[int]:
        """The places among the POIs of as many as vary independently near these values.

        Those that are not derived are chosen first.
        """
        pois = self.poi_indices
        places = sorted(range(len(pois)), key=lambda place: bool(self.derived[pois[place]]))
        if not self.quantities:
            return places
        read = self.quantities.reads.any(axis=0) & ~self.fixed
        slopes = self.quantities.jacobian(values)[:, read] * self.scale[read]
        # A fixed quantity has taken a direction away already.
        tied = [(-1, i) for i in np.flatnonzero(self.derived & self.fixed).tolist()]
        spanned, found = np.zeros((0, read.sum())), []
        for place, i in [*tied, *((place, pois[place]) for place in places)]:
            rest = slopes[i] - spanned @ slopes[i] @ spanned
            if is_new := np.linalg.norm(rest) > _INDEPENDENT * np.linalg.norm(slopes[i]):
                spanned = np.vstack([spanned, rest / np.linalg.norm(rest)])
            if place >= 0 and (is_new or not (read[i] or self.derived[i])):
                found.append(place)
        return found

    def values(self, changes: Mapping[str, float], *, base: Floats | None = None) -> Floats:
        """The starting values, or `base`, with some changed to values within their bounds.

        Derived quantities follow from the others, and a value that contradicts that is refused.
        """
        values = self.completed(self._changed(changes, base))
        for name in changes if self.quantities else ():
            i = self.index(name)
            if not np.isclose(changes[name], values[i], _AGREEMENT, _AGREEMENT * self.scale[i]):
                raise InputError(
                    f"{name} is derived from {', '.join(self.inputs_of(name))}, which make it "
                    f"{values[i]:g} and not {changes[name]:g}; set those instead"
                )
        return values

    def completed(self, values: Floats) -> Floats:
        """These values, with each derived quantity's from its formula."""
        if not self.quantities:
            return values
        found = self.quantities.values(values)
        return np.append(values[~self.derived], np.where(np.abs(found) < FARTHEST, found, FARTHEST))

    def _restarted(self, start: Floats) -> Self:
        """With this start, which the derived quantities follow unless they are fixed."""
        following = np.clip(self.completed(start), self.lower, self.upper)
        return replace(self, start=np.where(self.derived & ~self.fixed, following, start))

    def _changed(self, changes: Mapping[str, float], base: Floats | None = None) -> Floats:
        values = np.array(self.start if base is None else base, dtype=np.float64)
        for name, value in changes.items():
            i = self.index(name)
            low, high = self.widened.lower[i], self.widened.upper[i]
            if not low <= value <= high:
                raise InputError(f"{name} = {value:g} is outside its bounds, {low:g} to {high:g}")
            values[i] = value
        return values

    def ordered(self, values: Values) -> Floats:
        """An array with a value for each parameter."""
        if isinstance(values, Mapping):
            return self.values(values)
        array = np.array(values, dtype=np.float64)
        if array.shape != (len(self),):
            raise InputError(f"expected {len(self)} parameter values, got {array.size}")
        return self.completed(array)

    def with_fixed(self, values: Mapping[str, float]) -> Self:
        """These parameters with some, given by name or pattern, held at the given values."""
        values = self.expanded(values)
        held = np.array([name in values for name in self.names])
        return replace(self, fixed=self.fixed | held)._restarted(self._changed(values))

    def with_free(self, patterns: Iterable[str]) -> Self:
        """These parameters with some, given by name or pattern, no longer fixed."""
        fixed = self.fixed.copy()
        for name in self.expanded(dict.fromkeys(patterns)):
            i = self.index(name)
            if self.lower[i] == self.upper[i]:
                raise InputError(f"both bounds of {name} are {self.lower[i]:g}; give it others")
            fixed[i] = False
        return replace(self, fixed=fixed)._restarted(self.start)

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> Self:
        """These parameters with new bounds, by name or pattern, and starts moved inside them."""
        lower, upper, start = self.lower.copy(), self.upper.copy(), self.start.copy()
        soft = self.soft + np.zeros(len(self))
        for name, (low, high) in self.expanded(bounds).items():
            if not low < high:
                raise InputError(f"the bounds of {name} must rise, but are {low:g} and {high:g}")
            i = self.index(name)
            lower[i], upper[i], soft[:, i] = low, high, math.nan
            start[i] = min(max(start[i], low), high)
        return replace(self, lower=lower, upper=upper, soft=soft)._restarted(start)

    def set_like(self, other: Self) -> Self:
        """With the starts, bounds and fixed flags that its independent ones have in `other`."""
        places = np.array([other._positions.get(name, -1) for name in self.names])
        same = (places >= 0) & ~self.derived

        def taken(key: str) -> Any:
            theirs = np.broadcast_to(getattr(other, key).T, (len(other), 2)[: 1 + (key == "soft")])
            return np.where(same, theirs[places].T, getattr(self, key))

        changed = replace(self, **{key: taken(key) for key in ("lower", "upper", "fixed", "soft")})
        return changed._restarted(taken("start"))

    def with_poi(self, names: str | Iterable[str]) -> Self:
        """These parameters with another parameter of interest, or several, or none."""
        pois = (names,) if isinstance(names, str) else tuple(names)
        if twice := [name for name in pois if pois.count(name) > 1]:
            raise InputError(f"{twice[0]} is given twice as a parameter of interest")
        return replace(self, pois=tuple(self.names[self.index(name)] for name in pois))


def check_within(name: str, bounds: ArrayLike, widest: tuple[float, float]) -> None:
    """Refuse bounds that go beyond those in which a model holds."""
    low, high = np.asarray(bounds)
    if low < widest[0] or high > widest[1]:
        raise InputError(
            f"the model holds only for {name} from {widest[0]:g} to {widest[1]:g}, so its bounds "
            "cannot be wider"
        )


def stem(name: str) -> str:
    """The modifier to which a parameter such as "staterror[3]" belongs."""
    return name.rpartition("[")[0] if name.endswith("]") else name
