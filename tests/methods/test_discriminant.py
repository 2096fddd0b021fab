import numpy as np
import pytest

import topstat
from topstat import Events
from topstat.methods.base import Simulation, SubsampleEvents
from topstat.methods.discriminant.method import Discriminant
from topstat.methods.discriminant.model import with_discriminant
from topstat.unbinned.subsample import Amount

MASSES = np.arange(-4.0, 5.0)


def simulation(backgrounds):
    """The background is a copy of the signal at 0 in x, so only `blind` tells them apart."""
    rng, mass = np.random.default_rng(1), np.repeat(MASSES, 4000)
    signal = Events({"m": mass, "x": rng.normal(mass, 3), "blind": rng.normal(1, 1, len(mass))})
    noise = Events({"x": rng.normal(0, 3, backgrounds), "blind": rng.normal(-1, 1, backgrounds)})
    part = SubsampleEvents("all", None, signal, noise, 400.0, Amount(0.5, 0.05))
    return Simulation("m", 0.0, {"x": (-15.0, 15.0)}, {}, [part], points=[-1.0, 0.0, 1.0])


def train(backgrounds, **settings):
    method = Discriminant(variables=["blind"], bins=8, **settings)
    return method.train(simulation(backgrounds), workers=1, label="")


def asimov_error(model):
    return topstat.fit(model, model.asimov(model.parameters.start))["m"].error


@pytest.fixture(scope="module")
def model():
    return train(10_000)


def test_the_classifier_is_the_probability_of_signal(model):
    blind = np.linspace(-1.5, 1.5, 7)
    found = with_discriminant(Events({"blind": blind}), model.network)["discriminant"]
    assert found == pytest.approx(1 / (1 + np.exp(-2 * blind)), abs=0.03)


def test_slices_of_the_classifier_gain_what_they_should(model):
    # With one slice the information is 200²/400 events' worth. Thirds of the events have
    # purities of 0.07, 0.5 and 0.93, which give 400 × their mean square.
    plain, sliced = 3 / np.sqrt(100), 3 / np.sqrt(400 * np.mean(np.square([0.07, 0.5, 0.93])))
    # Eight bins keep 95% of a Gaussian's information.
    assert asimov_error(train(10_000, slices=1)) == pytest.approx(plain / 0.95**0.5, rel=0.04)
    assert asimov_error(model) == pytest.approx(sliced / 0.95**0.5, rel=0.04)


def test_a_small_simulation_widens_the_error():
    # 200 simulated events for 200 expected double the background's variance in every bin.
    ratio = asimov_error(train(200, slices=1)) / asimov_error(train(10_000, slices=1))
    assert ratio == pytest.approx(np.sqrt(1.5), rel=0.06)


def test_the_span_reaches_beyond_the_tested_points(model):
    poi = model.parameters.poi_index
    assert (model.parameters.lower[poi], model.parameters.upper[poi]) == pytest.approx((-3, 3))
