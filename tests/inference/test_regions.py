"""Regions where Wilks's theorem holds and where it fails, against closed forms and iminuit."""

import json
import math

import hist
import numpy as np
import pytest
from analytic import Falling, Peak, mixed_events
from eft_models import eft_model
from iminuit import Minuit
from region_coverage import LEVELS, TRUTHS, accepted, quadratic_model
from scipy import optimize, stats

import topstat
from topstat import InputError, Mixture, Parameter, Sample
from topstat.inference.compatibility import compatibility
from topstat.inference.neyman import NeymanTest, with_only
from topstat.inference.poi_intervals import intervals
from topstat.inference.profile import Profile
from topstat.inference.toys import plan_for

# So many events that each bin is a Gaussian of width 1,000.
EVENTS, SIGMA = 1e6, 1e3
NOISE = np.random.default_rng(0).normal(size=(2, 400_000))


def histogram(values, weight=1.0):
    values = np.asarray(values, float)
    filled = np.column_stack([values, weight * np.abs(values)])
    return {"all": hist.Hist.new.Regular(len(values), 0, 1).Weight(data=filled)}


def gaussians(means, observed, names="c", weight=1.0, derived=None):
    """Each bin is a measurement of ± 1, of one of the formulas in `means`."""
    samples = {"standard": Sample(histogram([EVENTS] * len(means)), statistics=False)}
    for k, row in enumerate(np.eye(len(means))):
        samples[f"new{k}"] = Sample(histogram(SIGMA * row), f"f{k}", statistics=False)
    return topstat.build_model(
        samples,
        histogram(EVENTS + SIGMA * np.array(observed), weight),
        poi=[*names, *(derived or {})],
        parameters={name: Parameter(0) for name in names},
        formulas={f"f{k}": f"1 * ({mean})" for k, mean in enumerate(means)} | (derived or {}),
    )


def folded(x, mean):
    """−2 Δ ln L of a Gaussian's mean that cannot be negative, as that of c² cannot."""
    return (x - mean) ** 2 - np.minimum(x, 0) ** 2


def test_a_linear_model_needs_no_toys_and_gives_minos():
    model = eft_model(dict.fromkeys("abc", 0.5), 0, systematics=True)
    data = model.generate({"a": 0.1}, 1, np.random.default_rng(1))
    found = intervals(model, data)
    assert found.at_start.method == topstat.scan_2d(model, data, y="b", points=5).method
    assert found.at_start.method == "asymptotic"
    for kind, fit in found["b"].fits().items():
        minuit = Minuit(model.cost(data), *model.start.values())
        minuit.tol, minuit.fixed["a", "c"] = 1e-3, kind == "alone"
        assert (fit.method, fit.toys) == ("asymptotic", None)
        for cl in found.levels:
            minos = minuit.migrad().minos("b", cl=cl).merrors["b"]
            ((low, high),) = fit[cl].pieces
            ends = low - fit.value, high - fit.value
            assert ends == pytest.approx((minos.lower, minos.upper), rel=5e-3)


@pytest.mark.parametrize("x", [-1.0, 0.0, 1.2])
def test_a_square_gives_the_gaussian_belt(x):
    found = intervals(gaussians(["c**2"], [x]))["c"]
    assert (found.alone, found.profiled.method) == (None, "toys")
    assert found.profiled.value**2 == pytest.approx(max(x, 0), abs=0.01)
    for region in found.profiled.regions:

        def excess(c, cl=region.cl):
            return np.mean(folded(c**2 + NOISE[0], c**2) >= folded(x, c**2)) - (1 - cl)

        inside = math.sqrt(max(x, 0))
        ends = [optimize.brentq(excess, inside, 3, xtol=1e-3)]
        ends += [optimize.brentq(excess, 0, inside, xtol=1e-3)] if excess(0) < 0 else []
        expected, errors = sorted([*ends, *np.negative(ends)]), np.ravel(region.errors)
        assert len(expected) == 2 * len(region.pieces)
        assert (np.abs(np.ravel(region.pieces) - expected) < 3.5 * errors).all()
        assert errors.max() < 0.06


def test_contours_and_points_follow_the_gaussian_belt():
    observed = (-0.5, 0.7)
    model = gaussians(["a**2", "b + c"], observed, "abc")

    def p_value(a, b):
        toys = folded(a**2 + NOISE[0], a**2) + NOISE[1] ** 2
        return np.mean(toys >= folded(observed[0], a**2) + (observed[1] - b) ** 2)

    found = topstat.scan_2d(model, y="b", alone=True, points=19)
    assert (found.method, found.held) == ("toys", ("c",))
    assert json.loads(json.dumps(found.to_dict(), allow_nan=False))["toys"]["failed"] == 0
    for cl in LEVELS:
        (line,) = found.contours(cl)
        reached = np.array([p_value(*point) for point in line[::4]])
        # The contour's 400 toys a node stand at a dozen nodes or more.
        assert abs(reached.mean() - (1 - cl)) < 3.5 * math.sqrt(cl * (1 - cl) / (12 * 400))
    point = compatibility(with_only(model, "ab"), point={"a": 0, "b": 2.2})
    assert point.p_value == pytest.approx(p_value(0, 2.2), abs=3.5 * point.p_value_error)
    assert point.asymptotic_p_value == pytest.approx(stats.chi2.sf(1.5**2, 2), rel=0.01)
    assert (point.inside(0.95), point.inside(0.6827)) == (True, False)


