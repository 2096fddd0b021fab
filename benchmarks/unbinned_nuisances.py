"""Unbinned toys of 1,500 events with nuisance parameters, against a loop of iminuit fits.

python benchmarks/unbinned_nuisances.py

The model is that of unbinned_toys.py. Each systematic reweights the signal with a wave of its own.
iminuit gets the learned terms and each event's responses, in a numba cost, with MINOS on the mass.
Both run on one core, and topstat's time is that of a whole `ensemble` call.
"""

import numba
import numpy as np
from iminuit import Minuit
from unbinned_toys import (
    BACKGROUND_SCALE,
    CORE,
    FRACTION,
    FRACTION_ERROR,
    MASS,
    ORIGIN,
    POOL,
    SHAPE,
    Background,
    Signal,
    background_density,
    signal_shape,
    timed,
    twice_nll,
)

import topstat

EVENTS, TARGET_RATIO, PEER_TOYS = 1500, 30, 100
# Nuisance parameters: topstat's toys.
SIZES = {10: 20_000, 30: 5000, 100: 1000}


@numba.njit(fastmath=True)
def with_nuisances(values, x, cubed, background, centres, moves, terms, sums, covariance):
    mass, fraction, amounts = values[0], values[1], values[terms[0]]
    amounts = np.where(terms[1] == 2, amounts * amounts, amounts)
    scaled = min(fraction * np.exp(moves[1] @ amounts), 1.0)
    total = twice_nll(mass + moves[0] @ amounts, scaled, x, cubed, background, scaled)
    total += ((fraction - centres[0]) / FRACTION_ERROR) ** 2 + np.sum(
        (values[2:] - centres[1:]) ** 2
    )
    return total + amounts @ (covariance @ amounts - 2 * sums)


def cost_of(*fixed):
    return lambda values: with_nuisances(values, *fixed)


def iminuit_toys(model, pool, toys, rng):
    learned, errors = model.subsamples[0].responses, []
    moves = np.array([[term.shift for term in learned.terms], learned.rates[1]])
    terms = np.array([(model.parameters.index(t.parameter), t.power) for t in learned.terms]).T
    tables = [(c.events["x"], model.encode(c.events).responses) for c in pool.components]
    mean = learned.means[np.searchsorted(MASS.nodes, MASS.reference)]
    for _ in range(toys):
        others = rng.binomial(EVENTS, FRACTION)
        counts = zip(tables, (EVENTS - others, others), strict=True)
        drawn = [(x[rows], g[rows]) for (x, g), n in counts for rows in [rng.choice(len(x), n)]]
        x, responses = map(np.concatenate, zip(*drawn, strict=True))
        pulls = rng.normal(size=len(model.parameters) - 2)
        centres = np.append(rng.normal(FRACTION, FRACTION_ERROR), pulls)
        fixed = x, (x - ORIGIN) ** 3, background_density(x), centres, moves, terms
        fixed += responses.sum(axis=0) - EVENTS * mean, EVENTS * learned.covariance
        minuit = Minuit(cost_of(*fixed), model.parameters.start)
        minuit.limits[:2] = [(MASS.low, MASS.high), (0, 1)]
        minuit.errors, minuit.strategy = model.parameters.scale, 0
        interval = minuit.migrad().minos("x0").merrors["x0"]
        errors.append((interval.upper - interval.lower) / 2)
    return errors


def simulated(rng):
    mass = np.repeat(np.arange(160.0, 191, 5), POOL)
    mean, width, scale = signal_shape(mass)
    core, tail = rng.normal(mean, width), ORIGIN + rng.gamma(SHAPE, scale)
    signal = {"mtop": mass, "x": np.where(rng.uniform(size=len(mass)) < CORE, core, tail)}
    return signal, {"x": ORIGIN + rng.gamma(SHAPE, BACKGROUND_SCALE, POOL)}


def main():
    rng = np.random.default_rng(1)
    signal, background = simulated(rng)
    fraction = (FRACTION, FRACTION_ERROR)
    plain = topstat.Mixture(Signal(), Background(), background_fraction=fraction, events=EVENTS)
    pools = topstat.pools(plain, signal, background)

    def waved(number):
        wave = np.sin(signal["x"] / rng.uniform(8, 40) + rng.uniform(0, 7))
        events = signal | {"weight": 1 + 0.05 * wave}
        (pool,) = topstat.pools(plain, events, background, at={"mtop": MASS.reference})
        return topstat.Systematic(f"wave_{number}", pool)

    print("nuisances  µs a toy  over the first  iminuit, µs  ratio  median error: topstat, iminuit")
    first = None
    for count, toys in SIZES.items():
        model = topstat.with_systematics(plain, pools, [waved(n) for n in range(count)])
        topstat.ensemble(model, pools[3], toys=10, workers=1)
        result, seconds = timed(topstat.ensemble, model, pools[3], toys=toys, workers=1)
        each, first = 1e6 * seconds / toys, first or 1e6 * seconds / toys
        row = f"{count:9} {each:9.0f} {each / first:14.1f}×"
        if each == first:
            iminuit_toys(model, pools[3], 2, rng)
            errors, seconds = timed(iminuit_toys, model, pools[3], PEER_TOYS, rng)
            peer = 1e6 * seconds / PEER_TOYS
            error = np.median(result.column("upper") - result.column("lower")) / 2
            row += f" {peer:12.0f} {peer / each:5.1f}×  {error:.3f}, {np.median(errors):.3f}"
            row += f"   (target {TARGET_RATIO}×)"
        print(row, flush=True)


if __name__ == "__main__":
    main()
