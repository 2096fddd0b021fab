"""Finding the channels and histograms that a HistFactory XML file names."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topstat._support.arrays import Floats
from topstat._support.errors import InputError, check_unique, located, unknown_name
from topstat._support.storage.files import LARGEST_NUMBER
from topstat.events.formats import open_root, refusing_damage
from topstat.formats.roofit.xml_tags import Tag, read_tags
from topstat.model.binned.sizes import MOST_BINS

MOST_CHANNELS = 5_000
MOST_NUMBERS = 100_000_000

_CLASSES = ("TH1", "TH2", "TH3")
# Contents and variances, with overflow bins on three axes.
_LARGEST_HISTOGRAM = 200 * MOST_BINS


class Source(NamedTuple):
    """Where a histogram is. A tag inherits the file and the folder from the one around it."""

    file: str = ""
    folder: str = ""
    name: str = ""

    def within(self, tag: Tag, side: str = "") -> "Source":
        """That of a tag inside this one. `side` is a HistoSys's High or Low."""
        get = tag.attributes.get
        file = get(f"HistoFile{side}" if side else "InputFile") or self.file
        folder = get(f"HistoPath{side}", self.folder)
        if tag.kind == "StatError":
            folder = folder or self.folder
        return Source(file, folder, get(f"HistoName{side}", ""))


class Inputs(NamedTuple):
    """The tags of all the XML files, the folder that paths start from, and the files' paths."""

    top: Tag
    channels: list[Tag]
    folder: Path
    files: list[Path]


def find_inputs(path: Path) -> Inputs:
    """ROOT takes paths from where it is run: the nearest folder from which they all lead to files.

    That is the XML's own, or one above it. The current folder is tried last.
    """
    top = read_tags(path, "Combination")
    names = [tag.content for tag in top.all("Input")]
    if not 0 < len(names) <= MOST_CHANNELS:
        raise InputError(f"{path}: needs from 1 to {MOST_CHANNELS:,} <Input> files, one a channel")
    with located(path):
        check_unique("<Input>", map(os.path.normpath, names))
    lacking: list[tuple[int, str, Path]] = []
    for folder in dict.fromkeys([*Path(os.path.abspath(path)).parents, Path.cwd()]):  # noqa: PTH100
        channels, wanted = [], names
        if all(os.path.isfile(folder / name) for name in names):  # noqa: PTH113
            channels = [read_tags(folder / name, "Channel") for name in names]
            wanted = [*names, *dict.fromkeys(f for each in channels for f in _root_files(each))]
        absent = [name for name in wanted if not os.path.isfile(folder / name)]  # noqa: PTH113
        if not absent:
            return Inputs(top, channels, folder, [folder / name for name in wanted])
        lacking.append((len(wanted) - len(absent), absent[0], folder))
    _, name, folder = max(lacking, key=lambda each: each[0])
    raise InputError(
        f"{path}: names the file {name!r:.200}, which is not found from {folder}; a path starts "
        "from this file's folder, or from one above it, and must be on this computer"
    )


def _root_files(channel: Tag) -> Iterator[str]:
    default = Source().within(channel)
    for tag in [*channel.all("Data")[:1], *channel.all("Sample")]:
        sources = [own := default.within(tag)]
        for child in tag.children:
            if child.kind != "StatError" or child.attributes.get("Activate") in ("True", "true"):
                sources += [own.within(child, side) for side in ("", "High", "Low")]
        yield from (source.file for source in sources if source.name and source.file)


class Histograms:
    """The histograms of one channel, which all have the same `edges`."""

    def __init__(self, folder: Path, stack: ExitStack, numbers: int) -> None:
        self.edges: list[Floats] = []
        self.numbers = numbers
        self._folder, self._stack = folder, stack
        self._opened: dict[str, tuple[Any, dict[str, str]]] = {}

    def read(self, source: Source) -> tuple[Floats, Floats]:
        """The contents and their errors, with the last axis running fastest."""
        from pyhf.readxml import import_root_histogram

        if not (source.file and source.name):
            raise InputError("a histogram needs a HistoName and an InputFile")
        path = self._folder / source.file
        name = "/".join(filter(None, f"{source.folder}/{source.name}".split("/")))
        with located(path):
            directory = self._directory_with(path, name)
            with refusing_damage(f"histogram {name!r}"), np.errstate(invalid="ignore"):
                if directory.key(name).data_uncompressed_bytes > _LARGEST_HISTOGRAM:
                    raise InputError(f"{name!r} has more than {MOST_BINS:,} bins; merge some")
                # With its own cache, pyhf would keep files open, and miss later changes to them.
                cache: Any = {str(path): (directory, {name})}
                found = import_root_histogram(lambda _: path, "", "", name, cache)
                edges = [axis.edges() for axis in directory[name].axes]
            values, errors = (np.array(each, np.float64).ravel() for each in found)
            self._check(name, values, edges)
        # ROOT's error of a negative bin that was filled without weights.
        return values, np.where(np.isnan(errors), np.sqrt(np.abs(values)), errors)

    def _directory_with(self, path: Path, name: str) -> Any:
        if str(path) not in self._opened:
            directory = self._stack.enter_context(open_root(path))
            self._opened[str(path)] = directory, directory.classnames(cycle=False)
        directory, classes = self._opened[str(path)]
        if not classes.get(name, "").startswith(_CLASSES):
            known = [key for key, kind in classes.items() if kind.startswith(_CLASSES)]
            raise unknown_name("histogram", name, known)
        return directory

    def _check(self, name: str, values: Floats, edges: list[Floats]) -> None:
        self.edges, self.numbers = self.edges or edges, self.numbers + len(values)
        shape, usual = ("×".join(str(len(e) - 1) for e in each) for each in (edges, self.edges))
        if shape != usual:
            raise InputError(f"{name!r} has {shape} bins, and the channel has {usual}")
        if not (np.abs(values) <= LARGEST_NUMBER).all():
            raise InputError(f"{name!r} has a bin that is NaN or infinite")
        for own, first in zip(edges, self.edges, strict=True):
            if not np.allclose(own, first, rtol=1e-6, atol=1e-4 * abs(np.diff(first).min())):
                raise InputError(f"{name!r} has other bin edges than the channel's first sample")
        if self.numbers > MOST_NUMBERS:
            raise InputError(f"the histograms have more than {MOST_NUMBERS:,} bins; merge or prune")
