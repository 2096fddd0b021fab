"""What the networks keep of each flavour, on jets that did not train them."""

from functools import partial

import numpy as np

import topstat
from topstat.learn.frontier import Frontier
from topstat.plotting.classifiers import plot_frontiers
from topstat.plotting.efficiency import plot_efficiency_map
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table
from topstat.tagging import Measured, efficiencies
from topstat.top.tagging.networks import OUTPUTS, VARIABLES, by_flavour


def maps(jets, points):
    places = {name: [cuts.ranges[each][0] for each in OUTPUTS] for name, cuts in points.items()}
    panels = []
    for name, members in by_flavour(jets).items():
        found = topstat.efficiency_map(members, OUTPUTS)
        arguments = (found.cuts, found.efficiency, OUTPUTS)
        panels.append(partial(plot_efficiency_map, *arguments, points=places, title=f"{name} jets"))
    rows = [
        [name, *map(str, places[name]), *map(str, efficiencies(jets, cuts).values())]
        for name, cuts in points.items()
    ]
    headings = ["point", *(f"{each} ≥" for each in OUTPUTS), "b", "charm", "light"]
    note = "Efficiencies of vertex-tagged jets. The cuts were chosen on other jets."
    items = [
        Plot.grid("maps", "The share of vertex-tagged jets that pass both cuts.", panels, 3),
        Table("Working points", headings, rows, note),
    ]
    return Section("Efficiencies", "", items)


def against_cuts(jets, *, quick):
    """The section, and each network's b efficiency over that of cuts which keep as much else."""
    # The search is slow for many jets, and b jets are far more than the comparison needs.
    samples = {
        name: each.take(slice(2000 if quick else 40_000)) for name, each in by_flavour(jets).items()
    }
    effort = {"points": 4, "kicks": 0} if quick else {"points": 24}
    flavours = {
        name: each.with_columns({"weight": 100 * each.weights / each.weights.sum()})
        for name, each in samples.items()
    }
    panels, tables, gains = [], [], {}
    for name in ("light", "charm"):
        rivals = flavours["b"], {name: flavours[name]}
        levels = np.linspace(0, 1, 101)[:-1]
        networks = Frontier.of(*rivals, [f"tag_{name} >= {x}" for x in levels])
        cuts = topstat.frontier(*rivals, VARIABLES, two_sided=True, **effort)
        kept, b_kept = (partial(efficiency, flavours[each]) for each in (name, "b"))
        curves = {
            label: ([*map(kept, each.background)], [*map(b_kept, each.signal)])
            for label, each in (("network", networks), ("rectangular cuts", cuts))
        }
        panels.append(partial(plot_rivals, name, curves))
        found = networks.gains_over(cuts)
        rows = [[str(kept(x.background)), str(b_kept(x.signal)), str(x.ratio)] for x in found]
        headings = [f"{name} kept [%]", "b kept by the cuts [%]", "network / cuts"]
        note = "The errors are from the finite samples, with networks and cuts held fixed."
        tables.append(Table(f"b efficiency at equal {name} efficiency", headings, rows, note))
        gains[name] = [
            {"percent_kept": each.background.value, **each.ratio._asdict()} for each in found
        ]
    text = (
        "The rival is the best lower and upper cut on each of the same 16 variables. Cuts that "
        "were chosen on one half of the jets are applied to the other, and no jet is scored by a "
        "network that trained on it."
    )
    caption = "Efficiencies of vertex-tagged jets."
    items = [Plot.grid("frontiers", caption, panels, 2), *tables]
    return Section("Networks against rectangular cuts", text, items), gains


def efficiency(jets, passed):
    """The yield of jets whose weights sum to 100, with the smaller error of a share of them."""
    share, failed = passed.value / 100, max(np.sum(jets.weights**2) - passed.error**2, 0)
    return Measured(passed.value, np.hypot((1 - share) * passed.error, share * np.sqrt(failed)))


def plot_rivals(flavour, curves, *, ax):
    plot_frontiers(curves, ax=ax)
    ax.set(xlabel=f"{flavour} efficiency [%]", ylabel="b efficiency [%]", yscale="linear")
