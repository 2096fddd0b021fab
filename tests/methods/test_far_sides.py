"""A free scale, fitted three times as far out as the sides that it was learned from."""

import numpy as np
import pytest
from scipy import stats

import topstat
from topstat.methods.nuisances.growth import _with_own_shifts_unfaded, changed

MASSES = (165.0, 175.0, 185.0)


def tail(x, mass):
    return 0.75 * stats.norm(mass, 10).pdf(x) + 0.25 * stats.norm(mass - 10, 28).pdf(x)


class Correlated(topstat.Density):
    """The peak in x moves with w."""

    axes, ranges = (topstat.Axis("mass", 150, 200, 21, 175),), {"x": (0, 350), "w": (20, 140)}

    def log_density(self, events):
        x, w = events["x"][:, None], events["w"][:, None]
        return np.log(tail(x - 0.7 * (w - 80), self.axes[0].nodes)) + stats.norm(80, 9).logpdf(w)


def pools(model, scale, masses=MASSES):
    """Evenly spread events, whose noise is far below that of random ones."""
    u = stats.qmc.Sobol(3, seed=0).random(2**16).clip(1e-9, 1 - 1e-9)
    z, mass = np.tile(stats.norm.ppf(u), (len(masses), 1)), np.repeat(masses, len(u))
    w = 80 + 9 * z[:, 0]
    x = mass + np.where(z[:, 1] < stats.norm.ppf(0.75), 10 * z[:, 2], 28 * z[:, 2] - 10)
    return topstat.pools(model, {"mass": mass, "x": scale * (x + 0.7 * (w - 80)), "w": scale * w})


@pytest.fixture(scope="module")
def model():
    plain = topstat.Mixture(Correlated(), events=1600)
    sides = zip(pools(plain, 1.02), pools(plain, 0.98), strict=True)
    scales = [topstat.Systematic("scale", *each) for each in sides]
    return topstat.with_systematics(plain, pools(plain, 1), scales, priors={"scale": None})


@pytest.mark.parametrize("fading", [None, 0.01])
@pytest.mark.parametrize("scale", [0.94, 1.06])
def test_the_mass_stays_unbiased(model, scale, fading):
    # A tilt's change with the mass must not act on the scale's own shift, which is 7 here.
    if fading:
        model = _with_own_shifts_unfaded(changed(model, {"scale": {"fading": (0.0, fading, 0.0)}}))
    found = topstat.fit(model, pools(model, scale, [175.0])[0].supply(model).asimov())["mass"]
    assert found.value == pytest.approx(175, abs=0.3 * found.error)
