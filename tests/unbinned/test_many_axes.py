"""Mixtures of three and four axes, against a density with a closed form."""

from dataclasses import dataclass

import numpy as np
import pytest
from iminuit import Minuit

import topstat
from topstat import Axis, Density, Events, InputError, Mixture
from topstat._support.storage.files import read_json, write_json
from topstat.fitting.batch import fit_batch
from topstat.model.base import Draws
from topstat.model.evaluator import Evaluator
from topstat.unbinned import stored

# Their sizes differ, so that no mix-up of the axes can pass.
AXES = (
    Axis("a", -0.6, 0.6, 7, 0),
    Axis("b", -0.5, 0.5, 6, 0),
    Axis("width", 0.8, 1.2, 5, 1),
    Axis("tilt", -0.2, 0.3, 4, 0),
)
TRUTH = {"a": 0.13, "b": -0.08, "width": 1.04, "tilt": 0.06}
EDGE, FRACTION, ERROR = 6.0, 0.3, 0.05


def log_normal(x, y, a, b, width, tilt=0.0):
    """x is around a + b, and y around b + tilt·x."""
    squares = ((x - a - b) / width) ** 2 + (y - b - tilt * x) ** 2
    return -0.5 * squares - np.log(2 * np.pi * width)


def efficiency(a, b, width, tilt=0.0):
    return 1 + 0.2 * a * width - 0.1 * b + 0.3 * tilt * a


@dataclass(frozen=True)
class Normal(Density):
    count: int
    ranges = dict.fromkeys("xy", (-EDGE, EDGE))

    @property
    def axes(self):
        return AXES[: self.count]

    def log_density(self, events):
        if not self.count:
            return np.full(len(events), -2 * np.log(2 * EDGE))
        x, y = (events[name].reshape(-1, *[1] * self.count) for name in "xy")
        return log_normal(x, y, *np.ix_(*(axis.nodes for axis in self.axes)))

    def to_dict(self):
        return {"count": self.count}

    @classmethod
    def from_dict(cls, content):
        return cls(**content)


@pytest.fixture(scope="module", params=[3, 4])
def model(request):
    signal = Normal(request.param)
    return Mixture(
        signal,
        Normal(0),
        background_fraction=(FRACTION, ERROR),
        acceptance=efficiency(*np.ix_(*(axis.nodes for axis in signal.axes))),
        events=600,
    )


@pytest.fixture(scope="module")
def data():
    rng, (a, b, width, tilt) = np.random.default_rng(1), TRUTH.values()
    x = rng.normal(a + b, width, 420)
    x, y = np.hstack([[x, rng.normal(b + tilt * x)], rng.uniform(-EDGE, EDGE, (2, 180))])
    return Events({"x": x, "y": y})


def closed_form(data):
    def twice_nll(values):
        *own, f = values
        signal = (1 - f) * efficiency(*own)
        rate = signal * np.exp(log_normal(data["x"], data["y"], *own)) + f / (2 * EDGE) ** 2
        return -2 * np.log(rate / (signal + f)).sum() + ((f - FRACTION) / ERROR) ** 2

    return twice_nll


def truth_of(model):
    return model.parameters.values({axis.name: TRUTH[axis.name] for axis in model.axes})


def test_derivatives_match_finite_differences(model, data):
    rng, parameters = np.random.default_rng(2), model.parameters
    steps = np.diag(1e-4 * parameters.scale)
    for weights in (None, rng.uniform(0.5, 2, len(data))):
        draws = Draws.whole(len(data), weights)
        at = Evaluator(model, model.gather(model.encode(data), draws, parameters.start[None]))
        for x in rng.uniform(parameters.lower, parameters.upper, (4, len(parameters))):
            slopes = [(at.value(x + h) - at.value(x - h)) / (2 * h.sum()) for h in steps]
            bends = [(at.gradient(x + h) - at.gradient(x - h)) / (2 * h.sum()) for h in steps]
            np.testing.assert_allclose(at.gradient(x), slopes, rtol=1e-5, atol=1e-5)
            np.testing.assert_allclose(at.hessian(x), bends, rtol=1e-5, atol=1e-4)


def test_the_fit_is_that_of_iminuit_on_the_closed_form(model, data):
    parameters = model.parameters
    minuit = Minuit(closed_form(data), parameters.start, name=parameters.names)
    minuit.limits, minuit.tol = list(zip(parameters.lower, parameters.upper, strict=True)), 1e-3
    minuit.migrad().hesse().minos()
    own = Minuit(model.cost(data), **model.start).migrad()
    for name in parameters.names:
        fit = topstat.fit(model.with_parameters(parameters.with_poi(name)), data)
        value, error, ends = minuit.values[name], minuit.errors[name], minuit.merrors[name]
        assert [fit[name].value, own.values[name]] == pytest.approx([value] * 2, abs=0.03 * error)
        assert fit[name].error == pytest.approx(error, rel=0.02)
        expected = value + ends.lower, value + ends.upper
        assert fit.interval == pytest.approx(expected, abs=0.03 * error)


def test_holding_an_axis_gives_the_mixture_without_it(data):
    four = Mixture(Normal(4), Normal(0), background_fraction=(FRACTION, None), priors={"tilt": 0})
    three = Mixture(Normal(3), Normal(0), background_fraction=(FRACTION, None))
    assert topstat.fit(four, data).interval == pytest.approx(
        topstat.fit(three, data).interval, abs=1e-3
    )


def test_toys_have_unit_pulls_for_every_parameter(model):
    truth, toys = truth_of(model), 600
    asimov = fit_batch(model, model.asimov(truth))
    assert np.all(np.abs(asimov.values[0] - truth) < 0.03 * asimov.errors[0])
    fits = fit_batch(model, model.generate(truth, toys, np.random.default_rng(3)))
    assert fits.valid.all()
    low, middle, high = np.nanquantile((fits.values - truth) / fits.errors, [0.16, 0.5, 0.84], 0)
    assert np.all(np.abs(middle) < 4 * 1.25 / toys**0.5)
    assert np.all(np.abs((high - low) / 2 - 1) < 4 / toys**0.5)


class OnlyNormal(dict):
    """Stands in for a package that registers the density."""

    package = None

    def name_of(self, kind):
        return kind.__name__

    def entry(self, name):
        return self


def test_it_is_saved_as_format_2_and_loaded_whole(model, data, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "DENSITIES", OnlyNormal(Normal=Normal))
    model = model.with_parameters(model.parameters.with_poi(["width", "a"]))
    model.save(path := tmp_path / "model.json")
    loaded, content = topstat.load(path), read_json(path)
    assert content["format"] == 2
    assert loaded.parameters.pois == ("width", "a")
    assert topstat.fit(loaded, data).to_dict() == topstat.fit(model, data).to_dict()

    content["subsamples"][0]["acceptance"][1][2].pop()
    write_json(path, content)
    with pytest.raises(InputError, match="same length"):
        topstat.load(path)
