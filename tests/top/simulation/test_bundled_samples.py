"""The files that ship in the package. None of this needs a generator."""

import json
import shlex
from functools import cache

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import vector
from scipy.optimize import minimize_scalar

from topstat.samples import SAMPLES
from topstat.top.simulation.response import RUN1, Detector

MASSES = range(120, 231, 5)
VARIATIONS = ("isr_off", "fsr_up", "fsr_down", "pdf", "vincia")
TTBAR = [f"ttbar_{mass}" for mass in MASSES] + [f"ttbar_175_{name}" for name in VARIATIONS]
NAMES = [*TTBAR, "wjets", "multijet"]
W_MASS = 80.385


@cache
def load(name):
    return ak.from_arrow(pq.read_table(SAMPLES / f"{name}.parquet"))


def provenance(name):
    return json.loads(pq.read_schema(SAMPLES / f"{name}.parquet").metadata[b"topstat"])


def values(array):
    return np.asarray(ak.ravel(array), dtype=float)


def tight_jets(events):
    return ak.sum((events.jet_pt > 15) & (abs(events.jet_eta) < 2), axis=1)


def in_a_subsample(events):
    is_tagged = ak.any((events.jet_svx + events.jet_slt)[:, :4] > 0, axis=1)
    has_jets = (tight_jets(events) >= 3) & (events.jet_pt[:, 3] > 8)
    return (events.met > 20) & has_jets & (is_tagged | (tight_jets(events) >= 4))


def matched(events, *partons):
    """The events in which these partons all have a jet, and those jets."""
    for parton in partons:
        events = events[ak.any(events.jet_parton == parton, axis=1)]
    jets = vector.zip({name: events[f"jet_{name}"] for name in ("pt", "eta", "phi", "mass")})
    at_parton_energy = jets * (events.jet_parton_energy / jets.E)
    return events, [at_parton_energy[events.jet_parton == parton][:, 0] for parton in partons]


def test_the_set_is_complete_and_small():
    files = sorted(SAMPLES.glob("*.parquet"))
    assert {file.stem for file in files} == set(NAMES)
    assert sum(file.stat().st_size for file in files) < 38e6


@pytest.mark.parametrize("name", NAMES)
def test_each_file_records_how_it_was_made(name):
    record, events = provenance(name), load(name)
    words = shlex.split(record["command"])
    options = dict(zip(words[3::2], words[4::2], strict=True))
    assert record["format"] == 1
    assert words[:3] == ["topstat", "simulate", name.split("_")[0]]
    assert options["--out"] == f"{name}.parquet"
    assert int(options["--seed"]) == record["seed"]
    assert int(options["--collisions"]) == record["generated"] > len(events)
    assert 0 < ak.sum(events.weight) * record["pb_per_weight"] < record["cross_section_pb"]
    assert Detector.from_dict(record["detector"]) == Detector.from_file(RUN1)
    if name in TTBAR:
        assert set(values(events.mtop)) == {float(name.split("_")[1])}
        assert set(values(events.weight)) == {1.0}


def test_vincia_is_labelled_as_a_stand_in():
    assert "standing in for a second generator" in provenance("ttbar_175_vincia")["generator"]


def test_identifiers_are_unique_across_files():
    identifiers = np.concatenate([np.asarray(load(name).event_id) for name in NAMES])
    assert len(np.unique(identifiers)) == len(identifiers)


@pytest.mark.parametrize("name", NAMES)
def test_events_are_stored_down_to_the_loose_thresholds(name):
    events = load(name)
    assert values(events.lepton_pt).min() > 20
    assert 17 < values(events.met).min() < 17.2
    assert values(events.jet_pt).min() == pytest.approx(0.85 * 8, abs=0.04)
    assert abs(values(events.jet_eta)).max() < 2.4
    assert values(events.jet_pt[:, 2]).min() < 0.9 * 15
    assert ak.min(ak.num(events.jet_pt)) == 4
    assert ak.all(events.jet_pt[:, 1:] <= events.jet_pt[:, :-1])
    assert ak.all((events.jet_parton > 0) == (events.jet_parton_energy > 0))
    for column in events.fields:
        assert np.isfinite(values(events[column])).all()
        if column.endswith("phi"):
            assert abs(values(events[column])).max() < np.pi


