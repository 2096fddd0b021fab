"""Unbinned toys on one core, against a loop of iminuit fits with MINOS on the mass.

python benchmarks/unbinned_toys.py

Both sides fit the same Gaussian+Gamma signal and Gamma background, with a constrained
background fraction, to toys drawn from the same events. topstat's time is that of a whole
`ensemble` call: tabulating the pool, drawing, fitting, intervals and the summary.
"""

import math
import time

import numba
import numpy as np
from iminuit import Minuit
from scipy import stats

import topstat

TARGET_RATIO = 30
MASS = topstat.Axis("mtop", 120.0, 230.0, 23, 175.0)
FRACTION, FRACTION_ERROR = 0.4, 0.1
POOL = 20_000
ORIGIN, SHAPE, CORE, BACKGROUND_SCALE = 80.0, 4.0, 0.45, 18.0
# Events in a toy: topstat's toys, iminuit's toys.
SIZES = {76: (300_000, 2000), 2000: (30_000, 300)}


@numba.njit(fastmath=True)
def signal_shape(mass):
    """The Gaussian's mean and width, and the Gamma's scale."""
    return 172.0 + 0.9 * (mass - 175), 15.0 + 0.1 * (mass - 175), 22.0 + 0.13 * (mass - 175)


@numba.njit(fastmath=True)
def twice_nll(mass, fraction, x, cubed, background, centre):
    """Whatever does not depend on the parameters is computed once per toy."""
    mean, width, scale = signal_shape(mass)
    core, tail = CORE / (width * math.sqrt(2 * math.pi)), (1 - CORE) / (6 * scale**SHAPE)
    total = 0.0
    for i in range(len(x)):
        signal = core * math.exp(-0.5 * ((x[i] - mean) / width) ** 2)
        signal += tail * cubed[i] * math.exp((ORIGIN - x[i]) / scale)
        total += math.log((1 - fraction) * signal + fraction * background[i])
    return -2 * total + ((fraction - centre) / FRACTION_ERROR) ** 2


def background_density(x):
    return (x - ORIGIN) ** 3 * np.exp((ORIGIN - x) / BACKGROUND_SCALE) / (6 * BACKGROUND_SCALE**4)


class Signal(topstat.Density):
    axes, ranges = (MASS,), {"x": (ORIGIN, 1000.0)}

    def log_density(self, events):
        x = events["x"][:, None]
        mean, width, scale = signal_shape.py_func(MASS.nodes)
        core, tail = stats.norm.pdf(x, mean, width), stats.gamma.pdf(x, SHAPE, ORIGIN, scale)
        return np.log(CORE * core + (1 - CORE) * tail)


class Background(topstat.Density):
    axes, ranges = (), Signal.ranges

    def log_density(self, events):
        return np.log(background_density(events["x"]))


def iminuit_fit(x, centre):
    cubed, background = (x - ORIGIN) ** 3, background_density(x)

    def cost(mass, fraction):
        return twice_nll(mass, fraction, x, cubed, background, centre)

    minuit = Minuit(cost, mass=175.0, fraction=FRACTION)
    minuit.limits = [(MASS.low, MASS.high), (0, 1)]
    minuit.errors = [5.0, FRACTION_ERROR]
    minuit.strategy = 0
    minuit.migrad().minos("mass")
    interval = minuit.merrors["mass"]
    return minuit.values["mass"], (interval.upper - interval.lower) / 2


def iminuit_toys(signal, background, events, toys, rng):
    results = []
    for _ in range(toys):
        others = rng.binomial(events, FRACTION)
        x = np.append(rng.choice(signal, events - others), rng.choice(background, others))
        results.append(iminuit_fit(x, rng.normal(FRACTION, FRACTION_ERROR)))
    return np.array(results)


def timed(function, *arguments, **options):
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def main():
    rng = np.random.default_rng(1)
    mean, width, scale = signal_shape(175.0)
    core, tail = rng.normal(mean, width, POOL), ORIGIN + rng.gamma(SHAPE, scale, POOL)
    signal = np.where(rng.uniform(size=POOL) < CORE, core, tail)
    background = ORIGIN + rng.gamma(SHAPE, BACKGROUND_SCALE, POOL)
    print("events  topstat/s  iminuit/s  ratio  median error: topstat, iminuit")
    for events, (toys, peer_toys) in SIZES.items():
        fraction = (FRACTION, FRACTION_ERROR)
        model = topstat.Mixture(Signal(), Background(), background_fraction=fraction, events=events)
        pool = topstat.pools(
            model, topstat.Events({"x": signal}), topstat.Events({"x": background})
        )
        topstat.ensemble(model, pool, toys=10, workers=1)
        iminuit_toys(signal, background, events, 2, rng)
        result, seconds = timed(topstat.ensemble, model, pool, toys=toys, workers=1)
        peer, peer_seconds = timed(iminuit_toys, signal, background, events, peer_toys, rng)
        rate, peer_rate = toys / seconds, peer_toys / peer_seconds
        error = np.median(result.column("upper") - result.column("lower")) / 2
        print(
            f"{events:6} {rate:10,.0f} {peer_rate:10,.0f} {rate / peer_rate:5.1f}×"
            f"  {error:.3f}, {np.median(peer[:, 1]):.3f}   (target {TARGET_RATIO}×)"
        )


if __name__ == "__main__":
    main()
