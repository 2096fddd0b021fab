"""What every method in the registry must do, on a user's own columns and parameter.

The signal's `x` is a Gaussian around the parameter `mw`, and the background's is flat.
`shape` tells them apart, and does not depend on `mw`.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pyhf
import pytest
from iminuit import Minuit
from scipy import integrate, stats

import topstat
from topstat import Events
from topstat.ensembles.toys import Plan, Point, prepare_points
from topstat.methods.base import Offer, Simulation, SubsampleEvents
from topstat.methods.registry import METHODS
from topstat.unbinned.subsample import Amount

# What a method needs, beyond observables = ["x"], to work on these tables.
SETTINGS = {
    "neural-mrec": {"networks": 1},
    "neural-ht": {"networks": 1, "random_state": 1},
    "surface": {"networks": 1},
    "multiclass": {"hidden": [6]},
    "full-event": {"hidden": [32, 16], "networks": 3},
    "discriminant": {"variables": ["shape"], "slices": 2},
}
REFUSE_NEGATIVE_WEIGHTS = {"full-event"}
WIDTH, LOW, HIGH = 8.0, 40.0, 130.0
MASSES = (72, 76, 78, 80, 82, 84, 88)
ANALYSIS = f"""
parameter = {{ name = "mw", reference = 80 }}
samples.signal = {{ role = "signal", files = "signal.parquet" }}
samples.noise = {{ role = "background", files = "noise.parquet" }}
subsamples.all = {{ cut = "quality > 0.1", events = 100, background_fraction = [0.3, 0.05] }}
observables.x = {{ range = [{LOW}, {HIGH}] }}
ensemble = {{ toys = 2000, points = [76, 78, 82, 84], luminosities = [20] }}
systematics.offset.up = {{ replace = {{ x = "x + 0.5" }} }}
data.pseudo = 80
"""


def settings(name):
    return {"observables": ["x"], **SETTINGS.get(name, {})}


def method_named(name):
    return METHODS[name].from_dict(settings(name))


FLAT = Offer(["x"], reconstruction=False, background=True)
NAMES = [name for name in METHODS if not method_named(name).obstacle(FLAT)]
every_method = pytest.mark.parametrize("name", NAMES)


def signal(rng, masses):
    x, shape = rng.normal(masses, WIDTH), rng.normal(0.3, 1, len(masses))
    return {"mw": masses, "x": x, "shape": shape, "quality": rng.uniform(size=len(x))}


def noise(rng, size):
    x, shape = rng.uniform(LOW - 5, HIGH + 5, size), rng.normal(-0.3, 1, size)
    return {"x": x, "shape": shape, "quality": rng.uniform(size=size)}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("conformance"), np.random.default_rng(1)
    tables = {"signal": signal(rng, np.repeat(MASSES, 10_000) * 1.0), "noise": noise(rng, 20_000)}
    for name, columns in tables.items():
        pyarrow.parquet.write_table(pa.table(columns), folder / f"{name}.parquet")
    lines = [
        f"methods.{name}.{key} = {json.dumps(value)}"
        for name in NAMES
        for key, value in settings(name).items()
    ]
    (folder / "analysis.toml").write_text(ANALYSIS + "\n".join(lines))
    with pytest.MonkeyPatch.context() as patch:
        # The ensembles' plots are the same for every method, and slow to draw.
        patch.setattr(
            "topstat.analysis.results.measurement.save_with_report", topstat.Ensemble.save
        )
        patch.setattr("topstat.report.analysis.ensemble_sections", lambda *_, **__: [])
        return topstat.run(folder / "analysis.toml")


@pytest.fixture(scope="module")
def data(run):
    return topstat.read(run.folder / "data.parquet")


def ideal_error():
    """From the Fisher information of x."""
    peak = stats.norm(80, WIDTH)

    def information(x):
        slope = 0.7 * peak.pdf(x) * (x - 80) / WIDTH**2
        return slope**2 / (0.7 * peak.pdf(x) + 0.3 / (HIGH - LOW))

    return (100 * integrate.quad(information, LOW, HIGH)[0]) ** -0.5


def test_only_methods_that_need_jets_are_left_out():
    with_jets = Offer(["x"], reconstruction=True, background=True)
    assert set(SETTINGS) <= set(NAMES)
    assert not any(method_named(name).obstacle(with_jets) for name in METHODS)


@every_method
def test_it_shows_closure(run, name):
    summary = run.methods[name].ensemble.summary
    assert summary.closure.holds
    assert abs(summary.calibration.offset.value) < 4 * summary.calibration.offset.error
    assert all(point.failed <= 0.005 * point.toys for point in summary.points)


@every_method
def test_its_error_is_near_the_ideal(run, name):
    error = run.methods[name].ensemble.summary.expected_error
    assert abs(error.value - ideal_error()) < 3 * error.error + 0.03 * ideal_error()


@every_method
def test_its_pulls_are_right_at_2000_events(run, name):
    errors = run.methods[name].by_luminosity()
    (small, _), (large, pulls) = errors[1], errors[20]
    assert abs(pulls.value - 1) < 3 * pulls.error
    assert abs(large.value * 20**0.5 - small.value) < 3 * np.hypot(
        large.error * 20**0.5, small.error
    )


@every_method
def test_it_follows_a_known_shift(run, name):
    shift = run.methods[name].ensemble.summary.systematics["offset"]
    assert abs(shift.value - 0.5) < 3 * shift.error + 0.02


@every_method
def test_it_fits_the_same_toys_as_the_others(run, name):
    own, first = (run.methods[n].ensemble.toys.to_pydict() for n in (name, NAMES[0]))
    assert own["truth"] == first["truth"]
    # Independent toys would give 0.
    assert np.corrcoef(*(np.subtract(t["value"], t["truth"]) for t in (own, first)))[0, 1] > 0.9


@every_method
def test_its_toys_can_be_sent_to_a_cluster(run, name):
    cloudpickle = pytest.importorskip("cloudpickle")
    design = run.methods[name].ensemble.design
    (maker,), _ = prepare_points([Point(design.model, design.sources[0])], Plan(8, 0, "none"))
    copy = cloudpickle.loads(cloudpickle.dumps(maker))
    np.testing.assert_array_equal(copy.fit(range(8))[0].values, maker.fit(range(8))[0].values)


@every_method
def test_it_loads_to_the_same_likelihood(run, data, name):
    model, loaded = run.methods[name].model, topstat.load(run.folder / name / "model.json")
    assert loaded.start == model.start
    own, again = model.cost(run.methods[name].dataset), loaded.cost(data)
    for value in (77.3, 80, 84):
        values = model.parameters.values({"mw": value})
        assert again(*values) == pytest.approx(own(*values), abs=1e-4)


@every_method
def test_iminuit_finds_its_fit(run, data, name):
    model = topstat.load(run.folder / name / "model.json")
    fitted = run.methods[name].measurement.fit
    minuit = Minuit(model.cost(data), **model.start).migrad().minos("mw")
    assert minuit.valid
    assert minuit.values["mw"] == pytest.approx(fitted["mw"].value, abs=0.02)
    ends = minuit.values["mw"] + np.array([minuit.merrors["mw"].lower, minuit.merrors["mw"].upper])
    assert ends == pytest.approx(fitted.interval, abs=0.03)


@every_method
def test_stock_pyhf_fits_its_workspace(run, name):
    path, fitted = run.folder / name / "workspace.json", run.methods[name].measurement.fit["mw"]
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    pdf, poi = workspace.model(), topstat.Workspace.load(path).binning.poi
    rows = topstat.read(run.folder / "data.parquet").numbers("x")
    taken = ((rows >= LOW) & (rows <= HIGH)) | method_named(name).needs.rejected
    assert sum(workspace.observations["all"]) == np.count_nonzero(taken)
    alpha = pyhf.infer.mle.fit(workspace.data(pdf), pdf)[pdf.config.poi_index]
    assert poi.reference + poi.unit * alpha == pytest.approx(fitted.value, abs=0.5 * fitted.error)


@every_method
def test_its_saved_model_makes_toys_of_its_own(run, name):
    model = topstat.load(run.folder / name / "model.json")
    (point,) = topstat.ensemble(model, topstat.OwnModel({"mw": 82}), toys=500).summary.points
    assert abs(point.median.value - 82) < 4 * point.median.error
    assert abs(point.pull_width.value - 1) < 4 * point.pull_width.error


@every_method
def test_a_damaged_model_gets_one_message(run, topstat_command, name):
    content = json.loads((run.folder / name / "model.json").read_text())

    def halve_first_table(node):
        """Drop the second half of the first list that holds five numbers or rows."""
        if isinstance(node, list) and len(node) >= 5 and isinstance(node[0], float | list):
            del node[len(node) // 2 :]
            return True
        if isinstance(node, dict) and "ends" in node:
            return node["ends"].popitem()
        children = node.values() if isinstance(node, dict) else node
        return isinstance(node, dict | list) and any(map(halve_first_table, children))

    assert halve_first_table(content)
    path = run.folder.parent / f"damaged-{name}.json"
    path.write_text(json.dumps(content))
    outcome = topstat_command("fit", path, "--asimov")
    assert outcome.status == 2
    assert path.name in outcome.err


def test_the_comparison_is_written_and_reported(run):
    content = json.loads((run.folder / "comparison.json").read_text())
    assert (content["baseline"], list(content["methods"])) == ("gauss-gamma", NAMES)
    for name, figures in content["methods"].items():
        errors = [content["methods"][n]["expected_error"]["value"] for n in ("gauss-gamma", name)]
        assert figures["data_ratio"]["value"] == pytest.approx((errors[0] / errors[1]) ** 2)
        assert [each["factor"] for each in figures["luminosities"]] == [1, 20]
    assert list(content["combinations"]) == ["neural-mrec + neural-ht", "all combined"]
    combined = content["combinations"]["all combined"]
    shifts = [each["systematics"]["offset"]["value"] for each in content["methods"].values()]
    weights = list(combined["weights"].values())
    assert combined["systematics"]["offset"] == pytest.approx(np.dot(weights, shifts))
    assert abs(combined["value"] - 80) < 3 * combined["expected_error"]["value"]
    page = (run.folder / "report.html").read_text()
    titles = ("equivalent data", "Best linear combinations", "Luminosity", "Discrete likelihood")
    assert all(title in page for title in titles)
    assert "was not tested" not in page


def awkward_simulation(rng, last_weight):
    """Tiny units, uneven values, signed weights, yields, and a pure subsample."""

    def table(columns):
        size = len(columns["x"])
        weights = 1e-4 * rng.choice([1.0, 2.0, last_weight], size, p=[0.6, 0.3, 0.1])
        scaled = {name: 1e-3 * columns[name] for name in ("x", "mw") if name in columns}
        return Events({**columns, **scaled, "weight": weights})

    def part(name, cut, background, fraction):
        events = table(signal(rng, rng.choice([71.0, 75.5, 80.0, 82.25, 89.0], 30_000)))
        return SubsampleEvents(name, cut, events, background, 200.0, fraction)

    parts = [
        part("mixed", "quality > 0.5", table(noise(rng, 10_000)), Amount(0.3, 0.05)),
        part("clean", "quality <= 0.5", None, Amount(0.0, 0.0)),
    ]
    ranges, labels = {"x": (1e-3 * LOW, 1e-3 * HIGH)}, {"x": "x", "mw": "mw"}
    return Simulation("mw", 0.08, ranges, labels, parts, extended=True)


@every_method
def test_it_learns_from_awkward_samples(name):
    rng = np.random.default_rng(2)
    method, simulation = method_named(name), awkward_simulation(rng, -1.0)
    if name in REFUSE_NEGATIVE_WEIGHTS:
        with pytest.raises(topstat.InputError, match="negative weights"):
            method.train(simulation, workers=1, label="")
        simulation = awkward_simulation(rng, 0.1)
    model = method.train(simulation, workers=1, label="")
    peak, flat = signal(rng, np.full(20_000, 83.0)), noise(rng, 10_000)
    flat["quality"] = np.ones(10_000)
    samples = [Events({**columns, "x": 1e-3 * columns["x"]}) for columns in (peak, flat)]
    components = [
        topstat.Component("peak", samples[0].take(peak["quality"] > 0.5), 140, 0, "mixed"),
        topstat.Component("peak", samples[0].take(peak["quality"] <= 0.5), 200, 0, "clean"),
        topstat.Component(
            "flat", samples[1].take((flat["x"] > LOW) & (flat["x"] < HIGH)), 60, 1, "mixed"
        ),
    ]
    pool = topstat.Pool(components, {"mw": 0.083})
    (point,) = topstat.ensemble(model, pool, toys=1000).summary.points
    # The training samples' own noise is about that of the pool.
    assert abs(point.median.value - 0.083) < 4 * 2**0.5 * point.median.error
    assert abs(point.pull_width.value - 1) < 3 * point.pull_width.error