def test_there_are_enough_events():
    # Half are for testing, and about two thirds of those pass the kinematic fit.
    for mass in range(160, 191, 5):
        assert ak.sum(in_a_subsample(load(f"ttbar_{mass}"))) > 4 * 4_000
    wjets = load("wjets")
    assert ak.sum((tight_jets(wjets) >= 4) & (wjets.met > 20)) > 20_000


def test_the_cross_section_falls_with_the_mass():
    assert (np.diff([provenance(f"ttbar_{m}")["cross_section_pb"] for m in MASSES]) < 0).all()


@pytest.mark.parametrize("name", ["ttbar_130", "ttbar_175", "ttbar_220", "ttbar_175_vincia"])
def test_matched_jets_at_their_partons_energies_give_the_masses(name):
    # Radiation moves the jets' directions and the W's recoil, by a few percent in the mass.
    events, (b, up, down) = matched(load(name), 2, 3, 4)
    assert np.median(values((up + down).mass)) == pytest.approx(W_MASS, rel=0.03)
    assert np.median(values((b + up + down).mass)) == pytest.approx(events.mtop[0], rel=0.03)
    assert ak.mean(events.jet_flavour[events.jet_parton == 2] == 5) > 0.9
    assert ak.mean(events.jet_flavour[events.jet_parton == 4] == 0) > 0.9
    # Half of the W's up-type quarks are charm.
    assert 0.4 < ak.mean(events.jet_flavour[events.jet_parton == 3] == 4) < 0.52


@pytest.mark.parametrize("mass", [130, 175, 220])
def test_the_hadronic_w_has_the_standard_helicity(mass):
    # The detector cannot tell the W's quarks apart, so the acceptance is even in the cosine, and
    # drops out of the probability of its sign.
    cosine = values(load(f"ttbar_{mass}").cos_theta_hadron)

    def cost(f0):
        this, mirrored = (2 * f0 * (1 - c**2) + (1 - f0) * (1 + c) ** 2 for c in (cosine, -cosine))
        return -2 * np.log(this / (this + mirrored)).sum()

    fit = minimize_scalar(cost, bounds=(0.3, 0.95))
    error = 0.01 * np.sqrt(2 / (cost(fit.x + 0.01) + cost(fit.x - 0.01) - 2 * fit.fun))
    # The b quark's mass and charm's neutrinos are worth up to 0.01.
    assert fit.x == pytest.approx(mass**2 / (mass**2 + 2 * W_MASS**2), abs=3 * error + 0.01)


def test_the_lepton_angle_is_measured_from_the_b():
    # m²(ℓb) = (Mt² − MW²)(1 − cos θ)/2
    events, (b,) = matched(load("ttbar_175"), 1)
    lepton = {name: events[f"lepton_{name}"] for name in ("pt", "eta", "phi")}
    mass = (vector.zip({**lepton, "mass": 0.0}) + b).mass
    cosine = 1 - 2 * mass**2 / (175**2 - W_MASS**2)
    low, middle, high = np.percentile(values(cosine - events.cos_theta_lepton), [16, 50, 84])
    assert abs(middle) < 0.03
    assert high - low < 0.3


@pytest.mark.parametrize("name", ["ttbar_175", "wjets", "multijet"])
@pytest.mark.parametrize("tagger", ["svx", "slt"])
def test_tags_occur_with_their_probabilities(name, tagger):
    events = load(name)
    tags, chance = events[f"jet_{tagger}"], events[f"jet_{tagger}_probability"]
    assert not ak.any((tags == 1) & (events.jet_flavour == 0))
    pair = chance[:, 0] * chance[:, 1], (tags[:, 0] > 0) & (tags[:, 1] > 0)
    for expected, found in (map(values, (chance, tags > 0)), map(values, pair)):
        assert abs(found.sum() - expected.sum()) < 4 * np.sqrt(expected @ (1 - expected)) + 1


def test_both_charges_and_flavours_are_there():
    events = load("ttbar_175")
    assert abs(values(events.lepton_charge).mean()) < 4 / np.sqrt(len(events))
    assert set(values(events.lepton_flavour)) == {11, 13}


def test_radiation_varies_in_the_stated_direction():
    def jets(name):
        return ak.mean(ak.num(load(name).jet_pt))

    assert jets("ttbar_175_isr_off") < jets("ttbar_175_fsr_down") < jets("ttbar_175")
    assert jets("ttbar_175") < jets("ttbar_175_fsr_up")
