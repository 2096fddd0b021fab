"""The uncalibrated likelihood, on events drawn from the matrix element itself."""

import awkward as ak
import numpy as np
import pytest
from drawn_events import CUT, MODEL, changed

import topstat
from topstat import Axis, Component, Events, Experiment, Grid, InputError, Pool
from topstat.events.expressions import passes
from topstat.events.selection import keep_jets
from topstat.samples import SAMPLES
from topstat.top.matrix_element.drawing import draw
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.methods.matrix_element.closure import jet_masses
from topstat.top.methods.matrix_element.joint import JointLikelihood

MTOP = Axis("mtop", 160, 184, 7, 175)


@pytest.fixture(scope="module")
def wjets():
    events = topstat.read(SAMPLES / "wjets.parquet", layout="topstat")
    events = keep_jets(events, "jet_pt > 15 and abs(jet_eta) < 2")
    return topstat.split(events.take(passes(f"{CUT} and count(jet_pt > 0) == 4", events)))


@pytest.fixture(scope="module")
def experiment(wjets):
    return Experiment(changed(points=512), CUT, uncalibrated=True).with_background(wjets[0])


@pytest.fixture(scope="module")
def signal():
    return draw(MODEL, Grid(), 3000, cut=CUT, seed=3)


@pytest.mark.parametrize(
    ("axis", "truth", "count"),
    [
        (MTOP, 172, 30),
        (Axis("jes", 0.88, 1.18, 11, 1), 1.03, 30),
        (Axis("f0", 0, 1, 4, 0.7), 0.5, 100),
    ],
)
def test_it_is_unbiased_with_no_calibration(axis, truth, count):
    events = draw(MODEL, Grid(**{axis.name: truth}), 3000, cut=CUT, seed=4)
    model = Experiment(MODEL, CUT, uncalibrated=True).mixture(Grid(**{axis.name: axis}))
    whole = topstat.fit(model, events)[axis.name]
    assert abs(whole.value - truth) < 3 * whole.error < abs(axis.reference - truth) / 2
    pool = Pool([Component("drawn", events, count)], {axis.name: truth}, "fixed")
    (point,) = topstat.ensemble(model, pool, toys=4000).summary.points
    assert abs(point.pull_width.value - 1) < 3 * point.pull_width.error < 0.15


def proposed_background(probability, size, rng):
    """Events from Pb's histograms, and their log-density in Π(dpT dη dφ) and the tags."""
    drawn = [each.draw(size, rng) for each in probability.histograms]
    logs = sum(each.log_density(v) for each, v in zip(probability.histograms, drawn, strict=True))
    lepton, last, steps, eta, around = np.split(np.transpose(drawn), [1, 2, 5, 10], axis=1)
    pt = np.exp(np.hstack([lepton, last + np.cumsum(steps[:, ::-1], axis=1)[:, ::-1], last]))
    phi = rng.uniform(0, 2 * np.pi, (size, 1)) + np.hstack([0 * lepton, around])
    tags = rng.random((size, 4)) < 0.1
    columns = {
        "jet_btag": ak.from_regular(1.0 * tags),
        "met": np.abs(np.sum(pt * np.exp(1j * phi), axis=1)),
    }
    for name, each in {"pt": pt, "eta": eta, "phi": phi}.items():
        columns |= {f"lepton_{name}": each[:, 0], f"jet_{name}": ak.from_regular(each[:, 1:])}
    logs += np.log(np.where(tags, 0.1, 0.9)).sum(axis=1) - np.log(2 * np.pi * pt.prod(axis=1))
    return Events(columns), logs


def test_both_probabilities_have_unit_area_in_one_measure(experiment, signal, wjets):
    """For two densities, the mean of p/(p + q) under q equals that of q/(p + q) under p.

    Events are drawn from the learned Pb itself, so this is exact wherever its training ends.
    """
    rng = np.random.default_rng(5)
    events, logs = proposed_background(experiment.background.probability, 100_000, rng)
    weights = np.exp(experiment.background.log_density(events) - logs)
    # Pb was normalised with 65,536 such draws of its own. The weights have a long tail, so this
    # error is from 0.015 to 0.05, by the seed.
    area_error = weights.std() * np.sqrt(1 / len(weights) + 1 / 65_536)
    assert abs(weights.mean() - 1) < 4 * area_error < 0.5
    drawn = events.take(rng.choice(len(events), 4000, p=weights / weights.sum()))
    for_background = weights.mean() * passes(CUT, drawn) * experiment.discriminant(drawn, Grid())
    for_signal = 1 - experiment.discriminant(signal, Grid())
    means = [each.mean() for each in (for_background, for_signal)]
    variances = [each.var() / len(each) for each in (for_background, for_signal)]
    error = np.sqrt(np.sum(np.divide(variances, np.square(means))) + area_error**2)
    # A factor of 2 in either measure would give 0.69.
    assert abs(np.log(means[0] / means[1])) < 4 * error < 0.6
    # Pb is only near the true density: held-out W+jets give 0.102 ± 0.003 over seeds.
    held_out = experiment.discriminant(wjets[1], Grid())
    assert np.average(held_out, weights=wjets[1].weights) < 0.125


