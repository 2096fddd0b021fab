"""The detector's settings. run1.toml explains each one."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Self, TypeAlias

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from topstat._support.arrays import Floats
from topstat._support.storage.settings import Settings

RUN1 = Path(__file__).with_name("run1.toml")


def _increasing(values: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in pairwise(values)):
        raise ValueError(f"must be in increasing order, but is {list(values)}")
    return values


Positive: TypeAlias = Annotated[float, Field(gt=0, strict=True)]
NonNegative: TypeAlias = Annotated[float, Field(ge=0, strict=True)]
Fraction: TypeAlias = Annotated[float, Field(ge=0, le=1, strict=True)]
Share: TypeAlias = Annotated[float, Field(gt=0, le=1, strict=True)]
Count: TypeAlias = Annotated[int, Field(ge=0, strict=True)]
Edges: TypeAlias = Annotated[tuple[Positive, ...], AfterValidator(_increasing)]


class Smearing(Settings):
    """σ(pT) = noise ⊕ stochastic × √pT ⊕ constant × pT."""

    noise: NonNegative
    stochastic: NonNegative
    constant: NonNegative

    def relative(self, pt: Floats) -> Floats:
        """σ(pT)/pT."""
        return np.sqrt((self.noise / pt) ** 2 + self.stochastic**2 / pt + self.constant**2)


class Calorimeter(Settings):
    max_eta: Positive
    unclustered_stochastic: NonNegative
    underlying_event: NonNegative


class LeptonSettings(Settings):
    max_eta: Positive
    min_pt: Positive
    efficiency: Share
    photon_radius: NonNegative
    isolation_radius: NonNegative
    max_isolation: NonNegative
    electron_resolution: Smearing
    muon_curvature_resolution: NonNegative


class Vetoes(Settings):
    max_eta: Positive
    min_pt: Positive
    z_window: Annotated[tuple[Positive, Positive], AfterValidator(_increasing)]


class JetSettings(Settings):
    radius: Annotated[Positive, Field(le=2)]
    resolution: Smearing
    angular_resolution: NonNegative
    semileptonic_b: Fraction
    semileptonic_c: Fraction
    neutrino_share: tuple[Positive, Positive]


class Tagger(Settings):
    acceptance: Fraction
    pt_edges: Edges
    b: tuple[Fraction, ...]
    c: tuple[Fraction, ...]
    fake: tuple[Fraction, ...]
    eta_edges: Edges
    eta_factors: tuple[Fraction, ...]

    @model_validator(mode="after")
    def _one_value_per_bin(self) -> Self:
        bins = dict.fromkeys(("b", "c", "fake"), len(self.pt_edges) + 1)
        for name, expected in {**bins, "eta_factors": len(self.eta_edges)}.items():
            if (found := len(getattr(self, name))) != expected:
                raise ValueError(f"{name} needs {expected} values, one per bin, but has {found}")
        return self


class Fakes(Settings):
    probability: Share
    lepton_share: Annotated[tuple[Share, Share], AfterValidator(_increasing)]


class Stored(Settings):
    min_met: NonNegative
    tight_jets: Count
    tight_pt: Positive
    tight_eta: Positive
    jets: Count
    jet_pt: Positive
    jet_eta: Positive


class Detector(Settings):
    """Resolutions, acceptance, tag rates, and the thresholds for storing an event."""

    calorimeter: Calorimeter
    leptons: LeptonSettings
    vetoes: Vetoes
    jets: JetSettings
    svx: Tagger
    slt: Tagger
    fakes: Fakes
    stored: Stored

    @model_validator(mode="after")
    def _vetoes_are_looser(self) -> Self:
        if self.vetoes.max_eta < self.leptons.max_eta or self.vetoes.min_pt > self.leptons.min_pt:
            raise ValueError("vetoes.max_eta and vetoes.min_pt must be as loose as the leptons'")
        return self
