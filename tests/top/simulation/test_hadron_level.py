"""The selections that use hadrons."""

from dataclasses import replace

import awkward as ak
import numpy as np
import pytest

from topstat.top.simulation import jets
from topstat.top.simulation.collisions import four_vectors
from topstat.top.simulation.processes import PROCESSES
from topstat.top.simulation.response import RUN1, Detector
from topstat.top.simulation.selections import SELECTIONS

pytest.importorskip("pythia8mc")
pytest.importorskip("fastjet")

from topstat.top.simulation import pythia
from topstat.top.simulation.clustering import find_jets
from topstat.top.simulation.sample import simulate


@pytest.fixture(autouse=True)
def short_integration(monkeypatch):
    monkeypatch.setattr(pythia, "_COLLISIONS_FOR_CROSS_SECTION", 5000)


def one_event(*rows):
    pt, eta, phi, pdg_id = (ak.Array([list(column)]) for column in zip(*rows, strict=True))
    return four_vectors(pt=pt, eta=eta, phi=phi, mass=0.0, pdg_id=pdg_id)


def test_widths_muons_and_flavours_of_known_jets():
    axes = one_event((40.0, 0.0, 0.0, 0), (30.0, 0.0, 0.7, 0), (20.0, 0.0, 3.0, 0))
    particles = one_event((30.0, 0.1, 0.0, 211), (10.0, 0.0, 0.25, -13), (3.0, 0.0, 0.7, 13))
    widths = [np.sqrt((30 * 0.1**2 + 10 * 0.25**2) / 40), 0, 0]
    assert jets.widths(axes, particles, 0.4)[0].tolist() == pytest.approx(widths)
    exact = Detector.from_file(RUN1).leptons.model_copy(update={"muon_curvature_resolution": 0})
    muons = jets.tagging_muons(axes, particles, exact, np.random.default_rng(0))
    assert muons[0].tolist() == pytest.approx([10, 0, 0])
    hadrons = one_event((20.0, 0.0, 0.1, -511), (9.0, 0.0, 0.1, 421), (9.0, 0.0, 0.6, 4122))
    assert jets.flavours(axes, hadrons, 0.4)[0].tolist() == [5, 4, 0]


def test_roulette_leaves_the_jet_multiplicity_alone():
    def tallies(process, seed):
        # Partons are enough, and quicker.
        selection = replace(SELECTIONS["two_jets"], tagger="rates")
        generator = pythia.Generator(process, [], seed=seed, selection=selection)
        collisions = generator.generate(range(4000))
        coloured = collisions.particles[abs(abs(collisions.particles.pdg_id) - 12.5) > 2]
        count = np.minimum(ak.sum(find_jets(coloured, 0.4).pt > 8, axis=1).to_numpy(), 2)
        return [np.bincount(count, collisions.weights**power) for power in (1, 2)]

    thinned, its_variance = tallies(PROCESSES["ww_emu"], 1)
    whole, variance = tallies(replace(PROCESSES["ww_emu"], seldom_has_jets=False), 2)
    assert its_variance[0] > 10 * variance[0]
    assert (abs(thinned - whole) < 4 * np.sqrt(variance + its_variance)).all()


@pytest.mark.parametrize(
    ("process", "mass", "size"), [("ttbar_emu", 175, 300), ("fake_emu", None, 2000)]
)
def test_emu_events_have_an_electron_and_a_muon(tmp_path, process, mass, size):
    sample = simulate(process, tmp_path / "a.parquet", collisions=size, mass=mass)
    events, record = sample.events, sample.provenance
    assert set(events["lepton_flavour"]) == {11}
    assert set(events["lepton2_flavour"]) == {13}
    assert abs(events["lepton2_eta"]).max() < 1.2
    assert min(events["lepton_pt"].min(), events["lepton2_pt"].min()) > 15
    same_sign = np.mean(events["lepton_charge"] == events["lepton2_charge"])
    branching = record["cross_section_pb"] / record["inclusive_cross_section_pb"]
    if mass:
        assert same_sign == 0
        assert branching == pytest.approx(2 * 0.108**2, rel=0.04)
    else:
        assert same_sign == pytest.approx(0.5, abs=2 / np.sqrt(len(events)))


def test_the_tau_fractions_are_pythias():
    tau = pythia._start(("Print:quiet = on", "ProcessLevel:all = off"), 1, None)
    entry = tau.particleData.particleDataEntryPtr(15)
    channels = [entry.channel(row) for row in range(entry.sizeChannels())]
    e, mu = (sum(c.bRatio() for c in channels if c.contains(kind)) for kind in (11, 13))
    assert PROCESSES["ztautau_emu"].hadron_level_fraction == pytest.approx(e * mu, rel=1e-4)
