import json
import shutil

import numpy as np
import pyhf
import pytest
import uproot
import yaml
from hist import Hist
from pages import ROOT
from unfolded_events import RECONSTRUCTED, TRUTH, generated, top_quarks

import topstat
from topstat.events import write_parquet

pytestmark = pytest.mark.usefixtures("without_ensemble_plots")

UNFOLDING = f"""
luminosity = 10
selection.cuts = "selected"
observables.pt.range = [0, 450]
methods.template.edges.pt = {RECONSTRUCTED.tolist()}
samples.top = {{ role = "signal", files = "top.parquet" }}
data.files = "data.parquet"
unfolding.truth.pt_true.edges = {TRUTH.tolist()}
"""
SIDES = """
[systematics]
jes = { up.replace.pt = "1.02 * pt", down.replace.pt = "0.98 * pt" }
theory = { up.weight = "1 + pt_true / 2000", renormalise = true }
lumi = { up = 1.03, down = 0.97, treatment = "external" }
"""


@pytest.fixture(autouse=True)
def _undrawn(monkeypatch):
    monkeypatch.setattr("topstat.report.analysis.draw_sections", lambda *_: [])


def run(folder, text, **options):
    (folder / "analysis.toml").write_text(text)
    options = {"toys": 50, "unblind": True, "cache": False} | options
    return topstat.run(folder / "analysis.toml", **options)


def problems(folder, text):
    (folder / "analysis.toml").write_text(text)
    return " ".join(topstat.check(folder / "analysis.toml", cache=False).problems)


@pytest.fixture(scope="module")
def events():
    return top_quarks(100_000, weight=0.1)


@pytest.fixture
def folder(tmp_path, events):
    write_parquet(events, tmp_path / "top.parquet")
    real = top_quarks(12_000, 1)
    write_parquet(real.keep_columns(["pt", "selected"]), tmp_path / "data.parquet")
    return tmp_path


def test_an_unfolding_equals_the_same_in_python_and_goes_to_hepdata(folder, events):
    result = run(folder, UNFOLDING + SIDES)
    method = result.methods["template"]

    def response(own):
        bins, cuts = {"all": {"pt": RECONSTRUCTED}}, {"all": "selected"}
        return {
            "top": topstat.Response.fill(own, {"pt_true": TRUTH}, bins, cuts=cuts, luminosity=10)
        }

    sides = [response(events.with_columns({"pt": k * events["pt"]})) for k in (1.02, 0.98)]
    other = events.with_columns({"weight": 0.1 * (1 + events["pt_true"] / 2000)})
    varied = [topstat.Uncertainty("jes", *sides), topstat.Uncertainty("theory", response(other))]
    real = top_quarks(12_000, 1)
    data = {"all": topstat.Histogram.fill(real.take(real["selected"]), {"pt": RECONSTRUCTED})}
    own = topstat.unfold(topstat.build_model(response(events), data, varied)).absolute
    found = method.unfolded.absolute
    assert found.values == pytest.approx(own.values, rel=1e-3)
    assert found.errors == pytest.approx(np.hypot(own.errors, 0.03 * own.values), rel=0.02)
    assert found.chi2(generated(real) / 10 / np.diff(TRUTH)).p_value > 0.001

    summary = method.ensemble.summary.of_poi("mu_5")
    tilt = 1 + 0.2 * (2 * np.minimum(events["pt_true"] / 450, 1) - 1)
    assert summary.points[1].truth == pytest.approx(
        generated(events, tilt)[4] / generated(events)[4]
    )

    topstat.export_hepdata(result.folder, folder / "hepdata")
    table = yaml.safe_load((folder / "hepdata/absolute-spectrum.yaml").read_text())
    assert table["independent_variables"][0]["values"][1] == {"low": 60, "high": 110}
    cells = table["dependent_variables"][0]["values"]
    errors = [np.linalg.norm([each["symerror"] for each in cell["errors"]]) for cell in cells]
    assert [cell["value"] for cell in cells] == pytest.approx(found.values, rel=1e-3)
    assert errors == pytest.approx(found.errors, rel=0.01)
    topstat.export_hepdata(result.folder, folder / "hepdata")


