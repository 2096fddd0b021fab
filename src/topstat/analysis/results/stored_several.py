"""A finished analysis's spectra, and its results for several parameters, read back."""

import math
from pathlib import Path
from typing import ClassVar, Self

from pydantic import model_validator

from topstat._support.errors import InputError
from topstat.analysis.results.stored import Quoted, Stored, read_stored

_Matrix = list[list[float]]


class _OwnFile(Stored):
    FILE: ClassVar[str]

    @classmethod
    def beside(cls, folder: Path) -> Self | None:
        """That in a method's folder, if it has one."""
        return read_stored(cls, folder / cls.FILE) if (folder / cls.FILE).is_file() else None


class _Region(Stored):
    cl: float
    pieces: list[tuple[float | None, float | None]]


class _Allowed(Stored):
    regions: list[_Region]
    method: str


class _Intervals(Stored):
    parameters: dict[str, dict[str, _Allowed | None]]


class StoredParameters(_OwnFile):
    """The `results` by parameter, and any `intervals`."""

    FILE: ClassVar = "parameters.json"

    results: dict[str, Quoted]
    intervals: _Intervals | None = None


class StoredSpectrum(Stored):
    """As a `Spectrum` has them."""

    unit: str
    edges: dict[str, list[float]]
    values: list[float]
    covariance: _Matrix
    parts: dict[str, _Matrix]

    @model_validator(mode="after")
    def _complete(self) -> Self:
        bins = math.prod(len(each) - 1 for each in self.edges.values())
        matrices = self.covariance, *self.parts.values()
        sizes = {len(self.values), *map(len, matrices), *(len(r) for m in matrices for r in m)}
        if sizes != {bins} or "statistical" not in self.parts:
            raise InputError("its values and covariances do not match its bins")
        return self


class StoredSpectra(_OwnFile):
    """An unfolding's."""

    FILE: ClassVar = "spectra.json"

    absolute: StoredSpectrum
    normalised: StoredSpectrum | None = None

    @property
    def spectra(self) -> dict[str, StoredSpectrum]:
        """Those that it has, by kind."""
        both = {"absolute": self.absolute, "normalised": self.normalised}
        return {kind: each for kind, each in both.items() if each}
