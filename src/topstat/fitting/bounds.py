"""What bounds did to a result, for its reader."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from topstat._support.arrays import Bools, Floats
from topstat.model.parameters import Parameters

_MOST_LISTED = 6


@dataclass(frozen=True)
class BoundNotes:
    """The parameters that a bound `held` in a result's fits, each with that bound.

    `widened` has those that went past a default bound which nobody stated, with that default.
    `at_zero_rate` are held because a bin's rate cannot go below zero.
    """

    held: dict[str, float] = field(default_factory=dict)
    widened: dict[str, float] = field(default_factory=dict)
    at_zero_rate: tuple[str, ...] = ()

    @classmethod
    def of(cls, parameters: Parameters, values: Floats, at_bound: Bools | None = None) -> Self:
        """From one fit. `at_bound` adds what the minimiser found to be held by a zero rate."""
        # The range of a flat prior is a part of the model, and no accident.
        floating, wide = ~(parameters.fixed | parameters.flat), parameters.widened
        on_bound = floating & ((values <= wide.lower) | (values >= wide.upper))
        usual = np.clip(values, *parameters.usual)
        held, widened = (
            {parameters.names[i]: float(usual[i]) for i in np.flatnonzero(chosen)}
            for chosen in (on_bound & (values == usual), floating & (np.abs(values - usual) > 0))
        )
        loose = floating & ~(on_bound | parameters.derived)
        pinned = np.flatnonzero(False if at_bound is None else at_bound & loose)
        return cls(held, widened, tuple(parameters.names[i] for i in pinned))

    def __or__(self, other: Self) -> Self:
        pinned = tuple(dict.fromkeys(self.at_zero_rate + other.at_zero_rate))
        return type(self)(self.held | other.held, self.widened | other.widened, pinned)

    def apart_from(self, *names: str | None, hidden: bool = False) -> Self:
        """Without the bounds of a result's own parameters, which it shows in its own way.

        If they are `hidden`, nothing at all is said of them.
        """
        held = {name: bound for name, bound in self.held.items() if name not in names}
        if not hidden:
            return type(self)(held, self.widened, self.at_zero_rate)
        widened = {name: bound for name, bound in self.widened.items() if name not in names}
        return type(self)(held, widened, tuple(n for n in self.at_zero_rate if n not in names))

    @property
    def warning(self) -> str:
        """That the result depends on bounds, and what to do; empty if it does not."""
        parts = []
        if self.held:
            parts.append(
                f"THIS RESULT DEPENDS ON A BOUND: a fit ends against that of {_listed(self.held)}. "
                + advice([*self.held])
            )
        if self.at_zero_rate:
            parts.append(
                "A bin's expected count is at zero, which acts as a bound on "
                f"{shortened(self.at_zero_rate)}."
            )
        return " ".join(parts)

    def __str__(self) -> str:
        widened = "The model states no bounds for these, so the fit went past the usual ones: "
        return f"{self.warning} {f'{widened}{_listed(self.widened)}.' * bool(self.widened)}".strip()

    def to_dict(self) -> dict[str, Any]:
        """The keys that a result's JSON gains. There are none if no bound mattered."""
        entries = {
            "held_by_bounds": self.held,
            "widened_bounds": self.widened,
            "at_zero_rate": list(self.at_zero_rate),
            "warning": self.warning,
        }
        return {key: entry for key, entry in entries.items() if entry}


def advice(names: Sequence[str]) -> str:
    """What to do about the bounds that hold these parameters."""
    return f"Unless the bound is physical, widen it: --bounds '{names[0]}=LOW,HIGH'."


def _listed(bounds: dict[str, float]) -> str:
    return shortened(f"{name} ({bound:g})" for name, bound in bounds.items())


def shortened(texts: Iterable[str]) -> str:
    """The first few of a list, and how many more there are."""
    listed = list(texts)
    more = len(listed) - _MOST_LISTED
    return ", ".join(listed[:_MOST_LISTED]) + f" and {more} more" * (more > 0)
