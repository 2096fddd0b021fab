import json
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from scipy import integrate, stats
from scipy.interpolate import CubicSpline
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.neighbors import KNeighborsRegressor

from topstat import Events, InputError, NeuralSurface
from topstat._support.parallel import map_blocks
from topstat.unbinned.density import Axis

MASSES = np.array([140.0, 155, 170, 175, 190, 210])


def peaks(masses, rng):
    """A narrow and a broad peak in `mrec`, and a skewed `ht` that is correlated with it."""
    narrow = rng.random(len(masses)) < 0.5
    mrec = np.where(narrow, rng.normal(masses, 0.08 * masses), rng.normal(60 + 0.6 * masses, 30))
    ht = rng.lognormal(np.log(100 + 0.6 * masses + 0.5 * mrec), 0.18)
    return Events({"mtop": masses, "mrec": mrec, "ht": ht})


def peaks_log_density(events, mass):
    mrec = events["mrec"]
    both = stats.norm.pdf(mrec, mass, 0.08 * mass) + stats.norm.pdf(mrec, 60 + 0.6 * mass, 30)
    ht = stats.lognorm.logpdf(events["ht"], 0.18, scale=100 + 0.6 * mass + 0.5 * mrec)
    return np.log(both / 2) + ht


def quick(observables=("x",), **options):
    return NeuralSurface(observables, networks=1, **options)


def moments(surface):
    """The mean and standard deviation of a one-dimensional surface, at each node."""
    x = np.linspace(*surface.ranges["x"], 2001)
    density = np.exp(surface.log_density(Events({"x": x}))).T
    mean = integrate.simpson(density * x, x=x)
    return mean, np.sqrt(integrate.simpson(density * x**2, x=x) - mean**2)


def total_probability(surface, points=201):
    axes = [np.linspace(low, high, points) for low, high in surface.ranges.values()]
    grid = np.meshgrid(*axes, indexing="ij")
    logs = surface.log_density(Events(dict(zip(surface.ranges, map(np.ravel, grid), strict=True))))
    assert np.all(np.isfinite(logs))
    density = np.exp(logs).reshape(*grid[0].shape, -1)
    for axis in axes:
        density = integrate.simpson(density, x=axis, axis=0)
    return density


@pytest.fixture(scope="module")
def surface():
    events = peaks(
        np.repeat(MASSES, [8000, 3000, 8000, 30000, 5000, 8000]), np.random.default_rng(1)
    )
    return NeuralSurface(["mrec", "ht"], networks=2).fit(events, parameter="mtop")


@pytest.mark.parametrize("mass", [162.0, 175.0, 183.0])
def test_fits_are_unbiased_and_efficient_with_right_errors(surface, mass):
    events = peaks(np.full(40_000, mass), np.random.default_rng(2))
    logs = surface.log_density(events)
    curves = CubicSpline(surface.axes[0].nodes, logs[np.isfinite(logs[:, 0])].T)
    scores, information = curves(mass, 1), -curves(mass, 2).mean()
    exact = np.var(peaks_log_density(events, mass + 0.5) - peaks_log_density(events, mass - 0.5))
    # One event measures the mass to 24 GeV, so training and test events allow 0.2 GeV.
    assert scores.mean() / information == pytest.approx(0, abs=0.6)
    assert np.sqrt(scores.var() / information) == pytest.approx(1, abs=0.06)
    assert information**2 / scores.var() > 0.93 * exact


def test_density_is_close_to_the_truth_and_covers_new_events(surface):
    events = peaks(np.full(20_000, 175.0), np.random.default_rng(3))
    (axis,) = surface.axes
    assert (axis.name, axis.low, axis.high, axis.reference) == ("mtop", 140, 210, 175)
    logs = surface.log_density(events)[:, axis.size // 2]
    covered = np.isfinite(logs)
    assert covered.mean() > 0.9995
    assert np.mean((peaks_log_density(events, 175) - logs)[covered]) < 0.005


def test_normalised_at_every_node_also_on_a_narrower_range(surface):
    narrower = surface.within({"mrec": (150, 230)})
    assert narrower.ranges == {"mrec": (150, 230), "ht": surface.ranges["ht"]}
    assert total_probability(surface) == pytest.approx(1, abs=1e-5)
    assert total_probability(narrower) == pytest.approx(1, abs=1e-5)
    outside = Events({"mrec": [149.0], "ht": [300.0]})
    assert np.all(narrower.log_density(outside) == -np.inf)
    assert np.all(np.isfinite(surface.log_density(outside)))


def test_splines_of_each_events_density_stay_positive(surface):
    events = peaks(np.repeat(MASSES, 2000), np.random.default_rng(4))
    (axis,) = surface.axes
    density = np.exp(surface.log_density(events))
    curves = CubicSpline(axis.nodes, density[density[:, 0] > 0].T)
    assert curves(np.linspace(axis.low, axis.high, 401)).min() > 0


def test_goodness_of_fit_accepts_the_truth_and_rejects_a_shift(surface):
    events = peaks(np.repeat([150.0, 175.0], 3000), np.random.default_rng(5))
    good = surface.goodness_of_fit(events)
    assert list(good.by_value) == [150, 175]
    assert good.dof == sum(each.dof for each in good.by_value.values()) > 50
    assert good.p_value == pytest.approx(stats.chi2.sf(good.chi2, good.dof))
    assert good.p_value > 0.001
    mislabelled = events.with_columns({"mtop": np.repeat([150.0, 181.0], 3000)})
    bad = surface.goodness_of_fit(mislabelled).by_value
    assert bad[150] == good.by_value[150]
    assert bad[181].p_value < 1e-6


def test_saved_surface_gives_the_same_numbers_without_scikit_learn(surface, tmp_path):
    narrower = surface.within({"ht": (200, 500)})
    text = json.dumps(narrower.to_dict(), allow_nan=False)
    loaded = NeuralSurface.from_dict(json.loads(text))
    events = peaks(MASSES.repeat(20), np.random.default_rng(6))
    assert (loaded.axes, loaded.ranges) == (narrower.axes, narrower.ranges)
    assert np.array_equal(loaded.log_density(events), narrower.log_density(events))
    script = (
        "import json, sys, topstat; topstat.NeuralSurface.from_dict(json.load(sys.stdin));"
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], input=text, text=True, check=True)


