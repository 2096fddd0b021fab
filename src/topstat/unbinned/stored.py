"""A mixture as plain JSON."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from topstat._support.errors import InputError
from topstat._support.plugins import Registry
from topstat._support.storage.files import FORMAT, LARGEST_NUMBER, check_format
from topstat._support.storage.settings import MOST_PARTS, Settings
from topstat.events.fingerprints import Fingerprints
from topstat.model.parameters import Parameters
from topstat.unbinned.density import Density
from topstat.unbinned.responses import Responses
from topstat.unbinned.subsample import Amount, Subsample

# Format 2 allows more than two axes and several parameters of interest, and format 3 responses.
# A mixture is written in the first format that holds it, which is a part of the later ones.
_NEWEST_FORMAT = 3


def _checked(found: Any) -> Any:
    if not (isinstance(found, type) and issubclass(found, Density) and hasattr(found, "from_dict")):
        raise InputError(f"{found!r:.80} is not a subclass of topstat.Density with a from_dict")
    return found


DENSITIES = Registry("kind of density", "densities", _checked)


class StoredDensity(Settings):
    """A density in a file, with the name under which its class is registered."""

    kind: str
    content: dict[str, Any]
    trained_on: dict[str, Any] | None = None

    @staticmethod
    def of(density: Density) -> dict[str, Any]:
        """Plain JSON of this form."""
        content, own = density.to_dict(), type(density)
        if (kind := DENSITIES.name_of(own)) is None:
            raise InputError(
                f"a {own.__name__} cannot be saved, since nothing could load it again; register "
                f'"{own.__module__}:{own.__qualname__}" as an entry point of topstat.densities'
            )
        seen = {"trained_on": density.trained_on.to_dict()} if density.trained_on else {}
        return {"kind": kind, "content": content, **seen}

    def read(self) -> Density:
        """The density, from the class that is registered for its kind."""
        entry, kind = DENSITIES.entry(self.kind), DENSITIES[self.kind]
        try:
            density: Density = kind.from_dict(self.content)
        except Exception as error:
            # topstat's own densities check what they read. Those of other packages need not.
            if isinstance(error, InputError) or not entry.package:
                raise
            raise InputError(
                f"the package {entry.owner} cannot read this {self.kind} ({type(error).__name__}: "
                f"{error}); the file is damaged, or another version of that package wrote it"
            ) from error
        if not isinstance(density, kind):
            raise InputError(f"{kind.__name__}.from_dict must return a {kind.__name__}")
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
    acceptance: list[Any] | None
    signal: StoredDensity
    backgrounds: dict[str, StoredDensity] = Field(max_length=MOST_PARTS)
    responses: dict[str, Any] | None = None

    @field_validator("acceptance")
    @classmethod
    def _is_a_grid(cls, rows: Any) -> Any:
        cells = [rows or []]
        while all(isinstance(row, list) for row in cells) and len(set(map(len, cells))) == 1:
            cells = [cell for row in cells for cell in row]
        if any(isinstance(cell, list) for cell in cells):
            raise InputError("its rows must have the same length")
        if not all(isinstance(cell, int | float) and abs(cell) <= LARGEST_NUMBER for cell in cells):
            raise InputError(f"it must hold numbers of up to {LARGEST_NUMBER:g}")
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
    poi: str | list[str]
    parameters: dict[str, _StoredParameter]
    priors: dict[str, Amount]
    subsamples: list[_StoredSubsample] = Field(max_length=MOST_PARTS)

    @classmethod
    def read(cls, content: Mapping[str, Any]) -> "StoredMixture":
        """Check a file's contents."""
        check_format(content, newest=_NEWEST_FORMAT)
        stored = cls.from_dict(content)
        if not stored.subsamples:
            raise InputError("subsamples: there are none")
        return stored

    def build_subsamples(self) -> list[Subsample]:
        """The subsamples, with each density read by the class for its kind."""
        return [
            Subsample(
                name=part.name,
                signal=part.signal.read(),
                backgrounds={name: each.read() for name, each in part.backgrounds.items()},
                amounts=part.amounts,
                extended=part.extended,
                cut=part.cut,
                events=part.events,
                acceptance=None if part.acceptance is None else np.array(part.acceptance, float),
                responses=Responses.from_dict(part.responses) if part.responses else None,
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
    densities = [each for part in subsamples for each in (part.signal, *part.backgrounds.values())]
    has_one_poi = len(parameters.pois) == 1
    least = 3 if subsamples[0].responses else FORMAT if has_one_poi else 2
    return {
        "format": max(least, *(each.stored_format for each in densities)),
        "model": "mixture",
        "poi": parameters.poi if has_one_poi else list(parameters.pois),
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
            | ({"responses": part.responses.to_dict()} if part.responses else {})
            for part in subsamples
        ],
    }
