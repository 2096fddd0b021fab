"""The detector's pieces, on events built by hand."""

import awkward as ak
import numpy as np
import pytest

from topstat.top.simulation import jets, leptons
from topstat.top.simulation.collisions import GeneratedEvents, distances, flat, four_vectors
from topstat.top.simulation.response import RUN1, Detector

DETECTOR = Detector.from_file(RUN1)
MANY = 20_000


@pytest.fixture
def random():
    return np.random.default_rng(1)


def particles(*events, repeat=1):
    """Events of massless (pdg_id, pt, eta, phi)."""
    rows = np.array([row for event in events for row in event], dtype=float).reshape(-1, 4)
    pdg_id, pt, eta, phi = np.tile(rows, (repeat, 1)).T
    vectors = four_vectors(
        px=pt * np.cos(phi),
        py=pt * np.sin(phi),
        pz=pt * np.sinh(eta),
        E=pt * np.cosh(eta),
        pdg_id=pdg_id.astype(int),
    )
    return ak.unflatten(vectors, [len(event) for event in events] * repeat)


def assert_normal(sample, mean, width):
    assert sample.mean() == pytest.approx(mean, abs=4 * width / np.sqrt(len(sample)))
    assert sample.std() == pytest.approx(width, rel=4 / np.sqrt(2 * len(sample)))


def assert_rate(happened, rate):
    assert happened.mean() == pytest.approx(rate, abs=4 * np.sqrt(rate / len(happened)))


def test_distances_wrap_around():
    found = distances(particles([(1, 9, 0.3, 3.0)]), particles([(1, 9, 0, -3.0), (1, 9, 0.3, 1)]))
    assert found[0, 0].tolist() == pytest.approx([np.hypot(0.3, 2 * np.pi - 6), 2])


def test_isolation_and_dressing():
    found, rest = leptons.isolate(
        particles(
            [(21, 30, 0, 2), (11, 40, 0, 0), (22, 10, 0.05, 0)],
            [(21, 30, 0, 2)],
            [(13, 40, 0, 0), (22, 10, 0.05, 0)],
            [(-13, 40, 0, 0), (21, 3.9, 0.3, 0), (1, 50, 0.5, 0)],
            [(11, 40, 0, 0), (21, 4.1, 0.3, 0)],
        ),
        DETECTOR,
    )
    assert found.pt.tolist() == [[50], [], [], [40], []]
    assert rest.pdg_id.tolist() == [[21], [21], [13, 22], [21, 1], [11, 21]]


@pytest.mark.parametrize(
    ("event", "passes"),
    [
        ([(11, 30, 0, 0)], True),
        ([], False),
        ([(11, 19, 0, 0)], False),
        ([(11, 30, 1.2, 0)], False),
        ([(11, 30, 0, 0), (-13, 25, 1.8, 1)], False),
        ([(11, 120, 0, 0), (-11, 17, 0, np.pi)], False),
        ([(11, 120, 0, 0), (11, 17, 0, np.pi)], True),
        ([(11, 120, 0, 0), (-13, 17, 0, np.pi)], True),
        ([(11, 60, 0, 0), (-11, 17, 0, np.pi)], True),
    ],
)
def test_dilepton_and_z_vetoes(event, passes):
    assert leptons.has_one_lepton(particles(event), DETECTOR).tolist() == [passes]


def test_lepton_resolutions(random):
    true = particles([(11, 49, 0, 0), (13, 50, 0, 1)], repeat=MANY)
    pt = np.asarray(leptons.measure(true, DETECTOR.leptons, random).pt)
    assert_normal(pt[:, 0], 49, np.hypot(0.135 * 7, 0.02 * 49))
    assert_normal(1 / pt[:, 1], 1 / 50, 0.001)


def test_a_fake_lepton_replaces_one_central_jet(random):
    event = [(21, 90, 0.5, 0), (21, 90, -0.5, 2), (21, 90, 2, 1), (21, 10, 0, -2)]
    faked, rest, candidates = leptons.fake(
        particles(event, event[2:], repeat=2000), DETECTOR, random
    )
    assert candidates.tolist() == [2, 0] * 2000
    assert ak.num(faked).tolist() == [1, 0] * 2000
    assert ak.num(rest).tolist() == [3, 2] * 2000
    assert_rate(flat(faked.eta) > 0, 0.5)
    assert np.allclose(flat(faked.eta), -rest.eta[::2, 0])


