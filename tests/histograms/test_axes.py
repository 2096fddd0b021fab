import hist
import numpy as np
import pytest
import uproot
from small_studies import STRENGTH, contents, rates, trained, write_root, written

import topstat
from topstat import Histogram, InputError, Morph, Sample, Uncertainty

FILES = """
[samples]
sig = { role = "signal", files = "h.root" }
bkg = { role = "background", files = "h.root" }
[data]
files = "h.root"
[subsamples]
all = { histogram = "{sample}" }
"""


def counts(**by_label):
    found = hist.Hist.new.StrCat(list(by_label), name="tags").Weight()
    found[...] = [[n, n] for n in by_label.values()]
    return found


def grid(seed, order):
    rng = np.random.default_rng(seed)
    axes = {name: hist.axis.Regular(3, 0, 3, name=name) for name in ("pt", "eta")}
    found = hist.Hist(*axes.values(), storage=hist.storage.Weight())
    return found.fill(rng.exponential(1.5, 900), rng.normal(2, 1, 900)).project(*order)


def test_labels_are_matched_in_samples_variations_and_data():
    samples = {
        "s": Sample({"c": counts(b=400, a=100, c=5)}, "mu"),
        "b": {"c": counts(c=7, a=90, b=10)},
    }
    side = Uncertainty("rate", {"b": {"c": counts(a=135, b=15, c=10.5)}})
    data = {"c": counts(a=190, c=12, b=410)}
    workspace = topstat.build_workspace(samples, data, [side], poi="mu")
    background = workspace.spec["channels"][0]["samples"][1]
    assert background["data"] == [10, 90, 7]
    assert [m["type"] for m in background["modifiers"]] == ["staterror", "normsys"]
    assert topstat.fit(workspace.model())["mu"].value == pytest.approx(1, abs=1e-3)


def test_labels_are_matched_in_a_morphing():
    nodes = {1: counts(a=100, b=300), 2: counts(b=200, a=200), 3: counts(a=300, b=100)}
    morph = Morph("m", 2, {value: {"c": each} for value, each in nodes.items()})
    samples = {"b": {"c": counts(a=50, b=10)}, "s": morph}
    workspace = topstat.build_workspace(samples, {"c": counts(a=300, b=160)})
    assert topstat.fit(workspace.model())["m"].value == pytest.approx(2.5, abs=1e-3)


def test_an_unlabelled_first_histogram_does_not_hide_the_others_order():
    plain = Histogram.of(hist.Hist.new.Reg(2, 0, 2).Weight())
    total = plain + Histogram.of(counts(a=1, b=2)) + Histogram.of(counts(b=20, a=10))
    assert total.values.tolist() == [11, 22]
    assert total.to_hist()["b"].value == 22


def test_other_labels_are_refused():
    with pytest.raises(InputError, match="labels differ"):
        Histogram.of(counts(a=1, b=2)) + Histogram.of(counts(a=1, c=2))
    merged = (
        Histogram.of(each).rebinned({"x": [0, 2, 3]})
        for each in (counts(a=1, b=2, c=3), counts(a=1, c=3, b=2))
    )
    with pytest.raises(InputError, match="labels differ"):
        next(merged) + next(merged)


def test_whole_numbers_as_categories_lie_at_their_values():
    found = Histogram.of(hist.Hist.new.IntCat([3, 1, 2]).Double().fill([1, 3, 3, 3, 2, 2]))
    assert found.values.tolist() == [1, 2, 3]
    assert found.binning.edges["x"].tolist() == [1, 2, 3, 4]


def test_a_labelled_th1_keeps_its_edges_and_its_labels_their_bins(tmp_path):
    write_root(tmp_path / "h.root", h=counts(a=1, b=2))
    with uproot.open(tmp_path / "h.root") as file:
        stored = file["h"]
    stored.member("fXaxis")._members.update(fXbins=np.array([3.5, 4.5, 5.5]))
    labels = list(stored.member("fXaxis").member("fLabels"))
    stored.member("fXaxis")._members.update(fLabels=labels[::-1])
    found = Histogram.of(stored)
    assert found.binning.edges["x"].tolist() == [3.5, 4.5, 5.5]
    assert found.to_hist()["a"].value == 1


def test_named_axes_are_matched_by_name():
    straight, turned = grid(0, ["pt", "eta"]), grid(0, ["eta", "pt"])
    twice = 2 * straight.values().ravel()
    assert (Histogram.of(straight) + Histogram.of(turned)).values == pytest.approx(twice)
    assert 2 * Histogram.of(turned, ["pt", "eta"]).values == pytest.approx(twice)
    events = {"pt": np.array([0.5]), "eta": np.array([2.5])}
    filled = Histogram.fill(events, {"eta": [0, 1, 2, 3], "pt": [0, 1, 2, 3]})
    assert (0 * Histogram.of(straight) + filled).values.argmax() == 2


def test_an_analysis_matches_labels(tmp_path):
    histograms = {"sig": counts(b=400, a=100), "bkg": counts(a=1000, b=100)}
    write_root(
        tmp_path / "h.root", **histograms, data=counts(a=1100, b=500), up=counts(a=110, b=440)
    )
    text = '[systematics.it]\nup.histogram = "up"\nsamples = "sig"\ntreatment = "profiled"'
    result = trained(written(tmp_path, STRENGTH + FILES + text))
    assert topstat.fit(result.model)["mu"].value == pytest.approx(1, abs=1e-3)
    assert result.nuisances[0].effects["sig", "all"].shapes is None
    assert rates(result, "it")["sig", "all"][0] == pytest.approx(1.1)


@pytest.mark.parametrize(
    ("names", "order"),
    [([], "pt eta"), (["a", "b"], "pt eta"), (["eta", "pt"], "eta pt"), (["y", "x"], "pt eta")],
)
def test_an_analysis_matches_named_axes(tmp_path, names, order):
    orders = {"sig": ["pt", "eta"], "bkg": ["eta", "pt"], "data": ["eta", "pt"]}
    write_root(tmp_path / "h.root", **{n: grid(len(n) + ord(n[0]), o) for n, o in orders.items()})
    text = "[observables]\n" + "".join(f"{name}.range = [0, 3]\n" for name in names)
    for name, values in contents(trained(written(tmp_path, STRENGTH + FILES + text)))[
        "all"
    ].items():
        assert values == pytest.approx(
            grid(len(name) + ord(name[0]), order.split()).values().ravel()
        )


@pytest.mark.parametrize("title", ["pT [GeV]", "p_{T} (GeV)", r"$p_\mathrm{T}$ / GeV"])
def test_titles_are_matched_without_their_units_and_markup(title):
    stored = hist.Hist.new.Reg(2, 0, 2, label="m [GeV]").Reg(3, 0, 3, label=title).Weight()
    assert Histogram.of(stored, ["pt", "m"]).binning.shape == (3, 2)
    assert Histogram.of(stored, ["a", "b"]).binning.shape == (2, 3)
