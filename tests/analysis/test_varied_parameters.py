"""x peaks at mass × scale and w at 80 × scale, and c has the density (1 + asymmetry × c)/2."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import topstat
from topstat import Events
from topstat.analysis.results.cross_calibration import CrossCalibration
from topstat.analysis.run import AnalysisRun
from topstat.ensembles.estimates import Estimate
from topstat.ensembles.shifts import Shift
from topstat.events import write_parquet

ANALYSIS = """
parameter = { name = "mass", reference = 175 }
samples.signal = { role = "signal", files = "signal.parquet" }
samples.noise = { role = "background", files = "noise.parquet" }
subsamples.all = { events = 400, background_fraction = [0.2, 0.03] }
methods.surface = { networks = 1, bins = 18, nodes = 9 }
ensemble = { toys = 1000 }
data.pseudo = { mass = 165, scale = 1.03, asymmetry = -0.2 }

[observables]
x = { range = [60, 300] }
w = { range = [20, 140] }
c = { range = [-1, 1] }

[parameters.scale]
reference = 1
up = { value = 1.03, replace = { x = "1.03 * x", w = "1.03 * w" } }
down = { value = 0.97, replace = { x = "0.97 * x", w = "0.97 * w" } }

[parameters.asymmetry]
reference = 0
bounds = [-1, 1]
samples = "signal"
up = { value = 0.2, weight = "1 + 0.2 * c" }
down = { value = -0.2, weight = "1 - 0.2 * c" }

[systematics.offset]
treatment = "external"
up.replace = { w = "w + 0.8" }
down.replace = { w = "w - 0.8" }
"""


def write_samples(folder, seed=1):
    rng = np.random.default_rng(seed)
    mass = np.repeat([155.0, 165, 175, 185, 195], 20_000)
    tables = {
        "signal": {"mass": mass, "x": rng.normal(mass, 20), "w": rng.normal(80, 10, len(mass))},
        "noise": {"x": rng.normal(150, 40, 20_000), "w": rng.normal(75, 18, 20_000)},
    }
    for name, columns in tables.items():
        columns["c"] = rng.uniform(-1, 1, len(columns["x"]))
        write_parquet(Events(columns), folder / f"{name}.parquet")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, without_ensemble_plots):
    write_samples(folder := tmp_path_factory.mktemp("varied"))
    return folder


def written(folder, text):
    (folder / "analysis.toml").write_text(text)
    return folder / "analysis.toml"


def run(folder, text, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("topstat.analysis.run._write", _data_alone)
        return topstat.run(written(folder, text), workers=1, **options)


def _data_alone(result, analysis, pipeline, last, folder):
    """Figures take most of a run's time."""
    write_parquet(pipeline.data.keep_columns(analysis.observables), folder / "data.parquet")


@pytest.fixture(scope="module")
def result(folder):
    return run(folder, ANALYSIS)


def test_each_parameter_is_tested_at_its_own_values(result):
    summary = result.methods["surface"].ensemble.summary
    assert summary.pois == ("mass", "scale", "asymmetry")
    assert summary.points[3].at == {"scale": 0.97, "asymmetry": 0}
    for name, truths in (("scale", {0.97, 1, 1.03}), ("asymmetry", {-0.2, 0, 0.2})):
        own = summary.of_poi(name)
        assert {point.truth for point in own.points} == truths
        # The training half is as noisy as the test half.
        assert abs(own.calibration.slope.value - 1) < 3 * 2**0.5 * own.calibration.slope.error
        assert abs(own.pull_width.value - 1) < 0.06
        assert list(own.systematics) == ["offset"]
    assert len(summary.joint.points) == 7


def test_pseudo_data_with_every_parameter_away_from_its_reference(result):
    for name, truth in {"mass": 165, "scale": 1.03, "asymmetry": -0.2}.items():
        found = result.methods["surface"].measurements[name]
        assert found.pseudo_truth == truth
        assert abs(found.value - truth) < 3 * found.error
    assert abs(found.value) > found.error


