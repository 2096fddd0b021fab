"""The key `histograms` of the method `template`."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from small_studies import STRENGTH, contents, rates, study_of, trained, write_root, written

import topstat
from topstat import InputError
from topstat.cli.main import main
from topstat.events.table import Events
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.methods.template import Template
from topstat.unbinned.subsample import Amount

WIDTHS, CORRELATION, DATA = (10.0, 14.0), 0.7, 2000
MASSES, SIMULATED = (164, 170, 176), 20_000
OBSERVABLES = """
[define]
twin = "x"
[observables]
x = { range = [70, 270] }
y = { range = [70, 270] }
twin = { range = [70, 270] }
"""
EDGES = [70, *range(146, 195, 4), 270]
MASS = f"""
[parameter]
name = "m"
reference = 170
{OBSERVABLES}
[samples.tt]
role = "signal"
files = {{ 164 = "164.parquet", 170 = "170.parquet", 176 = "176.parquet" }}
"""
EXACT = f"{MASS}scale = {DATA / SIMULATED}\nstatistics = false\n"
RATE = f"""{STRENGTH}{OBSERVABLES}
[samples]
tt = {{ role = "signal", files = "170.parquet", scale = 0.1 }}
w = {{ role = "background", files = "w.parquet", scale = 0.2, merge = "other" }}
z = {{ role = "background", files = "z.parquet", scale = 0.05, merge = "other" }}
"""
SPLIT = '[subsamples]\nlow = { cut = "q < 0.5" }\nhigh = { cut = "q >= 0.5" }\n'
REAL = '[data]\nfiles = "data.parquet"\n'
BOTH = "[methods.template]\nhistograms = ['x', 'y']\n"
TOYS = "[ensemble]\ntoys = 20\n"


def peak(rng, mass, size, correlation=CORRELATION):
    first, other = rng.normal(size=(2, size))
    second = correlation * first + np.sqrt(1 - correlation**2) * other
    return {"x": mass + WIDTHS[0] * first, "y": mass + WIDTHS[1] * second, "q": rng.random(size)}


def fitted_in(*names, key="histograms"):
    edges = ", ".join(f"{name} = {EDGES}" for name in names)
    return f"[methods.template]\n{key} = {list(names)}\nedges = {{ {edges} }}\n"


def write(path, table):
    pa.parquet.write_table(pa.table(table), path)


@pytest.fixture
def events(tmp_path):
    rng = np.random.default_rng(0)
    found = {str(mass): peak(rng, mass, SIMULATED) for mass in MASSES}
    found |= {"w": peak(rng, 155, 3000, -0.5), "z": peak(rng, 185, 4000, 0.0)}
    found["data"] = peak(rng, 171, DATA)
    for name, table in found.items():
        write(tmp_path / f"{name}.parquet", table)
    return found


def run(folder, text, **options):
    return topstat.run(written(folder, text), workers=1, **options)


def closed_form(size):
    """The error of the mean of both means, each weighted by its inverse variance."""
    a, b = 1 / np.array(WIDTHS)
    return np.sqrt((a**2 + b**2 + 2 * CORRELATION * a * b) / size) / (a**2 + b**2)


def error_of(model, poi):
    return topstat.fit(model, model.asimov(model.parameters.start))[poi].error


@pytest.mark.parametrize(
    ("text", "poi"), [(EXACT + REAL, "m"), (RATE + "[data]\npseudo = 1\n", "mu")]
)
def test_the_same_observable_twice_gives_the_error_of_once(tmp_path, events, text, poi):
    once, twice = (
        run(tmp_path, text + TOYS + method, unblind=True).methods["template"]
        for method in (fitted_in("x", key="observables"), fitted_in("x", "twin"))
    )
    assert list(twice.model.channels) == ["all_twin", "all_x"]
    assert error_of(twice.model, poi) == pytest.approx(error_of(once.model, poi), rel=0.01)
    assert twice.measurement.error == pytest.approx(once.measurement.error, rel=0.04)
    first, second = (twice.dataset[0, bins] for bins in twice.model.channels.values())
    assert first.tolist() == second.tolist()
    assert not np.any(first % 1)


def test_two_observables_give_the_closed_form_in_every_file(tmp_path, events, capsys):
    result = run(tmp_path, EXACT + REAL + TOYS + fitted_in("x", "y"), unblind=True)
    error = closed_form(DATA)
    measured, folder = result.methods["template"].measurement, result.folder / "template"
    assert measured.error == pytest.approx(error, rel=0.04)
    for name in ("model.json", "workspace.json"):
        model = topstat.load(folder / name)
        again = topstat.fit(model, model.observed(events["data"]))["m"]
        assert again.value == pytest.approx(measured.value, abs=0.05 * error)
        assert again.error == pytest.approx(error, rel=0.04)
    assert topstat.load(folder / "workspaces/164.json").shares_events
    assert "same_events_correlation" in (folder / "workspace.json").read_text()
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(folder / "model.json"), "--data", str(tmp_path / "data.parquet")])
    assert f"{measured.error:.2f}" in capsys.readouterr().out


def test_toys_of_events_have_pulls_of_unit_width(tmp_path, events):
    text = f'{MASS}[subsamples.all]\nevents = 200\n[ensemble]\ntoys = 1500\ndraw = "events"\n'
    result = run(tmp_path, text + fitted_in("x", "y")).methods["template"]
    (point,) = result.ensemble.summary.points
    # With the histograms taken as independent, it would be 1.29.
    assert point.pull_width.value == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("cache", [False, True])
def test_joint_counts_add_up_merged_samples_and_files(tmp_path, events, cache):
    text = RATE.replace('"w.parquet"', '["w.parquet", "164.parquet"]') + TOYS + fitted_in("x", "y")
    for _ in range(1 + cache):
        model = run(tmp_path, text, cache=cache).methods["template"].model
    (record,) = (each for each in model.specification.same_events if each.sample == "other")
    for power, sums in enumerate((record.weights, record.squares), start=1):
        expected = sum(
            scale**power * np.histogram2d(events[name]["x"], events[name]["y"], [EDGES] * 2)[0]
            for name, scale in {"w": 0.2, "164": 0.2, "z": 0.05}.items()
        )
        found = np.zeros_like(expected)
        found[tuple(record.bins)] = sums
        assert found == pytest.approx(expected)


def test_yields_count_each_event_once(tmp_path, events):
    method = BOTH + "edges = { x = [70, 160, 170], y = [70, 160, 170] }\n"
    study, _ = study_of(written(tmp_path, EXACT + REAL + method))
    study.blind = False
    in_either = {n: np.sum((e["x"] < 170) | (e["y"] < 170)) for n, e in events.items()}
    numbers = [
        float(cell.replace(",", "")) for row in study.selection()[-1].rows for cell in row[1:]
    ]
    assert numbers[0] == pytest.approx(in_either["170"] * DATA / SIMULATED, abs=0.5)
    assert numbers[-1] == in_either["data"]


def test_a_subsample_owns_its_systematics(tmp_path, events):
    text = (
        RATE.replace('merge = "other"', 'subsamples = "high"')
        + SPLIT
        + """
