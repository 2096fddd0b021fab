"""Time and memory of generated workspaces, from 1,000 to 100,000 bins.

python benchmarks/workspaces_large.py [FAMILY...]

Each size runs in a process of its own, from its file, with the kernels already loaded. A fit
includes every Hessian error and the POI's profile interval. Times are CPU time, in µs a bin.
Memory is the process's peak, libraries included: after the goodness of fit, and at the end.
"""

import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from generated_workspace import generated_spec

import topstat

SIZES = (1000, 4000, 20_000, 100_000)
# Each has five samples and a staterror. The most bins keep the file within its limit.
FAMILIES = {
    "rates": {"bins": None, "systematics": 300, "shapes": 0.0, "most": 100_000},
    "channels": {"bins": 10, "systematics": 10, "shapes": 0.1, "most": 100_000},
    "shapes": {"bins": 100, "systematics": 300, "shapes": 0.2, "most": 4000},
}
JOBS = {
    "fit": topstat.fit,
    "gof": lambda model: topstat.goodness_of_fit(model, asymptotic=True),
    "pulls": topstat.pulls,
    "correlations": lambda model: topstat.correlations(model).tables(),
    "yields": topstat.yields,
}


def write(path, total, bins, systematics, shapes):
    bins, rng = bins or total, np.random.default_rng(1)
    topstat.Workspace(generated_spec(total // bins, bins, systematics, rng, shapes=shapes)).save(
        path
    )


def measure(path, warm_up):
    for job in JOBS.values():
        job(topstat.load(warm_up))
    start = time.process_time()
    model = topstat.load(path)
    seconds, peaks = [time.process_time() - start], []
    for job in JOBS.values():
        start = time.process_time()
        job(model)
        seconds.append(time.process_time() - start)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return seconds, peaks[1], peaks[-1]


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main():
    jobs = "".join(f"{name:>13}" for name in ("load", *JOBS))
    print(f"{'family':9}{'bins':>7}{jobs}{'MB to gof':>11}{'MB in all':>11}")
    with tempfile.TemporaryDirectory() as folder:
        path, warm_up = Path(folder, "model.json"), Path(folder, "small.json")
        write(warm_up, 20, 10, 3, 0.2)
        for name in sys.argv[1:] or FAMILIES:
            *shape, most = FAMILIES[name].values()
            for total in (size for size in SIZES if size <= most):
                apart(write, path, total, *shape)
                seconds, *peaks = apart(measure, path, warm_up)
                times = "".join(f"{1e6 * each / total:13.0f}" for each in seconds)
                print(f"{name:9}{total:7}{times}{peaks[0]:11.0f}{peaks[1]:11.0f}", flush=True)


if __name__ == "__main__":
    main()
