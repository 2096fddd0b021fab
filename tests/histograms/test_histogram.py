import hist
import numpy as np
import pytest
import uproot

import topstat
from topstat import Events, Histogram, InputError, automatic_binning


def weighted(rng, size=4000):
    x, y, weight = rng.uniform(0, 3, size), rng.uniform(0, 5, size) ** 0.8, rng.gamma(2, 1, size)
    return Events({"x": x, "y": y, "weight": weight})


def test_a_non_square_histogram_keeps_each_variance_with_its_bin(tmp_path):
    events = weighted(np.random.default_rng(0))
    source = hist.Hist.new.Regular(3, 0, 3).Regular(2, 0, 4).Weight()
    source.fill(events["x"], events["y"], weight=events["weight"])
    with uproot.recreate(tmp_path / "h.root") as file:
        file["folder/h"] = source
    filled = Histogram.fill(events, {"x": [0, 1, 2, 3], "y": [0, 2, 4]})
    for found in (
        Histogram.of(source),
        topstat.read_histogram(f"{tmp_path}/h.root:folder/h"),
        filled,
    ):
        np.testing.assert_allclose(found.to_hist().values(), source.values())
        np.testing.assert_allclose(found.to_hist().variances(), source.variances())
    (sample,) = topstat.build_workspace({"s": {"c": source}}).spec["channels"][0]["samples"]
    np.testing.assert_allclose(
        np.square(sample["modifiers"][0]["data"]), source.variances().ravel()
    )
    narrower = filled.rebinned({"y": [0, 2, 4], "x": [1, 3]})
    np.testing.assert_allclose(narrower.variances, source.variances()[1:].sum(axis=0))


def test_edges_that_differ_by_rounding_are_the_same():
    edges = np.linspace(0.1, 0.7, 7)
    exact, rounded, other = (
        Histogram.of(hist.Hist.new.Variable(each).Weight().fill([0.25]))
        for each in (edges, edges.astype(np.float32), edges + 0.01)
    )
    assert (exact + rounded).total == 2
    assert rounded.rebinned({"x": [0.1, 0.3, 0.7]}).values.tolist() == [1, 0]
    with pytest.raises(InputError, match="binnings differ"):
        exact + other
    with pytest.raises(InputError, match=r"no bin edge at 0\.34; the nearest is 0\.3"):
        exact.rebinned({"x": [0.1, 0.34]})


@pytest.mark.parametrize("weight", [0.5, 2.0])
def test_a_histogram_with_no_variances_is_not_taken_for_unweighted(weight, tmp_path):
    source = hist.Hist.new.Regular(2, 0, 2).Double().fill([0.5, 0.5, 1.5], weight=weight)
    axis = uproot.writing.identify.to_TAxis("xaxis", "", 2, 0, 2)
    contents = np.array([0, 2 * weight, weight, 0])
    with uproot.recreate(tmp_path / "h.root") as file:
        for name, values in (("weighted", contents), ("counts", contents / weight)):
            file[name] = uproot.writing.identify.to_TH1x(
                name, "", values, 3, 0, 0, 0, 0, np.zeros(0), axis
            )
    assert topstat.read_histogram(f"{tmp_path}/h.root:counts").variances.tolist() == [2, 1]
    for histogram in (source, topstat.read_histogram(f"{tmp_path}/h.root:weighted")):
        with pytest.raises(InputError, match="'s' has no variances in 'c'"):
            topstat.build_workspace({"s": {"c": histogram}})
        topstat.build_workspace({"s": topstat.Sample({"c": histogram}, statistics=False)})


def test_the_bootstrap_has_the_variances_and_is_paired():
    events = weighted(np.random.default_rng(1), 40_000)
    bins = {"x": np.linspace(0, 3, 31)}
    nominal = Histogram.fill(events, bins)
    factors = np.random.default_rng(2).normal(1, 0.01, len(events))
    varied = Histogram.fill(events.with_columns({"weight": events.weights * factors}), bins)
    # 128 groups and 30 bins give each sum to 2.3%.
    assert np.sum(nominal.spread**2) == pytest.approx(nominal.variances.sum(), rel=0.08)
    paired = np.sum((varied.spread - nominal.spread) ** 2)
    assert paired == pytest.approx(1e-4 * nominal.variances.sum(), rel=0.08)


@pytest.mark.parametrize("observables", [["x"], ["x", "y"], ["x", "y", "z"]])
def test_automatic_bins_are_never_starved(observables):
    rng = np.random.default_rng(3)
    signal = Events({name: rng.beta(8, 1, 20_000) for name in observables})
    columns = {name: rng.beta(1, 2, 3000) for name in observables}
    background = Events({**columns, "weight": rng.choice([-1, 1, 4.0], 3000, p=[0.1, 0.7, 0.2])})
    ranges = dict.fromkeys(observables, (0, 1))
    binning = automatic_binning(signal, [background], ranges=ranges, bins=12, fewest_events=20)
    filled = Histogram.fill(background, binning)
    assert 6 <= binning.bins <= 12
    assert filled.total == pytest.approx(background.weights.sum())
    assert np.all(filled.values**2 >= 20 * filled.variances)


def test_automatic_bins_share_plentiful_events_evenly():
    events = Events({"x": np.random.default_rng(4).exponential(1, 50_000)})
    counts = Histogram.fill(events, automatic_binning(events, ranges={"x": (0, 4)}, bins=7)).values
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.04)
