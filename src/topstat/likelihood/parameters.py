"""A likelihood's named parameters."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from topstat.arrays import Bools, Floats
from topstat.errors import InputError, unknown_name

# All parameters' values in their order, or by name those that differ from the starting values.
Values: TypeAlias = ArrayLike | Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Parameters:
    """Names, starting values and bounds, with one array entry per parameter.

    `scale` is a rough size of each parameter's error. `constrained` marks those that have
    auxiliary data. `poi` names the parameter of interest, if there is one.
    """

    names: tuple[str, ...]
    start: Floats
    lower: Floats
    upper: Floats
    scale: Floats
    fixed: Bools
    constrained: Bools
    poi: str | None

    def __len__(self) -> int:
        return len(self.names)

    def index(self, name: str) -> int:
        """A parameter's position."""
        if name not in self.names:
            raise unknown_name("parameter", name, self.names)
        return self.names.index(name)

    @property
    def poi_index(self) -> int:
        """The position of the parameter of interest, which must exist."""
        if self.poi is None:
            raise InputError("the model has no parameter of interest; choose one with --poi")
        return self.index(self.poi)

    def values(self, changes: Mapping[str, float], *, base: Floats | None = None) -> Floats:
        """The starting values, or `base`, with some changed to values within their bounds."""
        values = np.array(self.start if base is None else base, dtype=np.float64)
        for name, value in changes.items():
            i = self.index(name)
            if not self.lower[i] <= value <= self.upper[i]:
                raise InputError(
                    f"{name} = {value:g} is outside its bounds, "
                    f"{self.lower[i]:g} to {self.upper[i]:g}"
                )
            values[i] = value
        return values

    def ordered(self, values: Values) -> Floats:
        """An array with a value for each parameter."""
        if isinstance(values, Mapping):
            return self.values(values)
        array = np.array(values, dtype=np.float64)
        if array.shape != (len(self),):
            raise InputError(f"expected {len(self)} parameter values, got {array.size}")
        return array

    def cut(self, name: str, lower: float, upper: float) -> tuple[bool, bool]:
        """Whether each end of a parameter's interval has stopped at its bound."""
        i = self.index(name)
        return bool(lower <= self.lower[i]), bool(upper >= self.upper[i])

    def with_fixed(self, values: Mapping[str, float]) -> Self:
        """These parameters with some held at the given values."""
        held = np.array([name in values for name in self.names])
        return replace(self, start=self.values(values), fixed=self.fixed | held)

    def with_bounds(self, bounds: Mapping[str, tuple[float, float]]) -> Self:
        """These parameters with new bounds, and starting values moved inside them."""
        lower, upper = self.lower.copy(), self.upper.copy()
        for name, (low, high) in bounds.items():
            if not low < high:
                raise InputError(f"the bounds of {name} must rise, but are {low:g} and {high:g}")
            lower[self.index(name)], upper[self.index(name)] = low, high
        return replace(self, lower=lower, upper=upper, start=np.clip(self.start, lower, upper))

    def check_within(self, widest: "Parameters", names: Collection[str]) -> None:
        """Refuse bounds of the named parameters that go beyond those in which a model holds."""
        for i in np.flatnonzero((self.lower < widest.lower) | (self.upper > widest.upper)).tolist():
            if self.names[i] in names:
                raise InputError(
                    f"the model holds only for {self.names[i]} from {widest.lower[i]:g} to "
                    f"{widest.upper[i]:g}, so its bounds cannot be wider"
                )

    def with_poi(self, name: str) -> Self:
        """These parameters with another parameter of interest."""
        return replace(self, poi=self.names[self.index(name)])