def test_the_fraction_is_fitted_with_and_without_the_purity_cut(experiment, signal, wjets):
    pure = experiment.with_purity_cut(signal, wjets[0], 0.7)
    assert pure.selects(signal).mean() == pytest.approx(0.7, abs=0.001)
    kept = np.average(pure.selects(wjets[1]), weights=wjets[1].weights)
    assert kept == pytest.approx(pure.background.efficiency, abs=0.03)
    parts = [Component("tt", signal, 200), Component("w", wjets[1].take(slice(2000)), 300, 1)]
    for each in (experiment, pure):
        model = each.mixture(Grid(MTOP))
        fraction = model.with_parameters(model.parameters.with_poi("background_fraction"))
        mass, share = (
            topstat.ensemble(m, Pool(parts, {"mtop": 175}), toys=200).summary.points[0]
            for m in (model, fraction)
        )
        expected = 0.6 if each is experiment else 300 * kept / (300 * kept + 140)
        assert share.median.value == pytest.approx(expected, abs=0.04)
        assert abs(mass.median.value - 175) < 4 * mass.median.error


def test_a_saved_plane_keeps_its_cut_and_agrees_with_the_joint_likelihood(
    experiment, signal, wjets, tmp_path
):
    pure = experiment.with_purity_cut(signal, wjets[0])
    data = Events.concatenate([signal.take(slice(40)), wjets[1].take(slice(30))])
    data = data.with_columns({"weight": np.ones(70)})
    grid = Grid(Axis("mtop", 165, 185, 11, 175), jes=Axis("jes", 0.91, 1.09, 7, 1))
    model = pure.mixture(grid, priors={"jes": (1, 0.03)})
    model.save(tmp_path / "model.json")
    fitted = topstat.fit(model, data)
    assert topstat.fit(topstat.load(tmp_path / "model.json"), data).twice_nll == fitted.twice_nll
    profiled = pure.joint(data, grid).profiled("mtop", {"jes": 0.03})
    for end in (profiled.low, profiled.high):
        held = topstat.fit(model.with_parameters(model.parameters.with_fixed({"mtop": end})), data)
        assert held.twice_nll - fitted.twice_nll == pytest.approx(1, abs=0.05)


class Correlated(topstat.Density):
    """A thousand events together make a Gaussian likelihood, so that each one's curve is smooth."""

    axes, ranges = tuple(Axis(name, -6, 6, 7, 0) for name in ("k", "m", "w")), {}
    precision = np.linalg.inv([[1.0, -0.7, 0.4], [-0.7, 1.0, 0.1], [0.4, 0.1, 1.0]])

    def log_density(self, events):
        points = np.stack(np.meshgrid(*(axis.nodes for axis in self.axes), indexing="ij"), axis=-1)
        logs = -0.5 * np.einsum("...i,ij,...j", points, self.precision, points)
        return np.broadcast_to(logs / 1000, (len(events), *logs.shape))


@pytest.fixture(scope="module")
def gaussian():
    return JointLikelihood(topstat.Mixture(Correlated()), Events({"x": np.zeros(1000)}))


@pytest.mark.parametrize("way", ["profiled", "integrated"])
@pytest.mark.parametrize("priors", [{}, {"k": 0.0}, {"k": 0.5, "w": 0.01}, {"k": 2.0, "w": 1.0}])
def test_priors_on_a_gaussian_likelihood(gaussian, way, priors):
    axes, precision = Correlated.axes, Correlated.precision
    widths = np.array([priors.get(axis.name, np.inf) for axis in axes]) + 1e-6
    expected = np.linalg.inv(precision + np.diag(widths**-2))[1, 1] ** 0.5
    found = getattr(gaussian, way)("m", priors)
    assert found.error == pytest.approx(expected, rel=0.03)
    assert not found.at_bound


def test_smeared_partons_reproduce_jets_that_follow_the_transfer_functions():
    events = draw(MODEL, Grid(), 8000, seed=5)
    for masses in jet_masses(events, MODEL.transfer).values():
        simulated, smeared = masses.summary()
        assert smeared == pytest.approx(simulated, abs=1.0)
    scaled = events.with_columns({"jet_pt": 1.1 * events["jet_pt"]})
    (simulated, _), (smeared, _) = jet_masses(scaled, MODEL.transfer)["two jets"].summary()
    assert simulated / smeared == pytest.approx(1.1, abs=0.02)


def test_mistakes_are_named(experiment, signal, wjets):
    with pytest.raises(InputError, match="with_background first"):
        Experiment(MODEL, CUT).discriminant(signal, Grid())
    with pytest.raises(InputError, match="between 0 and 1"):
        experiment.with_purity_cut(signal, wjets[0], 70)
    with pytest.raises(InputError, match="without weights"):
        experiment.joint(wjets[1], Grid(MTOP))
    with pytest.raises(InputError, match="no event from the matrix element"):
        Experiment(MODEL, "lepton_pt > 5000").signal(Grid())
    with pytest.raises(InputError, match="which the model ignores"):
        Experiment(changed(tags=False), "any(jet_btag > 0)")
    with pytest.raises(InputError, match="negative"):
        experiment.with_purity_cut(signal.with_columns({"weight": signal["lepton_eta"]}), wjets[0])
    assert np.isfinite(experiment.background.probability(LeptonAndJets.of(signal))).all()
