"""The networks' scale factor, from a fit of flavour templates to a sample rich in b jets."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import topstat
from topstat.ensembles.estimates import Quantiles
from topstat.plotting.comparison import plot_with_ratio
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table
from topstat.report.classifiers import agreement_items
from topstat.tagging import Measured
from topstat.top.tagging.networks import OUTPUTS, VARIABLES, by_flavour
from topstat.top.tagging.scale_factor import POI

INJECTED = 0.97
# The flavours are mixed as in the tagged jets of tt̄ events.
EXPECTED = {"b": 10_000, "charm": 640, "light": 70}
# Among the jets that fail, the mass alone hardly tells b from charm. The last bins are open.
BINS = {"vertex_mass": [0, 0.625, 1.025, 1.425, 1.825, 5], "pseudo_ctau": [0, 0.125, 0.25, 0.5, 1]}


class Calibration(NamedTuple):
    scale_factor: Measured
    results: dict
    sections: list


def calibrate(templates, jets, cuts, folder, toys):
    """`jets` make the pseudo-data and the toys, and have made nothing else."""
    method = topstat.FlavourFit(templates, cuts, EXPECTED, BINS)
    pool = method.pool(jets, INJECTED)
    data = pseudo_data(pool)
    workspace = method.workspace(data)
    workspace.save(folder / "scale_factor.json")
    model = workspace.model()
    fit = topstat.fit(model)

    ensemble = topstat.ensemble(model, pool, toys=toys, seed=1, label="scale factor")
    point, from_templates = ensemble.summary.points[0], method.template_error(INJECTED)
    mean = Quantiles(ensemble.column("value")).mean().with_pool(point.median.pool_error)
    recovered = Measured(mean.value, math.hypot(mean.error, from_templates))

    shift = migration_shift(method)
    measured = Measured(fit[POI].value, math.hypot(fit[POI].error, shift))
    rows = [
        ["injected", f"{INJECTED}"],
        ["fit to the pseudo-data", str(Measured(fit[POI].value, fit[POI].error))],
        ["shift if the lost b jets are those nearest the cuts", f"{shift:+.4f}"],
        ["the fit, with that shift in its error", str(measured)],
        [f"mean of {point.toys:,} toys, of which {point.failed} failed", str(recovered)],
        ["the mean's error from the toys' finite pool", f"{mean.pool_error:.4f}"],
        ["the mean's error from the finite templates", f"{from_templates:.4f}"],
        ["coverage of the 68% interval", str(point.coverage)],
    ]
    panels = [
        partial(plot_with_ratio, replace(each, data_label="pseudo-data"))
        for each in model.compare_bins(model.observed(), fit.values)
    ]
    caption = (
        "Pseudo-data that fail and pass the cuts, after the fit. Each run of four bins is one of "
        "vertex mass, in rising pseudo-cτ."
    )
    items = [
        Plot.grid("flavour-fit", caption, panels, 2),
        Plot.single("scale-factors", "The toys' fitted scale factors.", ensemble.plot_values),
        Table("The networks' scale factor", ["", "value"], rows),
    ]
    text = (
        "The vertex mass and pseudo-cτ give the number of b jets among those that pass and those "
        "that fail. The toys' jets made neither the networks nor the templates."
    )
    sections = [agreement(data, templates), Section("The scale factor", text, items)]
    results = {"scale_factor": measured._asdict(), "scale_factor_mean": recovered._asdict()}
    return Calibration(measured, results, sections)


def pseudo_data(pool):
    """Jets drawn without replacement, so that they fluctuate no more than real data would."""
    jets = topstat.Events.concatenate(
        [*expected({part.sample: part.events for part in pool.components}).values()]
    )
    drawn = jets.take(np.random.default_rng(1).random(len(jets)) < jets.weights)
    return drawn.with_columns({"weight": np.ones(len(drawn))})


def migration_shift(method):
    """The bias if the b jets that data lose are the least b-like, where the fit takes any.

    The templates stand for the data, so that their noise cancels.
    """
    flavours = by_flavour(method.templates)
    b = flavours["b"]
    margin = np.min([b[name] - low for name, (low, _) in method.cuts.ranges.items()], axis=0)
    passes = margin >= 0
    edge = np.quantile(
        margin[passes], 1 - INJECTED, weights=b.weights[passes], method="inverted_cdf"
    )
    flavours["b"] = b.with_columns({name: b[name] - edge for name in OUTPUTS})
    model = method.workspace(topstat.Events.concatenate([*expected(flavours).values()])).model()
    return topstat.fit(model)[POI].value - INJECTED


def expected(flavours):
    """Each flavour's jets, weighted to its number in the calibration sample."""
    return {
        name: jets.with_columns({"weight": jets.weights * EXPECTED[name] / jets.weights.sum()})
        for name, jets in flavours.items()
    }


def agreement(data, templates):
    samples = expected(by_flavour(templates))
    found = topstat.compare_with_data(data, samples, [*OUTPUTS, *VARIABLES], label="pseudo-data")
    text = (
        f"The pseudo-data's b efficiency is {INJECTED} of the simulation's, which is not corrected "
        "here. So more of them fail the cuts, and the outputs may be flagged as different."
    )
    return Section("Data against simulation", text, agreement_items(found, "jets"))
