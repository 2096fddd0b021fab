"""Sorting files, or one file's histograms, into channels, samples, variations and data."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Self

from topstat._support.errors import InputError
from topstat.analysis.starter.channels import (
    channels_in,
    is_channel,
    is_sum_of_channels,
    key_in,
    with_field,
    without_key,
)
from topstat.analysis.starter.draft import Draft, choice
from topstat.analysis.starter.names import (
    Series,
    is_generator_level,
    series_in,
    sides_of,
    signal_rank,
    words,
)
from topstat.inspection.histograms import is_data

_PART = re.compile(r"(?P<whole>.*?)[-_./]+(part|ext|job|chunk)?(?P<number>\d+)", re.IGNORECASE)
_UUID = re.compile(r"[-_./]*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}.*", re.IGNORECASE)
_CAMPAIGN = re.compile(r"[-_./]*mc(16|2\d)[a-g](?![a-z])", re.IGNORECASE)
# Events that were taken from data, or made to look like them, and are not the ones to fit.
_NOT_THE_DATA = re.compile(r"fake|qcd|multijet|bkg|background|anti|non.?iso|loose|pseudo|asimov")
# The ends of ttbar_172.5 and ttbar_171_25 count no parts, and neither does that of w_80.
_DECIMALS = {0, 5, 25, 50, 75}
_FIRST_MASS = 10
_SEPARATOR = re.compile(r"(?<=[-_/])")


@dataclass
class Group:
    """The inputs of one process: their names, their paths as written, and their channels.

    `process` is the number that its files record for it, if they do.
    """

    members: list[str] = field(default_factory=list)
    paths: dict[str, list[str | None]] = field(default_factory=lambda: defaultdict(list))
    own_paths: list[str] = field(default_factory=list)
    process: float | None = None

    @property
    def channels(self) -> list[str]:
        """Those that it has files for."""
        return sorted({key for keys in self.paths.values() for key in keys if key})

    @property
    def files(self) -> str | list[str]:
        """Its `files` in the analysis file."""
        if any(len(keys) < len(self.channels) for keys in self.paths.values()):
            listed = ", ".join(self.own_paths)
            return choice(f"its channels have unlike files; give a glob for {listed}")
        return next(iter(self.paths)) if len(self.paths) == 1 else list(self.paths)


@dataclass
class Samples:
    """`groups` has the signal of a `series` at its middle value, and `by_value` at all of them.

    `varied` has the sides of variations that are files, by sample and systematic. `versions` are
    named like a sample, and may be variations of it or processes of their own.
    """

    channels: list[str]
    data: Group | None
    left_out: list[str]
    groups: dict[str, Group] = field(default_factory=dict)
    series: Series | None = None
    by_value: dict[float, Group] = field(default_factory=dict)
    varied: dict[tuple[str, str], dict[str, Group]] = field(default_factory=dict)
    versions: dict[tuple[str, str], Group] = field(default_factory=dict)

    @classmethod
    def of_files(
        cls,
        paths: Mapping[str, str],
        data: Collection[str],
        process_of: Callable[[str], float | None] = lambda _: None,
    ) -> Self:
        """`paths` are by name: the part of the path that tells a file from the others."""
        left_out = [name for name in paths if is_generator_level(name)]
        left_out = left_out if {*paths} - {*left_out, *data} else []
        keys = channels_in([name for name in paths if name not in left_out], data)
        sums = list(filter(is_sum_of_channels, keys))
        left_out += [name for name in paths if key_in(name, sums) and name not in left_out]
        kept = {name: key_in(name, keys) for name in paths if name not in left_out}
        bare = {name: without_key(name, key) if key else name for name, key in kept.items()}
        wholes, groups = _wholes(bare.values()), defaultdict[str | None, Group](Group)
        # Numbered files are no parts of one sample if they record different processes.
        firsts: dict[str, dict[float | None, str]] = defaultdict(dict)
        for name in (name for name in kept if name not in data):
            firsts[wholes[bare[name]]].setdefault(process_of(name), bare[name])
        for name, key in kept.items():
            whole, process = wholes[bare[name]], process_of(name)
            if name not in data and len(firsts[whole]) > 1:
                whole = firsts[whole][process]
            group, path = groups[None if name in data else whole], paths[name]
            group.process = process
            group.members.append(name)
            group.own_paths.append(path)
            group.paths[with_field(path, key, path.rfind(name)) if key else path].append(key)
        found = cls([key for key in keys if key not in sums], groups.pop(None, None), left_out)
        found._sort({str(name): group for name, group in groups.items()})
        return found

    @classmethod
    def of_histograms(cls, names: Collection[str], path: str) -> Self:
        """Each of one file's histograms is a sample, or the data."""
        groups = {name: Group([name], {path: [None]}) for name in names}
        if len(data := list(filter(is_data, names))) > 1:
            raise InputError(f"{', '.join(data)} all seem to be data; add them into one histogram")
        left_out = [name for name in names if is_generator_level(name) and name not in data]
        found = cls([], groups[data[0]] if data else None, left_out)
        found._sort({n: g for n, g in groups.items() if n not in {*data, *left_out}}, values=False)
        return found

    def _sort(self, groups: dict[str, Group], *, values: bool = True) -> None:
        if not groups:
            raise InputError("only data were given; add the simulation")
        for series in series_in(groups) if values else ():
            rank = signal_rank(series.stem)
            rivals = [n for n in groups if n not in series.names.values() and signal_rank(n) > rank]
            likely = series.of_masses or rank > 1 or len(series.names) == len(groups)
            if not self.series and (series.is_scan or (likely and not rivals)):
                self.series = series
                self.by_value = {value: groups.pop(name) for value, name in series.names.items()}
                groups = {series.stem: self.by_value[series.middle]} | {
                    name + "_nominal" * (name == series.stem): each for name, each in groups.items()
                }
            elif self.series and series.is_scan:
                # A background that was generated at several masses counts once.
                reference = self.series.middle
                nearest = min(series.names, key=lambda value: abs(value - reference))
                for value, name in series.names.items():
                    self.left_out += groups.pop(name).members if value != nearest else []
        for stem, sides in sides_of(groups).items():
            if found := self._extended(stem, groups):
                self.varied[found] = {side: groups.pop(name) for side, name in sides.items()}
        for name in sorted(groups, key=len, reverse=True):
            if found := self._extended(name, groups):
                self.versions[found] = groups.pop(name)
        short = _shortened(groups) if not self.series else {name: name for name in groups}
        self.groups = {short[name]: group for name, group in groups.items()}
        self.varied = {(short.get(s, s), n): each for (s, n), each in self.varied.items()}
        self.versions = {(short.get(s, s), n): each for (s, n), each in self.versions.items()}

    def _extended(self, name: str, groups: Collection[str]) -> tuple[str, str] | None:
        """The shortest sample whose name begins this one, and the rest."""
        central = {self.series.names[self.series.middle]: self.series.stem} if self.series else {}
        for start in [*central, *sorted(groups, key=len)]:
            if rest := re.fullmatch(rf"{re.escape(start)}[-_/]+(.+)", name):
                return central.get(start, start), rest[1]
        return None

    @property
    def candidates(self) -> list[str]:
        """The samples whose names most suggest the signal."""
        if self.series:
            return [self.series.stem]
        best = max(map(signal_rank, self.groups))
        return [name for name in self.groups if signal_rank(name) == best]

    def _role(self, name: str) -> str:
        process = self.groups[name].process
        first = next(other for other, group in self.groups.items() if group.process == process)
        if process and first != name:
            return choice(
                f"its files record the process of {first}, {process:.0f}; list them there, unless "
                "it is another signal or background"
            )
        if name not in (candidates := self.candidates):
            return "background"
        named = name.lower() in ("sig", "signal") and len(candidates) == 1
        best = max(map(signal_rank, self.groups)) == signal_rank(name)
        scanned = self.series and best and (self.series.is_scan or signal_rank(name))
        if named or scanned or len(self.groups) == 1:
            return "signal"
        return choice("signal or background")

    def describe(self, draft: Draft, reading: Callable[[str], dict[str, Any]]) -> None:
        """Write the parameter, samples and data. `reading` gives a sample's further keys."""
        if series := self.series:
            question = (
                f"the quantity that {series.stem}'s files differ in; if they are parts of one "
                "sample, list them, and set strength = true in place of the reference"
            )
            draft.set("parameter", "name", "mass" if series.of_masses else choice(question))
            reference: float | str = series.middle
            # CMS gives the central sample no mass in its name.
            if (series.stem, "nominal") in self.versions:
                reference = choice(
                    f"the value of the files named plainly {series.stem}; move them from "
                    "[systematics] to the sample's files, under that value"
                )
            draft.set("parameter", "reference", reference)
        for name, group in self.groups.items():
            entry: dict[str, Any] = {"role": self._role(name), "files": group.files}
            if series and name == series.stem:
                entry["files"] = {value: each.files for value, each in self.by_value.items()}
            draft.set("samples", name, entry | self._limits(group) | reading(name))
        if self.left_out:
            why = "Left out, as generator-level or as counting a sample twice"
            draft.comment("samples", f"{why}: {', '.join(self.left_out)}.")
        if self.data:
            draft.set("data", "files", self._data_files(self.data))

    def _data_files(self, data: Group) -> str | list[str]:
        """Periods differ only in numbers and letters. Another word may mean other events."""
        names = [_UUID.sub("", name) for name in data.members]
        names = [without_key(n, key) if (key := key_in(n, self.channels)) else n for n in names]
        said = {frozenset(word for word in words(name) if len(word) > 1) for name in names}
        if len(said) == 1 and not _NOT_THE_DATA.search(names[0].lower()):
            return data.files
        listed = ", ".join(data.paths)
        return choice(f"the data to fit; an estimate from data belongs in [samples]: {listed}")

    def _limits(self, group: Group) -> dict[str, Any]:
        if group.channels == self.channels:
            return {}
        question = f"its files name no channel; which of {', '.join(self.channels)} is it in?"
        return {"subsamples": group.channels or choice(question)}

    def subsamples(self) -> dict[str, dict[str, Any]]:
        """Each channel's keys."""
        question = "{0}, if no other subsample holds its events; or else delete it"
        return {
            key: {} if is_channel(key) else {"key": choice(question.format(key))}
            for key in self.channels
        }

    def systematics(
        self, change: Callable[[str, Group], dict[str, Any]]
    ) -> dict[str, dict[str, Any]]:
        """The variations that are inputs of their own. `change` says how one replaces a sample."""
        found: dict[str, dict[str, Any]] = {}
        versions = {place: {"up": group} for place, group in self.versions.items()}
        for (sample, name), sides in (self.varied | versions).items():
            entry: dict[str, Any] = {side: change(sample, group) for side, group in sides.items()}
            entry |= {"samples": [sample]} if len(self.groups) > 1 else {}
            entry |= self._limits(sides["up"])
            if (sample, name) in versions:
                entry["treatment"] = choice(
                    f"external or profiled, if this is a variation of {sample}; "
                    "if it is another process, move its files to [samples]"
                )
            found[f"{name}_{sample}" if name in found else name] = entry
        return found


