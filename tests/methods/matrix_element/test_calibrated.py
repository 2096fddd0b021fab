"""The calibrated likelihood in Python, on simulated events that the plain one does not describe."""

from dataclasses import replace

import numpy as np
import pytest

import topstat
from topstat import Axis, Component, Events, Experiment, Grid, InputError, Pool
from topstat.events.expressions import passes
from topstat.events.selection import keep_jets
from topstat.samples import SAMPLES

JETS = "jet_pt > 15 and abs(jet_eta) < 2"
CUT = f"lepton_pt > 20 and abs(lepton_eta) < 1.1 and met > 20 and count({JETS}) == 4"
MTOP = Axis("mtop", 145, 205, 13, 175)


def halves(name, size):
    events = keep_jets(topstat.read(SAMPLES / f"{name}.parquet", layout="topstat"), JETS)
    return [half.take(slice(size)) for half in topstat.split(events.take(passes(CUT, events)))]


@pytest.fixture(scope="module")
def ttbar():
    return Events.concatenate([halves(f"ttbar_{mass}", 1500)[0] for mass in range(145, 206, 15)])


@pytest.fixture(scope="module")
def wjets():
    return halves("wjets", 3000)


@pytest.fixture(scope="module")
def experiment(ttbar):
    transfer = topstat.TransferFunctions.fit(ttbar)
    return Experiment(topstat.MatrixElement(transfer=transfer, points=512, tolerance=None), CUT)


def test_its_errors_are_right_where_the_plain_ones_are_too_small(experiment, ttbar, wjets):
    parts = [Component("tt", halves("ttbar_175", 4000)[1], 24), Component("w", wjets[1], 40, 1)]
    models = (
        experiment.calibrated(MTOP, ttbar, wjets[0], points=512, workers=1),
        replace(experiment, uncalibrated=True).with_background(wjets[0]).mixture(Grid(MTOP)),
    )
    (calibrated,), (plain,) = (
        topstat.ensemble(model, Pool(parts, {"mtop": 175}), toys=3000, workers=1).summary.points
        for model in models
    )
    # The training events, half as many as the pool's at each mass, add twice the pool's variance.
    assert abs(calibrated.pull_width.value - 1) < 3 * 3**0.5 * calibrated.pull_width.error < 0.2
    assert abs(calibrated.median.value - 175) < 3 * 3**0.5 * calibrated.median.error
    assert plain.pull_width.value > 1.2


def test_the_plain_likelihood_must_be_asked_for(experiment, ttbar):
    with pytest.raises(InputError, match="use `calibrated`"):
        experiment.mixture(Grid(MTOP))
    with pytest.raises(InputError, match="use `calibrated`"):
        experiment.joint(ttbar.with_columns({"weight": np.ones(len(ttbar))}), Grid(MTOP))


def test_mistakes_are_named(experiment, ttbar, wjets):
    with pytest.raises(InputError, match="span 120 to 230"):
        experiment.calibrated(Axis("mtop", 120, 230, 23, 175), ttbar, wjets[0])
    with pytest.raises(InputError, match="five values of mtop"):
        experiment.calibrated(MTOP, ttbar.take(np.isin(ttbar["mtop"], [145, 205])), wjets[0])
    with pytest.raises(InputError, match="power of two"):
        experiment.calibrated(MTOP, ttbar, wjets[0], points=1000)
    pure = experiment.with_background(wjets[0]).with_purity_cut(ttbar, wjets[0])
    with pytest.raises(InputError, match="no purity cut"):
        pure.calibrated(MTOP, ttbar, wjets[0])