def test_the_least_favourable_value_of_another_coefficient_counts():
    # The data want b = 0, where a can hardly follow a deficit. At b = ±1 it can.
    model = gaussians(["a**2 + 2 * a * b", "b"], [1, 0], "ab")
    test = NeymanTest(Profile(model), ["a"], plan_for(1500, 0, 1))
    at_the_fit = test.samples((0.0,))[0].p_value(1.0)
    assert test.p_value((0.0,)).value > at_the_fit.value + at_the_fit.error


def test_a_coefficient_without_curvature_is_varied_too():
    model = gaussians(["a + b**2", "b**2"], [-1.5, 0], "ab")
    assert len(NeymanTest(Profile(model), ["a"], plan_for(60, 0, 1)).samples((0.0,))) == 3


def test_two_minima_give_two_pieces():
    found = intervals(gaussians(["20 * c + 10 * c**2"], [30]), asymptotic=True)["c"].profiled
    ends = [np.roots([10, 20, -30 - side]) for side in (-1, 1)]
    assert np.ravel(found[0.68].pieces) == pytest.approx(np.sort(ends, axis=None), abs=1e-3)
    assert (1.0 in found[0.95], 0.0 in found[0.95]) == (True, False)


@pytest.mark.parametrize(
    ("mean", "pieces"),
    [
        ("a + b", [-np.inf, np.inf]),
        ("a**2 + b**2", [-(10**0.5), 10**0.5]),
        ("a**2 - b**2", [-np.inf, -(8**0.5), 8**0.5, np.inf]),
    ],
)
def test_flat_directions(mean, pieces):
    found = intervals(gaussians([mean], [9], "ab"), parameters="a", asymptotic=True)
    assert math.isnan(found["a"].profiled.value)
    assert np.ravel(found["a"].profiled[0.68].pieces) == pytest.approx(pieces, rel=2e-3)
    assert abs(found["a"].alone.value) == pytest.approx(9 if mean == "a + b" else 3, rel=1e-3)
    assert json.dumps(found.to_dict(), allow_nan=False)
    assert "nan" not in str(found)


def test_a_derived_poi_is_only_profiled_and_never_held():
    model = gaussians(["a", "b"], [1, 2], "ab", derived={"total": "a + b"})
    found = intervals(model)
    assert (found["total"].alone, found.at_start.point) == (None, {"a": 0, "b": 0})
    assert found["a"].alone[0.68].pieces[0] == pytest.approx((0, 2), abs=0.01)
    expected = 3 + math.sqrt(2) * np.array([-1, 1])
    assert found["total"].profiled[0.68].pieces[0] == pytest.approx(expected, abs=0.01)
    point = compatibility(model, point={"total": expected[0]}, toys=1000)
    assert point.p_value == pytest.approx(1 - LEVELS[0], abs=3.5 * point.p_value_error)
    with pytest.raises(InputError, match="total follows from"):
        compatibility(model, point={"a": 0, "b": 0, "total": 0})


def test_weighted_data_get_no_toys():
    linear = intervals(gaussians(["c"], [0], weight=4.0))["c"].profiled
    assert linear[0.68].pieces[0] == pytest.approx((-2, 2), rel=0.01)
    model = gaussians(["a**2", "b"], [1, 0], "ab", weight=4.0)
    with pytest.raises(InputError, match="toys cannot stand for weighted data"):
        intervals(model)
    contours = topstat.scan_2d(model, y="b", points=5)
    assert (contours.method, contours.doubtful) == ("asymptotic", True)
    assert "WILKS" in contours.tables()[0].warning


def test_a_mixtures_toys_have_as_many_events_as_the_data():
    data = mixed_events(np.random.default_rng(1), 45, 31)
    models = [Mixture(Peak(), Falling(), background_fraction=0.4, events=n) for n in (None, 76, 3)]
    found = [compatibility(model, data, {"mass": 180}, toys=200).p_value for model in models]
    assert found[0] == found[1] == found[2] > 0


def assert_covers(found):
    """`found` has a row for each experiment. Its first entries are topstat's."""
    errors = np.sqrt(LEVELS * (1 - LEVELS) / len(found))
    assert (np.abs(found[:, :, 0].mean(axis=(0, 1)) - LEVELS) < 3.3 * errors).all()


@pytest.mark.parametrize("truth", TRUTHS.values(), ids=TRUTHS)
def test_a_coefficient_alone_covers(truth):
    found = accepted(with_only(quadratic_model(), "b"), {"b": truth["b"]}, [["b"]], 200, 0)
    assert_covers(found)
    if not truth["b"]:
        assert found[:, 0, 1, 0].mean() > 0.76


def test_three_coefficients_cover():
    tests, model = [["a"], ["a", "b", "c"]], quadratic_model()
    assert_covers(np.vstack([accepted(model, at, tests, 6, 1) for at in TRUTHS.values()]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: intervals(model, cl=95), "such as 0.95"),
        (lambda model: intervals(model, cl=[]), "at least one"),
        (lambda model: intervals(model, toys=100, asymptotic=True), "not both"),
        (lambda model: intervals(model)["c"].profiled[0.9], "no region at 0.9"),
        (lambda model: compatibility(model, point={}), "no values"),
        (lambda model: compatibility(model, point={"d": 0}), "parameter"),
        (lambda model: compatibility(model, point={"c": math.nan}), "outside its bounds"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(gaussians(["c"], [0]))
