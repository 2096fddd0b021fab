"""A mixture as plain JSON."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from topstat._support.errors import InputError, unknown_name
from topstat._support.storage.files import FORMAT, check_format
from topstat._support.storage.settings import MOST_PARTS, Settings
from topstat.events.fingerprints import Fingerprints
from topstat.model.parameters import Parameters
from topstat.unbinned.density import Density
from topstat.unbinned.subsample import Amount, Subsample

Readers = Mapping[str, Callable[[Mapping[str, Any]], Density]]


class StoredDensity(Settings):
    """A density in a file, with the name of its class."""

    kind: str
    content: dict[str, Any]
    trained_on: dict[str, Any] | None = None

    @staticmethod
    def of(density: Density) -> dict[str, Any]:
        """Plain JSON of this form."""
        seen = {"trained_on": density.trained_on.to_dict()} if density.trained_on else {}
        return {"kind": type(density).__name__, "content": density.to_dict(), **seen}

    def read(self, readers: Readers) -> Density:
        """The density, from the reader for its kind."""
        if self.kind not in readers:
            raise unknown_name("kind of density", self.kind, readers)
        density = readers[self.kind](self.content)
        if self.trained_on:
            # Some densities are frozen.
            object.__setattr__(density, "trained_on", Fingerprints.from_dict(self.trained_on))
        return density


class _StoredSubsample(Settings):
    name: str
    cut: str | None
    events: PositiveFloat | None
    extended: bool
    amounts: dict[str, Amount]
    acceptance: list[float] | list[list[float]] | None
    signal: StoredDensity
    backgrounds: dict[str, StoredDensity] = Field(max_length=MOST_PARTS)

    @field_validator("acceptance")
    @classmethod
    def _is_a_grid(cls, rows: Any) -> Any:
        if len({np.size(row) for row in rows or ()}) > 1:
            raise InputError("its rows must have the same length")
        return rows


class _StoredParameter(Settings):
    start: float
    lower: float
    upper: float | None
    fixed: bool


class StoredMixture(Settings):
    """The contents of model.json."""

    format: int
    model: Literal["mixture"]
    poi: str
    parameters: dict[str, _StoredParameter]
    priors: dict[str, Amount]
    subsamples: list[_StoredSubsample] = Field(max_length=MOST_PARTS)

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> "StoredMixture":
        """Check a file's contents."""
        check_format(content)
        stored = cls.from_dict(content)
        if not stored.subsamples:
            raise InputError("subsamples: there are none")
        return stored

    def build_subsamples(self, readers: Readers) -> list[Subsample]:
        """The subsamples, with each density read by the function for its kind."""
        return [
            Subsample(
                name=part.name,
                signal=part.signal.read(readers),
                backgrounds={name: each.read(readers) for name, each in part.backgrounds.items()},
                amounts=part.amounts,
                extended=part.extended,
                cut=part.cut,
                events=part.events,
                acceptance=None if part.acceptance is None else np.array(part.acceptance),
            )
            for part in self.subsamples
        ]

    def restore(self, parameters: Parameters) -> Parameters:
        """Give fresh parameters the starts, bounds and flags that were saved."""
        saved = {name: each for name, each in self.parameters.items() if name in parameters.names}
        bounds = {n: (p.lower, math.inf if p.upper is None else p.upper) for n, p in saved.items()}
        bounded = parameters.with_bounds(bounds).with_poi(self.poi)
        started = replace(bounded, start=bounded.values({n: p.start for n, p in saved.items()}))
        return started.with_fixed({name: p.start for name, p in saved.items() if p.fixed})


def to_stored(
    subsamples: Sequence[Subsample], priors: Mapping[str, Amount], parameters: Parameters
) -> dict[str, Any]:
    """What `StoredMixture.read` takes."""
    stored = StoredDensity.of
    columns = (parameters.start, parameters.lower, parameters.upper, parameters.fixed)
    rows = zip(parameters.names, *(column.tolist() for column in columns), strict=True)
    return {
        "format": FORMAT,
        "model": "mixture",
        "poi": parameters.poi,
        "parameters": {
            name: {"start": x, "lower": low, "upper": high if high < math.inf else None, "fixed": f}
            for name, x, low, high, f in rows
        },
        "priors": dict(priors),
        "subsamples": [
            {
                "name": part.name,
                "cut": part.cut,
                "events": part.events,
                "extended": part.extended,
                "amounts": dict(part.amounts),
                "acceptance": None if part.acceptance is None else part.acceptance.tolist(),
                "signal": stored(part.signal),
                "backgrounds": {name: stored(each) for name, each in part.backgrounds.items()},
            }
            for part in subsamples
        ],
    }