def _wholes(names: Collection[str]) -> dict[str, str]:
    """The sample that each name is a part of: parts have a UUID, a campaign or a small number."""
    wholes = {
        name: _CAMPAIGN.sub("", _UUID.sub("", name)).strip("-_./") or "signal" for name in names
    }
    numbered: dict[str, dict[str, int]] = defaultdict(dict)
    for name in names:
        if wholes[name] == name and (match := _PART.fullmatch(name)):
            numbered[match["whole"]][name] = int(match["number"])
    for whole, parts in numbered.items():
        decimals = whole[-1:].isdigit() and {*parts.values()} <= _DECIMALS
        if min(parts.values()) < _FIRST_MASS and not decimals:
            wholes |= dict.fromkeys(parts, whole)
    return wholes


def _shortened(names: Collection[str]) -> dict[str, str]:
    """Names without the first words, and the file's name in a folder, that they all share."""
    columns = zip(*(_SEPARATOR.split(name)[:-1] for name in names), strict=False)
    start = [column[0] for column in takewhile(lambda column: len({*column}) == 1, columns)]
    short = {name: name.removeprefix("".join(start) * (len(names) > 1)) for name in names}
    if len({name.rpartition("/")[2] for name in names}) == 1:
        short = {name: each.rpartition("/")[0] or each for name, each in short.items()}
    return {name: each.replace("/", "_") for name, each in short.items()}
