"""An error as users type it: a signed number, a percentage, or two sides."""

import math
import re
from dataclasses import dataclass
from typing import Any

from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_ONE = re.compile(rf"(?:±|\+/?-)?([-+]?{_NUMBER})(%?)")
_TWO = re.compile(rf"(\+{_NUMBER}%?)/?(-{_NUMBER}%?)")
_FORMS = 'write it as 0.3, "2.5%", "+0.3 -0.2", or { up = 0.3, down = -0.2 }'


@dataclass(frozen=True)
class Error:
    """The result's shifts when a source goes `up` and `down` by 1σ; fractions if `relative`."""

    up: float
    down: float
    relative: bool = False

    @property
    def is_symmetric(self) -> bool:
        return self.up == -self.down

    @property
    def is_one_sided(self) -> bool:
        """Whether both variations move the result the same way, or only one moves it."""
        return self.up * self.down >= 0 and not self.is_symmetric

    @property
    def size(self) -> float:
        """Half the difference. Where that would hide a shift, it is the larger one."""
        if self.is_one_sided:
            return self.up if abs(self.up) >= abs(self.down) else -self.down
        return (self.up - self.down) / 2


def parsed(typed: Any) -> Error:
    """Any of the forms. A list is none, since its order could mean a sign or not."""
    if isinstance(typed, str) and (found := _TWO.fullmatch(_tidy(typed))):
        up, down = found.groups()
        typed = {"up": up + "%" * (down[-1] == "%" != up[-1]), "down": down}
    if isinstance(typed, dict) and typed.keys() == {"up", "down"}:
        (up, is_relative), (down, also) = _number(typed["up"]), _number(typed["down"])
        if is_relative != also and up and down:
            raise InputError("give both sides as percentages, or neither")
        return Error(up, down, is_relative or also)
    size, is_relative = _number(typed)
    return Error(size, -size, is_relative)


def _tidy(text: str) -> str:
    """Minus signs are often copied from a paper."""
    return "".join(text.replace("−", "-").replace("–", "-").split())


def _number(typed: Any) -> tuple[float, bool]:
    """And whether it was a percentage."""
    found = _ONE.fullmatch(_tidy(typed)) if isinstance(typed, str) else None
    if not found and (isinstance(typed, bool) or not isinstance(typed, int | float)):
        raise InputError(f"{typed!r:.60} is no error; {_FORMS}")
    size = float(found[1]) / (100 if found[2] else 1) if found else typed
    if not (abs(size) <= LARGEST_NUMBER and math.isfinite(size)):
        raise InputError(f"it must be a finite number, up to {LARGEST_NUMBER:g}")
    return float(size), bool(found and found[2])
