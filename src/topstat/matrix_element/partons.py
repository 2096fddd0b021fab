"""The colliding beams, and their parton densities at one scale."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator
from scipy.interpolate import CubicSpline

from topstat.arrays import Floats
from topstat.errors import InputError
from topstat.storage.files import AnyPath
from topstat.storage.settings import Settings

BUNDLED_SET = Path(__file__).with_name("NNPDF23_lo_as_0130_excerpt")
GLUON = 21
_QUARKS = (1, 2, 3, 4, 5)
_FLAVOURS = (*(-quark for quark in _QUARKS), *_QUARKS, GLUON)
_LEAST_X = 1e-6


class Partons(Settings):
    """The proton's x·f(x) at one scale in GeV, by PDG code, and αs at that scale."""

    name: str
    scale: PositiveFloat
    alpha_s: PositiveFloat
    x: Annotated[list[PositiveFloat], Field(min_length=4)]
    densities: dict[int, list[float]]

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        complete = all(len(self.densities.get(code, ())) == len(self.x) for code in _FLAVOURS)
        if not complete or np.any(np.diff(self.x) <= 0):
            raise InputError("x must rise, with a density of every flavour at each value")
        return self

    @classmethod
    def read(cls, folder: AnyPath | None = None, *, member: int = 0, scale: float = 175.0) -> Self:
        """A member of the LHAPDF6 set in `folder`; by default NNPDF2.3 LO, with αs(MZ) = 0.130."""
        import parton
        import yaml

        path = Path(folder or BUNDLED_SET).resolve()
        try:
            pdf = parton.PDF(path.name, member, pdfdir=str(path.parent))
            info = dict(pdf.pdfset.info)
            grids = [grid for grid in pdf.pdfgrids if grid.Q[0] <= scale <= grid.Q[-1]]
            tables = [grid.xfgrid.reshape(len(grid.x), len(grid.Q), -1) for grid in grids]
        except (OSError, ValueError, TypeError, IndexError, yaml.YAMLError) as error:
            problem = " ".join(str(error).split())
            raise InputError(
                f"{path}: is not a whole LHAPDF6 set ({problem}); name the folder that holds "
                f"{path.name}.info and {path.name}_{member:04d}.dat"
            ) from error
        if not grids:
            raise InputError(f"{path}: has no grid at {scale:g} GeV; choose another scale")
        if info.get("Particle", 2212) != 2212:
            raise InputError(f"{path}: is not a set for the proton")
        grid, kept = grids[-1], grids[-1].x >= _LEAST_X
        # The library's own spline needs four scales in every subgrid, which some sets lack.
        values = CubicSpline(grid.logQ2, tables[-1][kept], axis=1)(2 * np.log(scale))
        columns = {code or GLUON: values[:, i] for i, code in enumerate(grid.flavors.tolist())}
        absent = np.zeros(len(values))
        return cls.from_dict(
            {
                "name": path.name,
                "scale": scale,
                "alpha_s": _alpha_s(info, scale),
                "x": grid.x[kept].tolist(),
                "densities": {code: columns.get(code, absent).tolist() for code in _FLAVOURS},
            }
        )

    def __call__(self, x: Floats) -> dict[int, Floats]:
        """x·f(x) of each flavour: never negative, and zero from x = 1 on."""
        spline = CubicSpline(np.log(self.x), [self.densities[code] for code in _FLAVOURS], axis=1)
        values = np.maximum(spline(np.log(np.clip(x, self.x[0], self.x[-1]))), 0) * (x < 1)
        return dict(zip(_FLAVOURS, values, strict=True))


def _alpha_s(info: dict, scale: float) -> float:
    """From the set's table or, if it has none, by one-loop running from MZ."""
    if info.get("AlphaS_Qs") and info.get("AlphaS_Vals"):
        scales, values = (np.array(info[key], dtype=float) for key in ("AlphaS_Qs", "AlphaS_Vals"))
        return float(1 / np.interp(np.log(scale), np.log(scales), 1 / values))
    at_z, z_mass = float(info.get("AlphaS_MZ", 0.118)), float(info.get("MZ", 91.1876))
    return float(1 / (1 / at_z + 23 / (6 * np.pi) * np.log(scale / z_mass)))


@cache
def _bundled() -> Partons:
    return Partons.read()


class Collider(Settings):
    """`energy` is √s in GeV. The proton moves along +z."""

    beams: Literal["ppbar", "pp"] = "ppbar"
    energy: PositiveFloat = 1800.0
    partons: Partons = Field(default_factory=_bundled, repr=False)

    def luminosities(self, x1: Floats, x2: Floats) -> tuple[Floats, Floats]:
        """Σ x₁f(x₁) x₂f(x₂) over the qq̄ pairs, and for gg."""
        first, second = self.partons(x1), self.partons(x2)
        # An antiproton's antiquarks are the proton's quarks.
        mirror = -1 if self.beams == "pp" else 1
        quarks = sum(first[q] * second[mirror * q] for q in _FLAVOURS if q != GLUON)
        return np.asarray(quarks), first[GLUON] * second[GLUON]
