"""What the names of files, trees and branches say."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

_SIDE = re.compile(r"(?P<stem>.+?)_*(?:(?<=_)1)?(?P<side>up|down|dn)", re.IGNORECASE)
# Not group, PileUp or the XWGTUP of LHE files.
_LONE_UP = re.compile(r"(?<!(?i:pile))(_(?i:1?up)|(?<!_)Up)$")
_NUMBER = re.compile(r"(?P<before>.*?)(?P<number>\d{2,}([.p_]\d+)?)(?P<after>\D*)")
_MASS_MARK = re.compile(r"(^|[_.-])(m|mt|mtop|mass)[_.-]*$", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TOP_PAIRS = re.compile(r"(^|_)h?tt(_|$|bar|to|jets)")
# Particles by their names in a file's, with their masses in GeV.
_PARTICLES = {r"tt.*|top": 172.5, "w": 80.4, "z": 91.2, "h|higgs": 125.0}
_MASS_SPAN = 0.25


class Series(NamedTuple):
    """Names that differ only in one number, and whether it is known to be a mass."""

    stem: str
    names: dict[float, str]
    of_masses: bool

    @property
    def middle(self) -> float:
        """The median number."""
        return middle(self.names)

    @property
    def is_scan(self) -> bool:
        """Whether they are masses around one value, which slices of a spectrum are not."""
        return self.of_masses and all(abs(v - self.middle) < _MASS_SPAN * v for v in self.names)


def words(name: str) -> list[str]:
    """Its runs of letters, in lower case: mcSigGen has three."""
    return [word.lower() for word in _WORD.findall(name)]


def sides_of(names: Iterable[str]) -> dict[str, dict[str, str]]:
    """The names that end in up or down, by stem. An up alone must be set off from its stem."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if match := _SIDE.fullmatch(name):
            found[match["stem"]]["up" if match["side"].lower() == "up" else "down"] = name
    return {
        stem: dict(sorted(sides.items(), reverse=True))
        for stem, sides in found.items()
        if "up" in sides and ("down" in sides or _LONE_UP.search(sides["up"]))
    }


def varied_among(names: Iterable[str]) -> set[str]:
    """The names that are a side of some variation."""
    return {name for sides in sides_of(names).values() for name in sides.values()}


def series_in(names: Iterable[str]) -> list[Series]:
    """Every series of two names or more: scans of a mass first, and then the likeliest signal."""
    runs: dict[tuple[str, str], dict[float, str]] = defaultdict(dict)
    for name in names:
        if match := _NUMBER.fullmatch(name):
            value = float(re.sub("[p_]", ".", match["number"]))
            runs[match["before"], match["after"]][value] = name
    found = [_series(before, run) for (before, _), run in runs.items() if len(run) > 1]
    return sorted(found, key=lambda s: (not s.is_scan, -signal_rank(s.stem), -len(s.names)))


def _series(before: str, run: dict[float, str]) -> Series:
    stem, marked = _MASS_MARK.subn("", before)
    masses = [m for p, m in _PARTICLES.items() if any(re.fullmatch(p, w) for w in words(stem)[-1:])]
    masses += [_PARTICLES["tt.*|top"]] * ("mtop" in words(before))
    # CMS writes 171.5 GeV as mtop1715.
    for divisor in (1, 10) if marked else (1,):
        if any(all(abs(v / divisor / mass - 1) < _MASS_SPAN for v in run) for mass in masses):
            run, marked = {value / divisor: name for value, name in run.items()}, True
            break
    return Series(stem.strip("_-.") or "signal", dict(sorted(run.items())), bool(marked))


def middle(values: Iterable[float]) -> float:
    """The median entry."""
    ordered = sorted(values)
    return ordered[len(ordered) // 2]


def signal_rank(name: str) -> int:
    """How strongly a name suggests the signal, from 0 to 3."""
    said = words(name)
    if {"other", "bkg", "background"} & {*said}:
        return 0
    if {"sig", "signal"} & {*said}:
        return 3
    return 2 if _TOP_PAIRS.search("_".join(said)) else int("top" in name.lower())


def is_generator_level(name: str) -> bool:
    """Whether a name says that it holds what was generated, and not what was reconstructed."""
    said = words(name)
    return bool({"gen", "truth", "particlelevel", "partonlevel"} & {*said}) or (
        said[-2:] in (["particle", "level"], ["parton", "level"])
    )
