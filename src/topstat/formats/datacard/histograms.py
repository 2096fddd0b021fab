"""The histograms that a datacard's `shapes` lines name."""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, located, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER
from topstat.events.formats import open_root, refusing_damage
from topstat.formats.datacard.card import Card, Column, Shapes
from topstat.model.binned.sizes import MOST_BINS, MOST_CELLS

_KEYWORD = re.compile(r"\$(PROCESS|CHANNEL|SYSTEMATIC|MASS|[A-Za-z]*)")
_STORED_AS = {"TH1F": ">f4", "TH1D": ">f8", "TH1I": ">i4", "TH1S": ">i2", "TH1C": ">i1"}


class Nominal(NamedTuple):
    """A histogram, without its underflow and overflow."""

    contents: Floats
    errors: Floats
    edges: Floats


class Histograms:
    """Files are opened as they are needed, and stay open as long as the `stack`."""

    def __init__(self, card: Card, folder: Path, mass: float | None, stack: ExitStack) -> None:
        self._card, self._folder, self._mass, self._stack = card, folder, mass, stack
        self._keys, self._cells = dict[Path, dict[str, Any]](), 0

    def file_of(self, column: Column, systematic: str = "") -> Path | None:
        """The file of a column's histograms, or None if it has only a rate."""
        if not (shapes := self._shapes_of(column)):
            return None
        with located(f"line {shapes.line}"):
            name = self._filled(shapes.file, column, systematic)
        # Cards that were combined elsewhere have paths from there, and Combine accepts both.
        return next(filter(Path.is_file, (self._folder / name, Path(name))), self._folder / name)

    def nominal(self, column: Column) -> Nominal | None:
        """A column's own histogram, or None if it has only a rate."""
        if not ((shapes := self._shapes_of(column)) and (file := self.file_of(column))):
            return None
        with located(f"line {shapes.line}"), located(file):
            name = self._filled(shapes.nominal or "", column, "")
            with refusing_damage(f"histogram {name!r}"):
                stored = self._key(file, name).get()
                found = stored.values(), stored.errors(), stored.axis().edges()
            return Nominal(*(self._checked(name, each) for each in found))

    def has_varied(self, column: Column, systematic: str) -> bool:
        """Whether there is a histogram for a side of a systematic, such as "jesUp"."""
        shapes, file = self._shapes_of(column), self.file_of(column, systematic)
        if not (shapes and shapes.varied and file):
            return False
        with located(file):
            return self._filled(shapes.varied, column, systematic).strip("/") in self._keys_in(file)

    def varied(self, column: Column, systematic: str, bins: int) -> Floats:
        """That histogram's contents."""
        shapes, file = self._shapes_of(column), self.file_of(column, systematic)
        if not (shapes and shapes.varied and file):
            raise InputError(
                f"no shapes line names the varied histograms of {column}; end its line with a "
                "pattern such as $PROCESS_$SYSTEMATIC, or use an lnN"
            )
        with located(file):
            name = self._filled(shapes.varied, column, systematic)
            with refusing_damage(f"histogram {name!r}"):
                contents = _contents(self._key(file, name), bins)
            if len(contents) != bins:
                raise InputError(f"{name!r} has {len(contents)} bins, and its nominal has {bins}")
            return self._checked(name, contents)

    def _shapes_of(self, column: Column) -> Shapes | None:
        known = self._card.shapes
        keys = [Column(c, p) for c in (column.channel, "*") for p in (column.process, "*")]
        found = next((known[key] for key in keys if key in known), None)
        if known and not found:
            raise InputError(
                f"no shapes line covers {column}; add one, or 'shapes * {column.channel} FAKE' "
                "for a bin that only counts"
            )
        return found if found and found.nominal else None

    def _filled(self, pattern: str, column: Column, systematic: str) -> str:
        words = {"PROCESS": column.process, "CHANNEL": column.channel, "SYSTEMATIC": systematic}

        def word(found: re.Match[str]) -> str:
            if found[1] == "MASS":
                return mass_as_text(self._mass, found[0])
            if found[1] not in words:
                raise unknown_name("keyword", found[0], [f"${each}" for each in (*words, "MASS")])
            return words[found[1]]

        return _KEYWORD.sub(word, pattern)

    def _keys_in(self, file: Path) -> dict[str, Any]:
        if file not in self._keys:
            directory = self._stack.enter_context(open_root(file))
            # Of several cycles, Combine takes the one that is listed first.
            cycles = {name.rpartition(";")[0]: name for name in reversed(directory.keys())}
            self._keys[file] = {name: (directory, cycle) for name, cycle in cycles.items()}
        return self._keys[file]

    def _key(self, file: Path, name: str) -> Any:
        if (name := name.strip("/")) not in (keys := self._keys_in(file)):
            raise unknown_name("histogram", name, keys)
        directory, cycle = keys[name]
        if (key := directory.key(cycle)).fClassName not in _STORED_AS:
            raise InputError(f"{name!r} is a {key.fClassName}; a datacard's shapes must be TH1s")
        if key.fObjlen > 64 * MOST_BINS:
            raise InputError(f"{name!r} is larger than a histogram of {MOST_BINS:,} bins; rebin it")
        return key

    def _checked(self, name: str, values: Any) -> Floats:
        self._cells += len(values)
        if self._cells > MOST_CELLS:
            raise InputError(f"the histograms have over {MOST_CELLS:,} bins in all; merge or prune")
        if not len(values) or not (np.abs(values) <= LARGEST_NUMBER).all():
            raise InputError(f"{name!r} is empty, or holds NaN or infinity; fill it again")
        return np.array(values, np.float64)


def mass_as_text(mass: float | None, word: str) -> str:
    """The mass as it stands in names: 125, or 172.5."""
    if mass is None:
        raise InputError(f"the card uses {word}; give its value with --mass")
    return repr(float(mass)).removesuffix(".0")


def _contents(key: Any, bins: int) -> Any:
    """A TH1 ends with its cells and their number, so the slow rest of it need not be parsed."""
    stored, kind = (
        key.get_uncompressed_chunk_cursor()[0].raw_data,
        np.dtype(_STORED_AS[key.fClassName]),
    )
    count, cells = np.split(stored[-4 - (bins + 2) * kind.itemsize :], [4])
    return cells.view(kind)[1:-1] if count.view(">i4")[0] == bins + 2 else key.get().values()
