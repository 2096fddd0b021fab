import awkward as ak
import numpy as np
import pytest
import vector
from scipy.optimize import brentq

from topstat import Events, InputError
from topstat.events.kinematics import with_variables
from topstat.top.variables.lepton_jets import MASS_BLIND


def random_events(rng, size=40):
    counts = rng.integers(4, 7, size)
    draws = {"pt": (10, 120), "eta": (-2, 2), "phi": (-np.pi, np.pi)}
    jets = {
        f"jet_{n}": ak.unflatten(rng.uniform(*r, counts.sum()), counts) for n, r in draws.items()
    }
    lepton = {f"lepton_{n}": rng.uniform(*r, size) for n, r in draws.items()}
    missing = {"met": rng.uniform(20, 90, size), "met_phi": rng.uniform(-np.pi, np.pi, size)}
    return Events({**jets, **lepton, **missing})


def by_hand(event):
    """One event's variables from four-vectors, or None if no neutrino makes a W."""
    rows = zip(event["jet_pt"], event["jet_eta"], event["jet_phi"], strict=True)
    jets = [vector.obj(pt=pt, eta=eta, phi=phi) for pt, eta, phi in sorted(rows, reverse=True)]
    lepton = vector.obj(**{name: event[f"lepton_{name}"] for name in ("pt", "eta", "phi")}, mass=0)

    def w_boson(pz):
        return lepton + vector.obj(pt=event["met"], phi=event["met_phi"], pz=pz, mass=0)

    lightest = event["met"] * np.sinh(lepton.eta)
    if w_boson(lightest).mass > 80.4:
        return None
    roots = [brentq(lambda pz: w_boson(pz).mass - 80.4, lightest, end) for end in (-1e5, 1e5)]
    pz = min(roots, key=abs)
    momenta = np.array([(p.px, p.py, p.pz) for p in (*jets, w_boson(pz))])
    pairs = [(a.deltaR(b), b.pt) for i, a in enumerate(jets[:4]) for b in jets[i + 1 : 4]]
    along = sum(abs(p.pz) for p in (*jets, lepton)) + abs(pz)
    return {
        "aplanarity": 1.5 * np.linalg.svd(momenta)[1][-1] ** 2 / np.sum(momenta**2),
        "ht2_over_hz": sum(jet.pt for jet in jets[1:]) / along,
        "jet_separation": np.prod(min(pairs)) / (lepton.pt + event["met"]),
    }


def test_the_variables_match_four_vectors():
    events = with_variables(random_events(np.random.default_rng(1)), MASS_BLIND[1:])
    rows = ak.Array({name: events[name] for name in events.columns}).to_list()
    pairs = [(row, known) for row in rows if (known := by_hand(row))]
    assert 10 < len(pairs) < len(rows)
    for row, known in pairs:
        assert {name: row[name] for name in MASS_BLIND[1:]} == pytest.approx(known, rel=1e-6)
    assert all(np.isfinite(events[name]).all() for name in MASS_BLIND[1:])


def test_a_column_of_the_same_name_is_kept():
    events = Events({"aplanarity": np.arange(3.0)})
    assert with_variables(events, ["aplanarity", "other"])["aplanarity"].tolist() == [0, 1, 2]


def test_too_few_jets_are_named():
    events = random_events(np.random.default_rng(2))
    alone = events.with_columns({n: events[n][:, :1] for n in ("jet_pt", "jet_eta", "jet_phi")})
    with pytest.raises(InputError, match="jet_separation: it needs two jets"):
        with_variables(alone, ["jet_separation"])
