import numpy as np
import pytest

import topstat
from topstat import Hypotheses, InputError, Parameter, Sample, Uncertainty

NAMES, ZERO = ("a", "b", "c"), (0, 0, 0)
POINTS = [ZERO, *map(tuple, [*np.eye(3), *-np.eye(3), *(1 - np.eye(3))])]
BINS = {"all": {"x": np.linspace(0, 1, 5), "y": [-1, 0, 1]}}


def weight(point):
    a, b, c = (f"({each:g})" for each in point)
    interfering = f"1 + 0.1 * {a} + 0.2 * {b} * y + 0.3 * {c} * x**2"
    return f"({interfering})**2 + (0.05 * {a} * z + 0.2 * {c} * x * z)**2"


def simulated(size, expected, seed=0):
    rng = np.random.default_rng(seed)
    columns = {
        "x": rng.uniform(0, 1, size),
        "y": rng.uniform(-1, 1, size),
        "z": rng.normal(size=size),
    }
    return topstat.Events(columns | {"weight": np.full(size, expected / size)})


def hypotheses(events, points=POINTS, reference=ZERO, **options):
    weights = {each: weight(each) for each in points}
    return Hypotheses.fill(events, BINS, NAMES, reference, weights, **{"degree": 2} | options)


def direct(events, point):
    weights = events.weights * topstat.events.evaluate(weight(point), events)
    return topstat.Histogram.fill(events.with_columns({"weight": weights}), BINS["all"])


def expected(model, point, **others):
    return model.expected(dict(zip(NAMES, point, strict=True)) | others)[: model.bins]


@pytest.fixture(scope="module")
def events():
    return simulated(50_000, 5000)


@pytest.mark.parametrize("reference", [ZERO, (0.3, -0.2, 0.5)])
def test_the_model_and_its_systematics_are_exact_far_from_the_hypotheses(events, reference):
    side = events.with_columns({"x": events["x"] ** 1.1})
    shift = Uncertainty("shift", {"top": hypotheses(side, reference=reference)})
    model = topstat.build_model({"top": hypotheses(events, reference=reference)}, None, [shift])
    point = (-3, 2, 1.5)
    assert model.parameters.pois == NAMES
    assert expected(model, point) == pytest.approx(direct(events, point).values)
    assert expected(model, point, shift=1) == pytest.approx(direct(side, point).values, rel=1e-5)


def test_ready_made_histograms_and_the_linear_terms_alone(events):
    given = {each: {"all": direct(events, each)} for each in POINTS}
    ready = Hypotheses.of(NAMES, ZERO, given, degree=2)
    assert ready.at((2, -1, 3))["all"].values == pytest.approx(direct(events, (2, -1, 3)).values)
    up, down = (direct(events, (0, 0, x)).values for x in (1, -1))
    linear = hypotheses(events, linear=True).at((0, 0, 2))["all"].values
    assert linear == pytest.approx(direct(events, ZERO).values + up - down)


def test_the_simulations_error_follows_the_weights():
    """Far from the reference, a few events have most of the weight."""
    events, point = simulated(3000, 30_000), (0, 0, 15)
    weights = {x: weight((0, 0, x)) for x in (0, 1, -1, 15)}
    top = Hypotheses.fill(events, {"all": {"x": [0, 1]}}, "c", 0, weights)
    model = topstat.build_model({"top": top}, top.at(15), parameters={"c": Parameter(0, (0, 30))})
    own = direct(events, point)
    slope = (direct(events, (0, 0, 15.01)).total - own.total) / 0.01
    # The spread of 128 groups gives an error to 6%.
    error = np.sqrt(own.total + own.variances.sum()) / slope
    assert topstat.fit(model)["c"].error == pytest.approx(error, rel=0.2)
    assert np.sqrt(own.total + own.total**2 / 3000) / slope < 0.75 * error


@pytest.mark.parametrize("truth", [(0.8, -0.5, 0.4), (-0.8, 0.5, -0.4)])
def test_regions_cover_truths_on_both_sides_of_zero_with_fresh_simulation(truth):
    means, runs, pulls, inside = direct(simulated(1_000_000, 30_000, 999), truth), 40, [], []
    point, bounds = (
        dict(zip(NAMES, truth, strict=True)),
        dict.fromkeys(NAMES, Parameter(0, (-3, 3))),
    )
    for seed in range(runs):
        counts = np.random.default_rng([seed, truth[0] > 0]).poisson(means.values)
        data = {"all": topstat.Histogram(means.binning, counts)}
        top = hypotheses(simulated(30_000, 30_000, seed + 100 * (truth[0] > 0)))
        model = topstat.build_model({"top": top}, data, parameters=bounds)
        result = topstat.fit(model)
        pulls.append([(result[name].value - x) / result[name].error for name, x in point.items()])
        inside.append(topstat.compatibility(model, point=point, asymptotic=True).statistic)
    assert np.abs(np.mean(pulls, axis=0)).max() < 3.5 / runs**0.5
    assert np.mean(inside) == pytest.approx(3, abs=3.5 * (6 / runs) ** 0.5)


def widths(values, expected=20_000, **options):
    z = np.random.default_rng(0).normal(size=100_000)
    events = {"z": z, "weight": np.full(len(z), expected / len(z))}
    weights = {k: f"exp(z**2 / 2 * (1 - 1 / {k}**2)) / {k}" for k in values}
    return Hypotheses.fill(
        events, {"all": {"z": np.linspace(-3, 3, 13)}}, "k", 1, weights, **options
    )


def test_a_width_gets_the_degree_that_it_needs_and_stays_among_its_hypotheses():
    top = widths([0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.3])
    model = topstat.build_model({"top": top}, widths([0.75, 1, 1.25]).at(0.75))
    assert top.polynomial.degree > 2
    found = topstat.fit(model)["k"]
    assert found.value == pytest.approx(0.75, abs=0.15 * found.error)
    assert model.parameters.limits[:, model.parameters.index("k")].tolist() == [0.7, 1.3]
    with pytest.raises(InputError, match="no degree is stated"):
        topstat.build_model({"top": top}, parameters={"k": Parameter(1, (0, 5))})


def test_a_polynomial_with_no_hypothesis_to_spare_is_untested():
    def names(**options):
        model = topstat.build_model({"top": Sample(widths([0.8, 1, 1.2], **options))})
        return [check.name for check in topstat.ensemble(model, toys=20).summary.checks]

    assert "hypotheses" in names()
    assert "hypotheses" not in names(degree=2)


def test_missing_cross_terms_and_mislabelled_weights_are_refused(events):
    with pytest.raises(InputError, match=r"do not determine the terms in a\*b, a\*c, b\*c"):
        hypotheses(events, POINTS[:7])
    weights = {each: weight(each) for each in [*POINTS, (2, 0, 0)]} | {(2, 0, 0): weight((0, 2, 0))}
    top = Hypotheses.fill(events, BINS, NAMES, ZERO, weights, degree=2)
    with pytest.raises(InputError, match="misses the hypothesis"):
        topstat.build_model({"top": top})
