"""Recognising events that were seen before, from a small sample of their fingerprints."""

import base64
import binascii
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import pdtrc

from topstat._support.arrays import Ints, among, distinct
from topstat._support.errors import InputError
from topstat._support.storage.settings import Settings
from topstat.events.identity import uniform
from topstat.events.table import Events

KEPT = 2048
# An analysis tells its files and samples apart in the bits of an identifier above these.
OWN_BITS = 40
_STREAM = (1 << 39) + 1
# Agreement counts only if chance, even at this many times its estimate, is this unlikely.
_SAFETY = 4
_UNLIKELY = 1e-6


class _Stored(Settings):
    columns: list[str]
    marks: str


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """32-bit hashes of events' identifiers, and of their values in `columns`.

    The events whose identifiers hash lowest are kept, so two tables keep the same ones.
    """

    columns: tuple[str, ...]
    identifiers: Ints
    contents: Ints

    @classmethod
    def of(cls, events: Events, columns: Iterable[str], *, most: int | None = KEPT) -> Self:
        """Those of at most `most` events. Values are compared in single precision."""
        names, identifiers = tuple(columns), _hash(events.identifiers & (1 << OWN_BITS) - 1)
        rows = _lowest(identifiers, most)
        contents: Ints = np.zeros(len(rows), dtype=np.uint64)
        for name in names:
            with np.errstate(over="ignore"):
                bits = events[name][rows].astype(np.float32).view(np.uint32)
            contents = _hash(contents << 32 | bits)
        return cls._distinct(names, identifiers[rows] << 32 | contents)

    @classmethod
    def joined(cls, parts: Sequence["Fingerprints"]) -> Self:
        """Those of several tables with the same columns, as if they were one."""
        marks = np.concatenate([part.marks for part in parts])
        return cls._distinct(parts[0].columns, marks[_lowest(marks >> 32, KEPT)])

    @classmethod
    def _distinct(cls, columns: tuple[str, ...], marks: Ints) -> Self:
        marks = distinct(marks)
        return cls(columns, marks >> 32, marks & 0xFFFFFFFF)

    @property
    def marks(self) -> Ints:
        """Each event's two hashes as one number."""
        return self.identifiers << 32 | self.contents

    def found_in(self, events: Events) -> bool:
        """Whether some of these events are in a table: more agree than chance explains.

        Values that are distinctive enough show it alone, in any order and under any numbers.
        Coarser ones must agree in events of the same identifier.
        """
        if not (self.columns and all(name in events for name in self.columns)):
            return False
        other = Fingerprints.of(events, self.columns, most=None)
        chance = _chance_of_agreeing(max(self.contents, other.contents, key=len))
        by_value = among(distinct(self.contents), other.contents).sum()
        namesakes = np.unique(np.append(self.identifiers, other.identifiers), return_counts=True)[1]
        return _beyond_chance(
            by_value, chance * len(self.contents) * len(other.contents)
        ) or _beyond_chance(among(self.marks, other.marks).sum(), chance * _pairs(namesakes))

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON."""
        marks = base64.b64encode(self.marks.astype("<u8").tobytes()).decode()
        return {"columns": list(self.columns), "marks": marks}

    @classmethod
    def from_dict(cls, content: Any) -> Self:
        """The inverse of `to_dict`."""
        stored = _Stored.from_dict(content)
        try:
            marks = np.frombuffer(base64.b64decode(stored.marks), dtype="<u8")
        except (binascii.Error, ValueError) as error:
            raise InputError("its record of training events is damaged; save it again") from error
        return cls._distinct(tuple(stored.columns), marks)


def sharing_events(tables: Mapping[str, Fingerprints]) -> tuple[str, str] | None:
    """Two tables, if there are any, with events of the same identifiers and the same values."""
    if len(tables) < 2:
        return None
    marks = np.concatenate([each.marks for each in tables.values()])
    owners = np.repeat(np.arange(len(tables)), [len(each.contents) for each in tables.values()])
    order = np.argsort(marks, kind="stable")
    again = np.flatnonzero(marks[order][1:] == marks[order][:-1])
    if not len(again):
        return None
    twins = np.column_stack([owners[order][again], owners[order][again + 1]])
    pairs, counts = np.unique(twins, axis=0, return_counts=True)
    first, second = (list(tables)[index] for index in pairs[counts.argmax()])
    both = Fingerprints._distinct((), np.append(tables[first].marks, tables[second].marks))
    identifiers = np.append(tables[first].identifiers, tables[second].identifiers)
    # The likeliest of all the pairs of tables was picked, so chance had that many tries.
    expected = _chance_of_agreeing(both.contents) * _pairs(
        np.unique(identifiers, return_counts=True)[1]
    )
    return (first, second) if _beyond_chance(counts.max(), expected, len(tables) ** 2) else None


def _hash(numbers: Ints) -> Ints:
    return (uniform(numbers, _STREAM) * 2.0**32).astype(np.uint64)


def _lowest(hashes: Ints, most: int | None) -> Ints:
    if most is None or len(hashes) <= most:
        return np.arange(len(hashes))
    return np.flatnonzero(hashes < np.partition(hashes, most)[most])


def _pairs(counts: Ints) -> float:
    return float(counts @ (counts - 1.0) / 2)


def _chance_of_agreeing(contents: Ints) -> float:
    """That two different events have the same values. It is never estimated as zero."""
    agreeing = _pairs(np.unique(contents, return_counts=True)[1])
    return (agreeing + 1) / max(_pairs(np.array([len(contents)])), 1)


def _beyond_chance(found: int, expected: float, tries: int = 1) -> bool:
    return bool(found and tries * pdtrc(found - 1, _SAFETY * expected) < _UNLIKELY)
