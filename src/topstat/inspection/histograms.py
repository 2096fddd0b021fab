"""The histograms of ROOT files."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from topstat._support.errors import InputError
from topstat.histograms.files import open_histograms
from topstat.histograms.histogram import Histogram, describe
from topstat.inspection.findings import FEW_ENTRIES, Inspection, Traps, figure, listed
from topstat.plotting.tables import Table

_DATA = re.compile(r"(?<!open)(?<!open[-_])(?<!meta)data(?![-_]?driven|set)", re.IGNORECASE)
_MUCH_OUTSIDE = 0.05
# A sample with this share of the simulation is not expected to vanish where there are data.
_MAJOR_SHARE = 0.2
_MANY_DATA = 10


def inspect_histograms(path: Path, only: str | None) -> tuple[Inspection, dict[str, Histogram]]:
    """A file's histograms, or those in the folder or of the name `only`."""
    traps, found, rows = Traps(str(path)), {}, []
    with open_histograms(path) as file:
        for name in file.names:
            if only and not f"{name}/".startswith(f"{only.strip('/')}/"):
                continue
            stored = file.stored(name)
            try:
                histogram = found[name] = Histogram.of(stored)
            except InputError as error:
                traps.note("histograms that cannot be used", f"{name} ({error})")
                continue
            sizes = (stored.member("fEntries"), histogram.total, histogram.effective_entries)
            rows.append([name, describe(histogram.binning), *map(figure, sizes)])
            _check(name, histogram, float(stored.values(flow=True).sum()), traps)
    _check_together(found, traps)
    headings = ["histogram", "bins", "entries", "yield", "effective entries"]
    tables = [Table(f"Histograms in {path}", headings, rows)] if rows else []
    return Inspection(tables, traps.warnings()), found


def compare_with_data(histograms: Mapping[str, Mapping[str, Histogram]]) -> Inspection:
    """Check the simulation against the same histograms of the one file with "data" in its name."""
    observed = [file for file in histograms if is_data(Path(file).name)]
    if len(observed) != 1:
        return Inspection()
    traps = {file: Traps(file) for file in histograms}
    for name, data in histograms[observed[0]].items():
        samples = {f: h[name] for f, h in histograms.items() if name in h and f != observed[0]}
        total = sum(each.total for each in samples.values())
        for file, histogram in samples.items():
            try:
                histogram.check_same_bins(data)
            except InputError:
                traps[file].note("binned unlike the data", name)
                continue
            holes = (histogram.values == 0) & (data.values >= _MANY_DATA)
            for index in np.flatnonzero(holes & (histogram.total > _MAJOR_SHARE * total)):
                traps[file].note(
                    "a major sample is 0 ± 0 where there are data, so merge these bins",
                    f"{name} bin {index} ({data.values[index]:g} events)",
                )
    return Inspection([], [warning for each in traps.values() for warning in each.warnings()])


def is_data(name: str) -> bool:
    """Whether a file's or histogram's name says that it holds data."""
    return bool(_DATA.search(name))


def _check(name: str, histogram: Histogram, with_flow: float, traps: Traps) -> None:
    values, effective = histogram.values, histogram.effective_entries
    if not values.any():
        traps.note("empty histograms", name)
        return
    if effective is None:
        traps.note("weighted or scaled, but with no stored variances (Sumw2)", name)
    elif effective < FEW_ENTRIES:
        weight = histogram.total / (effective or 1)
        traps.note(
            "too few effective entries for a template, so use a rate or leave it out",
            f"{name} ({effective:.2g}, each of weight {weight:.3g})",
        )
    if empty := np.count_nonzero(values == 0):
        traps.note("empty bins, which are 0 ± 0 in a fit", f"{name} ({empty} of {len(values)})")
    if np.any(values < 0):
        traps.note("negative bins", name)
    if abs(with_flow - histogram.total) > _MUCH_OUTSIDE * abs(with_flow):
        traps.note("over 5% is in the underflow and overflow, which fits leave out", name)


def _check_together(histograms: Mapping[str, Histogram], traps: Traps) -> None:
    paths = [PurePosixPath(name) for name in histograms]
    repeats = Counter(path.name for path in paths)
    for folder in dict.fromkeys(path.parent for path in paths if repeats[path.name] > 1):
        traps.note("these folders repeat names, so give the whole path", f"{folder}/")
    alike = defaultdict(list)
    for path, histogram in zip(paths, histograms.values(), strict=True):
        if histogram.total:
            alike[path.parent, f"{histogram.total:.5g}"].append(path.name)
    for (folder, _), names in alike.items():
        if len(names) > 1:
            traps.note(
                "equal yields suggest the same events, which only one channel of a fit may hold",
                f"{folder}/ ({listed(names)})",
            )