def test_an_external_shift_moves_each_parameter_by_what_it_mimics(result):
    """1% more in w is 1% in the scale, and so −1% in the mass.

    The peaks' widths and the background measure the scale too, with up to a fifth of the weight.
    """
    summary = result.methods["surface"].ensemble.summary
    shifts = [summary.of_poi(name).systematics["offset"].value for name in summary.pois]
    assert shifts[:2] == pytest.approx([-1.75, 0.01], rel=0.2)
    assert abs(shifts[2]) < 0.01


def test_the_saved_model_and_the_workspace_have_every_parameter(result):
    folder, method = result.folder / "surface", result.methods["surface"]
    again = topstat.fit(
        topstat.load(folder / "model.json"), topstat.read(folder / "../data.parquet")
    )
    for name in ("mass", "scale", "asymmetry"):
        assert again[name].value == pytest.approx(method.measurement.fit[name].value, rel=1e-3)
    assert len(json.loads((folder / "workspace.json").read_text())["measurements"]) == 3


def test_a_blind_run_hides_every_parameter(folder, result):
    data = topstat.read(result.folder / "data.parquet").keep_columns("xwc")
    write_parquet(data.take(np.unique(data["x"], return_index=True)[1]), folder / "seen.parquet")
    text = re.sub("data.pseudo = .*", 'data.files = "seen.parquet"', ANALYSIS)
    blind = run(folder, text, toys=200).methods["surface"]
    for name, seen in result.methods["surface"].measurements.items():
        hidden = blind.measurements[name]
        assert hidden.blind
        assert abs(hidden.value - seen.value) > 0.9
        assert all(abs(m.fit[name].value - seen.value) > 0.9 for m in blind.measurements.values())


def test_a_template_fits_it_in_its_own_unit(folder):
    text = re.sub(r"\[parameters.asymmetry.*", "", ANALYSIS, flags=re.DOTALL)
    text = re.sub("methods.*", "methods.template.edges = { x = X, w = W }", text)
    text = text.replace("= X", "= [60, 145, 165, 185, 205, 300]").replace(
        "= W", "= [20, 73, 80, 87, 140]"
    )
    text = text.replace("c = { range = [-1, 1] }", "").replace(", asymmetry = -0.2", "")
    result = run(folder, text, toys=200)
    method = result.methods["template"]
    assert any(name.endswith("squared") for name in method.model.specification.formulas)
    exported = topstat.fit(topstat.load(result.folder / "template/workspace.json"))["mass"]
    own = method.measurement.fit["mass"]
    assert exported.value == pytest.approx(own.value, abs=0.15 * own.error)
    assert exported.error == pytest.approx(own.error, rel=0.05)
    line, found = method.ensemble.summary.of_poi("scale").calibration, method.measurements["scale"]
    assert abs(line.slope.value - 1) < 3 * 2**0.5 * line.slope.error < 0.15
    assert abs(found.value - 1.03) < 3 * found.error < 0.03