def test_wide_bins_do_not_widen_the_density():
    events = Events({"x": np.random.default_rng(7).normal(0, 1, 400_000)})
    surfaces = [quick(ranges={"x": (-3, 3)}, bins=10, random_state=seed) for seed in range(5)]
    # Taking the bins' contents as central values would add 0.9%. The events allow 0.1%, and the
    # training 0.05%, but about one seed in twenty strays by 0.6%: hence the median.
    width = np.median([moments(each.fit(events))[1] for each in surfaces])
    assert width == pytest.approx(stats.truncnorm.std(-3, 3), rel=0.004)


@pytest.mark.parametrize("kind", ["two values", "continuous"])
def test_any_parameter_in_any_units(kind):
    rng = np.random.default_rng(8)
    true = (
        np.repeat([-1.0, 1.0], [30_000, 4000])
        if kind == "two values"
        else rng.uniform(-1, 1, 30_000)
    )
    events = Events({"coupling": 1e-6 * true + 5e-5, "x": 1e4 * rng.normal(true, 1)})
    surface = quick(span=(4.9e-5, 5.1e-5), reference=5.05e-5, nodes=9).fit(
        events, parameter="coupling"
    )
    (axis,) = surface.axes
    assert axis == Axis("coupling", 4.9e-5, 5.1e-5, 9, 5.05e-5)
    mean, width = moments(surface)
    assert mean / 1e4 == pytest.approx((axis.nodes - 5e-5) / 1e-6, abs=0.06)
    assert width / 1e4 == pytest.approx(1, abs=0.06)


def test_a_peak_that_outruns_the_grid_is_noticed():
    rng = np.random.default_rng(15)
    true = np.repeat(np.linspace(0, 30, 7), 1000)
    events = Events({"m": true, "x": rng.normal(true, 1)})
    with pytest.warns(UserWarning, match="set nodes to (89|177) or more") as caught:
        quick().fit(events, "m")
    # The advice is enough: a second warning would be an error.
    nodes = int(re.search(r"to (\d+) or", str(caught[0].message))[1])
    mean, width = moments(quick(nodes=nodes).fit(events, "m"))
    # The samples are five widths apart, and 1,000 events fix each to 0.03. The worst node lies
    # between two of them, and is off by 0.14 ± 0.02 and too wide by 0.06 ± 0.015 over seeds.
    assert mean == pytest.approx(np.linspace(0, 30, nodes), abs=0.25)
    assert width == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_ridge_that_is_thinner_than_the_bins_keeps_its_probability(seed):
    """Between the bins' centres the networks are free, and would misplace a tenth or more."""
    t = np.random.default_rng(16).normal(0, 1, 20_000)
    events = Events({"x": np.tanh(t), "y": np.exp(-(t**2) / 2)})
    ranges = {"x": (-1, 1), "y": (0, 1.5)}
    surface = quick(["x", "y"], ranges=ranges, bins=18, random_state=seed).fit(events)
    centres = (np.arange(1000) + 0.5) / 1000
    x, y = (each.ravel() for each in np.meshgrid(2 * centres - 1, 1.5 * centres))
    shares = np.exp(surface.log_density(Events({"x": x, "y": y}))) * 3 / len(x)
    assert shares.sum() == pytest.approx(1, abs=0.002)
    # A bin holds about 0.06 of the events, and where they lie within it is not known.
    for cut in np.linspace(-2, 2, 9):
        assert shares[x < np.tanh(cut)].sum() == pytest.approx(stats.norm.cdf(cut), abs=0.04)


