import runpy
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import vector

from topstat import Events, InputError
from topstat.reconstruct import FitSettings, reconstruct
from topstat.top.reconstruction.assignments import ASSIGNMENTS

UNCORRECTED = FitSettings().updated({"light_jet_correction": {}, "b_jet_correction": {}})


def decay(parent, first_mass, second_mass, random):
    energy = (parent.mass**2 + first_mass**2 - second_mass**2) / (2 * parent.mass)
    direction = random.normal(size=(3, len(parent)))
    x, y, z = direction / np.linalg.norm(direction, axis=0) * np.sqrt(energy**2 - first_mass**2)
    first = vector.array({"px": x, "py": y, "pz": z, "E": energy}).boost_p4(parent)
    return first, parent - first


def top_pairs(count, *, smearing=0.0):
    """Decays of 172 GeV tops, with the jets in the order of the fit's roles."""
    random = np.random.default_rng(3)
    x, y, z = random.normal(0, [[10], [10], [100]], (3, count))
    pair = vector.array({"px": x, "py": y, "pz": z, "mass": random.uniform(360, 500, count)})
    tops = decay(pair, 172, 172, random)
    (b1, w1), (b2, w2) = (decay(top, 4.8, 80.4, random) for top in tops)
    lepton, neutrino = decay(w1, 0, 0, random)
    quarks = (b1, b2, *decay(w2, 0, 0, random))
    jets = {
        f"jet_{name}": np.column_stack([getattr(quark, name) for quark in quarks])
        for name in ("pt", "eta", "phi", "mass")
    }
    jets["jet_pt"] *= np.exp(random.normal(0, smearing, (count, 4)))
    jets["jet_role"] = np.tile(np.arange(4), (count, 1))
    jets["jet_btag"] = jets["jet_role"] < 0
    return Events(
        {
            **{f"lepton_{name}": getattr(lepton, name) for name in ("pt", "eta", "phi")},
            "lepton_flavour": random.choice([11, 13], count),
            "met": neutrino.pt * np.exp(random.normal(0, smearing, count)),
            "met_phi": neutrino.phi,
            **{name: ak.from_regular(ak.Array(values)) for name, values in jets.items()},
        }
    )


def test_perfect_events_give_the_true_mass_and_assignment():
    events = top_pairs(300)
    fitted = reconstruct(events, UNCORRECTED).events
    # Where the two roots nearly meet, χ² is quartic in pz and the fit stops a little short.
    assert np.quantile(fitted["chi2"], 0.99) < 1e-4
    exact = abs(fitted["mrec"] - 172) < 0.05
    assert exact.mean() > 0.98
    roles = ak.to_numpy(fitted["jet_role"])[exact]
    for role, name in enumerate(("leptonic_b", "hadronic_b")):
        assert (roles[np.arange(len(roles)), fitted[name][exact]] == role).all()
    np.testing.assert_allclose(fitted["mjj"][exact], 80.4, rtol=1e-6)
    ht = events["lepton_pt"] + events["met"] + ak.sum(events["jet_pt"], axis=1)
    np.testing.assert_allclose(fitted["ht"], ht)


def test_the_minimum_is_iminuits():
    baseline = runpy.run_path(Path(__file__).parents[3] / "benchmarks/kinematic_fit.py")
    events = top_pairs(30, smearing=0.15)
    fifth = {name: np.full((30, 1), 1.0) for name in events.columns if name.startswith("jet_")}
    fifth["jet_pt"] = ak.min(events["jet_pt"], axis=1, keepdims=True, mask_identity=False) / 2
    jets = {name: ak.concatenate([events[name], last], axis=1) for name, last in fifth.items()}
    fitted = reconstruct(events.with_columns(jets), "topstat").events
    solutions = [baseline["minuit_solutions"](fitted, row, FitSettings()) for row in range(30)]
    chi2, mass = np.transpose(solutions, (1, 0, 2))
    np.testing.assert_allclose(fitted["chi2"], chi2.min(axis=1), atol=1e-3)
    np.testing.assert_allclose(fitted["mrec"], mass[np.arange(30), chi2.argmin(axis=1)], atol=0.1)
    # Two minimisers can fall from one root into different valleys, so compare assignments.
    ours, theirs = (each.reshape(30, 12, 2).min(axis=2) for each in (fitted["solution_chi2"], chi2))
    assert (ours < theirs + 0.01).all()
    assert np.mean(abs(fitted["solution_chi2"] - chi2) < 0.01) > 0.9


