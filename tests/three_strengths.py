"""Three strengths and a rate systematic, with their plain likelihood and its constrained minima."""

import hist
import numpy as np
from scipy import optimize, special

import topstat
from topstat import Sample, Uncertainty

SIGNALS = np.array([[120.0, 60, 15, 5, 2], [20, 70, 110, 50, 15], [3, 10, 35, 80, 90]])
BACKGROUND = np.array([60.0, 50, 45, 40, 40])
COUNTS = np.array([231.0, 187, 178, 190, 171])
RATE = 1.15
NAMES = ["a", "b", "c", "rate"]
FORMULAS = {"ratio": "a / b", "share": "c / (a + b + c)", "product": "a * b**2", "sum": "a + b + c"}
FUNCTIONS = {
    "ratio": lambda x: x[0] / x[1],
    "share": lambda x: x[2] / sum(x[:3]),
    "product": lambda x: x[0] * x[1] ** 2,
    "sum": lambda x: sum(x[:3]),
}


def histogram(values, variances=None):
    made = hist.Hist.new.Reg(len(values), 0, 1, name="x").Weight()
    made[...] = np.column_stack([values, values if variances is None else variances])
    return {"all": made}


def build(poi=("a", "b", "c"), counts=COUNTS, factors="abc", variances=None, **arguments):
    pairs = zip(factors, SIGNALS, strict=True)
    samples = {f"of {n}": Sample(histogram(each), n, statistics=False) for n, each in pairs}
    samples["background"] = Sample(histogram(BACKGROUND), statistics=False)
    rate = Uncertainty("rate", {"background": RATE}, {"background": 1 / RATE})
    data = histogram(counts, variances)
    return topstat.build_model(samples, data, [rate], poi=poi, **arguments)


def chi2(x, counts=COUNTS, centre=0.0):
    """Within ±1σ the rate's polynomial follows the exponential to 1e-9."""
    rates = x[:3] @ SIGNALS + BACKGROUND * RATE ** x[3]
    return 2 * special.kl_div(counts, rates).sum() + (x[3] - centre) ** 2


def minimum(cost=chi2, *zeros):
    """The point and the value at which `cost` is least, among those where some functions vanish."""
    constraints = [{"type": "eq", "fun": each} for each in zeros]
    options = {"ftol": 1e-13, "maxiter": 500}
    found = optimize.minimize(
        cost, [1, 1, 1, 0], jac="3-point", method="SLSQP", constraints=constraints, options=options
    )
    return found.x, found.fun


def rise(function, value, cost=chi2):
    return minimum(cost, lambda x: function(x) - value)[1] - minimum(cost)[1]


def ends(function, guess, cost=chi2):
    """The value of a function of the parameters, and where its profile has risen by 1."""
    best = function(minimum(cost)[0])
    return best, *(
        optimize.brentq(lambda v: rise(function, v, cost) - 1, *best + side * guess * np.r_[0.5, 2])
        for side in (-1, 1)
    )