def test_a_blind_unfolding_stores_no_true_number(folder):
    hidden = run(folder, UNFOLDING, unblind=False, out=folder / "blind").methods["template"]
    shown = run(folder, UNFOLDING).methods["template"]
    assert hidden.unfolded.absolute.values == pytest.approx(hidden.unfolded.absolute.predicted)
    (spectra,) = (each for each in hidden.sections if each.title == "Spectrum")
    assert spectra.items[0].title.endswith("(expected)")
    stored = json.loads((folder / "blind/template/result.json").read_text())["fit"]["parameters"]
    for name in shown.model.parameters.pois:
        assert abs(stored[name]["value"] - shown.measurement.fit[name].value) > 0.99


def test_a_skim_needs_the_generated_events_and_histograms_give_the_same(folder, events):
    whole = run(folder, UNFOLDING).methods["template"].unfolded.absolute
    kept = events.take(events["selected"])

    def histogram(own, **edges):
        axes = Hist.new
        for each in edges.values():
            axes = axes.Variable(each)
        return axes.Weight().fill(*(own[name] for name in edges), weight=own.weights)

    with uproot.recreate(folder / "top.root") as file:
        for name, own in (("nominal", kept), ("truth", events)):
            file[name] = {column: own[column] for column in own.columns}
        file["generated"] = histogram(events, pt_true=TRUTH)
        file["pt"] = histogram(kept, pt=RECONSTRUCTED)
        file["response"] = histogram(kept, pt=RECONSTRUCTED, pt_true=TRUTH)
    sample = '"top.root:nominal", cross_section = 1000, sum_of_weights = 10_000'
    skimmed = UNFOLDING.replace('"top.parquet"', sample)
    assert "efficiency is unknown" in problems(folder, skimmed)
    ready = UNFOLDING.replace('"top.parquet"', '"top.root", histogram = "pt"')
    ready = ready.replace('selection.cuts = "selected"', "").replace(
        '"data.parquet"', '"data.parquet"\ndata.cut = "selected"'
    )
    ready += 'unfolding.generated.histogram = "generated"\n'
    assert "bin_by_bin" in problems(folder, ready)
    truth = skimmed + 'unfolding.generated.tree = "truth"\n'
    (top,) = (line for line in truth.splitlines() if line.startswith("samples.top"))
    low, high = (
        top.replace(" }", f', merge = "both", cut = "pt_true {x} 90" }}') for x in ("<", ">=")
    )
    twice = truth.replace(top, f"{low}\n{low.replace('samples.top', 'samples.again')}")
    assert "twice" in problems(folder, twice)
    for text in (
        truth + 'systematics.theory = { up.weight = "1 + (pt_true >= 110)", renormalise = true }',
        truth.replace(top, f"{low}\n{high.replace('samples.top', 'samples.rest')}"),
        ready + 'unfolding.migrations = "response"',
    ):
        found = run(folder, text).methods["template"].unfolded.absolute
        assert found.values == pytest.approx(whole.values, rel=1e-4)
        assert found.errors == pytest.approx(whole.errors, rel=1e-3)


def test_cms_data_give_the_reference_spectrum(public_data, tmp_path):
    source = public_data / "histograms/cms_2011_dilepton"
    shutil.copytree(source, tmp_path / "cms_2011")
    result = run(tmp_path, (ROOT / "examples/unfolding/cms_2011.toml").read_text())
    found = result.methods["template"].unfolded.normalised
    reference = json.loads((source / "reference.json").read_text())["ptt"]
    assert (
        np.abs((found.values - reference["normalised_spectrum"]) / reference["error"]).max() < 0.2
    )
    assert found.statistical == pytest.approx(reference["error"], rel=0.03)


ASYMMETRY = """
observables.y.range = [-5, 5]
methods.template.edges.y = [-5, 0, 5]
data.files = "data.csv"
[parameters]
A = { reference = 0, bounds = [-1, 1] }
total.reference = 1
ratio.formula = "forward / backward"
[formulas]
forward = "total * (1 + A)"
backward = "total * (1 - A)"
[samples]
forward = { role = "signal", files = "f.csv", normfactors = "forward", statistics = false }
backward = { role = "signal", files = "b.csv", normfactors = "backward", statistics = false }
"""


