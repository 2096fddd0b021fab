"""One fit of a generated model with thousands of bins: its time, memory and growth with the bins.

python benchmarks/workspaces_large.py

A fit includes every Hessian error and the POI's profile interval.
"""

import time
import tracemalloc

import numpy as np
from generated_workspace import generated_spec

import topstat

BINS = (500, 1000, 2000, 4000)
BINS_IN_A_CHANNEL, SYSTEMATICS, TOYS = 100, 300, 5
TARGET = "at 2,000 bins, under 1 s and 500 MB"


def main():
    rng = np.random.default_rng(1)
    print(f" bins  parameters  load/s  fit/s  µs a bin  added MB  valid   (target: {TARGET})")
    for bins in BINS:
        spec = generated_spec(bins // BINS_IN_A_CHANNEL, BINS_IN_A_CHANNEL, SYSTEMATICS, rng)
        start = time.process_time()
        model = topstat.Workspace(spec).model()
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
