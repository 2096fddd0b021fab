import numpy as np
import pytest
from scipy import integrate, stats

import topstat
from topstat import Events, GaussGamma, InputError

LIMITS = (80.0, 380.0)
MASSES = np.arange(150.0, 201.0, 10.0)


def true_shape(mass):
    """f, μ, σ, α, λ and x0."""
    step = mass - 175
    return 0.5, 172 + 0.9 * step, 14 + 0.1 * step, 3 + 0.02 * step, 0.045, 88 - 0.1 * step


def parts(mass):
    share, mean, width, power, rate, threshold = true_shape(mass)
    return share, stats.norm(mean, width), stats.gamma(1 + power, threshold, 1 / rate)


def true_density(x, mass):
    share, gauss, gamma = parts(mass)
    inside = (1 - share) * np.diff(gauss.cdf(LIMITS)) + share * np.diff(gamma.cdf(LIMITS))
    return ((1 - share) * gauss.pdf(x) + share * gamma.pdf(x)) / inside


def sample(seed, size=10_000):
    rng, mass = np.random.default_rng(seed), np.repeat(MASSES, size)
    share, gauss, gamma = parts(mass)
    x = np.where(
        rng.uniform(size=len(mass)) < share, *(d.rvs(random_state=rng) for d in (gamma, gauss))
    )
    return Events({"x": x, "mass": mass})


@pytest.fixture(scope="module")
def template():
    return GaussGamma.fit(sample(1), "x", LIMITS, parameter="mass")


def test_the_density_is_the_stated_formula(template):
    ends = np.transpose([true_shape(MASSES[0]), true_shape(MASSES[-1])])
    exact, x = GaussGamma("x", LIMITS, template.axis, ends), np.linspace(*LIMITS, 61)
    expected = np.column_stack([true_density(x, mass) for mass in template.axis.nodes])
    assert np.exp(exact.log_density(Events({"x": x}))) == pytest.approx(
        expected, rel=4e-4, abs=2e-6
    )


def test_it_is_normalised_over_its_range_and_over_a_narrower_one(template):
    for density in (template, template.within({"x": (120, 250)})):
        x = np.linspace(*density.limits, 2001)
        areas = integrate.simpson(np.exp(density.log_density(Events({"x": x}))), x=x, axis=0)
        assert areas == pytest.approx(1, abs=1e-6)


def test_the_fit_is_as_close_to_the_truth_as_its_statistics_allow(template):
    x = np.linspace(*LIMITS, 2001)
    fitted = GaussGamma("x", LIMITS, template.axis, template.ends).log_density(Events({"x": x}))
    distances = []
    for node in (0, 11, 22):
        truth = true_density(x, template.axis.nodes[node])
        distances.append(integrate.simpson(truth * (np.log(truth) - fitted[:, node]), x=x))
    # Twice the divergence times the events is a χ² of the 12 fitted numbers. The ends of a
    # line are four times less certain than its middle, and the flat floor adds its own share.
    assert 2 * 60_000 * (max(distances) - 3e-4) < 4 * stats.chi2(12).isf(0.001) / 2


def test_goodness_of_fit_accepts_the_form_and_rejects_another(template):
    held_out = sample(2)
    good = template.goodness_of_fit(held_out)
    assert list(good.by_value) == MASSES.tolist()
    assert good.p_value > 0.001
    assert template.goodness_of_fit(held_out.with_columns({"x": held_out["x"] + 2})).p_value < 1e-6


def test_a_background_has_one_shape():
    rng = np.random.default_rng(3)
    fitted, held_out = (Events({"x": 80 + rng.exponential(60, 20_000)}) for _ in range(2))
    background = GaussGamma.fit(fitted, "x", LIMITS)
    assert background.axes == ()
    assert background.log_density(held_out).shape == (20_000,)
    assert background.goodness_of_fit(held_out).p_value > 0.001


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limits": (1000, 2000)}, "check the ranges and units"),
        ({"span": (150, 150)}, "'mass' is 150 in every event"),
        ({"span": (100, 200)}, "goes beyond the generated values"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        GaussGamma.fit(sample(4, 100), "x", **{"limits": LIMITS, "parameter": "mass", **options})


def test_bookkeeping_columns_are_refused():
    events = topstat.Events({"event_id": np.arange(100)})
    with pytest.raises(topstat.InputError, match="not measured"):
        topstat.GaussGamma.fit(events, "event_id", (0, 100))
