"""The bias and coverage of the method `template`, with simulation and data both drawn afresh.

python benchmarks/mass_fits.py [EXPERIMENTS]

Every pair of choices is in three settings: a Latin square. Among so many figures, chance alone puts
one or two outside their limits, so a setting that misses is run again with three times as many new
experiments. Both rows are shown.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from regenerated_masses import SHAPES, Setting, against_pyhf, experiment, figures

SAMPLES, SPANS, SIMULATION = (3, 5, 7), (0.05, 0.3, 1.5), (0.25, 1, 10)
SETTINGS = [
    Setting(shape, samples, span, SIMULATION[(i + j + k) % 3])
    for (i, shape), (j, samples), (k, span) in product(*map(enumerate, (SHAPES, SAMPLES, SPANS)))
]


def holds(bias, coverage, error, scatter):
    return abs(bias) < 0.2 and abs(coverage - 0.68) < 0.0601 and abs(error / scatter - 1) < 0.15


def measured(index, seeds):
    """One row of the table, and whether it is within the limits."""
    setting = SETTINGS[index]
    rows, passes = zip(*(experiment(setting, [index, seed]) for seed in seeds), strict=True)
    found = [figures(each) for each in np.swapaxes(rows, 0, 1)]
    cells = ["{:+.2f}  {:4.0%}  {:.3f}  {:.3f}".format(*each) for each in found]
    within = all(holds(*each) for each in found)
    label = "{:10} {}  ±{:<4}  ×{:<4}".format(*setting)
    row = f"{label} {len(seeds):5} | {' | '.join(cells)} | {np.mean(passes):4.0%}"
    return row + "  MISSED" * (not within), within


def rows_of(index, experiments):
    row, within = measured(index, range(experiments))
    return row if within else f"{row}\n{measured(index, range(experiments, 4 * experiments))[0]}"


def main(experiments):
    print("shape, samples, span, simulation, experiments | on a sample | between | morphing passes")
    print("For each truth: bias/error, coverage, quoted error and scatter in GeV", flush=True)
    with ProcessPoolExecutor() as pool:
        for rows in pool.map(rows_of, range(len(SETTINGS)), [experiments] * len(SETTINGS)):
            print(rows, flush=True)
        seeds = [[index, 0] for index in range(len(SETTINGS))]
        shifts, errors = np.transpose(list(pool.map(against_pyhf, SETTINGS, seeds)))
    print(
        f"Stock pyhf with Minuit, once in each setting: within {np.abs(shifts).max():.2f} errors, "
        f"with {errors.min():.2f} to {errors.max():.2f} of the quoted error"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300)
