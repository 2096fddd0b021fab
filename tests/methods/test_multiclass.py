import numpy as np
import pytest
from scipy import stats

from topstat import Axis, DiscreteLikelihood, Events, Mixture, fit
from topstat.methods.multiclass.discrete import CubicFit
from topstat.methods.multiclass.outputs import ClassRatios
from topstat.methods.ratios import Ratio

# Unevenly spaced classes, of very different sizes.
SIZES = {-2.0: 1500, -1.0: 6000, -0.5: 1500, 0.0: 12_000, 1.0: 3000, 2.0: 1500}
AXIS = Axis("m", -2.0, 2.0, 17, 0.0)
WIDTH, BACKGROUND = 1.5, stats.norm(0, 3)


@pytest.fixture(scope="module")
def ratios():
    rng = np.random.default_rng(1)
    classes = [Events({"x": rng.normal(m, WIDTH, n), "m": np.full(n, m)}) for m, n in SIZES.items()]
    background = Events({"x": BACKGROUND.rvs(6000, random_state=rng)})
    return ClassRatios.fit(classes, background, ["x"], AXIS, hidden=[6], seed=0)


def test_outputs_are_likelihood_ratios_whatever_the_priors(ratios):
    x = np.linspace(-2, 2, 9)
    for density, masses in ((ratios, AXIS.nodes), (ratios.by_class(), np.array(list(SIZES)))):
        exact = stats.norm(masses, WIDTH).logpdf(x[:, None]) - BACKGROUND.logpdf(x)[:, None]
        errors = density.log_density(Events({"x": x})) - exact
        # The smallest classes' own noise is about 0.05. With the training's it is 0.07 ± 0.016
        # over seeds, and their priors would give 2.
        assert np.sqrt(np.mean(errors**2)) < 0.15


def test_the_discrete_and_continuous_likelihoods_agree(ratios):
    rng = np.random.default_rng(2)
    data = Events({"x": np.append(rng.normal(0.3, WIDTH, 20), rng.normal(0, 3, 5))})
    flat = Ratio(None, type("Nothing", (), {"axes": ()})())
    model = Mixture(Ratio(ratios, ratios), flat, background_fraction=(0.2, 0.05))
    continuous, discrete = fit(model, model.observed(data)), DiscreteLikelihood(model).fit(data)
    assert discrete.values == pytest.approx(list(SIZES))
    found = (discrete.value, discrete.lower, discrete.upper)
    expected = (continuous["m"].value, *continuous.interval)
    assert found == pytest.approx(expected, abs=0.3 * continuous["m"].error)


def test_the_cubic_gives_the_minimum_and_asymmetric_errors():
    values = np.arange(120.0, 231.0, 5.0)
    curve = np.polynomial.Polynomial([0, 0, 1 / 36, -4e-4])
    # Far from the minimum the likelihood is no cubic, and must not matter.
    points = np.where(np.abs(values - 173) < 35, curve(values - 173), 30.0)
    found = CubicFit.through(values, points + 500)
    lower, upper, _ = np.sort((curve - 1).roots())
    assert (found.value, found.lower, found.upper) == pytest.approx(
        173 + np.array([0, lower, upper])
    )


def test_the_cubic_stops_at_the_last_generated_value():
    values = np.arange(5.0)
    found = CubicFit.through(values, (values - 6) ** 2)
    assert (found.value, found.upper) == (4, 4)
    assert found.lower == pytest.approx(6 - 5**0.5)
