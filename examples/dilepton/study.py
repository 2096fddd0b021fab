"""Select tt̄ → eμ, and write FOLDER/report.html: python study.py [FOLDER]"""

import json
import sys
from pathlib import Path

import numpy as np

import topstat
from topstat.events.expressions import evaluate, passes
from topstat.learn.cuts import Measured
from topstat.plotting.sections import Section
from topstat.plotting.tables import Table, with_error
from topstat.report.additions import add_to_report
from topstat.report.classifiers import frontier_plot, gains_table
from topstat.report.contents import Headline

ANALYSIS = Path(__file__).with_name("analysis.toml")
# What the published selection asks beyond the relaxed one. Its HT takes the jets above 20 GeV.
PUBLISHED = "met > 20 and count(jet_pt > 20) >= 2 and published_ht > 120"
# DØ's figures for its conventional and its neural selection.
D0 = {
    "ε × BR at 170 GeV [%]": ("0.349 ± 0.074", "0.386 ± 0.082"),
    "ε × BR at 175 GeV [%]": ("0.368 ± 0.078", "0.402 ± 0.085"),
    "ε × BR at 180 GeV [%]": ("0.388 ± 0.082", "0.420 ± 0.089"),
    "Z/γ* → ττ": ("0.11 ± 0.10", "0.11 ± 0.07"),
    "WW": ("0.074 ± 0.020", "0.085 ± 0.023"),
    "fakes": ("0.083 ± 0.126", "0.048 ± 0.124"),
    "all background": ("0.26 ± 0.16", "0.24 ± 0.15"),
}


def with_published_ht(events):
    ht = evaluate("lepton_pt + sum(jet_pt[jet_pt > 20])", events)
    return events.with_columns({"published_ht": ht})


def at_published_background(backgrounds):
    """The cut on the output that leaves what the published cuts leave, in the training half."""
    events = topstat.split(topstat.Events.concatenate(list(backgrounds.values())))[0]
    share = np.average(passes(PUBLISHED, events), weights=events.weights)
    cut = np.quantile(events["nn"], 1 - share, weights=events.weights, method="inverted_cdf")
    return f"nn >= {cut:.3f}"


def yields_table(found, signal, backgrounds):
    analysis = found.preparer.analysis
    per_cent = 100 / (analysis.luminosity * analysis.inference.cross_section)
    lighter, heavier = (
        with_published_ht(found.varied("top_mass", side)["ttbar"]) for side in ("down", "up")
    )
    samples = [
        *((events, per_cent) for events in (lighter, signal, heavier)),
        *((backgrounds[name], 1) for name in ("ztautau", "ww", "fakes")),
        (topstat.Events.concatenate(list(backgrounds.values())), 1),
    ]
    uncertainty = analysis.classifiers["nn"].cut.uncertainty
    purest = topstat.optimise_cuts(
        signal, backgrounds, ["nn"], figure="s/sigma_b", uncertainty=uncertainty
    ).cuts
    rows, matched = [], at_published_background(backgrounds)
    for (label, theirs), (events, factor) in zip(D0.items(), samples, strict=True):
        held_out = topstat.split(events)[1]
        weights = 2 * factor * held_out.weights
        cuts = ("true", PUBLISHED, matched, "nn_passes", str(purest))
        rows.append(
            [
                label,
                *(str(Measured.sum_of(weights[passes(c, held_out)])) for c in cuts),
                *theirs,
            ]
        )
    headings = [
        "",
        "relaxed",
        "published",
        "networks, same background",
        "networks, Asimov",
        "networks, S/σ_B",
        "DØ published",
        "DØ networks",
    ]
    note = (
        f"On held-out events. On the others, {matched} leaves the published cuts' background, "
        f"{found.cuts['nn'].cuts} maximises the Asimov significance, and "
        f"{purest} maximises S/σ_B, which knows nothing of the signal's own fluctuations. "
        "Backgrounds are expected events. Our errors are from the finite samples; DØ's include "
        "systematics."
    )
    return Table("Efficiencies and backgrounds", headings, rows, note)


def frontier_section(found, signal, backgrounds):
    """The section, and the networks' gains over the published cuts and over optimised ones."""
    variables = [*found.classifiers["nn"].variables, "published_ht"]
    networks = topstat.frontier(signal, backgrounds, ["nn"], points=40)
    optimised = topstat.frontier(signal, backgrounds, variables, two_sided=True, kicks=30)
    published = topstat.Frontier.of(signal, backgrounds, [PUBLISHED])
    (over_published,), gains = networks.gains_over(published), networks.gains_over(optimised)
    frontiers = {"networks": networks, "optimised cuts": optimised, "published cuts": published}
    items = [
        frontier_plot(frontiers),
        gains_table("Networks over the published cuts", [over_published]),
        gains_table("Networks over optimised cuts on their inputs and HT", gains),
    ]
    level = over_published.background.value
    nearest = min(gains, key=lambda gain: abs(np.log(gain.background.value / level)))
    text = "DØ's networks kept about 10% more signal than its published cuts."
    quoted = {"published": over_published, "optimised": nearest}
    return Section("Networks against cuts", text, items), quoted


def coverage_headline(folder):
    tests = json.loads((folder / "template/inference.json").read_text(encoding="utf-8"))["coverage"]
    shares = [each["covered"] for each in tests if each["test"] == "feldman-cousins"]
    lowest = min(shares, key=lambda share: share["value"])
    return Headline(
        label="Lowest Feldman-Cousins coverage",
        value=with_error(100 * lowest["value"], 100 * lowest["error"]) + "%",
        detail="of the 68% intervals, which are quoted and judged",
    )


def main(folder):
    result = topstat.run(ANALYSIS, out=folder)
    found = topstat.classified(ANALYSIS)
    signal = with_published_ht(found.signal)
    backgrounds = {name: with_published_ht(each) for name, each in found.backgrounds.items()}
    frontiers, gains = frontier_section(found, signal, backgrounds)
    sections = [
        Section("The selections", "", [yields_table(found, signal, backgrounds)]),
        frontiers,
    ]
    headlines = [
        Headline(
            label=f"Networks over {name} cuts",
            value=str(gain.ratio),
            detail=f"in signal, at a background of {gain.background}",
        )
        for name, gain in gains.items()
    ]
    headlines.append(coverage_headline(result.folder))
    tables = [item for section in sections for item in section.items if isinstance(item, Table)]
    print(result, *tables, add_to_report(result.folder, sections, headlines), sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "dilepton-results")