def test_cross_slopes_are_undone(result):
    """For fits that are a known mixture of the truths."""
    whole = result.methods["surface"].ensemble.summary
    slopes = np.array([[0.9, 60, 0], [0.001, 1.1, 0], [0, 2, 1]])
    offsets, references, truth = np.array([[0.5, 0.002, 0], [175, 1, 0], [170, 1.02, 0.1]])
    raw, parts = slopes @ [2.0, -0.01, 0.05], []
    for i, own in enumerate(map(whole.of_poi, whole.pois)):
        row = {name: Estimate(x, 0.0) for name, x in zip(whole.pois, slopes[i], strict=True)}
        line = replace(own.calibration, slope=row.pop(own.poi), cross_slopes=row)
        side = Estimate(raw[i] / slopes[i, i], 0.0)
        points = [replace(each, pull_width=Estimate(1.0, 0.03)) for each in own.points]
        line, shifts = (
            replace(line, offset=Estimate(offsets[i], 0.0)),
            {"offset": Shift(side.value, 0.0, up=side)},
        )
        parts.append(replace(own, calibration=line, systematics=shifts, points=points))
    together = CrossCalibration(whole, parts)
    values = references + offsets + slopes @ (truth - references)
    fitted = {n: SimpleNamespace(value=x) for n, x in zip(whole.pois, values, strict=True)}
    lines, mixed = together.lines(fitted, blind=False), together.summary([])
    assert [lines[n].correct(fitted[n].value) for n in whole.pois] == pytest.approx(truth)
    shifts = [mixed.of_poi(name).systematics["offset"].value for name in whole.pois]
    assert shifts == pytest.approx([2.0, -0.01, 0.05])

    widths = np.array([own.points[whole.reference_point].width.value for own in parts])
    covariance = np.outer(widths, widths) * whole.joint.correlations
    toys = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 100_000)
    spreads = [x / lines[name].slope.value for name, x in zip(whole.pois, widths, strict=True)]
    assert spreads == pytest.approx(np.linalg.solve(slopes, toys.T).std(axis=1), rel=0.01)


def test_an_interval_has_the_pull_width_of_the_toys_near_it(result):
    summary = result.methods["surface"].ensemble.summary
    own, together = summary.of_poi("scale"), CrossCalibration.of(summary)
    for point in own.points[3:5]:
        values = zip(summary.pois, (175, point.median.value, 0), strict=True)
        line = together.lines({n: SimpleNamespace(value=x) for n, x in values}, blind=False)[
            "scale"
        ]
        quoted = point.median_error.value * own.pull_width.value / line.slope.value
        spread = point.width.scaled(1 / own.calibration.slope.value)
        assert abs(quoted - spread.value) < 3 * spread.error


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("value = 1.03, ", "", "parameters.scale.up.value"),
        ("value = 1.03", "value = 0.99", "must rise from down to the reference to up"),
        ("bounds = [-1, 1]", "bounds = [-0.1, 1]", "within any bounds"),
        ("bounds = [-1, 1]", "points = [0.1]", "remove points"),
        (', weight = "1 + 0.2 * c"', "", "say what changes at that value"),
        ("1 + 0.2 * c", "1 + 0.2 * cc", "parameters.asymmetry.up"),
        ("scale = 1.03, asym", "scale = 1.02, asym", "the choices are 0.97, 1, 1.03"),
        ("systematics.offset", "systematics.scale", "both [parameters] and [systematics]"),
        ("[observables]", '[parameters.k]\nformula = "2 * scale"\n[observables]', "no formula"),
        ("[observables]", '[in_situ]\nsystematic = "scale"\n[observables]', "fitted already"),
        (
            "surface = { networks = 1, bins = 18, nodes = 9 }",
            'discriminant.variables = ["x"]',
            "use template or an unbinned",
        ),
    ],
)
def test_check_names_the_cause(folder, old, new, message):
    text = ANALYSIS.replace(old, new)
    problems = topstat.check(written(folder, text)).problems
    assert any(message in each for each in problems), problems


def test_automatic_bins_serve_it_too(folder):
    """The mass says nothing of c, so bins that were chosen for the mass would not divide it."""
    text = re.sub(r"\[parameters.scale.*(?=\[parameters.asym)", "", ANALYSIS, flags=re.DOTALL)
    text = re.sub(r"(w = . range|data.pseudo|\[systematics|treatment|\w+\.replace).*", "", text)
    text = re.sub("methods.*", "methods.template.bins = 16", text)
    model = AnalysisRun(path=str(written(folder, text))).design("template").model
    found = topstat.fit(model, model.asimov(model.parameters.start))["asymmetry"]
    # Without bins or background, 320 events would give √(3/320) = 0.097.
    assert found.error < 0.135