@pytest.fixture
def counted(tmp_path):
    for name, rows in (("f", [1] * 1000), ("b", [-1] * 1000), ("data", [1] * 1320 + [-1] * 1080)):
        (tmp_path / f"{name}.csv").write_text("\n".join(["y", *map(str, rows)]))
    return tmp_path


def test_an_asymmetry_and_a_ratio_have_their_closed_forms(counted):
    result = run(counted, ASYMMETRY + '[systematics]\nlumi = { up = 1.1, treatment = "external" }')
    found = result.methods["template"].measurements
    errors = {"A": (0.99 / 2400) ** 0.5, "total": 2400**0.5 / 2000}
    errors["ratio"] = 1320 / 1080 * (1 / 1320 + 1 / 1080) ** 0.5
    for name, value in {"A": 0.1, "total": 1.2, "ratio": 1320 / 1080}.items():
        assert (found[name].value, found[name].error) == pytest.approx(
            (value, errors[name]), rel=5e-3
        )
        assert found[name].systematic == pytest.approx(0.12 * (name == "total"), abs=1e-3)
    summary = result.methods["template"].ensemble.summary
    assert len(summary.points) == 5
    topstat.export_hepdata(result.folder, counted / "hepdata")
    table = yaml.safe_load((counted / "hepdata/results-of-all-parameters.yaml").read_text())
    assert table["dependent_variables"][0]["values"][2]["value"] == pytest.approx(1.222, abs=1e-3)


def test_a_blind_run_hides_every_parameter(counted):
    result = run(counted, ASYMMETRY, unblind=False)
    stored = json.loads((result.folder / "template/parameters.json").read_text())
    fitted = json.loads((result.folder / "template/result.json").read_text())["fit"]["parameters"]
    assert stored["expected"]
    for name, value in {"A": 0.1, "total": 1.2, "ratio": 1320 / 1080}.items():
        assert abs(stored["results"][name]["value"] - value) > 0.99
        assert fitted[name]["value"] == pytest.approx(stored["results"][name]["value"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(1 + A)", "(1 + a)", "did you mean 'A'"),
        (
            "total.reference = 1",
            "total.reference = 1\nidle.reference = 0",
            "no sample depends on idle",
        ),
        ("methods.template.edges.y = [-5, 0, 5]", "", "give the edges"),
        ('data.files = "data.csv"', "data.pseudo = { ratio = 2 }", "fitted parameter"),
    ],
)
def test_mistakes_are_named(counted, old, new, message):
    assert message in problems(counted, ASYMMETRY.replace(old, new))


MASS = """
parameter = { name = "mass", reference = 172.5 }
observables.x.range = [120, 200]
methods.template.edges.x = 16
data.pseudo = 175
samples.top = { role = "signal", files = "top.parquet" }
samples.single = { role = "background", files = "single.parquet", generated = true }
"""


def test_a_mass_moves_a_background_too(tmp_path):
    for seed, (name, share) in enumerate({"top": 1.0, "single": 0.9}.items()):
        mass = np.repeat([167.5, 170, 172.5, 175, 177.5], 40_000)
        x = np.random.default_rng(seed).normal(share * mass, 10)
        write_parquet(
            topstat.Events({"mass": mass, "x": x, "weight": 0 * x + 0.1}),
            tmp_path / f"{name}.parquet",
        )
    result = run(tmp_path, MASS)
    method = result.methods["template"]
    model, centres = method.model, np.arange(122.5, 200, 5)
    low, high = (model.process_yields({"mass": m})["all"]["single"] for m in (170, 175))
    assert np.average(centres, weights=high) - np.average(centres, weights=low) == pytest.approx(
        4.5, abs=0.2
    )
    assert method.measurement.value == pytest.approx(175, abs=3.5 * method.measurement.error)
    theirs = pyhf.Workspace(json.loads((result.folder / "template/workspace.json").read_text()))
    assert sum(name.startswith("mass") for name in theirs.model().config.parameters) == 1
