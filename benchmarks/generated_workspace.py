"""A seeded workspace of any size.

Every bin has a staterror. Each systematic changes the rate of half the samples, and the shape of
a fifth, or of the share `shapes`. The observations are Poisson counts around the nominal.
"""

import numpy as np

SAMPLES = 5


def generated_spec(channels, bins, systematics, rng, signal=1.0, shapes=0.2):
    """`bins` are those of one channel, and `signal` scales the sample that `mu` multiplies."""
    made = {
        name: [
            _sample(name, index, bins, systematics, rng, signal, shapes) for index in range(SAMPLES)
        ]
        for name in (f"channel_{i}" for i in range(channels))
    }
    expected = {name: np.sum([each["data"] for each in made[name]], axis=0) for name in made}
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in made.items()],
        "observations": [{"name": n, "data": rng.poisson(expected[n]).tolist()} for n in made],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def _modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def _sample(channel, index, bins, systematics, rng, signal, shapes):
    x = np.linspace(-1, 1, bins)
    nominal = rng.uniform(20, 200) * np.exp(rng.uniform(-2, 2) * x) * (1 if index else signal)
    modifiers = [_modifier("staterror", f"stat_{channel}", (0.3 * np.sqrt(nominal)).tolist())]
    if index == 0:
        modifiers.append(_modifier("normfactor", "mu"))
    for name in (f"systematic_{i}" for i in range(systematics)):
        if rng.random() < 0.5:
            size = rng.normal(0, 0.01)
            factors = {"hi": 1 + size, "lo": 1 - size * rng.uniform(0.5, 1.5)}
            modifiers.append(_modifier("normsys", name, factors))
        if rng.random() < shapes:
            shift = nominal * np.polyval(rng.normal(0, 0.01, 3), x)
            high, low = nominal + shift, nominal - shift * rng.uniform(0.5, 1.5)
            data = {"hi_data": high.tolist(), "lo_data": low.tolist()}
            modifiers.append(_modifier("histosys", name, data))
    return {"name": f"sample_{index}", "data": nominal.tolist(), "modifiers": modifiers}
