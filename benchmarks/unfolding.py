"""Toys of an unfolding with 30 strengths and 100 nuisances on one core, against iminuit.

python benchmarks/unfolding.py [--toys N] [--seeds N]

topstat's time is that of a whole `ensemble` call, with every parameter of interest's statistic at
its truth, the joint one, and the summary. iminuit finds the same statistics for one toy, with
topstat's compiled likelihood and its gradient, at its fastest strategy and with no errors.
The statistics are then compared with those of a full fit for each. Last, a small model with 60
parameters of interest, which is right, is tested over many seeds, to count its failures.
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
from iminuit import Minuit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from generated_unfolding import normalised, unfolding

import topstat
from topstat.fitting.batch import fit_batch

TARGET_MILLISECONDS = 12
COMPARED_TOYS = 50


def time_ensemble(model, toys):
    topstat.ensemble(model, toys=2, workers=1)
    start = time.process_time()
    summary = topstat.ensemble(model, toys=toys, workers=1).summary
    seconds = (time.process_time() - start) / toys
    covered = [summary.of_poi(poi).points[0].coverage.value for poi in summary.pois]
    print(f"{len(covered)} POIs: {1e3 * seconds:.1f} ms a toy (target {TARGET_MILLISECONDS})")
    print(f"  {toys:,} toys, {summary.points[0].failed} failed, verdict {summary.verdict}")
    print(f"  coverage {min(covered):.3f} to {max(covered):.3f}", end=", ")
    print(f"joint {summary.joint.points[0].coverage}", flush=True)
    return seconds


def compare_with_full_fits(model):
    parameters, toys = model.parameters, model.generate({}, COMPARED_TOYS, np.random.default_rng(0))
    truths = parameters.start[parameters.poi_indices]
    quick = fit_batch(model, toys, errors="hessian", test=truths).by_poi.statistic
    pairs = zip(parameters.pois, truths, strict=True)
    alone = [fit_batch(model, toys, errors="hessian", only=poi, test=x) for poi, x in pairs]
    full = np.column_stack([each.statistic for each in alone])
    misses = np.abs(quick - full)
    print(
        f"{misses.size:,} statistics differ from full fits' by at most {misses.max():.4f}", end=""
    )
    print(f", and by {misses[(full > 0.5) & (full < 5)].max():.4f} from 0.5 to 5", flush=True)


def time_minuit(model):
    """The seconds of one toy: a free fit, one for each POI at its truth, and one for them all."""
    (toy,), pois = model.generate({}, 1, np.random.default_rng(0)), model.parameters.pois
    cost, start = model.cost(toy), time.process_time()
    free = Minuit(cost, **model.start)
    free.strategy = 0
    free.migrad()
    rises = []
    for held in [*([poi] for poi in pois), pois]:
        minuit = Minuit(cost, *free.values)
        minuit.errors, minuit.strategy = free.errors, 0
        for poi in held:
            minuit.fixto(poi, model.start[poi])
        rises.append(minuit.migrad().fval - free.fval)
    seconds, places = time.process_time() - start, range(len(pois))
    own = fit_batch(model, toy[None], errors="hessian", test=1.0, together=places)
    miss = np.abs(np.append(own.by_poi.statistic, own.joint) - rises).max()
    print(f"iminuit: {seconds:.2f} s a toy; its statistics are within {miss:.4f} of topstat's")
    return seconds


def count_failures(seeds):
    model = normalised(unfolding(bins=40, channels=1, nuisances=2))
    runs = (topstat.ensemble(model, toys=200, seed=seed, workers=1) for seed in range(seeds))
    verdicts = Counter(each.summary.verdict for each in runs)
    print(f"A right model with 60 POIs fails {verdicts['fail']} of {seeds} tests of 200 toys")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--toys", type=int, default=10_000)
    parser.add_argument("--seeds", type=int, default=200)
    options, model = parser.parse_args(), unfolding()
    seconds = time_ensemble(model, options.toys)
    print(f"topstat is {time_minuit(model) / seconds:,.0f} times as fast", flush=True)
    time_ensemble(normalised(model), options.toys)
    compare_with_full_fits(normalised(model))
    count_failures(options.seeds)


if __name__ == "__main__":
    main()
