import shutil

import hist
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from small_studies import STRENGTH, contents, rates, study_of, trained, write_root, written

import topstat
from topstat import InputError
from topstat.analysis.config.schema import Analysis

HISTOGRAMS = f"""{STRENGTH}
[subsamples]
ee = {{ key = "c1", histogram = "h" }}
mumu = {{ key = "c2", histogram = "h" }}
[samples]
tt = {{ role = "signal", files = "tt-{{subsample}}.root" }}
dy = {{ role = "background", files = "dy-{{subsample}}.root", subsamples = "mumu" }}
[data]
files = "data-{{subsample}}.root"
[systematic_defaults]
treatment = "profiled"
[systematics]
muon = {{ up = 1.1, down = 0.9, subsamples = ["mumu"] }}
shower = {{ up = {{ files = "other-{{subsample}}.root" }}, subsamples = ["mumu"] }}
"""
EVENTS = """
[parameter]
name = "m"
reference = 80
[subsamples]
e = {}
mu_low = { key = "mu", cut = "q < 0.5" }
mu_high = { key = "mu", cut = "q >= 0.5" }
[samples]
tt = { role = "signal", files = "tt-{subsample}.root" }
fake = { role = "background", files = "fake.root", subsamples = "e" }
[observables]
x = { range = [0, 200] }
[data]
files = "data-{subsample}.root"
[methods.template]
edges = { x = [0, 75, 80, 85, 200] }
[systematics.muon]
up = { weight = "muon_sf" }
subsamples = ["mu_high"]
[systematics.shifted]
up = { files = "shifted-{subsample}.root" }
subsamples = ["mu_low", "mu_high"]
[ensemble]
toys = 20
"""


@pytest.fixture
def histograms(tmp_path):
    rng, found = np.random.default_rng(0), {}
    for name in ("tt-c1", "tt-c2", "dy-c2", "other-c2", "data-c1", "data-c2"):
        histogram = hist.Hist.new.Reg(8, 0, 1).Weight().fill(rng.random(rng.integers(900, 1100)))
        write_root(tmp_path / f"{name}.root", h=histogram)
        found[name] = histogram.values()
    return found


@pytest.fixture
def events(tmp_path):
    rng, found = np.random.default_rng(0), {}
    sizes = {"tt-e": 3000, "tt-mu": 6000, "fake": 600, "data-e": 1500, "data-mu": 2000}
    for name, size in sizes.items():
        mass = rng.choice([77.0, 80, 83], size)
        found[name] = {"m": mass, "x": rng.normal(mass, 8), "q": rng.random(size)}
    found["tt-mu"]["muon_sf"] = np.full(6000, 1.25)
    found["shifted-mu"] = found["tt-mu"] | {"x": found["tt-mu"]["x"] + 1}
    for name, table in found.items():
        write_root(tmp_path / f"{name}.root", events=table)
    return found


def test_a_marked_choice_is_refused_by_its_place_before_anything_else(tmp_path, topstat_command):
    text = 'typo = 1\n[samples.a]\nrole = "CHOOSE: signal or not?"\nfiles = ["x", "CHOOSE: which?"]'
    path = written(tmp_path, text)
    assert topstat.check(path).problems == (
        "samples.a.role: replace this with your choice: CHOOSE: signal or not?",
        "samples.a.files.1: replace this with your choice: CHOOSE: which?",
    )
    outcome = topstat_command("run", path)
    assert outcome.status == 2
    assert "samples.a.files.1" in outcome.err
    with pytest.raises(InputError, match=r"samples\.a\.role: replace"):
        Analysis.from_file(path)


def test_each_channel_takes_its_own_files_of_histograms(tmp_path, histograms):
    result = trained(written(tmp_path, HISTOGRAMS))
    for channel, key in (("ee", "c1"), ("mumu", "c2")):
        for sample, values in contents(result)[channel].items():
            assert values == pytest.approx(histograms.get(f"{sample}-{key}", np.zeros(8)))
    assert rates(result, "muon") == {(s, "mumu"): pytest.approx((1.1, 0.9)) for s in ("tt", "dy")}
    ratio = histograms["other-c2"].sum() / histograms["tt-c2"].sum()
    assert rates(result, "shower") == {("tt", "mumu"): pytest.approx((ratio, 2 - ratio))}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tt-{subsample}", "tt-c?", "samples.tt: .* would count twice"),
        ("data-{subsample}", "data-c1", "data: .* would count twice"),
        ('"c2"', '"c1"', "would count twice"),
        ('"dy-{subsample}.root"', '["dy-c2.root", "dy-*.root"]', "samples.dy: .* count twice"),
        ('"dy-{subsample}.root"', '["dy-c2.root", "copy.root"]', "samples.dy: .* count twice"),
        ("dy-{subsample}", "tt-{subsample}", "samples.dy: .* would count twice"),
        ('subsamples = "mumu"', 'subsamples = "mumo"', "did you mean 'mumu'"),
        ("up = 1.1,", 'samples = "dy", subsamples = "ee", up = 1.1 } #', "none of its samples"),
    ],
)
def test_mistakes_with_histograms(tmp_path, histograms, old, new, message):
    shutil.copy(tmp_path / "dy-c2.root", tmp_path / "copy.root")
    with pytest.raises(InputError, match=message):
        study_of(written(tmp_path, HISTOGRAMS.replace(old, new)))


