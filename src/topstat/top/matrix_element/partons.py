"""The colliding beams, and their parton densities at one scale."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy.interpolate import CubicSpline

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.storage.files import AnyPath
from topstat._support.storage.settings import Settings
from topstat.top.matrix_element.lhapdf import GLUON, read_member

BUNDLED_SET = Path(__file__).with_name("NNPDF23_lo_as_0130_excerpt")
_QUARKS = (1, 2, 3, 4, 5)
_FLAVOURS = (*(-quark for quark in _QUARKS), *_QUARKS, GLUON)
_LEAST_X, _MOST_X = 1e-6, 10_000
_Fraction = Annotated[float, Field(gt=0, le=1)]
_Density = Annotated[float, Field(ge=-1e6, le=1e6)]
# √s in GeV. The bounds catch an energy in TeV or in MeV.
Energy = Annotated[float, Field(ge=200, le=500_000)]


class Partons(Settings):
    """The proton's x·f(x) at one scale in GeV, by PDG code, and αs at that scale."""

    name: str
    scale: PositiveFloat
    alpha_s: _Fraction
    x: Annotated[list[_Fraction], Field(min_length=4, max_length=_MOST_X)]
    densities: dict[int, list[_Density]]

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        complete = all(len(self.densities.get(code, ())) == len(self.x) for code in _FLAVOURS)
        if not complete or np.any(np.diff(np.log(self.x)) <= 0):
            raise InputError("x must rise, with a density of every flavour at each value")
        return self

    @classmethod
    def read(cls, folder: AnyPath | None = None, *, member: int = 0, scale: float = 175.0) -> Self:
        """A member of the LHAPDF6 set in `folder`; by default NNPDF2.3 LO, with αs(MZ) = 0.130."""
        path = Path(folder or BUNDLED_SET)
        header, subgrids = read_member(path, member)
        with located(path):
            grids = [grid for grid in subgrids if grid.scales[0] <= scale <= grid.scales[-1]]
            if not grids:
                raise InputError(f"has no grid at {scale:g} GeV; choose another scale")
            x, columns = grids[-1].x, grids[-1].at(scale)
            kept = x >= _LEAST_X
            return cls.from_dict(
                {
                    "name": path.resolve().name,
                    "scale": scale,
                    "alpha_s": header.alpha_s(scale),
                    "x": x[kept].tolist(),
                    "densities": {c: columns.get(c, 0 * x)[kept].tolist() for c in _FLAVOURS},
                }
            )

    def __call__(self, x: Floats) -> dict[int, Floats]:
        """x·f(x) of each flavour: never negative, and zero from x = 1 on."""
        spline = CubicSpline(np.log(self.x), [self.densities[code] for code in _FLAVOURS], axis=1)
        values = np.maximum(spline(np.log(np.clip(x, self.x[0], self.x[-1]))), 0) * (x < 1)
        return dict(zip(_FLAVOURS, values, strict=True))


@cache
def _bundled() -> Partons:
    return Partons.read()


class Collider(Settings):
    """`energy` is √s in GeV. The proton moves along +z."""

    beams: Literal["ppbar", "pp"] = "ppbar"
    energy: Energy = 1800.0
    partons: Partons = Field(default_factory=_bundled, repr=False)

    def luminosities(self, x1: Floats, x2: Floats) -> tuple[Floats, Floats]:
        """Σ x₁f(x₁) x₂f(x₂) over the qq̄ pairs, and for gg."""
        first, second = self.partons(x1), self.partons(x2)
        # An antiproton's antiquarks are the proton's quarks.
        mirror = -1 if self.beams == "pp" else 1
        quarks = sum(first[q] * second[mirror * q] for q in _FLAVOURS if q != GLUON)
        return np.asarray(quarks), first[GLUON] * second[GLUON]
