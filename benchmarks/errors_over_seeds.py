"""The errors that an ensemble quotes for its toys' noise, over the real scatter between seeds.

python benchmarks/errors_over_seeds.py [SEEDS [TOYS...]]
"""

import sys
import time
from pathlib import Path

import numpy as np

from topstat.ensembles.half_samples import HalfSamples, paired_noise

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from seed_scatter import (
    from_events,
    from_few_events,
    from_histograms,
    rarely_changed_counts,
    rarely_changed_events,
    scatter_and_errors,
)


def show(label, scatter, errors):
    ratios = np.divide(errors, scatter or np.nan)
    print(
        f"{label:50} scatter {scatter:8.2g}   error/scatter: rms {np.mean(ratios**2) ** 0.5:.2f}, "
        f"least {ratios.min():.2f}",
        flush=True,
    )


def millions(toys, seeds):
    """Paired Gaussian numbers stand in for the fits, which would take hours."""
    rng = np.random.default_rng(0)
    for smearing in (1e-6, 0.1):
        shifts, errors, began = [], [], time.process_time()
        for _ in range(seeds):
            nominal = rng.standard_normal(toys)
            varied = nominal + smearing * rng.standard_normal(toys)
            shifts.append(np.median(varied) - np.median(nominal))
            errors.append(paired_noise([HalfSamples.of(nominal), HalfSamples.of(varied)], np.sum))
        seconds = (time.process_time() - began) / seeds
        show(f"{toys} numbers, smeared by {smearing}, {seconds:.2f} s", np.std(shifts), errors)


def main(seeds=200, *sizes):
    rare = rarely_changed_counts, rarely_changed_events
    for case in (from_events, from_histograms, from_few_events, *rare):
        for toys in sizes or (20, 100, 1000):
            for name, figures in scatter_and_errors(case, toys, seeds).items():
                show(f"{case.__name__}, {toys} toys, {name}", *figures)
    if not sizes:
        millions(2_000_000, seeds // 2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
