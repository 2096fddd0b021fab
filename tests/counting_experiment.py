"""One bin with one uncertainty, whose toy p-values come from a sum over all outcomes."""

import numpy as np
from scipy import stats
from scipy.special import gammaln, xlogy

# The chances of rejecting a true hypothesis at which each test is tried.
LEVELS = {
    "significance": stats.norm.sf(np.arange(1.3, 3.6, 0.1)),
    "feldman-cousins": np.array([0.3173, 0.1, 0.05]),
    "cls": np.array([0.1, 0.05]),
}


class Counting:
    """An outcome is a count and an auxiliary datum. The uncertainty is the background's or not.

    `sigmas` is the root of each outcome's statistic, for the hypothesis of this `signal`.
    """

    def __init__(self, test, kind, error, background, signal=0.0, on_signal=False):
        self.test, self.kind, self.tau = test, kind, error**-2
        self.mean = signal + background
        self.counts = np.arange(int(3 * self.mean + 16))
        if kind == "shapesys":
            tau = self.tau
            self.data = np.arange(max(0, int(tau - 6 * tau**0.5)), int(tau + 7 * tau**0.5 + 14))
            highest = (self.data[-1] + self.counts[-1]) / tau
            values = factor = np.append(
                np.geomspace(1e-6, 1, 200), np.linspace(0.01, highest, 1500)
            )
            constraint, self.truth = 2 * (tau * values - xlogy(self.data[:, None], tau * values)), 1
        else:
            self.data, values = np.linspace(-4.5, 6, 351), np.linspace(-7, 9, 1601)
            constraint, self.truth = (values - self.data[:, None]) ** 2, 0
            factor = (1 + error) ** values if kind == "normsys" else (1 + error * values).clip(1e-9)
        self.values = values
        # By the nuisance parameter's value, with the signal and without.
        self.rates = [
            s * factor + background if on_signal else s + background * factor for s in (signal, 0)
        ]
        self.sigmas = np.zeros((len(self.counts), len(self.data)))
        self.fitted = np.zeros((2, *self.sigmas.shape), int)
        for n in self.counts:
            rates = (*self.rates, np.maximum(self.rates[1], n))
            held, null, free = (2 * (rate - xlogy(n, rate)) + constraint for rate in rates)
            self.fitted[:, n] = held.argmin(1), null.argmin(1)
            counted = n < self.rates[0][free.argmin(1)] if test == "cls" else True
            self.sigmas[n] = np.sqrt((held.min(1) - free.min(1)).clip(0)) * counted

    def p_value(self, n, datum, tie_width):
        """That of the outcome at these positions, with as many toys as one likes."""
        width = tie_width(self.data[[datum]] if self.kind == "shapesys" else np.zeros(0))
        reached = self.sigmas**2 >= self.sigmas[n, datum] ** 2 - 1e-3
        reached[n] |= self.sigmas[n] > self.sigmas[n, datum] - width
        tails = [
            _poisson(self.counts, rates[i]) @ reached @ self._chances(self.values[i])
            for rates, i in zip(self.rates, self.fitted[:, n, datum], strict=True)
        ]
        return tails[0] / tails[1] if self.test == "cls" else tails[0]

    def rejections(self, tie_width):
        """How often the true hypothesis is rejected at each of `LEVELS`, over that level."""
        chances = np.outer(_poisson(self.counts, self.mean), self._chances(self.truth))
        # Outcomes too rare to work out count as rejected.
        p = np.where(self.sigmas > 0.3, 0.0, 1.0)
        for n, datum in np.argwhere((self.sigmas > 0.3) & (self.sigmas <= 5) & (chances > 1e-9)):
            p[n, datum] = self.p_value(n, datum, tie_width)
        return np.array([chances[p <= level].sum() / level for level in LEVELS[self.test]])

    def _chances(self, value):
        if self.kind == "shapesys":
            return _poisson(self.data, self.tau * value)
        density = np.exp(-((self.data - value) ** 2) / 2)
        return density / density.sum()


def _poisson(counts, mean):
    return np.exp(xlogy(counts, mean) - mean - gammaln(counts + 1))
