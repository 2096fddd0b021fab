"""One file of events, as far as a draft needs to know it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from topstat._support.errors import InputError, located
from topstat.analysis.starter.names import is_generator_level, varied_among
from topstat.events.formats import (
    file_and_tree,
    is_root,
    open_events,
    open_root,
    refusing_damage,
    trees_in,
)
from topstat.events.layouts import recognise
from topstat.inspection.tables import Column

_FIRST_EVENTS = 10_000
_USUAL_TREES = ("nominal", "events", "reco", "mini")
_BOOKKEEPING = ("Runs", "LuminosityBlocks", "MetaData", "ParameterSets", "sumWeights")


@dataclass(frozen=True)
class Table:
    """A file's nominal tree, with its branches' titles. `trees` lists the branches of records."""

    source: str
    titles: Mapping[str, str]
    trees: Mapping[str, Sequence[str]]
    layout: str | None
    length: int
    _columns: dict[str, Column | None] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, source: str) -> Self:
        """Only the names are read."""
        path, tree = file_and_tree(source)
        layout, titles, trees = None, dict[str, str](), dict[str, Sequence[str]]()
        if is_root(source):
            with located(path), open_root(path) as directory, refusing_damage("it"):
                names = trees_in(directory)
                trees = {n: directory[n].keys() if n in _BOOKKEEPING else [] for n in names}
                tree = tree or _nominal(names)
                if tree in names:
                    titles = {each.name: _title(each) for each in directory[tree].values()}
            source = f"{path}:{tree}"
        with open_events(source) as file, suppress(InputError):
            layout = recognise(set(file.branches))
        titles = {name: titles.get(name, "") for name in file.listed if name.isidentifier()}
        return cls(source, titles, trees, layout, file.length)

    @property
    def branches(self) -> list[str]:
        """Those that an expression can name."""
        return list(self.titles)

    @property
    def is_data(self) -> bool | None:
        """Whether it holds collision data, where its format tells."""
        if self.layout == "nanoaod":
            return "genWeight" not in self.titles
        return self.constant("mcWeight") == 0 if self.layout == "atlas-open-data" else None

    @cached_property
    def process(self) -> float | None:
        """The number by which ATLAS's files identify what was generated."""
        recorded = self.recorded("sumWeights", "dsid")
        if recorded is not None and len(recorded):
            return float(recorded[0])
        return self.constant("mcChannelNumber") or self.constant("channelNumber")

    def load(self, names: Sequence[str]) -> None:
        """Read these columns with one opening of the file, and keep them."""
        if fresh := [name for name in names if name not in self._columns]:
            with open_events(self.source) as file:
                self._columns.update(
                    {name: Column.read(file, name, _FIRST_EVENTS) for name in fresh}
                )

    def column(self, name: str) -> Column | None:
        """A branch's first events."""
        self.load([name])
        return self._columns[name]

    def constant(self, name: str) -> float | None:
        """The one number that a branch repeats in its first events, if it does."""
        column = self.column(name) if name in self.titles else None
        if column is None or len(values := np.unique(column.values)) != 1:
            return None
        return float(str(values[0]))

    def recorded(self, tree: str, branch: str) -> Any:
        """A branch of a tree of bookkeeping, or None."""
        if branch not in self.trees.get(tree, ()):
            return None
        with open_events(f"{file_and_tree(self.source)[0]}:{tree}") as file:
            return file.load(branch)


def _title(branch: Any) -> str:
    """A TTree's branch has a title, and an RNTuple's field a description."""
    return str(getattr(branch, "title", None) or getattr(branch, "description", None) or "")


def _nominal(trees: Sequence[str]) -> str:
    others = {*varied_among(trees), *_BOOKKEEPING, *filter(is_generator_level, trees)}
    usual = [name for name in trees if name.rpartition("/")[2].lower() in _USUAL_TREES]
    found = usual or [name for name in trees if name not in others] or trees
    if len(found) > 1:
        raise InputError(
            f"its events may be in {' or '.join(found)}; name the tree, as in FILE.root:{found[0]}"
        )
    return found[0]