@pytest.mark.parametrize(("tags", "allowed"), [(0, 12), (1, 6), (2, 2), (3, 6), (4, 12)])
def test_tagged_jets_take_the_b_roles(tags, allowed):
    events = top_pairs(20, smearing=0.1)
    free = reconstruct(events, "topstat").events
    fitted = reconstruct(
        events.with_columns({"jet_btag": events["jet_role"] < tags}), "topstat"
    ).events
    fits = np.isfinite(fitted["solution_chi2"])
    assert (fits.sum(axis=1) == 2 * allowed).all()
    np.testing.assert_array_equal(fits, np.isfinite(fitted["solution_mass"]))
    np.testing.assert_allclose(fitted["solution_chi2"][fits], free["solution_chi2"][fits], 1e-5)
    rows, solutions = np.nonzero(fits)
    b_tags = ak.to_numpy(fitted["jet_btag"])[rows[:, None], ASSIGNMENTS[solutions // 2, :2]]
    assert (b_tags.sum(axis=1) == min(tags, 2)).all()


def test_results_do_not_depend_on_blocks_or_workers():
    events = top_pairs(9000, smearing=0.1)
    whole = reconstruct(events, "topstat", workers=2, solutions=False).events
    assert "solution_chi2" not in whole
    np.testing.assert_array_equal(
        whole["mrec"], reconstruct(events, "topstat", workers=1).events["mrec"]
    )
    # Rounding differs from lane to lane, so among other events only the last digits change.
    part = reconstruct(events.take(slice(8000, None)), "topstat").events
    np.testing.assert_allclose(whole["mrec"][8000:], part["mrec"], atol=1e-3)


def test_events_left_out_are_counted_once():
    events = top_pairs(6)
    result = reconstruct(
        events.with_columns(
            {
                "lepton_pt": events["lepton_pt"] * [0, 1, 1, 1, 1, 1],
                "lepton_count": [0, 2, 1, 1, 1, 1],
                "jet_pt": events["jet_pt"] * (events["jet_role"] < np.array([3, 4, 3, 4, 4, 4])),
                "lepton_eta": [0, 0, 0, 1e4, 0, 0],
            }
        ),
        "topstat",
    )
    reasons = ("no lepton", "more than one lepton", "fewer than four jets", "no finite χ²")
    assert result.left_out == dict.fromkeys(reasons, 1)
    assert len(result.events) == 2
    assert ["fitted", "2"] in [line.split() for line in repr(result).splitlines()]
    assert "<td>left out: no lepton</td><td>1</td>" in result._repr_html_()
    assert len(reconstruct(events.take(slice(0)), "topstat").events["mrec"]) == 0


def test_the_detector_must_be_named():
    events = top_pairs(20)
    # NanoAOD's jets are calibrated already, as these are; Run I's corrections raise the mass.
    exact = reconstruct(events, UNCORRECTED).events["mrec"]
    np.testing.assert_allclose(reconstruct(events, "nanoaod").events["mrec"], exact, atol=0.1)
    assert np.median(reconstruct(events, "topstat").events["mrec"] - exact) > 3
    with pytest.raises(TypeError, match="settings"):
        reconstruct(events)
    with pytest.raises(InputError, match="must be a layout"):
        reconstruct(events, None)


def test_a_resolution_cannot_vanish():
    with pytest.raises(InputError, match=r"muon_resolution: .*above zero"):
        FitSettings.from_dict({"muon_resolution": {"noise": 0}})
