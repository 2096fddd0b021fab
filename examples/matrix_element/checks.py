"""Ensemble tests of the likelihoods, on held-out simulation."""

from dataclasses import replace
from functools import partial

import numpy as np
from samples import F0, MASSES, MTOP, MW

from topstat import Component, Grid, Pool
from topstat.events.expressions import passes
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table, with_error

FRACTION = "background_fraction"
STANDARD_F0 = 0.703
LARGE = 400


def text(estimate):
    return with_error(estimate.value, estimate.error)


def plot_line(points, labels, diagonal=True, *, ax):
    """Medians against the true values. `points` maps a name to (x, estimate) pairs."""
    for name, pairs in points.items():
        x, y, errors = np.transpose([(x, y.value, y.error) for x, y in pairs])
        ax.errorbar(x, y, errors, fmt="o", ms=3, label=name)
    if diagonal:
        ax.axline((x[0], x[0]), slope=1, color="grey", lw=0.8)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    ax.legend(frameon=False, fontsize="small")


def separation(study):
    samples = {"tt̄": study.signal[175], "W + jets": study.wjets, "multijet": study.multijet}
    background, middle = study.pure.background, list(MTOP.nodes).index(175)

    def draw(quantity, label, cut=None, *, ax):
        for name, events in samples.items():
            options = {"weights": events.weights, "density": True, "histtype": "step"}
            ax.hist(quantity(events), 30, label=name, **options)
        if cut is not None:
            ax.axvline(cut, color="grey", lw=0.8)
        ax.set(xlabel=label, ylabel="density")
        ax.legend(frameon=False, fontsize="small")

    panels = [
        partial(draw, lambda e: study.plain.discriminant(e, Grid(MTOP))[:, middle], "Ps/(Ps + Pb)"),
        partial(draw, study.plain.background.log_density, "ln Pb", background.limit),
    ]
    rows = [
        [name, f"{np.average(study.pure.selects(events), weights=events.weights):.2f}", reference]
        for (name, events), reference in zip(samples.items(), ("0.70", "0.30", "0.23"), strict=True)
    ]
    caption = "The discriminant at 175 GeV, and Pb. The purity cut keeps events left of the line."
    table = Table("The purity cut's efficiency", ["sample", "here", "DØ"], rows)
    return Section(
        "Signal and background", "", [Plot.grid("separation", caption, panels, 2), table]
    )


def mass_ensembles(study):
    rows, lines, slopes = [], {}, []
    for name, model in study.for_mass.items():
        summary = study.test(model, [study.pool(24, 40, mass=mass) for mass in MASSES])
        lines[name] = [(point.truth, point.median) for point in summary.points]
        line = summary.calibration
        slopes.append([name, *map(text, (line.slope, line.offset, summary.expected_error))])
        for signal, background, multijet in ((12, 10, 0), (24, 40, 0), (20, 44, 0), (24, 40, 0.2)):
            # DØ's 22 events were those that had passed the cut.
            counted = study.pure.selects if (signal, name) == (12, "Pb cut") else None
            pool = study.pool(signal, background, multijet=multijet, selection=counted)
            (mass,), (fraction,) = (study.test(model, pool, poi).points for poi in (None, FRACTION))
            figures = map(text, (mass.median, mass.width, mass.median_error, mass.pull_width))
            label = f"{signal} + {background}{', 20% multijet' * bool(multijet)}, {name}"
            shares = (f"{1 - each:.2f}" for each in (fraction.median.value, fraction.truth))
            rows.append([label, *figures, *shares])
    headings = [
        "events",
        "median",
        "width",
        "median error",
        "pull width",
        "signal fraction",
        "true",
    ]
    note = (
        "DØ found widths of 4.2, 4.1 and 4.7 GeV for 24 + 40 with and without the cut, and 20 + 44."
    )
    labels = ("generated mass [GeV]", "fitted mass [GeV]")
    items = [
        Table("Ensembles at 175 GeV", headings, rows, note),
        Plot.single("linearity", "24 + 40 events.", partial(plot_line, lines, labels)),
        Table("Linearity, for 24 + 40", ["", "slope", "offset", "calibrated error"], slopes),
    ]
    return Section("The top mass", "Counts are Poisson, and the signal fraction is free.", items)