def test_three_correlated_observables():
    rng = np.random.default_rng(9)
    truth = stats.multivariate_normal([0, 5, -3], [[1, 0.6, 0], [0.6, 1, -0.5], [0, -0.5, 2]])
    train, test = truth.rvs(30_000, rng), truth.rvs(5000, rng)
    surface = quick(["a", "b", "c"]).fit(Events(dict(zip("abc", train.T, strict=True))))
    logs = surface.log_density(Events(dict(zip("abc", test.T, strict=True))))
    assert surface.axes == ()
    assert logs.shape == (5000,)
    assert np.mean((truth.logpdf(test) - logs)[np.isfinite(logs)]) < 0.01
    assert total_probability(surface, points=61) == pytest.approx(1, abs=1e-4)


def test_weights_of_any_scale_reshape_the_density():
    x = np.random.default_rng(10).normal(0, 1, 40_000)
    # Tilting a unit normal by exp(x/2) moves it by 1/2.
    surface = quick().fit(Events({"x": x, "weight": 1e-7 * np.exp(x / 2)}))
    assert moments(surface) == pytest.approx((0.5, 1), abs=0.03)


def test_negative_weights_subtract():
    rng = np.random.default_rng(11)
    wanted, cancelled = rng.normal(0, 1, 30_000), rng.normal(1.5, 1.2, 20_000)
    weights = np.concatenate([np.ones(40_000), -np.ones(10_000)])
    surface = quick().fit(Events({"x": np.concatenate([wanted, cancelled]), "weight": weights}))
    assert moments(surface) == pytest.approx((0, 1), abs=0.04)


def test_an_outlier_does_not_spoil_the_peak():
    x = np.append(np.random.default_rng(12).normal(0, 1, 20_000), -9999)
    grid = np.linspace(-2, 2, 9)
    logs = quick().fit(Events({"x": x})).log_density(Events({"x": grid}))
    assert logs == pytest.approx(stats.norm.logpdf(grid), abs=0.08)


def test_another_regressor_can_be_used_and_saved():
    events = Events({"x": np.random.default_rng(13).normal(2, 1, 20_000)})
    trees = HistGradientBoostingRegressor(loss="poisson", min_samples_leaf=3, max_iter=50)
    saved = quick(regressor=trees).fit(events).to_dict()
    assert moments(NeuralSurface.from_dict(saved)) == pytest.approx((2, 1), abs=0.04)


def test_training_is_deterministic_and_silent_on_threads():
    events = Events({"x": np.random.default_rng(14).gamma(3, size=3000)})
    filters = list(warnings.filters)
    tables = map_blocks(
        lambda seed: quick(random_state=seed).fit(events).to_dict(), [0, 0, 1, 0], workers=2
    )
    assert tables[0] == tables[1] == tables[3] != tables[2]
    assert warnings.filters == filters


EVENTS = Events({"x": np.arange(100.0), "m": np.repeat([1.0, 2.0], 50), "same": np.ones(100)})


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: NeuralSurface([]), "1 to 6 different observables"),
        (lambda: NeuralSurface(["x", "x"]), "different observables"),
        (lambda: NeuralSurface(["x"], networks=0), "networks must be at least 1"),
        (lambda: quick(ranges={"xx": (0, 1)}), "did you mean 'x'"),
        (lambda: quick(ranges={"x": (1, 0)}), "must be finite and rise"),
        (lambda: quick().axes, "has not been fitted"),
        (lambda: quick(["y"]).fit(EVENTS), "no column 'y'"),
        (lambda: quick().fit(EVENTS, "x"), "both the parameter and an observable"),
        (lambda: quick().fit(EVENTS, "same"), "'same' is 1 in every event"),
        (lambda: quick(span=(1, 3)).fit(EVENTS, "m"), "goes beyond the generated values, 1 to 2"),
        (lambda: quick(reference=3).fit(EVENTS, "m"), "m = 3 is outside its grid"),
        (lambda: quick(ranges={"x": (200, 300)}).fit(EVENTS), "0 of 100"),
        (lambda: quick(regressor=KNeighborsRegressor()).fit(EVENTS), "must accept sample_weight"),
        (
            lambda: quick().fit(EVENTS.with_columns({"weight": 1.5 - EVENTS["m"]}), "m"),
            "50 events generated at 2 sum to -25",
        ),
    ],
)
def test_bad_input_is_explained(attempt, message):
    with pytest.raises(InputError, match=message):
        attempt()


def test_a_fitted_surface_refuses_wider_ranges_and_damaged_files(surface):
    with pytest.raises(InputError, match="fit it with ranges that wide"):
        surface.within({"ht": (0, 5000)})
    saved = surface.to_dict()
    for damage, message in [
        ({"format": 99}, "format 99"),
        ({"log_density": saved["log_density"][1:]}, "does not match its grid"),
        ({"axes": [{"name": "mtop"}]}, "axes.0.low"),
    ]:
        with pytest.raises(InputError, match=message):
            NeuralSurface.from_dict(saved | damage)
