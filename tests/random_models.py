"""Random small workspaces, with a likelihood written out plainly and profiled by brute force."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from workspace_examples import histosys, normfactor, sample, workspace_spec

STRETCH = 100.0
COEFFICIENT = "c_minus_0_over_100"
NUISANCES = np.linspace(-12, 12, 961)


@dataclass
class Plain:
    """Rates of `shape(poi)` + θ × `shift`, where θ has a unit Gaussian constraint."""

    spec: dict
    shape: object
    shift: np.ndarray
    counts: np.ndarray
    bounds: tuple
    unit: float = 1.0

    def excess(self, poi, theta):
        """−2 ln L above the saturated model's."""
        rates = self.shape(poi) + np.multiply.outer(theta, self.shift)
        with np.errstate(divide="ignore", invalid="ignore"):
            terms = rates - self.counts + special.xlogy(self.counts, self.counts / rates)
        return np.where((rates >= 0).all(axis=-1), 2 * terms.sum(axis=-1) + theta**2, np.inf)

    def profile(self, poi):
        """The excess is convex in θ, so finer and finer grids close in on its minimum."""
        grid = NUISANCES
        for _ in range(4):
            values = self.excess(poi, grid)
            grid = grid[values.argmin()] + (grid[1] - grid[0]) * np.linspace(-1, 1, 41)
        return values.min()

    def region(self, sigmas, points=500):
        """The best fit, its excess, and the pieces of the accepted region."""
        grid = np.linspace(*self.bounds, points)
        curve = np.array([self.profile(x) for x in grid])
        padded, step = np.pad(curve, 1, constant_values=np.inf), grid[1] - grid[0]
        minima = []
        for x in grid[(curve <= padded[:-2]) & (curve <= padded[2:]) & np.isfinite(curve)]:
            fine = np.clip(x + step * np.linspace(-1, 1, 81), *self.bounds)
            minima.append(min((self.profile(each), each) for each in fine))
        lowest, best = min(minima)
        order = np.argsort(grid := np.append(grid, [x for _, x in minima]))
        grid, curve = grid[order], np.append(curve, [y for y, _ in minima])[order]
        inside = curve < lowest + sigmas**2

        def above(x):
            return min(self.profile(x), 1e6) - lowest - sigmas**2

        edges = [optimize.brentq(above, *grid[i : i + 2]) for i in np.flatnonzero(np.diff(inside))]
        edges = [*grid[:1][inside[:1]], *edges, *grid[-1:][inside[-1:]]]
        return best, lowest, np.reshape(edges, (-1, 2))


def _linear(name, nominal, shift):
    return histosys(name, nominal - shift, nominal + shift)


def quadratic_model(seed):
    """Yields quadratic in a coefficient, as in an EFT fit, from tens of events to 100,000."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(1, 6)
    nominal = 10 ** rng.uniform(1.3, 5) * rng.uniform(0.2, 1, bins)
    square = nominal * rng.uniform(0.005, 0.08) * rng.normal(1, rng.uniform(0, 0.2), bins)
    vertex = rng.uniform(-2.5, 2.5) + rng.normal(0, rng.uniform(0, 0.3), bins)
    slope, shift = -2 * square * vertex, nominal * rng.uniform(0.005, 0.05, bins)

    def shape(c):
        # code4p's even part is (15 α² − 10 α⁴ + 3 α⁶)/8.
        alpha = c / STRETCH
        return nominal + slope * c + square * c**2 * (1 - 2 / 3 * alpha**2 + alpha**4 / 5)

    odd, even = slope * STRETCH, square * STRETCH**2 / 1.875
    modifiers = histosys(COEFFICIENT, nominal - odd + even, nominal + odd + even)
    counts = rng.poisson(shape(rng.uniform(-4.5, 4.5)) + rng.normal() * shift)
    top = sample("top", nominal, modifiers, _linear("rate", nominal, shift))
    settings = [{"name": COEFFICIENT, "bounds": [[-0.05, 0.05]]}]
    spec = workspace_spec({"region": (counts.tolist(), top)}, poi=COEFFICIENT, settings=settings)
    return Plain(spec, shape, shift, counts, (-5, 5), STRETCH)


def negative_strength_model(seed):
    """Few events, and a strength that may go so far below zero that a rate would be negative."""
    rng = np.random.default_rng(seed)
    bins = rng.integers(1, 4)
    signal, background = rng.uniform(0.5, 4, bins), rng.uniform(1, 12, bins)
    shift = background * rng.uniform(0.1, 0.4, bins)
    counts = rng.poisson(background * rng.uniform(0.3, 1))
    samples = (
        sample("signal", signal, normfactor()),
        sample("background", background, _linear("rate", background, shift)),
    )
    settings = [{"name": "mu", "bounds": [[-25, 25]]}]
    spec = workspace_spec({"region": (counts.tolist(), *samples)}, settings=settings)
    return Plain(spec, lambda mu: background + mu * signal, shift, counts, (-25, 25))


def large_strength_model(seed):
    """A strength of up to a million, in a file that states no bounds."""
    rng = np.random.default_rng(seed)
    bins, truth = rng.integers(1, 5), 10 ** rng.uniform(1, 6)
    background = 10 ** rng.uniform(1, 4) * rng.uniform(0.2, 1, bins)
    signal = background * rng.uniform(0.2, 2, bins) / truth
    shift = background * rng.uniform(0.02, 0.1, bins)
    counts = rng.poisson(background + truth * signal)
    samples = (
        sample("signal", signal, normfactor()),
        sample("background", background, _linear("rate", background, shift)),
    )
    spec = workspace_spec({"region": (counts.tolist(), *samples)})
    return Plain(spec, lambda mu: background + mu * signal, shift, counts, (0, 20 * truth))


def zero_rate_model(seed):
    """Negative weights leave an empty bin that needs some signal to stay above zero."""
    rng = np.random.default_rng(seed)
    signal = rng.uniform(1, 4, 3)
    background = np.array([rng.uniform(10, 40), -rng.uniform(0.2, 1.5), rng.uniform(2, 6)])
    shift = background * [rng.uniform(0.02, 0.2), rng.choice([0, 0.2]), rng.uniform(0.02, 0.2)]
    counts = rng.poisson(np.maximum(background, 0) + signal * [1, 0, 1] * rng.uniform(0, 2))
    samples = (
        sample("signal", signal, normfactor()),
        sample("background", background, _linear("rate", background, shift)),
    )
    spec = workspace_spec({"region": (counts.tolist(), *samples)})
    return Plain(spec, lambda mu: background + mu * signal, shift, counts, (0, 12))


KINDS = {
    "quadratic": quadratic_model,
    "negative strength": negative_strength_model,
    "large strength": large_strength_model,
    "zero rate": zero_rate_model,
}
