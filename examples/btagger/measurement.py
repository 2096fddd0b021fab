"""The tt̄ cross-section from events with a tag, with and without the networks."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from calibration import INJECTED

import topstat
from topstat.model.binned.binning import ChannelBinning
from topstat.plotting.comparison import plot_with_ratio
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table, with_interval
from topstat.report.contents import Headline
from topstat.tagging import Measured, compound, tagged_events, tagged_templates

POI = "cross_section_pb"
LUMINOSITY = 700.0  # pb⁻¹
TRUTH = 5.0
TESTED = (3.0, TRUTH, 7.0)
POOLS = {"ttbar": "ttbar", "wjj": "W + jets", "wbb": "W + jets"}
CHANNELS = {"tagged": ChannelBinning({"jets": [2.5, 3.5, 4.5, 5.5]}, overflow=True)}

# Assumed: the vertex tagger's scale factors, the networks' for other flavours, and the rates.
VERTEX = {"b": Measured(0.9, 0.08), "charm": Measured(0.9, 0.16), "light": Measured(1.0, 0.2)}
OTHER_FLAVOURS = Measured(1.0, 0.2)
RATES = {
    "luminosity": (0.06, ("ttbar", "wjj", "wbb")),
    "wjj": (0.3, ("wjj",)),
    "wbb": (0.3, ("wbb",)),
}


class Measurement(NamedTuple):
    headlines: list
    results: dict
    sections: list


class Tagger(NamedTuple):
    """Its cuts, its scale factors as measured, and their true values."""

    file: str
    cuts: topstat.Cuts | None
    measured: dict
    true: dict


def measure(templates, pools, cuts, scale_factor, folder, toys):
    templates, pools = (
        {name: weighted(jets, LUMINOSITY) for name, jets in each.items()}
        for each in (templates, pools)
    )
    true = {name: each.value for name, each in VERTEX.items()}
    factors = {"b": scale_factor, "charm": OTHER_FLAVOURS, "light": OTHER_FLAVOURS}
    compounded = {name: compound(VERTEX[name], factors[name]) for name in VERTEX}
    taggers = {
        "vertex tag alone": Tagger("vertex_only", None, VERTEX, true),
        "with the networks": Tagger(
            "workspace", cuts, compounded, true | {"b": true["b"] * INJECTED}
        ),
    }
    selected = [
        {name: tagged_events(jets, each.true, cuts=each.cuts) for name, jets in pools.items()}
        for each in taggers.values()
    ]
    headlines, results, fits, coverages, panels = [], {}, [], [], []
    for (name, tagger), events, data in zip(
        taggers.items(), selected, pseudo_data(*selected), strict=True
    ):
        workspace = build(templates, tagger, data)
        workspace.save(folder / f"{tagger.file}.json")
        model = workspace.model()
        fit = topstat.fit(model)
        value = with_interval(fit[POI].value, *fit.interval)
        headlines.append(Headline(label="σ(tt̄) in pb", value=value, detail=name))
        yields = [f"{events[each].weights.sum() * size:.1f}" for each, size in sizes(TRUTH).items()]
        fits.append([name, str(tagger.measured["b"]), *yields, str(len(data)), value])
        (comparison,) = model.compare(model.observed(), fit.values)
        panels.append(partial(plot_fit, comparison, name))

        sources = [pool(events, tagger, truth) for truth in TESTED]
        points = topstat.ensemble(model, sources, toys=toys, seed=2, label=name).summary.points
        coverages += [
            [
                name,
                f"{p.truth:g}",
                *map(str, (p.median, p.width, p.coverage, p.coverage_95, p.failed)),
            ]
            for p in points
        ]
        results[tagger.file] = {
            "value": fit[POI].value,
            "interval": fit.interval,
            "coverage": [vars(each.coverage) for each in points],
        }
    headings = ["tagger", "b scale factor", *sizes(TRUTH), "observed", "σ [pb]"]
    note = (
        f"Expected events in {LUMINOSITY:g} pb⁻¹, at the true {TRUTH:g} pb. Both fits share events."
    )
    tested = ["tagger", "true σ", "median", "width", "68.3% coverage", "95% coverage", "failed"]
    ensembles = (
        f"{toys:,} toys each, from held-out events. The errors count the toys and their pool. The "
        "templates are held fixed, so their own noise shifts all the medians together."
    )
    caption = "After the fit. The last bin holds five or more jets."
    items = [
        Table("The cross-section", headings, fits, note),
        replace(Plot.grid("cross-sections", caption, panels, 2), panels=(3, 2)),
        Table("Ensembles", tested, coverages, ensembles),
    ]
    text = (
        "Events with a lepton, three or more jets and at least one tag are counted. Each flavour's "
        "scale factor, the vertex tagger's times the networks', is a nuisance parameter."
    )
    return Measurement(headlines, results, [Section("The tt̄ cross-section", text, items)])


def weighted(events, factor):
    return events.with_columns({"weight": events.weights * factor})


def sizes(cross_section):
    return {"ttbar": cross_section, "wjj": 1.0, "wbb": 1.0}


def build(templates, tagger, data):
    samples, uncertainties = tagged_templates(
        templates, tagger.measured, CHANNELS, cuts=tagger.cuts
    )
    samples["ttbar"] = topstat.Sample(samples["ttbar"], POI)
    for name, (size, affected) in RATES.items():
        up, down = (dict.fromkeys(affected, (1 + size) ** side) for side in (1, -1))
        uncertainties.append(topstat.Uncertainty(f"{name}_rate", up, down))
    observed = {name: topstat.Histogram.fill(data, bins) for name, bins in CHANNELS.items()}
    return topstat.build_workspace(
        samples, observed, uncertainties, poi=POI, start=TRUTH, bounds=(0, 20)
    )


def pool(events, tagger, cross_section):
    """Toys at the true scale factors, around which the measured ones are drawn again."""
    parts = [
        topstat.Component(POOLS[name], events[name], size * events[name].weights.sum(), None)
        for name, size in sizes(cross_section).items()
    ]
    pulls = {
        f"{name}_tag": (tagger.true[name] - value) / error
        for name, (value, error) in tagger.measured.items()
    }
    return topstat.Pool(parts, {POI: cross_section, **pulls})


def pseudo_data(loose, tight):
    """The events of one experiment that have a vertex tag, and those that the networks keep."""
    random = np.random.default_rng(3)
    loose, tight = (
        topstat.Events.concatenate([weighted(each[name], n) for name, n in sizes(TRUTH).items()])
        for each in (loose, tight)
    )
    counts = random.poisson(loose.weights)
    kept = random.binomial(counts, np.minimum(tight.weights / loose.weights, 1))
    return [topstat.Events({"jets": np.repeat(loose["jets"], each)}) for each in (counts, kept)]


def plot_fit(comparison, title, *, ax):
    plot_with_ratio(replace(comparison, channel=title, data_label="pseudo-data"), ax=ax)
