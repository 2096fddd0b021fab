"""What a run says of an unfolding: its spectra, their agreement with predictions, its response."""

from collections import defaultdict
from collections.abc import Mapping, Sized
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from topstat._support.storage.files import FORMAT, write_json
from topstat.analysis.build.built import Built
from topstat.analysis.config.parameters import PredictionSpec
from topstat.analysis.config.schema import Analysis
from topstat.analysis.results.several import as_expected
from topstat.analysis.results.stored_several import StoredSpectra
from topstat.ensembles.summary import Summary, without_nan
from topstat.histograms.terms.response import Response
from topstat.inference.profile import FitError
from topstat.inference.spectra import SIMULATION, Spectrum
from topstat.inference.unfolding import Unfolded, unfold
from topstat.plotting.parameters import plot_correlations
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import MISSING, Table

_BIN_BY_BIN = (
    "No migration between bins is known, so each is corrected on its own. If events do migrate, "
    "that draws the result towards the simulation, and its statistical errors are too small."
)


def spectrum_sections(
    analysis: Analysis, built: Built, data: Sized | None, summary: Summary, folder: Path
) -> tuple[Unfolded | None, list[Section]]:
    """The spectra, which it also saves, and their sections. Without `data`, they are expected."""
    spec, response, model = analysis.unfolding, built.response, built.model
    if not (spec and response):
        return None, []
    groups = defaultdict[str, list[str]](list)
    for piece, names in built.profiled.items():
        groups[analysis.group_of(piece)] += names
    strengths = response.truth.strengths
    # The truth lies the other way, which a covariance does not tell.
    shifts = {
        name: {each: (summary.of_poi(each).systematics or {})[name].value for each in strengths}
        for name, shift in (summary.of_poi(strengths[0]).systematics or {}).items()
        if not shift.profiled
    }
    dataset = model.asimov(model.parameters.start) if data is None else data
    try:
        found = unfold(model, dataset, groups=groups, shifts=shifts)
    except FitError as error:
        return None, [Section("Spectrum", f"There is none: {error}."), _response_section(response)]
    tables, content = found.tables()[: len(found.spectra)], found.to_dict()
    if spec.bin_by_bin:
        tables[0] = replace(tables[0], note=f"{tables[0].note} {_BIN_BY_BIN}", warning=_BIN_BY_BIN)
    items = list[Table | Plot]()
    for table, spectrum in zip(tables, found.spectra, strict=True):
        given = {n: p for n, p in spec.predictions.items() if not (p.normalised and spectrum.unit)}
        predictions: dict[str, Any] = {SIMULATION: None}
        predictions |= {name: each.values for name, each in given.items() if not each.errors}
        others = {name: _measured(each, spectrum) for name, each in given.items() if each.errors}
        items += [table, *_plots(spectrum, predictions, others), _sources_table(spectrum)]
        if data is not None:
            items.append(spectrum.agreement_table(predictions))
        agreement = {name: spectrum.chi2(each)._asdict() for name, each in predictions.items()}
        content[spectrum.kind]["predictions"] = without_nan(agreement)
    write_json(
        folder / StoredSpectra.FILE,
        {"format": FORMAT, "expected": data is None, **without_nan(content)},
    )
    text = "These are the expected spectra, for data that equal the simulation." * (data is None)
    items = as_expected(items) if data is None else items
    return found, [Section("Spectrum", text, items), _response_section(response)]


def _measured(given: PredictionSpec, spectrum: Spectrum) -> tuple[Any, Any]:
    """One that is normalised already stays as it was published."""
    stays = spectrum.unit or given.normalised
    total = 1.0 if stays else np.dot(given.values, spectrum.truth.widths)
    return np.divide(given.values, total), np.divide(given.errors or 0.0, total)


def _plots(
    spectrum: Spectrum, predictions: Mapping[str, Any], others: Mapping[str, tuple[Any, Any]]
) -> list[Plot]:
    kind, bins = spectrum.kind, [str(i + 1) for i in range(len(spectrum.values))]
    draw = partial(spectrum.plot, predictions, measurements=others)
    caption = f"The {kind} spectrum. The inner bars and the darker band are the statistical errors."
    side = 1 + len(bins) // 16
    return [
        replace(Plot.single(f"spectrum-{kind}", caption, draw), aspect=0.95),
        replace(
            Plot.single(
                f"correlations-{kind}",
                f"The correlations of the {kind} spectrum's bins, in per cent.",
                partial(plot_correlations, bins, spectrum.correlations),
            ),
            panels=(side, side),
            aspect=0.85,
        ),
    ]


def _sources_table(spectrum: Spectrum) -> Table:
    parts = {**spectrum.parts, "total": spectrum.covariance}
    rows = [
        [name, *(f"{x:.1f}" for x in 100 * np.sqrt(np.diag(each).clip(0)) / abs(spectrum.values))]
        for name, each in parts.items()
    ]
    headings = ["source", *(f"bin {i + 1}" for i in range(len(spectrum.values)))]
    note = "In per cent of each bin. They add in quadrature."
    return Table(f"Uncertainties of the {spectrum.kind} spectrum", headings, rows, note)


def _response_section(response: Response) -> Section:
    truth, figures = response.truth, (response.efficiency, response.purity, response.stability)
    rows = [
        [
            *(f"{a:g} to {b:g}" for a, b in truth.ranges(i).values()),
            f"{truth.generated[i]:.5g}",
            *(MISSING if np.isnan(each[i]) else f"{100 * each[i]:.1f}" for each in figures),
        ]
        for i in range(truth.binning.bins)
    ]
    headings = [*truth.binning.edges, "generated", "efficiency [%]", "purity [%]", "stability [%]"]
    note = (
        "Purity is the share of the events reconstructed in a bin that belong there, and stability "
        "the share of a truth bin's selected events that stay in it. Both need reconstructed bins "
        "that have the truth's edges."
    )
    panels = [partial(response.plot, channel) for channel in response]
    return Section(
        "Response",
        "",
        [
            Plot.grid("response", "Where each truth bin's selected events go.", panels, 3),
            Plot.single("purity", "Each truth bin's figures.", response.plot_purity),
            Table("Truth bins", headings, rows, note),
        ],
    )
