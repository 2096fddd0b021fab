"""How the demo's methods answer to systematics, with its 76 events and with 20 times as many.

python benchmarks/demo_systematics.py FOLDER

It adds two variations of the signal that no method is told of. Every figure is from the test half.
"""

import sys
from importlib.resources import files
from pathlib import Path

import awkward as ak
import numpy as np

import topstat
from topstat.analysis.results.more_data import scaled_model
from topstat.ensembles.asimov import asimov_fits
from topstat.ensembles.calibration import Slope
from topstat.ensembles.shifts import Centre, measure_shift
from topstat.ensembles.toys import Point
from topstat.events.reading import write_parquet
from topstat.samples import SAMPLES

METHODS, FACTORS = ["gauss-gamma", "surface", "full-event"], (1, 20)


def with_jets_times(events, factors):
    """The missing ET takes up the change, and the jets stay in the order of their pT."""
    change, phi = (factors - 1) * events["jet_pt"], events["jet_phi"]
    x, y = (
        events["met"] * part(events["met_phi"]) - np.asarray(ak.sum(change * part(phi), axis=1))
        for part in (np.cos, np.sin)
    )
    jets = {name: events[name] for name in events.columns if name.startswith("jet_")}
    jets |= {name: factors * jets[name] for name in ("jet_pt", "jet_mass")}
    order = ak.argsort(jets["jet_pt"], ascending=False)
    jets = {name: each[order] for name, each in jets.items()}
    return events.with_columns(jets | {"met": np.hypot(x, y), "met_phi": np.arctan2(y, x)})


def write_analysis(folder):
    events = topstat.read(SAMPLES / "ttbar_175.parquet")
    pt, counts = np.asarray(ak.flatten(events["jet_pt"])), ak.num(events["jet_pt"])
    resolution = np.sqrt((1.5 / pt) ** 2 + 0.8**2 / pt + 0.05**2)
    smearing = np.random.default_rng(0).normal(1, np.sqrt(1.1**2 - 1) * resolution)
    untold = {
        "b_jets": 1 + 0.01 * (events["jet_flavour"] == 5),
        "resolution": ak.unflatten(smearing, counts),
    }
    text = (files("topstat.analysis") / "demo.toml").read_text()
    for name, factors in untold.items():
        write_parquet(with_jets_times(events, factors), folder / f"{name}.parquet")
        text += f'[systematics.{name}]\nup.files = "{name}.parquet"\ntreatment = "external"\n'
    (folder / "analysis.toml").write_text(text.replace("[2, 5, 10, 20]", "[]"))
    return folder / "analysis.toml"


def injected(model, systematic, factor):
    """Each side's fitted parameter, with its prior's centre at the truth."""
    found = []
    for truth, side in ((1, systematic.up), (-1, systematic.down)):
        if side:
            data = side.scaled(factor).supply(model).asimov()
            data.centres[0, model.parameters.index(systematic.name)] = truth
            fitted = topstat.fit(model, data)[systematic.name]
            found.append(f"{truth:+} gives {fitted.value:+.2f} ± {fitted.error:.2f}")
    return found


def report(name, test, factor):
    design, model = test.design, scaled_model(test.design.model, factor)
    sources, slope = (
        [each.scaled(factor) for each in design.sources],
        test.summary.calibration.slope,
    )
    larger = topstat.ensemble(model, sources, toys=10_000, label="").summary
    closure = larger.closure
    print(
        f"{name} × {factor}: slope {larger.calibration.slope}, pull width {closure.pull_width}, "
        f"farthest point {closure.largest_deviation:.1f}σ"
    )
    for each in design.systematics:
        points = each.points(model, design.sources[test.reference_point], paired=False)
        fits = asimov_fits([Point(model, point.source.scaled(factor)) for point in points])
        centres = [Centre(fit.median.value - fit.truth, effects) for fit, effects in fits]
        sides = injected(model, each, factor) if each.parameters else []
        print(
            f"  {each.name:11}", measure_shift(each, centres, Slope(slope.value)), *sides, sep="   "
        )


def main(folder):
    folder.mkdir(exist_ok=True)
    result = topstat.run(write_analysis(folder), methods=METHODS)
    for name, method in result.methods.items():
        for factor in FACTORS:
            report(name, method.ensemble, factor)
    return result


if __name__ == "__main__":
    main(Path(sys.argv[1]))
