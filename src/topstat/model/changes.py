"""What a user changes of a model's parameters, by name, pattern or group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from topstat._support.errors import InputError
from topstat.model.base import Likelihood
from topstat.model.groups import members_of, named_groups


@dataclass(frozen=True, eq=False)
class Changes:
    """The arguments of `load` that have these names. `whole` is the model with all its channels."""

    pois: Sequence[str] | None
    fix: Mapping[str, float]
    free: Sequence[str]
    bounds: Mapping[str, tuple[float, float]]
    freeze: Sequence[str]
    whole: Likelihood

    def applied(self, model: Likelihood) -> Likelihood:
        """The changed model."""
        parameters = model.parameters if self.pois is None else model.parameters.with_poi(self.pois)
        chosen = self._held_or_freed(model.with_parameters(parameters))
        changed = parameters.with_bounds(self.bounds)
        for i in np.flatnonzero(parameters.fixed & (changed.start != parameters.start)).tolist():
            if (name := parameters.names[i]) not in chosen:
                raise InputError(
                    f"{name} is fixed at {parameters.start[i]:g}, outside its new bounds; "
                    "free it, or fix it elsewhere"
                )
        changed = changed.with_free(name for name, value in chosen.items() if value is None)
        held = {name: value for name, value in chosen.items() if value is not None}
        return model.with_parameters(changed.with_fixed(held))

    def within(self, model: Likelihood) -> Self:
        """Without those that name nothing in a model of fewer channels."""

        def is_known(name: str) -> bool:
            try:
                return bool(len(model.parameters.matching(name)))
            except InputError:
                return False

        groups = named_groups(model)
        return replace(
            self,
            pois=self.pois and [*filter(is_known, self.pois)],
            fix={name: value for name, value in self.fix.items() if is_known(name)},
            free=[*filter(is_known, self.free)],
            bounds={name: ends for name, ends in self.bounds.items() if is_known(name)},
            freeze=[name for name in self.freeze if name in groups or is_known(name)],
        )

    def _held_or_freed(self, model: Likelihood) -> dict[str, float | None]:
        """Values by parameter, and None for one that is freed. The narrowest name counts."""
        own = model.parameters
        freed = dict.fromkeys([*self.free, *set(own.pois).intersection(self.bounds)])
        settings: list[dict[int, float | None]] = [
            dict.fromkeys(own.matching(name).tolist(), value)
            for name, value in (freed | dict(self.fix)).items()
        ]
        # A group's members may all have gone with their channels.
        gone = named_groups(self.whole).keys() - named_groups(model).keys() if self.freeze else ()
        frozen: list[dict[int, float | None]] = [
            {i: float(own.start[i]) for i in members_of(model, name)}
            for name in self.freeze
            if name not in gone
        ]
        ordered = sorted([*frozen, *settings], key=lambda each: -len(each))
        return {own.names[i]: value for each in ordered for i, value in each.items()}
