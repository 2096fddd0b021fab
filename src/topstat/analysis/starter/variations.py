"""Systematics from trees and branches that end in up and down."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from topstat.analysis.starter.draft import choice
from topstat.analysis.starter.names import sides_of
from topstat.analysis.starter.tables import Table

WEIGHT_LIKE = re.compile(r"weight|wgt|^w_|^sf_|(_sf|(?-i:SF))(_|$)|scale_?factor", re.IGNORECASE)
_NOMINAL = re.compile(r"_(nosys|nom|nominal|central)$", re.IGNORECASE)
# CMS's and ATLAS's own branches, whose variations hold the whole scale factor.
_ABSOLUTE = re.compile(r"L1PreFiringWeight\w*|\w+_NOSYS|weight_(pileup|leptonSF|jvt|bTagSF\w+)")
# A factor whose median is further than this from 1 is not taken for one.
_NEAR_ONE = 0.5


class Found(NamedTuple):
    """A systematic of one sample, and a comment on it."""

    name: str
    entry: dict[str, Any]
    note: str = ""


@dataclass(frozen=True)
class Pair:
    """The branches of a variation's `sides`, and the nominal one that is named like them."""

    stem: str
    sides: dict[str, str]
    base: str | None

    @property
    def weighs(self) -> bool:
        """Whether they are weights."""
        return bool(WEIGHT_LIKE.search(self.stem))

    @property
    def name(self) -> str:
        """The systematic's: ATLAS names one alike in all the branches that it moves."""
        base = self.base or ""
        if self.weighs and not base.endswith("_NOSYS"):
            return re.sub("^w_", "", self.stem)
        return self.stem.removeprefix(f"{_NOMINAL.sub('', base)}_")


def pairs_in(branches: Collection[str]) -> list[Pair]:
    """The varied branches, without those that would count an uncertainty a second time."""
    nominal = {_NOMINAL.sub("", name): name for name in sorted(branches, key=len)}
    # A list's length is often stored beside it, with an n in front.
    lengths = {f"n{name}" for name in branches}
    varied, pairs = sides_of(name for name in branches if name not in lengths), []
    for stem, sides in varied.items():
        starts = (stem[: found.start()] for found in re.finditer("_|$", stem))
        base = nominal.get(max(filter(nominal.__contains__, starts), key=len, default=""))
        # CMS's prefiring and ATLAS's lepton factors are stored whole, and again in parts.
        part = stem.startswith("L1PreFiringWeight_") and "L1PreFiringWeight" in varied
        if not (part or (stem.startswith("weight_indiv_SF") and "weight_leptonSF" in nominal)):
            pairs.append(Pair(stem, sides, base))
    return pairs


def ratio(varied: str, nominal: str) -> str:
    """The factor that turns one weight into another."""
    return f"where({nominal} != 0, {varied} / {nominal}, 1)"


def paired_systematics(
    table: Table, pairs: Collection[Pair], weight: str | None
) -> tuple[list[Found], list[str]]:
    """A sample's systematics, and the pairs that cannot be used. `weight` is its main branch."""
    found: dict[str, dict[str, dict[str, Any]]] = defaultdict(lambda: defaultdict(dict))
    unused = []
    for stem, sides in sides_of(table.trees).items():
        found[stem].update({side: {"tree": tree} for side, tree in sides.items()})
    table.load([name for pair in pairs if pair.weighs for name in pair.sides.values()])
    for pair in pairs:
        factors = list(_factors(table, pair, weight)) if pair.weighs else []
        for name, side, factor in factors:
            earlier = found[name][side].get("weight")
            found[name][side]["weight"] = f"{earlier} * {factor}" if earlier else factor
        if pair.base and not (pair.weighs or table.layout):
            for side, branch in pair.sides.items():
                found[pair.name][side].setdefault("replace", {})[pair.base] = branch
        elif not factors:
            unused.append(pair.stem)
    return [Found(name, dict(sides)) for name, sides in found.items()], unused


def _factors(table: Table, pair: Pair, weight: str | None) -> Iterator[tuple[str, str, str]]:
    """Each systematic's name, side and factor. ATLAS keeps b-tagging eigenvectors in vectors."""
    column = table.column(pair.sides["up"])
    if column is None or not len(column.values):
        return
    if column.counts is not None:
        for index in range((column.width or 0) * ("eigenvars" in pair.stem)):
            for side, branch in pair.sides.items():
                yield f"{pair.name}_{index}", side, ratio(f"{branch}[{index}]", pair.base or "1")
        return
    base = _replaced(table, pair, weight)
    for side, branch in pair.sides.items():
        question = f"the factor on the event's weight: {branch}, over the weight that it replaces"
        factor = choice(question) if base is None else ratio(branch, base) if base else branch
        yield pair.name, side, factor


def _replaced(table: Table, pair: Pair, weight: str | None) -> str | None:
    """The branch that a pair stands in for: "" if it is a factor, and None if that is unclear.

    The mean of the two sides follows the branch that they replace, event by event.
    """
    if pair.base and _ABSOLUTE.fullmatch(pair.base):
        return pair.base
    sides = [column.values for name in pair.sides.values() if (column := table.column(name))]
    centre = np.asarray(np.mean(sides, axis=0, dtype=np.float64))
    distances = {"": _distance(centre, np.ones(len(centre)))}
    for name in filter(None, (pair.base, weight)):
        if (column := table.column(name)) and column.counts is None:
            distances[name] = _distance(centre, column.values)
    best = min(distances, key=distances.__getitem__)
    return best if distances[best] < _NEAR_ONE else None


def _distance(varied: np.ndarray, nominal: np.ndarray) -> float:
    """The mean of |varied/nominal − 1|, where no event counts for more than 1."""
    usable = np.isfinite(varied) & np.isfinite(nominal) & (nominal != 0)
    distances = np.minimum(np.abs(varied[usable] / nominal[usable] - 1), 1)
    return float(distances.mean()) if usable.any() else 1.0
