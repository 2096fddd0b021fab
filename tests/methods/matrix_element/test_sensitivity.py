"""The slopes of ln P, on events that are drawn at other values of each parameter."""

import numpy as np
import pytest

import topstat
from topstat import Grid
from topstat.top.matrix_element.measured import LeptonAndJets
from topstat.top.methods.matrix_element.sensitivity import Sensitivity


@pytest.mark.parametrize(
    ("place", "sides"),
    list(enumerate([{"mw": (76, 85)}, {"f0": (0.4, 1.0)}, {"jes": (0.95, 1.05)}])),
)
def test_each_slope_rises_with_its_own_parameter(place, sides):
    sharp = {"shift": (0, 0), "width": (2, 0.1)}
    transfer = topstat.TransferFunctions(light=sharp, b=sharp)
    model = topstat.MatrixElement(transfer=transfer, points=256, tolerance=None)
    ((name, values),), found = sides.items(), []
    for seed, value in enumerate(values):
        truth = Grid(**{"f0": 0.7, name: value})
        events = topstat.matrix_element.draw(model, truth, 600, cut="all(jet_pt > 15)", seed=seed)
        found.append(np.tanh(Sensitivity(model, 175).slopes(LeptonAndJets.of(events))[:, place]))
    low, high = found
    error = np.hypot(low.std(axis=0), high.std(axis=0)) / 600**0.5
    assert np.all(high.mean(axis=0) - low.mean(axis=0) > 5 * error)
