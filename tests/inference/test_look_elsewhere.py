"""With the signal's mass free, a p-value is that of an excess anywhere."""

import hist
import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from scipy import stats

import topstat
from topstat import Mixture, Parameter, Sample
from topstat.inference.asymptotics import Choice
from topstat.inference.cls import exclusion
from topstat.inference.significance import discovery

EDGES, BACKGROUND = np.linspace(0, 20, 21), 2000.0
MASSES = np.linspace(3, 17, 141)


def histogram(counts):
    return {"all": hist.Hist.new.Variable(EDGES).Double(data=counts)}


def peak_search():
    """A Gaussian peak of 100 events, whose height in each bin is a formula of its mass."""
    centres = EDGES[:-1] + 0.5
    samples = {
        f"signal {i}": Sample(histogram(row), ["mu", f"shape_{i}"], statistics=False)
        for i, row in enumerate(40 * np.eye(20))
    }
    samples["background"] = Sample(histogram(np.full(20, BACKGROUND)), statistics=False)
    formulas = {f"shape_{i}": f"exp(-(mass - {x})**2 / 2)" for i, x in enumerate(centres)}
    parameters = {"mass": Parameter(10, (3, 17))}
    model = topstat.build_model(samples, poi="mu", parameters=parameters, formulas=formulas)
    return model, np.exp(-((MASSES[:, None] - centres) ** 2) / 2)


def test_a_search_over_masses_has_the_p_value_of_the_largest_excess():
    model, shapes = peak_search()
    data = model.asimov({"mu": 2.1})
    found = discovery(model, data, None, Choice(usual_toys=400))
    # With so many events each mass's significance is a Gaussian, which the shapes correlate.
    noise = np.random.default_rng(0).standard_normal((20, 50_000))
    largest = (shapes / np.linalg.norm(shapes, axis=1)[:, None] @ noise).max(axis=0)
    expected = np.mean(largest > found.statistic**0.5)
    assert found.method == "toys"
    assert found.observed.p_value == pytest.approx(expected, abs=4 * found.observed.p_value_error)
    assert expected > 5 * stats.norm.sf(found.statistic**0.5)
    assert exclusion(model, data, 4, Choice(usual_toys=20)).method == "toys"
    one_mass = model.with_parameters(model.parameters.with_fixed({"mass": 10}))
    assert topstat.significance(one_mass, data).method == "asymptotic"


def test_no_bound_is_blamed_for_the_mass_of_no_signal():
    model = Mixture(
        Peak(), Falling(), yields={"signal": (50, None), "background": 2000}, poi="signal_yield"
    )
    found = discovery(
        model, mixed_events(np.random.default_rng(1), 60, 2000), None, Choice(usual_toys=20)
    )
    assert (found.method, found.bounds.warning) == ("toys", "")
