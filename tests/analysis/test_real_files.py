import tracemalloc

import numpy as np
import pytest
import uproot

import topstat
from topstat import InputError
from topstat.analysis.build.pipeline import Pipeline
from topstat.analysis.check.analysis_file import checked
from topstat.analysis.config.schema import Analysis
from topstat.analysis.config.systematics import Variation
from topstat.analysis.samples.cache import Cache
from topstat.analysis.samples.files import Inputs
from topstat.analysis.samples.preparer import Preparer
from topstat.analysis.samples.selection import select, with_columns_for
from topstat.analysis.starter.demo import DEMO

TEXT = """
luminosity = 20
[parameter]
name = "mw"
reference = 80
[samples.signal]
role = "signal"
files = "mc/**/signal_*.root:events"
weight = "gen * sf"
generator_weight = "gen"
cross_section = { 78 = 60, 80 = 50, 82 = 40 }
[samples.noise]
role = "background"
files = "mc/noise.root:events"
weight = "gen"
cross_section = 7
sum_of_weights = "runs/sumw"
[define]
tilt = "x / 40"
[selection]
cuts = "q > 0.5"
[observables]
x = { range = [0, 200] }
[methods.template]
edges = { x = [0, 75, 85, 200] }
[ensemble]
draw = "bins"
[systematics.other]
up = { files = "mc/other.root:events", cross_section = 55 }
rate = true
"""
ROWS = 6000


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, rng, tables = tmp_path_factory.mktemp("real"), np.random.default_rng(0), {}
    (folder / "mc" / "more").mkdir(parents=True)
    for name, size in {"signal_1": 3, "more/signal_2": 3, "other": 700, "noise": 2}.items():
        masses = np.full(ROWS, 80.0) if name == "other" else rng.choice([78.0, 80, 82], ROWS)
        tables[name] = {
            "mw": masses.astype(np.float32),
            "x": rng.normal(masses, 8),
            "q": rng.random(ROWS),
            "gen": size * rng.choice([1.0, -1.0], ROWS, p=[0.8, 0.2]),
            "sf": np.full(ROWS, 0.9),
            # Every file uses the same numbers for other events.
            "event_id": np.arange(ROWS) + 17,
        }
        with uproot.recreate(folder / "mc" / f"{name}.root") as file:
            file["events"] = tables[name]
            file["runs"] = {"sumw": np.array([30_000.0, 10_000.0])}
    return folder, tables


def study(folder, text, chunk=1000):
    (path := folder / "analysis.toml").write_text(text)
    analysis, methods = checked(path, None, {})
    found = Pipeline(Preparer(analysis, Inputs(folder, "mw", chunk), 1), methods, blind=False)
    built, toys, _ = found.ready("template")
    return toys, built


def efficiency(tables, mass):
    joined = {name: np.hstack([table[name] for table in tables]) for name in tables[0]}
    weights = joined["gen"] * (joined["mw"] == mass)
    return weights @ (joined["q"] > 0.5) / weights.sum()


def totals(model, source):
    return source.supply(model).asimov()[0, : model.bins].sum()


@pytest.mark.parametrize("draw", ["bins", "events"])
def test_yields_are_cross_section_times_luminosity_times_efficiency(files, draw):
    folder, tables = files
    toys, trained = study(folder, TEXT.replace('"bins"', f'"{draw}"'))
    signal = [tables["signal_1"], tables["more/signal_2"]]
    expected = 20 * 50 * 0.9 * efficiency(signal, 80)
    noise = 20 * 7 * (tables["noise"]["gen"] @ (tables["noise"]["q"] > 0.5)) / 40_000
    yields = trained.model.yields(trained.model.parameters.start)["all"]
    assert [each.sum() for each in yields.values()] == pytest.approx([expected, noise], rel=1e-3)
    varied = 20 * 55 * 0.9 * efficiency([tables["other"]], 80)
    # With toys of events, the rate is that of the test halves, and has their noise.
    tolerance = 1e-3 if draw == "bins" else 0.15
    assert totals(trained.model, toys.systematics[0].up) == pytest.approx(
        varied + noise, rel=tolerance
    )


def test_each_generated_value_has_its_own_cross_section_and_sum(files):
    folder, tables = files
    _, trained = study(
        folder, TEXT.replace("edges =", 'rate = true\nmorphing = "quadratic"\nedges =')
    )
    model, signal = trained.model, [tables["signal_1"], tables["more/signal_2"]]
    for mass, size in {78: 60, 82: 40}.items():
        found = model.yields(model.parameters.values({"mw": mass}))["all"]["signal"].sum()
        assert found == pytest.approx(20 * size * 0.9 * efficiency(signal, mass), rel=1e-3)


