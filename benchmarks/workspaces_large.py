"""One fit of a generated model with thousands of bins: its time, memory and growth with the bins.

python benchmarks/workspaces_large.py

Every bin has a staterror. Each of 300 systematics changes the rate of half the samples, and
the shape of a fifth. A fit includes every Hessian error and the POI's profile interval.
"""

import time
import tracemalloc

import numpy as np

import topstat

BINS = (500, 1000, 2000, 4000)
BINS_IN_A_CHANNEL, SAMPLES, SYSTEMATICS, TOYS = 100, 5, 300, 5
TARGET = "at 2,000 bins, under 1 s and 500 MB"


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(channel, index, rng):
    x = np.linspace(-1, 1, BINS_IN_A_CHANNEL)
    nominal = rng.uniform(20, 200) * np.exp(rng.uniform(-2, 2) * x)
    modifiers = [modifier("staterror", f"stat_{channel}", (0.3 * np.sqrt(nominal)).tolist())]
    if index == 0:
        modifiers.append(modifier("normfactor", "mu"))
    for name in (f"systematic_{i}" for i in range(SYSTEMATICS)):
        if rng.random() < 0.5:
            size = rng.normal(0, 0.01)
            factors = {"hi": 1 + size, "lo": 1 - size * rng.uniform(0.5, 1.5)}
            modifiers.append(modifier("normsys", name, factors))
        if rng.random() < 0.2:
            shift = nominal * np.polyval(rng.normal(0, 0.01, 3), x)
            high, low = nominal + shift, nominal - shift * rng.uniform(0.5, 1.5)
            data = {"hi_data": high.tolist(), "lo_data": low.tolist()}
            modifiers.append(modifier("histosys", name, data))
    return {"name": f"sample_{index}", "data": nominal.tolist(), "modifiers": modifiers}


def generated_model(bins, rng):
    names = [f"channel_{i}" for i in range(bins // BINS_IN_A_CHANNEL)]
    spec = {
        "channels": [
            {"name": name, "samples": [sample(name, i, rng) for i in range(SAMPLES)]}
            for name in names
        ],
        "observations": [{"name": name, "data": [0] * BINS_IN_A_CHANNEL} for name in names],
        "measurements": [{"name": "fit", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
    return topstat.Workspace(spec).model()


def main():
    rng = np.random.default_rng(1)
    print(f" bins  parameters  load/s  fit/s  µs a bin  added MB  valid   (target: {TARGET})")
    for bins in BINS:
        start = time.process_time()
        model = generated_model(bins, rng)
        loading = time.process_time() - start
        toys = model.generate(model.parameters.start, TOYS, rng)
        topstat.fit(model, toys[:1])
        start = time.process_time()
        valid = sum(topstat.fit(model, toy[None]).valid for toy in toys)
        seconds = (time.process_time() - start) / TOYS
        # Kernels allocate nothing, so numpy's arrays are all that a fit adds.
        tracemalloc.start()
        topstat.fit(model, toys[:1])
        added = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{bins:5} {len(model.parameters):11} {loading:7.1f} {seconds:6.3f}"
            f" {seconds / bins * 1e6:9.0f} {added:9.0f} {valid:4}/{TOYS}",
            flush=True,
        )


if __name__ == "__main__":
    main()
