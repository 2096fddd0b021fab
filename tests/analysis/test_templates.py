import json

import flat_analysis
import hist
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import uproot
from scipy.stats import norm

import topstat
from topstat import InputError

EDGES = np.linspace(50, 110, 31)
HISTOGRAMS = """
[parameter]
name = "mw"
reference = 80
[subsamples]
e = { histogram = "{subsample}/x" }
mu = { histogram = "{subsample}/x" }
[observables]
x = { range = [56, 104] }
[methods.template]
edges = { x = 8 }
[samples.w]
role = "signal"
files = { 78 = "w_78.root", 79 = "w_79.root", 80 = "w_80.root", 81 = "w_81.root" }
[samples.a]
role = "background"
files = "flat.root"
merge = "fakes"
scale = 0.25
[samples.b]
role = "background"
files = "flat.root"
merge = "fakes"
scale = 0.75
[data]
files = "data.root"
[ensemble]
toys = 16
asimov = true
[systematics.scale]
samples = "w"
up = { histogram = "{nominal}_scaleUp" }
down = { histogram = "{nominal}_scaleDown" }
[systematics.a_rate]
treatment = "profiled"
samples = "a"
up = 1.4
"""


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())


@pytest.fixture
def histograms(tmp_path):
    def peak(centre):
        return 5000 * np.diff(norm.cdf(EDGES, centre, 6))

    def write(name, **contents):
        with uproot.recreate(tmp_path / f"{name}.root") as file:
            for key, values in contents.items():
                stored = hist.Hist.new.Variable(EDGES).Weight()
                stored[...] = np.column_stack([values, values / 100])
                file[f"e/{key}"] = file[f"mu/{key}"] = stored

    for mass in (78, 79, 80, 81):
        write(f"w_{mass}", x=peak(mass), x_scaleUp=peak(mass + 0.3), x_scaleDown=peak(mass - 0.1))
    write("flat", x=np.full(30, 40.0))
    write("data", x=peak(80.4) + 40)

    def run(text=HISTOGRAMS):
        (tmp_path / "analysis.toml").write_text(text)
        return topstat.run(tmp_path / "analysis.toml", unblind=True).methods["template"]

    return run


def test_a_mass_from_ready_made_histograms(histograms, tmp_path):
    result = histograms()
    assert result.measurement.value == pytest.approx(80.4, abs=0.005)
    assert result.ensemble.summary.systematics["scale"].value == pytest.approx(0.2, abs=0.005)
    written = topstat.Workspace.load(tmp_path / "analysis-results/template/workspace.json")
    assert written.channels == {"e": 8, "mu": 8}
    *_, fakes = written.spec["channels"][0]["samples"]
    np.testing.assert_allclose(fakes["data"], 120)
    assert fakes["modifiers"][-1]["data"] == pytest.approx({"hi": 1.1, "lo": 0.9})
    assert (tmp_path / "analysis-results/template/workspaces/79.json").exists()


def test_init_from_histograms(histograms, topstat_command):
    assert topstat_command("init", "mine", "--from", "*.root").status == 0
    result = topstat.run("mine/analysis.toml", toys=16, unblind=True).methods["template"]
    assert result.measurement.value == pytest.approx(80.4, abs=0.01)
    assert "scale" in result.model.parameters.names


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("x = 8", "x = 7", r"no bin edge at 62\.857"),
        ("x = 8", "y = 8", "no fitted observable 'y'"),
        ("_scaleUp", "_scaleup", "did you mean 'e/x_scaleUp'"),
        ("up = 1.4", 'up = { weight = "2" }', "cannot change a, which has histograms"),
        ("up = 1.4", "down = 1.4", "give up"),
        ("up = 1.4", "members = [1.1, 1.2]", "members need combine"),
        ("up = 1.4", "up = 1.4\nconfidence = 0.9", "per cent"),
        ("scale = 0.25", 'cut = "x > 0"', "applies to events"),
        ("toys = 16", 'draw = "events"', "remove one of the two"),
        ("reference = 80", "reference = 80.5", "no files of w are given for the reference"),
        ("[systematics.scale]", "[systematic_defaults]\nprun = 1\n[systematics.scale]", "'prune'"),
    ],
)
def test_mistakes_are_named(histograms, old, new, message):
    with pytest.raises(InputError, match=message):
        histograms(HISTOGRAMS.replace(old, new))


