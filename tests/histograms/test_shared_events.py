"""Terms that are weights of the same events, whose simulation's errors are correlated."""

import numpy as np
import pytest

import topstat
from topstat import Events, Histogram, Parameter, Sample, Uncertainty

EDGES = np.linspace(0, 1, 5)


def filled(x, weights):
    return Histogram.fill(Events({"x": x, "weight": weights}), {"x": EDGES})


def simulated(rng, scatter=0.3):
    """Events, and the weights of the terms of (1 + c a)², with a = 0.3 + x ± scatter."""
    x = rng.random(rng.poisson(1000))
    a = 0.3 + x + scatter * rng.normal(size=len(x))
    return x, 2 * np.array([np.ones(len(x)), 2 * a, a**2])


def expected(c):
    low, high = EDGES[:-1] + 0.3, EDGES[1:] + 0.3
    square = (high**3 - low**3) / 3 + 0.09 * (high - low)
    return 2000 * (high - low + c * (high**2 - low**2) + c**2 * square)


def model_of(terms, counts, uncertainties=()):
    names = {"sm": (), "linear": "l", "square": "q"}
    return topstat.build_model(
        {n: Sample({"all": h}, f) for (n, f), h in zip(names.items(), terms, strict=True)},
        {"all": Histogram(terms[0].binning, counts)},
        uncertainties,
        poi="c",
        parameters={"c": Parameter(0, (-1.4, 3))},
        formulas={"l": "c", "q": "c**2"},
    )


@pytest.mark.parametrize("c", [1.0, -0.7])
def test_pulls_have_unit_width_over_fresh_simulation_and_data(c):
    """Taken as independent, these terms would give widths of 1.5 and 0.4."""
    rng, pulls = np.random.default_rng(1), []
    for _ in range(300):
        x, weights = simulated(rng)
        model = model_of([filled(x, w) for w in weights], rng.poisson(expected(c)))
        fitted = topstat.fit(model)["c"]
        pulls.append((fitted.value - c) / fitted.error)
    assert np.std(pulls) == pytest.approx(1, abs=4 / 600**0.5)


def test_a_pure_rate_has_its_closed_form_in_the_model_its_file_and_its_workspace(tmp_path):
    x = np.random.default_rng(2).random(1000)
    one = filled(x, np.full(len(x), 2.0))
    # Sums, multiples and wider bins still know their events.
    terms = [each.rebinned({"x": [0, 1]}) for each in (one, one + one, 1.0 * one)]
    model = model_of(terms, [8000])
    model.save(tmp_path / "model.json")
    variance = np.sum(terms[0].spread.astype(float) ** 2)
    for each in (model, topstat.load(tmp_path / "model.json"), model.to_workspace().model()):
        fitted = topstat.fit(each)["c"]
        assert fitted.value == pytest.approx(1, abs=1e-3)
        assert fitted.error == pytest.approx((8000 + 16 * variance) ** 0.5 / 8000, rel=0.01)


def test_the_pieces_of_a_term_add_up_to_it_under_a_systematic():
    x, weights = simulated(np.random.default_rng(3))
    terms, tilted = [filled(x, w) for w in weights], filled(x, weights[1] * (1 + 0.1 * x))
    model = model_of(terms, expected(1), [Uncertainty("tilt", {"linear": {"all": tilted}})])
    found = model.yields(model.parameters.values({"c": 1, "tilt": 1}))["all"]
    assert found["linear_1"] + found["linear_2"] == pytest.approx(tilted.values)


def test_other_events_with_the_same_identifiers_stay_independent():
    rng = np.random.default_rng(4)
    terms = [filled(rng.random(1000), np.full(1000, 2.0)).rebinned({"x": [0, 1]}) for _ in range(3)]
    error = topstat.fit(model_of(terms, [6000]))["c"].error
    assert error == pytest.approx((6000 + 3 * 4000) ** 0.5 / 6000, rel=0.01)
