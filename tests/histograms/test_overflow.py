import json

import hist
import numpy as np
import pytest
from small_studies import STRENGTH, contents, trained, write_root, written

import topstat
from topstat import Histogram, InputError

INF = np.inf
SAMPLES = '[samples.s]\nrole = "signal"\nfiles = "s.root"\n[data]\nfiles = "data.root"\n'
FORMS = [
    ("range = [0, 4]", "x = [0, 2, 4]", [0, 2, 4]),
    ("range = [0, 4], overflow = true", "x = 2", [0, 2, INF]),
    ("range = [1, 3], overflow = true, underflow = true", "x = 2", [-INF, 2, INF]),
    ("range = [0, 4]", "x = [0, 1, 4, inf]", [0, 1, 4, INF]),
    ("range = [0, inf]", "x = [0, 1, inf]", [0, 1, INF]),
    ("range = [0, 4]", "x = [-inf, 1, 3]", [-INF, 1, 3]),
]


def write(folder, as_histograms):
    values = {"s": np.random.default_rng(0).normal(2, 2, 4000)}
    values["data"] = np.random.default_rng(1).normal(2, 2, 2000)
    for name, x in values.items():
        stored = hist.Hist.new.Reg(4, 0, 4).Weight().fill(x)
        write_root(folder / f"{name}.root", h=stored if as_histograms else {"x": x})
    return values, STRENGTH + SAMPLES + '[subsamples.all]\nhistogram = "h"\n' * as_histograms


def test_an_infinite_edge_takes_in_the_flow_of_each_axis():
    x, y, weights = np.random.default_rng(0).normal(2, 2, (3, 500))
    stored = hist.Hist.new.Reg(4, 0, 4, name="y").Reg(4, 0, 4, name="x").Weight()
    stored = Histogram.of(stored.fill(y, x, weight=weights))
    edges = {"x": [-INF, 0, 3], "y": [1, 2, INF]}
    truth = [np.histogram2d(x, y, list(edges.values()), weights=weights**n)[0] for n in (1, 2)]
    filled = Histogram.fill({"x": x, "y": y, "weight": weights}, edges)
    for found in ((0.5 * stored + 0.5 * stored).rebinned(edges), filled):
        assert found.values == pytest.approx(truth[0].ravel())
    assert stored.rebinned(edges).variances == pytest.approx(truth[1].ravel())
    assert Histogram.of(filled.to_hist()).matched(filled).values == pytest.approx(filled.values)


def test_an_overflow_that_was_not_kept_is_not_taken_for_empty():
    closed = Histogram.fill({"x": np.arange(5.0)}, {"x": [0, 1, 2]})
    with pytest.raises(InputError, match="kept nothing beyond"):
        closed.rebinned({"x": [0, 1, INF]})
    with pytest.raises(InputError, match="binnings differ"):
        closed + Histogram.fill({"x": np.arange(5.0)}, {"x": [0, 1, INF]})


@pytest.mark.parametrize("as_histograms", [False, True])
@pytest.mark.parametrize(("observable", "edges", "truth"), FORMS)
def test_an_analysis_folds_the_flow(tmp_path, observable, edges, truth, as_histograms):
    values, text = write(tmp_path, as_histograms)
    text += f"[observables]\nx = {{ {observable} }}\n[methods.template]\nedges = {{ {edges} }}"
    for name, found in contents(trained(written(tmp_path, text)))["all"].items():
        assert found == pytest.approx(np.histogram(values[name], truth)[0])


@pytest.mark.parametrize("as_histograms", [False, True])
def test_automatic_and_stored_bins_fold_the_flow(tmp_path, as_histograms):
    values, text = write(tmp_path, as_histograms)
    text += "[observables]\nx = { range = [0, 4], overflow = true }"
    for name, found in contents(trained(written(tmp_path, text)))["all"].items():
        assert found.sum() == np.sum(values[name] >= 0)


def test_an_infinite_edge_is_saved_drawn_and_reported(tmp_path):
    values, text = write(tmp_path, False)
    text += "[observables]\nx.range = [0, inf]\n[methods.template]\nedges.x = [0, 1, 3, inf]"
    out = tmp_path / "out"
    topstat.run(written(tmp_path, text), out=out, toys=20, unblind=True, workers=1)
    model = topstat.load(out / "template/model.json")
    counts = model.observed(topstat.read(tmp_path / "data.root"))[0, :3]
    assert counts == pytest.approx(np.histogram(values["data"], [0, 1, 3, INF])[0])
    assert list((out / "plots").glob("*fit*"))
    for path in out.rglob("*.json"):
        json.loads(path.read_text(), parse_constant=pytest.fail)


def test_toys_of_events_fold_the_flow_and_other_methods_refuse(tmp_path):
    rng = np.random.default_rng(0)
    mass = rng.choice([1.0, 2, 3], 9000)
    write_root(tmp_path / "s.root", events={"m": mass, "x": rng.normal(mass, 2)})
    text = (
        '[parameter]\nname = "m"\nreference = 2\n[samples.s]\nrole = "signal"\nfiles = "s.root"\n'
    )
    text += "[observables]\nx = { range = [1, 3], overflow = true, underflow = true }\n"
    path = written(tmp_path, text + '[ensemble]\ndraw = "events"')
    model = trained(path).model
    total = model.yields(model.parameters.start)["all"]["s"].sum()
    assert total == pytest.approx(np.sum(mass == 2))
    assert "needs a closed range" in topstat.check(path, methods=["surface"]).problems[0]


def test_the_overflow_is_kept_through_hist():
    stored = hist.Hist.new.Reg(4, 0, 4).StrCat(["a", "b"]).Weight()
    stored.fill([-1, 0.5, 3.5, 7, 8], ["a", "a", "b", "b", "b"])
    back = Histogram.of(stored).to_hist()
    assert np.array_equal(back.values(flow=True), stored.values(flow=True))


def test_an_overflow_that_was_not_stored_is_not_taken_for_empty():
    stored = hist.Hist.new.Reg(4, 0, 4, name="x", overflow=False).Weight().fill([-1, 0.5, 3.5, 7])
    assert Histogram.of(stored).rebinned({"x": [-INF, 2, 4]}).values.tolist() == [2, 1]
    with pytest.raises(InputError, match="kept nothing beyond"):
        Histogram.of(stored).rebinned({"x": [0, 2, INF]})