def test_jet_resolution_and_heavy_flavour_losses(random):
    true = particles([(0, 64, 1, 0), (5, 64, 1, np.pi)], repeat=MANY)
    found = jets.measure(true, true.pdg_id, DETECTOR.jets, random)
    light, b = np.asarray(found.pt).T
    assert_normal(light, 64, np.linalg.norm([1.5, 0.8 * 8, 0.05 * 64]))
    assert b.mean() == pytest.approx(64 * (1 - 0.3 * 0.2), abs=4 * b.std() / np.sqrt(MANY))
    assert_normal(flat(found.eta), 1, 0.03)
    assert abs(flat(found.phi)).max() <= np.pi


def test_a_heavy_quark_labels_only_its_nearest_jet():
    axes = [(0, 50, 0, 0), (0, 50, 0.5, 0), (0, 50, 0, 2), (0, 50, 0, -2)]
    quarks = [(-5, 20, 0.2, 0), (4, 20, 0, 0), (4, 20, 0, 2.1), (5, 20, 0.5, -2)]
    found = jets.flavours(particles(axes, axes, []), particles(quarks, [], quarks), 0.4)
    assert found.tolist() == [[5, 0, 4, 0], [0, 0, 0, 0], []]


def test_tag_rates(random):
    event = particles([(5, 60, 0, 0), (4, 20, 1.2, 1), (0, 60, 0, 2), (5, 60, 1.6, 3)], repeat=MANY)
    tags, chance = map(
        np.asarray, jets.tag(ak.with_field(event, event.pdg_id, "flavour"), DETECTOR.svx, random)
    )
    inside = chance[:, 0] > 0
    assert_rate(inside, 0.65)
    assert not tags[~inside].any()
    assert np.allclose(chance[inside], [0.506, 0.048 + 0.952 * 0.0024, 0.012, 0])
    assert_rate(tags[inside, 0] == 1, 0.5)
    assert_rate(tags[inside, 0] == 2, 0.006)
    assert_rate(tags[inside, 2] == 2, 0.012)


def test_matching_is_one_to_one():
    found = particles([(0, 50, 0, 0), (0, 50, 0.3, 0), (0, 50, 0, 2), (0, 50, 0, -2)])
    partons = particles([(1, 30, 0, 2.2), (1, 60, 0, 0.1), (1, 70, 0, 2.1), (1, 80, 0, -2.5)])
    number, energy = jets.match(found, partons, 0.4)
    assert number.tolist() == [[2, 0, 3, 0]]
    assert energy.tolist() == [[60, 0, 70, 0]]


def test_a_whole_event(random):
    pytest.importorskip("fastjet")
    from topstat.top.simulation.detector import detect

    quarks = [(5, 70, 0, 0), (-5, 80, 0, np.pi), (2, 60, 1, 1), (-1, 60, -1, 1 - np.pi)]
    event = [*quarks, (-11, 90, 0.5, np.pi / 2), (12, 90, 0, -np.pi / 2), (2, 10, 6, 0)]
    size = 2000
    collisions = GeneratedEvents(
        np.arange(2 * size),
        np.ones(2 * size),
        particles(event, event[1:], repeat=size),
        particles(quarks, repeat=2 * size),
    )
    events = detect(collisions, DETECTOR, random)
    assert events["event_id"].tolist() == list(range(0, 2 * size, 2))
    assert set(events["lepton_charge"]) == {1}
    assert ak.all(ak.sort(events["jet_parton"]) == [[1, 2, 3, 4]])
    assert ak.all((events["jet_flavour"] == 5) == (events["jet_parton"] <= 2))
    # What the jets and the lepton leave unbalanced is the unclustered energy's noise.
    unclustered = (
        events["met"] * np.sin(events["met_phi"])
        + events["lepton_pt"] * np.sin(events["lepton_phi"])
        + ak.sum(events["jet_pt"] * np.sin(events["jet_phi"]), axis=1)
    )
    assert_normal(np.asarray(unclustered), 0, 0.6 * np.sqrt(50))


def test_prescaling_keeps_the_sum_of_weights(random):
    pytest.importorskip("fastjet")
    from topstat.events.table import Events
    from topstat.top.simulation.detector import prescale

    pt = ak.Array([[50, 40, 30, 20], [50, 40, 30, 9], [50, 40, 30, 9]] * MANY)
    events = Events({"kind": [0, 1, 2] * MANY, "weight": [0.1, 0.1, 3] * MANY, "jet_pt": pt})
    kept = prescale(events.with_columns({"jet_eta": pt * 0}), DETECTOR.stored, 0.5, random)
    assert np.bincount(kept["kind"])[[0, 2]].tolist() == [MANY, MANY]
    sums = np.bincount(kept["kind"], kept.weights) / MANY
    assert sums == pytest.approx([0.1, 0.1, 3], abs=4 * 0.5 * np.sqrt(0.16 / MANY))
