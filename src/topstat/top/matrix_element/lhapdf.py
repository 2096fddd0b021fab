"""Reading one member of an LHAPDF6 set, in the format `lhagrid1`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import pydantic
import yaml
from pydantic import Field, PositiveFloat
from scipy.interpolate import CubicSpline

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located
from topstat._support.storage.files import LARGEST_NUMBER, read_text
from topstat._support.storage.settings import Settings

GLUON = 21
LARGEST_HEADER, LARGEST_GRID = 1 << 20, 32 << 20
_PROTON = 2212
_SEPARATOR = re.compile(r"^[ \t]*+---[ \t\r]*+$", re.MULTILINE)
_Coupling = Annotated[float, Field(gt=0, le=LARGEST_NUMBER)]


class Header(Settings):
    """The keys that matter here. A member's own override its set's."""

    Format: Literal["lhagrid1"] = "lhagrid1"
    Particle: int = _PROTON
    MZ: PositiveFloat = 91.1876
    AlphaS_MZ: _Coupling = 0.118
    AlphaS_Qs: list[PositiveFloat] = []
    AlphaS_Vals: list[_Coupling] = []

    @pydantic.model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.Particle != _PROTON:
            raise InputError("it is not a set for the proton")
        if len(self.AlphaS_Qs) != len(self.AlphaS_Vals) or np.any(np.diff(self.AlphaS_Qs) < 0):
            raise InputError("AlphaS_Qs must rise, with one of AlphaS_Vals for each")
        return self

    def alpha_s(self, scale: float) -> float:
        """From the set's table or, if it has none, by one-loop running from MZ."""
        if self.AlphaS_Qs:
            return float(np.interp(np.log(scale), np.log(self.AlphaS_Qs), self.AlphaS_Vals))
        return float(1 / (1 / self.AlphaS_MZ + 23 / (6 * np.pi) * np.log(scale / self.MZ)))


class Subgrid(NamedTuple):
    """x·f, with the shape (x, scale, flavour). Flavours are PDG codes."""

    x: Floats
    scales: Floats
    flavours: Floats
    values: Floats

    @classmethod
    def parse(cls, text: str) -> Self:
        """From a line each of x, scales and flavours, and then the table."""
        lines = [line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
        try:
            x, scales, flavours = (np.array(line.split(), dtype=float) for line in lines[:3])
            table = np.array(" ".join(lines[3:]).split(), dtype=float)
            grid = cls(x, scales, flavours, table.reshape(len(x), len(scales), len(flavours)))
        except ValueError as error:
            raise InputError(f"a subgrid is not a whole table ({error!s:.100})") from error
        if not all(np.all(np.abs(each) <= LARGEST_NUMBER) for each in grid):
            raise InputError(f"a subgrid has NaN, or a number beyond ±{LARGEST_NUMBER:g}")
        for nodes in (x, scales):
            if len(nodes) < 2 or nodes.min() <= 0 or np.any(np.diff(np.log(nodes)) <= 0):
                raise InputError("a subgrid's x and scales must be positive, and rise")
        if len(set(flavours)) < len(flavours) or not {-2, -1, 1, 2} <= set(flavours):
            raise InputError("a subgrid's flavours must differ, and include the light quarks")
        if not {0, GLUON} & set(flavours):
            raise InputError("a subgrid has no gluon")
        return grid

    def at(self, scale: float) -> dict[int, Floats]:
        """Each flavour's x·f at this scale."""
        values = CubicSpline(np.log(self.scales), self.values, axis=1)(np.log(scale))
        return {
            int(code) or GLUON: each for code, each in zip(self.flavours, values.T, strict=True)
        }


def member_files(folder: Path, member: int) -> tuple[Path, Path]:
    """The set's description and the member's grid, which are named after their folder."""
    name = folder.resolve().name
    return folder / f"{name}.info", folder / f"{name}_{member:04d}.dat"


def read_member(folder: Path, member: int) -> tuple[Header, list[Subgrid]]:
    """A member's header and its subgrids."""
    info, grid = member_files(folder, member)
    description = read_text(info, most_bytes=LARGEST_HEADER)
    own, *blocks = _SEPARATOR.split(read_text(grid, most_bytes=LARGEST_GRID))
    with located(info):
        keys = _known_keys(description)
    with located(grid):
        if len(blocks) < 2 or blocks[-1].strip():
            raise InputError("does not end with ---; is it cut short?")
        keys |= _known_keys(own)
        subgrids = [Subgrid.parse(block) for block in blocks[:-1]]
    with located(folder):
        return Header.from_dict(keys), subgrids


def _known_keys(text: str) -> dict[str, Any]:
    if len(text) > LARGEST_HEADER:
        raise InputError(f"its header holds more than {LARGEST_HEADER >> 20} MiB, the limit")
    try:
        # This loader makes only text, lists and tables: it follows no tag, and merges nothing.
        content = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"is not valid YAML: {' '.join(str(error).split()):.200}") from error
    if not isinstance(content, dict):
        raise InputError("its header must be lines of the form Key: value")
    return {key: content[key] for key in Header.model_fields if key in content}