def matching(study):
    events, model = study.signal[175], study.for_mass["no cut"]
    matched = passes("all(jet_parton > 0)", events)
    masses, rows = [], []
    for share in (0.0, 0.25, 0.5, 0.75, 1.0):
        parts = [
            Component("matched", events.take(matched), LARGE * share),
            Component("unmatched", events.take(~matched), LARGE * (1 - share)),
            Component("wjets", study.wjets, LARGE, 1),
        ]
        pool = Pool(parts, {"mtop": 175})
        (mass,), (fraction,) = (study.test(model, pool, poi).points for poi in (None, FRACTION))
        masses.append((share, mass.median))
        rows.append([f"{share:g}", text(mass.median), f"{1 - fraction.median.value:.3f}"])
    labels = ("share of tt̄ events whose jets all match partons", "fitted mass [GeV]")
    plot = partial(plot_line, {"175 GeV": masses}, labels, False)
    note = f"{LARGE} + {LARGE} events. The simulation's own share is {matched.mean():.2f}."
    table = Table("Jets that match partons", ["share", "mass", "signal fraction"], rows, note)
    return Section("Radiation", "", [Plot.single("matching", "", plot), table])


def with_helicity(events, f0):
    """Weights that give both W bosons this longitudinal fraction."""

    def shape(c, fraction):
        return 0.75 * fraction * (1 - c**2) + 0.375 * (1 - fraction) * (1 + c) ** 2

    cosines = np.clip([events["cos_theta_lepton"], events["cos_theta_hadron"]], -0.995, 0.995)
    return events.with_columns(
        {"weight": np.prod(shape(cosines, f0) / shape(cosines, STANDARD_F0), axis=0)}
    )


def w_boson(study):
    def pool(signal, background, truth, f0=STANDARD_F0):
        varied = replace(study, signal={175: with_helicity(study.signal[175], f0)})
        return replace(varied.pool(signal, background), truth=truth)

    helicity, w_mass = (study.plain.mixture(grid) for grid in (Grid(f0=F0), Grid(mw=MW)))
    lines, slopes = {}, []
    for name, background in (("tt̄ alone", 0), ("with W + jets", LARGE * 40 / 24)):
        pools = [pool(LARGE, background, {"f0": f0}, f0) for f0 in (0.4, 0.5, 0.6, 0.7, 0.8)]
        summary = study.test(helicity, pools)
        lines[name] = [(point.truth, point.median) for point in summary.points]
        slopes.append([name, *map(text, (summary.calibration.slope, summary.calibration.offset))])
    rows = []
    for name, model, truth, sizes in (
        ("F0, 30 + 0 events", helicity, {"f0": STANDARD_F0}, (30, 0)),
        ("F0, 24 + 40", helicity, {"f0": STANDARD_F0}, (24, 40)),
        ("MW, 24 + 40", w_mass, {"mw": 80.4}, (24, 40)),
    ):
        (point,) = study.test(model, pool(*sizes, truth)).points
        rows.append(
            [name, f"{point.truth:g}", *map(text, (point.median, point.width, point.pull_width))]
        )
    plot = partial(plot_line, lines, ("generated F0", "fitted F0"))
    items = [
        Table("Ensembles", ["", "true", "median", "width", "pull width"], rows),
        Plot.single("helicity", f"{LARGE} signal events, reweighted to each F0.", plot),
        Table("Linearity in F0", ["", "slope", "offset at 0.7"], slopes),
    ]
    return Section("The W boson", "The top mass is held at 175 GeV.", items)
