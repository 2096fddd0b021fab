"""Search for single top quarks, and write FOLDER/report.html: python study.py [FOLDER]"""

import sys
from pathlib import Path

import numpy as np

import topstat
from topstat.analysis.build.bootstrap import resampled
from topstat.events.single_top import SETS, SINGULAR
from topstat.learn.classifier import harmonic_mean
from topstat.plotting.sections import Plot, Section
from topstat.plotting.tables import Table, with_error
from topstat.report.additions import add_to_report
from topstat.report.classifiers import frontier_plot, gains_table
from topstat.report.contents import Headline

ANALYSIS = Path(__file__).with_name("analysis.toml")
QUOTED_BACKGROUND = 20
REPLICAS = 20


def inputs_section(found):
    signal, wjj = found.signal, found.samples["wjj"]
    comparison = topstat.compare_inputs(signal, wjj, {**SETS, "singular": SINGULAR})
    ranking = topstat.rank_inputs(signal, wjj, found.classifiers["nn"].variables)
    plot = Plot.single("sets", "The error as each network trains.", comparison.plot)
    text = (
        "Networks against Wjj. DØ found set 1 better than sets 2 and 3, set 4 worse than set 1, "
        "and set 5 the best."
    )
    return Section("Choosing inputs", text, [plot, *comparison.tables(), *ranking.tables()])


def with_plain_mean(signal, backgrounds):
    def added(events):
        outputs = (events[name] for name in events.columns if name.startswith("nn_"))
        return events.with_columns({"plain": harmonic_mean(outputs)})

    return added(signal), {name: added(events) for name, events in backgrounds.items()}


def frontier_section(found):
    """The section, and the networks' gain over cuts on their own inputs."""
    samples, classifier = (found.signal, found.backgrounds), found.classifiers["nn"]
    networks = topstat.frontier(*samples, classifier.columns[1:])
    same = topstat.frontier(*samples, classifier.variables, two_sided=True)
    simple = topstat.frontier(*samples, SETS["set 3"], two_sided=True)
    frontiers = {
        "cuts on the five outputs": networks,
        "their mean, weighted by yields": topstat.frontier(*samples, ["nn"]),
        "their plain harmonic mean": topstat.frontier(*with_plain_mean(*samples), ["plain"]),
        "cuts on the same inputs": same,
        "cuts on set 3": simple,
    }
    gains = networks.gains_over(same)
    items = [
        frontier_plot(frontiers),
        gains_table("Five outputs over cuts on the same inputs", gains),
        gains_table("Five outputs over cuts on set 3", networks.gains_over(simple)),
    ]
    text = "DØ found several times the signal of conventional cuts, at the same background."
    quoted = min(gains, key=lambda gain: abs(np.log(gain.background.value / QUOTED_BACKGROUND)))
    return Section("Networks against cuts", text, items), quoted


class Limits:
    """Expected limits from one half of the events, with the analysis file's systematics."""

    def __init__(self, nominal, shifted, systematics):
        self.nominal, self.shifted, self.systematics = nominal, shifted, systematics

    @classmethod
    def of(cls, found):
        columns = [*found.classifiers["nn"].columns, "log_odds", "event_id", "weight"]

        def lean(samples):
            return {name: events.keep_columns(columns) for name, events in samples.items()}

        shifted = [lean(found.varied("jet_energy_scale", side)) for side in ("up", "down")]
        return cls(lean(found.samples), shifted, found.preparer.analysis.systematics)

    def changed(self, change):
        nominal, *shifted = (
            {name: change(events) for name, events in samples.items()}
            for samples in (self.nominal, *self.shifted)
        )
        return Limits(nominal, shifted, self.systematics)

    def half(self, index):
        """The training half for 0 and the held-out half for 1, with doubled weights."""
        halves = self.changed(lambda events: topstat.split(events)[index])
        return halves.changed(lambda events: events.with_columns({"weight": 2 * events.weights}))

    def counting(self, cuts):
        return self.changed(lambda events: events.take(cuts.passes(events))).fitted([-5, 5])

    def fitted(self, edges):
        def filled(samples):
            bins = {"log_odds": edges}
            return {n: {"all": topstat.Histogram.fill(e, bins)} for n, e in samples.items()}

        samples = {
            name: topstat.Sample(histograms, ["mu"] * (name in ("tb", "tqb")))
            for name, histograms in filled(self.nominal).items()
        }
        uncertainties = []
        for name, spec in self.systematics.items():
            if name == "jet_energy_scale":
                sides = map(filled, self.shifted)
            else:
                sides = (dict.fromkeys(spec.samples, side.scale) for side in spec.sides)
            uncertainties.append(topstat.Uncertainty(name, *sides, smooth=spec.smooth))
        model = topstat.build_workspace(
            samples, None, uncertainties, poi="mu", bounds=(0, 200)
        ).model()
        without_signal = model.asimov(model.parameters.values({"mu": 0}))
        return topstat.upper_limit(model, without_signal, asymptotic=True).expected[2]


