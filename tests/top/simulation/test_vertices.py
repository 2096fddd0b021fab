"""The tracker and the vertex finder, on particles whose origins are known."""

from dataclasses import replace

import numpy as np
import pytest
from iminuit import Minuit
from scipy import stats

from topstat.top.simulation.tagged_jets import variables
from topstat.top.simulation.tracks import Tracker, Tracks, jet_probability, measure
from topstat.top.simulation.vertices import find_vertices

PION = 0.13957
GAUSSIAN = Tracker(efficiency=1, tail_fraction=0)


def exact_tracks(*particles):
    """One jet's tracks, from (pT, η, φ, origin), by each line's nearest point to the beam."""
    rows = []
    for pt, eta, phi, origin in particles:
        direction = np.array([np.cos(phi), np.sin(phi), np.sinh(eta)])
        x, y, z = origin - direction * (direction[:2] @ origin[:2])
        rows.append([pt, eta, phi, x * direction[1] - y * direction[0], z, 0.02, 0.07])
    return Tracks(np.zeros(len(rows), dtype=int), *np.transpose(rows))


ORIGIN, DECAY = np.zeros(3), np.array([3.0, 0.4, 1.0])
DAUGHTERS = [(4, 0.3, 0.3, DECAY), (3, 0.5, -0.1, DECAY), (2, 0.1, 0.4, DECAY)]
PROMPT = [(5, 0.2, 0.1, ORIGIN), (6, 0.4, 0.0, ORIGIN)]
AXIS = np.array([0.1])


def test_a_known_decay_gives_its_own_variables():
    tracks = exact_tracks(*DAUGHTERS, *PROMPT)
    vertices = find_vertices(tracks, AXIS)
    assert vertices.is_tag[0]
    assert vertices.position[0] == pytest.approx(DECAY, abs=1e-6)

    momenta = np.array([[p * np.cos(f), p * np.sin(f), p * np.sinh(e)] for p, e, f, _ in DAUGHTERS])
    energy, total = np.sqrt((momenta**2).sum(axis=1) + PION**2).sum(), momenta.sum(axis=0)
    mass, pt = np.sqrt(energy**2 - total @ total), np.hypot(*total[:2])
    length = 3 * np.cos(0.1) + 0.4 * np.sin(0.1)
    expected = {"decay_length": length, "pseudo_ctau": length * mass / pt, "vertex_chi2": 0}
    expected |= {"vertex_pass": 1, "good_tracks": 5}
    for of in ("vertex", "pass1", "pass2"):
        expected |= {f"{of}_tracks": 3, f"{of}_mass": mass, f"{of}_pt_fraction": pt / 20}
    found = variables(tracks, vertices, AXIS)
    assert len(found) == 16
    assert {name: found[name][0] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_a_stray_track_is_pruned():
    stray = (3, -0.2, 0.2, np.array([0.0, 0.5, -1.0]))
    vertices = find_vertices(exact_tracks(*DAUGHTERS, (2, 0.6, 0.0, DECAY), stray), AXIS)
    assert len(vertices.tracks.jet) == 4
    assert vertices.position[0] == pytest.approx(DECAY, abs=1e-6)


@pytest.mark.parametrize(
    ("particles", "found_by", "is_tag"),
    [
        (DAUGHTERS[:2], 2, True),
        ([(1.2, *rest) for _, *rest in DAUGHTERS[:2]], 0, False),
        ([(0.9, *rest) for _, *rest in DAUGHTERS], 0, False),
        ([(*momentum, -DECAY) for *momentum, _ in DAUGHTERS], 1, False),
        ([(*momentum, 9 * DECAY) for *momentum, _ in DAUGHTERS], 1, False),
        ([(2, 0, 0.1 + side * 0.1032, DECAY) for side in (1, -1)], 2, False),
        ([DAUGHTERS[0]] * 2, 2, False),
        (PROMPT, 0, False),
    ],
    ids=["two", "two soft", "three soft", "behind", "far", "kaon", "parallel", "prompt"],
)
def test_which_vertices_are_tags(particles, found_by, is_tag):
    vertices = find_vertices(exact_tracks(*particles), AXIS)
    assert (vertices.found_by[0], vertices.is_tag[0]) == (found_by, is_tag)


def smeared(particles, jets, tracker, seed):
    momenta = np.tile([each[:3] for each in particles], (jets, 1)).astype(float)
    origins = np.tile([each[3] for each in particles], (jets, 1))
    owners = np.repeat(np.arange(jets), len(particles))
    return measure(owners, momenta, origins, tracker, np.random.default_rng(seed))


def test_pulls_and_chi2_follow_their_distributions():
    jets = 3000
    tracks = smeared(DAUGHTERS, jets, replace(GAUSSIAN, angular_resolution=0), seed=1)
    vertices = find_vertices(tracks, np.zeros(jets))
    assert np.all(vertices.found_by == 1)
    pulls = (vertices.decay_length - DECAY[0]) / vertices.decay_length_error
    assert stats.kstest(pulls, "norm").pvalue > 1e-3
    assert stats.kstest(vertices.chi2, stats.chi2(2 * 3 - 3).cdf).pvalue > 1e-3


def test_the_fit_is_minuits():
    tracks = smeared(DAUGHTERS, 1, GAUSSIAN, seed=2)

    def chi2(x, y, z):
        lines = zip(tracks.pt, tracks.eta, tracks.phi, strict=True)
        model = exact_tracks(*((*line, np.array([x, y, z])) for line in lines))
        pulls = (model.d0 - tracks.d0) / tracks.d0_error, (model.z0 - tracks.z0) / tracks.z0_error
        return np.sum(np.square(pulls))

    minuit, vertices = Minuit(chi2, 1, 0, 0).migrad().hesse(), find_vertices(tracks, np.zeros(1))
    assert vertices.position[0] == pytest.approx(list(minuit.values), abs=2e-3)
    assert vertices.chi2[0] == pytest.approx(minuit.fval, abs=1e-3)
    assert vertices.decay_length_error[0] == pytest.approx(minuit.errors["x"], rel=1e-3)


def test_jet_probability_is_uniform_for_prompt_tracks_and_tiny_for_a_decay():
    jets, tracker = 5000, Tracker()
    tracks = smeared([(pt, 0.2, 0.05 * pt, ORIGIN) for pt in range(1, 9)], jets, tracker, seed=3)
    chances = jet_probability(tracks, np.zeros(jets), tracker)
    assert stats.kstest(chances[chances < 1], "uniform").pvalue > 1e-3
    assert len(tracks.jet) == pytest.approx(0.9 * 8 * jets, abs=4 * np.sqrt(0.09 * 8 * jets))
    assert jet_probability(exact_tracks(*DAUGHTERS), AXIS, tracker)[0] < 1e-9
    assert jet_probability(exact_tracks(*DAUGHTERS), AXIS + np.pi, tracker)[0] == 1