def test_each_channel_takes_its_own_files_of_events(tmp_path, events):
    text = EVENTS + '[systematic_defaults]\ntreatment = "profiled"'
    result = trained(written(tmp_path, text))
    found, edges, muons = contents(result), [0, 75, 80, 85, 200], events["data-mu"]
    assert found["e"]["data"] == pytest.approx(np.histogram(events["data-e"]["x"], edges)[0])
    low = np.histogram(muons["x"][muons["q"] < 0.5], edges)[0]
    assert found["mu_low"]["data"] == pytest.approx(low)
    assert [each["fake"].sum() for each in found.values()] == [600, 0, 0]
    assert rates(result, "muon") == {("tt", "mu_high"): pytest.approx((1.25, 0.75))}
    assert set(rates(result, "shifted")) == {("tt", "mu_low"), ("tt", "mu_high")}


def test_toys_of_events_vary_only_the_chosen_subsamples(tmp_path, events):
    study, _ = study_of(written(tmp_path, EVENTS + 'draw = "events"'))
    nominal = {(c.sample, c.subsample): c for c in study.samples.pool(80).components}
    assert nominal["tt", "e"].expected == pytest.approx(np.sum(events["tt-e"]["m"] == 80))
    assert nominal["fake", "mu_low"].expected == 0
    muon, shifted = study.samples.systematics(study.preparer.analysis.systematics)
    for part in muon.up.components:
        factor = 1.25 if part.subsample == "mu_high" else 1
        assert part.expected == pytest.approx(factor * nominal[part.origin[:2]].expected)
    for part in shifted.up.components:
        own = nominal[part.origin[:2]].events
        assert part.events["x"] == pytest.approx(own["x"] + (part.subsample != "e"))
        assert np.array_equal(part.events.identifiers, own.identifiers)


@pytest.mark.parametrize("draw", ["bins", "events"])
def test_a_saved_model_keeps_the_channels_apart(tmp_path, events, draw):
    path = written(tmp_path, EVENTS + f'draw = "{draw}"')
    topstat.run(path, out=tmp_path / "out", unblind=True, workers=1)
    model = topstat.load(tmp_path / "out/template/model.json")
    counts = model.observed(topstat.read(tmp_path / "out/data.parquet"))[0, : model.bins]
    assert counts.sum() == 3500
    assert counts[:4].sum() == 1500


def test_channels_files_may_overlap_only_if_their_cuts_keep_events_apart(tmp_path, events):
    shutil.copy(tmp_path / "data-mu.root", tmp_path / "data-e.root")
    assert "hold the same events" in topstat.check(written(tmp_path, EVENTS)).problems[0]
    apart = EVENTS.replace("e = {}", 'e = { cut = "q < 0.3" }').replace("q < 0.5", "0.3 <= q < 0.5")
    assert topstat.check(written(tmp_path, apart)).problems == ()


def _tables():
    rng, size = np.random.default_rng(3), 4000
    x, y, jets = rng.normal(80, 8, size), rng.random(size), rng.poisson(4, size)
    leaves = rng.normal(80, 8, 5000)
    return {
        "fine": {"x": x, "y": y},
        "one fine": {"x": x},
        "numbered": {"x": x.round(), "event": rng.permutation(size) + 10**12},
        "coarse": {"x": x.round(), "jets": jets},
        "rounded": {"x": x.round(3)},
        "two rounded": {"x": x.round(1), "y": y.round(2)},
        "computed": {"x": x.round(3), "y": np.cos(x.round(3))},
        "irregular": {"x": np.sort(rng.choice(leaves, size))},
        "placeholders": {"x": np.where(y < 0.1, 0, x), "y": np.where(y < 0.1, -999, y), "n": jets},
        "reused numbers": {"x": 80 + (y < 0.5), "event": np.arange(size) % (size // 2)},
    }


def _problems_of_data(folder, table):
    write_root(folder / "mc.root", events={"x": np.random.default_rng(0).uniform(0, 200, 5000)})
    pyarrow.csv.write_csv(pa.table(table), folder / "data.csv")
    text = '[samples.s]\nrole = "signal"\nfiles = "mc.root"\n[data]\nfiles = "data.csv"\n'
    path = written(folder, STRENGTH + text + "[observables]\nx = { range = [0, 200] }")
    return topstat.check(path).problems


@pytest.mark.parametrize("kind", _tables())
def test_rows_that_agree_by_chance_pass(tmp_path, kind):
    assert _problems_of_data(tmp_path, _tables()[kind]) == ()


@pytest.mark.parametrize(
    ("kind", "again"),
    [("fine", 5), ("numbered", 2000), ("one fine", 800), ("coarse", 4000), ("rounded", 4000)],
)
def test_repeated_rows_are_refused_in_any_order(tmp_path, kind, again):
    rows = np.random.default_rng(0).permutation(np.append(np.arange(4000), np.arange(again)))
    (problem,) = _problems_of_data(tmp_path, {n: c[rows] for n, c in _tables()[kind].items()})
    assert "repeat an earlier one" in problem


def test_a_saved_model_refuses_repeated_rows_too(tmp_path, topstat_command):
    table = {name: column[:76] for name, column in _tables()["fine"].items()}
    samples = {"s": topstat.Sample({"c": topstat.Histogram.fill(table, {"x": [0, 200]})}, "mu")}
    topstat.build_workspace(samples, poi="mu").save("model.json")
    for again, status in ((0, 0), (5, 2)):
        rows = np.append(np.arange(76), np.arange(again))
        pyarrow.csv.write_csv(pa.table(table).take(rows), tmp_path / "data.csv")
        outcome = topstat_command("fit", "model.json", "--data", "data.csv")
        assert outcome.status == status
    assert "6.17% of the rows repeat" in outcome.err
