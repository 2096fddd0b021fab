"""What a datacard says, line by line, before any histogram is read."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from topstat._support.errors import InputError
from topstat._support.storage.files import LARGEST_NUMBER

STRENGTH = "r"
DATA = "data_obs"
LOG_NORMALS = ("lnN", "lnU")
SHAPES = ("shape", "shapeN", "shapeU", "shapeNU", "shape?", "shapeN?", "shapeU?")
KINDS = (*LOG_NORMALS, "gmN", "gmM", "trG", *SHAPES)

NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_SMALLEST_FACTOR = 1 / LARGEST_NUMBER

# One number, or the factors at −1σ and +1σ.
Size: TypeAlias = float | tuple[float, float]
Bounds: TypeAlias = tuple[float, float]


class Column(NamedTuple):
    """One process in one channel."""

    channel: str
    process: str

    def __str__(self) -> str:
        return f"process {self.process!r} in bin {self.channel!r}"


class Effect(NamedTuple):
    """A nuisance's entry in one column. Its histograms keep their name if it is renamed."""

    size: Size
    stored_as: str


@dataclass
class Nuisance:
    """A line of the table of systematics. `count` is a gmN's N."""

    line: int
    kind: str
    effects: dict[Column, Effect] = field(default_factory=dict)
    count: float = 0.0


class Shapes(NamedTuple):
    """A `shapes` line. A FAKE one has no `nominal`."""

    line: int
    file: str
    nominal: str | None
    varied: str | None


@dataclass
class Variable:
    """A rateParam or an extArg. It scales its `columns`, and may be a `formula` of `arguments`."""

    line: int
    start: float = 1.0
    bounds: Bounds | None = None
    formula: str | None = None
    arguments: list[str] = field(default_factory=list)
    columns: set[Column] = field(default_factory=set)


class Prior(NamedTuple):
    """A `param` line."""

    line: int
    mean: float
    below: float
    above: float
    bounds: Bounds | None


class Statistics(NamedTuple):
    """An `autoMCStats` line."""

    threshold: float
    counts_signal: bool
    rescales: bool


@dataclass
class Card:
    """`observations` is empty if the card has none. `shapes` are by channel and process, or *."""

    observations: dict[str, float] = field(default_factory=dict)
    observation_line: int = 0
    rates: dict[Column, float] = field(default_factory=dict)
    rate_line: int = 0
    signals: set[str] = field(default_factory=set)
    shapes: dict[Column, Shapes] = field(default_factory=dict)
    nuisances: dict[str, Nuisance] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    priors: dict[str, Prior] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)
    groups: dict[str, dict[str, int]] = field(default_factory=dict)  # members, with their lines
    statistics: dict[str, Statistics] = field(default_factory=dict)

    @property
    def channels(self) -> list[str]:
        return list(dict.fromkeys(column.channel for column in self.rates))

    @property
    def processes(self) -> list[str]:
        return list(dict.fromkeys(column.process for column in self.rates))

    @property
    def names(self) -> list[str]:
        """Those of all the parameters and formulas that it defines."""
        return list(dict.fromkeys([*self.nuisances, *self.variables, *self.priors]))


def number_of(word: str, what: str) -> float:
    """A finite number."""
    if not NUMBER.fullmatch(word) or not abs(float(word)) <= LARGEST_NUMBER:
        hint = "; write a decimal point, not a comma" * ("," in word)
        hint += "; type a plain - for a minus sign" * (not word.isascii())
        raise InputError(f"{what} must be a number below 10¹⁸, not {word[:40]!r}{hint}")
    return float(word)


def size_of(word: str, kind: str) -> Size:
    """An entry of the table of systematics. It is zero for no effect."""
    if not word.strip("-"):
        return 0.0
    sizes = [number_of(part, "each entry") for part in word.split("/", 1)]
    if len(sizes) == 2 and kind not in LOG_NORMALS and "?" not in kind:
        raise InputError(f"only lnN and lnU entries can be DOWN/UP; give {word!r} as one number")
    if kind != "trG" and sizes != [0] and min(sizes) < _SMALLEST_FACTOR:
        hint = ": a 5% uncertainty is 1.05, or 0.95/1.05" * (kind in LOG_NORMALS)
        raise InputError(f"a {kind} entry must be above zero, or - for none, not {word!r}{hint}")
    return sizes[0] if len(sizes) == 1 else (sizes[0], sizes[1])


def sides_of(size: Size) -> tuple[float, float]:
    """A log-normal's factors at −1σ and +1σ."""
    return size if isinstance(size, tuple) else (1 / size, size)