[methods.template]
observables = ["x"]
bins = 4
subsamples.low = { histograms = ["x", ["y", "twin"]] }
[systematic_defaults]
treatment = "profiled"
[systematics]
trigger = { up = 1.1, down = 0.9, decorrelate = true, samples = "tt" }
fake = { up = { weight = "1 + q" }, subsamples = "low" }
"""
    )
    built, low = trained(written(tmp_path, text)), {("tt", "low_x"), ("tt", "low_y_twin")}
    assert contents(built).keys() == {"low_x", "low_y_twin", "high"}
    assert rates(built, "trigger_low").keys() == rates(built, "fake").keys() == low
    assert rates(built, "trigger_high").keys() == {("tt", "high")}
    assert built.files["workspace.json"].model().shares_events


@pytest.mark.parametrize("error", ["0.05", '"free"'])
def test_a_subsample_owns_its_typed_fraction(tmp_path, events, error):
    text = f"""{MASS}
[samples.w]
role = "background"
files = "w.parquet"
[subsamples.all]
events = 500
background_fraction = [0.2, {error}]
"""
    model = trained(written(tmp_path, text + fitted_in("x", "y"))).model
    assert {n for n in model.parameters.names if n.startswith("all_")} == {
        "all_total",
        "all_background",
    }
    moved = model.yields(model.parameters.values({"all_background": 1.5, "all_total": 2}))
    x, y = ({name: each.sum() for name, each in moved[c].items()} for c in ("all_x", "all_y"))
    assert x == pytest.approx(y, rel=1e-3)
    assert x["signal"] == pytest.approx(800, rel=1e-3)
    assert x["background"] > 250


def test_training_on_events_in_python_counts_them_once(events):
    columns = {n: np.concatenate([events[str(m)][n] for m in MASSES]) for n in ("x", "y")}
    signal = Events(columns | {"m": np.repeat(MASSES, SIMULATED).astype(float)})
    part = SubsampleEvents("all", None, signal, None, 200, Amount(0.0, 0.0))
    simulation = Simulation("m", 170, dict.fromkeys("xy", (70, 270)), {}, [part], points=[170])
    method = Template(histograms=["x", "y"], edges=dict.fromkeys("xy", EDGES))
    model = method.train(simulation, workers=1, label="")
    assert error_of(model, "m") == pytest.approx(closed_form(200), rel=0.04)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BOTH + "observables = ['x']", "not both"),
        (BOTH.replace("'y'", "'x'"), "that of x is there twice"),
        (BOTH.replace("'y'", "[]"), "name an observable for each"),
        (BOTH.replace("'y'", "['y', 'y']"), "has an observable twice"),
        (BOTH.replace("'y'", "'why'"), "observable.*why"),
        (BOTH + "subsamples.all_x = { bins = 3 }", "subsample.*all_x"),
        (BOTH + "edges = { y = [0, 1] }", "no sample is in all_y"),
        (BOTH + SPLIT.replace("high", "low_x"), "would be named 'low_x'"),
        (BOTH + "[ensemble]\nbootstrap = 5", "bootstrap resamples each bin alone"),
        (BOTH + "[ensemble]\ncounts = 'fixed'", "fixes totals"),
        (BOTH + "[inference]\nlimit = true\ntoys = 100", "set asymptotic = true"),
        (BOTH + "[data]\nfiles = 'weighted.parquet'", "they have weights"),
        (BOTH + "[data]\nfiles = 'data.root'\nhistogram = 'h'", "data has ready-made histograms"),
        ("[subsamples]\na = {}\nb = {}", "share events.*methods.template.histograms"),
    ],
)
def test_what_cannot_be_right_is_refused(tmp_path, events, text, message):
    write(tmp_path / "weighted.parquet", events["data"] | {"weight": events["data"]["q"]})
    path = written(tmp_path, RATE + text)
    assert topstat.check(path).problems
    with pytest.raises(InputError, match=message):
        topstat.run(path)


def test_a_subsample_may_go_back_to_one_histogram(tmp_path, events):
    text = RATE + SPLIT + BOTH + "subsamples.high = { observables = ['x'] }"
    assert list(trained(written(tmp_path, text)).model.channels) == ["high", "low_x", "low_y"]


def test_a_ready_made_histogram_in_two_subsamples_points_to_the_key(tmp_path, events):
    write_root(tmp_path / "tt.root", h=np.histogram(events["170"]["x"], EDGES))
    text = """
[subsamples]
a = { histogram = "h" }
b = { histogram = "h" }
[samples]
tt = { role = "signal", files = "tt.root" }
"""
    with pytest.raises(InputError, match=r"count twice.*methods\.template\.histograms"):
        topstat.run(written(tmp_path, STRENGTH + text))
