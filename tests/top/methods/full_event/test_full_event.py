"""The method on a few of the bundled events."""

import json

import awkward as ak
import numpy as np
import pytest
import vector

import topstat
from topstat.events.reading import write_parquet
from topstat.reconstruct import reconstruct
from topstat.samples import SAMPLES
from topstat.top.methods.full_event.assignments import of_assignments
from topstat.top.reconstruction.assignments import ASSIGNMENTS

ANALYSIS = """
parameter = { name = "mtop", reference = 175 }
samples.ttbar = { role = "signal", files = "ttbar.parquet", layout = "topstat" }
samples.qcd = { role = "background", files = "topstat:multijet.parquet", layout = "topstat" }
reconstruction.cut = "chi2 < 10"
subsamples.all = { events = 76, background_fraction = [0.3, 0.1] }
observables.mrec = { range = [80, 380] }
methods.surface = { networks = 1 }
methods.full-event = { networks = 2, hidden = [24], epochs = 6, nodes = 9 }
ensemble.toys = 1000
data.pseudo = 175
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("full_event")
    parts = [
        topstat.read(SAMPLES / f"ttbar_{mass}.parquet").take(slice(6000))
        for mass in range(145, 206, 15)
    ]
    write_parquet(topstat.Events.concatenate(parts), folder / "ttbar.parquet")
    (folder / "analysis.toml").write_text(ANALYSIS)
    return topstat.run(folder / "analysis.toml")


@pytest.fixture(scope="module")
def events():
    return reconstruct(
        topstat.read(SAMPLES / "ttbar_175.parquet", layout="topstat").take(slice(300)), "topstat"
    ).events


def test_it_beats_the_best_assignment_alone_with_right_errors(result):
    template, full = (each.ensemble.summary for each in result.methods.values())
    assert full.expected_error.value < 0.85 * template.expected_error.value
    width, line = full.closure.pull_width, full.calibration
    assert abs(width.value - 1) < 0.06 + 2 * width.error
    # The training half's own noise is as large as the test half's.
    assert abs(line.slope.value - 1) < 3 * np.sqrt(2) * line.slope.error
    assert abs(line.offset.value) < 3 * np.sqrt(2) * line.offset.error


def test_negative_weights_cancel(tmp_path):
    """The signal has a second peak, which negative weights take away again."""
    rng, mass = np.random.default_rng(1), np.repeat([155.0, 165, 175, 185, 195], 30_000)
    kind = rng.choice(3, len(mass), p=[0.6, 0.2, 0.2])
    x, weight = rng.normal(mass - 15 * (kind > 0), 20), np.where(kind == 2, -1.0, 1.0)
    write_parquet(topstat.Events({"mass": mass, "x": x, "weight": weight}), tmp_path / "s.parquet")
    (tmp_path / "analysis.toml").write_text(
        """
        parameter = { name = "mass", reference = 175 }
        samples.signal = { role = "signal", files = "s.parquet" }
        subsamples.all = { events = 100, background_fraction = [0, 0] }
        observables.x = { range = [50, 300] }
        methods.full-event = { networks = 2, hidden = [16], epochs = 4, nodes = 9 }
        ensemble = { toys = 200, points = [165, 175, 185] }
        """
    )
    model = topstat.run(tmp_path / "analysis.toml").methods["full-event"].model
    found = topstat.fit(model, {"x": rng.normal(178, 20, 10_000)})["mass"]
    # Near any mass, some 10,000 effective events trained it. Without the signs it is 6 too high.
    assert found.value == pytest.approx(178, abs=4 * 20 * np.sqrt(1 / 10_000 + 1 / 10_000))
    assert found.error == pytest.approx(0.2, rel=0.1)


def test_the_saved_model_fits_the_saved_data(result):
    saved = topstat.load(result.folder / "full-event" / "model.json")
    data = topstat.read(result.folder / "data.parquet")
    assert np.count_nonzero(data["chi2"] < 10) >= 76 < len(data)
    expected = result.methods["full-event"].measurement.fit.values
    assert topstat.fit(saved, data).values == pytest.approx(expected, abs=1e-3)


def test_a_damaged_model_is_refused(result, tmp_path):
    content = json.loads((result.folder / "full-event" / "model.json").read_text())
    content["subsamples"][0]["signal"]["content"]["ratio"]["content"]["networks"][1][0].pop()
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(topstat.InputError, match="train and save them again"):
        topstat.load(tmp_path / "model.json")


def test_inputs_need_no_truth_and_no_direction(events):
    measured = ["lepton_pt", "lepton_eta", "met", "jet_pt", "jet_eta", "jet_mass", "jet_btag"]
    measured += ["chi2", "mrec", "ht", "solution_chi2", "solution_mass"]
    turned = {name: events[name] + 1.0 for name in ("lepton_phi", "met_phi", "jet_phi")}
    turned |= {name: -events[name] for name in ("lepton_eta", "jet_eta")}
    bare = events.keep_columns(measured).with_columns(turned)
    before, after = (of_assignments(each, [], 175) for each in (events, bare))
    assert after.inputs == pytest.approx(before.inputs, abs=0.02)


def test_anchors_are_each_assignments_masses(events):
    found = of_assignments(events, [], 175)
    event, assignment = np.nonzero(np.isfinite(events["solution_chi2"][:, ::2]))
    best = assignment == events["solution"][event] // 2
    # Two roots that reach one minimum tie in single precision.
    assert found.anchors[best, 0] == pytest.approx(events["mrec"], rel=1e-4)
    columns = {
        name: ak.to_numpy(events[f"jet_{name}"][:, :4]) for name in ("pt", "eta", "phi", "mass")
    }
    _, b, first, second = (
        vector.array({name: column[event, jet] for name, column in columns.items()})
        for jet in ASSIGNMENTS[assignment].T
    )
    hadronic = (b + first + second).mass * np.sqrt(80.4 / (first + second).mass)
    assert found.anchors[:, 2] == pytest.approx(hadronic, rel=1e-3)