def test_renormalise_reads_defined_columns(files):
    folder, tables = files
    text = TEXT.replace('sum_of_weights = "runs/sumw"', "")
    text += '[systematics.tilt]\nsamples = "noise"\nup = { weight = "tilt" }\nrenormalise = true'
    toys, trained = study(folder, text)
    gen, x, passed = tables["noise"]["gen"], tables["noise"]["x"], tables["noise"]["q"] > 0.5
    change = 20 * 7 / gen.sum() * ((gen * x) @ passed * gen.sum() / (gen @ x) - gen @ passed)
    before, after = (totals(trained.model, s) for s in (toys.sources[0], toys.systematics[1].up))
    assert after - before == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("luminosity = 20", "", "needs a luminosity"),
        ('generator_weight = "gen"', "", "its own sum would cancel"),
        ('generator_weight = "gen"', 'generator_weight = "-gen"', "add up to -"),
        ('generator_weight = "gen"', "sum_of_weights = 5", "need their own sum_of_weights"),
        ("78 = 60, ", "", "no entry for 78"),
        ("runs/sumw", "runs/sum", "did you mean 'sumw'"),
    ],
)
def test_mistakes_of_normalisation_are_named(files, old, new, message):
    with pytest.raises(InputError, match=message):
        study(files[0], TEXT.replace(old, new))


def test_chunks_change_nothing_but_the_memory(tmp_path):
    rng, rows = np.random.default_rng(1), 400_000
    with uproot.recreate(tmp_path / "big.root", compression=None) as file:
        file.mktree("events", {"x": "f8", "q": "f8"})
        for _ in range(40):
            file["events"].extend({"x": rng.random(rows // 40), "q": rng.random(rows // 40)})
    (path := tmp_path / "a.toml").write_text(
        '[parameter]\nname = "mu"\nstrength = true\n[observables]\nx = { range = [0, 1] }\n'
        '[samples.s]\nrole = "signal"\nfiles = "big.root"\ncut = "q < 0.001"'
    )
    analysis, found, peaks = checked(path, None, {})[0], [], []
    for chunk in (rows, 10_000):
        preparer = Preparer(analysis, Inputs(tmp_path, "mu", chunk), cache=Cache(False))
        tracemalloc.start()
        found.append(select(preparer, analysis.samples["s"]))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found[0].cutflow == found[1].cutflow
    for name in found[0].events.columns:
        np.testing.assert_array_equal(found[0].events[name], found[1].events[name])
    assert peaks[1] < peaks[0] / 5


def sample(seed, *, decimals=12, rows=30_000):
    rng = np.random.default_rng(seed)
    masses = np.repeat([76.0, 80, 84], rows // 3)
    return topstat.Events({"mw": masses, "x": rng.normal(masses, 8).round(decimals)})


@pytest.mark.parametrize("decimals", [12, 1])
def test_pools_refuse_training_events_and_no_others(tmp_path, decimals):
    events = sample(0, decimals=decimals)
    events = events.with_columns({"event_id": events.identifiers})
    training, test = topstat.split(events)
    density = topstat.GaussGamma.fit(training, "x", (40, 120), parameter="mw")
    topstat.Mixture(density, events=100).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 30_000
    model = topstat.load(tmp_path / "model.json")
    for unseen in (test, test.keep_columns(["mw", "x"]), sample(1, decimals=decimals)):
        assert len(topstat.pools(model, unseen)) == 3
    seen = [training, events, events.at("mw", 80)]
    seen += [training.keep_columns(["mw", "x"]).take(slice(None, None, -1))] * (decimals > 1)
    for each in seen:
        with pytest.raises(InputError, match="training events are among the source events"):
            topstat.pools(model, each)


def test_a_variation_s_own_jet_columns_line_up_with_the_selected_events():
    analysis = Analysis.from_file(DEMO)
    selection = {"jets": "jet_pt > 20", "cuts": ["met > 60"]}
    changes = {"selection": analysis.selection.from_dict(selection)}
    analysis = analysis.model_copy(update=changes)
    preparer = Preparer(analysis, Inputs(DEMO.parent, "mtop", 5000), cache=Cache(False))
    spec = analysis.samples["wjets"].model_copy(
        update={"files": {None: ["topstat:ttbar_12?.parquet"]}}
    )
    variation = Variation(weight="1 + count(jet_parton > 0)")
    nominal = select(preparer, spec)
    assert "jet_parton" not in nominal.events
    apart = with_columns_for(preparer, spec, nominal, [variation], None)
    together = select(preparer, spec, variation).events
    assert len(together) > 100
    assert apart["jet_parton"].tolist() == together["jet_parton"].tolist()