STRENGTH = """
[parameter]
name = "mu"
strength = true
[samples]
signal = { role = "signal", files = "signal*.parquet", weight = "w" }
other = { role = "background", files = "other.parquet", weight = "w", normfactors = "k" }
[define]
score = "x * x"
[observables]
score = { range = [0, 1] }
y = { range = [0, 1] }
[data]
pseudo = 2
[ensemble]
toys = 16
asimov = true
[systematic_defaults]
samples = "signal"
[systematics]
rate = { up = { weight = "big" } }
renormalised = { up = { weight = "big" }, renormalise = true }
defined = { up = { weight = "1.1 + 0 * score" }, down = { cut = "big > 1.1" } }
"""


def test_a_strength_from_events_in_two_dimensions(tmp_path):
    rng = np.random.default_rng(0)
    for name, shape in (("signal1", (5, 1)), ("signal2", (5, 1)), ("other", (1, 1))):
        x, y = rng.beta(*shape, (2, 10_000))
        table = {"x": x, "y": y, "w": np.full(10_000, 0.2), "big": rng.uniform(1, 1.4, 10_000)}
        pyarrow.parquet.write_table(pa.table(table), tmp_path / f"{name}.parquet")
    (tmp_path / "analysis.toml").write_text(STRENGTH)
    result = topstat.run(tmp_path / "analysis.toml").methods["template"]
    strength, shifts = result.measurement.fit["mu"], result.ensemble.summary.systematics
    assert strength.value == pytest.approx(2, abs=3 * strength.error)
    assert result.model.yields(result.model.parameters.start)["all"][
        "signal"
    ].sum() == pytest.approx(4000)
    for name, size in {"rate": 0.2, "renormalised": 0.0, "defined": 0.175}.items():
        assert shifts[name].value == pytest.approx(size, abs=3 * shifts[name].error)
        assert shifts[name].error < 0.003


def test_methods_on_events_profile_the_same_nuisance(tmp_path):
    text = flat_analysis.TEXT.replace(
        "[systematics.scale]", '[systematics.scale]\ntreatment = "profiled"\nsymmetrise = true'
    )
    text = (
        text.replace("toys = 1000", "toys = 1000\nasimov = true")
        .replace("1.01", "1.02")
        .replace("0.99", "0.98")
    )
    found = topstat.run(
        flat_analysis.write_analysis(tmp_path, text), methods=["surface", "template"]
    )
    for name, result in found.methods.items():
        summary = result.ensemble.summary
        assert summary.systematics.keys() == {"scale", "tilt", "other"}
        assert summary.systematics["scale"].profiled
        tilt, slope, width = (
            summary.systematics["tilt"],
            summary.calibration.slope,
            summary.points[0].pull_width,
        )
        assert tilt.value == pytest.approx(0.01 * flat_analysis.WIDTH**2, abs=0.06)
        assert slope.value == pytest.approx(1, abs=4 * slope.error)
        assert width.value == pytest.approx(1, abs=3 * width.error)
        budget = json.loads((found.folder / name / "uncertainties.json").read_text())
        # A 2% scale is 1.6 of the mass, so their covariance is 1.6 times the scale's variance.
        # That variance is 0.975 in an exact model, and the noise of 8,000 simulated events in 40
        # bins lowers it by about 0.1.
        model = result.model
        expected = topstat.fit(model, model.asimov(model.parameters.start))
        variance = expected["scale"].error ** 2
        assert 0.75 < variance < 1
        # The data's own interval scales the whole budget, and cancels in a share of it.
        profiled = budget["groups"]["scale"]["profiled"]
        share = profiled / np.hypot(profiled, budget["statistical"])
        assert share == pytest.approx(1.6 * variance / expected["mw"].error, rel=0.1)
        assert "scale" in topstat.load(found.folder / name / "workspace.json").parameters.names
