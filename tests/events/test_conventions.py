"""Weights in any case, jets near any lepton, and identifiers that stay exact."""

import awkward as ak
import numpy as np
import pytest
import vector

import topstat
from topstat._support.errors import InputError
from topstat.events import evaluate
from topstat.events.formats import open_events
from topstat.events.layouts import Layout

MOMENTA = ("pt", "eta", "phi")
LAYOUT = {
    "unit": "GeV",
    "leptons": [
        {name: f"{kind}_{name}" for name in MOMENTA} | {"select": f"{kind}_pt > 30"}
        for kind in ("e", "mu")
    ],
    "jets": {name: f"j_{name}" for name in MOMENTA}
    | {"mass": "0", "btag": "false", "lepton_distance": 1.0},
    "met": {"pt": "50", "phi": "0"},
}


def particles(size):
    rng, columns = np.random.default_rng(1), {}
    for kind, mean in (("e", 1), ("mu", 1), ("j", 4)):
        counts = rng.poisson(mean, size)
        for name, span in zip(MOMENTA, ((20, 90), (-2, 2), (-np.pi, np.pi)), strict=True):
            columns[f"{kind}_{name}"] = ak.unflatten(rng.uniform(*span, counts.sum()), counts)
    return columns


@pytest.mark.parametrize("name", ["weight", "Weight", "WEIGHT"])
def test_a_weight_counts_in_any_case(tmp_path, name):
    (path := tmp_path / "a.csv").write_text(f"x,{name},EVENT_ID\n1,2.5,7\n2,0.5,9\n")
    for source in (path, {"x": [1, 2], name: [2.5, 0.5], "EVENT_ID": [7, 9]}):
        for columns in (None, ["x"], ["x", name]):
            events = topstat.read(source, columns=columns)
            assert events.weights.tolist() == [2.5, 0.5]
            assert events.identifiers.tolist() == [7, 9]
        assert events[name].tolist() == [2.5, 0.5]
    # A sample's sum of weights is taken from these names.
    with open_events(path) as file:
        assert "weight" in file.branches


def test_which_of_several_columns_is_the_weight():
    assert topstat.read({"Weight": [2.0], "weight": [3.0]}).weights.tolist() == [3]
    assert topstat.read({"Weight": [[2.0, 3.0]]}).weights.tolist() == [1]
    with pytest.raises(InputError, match="both 'Weight' and 'WEIGHT'"):
        topstat.read({"Weight": [2.0], "WEIGHT": [3.0]})


def test_jets_are_cleaned_against_every_selected_lepton():
    table = particles(300)
    e, mu, jets = (
        vector.zip({name: table[f"{kind}_{name}"] for name in MOMENTA}) for kind in ("e", "mu", "j")
    )
    near = False
    for leptons in (e, mu):
        jet, lepton = ak.unzip(ak.cartesian([jets, leptons[leptons.pt > 30]], nested=True))
        near = near | ak.any(jet.deltaR(lepton) < 1, axis=2)
    events = topstat.read(table, layout=Layout.from_dict(LAYOUT))
    assert np.count_nonzero(events["lepton_count"] > 1) > 100
    assert events["jet_pt"].tolist() == ak.sort(jets.pt[~near], ascending=False).tolist()


def test_an_identifier_made_of_run_and_event_is_exact():
    run, event = np.full(50, 316_000, np.uint32), np.arange(50, dtype=np.uint64) + 3_000_000_001
    table = particles(50) | {"run": run, "event": event}
    layout = Layout.from_dict(LAYOUT | {"event_id": "run * 2**40 + event"})
    expected = [316_000 * 2**40 + int(each) for each in event]
    assert topstat.read(table, layout=layout).identifiers.tolist() == expected
    for rounded in ("run * 1e12 + event", "run * 2**50 + event", "abs(run * 2**40 + event)"):
        with pytest.raises(InputError, match="could share an identifier"):
            topstat.read(table, layout=Layout.from_dict(LAYOUT | {"event_id": rounded}))
    with pytest.raises(InputError, match=r"2\*\*24"):
        topstat.read({"event_id": event.astype(np.float32)})


@pytest.mark.parametrize(
    "expression",
    ["a * a", "a - b", "-b", "b % (2**10)", "b // -a", "(b + 1) % a", "a ** -1", "a ** 40 / 1"],
)
def test_integer_arithmetic_is_pythons(expression):
    a, b = 100, 2**62 + 1
    events = topstat.Events({"a": np.array([a], np.int8), "b": np.array([b], np.uint64)})
    expected = eval(expression, {"a": a, "b": b})
    exact = expected if isinstance(expected, int) else pytest.approx(expected)
    assert evaluate(expression, events).tolist() == [exact]
