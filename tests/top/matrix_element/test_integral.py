"""The integral against vegas, and against itself without its shortcuts."""

import awkward as ak
import numpy as np
import pytest
from drawn_events import CUT, MODEL, changed
from plain_integrand import PlainEvent

from topstat import Axis, Collider, Grid, InputError, MatrixElement
from topstat.top.matrix_element.drawing import draw
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.reconstruction.assignments import ASSIGNMENTS

MASSES = Grid(Axis("mtop", 155, 195, 9, 175))


@pytest.fixture(scope="module")
def events():
    return draw(MODEL, Grid(), 300, cut=CUT, seed=1)


@pytest.fixture(scope="module")
def precise(events):
    return changed(points=2**14, prune=False, seed=1).probabilities(events.take(slice(100)), MASSES)


def with_fifth_jet(events):
    fifth = {"jet_pt": 14.0, "jet_eta": 0.3, "jet_phi": 1.0, "jet_btag": False}
    return events.with_columns(
        {n: ak.concatenate([events[n], np.full((len(events), 1), v)], 1) for n, v in fifth.items()}
    )


@pytest.mark.parametrize(
    ("settings", "hypothesis"),
    [
        ({}, {"mtop": 175.0}),
        ({"recoil": True}, {"mtop": 168.0, "mw": 83.0, "f0": 0.3}),
        ({"collider": Collider(beams="pp", energy=13000)}, {"mtop": 180.0}),
    ],
)
def test_it_agrees_with_vegas(events, settings, hypothesis):
    model, scales = changed(points=2**16, **settings), Axis("jes", 0.9, 1.2, 4, 1)
    some = with_fifth_jet(events.take(slice(4)))
    ours = model.probabilities(some, Grid(**hypothesis, jes=scales))
    plain = [PlainEvent(model, some, row) for row in range(len(some))]
    theirs, errors = np.stack(
        [p.probability(**hypothesis, scales=scales.nodes, evaluations=120_000) for p in plain], 1
    )
    pulls = (ours.values - theirs) / np.hypot(ours.errors, errors)
    # The weights have a long tail, so a few pulls are large.
    assert np.abs(pulls).max() < 5
    assert np.median(np.abs(pulls)) < 1.5
    assert np.median(errors / theirs) < 0.04
    assert np.median(ours.values / theirs) == pytest.approx(1, abs=0.03)


def test_pruning_keeps_the_full_integral(events, precise):
    pruned = MODEL.probabilities(events.take(slice(100)), MASSES)
    near = precise.values > 0.1 * precise.values.max(axis=1, keepdims=True)
    ratios = (pruned.values / precise.values)[near]
    assert np.median(ratios) == pytest.approx(1, abs=0.01)
    assert np.median(np.abs(ratios - 1)) < 0.03
    assert np.median(np.abs(pruned.shares - precise.shares).max(axis=1)) < 0.02


def test_a_second_try_steadies_the_least_likely_events():
    many = draw(MODEL, Grid(), 2000, cut=CUT, seed=6)
    rare = many.take(np.argsort(changed(points=512).probabilities(many, Grid()).values)[:15])

    def scatter(tolerance):
        models = (changed(points=4096, tolerance=tolerance, seed=seed) for seed in (0, 1))
        one, other = (model.probabilities(rare, MASSES).values for model in models)
        return np.std(np.log(one / other))

    assert scatter(0.1) < 0.7 * scatter(None)


def test_the_true_assignment_has_the_share_that_it_claims(events):
    """Shares are posterior probabilities, so the likeliest is right as often as it says."""
    shares = MODEL.probabilities(events, Grid()).shares
    roles = np.minimum(ak.to_numpy(events["jet_parton"]), 3)[:, ASSIGNMENTS]
    right = np.all(roles == [1, 2, 3, 3], axis=2)[np.arange(len(events)), shares.argmax(axis=1)]
    claimed = shares.max(axis=1)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert abs(right.sum() - claimed.sum()) < 3 * np.sqrt(claimed @ (1 - claimed))
    assert claimed.mean() > 0.55


def test_an_event_does_not_depend_on_its_neighbours(events):
    model, rows = changed(points=256), np.random.default_rng(0).permutation(len(events))[:70]
    whole = model.probabilities(events, MASSES).values
    assert np.array_equal(model.probabilities(events.take(rows), MASSES).values, whole[rows])
    assert model.probabilities(events.take(slice(0)), MASSES).values.shape == (0, 9)


def test_degenerate_directions_give_finite_probabilities(events):
    measured = LeptonAndJets.of(events.take(slice(40)))
    eta, phi = measured.eta.copy(), measured.phi.copy()
    eta[:, 1] = eta[:, 0]
    phi[10:20, 1] = phi[10:20, 0]
    phi[20:30, 1] = phi[20:30, 0] + np.pi
    eta[30:, 2:], phi[30:, 2:] = eta[30:, 1:2], phi[30:, 1:2]
    model = changed(points=2**14)
    exact = model.probabilities(measured._replace(eta=eta, phi=phi), Grid()).values
    assert np.all(np.isfinite(exact) & (exact > 0))
    eta[:, 1] += 0.01
    nearby = model.probabilities(measured._replace(eta=eta, phi=phi), Grid()).values
    assert np.median((exact / nearby)[:10]) == pytest.approx(1, abs=0.05)


def test_bad_input_is_refused(events):
    short = events.with_columns({n: events[n][:, :3] for n in events.columns if "jet" in n})
    with pytest.raises(InputError, match="fewer than four jets"):
        MODEL.probabilities(short, Grid())
    with pytest.raises(InputError, match="in GeV"):
        MODEL.probabilities(events.with_columns({"jet_pt": 1000 * events["jet_pt"]}), Grid())
    with pytest.raises(InputError, match="finite"):
        MODEL.probabilities(events.with_columns({"jet_eta": np.nan * events["jet_eta"]}), Grid())
    with pytest.raises(InputError, match="well above"):
        Grid(Axis("mtop", 0.15, 0.2, 5, 0.175))
    with pytest.raises(InputError, match="power of two"):
        MatrixElement.from_dict({"transfer": MODEL.transfer, "points": 1000})
