"""Each format's ways of writing a model, from the plainest to the most faithful."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from topstat._support.storage.files import write_json
from topstat.formats import stored
from topstat.formats.datacard import writing as datacard
from topstat.formats.datacard.layout import Style
from topstat.formats.hs3 import writing as hs3
from topstat.formats.pyhf.approximation import LARGEST_DISTANCE
from topstat.formats.pyhf.names import unstretched
from topstat.formats.pyhf.workspace import Workspace, binning_paths
from topstat.formats.rewriting.changes import Changes, Counterpart
from topstat.formats.rewriting.histfactory import for_hs3, for_pyhf
from topstat.model.binned.configuration import configure
from topstat.model.binned.specification import Specification

Format: TypeAlias = Literal["pyhf", "hs3", "datacard", "topstat"]
Writer: TypeAlias = Callable[[Specification, Path], Changes]


def beside(path: Path, to: Format) -> list[Path]:
    """The other file that a format may need."""
    return {"pyhf": binning_paths(path)[:1], "datacard": [datacard.histogram_path(path)]}.get(
        to, []
    )


def _own(source: Specification, path: Path) -> Changes:
    write_json(path, stored.to_dict(source), indent=None)
    return Changes()


def _hs3(source: Specification, path: Path, *, faithful: bool) -> Changes:
    changes = Changes()
    write_json(path, hs3.write(for_hs3(source, changes, faithful=faithful)))
    return changes


def _pyhf(
    source: Specification, path: Path, *, faithful: bool, distance: float = LARGEST_DISTANCE
) -> Changes:
    changes = Changes()
    nearest = for_pyhf(source, changes, faithful=faithful)
    workspace = Workspace.of(nearest, distance=distance)
    workspace.save(path)
    written = workspace.specification()
    ranges = written.notes.get("valid_range", {})
    for name in (n for n in ranges if n not in source.notes.get("valid_range", {})):
        changes.note(f"pyhf's modifiers follow {name} only within a range, which bounds it")
    if source.overlapping:
        changes.note("stock pyhf takes channels that hold the same events to be independent")
    own = configure(nearest).parameters

    def shown(name: str, stretched: str, origin: float) -> str:
        """A name that holds the best fit would unblind whoever reads the result."""
        start = own.start[own.index(name)] if name in own.names else origin
        known = start, nearest.declared(name).origin
        is_known = np.isclose(known, origin, rtol=1e-9, atol=0).any()
        return stretched if is_known else f"{name}, rescaled around its best fit"

    lost = {*ranges, *nearest.parameters}.difference(written.parameters)
    for stretched in written.parameters:
        if (found := unstretched(stretched)) and (name := found[0]) in lost:
            changes.counterparts[name] = Counterpart(stretched, *found[1:])
            changes.renamed[f"parameter {name}"] = shown(name, stretched, found[1])
    if workspace.binning and (poi := workspace.binning.poi):
        changes.renamed[f"parameter {poi.name}"] = shown(poi.name, poi.parameter, poi.reference)
    return changes


WRITERS: dict[Format, list[Writer]] = {
    "pyhf": [
        *(partial(_pyhf, faithful=each) for each in (False, True)),
        # A morph is followed more closely with more samples, or over a narrower range.
        partial(_pyhf, faithful=True, distance=LARGEST_DISTANCE / 6),
    ],
    "hs3": [partial(_hs3, faithful=each) for each in (False, True)],
    "datacard": [partial(datacard.write, style=style) for style in Style],
    "topstat": [_own],
}
