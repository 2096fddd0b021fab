"""One plot of each kind, with the labels that it must show."""

from functools import partial

import numpy as np
from numpy.polynomial import Polynomial

from topstat.plotting import classifiers, densities, ensemble, hypotheses, parameters, scan
from topstat.plotting.comparison import Comparison, comparisons_plot
from topstat.plotting.efficiency import plot_efficiency_map
from topstat.plotting.morphing import plot_morphing
from topstat.plotting.regions import Bars, plot_regions
from topstat.plotting.sections import Plot

LABELS = {
    "mu": r"$\mu_{t\bar{t}}$",
    "jes": r"$\alpha_\mathrm{JES}$",
    "x": r"$m_{t\bar{t}}$ [GeV]",
    "top": r"$t\bar{t}$",
    "sr": r"$\geq 4$ jets",
}
EDGES = np.array([0.0, 10, 20, 30, 50, 100])
X, FLAT = np.linspace(0, 4, 21), np.diff(EDGES)
NAMES, ONES = ["jes", "luminosity", "staterror_sr[0]"], np.ones(3)


def single(name, plot, *given, **named):
    return Plot.single(name, "", partial(plot, *given, **named))


def _plots():
    stack = {"top": 4 * FLAT, **{f"background {n}": FLAT for n in range(5)}}
    flat = Comparison("sr", "x", EDGES, 10 * FLAT, stack, FLAT, stage="post-fit")
    many = {f"sample number {n}": FLAT for n in range(30)}
    regions = ["sr", *(f"control region {n}" for n in range(4))]
    summary = Comparison("", "", np.arange(6) - 0.5, 10 * FLAT, stack, FLAT, regions=regions)
    yield comparisons_plot("stack", "", [flat]), "x top sr"
    yield (
        comparisons_plot("log", "", [Comparison("sr", "x", EDGES, FLAT, stack, log=True)] * 2),
        "x",
    )
    yield comparisons_plot("many", "", [Comparison("sr", "x", EDGES, 30 * FLAT, many)]), "x sr"
    yield comparisons_plot("summary", "", [summary]), "top sr"

    yield (
        single(
            "intervals", parameters.plot_intervals, NAMES, ONES, 0 * ONES, 2 * ONES, label="value"
        ),
        "jes",
    )
    bars = Bars(1.0, [[(-1.2, -0.8), (0.8, 1.2)], [(-1.5, np.inf)]])
    rows = {name: {"profiled": bars, "alone": bars} for name in NAMES}
    yield single("regions", plot_regions, rows, ["68%", "95%"], {"jes": 0.0}), "jes"
    yield single("pulls", parameters.plot_pulls, NAMES, 0.5 * ONES, ONES), "jes"
    shifts = np.tile([1, -1, 0.9, -0.9], (3, 1))
    yield single("ranking", parameters.plot_ranking, NAMES, ONES, ONES, shifts, "mu"), "jes mu"
    yield single("breakdown", parameters.plot_breakdown, NAMES, ONES, ONES, "mu"), "jes mu"
    yield single("correlations", parameters.plot_correlations, NAMES, np.eye(3)), "jes"

    yield single("scan", scan.plot_scan, X, (X - 2) ** 2, "mu"), "mu"
    ring = 2 + 1.9 * np.column_stack([np.cos(1.6 * X), np.sin(1.6 * X)])
    yield (
        single("contours", scan.plot_contours, {"68%": [ring]}, (2, 2), ("mu", "jes"), (X, X)),
        "mu jes",
    )
    yield (
        single("cubic", scan.plot_cubic, X, (X - 2) ** 2, Polynomial.fit(X, (X - 2) ** 2, 3), "mu"),
        "mu",
    )

    tails = hypotheses.Tails(X, {"background": np.exp(-2 * X), "signal": np.exp(-X / 9)})
    yield single("tails", hypotheses.plot_tails, tails, 3.5, "q0"), ""
    bands = np.exp(-np.outer(X, [3, 2, 1, 0.6, 0.3]))
    yield single("cls", hypotheses.plot_cls, X, np.exp(-X), bands, 0.05, "mu"), "mu"
    bell = np.exp(-((X - 2) ** 2))
    yield single("p-values", hypotheses.plot_p_values, X, bell, bell / 20, 0.32, (1, 3), "mu"), "mu"

    toys, measured = np.random.default_rng(0).uniform(-5, 5, 2000), [(1.0, 0.1)] * 3
    yield single("toy-pulls", ensemble.plot_pulls, toys), ""
    yield (
        single("spread", ensemble.plot_spread, toys, "x", {"truth": 4.0, "this dataset": -4.0}),
        "",
    )
    band = ensemble.Band(X, 1 + 0 * X, 0.2 + 0 * X)
    yield (
        single("trend", ensemble.plot_trend, X[::10], {"a": measured}, ("x", "y"), [0], band=band),
        "",
    )
    yield (
        single("shifts", ensemble.plot_shifts, dict(zip(NAMES, measured, strict=True)), "shift"),
        "jes",
    )
    points = {"jes": (0.3, 1.2), "a": (-0.3, 1.2), "b": (0.3, 0.8), "c": (-0.3, 0.8)}
    yield single("nuisances", ensemble.plot_nuisance_pulls, points), "jes"
    yield single("luminosity", ensemble.plot_luminosity, [1, 2, 5], {"a": measured}, "error"), ""

    template = densities.FittedHistogram("top", EDGES, 1 + 0 * FLAT, 0.1 + 0 * FLAT, 1 + 0 * X)
    yield single("templates", densities.plot_templates, [template], "x", title="sr"), "top x sr"
    yield (
        single(
            "surface", densities.plot_surface, X, X, np.outer(bell, bell), ("x", "y"), title="top"
        ),
        "x top",
    )
    yield (
        single("curves", densities.plot_curves, X, {"top": 1 + 0 * X}, ("x", "y"), title="sr"),
        "top x sr",
    )
    ratios = {"170": np.outer([1.1, 0.02, 1.1], np.ones(5))}
    yield single("morphing", plot_morphing, EDGES, ratios, "x", title="sr"), "x sr"
    yield single("outputs", classifiers.plot_outputs, EDGES, {"top": FLAT}, {"top": FLAT}), "top"
    yield single("learning", classifiers.plot_learning, {"set 1": (X, 1 + 0 * X)}), ""
    frontier = {"cuts": ([(1, 0.1), (30, 1)], [(2, 0.1), (40, 1)])}
    yield single("frontiers", classifiers.plot_frontiers, frontier), ""
    yield single("efficiency", plot_efficiency_map, X, np.outer(bell, bell), ("x", "y")), "x"


PLOTS = {plot.name: (plot, names.split()) for plot, names in _plots()}