def candidate_cuts(found, edges):
    """The ten highest bin edges, and optimised cuts for a range of background uncertainties."""
    columns = found.classifiers["nn"].columns
    optimised = [
        topstat.optimise_cuts(found.signal, found.backgrounds, own, uncertainty=uncertainty).cuts
        for own in (columns[:1], columns)
        for uncertainty in (0.1, 0.2, 0.4)
    ]
    return [
        *optimised,
        *(topstat.Cuts({"log_odds": (edge, np.inf)}) for edge in edges[-11:-1].tolist()),
    ]


def limit_section(found, edges, replicas):
    """The section, the shape fit's expected limit, and its gain over counting with its error."""
    everything = Limits.of(found)
    training, held_out = everything.half(0), everything.half(1)
    candidates = candidate_cuts(found, edges)
    cuts = min(candidates, key=training.counting)
    shape, count = held_out.fitted(edges), held_out.counting(cuts)
    copies = (held_out.changed(lambda e, n=n: resampled(e, n)) for n in range(replicas))
    shapes, counts = np.transpose([(copy.fitted(edges), copy.counting(cuts)) for copy in copies])
    size = found.preparer.analysis.inference.cross_section
    rows = [
        [
            name,
            with_error(limit, error := np.std(others, ddof=1)),
            with_error(size * limit, size * error),
            with_error(limit**0.5, error / (2 * limit**0.5)),
        ]
        for name, limit, others in (("fit of the output", shape, shapes), ("count", count, counts))
    ]
    gain = with_error(count / shape, np.std(counts / shapes, ddof=1))
    note = (
        f"The count's limit is {gain} times the fit's. Its cuts are the best of {len(candidates)} "
        f"on the training half: {cuts}. With hindsight, the best on the held-out half gives "
        f"{min(map(held_out.counting, candidates)):.3g}. Errors are from resampling the events."
    )
    table = Table("Expected 95% limits", ["", "mu", "cross-section [pb]", "|Vtb|"], rows, note)
    text = "Both use the held-out half of the simulation, and the same systematics."
    return Section("Fitting against counting", text, [table]), rows[0], gain


def main(folder, replicas=REPLICAS):
    result = topstat.run(ANALYSIS, out=folder)
    found = topstat.classified(ANALYSIS)
    edges = result.methods["template"].model.workspace.binning.channels["all"].edges["log_odds"]
    limits, (_, _, picobarns, vtb), factor = limit_section(found, edges, replicas)
    frontiers, gain = frontier_section(found)
    sections = [limits, frontiers, inputs_section(found)]
    headlines = [
        Headline(label="Expected 95% limit", value=f"{picobarns} pb", detail=f"|Vtb| < {vtb}"),
        Headline(label="Counting over fitting", value=factor, detail="in the expected limit"),
        Headline(
            label="Networks over cuts",
            value=str(gain.ratio),
            detail=f"in signal, at a background of {gain.background}",
        ),
    ]
    tables = [item for section in sections for item in section.items if isinstance(item, Table)]
    print(result, *tables, add_to_report(result.folder, sections, headlines), sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "single-top-results")
