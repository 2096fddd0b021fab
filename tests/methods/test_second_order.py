"""A large, well measured scale: far from its sides, and together with other changes."""

import numpy as np
import pytest
from scipy import stats

import topstat
from topstat.methods.nuisances.growth import changed

RANGES = {"x": (60, 290), "w": (10, 160)}
# Evenly spread events, whose noise is far below that of random ones.
EVEN = stats.norm.ppf(stats.qmc.Sobol(3, seed=0).random(2**14).clip(1e-9, 1 - 1e-9)).T


class Narrow(topstat.Density):
    axes, ranges = (topstat.Axis("mass", 167, 178, 12, 172.5),), RANGES

    def log_density(self, events):
        along = stats.norm(self.axes[0].nodes, 12).logpdf(events["x"][:, None])
        return along + stats.norm(80, 8).logpdf(events["w"])[:, None]


def gaussian(model, z, mass, amount):
    """One unit of the scale shifts the mass by 2.5."""
    k = 1 + 0.0145 * amount
    events = {"mass": mass + 0 * z[0], "x": k * (mass + 12 * z[0]), "w": k * (80 + 8 * z[1])}
    return topstat.pools(model, events)[0]


def with_free_scale(samples):
    plain = topstat.Mixture(Narrow(), events=1300)
    nominal, up, down = (
        [gaussian(plain, z, mass, x) for z, mass in zip(samples, (167, 172.5, 178), strict=True)]
        for x in (0, 1, -1)
    )
    scales = [topstat.Systematic("k", *each) for each in zip(up, down, strict=True)]
    return topstat.with_systematics(plain, nominal, scales, priors={"k": None})


def mass_in(model, pool):
    return topstat.fit(model, pool.supply(model).asimov())["mass"]


def test_the_responses_means_bend_beyond_the_generated_values():
    model = with_free_scale([EVEN] * 3)
    for amount in (-3.5, 3.5):
        # Means that went on straight would leave about −0.3.
        found = mass_in(model, gaussian(model, EVEN, 172.5, amount))
        assert found.value == pytest.approx(172.5, abs=0.1)


def test_the_error_holds_the_noise_of_three_samples_far_from_the_sides():
    misses, added = [], []
    for seed in range(8):
        model = with_free_scale(np.random.default_rng(seed).normal(size=(3, 2, 3000)))
        centre, *far = (mass_in(model, gaussian(model, EVEN, 172.5, x)) for x in (0, -3, 3))
        misses += [each.value - centre.value for each in far]
        added += [each.error**2 - centre.error**2 for each in far]
    assert 0.1**2 < np.mean(np.square(misses)) < np.mean(added)


def tailed(x, centre, core):
    return 0.75 * stats.norm(centre, core).pdf(x) + 0.25 * stats.norm(centre, 2.2 * core).pdf(x)


class Tailed(topstat.Density):
    axes, ranges = (topstat.Axis("mass", 150, 195, 19, 172.5),), RANGES

    def log_density(self, events):
        along = tailed(events["x"][:, None], self.axes[0].nodes, 10)
        return np.log(along * tailed(events["w"], 80, 7)[:, None])


class Broad(topstat.Density):
    axes, ranges = (), RANGES

    def log_density(self, events):
        return stats.norm(170, 28).logpdf(events["x"]) + stats.norm(80, 18).logpdf(events["w"])


def mixed(model, scale=0, width=0, fraction=0.2, mass=172.5):
    k, tails = 1 + 0.03 * scale, np.where(EVEN[2] > stats.norm.ppf(0.75), 2.2, 1)
    x, w = (1 + 0.2 * width) * EVEN[:2] * [10 * tails[::-1], 7 * tails]
    signal = topstat.read({"x": k * (mass + x), "w": k * (80 + w)})
    other = topstat.read({"x": k * (170 + 28 * EVEN[0]), "w": k * (80 + 18 * EVEN[1])})
    parts = [
        topstat.Component("signal", signal, 2000 * (1 - fraction)),
        topstat.Component("other", other, 2000 * fraction, process=1),
    ]
    return topstat.Pool(parts, {"mass": mass})


@pytest.fixture(scope="module")
def crossed():
    plain = topstat.Mixture(Tailed(), Broad(), background_fraction=(0.2, 0.05), events=2000)
    own = [
        topstat.Systematic(name, *(mixed(plain, **{name: x}) for x in (1, -1)))
        for name in ("scale", "width")
    ]
    pools = [mixed(plain, mass=mass) for mass in (160, 172.5, 185)]
    return topstat.with_systematics(plain, pools, own)


@pytest.mark.parametrize(("name", "values"), [("width", (1, -1)), ("fraction", (0.25, 0.15))])
def test_a_scale_is_followed_where_its_peak_is_harder_to_see(crossed, name, values):
    def product(model):
        fits = [
            [mass_in(model, mixed(model, k, **{name: x})).value for x in values] for k in (1, -1)
        ]
        return np.array([1, -1]) @ fits @ [1, -1] / 4

    without = product(changed(crossed, {"scale": {"crossed": ()}}))
    assert abs(without) > 0.1
    assert abs(product(crossed)) < 0.3 * abs(without)


def test_the_fitted_signal_lies_where_the_data_peak_and_is_saved(crossed):
    masses, peaks = [], []
    for model in (crossed, changed(crossed, {"scale": {"crossed": ()}})):
        values = topstat.fit(model, mixed(model, 1, 1).supply(model).asimov()).values
        masses.append(values[0])
        peaks.append(model.tilted(values)[0][0])
    assert np.ptp(peaks) < 0.3 * np.ptp(masses)
    responses = crossed.subsamples[0].responses
    assert type(responses).from_dict(responses.to_dict()).terms == responses.terms
