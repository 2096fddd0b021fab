"""HEPData's tables of several parameters, and of unfolded spectra."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from topstat.analysis.results.hepdata_tables import DataTable, Json, value_cell
from topstat.analysis.results.stored import Part, StoredMethod
from topstat.analysis.results.stored_several import StoredParameters, StoredSpectra, StoredSpectrum
from topstat.model.binned.binning import ChannelBinning
from topstat.plotting.text import symbol_and_unit
from topstat.plotting.unfolding import spectrum_label

Label = Callable[[str], str]
# From its name, its unit and its cells.
Column = Callable[[str, str, Sequence[Json]], Json]


def parameter_tables(method: StoredMethod, label: Label, column: Column) -> Iterator[DataTable]:
    """Every quoted parameter's result, and each one's regions in all their pieces."""
    if not (stored := StoredParameters.beside(method.folder)):
        return
    cells = [value_cell(each.value, each.errors()) for each in stored.results.values()]
    yield DataTable(
        "Results of all parameters",
        "Each parameter's result with the others profiled, and its 68% interval.",
        {"parameter": [*map(label, stored.results)]},
        [column("value", "", cells)],
    )
    rows = [
        ((label(name), kind, f"{region.cl:.0%}", fit.method), piece)
        for name, fits in (stored.intervals.parameters if stored.intervals else {}).items()
        for kind, fit in fits.items()
        if fit
        for region in fit.regions
        for piece in region.pieces
    ]
    if rows:
        words, ends = (zip(*each, strict=True) for each in zip(*rows, strict=True))
        yield DataTable(
            "Intervals",
            "Each piece of each parameter's confidence region. Alone, the other parameters are at "
            "their references. A dash is an end that the data do not set.",
            dict(zip(("parameter", "fit", "confidence", "thresholds"), words, strict=True)),
            [
                column(side, "", [*map(_end, own)])
                for side, own in zip(("lower", "upper"), ends, strict=True)
            ],
        )


def spectrum_tables(method: StoredMethod, label: Label, column: Column) -> Iterator[DataTable]:
    """Each spectrum with its errors by source, and its covariance."""
    stored = StoredSpectra.beside(method.folder)
    in_pb = bool(stored and stored.absolute.unit == "pb")
    for kind, own in stored.spectra.items() if stored else ():
        binning = ChannelBinning({name: np.array(each) for name, each in own.edges.items()})
        name, unit = symbol_and_unit(spectrum_label(binning, normalised=not own.unit, in_pb=in_pb))
        bins = [*itertools.product(*map(itertools.pairwise, own.edges.values()))]
        variables = dict(zip(map(label, own.edges), zip(*bins, strict=True), strict=True))
        yield DataTable(
            f"{kind.capitalize()} spectrum",
            f"The {kind} spectrum, unfolded by profile likelihood. Its errors add in quadrature, "
            "and are correlated between bins.",
            variables,
            [column(f"{name}".strip(), unit, [_bin(own, i) for i in range(len(bins))])],
        )
        first, second = zip(
            *itertools.product(map(str, range(1, len(bins) + 1)), repeat=2), strict=True
        )
        matrices = {"total": own.covariance, "statistical": own.parts["statistical"]}
        yield DataTable(
            f"Covariance, {kind}",
            f"The covariance of the {kind} spectrum, whose rows are numbered from 1."
            + " It is singular: leave one bin out of a χ²." * (not own.unit),
            {"first bin": first, "second bin": second},
            [
                column(
                    f"{word} covariance",
                    "",
                    [{"value": float(f"{x:.8g}")} for row in rows for x in row],
                )
                for word, rows in matrices.items()
            ],
        )


def _bin(spectrum: StoredSpectrum, i: int) -> Json:
    sizes = {name: math.sqrt(max(rows[i][i], 0.0)) for name, rows in spectrum.parts.items()}
    return value_cell(spectrum.values[i], [Part.of(name, "", x) for name, x in sizes.items()])


def _end(value: float | None) -> Json:
    return {"value": "-" if value is None else float(f"{value:.6g}")}
